"""Small sets in the layouts that VectorDBBench, big-ann and ann-benchmarks publish, with truths by numpy."""

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from asktwice.files import sidecars
from asktwice.files import sparse as sparse_files
from command import asktwice, finding
from parquet_set import write_set
from postgres_kit import noise

ROWS, QUERIES, K = 1200, 20, 10
BASE, ASKED = noise(ROWS, 8), noise(QUERIES, 8, seed=1)
DISTANCES = np.linalg.norm(BASE[None].astype(float) - ASKED[:, None], axis=2)
IDS = np.arange(ROWS)
LABELS = np.array(["label_5p", "label_50p", "label_0.5p"])[IDS % 7 % 3]
KEPT = {
    "neighbors": IDS >= 0,
    "neighbors_head_1p": IDS >= 12,
    "neighbors_tail_1p": IDS >= 1188,
    "neighbors_int_80p": IDS >= 960,
    "neighbors_labels_label_0.5p": LABELS == "label_0.5p",
}


@pytest.fixture(autouse=True)
def small_chunks_and_own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(sidecars, "_TAGGED_ROWS", 500)
    monkeypatch.setattr(sparse_files, "_ROWS_A_CHUNK", 300)
    monkeypatch.setattr("asktwice.jobs.bench.timings._path", lambda plan: tmp_path / "timings.json")


def nearest(distances, kept=True):
    return np.where(kept, distances, np.inf).argsort(kind="stable")[:, :K]


def truth(tmp_path, base, queries, metric="l2"):
    outcome = asktwice("truth", base, queries, "--metric", metric, "-k", K, "-o", tmp_path / "ours.npz")
    assert outcome.code == 0, outcome.err
    return np.load(tmp_path / "ours.npz")


def refusal(tmp_path, base, queries):
    outcome = asktwice("truth", base, queries, "--metric", "l2", "-o", tmp_path / "ours.npz")
    assert (outcome.code, outcome.err.count("\n")) == (2, 1)
    return outcome.err


def score(tmp_path, found, published, metric="l2", base=None):
    """Of results that have lost one neighbour in ten."""
    np.save(tmp_path / "found.npy", np.where(np.arange(K) == 0, -1, found))
    scanned = ("--base", base, "--queries", base, "--metric", metric) if base else ()
    result = asktwice("score", tmp_path / "found.npy", published, *scanned, "--json").result
    return result["recall"] and round(result["recall"]["value"], 6)


def bench(spec, target="qdrant-edge:"):
    return asktwice("bench", spec, target, "--metric", "l2", "--repeat", 1, "--json")


@pytest.fixture
def cohere(tmp_path):
    (folder := tmp_path / "cohere_small_1k").mkdir()
    rows = pa.table({"id": IDS, "emb": BASE.tolist()})
    pq.write_table(rows, folder / "train.parquet")
    for part, ids in enumerate(np.split(np.random.default_rng(0).permutation(ROWS), 2)):
        pq.write_table(rows.take(ids), folder / f"shuffle_train-{part:02}-of-2.parquet")
    pq.write_table(pa.table({"id": range(QUERIES), "emb": ASKED.tolist()}), folder / "test.parquet")
    pq.write_table(pa.table({"id": IDS, "labels": LABELS}), folder / "scalar_labels.parquet")
    for name, kept in KEPT.items():
        listed = {"id": range(QUERIES), "neighbors_id": nearest(DISTANCES, kept).tolist()}
        pq.write_table(pa.table(listed), folder / f"{name}.parquet")
    return folder


@pytest.mark.parametrize("name", KEPT)
def test_each_truth_of_vectordbbench_brings_its_filter_and_lists_ids(cohere, tmp_path, name):
    case, expected = cohere if name == "neighbors" else cohere / f"{name}.parquet", nearest(DISTANCES, KEPT[name])
    ours = truth(tmp_path, cohere, case)
    assert (ours["rows"], ours["base_ids"].tolist()) == (ROWS, expected.tolist())
    assert score(tmp_path, expected, case) == score(tmp_path, expected, case, base=case) == 0.9
    result = bench(case).result
    assert (result["recall"]["value"], result["ceiling"]) == (pytest.approx(1, abs=0.03), 1)


@pytest.mark.parametrize(
    ("removed", "name", "says"),
    [
        (["train", "shuffle_train-01-of-2"], "neighbors", "1 of the 2 files"),
        (["scalar_labels"], "neighbors_labels_label_0.5p", "needs scalar_labels.parquet"),
        (["test"], None, "needs test.parquet"),
        (["neighbors"], None, "give the file of one: neighbors_head_1p.parquet"),
    ],
)
def test_a_file_that_was_not_downloaded_is_named(cohere, tmp_path, removed, name, says):
    for one in removed:
        (cohere / f"{one}.parquet").unlink()
    assert says in refusal(tmp_path, cohere, cohere / f"{name}.parquet" if name else cohere)


def test_a_filter_a_label_or_an_id_is_never_guessed(cohere, tmp_path):
    assert "which filter" in refusal(
        tmp_path, cohere, (cohere / "neighbors_head_1p.parquet").rename(cohere / "neighbors_x.parquet")
    )
    pq.write_table(pa.table({"neighbors_id": [[5, ROWS]] * QUERIES}), cohere / "neighbors.parquet")
    assert "the id 1200, which no row" in bench(cohere).err
    pq.write_table(pa.table({"id": IDS[::-1], "labels": LABELS[::-1]}), cohere / "scalar_labels.parquet")
    assert "not in the order of its ids" in refusal(tmp_path, cohere, cohere)
    pq.write_table(pa.table({"labels": LABELS[:100]}), cohere / "scalar_labels.parquet")
    assert "labels the ids 0 to 99" in refusal(tmp_path, cohere, cohere)


def test_with_no_truth_the_two_copies_of_a_train_are_still_one_base(cohere, tmp_path):
    for name in (*KEPT, "scalar_labels"):
        (cohere / f"{name}.parquet").unlink()
    assert truth(tmp_path, cohere, cohere)["rows"] == ROWS
    assert "holds no truth" in bench(cohere).err


def test_a_published_truth_is_not_overwritten(cohere):
    outcome = asktwice("truth", cohere, cohere, "--metric", "l2", "-o", cohere / "neighbors.parquet")
    assert (outcome.code, "one of the inputs" in outcome.err) == (2, True)


def write_bin(path, *arrays, rows=None):
    header = np.array([rows or len(arrays[0]), arrays[0].shape[1]], "<u4")
    path.write_bytes(b"".join(array.tobytes() for array in (header, *arrays)))
    return path


def write_truth(path, distances, kept=True, sign=1):
    ids = nearest(distances, kept)
    write_bin(path, ids.astype("<i4"), sign * np.take_along_axis(distances, ids, 1).astype("<f4"))
    return ids


def write_csr(path, dense):
    matrix = sparse.csr_array(dense)
    parts = {"<i8": [*matrix.shape, matrix.nnz, *matrix.indptr], "<i4": matrix.indices, "<f4": matrix.data}
    path.write_bytes(b"".join(np.array(values, kind).tobytes() for kind, values in parts.items()))
    return path


@pytest.mark.parametrize("name", ["base.1B.fbin", "wikipedia_base.bin"])
@pytest.mark.parametrize("header", [ROWS, 10**9])
def test_a_crop_is_read_whether_or_not_its_header_was_rewritten(tmp_path, name, header):
    base, queries = tmp_path / f"{name}.crop_nb_{ROWS}", write_bin(tmp_path / "query.public.10K.fbin", ASKED)
    assert (truth(tmp_path, write_bin(base, BASE, rows=header), queries)["neighbors"] == nearest(DISTANCES)).all()
    assert "row 700: the file is truncated" in refusal(tmp_path, write_bin(base, BASE[:700], rows=header), queries)


def test_a_truth_of_big_ann_finds_its_own_crop(tmp_path):
    (folder := tmp_path / "deep1b").mkdir()
    write_bin(folder / "query.public.10K.fbin", ASKED)
    for rows in (120, ROWS):
        write_bin(folder / f"base.1B.fbin.crop_nb_{rows}", BASE[:rows])
        write_truth(folder / f"deep-{rows}", DISTANCES[:, :rows])
    assert truth(tmp_path, folder / "deep-120", folder / "deep-120")["rows"] == 120
    assert bench(folder / f"deep-{ROWS}", "faiss:").result["recall"]["value"] > 0.8
    assert "give the file of one: deep-120, deep-1200" in bench(folder).err
    (folder / "base.1B.fbin.crop_nb_120").unlink()
    assert "fits no one base" in bench(folder / "deep-120").err


def test_the_filter_track_wants_every_tag_of_a_query(tmp_path, db):
    (folder := tmp_path / "yfcc100M").mkdir()
    random = np.random.default_rng(0)
    base, asked = (random.integers(256, size=(rows, 24), dtype=np.uint8) for rows in (ROWS, QUERIES))
    held, wanted = random.random((ROWS, 30)) < 0.2, np.eye(QUERIES, 30, dtype=bool)
    wanted[::2, 25] = True
    squared = ((base[None].astype(float) - asked[:, None]) ** 2).sum(axis=2)
    write_bin(folder / f"base.10M.u8bin.crop_nb_{len(base)}", base)
    write_bin(folder / "query.public.100K.u8bin", asked)
    write_bin(folder / "query.private.27.100K.u8bin", asked[::-1])
    tags = write_csr(folder / "base.metadata.10M.spmat", held)
    write_csr(folder / "query.metadata.public.100K.spmat", wanted)
    expected = write_truth(folder / "GT.public.ibin", squared, (held[None] >= wanted[:, None]).all(axis=2))
    plain = write_truth(folder / "unfiltered.GT.public.ibin", squared)
    write_truth(folder / "GT.private.27.ibin", squared[::-1])
    assert (truth(tmp_path, folder, folder)["neighbors"] == expected).all()
    assert (truth(tmp_path, folder, folder / "unfiltered.GT.public.ibin")["neighbors"] == plain).all()
    assert score(tmp_path, expected, folder, base=folder) == 0.9
    result = asktwice("bench", folder, db.target, "--metric", "l2", "--build", "index=none", "--json").result
    assert result["recall"]["value"] == 1
    assert {shape["name"] for shape in result["by_shape"]} == {"tags HAS ?", "tags HAS ? AND tags HAS ?"}
    assert "holds no lists" in finding(bench(folder, "faiss:").json, "unsupported")
    assert "needs query.metadata.private.27.100K.spmat" in refusal(tmp_path, folder, folder / "GT.private.27.ibin")
    write_csr(tags, held[:-1])
    assert "tags for 1,199 rows" in refusal(tmp_path, folder, folder)


def test_the_sparse_track_is_read_and_damage_is_named(tmp_path):
    (folder := tmp_path / "sparse").mkdir()
    random = np.random.default_rng(0)
    base, asked = (random.random((n, 90), np.float32) * (random.random((n, 90)) < 0.1) for n in (ROWS, QUERIES))
    base[299:301] = 0
    file, queries = write_csr(folder / "base_small.csr", base), write_csr(folder / "queries.dev.csr", asked)
    expected = write_truth(folder / "base_small.dev.gt", -asked.astype(float) @ base.T, sign=-1)
    assert (truth(tmp_path, file, queries, "ip")["neighbors"] == expected).all()
    assert score(tmp_path, expected, folder) == score(tmp_path, expected, folder, "ip", folder) == 0.9
    assert "no dense vectors" in bench(folder).err
    whole = file.read_bytes()
    file.write_bytes(whole[:-4])
    assert "its length does not fit" in refusal(tmp_path, file, queries)
    file.write_bytes(whole[:8] + np.int64(50).tobytes() + whole[16:])
    assert "outside the file's 50 dimensions" in refusal(tmp_path, file, queries)


def test_the_sets_of_ann_benchmarks_are_read_under_jaccard(tmp_path):
    random, path = np.random.default_rng(0), tmp_path / "kosarak-jaccard.hdf5"
    # A member may be listed twice.
    train, test = ([np.sort(random.integers(70, size=5 + n % 20)) for n in range(rows)] for rows in (ROWS, QUERIES))
    distances = np.array([[1 - len({*a} & {*b}) / len({*a, *b}) for b in train] for a in test])
    with h5py.File(path, "w") as file:
        file.attrs.update(type="sparse", distance="jaccard", dimension=70, point_type="bit")
        file.update(neighbors=nearest(distances), distances=np.sort(distances)[:, :K])
        for name, sets in (("train", train), ("test", test)):
            file.update({name: np.concatenate(sets), f"size_{name}": list(map(len, sets))})
    assert truth(tmp_path, path, path, "jaccard")["distances"] == pytest.approx(np.sort(distances)[:, :K])
    assert score(tmp_path, nearest(distances), path, "jaccard", path) == 0.9
    with h5py.File(path, "r+") as file:
        file["size_train"][0] += 1
    assert "size_train does not add up" in refusal(tmp_path, path, path)


def test_a_folder_as_a_base_is_its_base_or_is_named_for_what_it_is(cohere, tmp_path):
    def build(base, name):
        return asktwice(
            "dataset", "build", tmp_path / name, "--base", base, "--queries", cohere, "--metric", "l2", "-k", 5
        )

    assert build(cohere, "built").code == 0
    assert truth(tmp_path, tmp_path / "built", cohere)["rows"] == ROWS
    assert "is a vectordata dataset" in build(tmp_path / "built", "again").err
    assert "takes in the queries' file" in build(write_set(tmp_path / "shop"), "again").err
