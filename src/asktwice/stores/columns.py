"""The fields of the rows that are loaded into a store."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from asktwice.filters.tree import Key

ColumnType: TypeAlias = Literal["integer", "float", "text", "bool"]
TYPE_OF: dict[type, ColumnType] = {int: "integer", float: "float", str: "text", bool: "bool"}


@dataclass(frozen=True)
class Field:
    key: Key
    kind: ColumnType  # of a list, that of its elements
    is_list: bool = False

    @property
    def is_nested(self) -> bool:
        return len(self.key) > 1


def by_key(columns: Mapping[str, ColumnType], compound: Iterable[Field]) -> dict[Key, Field]:
    """The plain columns, and then the lists and the values within objects."""
    return {field.key: field for field in (*(Field((name,), kind) for name, kind in columns.items()), *compound)}


def cell(value: Any) -> Any:
    """NaN is how a data frame spells a missing number, and engines disagree on how it compares.

    A null in a list is no value to any filter, and some engines cannot hold one.
    """
    if isinstance(value, list):
        return [one for one in value if cell(one) is not None]
    return None if isinstance(value, float) and math.isnan(value) else value


def payload_of(record: Mapping[str, Any], keys: Iterable[Key]) -> dict[str, Any]:
    """Only these fields of a record. One that it lacks is null."""
    payload: dict[str, Any] = {}
    for key in keys:
        source, within = record, payload
        for name in key[:-1]:
            if not isinstance(source.get(name), Mapping):
                within[name] = None
                break
            source, within = source[name], within.setdefault(name, {})
        else:
            within[key[-1]] = cell(source.get(key[-1]))
    return payload
