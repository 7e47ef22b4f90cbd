"""Working arrays that outlive a tile. Allocating them anew costs a tenth of a scan in page faults."""

from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_CACHE_LINE = 64


class Scratch:
    """Belongs to one thread at a time."""

    def __init__(self) -> None:
        self._buffers: dict[str, NDArray[np.uint8]] = {}

    def array(self, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """An uninitialised array, valid until this name is asked for again."""
        size = prod(shape) * np.dtype(dtype).itemsize
        if name not in self._buffers or len(self._buffers[name]) < size:
            spare = np.empty(size + _CACHE_LINE, np.uint8)
            self._buffers[name] = spare[-spare.ctypes.data % _CACHE_LINE :]
        return self._buffers[name][:size].view(dtype).reshape(shape)
