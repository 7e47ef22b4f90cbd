"""The filter tree as Qdrant's JSON. `models.Filter(**json)` and `edge_calls.filter_call(json).build()` take it."""

import re
from typing import Any, assert_never

from asktwice.filters import tree
from asktwice.filters.tree import Filter, Key, Scalar, Unsupported

_BOUNDS = {"<": "lt", "<=": "lte", ">": "gt", ">=": "gte"}


def translate(filter: Filter) -> dict[str, Any]:
    said = _condition(filter)
    return said if said.keys() <= {"must", "should", "must_not"} else {"must": [said]}


def _condition(filter: Filter) -> dict[str, Any]:
    match filter:
        case tree.And(parts):
            return {"must": [_condition(part) for part in parts]}
        case tree.Or(parts):
            # An empty `should` is no constraint at all, which is not what an empty OR means.
            return {"should": [_condition(part) for part in parts]} if parts else {"must": [{"has_id": []}]}
        case tree.Not(part):
            return {"must_not": [_condition(part)]}
        case tree.Compare(key, "=", value):
            return _equals(path(key), value)
        case tree.Compare(key, "!=", value):
            return _condition(tree.NotIn(key, (value,)))
        case tree.Compare(key, sign, value):
            if isinstance(value, str | bool):
                raise Unsupported(f"Qdrant's {sign} takes only numbers")
            if float(value) != value:
                raise Unsupported(f"Qdrant's bounds are floats, and no float equals {value}")
            return {"key": path(key), "range": {_BOUNDS[sign]: value}}
        case tree.In(key, values):
            if _listable(values):
                return {"key": path(key), "match": {"any": list(values)}}
            return {"should": [_equals(path(key), value) for value in values]}
        case tree.NotIn(key, values):
            if not _listable(values):
                raise Unsupported("Qdrant's != and NOT IN take only strings or only integers; NOT (a = …) takes any")
            return {"key": path(key), "match": {"except": list(values)}}
        case tree.Has(key, value):
            return _equals(path(key) + "[]", value)
        case tree.Contains(key, text):
            return {"key": path(key), "match": {"substring": text}}
        case tree.IsNull(key):
            return {"is_null": {"key": path(key)}}
        case tree.IsEmpty(key):
            return {"is_empty": {"key": path(key)}}
        case tree.IsMissing():
            raise Unsupported("Qdrant has no IS MISSING; IS EMPTY also covers null and []")
    assert_never(filter)


def _equals(key: str, value: Scalar) -> dict[str, Any]:
    if isinstance(value, float):
        return {"key": key, "range": {"gte": value, "lte": value}}
    if not isinstance(value, bool) and not _listable((value,)):
        raise Unsupported("Qdrant matches only integers of 64 bits")
    return {"key": key, "match": {"value": value}}


def _listable(values: tuple[Scalar, ...]) -> bool:
    return all(isinstance(value, str) for value in values) or all(
        type(value) is int and -(2**63) <= value < 2**63 for value in values
    )


def path(key: Key) -> str:
    if any(not name or re.search(r'["\\]', name) for name in key):
        raise Unsupported("Qdrant cannot name a key that is empty or holds a double quote or a backslash")
    return ".".join(name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else f'"{name}"' for name in key)
