"""What `advise` tries for a field of Elasticsearch or OpenSearch, and the requests that reindex into it."""

import json
import math
import re
from contextlib import suppress
from itertools import count
from typing import Any
from urllib.parse import quote

from asktwice.model.errors import ArgumentError, Refusal
from asktwice.model.verdict import Finding
from asktwice.stores.advising import Candidate, Migration, Rewrite
from asktwice.stores.benching import Layout
from asktwice.stores.collection.protocol import Collection, Use
from asktwice.stores.collection.workshop import MAY_SCAN, CollectionWorkshop, copy_differs, is_the_target
from asktwice.stores.elastic.bench import ElasticBench
from asktwice.stores.elastic.bodies import Body
from asktwice.stores.elastic.client import Api
from asktwice.stores.elastic.documents import Documents
from asktwice.stores.elastic.fields import mapped
from asktwice.stores.protocol import Settings

Json = dict[str, Any]

_FEWEST_FOR_BBQ = 64  # dimensions
# The engine's own record of an index, which a new one may not or should not be given.
_OF_THE_OLD = re.compile(
    r"index\.(uuid|creation_date|provided_name|version\.|history|resize\.|shrink\.|blocks\.|verified_|"
    r"routing\.allocation\.initial_recovery|remote_store\.)"
)
# These would act on the documents again, or on the new index before it is whole.
_AFTERWARDS = re.compile(r"index\.(default_pipeline|final_pipeline|lifecycle\.)")
_CHECK = Finding(
    "check-the-reindex",
    "Writes are refused from the first step until the new index takes the name, and the last step deletes the old.",
    "Go past _reindex only if its reply lists no failures, and its total is the old index's count.",
)


class ElasticWorkshop(CollectionWorkshop):
    temporary = None
    ladders = {"m": (8, 16, 32, 48), "ef_construction": (50, 100, 200)}  # noqa: RUF012
    target: ElasticBench

    def read_today(self, client: Api, collection: Documents) -> None:
        table, self._field = self.brief.index.table, collection.field
        found = client.describe(table)
        (self._name, self._index), *others = sorted(found.items())
        narrows = self._index["aliases"].get(table, {}).keys() - {"is_write_index", "is_hidden"}
        if others or narrows or self._index.get("data_stream"):
            cause = f"{table} is several indexes, a data stream, or an alias with a filter or routing."
            raise ArgumentError("index", f"{cause} Name one plain index, and any filter with `where=`.")
        source = self._index["mappings"].get("_source", {})
        if source.get("enabled") is False or source.get("excludes") or source.get("includes"):
            message = f"The _source of {self._name} leaves fields out, and a reindex would lose them."
            raise Refusal("cannot-reindex", message, "Compare builds with `asktwice bench`, and load the new yourself.")
        self._mapping, self._settings = json.loads(self._field.definition), self._index["settings"]
        stem = re.sub(r"-v\d+$", "", self._name)
        taken = client.describe(f"{stem}-v*")
        self._new = next(name for at in count(2) if (name := f"{stem}-v{at}") not in taken)
        self._source_version = None
        with suppress(Exception):  # a reader may be allowed neither
            self._source_version = client.version()
            segments = client("GET", self._name, "_stats", "segments")["_all"]["primaries"]["segments"]["count"]
            if segments > int(self._settings["index.number_of_shards"]):
                message = (
                    f"The index has {segments} segments. Each load is merged to one a shard, as the migration leaves "
                    "it. More segments are slower, and may find more or less at the same settings."
                )
                self.findings.append(copy_differs(message, "Have `asktwice check` watch it as it takes writes."))

    def check_scratch(self) -> None:
        there = self.target.scratch.client.describe(self._name).get(self._name)
        if there and there["settings"]["index.uuid"] == self._settings["index.uuid"]:  # under another name
            raise is_the_target()
        if self.version.partition(" ")[2] != self._source_version:
            version = self._source_version or "of a version that this login may not see"
            self.findings.append(copy_differs(f"The candidates were built on {self.version}, and TARGET is {version}."))

    def _recipe(self, mapping: Json) -> tuple[Json, Json]:
        own = {name.removeprefix("index."): value for name, value in self._settings.items()}
        settings = {name: value for name, value in own.items() if name.startswith(("knn.", "number_of_shards"))}
        if not self._field.is_elasticsearch:  # a compound file hides the size of its parts
            settings |= {"knn": True, "compound_format": False, "use_compound_file": False}
        return mapping, settings | {"number_of_replicas": 0}

    def todays_recipe(self) -> Any:
        options = self._mapping.get("index_options") or self._mapping.get("method", {}).get("parameters", {})
        graph = (f"{name}={options[name]}" for name in ("m", "ef_construction") if name in options)
        self.todays_name = " ".join([self._field.method, *graph])
        return None if self._field.method == "none" else self._recipe(self._mapping)

    def first_builds(self) -> list[Settings]:
        graph = {"m": "16", "ef_construction": "100"}
        if self._field.is_elasticsearch:
            kinds = ["hnsw", "int8_hnsw", *["int4_hnsw"] * (self.dimensions % 2 == 0)]
            return [{"index": kind, **graph} for kind in kinds + ["bbq_hnsw"] * (self.dimensions >= _FEWEST_FOR_BBQ)]
        # Not every node has the native libraries of faiss, and one that lacks them dies at the first write.
        engines = ["lucene", *["faiss"] * self._field.method.startswith("faiss")]
        return [{"index": engine, **graph, **codes} for engine in engines for codes in ({}, {"encoder": "sq"})]

    def recipe(self, build: Settings) -> Any:
        graph: Json = {name: int(build[name]) for name in ("m", "ef_construction")}
        if self._field.is_elasticsearch:
            options = {
                "index": True,
                "similarity": self._field.space,
                "index_options": {"type": build["index"], **graph},
            }
            return self._recipe(self._mapping | options)
        graph |= {"encoder": {"name": build["encoder"]}} if "encoder" in build else {}
        space = self._field.space
        method = {"name": "hnsw", "engine": build["index"], "space_type": space, "parameters": graph}
        return self._recipe({"type": "knn_vector", "dimension": self.dimensions, "method": method})

    def open_load(self, layout: Layout) -> tuple[Collection, Use]:
        """Only a point in time is profiled."""
        return self.target.collection(layout), self.target.documents(layout).use(None)

    def scans_under(self, settings: Settings, depth: int) -> bool:
        """A search is expected to visit its width times the logarithm of the rows. If no more match, Lucene scans."""
        shards = int(self._settings["index.number_of_shards"])
        widths = [float(value) * (depth if name == "oversample" else 1) for name, value in settings.items()]
        return self.scans or max(widths, default=0) * math.log(self.copied_rows / shards) >= self.in_scope / shards

    def steps(self, candidate: Candidate, settings: Settings, depth: int) -> Migration:
        inside: Any = "{{filter}}" if self.fields else None
        body = Body.bare(self._field, "{{k}}", inside).asking("{{vector}}")
        sent, tuned = (json.dumps(body.under(own).document) for own in (self.scope.settings, settings))
        rewrites, findings = [Rewrite(sent, tuned)] * (sent != tuned), [MAY_SCAN] * bool(self.fields)
        return Migration(self._reindex(candidate.recipe[0]), rewrites, [_CHECK, *findings])

    def _reindex(self, mapping: Json) -> list[str]:
        old, new, mappings = self._name, self._new, json.loads(json.dumps(self._index["mappings"]))
        (todays,) = (own for name, own, _ in mapped(mappings) if name == self._field.name)
        todays.clear()
        todays.update(mapping)
        kept = {name: value for name, value in self._settings.items() if not _OF_THE_OLD.match(name)}
        kept |= {} if self._field.is_elasticsearch else {"index.knn": "true"}
        later = {name: kept.pop(name) for name in list(kept) if _AFTERWARDS.match(name)}
        aliases = [{"add": {"index": new, "alias": name, **own}} for name, own in self._index["aliases"].items()]
        # The old name goes on working. An alias can take it only in the step that deletes the index.
        swap = [*aliases, {"add": {"index": new, "alias": old}}, {"remove_index": {"index": old}}]
        return [
            _request("PUT", old, "/_settings", {"index.blocks.write": True}),
            _request("POST", old, "/_refresh"),
            _request("PUT", new, "", {"settings": kept, "mappings": mappings}),
            _request("POST", "_reindex", "?refresh=true", {"source": {"index": old}, "dest": {"index": new}}),
            _request("POST", new, "/_forcemerge?max_num_segments=1"),
            _request("POST", new, "/_refresh"),
            *[_request("PUT", new, "/_settings", later)] * bool(later),
            _request("POST", "_aliases", "", {"actions": swap}),
        ]


def _request(method: str, name: str, rest: str, body: Json | None = None) -> str:
    return f"{method} /{quote(name, safe='')}{rest}" + (f" {json.dumps(body)}" if body else "")
