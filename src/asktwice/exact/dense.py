"""Dense vectors: screened in bytes or on BLAS, settled in float64."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from asktwice.exact import sieve, sifting
from asktwice.exact.arrays import Allowed, Positions, Screened
from asktwice.exact.bounds import Bounds
from asktwice.exact.compiled import kernels
from asktwice.exact.processor import byte_products
from asktwice.exact.rounding import MAX_FLOAT32_TERMS, SAFE_LENGTH, Moved, bound, factors
from asktwice.exact.scratch import Scratch
from asktwice.exact.tile import distances_from_sums
from asktwice.model.metric import Metric
from asktwice.model.vectors import Floats, Ids, Vectors

# Vectors whose medians give a scale and a centre. Any choice is correct; a good one is fast.
ROW_SAMPLE, QUERY_SAMPLE = 15, 31
# Vectors are centred only if that leaves less than this share of their squared lengths.
WORTH_CENTRING = 0.8
# Past this many pairs for each row, finding duplicate rows is cheap beside measuring the pairs.
TWIN_SEARCH_PAIRS = 32
# Up to this many copies beyond k are measured in less time than it takes to drop them.
FEW_TWINS = 32
_NO_SCORES = np.empty((0, 0), np.float32)


@dataclass(frozen=True)
class _Frame:
    scale: float  # the power of two that brings typical vectors near 1
    centre: Floats  # their middle, so scaled


class DenseTile:
    def __init__(self, vectors: Vectors, metric: Metric, scratch: Scratch, in_place: bool = False) -> None:
        """`in_place` rounds float32 rows as they are first read, which saves a pass if they are sifted unmoved."""
        self._metric, self._scratch = metric, scratch
        self._values = _as_floats(vectors, scratch)
        self.has_sieve = bool(byte_products()) and metric is not Metric.L1 and vectors.shape[1] <= sieve.MOST_DIMENSIONS
        # Screens take lengths summed in any order. The exact ones are slower, and few rows need them.
        self._lengths: Floats = np.empty(len(self._values))
        self._early: sieve.Coded | None = None
        if in_place:
            self._early = sifting.code_in_place(self._values, self._lengths, scratch)
        else:
            kernels.sum_squares(self._values, self._lengths)
        np.sqrt(self._lengths, out=self._lengths)
        self._norms = np.full(len(self._values), np.nan)
        self.defined = np.isfinite(self._lengths)
        if not self.defined.all():  # a length can overflow though every value is finite
            self.defined[~self.defined] = np.isfinite(self._values[~self.defined]).all(axis=1)
        if metric is Metric.COSINE:
            self.defined &= self._lengths > 0
        self._moved: dict[type, tuple[Screened, Floats]] = {}
        self._coded: tuple[sieve.Coded, Floats] | None = None
        self._in_bytes = False

    @cached_property
    def sifts_in_place(self) -> bool:
        """Whether, as queries, these leave the rows unmoved."""
        with np.errstate(all="ignore"):
            return self.has_sieve and not self._query_frame.centre.any()

    def norms(self, rows: Positions) -> Floats:
        wanted = np.zeros(len(self._norms), np.bool_)
        wanted[rows] = True
        if len(new := np.flatnonzero(wanted & np.isnan(self._norms)).astype(np.int32)):
            kernels.sum_pairs(self._values, self._values, new, new, 0, sums := np.empty(len(new)))
            self._norms[new] = np.sqrt(sums)
        return self._norms

    def distances(self, queries: Self, which: Positions, rows: Positions) -> Floats:
        power = {Metric.L1: 1, Metric.L2: 2}.get(self._metric, 0)

        def summed(which: Positions, rows: Positions) -> Floats:
            sums = np.empty(len(rows))
            kernels.sum_pairs(queries._values, self._values, which, rows, power, sums)
            return sums

        if len(rows) > TWIN_SEARCH_PAIRS * len(self._values):
            rows = self._twins[rows]
            new = np.append(True, (rows[1:] != rows[:-1]) | (which[1:] != which[:-1]))
            sums = summed(which[new], rows[new])[np.cumsum(new) - 1]
        else:
            sums = summed(which, rows)
        return distances_from_sums(self._metric, sums, queries.norms(which), self.norms(rows), which, rows)

    def surplus(self, ids: Ids, groups: Ids, k: int) -> Ids:
        """The rows that are the same as k others of their group with lower ids, which no screen could rule out."""
        norms = np.sort(self._lengths)
        if not (norms[k + FEW_TWINS :] == norms[: -k - FEW_TWINS]).any():
            return np.empty(0, np.int64)
        marks = np.empty(len(ids))
        kernels.multiply_each(self._values, np.sin(np.arange(1.0, self._values.shape[1] + 1)), marks)
        order = np.lexsort((ids, marks, groups))
        new = np.append(True, (np.diff(marks[order]) != 0) | (np.diff(groups[order]) != 0))
        firsts = np.flatnonzero(new)[np.cumsum(new) - 1]
        same = np.zeros(len(ids), np.int64)
        same[~new] = (self._values[order[~new]] == self._values[order[firsts[~new]]]).all(axis=1)
        earlier = np.cumsum(same)
        return np.asarray(order[(same > 0) & (earlier - earlier[firsts] >= k)])

    def sift(self, queries: Self, which: slice, rows: slice, edges: Floats, k: int, allowed: Allowed) -> sifting.Sifted:
        """Screen and select in one step, for as many of the queries as that pays."""
        # The queries are rounded once, so their frame serves every tile. Under ip they are not centred.
        frame = self._row_frame if self._metric is Metric.IP else queries._query_frame
        if self._coded is None:
            by = factors(self._metric, self._lengths, frame.scale, of_queries=False)
            self._in_bytes = self._early is not None or sifting.pays_to_round(allowed)
            self._coded = sifting.code_rows(
                self._values, self._lengths, by, frame.centre, self._in_bytes, self._early, self._scratch
            )
        (coded, row_squares), (panels, query_squares) = self._coded, queries._panels
        bounds = self._bounds(_NO_SCORES, queries, which, query_squares[which], rows, row_squares, edges, frame)
        coded = coded.starting_at(rows.start)
        return sifting.sift(panels, which.start, coded, self._in_bytes, bounds, k, allowed, self._scratch)

    def screens(self, queries: Self, which: slice, rows: slice, edges: Floats) -> Iterator[Bounds]:
        # Once float32 has been too coarse for this tile, it is not tried again.
        if np.float64 not in self._moved and self._values.shape[1] <= MAX_FLOAT32_TERMS:
            yield self._screen(queries, which, rows, edges, np.float32)
        yield self._screen(queries, which, rows, edges, np.float64)

    def _screen(self, queries: Self, which: slice, rows: slice, edges: Floats, precision: type) -> Bounds:
        frame = self._row_frame
        if precision not in self._moved:
            self._moved = {precision: self._move_rows(frame, precision)}
        all_moved, row_squares = self._moved[precision]
        moved_rows = all_moved[rows]
        values, by, centre = queries._as_queries(which, frame)
        moved_queries, query_squares = _move(
            values, by, centre, self._scratch.array("queries", values.shape, precision)
        )
        scores = self._scratch.array("scores", (len(moved_queries), len(moved_rows)), precision)
        if self._metric is Metric.L1:
            kernels.negated_l1(moved_queries, moved_rows, scores)
        else:
            np.matmul(moved_queries, moved_rows.T, out=scores)
        return self._bounds(scores, queries, which, query_squares, rows, row_squares, edges, frame)

    def _bounds(
        self,
        scores: Screened,
        queries: Self,
        which: slice,
        query_squares: Floats,
        rows: slice,
        row_squares: Floats,
        edges: Floats,
        frame: _Frame,
    ) -> Bounds:
        centre_products = np.zeros(len(edges))
        if self._metric is Metric.IP:
            kernels.multiply_each(queries._values[which], frame.centre, centre_products)
        return bound(
            self._metric,
            scores,
            Moved(queries._lengths[which], query_squares),
            Moved(self._lengths[rows], row_squares[rows]),
            edges,
            len(frame.centre),
            scale=frame.scale,
            centre_norm=float(np.abs(frame.centre).sum()),  # at least |m|, and cannot underflow
            centre_products=centre_products,
        )

    @cached_property
    def _panels(self) -> tuple[sieve.Panels, Floats]:
        return sifting.code_queries(*self._as_queries(slice(None), self._query_frame))

    @cached_property
    def _query_frame(self) -> _Frame:
        return self._frame(QUERY_SAMPLE)

    @cached_property
    def _row_frame(self) -> _Frame:
        return self._frame(ROW_SAMPLE)

    def _frame(self, sample_size: int) -> _Frame:
        spread = slice(None, None, -(-len(self._values) // sample_size))
        norms = self._lengths[spread]
        sizes = np.sort(np.clip(norms[norms > 0], 1 / SAFE_LENGTH, SAFE_LENGTH))
        scale = float(np.ldexp(1.0, -np.frexp(sizes[len(sizes) // 2])[1])) if len(sizes) else 1.0
        sample = self._values[spread] * factors(self._metric, norms, scale, of_queries=False)[:, None]
        centre = np.clip(np.sort(sample.T.copy())[:, len(sample) // 2], -SAFE_LENGTH, SAFE_LENGTH)
        helps = np.median(np.square(sample - centre).sum(axis=1)) < WORTH_CENTRING * np.median(
            np.square(sample).sum(axis=1)
        )
        return _Frame(scale, centre * helps)

    @cached_property
    def _twins(self) -> Positions:
        """For each row, the first row with the same bytes. No screen can tell those apart."""
        first: dict[bytes, int] = {}
        twins = [first.setdefault(row.tobytes(), place) for place, row in enumerate(self._values)]
        return np.array(twins, np.int32)

    def _move_rows(self, frame: _Frame, precision: type) -> tuple[Screened, Floats]:
        by = factors(self._metric, self._lengths, frame.scale, of_queries=False)
        return _move(self._values, by, frame.centre, self._scratch.array("rows", self._values.shape, precision))

    def _as_queries(self, which: slice, frame: _Frame) -> tuple[Screened, Floats, Floats]:
        """Their values, factors and centre."""
        centre = np.zeros_like(frame.centre) if self._metric is Metric.IP else frame.centre
        return self._values[which], factors(self._metric, self._lengths[which], frame.scale, of_queries=True), centre


def _move(values: Screened, by: Floats, centre: Floats, moved: Screened) -> tuple[Screened, Floats]:
    squares = np.empty(len(values))
    kernels.scale_and_centre(values, by, centre, moved, squares)
    return moved, squares


def _as_floats(vectors: Vectors, scratch: Scratch) -> Screened:
    """The same numbers in float32, or in float64 where that could not hold them. In place if they are so already."""
    precision = np.float32 if np.can_cast(vectors.dtype, np.float32) else np.float64
    plain = vectors.flags.c_contiguous and vectors.flags.aligned
    if plain and vectors.dtype == precision:
        return np.asarray(vectors)
    values: Screened = scratch.array("values", vectors.shape, precision)
    if vectors.dtype == np.float16:
        kernels.widen_halves(np.require(vectors, requirements=["C", "A"]).view(np.uint16).ravel(), values.ravel())
    else:
        values[:] = vectors
    return values
