"""What a screen knows about a tile, and the selection of the pairs that it cannot rule out."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asktwice.exact.compiled import kernel
from asktwice.exact.scratch import Scratch
from asktwice.model.vectors import Floats

Mask = NDArray[np.bool_]
Positions = NDArray[np.int32]

# Rows tested at once with SIMD; nearly every strip holds no survivor.
STRIP = 64


@dataclass(frozen=True)
class Bounds:
    """Brackets a key that, for each query, never falls as the float64 distance grows:

        query_low[q] + row_low[r] - scores[q, r]  <=  key  <=  query_high[q] + row_high[r] - scores[q, r]

    A vector about which nothing is proved has low -inf and high +inf, and its scores may be anything.
    """

    scores: NDArray[np.floating[Any]]
    query_low: Floats
    query_high: Floats
    row_low: Floats
    row_high: Floats
    limits: Floats  # the key of each query's k-th distance so far


def bracket(term: Floats | float, slack: Floats, proved: Mask) -> tuple[Floats, Floats]:
    return np.where(proved, term - slack, -np.inf), np.where(proved, term + slack, np.inf)


def survivors(bounds: Bounds, k: int, mask: Mask | None, scratch: Scratch) -> tuple[Positions, Positions]:
    """The allowed (query, row) pairs for which k strictly nearer rows are not proved to exist."""
    pairs = scratch.array("pairs", (2, bounds.scores.size), np.int32)
    count = _select(
        bounds.scores,
        bounds.row_low,
        bounds.row_high,
        bounds.limits - bounds.query_low,
        bounds.query_high - bounds.query_low,
        np.empty((0, 0), np.bool_) if mask is None else mask,
        np.empty(min(k, bounds.scores.shape[1])),
        pairs[0],
        pairs[1],
    )
    return pairs[0, :count], pairs[1, :count]


@kernel
def _select(
    scores: NDArray[np.floating[Any]],
    low: Floats,
    high: Floats,
    bars: Floats,
    widths: Floats,
    mask: Mask,
    heap: Floats,
    queries: Positions,
    rows: Positions,
) -> int:
    # Every test is "beyond the bar", so that a NaN rules nothing out.
    size, k, masked = scores.shape[1], len(heap), mask.size > 0
    count = 0
    for query in range(len(scores)):
        line, bar, first = scores[query], bars[query], count
        for start in range(0, size, STRIP):
            if start + STRIP <= size:
                beyond = 0
                for step in range(STRIP):
                    at = np.uint64(start + step)  # unsigned: a test for a negative index would stop SIMD
                    beyond += low[at] - line[at] > bar
                if beyond == STRIP:
                    continue
            for row in range(start, min(start + STRIP, size)):
                if low[row] - line[row] > bar or (masked and not mask[query, row]):
                    continue
                if count == first:
                    for place in range(k):
                        heap[place] = np.inf
                queries[count], rows[count] = query, row
                count += 1
                # The k least upper bounds within the tile lower the bar, whatever order rows come in.
                upper = high[row] - line[row]
                if upper < heap[0]:
                    place = 0
                    while 2 * place + 1 < k:
                        child = 2 * place + 1
                        if child + 1 < k and heap[child + 1] > heap[child]:
                            child += 1
                        if heap[child] <= upper:
                            break
                        heap[place] = heap[child]
                        place = child
                    heap[place] = upper
                    if heap[0] + widths[query] < bar:
                        bar = heap[0] + widths[query]
        last, count = count, first
        for pair in range(first, last):
            kept = rows[pair]
            if not low[kept] - line[kept] > bar:
                rows[count] = kept
                count += 1
    return count
