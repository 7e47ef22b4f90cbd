"""A partial check's truth beside a full scan's, at 1,536 dimensions: uv run benchmarks/partial_check.py [ROWS]

Before each round 1% of the rows get new vectors. A million rows need 25 GB of disk and a quarter of an hour.
"""

import statistics
import struct
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psycopg

import asktwice
from asktwice.model.progress import Progress
from asktwice.stores.postgres.server.installation import find_binaries
from asktwice.stores.postgres.server.private import private_server

DIMENSIONS, LATENT, QUERIES, ROUNDS, BATCH = 1536, 24, 1000, 3, 10_000
SERVER = {"shared_buffers": "2GB", "maintenance_work_mem": "2GB", "wal_level": "minimal", "max_wal_senders": "0"}
random = np.random.default_rng(0)
MIXING = random.standard_normal((LATENT, DIMENSIONS), np.float32)


def vectors(count: int) -> np.ndarray:
    return random.standard_normal((count, LATENT), np.float32) @ MIXING


def write(connection: psycopg.Connection, table: str, ids: np.ndarray) -> None:
    header = struct.pack(">HH", DIMENSIONS, 0)
    with connection.cursor().copy(f"COPY {table} FROM STDIN (FORMAT binary)") as copy:
        copy.set_types(["int4", "bytea"])
        for some in np.array_split(ids, -(-len(ids) // BATCH)):
            for row, vector in zip(some.tolist(), vectors(len(some)).astype(">f4"), strict=True):
                copy.write_row((row, header + vector.tobytes()))


class Stopwatch(Progress):
    """The seconds of each step. Counting the rows and saving the lists fall within these too."""

    def __init__(self) -> None:
        self.seconds, self._task, self._since = Counter(), "", time.perf_counter()

    def start(self, task: str, total: float | None = None) -> None:
        self.seconds[self._task] += time.perf_counter() - self._since
        self._task, self._since = task, time.perf_counter()


def checked(target: str, state: Path, **options: object) -> tuple[float, float, object]:
    """The seconds of the truth and of the whole check, and its result."""
    watch, started = Stopwatch(), time.perf_counter()
    (result,) = asktwice.check(target, state=state, max_scan="1TiB", progress=watch, **options).results
    watch.start("")
    truth = sum(took for task, took in watch.seconds.items() if task.startswith(("Scanning", "Finding the rows")))
    return truth, time.perf_counter() - started, result


rows = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
with (
    private_server(find_binaries(Progress()), SERVER) as server,
    psycopg.connect(target := server.target(), autocommit=True) as connection,
    tempfile.TemporaryDirectory() as folder,
):
    connection.execute(f"CREATE EXTENSION vector; CREATE TABLE items (id int PRIMARY KEY, v vector({DIMENSIONS}))")
    write(connection, "items", np.arange(rows))
    connection.execute(f"CREATE INDEX ON items USING ivfflat (v vector_l2_ops) WITH (lists = {max(rows // 2500, 10)})")
    connection.execute("VACUUM ANALYZE items")
    state = Path(folder, "state.db")
    asktwice.approve(
        target, queries=vectors(QUERIES), state=state, max_scan="1TiB", no_diagnose=True, accept_lower=True, note="any"
    )
    checked(target, state, full_every="7d")
    ratios = []
    for _ in range(ROUNDS):
        connection.execute("CREATE TEMP TABLE new (LIKE items)")
        write(connection, "new", random.choice(rows, rows // 100, replace=False))
        connection.execute("UPDATE items SET v = new.v FROM new WHERE new.id = items.id; DROP TABLE new")
        (short, whole, one), (long, all_of_it, other) = (
            checked(target, state, **o) for o in ({"full_every": "7d"}, {})
        )
        assert one.partial and one.comparisons[0] == other.comparisons[0]
        ratios.append((short / long, one.scan_bytes / other.scan_bytes))
        print(
            f"truth {short:.2f} s against {long:.1f} s; whole check {whole:.1f} s against {all_of_it:.1f} s; "
            f"{one.scan_bytes / 2**20:,.0f} MiB against {other.scan_bytes / 2**20:,.0f} MiB",
            flush=True,
        )
    print("time {:.3f}, bytes {:.3f} of a full scan's".format(*map(statistics.median, zip(*ratios, strict=True))))
