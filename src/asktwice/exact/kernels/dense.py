"""Loops that prepare dense vectors for a screen, and the l1 screen."""

import numpy as np
from numpy.typing import NDArray

from asktwice.exact.arrays import Screened
from asktwice.exact.kernels.decorators import kernel, reordering_kernel
from asktwice.exact.kernels.instructions import bits_of, float_of
from asktwice.model.vectors import Floats

# Rows that the l1 screen keeps in the first-level cache while the queries pass.
L1_ROWS = 16


@kernel
def widen_halves(halves: NDArray[np.uint16], singles: NDArray[np.float32]) -> None:
    """float16, given as its bits, to float32. numpy does this one value at a time."""
    for place in range(len(halves)):
        half = np.int32(halves[place])
        size = np.int32(half & 0x7FFF)
        normal = np.int32((size << 13) + (0x70000000 if size >= 0x7C00 else 0x38000000))
        subnormal = bits_of(np.float32(size) * np.float32(2.0**-24))
        singles[place] = float_of(np.int32((subnormal if size < 0x400 else normal) | (half & 0x8000) << 16))


@reordering_kernel
def sum_squares(values: Screened, sums: Floats) -> None:
    for row in range(len(values)):
        total = 0.0
        for column in range(values.shape[1]):
            total += np.float64(values[row, column]) * np.float64(values[row, column])
        sums[row] = total


@reordering_kernel
def move(values: Screened, factor: float, centre: Floats, moved: Screened) -> float:
    total = 0.0
    for column in range(len(centre)):
        value = values[column] * factor - centre[column]
        moved[column] = value
        total += value * value
    return total


@kernel
def scale_and_centre(values: Screened, by: Floats, centre: Floats, moved: Screened, squares: Floats) -> None:
    for row in range(len(values)):
        squares[row] = move(values[row], by[row], centre, moved[row])


@reordering_kernel
def negated_l1(queries: Screened, rows: Screened, scores: Screened) -> None:
    for start in range(0, len(rows), L1_ROWS):
        for q in range(len(queries)):
            query = queries[q]
            for r in range(start, min(start + L1_ROWS, len(rows))):
                row, total = rows[r], scores.dtype.type(0)
                for column in range(len(row)):
                    total += abs(query[column] - row[column])
                scores[q, r] = -total


@reordering_kernel
def multiply_each(values: Screened, by: Floats, products: Floats) -> None:
    for row in range(len(values)):
        total = 0.0
        for column in range(len(by)):
            total += values[row, column] * by[column]
        products[row] = total
