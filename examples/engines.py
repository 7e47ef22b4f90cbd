"""FAISS and hnswlib behind the few methods that the test kit calls."""

import os
from pathlib import Path

import faiss
import hnswlib
import numpy as np


class Faiss:
    """Any `index_factory` description that needs no training, such as "Flat" or "HNSW16"."""

    def __init__(self, index):
        self.index = index

    @classmethod
    def build(cls, vectors, description="HNSW16", metric=faiss.METRIC_L2):
        index = faiss.IndexIDMap2(faiss.index_factory(vectors.shape[1], description, metric))
        if description.startswith("HNSW"):
            faiss.ParameterSpace().set_index_parameter(index, "efSearch", 64)
        index.add_with_ids(vectors, np.arange(len(vectors)))
        return cls(index)

    @classmethod
    def load(cls, path):
        return cls(faiss.read_index(path))

    def search(self, query, k, allowed=None):
        selector = None if allowed is None else faiss.IDSelectorBatch(np.flatnonzero(allowed))
        parameters = None if allowed is None else faiss.SearchParameters(sel=selector)
        return self.index.search(query.reshape(1, -1), k, params=parameters)[1][0]

    def insert(self, row, vector):
        self.index.add_with_ids(vector.reshape(1, -1), np.array([row]))

    def delete(self, row):
        self.index.remove_ids(np.array([row]))

    def rows(self):
        return {row: self.index.reconstruct(row) for row in faiss.vector_to_array(self.index.id_map).tolist()}

    def save(self, path):
        faiss.write_index(self.index, path)


class Hnswlib:
    CAPACITY = 10_000

    def __init__(self, index, ef):
        self.index = index
        if ef:  # hnswlib does not save it
            index.set_ef(ef)

    @classmethod
    def build(cls, vectors, seed=0, ef=64):
        index = hnswlib.Index("l2", vectors.shape[1])
        index.init_index(cls.CAPACITY, M=16, ef_construction=64, random_seed=seed)
        if len(vectors):
            index.add_items(vectors, num_threads=1)
        return cls(index, ef)

    @classmethod
    def load(cls, path, dimensions, ef=64):
        index = hnswlib.Index("l2", dimensions)
        index.load_index(path, max_elements=cls.CAPACITY)
        return cls(index, ef)

    def search(self, query, k, allowed=None):
        keep = None if allowed is None else lambda row: bool(allowed[row])
        return self.index.knn_query(query, k, num_threads=1, filter=keep)[0][0]

    def insert(self, row, vector):
        self.index.add_items(vector, row, num_threads=1)

    def delete(self, row):
        self.index.mark_deleted(row)

    def rows(self):
        ids = self.index.get_ids_list()
        return dict(zip(ids, self.index.get_items(ids), strict=True))

    def save(self, path):
        self.index.save_index(path)


class Atomic:
    """Both engines overwrite their file in place. This writes beside it, and renames."""

    def save(self, path):
        temporary = Path(f"{path}.new")
        super().save(str(temporary))
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())  # for power loss, which no kill can test
        temporary.replace(path)


class AtomicFaiss(Atomic, Faiss):
    pass


class AtomicHnswlib(Atomic, Hnswlib):
    pass
