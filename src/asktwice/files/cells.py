"""One vector from one cell: a list, or pgvector's text for vector, sparsevec and bit."""

import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asktwice.files.chunk import excerpt

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf(?:inity)?)"
_IS_NUMBER = re.compile(rf"\s*{_NUMBER}\s*", re.IGNORECASE)
_OPENS_A_LIST = re.compile(rf"\s*[\[{{]\s*{_NUMBER}(?:\s*[,;:]|\s+[-+.\d]|\s*[\]}}]\s*$)", re.IGNORECASE)
# How numpy and PyTorch print a number in a list, and a whole array.
_OF_A_SCALAR = re.compile(r"np\.(?:float|u?int|str_)\d*\(([^()]*)\)")
_OF_AN_ARRAY = re.compile(r"\s*(?:array|tensor)\((\[.*\])(?:,\s*\w+=[^=\]]*)*\)\s*", re.DOTALL)
_SPARSE = re.compile(r"\{([^{}]*)\}\s*/\s*(\d+)")
_BITS = re.compile(r"[01]+")
# Shorter strings of 0 and 1 are more likely to be numbers.
_FEWEST_BITS = 3


@dataclass(frozen=True)
class SparseRow:
    indices: list[int]
    values: NDArray[np.float64]
    dimensions: int

    def __len__(self) -> int:
        return self.dimensions


def unwrapped(text: str) -> str:
    """`[np.float32(0.1)]` and `array([0.1], dtype=float32)` as `[0.1]`."""
    if "(" not in text:
        return text
    return whole[1] if (whole := _OF_AN_ARRAY.fullmatch(text)) else _OF_A_SCALAR.sub(r"\1", text)


def is_number(text: str) -> bool:
    return bool(_IS_NUMBER.fullmatch(text))


def is_bits(cell: object) -> bool:
    return isinstance(cell, str) and len(cell.strip()) >= _FEWEST_BITS and bool(_BITS.fullmatch(cell.strip()))


def is_vector(cell: object) -> bool:
    """Whether a cell sets out as a vector. A faulty one counts, so that its fault is reported."""
    if isinstance(cell, str):
        return bool(_OPENS_A_LIST.match(unwrapped(cell)) or _SPARSE.fullmatch(cell.strip()))
    if isinstance(cell, list) and all(isinstance(item, str) and is_number(item) for item in cell):
        return any("." in item for item in cell)  # ["1", "2"] is more likely to be tags
    return isinstance(cell, list) and any(isinstance(item, int | float | Decimal | np.number) for item in cell)


def split_list(text: str) -> list[str]:
    """The items of `[1,2]`, Postgres's `{1,2}` or numpy's `[1 2]`."""
    if text[0] + text[-1] not in ("[]", "{}"):
        raise ValueError(f"{excerpt(text)} is truncated or is not a list. Write it as [1,2,3].")
    inside = text[1:-1].strip()
    return inside.split(",") if "," in inside else inside.split()


def parse_vector(cell: Any) -> NDArray[Any] | SparseRow:
    """Raises a ValueError that gives the cause and the remedy."""
    if isinstance(cell, np.ndarray):
        return cell
    if isinstance(cell, str) and (text := unwrapped(cell).strip()):
        if _BITS.fullmatch(text):
            return np.asarray(np.frombuffer(text.encode(), np.uint8) == ord("1"))
        if sparse := _SPARSE.fullmatch(text):
            return _sparse(sparse[1], int(sparse[2]))
        cell = split_list(text)
    if not isinstance(cell, list | None | str):
        raise ValueError(f"{excerpt(cell)} is not a vector. Write it as [1,2,3].")
    if not isinstance(cell, list) or not cell:
        raise ValueError("the vector is missing or empty. Remove the row, or give it one.")
    if isinstance(cell[0], bool) and all(isinstance(item, bool) for item in cell):
        return np.array(cell)
    return _numbers(cell)


def _numbers(items: list[Any]) -> NDArray[np.float64]:
    try:
        return np.fromiter(map(float, items), np.float64, len(items))
    except (TypeError, ValueError, OverflowError):
        odd = next((item for item in items if not is_number(str(item))), items)
        if str(odd).strip() == "...":
            raise ValueError("numpy shortened the vector with '...'. Export it as a list.") from None
        raise ValueError(f"{excerpt(odd)} is not a number. Write numbers as 1234.5.") from None


def _sparse(inside: str, dimensions: int) -> SparseRow:
    pairs = [pair.partition(":") for pair in inside.split(",")] if inside.strip() else []
    indices = [int(index) - 1 if index.strip().isdecimal() else -1 for index, _, _ in pairs]
    if len(set(indices)) < len(indices) or not dimensions or not all(0 <= at < dimensions for at in indices):
        raise ValueError(f"a sparse index repeats or is outside 1 to {dimensions}. Write {{1:0.5,3:1}}/5.")
    return SparseRow(indices, _numbers([value for _, _, value in pairs]), dimensions)
