"""Milvus as a benchmark's target."""

import re
import time
from importlib import metadata
from typing import Any

from asktwice.filters import Unsupported
from asktwice.stores.address import require
from asktwice.stores.benching import ID, MARK, VECTOR, Batch, Layout, one_of
from asktwice.stores.collection import Collection
from asktwice.stores.collection.bench import CollectionBench
from asktwice.stores.columns import Field
from asktwice.stores.milvus.client import load
from asktwice.stores.milvus.filters import translate
from asktwice.stores.milvus.store import MilvusStore
from asktwice.stores.protocol import Settings
from asktwice.stores.scratch import Scratch

_TYPES = {"integer": "INT64", "float": "DOUBLE", "text": "VARCHAR", "bool": "BOOL"}
_PARAMETERS = {"HNSW": ("M", "efConstruction"), "IVF_FLAT": ("nlist",), "IVF_SQ8": ("nlist",), "FLAT": ()}
_LONGEST_TEXT, _LONGEST_LIST = 65_535, 4096
_POLL_SECONDS = 0.5


class MilvusBench(CollectionBench):
    engine = "milvus"
    setting_names = ("ef", "nprobe")
    translate = staticmethod(translate)
    on_lists, nests = ("HAS",), True

    def __init__(self, scratch: Scratch) -> None:
        super().__init__(scratch)
        self._client = scratch.client
        self.build_defaults = {"index": "HNSW", "M": "16", "efConstruction": "200", "nlist": "128"}
        if scratch.address.host:
            self.version = f"Milvus {self._client.get_server_version()}"
        else:
            self.version, self.most_writers = f"Milvus Lite {metadata.version('milvus-lite')}", 1

    def check_build(self, build: Settings) -> None:
        one_of("index", build["index"], _PARAMETERS)
        super().check_build(build)

    def ignored(self, build: Settings) -> list[str]:
        return [name for name in build if name not in ("index", *_PARAMETERS.get(build["index"], ()))]

    def why_idle(self, layout: Layout, k: int, name: str, value: str) -> str | None:
        kind = layout.build["index"]
        return None if kind.startswith("HNSW" if name == "ef" else "IVF") else f"the index is {kind}"

    def _vector_index(self, layout: Layout) -> dict[str, Any]:
        kind = layout.build["index"]
        parameters = {name: int(layout.build[name]) for name in _PARAMETERS[kind]}
        return {"index_type": kind, "metric_type": layout.metric.upper(), "params": parameters}

    def _indexed(self, layout: Layout) -> list[str]:
        """Milvus Lite cannot index an array. JSON is left unindexed on a server too."""
        arrays = [field.key[0] for field in layout.compound if not (field.is_nested or self.embedded)]
        return [*layout.indexed, *arrays]

    def schema(self, layout: Layout) -> list[str]:
        if odd := [name for name in _columns(layout) if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)]:
            raise Unsupported(f"Milvus cannot name a field {odd[0]!r}")
        columns = "".join(f", {name} {_type(field)}" for name, field in _columns(layout).items())
        return [
            f"collection {layout.name} ({ID} INT64, {VECTOR} FLOAT_VECTOR({layout.dimensions}){columns})",
            *(f"INVERTED index on {name}" for name in self._indexed(layout)),
            f"index on {VECTOR} {self._vector_index(layout)}",
        ]

    def create(self, layout: Layout) -> None:
        types = require("pymilvus", "milvus").DataType
        schema = self._client.create_schema()
        schema.add_field(ID, types.INT64, is_primary=True)
        schema.add_field(VECTOR, types.FLOAT_VECTOR, dim=layout.dimensions)
        for name, field in _columns(layout).items():
            about = {"max_length": _LONGEST_TEXT} if field.kind == "text" and not field.is_nested else {}
            if _type(field) == "ARRAY":
                about |= {"element_type": types[_TYPES[field.kind]], "max_capacity": _LONGEST_LIST}
            schema.add_field(name, types[_type(field)], nullable=True, **about)
        indexes = self._client.prepare_index_params()
        indexes.add_index(VECTOR, **self._vector_index(layout))
        for name in self._indexed(layout):
            indexes.add_index(name, index_type="INVERTED")
        self._client.create_collection(layout.name, schema=schema, index_params=indexes, properties={"made_by": MARK})

    def collection(self, layout: Layout) -> Collection:
        load(self._client, layout.name)
        return MilvusStore(self.name).only(self._client, layout.name)

    def write(self, layout: Layout, batch: Batch) -> None:
        rows = zip(batch.ids, batch.vectors, batch.payloads, strict=True)
        self._client.upsert(layout.name, [{ID: row, VECTOR: vector, **payload} for row, vector, payload in rows])

    def index(self, layout: Layout) -> None:
        self._client.flush(layout.name)
        while self.unbuilt(layout) and self._client.describe_index(layout.name, VECTOR)["state"] != "Failed":
            time.sleep(_POLL_SECONDS)
        self._client.release_collection(layout.name)  # loading again attaches the index to every segment
        load(self._client, layout.name)

    def unbuilt(self, layout: Layout) -> str | None:
        status = self._client.describe_index(layout.name, VECTOR)
        return None if status["state"] == "Finished" and not status["pending_index_rows"] else "its index is pending"


def _columns(layout: Layout) -> dict[str, Field]:
    return {key[0]: field for key, field in layout.fields.items()}


def _type(field: Field) -> str:
    return "JSON" if field.is_nested else "ARRAY" if field.is_list else _TYPES[field.kind]
