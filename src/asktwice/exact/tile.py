"""What the oracle needs from each way of holding vectors."""

from collections.abc import Iterator
from typing import Protocol, Self

import numpy as np

from asktwice.exact.arrays import Positions
from asktwice.exact.bounds import Bounds
from asktwice.exact.masks import Mask
from asktwice.exact.scratch import Scratch
from asktwice.model.metric import Metric
from asktwice.model.vectors import Floats, Vectors


class Tile(Protocol):
    """Some vectors in the form that kernels read. Queries are held in the same form as rows."""

    defined: Mask  # which vectors have distances: finite ones, and under cosine not zero

    def __init__(self, vectors: Vectors, metric: Metric, scratch: Scratch) -> None: ...

    def norms(self, rows: Positions) -> Floats:
        """An entry for each vector, of which at least these hold its length."""

    def distances(self, queries: Self, which: Positions, rows: Positions) -> Floats:
        """The float64 distance of each pair, which depends on nothing but its two vectors."""

    def screens(self, queries: Self, which: slice, rows: slice, edges: Floats) -> Iterator[Bounds]:
        """Bounds on a rectangle of pairs, cheapest first. The caller stops at one that is tight enough."""


def distances_from_sums(
    metric: Metric, sums: Floats, query_norms: Floats, row_norms: Floats, which: Positions, rows: Positions
) -> Floats:
    """Finish distances from sums of squared differences (l2), of differences (l1) or of products."""
    if metric is Metric.L2:
        return np.sqrt(sums)
    if metric is Metric.IP:
        return 0.0 - sums  # never -0.0
    if metric is Metric.COSINE:
        lengths = query_norms[which] * row_norms[rows]
        return np.where(np.isinf(lengths), np.nan, 1 - sums / lengths)
    return sums
