"""The WordNet set in a private Postgres, for the other scripts in this folder.

wordnet_build.py makes the set, in your cache folder unless WORDNET names another.
WordNet 3.0 is Princeton University's.
"""

import json
import os
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq

from asktwice.model.progress import Progress
from asktwice.stores.postgres.server.installation import find_binaries
from asktwice.stores.postgres.server.private import private_server

FOLDER = Path(os.environ.get("WORDNET", platformdirs.user_cache_path("asktwice") / "wordnet"))
QUERIES = FOLDER / "queries.parquet"
HNSW = "CREATE INDEX items_hnsw ON items USING hnsw (embedding vector_cosine_ops)"
IVFFLAT = "CREATE INDEX items_ivfflat ON items USING ivfflat (embedding vector_cosine_ops) WITH (lists = {lists})"
_SERVER = {"shared_buffers": "4GB", "maintenance_work_mem": "2GB", "max_wal_size": "8GB", "autovacuum": "off"}

# A child's ru_maxrss starts from its parent's, so the child reports its own high-water mark.
_MEASURED = """
import atexit, sys
from asktwice.cli import run
atexit.register(lambda: print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], file=sys.stderr))
run()
"""


def embeddings(table: pa.Table) -> np.ndarray:
    flat = table["embedding"].combine_chunks().flatten().to_numpy()
    return flat.reshape(len(table), -1).astype(np.float32)


def require_set() -> None:
    if not QUERIES.exists():
        sys.exit(f"{FOLDER} holds no WordNet set. Run benchmarks/wordnet_build.py, or name its folder in WORDNET.")


def base() -> pa.Table:
    require_set()
    return pa.concat_tables(pq.read_table(path) for path in sorted(FOLDER.glob("base-*.parquet")))


@contextmanager
def loaded(copies: int = 1) -> Iterator[tuple[str, psycopg.Connection[Any]]]:
    """Table `items`. Each copy after the first is the same rows with a little seeded noise."""
    table, random = base(), np.random.default_rng(0)
    vectors, categories = embeddings(table), table["category"].to_pylist()
    header = struct.pack(">HH", vectors.shape[1], 0)
    with (
        private_server(find_binaries(Progress()), _SERVER) as server,
        psycopg.connect(server.target(), autocommit=True, prepare_threshold=None) as connection,
    ):
        connection.execute("CREATE EXTENSION vector")
        connection.execute(
            f"CREATE TABLE items (id int PRIMARY KEY, category int, embedding vector({vectors.shape[1]}))"
        )
        with connection.cursor().copy("COPY items FROM STDIN (FORMAT binary)") as copy:
            copy.set_types(["int4", "int4", "bytea"])
            for number in range(copies):
                noise = random.normal(scale=0.02 if number else 0, size=vectors.shape)
                for row, vector in enumerate((vectors + noise).astype(">f4")):
                    copy.write_row((number * len(vectors) + row, categories[row], header + vector.tobytes()))
        connection.execute("VACUUM ANALYZE items")
        yield server.target(), connection


def asktwice(*arguments: object) -> list[dict[str, Any]]:
    command = [sys.executable, "-m", "asktwice", *map(str, arguments), "--json"]
    results: list[dict[str, Any]] = json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)["results"]
    return results


def timed(*arguments: object, python: str = sys.executable) -> tuple[float, float, str]:
    """Seconds, peak MiB and output of a whole command, from starting Python, with bytecode cached as when installed."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    command = [python, "-c", _MEASURED, *map(str, arguments)]
    started = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=environment)
    seconds = time.perf_counter() - started
    if done.returncode or "fewer-jobs" in done.stdout:
        sys.exit(done.stdout + done.stderr)
    return seconds, int(done.stderr.split()[-1]) / 1024, done.stdout


def span(interval: dict[str, float]) -> str:
    return "{value:.3f} [{low:.3f}, {high:.3f}]".format(**interval)
