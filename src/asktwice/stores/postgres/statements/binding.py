"""Bind the parameters of a user's statement from a query and its columns."""

import json
import re
from collections.abc import Iterable, Sequence

from asktwice.model.cells import as_text
from asktwice.model.errors import ArgumentError
from asktwice.stores.postgres.catalog.indexes import Column
from asktwice.stores.postgres.connection.sqltext import (
    outer_limit,
    parameter_names,
    replace_parameters,
    self_contained,
    with_numbers,
)
from asktwice.stores.postgres.connection.transaction import Transaction
from asktwice.stores.postgres.corpus.table import Table
from asktwice.stores.protocol import Question

_VECTOR_NAMES = ("query", "vector", "embedding", "q", "query_vector", "query_embedding")
_VECTOR = re.compile(r"'\[[-+.,\deE ]+\]'")
_COMPARISON = re.compile(r"""(?i)(\w+)["')]*(?:::\w+)?\s*(?:[<>=!@&~]+|i?like|in)\s*(?:any|all)?\s*\(?\$(\d+)""")
_INTEGER_TYPES = (20, 21, 23)  # by oid
_OF_VECTORS = """
    SELECT n FROM unnest($1::int8[]) WITH ORDINALITY AS u(type, n) JOIN pg_catalog.pg_type ON pg_type.oid = u.type::oid
    WHERE typname IN ('vector', 'halfvec', 'sparsevec') ORDER BY n"""


class Written:
    """What can be told of a statement's parameters before there is a table or a query."""

    def __init__(self, text: str, argument: str, transaction: Transaction) -> None:
        own = self_contained(text, argument)
        self.text, self.argument = with_numbers(own), argument
        if not parameter_names(self.text) and (vectors := _VECTOR.findall(self.text)):  # as psycopg2 sends it
            self.text = self.text.replace(max(vectors, key=len), ":query")
        names = parameter_names(self.text)
        types = transaction.parameter_types(self.numbered)
        self.vectors = [names[record["n"] - 1] for record in transaction.records(_OF_VECTORS, types)]
        # pandas writes 6 as 6.0 in a column with a blank, which no integer takes.
        self.whole = {name for name, oid in zip(names, types, strict=False) if oid in _INTEGER_TYPES}
        self.compared: dict[str, str] = {}  # the column or JSON key that a numbered parameter is compared with
        # With a vector in $1, another may come from a column, and the rest take the columns in order.
        if self.vectors and all(map(str.isdigit, names)) and ("1" not in self.vectors or self.text != own):
            self.text = replace_parameters(self.text, lambda name: ":query" if name in self.vectors else f"${name}")
            self.vectors = ["query"]
            self.compared = {number: name for name, number in _COMPARISON.findall(self.text)}

    @property
    def names(self) -> list[str]:
        return parameter_names(self.text)

    @property
    def numbered(self) -> str:
        names = self.names
        return replace_parameters(self.text, lambda name: f"${names.index(name) + 1}")


class Binding:
    """`:query` is the vector, `:k` the depth, and any other name a column of the query."""

    def __init__(self, written: Written, table: Table, limit_slots: Sequence[int] = ()) -> None:
        self.text, self.argument, self._table = written.text, written.argument, table
        self._names, self._compared, self._whole = written.names, written.compared, written.whole
        limit = outer_limit(self.text)
        self.fixed_limit = int(limit) if limit and limit.isdigit() else None
        self.depth_name = limit[1:] if limit and limit.startswith(":") else "k"
        self._depth_names = {"k", self.depth_name}
        source = table.spaces.source
        own_names = (*_VECTOR_NAMES, "1", source.name if source else table.catalog.index.column_name, *written.vectors)
        self.vector = min((name for name in self._names if name in own_names), key=own_names.index, default=None)
        self._vector_names = {self.vector or ""}
        # If no column is offered for them, these are the vector again, or the depth inside a function.
        self._spare = dict.fromkeys(written.vectors, self._vector_names)
        self._spare |= {name: self._depth_names for at, name in enumerate(self._names, 1) if at in limit_slots}
        self._columns = {column.name: column for column in table.catalog.columns}
        self._keys = [key.name for key in table.per.keys] if table.per else []
        table.bindings.append(lambda columns: self.bound(columns).values())

    @property
    def takes_depth(self) -> bool:
        return bool(self._depth_names & set(self._names))

    @property
    def table_columns(self) -> list[Column]:
        """The columns that a stored row can bind."""
        return [self._columns[name] for name in self._others if name in self._columns]

    @property
    def _others(self) -> list[str]:
        return [name for name in self._names if name not in self._vector_names | self._depth_names]

    def bound(self, columns: Iterable[str]) -> dict[str, str]:
        """The column of a query behind each parameter. Numbered ones may take `per`, then the columns, in order."""
        offered = list(dict.fromkeys([*self._keys, *columns]))
        numbers = sorted(filter(str.isdigit, self._others), key=int)
        by_name = {number: name for number in numbers if (name := self._compared.get(number)) in offered}
        rest = [n for n in numbers if n not in by_name], [name for name in offered if name not in by_name.values()]
        return (
            dict(zip(*rest, strict=False))
            | by_name
            | {name: own for name in self._others for own in (name.lower(), name) if own in offered}
        )

    def compile(self, queries: Sequence[Question], needs_vector: bool) -> str:
        """The statement with $n for its parameters, typed where the type is known."""

        def lacking() -> list[str]:
            return [name for name in self._others if name not in self.bound(queries[0].parameters)]

        for name, kind in self._spare.items():
            if name in (unbound := lacking()) or (name.isdigit() and any(map(str.isdigit, unbound))):
                kind.add(name)
        unbound = lacking()
        if self.vector is None and len(unbound) == 1 and unbound[0] not in self._columns and needs_vector:
            self.vector = unbound.pop()
            self._vector_names.add(self.vector)
        if self.vector is None and needs_vector:
            raise ArgumentError(self.argument, "nothing in it stands for the query vector. Write :query there.")
        if unbound:
            spelt = ", ".join(f"${name}" if name.isdigit() else f":{name}" for name in unbound)
            raise ArgumentError(
                self.argument,
                f"the queries have no column for {spelt}. Name the parameter after a column "
                "of the table or of `queries=`, or write its value into the statement.",
            )

        def typed(name: str) -> str:
            parameter = f"${self._names.index(name) + 1}"
            if name in self._vector_names:
                return f"({parameter}::{self._table.spaces.judged.type})"
            if name in self._depth_names:
                return f"({parameter}::int)"
            column = self._columns.get(self.bound(queries[0].parameters).get(name, ""))
            if column is None or any(isinstance(q.parameters.get(column.name), list | tuple) for q in queries):
                return parameter
            return f"({parameter}::{column.type})"

        return replace_parameters(self.text, typed)

    def bind(self, query: Question, depth: int) -> list[str | None]:
        bound, per = self.bound(query.parameters), self._table.per
        cells = {**query.parameters, **dict(zip(self._keys, per.values(query.group) if per else (), strict=True))}

        def value(name: str) -> str | None:
            if name in self._vector_names:
                return self._table.spaces.judged.codec.text(query.value)
            if name in self._depth_names:
                return str(depth)
            text = _literal(cells.get(bound.get(name, "")))
            return text and text.removesuffix(".0") if name in self._whole else text

        return [value(name) for name in self._names]


def _literal(value: object) -> str | None:
    if isinstance(value, dict):
        return json.dumps(value)
    if not isinstance(value, list | tuple):
        return as_text(value)
    items = (_literal(item) for item in value)
    quoted = ("NULL" if item is None else '"' + item.replace("\\", "\\\\").replace('"', '\\"') + '"' for item in items)
    return "{" + ",".join(quoted) + "}"
