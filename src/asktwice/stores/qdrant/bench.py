"""Qdrant as a benchmark's target. Payload indexes come before the rows, since the graph is built around them."""

import json
import re
import time
from contextlib import closing
from importlib import metadata
from typing import Any

from asktwice.model.errors import ArgumentError
from asktwice.model.metric import Metric
from asktwice.stores.address import require
from asktwice.stores.benching import MARK, Batch, BenchTarget, Layout, one_of
from asktwice.stores.collection import Collection
from asktwice.stores.collection.bench import CollectionBench
from asktwice.stores.protocol import Settings
from asktwice.stores.qdrant import client as clients
from asktwice.stores.qdrant.filters import path, translate
from asktwice.stores.qdrant.store import QdrantStore
from asktwice.stores.scratch import Folders, Scratch
from asktwice.stores.shapes import EVERY_TEST

_DISTANCES = {Metric.COSINE: "Cosine", Metric.L2: "Euclid", Metric.IP: "Dot", Metric.L1: "Manhattan"}
INDEX_TYPES = {"integer": "integer", "float": "float", "text": "keyword", "bool": "bool"}
QUANTIZATIONS: dict[str, Any] = {
    "none": None,
    "scalar": {"scalar": {"type": "int8"}},
    "binary": {"binary": {}},
    "product": {"product": {"compression": "x16"}},
}
_INDEX_FROM_KB = 1  # so that every segment gets a graph
_POLL_SECONDS = 0.5


def bench_of(scratch: Scratch) -> BenchTarget:
    if scratch.address.scheme == clients.EDGE:
        return _Edge(scratch.enter_context(Folders(str(scratch.address))))
    return _Client(scratch)


class _Qdrant(CollectionBench):
    engine = "qdrant"
    metrics = tuple(_DISTANCES)
    setting_names = ("hnsw_ef", "oversampling", "rescore")
    unnamed_at_default = ("quantization",)
    translate = staticmethod(translate)
    on_lists, has_as_equals, nests = EVERY_TEST, True, True

    def __init__(self, scratch: Scratch) -> None:
        super().__init__(scratch)
        self.build_defaults = {"m": "16", "ef_construct": "100", "full_scan_threshold": "10000", "quantization": "none"}

    def check_build(self, build: Settings) -> None:
        one_of("quantization", build["quantization"], QUANTIZATIONS)
        super().check_build(build)

    def check_settings(self, settings: Settings) -> None:
        super().check_settings({name: value for name, value in settings.items() if name == "hnsw_ef"})
        if (rescore := settings.get("rescore", "true")) not in ("true", "false"):
            raise ArgumentError("set", f"rescore cannot be {rescore!r}. Give true or false.")
        if not re.fullmatch(r"[1-9][0-9]*(\.[0-9]+)?", times := settings.get("oversampling", "1")):
            raise ArgumentError("set", f"oversampling cannot be {times!r}. Give a number, from 1.")

    def why_idle(self, layout: Layout, k: int, name: str, value: str) -> str | None:
        return "the vectors are not quantised" if name != "hnsw_ef" and not _quantization(layout) else None

    def schema(self, layout: Layout) -> list[str]:
        return [
            f"collection {layout.name} {json.dumps(_config(layout))}",
            *(f"payload index {field} {kind}" for field, kind in _payload_indexes(layout)),
        ]


def _config(layout: Layout) -> dict[str, Any]:
    """As a server takes it. So is a recipe."""
    if layout.recipe:
        return dict(layout.recipe)
    graph = {name: int(value) for name, value in layout.build.items() if name != "quantization"}
    config = {"vectors": {"size": layout.dimensions, "distance": _DISTANCES[layout.metric]}, "hnsw_config": graph}
    return config | ({"quantization_config": own} if (own := QUANTIZATIONS[layout.build["quantization"]]) else {})


def _quantization(layout: Layout) -> Any:
    return _config(layout).get("quantization_config")


def _payload_indexes(layout: Layout) -> list[tuple[str, str]]:
    return [(path(field.key), INDEX_TYPES[field.kind]) for field in layout.indexed_fields]


def _waiting(info: Any, layout: Layout) -> str | None:
    waiting = layout.rows - (info.indexed_vectors_count or 0)
    # A last segment of under _INDEX_FROM_KB is never indexed.
    graph = _config(layout)["hnsw_config"]
    has_graph = graph["m"] or graph.get("payload_m")
    pending = has_graph and waiting * layout.dimensions * 4 > _INDEX_FROM_KB * 1024 * info.segments_count
    return f"{waiting:,} vectors are not indexed" if pending else None


class _Edge(_Qdrant):
    """Each layout is a shard in a folder of its own."""

    most_writers = 1

    def __init__(self, scratch: Folders) -> None:
        super().__init__(scratch)
        self._edge, self._folders, self._folder = require("qdrant_edge", "qdrant"), scratch, scratch.folder
        self.version = f"Qdrant Edge {metadata.version('qdrant-edge-py')}"
        self._shards: dict[str, Any] = {}

    def _shard(self, layout: Layout) -> Any:
        """Made on first use, so that a run which was killed just after marking its folder can go on."""
        if layout.name not in self._shards:
            edge, folder = self._edge, self._folder / layout.name
            if not (folder / "segments").exists():  # its file takes any setting as JSON, which its classes do not
                config = _config(layout)
                config |= {"vectors": {"": config["vectors"]}, "optimizers": {"indexing_threshold": _INDEX_FROM_KB}}
                (folder / "edge_config.json").write_text(json.dumps(config))
            shard = edge.EdgeShard.load(str(folder))
            self._shards[layout.name] = self.scratch.enter_context(closing(shard))
            for field, kind in _payload_indexes(layout):
                if field not in shard.info().payload_schema:
                    shard.update(
                        edge.UpdateOperation.create_field_index(field, getattr(edge.PayloadSchemaType, kind.title()))
                    )
        return self._shards[layout.name]

    def create(self, layout: Layout) -> None:
        self._folders.create(layout.name)
        self._shard(layout)

    def collection(self, layout: Layout) -> Collection:
        return QdrantStore(f"{clients.EDGE}:{self._folder / layout.name}").only(self._shard(layout), layout.name)

    def write(self, layout: Layout, batch: Batch) -> None:
        points = map(self._edge.Point, batch.ids, batch.vectors.tolist(), batch.payloads)
        self._shard(layout).update(self._edge.UpdateOperation.upsert_points(list(points)))

    def index(self, layout: Layout) -> None:
        self._shard(layout).optimize()
        self._shard(layout).flush()

    def unbuilt(self, layout: Layout) -> str | None:
        return _waiting(self._shard(layout).info(), layout)

    def size(self, layout: Layout) -> int | None:
        """A built segment's files are no longer than their content, unlike the log's and an open segment's."""
        segments = self._folder / layout.name / "segments"

        def bytes_in(pattern: str) -> int:
            return sum(file.stat().st_size for file in segments.glob(f"*/{pattern}"))

        whole, codes = bytes_in("vector_storage/matrix.dat"), bytes_in("vector_storage/quantized.data")
        width = 2 if _config(layout)["vectors"].get("datatype") == "float16" else 4
        if whole < layout.rows * layout.dimensions * width or (_quantization(layout) and not codes):
            return None  # some rows are in an open segment, or in files that we do not know
        searched = codes + bytes_in("vector_storage/quantized.meta.json") if codes else whole
        return bytes_in("vector_index/*") + searched

    def drop(self, layout: Layout) -> None:
        if shard := self._shards.pop(layout.name, None):
            shard.close()
        super().drop(layout)


class _Client(_Qdrant):
    def __init__(self, scratch: Scratch) -> None:
        super().__init__(scratch)
        self._client, self._models = scratch.client, require("qdrant_client.models", "qdrant")
        self.version = f"Qdrant local mode {metadata.version('qdrant-client')}"
        if scratch.address.host:
            self.version = f"Qdrant {self._client.info().version}"
        else:
            self.most_writers = 1

    def check_build(self, build: Settings) -> None:
        super().check_build(build)
        if self.embedded and build["quantization"] != "none":
            raise ArgumentError("build", "Qdrant's local mode does not quantise. Use qdrant-edge: or a server.")

    def ignored(self, build: Settings) -> list[str]:
        """Local mode has no index."""
        return list(build) if self.embedded else []

    def create(self, layout: Layout) -> None:
        config = self._models.CreateCollection(**_config(layout))  # the client turns only a model into gRPC
        self._client.create_collection(
            layout.name,
            config.vectors,
            hnsw_config=config.hnsw_config,
            optimizers_config=self._models.OptimizersConfigDiff(indexing_threshold=_INDEX_FROM_KB),
            quantization_config=config.quantization_config,
            metadata={"made_by": MARK},
        )
        for field, kind in () if self.embedded else _payload_indexes(layout):
            self._client.create_payload_index(layout.name, field, kind)

    def collection(self, layout: Layout) -> Collection:
        return QdrantStore(self.name).only(self._client, layout.name)

    def write(self, layout: Layout, batch: Batch) -> None:
        points = self._models.Batch(ids=batch.ids, vectors=batch.vectors.tolist(), payloads=batch.payloads)
        self._client.upsert(layout.name, points)

    def index(self, layout: Layout) -> None:
        while self.unbuilt(layout) and self._client.get_collection(layout.name).status in ("yellow", "green"):
            time.sleep(_POLL_SECONDS)

    def unbuilt(self, layout: Layout) -> str | None:
        return None if self.embedded else _waiting(self._client.get_collection(layout.name), layout)
