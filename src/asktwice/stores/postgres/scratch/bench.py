"""Postgres as a benchmark's target."""

import struct
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from typing import Any

import psycopg
from psycopg import errors, pq
from psycopg.adapt import PyFormat, Transformer

from asktwice.filters import Unsupported, tree
from asktwice.model.errors import ArgumentError, InputError
from asktwice.model.metric import Metric
from asktwice.model.verdict import Finding
from asktwice.stores.benching import ID, MARK, VECTOR, Batch, BenchTarget, Layout, Question, Search, one_of
from asktwice.stores.postgres.catalog.indexes import PGVECTOR_METRICS, quote_name, quote_text
from asktwice.stores.postgres.catalog.plans import is_plain, nodes
from asktwice.stores.postgres.connection.failures import blame
from asktwice.stores.postgres.connection.target import connect, name_of
from asktwice.stores.postgres.scratch import fields
from asktwice.stores.protocol import Settings
from asktwice.stores.scratch import Scratch
from asktwice.stores.shapes import EVERY_TEST, spell

_SIGNS = {metric: sign for sign, metric in PGVECTOR_METRICS.items()}
_OPTIONS = {"hnsw": ("m", "ef_construction"), "ivfflat": ("lists",), "none": ()}
_OF_PGVECTOR = ("ef_search", "iterative_scan", "max_scan_tuples", "scan_mem_multiplier", "probes", "max_probes")
_ROWS_A_LIST = 1000
_MOST_DIMENSIONS = 2000
_QUESTIONS_EXPLAINED = 200


class PostgresBench(BenchTarget):
    engine, embedded = "postgres", False
    metrics = (Metric.L2, Metric.COSINE, Metric.IP, Metric.L1)
    on_lists, nests = EVERY_TEST, True

    def __init__(self, scratch: Scratch) -> None:
        self.scratch, self._keywords, self._connection = scratch, scratch.address, scratch.client
        self.name = name_of(self._keywords)
        found = self._rows(
            "SELECT coalesce(installed_version, default_version), "
            "split_part(current_setting('server_version'), ' ', 1) "
            "FROM pg_available_extensions WHERE name = 'vector'"
        )
        if not found:
            raise InputError(f"{self.name} has no pgvector. Install the extension on the server.")
        self.version = "Postgres {1}, pgvector {0}".format(*found[0])
        self.build_defaults = {"index": "hnsw", "m": "16", "ef_construction": "64", "lists": "auto"}
        self.build_defaults |= {"maintenance_work_mem": "1GB"}
        self.build_ranges = {"m": (2, 100), "ef_construction": (4, 1000), "lists": (1, 32_768)}
        self.setting_names = [
            name for (name,) in self._rows("SELECT name FROM pg_settings WHERE context IN ('user', 'superuser')")
        ]
        self.setting_names += [f"{'ivfflat' if 'probes' in name else 'hnsw'}.{name}" for name in _OF_PGVECTOR]
        self.setting_names.append("ivfflat.iterative_scan")

    def _rows(self, statement: str, *parameters: object) -> list[Any]:
        cursor = self._connection.execute(statement.encode(), parameters)
        return cursor.fetchall() if cursor.description else []

    def check_build(self, build: Settings) -> None:
        one_of("index", build["index"], _OPTIONS)
        super().check_build({name: value for name, value in build.items() if name != "maintenance_work_mem"})
        if int(build["ef_construction"]) < 2 * int(build["m"]):
            raise ArgumentError("build", "pgvector wants ef_construction to be at least twice m. Raise it.")
        with blame("build", "Give a size, such as 2GB."), self._connection.transaction(force_rollback=True):
            self._rows("SELECT set_config('maintenance_work_mem', $1, true)", build["maintenance_work_mem"])

    def check_settings(self, settings: Settings) -> None:
        """In a transaction that is rolled back, so that pgvector can judge its own values before it is installed."""
        with blame("set", "Give a value that it takes."), self._connection.transaction(force_rollback=True):
            self._rows("CREATE EXTENSION IF NOT EXISTS vector")
            self._rows("SELECT pg_indexam_has_property(oid, 'can_order') FROM pg_am WHERE amname = 'ivfflat'")
            for name, value in settings.items():
                self._rows("SELECT set_config($1, $2, true)", name, value)

    def ignored(self, build: Settings) -> Collection[str]:
        others = [method for method in _OPTIONS if method != build["index"]]
        settings = [name for name in self.setting_names if name.partition(".")[0] in others]
        return [*(name for method in others for name in _OPTIONS[method]), *settings]

    def why_idle(self, layout: Layout, k: int, name: str, value: str) -> str | None:
        owner, method = name.partition(".")[0], layout.build["index"]
        return f"the index is {method}" if owner in _OPTIONS and method not in (owner, "none") else None

    def _table(self, layout: Layout) -> list[str]:
        if layout.dimensions > _MOST_DIMENSIONS and layout.build["index"] != "none":
            raise Unsupported(f"pgvector indexes a vector of at most {_MOST_DIMENSIONS:,} dimensions")
        columns = "".join(f", {quote_name(name)} {kind}" for name, kind in _columns(layout).items())
        return [
            "CREATE EXTENSION IF NOT EXISTS vector",
            f"CREATE TABLE {layout.name} ({ID} int8 PRIMARY KEY, {VECTOR} vector({layout.dimensions}){columns})",
            f"COMMENT ON TABLE {layout.name} IS {quote_text(MARK)}",
        ]

    def _indexes(self, layout: Layout) -> dict[str, str]:
        indexes = {
            f"{layout.name}_{n}": f"{'gin' if field.is_list else 'btree'} ({fields.value(field)})"
            for n, field in enumerate(layout.indexed_fields)
        }
        method = layout.build["index"]
        if method != "none":
            lists = str(max(layout.rows // _ROWS_A_LIST, 1))
            options = ", ".join(f"{name} = {layout.build[name].replace('auto', lists)}" for name in _OPTIONS[method])
            indexes[f"{layout.name}_v"] = f"{method} ({VECTOR} vector_{layout.metric}_ops) WITH ({options})"
        return {
            name: f"CREATE INDEX IF NOT EXISTS {name} ON {layout.name} USING {how}" for name, how in indexes.items()
        }

    def schema(self, layout: Layout) -> list[str]:
        return [*self._table(layout), *self._indexes(layout).values()]

    def statement(self, layout: Layout, question: Question, k: int) -> str:
        numbers = count(2)

        def condition(test: tree.Condition) -> str:
            return fields.condition(test, layout.fields[test.key], lambda: f"${next(numbers)}")

        # A filter's NOT is the rest of the rows, where SQL's leaves out those with a NULL.
        where = f" WHERE {spell(question.filter, condition, '({}) IS NOT TRUE')}" if question.filter else ""
        return f"SELECT {ID} FROM {layout.name}{where} ORDER BY {VECTOR} {_SIGNS[layout.metric]} $1::vector LIMIT {k}"

    def create(self, layout: Layout) -> None:
        with self._connection.transaction():
            for statement in self._table(layout):
                self._rows(statement)

    def arrived(self, layout: Layout) -> Iterable[Sequence[int]]:
        last = -1
        while page := self._rows(f"SELECT {ID} FROM {layout.name} WHERE {ID} > $1 ORDER BY 1 LIMIT 100000", last):
            last = page[-1][0]
            yield [row for (row,) in page]

    @contextmanager
    def writer(self, layout: Layout) -> Iterator[Callable[[Batch], None]]:
        columns = _columns(layout)

        def write(batch: Batch) -> None:
            # A COPY arrives whole or not at all, so a clash means that an earlier try did arrive.
            with (
                suppress(errors.UniqueViolation),
                connection.cursor().copy(f"COPY {layout.name} FROM STDIN (FORMAT binary)".encode()) as copy,
            ):
                copy.set_types(["int8", "bytea", *columns.values()])
                for row, vector, payload in zip(batch.ids, batch.vectors, batch.payloads, strict=True):
                    copy.write_row((row, _binary(vector), *map(payload.get, columns)))

        with connect(self._keywords) as connection:
            yield write

    def index(self, layout: Layout) -> None:
        with self._connection.transaction():
            self._rows("SELECT set_config('maintenance_work_mem', $1, true)", layout.build["maintenance_work_mem"])
            for statement in (*self._indexes(layout).values(), f"ANALYZE {layout.name}"):
                self._rows(statement)

    def unbuilt(self, layout: Layout) -> str | None:
        valid = "SELECT FROM pg_index WHERE indexrelid = to_regclass($1) AND indrelid = to_regclass($2) AND indisvalid"
        missing = [
            name for name in self._indexes(layout) if not self._connection.execute(valid, (name, layout.name)).rowcount
        ]
        return f"it has no valid index {missing[0]}" if missing else None

    def size(self, layout: Layout) -> int | None:
        size: int | None = self._rows("SELECT pg_relation_size(to_regclass($1))", f"{layout.name}_v")[0][0]
        return size

    @contextmanager
    def _searching(self, settings: Settings) -> Iterator[psycopg.Connection[Any]]:
        with connect(self._keywords) as connection:
            # A generic plan ignores how much a filter keeps, and would make a query's path hang on those before it.
            for name, value in {"plan_cache_mode": "force_custom_plan", **settings}.items():
                connection.execute("SELECT set_config($1, $2, false)", (name, value))
            yield connection

    @contextmanager
    def searcher(self, layout: Layout, k: int, settings: Settings) -> Iterator[Search]:
        prepared: dict[str, bytes] = {}

        def search(question: Question) -> Sequence[int]:
            if (name := prepared.get(question.shape.text)) is None:
                name = f"asktwice_{question.shape.fingerprint}".encode()
                _checked(wire.prepare(name, self.statement(layout, question, k).encode()))
                prepared[question.shape.text] = name
            texts = transformer.dump_sequence(question.comparands, [PyFormat.TEXT] * len(question.comparands))
            values = [_binary(question.vector), *(bytes(text or b"") for text in texts)]
            result = _checked(wire.exec_prepared(name, values, [1] + [0] * len(texts)))
            return [int(result.get_value(row, 0) or 0) for row in range(result.ntuples)]

        with self._searching(settings) as connection:
            wire, transformer = connection.pgconn, Transformer(connection)
            yield search

    def scans(self, layout: Layout, questions: Sequence[Question], k: int, settings: Settings) -> list[Finding]:
        some, exact = questions[:: max(len(questions) // _QUESTIONS_EXPLAINED, 1)], 0
        with self._searching(settings) as connection:
            for question in some:
                explain = f"EXPLAIN (FORMAT JSON) {self.statement(layout, question, k)}".encode()
                ((plan,),) = connection.execute(explain, (str(question.vector.tolist()), *question.comparands))
                exact += all(is_plain(node) and "Order By" not in node for node in nodes(plan[0]["Plan"]))
        message = f"The planner answers {exact / len(some):.0%} of the queries exactly, without the vector index."
        return [Finding("exact-plan", message)] if exact else []


def _columns(layout: Layout) -> dict[str, str]:
    return {key[0]: fields.column_type(field) for key, field in layout.fields.items()}


def _binary(vector: Any) -> bytes:
    return struct.pack(">HH", len(vector), 0) + bytes(vector.astype(">f4").tobytes())


def _checked(result: Any) -> Any:
    if result.status == pq.ExecStatus.FATAL_ERROR:
        raise errors.error_from_result(result)
    return result
