"""Loops over bit vectors."""

import numpy as np
from numpy.typing import NDArray

from asktwice.exact.arrays import STRIP_ROWS, Positions, Words
from asktwice.exact.kernels.decorators import kernel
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
def lay_in_strips(words: Words, strips: Words) -> None:
    for strip in range(len(strips)):
        some, columns = words[strip * STRIP_ROWS : (strip + 1) * STRIP_ROWS], strips[strip]
        for word in range(words.shape[1]):
            for row in range(len(some)):
                columns[word, row] = some[row, word]


@kernel
def negated_bit_distances(
    queries: Words,
    strips: Words,
    query_counts: Floats,
    row_counts: Floats,
    jaccard: bool,
    shared: Words,
    scores: NDArray[np.float32],
) -> None:
    """`strips` is (strips, words, STRIP_ROWS), so that one word of many rows fills a register."""
    for strip in range(len(strips)):
        columns, first = strips[strip], strip * STRIP_ROWS
        counts = row_counts[first : first + STRIP_ROWS]
        for q in range(len(queries)):
            query, word = queries[q], 0
            for row in range(STRIP_ROWS):
                shared[row] = 0
            while word + 4 <= len(query):
                a, b, c, d = query[word], query[word + 1], query[word + 2], query[word + 3]
                w, x, y, z = columns[word], columns[word + 1], columns[word + 2], columns[word + 3]
                for row in range(STRIP_ROWS):
                    two = popcount(a & w[row]) + popcount(b & x[row])
                    shared[row] += two + popcount(c & y[row]) + popcount(d & z[row])
                word += 4
            for last in range(word, len(query)):
                a, w = query[last], columns[last]
                for row in range(STRIP_ROWS):
                    shared[row] += popcount(a & w[row])
            line, count = scores[q][first : first + STRIP_ROWS], query_counts[q]
            for row in range(len(counts)):
                both = np.float64(shared[row])
                either = count + counts[row] - both
                line[row] = both / max(either, 1.0) - 1 if jaccard else both - either
