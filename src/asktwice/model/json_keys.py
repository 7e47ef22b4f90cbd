"""JSON that people edit and merge, where the later of two equal keys would win in silence."""

from collections import Counter
from typing import Any


class RepeatedKeyError(ValueError):
    pass


def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """An `object_pairs_hook`."""
    if len(members := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise RepeatedKeyError(f'the key "{key}" stands twice in one object')
    return members
