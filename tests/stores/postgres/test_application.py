"""The query that the application really runs: its filter, its statement, its role."""

import re

import numpy as np
import pytest

import asktwice as library
from command import asktwice, codes, finding
from postgres_kit import clustered, literal

RERANK = """
    -- Shortlist by signs; then :rerank.
    WITH shortlist AS (
        SELECT id, embedding FROM items
        ORDER BY binary_quantize(embedding)::bit(32) <~> binary_quantize(:query) LIMIT {candidates})
    SELECT id, embedding <=> :query AS distance FROM shortlist ORDER BY distance LIMIT :k;
"""
NEAREST = "SELECT id, embedding <=> :query AS distance FROM items ORDER BY distance LIMIT :k"


def recall(result):
    return result["judged_recall"]["value"]


@pytest.fixture
def tenants(db):
    """One big tenant, four middling ones and forty of twelve rows, mixed through the space."""
    names = ["big"] * 3000 + [f"mid '{n}" for n in range(4)] * 600 + [f"00{n}" for n in range(40)] * 12 + [None] * 20
    db.run("CREATE TABLE items (id int PRIMARY KEY, tenant text, embedding vector(16))")
    db.copy("items", zip(range(len(names)), names, map(literal, clustered(len(names))), strict=True))
    db.run("CREATE INDEX items_index ON items USING hnsw (embedding vector_cosine_ops) WITH (ef_construction = 32)")
    db.run("CREATE INDEX ON items (tenant) WHERE tenant < '1'; ANALYZE")
    return db


@pytest.fixture
def sql(tmp_path):
    def save(text, option="--statement"):
        (tmp_path / option[2:]).write_text(text, encoding="utf-8-sig")
        return option, tmp_path / option[2:]

    return save


@pytest.fixture
def quantised(db):
    vectors = np.random.default_rng(0).normal(size=(2000, 32))
    db.load(vectors, index="hnsw ((binary_quantize(embedding)::bit(32)) bit_hamming_ops)")
    return db


def test_per_names_the_starved_groups_and_each_path(tenants):
    for result in tenants.recall("--per", "tenant", sample=400).results:
        small, middling, big = result["group_sizes"]
        assert (small["paths"].keys(), recall(small)) == ({"exact"}, 1)
        assert (middling["paths"].keys(), big["paths"].keys()) == ({"index"}, {"index"})
        assert recall(middling) + 0.25 < recall(big)
        assert [(g["value"][:3], g["rows"]) for g in result["groups"][:2]] == [("mid", 600)] * 2
        assert [path["path"] for path in result["paths"]] == ["index", "exact"]
        assert len(result["query_paths"]) == result["queries"] == 400
        assert {"short-results", "exact-plan"} <= codes(result)
        assert "unknown-ids" not in codes(result)
    text = asktwice("recall", tenants.target, "--per", "tenant", "--sample", 300, "--at-least", 0.8).out
    assert "Worst groups" in text
    assert re.search(r"poor-groups: Recall is surely below 0.8 for .* with tenant = mid '", " ".join(text.split()))


def test_per_is_one_scan_and_agrees_with_the_server(tenants):
    tenants.run(f"ALTER DATABASE {tenants.name} SET log_statement = 'all'")
    log = tenants.server.folder / "log"
    start = log.stat().st_size
    ours = tenants.recall("--per", "tenant").results
    assert log.read_bytes()[start:].count(b"COPY (") == 1
    theirs = tenants.recall("--per", "tenant", "--truth", "server").results
    assert [result["groups"] for result in ours] == [result["groups"] for result in theirs]


def test_given_queries_carry_their_group_as_a_column_or_in_a_log(tenants, tmp_path):
    vectors, groups = clustered(60, seed=3), ["big", "001", "nobody"] * 20
    lines = (f'"{literal(vector)}",{group}' for vector, group in zip(vectors, groups, strict=True))
    (tmp_path / "q.csv").write_text("embedding,tenant\n" + "\n".join(lines))
    log = library.QueryLog(tmp_path / "q.log")
    for vector, group in zip(vectors, groups, strict=True):
        log.record(vector, tenant=group)
    for name in ("q.csv", "q.log"):
        result = tenants.recall("--per", "tenant", "--queries", tmp_path / name).result
        assert {g["value"]: g["rows"] for g in result["groups"]} == {"big": 3000, "001": 12, "nobody": 0}
        assert (result["queries"], result["judged_queries"]) == (60, 40)
    np.save(tmp_path / "q.npy", vectors)
    assert "groups-assigned" in codes(tenants.recall("--per", "tenant", "--queries", tmp_path / "q.npy").result)


def test_values_that_the_server_holds_equal_are_one_group(db):
    db.load(clustered(200))
    db.run("ALTER TABLE items ADD price numeric; UPDATE items SET price = round(id % 2, id % 3)")
    for result in db.recall("--per", "price", "--set", "hnsw.ef_search=400").results:
        assert ([group["rows"] for group in result["groups"]], recall(result)) == ([100, 100], 1)


def test_only_an_unfiltered_result_says_that_it_is(tenants):
    def says(*options):
        return "does not cover filtered" in asktwice("recall", tenants.target, "--sample", 10, *options).out

    assert says()
    assert not says("--where", "id > 5")


def test_under_a_filter_an_exact_plan_is_no_failure_and_is_named(tenants):
    outcome = tenants.recall("--where", "tenant = '001'", "--source", "rows")
    assert (outcome.code, recall(outcome.result), codes(outcome.result)) == (
        0,
        1,
        {"exact-plan", "planner-prefers-scan"},
    )
    starved = tenants.recall("--where", "tenant LIKE '%''0'", "--source", "rows").result
    assert recall(starved) < 0.6
    assert "exact-plan" not in codes(starved)


def test_a_reranked_shortlist_is_judged_against_the_full_vectors(quantised, sql):
    narrow = quantised.recall(*sql(RERANK.format(candidates=20)), "--source", "rows").result
    assert (narrow["metric"], narrow["paths"][0]["path"]) == ("cosine", "index")
    assert recall(narrow) < 0.6
    index_off = quantised.recall(*sql(RERANK.format(candidates=20)), "--set", "enable_indexscan=off").results[0]
    assert index_off["paths"][0]["path"] == "exact"
    assert recall(index_off) < 0.6
    assert (
        recall(quantised.recall(*sql(RERANK.format(candidates=2000)), "--set", "enable_indexscan=off").results[0]) == 1
    )


def test_a_truth_statement_gives_the_tables_truth_when_it_says_the_same(quantised, sql):
    statement = sql(RERANK.format(candidates=30))
    ours, theirs = (quantised.recall(*statement, *truth).results for truth in ((), sql(NEAREST, "--truth-statement")))
    assert [result["recall"] for result in ours] == [result["recall"] for result in theirs]
    assert theirs[0]["truth"] == "statement"


@pytest.mark.parametrize(
    ("truth", "code"),
    [
        (RERANK.format(candidates=20), "truth-is-the-statement"),
        (RERANK.format(candidates=21), "truth-is-approximate"),
        (NEAREST.replace(":k", "10"), "truth-too-shallow"),
    ],
)
def test_a_truth_statement_that_would_flatter_is_refused(quantised, sql, truth, code):
    outcome = quantised.recall(*sql(RERANK.format(candidates=20)), *sql(truth, "--truth-statement"))
    assert (outcome.code, codes(outcome.result)) == (3, {code})


def test_a_truth_statement_is_kept_off_the_index(tenants, sql):
    both = (*sql(NEAREST), *sql(NEAREST.replace("id,", "id AS id,"), "--truth-statement"))
    assert recall(tenants.recall(*both, "--set", "hnsw.ef_search=4", sample=30).results[0]) < 0.5


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT i.id AS hit, t.note FROM items i JOIN notes t ON t.id = i.id WHERE i.tenant = :tenant "
        "ORDER BY embedding <=> :v LIMIT :k",
        "SELECT * FROM items WHERE tenant = %(tenant)s AND 'a' LIKE '%%' ORDER BY embedding <=> %(query)s LIMIT 12",
        "SELECT ctid FROM items WHERE tenant = $2 ORDER BY embedding <=> $1 LIMIT $3",
        "SELECT * FROM search(:query, :tenant, :k)",
    ],
)
def test_a_statement_reads_as_the_same_query_does_through_per(tenants, sql, statement):
    tenants.run("CREATE TABLE notes AS SELECT id, ':note' AS note FROM items; CREATE INDEX ON notes (id); ANALYZE")
    tenants.run(
        "CREATE FUNCTION search(q vector, t text, k int) RETURNS TABLE (id int) LANGUAGE plpgsql "
        "SET plan_cache_mode = force_custom_plan AS "
        "'BEGIN RETURN QUERY SELECT i.id FROM items i WHERE tenant = t ORDER BY embedding <=> q LIMIT k; END'"
    )
    options = ("--per", "tenant", "--source", "rows")
    plain, own = tenants.recall(*options).result, tenants.recall(*options, *sql(statement)).result
    assert own["query_paths"] == plain["query_paths"]
    assert recall(own) < 0.9


def test_a_hard_coded_limit_leaves_no_room_for_the_row_itself(tenants, sql):
    result = tenants.recall(*sql(NEAREST.replace(":k", "10")), "--source", "rows").result
    assert (result["k"], "k-reduced" in codes(result)) == (9, True)
    assert recall(result) > 0.95


def test_a_filtering_statement_is_not_blamed_for_an_unfiltered_truth(tenants, sql):
    statement = sql("SELECT id FROM items WHERE tenant = 'big' ORDER BY embedding <=> :query LIMIT :k")
    assert recall(tenants.recall(*statement).results[0]) > 0.9
    assert recall(tenants.recall(*statement, "--where", "tenant = 'big'").results[0]) > 0.95
    assert "unknown-ids" in codes(tenants.recall(*sql(NEAREST), "--where", "tenant = 'big'").results[0])


def test_a_row_returned_twice_counts_once_and_a_failed_search_finds_nothing(tenants, sql):
    doubled = f"SELECT id FROM ({NEAREST}) n, generate_series(1, 2) ORDER BY distance LIMIT :k"
    result = tenants.recall(*sql(doubled), "--source", "rows").result
    assert "repeated-ids" in codes(result)
    assert recall(result) <= 0.5
    failing = NEAREST.replace("id,", "id, id / (:n::int % 4) AS ratio,")
    given = "SELECT embedding + embedding AS embedding, id AS n FROM items WHERE id < 40"
    result = tenants.recall(*sql(failing), "--queries-sql", given, "--set", "enable_indexscan=off").result
    assert "10 of 40 searches failed" in finding(result, "search-errors")
    assert recall(result) == 0.75


def test_documents_found_through_their_chunks_need_real_queries(tenants, sql, tmp_path):
    grouped = "SELECT id / 3 AS doc, min(distance) AS distance FROM ({}) c GROUP BY 1 ORDER BY 2 LIMIT :k"
    chunks = "SELECT id, embedding <=> :query AS distance FROM items"
    both = (*sql(grouped.format(f"{chunks} ORDER BY 2 LIMIT 5")), *sql(grouped.format(chunks), "--truth-statement"))
    assert "--queries" in tenants.recall(*both).err
    np.save(tmp_path / "q.npy", clustered(20, seed=2))
    exactly = ("--set", "enable_indexscan=off")  # the loss is the inner LIMIT's; hnsw is built at random
    assert recall(tenants.recall(*both, "--queries", tmp_path / "q.npy", *exactly).result) == pytest.approx(
        0.5, abs=0.03
    )


@pytest.mark.parametrize(
    ("statement", "says"),
    [
        (f"WITH gone AS (DELETE FROM items RETURNING id) {NEAREST}", "only reads"),
        (f"{NEAREST}; DELETE FROM items", "more than one statement"),
        ("COMMIT", ":query"),
        (f"SELECT distance FROM ({NEAREST}) AS n GROUP BY 1", "Add id"),
        (NEAREST.replace("id,", "id, :colour,"), ":colour"),
        (NEAREST.replace("FROM", "FORM"), "syntax error"),
    ],
)
def test_a_bad_statement_is_exit_2_and_writes_nothing(db, sql, statement, says):
    db.load(clustered(50), index="hnsw (embedding vector_cosine_ops)")
    outcome = db.recall(*sql(statement))
    assert (outcome.code, db.run("SELECT count(*) FROM items")) == (2, [(50,)])
    assert says in outcome.err


def width(result):
    return next((s["value"], s["source"]) for s in result["settings"] if s["name"] == "hnsw.ef_search")


def test_another_roles_default_is_a_finding_and_can_be_borrowed(db):
    db.load(clustered(800))
    (app, _), (monitor, as_monitor) = db.role("app"), db.role("monitor")

    def measure(*options):
        return db.recall("--source", "rows", *options, target=as_monitor).result

    assert (measure()["role"], width(measure())) == (monitor, ("40", "built-in default"))
    assert "role-setting-differs" not in codes(measure())
    assert "cannot be seen" in " ".join(measure()["notes"])
    db.run(f"ALTER DATABASE {db.name} SET hnsw.ef_search = 50")
    db.run(f"ALTER ROLE {app} IN DATABASE {db.name} SET hnsw.ef_search = 4")
    assert width(measure()) == ("50", "ALTER DATABASE")
    assert f"role {app} gets 4" in finding(measure(), "role-setting-differs")
    borrowed = measure("--settings-of", app)
    assert (width(borrowed), recall(borrowed) < 0.5) == (("4", f"ALTER ROLE {app}"), True)
    assert width(measure("--settings-of", app, "--set", "hnsw.ef_search=60")) == ("60", "--set")
    assert db.recall("--settings-of", "nobody").code == 2


def test_the_monitors_own_default_is_shed(db):
    db.load(clustered(200))
    (app, _), (monitor, as_monitor) = db.role("app"), db.role("monitor")
    db.run(f"ALTER ROLE {monitor} IN DATABASE {db.name} SET hnsw.ef_search = 400")
    assert "gets 40" in finding(db.recall(target=as_monitor).results[0], "role-setting-differs")
    result = db.recall("--settings-of", app, target=as_monitor).results[0]
    assert (width(result)[0], "setting-assumed" in codes(result)) == ("40", True)


def test_row_security_says_how_many_rows_were_visible_and_refuses_on_none(tenants):
    _, as_app = tenants.role("app")
    tenants.run("ALTER TABLE items ENABLE ROW LEVEL SECURITY")
    tenants.run("CREATE POLICY own ON items USING (tenant = current_setting('app.tenant_id', true))")
    outcome = tenants.recall(target=as_app)
    assert (outcome.code, codes(outcome.result)) == (3, {"no-visible-rows"})
    result = tenants.recall("--set", "app.tenant_id=big", target=as_app).results[0]
    assert (result["visible_rows"], recall(result) > 0.95) == (3000, True)
    assert "3,000 rows with a vector, of about 5,900" in finding(result, "row-security")
    assert "row-security-bypassed" in codes(tenants.recall(sample=5).results[0])
    assert "row-security-bypassed" in codes(tenants.recall("--where", "id > 1", sample=5).results[0])


def test_a_second_filter_beside_per_is_not_called_lost_recall(tenants, sql):
    text = "SELECT id FROM items WHERE tenant = :tenant AND id % 2 = 0 ORDER BY embedding <=> :query LIMIT :k"
    options = (*sql(text), "--per", "tenant", "--source", "rows", "--set", "enable_indexscan=off")
    assert recall(tenants.recall(*options).result) == 1
    assert recall(tenants.recall(*options, "--where", "id % 2 = 0").result) == 1


def test_another_tables_id_is_not_taken_for_the_rows(tenants, sql):
    tenants.run("CREATE TABLE docs AS SELECT id FROM items")
    joined = sql("SELECT d.id FROM items i JOIN docs d ON d.id = i.id / 3 ORDER BY embedding <=> :query LIMIT :k")
    assert recall(tenants.recall(*joined, "--set", "enable_indexscan=off", sample=5).results[0]) == 1
    assert tenants.recall(*joined, "--key", "id", sample=5).code == 2


def test_a_shortlist_that_ef_search_cuts_short_is_named(quantised, sql):
    options = ("--source", "rows", "--set", "enable_seqscan=off")
    result = quantised.recall(*sql(RERANK.format(candidates=300)), *options).result
    said = finding(result, "shortlist-cut-short")
    assert "LIMIT 300 is never filled" in said
    assert said.endswith(tuple(f"SET hnsw.ef_search = {width};" for width in (300, 600, 1000)))  # by the graph's luck


def test_one_query_repeated_is_named(tenants):
    repeated = "SELECT embedding + embedding FROM items, generate_series(1, 50) WHERE id = 1"
    assert "few-distinct-queries" in codes(tenants.recall("--queries-sql", repeated).result)
