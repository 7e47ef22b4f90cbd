import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pymilvus import DataType

import builders
from asktwice.stores.milvus import client as clients
from asktwice.stores.milvus import store


@pytest.mark.parametrize("pattern", ["O'Brien {}", 'the "best" {}', "C:\\temp\\{}"])
def test_string_keys_stay_text_across_pages_and_lookups(tmp_path, monkeypatch, pattern):
    monkeypatch.setattr(store, "ROWS_A_PAGE", 8)
    target, keys = f"milvus-lite:{tmp_path}/items.db", [pattern.format(number) for number in range(20)]
    vectors = np.random.default_rng(0).random((20, 4), np.float32)
    with clients.connect(clients.parse_target(target), create=True) as client:
        schema = client.create_schema()
        schema.add_field("path", DataType.VARCHAR, is_primary=True, max_length=40)
        schema.add_field("vector", DataType.FLOAT_VECTOR, dim=4)
        indexes = client.prepare_index_params()
        indexes.add_index("vector", index_type="HNSW", metric_type="COSINE")
        client.create_collection("items", schema=schema, index_params=indexes)
        client.insert("items", [{"path": key, "vector": vector} for key, vector in zip(keys, vectors, strict=True)])
        milvus = store.MilvusStore(target)
        collection = milvus.collection(client, *milvus.list_indexes(client), None)
        assert sorted(key for page in collection.read((), True) for key in page.keys) == sorted(keys)
        assert sorted(collection.get(keys[:3], ()).keys) == keys[:3]


def test_given_queries_are_measured_in_a_process_that_has_not_imported_scipy(tmp_path):
    vectors = np.random.default_rng(0).random((600, 8), np.float32)
    np.save(tmp_path / "queries.npy", vectors[500:])
    target = builders.milvus(tmp_path, vectors[:500], [{}] * 500)
    command = [Path(sys.executable).with_name("asktwice"), "recall", target, "--queries", tmp_path / "queries.npy"]
    done = subprocess.run([*command, "--no-diagnose", "--set", "nprobe=1"], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
