"""Vectors as they travel from a store or a file to the oracle and on to scoring."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Ids: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]

# One vector a row: a 2-D numpy array or a scipy CSR array. Under a bit metric, uint8 is packed bits.
Vectors: TypeAlias = Any

# Pads a list of neighbours that is shorter than k. It is never a row's id.
NO_ROW = -1


def is_sparse(vectors: Vectors) -> bool:
    """Without importing scipy, which is slow."""
    return hasattr(vectors, "tocsr")


def norms(vectors: Vectors) -> Floats:
    """The Euclidean length of each row."""
    wide = vectors.astype(np.float64)
    return np.asarray(np.sqrt(wide.power(2).sum(axis=1)) if is_sparse(wide) else np.linalg.norm(wide, axis=1)).ravel()


def stack(values: Sequence[Any]) -> Vectors:
    if is_sparse(values[0]):
        from scipy.sparse import vstack

        return vstack(values, format="csr")
    return np.packbits(np.array(values), axis=1) if values[0].dtype == bool else np.array(values)


@dataclass(frozen=True)
class Block:
    """Some rows of a scan. Ids are distinct across the scan, not negative, and in any order."""

    ids: Ids
    vectors: Vectors
    # Where queries belong to groups, a row is eligible only for the queries of its own group.
    groups: Ids | None = None
    # The same rows as the index holds them, where that is a quantised or shortened copy.
    reduced: Vectors | None = None
    # Each row's fields, where queries have filters of their own.
    payloads: Sequence[Mapping[str, Any] | None] = ()
    # Where a row has several vectors, and is as near as its nearest: how many of `vectors` are each row's.
    parts: Ids | None = None


@dataclass(frozen=True)
class Ranked:
    """Rows for each query, shaped (queries, depth), with the reference's own distances to them.

    Padding has id NO_ROW and distance inf. A real id with a NaN distance is a row that the reference
    does not have for that query: unknown, filtered out, or without a defined distance.
    """

    ids: Ids
    distances: Floats
    # The Euclidean length of each row, which sets the rounding error of an inner product.
    norms: Floats

    def padded(self, depth: int) -> "Ranked":
        if depth <= self.ids.shape[1]:
            return self
        more, blanks = ((0, 0), (0, depth - self.ids.shape[1])), (NO_ROW, np.inf, 0)
        pairs = zip(vars(self).values(), blanks, strict=True)
        return Ranked(*(np.pad(array, more, constant_values=blank) for array, blank in pairs))


@dataclass(frozen=True)
class Truth:
    """What one pass of the reference found."""

    nearest: Ranked  # each query's exact neighbours, nearest first, ties by id
    returned: Ranked  # the rows that the subject returned, in its order
    rows: int  # how many rows were scanned
    matches: int = 0  # pairs of a query and a row that the query's own filter let through
