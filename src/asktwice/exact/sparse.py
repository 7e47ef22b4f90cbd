"""Sparse vectors, screened through an inverted index. Nothing here is sized by the dimension."""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array, issparse

from asktwice.exact.arrays import Entries, Positions
from asktwice.exact.bits import as_bits, bit_distances, exact_bounds
from asktwice.exact.bounds import Bounds, bracket
from asktwice.exact.compiled import kernels
from asktwice.exact.rounding import SAFE_LENGTH, Moved, bound, error_rates, factors
from asktwice.exact.scratch import Scratch
from asktwice.exact.tile import distances_from_sums
from asktwice.model.metric import Metric
from asktwice.model.vectors import Floats, Vectors


class SparseTile:
    def __init__(self, vectors: Vectors, metric: Metric, scratch: Scratch) -> None:
        self._metric, self._scratch = metric, scratch
        if not issparse(vectors):
            packed = metric.on_bits and vectors.dtype == np.uint8
            vectors = np.array(np.unpackbits(vectors, axis=1) if packed else vectors, np.float64)
        matrix = csr_array(vectors, copy=True)
        matrix.sum_duplicates()  # which also sorts each row by column
        values = (as_bits(matrix.data, metric) if metric.on_bits else matrix.data).astype(np.float64)
        self._entries: Entries = (matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), values)
        self._longest = int(np.diff(matrix.indptr).max(initial=0))
        self._size = matrix.shape[0]
        self._owners = np.repeat(np.arange(self._size), np.diff(matrix.indptr))
        self._sizes = self._sum_rows(np.abs(values))
        self._norms: Floats = np.sqrt(self._sum_rows(values * values))
        self.defined = self._sum_rows(1.0 * ~np.isfinite(values)) == 0
        if metric is Metric.COSINE:
            self.defined &= self._norms > 0

    def norms(self, rows: Positions) -> Floats:
        return self._norms

    def distances(self, queries: Self, which: Positions, rows: Positions) -> Floats:
        sums = np.empty(len(rows))
        power = {Metric.L1: 1, Metric.L2: 2}.get(self._metric, 0)
        kernels.sum_sparse_pairs(queries._entries, self._entries, which, rows, power, sums)
        if self._metric.on_bits:
            return bit_distances(self._metric, sums, queries._sizes[which] + self._sizes[rows])
        return distances_from_sums(self._metric, sums, queries._norms, self._norms, which, rows)

    def screens(self, queries: Self, which: slice, rows: slice, edges: Floats) -> Iterator[Bounds]:
        metric, terms = self._metric, self._longest + queries._longest
        query_norms, row_norms = queries._norms[which], self._norms[rows]
        query_factors = factors(metric, query_norms, 1.0, of_queries=True)
        row_factors = factors(metric, row_norms, 1.0, of_queries=False)
        scores = self._overlaps(queries, which, rows, query_factors)
        query_sizes, row_sizes = queries._sizes[which], self._sizes[rows]
        if metric.on_bits:
            yield exact_bounds(-bit_distances(metric, scores, query_sizes[:, None] + row_sizes), edges)
        elif metric is Metric.L1:
            # D = |q|₁ + |x|₁ - score. The lengths, the score and D itself are each computed to within
            # (n + 3)v(|q|₁ + |x|₁), which makes less than rate times that sum (see rounding.py).
            rate, floor = error_rates(terms, scores.dtype)
            yield Bounds(
                scores,
                *bracket(query_sizes, rate * query_sizes + floor, query_sizes <= SAFE_LENGTH),
                *bracket(row_sizes, rate * row_sizes, row_sizes <= SAFE_LENGTH),
                edges,
            )
        else:
            moved_queries = Moved(query_norms, (query_norms * query_factors) ** 2)
            moved_rows = Moved(row_norms, (row_norms * row_factors) ** 2)
            yield bound(metric, scores, moved_queries, moved_rows, edges, terms)

    def _overlaps(self, queries: Self, which: slice, rows: slice, query_factors: Floats) -> Floats:
        starts, columns, values = queries._entries
        shape = (which.stop - which.start, rows.stop - rows.start)
        scores: Floats = self._scratch.array("scores", shape, np.float64)
        scores.fill(0)
        entries = (starts[which.start : which.stop + 1], columns, values)
        kernels.sum_overlaps(entries, query_factors, self._postings, rows.start, self._metric is Metric.L1, scores)
        return scores

    @cached_property
    def _postings(self) -> Entries:
        """The column, row and scaled value of each entry, by column and then by row."""
        _, columns, values = self._entries
        order = np.argsort(columns, kind="stable")
        owners = self._owners[order]
        scaled = values[order] * factors(self._metric, self._norms, 1.0, of_queries=False)[owners]
        return columns[order], owners, scaled

    def _sum_rows(self, values: Floats) -> Floats:
        # bincount adds in order, as the dense kernels do, so both forms of a vector give the same bits.
        return np.bincount(self._owners, values, self._size).astype(np.float64)
