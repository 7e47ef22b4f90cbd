"""A user's vectors, copied into a facet, and the metadata that came with them."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from asktwice.datasets.elements import Array, extension_of, write_rows
from asktwice.files import expand
from asktwice.files.chunk import Chunk, Role
from asktwice.files.columns import as_list, vector_column, vectors_of
from asktwice.files.formats import read_chunks
from asktwice.model.errors import InputError
from asktwice.model.metric import Metric

Columns = dict[str, list[Any]]


def dense(vectors: Any, source: str, metric: Metric) -> Array:
    if not isinstance(vectors, np.ndarray):
        raise InputError(f"{source} holds no dense vectors, which this format needs. Save rows of numbers.")
    if vectors.dtype != np.bool_:
        return vectors
    return np.packbits(vectors, axis=1) if metric.on_bits else vectors.astype(np.uint8)


def copy_base(source: str, column: str | None, metric: Metric, folder: Path) -> tuple[Path, int, Columns]:
    """The file, its rows, and every other column."""
    rows, name, width, dtype, path = 0, None, None, None, None
    columns: Columns = {}
    for chunk in read_chunks(expand(source), Role.BASE, column):
        if (name := name if chunk.first else vector_column(chunk, Role.BASE, column)) is None:
            raise InputError(f"{chunk.path} has no vectors. Name their column with --column.")
        given = vectors_of(chunk, name, width)
        vectors, width = dense(given, source, metric), given.shape[1]
        dtype = vectors.dtype if dtype is None else dtype
        if not np.array_equal(stored := vectors.astype(dtype), vectors):
            raise chunk.fault(0, f"its vectors do not fit {dtype}, the type of earlier rows. Save all in one type.")
        path = folder / f"base_vectors.{extension_of(dtype)}"
        with path.open("ab") as file:
            write_rows(file, stored)
        rows = _extend(columns, rows, chunk, name)
    if path is None or not rows:
        raise InputError(f"{source} holds no vectors. Give a base with at least one.")
    return path, rows, columns


def read_metadata(source: str, count: int) -> Columns:
    rows = 0
    columns: Columns = {}
    for chunk in read_chunks(expand(source), Role.BASE):
        rows = _extend(columns, rows, chunk, None)
    if rows != count:
        raise InputError(f"{source} has {rows:,} rows for {count:,} vectors. Give one for each, in their order.")
    return columns


def settle_types(cells: list[Any]) -> list[Any]:
    """One type a column. Text that is all plain numbers, as CSV gives them, becomes numbers; `007` stays text."""
    present = [cell for cell in cells if cell not in (None, "")]
    number = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][-+][0-9]+)?")
    if present and all(isinstance(cell, str) and number.fullmatch(cell) for cell in present):
        cells = [None if not cell else int(cell) if cell.lstrip("-").isdecimal() else float(cell) for cell in cells]
    if {type(cell) for cell in cells if cell is not None} == {int, float}:
        return [None if cell is None else float(cell) for cell in cells]
    return [None if cell != cell else cell for cell in cells]  # NaN is how a data frame says null


def _extend(columns: Columns, rows: int, chunk: Chunk, vectors: str | None) -> int:
    for name, cells in chunk.columns.items():
        if name != vectors:
            columns.setdefault(name, [None] * rows).extend(as_list(cells))
    for cells in columns.values():
        cells.extend([None] * (rows + chunk.rows - len(cells)))
    return rows + chunk.rows
