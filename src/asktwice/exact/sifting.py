"""Run the screen that `sieve.py` defines and proves."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asktwice.exact import masks
from asktwice.exact.arrays import Allowed, Positions, Screened, Singles
from asktwice.exact.bounds import MEASURE_COST, Bounds
from asktwice.exact.compiled import kernels
from asktwice.exact.processor import BLOCK_ROWS, PANEL, RUN, sums_in_runs
from asktwice.exact.scratch import Scratch
from asktwice.exact.sieve import PLAIN_LENGTH, ROW_OFFSET, Budget, Coded, Panels, Workspace
from asktwice.model.vectors import Floats

# A float32 product of one pair costs about this many times its share of a matrix product.
PRODUCT_COST = 12
# Pairs that a panel may waste whatever its size, since falling back has a price too.
SPARE_PAIRS = 1024
# Moving a row for the matrix product costs about this many float32 products, which all the panels share.
MOVE_COST = 24
FEW_MATCHES = 24
# Up to this many matches of a mask for each row, their float32 products cost less than rounding the rows.
FEW_A_ROW = 6
SAMPLED_ROWS = 256
MOST_SURVIVORS = 2**18
_NOTHING = np.empty(0)


def pays_to_round(allowed: Allowed) -> bool:
    """Whether a mask has matches enough for each row, and for each block. It goes by a sample."""
    sample = allowed[:, :: 1 + allowed.shape[1] // SAMPLED_ROWS].copy()
    enough = max(FEW_A_ROW * sample.shape[1], FEW_MATCHES / BLOCK_ROWS * int(np.count_nonzero(sample)))
    return not allowed.size or masks.count(sample) > enough


def _room(moved: Singles, by: Floats, size: int, scratch: Scratch) -> Coded:
    codes = scratch.array("codes", (size, -(-moved.shape[1] // 4) * 4), np.uint8)
    return Coded(moved, by, codes, scratch.array("terms", (size, 4), np.float32))


def code_in_place(values: Singles, squares: Floats, scratch: Scratch) -> Coded:
    """Round rows that have not been moved, and fill in the `squares` of their lengths."""
    coded = _room(values, _NOTHING, len(values), scratch)
    kernels.quantise(values, _NOTHING, _NOTHING, coded, squares, False)
    return coded


def code_rows(
    values: Screened, lengths: Floats, by: Floats, centre: Floats, in_bytes: bool, early: Coded | None, scratch: Scratch
) -> tuple[Coded, Floats]:
    """Moved, and rounded if `in_bytes`, with the squares of their moved lengths. `early` is from `code_in_place`."""
    if values.dtype == np.float32 and not centre.any() and _are_plain(lengths) and _are_plain(by * lengths):
        if not in_bytes:
            return _room(values, by, len(values), scratch), (by * lengths) ** 2
        coded = early or code_in_place(values, np.empty(len(values)), scratch)
        kernels.scale_terms(coded.terms, by)
        return coded._replace(factors=by), (by * lengths) ** 2
    coded = _room(scratch.array("sifted", values.shape, np.float32), np.ones(len(values)), len(values), scratch)
    squares = np.empty(len(values))
    if in_bytes:
        kernels.quantise(values, by, centre, coded, squares, False)
    else:
        kernels.scale_and_centre(values, by, centre, coded.moved, squares)
    return coded, squares


def _are_plain(lengths: Floats) -> bool:
    return bool(lengths.max() <= PLAIN_LENGTH and lengths.min(where=lengths > 0, initial=1) >= 1 / PLAIN_LENGTH)


def code_queries(values: Screened, by: Floats, centre: Floats) -> tuple[Panels, Floats]:
    panels, squares = -(-len(values) // PANEL), np.empty(len(values))
    coded = _room(np.empty(values.shape, np.float32), np.ones(len(values)), panels * PANEL, Scratch())
    kernels.quantise(values, by, centre, coded, squares, True)
    coded.terms[len(values) :] = 0
    signed = (coded.codes ^ np.uint8(ROW_OFFSET)).view(np.int8)
    pairs = np.add(signed[:, ::2], signed[:, 1::2], dtype=np.int16).reshape(len(signed), -1, 2)
    if sums_in_runs():  # the starts may wrap, as the sums do
        sums = np.add.reduceat(pairs, np.arange(0, pairs.shape[1], RUN // 4), axis=1, dtype=np.int16)
    else:
        sums = pairs.sum(axis=(1, 2), dtype=np.int32)
    words = signed.view(np.int32), (sums * -ROW_OFFSET).view(np.int32), coded.terms
    return Panels(coded.moved, *(_in_lanes(each, panels) for each in words)), squares


def _in_lanes(words: NDArray[Any], panels: int) -> NDArray[Any]:
    turned = words.reshape(panels, PANEL, -1).transpose(0, 2, 1)
    aligned = Scratch().array("lanes", turned.shape, words.dtype)
    aligned[:] = turned
    return aligned


@dataclass(frozen=True)
class Sifted:
    queries: Positions
    rows: Positions  # counted from the first that was given
    reached: int  # the first query that the data kept the sieve from finishing


def sift(
    queries: Panels, first: int, rows: Coded, in_bytes: bool, bounds: Bounds, k: int, allowed: Allowed, scratch: Scratch
) -> Sifted:
    """The survivors of the queries from `first`, by `bounds` that lack only their scores."""
    size = len(bounds.row_low)
    room = min(MOST_SURVIVORS, len(bounds.limits) * size)
    pairs, lanes = scratch.array("pairs", (2, room), np.int32), scratch.array("lanes", (2, PANEL), np.float64)
    work = Workspace(
        pairs[0],
        pairs[1],
        scratch.array("lowers", (room,), np.float64),
        scratch.array("hits", (2, BLOCK_ROWS), np.uint32),
        scratch.array("picked", (2, BLOCK_ROWS), np.int32),
        scratch.array("panel", (4, PANEL), np.float32),
        lanes[0],
        lanes[1],
        scratch.array("heaps", (PANEL, min(k, size)), np.float64),
    )
    few = FEW_MATCHES if in_bytes else PANEL * BLOCK_ROWS  # which is every block of a mask
    spare_products = SPARE_PAIRS + MOVE_COST * size * PANEL // max(len(bounds.limits), PANEL)
    budget, reached = Budget(SPARE_PAIRS, spare_products, PRODUCT_COST, MEASURE_COST, few), np.empty(1, np.int32)
    low, high = bounds.row_low, bounds.row_high
    count = kernels.sift(queries, first, bounds.bars, bounds.widths, rows, low, high, allowed, budget, work, reached)
    return Sifted(pairs[0, :count], pairs[1, :count], int(reached[0]))
