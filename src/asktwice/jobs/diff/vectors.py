"""When two stored vectors are the same: exactly, or but for what one side does to every vector that it is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asktwice.model.vectors import Floats

# Scaling in float32 rounds an element two or three times, each by up to 2^-24 of itself. Float16 rounds it by 2^-11,
# or by 2^-25 where it is subnormal, and perhaps on both sides.
_FLOAT32, _FLOAT16, _SUBNORMAL = 2.0**-21, 2.0**-10, 2.0**-24
_UNIT = 2e-3  # how near 1 a length is that was normalised, even in float16
_SAME_LENGTH = 1e-5
_SOME = 0.01  # of the rows
_DIRECTIONS, _WINDOWS_A_CELL = 8, 32


class Likeness(IntEnum):
    EQUAL = 0
    FLOAT16 = 1
    NORMALISED = 2
    RESCALED = 3  # in a way that changes what is nearest, or that no engine does
    CHANGED = 4


@dataclass
class Habits:
    """Of all of one side's vectors. A file does not say that they were once float16, so their values must."""

    count: int = 0
    unit: int = 0
    float16: int = 0
    is_dense: bool = True

    def note(self, vectors: NDArray[Any] | Sequence[bytes] | None) -> None:
        if vectors is None:
            return
        self.count += len(vectors)
        if not isinstance(vectors, np.ndarray) or vectors.dtype == bool:
            self.is_dense = False
            return
        self.float16 += int(np.count_nonzero(_is_float16(vectors)))
        self.unit += int(np.count_nonzero(_is_unit(vectors.astype(np.float64))))

    @property
    def unit_share(self) -> float:
        return self.unit / max(self.count, 1)


def _is_float16(vectors: NDArray[Any]) -> NDArray[np.bool_]:
    with np.errstate(over="ignore"):
        return np.asarray((vectors.astype(np.float16) == vectors).all(axis=1))


def _is_unit(vectors: Floats) -> NDArray[np.bool_]:
    return np.asarray(np.abs(np.linalg.norm(vectors, axis=1) - 1) <= _UNIT)


def decode(vectors: Sequence[bytes]) -> Floats:
    """Of one size."""
    return np.frombuffer(b"".join(vectors), np.float32).reshape(len(vectors), -1).astype(np.float64)


class Allowance:
    """Sides are numbered 0 and 1. `by_cosine` says of each whether a vector's length is nothing to it."""

    def __init__(self, habits: Sequence[Habits], by_cosine: Sequence[bool]) -> None:
        self.is_dense, self._by_cosine = all(side.is_dense for side in habits), by_cosine
        halves = [2 * side.float16 > side.count for side in habits]
        self.narrower = halves.index(True) if sum(halves) == 1 else None
        more = habits[1].unit_share - habits[0].unit_share
        self.normaliser = int(more > 0) if abs(more) > _SOME else None
        self._is_coarse = self.narrower is not None or (any(halves) and self.normaliser is not None)

    def judge(self, a: Floats, b: Floats) -> NDArray[np.int64]:
        """The Likeness of each pair of rows."""
        with np.errstate(all="ignore"):
            gap, rounded = np.abs(a - b), np.zeros(len(a), bool)
            if self.narrower is not None:
                narrow = (a, b)[self.narrower]
                step = np.spacing(np.abs(narrow).astype(np.float16)).astype(np.float64)
                rounded |= _is_float16(narrow) & (gap <= step / 2 + _FLOAT32 * np.abs(a)).all(axis=1)
            scale = np.einsum("ij,ij->i", a, b) / np.einsum("ij,ij->i", a, a)
            slack = _FLOAT32 * np.abs(b)
            if self._is_coarse:
                slack += _FLOAT16 * np.abs(b) + _SUBNORMAL * np.maximum(scale, 1)[:, None]
            parallel = (scale > 0) & (np.abs(b - scale[:, None] * a) <= slack).all(axis=1)
        is_kept = np.abs(scale - 1) <= _SAME_LENGTH
        harmless = any(self._by_cosine) & (is_kept | (_is_unit(a) & _is_unit(b)))
        if self.normaliser is not None and self._by_cosine[self.normaliser]:
            harmless |= _is_unit((a, b)[self.normaliser])
        equal = ((a == b) | (np.isnan(a) & np.isnan(b))).all(axis=1)
        tests = [equal, rounded, parallel & harmless, parallel & ~is_kept]
        return np.asarray(np.select(tests, list(Likeness)[:-1], Likeness.CHANGED), np.int64)

    def cells(self, vectors: Sequence[bytes], and_nearby: bool) -> list[list[int]]:
        """For each vector, its cell in a grid of directions; `and_nearby`, every cell that a copy of it may lie in.

        A projection on a unit direction moves by no more than the vector's own rounding, which is the window.
        """
        if not self.is_dense:
            return [[hash(vector)] for vector in vectors]
        rows, window = decode(vectors), 2 * (_FLOAT16 if self._is_coarse else _FLOAT32)
        directions = np.random.default_rng(0).normal(size=(rows.shape[1], _DIRECTIONS))
        directions /= np.linalg.norm(directions, axis=0)
        with np.errstate(all="ignore"):
            places = rows @ directions / np.linalg.norm(rows, axis=1, keepdims=True) / window
        has_direction = np.isfinite(places).all(axis=1).tolist()
        low, high = ((np.nan_to_num(places) + step * and_nearby) // _WINDOWS_A_CELL for step in (-1, 1))
        return [
            [
                hash(cell)
                for cell in ([tuple(first)] if first == last else product(*map(set, zip(first, last, strict=True))))
            ]
            * has
            for first, last, has in zip(low.tolist(), high.tolist(), has_direction, strict=True)
        ]
