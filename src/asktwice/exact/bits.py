"""Bit vectors, compared 64 bits at a time."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from asktwice.exact.arrays import STRIP_ROWS, Positions, Screened, Words
from asktwice.exact.bounds import Bounds
from asktwice.exact.compiled import kernels
from asktwice.exact.scratch import Scratch
from asktwice.model.errors import InputError
from asktwice.model.metric import Metric
from asktwice.model.vectors import Floats, Vectors


class BitTile:
    def __init__(self, vectors: Vectors, metric: Metric, scratch: Scratch) -> None:
        self._metric, self._scratch = metric, scratch
        packed = vectors if vectors.dtype == np.uint8 else np.packbits(as_bits(vectors, metric), axis=1)
        if packed.shape[1] % 8:
            packed = np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8)))
        self._words = np.require(np.ascontiguousarray(packed).view(np.uint64), requirements="A")
        each, self._counts = np.arange(len(packed), dtype=np.int32), np.empty(len(packed))
        kernels.count_shared(self._words, self._words, each, each, self._counts)
        self.defined = np.ones(len(packed), np.bool_)
        self._strips: tuple[slice, Words] | None = None

    def norms(self, rows: Positions) -> Floats:
        return np.sqrt(self._counts)

    def distances(self, queries: Self, which: Positions, rows: Positions) -> Floats:
        shared = np.empty(len(rows))
        kernels.count_shared(queries._words, self._words, which, rows, shared)
        return bit_distances(self._metric, shared, queries._counts[which] + self._counts[rows])

    def screens(self, queries: Self, which: slice, rows: slice, edges: Floats) -> Iterator[Bounds]:
        # The key is the distance rounded to float32, and a score is exactly its negation.
        if self._strips is None or self._strips[0] != rows:
            self._strips = rows, self._in_strips(self._words[rows])
        scores = self._scratch.array("scores", (len(edges), rows.stop - rows.start), np.float32)
        kernels.negated_bit_distances(
            queries._words[which],
            self._strips[1],
            queries._counts[which],
            self._counts[rows],
            self._metric is Metric.JACCARD,
            self._scratch.array("shared", (STRIP_ROWS,), np.uint64),
            scores,
        )
        yield exact_bounds(scores, edges.astype(np.float32).astype(np.float64))

    def _in_strips(self, words: Words) -> Words:
        strips = self._scratch.array("strips", (-(-len(words) // STRIP_ROWS), words.shape[1], STRIP_ROWS), np.uint64)
        kernels.lay_in_strips(words, strips)
        return strips


def as_bits(values: NDArray[Any], metric: Metric) -> NDArray[np.bool_]:
    bits: NDArray[np.bool_] = values != 0
    if values.dtype != np.bool_ and (wrong := bits != values).any():
        raise InputError(
            f"The {metric} distance compares bits, but a vector holds {values[wrong][0]}. "
            "Give 0s and 1s, or packed bits as uint8."
        )
    return bits


def bit_distances(metric: Metric, shared: Floats, totals: Floats) -> Floats:
    """Distances from the bits set in both vectors, and the sum of the bits set in each."""
    if metric is Metric.HAMMING:
        return totals - 2 * shared
    return 1 - shared / np.maximum(totals - shared, 1)


def exact_bounds(scores: Screened, limits: Floats) -> Bounds:
    """Bounds from scores that are the negated keys themselves."""
    for_queries, for_rows = np.zeros(scores.shape[0]), np.zeros(scores.shape[1])
    return Bounds(scores, for_queries, for_queries, for_rows, for_rows, limits)
