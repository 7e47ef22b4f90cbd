"""The arrays that kernels and their callers hand to each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from asktwice.model.vectors import Floats, Ids

Positions = NDArray[np.int32]
Singles = NDArray[np.float32]
Screened = NDArray[np.floating[Any]]
# (panels, rows): bit q % PANEL of [q // PANEL, row] is set if query q may have the row.
Allowed = NDArray[np.uint32]
PACKED_ROWS = 2**13  # of a mask at one time, whose bytes stay in the first-level cache
# Of sparse vectors: where each row starts, then the column and the value of each entry.
Entries = tuple[Ids, Ids, Floats]
# Of bit vectors. A strip is the rows that stay in the first-level cache while the queries pass.
Words = NDArray[np.uint64]
STRIP_ROWS = 128
