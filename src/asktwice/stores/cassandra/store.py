"""A vector column with a storage-attached index."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asktwice.filters import Filter
from asktwice.model.errors import InputError, Refusal
from asktwice.model.metric import Metric
from asktwice.stores.address import require
from asktwice.stores.cassandra.client import MOST_RESULTS, connect, parse_target, prepare, quote_name, vector_bytes
from asktwice.stores.cassandra.filters import translate
from asktwice.stores.collection import Collection, CollectionStore, Key, Records
from asktwice.stores.collection.protocol import ROWS_A_PAGE, Use
from asktwice.stores.experiments import Knob
from asktwice.stores.passing import patiently
from asktwice.stores.protocol import Index, Path, Scope, Setting, Settings

SIMILARITIES = {Metric.COSINE: "cosine", Metric.L2: "euclidean", Metric.IP: "dot_product"}
_COLUMNS = (
    "SELECT column_name, kind, position, type FROM system_schema.columns WHERE keyspace_name = %s AND table_name = %s"
)
_READS_AT_ONCE = 32


class CassandraStore(CollectionStore):
    def __init__(self, target: str) -> None:
        self._node = parse_target(target)
        super().__init__(self._node)

    def connect(self) -> AbstractContextManager[Any]:
        return connect(self._node)

    def _vector_indexes(self, session: Any) -> Iterator[tuple[Index, dict[str, str]]]:
        listed = "SELECT keyspace_name, table_name, index_name, options FROM system_schema.indexes"
        for keyspace, table, name, options in patiently(session.execute, listed):
            if self._node.keyspace not in ("", keyspace):
                continue
            column = re.sub('^"|"$', "", options.get("target", "")).replace('""', '"')
            types = {row[0]: row[3] for row in patiently(session.execute, _COLUMNS, (keyspace, table))}
            if types.get(column, "").startswith("vector<"):
                similarity = options.get("similarity_function", "cosine").lower()
                index = Index(
                    index=f"{keyspace}.{name}",
                    table=f"{keyspace}.{table}",
                    access_method="sai",
                    operator=similarity,
                    column=column,
                    metric=Metric.parse(similarity),
                )
                yield index, dict(options)

    def list_indexes(self, client: Any) -> list[Index]:
        return [index for index, _ in self._vector_indexes(client)]

    def vector_columns(self, client: Any) -> Iterator[tuple[str, str]]:
        listed = "SELECT keyspace_name, table_name, column_name, type FROM system_schema.columns"
        for keyspace, table, column, kind in patiently(client.execute, listed):
            if self._node.keyspace in ("", keyspace) and kind.startswith("vector<float"):
                yield f"{keyspace}.{table}", column

    def collection(self, client: Any, index: Index, scope: Scope) -> Collection:
        if not index.access_method:
            return _Column(client, index, {})
        options = next((options for found, options in self._vector_indexes(client) if found == index), None)
        if options is None:
            raise Refusal("index-gone", f"{index.index} was dropped or rebuilt just now.", "Run again.")
        return _Column(client, index, options)


class _Column(Collection):
    """A primary key travels as JSON, whatever its types. Cassandra's only search effort is a larger LIMIT."""

    settings = (Setting("limit", "unset", "k, since Cassandra 5.0 has no search setting"),)

    def __init__(self, session: Any, index: Index, options: dict[str, str]) -> None:
        keyspace, table = index.table.split(".")
        columns = list(patiently(session.execute, _COLUMNS, (keyspace, table)))
        key = sorted((row for row in columns if row[2] >= 0), key=lambda row: (row[1] != "partition_key", row[2]))
        self._session, self._types = session, {row[0]: row[3] for row in columns}
        self._key = [quote_name(row[0]) for row in key]
        self._table, self._vector = f"{quote_name(keyspace)}.{quote_name(table)}", quote_name(index.column)
        self._select_key = ", ".join(f"toJson({name})" for name in self._key)
        self._prepared: dict[str, Any] = {}
        self.metric = Metric.parse(index.operator)
        self.definition = json.dumps(
            {name: value for name, value in options.items() if name != "class_name"}, sort_keys=True
        )

    def _statement(self, text: str) -> Any:
        if text not in self._prepared:
            self._prepared[text] = patiently(prepare, self._session, text)
            self._prepared[text].fetch_size = ROWS_A_PAGE
        return self._prepared[text]

    def _select(self, fields: Sequence[str], with_vectors: bool) -> str:
        if unknown := [field for field in fields if field not in self._types]:
            raise InputError(f"The table has no column {unknown[0]!r}. Use one of: {', '.join(self._types)}.")
        # A write time shows that there is a vector, without sending it.
        vector = f"(blob){self._vector}" if with_vectors else f"writetime({self._vector})"
        payload = "".join(f", toJson({quote_name(field)})" for field in fields)
        return f"SELECT {self._select_key}, {vector}{payload} FROM {self._table}"

    def _key_of(self, row: Any) -> Key:
        text = ", ".join(row[: len(self._key)])
        return int(text) if re.fullmatch(r"-?\d+", text) else text

    def _records(self, rows: Sequence[Any], fields: Sequence[str], with_vectors: bool) -> Records:
        at = len(self._key)
        rows = [row for row in rows if row[at] is not None]
        vectors = None
        if with_vectors and rows:
            vectors = np.frombuffer(b"".join(row[at] for row in rows), ">f4").reshape(len(rows), -1).astype(np.float32)
        payloads = [dict(zip(fields, map(json.loads, row[at + 1 :]), strict=True)) for row in rows]
        return Records([self._key_of(row) for row in rows], vectors, payloads)

    def _pages(self, statement: str, fields: Sequence[str], with_vectors: bool) -> Iterator[Records]:
        place = None
        while True:
            result = patiently(self._session.execute, self._statement(statement), paging_state=place)
            yield self._records(result.current_rows, fields, with_vectors)
            if not (place := result.paging_state):
                return

    def count(self, filter: Filter | None = None) -> int:
        """Page by page, since count(*) of a large table times out."""
        where = f" WHERE {translate(filter, types=self._types)} ALLOW FILTERING" if filter else ""
        return sum(len(page.keys) for page in self._pages(self._select((), False) + where, (), False))

    def read(self, fields: Sequence[str], with_vectors: bool) -> Iterator[Records]:
        return self._pages(self._select(fields, with_vectors), fields, with_vectors)

    def whole(self) -> Iterator[Records]:
        """JSON gives a float32 only the digits that tell it from its neighbours."""
        narrow = [name for name, kind in self._types.items() if re.match(r"((list|set|vector)<)?float", kind)]
        for records in self.read([name for name in self._types if quote_name(name) != self._vector], True):
            rows = [
                {name: np.float32(cell).tolist() if cell and name in narrow else cell for name, cell in row.items()}
                for row in filter(None, records.payloads or ())
            ]
            yield Records(records.keys, records.vectors, rows)

    def label(self, key: Key) -> object:
        return json.loads(f"[{key}]")

    def get(self, keys: Sequence[Key], fields: Sequence[str]) -> Records:
        where = " AND ".join(f"{name} = fromJson(?)" for name in self._key)
        bound = [[json.dumps(part) for part in json.loads(f"[{key}]")] for key in keys]
        statement = self._statement(f"{self._select(fields, True)} WHERE {where}")
        found = require("cassandra.concurrent", "cassandra").execute_concurrent_with_args(
            self._session, statement, bound, _READS_AT_ONCE, raise_on_first_error=False
        )
        replies = (
            rows if is_read else patiently(self._session.execute, statement, key)
            for key, (is_read, rows) in zip(bound, found, strict=True)
        )
        return self._records([row for rows in replies for row in rows], fields, True)

    def search(self, vector: NDArray[Any], depth: int, filter: Filter | None, settings: Settings) -> Sequence[Key]:
        values: list[str] = []

        def marker(value: Any) -> str:
            values.append(json.dumps(value))
            return "fromJson(?)"

        where = f" WHERE {translate(filter, marker, with_ann=True, types=self._types)}" if filter else ""
        statement = f"SELECT {self._select_key} FROM {self._table}{where} ORDER BY {self._vector} ANN OF ? LIMIT ?"
        limit = max(depth, int(settings.get("limit", 0)))
        rows = self._session.execute(self._statement(statement), [*values, vector_bytes(vector), limit])
        return [self._key_of(row) for row in rows][:depth]

    def use(self, filter: Filter | None) -> Use:
        # ANN OF is served only by the index, which ranks exactly where a filter keeps few rows.
        return (
            Use(Path.UNKNOWN, "its graph or an exact ranking, as Cassandra picks") if filter else Use(Path.INDEX, "sai")
        )

    def check(self, settings: Settings) -> None:
        if not 1 <= int(settings.get("limit", 1)) <= MOST_RESULTS:
            raise ValueError(f"an ANN query's LIMIT is from 1 to {MOST_RESULTS:,}")

    def knob(self, settings: Settings) -> Knob:
        return Knob("limit", int(settings.get("limit", 0)), 10, MOST_RESULTS)

    def how_to_apply(self, settings: Settings) -> str:
        return f"SELECT … ORDER BY {self._vector} ANN OF ? LIMIT {settings['limit']};  -- and keep the first k"
