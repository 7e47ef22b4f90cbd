"""Exact searches, each in a process of its own, so that threads and memory are not shared between them."""

import ctypes
import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

ROWS_A_PRODUCT, QUERIES_A_PRODUCT = 2000, 2000


def ours(base: np.ndarray, queries: np.ndarray, k: int, metric: str) -> np.ndarray:
    import asktwice

    return asktwice.exact_search(base, queries, k, metric).ids


# Under cosine the others are handed unit vectors, and so are spared a step that ours takes.
def faiss_knn(base: np.ndarray, queries: np.ndarray, k: int, metric: str) -> np.ndarray:
    import faiss

    if metric == "hamming":
        return faiss.knn_hamming(queries, base, k)[1]
    return faiss.knn(queries, base, k, faiss.METRIC_L2 if metric == "l2" else faiss.METRIC_INNER_PRODUCT)[1]


def faiss_flat(base: np.ndarray, queries: np.ndarray, k: int, metric: str) -> np.ndarray:
    import faiss

    if metric == "hamming":
        index = faiss.IndexBinaryFlat(8 * base.shape[1])
    else:
        index = (faiss.IndexFlatL2 if metric == "l2" else faiss.IndexFlatIP)(base.shape[1])
    index.add(base)
    return index.search(queries, k)[1]


def scikit_learn(base: np.ndarray, queries: np.ndarray, k: int, metric: str) -> np.ndarray:
    from sklearn.neighbors import NearestNeighbors

    # Euclidean is its fast path, and orders unit vectors as cosine does.
    return NearestNeighbors(n_neighbors=k, algorithm="brute").fit(base).kneighbors(queries, return_distance=False)


def product(base: np.ndarray, queries: np.ndarray, k: int, metric: str) -> None:
    """float32, into one buffer, with nothing selected."""
    scores = np.empty(QUERIES_A_PRODUCT * ROWS_A_PRODUCT, np.float32)
    for first in range(0, len(queries), QUERIES_A_PRODUCT):
        for start in range(0, len(base), ROWS_A_PRODUCT):
            left, right = queries[first : first + QUERIES_A_PRODUCT], base[start : start + ROWS_A_PRODUCT]
            np.matmul(left, right.T, out=scores[: len(left) * len(right)].reshape(len(left), -1))


SEARCHES: dict[str, Callable[..., np.ndarray | None]] = {
    "asktwice": ours,
    "faiss.knn": faiss_knn,
    "FAISS flat": faiss_flat,
    "scikit-learn": scikit_learn,
    "product": product,
}


@dataclass(frozen=True)
class Run:
    seconds: float
    mebibytes: float  # at the peak, above the process at rest with its libraries and the vectors loaded
    ids: np.ndarray | None


class Contender:
    """Reads base.npy and queries.npy in a folder."""

    def __init__(self, name: str, folder: Path, metric: str) -> None:
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._process.submit(_prepare, name, folder, metric).result()

    def run(self, queries: int, k: int, threads: int) -> Run:
        time.sleep(0.1)  # the last contender's threads spin for a while
        return self._process.submit(_run, queries, k, threads).result()

    def close(self) -> None:
        self._process.shutdown()


_held: dict = {}


def _resident(field: str) -> float:
    return int(Path("/proc/self/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def _prepare(name: str, folder: Path, metric: str) -> None:
    base, queries, search = np.load(folder / "base.npy"), np.load(folder / "queries.npy"), SEARCHES[name]
    for k in (1, 500):  # imports, and compiles
        search(base[:3000], queries[:40], k, metric)
    ctypes.CDLL(None).malloc_trim(0)
    _held.update(base=base, queries=queries, search=search, metric=metric, at_rest=_resident("VmRSS"))


def _run(queries: int, k: int, threads: int) -> Run:
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    with threadpool_limits(threads):
        started = time.perf_counter()
        ids = _held["search"](_held["base"], _held["queries"][:queries], k, _held["metric"])
        seconds = time.perf_counter() - started
    return Run(seconds, _resident("VmHWM") - _held["at_rest"], ids)
