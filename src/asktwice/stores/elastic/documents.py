"""One vector field of the indexes that a name stands for, read and searched at one point in time."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asktwice.filters import Filter
from asktwice.model.errors import Refusal
from asktwice.model.metric import Metric
from asktwice.model.vectors import Ids
from asktwice.stores.collection import Collection, Key, Records
from asktwice.stores.collection.keys import ids_of
from asktwice.stores.collection.protocol import Use, scanned
from asktwice.stores.elastic.bodies import MOST_K, Body, in_nested
from asktwice.stores.elastic.client import KEEP_ALIVE, OUR_MARK, Api
from asktwice.stores.elastic.fields import UNSET, fields_of, mapped, space_of
from asktwice.stores.elastic.filters import Query, combine, translate
from asktwice.stores.elastic.reading import Reader, without
from asktwice.stores.experiments import RE_RANKING, Knob, re_ranking
from asktwice.stores.passing import patiently
from asktwice.stores.protocol import Index, Path, Settings

_MOST_OVERSAMPLE = 100
# Elasticsearch's exact scores, in OpenSearch's terms.
_SCRIPTS = {
    Metric.L2: "double d = l2norm(params.query_value, params.field); return 1 / (1 + d * d);",
    Metric.COSINE: "Math.max(0, (1 + cosineSimilarity(params.query_value, params.field)) / 2)",
    Metric.IP: "double d = dotProduct(params.query_value, params.field); return d < 0 ? 1 / (1 - d) : 1 + d;",
    Metric.HAMMING: "1.0 / (1 + hamming(params.query_value, params.field))",
}


class Documents(Collection):
    has_snapshot = True
    is_live = False  # it is searched as an application does, with no point in time
    for_starved_filters = "Give each large group its own index."

    def __init__(self, api: Api, index: Index, metric: Metric | None) -> None:
        self._api, self._table, self.is_elasticsearch = api, index.table, api.is_elasticsearch
        indexes = api.describe(index.table)
        fields = [field for one in indexes.values() for field in fields_of(one) if field.name == index.column]
        if len({(field.metric, field.dimensions, field.element, field.nested) for field in fields}) != 1:
            message = f"The indexes of {index.table} do not agree on the size, type and metric of {index.column}."
            raise Refusal("indexes-differ", message, "Measure each by its own name.")
        self.field = field = max(fields, key=lambda field: len(field.settings))
        if not (known := field.metric or metric):
            message = f"The mapping does not give a metric that the oracle knows: it says {field.space}."
            raise Refusal("unknown-metric", message, "Name it with `metric=`.")
        self.metric, self.settings, self.has_parts = known, field.settings, field.nested is not None
        self.definition = " ".join(sorted({field.definition for field in fields}))
        self.builds = {index.table: ",".join(sorted(one["settings"]["index.uuid"] for one in indexes.values()))}
        # Sequence numbers start again in another index, and after a restore.
        self._histories = {
            name: (one["settings"]["index.uuid"], one["settings"].get("index.history.uuid"), len(indexes))
            for name, one in indexes.items()
        }
        self.key_name = "_id" if len(indexes) == 1 else "_index/_id"
        self._mappings = {name: own for one in indexes.values() for name, own, _ in mapped(one["mappings"])}
        self._window = min(int(one["settings"].get("index.max_result_window", MOST_K)) for one in indexes.values())
        self._having = in_nested(field, {"exists": {"field": field.name}})
        aliased = {json.dumps(one["aliases"].get(index.table, {}).get("filter")) for one in indexes.values()}
        self.alias_filters = [own for own in map(json.loads, aliased) if own and len(aliased) == 1]
        aliases = (alias for one in indexes.values() for alias in one["aliases"].items())
        self.a_filtered_alias = next((name for name, own in aliases if "filter" in own), None)
        self._reader = Reader(self._ask, field, self._having, self._window)
        if not self.is_elasticsearch:
            self.for_pending_settings = "Lucene before OpenSearch 3 ignores the index's: send it with each search."

    @cached_property
    def _point(self) -> str:
        return self._api.point_in_time(self._table)

    def _ask(self, body: Query) -> Any:
        body = {"_source": False, "track_total_hits": False, "stats": [OUR_MARK], **body}
        if self.is_live:
            return self._api("POST", self._table, "_search", body=body)
        reply = self._api("POST", "_search", body=body | {"pit": {"id": self._point, "keep_alive": KEEP_ALIVE}})
        self._point = reply.get("pit_id", self._point)
        return reply

    def _key(self, hit: Any) -> str:
        return str(hit["_id"] if self.key_name == "_id" else f"{hit['_index']}/{hit['_id']}")

    def _query(self, *filters: Query) -> Query:
        return combine("and", [self._having, *filters])

    def translated(self, filter: Filter | None) -> list[Query]:
        return [translate(filter, self._mappings)] if filter else []

    def count(self, filter: Filter | None = None) -> int:
        return self.count_matches(self.translated(filter))

    def count_matches(self, filters: Sequence[Query]) -> int:
        asked = {"query": self._query(*filters), "size": 0, "track_total_hits": True}
        return int(patiently(self._ask, asked)["hits"]["total"]["value"])

    def matches(self, filters: Sequence[Query], among: Sequence[Key] | None = None) -> Iterator[Key]:
        queries = [self._query(*filters)] if among is None else [self._query(*filters, of) for of in self._of(among)]
        return (key for query in queries for records in self._read(query, (), False) for key in records.keys)

    def read(self, fields: Sequence[str], with_vectors: bool) -> Iterator[Records]:
        return self._read(self._query(), fields, with_vectors)

    def stamped(self, fields: Sequence[str]) -> Iterator[tuple[Records, Ids]]:
        for hits in self._reader.pages(self._query(), fields, False, seq_no_primary_term=True):
            versions = [
                (self._histories[hit["_index"]], hit["_id"], hit["_seq_no"], hit["_primary_term"]) for hit in hits
            ]
            yield self._records(hits, fields, False), ids_of(list(map(repr, versions)))

    def whole(self) -> Iterator[Records]:
        path = self.field.name.split(".")
        for hits in self._reader.pages(self._query(), ["*"], True):
            yield replace(self._records(hits, (), True), payloads=[without(hit["_source"], path) for hit in hits])

    def get(self, keys: Sequence[Key], fields: Sequence[str]) -> Records:
        pages, wanted = (
            [page for of in self._of(keys) for page in self._reader.pages(self._query(of), fields, True)],
            set(keys),
        )
        return self._records([hit for page in pages for hit in page if self._key(hit) in wanted], fields, True)

    def _of(self, keys: Sequence[Key]) -> list[Query]:
        ids = sorted({str(key) if self.key_name == "_id" else str(key).partition("/")[2] for key in keys})
        return [{"ids": {"values": ids[at : at + self._window]}} for at in range(0, len(ids), self._window)]

    def _read(self, query: Query, fields: Sequence[str], with_vectors: bool) -> Iterator[Records]:
        return (self._records(hits, fields, with_vectors) for hits in self._reader.pages(query, fields, with_vectors))

    def _records(self, hits: list[Any], fields: Sequence[str], with_vectors: bool) -> Records:
        keys = list(map(self._key, hits))
        payloads = [{"_id": hit["_id"], **hit["_source"]} for hit in hits] if fields else None
        if not (with_vectors and hits):
            return Records(keys, None, payloads)
        if not self.has_parts:
            return Records(keys, np.array([self.field.decode(hit["held"][0]) for hit in hits]), payloads)
        parts = [np.array([self.field.decode(vector) for vector in hit["held"]]) for hit in hits]
        return Records(keys, np.array([own[0] for own in parts]), payloads, parts)

    def bare(self, depth: object, filter: Filter | None) -> Body:
        return Body.bare(self.field, depth, next(iter(self.translated(filter)), None))

    def send(self, body: Body, vector: NDArray[Any]) -> list[Key]:
        return list(map(self._key, self._ask(body.asking(self.field.encode(vector)).document)["hits"]["hits"]))

    def search(self, vector: NDArray[Any], depth: int, filter: Filter | None, settings: Settings) -> Sequence[Key]:
        return self.send(self.bare(depth, filter).under(settings), vector)

    def exact(self, vector: NDArray[Any], depth: int, filter: Filter | None) -> Mapping[Key, float]:
        field = replace(self.field, space=space_of(self.metric, False))
        params = {"field": field.name, "query_value": field.encode(vector), "space_type": field.space}
        script = {"source": _SCRIPTS[self.metric]} if self.is_elasticsearch else {"source": "knn_score", "lang": "knn"}

        def scored(query: Query) -> Query:
            return {"script_score": {"query": query, "script": script | {"params": params}}}

        filters = self.translated(filter)
        if field.nested:
            query = {"bool": {"filter": filters, "must": in_nested(field, scored({"exists": {"field": field.name}}))}}
        else:
            query = scored(self._query(*filters))
        hits = self._ask({"size": depth, "query": query})["hits"]["hits"]
        return {self._key(hit): field.distance_of(hit["_score"]) for hit in hits}

    def use(self, filter: Filter | None) -> Use:
        self.translated(filter)
        method, names = self.field.method, [setting.name for setting in self.settings]
        if not names:
            why = "the field has no index" if method == "none" else f"its index is {method}"
            return Use(Path.EXACT, why, "To measure what the application makes of it, name that with `search=`.")
        if names == ["oversample"]:
            return Use(Path.INDEX, f"a scan of {method}")
        if filter or not self.is_elasticsearch or self.is_live:
            return self.use_under_a_filter()
        return self._as_profiled()

    def use_under_a_filter(self) -> Use:
        return Use(Path.UNKNOWN, f"{self.field.method}, or a scan where few rows match")

    def _as_profiled(self) -> Use:
        """A segment with few rows is scanned, and by its quantised vectors, so even that is not exact."""
        (first, *_), size = self._reader.with_vectors({"query": self._having, "size": 1}, ()), min(10, self._window)
        body = self.bare(size, None).asking(self.field.encode(self.field.decode(first["held"][0])))
        shards = patiently(self._ask, body.document | {"profile": True})["profile"]["shards"]
        compared = sum(knn.get("vector_operations_count", 0) for one in shards for knn in one["dfs"].get("knn", ()))
        if self.has_parts or compared < self.count():
            return Use(Path.INDEX, self.field.method)
        why = "its segments are so small that every vector is compared"
        return Use(Path.UNKNOWN, "a scan of small segments", findings=(scanned(why, "Measure again when it grows."),))

    def check(self, settings: Settings) -> None:
        for name, value in settings.items():
            most = _MOST_OVERSAMPLE if name == "oversample" else MOST_K
            if not 1 <= (float(value) if name == "oversample" else int(value)) <= most:
                raise ValueError(f"{name} goes from 1 to {most:,}")

    def knob(self, settings: Settings) -> Knob | None:
        values = {setting.name: settings.get(setting.name, setting.value) for setting in self.settings}
        now = {name: 0 if value == UNSET else float(value) for name, value in values.items()}
        if not now or self.field.method == "model":
            return None
        if (name := next(iter(now))) == "oversample":
            return Knob(name, int(now[name]), 1, _MOST_OVERSAMPLE, too_low=RE_RANKING)
        longer = re_ranking("oversample", now.get("oversample", 1))
        longer = longer._replace(steps=[step for step in longer.steps if float(step["oversample"]) <= _MOST_OVERSAMPLE])
        return Knob(name, int(now[name]), 1, MOST_K, True, levers=[longer] * bool("oversample" in now and longer.steps))

    def how_to_apply(self, settings: Settings) -> str:
        return json.dumps(self.bare("{{k}}", None).asking("{{vector}}").under(settings).document)
