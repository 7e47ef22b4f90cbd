import sqlite3
import subprocess
import sys

import numpy as np
import pytest

import asktwice as library
from command import asktwice, codes, finding
from postgres_kit import clustered, literal, noise

SMALL = ("--sample", 300, "--source", "rows")
LISTS = "ivfflat (embedding vector_l2_ops) WITH (lists = 20)"


@pytest.fixture
def items(db):
    db.load(noise(1500, 8))
    return db


def narrow(db, width=4):
    db.run(f"ALTER DATABASE {db.name} SET hnsw.ef_search = {width}")


def paired(result):
    return next(comparison for comparison in result["comparisons"] if comparison["kind"] == "paired")


def test_an_unchanged_index_is_silent_and_a_lowered_default_is_caught_with_its_cause(items, guard):
    reader = items.role("monitor")[1]
    assert guard("approve", "--note", "launch", target=reader).code == 0
    quiet = guard("check", "--quiet", target=reader, json=False)
    assert (quiet.code, quiet.out, quiet.err) == (0, "", "")
    for result in guard("check", target=reader).results:
        assert (result["drift"], [c["kind"] for c in result["comparisons"]]) == (0, ["paired", "fresh"])
        assert 0.02 < result["smallest_visible_drop"] < 0.04
    narrow(items)
    outcome = guard("check", target=reader)
    assert (outcome.code, [result["verdict"] for result in outcome.results]) == (1, ["critical"] * 2)
    assert outcome.results[0]["drift"] < -0.5
    assert "was 40 and is 4 (ALTER DATABASE)" in finding(outcome.results[0], "setting-changed")
    assert "SET hnsw.ef_search = 40;" in finding(outcome.results[0], "setting-changed")
    events = guard("history").results
    assert [event["kind"] for event in events] == ["approve"] * 2 + ["check"] * 6
    assert (events[0]["note"], events[-1]["verdict"]) == ("launch", "critical")
    header = guard("check", json=False).out.split("\n\n")[1].splitlines()[0].split()
    assert {"index", "baseline", "current", "drift", "verdict"} <= set(header)


def test_the_sample_grows_with_the_variance(db, guard):
    db.load(noise(4000, 8), index=LISTS)
    result = guard("approve", "--source", "rows").result
    assert result["queries"] > 2000
    assert result["smallest_visible_drop"] <= 0.04


def test_settings_given_with_set_are_replayed(items, guard):
    guard("approve", *SMALL, "--set", "hnsw.ef_search=60")
    narrow(items)
    assert guard("check").code == 0
    assert guard("check", "--set", "hnsw.ef_search=4").code == 1


def test_the_thresholds_can_be_set(items, guard):
    guard("approve", *SMALL)
    narrow(items, 9)
    assert guard("check").result["verdict"] == "critical"
    assert guard("check", "--critical", 0.5).result["verdict"] == "warning"
    assert guard("check", "--warning", 0.4, "--critical", 0.5).result["verdict"] == "ok"
    assert guard("check", "--warning", 0.4, "--critical", 0.3).code == 2


def test_a_drop_that_noise_could_explain_is_inconclusive(items, guard):
    guard("approve", "--sample", 12, "--source", "rows")
    narrow(items, 9)
    outcome = guard("check")
    assert (outcome.code, outcome.result["verdict"]) == (3, "inconclusive")
    assert "noise could explain" in finding(outcome.result, "drift-unproven")
    assert [comparison["queries"] for comparison in outcome.result["comparisons"]] == [12, 36]


def test_nothing_is_ever_a_silence(items, guard):
    nothing = guard("check")
    assert (nothing.code, nothing.json["unapproved"], guard.state.exists()) == (3, ["public.items_index"], False)
    guard("approve", *SMALL)
    items.load(noise(50), "other")
    assert (guard("check").code, guard("check").json["unapproved"]) == (0, ["public.other_index"])
    refused = guard("check", target=items.role("stranger", grant=None)[1])
    assert (refused.code, refused.result["verdict"], refused.result["current"]) == (3, "refused", None)
    items.run("DROP INDEX items_index")
    dropped = guard("check")
    assert (dropped.code, dropped.result["verdict"]) == (1, "critical")
    assert "CREATE INDEX items_index" in finding(dropped.result, "index-dropped")
    assert guard("retire", "--index", "items_index", "--note", "moved").result["note"] == "moved"
    assert codes(guard("check").json) == {"no-baselines"}


def test_an_index_rebuilt_under_its_name_keeps_its_baseline(items, guard):
    guard("approve", *SMALL)
    items.run("REINDEX INDEX items_index")
    assert (guard("check").code, codes(guard("check").result)) == (0, {"index-rebuilt"})
    items.run(f"DROP INDEX items_index; CREATE INDEX items_index ON items USING {LISTS}")
    result = guard("check").result
    assert (result["verdict"], "ivfflat" in finding(result, "definition-changed")) == ("critical", True)


@pytest.mark.parametrize("keyed", ["by key", "renumbered", "with no key"])
def test_rows_are_found_again_after_they_move_and_dropped_when_gone(items, guard, keyed):
    if keyed == "with no key":
        items.run("ALTER TABLE items DROP CONSTRAINT items_pkey")
    guard("approve", "--sample", 1500, "--source", "rows")
    items.run("DELETE FROM items WHERE id < 200")
    items.run("UPDATE items SET embedding = embedding + embedding WHERE id < 300")
    if keyed == "renumbered":
        items.run("UPDATE items SET id = -id")
    items.run("VACUUM FULL items")
    result = guard("check").result
    assert (result["verdict"], paired(result)["queries"]) == ("ok", 1200)


@pytest.mark.parametrize("source", ["rows", "displaced"])
@pytest.mark.parametrize("filtered", ["--per", "--statement"])
def test_a_row_with_no_key_is_not_taken_for_its_twin_under_another_filter(items, guard, tmp_path, filtered, source):
    items.run(
        "CREATE TABLE twins AS SELECT (id + shift) % 5 AS tenant, embedding FROM items, generate_series(0, 1) shift; "
        f"DROP TABLE items; CREATE INDEX ON twins USING {LISTS}; ANALYZE twins"
    )
    statement = tmp_path / "search.sql"
    statement.write_text("SELECT ctid FROM twins WHERE tenant = :tenant ORDER BY embedding <-> :query LIMIT :k")
    options = ("--per", "tenant", *(("--statement", statement) if filtered == "--statement" else ()))
    approved = guard("approve", *options, "-k", 1, "--sample", 300, "--source", source, "--set", "enable_seqscan=off")
    assert approved.code == 0, approved.result["findings"]
    again = paired(guard("check", "--jobs", 3).result)
    assert again["queries"] >= 290
    assert 0.1 < again["current"] == again["baseline"] < 0.9


@pytest.mark.parametrize(
    ("column", "index"),
    [
        ("embedding::sparsevec(8)", "hnsw (v sparsevec_l2_ops)"),
        ("embedding::halfvec(8)", "hnsw (v halfvec_l2_ops)"),
        ("binary_quantize(embedding)::bit(8)", "hnsw (v bit_hamming_ops)"),
        ("point(id % 17, id / 3.0)", "gist (v)"),
    ],
)
def test_every_type_of_query_is_stored_and_asked_again(db, guard, column, index):
    db.load(noise(150, 8), index=None)
    db.run(f"CREATE TABLE t AS SELECT {column} AS v FROM items; CREATE INDEX ON t USING {index}")
    guard("approve", "--source", "rows")
    db.run("VACUUM FULL t")
    result = guard("check").result
    assert (result["verdict"], paired(result)["queries"]) == ("ok", 150)


def test_fresh_queries_see_new_rows_where_the_approved_ones_never_look(db, guard):
    db.load(clustered(1000, spread=0.05), index=LISTS)
    db.run(f"ALTER DATABASE {db.name} SET ivfflat.probes = 2")
    guard("approve", *SMALL)
    db.copy("items", enumerate(map(literal, noise(2000, 16) * 20), 1000))
    result = guard("check").result
    assert (result["verdict"], paired(result)["verdict"]) == ("critical", "ok")
    assert "where they do not look" in finding(result, "drift")


def test_real_queries_are_kept_and_a_log_supplies_fresh_ones(items, guard, tmp_path):
    log = library.QueryLog(tmp_path / "queries.log")
    for vector in noise(300, 8, seed=1):
        log.record(vector)
    guard("approve", "--queries", tmp_path / "queries.log")
    assert "no-fresh-queries" in codes(guard("check").result)
    for vector in noise(300, 8, seed=2):
        log.record(vector)
    assert [comparison["queries"] for comparison in guard("check").result["comparisons"]] == [300, 600]
    (tmp_path / "queries.log").unlink()
    narrow(items)
    assert guard("check").result["verdict"] == "critical"


def test_filters_and_statements_are_baselines_of_their_own(items, guard, tmp_path):
    items.run("ALTER TABLE items ADD tenant int; UPDATE items SET tenant = id % 2")
    items.run("VACUUM FULL ANALYZE items")
    items.run(f"ALTER DATABASE {items.name} SET enable_seqscan = off")
    statement = tmp_path / "search.sql"
    statement.write_text("SELECT id FROM items WHERE tenant = :tenant ORDER BY embedding <-> :query LIMIT :k")
    for options in (("--where", "id > 9"), ("--per", "tenant"), ("--per", "tenant", "--statement", statement)):
        assert guard("approve", *SMALL, *options).code == 0
    assert len(guard("check", "--statement", statement).results) == 1
    statement.unlink()
    assert [(result["verdict"], result["drift"]) for result in guard("check").results] == [("ok", 0)] * 3
    narrow(items)
    assert [result["verdict"] for result in guard("check").results] == ["critical"] * 3
    items.run("ALTER TABLE items DROP tenant")
    assert sorted(result["verdict"] for result in guard("check").results) == ["critical", "refused", "refused"]


def test_lowering_the_bar_takes_a_flag_and_a_reason_and_history_keeps_both(items, guard):
    guard("approve", *SMALL)
    again = guard("approve", *SMALL, seeded=False)
    assert (again.code, again.result["seed"]) == (0, 1)
    narrow(items, 8)
    refused = guard("approve", *SMALL, "--note", "cheaper")
    assert (refused.code, refused.result["approved"]) == (1, False)
    assert "--accept-lower" in finding(refused.result, "lower-baseline")
    assert guard("approve", *SMALL, "--accept-lower").code == 2
    assert guard("check").code == 1
    assert guard("approve", *SMALL, "--accept-lower", "--note", "cheaper").code == 0
    assert guard("approve", *SMALL).code == guard("check").code == 0
    approvals = [(e["accepted_lower"], e["note"]) for e in guard("history").results if e["kind"] == "approve"]
    assert approvals == [(False, None), (False, None), (True, "cheaper"), (False, None)]


def test_a_baseline_that_could_never_alarm_or_breaks_its_contract_is_not_recorded(items, guard):
    assert "baseline-cannot-alarm" in codes(guard("approve", *SMALL, "--set", "hnsw.ef_search=1").result)
    assert guard("approve", *SMALL, "--set", "hnsw.ef_search=8", "--at-least", 0.9).code == 1
    assert guard("history").results == []


def test_the_state_holds_no_password_and_is_private(items, guard):
    assert guard("approve", *SMALL, target=f"{items.target} password=hunter2").code == 0
    assert guard("approve", *SMALL, "--set", "app.api_key=hunter2").code == 2
    assert guard("check").code == 0
    assert b"hunter2" not in guard.state.read_bytes()
    assert guard.state.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("foreign", ["CREATE TABLE mine (a)", "PRAGMA user_version = 99", None])
def test_a_file_that_is_not_ours_to_read_is_left_as_it_is(items, guard, foreign):
    if foreign is None:
        guard.state.write_text("my notes, which are not a database\n" * 9)
    else:
        if "version" in foreign:
            guard("approve", *SMALL)
        sqlite3.connect(guard.state).executescript(foreign).connection.close()
    before = guard.state.read_bytes()
    assert [guard(command).code for command in ("approve", "check", "history")] == [2] * 3
    assert guard.state.read_bytes() == before


def test_two_checks_at_once_and_a_kill_in_mid_write_lose_nothing(items, guard):
    guard("approve", *SMALL)
    arguments = [items.target, "--state", guard.state, "--quiet"]
    dying = (
        "import os; from asktwice.cli import main; from asktwice.jobs.guard import state\n"
        "state._log = lambda *_: os.kill(os.getpid(), 9); main()"
    )
    killed = subprocess.run([sys.executable, "-c", dying, "approve", *arguments, *map(str, SMALL), "--seed", "5"])
    assert killed.returncode == -9
    checks = [subprocess.Popen([sys.executable, "-m", "asktwice", "check", *arguments]) for _ in range(2)]
    assert [check.wait() for check in checks] == [0, 0]
    assert [event["kind"] for event in guard("history").results] == ["approve", "check", "check"]
    assert np.isclose(guard("check").result["drift"], 0)


@pytest.mark.parametrize("rebuilt", ["(embedding vector_cosine_ops)", "(embedding vector_l2_ops) WHERE id < 500"])
def test_an_index_rebuilt_for_other_queries_is_critical_here_and_in_sql(items, guard, rebuilt):
    guard("approve", *SMALL)
    asktwice("sql", "install", items.target)
    items.run("SELECT recall_guard.approve('items_index')")
    items.run(f"DROP INDEX items_index; CREATE INDEX items_index ON items USING hnsw {rebuilt}")
    result = guard("check").result
    assert (result["verdict"], result["current"], codes(result)) == ("critical", None, {"definition-changed"})
    assert items.run("SELECT verdict FROM recall_guard.check()") == [("critical",)]


def test_retiring_does_not_lower_the_bar_and_stored_rows_are_no_real_queries(items, guard):
    assert guard("approve", "--queries-sql", "SELECT embedding FROM items", "--sample", 300).code == 3
    guard("approve", *SMALL)
    guard("retire", "--index", "items_index", "--note", "noisy")
    narrow(items, 8)
    assert "lower-baseline" in codes(guard("approve", *SMALL).result)


def test_a_checks_own_options_are_not_blamed_on_the_baseline_and_are_marked_in_history(items, guard):
    guard("approve", "--queries-sql", "SELECT embedding + embedding FROM items", "--sample", 200)
    for options in (("--set", "hnsw.efsearch=3"), ("--settings-of", "typo"), ("--queries-sql", "SELECT 1 WHERE false")):
        assert guard("check", *options).code == 2
    guard("check", "--set", "hnsw.ef_search=4")
    assert [event["note"] for event in guard("history").results] == [None, "with --set"]
    assert guard("history", "--index", "typo").code == 2
