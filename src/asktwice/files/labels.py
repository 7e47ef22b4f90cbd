"""Ids as files give them: whole numbers or text, with any of the usual paddings."""

import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from asktwice.files.chunk import excerpt
from asktwice.model.vectors import NO_ROW

# A row for each query: int64 padded with NO_ROW or, if any id is text, all text padded with "".
Labels: TypeAlias = NDArray[Any]

PADDING = frozenset({-1, -(2**31), -(2**63), 2**31 - 1, 2**32 - 1, 2**63 - 1, 2**64 - 1})
_WHOLE = re.compile(r"0|-?[1-9][0-9]*")  # so 007 stays text
_DECIMAL = re.compile(r"-?[0-9]+(?:\.[0-9]+|(?:\.[0-9]+)?[eE][-+][0-9]{1,3})")
_NULLS = ("", "nan", "null", "none", "\\n")


def parse_label(cell: object) -> int | str | None:
    """None for padding. Raises a ValueError that gives the cause and the remedy."""
    value = cell
    if isinstance(cell, str | UUID):
        text = str(cell).strip()
        if text.lower() in _NULLS:
            return None
        if not (_WHOLE.fullmatch(text) or _DECIMAL.fullmatch(text)):
            return text
        value = Decimal(text)
    if value is None or value != value:
        return None
    if isinstance(value, bytes):
        return str(UUID(bytes=value)) if len(value) == 16 else value.decode(errors="backslashreplace")
    if isinstance(value, float | Decimal) and abs(value) != float("inf") and value == int(value):
        value = int(value)
    if not isinstance(value, int) or isinstance(value, bool):
        raise ValueError(f"{excerpt(cell)} is not an id. Give the neighbours' ids, not distances or vectors.")
    return None if value in PADDING else value


def to_labels(lists: Sequence[Sequence[int | str | None]]) -> Labels:
    """Lists of any lengths as one padded array."""
    depth = max(map(len, lists), default=0)
    whole = all(item is None or (isinstance(item, int) and abs(item) < 2**63) for row in lists for item in row)
    blank = NO_ROW if whole else ""
    padded = [[blank if item is None else item for item in row] + [blank] * (depth - len(row)) for row in lists]
    return np.array(padded, np.int64 if whole else np.str_).reshape(len(lists), depth)


def padding(labels: Labels) -> int | str:
    return "" if labels.dtype.kind == "U" else NO_ROW


def filled(labels: Labels) -> NDArray[np.bool_]:
    return np.asarray(labels != padding(labels))


def as_text(labels: Labels) -> Labels:
    if labels.dtype.kind == "U":
        return labels
    digits = len(str(np.abs(labels).max(initial=0))) + 1
    return np.where(filled(labels), labels.astype(f"U{digits}"), "")
