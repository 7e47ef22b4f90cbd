"""Weaviate as a benchmark's target. The collection is ours, so ef is set in its schema, and not through the limit."""

import json
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from asktwice.model.metric import Metric
from asktwice.model.verdict import Finding
from asktwice.stores.benching import MARK, Batch, Layout, Question, Search
from asktwice.stores.collection import Collection, Key
from asktwice.stores.collection.bench import CollectionBench
from asktwice.stores.columns import Field
from asktwice.stores.protocol import Path, Scope, Settings
from asktwice.stores.scratch import Scratch
from asktwice.stores.weaviate.client import Json
from asktwice.stores.weaviate.filters import property_name, translate
from asktwice.stores.weaviate.rows import METRICS
from asktwice.stores.weaviate.search import shards_of
from asktwice.stores.weaviate.store import WeaviateStore

_TYPES = {"integer": "int", "float": "number", "text": "text", "bool": "boolean"}
_DYNAMIC_EF = -1
_POLL_SECONDS = 0.2


class WeaviateBench(CollectionBench):
    engine = "weaviate"
    metrics = (Metric.L2, Metric.COSINE, Metric.IP, Metric.L1)
    setting_names = ("ef",)
    translate = staticmethod(translate)
    on_lists = ("HAS", "IN", "<", "<=", ">", ">=", "CONTAINS", "IS EMPTY")

    def __init__(self, scratch: Scratch) -> None:
        super().__init__(scratch)
        self._client, self.version = scratch.client, f"Weaviate {scratch.client.version}"
        self.build_defaults = {"maxConnections": "32", "efConstruction": "128", "flatSearchCutoff": "40000"}
        self.build_ranges = {"maxConnections": (4, 2047), "efConstruction": (4, 2**31 - 1)}

    def why_idle(self, layout: Layout, k: int, name: str, value: str) -> str | None:
        return "it is below k" if int(value) < k else None

    def _schema(self, layout: Layout) -> Json:
        distance = next(name for name, metric in METRICS.items() if metric is layout.metric)
        properties = [
            {"name": property_name(field.key[0]), "dataType": [_TYPES[field.kind] + "[]" * field.is_list]}
            | {"indexFilterable": field in layout.indexed_fields}
            | ({"tokenization": "field", "indexSearchable": False} if field.kind == "text" else {})
            for field in _fields(layout)
        ]
        build = {name: int(value) for name, value in layout.build.items()}
        return {
            "class": layout.name.capitalize(),
            "vectorizer": "none",
            "vectorIndexConfig": {"distance": distance, "skipDefaultQuantization": True, **build},
            "invertedIndexConfig": {"indexNullState": True},
            "properties": properties,
        }

    def schema(self, layout: Layout) -> list[str]:
        return [f"collection {json.dumps(self._schema(layout))}"]

    def create(self, layout: Layout) -> None:
        self._client.rest("POST", "schema", self._schema(layout) | {"description": MARK})

    def collection(self, layout: Layout) -> Collection:
        store = WeaviateStore(self.name)
        (index,) = store.unlisted(self._client, layout.name.capitalize())
        return store.collection(self._client, index, Scope())

    def id_finder(self, layout: Layout) -> Callable[[Key], int]:
        return lambda key: int(str(key).replace("-", ""), 16)

    def write(self, layout: Layout, batch: Batch) -> None:
        fields = _fields(layout)
        objects = [
            {
                "collection": layout.name.capitalize(),
                "uuid": str(uuid.UUID(int=row)),
                "vector_bytes": vector.astype("<f4").tobytes(),
                "properties": _properties(cells, fields),
            }
            for row, vector, cells in zip(batch.ids, batch.vectors, batch.payloads, strict=True)
        ]
        if errors := self._client.call("BatchObjects", objects=objects).errors:
            raise RuntimeError(errors[0].error)

    def index(self, layout: Layout) -> None:
        while self.unbuilt(layout):
            time.sleep(_POLL_SECONDS)

    def unbuilt(self, layout: Layout) -> str | None:
        queued = sum(shard["vectorQueueLength"] for shard in shards_of(self._client, layout.name.capitalize()))
        return f"{queued:,} vectors wait to be indexed" if queued else None

    @contextmanager
    def searcher(self, layout: Layout, k: int, settings: Settings) -> Iterator[Search]:
        schema = self._client.get(path := f"schema/{layout.name.capitalize()}")
        if schema["vectorIndexConfig"]["ef"] != (ef := int(settings.get("ef", _DYNAMIC_EF))):
            schema["vectorIndexConfig"]["ef"] = ef
            self._client.rest("PUT", path, schema)
        with super().searcher(layout, k, {}) as search:
            yield search

    def scans(self, layout: Layout, questions: Sequence[Question], k: int, settings: Settings) -> list[Finding]:
        collection = self.collection(layout)
        scans = [use for question in questions if (use := collection.use(question.filter)).path is Path.EXACT]
        if not scans:
            return []
        message = f"{len(scans):,} of {len(questions):,} queries are answered by a scan: {scans[0].through}."
        return [Finding("exact-plan", message, "To measure the graph, give `build='flatSearchCutoff=0'`.")]


def _fields(layout: Layout) -> list[Field]:
    """Weaviate keeps the name id for itself, so such a column stays behind unless a predicate needs it."""
    return [field for key, field in layout.fields.items() if key != ("id",) or field in layout.indexed_fields]


def _properties(cells: Mapping[str, Any], fields: Sequence[Field]) -> Json:
    properties: Json = {"non_ref_properties": {}}
    for field in fields:
        if (cell := cells.get(name := field.key[0])) is None or cell == []:
            continue
        if not field.is_list:
            properties["non_ref_properties"][name] = cell
        else:
            values = {"values_bytes": np.array(cell, "<f8").tobytes()} if field.kind == "float" else {"values": cell}
            properties.setdefault(f"{_TYPES[field.kind]}_array_properties", []).append({"prop_name": name, **values})
    return properties
