"""What filters, a head start and awkward data do to the oracle's time: uv run benchmarks/oracle_work.py

Each case takes turns with the plain search of wordnet, for 1,000 queries at the same k.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import wordnet

from asktwice import exact_search
from asktwice.exact.search import search_within

ROUNDS, QUERIES = 7, 1000

base = wordnet.embeddings(wordnet.base())
queries = wordnet.embeddings(pq.read_table(wordnet.QUERIES))[:QUERIES]
random = np.random.default_rng(0)


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def compare(label: str, work: Callable[[], object], k: int = 10) -> None:
    plain = partial(exact_search, base, queries, k, "cosine")
    work(), plain()  # compiles
    print(f"| {label} | {statistics.median(seconds(work) / seconds(plain) for _ in range(ROUNDS)):.2f} |", flush=True)


for label, shape in (("one filter", len(base)), ("a filter for each query", (QUERIES, len(base)))):
    for share in (0.1, 0.01, 0.001, 0.0001):
        mask = random.random(shape, np.float32) < share
        compare(f"{label}, keeping {share:.2%}", partial(exact_search, base, queries, 10, "cosine", mask=mask))
for tenants in (10, 100, 1000):
    mask = random.integers(tenants, size=(QUERIES, 1)) == random.integers(tenants, size=len(base))
    compare(f"one of {tenants:,} tenants for each query", partial(exact_search, base, queries, 10, "cosine", mask=mask))
for k in (10, 100):
    edges = exact_search(base, queries, k, "cosine").distances[:, -1]
    compare(f"the best head start, k = {k}", partial(search_within, base, queries, k, "cosine", None, edges), k)
for label, apart in (("bytes", 10), ("float32 too", 10_000)):
    far = [side + random.choice(np.float32([-apart, apart]), (len(side), 1)) / 20 for side in (base, queries)]
    compare(f"two far clusters, which defeat {label}", partial(exact_search, *far, 10, "l2"))
compare("zero queries under ip, which tie every row", partial(exact_search, base, 0 * queries, 10, "ip"))
