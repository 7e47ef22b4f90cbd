"""The reference evaluator. docs/filters.md states the same rules in prose."""

import operator
from collections.abc import Mapping
from typing import Any, assert_never

from asktwice.filters import tree
from asktwice.filters.tree import Filter, Key, Scalar

MISSING = object()
_OBJECTS = (dict, Mapping)  # the first is far quicker to test
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


def matches(filter: Filter, payload: Mapping[str, Any] | None) -> bool:
    """Always true or false: there is no unknown, so NOT gives the exact complement."""
    match filter:
        case tree.And(parts):
            return all(matches(part, payload) for part in parts)
        case tree.Or(parts):
            return any(matches(part, payload) for part in parts)
        case tree.Not(part):
            return not matches(part, payload)
    return holds(filter, look_up(filter.key, payload))


def look_up(key: Key, payload: Mapping[str, Any] | None) -> Any:
    """The value under a key, or MISSING. A key leads through objects, never through lists."""
    value: Any = payload
    for name in key:
        if not isinstance(value, _OBJECTS) or name not in value:
            return MISSING
        value = value[name]
    return value


def holds(condition: tree.Condition, found: Any) -> bool:
    is_list = isinstance(found, list | tuple)
    values = [value for value in (found if is_list else [found]) if value is not None and value is not MISSING]
    match condition:
        case tree.Compare(_, sign, wanted):
            return any(_compare(value, sign, wanted) for value in values)
        case tree.In(_, listed):
            return any(_among(value, listed) for value in values)
        case tree.NotIn(_, listed):
            return any(not _among(value, listed) for value in values)
        case tree.Has(_, wanted):
            return is_list and any(_compare(value, "=", wanted) for value in values)
        case tree.Contains(_, text):
            return any(isinstance(value, str) and text in value for value in values)
        case tree.IsNull():
            return found is None
        case tree.IsMissing():
            return found is MISSING
        case tree.IsEmpty():
            return found is None or found is MISSING or (is_list and not found)
    assert_never(condition)


def _among(value: Any, listed: tuple[Scalar, ...]) -> bool:
    return any(_compare(value, "=", wanted) for wanted in listed)


def _compare(value: Any, sign: tree.Operator, wanted: Scalar) -> bool:
    alike = kind_of(value) is kind_of(wanted)
    if sign in _ORDERS:
        return alike and bool(_ORDERS[sign](value, wanted))
    return (alike and bool(value == wanted)) == (sign == "=")


def kind_of(value: Any) -> type:
    """Python says True == 1, and we do not."""
    if isinstance(value, bool):
        return bool
    return float if isinstance(value, int | float) else str if isinstance(value, str) else object
