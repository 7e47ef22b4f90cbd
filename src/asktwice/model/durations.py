"""Lengths of time as people write them."""

import re

from asktwice.model.errors import ArgumentError

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(min|[smhdw])\s*")


def parse_duration(text: str | float, argument: str) -> float:
    """In seconds: `90s`, `30m`, `1h30m`, `7d`. Text needs its unit, or a forgotten d would be seconds."""
    lower = text.strip().lower() if isinstance(text, str) else f"{text}s"
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(lower))
    if _PART.sub("", lower) or not seconds:
        raise ArgumentError(argument, f"{text!r} is not a length of time. Write it like 90s, 30m, 2h or 7d.")
    return seconds
