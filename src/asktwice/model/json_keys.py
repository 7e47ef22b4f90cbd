"""JSON that people edit and merge, where the later of two equal keys would win in silence."""

from collections import Counter
from typing import Any


def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook`."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f'the key "{key}" stands twice in one object')
    return dict(pairs)
