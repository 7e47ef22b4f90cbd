"""A table as a corpus: its rows, and the queries and the truth that go with them."""

from collections.abc import Callable, Iterator, Sequence, Set
from datetime import date
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING

import psycopg

from asktwice.model.cells import as_value
from asktwice.model.errors import ArgumentError, Refusal
from asktwice.model.metric import Metric
from asktwice.stores.corpus import Census, Changes, Export, Labelled
from asktwice.stores.fingerprints import fingerprint, fingerprints, least_holders
from asktwice.stores.postgres.catalog.indexes import Catalog, JsonField
from asktwice.stores.postgres.catalog.rewrites import require_no_rewrite
from asktwice.stores.postgres.catalog.space import spaces_for
from asktwice.stores.postgres.connection.failures import blame
from asktwice.stores.postgres.connection.transaction import Transaction, cells
from asktwice.stores.postgres.corpus import given
from asktwice.stores.postgres.corpus.changes import TableChanges
from asktwice.stores.postgres.corpus.coverage import coverage, no_rows
from asktwice.stores.postgres.corpus.export import export
from asktwice.stores.postgres.corpus.grouping import SqlKey
from asktwice.stores.postgres.corpus.server_truth import ServerTruth
from asktwice.stores.postgres.corpus.table import Common, Table
from asktwice.stores.protocol import Context, Question, Row, Scope, Value

if TYPE_CHECKING:
    from asktwice.files import QueryTable

_PYTHON_TYPES: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("int2", "int4", "int8"), int),
    **dict.fromkeys(("float4", "float8"), float),
    "bool": as_value,
    "date": date.fromisoformat,
    "numeric": Decimal,
}


class PostgresCorpus(Table):
    no_own_filters = (
        "On Postgres that would be SQL, which asktwice does not run from a file of queries. Give each query's values "
        "as columns, for `per=` or a `statement=`; or measure the searches as they were sent, with `traffic=`."
    )

    def __init__(
        self, transaction: Transaction, catalog: Catalog, scope: Scope, common: Common, ranked_by: Sequence[str] = ()
    ) -> None:
        """`ranked_by` is a statement's operator and column."""
        super().__init__(transaction, catalog, spaces := spaces_for(catalog, scope, *ranked_by), scope, common)
        if scope.where is not None:
            with blame("where", "Give a condition on the table's columns."), transaction.scoped():
                transaction.explain(f"SELECT {self.source()}")
        if scope.server_truth or self.metric is None:
            self.reference = ServerTruth(self)
        self.applied = scope.settings.keys()
        if scope.statement is None and scope.search is None and spaces.source and spaces.indexed.metric:
            self.reduced = _Reduced(self, spaces.indexed.metric)

    @cached_property
    def _example(self) -> Value:
        if (example := self.first_value()) is None:
            raise no_rows(self)
        return example

    def example(self) -> Value:
        return self._example

    def draw(self, count: int, seed: int) -> list[Row]:
        if not (index := self.catalog.index).rows_are_queries:
            raise Refusal(
                "needs-queries",
                f"This index is searched by {index.query_type}, so its stored {index.key_type} rows are no queries.",
                "Give queries with `queries=` or `queries_sql=`.",
            )
        return super().draw(count, seed)

    def admit(self, table: "QueryTable") -> list[Question]:
        return given.from_file(self, table, self._example)

    def select_queries(self, statement: str, most: int, seed: int) -> list[Question]:
        return given.from_sql(self, statement, most, seed, self._example)

    def bound_columns(self, columns: Sequence[str]) -> list[str]:
        return [column for bound_by in self.bindings for column in bound_by(columns)]

    def rows_by_key(self, keys: Sequence[tuple[str, ...]]) -> list[Row]:
        try:
            with self.transaction.scoped():
                found = self.look_up(self.key, [key for key in keys if len(key) == len(self.key)])
        except psycopg.DataError:  # the key has changed its type
            return []
        return self.rows([row for rows in found for row in rows])

    def labels(self) -> tuple[Sequence[str], Iterator[Labelled]]:
        # Within a group, a search knows its rows by the rest of the key.
        grouped = [key.column for key in self.per.keys] if self.per and not self.scope.base else []
        own = [column for column in self.key if column not in grouped] or self.key
        if not (key := [self.catalog.field(name, "key") for name in self.scope.key] or own):
            raise ArgumentError("key", f"{self.catalog.index.table_name} has no primary key. Name its column of ids.")
        return [column.name for column in key], self.labelled(key)

    def export(self, spare_key: Sequence[str] = ()) -> Export:
        return export(self, spare_key)

    def group_values(self, group: str) -> list[object]:
        assert self.per is not None
        return [read(text) for read, text in zip(self._readers, self.per.values(group), strict=True)]

    @cached_property
    def _readers(self) -> list[Callable[[str], object]]:
        return [self._reader(key) for key in self.per.keys] if self.per else []

    def _reader(self, key: SqlKey) -> Callable[[str], object]:
        if not isinstance(key.column, JsonField):
            return _PYTHON_TYPES.get(key.type_name, str)
        kind = self._read(f"SELECT pg_catalog.jsonb_typeof({key.column.as_json}) {self.source()} LIMIT 1")
        return str if kind == [(b"string",)] else as_value

    def twins(self, marks: Set[str], most: int) -> dict[str, list[Row]]:
        every = fingerprints(self.scan([])) if self.metric else ((fingerprint(t), row) for row, t in self.texts())
        found = least_holders(every, marks, most)
        rows = {row.id: row for row in self.rows([row for holders in found.values() for row in holders])}
        return {mark: [rows[row] for row in holders] for mark, holders in found.items()}

    def changes(self, questions: Sequence[Question]) -> Changes:
        return TableChanges(self, self.selects(questions) if self.selects else ())

    def context(self, census: Census | None) -> Context:
        require_no_rewrite(self.transaction, self.catalog.index.table_oid)  # before the figure is given out
        covered, visible = coverage(self, census)
        findings = (*(self.reference.findings if self.reference else ()), *covered, *self.extras.findings)
        doubts = tuple(self.reference.doubts if self.reference else ())
        return Context(findings=findings, doubts=doubts, role=self.settings.role, visible_rows=visible)


class _Reduced:
    def __init__(self, table: Table, metric: Metric) -> None:
        self._table, self.metric = table, metric

    def reduce(self, values: Sequence[Value]) -> list[Value]:
        spaces = self._table.spaces
        reduction = spaces.indexed_query(f"v::{spaces.judged.type}")
        texts = [spaces.judged.codec.text(value) for value in values]
        with blame("queries", "The index cannot hold one: rescale them."), self._table.transaction.scoped():
            result = self._table.transaction.raw(f"SELECT {reduction} FROM unnest($1::text[]) AS v", texts)
        return spaces.indexed.codec.values([row[0] for row in cells(result)])
