"""Arrays, Arrow tables and data frames, read as a file is."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np

from asktwice.files.chunk import PANDAS_INDEX, UNNAMED, WHOLE, Chunk, Part, Role
from asktwice.files.columns import CELLS_LOOKED_AT, require_distinct
from asktwice.files.objects import File, StoredObject
from asktwice.files.parquet import cells_of, side_by_side
from asktwice.files.spread import spread_of
from asktwice.model.errors import ArgumentError
from asktwice.model.vectors import is_sparse

_CHUNK_ROWS = 4096


@dataclass(frozen=True, eq=False)
class InMemory(StoredObject):
    """Its `url` is only what a message calls it."""

    columns: Mapping[str, Any] = field(repr=False)  # numpy, scipy, Arrow or a list, an entry a row
    rows: int
    main: str | None = None

    def describe(self) -> tuple[int, str]:
        arrays = (cells.data if is_sparse(cells) else cells for cells in self.columns.values())
        return sum(getattr(array, "nbytes", 1) for array in arrays), ""


def in_memory(data: Any, argument: str) -> InMemory:
    if hasattr(data, "columns"):  # Arrow's are the cells, and its names stand apart
        require_distinct(f"The table of {argument}", getattr(data, "column_names", data.columns))
    try:
        if isinstance(data, list) and data and isinstance(data[0], Mapping):
            data = {name: [row.get(name) for row in data] for name in dict.fromkeys(key for r in data for key in r)}
        is_table = isinstance(data, Mapping) or hasattr(data, "columns")
        columns = _columns(data) if is_table else {UNNAMED: _matrix(data)}
        lengths = {cells.shape[0] if hasattr(cells, "shape") else len(cells) for cells in columns.values()}
        if len(lengths) > 1:
            raise ValueError("its columns differ in length")
    except (ValueError, TypeError, NotImplementedError, OverflowError) as error:
        cause = " ".join(str(error).split())[:200]
        remedy = "Give a path, an array with a vector a row, or a table with a column of vectors."
        raise ArgumentError(argument, f"cannot read this {type(data).__name__}: {cause}. {remedy}") from None
    if not (rows := max(lengths, default=0)):
        raise ArgumentError(argument, "it has no rows. Give at least one.")
    held = InMemory(f"the {argument} in memory", columns, rows, None if is_table else UNNAMED)
    if not (run := spread_of(next(read_memory(held, Role.BASE, None, Part(0, CELLS_LOOKED_AT))), Role.BASE, None)):
        return held
    vectors = side_by_side([columns.pop(name) for name in run])
    return replace(held, columns=columns | {UNNAMED: vectors}, main=UNNAMED)


def _matrix(data: Any) -> Any:
    if is_sparse(data):
        return data.tocsr()
    array = np.asarray(data)
    array = np.stack(list(array)) if array.dtype == object and array.ndim == 1 else array
    if array.ndim != 2:
        raise ValueError(f"its shape is {array.shape}")
    return array


def _columns(table: Any) -> dict[str, Any]:
    import pyarrow as pa

    if hasattr(table, "reset_index"):  # pandas, whose index may hold the ids
        counts_rows = table.index.name is None and np.array_equal(table.index, np.arange(len(table)))
        index = {} if counts_rows else {table.index.name or PANDAS_INDEX: table.index}
        numbered = [name for name in table.columns if isinstance(name, int)]
        spread = {UNNAMED: table[numbered].to_numpy()} if len(numbered) > 1 else {}  # a column for each dimension
        table = index | spread | {name: cells for name, cells in table.items() if not (spread and name in numbered)}
    if not isinstance(table, Mapping):
        return dict(zip((table := pa.table(table)).column_names, table.columns, strict=True))

    def column(cells: Any) -> Any:
        if getattr(cells, "ndim", 1) == 2:
            return _matrix(cells)
        if any(isinstance(cell, Mapping) for cell in islice(cells, CELLS_LOOKED_AT)):  # Arrow wants them all alike
            return list(cells)
        return pa.array(cells, from_pandas=True)

    return {str(name): column(cells) for name, cells in table.items()}


def read_memory(path: File, role: Role, column: str | None, part: Part = WHOLE) -> Iterator[Chunk]:
    assert isinstance(path, InMemory)
    start, stop = part.within(path.rows)
    for first in range(start, stop, _CHUNK_ROWS):
        last = min(first + _CHUNK_ROWS, stop)
        wanted = {name: cells for name, cells in path.columns.items() if part.only is None or name in part.only}
        columns = {name: _cells(cells[first:last]) for name, cells in wanted.items()}
        yield Chunk(path, first, last - first, columns, main=path.main)


def _cells(cells: Any) -> Any:
    if isinstance(cells, list) or hasattr(cells, "shape"):
        return cells
    return cells_of(cells.combine_chunks() if hasattr(cells, "chunks") else cells, False)
