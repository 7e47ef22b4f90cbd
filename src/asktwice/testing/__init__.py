"""A test kit for people who build indexes.

Names are imported on first use, because pytest loads this package in every run.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asktwice.testing.crash import assert_crash_safe as assert_crash_safe
    from asktwice.testing.data import hard_data as hard_data
    from asktwice.testing.invariance import assert_invariant as assert_invariant
    from asktwice.testing.recall import assert_recall as assert_recall
    from asktwice.testing.relations import assert_delete_then_never_find as assert_delete_then_never_find
    from asktwice.testing.relations import assert_filter_splits as assert_filter_splits
    from asktwice.testing.relations import assert_insert_then_find as assert_insert_then_find
    from asktwice.testing.relations import assert_prefix as assert_prefix
    from asktwice.testing.relations import assert_repeatable as assert_repeatable
    from asktwice.testing.round_trip import assert_round_trip as assert_round_trip

_HOMES = {
    "assert_crash_safe": "crash",
    "assert_delete_then_never_find": "relations",
    "assert_filter_splits": "relations",
    "assert_insert_then_find": "relations",
    "assert_invariant": "invariance",
    "assert_prefix": "relations",
    "assert_recall": "recall",
    "assert_repeatable": "relations",
    "assert_round_trip": "round_trip",
    "hard_data": "data",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
