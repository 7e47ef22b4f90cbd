"""Chroma, embedded or over HTTP."""

import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asktwice.filters import Filter
from asktwice.model.metric import Metric
from asktwice.stores.chroma.client import connect, parse_target
from asktwice.stores.chroma.filters import translate
from asktwice.stores.collection import Collection, CollectionStore, Key, Records
from asktwice.stores.collection.protocol import ROWS_A_PAGE, Use
from asktwice.stores.experiments import Knob
from asktwice.stores.passing import Patient
from asktwice.stores.protocol import Index, Path, Scope, Setting, Settings

_WIDEST = 4096
_BUILT_WITH = ("space", "max_neighbors", "ef_construction")
# What Chroma 1.x reports of every collection that 0.x made, however it was built; and 0.x's name for each.
_DEFAULTS = {"space": "l2", "max_neighbors": 16, "ef_construction": 100, "ef_search": 100}
_IN_METADATA = {"space": "space", "max_neighbors": "M", "ef_construction": "construction_ef", "ef_search": "search_ef"}


class ChromaStore(CollectionStore):
    def __init__(self, target: str) -> None:
        super().__init__(parse_target(target))

    def connect(self) -> AbstractContextManager[Any]:
        return connect(self.address)

    def list_indexes(self, client: Any) -> list[Index]:
        def describe(collection: Any) -> Index:
            method, config = _configuration(collection)
            name, metric = collection.name, Metric(_as_built(collection).get("space", "l2"))
            # A baseline is held to its operator, so that stays as the configuration has it.
            space = config.get("space", "l2")
            return Index(
                index=name, table=name, access_method=method, operator=space, column="embedding", metric=metric
            )

        return [describe(collection) for collection in Patient(client).list_collections()]

    def collection(self, client: Any, index: Index, scope: Scope) -> Collection:
        return _Embeddings(Patient(client).get_collection(index.table, embedding_function=None))


def _configuration(collection: Any) -> tuple[str, dict[str, Any]]:
    config = collection.configuration_json
    method = "spann" if config.get("spann") else "hnsw"
    return method, config.get(method) or {}


def _may_be_untrue(config: dict[str, Any]) -> bool:
    return config.items() >= _DEFAULTS.items()


def _as_built(collection: Any) -> dict[str, Any]:
    config, metadata = _configuration(collection)[1], collection.metadata or {}
    if not _may_be_untrue(config):
        return config
    return config | {name: metadata.get(f"hnsw:{old}", config[name]) for name, old in _IN_METADATA.items()}


def _space_by_distance(collection: Any, claimed: str) -> str:
    """Metadata can be overwritten, but a distance is computed by the index itself."""
    first = collection.get(limit=1, include=["embeddings"])["embeddings"]
    if not len(first):
        return claimed
    query = 2 * first[0] + 1  # of a length that tells cosine from ip, even among unit vectors
    found = collection.query(query[None], n_results=10, include=["embeddings", "distances"])
    rows, distances = np.reshape(found["embeddings"][0], (-1, len(query))), found["distances"][0]
    lengths = (np.linalg.norm(rows, axis=1) * np.linalg.norm(query)).clip(1e-300)
    spaces = {"l2": ((rows - query) ** 2).sum(axis=1), "ip": 1 - rows @ query, "cosine": 1 - rows @ query / lengths}
    return next((name for name in (claimed, *spaces) if np.allclose(spaces[name], distances, 1e-3, 1e-4)), claimed)


class _Embeddings(Collection):
    """Chroma takes no search setting with a query, and we never write one.

    Its graph search is as wide as the larger of ef_search and the number of results, so asking for more
    results and keeping the first is the same as raising ef_search. Nothing can lower it.
    """

    for_pending_settings = "Restart Chroma, which reads the setting only when it loads the collection."

    def __init__(self, collection: Any) -> None:
        self._collection, self._query = Patient(collection), collection.query
        (method, reported), config = _configuration(collection), _as_built(collection)
        if _may_be_untrue(reported):
            config["space"] = _space_by_distance(self._collection, config["space"])
        self.metric = Metric(config.get("space", "l2"))
        self.definition = " ".join([method, *(f"{name}={config[name]}" for name in _BUILT_WITH if name in config)])
        self._width = config.get("ef_search") if method == "hnsw" else None
        self.settings = [Setting("ef_search", str(self._width), "the collection")] if self._width else []

    def count(self, filter: Filter | None = None) -> int:
        if filter is None:
            return int(self._collection.count())
        return sum(len(page["ids"]) for page in self._pages(where=translate(filter), include=[]))

    def _pages(self, **asked: Any) -> Iterator[Any]:
        offset = 0
        while (page := self._collection.get(limit=ROWS_A_PAGE, offset=offset, **asked))["ids"]:
            offset += len(page["ids"])
            yield page

    def read(self, fields: Sequence[str], with_vectors: bool) -> Iterator[Records]:
        return map(_records, self._pages(include=_included(fields, with_vectors)))

    def whole(self) -> Iterator[Records]:
        for page in self._pages(include=["metadatas", "embeddings", "documents"]):
            both = zip(page["documents"], page["metadatas"], strict=True)
            fields = [({} if text is None else {"document": text}) | (own or {}) for text, own in both]
            yield _records(page | {"metadatas": fields})

    def get(self, keys: Sequence[Key], fields: Sequence[str]) -> Records:
        return _records(self._collection.get(ids=list(keys), include=_included(fields, True)))

    def cells(self, keys: Sequence[Key], column: str) -> list[object]:
        """A row's text is its document, which is no part of its metadata."""
        if column.strip("#") not in ("document", "documents"):
            return super().cells(keys, column)
        page = self._collection.get(ids=list(keys), include=["documents"])
        return list(map(dict(zip(page["ids"], page["documents"], strict=True)).get, keys))

    def search(self, vector: NDArray[Any], depth: int, filter: Filter | None, settings: Settings) -> Sequence[Key]:
        wanted = max(depth, int(settings.get("ef_search", 0)))
        found = self._query(vector[None], n_results=wanted, where=filter and translate(filter), include=[])
        return list(found["ids"][0][:depth])

    def use(self, filter: Filter | None) -> Use:
        return Use(Path.UNKNOWN, "Chroma does not say")

    def check(self, settings: Settings) -> None:
        if int(settings.get("ef_search", self._width or 0)) < (self._width or 0):
            raise ValueError(f"Chroma cannot search below the collection's ef_search of {self._width} for one query")

    def knob(self, settings: Settings) -> Knob | None:
        if not self._width:
            return None
        return Knob("ef_search", int(settings.get("ef_search", self._width)), self._width, max(_WIDEST, self._width))

    def how_to_apply(self, settings: Settings) -> str:
        config = json.dumps({"hnsw": {name: int(value) for name, value in settings.items()}})
        return f"collection.modify(configuration={config})  # takes effect once Chroma restarts"


def _included(fields: Sequence[str], with_vectors: bool) -> list[str]:
    return [*(["metadatas"] if fields else []), *(["embeddings"] if with_vectors else [])]


def _records(page: Any) -> Records:
    vectors = page.get("embeddings")
    return Records(page["ids"], None if vectors is None else np.asarray(vectors, np.float32), page.get("metadatas"))
