"""One float vector field of a Milvus collection, or of one of its partitions."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asktwice.filters import Filter
from asktwice.filters.tree import And, Compare, In
from asktwice.model.errors import Refusal
from asktwice.model.verdict import Finding
from asktwice.stores.collection import Collection, Key, Records
from asktwice.stores.collection.protocol import ROWS_A_PAGE, Use, unindexed
from asktwice.stores.experiments import Knob
from asktwice.stores.milvus.effort import Effort
from asktwice.stores.milvus.filters import translate
from asktwice.stores.passing import Patient, patiently
from asktwice.stores.protocol import Index, Path, Setting, Settings

_STATUS = ("field_name", "index_name", "total_rows", "indexed_rows", "pending_index_rows", "state")
_PLACES_SEARCHED = 8
_FEWEST_SCANNED = 100  # a small graph leads to a few of its rows from anywhere
_FLUSH = "Flush, and wait for the index."


class Field(Collection):
    def __init__(self, client: Any, index: Index, name: str, partition: str) -> None:
        self._client, self._search = Patient(client), client.search
        self._name, self._field, self._method = name, index.column, index.access_method
        self._partition, self._within = partition, {"partition_names": [partition]} if partition else {}
        self._index, self._metric_type = next(iter(self._client.list_indexes(name, index.column)), ""), index.operator
        fields = self._client.describe_collection(self._name)["fields"]
        own = next(field for field in fields if field["name"] == self._field)
        kind, self._nullable = own["type"].name, own.get("nullable", False)
        if index.metric is None or kind != "FLOAT_VECTOR":
            message = f"asktwice reads only FLOAT_VECTOR fields of Milvus, and this is {kind} under {index.operator}."
            raise Refusal("unsupported-type", message, "Export the vectors and results, and use `asktwice score`.")
        self.metric = index.metric
        self._key = next(field["name"] for field in fields if field.get("is_primary"))
        version = self._client.get_server_version()
        self._is_lite = version.startswith("milvus_lite")
        self._zeros_are_null = self._nullable and self._is_lite
        self._zeros: set[Key] = set()
        built = {name: value for name, value in self._describe().items() if name not in _STATUS}
        self.definition = json.dumps(built, sort_keys=True)
        self._effort = Effort(self._method, built | (built.get("params") or {}), version)
        self.settings = [Setting(name, "unset", "engine default") for name in self._effort.names]

    def _describe(self) -> dict[str, Any]:
        return dict(self._client.describe_index(self._name, self._index)) if self._index else {}

    def count(self, filter: Filter | None = None) -> int:
        """With no filter it counts null vectors too, since only reading them all could tell them apart."""
        if filter and self._nullable:
            return sum(len(page.keys) for page in self._read((), True, filter))
        if self._is_lite and self._partition and not filter:  # its count(*) would be the whole collection's
            return int(self._client.get_partition_stats(self._name, self._partition)["row_count"])
        (counted,) = self._client.query(self._name, translate(filter) if filter else "", ["count(*)"], **self._within)
        return int(counted["count(*)"])

    def _records(self, rows: Sequence[Any], with_vectors: bool) -> Records:
        if self._zeros_are_null:
            self._zeros.update(row[self._key] for row in rows if not any(row[self._field] or ()))
        if with_vectors:
            rows = [row for row in rows if row[self._field] is not None and row[self._key] not in self._zeros]
        vectors = np.array([row[self._field] for row in rows], np.float32) if with_vectors else None
        return Records([row[self._key] for row in rows], vectors, rows)

    def read(self, fields: Sequence[str], with_vectors: bool) -> Iterator[Records]:
        return self._read(fields, with_vectors or self._nullable, None)

    def whole(self) -> Iterator[Records]:
        for records in self.read(["*"], True):
            fields = [{n: v for n, v in (row or {}).items() if n != self._field} for row in records.payloads or ()]
            yield Records(records.keys, records.vectors, fields)

    def _read(self, fields: Sequence[str], with_vectors: bool, filter: Filter | None) -> Iterator[Records]:
        wanted = list(dict.fromkeys([self._key, *fields, *([self._field] if with_vectors else [])]))
        rest: str | None = translate(filter) if filter else ""
        while rest is not None:
            pages = self._client.query_iterator(
                self._name, ROWS_A_PAGE, filter=rest, output_fields=wanted, **self._within
            )
            rest = None
            with closing(pages):
                while rest is None and (rows := patiently(pages.next)):
                    yield self._records(rows, with_vectors)
                    # pymilvus pastes a page's last key unescaped into its next filter, so we resume by ourselves.
                    if isinstance(last := rows[-1][self._key], str) and set(last) & set('"\\\n\r'):
                        after = Compare((self._key,), ">", last)
                        rest = translate(And((filter, after)) if filter else after)

    def findings_of_rows(self) -> Sequence[Finding]:
        message = (
            f"{len(self._zeros):,} rows have a null vector, and are nobody's neighbour. Milvus Lite keeps them as "
            "zeros, and each one that a search returns counts as a miss."
        )
        return [Finding("null-vectors", message, "Embed them, delete them, or filter them out.")] * bool(self._zeros)

    def get(self, keys: Sequence[Key], fields: Sequence[str]) -> Records:
        named = translate(In((self._key,), tuple(keys)))  # the client's own get() escapes no key
        rows = self._client.query(self._name, named, [*fields, self._field], **self._within) if keys else []
        return self._records(rows, True)

    def search(self, vector: NDArray[Any], depth: int, filter: Filter | None, settings: Settings) -> Sequence[Key]:
        return self._nearest(vector, depth, filter, self._effort.parameters(settings, depth))

    def _nearest(self, vector: NDArray[Any], depth: int, filter: Filter | None, parameters: Any) -> list[Key]:
        (hits,) = self._search(
            self._name,
            [vector],
            translate(filter) if filter else "",
            depth,
            anns_field=self._field,
            search_params={"metric_type": self._metric_type, "params": parameters},
            **self._within,
        )
        return [hit[self._key] for hit in hits]

    def use(self, filter: Filter | None) -> Use:
        if self._method in ("FLAT", "BRUTE_FORCE"):
            return Use(Path.EXACT, f"its index is {self._method}", "Measure again if it is given another index.")
        indexed, rows = self._indexed
        if self._is_lite and rows and not indexed:
            return Use(Path.EXACT, "even the narrowest search reads every row, as it does before a flush", _FLUSH)
        # Milvus counts a segment that is too small to index as indexed, so its word is no proof.
        return Use(Path.UNKNOWN, "Milvus does not say", findings=unindexed(indexed, rows, _FLUSH))

    @cached_property
    def _indexed(self) -> tuple[int, int]:
        """How many rows of how many. A server leaves out growing segments, but has no count for one partition."""
        rows = self.count()
        if self._is_lite:
            return rows - self._scanned_by_lite(rows), rows
        return rows if self._partition else self._describe()["indexed_rows"], rows

    def _scanned_by_lite(self, rows: int) -> int:
        """Lite calls every row indexed. But only a scanned row comes back from the narrowest search, wherever it is."""
        places = next((page.vectors for page in self.read((), True) if page.vectors is not None and page.keys), ())
        always: set[Key] | None = None
        for place in places[:: max(len(places) // _PLACES_SEARCHED, 1)]:
            for vector in (place, -place):
                found = set(patiently(self._nearest, vector, rows, None, {self._effort.names[0]: 1}))
                always = found if always is None else always & found
                if len(always) < _FEWEST_SCANNED:
                    return 0
        return len(always or ())

    def check(self, settings: Settings) -> None:
        self._effort.check(settings)

    def knob(self, settings: Settings) -> Knob | None:
        return self._effort.knob(settings)

    def how_to_apply(self, settings: Settings) -> str:
        return f"client.search(..., search_params={json.dumps({'params': self._effort.parameters(settings)})})"
