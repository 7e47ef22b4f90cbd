"""What QueryLog.record costs, against appending every query to a file as JSON in the same run.

uv run python benchmarks/query_log.py
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from asktwice.files.query_log import QueryLog

DIMENSIONS = 768
SIZE = 2000
CALLS = 1_000_000
PEER_CALLS = 2000
TIMES_CHEAPER = 20


def microseconds(call: Callable[[], object], count: int) -> np.ndarray:
    times = np.empty(count)
    for n in range(count):
        start = time.perf_counter()
        call()
        times[n] = time.perf_counter() - start
    return times * 1e6


def main() -> int:
    vector = np.random.default_rng(0).normal(size=DIMENSIONS).astype(np.float32)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "queries.log")
        log = QueryLog(path, SIZE)
        ours = microseconds(lambda: log.record(vector, tenant="acme"), CALLS)
        size = path.stat().st_size
        with Path(folder, "all.jsonl").open("w", buffering=1) as file:
            peer = microseconds(
                lambda: file.write(json.dumps({"vector": vector.tolist(), "tenant": "acme"}) + "\n"),
                PEER_CALLS,
            )
    print(f"{'microseconds a call':28}{'median':>9}{'mean':>9}{'p99':>9}{'worst':>9}")
    for name, times in ((f"first {SIZE:,}", ours[:SIZE]), (f"all {CALLS:,}", ours), ("JSON append", peer)):
        figures = (np.median(times), times.mean(), np.quantile(times, 0.99), times.max())
        print(f"{name:28}" + "".join(f"{figure:9.1f}" for figure in figures))
    ratio = peer.mean() / ours.mean()
    print(f"{ratio:.0f} times cheaper (target {TIMES_CHEAPER}); the log takes {size / 2**20:.1f} MiB")
    return int(ratio < TIMES_CHEAPER)


if __name__ == "__main__":
    sys.exit(main())
