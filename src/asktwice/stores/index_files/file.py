"""What the two kinds of index file share: one index, no fields, and perhaps no original vectors."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asktwice.files import read_blocks
from asktwice.files.base import IdColumn
from asktwice.files.formats import locate
from asktwice.files.memory import InMemory
from asktwice.files.objects import File
from asktwice.filters import Filter
from asktwice.model.errors import InputError, Refusal
from asktwice.model.vectors import Ids
from asktwice.model.verdict import Finding
from asktwice.stores.address import parse_address
from asktwice.stores.collection import Collection, CollectionStore, Key, Records
from asktwice.stores.collection.protocol import ROWS_A_PAGE
from asktwice.stores.likeness import ROWS_TO_COMPARE, are_copies, likeness


class FileStore(CollectionStore):
    is_live = False

    def __init__(self, target: str, scheme: str) -> None:
        super().__init__(parse_address(target, (scheme,), {}))
        if self.address.path is None:
            raise InputError(f"'{scheme}:' names no file. Add its path: {scheme}:PATH")
        self.path: Path = self.address.path

    def require_file(self) -> None:
        if self.path.is_dir():
            raise InputError(f"{self.path} is a folder. Name the index file itself.")
        if not self.path.is_file():
            raise InputError(f"There is no file at {self.path}. Check the path.")


class FileIndex(Collection):
    has_payloads = False
    has_snapshot = reads_base = True
    findings: tuple[Finding, ...] = ()
    dimensions: int
    labels: Ids  # of the rows that a search can return

    @abstractmethod
    def stored(self, places: Ids) -> NDArray[Any] | None:
        """The file's vectors at these places in `labels`, whole or not; None if it cannot give them."""

    def take_vectors_from(self, base: str | InMemory | None) -> None:
        self._base = locate(base) if base else None
        self._order = np.argsort(self.labels)
        if (np.diff(self.labels[self._order]) == 0).any():
            raise Refusal("repeated-labels", "Two rows of the index have one id.", "Rebuild it with distinct ids.")
        self._base_rows = self.labels if self._base is None else self._find_in_base(self._base)
        if self._base is not None:
            self._require_the_same_vectors()

    def _find_in_base(self, base: Sequence[File]) -> Ids:
        """Each label's row: the label itself, or the row that bears it in the base's id column."""
        column = IdColumn.find(base, None, None)
        rows = column.rows_of(set(self.labels.tolist())) if column else {}
        return (
            np.array([rows[label] for label in self.labels.tolist()]) if len(rows) == len(self.labels) else self.labels
        )

    def _require_the_same_vectors(self) -> None:
        """The file's own vectors are no truth, but they do show whether `base` is the right one."""
        assert self._base is not None
        rows = 0
        for block in read_blocks(self._base):
            rows += len(block.ids)
            if self._as_indexed(block.vectors[:1]).shape[1] != self.dimensions:
                found = block.vectors.shape[1]
                raise InputError(
                    f"`base=` has {found} dimensions and the index {self.dimensions}. Give its own vectors."
                )
        if len(self.labels) and not 0 <= self._base_rows.min() <= self._base_rows.max() < rows:
            raise InputError(
                f"`base=` has {rows:,} rows, and the index has ids up to {self.labels.max():,}. "
                "Give all of its vectors, in the order of their ids or with an id column."
            )
        if rows > len(self.labels):
            message = f"`base=` has {rows - len(self.labels):,} rows that are not in the index. They are left out."
            self.findings = (Finding("rows-not-indexed", message, "If they should be found, add them to the index."),)
        places = np.unique(np.linspace(0, len(self.labels) - 1, ROWS_TO_COMPARE).astype(np.int64))
        if len(self.labels) < ROWS_TO_COMPARE or (held := self.stored(places)) is None:
            return
        given = self.get(self.labels[places].tolist(), ())
        assert given.vectors is not None
        in_order = given.vectors[[list(given.keys).index(label) for label in self.labels[places].tolist()]]
        nearer, _ = likeness(held, in_order)
        if not are_copies(nearer):
            raise InputError("`base=` does not hold the vectors that this index was built from, in order. Give those.")

    def _as_indexed(self, vectors: NDArray[Any]) -> NDArray[Any]:
        if self.metric.on_bits:
            return np.unpackbits(vectors, axis=1) > 0 if vectors.dtype == np.uint8 else vectors.astype(bool)
        return vectors.astype(np.float32)

    def count(self, filter: Filter | None = None) -> int:
        return len(self.labels)

    def read(self, fields: Sequence[str], with_vectors: bool) -> Iterator[Records]:
        if with_vectors and self._base is not None:
            yield from self._from_base(np.arange(len(self.labels)))
            return
        for start in range(0, len(self.labels), ROWS_A_PAGE):
            places = np.arange(start, min(start + ROWS_A_PAGE, len(self.labels)))
            yield Records(self.labels[places].tolist(), self.stored(places) if with_vectors else None)

    def _from_base(self, places: Ids) -> Iterator[Records]:
        assert self._base is not None
        places = places[np.argsort(self._base_rows[places])]
        rows = self._base_rows[places]
        for block in read_blocks(self._base):
            start, stop = np.searchsorted(rows, [block.ids[0], block.ids[-1] + 1]) if len(block.ids) else (0, 0)
            if stop > start:
                vectors = self._as_indexed(block.vectors[rows[start:stop] - block.ids[0]])
                yield Records(self.labels[places[start:stop]].tolist(), vectors)

    def get(self, keys: Sequence[Key], fields: Sequence[str]) -> Records:
        wanted = np.array([key for key in keys if isinstance(key, int)], np.int64)
        places = self._order[np.searchsorted(self.labels, wanted, sorter=self._order).clip(max=len(self.labels) - 1)]
        places = places[self.labels[places] == wanted]
        if self._base is None or not len(places):
            return Records(self.labels[places].tolist(), self.stored(places) if len(places) else None)
        pages = list(self._from_base(places))
        vectors = np.concatenate([page.vectors for page in pages if page.vectors is not None])
        return Records([key for page in pages for key in page.keys], vectors)
