"""Elasticsearch or OpenSearch as a benchmark's target."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from asktwice.model.errors import ArgumentError
from asktwice.stores.benching import MARK, VECTOR, Batch, Layout, one_of
from asktwice.stores.collection.bench import CollectionBench
from asktwice.stores.elastic.documents import Documents
from asktwice.stores.elastic.fields import fields_of, space_of
from asktwice.stores.elastic.filters import translate
from asktwice.stores.passing import CutOff, or_busy
from asktwice.stores.protocol import Settings
from asktwice.stores.replies import denial
from asktwice.stores.scratch import Scratch
from asktwice.stores.shapes import EVERY_TEST

_TYPES = {"integer": "long", "float": "double", "text": "keyword", "bool": "boolean"}
# The first of each is the default. OpenSearch's own, faiss, needs native libraries that not every build has.
_KINDS = {"elasticsearch": ("int8_hnsw", "hnsw", "int4_hnsw", "bbq_hnsw"), "opensearch": ("lucene", "faiss")}


class ElasticBench(CollectionBench):
    translate = staticmethod(translate)
    # Its != and NOT IN ask that no element matches, where the reference's ask that some element does not.
    on_lists, nests = set(EVERY_TEST) - {"!=", "NOT IN"}, True
    build_ranges = {"m": (2, 512), "ef_construction": (2, 3200), "shards": (1, 1024)}  # noqa: RUF012

    def __init__(self, scratch: Scratch) -> None:
        super().__init__(scratch)
        self._api, self.engine = scratch.client, scratch.address.scheme
        self.version = f"{'Elasticsearch' if self._api.is_elasticsearch else 'OpenSearch'} {self._api.version()}"
        self.setting_names = ("num_candidates" if self._api.is_elasticsearch else "ef_search", "oversample")
        self.build_defaults = {"index": _KINDS[self.engine][0], "m": "16", "ef_construction": "100", "shards": "1"}
        if not self._api.is_elasticsearch:  # whose kinds of index say it
            self.build_defaults |= {"quantization": "none"}
            self.unnamed_at_default = ("quantization",)

    def check_build(self, build: Settings) -> None:
        one_of("index", build["index"], _KINDS[self.engine])
        one_of("quantization", build.get("quantization", "none"), ("none", "scalar"))
        if build["index"] == "faiss" and _is_quantised(build):
            raise ArgumentError("build", "quantization=scalar is the lucene engine's. Give index=lucene.")
        super().check_build(build)

    def ignored(self, build: Settings) -> list[str]:
        return ["quantization"] * (build["index"] == "faiss")

    def why_idle(self, layout: Layout, k: int, name: str, value: str) -> str | None:
        if name == "oversample":
            return None if _is_quantised(layout.build) else "the index is not quantised"
        return f"no search is narrower than k, {k}" if int(value) < k else None

    def _recipe(self, layout: Layout) -> tuple[dict[str, Any], dict[str, Any]]:
        """The vector's mapping, and the index's settings."""
        graph, kind = {name: int(layout.build[name]) for name in ("m", "ef_construction")}, layout.build["index"]
        space = space_of(layout.metric, self._api.is_elasticsearch)
        settings: dict[str, Any] = {"number_of_shards": int(layout.build["shards"]), "number_of_replicas": 0}
        if self._api.is_elasticsearch:
            vector = {"type": "dense_vector", "dims": layout.dimensions, "similarity": space}
            vector["index_options"] = {"type": kind, **graph}
        else:
            encoder = {"encoder": {"name": "sq"}} if _is_quantised(layout.build) else {}
            method = {"name": "hnsw", "engine": kind, "space_type": space, "parameters": {**graph, **encoder}}
            vector, settings["knn"] = {"type": "knn_vector", "dimension": layout.dimensions, "method": method}, True
        return vector, settings

    def _definition(self, layout: Layout) -> dict[str, Any]:
        vector, settings = layout.recipe or self._recipe(layout)
        columns = {".".join(key): {"type": _TYPES[field.kind]} for key, field in layout.fields.items()}
        mappings = {"_meta": {"made_by": MARK}, "properties": {VECTOR: vector, **columns}}
        return {"settings": {"index": settings}, "mappings": mappings}

    def schema(self, layout: Layout) -> list[str]:
        return [f"PUT /{layout.name} {json.dumps(self._definition(layout))}", "a merge to one segment a shard"]

    def create(self, layout: Layout) -> None:
        self._api("PUT", layout.name, body=self._definition(layout))

    def documents(self, layout: Layout) -> Documents:
        (field,) = fields_of(self._api.describe(layout.name)[layout.name])
        return Documents(self._api, field.index(layout.name), None)

    def collection(self, layout: Layout) -> Documents:
        (documents := self.documents(layout)).is_live = True
        return documents

    def arrived(self, layout: Layout) -> Iterable[Sequence[int]]:
        self._api("POST", layout.name, "_refresh")
        return (list(map(int, records.keys)) for records in self.documents(layout).read((), False))

    def write(self, layout: Layout, batch: Batch) -> None:
        rows = zip(batch.ids, batch.vectors.tolist(), batch.payloads, strict=True)
        self._api.write(layout.name, ((row, {VECTOR: vector, **payload}) for row, vector, payload in rows))

    def index(self, layout: Layout) -> None:
        self._api("POST", layout.name, "_refresh")
        while self.unbuilt(layout):
            with suppress(CutOff):  # a merge goes on when its request has timed out
                or_busy(self._api, "POST", layout.name, "_forcemerge", max_num_segments="1")
            self._api("POST", layout.name, "_refresh")

    def unbuilt(self, layout: Layout) -> str | None:
        shards = self._api("GET", layout.name, "_segments")["indices"][layout.name]["shards"].values()
        is_merged = all(copy["num_search_segments"] <= 1 for copies in shards for copy in copies)
        return None if is_merged else "its segments are not merged"

    def size(self, layout: Layout) -> int | None:
        """The graph, and the codes if there are any, or else the vectors."""
        if self._api.is_elasticsearch:
            return self._analysed_size(layout)
        stats = self._api("GET", layout.name, "_stats", "segments", include_segment_file_sizes="true")
        files = stats["_all"]["primaries"]["segments"]["file_sizes"]
        wanted = ("vex", "veq" if self._has_codes(layout) else "vec")  # Lucene's extensions
        if "cfs" in files or not all(extension in files for extension in wanted):
            return None  # a compound file hides its parts, and faiss has files of its own
        return sum(int(files[extension]["size_in_bytes"]) for extension in wanted)

    def _has_codes(self, layout: Layout) -> bool:
        return any(setting.name == "oversample" for setting in self.documents(layout).settings)

    def _analysed_size(self, layout: Layout) -> int | None:
        """Elasticsearch packs a segment into one file, but can tell a field's share of it."""
        try:
            usage = self._api("POST", layout.name, "_disk_usage", run_expensive_tasks="true")
        except Exception as error:
            if denial(error):
                return None
            raise
        uncounted = layout.rows * layout.dimensions * 4 if self._has_codes(layout) else 0
        size = int(usage[layout.name]["fields"][VECTOR]["knn_vectors_in_bytes"]) - uncounted
        return size if size > 0 else None


def _is_quantised(build: Settings) -> bool:
    return build["index"].endswith("_hnsw") or build.get("quantization") == "scalar"
