"""The first screen of dense vectors: products of bytes, fused with the selection, and its proof.

It stands in for the float32 screen's matrix product, and computes the score of a pair only if a bound on
it fails to rule the pair out. Each moved vector X is rounded to Y = step·codes, with whole codes of at most
127. Let error >= |X - Y|, and length >= |X| and |Y|. For a query Q rounded to P, Cauchy-Schwarz gives

    Q·X = P·Y + Q·(X - Y) + (Q - P)·Y <= P·Y + length(Q)·error(X) + error(Q)·length(X).

Q·X is a score without rounding, for which `rounding.py` holds. So a pair is out if this sum, plus the
query's bar, is below the row's low bound.

The codes' product is exact in 32 bits, since 255·127·MOST_DIMENSIONS < 2³¹. The instructions take one side unsigned,
so the rows' codes are raised by ROW_OFFSET, and each sum starts from what undoes that. Without VNNI a sum is held in
16 bits for a run. It may wrap on the way, and ends right if its true value fits: so the codes that share one have a
length of at most 181, and 181² < 2¹⁵. The instruction also clips each two products' sum to 16 bits, so two such codes
of a query come to at most 128. The rest is float32, whose unit roundoff is u = 2⁻²⁴:

- What rounding to codes lost is measured, not assumed. Its sum of squares is off by at most nu <= 2⁻⁹ of
  itself, which GROWTH covers, and by underflow, which MARGIN steps cover. Dividing by the step costs u|X|.
- The test's few operations, and rounding their operands, cost under 12u of each term. MARGIN is 16u of the
  bar and of the low bound. GROWTH covers the two error terms. |P·Y| <= (|Q| + error)(|X| + error), so
  SHARE_OF_LENGTH, 64u, and GROWTH cover that term.
- Underflow costs a few times the least normal number, within the spare of the float32 screen's floor.
- A vector that could overflow has no finite bounds in `rounding.py`, and a NaN passes the test.

Where the centre is 0, float32 rows are not copied: X = f·x exactly, and f multiplies x's step and scores in float64.
That rounds less than moving does, except for underflow, which f magnifies. So it is done only where each |x| and |X|
is 0 or within a factor of PLAIN_LENGTH of 1. A score then loses under 2⁻⁷⁰ to underflow, and has over 2⁻⁶⁰ spare.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from asktwice.exact.arrays import Positions, Singles
from asktwice.model.vectors import Floats

MOST_DIMENSIONS = 2**15
GROWTH, MARGIN, SHARE_OF_LENGTH = 1 + 2.0**-8, 2.0**-20, 2.0**-18
# The range of a vector's largest value in which its step is a plain float32.
LEAST, LARGEST = 2.0**-40, 2.0**64
PLAIN_LENGTH = 2.0**16
ROW_OFFSET, LEVELS = 128, 127
# Rounding adds at most √(RUN / 2) / 2 to a run's length, and 1 to a pair's sum.
RUN_LENGTH, PAIR_SUM = 178, 126


class Coded(NamedTuple):
    """Vectors in float32 and in bytes."""

    moved: Singles
    factors: Floats  # what each is yet to be multiplied by
    codes: NDArray[np.uint8]  # raised by ROW_OFFSET, and padded to a multiple of 4
    terms: Singles  # step, error, length and low bound

    def starting_at(self, row: int) -> Self:
        return type(self)(self.moved[row:], self.factors[row:], self.codes[row:], self.terms[row:])


class Panels(NamedTuple):
    """Queries, PANEL at a time, in the order in which registers hold them."""

    moved: Singles
    codes: NDArray[np.int32]  # (panels, columns / 4, PANEL): four signed bytes each
    starts: NDArray[np.int32]  # (panels, runs, PANEL): of one sum with VNNI, or else of two
    terms: Singles  # (panels, 4, PANEL)


class Budget(NamedTuple):
    """When a panel is better left to the matrix product."""

    spare: int
    spare_products: int
    pairs_a_product: int
    pairs_a_survivor: int
    few: int  # matches of a mask in a block, whose float32 products cost less than the block's bytes


class Workspace(NamedTuple):
    queries: Positions  # the survivors
    rows: Positions
    lowers: Floats
    hits: NDArray[np.uint32]  # of two blocks
    picked: Positions  # their rows
    terms: Singles  # of one panel: step, error, length and bar
    bars: Floats
    widths: Floats
    heaps: Floats
