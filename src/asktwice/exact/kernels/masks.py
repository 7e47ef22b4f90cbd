"""Between a mask, its bits and a list of its pairs."""

import numpy as np
from numpy.typing import NDArray

from asktwice.exact.arrays import PACKED_ROWS, Allowed, Positions
from asktwice.exact.kernels.decorators import kernel
from asktwice.exact.kernels.instructions import lowest_bit, popcount
from asktwice.exact.processor import PANEL
from asktwice.model.vectors import Ids


@kernel
def pack_panel(mask: NDArray[np.uint8], starts: Ids, eights: NDArray[np.uint8], words: NDArray[np.uint32]) -> None:
    """From the lines that begin at `starts`: eight at a time into a byte, PACKED_ROWS at a time."""
    for first in range(0, len(words), PACKED_ROWS):
        some = words[first : first + PACKED_ROWS]
        for low in range(0, len(starts), 8):
            for row in range(len(some)):
                eights[row] = 0
            for lane in range(low, min(low + 8, len(starts))):
                line, bit = mask[starts[lane] + first :], np.uint8(1 << lane - low)
                for row in range(len(some)):
                    eights[row] |= bit if line[row] else np.uint8(0)
            for row in range(len(some)):
                some[row] |= np.uint32(eights[row]) << np.uint32(low)


@kernel
def count_pairs(words: NDArray[np.uint32]) -> int:
    count = 0
    for place in range(len(words)):
        count += int(popcount(words[place]))
    return count


@kernel
def list_pairs(allowed: Allowed, queries: Positions, rows: Positions) -> None:
    count = 0
    for panel in range(len(allowed)):
        for row in range(allowed.shape[1]):
            word = np.int64(allowed[panel, row])
            while word:
                queries[count], rows[count] = panel * PANEL + lowest_bit(word), row
                word &= word - 1
                count += 1
