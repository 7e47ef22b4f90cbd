"""Loops over bit vectors."""

import numpy as np
from numpy.typing import NDArray

from asktwice.exact.bits import Words
from asktwice.exact.bounds import Positions
from asktwice.exact.kernels.compiler import kernel
from asktwice.exact.kernels.instructions import popcount
from asktwice.model.vectors import Floats


@kernel
def count_shared(queries: Words, words: Words, which: Positions, rows: Positions, shared: Floats) -> None:
    for pair in range(len(rows)):
        query, row, total = queries[which[pair]], words[rows[pair]], np.uint64(0)
        for word in range(len(row)):
            total += popcount(query[word] & row[word])
        shared[pair] = total


@kernel
def negated_bit_distances(
    queries: Words,
    columns: Words,
    query_counts: Floats,
    row_counts: Floats,
    jaccard: bool,
    shared: Words,
    scores: NDArray[np.float32],
) -> None:
    for q in range(len(queries)):
        for row in range(len(shared)):
            shared[row] = 0
        for word in range(len(columns)):
            bits, column = queries[q, word], columns[word]
            for row in range(len(shared)):
                shared[row] += popcount(bits & column[row])
        line, count = scores[q], query_counts[q]
        for row in range(len(shared)):
            both = np.float64(shared[row])
            either = count + row_counts[row] - both
            line[row] = both / max(either, 1.0) - 1 if jaccard else both - either
