"""Find the column that holds the vectors, and make it one checked array."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from asktwice.files.cells import SparseRow, is_bits, is_vector, parse_vector
from asktwice.files.chunk import Chunk, Role
from asktwice.model.errors import InputError
from asktwice.model.vectors import Vectors

CELLS_LOOKED_AT = 100
# Beside another vector, shorter strings of 0 and 1 are taken for codes or flags.
_SURELY_BITS = 16
_CACHED_VALUES = 1 << 17


def named(columns: Iterable[str], names: Iterable[str]) -> str | None:
    """The first of `names` that is a column, however it is capitalised or spaced."""
    spellings = {column.lower().replace(" ", "_").replace("-", "_"): column for column in columns}
    return next((spellings[name] for name in names if name in spellings), None)


def require_distinct(source: object, names: Iterable[Any]) -> None:
    if twice := [name for name, count in Counter(names).items() if name != "" and count > 1]:
        raise InputError(f"{source} has two columns named {twice[0]!r}. Rename one.")


def as_list(column: Any) -> list[Any]:
    return column if isinstance(column, list) else list(column.tolist())


def vector_column(chunk: Chunk, role: Role, column: str | None) -> str | None:
    if column in chunk.columns:
        return column
    found = vector_columns(chunk)
    if column is not None and not chunk.main:
        listed = ", ".join(map(repr, found or chunk.columns))
        raise InputError(f"{chunk.path} has no column {column!r}. Use one of: {listed}.")
    if len(found) > 1:
        listed = ", ".join(map(repr, found))
        raise InputError(
            f"{chunk.path} has several vector columns: {listed}. Keep one, or pick it with `{role.argument}=`."
        )
    return found[0] if found else None


def vector_columns(chunk: Chunk) -> list[str]:
    if chunk.main:
        return [chunk.main]
    lists: list[str] = []
    bits: list[str] = []
    for name, cells in chunk.columns.items():
        seen = [cell for cell in cells[:CELLS_LOOKED_AT] if cell is not None]
        if getattr(cells, "ndim", 1) == 2 or (seen and 2 * sum(map(is_vector, seen)) >= len(seen)):
            lists.append(name)
        elif seen and all(map(is_bits, seen)) and not name.lower().endswith("id"):
            (lists if len(seen[0]) >= _SURELY_BITS else bits).append(name)
    return [name for name in lists if not _is_tags(chunk.columns[name])] or lists or bits


def _is_tags(cells: Any) -> bool:
    """Whole numbers in lists of differing length are a parameter, such as the groups a user may see."""
    try:
        rows = [parse_vector(cell) for cell in cells[:CELLS_LOOKED_AT] if is_vector(cell)]
    except ValueError:
        return False
    whole = all(isinstance(row, np.ndarray) and (row == np.round(row.astype(float))).all() for row in rows)
    return whole and len({len(row) for row in rows}) > 1


def vectors_of(chunk: Chunk, name: str, width: int | None) -> Vectors:
    """A column as a 2-D or CSR array of finite numbers, as wide as the rows before it."""
    cells = chunk.columns.get(name, [None])
    vectors = _parse(chunk, cells, width) if isinstance(cells, list) else cells
    if vectors.ndim != 2 or vectors.dtype.kind not in "biuf" or not vectors.shape[1]:
        raise chunk.fault(0, f"it holds {vectors.dtype} values, not a vector. Save rows of real numbers.")
    if width is not None and vectors.shape[1] != width:
        raise chunk.fault(0, _ragged(vectors.shape[1], width))
    dense = isinstance(vectors, np.ndarray)
    if dense:
        vectors = np.ascontiguousarray(vectors, vectors.dtype.newbyteorder("="))
    if vectors.dtype.kind == "f" and not _all_finite(values := vectors if dense else vectors.data):
        at = int(np.argmin(np.isfinite(values)))
        row = at // vectors.shape[1] if dense else int(np.searchsorted(vectors.indptr, at, "right")) - 1
        what = "NaN" if np.isnan(vectors.flat[at] if dense else vectors.data[at]) else "an infinite value"
        raise chunk.fault(row, f"the vector holds {what}, so it has no distance. Remove or recompute it.")
    return vectors


def _all_finite(values: Any) -> bool:
    """Read as integers, infinity and NaN are the largest of their sign. That is far quicker than `isfinite`."""
    if values.itemsize > 8 or not values.dtype.isnative:
        return bool(np.isfinite(values).all())
    signed, unsigned, flat = f"i{values.itemsize}", f"u{values.itemsize}", values.reshape(-1)
    above, below = np.array([np.inf, -np.inf], values.dtype).view(unsigned).tolist()
    pieces = (flat[at : at + _CACHED_VALUES] for at in range(0, len(flat), _CACHED_VALUES))
    return all(piece.view(signed).max() < above and piece.view(unsigned).max() < below for piece in pieces)


def _ragged(found: int, width: int) -> str:
    return f"the vector has {found:,} dimensions where earlier rows have {width:,}. Make them all one length."


def _parse(chunk: Chunk, cells: list[Any], width: int | None) -> Vectors:
    rows: list[Any] = []
    for offset, cell in enumerate(cells):
        try:
            row = parse_vector(cell)
        except ValueError as error:
            raise chunk.fault(offset, str(error)) from None
        width = width or len(row)
        if len(row) != width:
            raise chunk.fault(offset, _ragged(len(row), width))
        if rows and type(row) is not type(rows[0]):
            raise chunk.fault(offset, "sparse and dense vectors are mixed. Write them all one way.")
        rows.append(row)
    if not isinstance(rows[0], SparseRow):
        return np.stack(rows)
    from scipy import sparse

    ends = np.cumsum([0, *(len(row.indices) for row in rows)])
    indices = np.array([index for row in rows for index in row.indices], dtype=np.int64)
    values = np.concatenate([row.values for row in rows])
    return sparse.csr_array((values, indices, ends), shape=(len(rows), width)).sorted_indices()
