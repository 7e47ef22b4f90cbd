"""A huge size or count works in little memory, or is refused with its limit: docs/limits.md."""

import tracemalloc

import numpy as np
import pytest

import asktwice
import builders
import command
from asktwice import InputError, testing
from postgres_kit import noise

BASE, QUERIES = noise(30, 4), noise(40, 4, seed=1)
TRUTH = "truth", "base.npy", "one.npy", "--metric", "l2", "-o", "truth.npz"
BUILD = "dataset", "build", "set", "--base", "base.npy", "--queries", "one.npy", "--metric", "l2"
INDEX, MANY = "faiss:items.faiss", ",".join(map(str, range(1, 401)))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ASKTWICE_STATE", str(tmp_path / "state.db"))
    np.save("base.npy", BASE)
    np.save("one.npy", QUERIES[:1])
    builders.faiss_file(tmp_path, BASE, "HNSW8")


def in_little_memory(run, k):
    run(10)  # imports are slow when traced
    tracemalloc.start()
    try:
        outcome = run(k)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()
    return outcome


def nearest(query, k):
    return np.linalg.norm(BASE - query, axis=1).argsort()[:k]


def test_a_k_far_past_the_rows_is_judged_by_the_rows_and_strictly_by_itself():
    k, options = 10_000_000, {"search": lambda query, k: nearest(query, 24), "queries": QUERIES, "metric": "l2"}
    (result,) = in_little_memory(lambda k: asktwice.recall(BASE, k=k, **options), k).results
    assert result.k == k
    assert result.judged_recall.value == pytest.approx(24 / 30)
    assert (result.recall.value * k, result.ceiling * k) == pytest.approx((24, 30))
    assert [miss.rank for miss in result.worst_queries[0].missed] == list(range(25, 31))


def test_a_partial_check_keeps_only_the_rows_that_exist(db, tmp_path):
    db.load(BASE, index="ivfflat (embedding) WITH (lists = 1)")
    db.run(f"ALTER DATABASE {db.name} SET enable_seqscan = off")
    asktwice.approve(db.target, queries=QUERIES, k=1_000_000)
    for is_partial in (False, True, True):
        db.run("UPDATE items SET embedding = embedding WHERE id < 3")
        (result,) = asktwice.check(db.target, full_every="7d").results
        assert (result.partial, result.current) == (is_partial, 1)
    assert (tmp_path / "state.db").stat().st_size < 1e6
    with pytest.raises(InputError, match="like 90s"):
        asktwice.check(db.target, full_every="7")


@pytest.mark.parametrize(
    "run", [("recall", INDEX), ("approve", INDEX), ("tune", INDEX, "--at-least", 0.1), ("diff", INDEX, INDEX)]
)
def test_each_command_on_a_store_works_up_to_its_limits_and_refuses_past_them(run):
    done = in_little_memory(lambda k: command.asktwice(*run, "-k", k, "--sample", 10**15, "--json"), 10_000_000)
    assert done.code == 0, done.out + done.err
    assert {result["k"] for result in done.results} == {10_000_000}
    assert "Give at most 10,000,000" in command.asktwice(*run, "-k", 20_000_000).err
    assert "--sample: 1000000000000001 will not do" in command.asktwice(*run, "--sample", 10**15 + 1).err


def test_postgres_takes_the_largest_k_and_sample(db):
    db.load(BASE)
    done = command.asktwice("recall", db.target, "-k", 10_000_000, "--sample", 10**15, "--source", "rows", "--json")
    assert (done.result["queries"], done.result["ceiling"] * 10_000_000) == pytest.approx((30, 29))
    refused = command.asktwice("recall", db.target, "-k", 10_000_000, "--truth", "server")
    assert (refused.code, "empty places" in refused.err) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((*BUILD, "-k", 20_000_000), "the limit is 10,000,000. Give at most 10,000,030"),
        ((*TRUTH, "-k", 10**30), "do not fit in memory"),
        ((*BUILD, "-k", 10**30), "do not fit in memory"),
        (("bench", INDEX, "faiss:", "-k", 20_000_000), "the limit is 10,000,000"),
        (("bench", INDEX, "faiss:", "--repeat", 100_001), "100000"),
        (("bench", INDEX, "faiss:", "--sweep", f"a={MANY}", "--sweep", f"b={MANY}"), "--sweep: there are more"),
        (("bench", INDEX, "faiss:", "--build", f"a={MANY}", "--build", f"b={MANY}"), "--build: there are more"),
        (("probe", "reference", "reference", "--examples", 10**30), "1000000000"),
        (("recall", INDEX, "--max-scan", "9" * 400), "is not a size"),
    ],
)
def test_a_command_names_the_limit_that_was_passed(arguments, said):
    done = command.asktwice(*arguments)
    assert (done.code, said in done.err) == (2, True), done.err


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: asktwice.exact_search(BASE, QUERIES[0], 20_000_000), "Give at most 10,000,030"),
        (lambda: asktwice.tune(INDEX, knob={"efSearch": range(10**30)}), "the limit of 100,000"),
        (lambda: testing.hard_data(rows=10**15), "do not fit in memory"),
        (lambda: testing.assert_prefix(lambda _: nearest, BASE, QUERIES, k=20_000_000), "at most 10,000,000"),
    ],
)
def test_a_function_names_the_limit_that_was_passed(call, said):
    with pytest.raises(InputError, match=said):
        call()


def test_a_truth_is_padded_to_the_k_that_was_asked_up_to_a_limit():
    refused = in_little_memory(lambda k: command.asktwice(*TRUTH, "-k", k), 20_000_000)
    assert (refused.code, "the limit is 10,000,000. Give at most 10,000,030" in refused.err) == (2, True)
    assert command.asktwice(*TRUTH[:-1], "truth.npy", "-k", 50_000).code == 0
    assert np.load("truth.npy").tolist() == [[*nearest(QUERIES[0], 30), *[-1] * 49_970]]
