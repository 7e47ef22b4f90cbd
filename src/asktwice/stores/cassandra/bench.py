"""Cassandra as a benchmark's target. Its indexes come first, and are built as the rows arrive."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from asktwice.filters import Unsupported
from asktwice.model.errors import ArgumentError
from asktwice.stores.address import require
from asktwice.stores.benching import ID, MARK, VECTOR, Batch, BenchTarget, Layout, Question, Search
from asktwice.stores.cassandra.client import (
    MOST_RESULTS,
    CassandraScratch,
    prepare,
    quote_name,
    vector_bytes,
    version_of,
)
from asktwice.stores.cassandra.filters import translate
from asktwice.stores.cassandra.store import SIMILARITIES
from asktwice.stores.protocol import Settings

_TYPES = {"integer": "bigint", "float": "double", "text": "text", "bool": "boolean"}
_WRITES_AT_ONCE = 16
_POLL_SECONDS = 0.5
_INDEX_STATES = """
    SELECT index_name, is_queryable, is_building, table_name
    FROM system_views.sai_column_indexes WHERE keyspace_name = %s"""


class CassandraBench(BenchTarget):
    engine = "cassandra"
    setting_names = ("limit",)
    rows_a_batch, most_k = 250, MOST_RESULTS
    on_lists, nests = ("HAS",), True

    def __init__(self, scratch: CassandraScratch) -> None:
        super().__init__(scratch)
        self._session, self._keyspace = scratch.client, scratch.keyspace
        self.version = f"Cassandra {version_of(self._session)}"
        self.build_defaults = {"maximum_node_connections": "16", "construction_beam_width": "100"}
        self.build_ranges = {"maximum_node_connections": (1, 512), "construction_beam_width": (1, 3200)}
        self._prepared: dict[tuple[str, str, int], Any] = {}

    def _table(self, layout: Layout) -> str:
        return f"{quote_name(self._keyspace)}.{layout.name}"

    def check_settings(self, settings: Settings) -> None:
        super().check_settings(settings)
        if int(settings.get("limit", 1)) > MOST_RESULTS:
            raise ArgumentError("set", f"an ANN query's limit is at most {MOST_RESULTS:,}. Lower it.")

    def why_idle(self, layout: Layout, k: int, name: str, value: str) -> str | None:
        return f"it is below k, which is {k}" if int(value) < k else None

    def schema(self, layout: Layout) -> list[str]:
        table = self._table(layout)
        columns = "".join(f", {quote_name(name)} {kind}" for name, kind in _columns(layout).items())
        # A node takes these two only with -Dcassandra.sai.vector.allow_custom_parameters, so defaults go unsaid.
        options = {name: value for name, value in layout.build.items() if value != self.build_defaults[name]}
        options["similarity_function"] = SIMILARITIES[layout.metric]
        index = "CREATE INDEX IF NOT EXISTS {}_{} ON {} ({}) USING 'sai'"
        return [
            f"CREATE KEYSPACE IF NOT EXISTS {quote_name(self._keyspace)} "
            "WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}",
            f"CREATE TABLE IF NOT EXISTS {table} ({ID} bigint PRIMARY KEY, {VECTOR} vector<float, {layout.dimensions}>"
            f"{columns}) WITH comment = '{MARK}'",
            *(index.format(layout.name, n, table, on) for n, on in enumerate(_indexed(layout))),
            index.format(layout.name, "v", table, VECTOR) + f" WITH OPTIONS = {options}",
        ]

    def statement(self, layout: Layout, question: Question, k: int) -> str:
        asked = question.filter and translate(question.filter, lambda _: "?", with_ann=True, types=_columns(layout))
        where = f" WHERE {asked}" if asked else ""
        return f"SELECT {ID} FROM {self._table(layout)}{where} ORDER BY {VECTOR} ANN OF ? LIMIT {k}"

    def create(self, layout: Layout) -> None:
        keyspace, table, *indexes = self.schema(layout)
        self._session.execute(keyspace)
        self._session.execute(table)
        try:
            for statement in indexes:
                self._session.execute(statement)
        except require("cassandra", "cassandra").InvalidRequest:
            self.drop(layout)  # or the next run would load every row before it met the same refusal
            raise

    def arrived(self, layout: Layout) -> Iterable[Sequence[int]]:
        result = self._session.execute(f"SELECT {ID} FROM {self._table(layout)}")
        yield [row[0] for row in result.current_rows]
        while result.has_more_pages:
            result.fetch_next_page()
            yield [row[0] for row in result.current_rows]

    @contextmanager
    def writer(self, layout: Layout) -> Iterator[Callable[[Batch], None]]:
        columns = _columns(layout)
        names = [ID, VECTOR, *map(quote_name, columns)]
        markers = ", ".join("?" * len(names))
        insert = prepare(self._session, f"INSERT INTO {self._table(layout)} ({', '.join(names)}) VALUES ({markers})")
        run = require("cassandra.concurrent", "cassandra").execute_concurrent_with_args
        unset = require("cassandra.query", "cassandra").UNSET_VALUE  # a null would write a tombstone

        def held(cell: Any) -> Any:
            cell = {key: one for key, one in cell.items() if one is not None} if isinstance(cell, dict) else cell
            return unset if cell in (None, [], {}) else cell

        def write(batch: Batch) -> None:
            rows = [
                (row, vector_bytes(vector), *(held(payload.get(name)) for name in columns))
                for row, vector, payload in zip(batch.ids, batch.vectors, batch.payloads, strict=True)
            ]
            run(self._session, insert, rows, _WRITES_AT_ONCE)

        yield write

    def _states(self, layout: Layout) -> list[Any]:
        return [row for row in self._session.execute(_INDEX_STATES, (self._keyspace,)) if row[3] == layout.name]

    def index(self, layout: Layout) -> None:
        for statement in self.schema(layout):  # in case an earlier run was stopped between two of them
            self._session.execute(statement)
        while any(building for _, _, building, _ in self._states(layout)):
            time.sleep(_POLL_SECONDS)

    def unbuilt(self, layout: Layout) -> str | None:
        ready = sum(queryable and not building for _, queryable, building, _ in self._states(layout))
        wanted = len(_indexed(layout)) + 1
        return None if ready >= wanted else f"only {ready} of its {wanted} indexes can be queried"

    @contextmanager
    def searcher(self, layout: Layout, k: int, settings: Settings) -> Iterator[Search]:
        limit = max(k, int(settings.get("limit", 0)))

        def search(question: Question) -> Sequence[int]:
            key = (layout.name, question.shape.text, limit)
            if key not in self._prepared:  # in the warm-up, which meets every shape on one thread
                self._prepared[key] = prepare(self._session, self.statement(layout, question, limit))
            rows = self._session.execute(self._prepared[key], [*question.comparands, vector_bytes(question.vector)])
            return [row[0] for row in rows][:k]

        yield search


def _columns(layout: Layout) -> dict[str, str]:
    """An object is a map."""
    columns: dict[str, str] = {}
    for (name, *within), field in layout.fields.items():
        kind = ("map<text, {}>" if within else "list<{}>" if field.is_list else "{}").format(_TYPES[field.kind])
        if columns.setdefault(name, kind) != kind or within[1:] or (within and field.is_list):
            raise Unsupported(f"a map holds single values of one type, and {name} has others")
    return columns


def _indexed(layout: Layout) -> list[str]:
    on = (("ENTRIES({})" if f.is_nested else "{}").format(quote_name(f.key[0])) for f in layout.indexed_fields)
    return list(dict.fromkeys(on))
