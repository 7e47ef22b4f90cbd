"""The oracle beside FAISS, scikit-learn and the bare product: uv run --group benchmarks benchmarks/oracle_speed.py

The contenders take turns, round after round. Each line gives our median time, and each other's time as a
multiple of ours in the same round. All of it takes about half an hour; the options pick a part.
Memory and agreement are listed in the contenders' order, ours first. To hold all of them to AVX2, set
FAISS_SIMD_LEVEL=AVX2 NUMBA_CPU_NAME=znver3 NUMBA_CPU_FEATURES=+avx,+avx2,+fma.
"""

import argparse
import os
import statistics
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import wordnet
from contenders import SEARCHES, Contender, Run

from asktwice.exact.processor import byte_products, target

SETS = ("wordnet", "128", "768", "1536", "shifted", "bits")
# Unless told otherwise, a Gaussian set has no more rows and no more values than wordnet.
ROWS, VALUES = 100_000, 38_400_000
CHECKED_QUERIES = 100


def vectors(name: str, rows: int | None, count: int) -> tuple[np.ndarray, np.ndarray, str]:
    random = np.random.default_rng(0)
    if name == "wordnet":
        sides = wordnet.embeddings(wordnet.base())[:rows], wordnet.embeddings(pq.read_table(wordnet.QUERIES))
        base, queries = (side / np.linalg.norm(side, axis=1, keepdims=True) for side in sides)
        return base, np.resize(queries, (count, base.shape[1])), "cosine"  # its 2,000 queries, repeated
    if name == "bits":
        packed = random.integers(0, 256, (count + (rows or ROWS), 1024 // 8), np.uint8)
        return packed[count:], packed[:count], "hamming"
    dimensions, shift = (128, 100) if name == "shifted" else (int(name), 0)
    noise = random.standard_normal((count + (rows or min(ROWS, VALUES // dimensions)), dimensions), np.float32)
    return noise[count:] + shift, noise[:count] + shift, "l2"


def true_distances(base: np.ndarray, queries: np.ndarray, metric: str) -> np.ndarray:
    """By the textbook formulas in float64, with no code of any contender."""
    if metric == "hamming":
        return np.array([np.bitwise_count(base ^ query).sum(axis=1) for query in queries])
    from scipy.spatial.distance import cdist

    return cdist(queries.astype(np.float64), base.astype(np.float64), "euclidean" if metric == "l2" else metric)


def agreement(ids: np.ndarray, table: np.ndarray) -> float:
    """The share of places that hold a row at the true distance for that place. Tied rows may swap."""
    found = np.take_along_axis(table[: len(ids)], ids[: len(table)], axis=1)
    return float(np.isclose(found, np.sort(table[: len(ids)])[:, : ids.shape[1]], rtol=1e-12, atol=1e-14).mean())


def line(runs: dict[str, list[Run]], table: np.ndarray) -> list[str]:
    ours = runs["asktwice"]
    ratios = {
        name: statistics.median(run.seconds / our.seconds for run, our in zip(theirs, ours, strict=True))
        for name, theirs in runs.items()
    }
    return [
        f"{statistics.median(run.seconds for run in ours):.2f}",
        *(f"{ratios[name]:.1f}" if name in runs else "" for name in list(SEARCHES)[1:]),
        " / ".join(f"{max(run.mebibytes for run in some):.0f}" for some in runs.values()),
        " / ".join(f"{agreement(some[0].ids, table):.4g}" for some in runs.values() if some[0].ids is not None),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=SETS, help="wordnet, shifted, bits, or Gaussian dimensions")
    parser.add_argument("--queries", nargs="+", type=int, default=[100, 1000, 10_000])
    parser.add_argument("-k", nargs="+", type=int, default=[10, 100])
    parser.add_argument("--threads", nargs="+", type=int, default=sorted({1, len(os.sched_getaffinity(0))}))
    parser.add_argument("--rows", type=int)
    parser.add_argument("--rounds", type=int, help="by default 5, and 1 for over 1,000 queries")
    options = parser.parse_args()
    if "wordnet" in options.sets:
        wordnet.require_set()

    # Left to itself, FAISS's OpenBLAS takes a processor newer than it is for one without AVX, which would flatter us.
    if form := byte_products():
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX" if form.bits == 512 else "Haswell"
    print(f"Processor: {target()[0]}, {form}. OpenBLAS kernels: {os.environ.get('OPENBLAS_CORETYPE', 'its own')}.\n")
    heads = ["data", "rows", "queries", "k", "threads", "our seconds", *list(SEARCHES)[1:], "peak MiB", "agreement"]
    print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for name in options.sets:
        base, queries, metric = vectors(name, options.rows, max(options.queries))
        table = true_distances(base, queries[:CHECKED_QUERIES], metric)
        with tempfile.TemporaryDirectory() as folder:
            np.save(Path(folder, "base.npy"), base)
            np.save(Path(folder, "queries.npy"), queries)
            names = list(SEARCHES)[: 3 if metric == "hamming" else None]
            Contender("asktwice", Path(folder), metric).close()  # compiles, in a process that is not measured
            contenders = {who: Contender(who, Path(folder), metric) for who in names}
        for case in product(options.queries, options.k, options.threads):
            runs: dict[str, list[Run]] = {who: [] for who in names}
            for _ in range(options.rounds or (5 if case[0] <= 1000 else 1)):
                for who, contender in contenders.items():
                    runs[who].append(contender.run(*case))
            cells = [name, *(f"{number:,}" for number in (len(base), *case)), *line(runs, table)]
            print(f"| {' | '.join(cells)} |", flush=True)
        for contender in contenders.values():
            contender.close()


if __name__ == "__main__":
    main()
