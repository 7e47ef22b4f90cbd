"""A query's own filter and k, from the columns of those names. Each function takes the cells by their query's name."""

import json
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from asktwice import filters
from asktwice.files.chunk import excerpt
from asktwice.files.columns import named
from asktwice.files.queries import QueryTable
from asktwice.model.errors import ArgumentError, InputError
from asktwice.model.groups import keys_of
from asktwice.model.json_keys import RepeatedKeyError, once_each

FILTER, K = "filter", "k"
# Every query's truth is as deep as the deepest, so one stray number could exhaust the memory.
_MOST_K = 10_000


def own_column(name: str, columns: Iterable[str], per: str | None) -> str | None:
    """One that `per` names holds a group's value."""
    column = named(columns, [name])
    return None if column is None or any(key.among([column]) for key in keys_of(per)) else column


def own_cells(name: str, queries: QueryTable, per: str | None) -> dict[str, Any]:
    cells = queries.columns[column] if (column := own_column(name, queries.columns, per)) else ()
    return {f"query {row}": cell for row, cell in enumerate(cells)}


def is_empty(cell: Any) -> bool:
    if isinstance(cell, str):
        return cell.strip() in ("", "{}", "null")
    return math.isnan(cell) if isinstance(cell, float) else _without_nulls(cell) in (None, {})


def read_filters(cells: Mapping[str, Any]) -> dict[str, filters.Filter]:
    """Of the queries that have one."""
    found = {}
    for query, cell in cells.items():
        try:
            if not is_empty(cell):
                found[query] = _filter(cell)
        except InputError as error:
            raise ArgumentError("queries", f"{query} has the filter {excerpt(cell)}. {error}") from None
    return found


def _filter(cell: Any) -> filters.Filter:
    if isinstance(cell, str) and not cell.lstrip().startswith("{"):
        return filters.parse(cell)
    try:
        tree = json.loads(cell, object_pairs_hook=once_each) if isinstance(cell, str) else cell
        return filters.from_json(_without_nulls(tree))
    except RepeatedKeyError as error:
        raise InputError(f"In it {error}. Give each condition its own object.") from None
    except (json.JSONDecodeError, RecursionError):
        raise InputError("""It is not JSON. Write it as text, "a != 1", or as {"key": ["a"], "!=": 1}.""") from None


def _without_nulls(node: Any) -> Any:
    """Parquet gives each object of a column every field that any of them has."""
    if isinstance(node, dict):
        return {name: _without_nulls(value) for name, value in node.items() if value is not None}
    return list(map(_without_nulls, node)) if isinstance(node, list) else node


def read_ks(cells: Mapping[str, Any]) -> dict[str, int]:
    """Of the queries that have one."""
    return {query: _k(query, cell) for query, cell in cells.items() if not is_empty(cell)}


def _k(query: str, cell: Any) -> int:
    with suppress(TypeError, ValueError, OverflowError):
        if not isinstance(cell, bool) and (number := float(cell)).is_integer() and 1 <= number <= _MOST_K:
            return int(number)
    remedy = f"Give a whole number from 1 to {_MOST_K:,}, or rename the column if it is not the number of rows wanted."
    raise ArgumentError("queries", f"{query} has the k {excerpt(cell)}. {remedy}")
