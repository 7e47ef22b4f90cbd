import re
import shutil
import time
from contextlib import contextmanager

import h5py
import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from playwright.sync_api import sync_playwright

from asktwice.datasets.formats import pnode
from asktwice.datasets.formats.slab import write_slab
from asktwice.stores import loading
from asktwice.stores.postgres.scratch import bench as postgres_bench
from command import asktwice, codes, finding
from parquet_set import ASKED, BASE, ON_LISTS, ON_OBJECTS, QUERIES, ROWS, TAGS, bench, embeddings, write_set

WIDE = ("--set", "hnsw.ef_search=1000")


def tables(db):
    return [name for (name,) in db.run("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")]


def row_lengths(vectors):
    return np.linalg.norm(vectors, axis=1, keepdims=True)


def judged(result):
    return result["judged_recall"]["value"]


@pytest.mark.parametrize(
    ("target", "options"),
    [
        ("qdrant-edge:", ("--build", "full_scan_threshold=10", "--set", "hnsw_ef=1000")),
        ("qdrant-local:", ()),
        ("chroma:", ("--set", "ef_search=500")),
        ("lancedb:", ("--build", "index=IVF_FLAT", "--build", "num_partitions=4", "--set", "nprobes=4")),
        ("milvus-lite:", ("--set", "ef=1000")),
    ],
)
def test_every_store_loads_searches_and_drops(spec, tmp_path, target, options):
    target += str(tmp_path / "store.db")
    outcome = bench(spec, target, *options, "--concurrency", 2)
    assert (outcome.code, outcome.result["embedded"], outcome.result["errors"]) == (0, True, 0), outcome.out
    assert judged(outcome.result) > 0.97
    size = outcome.result["index_bytes"]
    assert BASE.nbytes < size < 2 * BASE.nbytes if target.startswith(("qdrant-edge", "lancedb")) else size is None
    assert bench(spec, target, *options, "--phase", "drop").code == 0
    assert codes(bench(spec, target, *options, "--phase", "search").result) == {"no-schema"}


def test_postgres_reports_everything_and_indexes_only_what_predicates_use(db, spec):
    result = bench(spec, db.target, *WIDE, "--build", "m=8", "--concurrency", 2).result
    assert (judged(result), result["k"], result["queries"], result["embedded"]) == (1, 10, QUERIES, False)
    assert (result["build"]["m"], result["set"]) == ("8", {"hnsw.ef_search": "1000"})
    assert "pgvector" in result["engine_version"]
    assert result["build_seconds"] > 0 < result["throughput"]["low"] <= result["throughput"]["high"]
    assert result["latency_ms"]["p50"] <= result["latency_ms"]["p95"] <= result["latency_ms"]["p99"]
    shapes = {part["name"]: part["queries"] for part in result["by_shape"]}
    assert shapes == {"shelf = ?": 20, "shelf >= ? AND price < ?": 20, "name = ?": 20}
    assert [part["name"] for part in result["by_selectivity"]] == ["about 100%", "about 10%"]
    indexed = {
        re.search(r"\((\w+)", text)[1]
        for (text,) in db.run("SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'")
    }
    assert indexed == {"asktwice_id", "asktwice_vector", "shelf", "price", "name"}
    assert "m='8'" in db.run("SELECT indexdef FROM pg_indexes WHERE indexdef LIKE '%hnsw%'")[0][0]


def test_the_server_sees_one_prepare_for_each_shape(db, spec):
    bench(spec, db.target, "--phase", "schema", "--phase", "load")
    log = db.server.folder / "log"
    start = log.stat().st_size
    assert bench(spec, db.target, "--phase", "search", "--set", "log_min_duration_statement=0").result["build_seconds"]
    said = log.read_bytes()[start:]
    assert len(re.findall(rb"parse asktwice_\w+: SELECT", said)) == 3
    assert len(re.findall(rb"execute asktwice_\w+: SELECT", said)) > 2 * QUERIES


def test_a_low_ceiling_is_refused_before_anything_is_created_and_an_exact_search_reads_it(db, tmp_path):
    spec = write_set(tmp_path / "sparse", [f"price < {n % 5}" for n in range(QUERIES)])  # 0, 2, 4, 6 or 8 rows
    refused = bench(spec, db.target)
    assert (refused.code, tables(db)) == (3, [])
    assert "0.400 on sparse" in finding(refused.json, "low-ceiling")
    result = bench(spec, db.target, "--min-attainable", 0, "--build", "index=none").result
    assert result["recall"]["value"] == pytest.approx(result["ceiling"]) == pytest.approx(0.4)
    assert (result["attainable_recall"]["value"], result["judged_queries"]) == (1, 48)
    assert "exact-plan" in codes(result)


def test_shapes_that_cannot_run_are_all_refused_at_once(db, tmp_path):
    filters = ["name IS MISSING OR shelf > 1", "name CONTAINS 'it'", "shelf > 1"] * 20
    outcome = bench(write_set(tmp_path / "odd", filters), db.target, f"chroma:{tmp_path}/chroma")
    said = finding(outcome.json, "unsupported")
    assert (outcome.code, tables(db)) == (3, [])
    assert ("IS MISSING" in said, "name CONTAINS ?" in said, "; shelf > ?" in said) == (True, True, False)


def test_postgres_means_by_a_filter_what_the_truth_does(db, tmp_path):
    filters = [
        "NOT (name = 'x')",
        "name NOT IN ('x', 'a,\"b')",
        "shelf IN (1, 2) OR name IS NULL",
        "name < 'J' OR unused = TRUE",
        "name CONTAINS '1'",
        "shelf != 3.0",
        "name IS MISSING OR shelf = 1",
        "words CONTAINS 's 2' AND words < 'b 1'",
        "meta.at.city IN ('c1', 'c2') AND NOT meta.floor = 1",
        *(
            f"{key} {test}"
            for key in ("tags", "meta.at.zips")
            for test in ("!= 3", "> 9", "IN (1, 8)", "NOT IN (1, 2)")
        ),
        *(f"{key} IS {state}" for key in ("tags", "meta.floor", "meta.at.zips") for state in ("NULL", "EMPTY")),
        "meta.floor IS MISSING",
        "NOT tags HAS 1",
        *ON_LISTS,
        *ON_OBJECTS,
    ]
    assert judged(bench(write_set(tmp_path / "odd", filters), db.target, "--build", "index=none").result) == 1
    indexes = " ".join(text for (text,) in db.run("SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'"))
    assert "gin (tags)" in indexes and "btree ((((meta ->> 'floor'::text))::bigint))" in indexes


@pytest.mark.parametrize(
    ("target", "filters", "options"),
    [
        ("qdrant-edge:", [*ON_OBJECTS, "tags != 3", "tags > 9", "tags IN (1, 8)", "tags IS EMPTY"], ()),
        ("lancedb:", [*ON_OBJECTS, "tags IN (1, 8)", "tags IS EMPTY"], ("--build", "index=IVF_FLAT")),
        ("milvus-lite:", ON_OBJECTS, ("--build", "index=FLAT")),
        ("chroma:", ["NOT tags HAS 1"], ("--set", "ef_search=500")),
    ],
)
def test_predicates_on_lists_and_objects_run_on_the_stores_that_have_them(tmp_path, target, filters, options):
    outcome = bench(write_set(tmp_path / "shop", [*ON_LISTS, *filters]), target, *options)
    assert (outcome.code, outcome.result["errors"], outcome.result["ceiling"]) == (0, 0, 1), outcome.out
    assert min(shape["recall"] for shape in outcome.result["by_shape"]) > 0.9


@pytest.mark.parametrize(
    ("target", "filter", "says"),
    [
        ("chroma:", "meta.floor = 2", "cannot filter by a nested key"),
        ("chroma:", "tags > 3", "no > for a list"),
        ("faiss:", "tags HAS 3", "holds no lists"),
        ("qdrant-edge:", "shelves = 3", "no column shelves"),
        ("qdrant-edge:", "meta.roof = 3", "no column meta.roof"),
        ("qdrant-edge:", "shelf HAS 3", "HAS is for lists"),
        ("qdrant-edge:", "tags HAS 'a'", "compared with a column of type integer"),
    ],
)
def test_a_predicate_that_cannot_run_is_not_blamed_on_the_ceiling(tmp_path, target, filter, says):
    outcome = bench(write_set(tmp_path / "shop", [filter]), target)
    assert (outcome.code, codes(outcome.json)) == (3, {"unsupported"})
    assert says in finding(outcome.json, "unsupported")


def test_a_nan_in_a_column_is_null_to_the_truth_and_to_every_engine(db, tmp_path):
    spec = write_set(tmp_path / "gaps", ["price > 100", "price IS NULL"] * 30)
    for file in spec.glob("base-*"):
        table = pq.read_table(file)
        prices = np.where(np.arange(len(table)) % 3, table["price"], np.nan)
        pq.write_table(table.drop_columns("price").append_column("price", pa.array(prices)), file)
    outcome = bench(spec, db.target, "qdrant-edge:", "--build", "index=none")
    assert [result["recall"]["value"] for result in outcome.results] == [1, 1]


def test_a_comparand_too_large_for_its_column_is_refused_before_the_load(db, tmp_path):
    outcome = bench(write_set(tmp_path / "huge", [f"shelf < {2**63}"] * QUERIES), db.target)
    assert ("64-bit" in finding(outcome.json, "unsupported"), tables(db)) == (True, [])


@pytest.mark.parametrize(("length", "code"), [(1, 0), (3, 2)])
def test_the_distance_is_guessed_only_if_the_base_has_unit_length_too(tmp_path, length, code):
    for name, vectors in (("base", length * BASE / row_lengths(BASE)), ("queries", ASKED / row_lengths(ASKED))):
        pq.write_table(pa.table({"embedding": embeddings(vectors)}), tmp_path / f"{name}.parquet")
    outcome = asktwice("bench", tmp_path, "faiss:", "--dry-run")
    assert (outcome.code, "--metric" in outcome.err) == (code, code == 2)


def test_a_dry_run_prints_the_schema_and_statements_and_creates_nothing(db, spec):
    outcome = asktwice("bench", spec, db.target, "--metric", "l2", "--dry-run")
    assert (outcome.code, tables(db)) == (0, [])
    assert "20  shelf >= ? AND price < ?" in outcome.out
    assert '"price" float8, "name" text, "unused" bool)' in outcome.out
    assert 'WHERE "shelf" >= $2::int8 AND "price" < $3::float8 ORDER BY' in outcome.out


@pytest.mark.parametrize("phases", [(), ("--phase", "drop"), ("--phase", "load")])
def test_what_we_did_not_create_is_left_alone(db, spec, tmp_path, phases):
    name = bench(spec, db.target, "--dry-run").result["index"]
    db.run(f"CREATE TABLE {name} AS SELECT 'mine' AS owner")
    assert codes(bench(spec, db.target, *phases).json) == {"not-ours"}
    assert db.run(f"SELECT * FROM {name}") == [("mine",)]
    folder = tmp_path / "edge" / bench(spec, "qdrant-edge:", "--dry-run").result["index"]
    folder.mkdir(parents=True)
    assert (bench(spec, f"qdrant-edge:{folder.parent}", *phases).code, folder.exists()) == (3, True)


def trap(db, name, action):
    db.run(
        f"CREATE OR REPLACE FUNCTION trap() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {action}; RETURN NEW; END $$"
    )
    db.run(f"CREATE OR REPLACE TRIGGER trap BEFORE INSERT ON {name} FOR EACH ROW EXECUTE FUNCTION trap()")


def test_writes_that_are_dropped_in_silence_are_counted_and_a_load_resumes(db, spec):
    name = bench(spec, db.target, "--phase", "schema").result["index"]
    trap(db, name, "IF NEW.asktwice_id % 100 = 7 THEN RETURN NULL; END IF")
    for phases in ((), ("--phase", "search")):
        outcome = bench(spec, db.target, *phases)
        assert (outcome.code, outcome.result["recall"]) == (3, None)
        assert "1,485 of 1,500" in finding(outcome.result, "partial-load")
    db.run(f"DROP TRIGGER trap ON {name}")
    assert "15 more rows" in finding(bench(spec, db.target, "--phase", "load").result, "phase-done")
    assert bench(spec, db.target, *WIDE).result["load_seconds"] is None
    db.run(f"DROP INDEX {name}_v")
    assert codes(bench(spec, db.target, "--phase", "search").result) == {"index-not-built"}


def test_a_failing_write_is_tried_again_and_then_named(db, spec, monkeypatch):
    monkeypatch.setattr(loading, "_BACKOFF_SECONDS", (0, 0))
    name = bench(spec, db.target, "--phase", "schema").result["index"]
    trap(db, name, "RAISE 'overloaded'")
    assert "overloaded" in finding(bench(spec, db.target).result, "partial-load")
    db.run("CREATE SEQUENCE tries")
    trap(db, name, "IF nextval('tries') <= 2 THEN PERFORM pg_terminate_backend(pg_backend_pid()); END IF")
    assert bench(spec, db.target, "--phase", "load").code == 0
    assert db.run(f"SELECT count(*) FROM {name}") == [(ROWS,)]


def meddling(monkeypatch, meddle):
    """Put something between the benchmark and the real server."""
    real = postgres_bench.PostgresBench.searcher

    @contextmanager
    def searcher(*arguments):
        with real(*arguments) as search:
            yield lambda question: meddle(question) or search(question)

    monkeypatch.setattr(postgres_bench.PostgresBench, "searcher", searcher)


def test_a_failed_search_is_a_miss(db, spec, monkeypatch):
    def cut(question):
        if question.shape.text == "name = ?":
            raise psycopg.DataError("out of range")

    meddling(monkeypatch, cut)
    result = bench(spec, db.target, *WIDE).result
    assert (judged(result), result["errors"]) == (pytest.approx(2 / 3), 40)
    assert "out of range" in finding(result, "search-errors")


def test_a_lost_connection_is_no_miss(db, spec, monkeypatch):
    def cut(question):
        raise psycopg.OperationalError("cut off")

    meddling(monkeypatch, cut)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    result = bench(spec, db.target).result
    assert (result["judged_recall"], codes(result)) == (None, {"search-unavailable"})


def test_under_a_rate_waiting_counts_as_latency(db, spec, monkeypatch):
    meddling(monkeypatch, lambda question: time.sleep(0.005))
    result = bench(spec, db.target, "--rate", 5000).result
    # Half of the queries wait behind at least 30 others that each take 5 ms, and were due within 12 ms.
    assert result["latency_ms"]["p50"] > 130
    assert "behind-rate" in codes(result)


def test_a_client_that_is_the_bottleneck_says_so():
    from asktwice.jobs.bench.grading import speed_findings
    from asktwice.jobs.bench.search import Round

    def said(cpu_seconds, embedded):
        return [f.code for f in speed_findings([Round([[1]], [], np.ones(1), 1.0, cpu_seconds)], embedded, None)]

    assert (said(0.95, False), said(0.2, False), said(0.95, True)) == (["client-bound"], [], [])


@pytest.fixture
def hdf5(tmp_path):
    distances = np.linalg.norm(BASE[None] - ASKED[:, None], axis=2)
    with h5py.File(tmp_path / "noise-16-euclidean.hdf5", "w") as file:
        file.attrs["distance"] = "euclidean"
        file.update(train=BASE, test=ASKED, neighbors=distances.argsort()[:, :20], distances=np.sort(distances)[:, :20])
    return tmp_path / "noise-16-euclidean.hdf5"


def test_an_hdf5_file_is_swept_on_several_targets_and_drawn(db, hdf5, tmp_path):
    outcome = asktwice(
        "bench", hdf5, "faiss:", "hnswlib:", db.target, "--build", "faiss:index=IVF16,Flat", "--sweep", "nprobe=1,16",
        "--set", "ef=200", "--json", "--html", tmp_path / "page.html",
    )  # fmt: skip
    assert [(r["engine"], r["k"], r["set"]) for r in outcome.results] == [
        ("faiss", 20, {"nprobe": "1"}),
        ("faiss", 20, {"nprobe": "16"}),
        ("hnswlib", 20, {"ef": "200"}),
        ("postgres", 20, {}),
    ]
    assert judged(outcome.results[0]) < 0.7 < judged(outcome.results[1]) == 1
    text = asktwice("bench", hdf5, "faiss:", db.target, "-k", 5).out
    assert text.index("\nserver ") < text.index("\npostgres ") < text.index("\nembedded ") < text.index("\nfaiss ")
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium") or pytest.skip("chromium is not installed")
        page = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"]).new_page()
        page.goto((tmp_path / "page.html").as_uri())
        assert [chart.locator(".mark").count() for chart in page.locator("figure > svg").all()] == [1, 3]


def test_builds_multiply_without_duplicates_and_each_gets_the_settings_that_apply(db, hdf5, tmp_path):
    builds = ("postgres:index=hnsw", "postgres:index=ivfflat", "postgres:index=none", "m=4,8")
    builds += ("faiss:index=IVF16,Flat", "faiss:index=HNSW16")
    options = [db.target, "faiss:", "hnswlib:", *(part for build in builds for part in ("--build", build))]
    outcome = bench(hdf5, *options, "--sweep", "hnsw.ef_search=20,40", "--set", "nprobe=16", "--html", tmp_path / "p")
    assert [result["variant"].split()[2:] for result in outcome.results] == [
        *(["index=hnsw", f"m={m}", f"hnsw.ef_search={ef}"] for m in (4, 8) for ef in (20, 40)),
        ["index=ivfflat"],
        ["index=none"],
        ["index=IVF16,Flat", "nprobe=16"],
        ["index=HNSW16"],
        [],
    ]
    assert len(tables(db)) == 4
    for result in outcome.results[:5]:
        assert db.run(f"SELECT pg_relation_size('{result['index']}_v')") == [(result["index_bytes"],)]
    none, *files = (result["index_bytes"] for result in outcome.results[5:])
    assert none is None and all(BASE.nbytes < size < 4 * BASE.nbytes for size in files)
    page = (tmp_path / "p").read_text()
    assert all(said in page for said in (">postgres index=hnsw m=4<", ">index=hnsw, m=8<", "<th>index size", " KiB"))
    assert page.count('class="series"') == 7
    text = asktwice("bench", hdf5, "hnswlib:", "--build", "M=4,8", "--repeat", 1).out
    assert re.search(r"\nhnswlib +\S+ +M=8 +defaults .* KiB", text)
    assert (bench(hdf5, *options, "--phase", "drop").code, tables(db)) == (0, [])


def test_qdrant_searches_by_each_quantisation_and_counts_its_codes(hdf5):
    builds = [part for kind in ("none", "scalar", "binary", "product") for part in ("--build", f"quantization={kind}")]
    builds += ["--build", "ef_construct=16", "--build", "full_scan_threshold=10"]
    results = bench(hdf5, "qdrant-edge:", *builds, "--sweep", "rescore=false,true", "--set", "oversampling=4").results
    found = {(result["build"]["quantization"], result["set"].get("rescore")): result for result in results}
    assert len(found) == len(results) == 7
    for kind in ("binary", "product"):
        assert judged(found[kind, "false"]) + 0.1 < judged(found[kind, "true"])
    saved = found["none", None]["index_bytes"] - found["scalar", "true"]["index_bytes"]
    assert saved == pytest.approx(ROWS * (64 - 20), rel=0.1)  # 16 floats, against 16 bytes and a correction


def test_lancedb_builds_each_kind_once_for_the_parameters_that_it_takes(hdf5):
    builds = ("--build", "index=IVF_RQ", "--build", "index=IVF_HNSW_FLAT", "--build", "m=4,12")
    coded, sparse, dense = bench(hdf5, "lancedb:", *builds, "--set", "ef=200").results
    assert (coded["varied"], coded["set"], dense["set"]) == ({"index": "IVF_RQ"}, {}, {"ef": "200"})
    assert coded["index_bytes"] < BASE.nbytes < sparse["index_bytes"] < dense["index_bytes"]
    assert min(judged(coded), judged(dense)) > 0.7


def test_a_parameter_added_since_a_load_was_made_does_not_rename_it(spec):
    assert bench(spec, "qdrant-edge:", "--dry-run").result["index"] == "asktwice_shop_33701960"


def test_the_report_says_that_data_stays_only_where_it_does(hdf5, tmp_path):
    kept = f"faiss:{tmp_path / 'kept'}"
    assert f"stays loaded in {kept} until" in asktwice("bench", hdf5, "hnswlib:", kept, "--repeat", 1).out
    for gone in (("hnswlib:",), (kept, "--phase", "search", "--phase", "drop")):
        outcome = asktwice("bench", hdf5, *gone, "--repeat", 1)
        assert (outcome.code, "stays loaded" in outcome.out) == (0, False)


def test_a_wrong_published_truth_is_refused(spec, db):
    wrong = np.random.default_rng(0).integers(ROWS, size=(QUERIES, 10))
    pq.write_table(pa.table({"neighbors": wrong.tolist()}), spec / "truth.parquet")
    assert codes(bench(spec, db.target).result) == {"truth-contradicted"}


@pytest.mark.parametrize(
    ("options", "says"),
    [
        (("-k", 21), "deeper than the truth"),
        (("--build", "mm=3"), "no target has mm"),
        (("--build", "m=lots"), "whole number"),
        (("--build", "m=auto"), "whole number"),
        (("--build", "m=1"), "from 2 to 100"),
        (("--build", "index=ivfflat", "--build", "lists=0"), "from 1 to 32,768"),
        (("--build", "index=ivfflat", "--sweep", "hnsw.ef_search=10,100"), "would do nothing"),
        (("faiss:", "--set", "nprobe=4"), "the index is HNSW16"),
        (("faiss:", "--build", "faiss:index=IVF4096,Flat"), "cannot train 4,096 lists"),
        (("lancedb:", "--set", "ef=40"), "the index is IVF_PQ"),
        (("milvus-lite:", "--set", "nprobe=4"), "the index is HNSW"),
        (("--build", "m=8,1"), "from 2 to 100"),
        (("--build", "index=ivfflat", "--build", "lists=2,4", "--set", "hnsw.ef_search=9"), "would do nothing"),
        (("chroma:", "--build", "ef_search=50,60", "--set", "ef_search=40"), "below the ef_search of its build"),
        (("qdrant-edge:", "--set", "rescore=true"), "not quantised"),
        (("qdrant-edge:", "--build", "quantization=binary", "--set", "oversampling=0.5"), "a number, from 1"),
        (("qdrant-edge:", "--build", "quantization=8"), "none, scalar, binary, product"),
        (("qdrant-local:", "--build", "quantization=scalar"), "does not quantise"),
        (("--sample", 5), "--sample: it is for a SPEC that is a store"),
        (("--build", "index=tree"), "hnsw, ivfflat"),
        (("--set", "hnsw.ef_serch=3"), "hnsw.ef_search"),
        (("--sweep", "hnsw.ef_search=10,0"), "valid range"),
        (("--metric", "cosine"), "made under l2"),
    ],
)
def test_bad_input_is_exit_2_before_anything_is_created(db, hdf5, options, says):
    outcome = asktwice("bench", hdf5, db.target, *options)
    assert (outcome.code, tables(db)) == (2, [])
    assert says in outcome.err


def test_a_vectordata_ladder_is_surveyed_then_run_from_its_profiles(db, spec, tmp_path):
    built = asktwice(
        "dataset", "build", tmp_path / "ladder", "--base", spec / "base-*.parquet",
        "--queries", spec / "queries.parquet", "--column", "embedding",
        "--metric", "l2", "-k", 10, "--sizes", 200,
    )  # fmt: skip
    assert built.code == 0, built.err
    surveyed = asktwice("dataset", "survey", f"{tmp_path}/ladder:profile=*", "--min-attainable", 0, "--json").results
    low = min((one for one in surveyed if one["ceiling"]), key=lambda one: one["ceiling"])
    asked = (f"{tmp_path}/ladder:{low['profile']}", db.target, "--build", "index=none", "--json", "--repeat", 1)
    refused = asktwice("bench", *asked)
    assert (refused.code, tables(db)) == (3, [])
    assert "would pass: default" in finding(refused.json, "low-ceiling")
    result = asktwice("bench", *asked, "--min-attainable", 0).result
    assert result["recall"]["value"] == pytest.approx(low["ceiling"]) == pytest.approx(result["ceiling"])
    assert (result["attainable_recall"]["value"], result["metric"], result["dimensions"]) == (1, "l2", 16)


def test_a_vectordata_predicate_on_a_list_runs(spec, tmp_path):
    inputs = ("--base", spec / "base-*.parquet", "--queries", spec / "queries.parquet", "--column", "embedding")
    built = asktwice("dataset", "build", tmp_path / "d", *inputs, "--metric", "l2", "-k", 10, "--selectivity", 0.1)
    assert built.code == 0, built.err
    predicate = pnode.encode(pnode.Term("tags", "=", ("int",)), [3])
    write_slab(tmp_path / "d/profiles/base/predicates-0.1.slab", [predicate] * QUERIES)
    kept = np.flatnonzero([3 in (own or ()) for own in TAGS])
    nearest = kept[np.linalg.norm(BASE[None, kept] - ASKED[:, None], axis=2).argsort()[:, :10]]
    rows = np.insert(nearest, 0, 10, axis=1).astype("<i4")
    rows.tofile(tmp_path / "d/profiles/1500-0.1/prefiltered_neighbor_indices.ivecs")
    result = bench(f"{tmp_path}/d:1500-0.1", "qdrant-edge:").result
    assert (judged(result), result["by_shape"][0]["name"]) == (1, "tags = ?")


def test_the_reference_tools_own_dataset_runs(shared):
    outcome = asktwice("bench", shared / "vectordata" / "toy", "qdrant-edge:", "--json", "--min-attainable", 0, "-k", 5)
    assert (outcome.code, judged(outcome.result), outcome.result["k"]) == (0, 1, 5)
