"""A benchmark's fields in SQL. A list is an array, and an object is jsonb."""

from collections.abc import Callable

from asktwice.filters import tree
from asktwice.stores.columns import Field
from asktwice.stores.postgres.catalog.indexes import quote_name, quote_text

_TYPES = {"integer": "int8", "float": "float8", "text": "text", "bool": "bool"}


def column_type(field: Field) -> str:
    return "jsonb" if field.is_nested else _TYPES[field.kind] + "[]" * field.is_list


def value(field: Field) -> str:
    """What the field's index is on."""
    if field.is_nested and not field.is_list:
        return f"(({_held(field, '->>')})::{_TYPES[field.kind]})"
    return f"({_held(field)})" if field.is_nested else _held(field)


def condition(test: tree.Condition, field: Field, marker: Callable[[], str]) -> str:
    kind, held = _TYPES[field.kind], value(field)
    if isinstance(test, tree.IsNull | tree.IsMissing | tree.IsEmpty):
        return _absence(test, field)
    if not field.is_list:
        return _on_one(test, held, kind, marker())
    if isinstance(test, tree.Has):
        return f"{held} @> " + ("to_jsonb({}::{})" if field.is_nested else "ARRAY[{}::{}]").format(marker(), kind)
    if isinstance(test, tree.In) and not field.is_nested:
        return f"{held} && {marker()}::{kind}[]"
    elements = f"jsonb_array_elements_text(nullif({held}, 'null'))" if field.is_nested else f"unnest({held})"
    return f"EXISTS (SELECT FROM {elements} AS t(one) WHERE {_on_one(test, f't.one::{kind}', kind, marker())})"


def _held(field: Field, last: str = "->") -> str:
    column, *within = field.key
    steps = (f" {last if at == len(within) else '->'} {quote_text(name)}" for at, name in enumerate(within, 1))
    return quote_name(column) + "".join(steps)


def _on_one(test: tree.Condition, held: str, kind: str, marker: str) -> str:
    match test:
        case tree.Compare(_, sign, _):
            by_code_point = ' COLLATE "C"' if kind == "text" and sign not in ("=", "!=") else ""
            return f"{held} {sign} {marker}::{kind}{by_code_point}"
        case tree.In():
            return f"{held} = ANY ({marker}::{kind}[])"
        case tree.NotIn():
            return f"({held} IS NOT NULL AND {held} <> ALL ({marker}::{kind}[]))"
    return f"strpos({held}, {marker}::text) > 0"


def _absence(test: tree.Condition, field: Field) -> str:
    """Every row has every column, so only a key within a null object is missing."""
    held = _held(field)
    if isinstance(test, tree.IsMissing):
        return f"{held} IS NULL" if field.is_nested else "FALSE"
    if field.is_nested:
        return f"{held} = 'null'" if isinstance(test, tree.IsNull) else f"coalesce({held}, 'null') IN ('null', '[]')"
    is_empty_list = field.is_list and isinstance(test, tree.IsEmpty)
    return f"coalesce(cardinality({held}), 0) = 0" if is_empty_list else f"{held} IS NULL"
