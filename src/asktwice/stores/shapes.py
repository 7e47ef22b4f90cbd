"""A filter apart from its comparands, so that all filters of one shape share a prepared statement."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from asktwice.filters import Filter, Unsupported, tree
from asktwice.filters.forms import key_text
from asktwice.stores.columns import Field

_TESTS = {
    tree.In: "IN (?)",
    tree.NotIn: "NOT IN (?)",
    tree.Has: "HAS ?",
    tree.Contains: "CONTAINS ?",
    tree.IsNull: "IS NULL",
    tree.IsMissing: "IS MISSING",
    tree.IsEmpty: "IS EMPTY",
}
EVERY_TEST = (*tree.OPERATORS, *(text.rstrip(" (?)") for text in _TESTS.values()))


@dataclass(frozen=True)
class Shape:
    text: str  # with ? for each comparand; empty for no filter

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:12]


def word_of(test: tree.Condition) -> str:
    return test.operator if isinstance(test, tree.Compare) else _TESTS[type(test)].rstrip(" (?)")


def shape_of(filter: Filter | None) -> Shape:
    def condition(test: tree.Condition) -> str:
        return f"{key_text(test.key)} {f'{test.operator} ?' if isinstance(test, tree.Compare) else _TESTS[type(test)]}"

    return Shape("" if filter is None else spell(filter, condition))


def spell(filter: Filter, condition: Callable[[tree.Condition], str], negated: str = "NOT ({})") -> str:
    """Join conditions as SQL does, visiting them in the order of `comparands`."""
    if isinstance(filter, tree.Not):
        return negated.format(spell(filter.part, condition, negated))
    if not isinstance(filter, tree.And | tree.Or):
        return condition(filter)
    word, empty = (" AND ", "TRUE") if isinstance(filter, tree.And) else (" OR ", "FALSE")
    parts = ((spell(part, condition, negated), isinstance(part, tree.And | tree.Or)) for part in filter.parts)
    return word.join(f"({text})" if nested else text for text, nested in parts) or empty


def combine(word: str, parts: list[str]) -> str:
    """Join SQL conditions by "and" or "or", or negate one by "not"."""
    if word == "not":
        return f"NOT ({parts[0]})"
    return f" {word.upper()} ".join(f"({part})" for part in parts) or ("TRUE" if word == "and" else "FALSE")


def comparands(filter: Filter | None, fields: Mapping[tree.Key, Field]) -> Iterator[Any]:
    """Each value in the type of its column. A list is one comparand."""
    for test in tree.conditions(filter) if filter else ():
        if test.key not in fields:
            held = "numbers, text or truth values, alone or in lists"
            raise Unsupported(f"the records have no column {key_text(test.key)} that holds {held}")
        if isinstance(test, tree.Has) and not fields[test.key].is_list:
            raise Unsupported(f"HAS is for lists, and {key_text(test.key)} holds none")
        kind = fields[test.key].kind
        if isinstance(test, tree.In | tree.NotIn):
            yield [_typed(value, kind) for value in test.values]
        elif isinstance(test, tree.Compare | tree.Has):
            yield _typed(test.value, kind)
        elif isinstance(test, tree.Contains):
            yield _typed(test.text, kind)


def _typed(value: tree.Scalar, kind: str) -> tree.Scalar:
    if kind == "float" and type(value) is int:
        return float(value)
    if kind == "integer" and isinstance(value, float) and value.is_integer():
        value = int(value)
    if kind == "integer" and type(value) is int and not -(2**63) <= value < 2**63:
        raise Unsupported(f"{value} does not fit a column of 64-bit integers")
    if type(value) is not {"integer": int, "float": float, "text": str, "bool": bool}[kind]:
        raise Unsupported(f"{value!r} is compared with a column of type {kind}")
    return value
