"""FAISS, LanceDB and Qdrant Edge. Elasticsearch and OpenSearch are in stores/test_elastic.py, beside their nodes."""

import json
import shutil
import tempfile
from contextlib import closing

import faiss
import lancedb
import numpy as np
import pyarrow as pa
import pytest
import qdrant_edge as edge
from lancedb.index import IvfPq

from advice_kit import BAR, OTHERS, ROWS, SHELVES, VECTORS, advise, on_its_shelf, only_try, recall_of
from asktwice.jobs.advise.tuning import Tuning
from asktwice.stores.index_files.advice import FaissWorkshop
from asktwice.stores.index_files.bench import FaissBench
from asktwice.stores.lancedb.advice import LanceWorkshop
from asktwice.stores.qdrant.advice import QdrantWorkshop
from asktwice.stores.scratch import Folders
from command import codes, finding
from postgres_kit import noise

SIZE = VECTORS.shape[1]
EVEN = noise(ROWS, SIZE)  # tight clusters now and then split a graph


def contents(folder):
    """Edge writes its JSON again whenever a shard is opened, with the keys in any order."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: json.loads(path.read_bytes()) if path.suffix == ".json" else path.read_bytes() for path in files}


def applied(result):
    names = {}
    for statement in result["apply"]:
        exec(statement, names)
    return names


def faiss_file(folder, recipe, ids=None, vectors=VECTORS, metric=faiss.METRIC_L2):
    (folder := folder / "it's here").mkdir()
    index = faiss.index_factory(SIZE, recipe, metric)
    index.train(vectors)
    index.add(vectors) if ids is None else index.add_with_ids(vectors, ids)
    faiss.write_index(index, str(path := folder / "items.faiss"))
    return path


def searching(path, row_of=int):
    index = faiss.read_index(str(path))
    return lambda query, _: map(row_of, index.search(query[None], 10)[1][0])


def edge_shard(folder, threshold=10, **config):
    (folder := folder / "it's here").mkdir()
    graph, optimizers = edge.HnswIndexConfig(2, 4, threshold), edge.EdgeOptimizersConfig(indexing_threshold=1)
    vectors = {name: edge.EdgeVectorParams(SIZE, edge.Distance.Euclid) for name in ("v", "other")}
    config = edge.EdgeConfig(vectors, hnsw_config=graph, optimizers=optimizers, **config)
    with closing(edge.EdgeShard.create(str(folder), config)) as shard:
        rows = enumerate(zip(EVEN.tolist(), SHELVES.tolist(), strict=True))
        points = [edge.Point(row, {"v": vector}, {"meta": {"shelf": shelf}}) for row, (vector, shelf) in rows]
        shard.update(edge.UpdateOperation.upsert_points(points))
        shard.optimize()
    edge.EdgeShard.load(str(folder)).close()  # the first opening fills in the defaults
    return folder


def test_a_faiss_file_of_poor_codes_is_rebuilt_from_the_originals_under_its_own_ids(tmp_path, monkeypatch):
    only_try(monkeypatch, FaissWorkshop, 0, 1, 4)
    path = faiss_file(tmp_path, "IVF16,PQ2x4np", ids=7 * np.arange(ROWS))
    assert "needs-base" in codes(advise(f"faiss:{path}", tmp_path).result)
    rows = ({"id": 7 * row, "embedding": vector} for row, vector in enumerate(VECTORS.tolist()))
    (base := tmp_path / "base.jsonl").write_text("\n".join(map(json.dumps, rows)))
    before, todays = contents(path.parent), recall_of(searching(path, lambda label: label // 7))
    outcome = advise(f"faiss:{path}", tmp_path, "--base", base)
    control, *others = outcome.result["candidates"]
    assert (outcome.code, control["status"], {one["status"] for one in others}) == (0, "falls-short", {"holds"})
    assert control["recall_as_set"]["value"] == pytest.approx(todays, abs=0.1) and contents(path.parent) == before
    applied(outcome.result)
    assert recall_of(searching(path, lambda label: label / 7)) >= BAR > todays
    assert path.with_suffix(".faiss.old").read_bytes() == before[path]


def test_lists_that_faiss_keeps_in_another_file_are_never_written_to(tmp_path):
    index = faiss.index_factory(SIZE, "IVF4,Flat")
    index.train(VECTORS)
    index.replace_invlists(lists := faiss.OnDiskInvertedLists(4, index.code_size, str(tmp_path / "lists")))
    index.add(VECTORS)
    faiss.write_index(index, str(path := tmp_path / "items.faiss"))
    before, result = (tmp_path / "lists").read_bytes(), advise(f"faiss:{path}", tmp_path).result
    assert lists.totsize and "lists-on-disk" in codes(result) and (tmp_path / "lists").read_bytes() == before


def test_the_smallest_faiss_index_is_found_by_variation_and_still_normalises(tmp_path, monkeypatch):
    every = FaissWorkshop.first_builds
    monkeypatch.setattr(FaissWorkshop, "first_builds", lambda self: every(self)[3:4])
    long = VECTORS * np.random.default_rng(0).uniform(1, 9, (ROWS, 1)).astype(np.float32)
    np.save(base := tmp_path / "base.npy", long)
    path = faiss_file(tmp_path, "L2norm,HNSW16", vectors=long, metric=faiss.METRIC_INNER_PRODUCT)
    size, result = path.stat().st_size, advise(f"faiss:{path}", tmp_path, "--base", base, "--minimise", "size").result
    assert "SQ8" not in result["chosen"] and "keeps-only-codes" in codes(result)
    applied(result)
    assert result["index_bytes"] == path.stat().st_size < size / 4
    assert recall_of(searching(path), vectors=long / np.linalg.norm(long, axis=1, keepdims=True)) >= BAR


def test_a_lancedb_table_keeps_the_contract_under_its_queries_own_filters_on_a_nested_field(tmp_path, monkeypatch):
    only_try(monkeypatch, LanceWorkshop, 1)
    vectors, meta = pa.FixedSizeListArray.from_arrays(VECTORS.ravel(), SIZE), [{"shelf": n} for n in SHELVES.tolist()]
    rows = pa.table({"row": np.arange(ROWS), "v": vectors, "meta": meta})
    table = lancedb.connect(folder := tmp_path / "it's here").create_table("items", rows)
    table.create_index("v", config=IvfPq(num_partitions=3, num_sub_vectors=2, num_bits=4), name="mine")

    def found(query, number):
        return [hit["row"] for hit in query.where(f"meta.shelf = {number % 3}").limit(10).to_list()]

    before, todays = contents(folder), recall_of(lambda query, n: found(table.search(query), n), on_its_shelf)
    outcome = advise(f"lancedb:{folder}", tmp_path, "--minimise", "size", filter=lambda n: f"meta.shelf = {n % 3}")
    control = outcome.result["candidates"][0]
    assert control["name"] == "today's IVF_PQ num_partitions=3 num_sub_vectors=2 num_bits=4"
    assert control["recall_as_set"]["value"] == pytest.approx(todays, abs=0.1) and contents(folder) == before
    names = applied(outcome.result)
    assert recall_of(lambda query, n: found(names["search"](query), n), on_its_shelf) >= BAR > todays
    assert "serves-these-filters-only" in {finding["code"] for finding in outcome.result["findings"]}
    assert outcome.code == 0 and "mine" in {index.name for index in names["table"].list_indices()}


@pytest.mark.parametrize("per", [[], ["meta.shelf"]])
def test_an_edge_shard_gets_a_better_graph_and_any_payload_index_and_keeps_its_other_vector(tmp_path, monkeypatch, per):
    only_try(monkeypatch, QdrantWorkshop, 0)
    monkeypatch.setattr(QdrantWorkshop, "todays_recipe", lambda _: None)  # so that no timing picks the winner
    # A shelf is under the threshold, since the graphs that Qdrant builds for filters differ much between builds.
    folder = edge_shard(tmp_path, threshold=64, quantization_config=edge.BinaryQuantizationConfig())
    before, options = contents(folder), ["--index", f"{folder.name}/v", *["--per", *per] * len(per)]
    result = advise(f"qdrant-edge:{folder}", tmp_path, *options, **dict.fromkeys(per, lambda n: n % 3)).result
    assert (result["verdict"], result["chosen"]) == ("ok", "hnsw m=16 ef_construct=100")
    assert contents(folder) == before and ("filters-may-scan" in codes(result)) == bool(per)
    params = applied(result)["params"]
    with closing(edge.EdgeShard.load(str(folder))) as shard:

        def search(query, number):
            shelf = edge.Filter(must=[edge.FieldCondition(key, match=edge.MatchValue(number % 3)) for key in per])
            nearest = edge.Query.Nearest(query.tolist(), using="v")
            request = edge.QueryRequest(10, query=nearest, filter=shelf if per else None, params=params)
            return [point.id for point in shard.query(request)]

        assert recall_of(search, on_its_shelf if per else lambda _: True, EVEN) >= BAR
        assert list(shard.info().payload_schema) == per
    segments = [json.loads(file.read_text())["config"]["vector_data"] for file in folder.glob("*/*/segment.json")]
    (built,) = (own for own in segments if own["v"]["index"]["type"] == "hnsw")
    assert (built["v"]["index"]["options"]["m"], built["v"]["quantization_config"]) == (16, None)
    assert built["other"]["quantization_config"] == {"binary": {}}


def test_todays_edge_graph_is_rebuilt_as_weak_as_it_is_and_asked_under_todays_settings(tmp_path, monkeypatch):
    only_try(monkeypatch, QdrantWorkshop)
    folder = edge_shard(tmp_path, quantization_config=edge.BinaryQuantizationConfig())
    shard = f"qdrant-edge:{folder}", tmp_path, "--index", f"{folder.name}/v"
    (control,) = advise(*shard, "--set", "hnsw_ef=12", "--set", "rescore=false").result["candidates"]
    assert "m=2 ef_construct=4" in control["name"] and control["recall_as_set"]["value"] < 0.3
    assert control["index_bytes"] < VECTORS.nbytes


def test_a_candidate_that_qdrant_would_scan_never_wins_though_it_is_quantised(tmp_path, monkeypatch):
    only_try(monkeypatch, QdrantWorkshop, 1)
    folder = edge_shard(tmp_path, threshold=10_000)
    result = advise(f"qdrant-edge:{folder}", tmp_path, "--index", f"{folder.name}/v", "--minimise", "size").result
    assert [(one["status"], one["chosen"]) for one in result["candidates"]] == [("holds", True), ("unused", False)]
    assert "store-scanned" in codes(result) and not result["apply"]


def test_a_load_that_loses_a_row_is_a_failure_and_has_no_figure(tmp_path, monkeypatch):
    only_try(monkeypatch, FaissWorkshop, 0)
    arrived = FaissBench.arrived
    monkeypatch.setattr(FaissBench, "arrived", lambda *given: [page[1:] for page in arrived(*given)])
    result = advise(f"faiss:{faiss_file(tmp_path, 'HNSW8')}", tmp_path).result
    assert result["verdict"] == "refused" and not result["apply"]
    assert [one["status"] for one in result["candidates"] if "1,999 of 2,000" in one["why"]] == ["failed"] * 2


def test_a_part_promises_nothing_and_the_scratch_keeps_only_what_is_not_ours(tmp_path, monkeypatch):
    only_try(monkeypatch, FaissWorkshop, 1)
    target, scratch = f"faiss:{faiss_file(tmp_path, 'HNSW8')}", tmp_path / "scratch"
    with monkeypatch.context() as killed:
        killed.setattr(Folders, "drop", lambda *_: None)
        advise(target, tmp_path, "--scratch", f"faiss:{scratch}", "--rows", 500)
    (theirs := scratch / f"{next(scratch.iterdir()).name}_theirs").mkdir()
    result = advise(target, tmp_path, "--scratch", f"faiss:{scratch}", "--rows", 500).result
    assert (result["verdict"], result["copied_rows"], result["source_rows"]) == ("inconclusive", 500, ROWS)
    assert list(scratch.iterdir()) == [theirs]


def test_an_interrupt_leaves_nothing_behind_and_a_full_disk_is_seen_first(tmp_path, monkeypatch):
    def interrupt(*_):
        assert list(temporary.rglob("index"))
        raise KeyboardInterrupt

    target = f"faiss:{faiss_file(tmp_path, 'HNSW8')}"
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    monkeypatch.setattr(Tuning, "tune", interrupt)
    assert advise(target, tmp_path).code == 130 and not list(temporary.iterdir())
    usage = shutil.disk_usage(tmp_path)._replace(free=OTHERS.nbytes)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "TMPDIR" in finding(advise(target, tmp_path).result, "no-disk-room")


def test_bad_input_names_its_cause_and_writes_nothing(tmp_path):
    folder = edge_shard(tmp_path)
    before, shard = contents(folder), (f"qdrant-edge:{folder}", tmp_path, "--index", f"{folder.name}/v")
    for options, words in [
        (("--scratch", shard[0]), "it is TARGET"),
        (("--scratch", f"{shard[0]}/inside"), "it is TARGET"),
        (("--scratch", ""), "must name a place"),
        (("--scratch", "qdrant-edge:"), "must name a place"),
        (("--scratch", f"lancedb:{tmp_path}"), "that qdrant can build in"),
        (("--scratch", f"qdrant-local:{tmp_path}/local"), "builds no index"),
        (("--base", tmp_path / "asked.jsonl"), "the store's own vectors"),
        (("--where", "meta.shelf IS NULL"), "IS EMPTY"),
        (("--where", "shelf = 1"), "shelf"),
        (("--set", "nprobe=3"), "hnsw_ef"),
    ]:
        outcome = advise(*shard, *options)
        assert outcome.code and words in " ".join((outcome.out + outcome.err).split()), options
    assert contents(folder) == before
    assert "faiss:, lancedb:, opensearch:" in " ".join(advise(f"chroma:{tmp_path}", tmp_path).err.split())
