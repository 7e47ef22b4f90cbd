import base64
import json
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from pymilvus import DataType

import builders
from asktwice.stores.milvus import client as clients
from asktwice.stores.milvus import field, store
from asktwice.stores.milvus.effort import Effort
from command import asktwice, codes, finding
from postgres_kit import noise
from tls_kit import Authority

VECTORS, QUERIES = noise(900, 16), noise(30, 16, seed=1)
ZILLIZ = "Zilliz Cloud Vector Database(Compatible with Milvus 2.6)"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its default database is empty, and `shop` has `items`."""
    with builders.milvus_server(tmp_path_factory.mktemp("milvus")) as target:
        with clients.connect(clients.parse_target(target)) as client:
            client.create_database("shop")
        builders.milvus_at(f"{target}/shop", VECTORS, [{}] * 900)
        yield target


@pytest.fixture
def shop(server):
    with clients.connect(clients.parse_target(f"{server}/shop")) as client:
        yield client


@pytest.fixture
def run(server, tmp_path):
    np.save(tmp_path / "queries.npy", QUERIES)
    given = ("--queries", tmp_path / "queries.npy", "--json", "--no-diagnose")
    return lambda index, *options, command="recall", target=f"{server}/shop": asktwice(
        command, target, "--index", index, *given, *options
    )


def rows(ids):
    return [{"id": n, "vector": VECTORS[n]} for n in ids]


def by_numpy(client, name, among=range(900), **options):
    found = [[hit["id"] for hit in hits] for hits in client.search(name, list(QUERIES), **options)]
    true = np.array(among)[np.linalg.norm(VECTORS[among] - QUERIES[:, None], axis=2).argsort()[:, :10]]
    return pytest.approx(np.mean([np.isin(*pair) for pair in zip(true, found, strict=True)]))


@pytest.mark.parametrize("pattern", ["O'Brien {}", 'the "best" {}', "C:\\temp\\{}"])
def test_string_keys_stay_text_across_pages_and_lookups(tmp_path, monkeypatch, pattern):
    monkeypatch.setattr(field, "ROWS_A_PAGE", 8)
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


def test_a_database_is_named_in_the_url(server, shop, run):
    assert run("items").result["recall"]["value"] == by_numpy(shop, "items")
    assert "This store has: none" in run("items", target=server).err
    said = run("items", target=f"{server}/shoq").err
    assert "Check what follows the port" in said and "Exception" not in said
    assert store.MilvusStore(f"{server}/default").name == server


def test_a_baseline_follows_an_alias_through_a_swap(server, shop, run, tmp_path):
    builders.milvus_at(f"{server}/shop", VECTORS, [{}] * 900, "HNSW", name="good")
    shop.create_alias("good", "live")
    state = ("--state", tmp_path / "state.db")
    assert run("live", *state, command="approve").result["index"] == "live/vector"
    assert asktwice("check", f"{server}/shop", *state).code == 0
    shop.alter_alias("items", "live")
    swapped = asktwice("check", f"{server}/shop", "--json", "--no-diagnose", *state)
    assert (swapped.code, swapped.result["recall"]["value"]) == (1, by_numpy(shop, "items"))
    assert "IVF_FLAT" in finding(swapped.result, "definition-changed")
    shop.create_collection("renamed", VECTORS.shape[1], vector_field_name="embedding")
    shop.alter_alias("renamed", "live")
    gone = finding(asktwice("check", f"{server}/shop", "--json", *state).result, "index-dropped")
    assert "live now has live/embedding" in gone and "the alias live points to good" in gone
    shop.drop_alias("live")
    gone = finding(asktwice("check", f"{server}/shop", "--json", *state).result, "index-dropped")
    assert "now has" not in gone and "the alias live points to good" in gone


def test_a_partition_is_judged_by_its_own_rows(server, shop, run):
    builders.milvus_at(f"{server}/shop", VECTORS[:400], [{}] * 400, name="parted")
    shop.create_partition("parted", "late")
    shop.insert("parted", rows(range(400, 900)), partition_name="late")
    shop.flush("parted")
    shop.release_collection("parted")
    assert codes(run("parted@late").result) == {"not-loaded"}
    clients.load(shop, "parted")
    result = run("parted@late").result
    assert (result["index"], result["rows"], codes(result) - {"ruined-queries"}) == ("parted@late/vector", 500, set())
    assert result["recall"]["value"] == by_numpy(shop, "parted", range(400, 900), partition_names=["late"])
    assert run("parted@late", "--where", "id < 600").result["rows"] == 200
    assert "It has: _default, late" in run("parted@early").err


@pytest.mark.parametrize("kind", ["IVF_FLAT", "HNSW"])
def test_growing_segments_are_found_though_every_row_is_called_indexed(server, shop, run, kind):
    builders.milvus_at(f"{server}/shop", VECTORS[:600], [{}] * 600, kind, name=kind)
    assert "unindexed-rows" not in codes(run(kind).result)
    shop.insert(kind, rows(range(600, 900)))
    assert shop.describe_index(kind, "vector")["indexed_rows"] == 900
    assert "300 of 900" in finding(run(kind).result, "unindexed-rows")
    shop.delete(kind, filter="id < 600")
    outcome = run(kind)
    assert outcome.code == 3 and "Flush" in finding(outcome.result, "store-scanned")


@pytest.mark.parametrize(
    ("method", "built", "version", "knob", "levers"),
    [
        ("HNSW", {}, "2.6.0", "ef", {}),
        ("HNSW_SQ", {"refine": "false"}, "2.6.0", "ef", {}),
        ("HNSW_PQ", {"refine": "True"}, "2.6.0", "ef", {"refine_k": 256}),
        ("HNSW_SQ", {"refine": True}, "milvus_lite-3.2.2", "ef", {}),
        ("IVF_RABITQ", {"refine": True}, "2.6.0", "nprobe", {"refine_k": 256}),
        ("SCANN", {}, "2.6.0", "nprobe", {"reorder_k": 2560}),
        ("SCANN", {"with_raw_data": "false"}, "2.6.0", "nprobe", {}),
        ("AUTOINDEX", {}, "2.6.0", "ef", {"refine_k": 256}),
        ("AUTOINDEX", {}, ZILLIZ, "level", {}),
    ],
)
def test_each_index_is_tried_with_the_settings_that_it_heeds(method, built, version, knob, levers):
    effort = Effort(method, built, version)
    assert (effort.knob({}).name, effort.parameters(effort.knob({}).others_at_most)) == (knob, levers)


def test_a_setting_is_sent_as_a_server_takes_it_or_refused(run):
    sent = Effort("SCANN", {}, "2.6.0").parameters({"nprobe": "2", "reorder_k": "10", "refine_k": "1.5"}, 12)
    assert sent == {"nprobe": 2, "reorder_k": 12, "refine_k": 1.5}
    with pytest.raises(ValueError, match="at most 10"):
        Effort("AUTOINDEX", {}, ZILLIZ).check({"level": "11"})
    assert "no search setting level" in run("items", "--set", "level=3").err


def test_tls_with_a_private_authority_and_a_token(server, shop, run, tmp_path, monkeypatch):
    authority, header = Authority(tmp_path), ("authorization", base64.b64encode(b"root:hunter2").decode())
    with authority.in_front_of(clients.parse_target(server).port, header, grpc=True) as port:
        target = f"milvus+https://localhost:{port}/shop"
        monkeypatch.delenv("MILVUS_TOKEN", raising=False)
        assert "private authority in SSL_CERT_FILE" in run("items", target=target).err
        monkeypatch.setenv("SSL_CERT_FILE", authority.file)
        assert "wants a key (gRPC UNAUTHENTICATED). Put it in MILVUS_TOKEN" in run("items", target=target).err
        monkeypatch.setenv("MILVUS_TOKEN", "root:hunter3")
        said = run("items", target=target).err
        assert "does not accept the key in MILVUS_TOKEN" in said and "hunter" not in said
        monkeypatch.setenv("MILVUS_TOKEN", "root:hunter2")
        assert run("items", target=target).result["recall"]["value"] == by_numpy(shop, "items")

        (tmp_path / "cases.json").write_text(json.dumps({"points": [{"a": [1]}], "filters": ["a = 1"]}))
        asktwice("probe", "reference", target, "--cases", tmp_path / "cases.json", "--repro", tmp_path / "scripts")
        (script,) = (tmp_path / "scripts").glob("*.py")
        done = subprocess.run([sys.executable, script], capture_output=True, text=True)
        assert "milvus: []" in done.stdout and "'shop'" in script.read_text() and "hunter" not in script.read_text()


def test_a_load_waits_for_an_index_file_that_is_half_written(tmp_path):
    target = builders.milvus(tmp_path, VECTORS, [{}] * 900)
    (file,) = tmp_path.rglob("*.idx")
    whole = file.read_bytes()
    file.write_bytes(whole[: len(whole) // 2])
    with clients.connect(clients.parse_target(target)) as client:
        (finishing := threading.Timer(0.5, file.write_bytes, [whole])).start()
        clients.load(client, "items")
        finishing.join()
        assert client.search("items", [VECTORS[7]], limit=1)[0][0]["id"] == 7
