"""An engine is one record, found by a target's scheme under the entry point group `asktwice.engines`."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pkgutil import resolve_name
from typing import Any, NamedTuple, cast

from asktwice.model.errors import InputError

_GROUP = "asktwice.engines"
# A package may instead register each capability by itself: a store's class, or a context manager of the target.
_GROUP_OF = {"store": "asktwice.stores", "probe": "asktwice.probes", "bench": "asktwice.benches"}
_POSTGRES = ("postgresql", "postgres")
_ANY_SEARCH = (
    ". For any other engine or service, export its rows: give file:PATH as TARGET, "
    "and a function or a URL with `search=`."
)


@dataclass(frozen=True)
class Engine:
    """Each capability is optional, and is written `module:name` so that it is imported only when it is used."""

    name: str
    store: str | None = None  # a Store, made from the target
    scratch: str | None = None  # a Scratch, made from the target; the next two are made from that
    probe: str | None = None
    bench: str | None = None
    key_variable: str = ""  # where its key is kept, if not in NAME_API_KEY
    login: str = ""  # its variables, as a message names them, if there are more than that one
    advise: str | None = None  # a Workshop


class Target(NamedTuple):
    scheme: str
    transport: str  # as in qdrant+https://, or a driver, as in postgresql+psycopg://
    rest: str


def split_target(target: str) -> Target:
    """A libpq string has no scheme."""
    match = re.match(r"\s*([A-Za-z][\w-]*)(?:\+([\w+-]*))?:(.*)", target, re.DOTALL)
    return Target(match[1].lower(), (match[2] or "").lower(), match[3].strip()) if match else Target("", "", target)


def _registered(name: str) -> Engine:
    if name in _POSTGRES:  # spared the reading of every installed package's entry points
        return cast(Engine, resolve_name("asktwice.stores.postgres:ENGINE"))
    from importlib.metadata import entry_points

    named = {point.group: point for point in entry_points(name=name)}
    separate = {
        what: f"{point.module}:{point.attr}" for what, group in _GROUP_OF.items() if (point := named.get(group))
    }
    return cast(Engine, named[_GROUP].load()) if _GROUP in named else Engine(name, **separate)


def _names() -> list[str]:
    from importlib.metadata import entry_points

    return sorted({point.name for group in (_GROUP, *_GROUP_OF.values()) for point in entry_points(group=group)})


def find_engine(target: str, capability: str) -> Engine:
    """By the whole scheme, or else by its first word: `qdrant` answers to `qdrant-edge:`."""
    scheme = split_target(target).scheme or _POSTGRES[0]
    if capability == "store" and re.fullmatch(r"[^:=]+\.\w+", target) and os.path.isfile(target):  # noqa: PTH113
        raise InputError(
            f"{target} is a file. Say what it holds: file:{target} for rows, or faiss:{target} for an index."
        )
    for name in (scheme, re.split("[-_]", scheme)[0]):
        if getattr(engine := _registered(name), capability):
            return engine
    able = ", ".join(f"{name}:" for name in _names() if getattr(_registered(name), capability))
    if capability == "advise":
        raise InputError(f"There is no advice for '{scheme}:'. Give a libpq string or a target that starts {able}")
    otherwise = _ANY_SEARCH if capability == "store" else ""
    raise InputError(f"No store answers to '{scheme}:'. Give a libpq string or a target that starts {able}{otherwise}")


@contextmanager
def open_scratch(target: str, purpose: str) -> Iterator[Any]:
    """What `probe` or `bench` needs of the target."""
    engine = find_engine(target, purpose)
    made = resolve_name(getattr(engine, purpose))
    with (resolve_name(engine.scratch) if engine.scratch else made)(target) as opened:
        yield made(opened) if engine.scratch else opened


def key_variable(name: str) -> str:
    return _registered(name).key_variable or f"{name.upper().replace('-', '_')}_API_KEY"


def login_variables(name: str) -> str:
    return _registered(name).login or key_variable(name)


@cache
def key_variables() -> list[str]:
    return list(map(key_variable, _names()))
