"""Traffic is approved and checked shape by shape."""

import io
import json
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from command import asktwice, codes, finding
from postgres_kit import literal
from traffic_kit import TENANT, application, load_docs, nearest, questions, replay, value

BARE = "SELECT id FROM docs ORDER BY embedding <=> $1 LIMIT 5"
SOME = "SELECT id FROM docs WHERE tenant <= $2 ORDER BY embedding <=> $1 LIMIT 10"


@pytest.fixture
def docs(db, tmp_path, monkeypatch):
    monkeypatch.setenv("ASKTWICE_STATE", str(tmp_path / "state.db"))
    return load_docs(db)


def day(docs, log, seed, bare=300, easy=200, hard=100, first="SELECT"):
    with application(docs, log) as app:
        app.connection.execute(first)
        for at, (query, _) in enumerate(questions(bare + easy + hard, seed)):
            tenants = 7 if at < bare + easy else 0
            parameters = [literal(query)] if at < bare else [literal(query), tenants]
            app.search(
                BARE if at < bare else SOME, parameters, nearest(query, tenants >= TENANT, 5 if at < bare else 10)
            )
    return app


def approve(docs, log, **mix):
    day(docs, log, 1, **mix)
    outcome = replay(docs, log, command="approve")
    assert (outcome.code, [result["approved"] for result in outcome.results]) == (0, [True, True])


def test_a_changed_mix_is_not_taken_for_decay_and_a_new_shape_is_named(docs, tmp_path):
    approve(docs, tmp_path / "monday.log")
    day(docs, tmp_path / "tuesday.log", 2, bare=150, easy=100, hard=400)
    with application(docs, tmp_path / "tuesday.log") as app:
        app.search(BARE.replace("id", "id, body"), [literal(questions()[0][0])], None)
    before, after = (
        replay(docs, tmp_path / name).json["traffic"]["recall"]["value"] for name in ("monday.log", "tuesday.log")
    )
    outcome = replay(docs, tmp_path / "tuesday.log", command="check")
    assert (outcome.code, after < before - 0.2) == (0, True)
    assert [[one["kind"] for one in result["comparisons"]] for result in outcome.results] == [["paired", "fresh"]] * 2
    assert "SELECT id, body FROM docs" in finding(outcome.json, "new-shape")
    assert [name.partition(" ")[0] for name in outcome.json["unapproved"]] == ["public.docs.embedding"]


def test_a_check_does_not_pass_when_the_traffic_has_moved_to_new_shapes(docs, tmp_path):
    approve(docs, tmp_path / "monday.log")
    with application(docs, tmp_path / "tuesday.log") as app:
        app.search(BARE.replace("id", "id, body"), [literal(questions()[0][0])], None)
    outcome = asktwice("check", docs.target, "--quiet", "--traffic", tmp_path / "tuesday.log")
    assert (outcome.code, "new-shape: 100.0%" in outcome.out) == (3, True)


def test_an_application_that_lowers_its_own_setting_is_caught_in_the_log_that_has_grown(docs, tmp_path):
    approve(docs, log := tmp_path / "postgresql.log", first="SET hnsw.ef_search = 100")
    unchanged = asktwice("check", docs.target, "--json")
    assert (unchanged.code, "no-fresh-queries" in codes(unchanged.json)) == (0, True)
    day(docs, log, 2, first="SET hnsw.ef_search = 5")
    outcome = asktwice("check", docs.target, "--json")
    assert (outcome.code, [result["verdict"] for result in outcome.results]) == (1, ["critical"] * 2)
    assert "SET LOCAL hnsw.ef_search = 100;  -- in the application" in finding(outcome.results[0], "setting-changed")
    assert {event["k"] for event in asktwice("history", docs.target, "--json").results} == {5, 10}


def test_a_check_with_no_newer_search_shows_the_search_and_knows_the_index_that_answers_it_now(docs, tmp_path):
    approve(docs, tmp_path / "postgresql.log")
    ((index,),) = docs.run("SELECT indexname FROM pg_indexes WHERE tablename = 'docs' AND indexdef ~ 'hnsw'")
    docs.run(f"ALTER INDEX {index} RENAME TO newer")
    text = asktwice("check", docs.target).out
    assert ("public.newer" in text, "The search is: SELECT id FROM docs" in text) == (True, True)
    assert [words for words in ("No baseline", "hold 0 searches", "traffic: -") if words in text] == []


def test_decay_is_caught_with_the_log_gone_and_a_retired_index_is_watched_no_more(docs, tmp_path):
    approve(docs, log := tmp_path / "postgresql.log")
    log.unlink()
    docs.run(f"ALTER DATABASE {docs.name} SET hnsw.ef_search = 3")
    outcome = asktwice("check", docs.target)
    assert (outcome.code, f"ALTER DATABASE {docs.name} SET hnsw.ef_search = 25;" in outcome.out) == (1, True)
    assert len(asktwice("retire", docs.target, "--index", "docs_index", "--note", "gone", "--json").results) == 2


def test_a_rare_shape_gets_no_baseline_and_no_secret_is_stored(docs, tmp_path):
    secrets = "SET app.api_key = 'hunter2'; SET request.headers = 'hunter2'"
    day(docs, tmp_path / "log", 1, bare=2, first=secrets)
    outcome = replay(docs, tmp_path / "log", command="approve")
    assert (outcome.code, [result["approved"] for result in outcome.results]) == (0, [True, False])
    with closing(sqlite3.connect(tmp_path / "state.db")) as state:
        ((packed,),) = state.execute("SELECT queries FROM baselines")
    stored = np.load(io.BytesIO(packed))["queries"].tobytes()
    assert b"tenant <= $2" in stored and b"hunter2" not in stored + outcome.out.encode()


@pytest.mark.parametrize(("ending", "is_corrected"), [("LIMIT :k OFFSET 3", True), ("LIMIT :k", False)])
def test_a_baseline_whose_truth_is_now_corrected_is_not_called_drift(docs, tmp_path, ending, is_corrected):
    (tmp_path / "s.sql").write_text(f"SELECT id FROM docs ORDER BY embedding <=> :query {ending}")
    options = (docs.target, "--json", "--statement", tmp_path / "s.sql", "--source", "displaced", "--sample", 300)
    assert asktwice("approve", *options).code == 0
    with closing(sqlite3.connect(tmp_path / "state.db")) as state, state:  # as the first release stored it
        recipe = json.loads(state.execute("SELECT recipe FROM baselines").fetchone()[0])
        del recipe["own_truth"]
        state.execute("UPDATE baselines SET recipe = ?", [json.dumps(recipe)])
        if is_corrected:
            state.execute("UPDATE baselines SET recalls = ?", [np.ones(300).tobytes()])
    outcome = asktwice("check", *options)
    assert (outcome.code, "truth-corrected" in codes(outcome.result)) == (3 * is_corrected, is_corrected)
    assert "drift" not in codes(outcome.result) and value(outcome.result) < 0.95
    assert [asktwice(command, *options).code for command in ("approve", "check")] == [0, 0]
