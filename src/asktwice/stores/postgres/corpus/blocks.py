"""Rows of (tableoid, ctid, group, value, reduced values...) in binary, as blocks for the oracle."""

import struct
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise

import numpy as np

from asktwice.model.vectors import Block, Ids, Vectors
from asktwice.stores.postgres.catalog.codecs import Codec, FixedWidth, mixed_dimensions
from asktwice.stores.postgres.catalog.space import Spaces
from asktwice.stores.postgres.connection.wire import CopyRows
from asktwice.stores.postgres.corpus.rowids import RowIds

_LENGTH = struct.Struct(">i")

Reader = tuple[Spaces, Sequence[str]]  # of an index, with the groups that it is asked about


class BlockDecoder:
    """Gives each reader a block of the rows and values that it would have read alone."""

    def __init__(self, ids: RowIds, readers: Sequence[Reader]) -> None:
        self._ids = ids
        judged = readers[0][0].judged
        copies = {s.indexed.value: s.indexed.codec for s, _ in readers if s.source and s.indexed.metric}
        # What to select, and of which groups.
        self.values = [judged.value, *copies]
        self.groups = list(dict.fromkeys(group for _, groups in readers for group in groups))
        self._codecs: list[Codec] = [judged.codec, *copies.values()]
        self._readers = [
            (
                self.values.index(spaces.indexed.value, 1)
                if spaces.indexed.value in copies and spaces.source
                else None,
                self._codes(groups),
            )
            for spaces, groups in readers
        ]
        self._width: int | None = None

    def _codes(self, groups: Sequence[str]) -> Ids | None:
        """A reader's own position for each group that is selected, or -1."""
        own = {group: code for code, group in enumerate(groups)}
        return np.array([own.get(group, -1) for group in self.groups], np.int64) if groups else None

    def from_copy(self, rows: CopyRows) -> list[Block]:
        size = rows.sizes[0]
        if rows.sizes.count(size) < len(rows.sizes) or not all(isinstance(c, FixedWidth) for c in self._codecs):
            return self.from_fields(fields_of(rows))
        matrix = np.frombuffer(rows.data, np.uint8).reshape(-1, size)
        relations, ctids, groups, *values = (matrix[:, span] for span in _spans(rows.data[:size]))
        vectors = [
            codec.from_matrix(value)
            for codec, value in zip(self._codecs, values, strict=True)
            if isinstance(codec, FixedWidth)
        ]
        return self._blocks(self._ids.from_matrices(relations, ctids), groups.view(">i8")[:, 0], vectors)

    def from_fields(self, rows: Sequence[Sequence[bytes]]) -> list[Block]:
        relations, ctids, groups, *values = zip(*rows, strict=True)
        ids = np.array(list(map(self._ids.from_binary, relations, ctids)), np.int64)
        vectors = [codec.block(value) for codec, value in zip(self._codecs, values, strict=True)]
        return self._blocks(ids, np.frombuffer(b"".join(groups), ">i8"), vectors)

    def _blocks(self, ids: Ids, groups: Ids, vectors: Sequence[Vectors]) -> list[Block]:
        if self._width not in (None, vectors[0].shape[1]):
            raise mixed_dimensions()
        self._width = vectors[0].shape[1]
        blocks = []
        for copy, codes in self._readers:
            own, reduced = None if codes is None else codes[groups], None if copy is None else vectors[copy]
            if own is None or own.min() >= 0:
                blocks.append(Block(ids, vectors[0], own, reduced))
            else:
                kept = np.flatnonzero(own >= 0)
                blocks.append(Block(ids[kept], vectors[0][kept], own[kept], None if reduced is None else reduced[kept]))
        return blocks


def fields_of(rows: CopyRows) -> list[list[bytes]]:
    each = (rows.data[start:stop] for start, stop in pairwise(accumulate(rows.sizes, initial=0)))
    return [[bytes(row[span]) for span in _spans(row)] for row in each]


def _spans(row: memoryview) -> Iterator[slice]:
    """A COPY row is a field count, then each field behind its length. NULL, whose length is -1, reads as empty."""
    at = 2
    while at < len(row):
        length = max(_LENGTH.unpack_from(row, at)[0], 0)
        at += _LENGTH.size + length
        yield slice(at - length, at)
