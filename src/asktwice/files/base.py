"""A set of vectors of any size, read a block at a time."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from asktwice.files.chunk import Chunk, Role
from asktwice.files.columns import as_list, named, vector_column, vectors_of
from asktwice.files.formats import read_chunks, reader_of
from asktwice.files.labels import Labels, parse_label, to_labels
from asktwice.files.parquet import read_parquet
from asktwice.model.errors import InputError
from asktwice.model.vectors import NO_ROW, Block, Ids

_ID_COLUMNS = ("id", "_id", "ids")


def read_blocks(files: list[Path], column: str | None = None) -> Iterator[Block]:
    """The rows of `formats.expand`'s files. Ids are row numbers from 0, running on across the files."""
    rows, width, name = 0, None, None
    for chunk in read_chunks(files, Role.BASE, column):
        if not chunk.first:
            name = vector_column(chunk, Role.BASE, column)
        if name is None:
            raise InputError(
                f"{chunk.path} has no vectors in its columns ({', '.join(map(repr, chunk.columns))}). "
                "Write each as [1,2,3], or name their column with --column."
            )
        vectors = vectors_of(chunk, name, width)
        yield Block(np.arange(rows, rows + chunk.rows, dtype=np.int64), vectors)
        rows, width = rows + chunk.rows, vectors.shape[1]


class IdColumn:
    """The ids that a base gives its own rows. A look-up reads them again, so memory stays bounded."""

    def __init__(self, files: list[Path], name: str, column: str | None) -> None:
        self.name = name
        self._files = files
        self._column = column

    @classmethod
    def find(cls, files: list[Path], name: str | None, column: str | None) -> "IdColumn | None":
        """None if the base has no ids, or they are just the row numbers."""
        chunk = next(read_chunks(files, Role.BASE, column), None)
        columns = chunk.columns if chunk else {}
        if name is not None and name not in columns:
            listed = ", ".join(map(repr, columns))
            raise InputError(f"{files[0]} has no column {name!r}. Use one of: {listed}.")
        if not (name := name or named(columns, _ID_COLUMNS)):
            return None
        ids = cls(files, name, column)
        plain = all(labels == list(range(first, first + len(labels))) for first, labels, _ in ids._read())
        return None if plain else ids

    def labels_of(self, rows: Ids) -> Labels:
        wanted = np.unique(rows[rows != NO_ROW])
        found: dict[int, int | str] = {}
        for first, labels, _ in self._read():
            start, stop = np.searchsorted(wanted, [first, first + len(labels)])
            found.update((row, labels[row - first]) for row in wanted[start:stop].tolist())
        named_rows = to_labels([[found.get(row) for row in listed] for listed in rows.tolist()])
        self.rows_of(set(found.values()))  # they must be unique
        return named_rows

    def rows_of(self, wanted: set[int | str]) -> dict[int | str, int]:
        found: dict[int | str, int] = {}
        for first, labels, chunk in self._read():
            for offset, label in enumerate(labels):
                if label in wanted and found.setdefault(label, first + offset) != first + offset:
                    cause = f"an earlier row has the {self.name} {label!r} too."
                    raise chunk.fault(offset, f"{cause} Use --id-column, or --row-numbers.")
        return found

    def _read(self) -> Iterator[tuple[int, list[int | str], Chunk]]:
        first = 0
        for chunk in self._chunks():
            labels = []
            for offset, cell in enumerate(as_list(chunk.columns.get(self.name, [None]))):
                try:
                    label = parse_label(cell)
                except ValueError:
                    label = None
                if label is None:
                    raise chunk.fault(offset, f"it has no usable {self.name}. Use --id-column, or --row-numbers.")
                labels.append(label)
            yield first, labels, chunk
            first += chunk.rows

    def _chunks(self) -> Iterator[Chunk]:
        for path in self._files:
            if reader_of(path, Role.BASE) is read_parquet:
                yield from read_parquet(path, Role.BASE, None, only=[self.name])
            else:
                yield from read_chunks([path], Role.BASE, self._column)
