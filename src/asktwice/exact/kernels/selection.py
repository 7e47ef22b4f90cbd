"""Keep the least of many: within a tile by bounds, and across tiles by distances."""

import numpy as np
from numpy.typing import NDArray

from asktwice.exact.arrays import Allowed, Positions, Screened
from asktwice.exact.kernels.decorators import kernel
from asktwice.exact.processor import PANEL
from asktwice.model.vectors import Floats

# Rows tested at once with SIMD; nearly every strip holds no survivor.
STRIP = 64


@kernel
def replace_largest(heap: Floats, value: float) -> None:
    place = 0
    while 2 * place + 1 < len(heap):
        child = 2 * place + 1
        if child + 1 < len(heap):
            child += int(heap[child + 1] > heap[child])  # no branch, since it could not be foreseen
        if heap[child] <= value:
            break
        heap[place] = heap[child]
        place = child
    heap[place] = value


@kernel
def select(
    scores: Screened,
    low: Floats,
    high: Floats,
    bars: Floats,
    widths: Floats,
    allowed: Allowed,
    first_query: int,
    heap: Floats,
    queries: Positions,
    rows: Positions,
) -> int:
    # Every test is "beyond the bar", so that a NaN rules nothing out.
    size, k, masked = scores.shape[1], len(heap), allowed.size > 0
    count = 0
    for query in range(len(scores)):
        line, bar, first = scores[query], bars[query], count
        panel, bit = (first_query + query) // PANEL, 1 << (first_query + query) % PANEL
        for start in range(0, size, STRIP):
            if start + STRIP <= size:
                beyond = 0
                for step in range(STRIP):
                    at = np.uint64(start + step)  # unsigned: a test for a negative index would stop SIMD
                    beyond += low[at] - line[at] > bar
                if beyond == STRIP:
                    continue
            for row in range(start, min(start + STRIP, size)):
                if low[row] - line[row] > bar or (masked and not allowed[panel, row] & bit):
                    continue
                if count == first:
                    for place in range(k):
                        heap[place] = np.inf
                queries[count], rows[count] = first_query + query, row
                count += 1
                # The k least upper bounds within the tile lower the bar, whatever order rows come in.
                upper = high[row] - line[row]
                if upper < heap[0]:
                    replace_largest(heap, upper)
                    if heap[0] + widths[query] < bar:
                        bar = heap[0] + widths[query]
        last, count = count, first
        for pair in range(first, last):
            kept = rows[pair]
            if not low[kept] - line[kept] > bar:
                rows[count] = kept
                count += 1
    return count


@kernel
def push(
    ids: NDArray[np.uint64],
    distances: Floats,
    norms: Floats,
    queries: Positions,
    rows: Positions,
    offered: Floats,
    row_ids: NDArray[np.uint64],
    row_norms: Floats,
) -> None:
    k = ids.shape[1]
    for pair in range(len(queries)):
        q, distance, row_id = queries[pair], offered[pair], row_ids[rows[pair]]
        if distance > distances[q, 0] or (distance == distances[q, 0] and row_id >= ids[q, 0]):
            continue
        place = 0
        while 2 * place + 1 < k:
            child = 2 * place + 1
            if child + 1 < k:
                left, right = distances[q, child], distances[q, child + 1]
                child += int(ids[q, child + 1] > ids[q, child] if right == left else right > left)
            below = distances[q, child]
            if below < distance or (below == distance and ids[q, child] < row_id):
                break
            ids[q, place], distances[q, place], norms[q, place] = ids[q, child], below, norms[q, child]
            place = child
        ids[q, place], distances[q, place], norms[q, place] = row_id, distance, row_norms[rows[pair]]
