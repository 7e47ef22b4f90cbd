"""The oracle against the bare matrix product, in alternating rounds: uv run benchmarks/oracle_speed.py"""

import statistics
import time
from collections.abc import Callable

import numpy as np
import pyarrow.parquet as pq
from wordnet import QUERIES, base, embeddings

from asktwice import exact_search

ROUNDS, ROWS_A_PRODUCT = 9, 4000


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def ratio(rows: np.ndarray, queries: np.ndarray, k: int, metric: str) -> float:
    def product() -> None:
        for start in range(0, len(rows), ROWS_A_PRODUCT):
            np.matmul(queries, rows[start : start + ROWS_A_PRODUCT].T)

    exact_search(rows[:ROWS_A_PRODUCT], queries, k, metric)  # compiles
    return statistics.median(
        seconds(lambda: exact_search(rows, queries, k, metric)) / seconds(product) for _ in range(ROUNDS)
    )


noise = np.random.default_rng(0).standard_normal((102_000, 384), np.float32)
for label, rows, queries, k, metric in (
    ("Gaussian", noise[2000:], noise[:2000], 10, "l2"),
    ("Gaussian", noise[2000:], noise[:2000], 100, "l2"),
    ("Gaussian shifted by 10⁶", noise[2000:] + 1e6, noise[:2000] + 1e6, 10, "l2"),
    ("MiniLM embeddings of WordNet", embeddings(base()), embeddings(pq.read_table(QUERIES)), 10, "cosine"),
):
    print(f"| {label}, `{metric}` | {k} | {ratio(rows, queries, k, metric):.1f} |", flush=True)
