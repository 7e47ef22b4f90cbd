"""The filter tree. `evaluate` says what each node means."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

Key = tuple[str, ...]  # a top-level name, then the names within it
Scalar = bool | int | float | str
Operator = Literal["=", "!=", "<", "<=", ">", ">="]
OPERATORS: tuple[Operator, ...] = ("=", "!=", "<", "<=", ">", ">=")


class Unsupported(Exception):
    """A store has no way to say this filter, or to hold this value. The message says which, and why."""


@dataclass(frozen=True)
class And:
    parts: tuple["Filter", ...]


@dataclass(frozen=True)
class Or:
    parts: tuple["Filter", ...]


@dataclass(frozen=True)
class Not:
    part: "Filter"


@dataclass(frozen=True)
class Compare:
    key: Key
    operator: Operator
    value: Scalar


@dataclass(frozen=True)
class In:
    key: Key
    values: tuple[Scalar, ...]


@dataclass(frozen=True)
class NotIn:
    key: Key
    values: tuple[Scalar, ...]


@dataclass(frozen=True)
class Has:
    """A list holds this element."""

    key: Key
    value: Scalar


@dataclass(frozen=True)
class Contains:
    """A string holds this text."""

    key: Key
    text: str


@dataclass(frozen=True)
class IsNull:
    key: Key


@dataclass(frozen=True)
class IsMissing:
    key: Key


@dataclass(frozen=True)
class IsEmpty:
    key: Key


Condition = Compare | In | NotIn | Has | Contains | IsNull | IsMissing | IsEmpty
Filter = And | Or | Not | Condition


_T = TypeVar("_T")


def fold(filter: Filter, combine: Callable[[str, list[_T]], _T], condition: Callable[[Condition], _T]) -> _T:
    """Translate each condition, and join the parts with `combine` under the word "and", "or" or "not"."""
    if isinstance(filter, Not):
        return combine("not", [fold(filter.part, combine, condition)])
    if isinstance(filter, And | Or):
        return combine(
            "and" if isinstance(filter, And) else "or", [fold(part, combine, condition) for part in filter.parts]
        )
    return condition(filter)


def rewrite(filter: Filter, condition: Callable[[Condition], Filter]) -> Filter:
    """The same filter, with something else in the place of each condition."""
    if isinstance(filter, Not):
        return Not(rewrite(filter.part, condition))
    if isinstance(filter, And | Or):
        return replace(filter, parts=tuple(rewrite(part, condition) for part in filter.parts))
    return condition(filter)


def conditions(filter: Filter) -> Iterator[Condition]:
    if isinstance(filter, And | Or):
        for part in filter.parts:
            yield from conditions(part)
    elif isinstance(filter, Not):
        yield from conditions(filter.part)
    else:
        yield filter


def fields(filter: Filter) -> tuple[Key, ...]:
    """The keys that a filter reads, each once, in order of appearance."""
    return tuple(dict.fromkeys(condition.key for condition in conditions(filter)))
