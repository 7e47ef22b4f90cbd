"""Which form vectors take, and how they are cut into tiles of bounded size."""

from collections.abc import Iterator

import numpy as np

from asktwice.exact.bits import BitTile
from asktwice.exact.dense import DenseTile
from asktwice.exact.scratch import Scratch
from asktwice.exact.tile import Tile
from asktwice.model.errors import InputError
from asktwice.model.metric import Metric
from asktwice.model.vectors import Floats, Ids, Vectors, is_sparse

TILE_ROWS = 8192
TILE_VALUES = 2**21
# Rows that are sifted where they lie take a byte for each value, so their tiles can be larger.
IN_PLACE_VALUES = 2**22
# A sparse entry, with its place in the inverted index, takes the memory of this many float32 values.
SPARSE_ENTRY_VALUES = 16


def as_matrix(vectors: Vectors) -> Vectors:
    """A plain ndarray or a CSR array, sharing memory with the input where it can."""
    if not is_sparse(vectors):
        return np.asarray(vectors)
    from scipy.sparse import csr_array

    return csr_array(vectors)


def tile_form(metric: Metric, *sides: Vectors) -> type[Tile]:
    if any(is_sparse(side) for side in sides):
        from asktwice.exact.sparse import SparseTile

        return SparseTile
    return BitTile if metric.on_bits else DenseTile


def check_dimensions(queries: Vectors, rows: Vectors, metric: Metric, what: str) -> None:
    packed = [metric.on_bits and not is_sparse(side) and side.dtype == np.uint8 for side in (queries, rows)]
    wanted, found = (side.shape[1] * (8 if p else 1) for side, p in zip((queries, rows), packed, strict=True))
    # Packing rounds a dimension up to whole bytes.
    unit = 8 if any(packed) else 1
    if -(-wanted // unit) != -(-found // unit):
        raise InputError(
            f"Dimension mismatch: {what} has {found} {'bits' if metric.on_bits else 'dimensions'} but the "
            f"queries have {wanted}. Use vectors from the same model."
        )


def cut(vectors: Vectors, rows: Ids, multiple: int = 1, size: int = TILE_VALUES) -> list[Ids]:
    """Split some rows into tiles of about equal work, aiming at a multiple of `multiple` tiles."""
    if not len(rows):
        return []
    if is_sparse(vectors):
        values = SPARSE_ENTRY_VALUES * (vectors.indptr[rows + 1] - vectors.indptr[rows]).astype(np.int64)
    else:
        values = np.full(len(rows), vectors.shape[1])
    filled = np.cumsum(np.maximum(values, TILE_VALUES // TILE_ROWS, dtype=np.int64))
    count = -(-int(filled[-1]) // (size * multiple)) * multiple
    ends = np.searchsorted(filled, np.arange(1, count) * filled[-1] // count, side="right")
    return [tile for tile in np.split(rows, ends) if len(tile)]


def as_run(rows: Ids) -> slice | Ids:
    """A slice if the rows are consecutive, since that indexes without a copy."""
    consecutive = len(rows) and (np.diff(rows) == 1).all()
    return slice(int(rows[0]), int(rows[-1]) + 1) if consecutive else rows


def spans(count: int, step: int) -> Iterator[slice]:
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def row_norms(vectors: Vectors) -> Floats:
    """The Euclidean length of each row, in float64. Every column is read as a number."""
    vectors = as_matrix(vectors)
    norms, form, scratch = np.empty(vectors.shape[0]), tile_form(Metric.L2, vectors), Scratch()
    with np.errstate(all="ignore"):
        for rows in cut(vectors, np.arange(len(norms))):
            norms[rows] = form(vectors[as_run(rows)], Metric.L2, scratch).norms(np.arange(len(rows), dtype=np.int32))
    return norms
