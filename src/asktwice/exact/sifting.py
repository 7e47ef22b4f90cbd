"""Run the screen that `sieve.py` defines and proves."""

from dataclasses import dataclass

import numpy as np

from asktwice.exact.arrays import Allowed, Positions, Screened, Singles
from asktwice.exact.bounds import MEASURE_COST, Bounds
from asktwice.exact.compiled import kernels
from asktwice.exact.processor import BLOCK_ROWS, PANEL, RUN
from asktwice.exact.scratch import Scratch
from asktwice.exact.sieve import PLAIN_LENGTH, QUERY_OFFSET, Budget, Coded, Panels, Workspace
from asktwice.model.vectors import Floats

# A float32 product of one pair costs about this many times its share of a matrix product.
PRODUCT_COST = 12
# Pairs that a panel may waste whatever its size, since falling back has a price too.
SPARE_PAIRS = 1024
FEW_MATCHES = 24
# Up to this many matches of a mask for each row, their float32 products cost less than rounding the rows.
FEW_A_ROW = 12
MOST_SURVIVORS = 2**18
_MOVE_THEM = np.array([np.inf])  # as lengths, since a panel has no factors


def _room(moved: Singles, by: Floats, size: int, scratch: Scratch, name: str = "") -> Coded:
    return Coded(
        moved,
        by,
        scratch.array(f"{name}codes", (size, -(-moved.shape[1] // RUN) * RUN), np.int8),
        scratch.array(f"{name}offsets", (size,), np.int32),
        scratch.array(f"{name}terms", (size, 4), np.float32),
    )


def code_rows(
    values: Screened, lengths: Floats, by: Floats, centre: Floats, in_runs: bool | None, scratch: Scratch
) -> tuple[Coded, Floats]:
    """Moved and rounded, with the squares of their moved lengths. With `in_runs` None they are only moved."""
    size = len(values) + max(BLOCK_ROWS, PANEL)
    if values.dtype == np.float32 and not centre.any() and _are_plain(lengths) and _are_plain(by * lengths):
        coded, squares, centre = _room(values, by, size, scratch), (by * lengths) ** 2, centre[:0]
    else:
        moved, squares = scratch.array("sifted", values.shape, np.float32), np.empty(len(values))
        coded = _room(moved, np.ones(len(values)), size, scratch)
    coded.terms[len(values) :] = 0, 0, 0, np.inf
    if in_runs is not None:
        kernels.quantise(values, by, centre, coded, squares, in_runs)
    elif len(centre):
        kernels.scale_and_centre(values, by, centre, coded.moved, squares)
    return coded, squares


def _are_plain(lengths: Floats) -> bool:
    return bool(lengths.max() <= PLAIN_LENGTH and lengths.min(where=lengths > 0, initial=1) >= 1 / PLAIN_LENGTH)


def code_queries(values: Screened, by: Floats, centre: Floats) -> tuple[Panels, Floats]:
    (coded, squares), panels = code_rows(values, _MOVE_THEM, by, centre, False, Scratch()), -(-len(values) // PANEL)
    raised = coded.codes[: panels * PANEL].view(np.uint8) ^ np.uint8(QUERY_OFFSET)
    fours = raised.view(np.uint32).reshape(panels, PANEL, -1).transpose(0, 2, 1)
    codes = Scratch().array("codes", fours.shape, np.uint32)
    codes[:] = fours
    terms = coded.terms[: panels * PANEL].reshape(panels, PANEL, 4).transpose(0, 2, 1).copy()
    return Panels(coded.moved, codes.view(np.uint8).reshape(panels, -1), terms), squares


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
        scratch.array("hits", (BLOCK_ROWS,), np.uint32),
        scratch.array("picked", (BLOCK_ROWS,), np.int32),
        _room(rows.moved, rows.factors, BLOCK_ROWS, scratch, "block "),
        scratch.array("panel", (4, PANEL), np.float32),
        lanes[0],
        lanes[1],
        scratch.array("heaps", (PANEL, min(k, size)), np.float64),
    )
    few = FEW_MATCHES if in_bytes else PANEL * BLOCK_ROWS  # which is every block of a mask
    budget, reached = Budget(SPARE_PAIRS, PRODUCT_COST, MEASURE_COST, few), np.empty(1, np.int32)
    low, high = bounds.row_low, bounds.row_high
    count = kernels.sift(queries, first, bounds.bars, bounds.widths, rows, low, high, allowed, budget, work, reached)
    return Sifted(pairs[0, :count], pairs[1, :count], int(reached[0]))
