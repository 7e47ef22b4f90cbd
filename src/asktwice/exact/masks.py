"""Which queries may have which rows, as one bit a pair."""

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from asktwice.exact.arrays import PACKED_ROWS, Allowed, Positions
from asktwice.exact.compiled import kernels
from asktwice.exact.processor import PANEL
from asktwice.exact.threads import run_all, thread_count
from asktwice.model.vectors import Ids

Mask = NDArray[np.bool_]
# Stands for every pair.
EVERY_PAIR: Allowed = np.empty((0, 0), np.uint32)
THREADED_PAIRS = 2**23


def pack(mask: Mask, lines: Ids) -> Allowed:
    """These lines of a mask, one for each query. It is read where it lies, since it may be large."""
    allowed = np.zeros((-(-len(lines) // PANEL), mask.shape[1]), np.uint32)
    if mask.strides[1] != 1 or mask.strides[0] < 0:
        mask = mask.copy(order="C")
    starts = lines * mask.strides[0]
    flat = as_strided(mask.view(np.uint8), (int(starts.max()) + mask.shape[1],), (1,), writeable=False)

    def pack_panel(panel: int) -> None:
        own = starts[panel * PANEL : (panel + 1) * PANEL]
        kernels.pack_panel(flat, own, np.empty(PACKED_ROWS, np.uint8), allowed[panel])

    run_all(pack_panel, range(len(allowed)), thread_count() if len(lines) * mask.shape[1] >= THREADED_PAIRS else 1)
    return allowed


def of_rows(allowed: Allowed, rows: slice | Ids) -> Allowed:
    return np.ascontiguousarray(allowed[:, rows]) if allowed.size else allowed


def count(allowed: Allowed) -> int:
    return kernels.count_pairs(allowed.ravel())


def holds(allowed: Allowed, queries: Ids, rows: Ids) -> Mask:
    if not allowed.size:
        return np.ones(len(rows), np.bool_)
    return np.asarray(allowed[queries // PANEL, rows] >> (queries % PANEL) & 1 != 0)


def listed(allowed: Allowed) -> Positions:
    """The query and the row of each pair, as two lines."""
    pairs = np.empty((2, count(allowed)), np.int32)
    kernels.list_pairs(allowed, pairs[0], pairs[1])
    return pairs
