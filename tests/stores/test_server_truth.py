"""`--truth server` on a collection. OpenSearch's is in test_elastic.py."""

import numpy as np
import pytest

import builders
from asktwice.stores.lancedb import store as lance
from command import asktwice, codes, finding
from postgres_kit import noise

VECTORS = noise(3000, 24)
PAYLOADS = [{"shelf": row % 3} for row in range(3000)]
OURS = ("--json", "--seed", 1, "--sample", 30, "--no-diagnose")
SERVERS = (*OURS, "--truth", "server")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return builders.lance(tmp_path_factory.mktemp("lance"), VECTORS, PAYLOADS)


@pytest.fixture(scope="module")
def shard(tmp_path_factory):
    return builders.edge(tmp_path_factory.mktemp("edge"), VECTORS, PAYLOADS)


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    return builders.lance(tmp_path_factory.mktemp("large"), noise(9000, 24), [{"n": row} for row in range(9000)])


@pytest.fixture
def queries(tmp_path):
    np.save(path := tmp_path / "queries.npy", noise(20, 24, seed=5))
    return path


@pytest.mark.parametrize(("store", "weak"), [("table", "nprobes=3"), ("shard", "hnsw_ef=4")])
@pytest.mark.parametrize("narrowed", [(), ("--where", "shelf > 0", "--per", "shelf")])
def test_it_gives_the_oracles_figure_and_says_what_it_rests_on(request, store, weak, narrowed):
    asked = ("recall", request.getfixturevalue(store), "--set", weak, *narrowed)
    for ours, theirs in zip(asktwice(*asked, *OURS).results, asktwice(*asked, *SERVERS).results, strict=True):
        assert (theirs["judged_recall"], theirs["rows"]) == (ours["judged_recall"], ours["rows"])
        assert (theirs["truth"], codes(theirs) - codes(ours)) == ("server", {"truth-from-server"})


def test_it_is_offered_for_a_store_that_is_too_large_to_copy_and_only_where_it_would_work(large, queries):
    asked = ("recall", large, "--queries", queries, "--max-scan", "450KiB")
    refusal = finding(asktwice(*asked, *OURS).result, "scan-too-large")
    assert "--truth server" in refusal and "--where" not in refusal
    assert "--truth" not in finding(asktwice(*asked, *OURS, "--metric", "cosine").result, "scan-too-large")
    assert asktwice(*asked, *SERVERS).result["judged_recall"]
    assert "--sample" in finding(asktwice(*asked, *SERVERS, "-k", 50).result, "scan-too-large")


@pytest.mark.parametrize("k", [10, 60])
def test_it_copies_about_what_it_announces_though_only_late_rows_match(large, queries, monkeypatch, k):
    def counted(records):
        copied.append(0 if records.vectors is None else records.vectors.nbytes)
        return records

    copied, read, get = [], lance.Column.read, lance.Column.get
    monkeypatch.setattr(lance.Column, "read", lambda *given: map(counted, read(*given)))
    monkeypatch.setattr(lance.Column, "get", lambda *given: counted(get(*given)))
    result = asktwice("recall", large, "--queries", queries, "--where", "n > 6000", "-k", k, *SERVERS).result
    assert result["judged_recall"] and 0.9 < result["scan_bytes"] / sum(copied) < 1.5


@pytest.mark.parametrize(("approved", "other"), [("oracle", "server"), ("server", "oracle")])
def test_a_check_says_that_it_keeps_to_the_approved_truth(table, queries, tmp_path, approved, other):
    state = ("--state", tmp_path / "state.db", "--json")
    assert asktwice("approve", table, "--queries", queries, "--truth", approved, *state).code == 0
    checks = [asktwice("check", table, *state, *truth) for truth in ((), ("--truth", approved), ("--truth", other))]
    assert [codes(one.json) for one in checks] == [set(), set(), {"option-ignored"}]
    assert "new approval" in finding(asktwice("check", table, *state, "--max-scan", "1KiB").result, "scan-too-large")


def without_the_third(found):
    return {key: distance for place, (key, distance) in enumerate(found.items()) if place != 2}


def squared(found):
    return {key: distance**2 for key, distance in found.items()}


@pytest.mark.parametrize(("fault", "said"), [(without_the_third, "leaves out"), (squared, "and it is")])
def test_an_exact_search_that_is_not_is_no_truth(table, monkeypatch, fault, said):
    def faulty(self, vector, depth, filter, exact=lance.Column.exact):
        return fault(exact(self, vector, depth + (fault is without_the_third), filter))

    monkeypatch.setattr(lance.Column, "exact", faulty)
    result = asktwice("recall", table, *SERVERS).result
    assert (result["recall"], said in finding(result, "server-truth-wrong")) == (None, True)


def test_a_store_with_no_exact_search_says_so(tmp_path, table):
    assert "has no exact search." in asktwice("recall", builders.faiss_file(tmp_path, VECTORS), *SERVERS).err
    assert "exactly only by l2" in asktwice("recall", table, "--metric", "cosine", *SERVERS).err
