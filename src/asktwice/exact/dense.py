"""Dense vectors: screened on BLAS, settled in float64."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from asktwice.exact.bounds import Bounds, Positions
from asktwice.exact.compiled import kernel, reordering_kernel
from asktwice.exact.rounding import MAX_FLOAT32_TERMS, SAFE_LENGTH, Moved, bound, factors
from asktwice.exact.scratch import Scratch
from asktwice.exact.tile import distances_from_sums
from asktwice.model.metric import Metric
from asktwice.model.vectors import Floats, Vectors

Screened = NDArray[np.floating[Any]]

# Rows whose medians give a tile its scale and centre. Any choice is correct; a good one is fast.
FRAME_SAMPLE = 15
# Past this many pairs for each row, finding duplicate rows is cheap beside measuring the pairs.
TWIN_SEARCH_PAIRS = 32
# Rows that the l1 screen keeps in the first-level cache while the queries pass.
L1_ROWS = 16


class DenseTile:
    def __init__(self, vectors: Vectors, metric: Metric, scratch: Scratch) -> None:
        self._metric, self._scratch = metric, scratch
        self._values: Floats = scratch.array("values", vectors.shape, np.float64)
        self._values[:] = vectors
        self.norms: Floats = np.empty(len(self._values))
        _sum_squares(self._values, self.norms)
        np.sqrt(self.norms, out=self.norms)
        self.defined = np.isfinite(self.norms)
        # A norm can overflow though every value is finite.
        self.defined[~self.defined] = np.isfinite(self._values[~self.defined]).all(axis=1)
        if metric is Metric.COSINE:
            self.defined &= self.norms > 0
        self._moved: dict[type, tuple[Screened, Floats]] = {}

    def distances(self, queries: Self, which: Positions, rows: Positions) -> Floats:
        if len(rows) > TWIN_SEARCH_PAIRS * len(self._values):
            rows = self._twins[rows]
        sums = np.empty(len(rows))
        power = {Metric.L1: 1, Metric.L2: 2}.get(self._metric, 0)
        _sum_pairs(queries._values, self._values, which, rows, power, sums)
        return distances_from_sums(self._metric, sums, queries.norms, self.norms, which, rows)

    def screens(self, queries: Self, which: slice, rows: slice, edges: Floats) -> Iterator[Bounds]:
        # Once float32 has been too coarse for this tile, it is not tried again.
        if np.float64 not in self._moved and self._values.shape[1] <= MAX_FLOAT32_TERMS:
            yield self._screen(queries, which, rows, edges, np.float32)
        yield self._screen(queries, which, rows, edges, np.float64)

    def _screen(self, queries: Self, which: slice, rows: slice, edges: Floats, precision: type) -> Bounds:
        metric, (scale, centre) = self._metric, self._frame
        if precision not in self._moved:
            row_factors = factors(metric, self.norms, scale, of_queries=False)
            self._moved = {precision: self._move("rows", self._values, row_factors, centre, precision)}
        all_moved, row_squares = self._moved[precision]
        moved_rows = all_moved[rows]
        values, norms = queries._values[which], queries.norms[which]
        moved_queries, query_squares = self._move(
            "queries",
            values,
            factors(metric, norms, scale, of_queries=True),
            np.zeros_like(centre) if metric is Metric.IP else centre,
            precision,
        )
        scores = self._scratch.array("scores", (len(moved_queries), len(moved_rows)), precision)
        if metric is Metric.L1:
            _negated_l1(moved_queries, moved_rows, scores)
        else:
            np.matmul(moved_queries, moved_rows.T, out=scores)
        return bound(
            metric,
            scores,
            Moved(norms, query_squares),
            Moved(self.norms[rows], row_squares[rows]),
            edges,
            len(centre),
            scale=scale,
            centre_norm=float(np.abs(centre).sum()),  # at least |m|, and cannot underflow
            centre_products=values @ centre if metric is Metric.IP else 0.0,
        )

    @cached_property
    def _frame(self) -> tuple[float, Floats]:
        """The power of two that brings typical rows near 1, and the middle of the rows so scaled."""
        spread = slice(None, None, -(-len(self._values) // FRAME_SAMPLE))
        norms = self.norms[spread]
        sizes = np.sort(np.clip(norms[norms > 0], 1 / SAFE_LENGTH, SAFE_LENGTH))
        scale = float(np.ldexp(1.0, -np.frexp(sizes[len(sizes) // 2])[1])) if len(sizes) else 1.0
        sample = self._values[spread] * factors(self._metric, norms, scale, of_queries=False)[:, None]
        return scale, np.clip(np.sort(sample, axis=0)[len(sample) // 2], -SAFE_LENGTH, SAFE_LENGTH)

    @cached_property
    def _twins(self) -> Positions:
        """For each row, the first row with the same bytes. No screen can tell those apart."""
        first: dict[bytes, int] = {}
        twins = [first.setdefault(row.tobytes(), place) for place, row in enumerate(self._values)]
        return np.array(twins, np.int32)

    def _move(self, name: str, values: Floats, by: Floats, centre: Floats, precision: type) -> tuple[Screened, Floats]:
        moved, squares = self._scratch.array(name, values.shape, precision), np.empty(len(values))
        _scale_and_centre(values, by, centre, moved, squares)
        return moved, squares


@kernel
def _sum_squares(values: Floats, sums: Floats) -> None:
    for row in range(len(values)):
        total = 0.0
        for column in range(values.shape[1]):
            total += values[row, column] * values[row, column]
        sums[row] = total


@kernel
def _sum_pairs(queries: Floats, values: Floats, which: Positions, rows: Positions, power: int, sums: Floats) -> None:
    """Sum |q - x| to the given power, or q·x for power 0, from the first column to the last."""
    for pair in range(len(rows)):
        if pair and rows[pair] == rows[pair - 1] and which[pair] == which[pair - 1]:
            sums[pair] = sums[pair - 1]
            continue
        query, row, total = queries[which[pair]], values[rows[pair]], 0.0
        for column in range(len(row)):
            if power == 0:
                total += query[column] * row[column]
            else:
                gap = query[column] - row[column]
                total += gap * gap if power == 2 else abs(gap)
        sums[pair] = total


@reordering_kernel
def _scale_and_centre(values: Floats, by: Floats, centre: Floats, moved: Screened, squares: Floats) -> None:
    for row in range(len(values)):
        factor, total = by[row], 0.0
        for column in range(len(centre)):
            value = values[row, column] * factor - centre[column]
            moved[row, column] = value
            total += value * value
        squares[row] = total


@reordering_kernel
def _negated_l1(queries: Screened, rows: Screened, scores: Screened) -> None:
    for start in range(0, len(rows), L1_ROWS):
        for q in range(len(queries)):
            query = queries[q]
            for r in range(start, min(start + L1_ROWS, len(rows))):
                row, total = rows[r], scores.dtype.type(0)
                for column in range(len(row)):
                    total += abs(query[column] - row[column])
                scores[q, r] = -total
