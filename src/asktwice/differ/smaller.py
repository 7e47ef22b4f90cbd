"""Shrink an example that came with no strategy, by its structure alone."""

import math
from collections.abc import Iterator
from typing import Any


def smaller(value: Any) -> Iterator[Any]:
    """Simpler values of the same type, boldest first. A tuple is a record, so it keeps its length."""
    kind = type(value)
    if kind in (str, bytes, list):
        yield from _shorter(value)
    if kind in (list, tuple):
        for place, item in enumerate(value):
            yield from (kind([*value[:place], simpler, *value[place + 1 :]]) for simpler in smaller(item))
    elif kind is dict:
        yield from map(dict, _shorter(list(value.items())))
        for key, item in value.items():
            yield from ({**value, key: simpler} for simpler in smaller(item))
    elif kind in (set, frozenset):
        yield from map(kind, _shorter(sorted(value, key=repr)))
    elif kind is int:
        step = abs(value)
        while step:
            yield value - step if value > 0 else value + step
            step //= 2
    elif kind is float and math.isfinite(value) and value:
        yield from (simpler for simpler in (0.0, float(int(value)), float(int(value / 2))) if simpler != value)


def _shorter(items: Any) -> Iterator[Any]:
    cut = len(items)
    while cut:
        yield from (items[:start] + items[start + cut :] for start in range(0, len(items), cut))
        cut //= 2
