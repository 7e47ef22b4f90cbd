"""An engine's keys as the oracle's ids, in memory that does not grow with the rows."""

import hashlib
import tempfile
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from asktwice.model.vectors import Ids
from asktwice.stores.collection.protocol import Key

# A small whole number is its own id. Any other key is hashed to an id from here up.
_HASHED = 1 << 62


def ids_of(keys: Sequence[Key]) -> Ids:
    def id_of(key: Key) -> int:
        if isinstance(key, int) and 0 <= key < _HASHED:
            return key
        return _HASHED | int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest()) >> 2

    if keys and isinstance(keys[0], int):
        own = np.asarray(keys)
        if own.dtype == np.int64 and own.min() >= 0 and own.max() < _HASHED:
            return own
    return np.array([id_of(key) for key in keys], np.int64)


def lots(ids: Ids, seed: int) -> Ids:
    """A seeded shuffle that does not depend on the order of reading: SplitMix64's mixing function."""

    def mix(bits: np.ndarray) -> np.ndarray:
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(multiplier)
        return np.asarray(bits ^ bits >> np.uint64(31))

    return mix(mix(ids.astype(np.uint64)) + mix(np.array([seed + 1], np.uint64))).astype(np.int64)


class KeyBook:
    """The keys behind hashed ids: those that were asked about in memory, and a scan's in a temporary file."""

    def __init__(self) -> None:
        self._known: dict[int, Key] = {}
        self._spill = tempfile.TemporaryFile()  # noqa: SIM115
        self._pages = 0
        self._sorted: tuple[Ids, NDArray[np.bytes_]] | None = None

    def close(self) -> None:
        self._spill.close()

    def remember(self, keys: Sequence[Key]) -> list[int]:
        ids: list[int] = ids_of(keys).tolist()
        self._known.update(zip(ids, keys, strict=True))
        return ids

    def keys_of(self, ids: Sequence[int]) -> list[Key]:
        return [self._known.get(row, row) for row in ids]

    def spill(self, ids: Ids, keys: Sequence[Key]) -> None:
        if len(ids) and ids.max() >= _HASHED:
            self._spill.seek(0, 2)
            np.save(self._spill, ids)
            np.save(self._spill, np.array([str(key) for key in keys]))
            self._pages += 1

    def scanned_keys(self, ids: Ids) -> list[str]:
        """Of rows that a scan has read. For many calls, at the price of holding every key in memory."""
        if self._sorted is None:
            self._spill.seek(0)
            pages = [(np.load(self._spill), np.char.encode(np.load(self._spill))) for _ in range(self._pages)]
            spilt, keys = map(np.concatenate, zip(*pages, strict=True))
            self._sorted = spilt[order := np.argsort(spilt)], keys[order]
        return [key.decode() for key in self._sorted[1][np.searchsorted(self._sorted[0], ids)].tolist()]

    def keys_of_scanned(self, ids: Sequence[int]) -> list[Key]:
        """Also of rows that only a scan has read, whose keys were spilt as text."""
        if spilt := [row for row in ids if row >= _HASHED and row not in self._known]:
            for row, name in zip(spilt, self.names(spilt), strict=True):
                self._known[row] = name if ids_of([name])[0] == row else int(name)
        return self.keys_of(ids)

    def names(self, ids: Sequence[int]) -> list[str]:
        names = {row: str(key) for row, key in zip(ids, self.keys_of(ids), strict=True)}
        self._spill.seek(0)
        for _ in range(self._pages):
            spilt, keys = np.load(self._spill), np.load(self._spill)
            wanted = np.isin(spilt, ids)
            names.update(zip(spilt[wanted].tolist(), keys[wanted].tolist(), strict=True))
        return [names[row] for row in ids]
