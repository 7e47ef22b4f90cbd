"""asktwice tells you whether your vector search is lying.

Names are imported on first use, so that importing the package costs nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asktwice.differ import compare as compare
    from asktwice.exact import Neighbours as Neighbours
    from asktwice.exact import exact_search as exact_search
    from asktwice.files.query_log import QueryLog as QueryLog
    from asktwice.model.errors import InputError as InputError

_HOMES = {
    "InputError": "asktwice.model.errors",
    "Neighbours": "asktwice.exact",
    "QueryLog": "asktwice.files.query_log",
    "compare": "asktwice.differ",
    "exact_search": "asktwice.exact",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'asktwice' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
