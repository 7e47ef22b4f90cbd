"""The filter tree as Chroma's `where`."""

from typing import Any, assert_never

from asktwice.filters import tree
from asktwice.filters.tree import Filter, Key, Unsupported

_OPERATORS = {"=": "$eq", "!=": "$ne", "<": "$lt", "<=": "$lte", ">": "$gt", ">=": "$gte"}


def translate(filter: Filter) -> dict[str, Any]:
    match filter:
        case tree.And(parts):
            return combine("and", [translate(part) for part in parts])
        case tree.Or(parts):
            return combine("or", [translate(part) for part in parts])
        case tree.Not(part):
            return _complement(part)
        case tree.Compare(key, sign, value):
            if sign not in ("=", "!=") and isinstance(value, str | bool):
                raise Unsupported(f"Chroma's {sign} takes only numbers")
            return {_name(key): {_OPERATORS[sign]: value}}
        case tree.In(key, values) | tree.NotIn(key, values):
            if len(set(map(type, values))) != 1:
                raise Unsupported("Chroma's IN and NOT IN take one or more values of one type")
            return {_name(key): {"$in" if isinstance(filter, tree.In) else "$nin": list(values)}}
        case tree.Has(key, value):
            return {_name(key): {"$contains": value}}
        case tree.Contains():
            raise Unsupported("Chroma matches text in documents, not in metadata")
        case tree.IsNull() | tree.IsMissing() | tree.IsEmpty():
            raise Unsupported("Chroma has no test for a null, missing or empty value")
    assert_never(filter)


def combine(word: str, parts: list[dict[str, Any]]) -> dict[str, Any]:
    if word == "not" or not parts:
        raise Unsupported("Chroma has no $not, and no empty $and or $or")
    return parts[0] if len(parts) == 1 else {f"${word}": parts}


def _complement(filter: Filter) -> dict[str, Any]:
    """Chroma has no $not, but $ne, $nin and $not_contains match exactly what their opposites leave."""
    match filter:
        case tree.And(parts):
            return combine("or", [_complement(part) for part in parts])
        case tree.Or(parts):
            return combine("and", [_complement(part) for part in parts])
        case tree.Not(part):
            return translate(part)
        case tree.Compare(key, "=", value):
            return translate(tree.Compare(key, "!=", value))
        case tree.In(key, values):
            return translate(tree.NotIn(key, values))
        case tree.Has(key, value):
            return {_name(key): {"$not_contains": value}}
    raise Unsupported("Chroma can negate only =, IN and HAS")


def _name(key: Key) -> str:
    if len(key) > 1:
        raise Unsupported("Chroma's metadata has no nested keys")
    if key[0].startswith(("$", "#")):
        raise Unsupported("Chroma keeps keys that start with $ or # for itself")
    return key[0]
