"""A file written by faiss.write_index or write_index_binary."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asktwice.files.memory import InMemory
from asktwice.filters import Filter
from asktwice.model.errors import InputError, Refusal
from asktwice.model.metric import Metric
from asktwice.model.vectors import Ids
from asktwice.stores.address import require
from asktwice.stores.collection import Collection, Key
from asktwice.stores.collection.protocol import Use
from asktwice.stores.experiments import PROBES, RE_RANKING, Knob, re_ranking
from asktwice.stores.index_files.file import FileIndex, FileStore
from asktwice.stores.protocol import Index, Path, Scope, Setting, Settings

_METRICS = {0: Metric.IP, 1: Metric.L2, 2: Metric.L1}
_FLAT = ("IndexFlat", "IndexFlatL2", "IndexFlatIP", "IndexBinaryFlat")
_WHOLE = (
    *_FLAT,
    "IndexHNSWFlat",
    "IndexIVFFlat",
    "IndexNSGFlat",
    "IndexRefineFlat",
    "IndexBinaryHNSW",
    "IndexBinaryIVF",
)
_WIDEST = 4096


class FaissStore(FileStore):
    def __init__(self, target: str) -> None:
        super().__init__(target, "faiss")

    @contextmanager
    def connect(self) -> Iterator[Any]:
        faiss = require("faiss", "faiss")
        self.require_file()
        try:
            with self.path.open("rb") as file:
                read = faiss.read_index_binary if file.read(2) == b"IB" else faiss.read_index
            index = read(str(self.path))
        except (RuntimeError, OSError, MemoryError):
            raise InputError(f"{self.path} is not a whole FAISS index. Give a file from faiss.write_index.") from None
        yield index

    def list_indexes(self, client: Any) -> list[Index]:
        metric, name = _metric(client), self.path.name
        method = ",".join(type(layer).__name__.removeprefix("Index") for layer in _layers(client))
        return [
            Index(index=name, table=name, access_method=method, operator=metric or "other", column="", metric=metric)
        ]

    def collection(self, client: Any, index: Index, scope: Scope) -> Collection:
        if index.metric is None:
            raise Refusal("unknown-metric", "The oracle does not know this index's metric.", "Use `asktwice score`.")
        return _Faiss(client, index.metric, index.access_method, scope.base)


def _is_binary(index: Any) -> bool:
    return type(index).__name__.startswith("IndexBinary")


def _metric(index: Any) -> Metric | None:
    if _is_binary(index):
        return Metric.HAMMING
    chains = (layer.chain for layer in _layers(index) if hasattr(layer, "chain"))
    downcast = require("faiss", "faiss").downcast_VectorTransform
    normalises = any(type(downcast(chain.at(0))).__name__ == "NormalizationTransform" for chain in chains)
    return Metric.COSINE if normalises else _METRICS.get(index.metric_type)


def _layers(index: Any) -> list[Any]:
    """From the outermost wrapper in to the index that searches."""
    faiss = require("faiss", "faiss")
    downcast = faiss.downcast_IndexBinary if _is_binary(index) else faiss.downcast_index
    inner = getattr(index, "base_index", None) or getattr(index, "index", None)
    return [index, *(_layers(downcast(inner)) if inner is not None else ())]


class _Faiss(FileIndex):
    def __init__(self, index: Any, metric: Metric, method: str, base: str | InMemory | None) -> None:
        self._faiss = faiss = require("faiss", "faiss")
        self._index, self.metric, self.dimensions = index, metric, index.d
        layers = _layers(index)
        self._core = core = layers[-1]
        self._holder = layers[1] if hasattr(index, "id_map") else index
        self.labels = places = self._listed_ids()
        if mapping := next((layer for layer in layers if hasattr(layer, "id_map")), None):
            self.labels = faiss.vector_to_array(mapping.id_map)
            if not np.array_equal(places, np.arange(len(self.labels))):
                raise Refusal(
                    "ids-shifted",
                    "remove_ids has closed the gaps in this IDMap, while the inverted file inside it kept its "
                    "numbers. Searches now return other rows' ids, so the application gets wrong rows.",
                    "Build it again from the original vectors without IDMap: an IVF index takes add_with_ids and "
                    "remove_ids itself.",
                )
        self._held_ids = self.labels if self._holder is index else places
        refining = next((layer for layer in layers if hasattr(layer, "k_factor")), None)
        owners = {"nprobe": core, "efSearch": getattr(core, "hnsw", None), "k_factor": refining}
        owners["search_L"] = getattr(core, "nsg", None)
        self._owners = {name: owner for name, owner in owners.items() if hasattr(owner, name)}
        self._saved = {name: getattr(owner, name) for name, owner in self._owners.items()}
        self.settings = [Setting(name, f"{value:g}", "the file") for name, value in self._saved.items()]
        shape = {"nlist": getattr(core, "nlist", None), "code_size": getattr(core, "code_size", None)}
        shape["M"] = core.hnsw.nb_neighbors(1) if hasattr(core, "hnsw") else None
        self.definition = " ".join([method, metric, *(f"{name}={n}" for name, n in shape.items() if n)])
        if hasattr(core, "invlists"):
            core.set_direct_map_type(faiss.DirectMap.Hashtable)
        # FAISS 1.16 crashes, or gives other vectors, when a fast-scan inverted file is asked to reconstruct.
        self._reconstructs = refining is not None or not isinstance(core, faiss.IndexIVFFastScan)
        self.lossy = None if type(self._holder).__name__ in _WHOLE else f"the codes of {method}"
        self.take_vectors_from(base)

    def _listed_ids(self) -> Ids:
        """An inverted file keeps its own ids, which need not count from 0."""
        lists = getattr(self._core, "invlists", None)
        if lists is None:
            return np.arange(self._index.ntotal)
        sizes = {number: lists.list_size(number) for number in range(lists.nlist)}
        parts = [self._faiss.rev_swig_ptr(lists.get_ids(number), size).copy() for number, size in sizes.items() if size]
        return np.sort(np.concatenate([np.empty(0, np.int64), *parts]))

    def stored(self, places: Ids) -> NDArray[Any] | None:
        if not self._reconstructs:
            return None
        try:
            if self.metric.on_bits:
                return self._as_indexed(
                    np.stack([self._holder.reconstruct(row) for row in self._held_ids[places].tolist()])
                )
            return np.asarray(self._holder.reconstruct_batch(self._held_ids[places]))
        except RuntimeError:
            return None

    def search(self, vector: NDArray[Any], depth: int, filter: Filter | None, settings: Settings) -> Sequence[Key]:
        for name, owner in self._owners.items():
            setattr(owner, name, type(self._saved[name])(settings.get(name, self._saved[name])))
        asked = np.packbits(vector) if self.metric.on_bits else vector
        depth = min(depth, max(self._index.ntotal, 1))  # FAISS pads to it
        return [label for label in self._index.search(asked[None], depth)[1][0].tolist() if label != -1]

    def use(self, filter: Filter | None) -> Use:
        if type(self._core).__name__ in _FLAT and self._holder is self._core:
            return Use(
                Path.EXACT,
                "it is a flat index",
                "Its own searches are exact. To measure what an application makes of them, name that with `search=`.",
            )
        return Use(Path.INDEX, type(self._core).__name__, findings=self.findings)

    def check(self, settings: Settings) -> None:
        if any(type(self._saved[name])(value) < 1 for name, value in settings.items()):
            raise ValueError("each of FAISS's settings is at least 1")

    def knob(self, settings: Settings) -> Knob | None:
        name = next(iter(self._saved), None)
        if name is None:
            return None
        current = int(float(settings.get(name, self._saved[name])))
        if name == "k_factor":
            return Knob(name, current, 1, _WIDEST, too_low=RE_RANKING)
        shortlist = settings.get("k_factor", self._saved.get("k_factor"))
        levers = [re_ranking("k_factor", float(shortlist))] if shortlist else []
        if name == "nprobe":
            return Knob(name, current, 1, self._core.nlist, too_low=PROBES, levers=levers)
        return Knob(name, current, 1, _WIDEST, levers=levers)

    def how_to_apply(self, settings: Settings) -> str:
        spelt = ",".join(f"{'k_factor_rf' if name == 'k_factor' else name}={value}" for name, value in settings.items())
        return f'faiss.ParameterSpace().set_index_parameters(index, "{spelt}")'
