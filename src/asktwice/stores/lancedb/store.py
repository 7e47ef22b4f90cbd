"""LanceDB. An open table stays at its version, which is our snapshot."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from asktwice.filters import Filter
from asktwice.filters.tree import Key as Field
from asktwice.model.errors import InputError
from asktwice.model.metric import Metric
from asktwice.model.vectors import Ids
from asktwice.stores.collection import Collection, CollectionStore, Key, Records
from asktwice.stores.collection.keys import ids_of, lots
from asktwice.stores.collection.protocol import ROWS_A_PAGE, Use, unindexed
from asktwice.stores.corpus import InDoubt
from asktwice.stores.experiments import PROBES, Knob, re_ranking
from asktwice.stores.lancedb.client import connect, parse_target, tables_of
from asktwice.stores.lancedb.filters import translate
from asktwice.stores.protocol import Index, Path, Scope, Setting, Settings

_WIDEST = 4096
_STAMPS_A_PAGE = 50_000


class LanceStore(CollectionStore):
    def __init__(self, target: str) -> None:
        super().__init__(parse_target(target))

    def connect(self) -> AbstractContextManager[Any]:
        return connect(self.address)

    def _tables(self, client: Any) -> Iterable[str]:
        path = self.address.path
        return [folder.stem for folder in path.glob("*.lance")] if path else tables_of(client)

    def list_indexes(self, client: Any) -> list[Index]:
        indexes = []
        for name in self._tables(client):
            table = client.open_table(name)
            for index in table.list_indices():
                stats = table.index_stats(index.name)
                if stats.distance_type:
                    indexes.append(
                        Index(
                            index=f"{name}/{index.name}",
                            table=name,
                            access_method=stats.index_type,
                            operator=stats.distance_type,
                            column=index.columns[0],
                            metric=Metric.parse(stats.distance_type),
                        )
                    )
        return indexes

    def vector_columns(self, client: Any) -> Iterator[tuple[str, str]]:
        for name in self._tables(client):
            yield from ((name, f.name) for f in client.open_table(name).schema if pa.types.is_fixed_size_list(f.type))

    def collection(self, client: Any, index: Index, scope: Scope) -> Collection:
        return Column(client.open_table(index.table), index)


class Column(Collection):
    has_snapshot = True
    key_name = "_rowid"
    keys_last = False  # compaction renumbers _rowid

    def __init__(self, table: Any, index: Index) -> None:
        self._table, self._column, self._index = table, index.column, index.index.removeprefix(f"{index.table}/")
        self._distance, self._method = index.operator, index.access_method
        self.metric = Metric.parse(index.operator)
        self.definition = f"{index.access_method} {index.operator}"
        uuids = {one.name: getattr(one, "index_uuid", None) for one in table.list_indices()}  # an old client has none
        self.builds = {index.index: uuid} if (uuid := uuids.get(self._index)) else {}
        names = ["nprobes", "refine_factor", *(["ef"] if "HNSW" in self._method else [])]
        self.settings = [Setting(name, "unset", "engine default") for name in names]
        self._lists = set(_lists(table.schema))
        self._has_vector = f"`{self._column}` IS NOT NULL"

    def count(self, filter: Filter | None = None) -> int:
        also = f" AND ({translate(filter, self._lists)})" if filter else ""
        return int(self._table.count_rows(self._has_vector + also))

    def _selected(self, fields: Sequence[str], with_vectors: bool) -> list[str]:
        if unknown := [field for field in fields if field not in self._table.schema.names]:
            raise InputError(
                f"The table has no column {unknown[0]!r}. Use one of: {', '.join(self._table.schema.names)}."
            )
        return [*fields, *([self._column] if with_vectors else [])]

    def _records(self, batch: Any, fields: Sequence[str], with_vectors: bool = True) -> Records:
        vectors = None
        if with_vectors:
            column = batch[self._column]
            column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
            vectors = column.flatten().to_numpy(zero_copy_only=False).reshape(len(batch), column.type.list_size)
            vectors = np.unpackbits(vectors, axis=1) > 0 if self.metric.on_bits else vectors
        return Records(batch["_rowid"].to_pylist(), vectors, batch.select(list(fields)).to_pylist() if fields else None)

    def read(self, fields: Sequence[str], with_vectors: bool) -> Iterator[Records]:
        query = self._table.search().where(self._has_vector).select(self._selected(fields, with_vectors))
        for batch in query.with_row_id(True).limit(None).to_batches(ROWS_A_PAGE):
            yield self._records(batch, fields, with_vectors)

    def stamped(self, fields: Sequence[str]) -> Iterator[tuple[Records, Ids]]:
        """A data file never changes, so a row is known by its fragment's files and its place in them."""
        try:
            dataset = self._table.to_lance()
        except (ImportError, AttributeError, NotImplementedError):
            raise InDoubt("it takes the package pylance, and a table's own files, to see what was written") from None
        files = {
            one.fragment_id: repr((dataset.lance_schema, one.metadata.to_json() | {"deletion_file": None}))
            for one in dataset.get_fragments()
        }
        fragments = np.zeros(max(files) + 1, np.int64)
        fragments[list(files)] = ids_of(list(files.values()))
        asked = {
            "filter": self._has_vector,
            "with_row_id": True,
            "with_row_address": True,
            "batch_size": _STAMPS_A_PAGE,
        }
        for batch in dataset.to_batches(self._selected(fields, False), **asked):
            places = batch["_rowaddr"].to_numpy().astype(np.int64)
            yield self._records(batch, fields, False), lots(places, 0) ^ fragments[places >> 32]

    def whole(self) -> Iterator[Records]:
        return self.read([name for name in self._table.schema.names if name != self._column], True)

    def get(self, keys: Sequence[Key], fields: Sequence[str]) -> Records:
        taken = self._table.take_row_ids(list(keys)).select(self._selected(fields, True)).with_row_id()
        return self._records(taken.to_arrow(), fields)

    def _query(self, vector: NDArray[Any], depth: int, filter: Filter | None, settings: Settings) -> Any:
        asked = np.packbits(vector) if vector.dtype == bool else vector
        query = self._table.search(asked, vector_column_name=self._column).distance_type(self._distance)
        query = query.limit(depth).select(["_distance"]).with_row_id(True)
        for name, value in settings.items():
            # LanceDB refuses an ef below the number of candidates that it is to return.
            least = depth * int(settings.get("refine_factor", 1)) if name == "ef" else 0
            query = getattr(query, name)(max(int(value), least))
        return query.where(translate(filter, self._lists), prefilter=True) if filter else query

    def search(self, vector: NDArray[Any], depth: int, filter: Filter | None, settings: Settings) -> Sequence[Key]:
        return list(self._query(vector, depth, filter, settings).to_arrow()["_rowid"].to_pylist())

    def exact(self, vector: NDArray[Any], depth: int, filter: Filter | None) -> Mapping[Key, float]:
        found = self._query(vector, depth, filter, {}).bypass_vector_index().to_arrow()
        said = found["_distance"].to_numpy().astype(np.float64)
        # LanceDB squares l2, and takes the inner product from 1.
        distances = np.sqrt(said) if self.metric is Metric.L2 else said - (self.metric is Metric.IP)
        return dict(zip(found["_rowid"].to_pylist(), distances.tolist(), strict=True))

    def use(self, filter: Filter | None) -> Use:
        used = re.findall(r"ANNSubIndex: name=(.+?), k=", self._query(self._example, 1, filter, {}).explain_plan())
        if not used:
            return Use(Path.EXACT, "its plan uses no index", "Build the index again.")
        if self._index not in used:
            return Use(Path.OTHER_INDEX, used[0])
        stats = self._table.index_stats(self._index)
        rows = stats.num_indexed_rows + stats.num_unindexed_rows
        return Use(Path.INDEX, self._index, findings=unindexed(stats.num_indexed_rows, rows, "Run table.optimize()."))

    def check(self, settings: Settings) -> None:
        if any(int(value) < 1 for value in settings.values()):
            raise ValueError("each of LanceDB's settings is at least 1")

    def knob(self, settings: Settings) -> Knob:
        probes = Knob("nprobes", int(settings.get("nprobes", 0)), 1, self.partitions, too_low=PROBES)
        is_lossy = not self._method.endswith("FLAT")
        levers = [re_ranking("refine_factor", int(settings.get("refine_factor", 1)))] * is_lossy
        if "HNSW" not in self._method:
            return replace(probes, levers=levers)
        return Knob(
            "ef", int(settings.get("ef", 0)), 1, _WIDEST, levers=[*levers, *[probes.raised()] * (probes.most > 1)]
        )

    @cached_property
    def _example(self) -> NDArray[Any]:
        return np.asarray(next(page.vectors[0] for page in self.read((), True) if page.vectors is not None))

    @cached_property
    def partitions(self) -> int:
        """No description of an index has their number, but a query's own counters do."""
        counters = self._query(self._example, 1, None, {"nprobes": str(_WIDEST)}).analyze_plan()
        counted = re.search(r"partitions_ranked=(\d+),", counters)  # a thousand or more are abbreviated
        return int(counted[1]) if counted else _WIDEST

    def how_to_apply(self, settings: Settings) -> str:
        return "table.search(query)" + "".join(f".{name}({value})" for name, value in settings.items())


def _lists(fields: Any, within: Field = ()) -> Iterator[Field]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _lists(field.type, (*within, field.name))
        elif pa.types.is_list(field.type) or pa.types.is_large_list(field.type):
            yield (*within, field.name)
