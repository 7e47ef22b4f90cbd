"""The filter tree as the JSON of LlamaIndex's MetadataFilters. Every backend gets the same one."""

from typing import Any

from asktwice.filters import tree
from asktwice.filters.tree import Filter, Key, Unsupported


def translate(filter: Filter) -> dict[str, Any]:
    return tree.fold(filter, combine, _translate_condition)


def _translate_condition(filter: tree.Condition) -> dict[str, Any]:
    match filter:
        case tree.Compare(key, sign, value):
            return _condition(key, "==" if sign == "=" else sign, value)
        case tree.In(key, values):
            return _condition(key, "in", list(values))
        case tree.NotIn(key, values):
            return _condition(key, "nin", list(values))
        case tree.Has(key, value):
            return _condition(key, "contains", value)
        case tree.Contains(key, text):
            return _condition(key, "text_match", text)
        case tree.IsEmpty(key):
            return _condition(key, "is_empty", None)
    raise Unsupported("MetadataFilters has no IS NULL or IS MISSING; it has IS EMPTY")


def combine(word: str, parts: list[dict[str, Any]]) -> dict[str, Any]:
    """A lone condition loses its wrapper, since the simple store takes no nested MetadataFilters."""
    bare = [
        part["filters"][0] if part.get("condition") == "and" and len(part["filters"]) == 1 else part for part in parts
    ]
    return {"filters": bare, "condition": word}


def _condition(key: Key, operator: str, value: Any) -> dict[str, Any]:
    if len(key) > 1:
        raise Unsupported("MetadataFilters has no nested keys")
    kinds = set(map(type, value if isinstance(value, list) else [value]))
    if bool in kinds or len(kinds) > 1:
        raise Unsupported("A MetadataFilter takes no boolean, and no list of mixed types")
    return {"filters": [{"key": key[0], "operator": operator, "value": value}], "condition": "and"}
