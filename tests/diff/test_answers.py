from contextlib import closing

import faiss
import numpy as np
import pytest

import builders
from asktwice import InputError
from diff_kit import IDS, ROWS, UNIT, VECTORS, counts, diff, rows, said, table
from embedding_kit import sentences, words
from postgres_kit import literal, noise

QUERIES = noise(200, 16, seed=1)
IVF = "ivfflat (embedding) WITH (lists = 12)"


def nearest(query, among=IDS):
    return set(among[np.linalg.norm(VECTORS[among] - query, axis=1).argsort()[:10]].tolist())


def codes(result):
    return {finding.code for finding in result.findings}


def test_the_figures_are_those_of_the_stores_own_answers(db):
    def answers(probes):
        db.run(f"SET ivfflat.probes = {probes}; SET enable_seqscan = off")
        select = "SELECT id FROM items ORDER BY embedding <-> %s::vector LIMIT 10"
        return [{row for (row,) in db.run(select, literal(query))} for query in QUERIES]

    def share(these, those):
        return pytest.approx(np.mean([len(x & y) for x, y in zip(these, those, strict=True)]) / 10)

    table(db, "items", index=IVF)
    options = {"queries": QUERIES, "sample": 200, "set": "ivfflat.probes=6"}
    a, b, truth = answers(6), answers(2), list(map(nearest, QUERIES))
    (result,) = (report := diff(db.target, db.target, set_b="ivfflat.probes=2", **options)).results
    assert (result.overlap.value, result.recall_a.value) == (share(a, b), share(a, truth))
    assert result.recall_b.value == share(b, truth) and result.beyond_noise and result.gap.high < 0
    worst = result.most_different[0]
    assert set(map(int, worst.b)) == b[int(worst.query.split()[1])]
    assert worst.overlap == min(len(x & y) for x, y in zip(a, b, strict=True)) / 10
    assert report.exit_code == 0  # answers that merely differ are no failure
    assert diff(db.target, db.target, set_b="ivfflat.probes=2", at_least=0.8, **options).exit_code == 1
    (same,) = diff(db.target, db.target, at_least=0.5, **options).results
    assert (same.overlap.value, same.beyond_noise, same.verdict, same.most_different) == (1, False, "ok", [])


def test_a_row_that_b_lost_is_a_miss_though_b_answers_exactly():
    kept = IDS[IDS % 5 > 0]
    (result,) = diff(rows(), rows(kept=kept), metric="l2", queries=QUERIES, sample=200).results
    expected = np.mean([len(nearest(query) & nearest(query, kept)) for query in QUERIES]) / 10
    assert result.recall_a.value == 1 and result.recall_b.value == pytest.approx(expected) and expected < 0.85
    (result,) = diff(rows(kept=kept), rows(), metric="l2", queries=QUERIES, sample=200).results
    assert result.recall_b.value == pytest.approx(expected) and "unknown-ids" in codes(result)


def test_equally_near_rows_and_a_rows_own_hit_make_no_difference(db):
    table(db, "items", thrice := np.tile(VECTORS[:200], (3, 1)))
    db.run("UPDATE items SET shelf = shelf WHERE id < 300")  # so that Postgres breaks ties otherwise
    report = diff(db.target, rows(thrice), metric="l2")
    assert [(r.query_source, r.overlap.value, r.recall_b.value) for r in report.results] == [
        ("rows", 1, 1),
        ("displaced", 1, 1),
    ]


def test_a_narrow_search_is_not_blamed_for_the_rows_that_we_ask_for_beside_k(db):
    table(db, "items", index="hnsw (embedding vector_l2_ops)")
    (result,) = diff(rows(), db.target, index="items_index", set="hnsw.ef_search=10", source="rows").results
    assert result.k == 9 and "k-reduced" in codes(result) and "short-results" not in codes(result)


def test_both_sides_search_under_the_same_filters(db):
    table(db, "items", index=IVF)
    misfiled = rows(shelf=(IDS + 1) % 3)
    for options in ({"per": "shelf"}, {"where": "shelf = 1"}):
        (result,) = diff(db.target, rows(shelf=IDS % 3), source="rows", **options).results
        assert result.recall_b.value == 1
        assert diff(db.target, misfiled, source="rows", **options).results[0].recall_b.value == 0
    with pytest.raises(InputError, match=r"B: .* has a filter of its own"):
        diff(misfiled, db.target, queries={"embedding": QUERIES[:1], "filter": ["shelf = 1"]})


def test_another_metric_is_named_and_several_indexes_must_be_chosen_among(db):
    table(db, "items", index=IVF), table(db, "copy", kind="halfvec", index="hnsw (embedding halfvec_ip_ops)")
    with pytest.raises(InputError, match=r"B: `index_b=`: say which is meant: public\.copy_index, public\.items_index"):
        diff(rows(), db.target)
    report = diff(db.target, db.target, index="items", index_b="copy_index")
    assert report and "float16" in said(report) and "metrics-differ" in codes(report.results[0])


def test_the_name_of_a_table_does_not_apply_to_an_index_file(db, tmp_path):
    table(db, "items", index=IVF)
    (index := faiss.IndexFlatL2(16)).add(VECTORS)
    faiss.write_index(index, str(path := tmp_path / "copy.faiss"))
    assert diff(db.target, f"faiss:{path}", index="items").rows.matched == ROWS


def test_an_index_of_bits_is_compared_by_its_whole_vectors_and_a_partial_one_needs_its_condition(db):
    table(db, "items", index="hnsw ((binary_quantize(embedding)::bit(16)) bit_hamming_ops) WHERE shelf = 1")
    report = diff(rows(shelf=IDS % 3), db.target)
    assert (report.rows.verdict, report.exit_code, codes(report.results[0])) == ("ok", 3, {"partial-index"})
    (result,) = diff(rows(shelf=IDS % 3), db.target, where="shelf = 1", source="rows").results
    assert result.metric == "cosine" and 0.2 < result.recall_b.value < 0.8


def test_two_models_get_an_overlap_and_neither_is_called_right():
    def other(texts):
        return words(texts, model=1)[:, :12]

    texts, questions = sentences(80, 0), sentences(10, 1)
    a, b = (rows(model(texts), IDS[:80], body=texts) for model in (words, other))
    options = {"queries": questions, "embed": words, "text_column": "body", "metric": "l2"}
    (result,) = (report := diff(a, b, embed_b=other, **options)).results
    lists = [
        [set(np.linalg.norm(model(texts) - query, axis=1).argsort()[:10]) for query in model(questions)]
        for model in (words, other)
    ]
    assert result.overlap.value == pytest.approx(np.mean([len(x & y) for x, y in zip(*lists, strict=True)]) / 10)
    assert (result.recall, result.recall_a, result.recall_b, result.gap) == (None,) * 4
    assert report and counts(report) == (0, 0, None, 0) and result.most_different[0].query in questions
    assert diff(a, a, **options).results[0].recall_b.value == 1
    assert "wrong-model" in codes(diff(a, b, embed_b=lambda texts: words(texts)[:, :12], **options).results[0])
    with pytest.raises(InputError, match="no common truth"):
        diff(a, b, embed_b=other, at_least=0.9, **options)


def test_two_collections_of_an_embedded_store_match_by_an_id_in_their_payloads(tmp_path):
    from qdrant_client import QdrantClient, models

    with closing(QdrantClient(path=tmp_path)) as client:
        for name, first in (("old", 0), ("new", 500)):
            client.create_collection(name, models.VectorParams(size=16, distance="Cosine"))
            client.upload_collection(name, VECTORS[:50], [{"id": n} for n in range(50)], range(first, first + 50))
    target = f"qdrant-local:{tmp_path}"
    assert counts(diff(target, target, index="old", index_b="new", sample=3)) == (50, 50, 0, 0)
    assert diff(target, target, index="old", index_b="new", key="id", sample=3).exit_code == 0


def bare_lance(folder, vectors, payloads):
    import lancedb

    lancedb.connect(folder).create_table("items", [p | {"vector": v} for p, v in zip(payloads, vectors, strict=True)])
    return f"lancedb:{folder}"


@pytest.mark.parametrize(
    "build",
    [builders.edge, bare_lance, builders.milvus, lambda folder, *rows: builders.chroma(f"chroma:{folder}", *rows)],
    ids=["qdrant", "lancedb", "milvus", "chroma"],
)
def test_each_engine_gives_its_keys_vectors_and_fields(build, tmp_path):
    shelves, names = IDS % 3, [f"näme {n}" for n in IDS]
    target = build(tmp_path, UNIT, [{"id": n, "shelf": n % 3, "name": names[n]} for n in range(ROWS)])
    report = diff(rows(UNIT, shelf=shelves, name=names), target, per="shelf", source="rows", metric="l2")
    assert report and report.rows.fields == ["name", "shelf"] and not report.findings, report
    assert report.results[0].recall_b.value > 0.5
    source = rows(np.where(IDS[:, None] == 3, 0, UNIT)[1:], IDS[1:], shelf=np.where(IDS == 9, 7, shelves)[1:])
    assert counts(diff(target, source, metric="l2", source="rows", sample=5)) == (1, 0, 1, 1)
