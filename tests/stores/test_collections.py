"""The ways in which a store without SQL could flatter, or be blamed unjustly."""

import uuid

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import builders
from asktwice import retries
from asktwice.jobs.recall import measure_recall
from asktwice.measure.request import Request, Source
from asktwice.model.progress import Progress
from asktwice.stores import open_store
from asktwice.stores.chroma import client as chroma_client
from command import asktwice, codes, finding
from postgres_kit import noise

VECTORS = noise(1200, 16)
PAYLOADS = [{"shelf": row % 3} for row in range(len(VECTORS))]


def recall(target, *options):
    return asktwice("recall", target, "--json", "--seed", 1, "--sample", 50, "--source", "rows", *options)


def value(outcome):
    return outcome.result["judged_recall"]["value"]


@pytest.fixture
def local(tmp_path):
    from qdrant_client import QdrantClient, models

    client = QdrantClient(path=str(tmp_path))
    spaces = {name: models.VectorParams(size=16, distance=name) for name in ("Cosine", "Dot")}
    client.create_collection("named", spaces)
    client.create_collection("plain", spaces["Cosine"])
    for name, shape in {"named": lambda n, v: {"Dot": v} if n % 2 else {"Cosine": v}, "plain": lambda n, v: v}.items():
        points = [
            models.PointStruct(id=n, vector=shape(n, VECTORS[n].tolist()), payload=PAYLOADS[n]) for n in range(90)
        ]
        client.upsert(name, points)
    client.close()
    return f"qdrant-local:{tmp_path}"


def test_a_bare_search_of_qdrants_local_mode_is_refused(local):
    outcome = recall(local)
    assert [result["index"] for result in outcome.results] == ["named/Cosine", "named/Dot", "plain"]
    assert (outcome.code, [codes(result) for result in outcome.results]) == (3, [{"store-scanned"}] * 3)


@pytest.mark.filterwarnings("ignore:Local mode performs exact")
def test_the_client_calls_that_a_qdrant_server_would_get_are_right(local):
    """Local mode is the only real engine behind QdrantClient here."""
    results = recall(local, "--where", "shelf != 0", "--set", "hnsw_ef=50").results
    assert [(r["rows"], r["judged_recall"]["value"], r["verdict"]) for r in results] == [
        (rows, 1, "ok") for rows in (30, 30, 60)
    ]


@pytest.mark.parametrize(
    ("build", "says"),
    [
        (lambda folder: builders.edge(folder, VECTORS, PAYLOADS, optimise=False), "not indexed"),
        (lambda folder: builders.edge(folder, VECTORS, PAYLOADS, threshold=10_000), "full_scan_threshold"),
        (lambda folder: builders.milvus(folder, VECTORS, PAYLOADS, "FLAT"), "FLAT"),
        (lambda folder: builders.faiss_file(folder, VECTORS, "Flat"), "flat index"),
    ],
)
def test_a_store_known_to_scan_is_refused(tmp_path, build, says):
    outcome = recall(build(tmp_path))
    assert (outcome.code, outcome.result["recall"]) == (3, None)
    assert says in finding(outcome.result, "store-scanned")


@pytest.mark.parametrize("indexed", [True, False])
def test_a_filter_with_no_payload_index_starves_qdrants_graph(tmp_path, indexed):
    """A shelf has twice the rows below which Qdrant, by a random sample, may choose to scan."""
    payloads = [{"shelf": row % 20} for row in range(6000)]
    outcome = recall(builders.edge(tmp_path, noise(6000, 16), payloads, indexed=indexed), "--per", "shelf")
    assert (outcome.result["short_queries"] == 0, "filter-starves-index" in codes(outcome.result)) == (
        indexed,
        not indexed,
    )


def test_a_quantised_lancedb_index_is_cured_by_refining(tmp_path):
    target = builders.lance(tmp_path, VECTORS, PAYLOADS, index_type="IVF_PQ", num_sub_vectors=2, num_partitions=2)
    tuned = asktwice("tune", target, "--at-least", 0.8, "--sample", 40, "--source", "rows", "--json").result
    assert "refine_factor" in tuned["chosen"]


def test_a_filter_that_the_store_reads_otherwise_is_not_called_poor_recall(tmp_path):
    payloads = [{"other": 1} if row % 2 else payload for row, payload in enumerate(PAYLOADS)]
    target = builders.chroma(f"chroma:{tmp_path}", VECTORS, payloads)
    refusal = finding(recall(target, "--where", "shelf != 1").result, "filter-disagrees")
    assert "1,000 rows match" in refusal and "write NOT (a = 1)" in refusal
    assert recall(target, "--where", "NOT (shelf = 1)").result["rows"] == 1000
    assert recall(target, "--where", "shelf IN (0, 2)").result["rows"] == 400
    assert recall(target, "--where", "shelf IS MISSING").code == recall(target, "--where", "shelf =").code == 2


@pytest.mark.parametrize("change", ["add", "update", "kill"])
def test_a_store_that_changes_or_dies_between_the_two_questions_gives_no_verdict(tmp_path, monkeypatch, change):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.001)
    with builders.chroma_server(tmp_path) as (target, server):
        builders.chroma(target, VECTORS, PAYLOADS)

        class Meddler(Progress):
            def start(self, task, total=None):
                if change == "kill" and task == "Searching":
                    server.kill()
                    server.wait()
                elif task.startswith("Scanning"):
                    with chroma_client.connect(chroma_client.parse_target(target)) as client:
                        ids = [str(row + 5000 * (change == "add")) for row in range(0, 1200, 12)]
                        client.get_collection("items", embedding_function=None).upsert(ids, noise(100, 16, seed=3))

        request = Request(seed=1, sample=50, source=Source.ROWS, at_least=0.99, diagnose=False)
        (result,) = measure_recall(open_store(target), request, Meddler())
    expected = ("refused", "search-unavailable") if change == "kill" else ("inconclusive", "rows-changed")
    assert (result.verdict, result.findings[0].code) == expected


def test_uuid_keys_are_named_and_found_again(tmp_path):
    ids = [str(uuid.UUID(int=row + 1 << 64)) for row in range(len(VECTORS))]
    (tmp_path / "shard").mkdir()
    target = builders.edge(tmp_path / "shard", VECTORS, PAYLOADS, ids=ids)
    state = ("--state", tmp_path / "state.db", "--json")
    approved = asktwice("approve", target, "--sample", 200, "--source", "rows", "--set", "hnsw_ef=40", *state).result
    assert approved["worst_queries"][0]["missed"][0]["row"].removeprefix("id=") in ids
    assert asktwice("check", target, *state).result["comparisons"][0]["queries"] == 200
    assert asktwice("check", target, *state, "--set", "hnsw_ef=4").code == 1


def test_a_quantised_file_needs_its_own_original_vectors(tmp_path):
    target = builders.faiss_file(tmp_path, VECTORS, "IVF4,PQ2x4np")
    assert "--base" in finding(recall(target).result, "needs-base")
    for name, vectors in {
        "own": VECTORS,
        "shuffled": VECTORS[::-1],
        "short": VECTORS[:99],
        "narrow": VECTORS[:, :8],
    }.items():
        np.save(tmp_path / f"{name}.npy", vectors)
        outcome = recall(target, "--base", tmp_path / f"{name}.npy", "--set", "nprobe=4")
        # Every list is probed, so against its reconstructions it would be perfect.
        assert value(outcome) < 0.5 if name == "own" else (outcome.code, "--base" in outcome.err) == (2, True)


@pytest.mark.parametrize(
    ("recipe", "setting", "own_ids"),
    [
        ("IDMap,HNSW8", "efSearch=1200", True),
        ("IVF8,Flat", "nprobe=8", True),
        ("PQ4x4np,RFlat", "k_factor=110", False),
    ],
)
def test_faiss_wrappers_and_ids_cause_no_false_alarm(tmp_path, recipe, setting, own_ids):
    ids = np.arange(len(VECTORS))[::-1] * 7 + 10**12 if own_ids else None
    assert value(recall(builders.faiss_file(tmp_path, VECTORS, recipe, ids), "--set", setting)) > 0.99


@pytest.mark.parametrize("recipe", ["IDMap,IVF16,Flat", "IDMap2,IVF16,Flat", "L2norm,IDMap,IVF16,Flat"])
@pytest.mark.parametrize("removed", [5, 1199])
def test_an_idmap_that_remove_ids_has_shifted_is_refused_with_that_cause(tmp_path, recipe, removed):
    import faiss

    ids = np.arange(len(VECTORS)) * 7 + 3
    target = builders.faiss_file(tmp_path, VECTORS, recipe, ids)
    index = faiss.read_index(path := target.removeprefix("faiss:"))
    index.remove_ids(ids[[removed]])
    faiss.write_index(index, path)
    parquet.write_table(pa.table({"id": ids, "vector": list(VECTORS)}), tmp_path / "base.parquet")
    outcome = recall(target, "--set", "nprobe=16", "--base", tmp_path / "base.parquet")
    if (index.search(VECTORS[100:110], 1)[1][:, 0] == ids[100:110]).all():
        assert (removed, outcome.result["rows"], value(outcome)) == (1199, 1199, 1)
    else:
        assert (removed, outcome.code) == (5, 3) and "without IDMap" in finding(outcome.result, "ids-shifted")


def test_a_binary_faiss_index_is_measured_by_hamming(tmp_path):
    import faiss

    index = faiss.IndexBinaryHNSW(64, 4)
    index.add(np.packbits(noise(1000, 64) > 0, axis=1))
    faiss.write_index_binary(index, str(tmp_path / "bits"))
    weak, wide = (value(recall(f"faiss:{tmp_path}/bits", "--set", f"efSearch={width}")) for width in (2, 1000))
    assert weak < 0.8 < 0.95 < wide


def test_hnswlibs_deleted_rows_are_nobodys_neighbours(tmp_path):
    target = builders.hnswlib_file(tmp_path, VECTORS, deleted=range(0, 1200, 2), space="cosine")
    outcome = recall(target, "--metric", "cosine", "--set", "ef=1200")
    assert (outcome.result["rows"], value(outcome) > 0.99) == (600, True)
    assert "--metric" in recall(target).err


@pytest.mark.parametrize("build", [builders.faiss_file, builders.hnswlib_file])
@pytest.mark.parametrize("kept", [0, 0.5, 0.999])
def test_a_truncated_index_file_is_exit_2(tmp_path, build, kept):
    target = build(tmp_path, VECTORS)
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[: int(kept * file.stat().st_size)])
    outcome = recall(target, "--metric", "l2")
    assert (outcome.code, file.name in outcome.err) == (2, True)


@pytest.mark.parametrize(
    "scheme", ["qdrant-local", "qdrant-edge", "chroma", "lancedb", "milvus-lite", "faiss", "hnswlib"]
)
def test_a_path_that_holds_no_store_is_not_made_into_one(tmp_path, scheme):
    assert asktwice("indexes", f"{scheme}:{tmp_path}/typo.db").code == 2
    assert not list(tmp_path.iterdir())


def test_an_hnswlib_file_of_another_space_is_not_measured_as_cosine(tmp_path):
    outcome = recall(builders.hnswlib_file(tmp_path, VECTORS), "--metric", "cosine")
    assert outcome.code == 2
    assert "not built in the cosine space" in outcome.err
