import json
import struct
from pathlib import Path

import numpy as np
import pytest

from command import asktwice, codes, finding

VECTORS = ("--base", "base.npy", "--queries", "queries.npy")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, content):
    Path(name).write_text(content if isinstance(content, str) else "".join(json.dumps(r) + "\n" for r in content))
    return name


def score(results, truth, *more):
    results = results if isinstance(results, str) else save("results.jsonl", results)
    truth = truth if isinstance(truth, str) else save("truth.jsonl", truth)
    return asktwice("score", results, truth, "--json", *more)


def recall(*arguments):
    return score(*arguments).result["judged_recall"]["value"]


def on_a_line(distances, k, queries=1):
    """Our truth for rows at these distances from the query."""
    np.save("base.npy", np.array(distances, float)[:, None])
    np.save("queries.npy", np.zeros((queries, 1)))
    assert asktwice("truth", "base.npy", "queries.npy", "-k", k, "--metric", "l2", "-o", "t.npz").code == 0
    return "t.npz"


both_ways = pytest.mark.parametrize("way", [(), VECTORS], ids=["truth", "vectors"])


def test_without_distances_ids_are_compared_and_it_says_so():
    result = score([[3, 7, 4, 9, 8]], [[3, 7, 1, 9, 2]]).result
    assert result["recall"]["value"] == 0.6 and not result["tie_aware"]
    assert [miss["row"] for miss in result["worst_queries"][0]["missed"]] == ["1", "2"]
    assert "not-tie-aware" in asktwice("score", "results.jsonl", "truth.jsonl").out


@both_ways
def test_a_tied_row_is_a_hit_but_never_stands_in_for_a_nearer_one(way):
    truth = on_a_line([1, 2, 2, 2, 5], 5)
    assert recall([[0, 3]], truth, "-k", 2, *way) == 1
    assert recall([[2, 3]], truth, "-k", 2, *way) == 0.5


@both_ways
def test_a_figure_that_rounding_decides_is_inconclusive(way):
    outcome = score([[0, 2]], on_a_line([1, 2, 2 + 1e-8, 5], 4), "-k", 2, *way)
    assert outcome.code == 3 and "tie-sensitive" in codes(outcome.result)


@both_ways
@pytest.mark.parametrize("reported", [[1, 2], [float("nan")], "nonsense"])
def test_distances_that_the_results_report_are_never_used(way, reported):
    assert recall([{"ids": [0, 3], "distances": reported}], on_a_line([1, 2, 3, 4], 2), *way) == 0.5


@both_ways
@pytest.mark.parametrize(
    ("ids", "code"),
    [
        ([0, 0], "repeated-ids"),
        ([0, 99], "unknown-ids"),
        ([0, -7], "unknown-ids"),
        ([0, "x"], "unknown-ids"),
        ([0], "short-results"),
        ([0, -1, 1], "short-results"),
    ],
)
def test_a_place_without_a_new_known_row_is_a_miss_and_a_finding(way, ids, code):
    result = score([ids], on_a_line([1, 1, 3], 2), "-k", 2, *way).result
    assert result["recall"]["value"] == 0.5 and codes(result) == {code}
    assert not score([[1, 0]], "t.npz", *way).result["findings"]


@pytest.mark.parametrize(("pad", "dtype"), [(-1, "i4"), (2**32 - 1, "u4"), (2**64 - 1, "u8"), (-1, "f8")])
def test_a_sentinel_never_matches_a_sentinel(pad, dtype):
    np.save("truth.npy", np.array([[1, 2, pad, pad], [pad] * 4], dtype))
    np.save("results.npy", np.array([[1, pad, pad, pad], [pad] * 4], dtype))
    result = score("results.npy", "truth.npy").result
    figures = [result[name]["value"] for name in ("recall", "attainable_recall", "judged_recall")]
    assert (figures, result["ceiling"], result["judged_queries"]) == ([1 / 8, 0.75, 0.5], 0.25, 1)


def test_an_id_at_an_infinite_distance_is_padding():
    assert recall([[0, 0, 0]], [{"ids": [4, 0, 0], "distances": [1, 3.4028235e38, 3.4028235e38]}]) == 0


@pytest.mark.parametrize(
    ("truth", "code"),
    [
        ([[-1, -1]], "no-neighbours"),
        ([{"ids": [-1, -1], "distances": [None, None]}], "no-neighbours"),
        ([[4, 0, 0]], "truth-repeats"),
        ([{"ids": [1, 2, 3, 4], "distances": [1, 3, 2, 4]}], "truth-unsorted"),
    ],
)
def test_a_truth_that_cannot_judge_gives_no_number(truth, code):
    outcome = score([[-1, -1]], truth)
    assert (outcome.code, outcome.result["recall"], codes(outcome.result)) == (3, None, {code})


@pytest.mark.parametrize("distances", [[1, 2, 2, 3], [1, 4, 4, 9], [0.9, 0.5, 0.5, -0.1]])
def test_a_foreign_truth_may_hold_distances_squares_or_similarities(distances):
    Path("deep-1M").write_bytes(struct.pack("<II4i4f", 1, 4, 5, 6, 7, 8, *distances))
    assert [recall([ids], "deep-1M", "-k", 2) for ids in ([5, 7], [6, 7], [5, 8])] == [1, 0.5, 0.5]


def test_zeros_in_place_of_distances_do_not_tie_every_row():
    result = score([[3], [3]], [{"ids": [1, 2, 3], "distances": [0, 0, 0]}] * 2, "-k", 1).result
    assert result["recall"]["value"] == 0 and "not-tie-aware" in codes(result)


def test_ties_past_the_truths_depth_are_owned_up_to_and_break_no_contract():
    truth, results = on_a_line([1, 2, 2, 9], 2, queries=100), [[0, 2]] * 100
    outcome = score(results, truth, "--at-least", 0.9)
    assert outcome.code == 3 and "would be 1.000" in finding(outcome.result, "ties-beyond-truth")
    assert score(results, truth, "--at-least", 0.9, *VECTORS).code == 0
    outcome = score(results, on_a_line([1, 2, 3, 9], 2, queries=100), "--at-least", 0.9)
    assert outcome.code == 1 and codes(outcome.result) == {"contract-broken"}


def test_a_truth_that_the_scan_contradicts_is_not_trusted():
    on_a_line([1, 2, 3], 2, queries=100)
    wrong, right = [[0, 2]], [[0, 1]]
    outcome = score(wrong * 100, wrong * 100, *VECTORS, "--metric", "l2")
    assert (outcome.code, outcome.result["recall"], codes(outcome.result)) == (
        3,
        None,
        {"truth-contradicted"},
    )
    result = score(wrong + right * 99, wrong + right * 99, *VECTORS, "--metric", "l2").result
    assert result["recall"]["value"] == 0.995 and codes(result) == {"truth-contradicted"}


@pytest.mark.parametrize(
    "content",
    [
        "1,2\n\n5\n",
        "1,2\r\n,\r\n5,\r\n\r\n",
        "1 2\n-1 -1\n5 -1\n",
        "1.0e+00,2.0e+00\nnan,nan\n5.0,nan\n",
        'query,ids,distances\n2,{5},{0.1}\n0,"{1,2}","{0.1,0.2}"\n1,{},{}\n',
        "query,id,distance\n0,1,0.5\n0,2,0.6\n2,5,0.1\n",
        "query;rank;id\n2;1;5\n0;3;9\n0;1;1\n0;2;2\n",
        "query,n1,n2,d1,d2\n0,1,2,0.1,0.2\n1,,,,\n2,5,,0.1,\n",
    ],
)
def test_results_may_be_ragged_in_any_layout(content):
    result = score(save("results.csv", content), [[1, 2], [3, 4], [5, 6]]).result
    assert result["recall"]["value"] == 0.5 and "short-results" in codes(result)


def test_hits_may_be_objects():
    assert recall([{"hits": [{"id": "b", "score": 1}, {"id": "x", "score": 1}]}], [["a", "b"]]) == 0.5


def test_short_results_do_not_lower_k():
    truth = [list(range(100))]
    assert [score([list(range(n))], truth).result["k"] for n in (0, 3, 10, 50, 200)] == [10, 10, 10, 50, 100]
    assert "k-assumed" in codes(score([list(range(50))], truth).result)


def test_files_that_do_not_belong_together_are_an_error():
    truth = on_a_line([1, 2, 3], 2, queries=2)
    for outcome, cause in [
        (score([[0, 1]] * 2, truth, "-k", 3), "only 2 neighbours"),
        (score([[0, 1]], truth), "has 1 queries, but t.npz has 2"),
        (score([{"query": 0, "ids": [0]}] * 2, truth), "listed again"),
        (score([[0, 1], [0.5, 1]], truth), "row 1 (line 2): 0.5 is not an id"),
        (score([[0, 1]] * 2, truth, "--metric", "ip"), "under l2"),
        (score([[0, 1]] * 2, truth, "--base", "base.npy"), "go together"),
        (score([[0, 1]], [[0, 1]], *VECTORS), "Give --metric"),
        (score([[0, 1]], [[0, 1]], *VECTORS, "--metric", "l2"), "queries.npy has 2 queries"),
        (score([[0, 1]], [{"ids": [0, 1], "asktwice_truth": 2}]), "version 2"),
    ]:
        assert (outcome.code, outcome.err.count("\n")) == (2, 1) and cause in outcome.err


def test_a_published_truth_agrees_with_the_scan_and_its_padding_is_no_neighbour(shared):
    toy = shared / "vectordata/toy/profiles"
    plain, filtered = (
        str(toy / "default" / n) for n in ("neighbor_indices.ivecs", "postfiltered_neighbor_indices.ivec")
    )
    vectors = ("--base", toy / "base/base_vectors.fvecs", "--queries", toy / "base/query_vectors.fvecs")
    result = score(plain, plain, *vectors, "--metric", "l2").result
    assert result["recall"]["value"] == 1 and not result["findings"]
    result = score(filtered, filtered).result
    assert result["recall"]["value"] == pytest.approx(result["ceiling"]) and result["ceiling"] < 0.5


@both_ways
@pytest.mark.parametrize(("far", "wanted"), [(1, 0), (1e6, 1)])
def test_the_tolerance_of_an_inner_product_grows_with_the_vectors(way, far, wanted):
    np.save("base.npy", [[1.001, far], [1.0, far], [-9, far]])
    np.save("queries.npy", [[1.0, 0]])
    asktwice("truth", "base.npy", "queries.npy", "-k", 3, "--metric", "ip", "-o", "t.csv")
    assert recall([[1]], "t.csv", "-k", 1, *way) == wanted
