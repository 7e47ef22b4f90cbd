"""A store's own rows as the data. Truths are held to numpy."""

import json
import shutil
import tempfile

import lancedb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from lancedb.index import IvfFlat

from asktwice.jobs.bench.from_store import Picking, from_store
from asktwice.jobs.bench.specs import source_store
from asktwice.model.metric import Metric
from asktwice.model.progress import Progress
from asktwice.stores import open_store
from command import asktwice, codes, finding
from parquet_set import ASKED, BASE, bench, embeddings
from postgres_kit import literal

ROWS = 300
VECTORS, SHELF = BASE[:ROWS], np.arange(ROWS) % 5
EXACT = ("--build", "index=none")


@pytest.fixture
def items(db):
    """With no index. Its text looks like numbers, and its floats like integers."""
    db.run("CREATE TABLE items (embedding vector(16), shelf int, zip text, price float8, meta jsonb, tags text[])")
    cells = zip(map(literal, VECTORS), SHELF.tolist(), strict=True)
    db.copy("items", ((vector, n, str(n), n, json.dumps({"odd": n % 2 == 1}), "{a}") for vector, n in cells))
    return db


def arrow_rows(vectors=VECTORS):
    meta = [{"odd": bool(n % 2)} for n in SHELF]
    columns = {"shelf": SHELF, "zip": SHELF.astype(str), "price": SHELF.astype(float), "meta": meta}
    return pa.table({"embedding": embeddings(vectors), **columns})


def write_queries(path, **columns):
    pq.write_table(pa.table({"embedding": embeddings(ASKED[:4]), **columns}), path)
    return str(path)


def loaded(workload):
    return np.concatenate([part.vectors for part in workload.slices()])


def nearest(vectors, query, k=10):
    return vectors[np.argsort(np.linalg.norm(vectors - query, axis=1))[:k]]


def test_a_list_is_copied_for_a_querys_own_filter(items, tmp_path):
    items.run("UPDATE items SET tags = CASE shelf WHEN 0 THEN NULL WHEN 1 THEN '{}' ELSE ARRAY['a', zip] END")
    picking = Picking(queries=write_queries(tmp_path / "q.parquet", filter=["tags HAS '3'"] * 4))
    with from_store(open_store(items.target), picking, None, Metric.L2, Progress()) as workload:
        assert np.array_equal(loaded(workload)[workload.truth[0]], nearest(VECTORS[SHELF == 3], ASKED[0]))
    assert bench(items.target, "qdrant-edge:", "--queries", picking.queries).result["recall"]["value"] == 1


def test_every_store_gives_the_same_copy_and_the_truth_of_each_querys_own_filter(items, tmp_path):
    pq.write_table(arrow_rows()[::-1], tmp_path / "items.parquet")
    table = lancedb.connect(tmp_path / "lance").create_table("items", arrow_rows())
    table.create_index("embedding", config=IvfFlat(num_partitions=1))
    kept = {"zip = '3'": SHELF == 3, "price < 1.5": SHELF < 2, "NOT meta.odd = TRUE": SHELF % 2 == 0, "": SHELF >= 0}
    picking, identities = Picking(queries=write_queries(tmp_path / "q.parquet", filter=list(kept))), set()
    for target in (items.target, f"file:{tmp_path}/items.parquet", f"lancedb:{tmp_path}/lance"):
        with from_store(open_store(target), picking, None, Metric.L2, Progress()) as workload:
            assert workload.columns == {"meta_odd": "bool", "price": "float", "zip": "text"}
            for query, truth, among in zip(ASKED, workload.truth, kept.values(), strict=False):
                assert np.array_equal(loaded(workload)[truth], nearest(VECTORS[among], query))
            identities.add(workload.identity)
    assert len(identities) == 1


def test_held_out_rows_are_not_loaded_and_ask_within_their_own_group(items):
    with from_store(open_store(items.target), Picking(per="shelf"), 5, Metric.L2, Progress()) as workload:
        rows = loaded(workload)
    numbers = {vector.tobytes(): row for row, vector in enumerate(VECTORS)}
    held, others = ([numbers[vector.tobytes()] for vector in some] for some in (workload.queries, rows))
    assert (len(held), sorted(held + others)) == (ROWS // 10, list(range(ROWS)))
    for row, truth in zip(held, workload.truth, strict=True):
        assert np.array_equal(rows[truth], nearest(rows[SHELF[others] == SHELF[row]], VECTORS[row], 5))


def test_a_load_is_found_again_until_the_source_changes_and_no_password_is_kept(items, tmp_path):
    reader = f"{items.target}{'&' if '?' in items.target else '?' if '://' in items.target else ' '}password=hunter2"
    options = (reader, items.target, "--per", "shelf", "--sample", 20, *EXACT)
    first = bench(*options, "--html", tmp_path / "page.html")
    result = first.result
    assert (result["query_source"], result["queries"], result["rows"]) == ("held-out", 20, ROWS - 20)
    assert (result["recall"]["value"], result["index"].startswith("asktwice_public_items_")) == (1, True)
    assert "20 rows held out" in finding(result, "queries-held-out")
    assert "hunter2" not in first.out + first.err + "".join(file.read_text() for file in tmp_path.iterdir())
    items.run("UPDATE items SET zip = 'moved' WHERE shelf = 0")  # the rows move, and what is copied stays the same
    assert bench(*options, "--phase", "search").result["recall"]["value"] == 1
    assert codes(bench(*options, "--phase", "search", "--seed", 1).result) == {"no-schema"}
    items.run("UPDATE items SET shelf = 9 WHERE embedding = %s::vector", literal(VECTORS[7]))
    assert codes(bench(*options, "--phase", "search").result) == {"no-schema"}
    items.run("UPDATE items SET shelf = 2 WHERE shelf = 9")
    assert "dropped" in finding(bench(*options, "--phase", "drop").result, "phase-done")


def test_given_queries_take_their_group_from_a_column_of_text(items, tmp_path):
    lines = [f'"{literal(vector)}",{shelf},{shelf}' for vector, shelf in zip(ASKED, ("1", "2", ""), strict=False)]
    (tmp_path / "q.csv").write_text("\n".join(["embedding,shelf,zip", *lines]))
    result = bench(items.target, "qdrant-edge:", "--queries", tmp_path / "q.csv", "--per", "shelf,zip").result
    assert (result["query_source"], result["queries"], result["rows"], result["recall"]["value"]) == (
        "given",
        2,
        ROWS,
        1,
    )
    assert result["shapes"][0]["shape"] == "shelf = ? AND zip = ?"
    assert "1 queries have no shelf" in finding(result, "queries-left-out")


def test_rows_with_no_distance_are_left_out_and_counted(tmp_path):
    pq.write_table(arrow_rows(VECTORS * (SHELF > 0)[:, None]), tmp_path / "items.parquet")
    result = asktwice("bench", f"file:{tmp_path}/items.parquet", "faiss:", "--metric", "cosine", "--json").result
    assert (result["rows"] + result["queries"], "60 rows" in finding(result, "rows-left-out")) == (240, True)


def test_bad_input_names_its_cause(items, tmp_path, monkeypatch):
    items.run("CREATE TABLE flags AS SELECT '{1:1}/3'::sparsevec AS v")
    queries = write_queries(tmp_path / "q.parquet")
    for options, says in [
        ((), "--index: say which vectors"),
        (("--index", "flags"), "one dense vector a row"),
        (("--index", "items", "--per", "shelve"), "has no column 'shelve'"),
        (("--index", "items", "--per", "tags"), "holds lists"),
        (("--index", "items", "--per", "meta.even"), "has a value for meta.even"),
        (("--index", "items", "--sample", 151), "less than half"),
        (("--index", "items", "--per", "shelf", "--queries", queries), "the queries have no column shelf"),
    ]:
        outcome = bench(items.target, "faiss:", *options)
        assert (outcome.code, says in outcome.err) == (2, True), outcome.err
    assert "--metric" in asktwice("bench", items.target, "faiss:", "--index", "items").err
    full = shutil.disk_usage(tempfile.gettempdir())._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: full)
    assert "1000 B free" in bench(items.target, "faiss:", "--index", "items").err


def test_a_dataset_keeps_its_meaning_where_it_looks_like_a_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("faiss", "k=10"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "dataset.yaml").touch()
    datasets = ["words", "words:size=100k", "faiss:size=1m", "k=10:default", "https://example.org/words", "a.hdf5"]
    datasets += [f"file://{tmp_path}/faiss:size=1m", f"file:{tmp_path}/faiss/dataset.yaml"]
    stores = ["dbname=shop", "postgresql:///shop", f"lancedb:{tmp_path}", f"file://{tmp_path}", "file:rows.csv"]
    assert [spec for spec in datasets + stores if source_store(spec)] == stores
