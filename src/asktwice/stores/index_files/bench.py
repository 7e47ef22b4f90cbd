"""FAISS and hnswlib as a benchmark's targets. Rows gather in a file, and the index is built from it in one go."""

import re
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap

from asktwice.files.atomic import atomic_write
from asktwice.filters import Filter, Unsupported
from asktwice.model.errors import ArgumentError
from asktwice.model.metric import Metric
from asktwice.stores.address import cause_of, require
from asktwice.stores.benching import Batch, Layout
from asktwice.stores.collection import Collection
from asktwice.stores.collection.bench import CollectionBench
from asktwice.stores.index_files.faiss import FaissStore
from asktwice.stores.index_files.hnswlib import HnswlibStore
from asktwice.stores.protocol import Scope, Settings
from asktwice.stores.scratch import Folders

_MOST_TRAINING_ROWS = 200_000
# What an index_factory string must hold for each setting to exist.
_FAISS_OWNERS = {"nprobe": "IVF|IMI", "efSearch": "HNSW", "k_factor": r"RFlat|Refine|PQ\d+\+", "search_L": "NSG"}


def training_step(rows: int) -> int:
    return -(-rows // _MOST_TRAINING_ROWS)


class _File(CollectionBench):
    most_writers = 1
    store: type[FaissStore | HnswlibStore]

    def __init__(self, scratch: Folders) -> None:
        super().__init__(scratch)
        self.engine, self._folders, self._folder = scratch.address.scheme, scratch, scratch.folder
        self._library = require(self.engine, self.engine)
        package = metadata.packages_distributions()[self.engine][0]
        self.version = f"{package} {metadata.version(package)}"
        self._opened: dict[str, Collection] = {}

    @abstractmethod
    def save(self, layout: Layout, vectors: Any, path: Path) -> None: ...

    def translate(self, filter: Filter) -> Any:
        raise Unsupported("an index file holds no fields")

    def schema(self, layout: Layout) -> list[str]:
        return [f"{layout.name}/index, built with {dict(layout.build)}"]

    def create(self, layout: Layout) -> None:
        self._folders.create(layout.name)

    def _array(self, layout: Layout, name: str) -> Any:
        path = self._folder / layout.name / f"{name}.npy"
        dtype, shape = (np.float32, (layout.rows, layout.dimensions)) if name == "vectors" else (bool, (layout.rows,))
        return open_memmap(path, "r+" if path.exists() else "w+", dtype, shape)

    def arrived(self, layout: Layout) -> Iterable[Sequence[int]]:
        return [np.flatnonzero(self._array(layout, "arrived")).tolist()]

    def write(self, layout: Layout, batch: Batch) -> None:
        self._array(layout, "vectors")[batch.ids] = batch.vectors
        self._array(layout, "arrived")[batch.ids] = True

    def index(self, layout: Layout) -> None:
        with atomic_write(self._folder / layout.name / "index") as path:
            self.save(layout, self._array(layout, "vectors"), path)

    def unbuilt(self, layout: Layout) -> str | None:
        return None if (self._folder / layout.name / "index").exists() else "its index file is not written"

    def size(self, layout: Layout) -> int:
        return (self._folder / layout.name / "index").stat().st_size

    def collection(self, layout: Layout) -> Collection:
        if layout.name not in self._opened:
            self._opened.clear()  # a sweep holds one index in memory at a time
            folder = self._folder / layout.name
            store = self.store(f"{self.engine}:{folder / 'index'}")
            with store.connect() as index:
                scope = Scope(metric=layout.metric, base=str(folder / "vectors.npy"))
                self._opened[layout.name] = store.collection(index, store.list_indexes(index)[0], scope)
        return self._opened[layout.name]


class FaissBench(_File):
    store = FaissStore
    build_defaults: Settings = {"index": "HNSW16"}  # noqa: RUF012
    setting_names = tuple(_FAISS_OWNERS)

    def check_build(self, build: Settings) -> None:
        """The string is checked by `schema`, which knows the dimensions."""

    def _empty(self, layout: Layout) -> Any:
        recipe = ("L2norm," if layout.metric is Metric.COSINE else "") + layout.build["index"]
        metric = self._library.METRIC_L2 if layout.metric is Metric.L2 else self._library.METRIC_INNER_PRODUCT
        try:
            return self._library.index_factory(layout.dimensions, recipe, metric)
        except RuntimeError as error:
            cause = cause_of(error).rpartition(": ")[2]
            raise ArgumentError("build", f"{cause}. Give an index_factory string, such as index=IVF256,Flat.") from None

    def schema(self, layout: Layout) -> list[str]:
        index = self._empty(layout)
        inverted = self._library.try_extract_index_ivf(index)
        if inverted is not None and inverted.nlist > layout.rows:
            raise ArgumentError("build", f"{layout.rows:,} rows cannot train {inverted.nlist:,} lists. Ask for fewer.")
        return super().schema(layout)

    def why_idle(self, layout: Layout, k: int, name: str, value: str) -> str | None:
        recipe = layout.build["index"]
        return None if re.search(_FAISS_OWNERS[name], recipe) else f"the index is {recipe}"

    def save(self, layout: Layout, vectors: Any, path: Path) -> None:
        index = layout.recipe() if layout.recipe else self._empty(layout)
        if not index.is_trained:
            index.train(vectors[:: training_step(len(vectors))])
        if hasattr(index, "id_map"):
            index.add_with_ids(vectors, np.arange(len(vectors)))
        else:
            index.add(vectors)
        self._library.write_index(index, str(path))


class HnswlibBench(_File):
    store = HnswlibStore
    build_defaults: Settings = {"M": "16", "ef_construction": "200"}  # noqa: RUF012
    setting_names = ("ef",)

    def save(self, layout: Layout, vectors: Any, path: Path) -> None:
        index = self._library.Index(str(layout.metric), layout.dimensions)
        index.init_index(layout.rows, **{name: int(value) for name, value in layout.build.items()})
        index.add_items(vectors)
        index.save_index(str(path))
