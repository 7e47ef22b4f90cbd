"""A file of queries, read whole."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from asktwice.files.benchmarks import find_benchmark
from asktwice.files.chunk import Role
from asktwice.files.columns import as_list, vector_column, vectors_of
from asktwice.files.formats import locate, read_chunks
from asktwice.files.memory import InMemory
from asktwice.model.errors import InputError
from asktwice.model.vectors import Vectors


@dataclass(frozen=True)
class QueryTable:
    vectors: Vectors | None  # a 2-D or CSR array; None when the file has no vector column
    columns: dict[str, list[Any]]  # every other column, with None for null
    notes: tuple[str, ...] = ()  # what was left out, for the caller to pass on
    untyped: bool = False  # every cell is text, as in CSV
    text_column: str | None = None  # of questions that are yet to be embedded
    gap: tuple[object, int] | None = None  # the file and line of an empty row that was passed over

    def __len__(self) -> int:
        if self.vectors is not None:
            return int(self.vectors.shape[0])
        return len(next(iter(self.columns.values()), ()))


def read_queries(path: str | InMemory, column: str | None = None) -> QueryTable:
    """Read a file, a glob or a folder. `column` picks among several vector columns."""
    blocks: list[Vectors] = []
    columns: dict[str, list[Any]] = {}
    notes: list[str] = []
    rows, name, gap = 0, None, None
    for chunk in read_chunks(locate(path, Role.QUERIES), Role.QUERIES, column):
        if not chunk.first:
            name = vector_column(chunk, Role.QUERIES, column)
            if rows and bool(blocks) != (name is not None):
                raise InputError(f"Only some files of {path} have vectors, unlike {chunk.path}. Narrow the set.")
        if name is not None:
            blocks.append(vectors_of(chunk, name, blocks[0].shape[1] if blocks else None))
        for other, cells in chunk.columns.items():
            if other != name:
                columns.setdefault(other, [None] * rows).extend(as_list(cells))
        rows += chunk.rows
        for cells in columns.values():
            cells.extend([None] * (rows - len(cells)))
        notes += chunk.notes
        gap = gap or ((chunk.path, chunk.gap) if chunk.gap else None)
    if not rows or not (blocks or columns):
        raise InputError(f"{path} holds no queries. Give a file with at least one.")
    if (benchmark := find_benchmark(path)) and (filters := benchmark.filters(rows)):
        columns["filter"] = filters
    return QueryTable(_stack(blocks) if blocks else None, columns, tuple(notes), chunk.untyped, gap=gap)


def _stack(blocks: list[Vectors]) -> Vectors:
    if all(isinstance(block, np.ndarray) for block in blocks):
        return np.concatenate(blocks)
    from scipy import sparse

    return sparse.vstack([sparse.csr_array(block) for block in blocks], format="csr")
