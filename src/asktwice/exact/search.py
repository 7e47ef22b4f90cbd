"""The public door to the oracle, where everything is validated."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from asktwice.exact.layout import TILE_VALUES, as_matrix, check_dimensions, cut, row_norms, spans
from asktwice.exact.masks import Mask
from asktwice.exact.oracle import Oracle, overflow
from asktwice.model.errors import InputError
from asktwice.model.limits import require_lists, require_padded_lists
from asktwice.model.metric import Metric
from asktwice.model.vectors import NO_ROW, Block, Floats, Ids, Vectors, is_sparse

# Rows given one by one are gathered into blocks of this many.
GATHERED_ROWS = 1024


@dataclass(frozen=True)
class Neighbours:
    """Both are (queries, k), nearest first. Where fewer than k rows qualify, id -1 and distance inf pad."""

    ids: Ids
    distances: Floats


def exact_search(
    base: Any, queries: Any, k: int, metric: Metric | str = "l2", *, mask: ArrayLike | None = None
) -> Neighbours:
    """Find each query's k nearest rows, as float64 brute force would. Ties go to the lower id.

    `base` is an array, nested lists, a scipy sparse matrix, or an iterable of such blocks, read once. A
    row's id is its ordinal. `queries` is a matrix, or one vector, which counts as a matrix of one row.
    `metric` is l2, cosine, ip, l1, hamming or jaccard; under the last two, uint8 is packed bits. `mask`
    says which rows are eligible, as (rows,) or (queries, rows). Bad input raises InputError.
    """
    return search_within(base, queries, k, metric, mask, None)


def search_within(
    base: Any, queries: Any, k: int, metric: Metric | str, mask: ArrayLike | None, within: Floats | None
) -> Neighbours:
    """`exact_search` with the oracle's head start."""
    metric = Metric.parse(metric)
    queries = _matrix(_one_or_many(queries), metric, "Query", 0)
    _require_finite(queries, "Query", np.arange(queries.shape[0]))
    if metric is Metric.COSINE and len(zero := np.flatnonzero(row_norms(queries) == 0)):
        raise InputError(f"Query {zero[0]} has length zero, so it has no cosine. Drop it, or use l2 or ip.")
    eligible = None if mask is None else _mask(mask, queries.shape[0])
    # Queries whose masks start at the same row are likely to share a filter.
    kinds = eligible.argmax(axis=1) if eligible is not None and eligible.ndim == 2 and eligible.size else None
    oracle = Oracle(queries, k, metric, within=within, kinds=kinds)
    require_lists(queries.shape[0], k)

    seen = 0
    for block in _blocks(base):
        vectors = _matrix(block, metric, "Base row", seen)
        end = seen + vectors.shape[0]
        if end == seen:
            continue
        if queries.shape[0]:
            check_dimensions(queries, vectors, metric, f"base row {seen}")
        if eligible is not None and end > eligible.shape[-1]:
            raise _mask_mismatch(eligible, f"at least {end}")
        for span in spans(end - seen, TILE_VALUES):
            start, stop = seen + span.start, seen + span.stop
            part = vectors if stop - start == end - seen else vectors[span]
            allowed = None if eligible is None else eligible[..., start:stop]
            # The oracle reads every eligible row anyway, and says which had no distance.
            for places in cut(part, oracle.add(Block(np.arange(start, stop), part), allowed)):
                _require_finite(part[places], "Base row", start + places)
        seen = end
    if eligible is not None and seen != eligible.shape[-1]:
        raise _mask_mismatch(eligible, str(seen))

    require_padded_lists(queries.shape[0], k, seen)
    nearest = oracle.finish().nearest
    for query, rank in np.argwhere(np.isinf(nearest.distances) & (nearest.ids != NO_ROW))[:1]:
        raise overflow(metric, query, nearest.ids[query, rank])
    return Neighbours(nearest.ids, nearest.distances)


def _one_or_many(queries: Any) -> Any:
    if not _is_row(queries):
        return queries
    return queries.reshape((1, -1)) if is_sparse(queries) else [queries]


def _is_row(item: Any) -> bool:
    if hasattr(item, "ndim"):
        return bool(item.ndim == 1)
    return isinstance(item, list | tuple) and len(item) > 0 and not hasattr(item[0], "__len__")


def _blocks(base: Any) -> Iterator[Any]:
    whole = is_sparse(base) or hasattr(base, "__array__") or isinstance(base, str | bytes)
    if whole or not isinstance(base, Iterable):
        yield base
    else:
        items = iter(base)
        for item in items:
            if _is_row(item) or np.isscalar(item):
                yield list(chain([item], islice(items, GATHERED_ROWS - 1)))
            else:
                yield item


def _matrix(given: Any, metric: Metric, name: str, first: int) -> Vectors:
    """A matrix of numbers, whose rows an error calls `name` and numbers from `first`."""
    try:
        sparse_rows = isinstance(given, list | tuple) and given and all(map(is_sparse, given))
        vectors = as_matrix(_stacked(given) if sparse_rows else given)
    except (ValueError, TypeError):
        raise _ragged(given, name, first) from None
    if vectors.shape == (0,):
        return np.empty((0, 0))
    column_of_vectors = vectors.dtype.kind == "O" and vectors.ndim == 1 and _is_row(vectors[0])
    if column_of_vectors and not isinstance(given, list):
        return _matrix(list(vectors), metric, name, first)
    if vectors.dtype.kind not in "biuf":
        raise _not_numbers(vectors, name, first)
    if vectors.ndim != 2 or (vectors.shape[0] and not vectors.shape[1]):
        raise InputError(
            f"{name} {first} is not a vector: it comes in an array of shape {vectors.shape}. "
            "Give a matrix with one vector a row."
        )
    unpacked_bits = metric.on_bits and vectors.dtype != np.bool_ and (is_sparse(vectors) or vectors.dtype != np.uint8)
    if unpacked_bits and (fault := _first_fault(vectors, lambda values: (values == 0) | (values == 1))):
        raise InputError(
            f"{name} {first + fault[0]} holds {fault[1]}, but {metric} compares bits. "
            "Give 0s and 1s, or packed bits as uint8."
        )
    return vectors


def _require_finite(vectors: Vectors, name: str, numbers: Ids) -> None:
    if vectors.dtype.kind == "f" and (fault := _first_fault(vectors, np.isfinite)):
        value = "NaN" if np.isnan(fault[1]) else fault[1]
        raise InputError(f"{name} {numbers[fault[0]]} holds {value}, so it has no distance. Fix or drop it.")


def _stacked(rows: Sequence[Vectors]) -> Vectors:
    from scipy.sparse import vstack

    return vstack([_one_or_many(row) for row in rows])


def _first_fault(vectors: Vectors, is_valid: Any) -> tuple[int, Any] | None:
    """The row and the value of the first entry that is not valid."""
    values = vectors.data[:, None] if is_sparse(vectors) else vectors
    for span in spans(len(values), max(1, TILE_VALUES // max(1, values.shape[1]))):
        if not (valid := is_valid(values[span])).all():
            line, column = np.argwhere(~valid)[0] + (span.start, 0)
            row = np.searchsorted(vectors.indptr, line, "right") - 1 if is_sparse(vectors) else line
            return int(row), values[line, column]
    return None


def _ragged(given: Any, name: str, first: int) -> InputError:
    if isinstance(given, Sequence) and not any(is_sparse(row) for row in given):
        lengths = [len(row) if hasattr(row, "__len__") else 0 for row in given]
        for place, length in enumerate(lengths):
            if length != lengths[0]:
                return InputError(
                    f"{name} {first + place} has {length} dimensions but those before it have {lengths[0]}. "
                    "Give vectors of one length."
                )
    return InputError(
        f"{name} {first} and those after it do not form a matrix. Give an array, nested lists of numbers "
        "or one sparse matrix."
    )


def _not_numbers(vectors: Vectors, name: str, first: int) -> InputError:
    row, kind = 0, "text" if vectors.dtype.kind in "SU" else f"{vectors.dtype} values"
    if vectors.dtype.kind == "O" and vectors.ndim == 2:
        for (place, _), value in np.ndenumerate(vectors):
            if not isinstance(value, int | float | np.number):
                row, kind = place, f"a {type(value).__name__}"
                break
    return InputError(f"{name} {first + row} holds {kind}. Give a matrix of floats, integers or bools.")


def _mask(given: ArrayLike, queries: int) -> Mask:
    wanted = f"Give bools, shaped (rows,) or ({queries}, rows)."
    try:
        mask = np.asarray(given)
    except ValueError:
        raise InputError(f"The mask's rows differ in length. {wanted}") from None
    if (mask.size and mask.dtype != np.bool_) or mask.ndim == 0 or mask.shape[:-1] not in ((), (queries,)):
        raise InputError(f"The mask is {mask.dtype} of shape {mask.shape}. {wanted}")
    return mask


def _mask_mismatch(mask: Mask, rows: str) -> InputError:
    return InputError(f"The mask covers {mask.shape[-1]} rows but the base has {rows}. Give one entry a row.")
