import threading
from itertools import pairwise

import numpy as np
import pytest

from asktwice.exact import Oracle
from asktwice.exact.merge import merge
from asktwice.files import binary, read_blocks
from asktwice.files import parquet as parquet_reader
from asktwice.files.ahead import ahead
from asktwice.files.shards import Position, Shard
from asktwice.model.errors import InputError
from asktwice.model.metric import Metric
from asktwice.model.vectors import Block
from vector_files import write_base

ROWS = np.random.default_rng(0).normal(size=(20, 3)).astype("f4")


@pytest.mark.parametrize("name", ["b.npy", "columns.npy", "b.fvecs", "b.fbin", "b.hdf5", "b.parquet"])
def test_any_run_of_rows_can_be_read_alone(tmp_path, monkeypatch, name):
    monkeypatch.setattr(binary, "CHUNK_BYTES", 50)
    monkeypatch.setattr(parquet_reader, "_BATCH_ROWS", 3)
    write_base(path := tmp_path / name, ROWS)
    for start in (0, 1, 6, 7, 8, 19, 20):
        for stop in range(start, 22):
            blocks = [block for _, block in Shard([path], None, Position(0, start, 100 + start), stop).blocks()]
            assert [row for block in blocks for row in block.vectors.tolist()] == ROWS[start:stop].tolist()
            assert [row for block in blocks for row in block.ids] == list(range(100 + start, 100 + min(stop, 20)))


@pytest.mark.parametrize("kind", ["<f2", "<f4", ">f4", "<f8"])
@pytest.mark.parametrize("value", [np.nan, -np.nan, np.inf, -np.inf])
def test_only_what_is_not_finite_is_refused(tmp_path, kind, value):
    edge = np.finfo(kind)
    rows = np.tile(np.array([edge.max, edge.min, -0.0, -edge.smallest_subnormal], kind), (50_000, 1))
    np.save(path := tmp_path / "b.npy", rows)
    assert (next(read_blocks([path])).vectors == rows).all()
    rows[49_999, 3] = value
    np.save(path, rows)
    with pytest.raises(InputError, match=f"row 49999: the vector holds {'NaN' if value != value else 'an infinite'}"):
        list(read_blocks([path]))


def test_reading_runs_one_block_ahead_and_stops_with_its_caller():
    made, second, closed = [], threading.Event(), threading.Event()

    def blocks():
        try:
            for block in range(10):
                made.append(block)
                if block:
                    second.set()
                yield block
        finally:
            closed.set()

    reader = ahead(blocks())
    assert next(reader) == 0 and second.wait(30)
    reader.close()
    assert made == [0, 1] and closed.is_set()


def test_parts_merged_in_any_order_are_one_oracles_result():
    random = np.random.default_rng(1)
    rows, queries = random.integers(0, 2, (60, 3)).astype(float), random.integers(0, 2, (9, 3)).astype(float)
    returned = random.integers(-1, 70, (9, 6))

    def scan(start, stop, k):
        oracle = Oracle(queries, k, Metric.COSINE, returned=returned)
        oracle.add(Block(np.arange(start, stop), rows[start:stop]))
        return oracle.finish()

    for k in (1, 10, 80):
        parts, total, whole = list(pairwise([0, 2, 2, 31, 60])), scan(0, 0, k), scan(0, 60, k)
        for part in random.permutation(parts):
            total = merge(total, scan(*part, k))
        assert total.rows == 60
        np.testing.assert_equal(vars(total.nearest), vars(whole.nearest))
        np.testing.assert_equal(vars(total.returned), vars(whole.returned))
