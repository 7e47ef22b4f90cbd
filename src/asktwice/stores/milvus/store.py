"""Milvus's collections, aliases and partitions, on Milvus Lite or a server."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from importlib import import_module
from typing import Any

from asktwice.model.errors import ArgumentError, Refusal
from asktwice.model.metric import Metric
from asktwice.stores.collection import Collection, CollectionStore
from asktwice.stores.milvus.client import connect, load, parse_target
from asktwice.stores.milvus.field import Field
from asktwice.stores.passing import Patient, patiently
from asktwice.stores.protocol import Index, Scope, behind

_METRICS = {"L2": Metric.L2, "IP": Metric.IP, "COSINE": Metric.COSINE}
_PARTITIONS_NAMED = 8


class MilvusStore(CollectionStore):
    def __init__(self, target: str) -> None:
        super().__init__(parse_target(target))

    def connect(self) -> AbstractContextManager[Any]:
        return connect(self.address)

    def list_indexes(self, client: Any) -> list[Index]:
        return [index for name in patiently(client.list_collections) for index in _indexes(Patient(client), name)]

    def vector_columns(self, client: Any) -> Iterator[tuple[str, str]]:
        """A server loads no collection that lacks its index, and reads none that is not loaded."""
        for name in () if self.address.host else client.list_collections():
            fields = client.describe_collection(name)["fields"]
            yield from ((name, field["name"]) for field in fields if field["type"].name == "FLOAT_VECTOR")

    def unlisted(self, client: Any, table: str) -> list[Index]:
        client, (given, at, partition) = Patient(client), table.partition("@")
        if (name := _collection_of(client, given)) is None:
            return []
        if at and partition not in (partitions := client.list_partitions(name)):
            listed = ", ".join(partitions[:_PARTITIONS_NAMED])
            raise ArgumentError("index", f"{given} has no partition {partition!r}. It has: {listed}.")
        # By the field, since the next collection behind an alias may call its index otherwise.
        return [replace(index, index=f"{table}/{index.column}", table=table) for index in _indexes(client, name)]

    def collection(self, client: Any, index: Index, scope: Scope) -> Collection:
        """An alias is followed once, so that a swap cannot fall between the two questions."""
        given, _, partition = index.table.partition("@")
        name = _collection_of(Patient(client), given) or given
        if not self.address.host:
            load(client, name)  # into this process
        elif patiently(client.get_load_state, name, partition)["state"].name != "Loaded":
            raise Refusal("not-loaded", "The collection is not loaded, and asktwice only reads.", "Load it first.")
        # On its first search pymilvus runs scipy.sparse without the import lock, and races any thread importing it.
        import_module("scipy.sparse")
        field = Field(client, index, name, partition)
        if name != given:
            field.builds = {behind(given): name}
        return field


def _collection_of(client: Any, name: str) -> str | None:
    """That has this name or this alias."""
    if name in client.list_collections():
        return name
    return client.describe_alias(name)["collection_name"] if name in client.list_aliases()["aliases"] else None


def _indexes(client: Any, collection: str) -> list[Index]:
    return [
        Index(
            index=f"{collection}/{index['index_name']}",
            table=collection,
            access_method=index["index_type"],
            operator=index["metric_type"],
            column=index["field_name"],
            metric=_METRICS.get(index["metric_type"]),
        )
        for index in (client.describe_index(collection, name) for name in client.list_indexes(collection))
        if index.get("metric_type") not in (None, "", "NONE")
    ]
