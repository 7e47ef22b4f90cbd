"""The figures of docs/bench.md: uv run benchmarks/wordnet_bench.py [DATASET]

Builds a dataset from WordNet unless one is given, and runs it on a private Postgres, Qdrant Edge and Cassandra.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from wordnet import FOLDER, QUERIES, asktwice, require_set, span

from asktwice.model.progress import Progress
from asktwice.stores.postgres.server.installation import find_binaries
from asktwice.stores.postgres.server.private import private_server

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from cassandra_node import cassandra_node


@contextmanager
def postgres() -> Iterator[str]:
    with private_server(find_binaries(Progress()), {"shared_buffers": "2GB"}) as server:
        yield server.target()


with tempfile.TemporaryDirectory() as folder:
    dataset = sys.argv[1] if len(sys.argv) > 1 else f"{folder}/wordnet"
    if len(sys.argv) == 1:
        require_set()
        build = ["dataset", "build", dataset, "--base", f"{FOLDER}/base-*.parquet", "--queries", str(QUERIES)]
        subprocess.run(
            [sys.executable, "-m", "asktwice", *build, "--metric", "cosine", "--sizes", "1k,10k"], check=True
        )
    with postgres() as target:
        small = ("bench", f"{dataset}:profile=10k-0.01", target, "-k", 10, "--build", "index=none", "--repeat", 1)
        print("results by default:", asktwice(*small))
        (exact,) = asktwice(*small, "--min-attainable", 0)
        print("exact:", exact["recall"]["value"], exact["ceiling"], exact["attainable_recall"]["value"], flush=True)
    print("| engine | profile | recall | queries/s | p50/p95/p99 ms | load, build s | findings |")
    for engine in (postgres, lambda: nullcontext("qdrant-edge:"), lambda: cassandra_node("4G")):
        with engine() as target:
            options = ("-k", 10, "--concurrency", 2, "--repeat", 2)
            for result in asktwice("bench", f"{dataset}:profile=100k-*", target, *options):
                cells = [result["engine_version"], result["profile"]]
                if result["recall"]:
                    cells += [
                        span(result["judged_recall"]),
                        "{low:,.0f} to {high:,.0f}".format(**result["throughput"]),
                        "{p50:.1f}/{p95:.1f}/{p99:.1f}".format(**result["latency_ms"]),
                        "{load_seconds:.0f}, {build_seconds:.0f}".format(**result),
                    ]
                print("|", " | ".join([*cells, " ".join(f["message"] for f in result["findings"])]), "|", flush=True)
