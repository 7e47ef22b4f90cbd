"""The filter tree as CQL, which has only AND."""

import re
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

from asktwice.filters import tree
from asktwice.filters.forms import literal
from asktwice.filters.tree import Filter, Unsupported
from asktwice.stores.cassandra.client import quote_name

_TEXT = "text|ascii"


def translate(
    filter: Filter,
    spell: Callable[[Any], str] = literal,
    with_ann: bool = False,
    types: Mapping[str, str] = MappingProxyType({}),
) -> str:
    """`spell` writes a value: as a literal, or as a marker. Beside ANN OF, only what an index serves is allowed."""
    match filter:
        case tree.And(parts) if parts:
            text = " AND ".join(translate(part, spell, with_ann, types) for part in parts)
            if with_ann:
                _require_one_range_a_column(filter)
            return text
        case tree.And() | tree.Or() | tree.Not():
            raise Unsupported("CQL has no OR, NOT, TRUE or FALSE")
        case tree.Compare((name,), sign, value) if sign != "!=":
            if with_ann and sign != "=" and isinstance(value, str | bool):
                raise Unsupported("Cassandra's index compares text and booleans only for equality")
            return f"{quote_name(name)} {sign} {spell(value)}"
        case tree.In((name,), values) if not with_ann:
            return f"{quote_name(name)} IN ({', '.join(map(spell, values))})"
        case tree.Has((name,), value):
            return f"{quote_name(name)} CONTAINS {spell(value)}"
    if len(filter.key) > 1:
        return _entry(filter, spell, types.get(filter.key[0], ""))
    if isinstance(filter, tree.In):
        raise Unsupported("Cassandra 5.0 takes no IN beside ANN OF")
    raise Unsupported("CQL has no !=, NOT IN, text match or test for null")


def _entry(filter: tree.Condition, spell: Callable[[Any], str], column_type: str) -> str:
    held = re.fullmatch(f"map<(?:{_TEXT}), (.+)>", column_type)
    if not held or len(filter.key) > 2:
        raise Unsupported("CQL filters by a nested key only in a map that has text keys and is not frozen")
    if not isinstance(filter, tree.Compare) or filter.operator != "=":
        raise Unsupported("CQL compares a map's entry only for equality")
    name, entry = filter.key
    if re.fullmatch(_TEXT, held[1]) and not isinstance(filter.value, str):
        raise Unsupported(f"{name} holds text, so its values go in single quotes")
    return f"{quote_name(name)}[{literal(entry)}] = {spell(filter.value)}"


def _require_one_range_a_column(filter: Filter) -> None:
    bounds = [
        (test.key, side)
        for test in tree.conditions(filter)
        if isinstance(test, tree.Compare)
        for side in ("<>" if test.operator == "=" else test.operator[0])
    ]
    if len(set(bounds)) < len(bounds):
        raise Unsupported("CQL takes for each column one equality, or one bound on each side")
