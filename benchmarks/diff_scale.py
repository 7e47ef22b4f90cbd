"""The peak memory of `diff` as the rows grow: uv run benchmarks/diff_scale.py

Two Parquet files are made under the temporary folder. The copy lacks one row in 100, and has one in 100 under the
wrong id and one in 100 with another field. The counts that `diff` gives are checked.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROWS_A_GROUP = 50_000


def write(folder: Path, rows: int, dimensions: int) -> None:
    import numpy as np
    import pyarrow as pa
    from pyarrow import parquet

    schema = pa.schema({"id": pa.int64(), "shelf": pa.int64(), "embedding": pa.list_(pa.float32(), dimensions)})

    def table(ids: np.ndarray, shelves: np.ndarray, vectors: np.ndarray) -> pa.Table:
        return pa.table([ids, shelves, pa.FixedSizeListArray.from_arrays(vectors.ravel(), dimensions)], schema=schema)

    random = np.random.default_rng(0)
    with (
        parquet.ParquetWriter(folder / "a.parquet", schema) as a,
        parquet.ParquetWriter(folder / "b.parquet", schema) as b,
    ):
        for first in range(0, rows, ROWS_A_GROUP):
            ids, vectors = (
                np.arange(first, first + ROWS_A_GROUP),
                random.standard_normal((ROWS_A_GROUP, dimensions), "f"),
            )
            a.write_table(table(ids, ids % 7, vectors))
            vectors[1::100] = vectors[0::100]
            kept = random.permutation(np.flatnonzero(ids % 100))
            b.write_table(table(ids[kept], (ids % 7 + (ids % 100 == 2))[kept], vectors[kept]))


def measure(rows: int, dimensions: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        # In another process, since a child's peak memory starts from its parent's.
        (writer := multiprocessing.Process(target=write, args=(folder := Path(name), rows, dimensions))).start()
        writer.join()
        sides, report = [f"file:{folder / side}.parquet" for side in "ab"], folder / "report.json"
        command = [sys.executable, "-m", "asktwice", "diff", *sides, "--metric", "l2", "--json", "-q", "-o", report]
        started = time.perf_counter()
        _, _, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        seconds, found = time.perf_counter() - started, json.loads(report.read_text())["rows"]
    if {found[count] for count in ("missing", "changed_vectors", "moved_vectors", "changed_fields")} != {rows // 100}:
        sys.exit(f"diff miscounted: {found}")
    busy = usage.ru_utime + usage.ru_stime
    print(f"{rows:>10,} rows  {usage.ru_maxrss / 1024:5.0f} MiB  {seconds:5.0f} s  {busy:5.0f} CPU s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 5_000_000], help="in 50,000s")
    parser.add_argument("--dimensions", type=int, default=16)
    options = parser.parse_args()
    for rows in options.rows:
        measure(rows, options.dimensions)
