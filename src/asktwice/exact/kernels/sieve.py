"""Keep the pairs that the products of their bytes cannot rule out."""

from typing import Any

import numpy as np

from asktwice.exact.arrays import Allowed, Positions, Singles
from asktwice.exact.kernels.decorators import kernel, reordering_kernel
from asktwice.exact.kernels.instructions import fetch, lowest_bit, popcount
from asktwice.exact.kernels.products import sift_block
from asktwice.exact.kernels.selection import replace_largest
from asktwice.exact.processor import BLOCK_ROWS, PANEL
from asktwice.exact.sieve import MARGIN, Budget, Coded, Panels, Workspace
from asktwice.model.vectors import Floats


@reordering_kernel
def _dot(left: Singles, right: Singles) -> Any:
    total = np.float32(0)
    for column in range(len(left)):
        total += left[column] * right[column]
    return total


@kernel
def _raised(bar: float) -> float:
    return bar + abs(bar) * MARGIN


@kernel
def sift(
    queries: Panels,
    first_query: int,
    bars: Floats,
    widths: Floats,
    rows: Coded,
    low: Floats,
    high: Floats,
    allowed: Allowed,
    budget: Budget,
    work: Workspace,
    reached: Positions,
) -> int:
    """As `select`, a panel at a time, until one is over budget. Returns the count of pairs, and sets `reached`."""
    for row in range(len(low)):
        rows.terms[row, 3] = -_raised(-low[row])
    count, start, end = 0, first_query, first_query + len(bars)
    while start < end:
        panel = start // PANEL
        stop = min(end, (panel + 1) * PANEL)
        for lane in range(PANEL):
            for term in range(3):
                work.terms[term, lane] = queries.terms[panel, term, lane]
            work.terms[3, lane] = -np.inf
        live = 0
        for query in range(start, stop):
            lane = query % PANEL
            live |= 1 << lane
            work.bars[lane], work.widths[lane] = bars[query - first_query], widths[query - first_query]
            work.terms[3, lane] = _raised(work.bars[lane])
            for place in range(work.heaps.shape[1]):
                work.heaps[lane, place] = np.inf
        pairs = (stop - start) * len(low)
        most_products = budget.spare_products + pairs // budget.pairs_a_product
        last = _sift_panel(queries, panel, live, rows, low, high, allowed, most_products, budget.few, work, count)
        kept = count
        for pair in range(count, last):
            if not work.lowers[pair] > work.bars[work.queries[pair] % PANEL]:
                work.queries[kept], work.rows[kept] = work.queries[pair], work.rows[pair]
                kept += 1
        needless = kept - count - (stop - start) * work.heaps.shape[1]
        if last < 0 or needless > budget.spare + pairs // budget.pairs_a_survivor:
            break
        count, start = kept, stop
    reached[0] = start
    return count


@kernel
def _sift_panel(
    queries: Panels,
    panel: int,
    live: int,
    rows: Coded,
    low: Floats,
    high: Floats,
    allowed: Allowed,
    products_left: int,
    few: int,
    work: Workspace,
    count: int,
) -> int:
    """Append the survivors of the `live` queries after the first `count`. Returns the new count, or -1."""
    codes, starts = queries.codes[panel], queries.starts[panel]
    masked, lanes, onward, turn, waiting = allowed.size > 0, 0, 0, 0, 0
    while live >> lanes:
        lanes += 1
    while onward < len(low) or waiting:
        hits, picked, size, matches = work.hits[turn], work.picked[turn], 0, 0
        if masked:  # a block is the next rows that any of these queries may have
            while size < BLOCK_ROWS and onward < len(low):
                picked[size], hits[size] = onward, allowed[panel, onward] & live
                matches += int(popcount(hits[size]))
                size += hits[size] != 0
                onward += 1
        else:
            size = min(BLOCK_ROWS, len(low) - onward)
            for place in range(BLOCK_ROWS):
                picked[place] = onward + place
            onward += size
        for place in range(size, BLOCK_ROWS):
            picked[place] = 0
        if masked and matches <= few:
            products_left += matches
        elif not sift_block(rows.codes, rows.terms, picked, codes, starts, work.terms, hits, lanes):
            size = 0
        # A block's hits wait one turn, so that their rows arrive from memory while the next is multiplied.
        for place in range(size):
            hits[place] &= (allowed[panel, picked[place]] & live) if masked else live
            if hits[place]:
                fetch(rows.moved[picked[place]])
        turn, size, waiting = 1 - turn, waiting, size
        hits, picked = work.hits[turn], work.picked[turn]
        for place in range(size):
            row, passed = np.int64(picked[place]), np.int64(hits[place])
            while passed:
                lane = lowest_bit(passed)
                passed &= passed - 1
                products_left -= 1
                if products_left < 0 or count == len(work.rows):
                    return -1
                query = panel * PANEL + lane
                score = _dot(queries.moved[query], rows.moved[row]) * rows.factors[row]
                if low[row] - score > work.bars[lane]:
                    continue
                work.queries[count], work.rows[count], work.lowers[count] = query, row, low[row] - score
                count += 1
                heap = work.heaps[lane]
                if high[row] - score < heap[0]:
                    replace_largest(heap, high[row] - score)
                    if heap[0] + work.widths[lane] < work.bars[lane]:
                        work.bars[lane] = heap[0] + work.widths[lane]
                        work.terms[3, lane] = _raised(work.bars[lane])
    return count
