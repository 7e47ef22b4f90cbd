"""When two engines' keys or fields are the same, however each of them types and spells them."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, time
from decimal import Decimal, InvalidOperation
from typing import Any
from uuid import UUID

import numpy as np

from asktwice.model.cells import as_text, as_value, list_in
from asktwice.model.groups import group_of

_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")
_PADDED = re.compile(r"0\d")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_MISREAD = 2  # units in the last place, by which the JSON parsers of Qdrant and Chroma miss a float64
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def one_spelling(text: str) -> str:
    if len(text) >= 32 and _UUID.fullmatch(text):
        return str(UUID(text))
    return whole[1] if text.endswith("0") and (whole := _WHOLE.fullmatch(text)) else text


def key_text(value: Any, spell: Callable[[str], str] = str) -> str | None:
    """None if the key, or any part of it, is null."""
    if isinstance(value, list):
        return group_of([key_text(part, spell) for part in value])
    if value is None or value != value:
        return None
    if isinstance(value, bytes) and len(value) == 16:
        value = UUID(bytes=value)
    return spell(str(as_text(value if isinstance(value, int | float | str) else _as_json(value))))


def _as_json(cell: Any) -> Any:
    if isinstance(cell, Decimal):  # as text where a float would lose digits
        if cell.is_finite() and cell == cell.to_integral_value():
            return int(cell)
        return float(cell) if Decimal(repr(float(cell))) == cell else f"{cell:f}".rstrip("0")
    if isinstance(cell, bytes):
        return f"\\x{cell.hex()}"
    if isinstance(cell, date | time):
        return cell.isoformat()
    if hasattr(cell, "tolist"):
        return cell.tolist()
    return dict(cell) if isinstance(cell, Mapping) else list(cell) if isinstance(cell, Iterable) else str(cell)


encode = json.JSONEncoder(default=_as_json, sort_keys=True).encode


def kind_of(cell: type) -> list[str]:
    """Nothing for null."""
    kinds: dict[Any, str] = {bool: "truth values", int | float | Decimal: "numbers", Mapping: "objects", list: "lists"}
    named = next((name for kind, name in kinds.items() if issubclass(cell, kind)), "text")
    return [] if cell is type(None) else [named]


def is_same(a: Any, b: Any, blank_is_null: bool) -> bool:
    """Null is the same as absent, since several engines keep no nulls."""
    if a == b:
        return True
    if isinstance(a, dict) and isinstance(b, dict):
        return all(is_same(a.get(name), b.get(name), blank_is_null) for name in a.keys() | b.keys())
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(is_same(*pair, blank_is_null) for pair in zip(a, b, strict=True))
    if isinstance(a, str) and isinstance(b, str):
        return _are_one_text(a, b, blank_is_null)
    if isinstance(a, str) or isinstance(b, str):
        return _spells(a, b, blank_is_null) if isinstance(a, str) else _spells(b, a, blank_is_null)
    if all(one is None or one != one for one in (a, b)):  # pandas writes null as NaN
        return True
    if not (isinstance(a, float) and isinstance(b, float)):
        return False
    return _is_rounded(a, b) or _is_rounded(b, a) or (abs(a - b) <= _MISREAD * math.ulp(a) < 1)


def _is_rounded(narrow: float, wide: float) -> bool:
    return abs(wide) < _LARGEST_FLOAT32 and not narrow.is_integer() and narrow == float(np.float32(wide))


def _are_one_text(a: str, b: str, blank_is_null: bool) -> bool:
    if _UUID.fullmatch(a) and _UUID.fullmatch(b):
        return UUID(a) == UUID(b)
    if _DATE.match(a) and _DATE.match(b):
        with suppress(ValueError):
            this, that = (one.replace(tzinfo=one.tzinfo or UTC) for one in map(datetime.fromisoformat, (a, b)))
            return this == that
    if a[:1] == b[:1] and a[:1] in "[{":
        return not isinstance(value := as_value(a), str) and _spells(b, value, blank_is_null)
    return False


def _spells(text: str, value: Any, blank_is_null: bool) -> bool:
    if value is None:
        return blank_is_null and not text
    if isinstance(value, bool):
        return _TRUTHS.get(text.lower()) is value
    if isinstance(value, list) and (items := list_in(text)) is not None:
        return is_same(items, value, blank_is_null)
    if isinstance(value, list | dict):
        return not isinstance(read := as_value(text), str) and is_same(read, value, blank_is_null)
    if _PADDED.match(text):  # a code, such as a postal one, that has lost its zeros
        return False
    with suppress(InvalidOperation, ValueError):
        return Decimal(text) == value if isinstance(value, int) else is_same(float(text), value, blank_is_null)
    return not text and blank_is_null and value != value
