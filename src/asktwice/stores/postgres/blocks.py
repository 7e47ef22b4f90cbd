"""Rows of (tableoid, ctid, group, value[, reduced value]) in binary, as blocks for the oracle."""

import struct
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from asktwice.model.vectors import Block
from asktwice.stores.postgres.codecs import Codec, FixedWidth, mixed_dimensions
from asktwice.stores.postgres.rowids import RowIds

_COPY_HEADER_BYTES = 19
_COPY_TRAILER_BYTES = 2
_LENGTH = struct.Struct(">i")


class BlockDecoder:
    def __init__(self, ids: RowIds, codecs: Sequence[Codec], grouped: bool) -> None:
        self._ids, self._codecs, self._grouped = ids, codecs, grouped
        self._width: int | None = None

    def from_copy(self, batches: Iterable[list[memoryview]]) -> Iterator[Block]:
        for messages in copy_rows(batches):
            if len(set(map(len, messages))) == 1 and all(isinstance(c, FixedWidth) for c in self._codecs):
                yield self._from_equal_rows(messages)
            else:
                yield self.from_fields(list(map(fields_of, messages)))

    def _from_equal_rows(self, messages: list[memoryview]) -> Block:
        matrix = np.frombuffer(b"".join(messages), np.uint8).reshape(len(messages), -1)
        relations, ctids, groups, *values = (matrix[:, span] for span in _spans(messages[0]))
        vectors = [
            codec.from_matrix(value)
            for codec, value in zip(self._codecs, values, strict=True)
            if isinstance(codec, FixedWidth)
        ]
        codes = np.ascontiguousarray(groups).view(">i8")[:, 0]
        return self._block(Block(self._ids.from_matrices(relations, ctids), vectors[0], codes, *vectors[1:]))

    def from_fields(self, rows: Sequence[Sequence[bytes]]) -> Block:
        relations, ctids, groups, *values = zip(*rows, strict=True)
        ids = np.array(list(map(self._ids.from_binary, relations, ctids)), np.int64)
        vectors = [codec.block(value) for codec, value in zip(self._codecs, values, strict=True)]
        return self._block(Block(ids, vectors[0], np.frombuffer(b"".join(groups), ">i8"), *vectors[1:]))

    def _block(self, block: Block) -> Block:
        if self._width not in (None, block.vectors.shape[1]):
            raise mixed_dimensions()
        self._width = block.vectors.shape[1]
        groups = np.asarray(block.groups, np.int64) if self._grouped else None
        return Block(block.ids, block.vectors, groups, block.reduced)


def copy_rows(batches: Iterable[list[memoryview]]) -> Iterator[list[memoryview]]:
    """Without the COPY's header and trailer, and with no batch empty."""
    first = True
    for messages in batches:
        if first and messages:
            messages[0], first = messages[0][_COPY_HEADER_BYTES:], False
        if messages and len(messages[-1]) == _COPY_TRAILER_BYTES:
            messages.pop()
        if messages:
            yield messages


def fields_of(row: memoryview) -> list[bytes]:
    return [bytes(row[span]) for span in _spans(row)]


def _spans(row: bytes | memoryview) -> Iterator[slice]:
    """A COPY row is a field count, then each field behind its length. None of ours is NULL."""
    at = 2
    while at < len(row):
        (length,) = _LENGTH.unpack_from(row, at)
        at += _LENGTH.size + length
        yield slice(at - length, at)
