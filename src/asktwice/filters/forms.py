"""The tree as text, which `parse` reads back, and as JSON."""

import math
import re
from typing import Any, assert_never

from asktwice.filters import tree
from asktwice.filters.parser import KEYWORDS, NAME
from asktwice.filters.tree import Filter, Key, Scalar
from asktwice.model.errors import InputError

_STATES: dict[str, type[tree.IsNull | tree.IsMissing | tree.IsEmpty]] = {
    "null": tree.IsNull,
    "missing": tree.IsMissing,
    "empty": tree.IsEmpty,
}
_STATE_NAMES = {kind: name for name, kind in _STATES.items()}


def to_text(filter: Filter) -> str:
    match filter:
        case tree.And(parts):
            return " AND ".join(map(_operand, parts)) or "TRUE"
        case tree.Or(parts):
            return " OR ".join(map(_operand, parts)) or "FALSE"
        case tree.Not(part):
            return f"NOT ({to_text(part)})"
        case tree.Compare(key, sign, value):
            return f"{key_text(key)} {sign} {literal(value)}"
        case tree.In(key, values):
            return f"{key_text(key)} IN ({', '.join(map(literal, values))})"
        case tree.NotIn(key, values):
            return f"{key_text(key)} NOT IN ({', '.join(map(literal, values))})"
        case tree.Has(key, value):
            return f"{key_text(key)} HAS {literal(value)}"
        case tree.Contains(key, text):
            return f"{key_text(key)} CONTAINS {literal(text)}"
        case tree.IsNull(key) | tree.IsMissing(key) | tree.IsEmpty(key):
            return f"{key_text(key)} IS {_STATE_NAMES[type(filter)].upper()}"
    assert_never(filter)


def _operand(part: Filter) -> str:
    return f"({to_text(part)})" if isinstance(part, tree.And | tree.Or) and part.parts else to_text(part)


def key_text(key: Key) -> str:
    return ".".join(
        name if re.fullmatch(NAME, name) and name.upper() not in KEYWORDS else '"' + name.replace('"', '""') + '"'
        for name in key
    )


def literal(value: Scalar) -> str:
    """A value as standard SQL spells it."""
    if isinstance(value, str):
        return "'" + value.replace("'", "''") + "'"
    return str(value).upper() if isinstance(value, bool) else repr(value)


def to_json(filter: Filter) -> dict[str, Any]:
    match filter:
        case tree.And(parts):
            return {"and": [to_json(part) for part in parts]}
        case tree.Or(parts):
            return {"or": [to_json(part) for part in parts]}
        case tree.Not(part):
            return {"not": to_json(part)}
        case tree.Compare(key, sign, value):
            return {"key": list(key), sign: value}
        case tree.In(key, values):
            return {"key": list(key), "in": list(values)}
        case tree.NotIn(key, values):
            return {"key": list(key), "not_in": list(values)}
        case tree.Has(key, value):
            return {"key": list(key), "has": value}
        case tree.Contains(key, text):
            return {"key": list(key), "contains": text}
        case tree.IsNull(key) | tree.IsMissing(key) | tree.IsEmpty(key):
            return {"key": list(key), "is": _STATE_NAMES[type(filter)]}
    assert_never(filter)


def from_json(document: Any) -> Filter:
    rest = dict(document) if isinstance(document, dict) else {}
    names = rest.pop("key", None)
    names = [names] if isinstance(names, str) else names
    key = tuple(names) if isinstance(names, list) and all(isinstance(name, str) for name in names) else ()
    match list(rest.items()):
        case [("and" | "or" as word, list(parts))] if names is None:
            return (tree.And if word == "and" else tree.Or)(tuple(map(from_json, parts)))
        case [("not", part)] if names is None:
            return tree.Not(from_json(part))
        case [("in" | "not_in" as word, list(values))] if key and all(map(_is_scalar, values)):
            return (tree.In if word == "in" else tree.NotIn)(key, tuple(values))
        case [("has", value)] if key and _is_scalar(value):
            return tree.Has(key, value)
        case [("contains", str(text))] if key:
            return tree.Contains(key, text)
        case [("is", str(state))] if key and state in _STATES:
            return _STATES[state](key)
        case [(sign, value)] if key and sign in tree.OPERATORS and _is_scalar(value):
            return tree.Compare(key, sign, value)
    raise InputError(f"""{document!r} is not a filter. Write it as text, "a != 1", or as {{"key": ["a"], "!=": 1}}.""")


def _is_scalar(value: object) -> bool:
    return math.isfinite(value) if isinstance(value, float) else isinstance(value, int | str)
