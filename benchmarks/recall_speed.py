"""`asktwice recall` against one exact scan for each query: uv run benchmarks/recall_speed.py [COPIES] [INDEX]

Both use the same server in the same run, in alternating rounds. Ours is the whole command, from starting
Python to printing, with the index searches. The peer is only the scans, with the server's parallel workers;
each round times some of them and scales up.
"""

import statistics
import subprocess
import sys
import time

import pyarrow.parquet as pq
from wordnet import HNSW, IVFFLAT, QUERIES, embeddings, loaded

COUNT, ROUNDS, SCANS_A_ROUND = 1000, 5, 40
# A child's ru_maxrss starts from its parent's, so the child reports its own high-water mark.
COMMAND = """
import atexit, sys
from asktwice.cli import run
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], file=sys.stderr))
run()
"""

copies = int(sys.argv[1]) if len(sys.argv) > 1 else 1
method = sys.argv[2] if len(sys.argv) > 2 else "hnsw"
queries = [str(query.tolist()) for query in embeddings(pq.read_table(QUERIES))[:COUNT]]
with loaded(copies) as (target, connection):
    connection.execute(HNSW if method == "hnsw" else IVFFLAT.format(lists=100 * copies))
    connection.execute("SET enable_indexscan = off")
    recall = [
        sys.executable,
        "-c",
        COMMAND,
        "recall",
        target,
        "--queries",
        str(QUERIES),
        "--sample",
        str(COUNT),
        "--no-diagnose",
    ]
    subprocess.run(recall, check=True, capture_output=True)  # compiles the kernels, once for each install
    ours, peer, peaks = [], [], []
    for turn in range(ROUNDS):
        started = time.perf_counter()
        peaks.append(int(subprocess.run(recall, check=True, capture_output=True).stderr) / 1024)
        ours.append(time.perf_counter() - started)
        started = time.perf_counter()
        for query in queries[turn * SCANS_A_ROUND : (turn + 1) * SCANS_A_ROUND]:
            connection.execute("SELECT id FROM items ORDER BY embedding <=> %s::vector LIMIT 10", (query,)).fetchall()
        peer.append((time.perf_counter() - started) * COUNT / SCANS_A_ROUND)
ratios = [theirs / mine for mine, theirs in zip(ours, peer, strict=True)]
print(
    f"{100_000 * copies:,} rows, {method}: asktwice {statistics.median(ours):.2f} s in {max(peaks):.0f} MiB; "
    f"a scan a query {statistics.median(peer):.1f} s; "
    f"{statistics.median(ratios):.1f} times faster ({min(ratios):.1f} to {max(ratios):.1f})"
)
