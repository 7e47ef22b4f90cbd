"""LanceDB as a benchmark's target."""

from collections.abc import Callable, Iterable, Sequence
from importlib import metadata
from typing import Any

import pyarrow as pa

from asktwice.model.metric import Metric
from asktwice.stores.address import require
from asktwice.stores.benching import ID, MARK, VECTOR, Batch, Layout, Question, one_of
from asktwice.stores.collection import Collection, Key
from asktwice.stores.collection.bench import CollectionBench
from asktwice.stores.columns import Field
from asktwice.stores.lancedb.filters import translate
from asktwice.stores.lancedb.store import LanceStore
from asktwice.stores.probing import compact
from asktwice.stores.protocol import Settings
from asktwice.stores.scratch import Scratch

_TYPES = {"integer": pa.int64(), "float": pa.float64(), "text": pa.string(), "bool": pa.bool_()}
KINDS = {
    "IVF_FLAT": "IvfFlat",
    "IVF_SQ": "IvfSq",
    "IVF_PQ": "IvfPq",
    "IVF_RQ": "IvfRq",
    "IVF_HNSW_FLAT": "HnswFlat",
    "IVF_HNSW_SQ": "HnswSq",
    "IVF_HNSW_PQ": "HnswPq",
}
_DISTANCES = {Metric.L2: "l2", Metric.COSINE: "cosine", Metric.IP: "dot"}


class LanceBench(CollectionBench):
    engine = "lancedb"
    setting_names = ("nprobes", "refine_factor", "ef")
    rows_a_batch, most_writers = 20_000, 1  # each batch is a fragment
    translate = staticmethod(translate)
    on_lists, nests = ("HAS", "IN", "IS NULL", "IS EMPTY"), True

    def __init__(self, scratch: Scratch) -> None:
        super().__init__(scratch)
        self._database = scratch.client
        self.version = f"LanceDB {metadata.version('lancedb')}"
        automatic = ("num_partitions", "num_sub_vectors", "m", "ef_construction")
        self.build_defaults = {"index": "IVF_PQ", **dict.fromkeys(automatic, "auto")}

    def _config(self, build: Settings, metric: Metric) -> Any:
        given = {name: int(value) for name, value in build.items() if name != "index" and value != "auto"}
        kind = getattr(require("lancedb.index", "lancedb"), KINDS[build["index"]])
        return kind(distance_type=_DISTANCES[metric], **given)

    def check_build(self, build: Settings) -> None:
        known = dir(require("lancedb.index", "lancedb"))  # an old client lacks some
        one_of("index", build["index"], [kind for kind, name in KINDS.items() if name in known])
        super().check_build(build)
        self._config(build, Metric.L2)

    def ignored(self, build: Settings) -> list[str]:
        kind = build["index"]
        return ["m", "ef_construction"] * ("HNSW" not in kind) + ["num_sub_vectors"] * ("PQ" not in kind)

    def why_idle(self, layout: Layout, k: int, name: str, value: str) -> str | None:
        kind = layout.build["index"]
        return f"the index is {kind}" if name == "ef" and "HNSW" not in kind else None

    def _schema(self, layout: Layout) -> Any:
        vector = pa.list_(pa.float32(), layout.dimensions)
        return pa.schema(
            [(ID, pa.int64()), (VECTOR, vector), *_columns(list(layout.fields.values()))], {"made_by": MARK}
        )

    def schema(self, layout: Layout) -> list[str]:
        return [
            f"table {layout.name} ({', '.join(f'{field.name} {field.type}' for field in self._schema(layout))})",
            *(f"{kind} index on {name}" for name, kind in _indexes(layout).items()),
            f"{layout.build['index']} index on {VECTOR}",
        ]

    def statement(self, layout: Layout, question: Question, k: int) -> str:
        lists = [field.key for field in layout.compound if field.is_list]
        return f"the nearest {k}" + (f" where {compact(translate(question.filter, lists))}" if question.filter else "")

    def _table(self, layout: Layout) -> Any:
        return self._database.open_table(layout.name)

    def create(self, layout: Layout) -> None:
        self._database.create_table(layout.name, schema=self._schema(layout))

    def collection(self, layout: Layout) -> Collection:
        return LanceStore(f"lancedb:{self._database.uri}").only(self._database, layout.name)

    def _pages(self, layout: Layout) -> Any:
        return self._table(layout).search().select([ID]).with_row_id(True).limit(None).to_batches()

    def arrived(self, layout: Layout) -> Iterable[Sequence[int]]:
        return (page[ID].to_pylist() for page in self._pages(layout))

    def id_finder(self, layout: Layout) -> Callable[[Key], int]:
        ids: dict[Key, int] = {}
        for page in self._pages(layout):
            ids.update(zip(page["_rowid"].to_pylist(), page[ID].to_pylist(), strict=True))
        return ids.__getitem__

    def write(self, layout: Layout, batch: Batch) -> None:
        columns = {name: [row.get(name) for row in batch.payloads] for name, *_ in layout.fields}
        vectors = pa.FixedSizeListArray.from_arrays(batch.vectors.ravel(), layout.dimensions)
        self._table(layout).add(pa.table({ID: batch.ids, VECTOR: vectors, **columns}, self._schema(layout)))

    def _unindexed(self, layout: Layout) -> list[str]:
        table = self._table(layout)
        whole = [i.columns[0] for i in table.list_indices() if not table.index_stats(i.name).num_unindexed_rows]
        return [name for name in (*_indexes(layout), VECTOR) if name not in whole]

    def index(self, layout: Layout) -> None:
        for name in self._unindexed(layout):
            scalar = getattr(require("lancedb.index", "lancedb"), _indexes(layout).get(name, "BTree"))()
            if layout.recipe:  # each column's config
                config = layout.recipe.get(name, scalar)
            else:
                config = self._config(layout.build, layout.metric) if name == VECTOR else scalar
            self._table(layout).create_index(name, config=config)

    def unbuilt(self, layout: Layout) -> str | None:
        return next((f"{name} is not indexed" for name in self._unindexed(layout)), None)

    def size(self, layout: Layout) -> int | None:
        (index,) = (index for index in self._table(layout).list_indices() if index.columns == [VECTOR])
        return getattr(index, "size_bytes", None)  # an old client does not tell


def _columns(fields: Sequence[Field], depth: int = 0) -> list[tuple[str, Any]]:
    """An object is a struct."""

    def arrow(field: Field) -> Any:
        if len(field.key) > depth + 1:
            return pa.struct(_columns([one for one in fields if one.key[depth] == field.key[depth]], depth + 1))
        return pa.list_(_TYPES[field.kind]) if field.is_list else _TYPES[field.kind]

    return list({field.key[depth]: arrow(field) for field in fields}.items())


def _indexes(layout: Layout) -> dict[str, str]:
    """LanceDB has no index for a list of floats."""
    fields = [field for field in layout.indexed_fields if not (field.is_list and field.kind == "float")]
    return {".".join(field.key): "LabelList" if field.is_list else "BTree" for field in fields}
