"""Byte counts as people write them."""

import re

from asktwice.model.errors import InputError

_PREFIXES = "KMGTP"


def parse_size(text: str) -> int:
    """`10GiB`, `10G` and `10GB` all count in powers of 1,024, as Postgres does."""
    match = re.fullmatch(rf"\s*(\d{{1,30}}(?:\.\d+)?)\s*(?:([{_PREFIXES}])I?)?B?\s*", text.upper())
    if not match:
        raise InputError(f"{text!r} is not a size. Write it like 500MiB or 20GiB.")
    power = _PREFIXES.index(match[2]) + 1 if match[2] else 0
    return int(float(match[1]) * 1024**power)


def format_size(size: float) -> str:
    for power in range(len(_PREFIXES), 0, -1):
        if size >= 1024**power:
            return f"{size / 1024**power:.1f} {_PREFIXES[power - 1]}iB"
    return f"{size:.0f} B"


def whole_gib(size: int) -> str:
    """Rounded up, as `parse_size` takes it."""
    return f"{-(-size >> 30)}GiB"
