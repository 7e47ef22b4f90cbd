"""asktwice tells you whether your vector search is lying.

Names are imported on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asktwice.api import approve as approve
    from asktwice.api import check as check
    from asktwice.api import history as history
    from asktwice.api import indexes as indexes
    from asktwice.api import recall as recall
    from asktwice.api import retire as retire
    from asktwice.api import tune as tune
    from asktwice.api.advice import advise as advise
    from asktwice.api.diff import diff as diff
    from asktwice.api.reports import Report as Report
    from asktwice.differ import compare as compare
    from asktwice.exact import Neighbours as Neighbours
    from asktwice.exact import exact_search as exact_search
    from asktwice.model.errors import InputError as InputError
    from asktwice.recorder import QueryLog as QueryLog

_HOMES = {
    "InputError": "asktwice.model.errors",
    "Neighbours": "asktwice.exact",
    "QueryLog": "asktwice.recorder",
    "Report": "asktwice.api.reports",
    "advise": "asktwice.api.advice",
    "compare": "asktwice.differ",
    "diff": "asktwice.api.diff",
    "exact_search": "asktwice.exact",
    **dict.fromkeys(("approve", "check", "history", "indexes", "recall", "retire", "tune"), "asktwice.api"),
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'asktwice' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
