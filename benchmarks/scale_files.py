"""`truth` on a base and on ten times as much, and on a local cluster: uv run benchmarks/scale_files.py

The files are made under the temporary folder, one format at a time: 17 GB at the full size. Each is dropped
from the page cache before a run, so that the small one gains nothing by fitting in memory; --cached keeps them.
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

ROWS_A_GROUP = 100_000


def blocks(rows: int, dimensions: int) -> Iterator[tuple[int, np.ndarray]]:
    random = np.random.default_rng(0)
    for first in range(0, rows, ROWS_A_GROUP):
        yield first, random.standard_normal((min(ROWS_A_GROUP, rows - first), dimensions), np.float32)


def write_base(path: Path, rows: int, dimensions: int) -> None:
    if path.suffix == ".fbin":
        with path.open("wb") as file:
            file.write(np.array([rows, dimensions], "<u4").tobytes())
            file.writelines(block.data for _, block in blocks(rows, dimensions))
        return
    import pyarrow as pa
    from pyarrow import parquet

    schema = pa.schema({"id": pa.int64(), "embedding": pa.list_(pa.float32())})
    with parquet.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for first, block in blocks(rows, dimensions):
            ids = 7 * np.arange(first, first + len(block))  # not the row numbers, so they have to be looked up
            vectors = pa.FixedSizeListArray.from_arrays(block.ravel(), dimensions)
            writer.write_table(pa.table([ids, vectors], schema=schema))


def truth(base: Path, *more: str) -> tuple[float, float, bytes]:
    """Seconds, the most resident megabytes, and what was written."""
    if not options.cached:
        with base.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    output = base.with_name("truth.npz")
    command = ["truth", base, base.with_name("queries.npy"), "-k", str(options.k), "--metric", "cosine", "-o", output]
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "asktwice", *command, *more], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"truth failed on {base}")
    return time.perf_counter() - started, usage.ru_maxrss / 1024, output.read_bytes()


def measure(base: Path, *more: str) -> tuple[float, float, bytes]:
    seconds, peaks, written = zip(*(truth(base, *more) for _ in range(options.rounds)), strict=True)
    return statistics.median(seconds), max(peaks), written[0]


def on_a_cluster(address: str, tiny: Path, large: Path, expected: bytes) -> None:
    truth(tiny, "--cluster", address)  # the workers load the oracle
    fixed, _, _ = measure(tiny, "--cluster", address)
    seconds, peak, written = measure(large, "--cluster", address)
    rate = 10 * options.rows / (seconds - fixed) / options.workers
    print(
        f"  {options.workers} workers of one thread: {seconds:.1f} s, {fixed:.1f} s of it fixed; {rate:,.0f} rows/s "
        f"a worker, so a billion take {1e9 / rate / 3600:.2f} worker-hours; client {peak:.0f} MB; "
        f"{'the same bytes' if written == expected else 'A DIFFERENT RESULT'}"
    )


def in_a_process(*call: object) -> None:
    """A child's peak memory starts from its parent's, so this process must stay small."""
    process = multiprocessing.get_context("spawn").Process(target=call[0], args=call[1:])
    process.start()
    process.join()


def main() -> None:
    from distributed import LocalCluster

    for suffix in options.formats.split(","):
        with tempfile.TemporaryDirectory() as name:
            sizes = {Path(name, f"{rows}.{suffix}"): rows for rows in (1000, options.rows, 10 * options.rows)}
            for path, rows in sizes.items():
                in_a_process(write_base, path, rows, options.dimensions)
            queries = np.random.default_rng(1).standard_normal((options.queries, options.dimensions), np.float32)
            np.save(Path(name, "queries.npy"), queries)
            tiny, small, large = sizes
            truth(tiny)  # compiles
            (fixed, _, _), (one, low, _), (ten, high, written) = measure(tiny), measure(small), measure(large)
            print(
                f"{suffix}: {sizes[small]:,} rows {one:.1f} s, {low:.0f} MB; {sizes[large]:,} rows {ten:.1f} s, "
                f"{high:.0f} MB; time x{ten / one:.1f} (x{(ten - fixed) / (one - fixed):.1f} without the {fixed:.1f} s "
                f"of start-up), memory x{high / low:.2f}",
                flush=True,
            )
            loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
            with LocalCluster(n_workers=options.workers, threads_per_worker=1, **loopback) as cluster:
                on_a_cluster(cluster.scheduler_address, tiny, large, written)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    usual = {"rows": 1_000_000, "dimensions": 384, "queries": 1000, "k": 100, "workers": 2, "rounds": 1}
    for option, default in usual.items():
        parser.add_argument(f"--{option}", type=int, default=default)
    parser.add_argument("--formats", default="fbin,parquet")
    parser.add_argument("--cached", action="store_true")
    options = parser.parse_args()
    main()
