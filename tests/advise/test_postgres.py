"""Advice is applied as printed, and numpy then says what the application gets on other queries."""

import shutil

import numpy as np
import psycopg
import pytest
from langchain_core.embeddings import FakeEmbeddings
from langchain_postgres import PGVector
from sqlalchemy import create_engine

from asktwice.jobs.advise.journal import Journal
from asktwice.jobs.advise.search import Search
from asktwice.stores.postgres.advice.builds import Builds
from asktwice.stores.postgres.advice.candidates import Menu
from command import asktwice, codes, finding
from page_kit import browser_page, first_screen
from postgres_kit import clustered, eventually, literal, noise, pgbouncer
from proof_kit import url
from traffic_kit import application, logging

ROWS, BAR = 1500, 0.8
VECTORS, IDS = clustered(ROWS), np.arange(ROWS)
ASKED, OTHERS = clustered(120, seed=1), clustered(60, seed=2)
WEAK = "hnsw (embedding vector_l2_ops) WITH (m = 2, ef_construction = 4)"
TRIED = ("today, with no new index", "hnsw m=16 ef_construction=64")
OURS = "SELECT datname FROM pg_database WHERE datname LIKE 'asktwice\\_advise%%'"


@pytest.fixture
def queries(tmp_path):
    np.save(path := tmp_path / "queries.npy", ASKED)
    return path


@pytest.fixture
def first_round_only(monkeypatch):
    """Variations take most of a run's time, and two tests cover them."""
    monkeypatch.setattr(Menu, "variations", lambda *_: [])


def advise(db, *options, target=None, bar=BAR):
    return asktwice("advise", target or db.target, "--scratch", db.server.target(), "--at-least", bar, *options)


def applied(db, result):
    for statement in result["apply"]:
        db.run(statement)
    return db.other_connection()


def share_found(found, query, eligible=True, vectors=VECTORS):
    kept = np.flatnonzero(np.broadcast_to(eligible, len(vectors)))
    return len(set(found) & set(kept[np.argsort(np.linalg.norm(vectors[kept] - query, axis=1))[:10]])) / 10


def by_name(result):
    return {one["name"]: one for one in result["candidates"]}


def indexes(db):
    return {name for (name,) in db.run("SELECT indexname FROM pg_indexes WHERE schemaname = 'public'")}


def test_a_weak_graph_is_replaced_by_one_that_keeps_the_contract_and_the_source_is_only_read(db, queries, tmp_path):
    db.load(VECTORS, index=WEAK)
    name, reader = db.role("reader")
    db.run(f"ALTER ROLE {name} SET default_transaction_read_only = on")
    application_role, as_application = db.role("app")
    db.run(f"ALTER ROLE {application_role} SET hnsw.ef_search = 1")
    db.run(f"ALTER ROLE {application_role} SET ivfflat.probes = 1")
    page = tmp_path / "advice.html"
    outcome = asktwice("advise", reader, "--at-least", BAR, "--queries", queries, "--json", "--html", page)
    result, (control, *others) = outcome.result, outcome.result["candidates"]
    assert (outcome.code, result["queries"], result["tuning_queries"], result["partial"]) == (0, 60, 60, False)
    assert control["control"] and control["recall_as_set"]["value"] == pytest.approx(db.true_recall(ASKED), abs=0.2)
    assert control["recall_as_set"]["high"] < BAR <= result["judged_recall"]["low"] - result["builds_differ_by"]
    assert {one["build"]["index"] for one in others} == {"hnsw", "ivfflat"}
    assert len({one["build"].get("m") for one in others}) > 2 and any(one["best_trade_off"] for one in others)
    assert indexes(db) == {"items_pkey", "items_index"}
    verbs = [statement.split()[0] for statement in result["apply"]]
    assert verbs.index("CREATE") < verbs.index("DROP") and all(s in page.read_text() for s in result["apply"][-1:])
    with browser_page() as shown:
        words = first_screen(shown, page)
    assert result["chosen"] in words and all(" ".join(statement.split()) in words for statement in result["apply"])
    search = (result["statement"] or "SELECT id FROM items ORDER BY embedding <-> :query LIMIT :k").replace(":k", "10")
    applied(db, result).close()
    with psycopg.connect(as_application) as app:
        app.execute("SET enable_seqscan = off")
        found = [[row for (row,) in app.execute(search.replace(":query", f"'{literal(q)}'"))] for q in OTHERS]
    assert "items_index" not in indexes(db) and np.mean(list(map(share_found, found, OTHERS))) >= BAR


def test_the_smallest_index_comes_with_a_statement_that_recall_takes_and_the_oracle_rules_out_the_hopeless(
    db, tmp_path
):
    def spread(rows, seed):
        """Nothing lies in the first half of the dimensions."""
        mixing = np.random.default_rng(0).normal(size=(6, 64))
        return np.hstack([0.01 * noise(rows, 64, seed + 50), noise(rows, 6, seed) @ mixing]).astype(np.float32)

    db.load(spread(2500, 1))
    np.save(asked := tmp_path / "asked.npy", spread(120, 2))
    np.save(others := tmp_path / "others.npy", spread(100, 3))
    result = advise(db, "--queries", asked, "--minimise", "size", "--json").result
    leading = by_name(result)["hnsw m=16 ef_construction=64, first 64 dimensions"]
    assert (leading["status"], leading["build_seconds"]) == ("ruled-out", None) and "exact search" in leading["why"]
    holding = [one for one in result["candidates"] if one["status"] == "holds"]
    assert min(holding, key=lambda one: one["index_bytes"])["name"] == result["chosen"]
    assert "binary_quantize" in result["statement"] and "sends the new statement" in " ".join(result["apply"])
    applied(db, result).close()
    again = db.recall("--statement", result["statement"], "--queries", others, "--set", "enable_seqscan=off").result
    assert again["judged_recall"]["value"] >= BAR and again["paths"][0]["path"] == "index"
    assert not db.run(OURS)


def test_a_filter_in_json_gets_an_index_that_its_statement_uses_on_every_partition(db, queries, first_round_only):
    db.run(
        "CREATE TYPE mood AS ENUM ('a', 'b'); "
        'CREATE TABLE "My items" (id int PRIMARY KEY, moods mood[], meta jsonb, embedding vector(16)) '
        'PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF "My items" FOR VALUES FROM (0) TO (700); '
        'CREATE TABLE high PARTITION OF "My items" DEFAULT'
    )
    db.copy('"My items"', ((at, "{a}", f'{{"tenant": "t{at % 60}"}}', literal(v)) for at, v in enumerate(VECTORS)))
    db.run(f'CREATE INDEX old ON "My items" USING {WEAK}; ANALYZE')
    db.run(f"ALTER DATABASE {db.name} SET enable_seqscan = off")
    result = advise(db, "--queries", queries, "--per", "meta.tenant", "--minimise", "size", "--json").result
    assert result["chosen"] == "btree for the filter" and {"serves-these-filters-only", "locks-the-table"} <= set(
        codes(result)
    )
    search = """SELECT id FROM "My items" WHERE meta->>'tenant' = 't7' ORDER BY embedding <-> '{}' LIMIT 10"""
    with applied(db, result) as app:
        assert "high_filter" in str(app.execute("EXPLAIN " + search.format(literal(OTHERS[0]))).fetchall())
        found = [row for (row,) in app.execute(search.format(literal(OTHERS[0])))]
    assert share_found(found, OTHERS[0], IDS % 60 == 7) == 1 and "old" not in indexes(db)
    assert not db.run("SELECT 1 FROM pg_index WHERE NOT indisvalid")


def test_a_function_over_a_view_is_copied_with_its_policy_and_its_own_setting_is_the_one_changed(
    db, tmp_path, first_round_only
):
    db.load(VECTORS, index=WEAK)
    db.run("""
        CREATE SCHEMA auth; CREATE FUNCTION auth.tenant() RETURNS int STABLE LANGUAGE sql
            AS $$SELECT current_setting('app.tenant')::int$$;
        CREATE TABLE members AS SELECT id AS item, id % 3 AS tenant FROM items; CREATE UNIQUE INDEX ON members (item);
        CREATE TABLE unrelated (secret text);
        ALTER TABLE items ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own ON items USING (id % 3 = auth.tenant());
        CREATE VIEW visible WITH (security_invoker) AS SELECT i.* FROM items i WHERE EXISTS (SELECT FROM members);
        CREATE FUNCTION match(q vector, n int) RETURNS TABLE (id int) STABLE LANGUAGE sql SET hnsw.ef_search = 10
            AS $$SELECT id FROM visible ORDER BY embedding <-> q LIMIT n$$; ANALYZE""")
    name, target = db.role("app")
    db.run(f"GRANT USAGE ON SCHEMA auth TO {name}; ALTER DATABASE {db.name} SET enable_sort = off")
    db.run(f"ALTER DATABASE {db.name} SET jit = off")

    def recall(queries, app):
        found = []
        for at, query in enumerate(queries):
            app.execute(f"SET app.tenant = {at % 3}")
            rows = app.execute(f"SELECT * FROM match('{literal(query)}', 10)")
            found.append(share_found([row for (row,) in rows], query, at % 3 == IDS % 3))
        return np.mean(found)

    with application(db, log := tmp_path / "log", target) as app:
        app.connection.execute("BEGIN")
        before = recall(ASKED, app.connection)
    assert "rows-hidden" in codes(advise(db, "--traffic", log, "--json", target=target).result)
    outcome = asktwice("advise", db.target, "--at-least", BAR, "--traffic", log, "--set", f"role={name}", "--json")
    result = outcome.result
    assert result["candidates"], result["findings"]
    assert result["candidates"][0]["recall_as_set"]["value"] == pytest.approx(before, abs=0.15) and before < 0.5
    assert outcome.code == 0 and result["statement"] is None and "not-rewritten" in codes(result)
    applied(db, result).close()
    with psycopg.connect(target, autocommit=True) as app:
        assert recall(OTHERS, app) >= BAR


def test_langchains_table_with_no_size_and_no_index_gets_advice_from_its_log(
    db, tmp_path, monkeypatch, first_round_only
):
    def recall(queries):
        engine.dispose()
        found = (store.similarity_search_by_vector(q.tolist(), 10, {"n": at % 2}) for at, q in enumerate(queries))
        ids = ([int(document.page_content) for document in one] for one in found)
        return np.mean([share_found(own, queries[at], at % 2 == IDS % 2) for at, own in enumerate(ids)])

    engine = create_engine(url(db, "psycopg"))
    store = PGVector(FakeEmbeddings(size=16), connection=engine, distance_strategy="l2", embedding_length=16)
    # LangChain keeps the first size that a process asks for, so this asks for the same as the other tests.
    db.run("ALTER TABLE langchain_pg_embedding ALTER embedding TYPE vector")
    store.add_embeddings(list(map(str, IDS)), VECTORS.tolist(), [{"n": at % 2} for at in range(ROWS)])
    db.run(f"ANALYZE; ALTER DATABASE {db.name} SET enable_sort = off; ALTER DATABASE {db.name} SET jit = off")
    with logging(db, log := tmp_path / "log"):
        recall(ASKED)
    monkeypatch.setattr(Menu, "first", lambda menu, first=Menu.first: [c for c in first(menu) if c.name in TRIED])
    result = advise(db, "--traffic", log, "--minimise", "size", "--json").result
    assert (result["chosen"], result["statement"]) == (TRIED[1], None) and "rewrites-the-table" in codes(result)
    applied(db, result).close()
    assert recall(OTHERS) >= BAR
    engine.dispose()
    scans = "SELECT 1 FROM pg_stat_user_indexes WHERE idx_scan > 0 AND pg_get_indexdef(indexrelid) LIKE '%hnsw%'"
    eventually(lambda: db.run(scans))


def test_each_shape_has_its_own_figure_and_its_findings_say_whose_they_are(db, tmp_path, monkeypatch, first_round_only):
    db.load(VECTORS, index="hnsw (embedding vector_l2_ops)")
    db.run(f"ALTER DATABASE {db.name} SET enable_seqscan = off; ALTER DATABASE {db.name} SET jit = off")
    with application(db, log := tmp_path / "log", db.target) as app:
        for at, query in enumerate(ASKED):
            where = "WHERE id < 30" * (at % 3 == 0)
            app.connection.execute(f"SELECT id FROM items {where} ORDER BY embedding <-> '{literal(query)}' LIMIT 10")
    monkeypatch.setattr(Menu, "first", lambda menu, first=Menu.first: first(menu)[:1])
    result = advise(db, "--traffic", log, "--json").result
    assert [("WHERE" in shape["statement"], shape["queries"]) for shape in result["shapes"]] == [
        (False, 40),
        (True, 20),
    ]
    assert result["shapes"][1]["judged_recall"]["value"] == 1 and not result["paths"]
    said = {finding["code"]: finding["message"] for finding in result["findings"]}
    assert said["exact-plan"].startswith("Shape 2: ") and "rebuild-may-be-needless" in said


def test_a_loss_that_no_index_can_mend_breaks_the_contract(db, queries, first_round_only):
    db.load(VECTORS)
    lossy = "SELECT id FROM (SELECT * FROM items ORDER BY embedding <-> :query LIMIT 10) s WHERE id % 2 = 0 "
    outcome = advise(
        db, "--queries", queries, "--statement", lossy + "ORDER BY embedding <-> :query LIMIT :k", "--json"
    )
    assert (outcome.code, outcome.result["apply"], outcome.result["judged_recall"]) == (1, [], None)
    assert "The best" in finding(outcome.result, "no-candidate-is-enough")


def test_a_part_of_the_table_and_drawn_queries_promise_nothing_and_a_pooler_is_left_as_it_was(db, first_round_only):
    db.load(VECTORS)
    with pgbouncer(db, 1) as pooled, psycopg.connect(pooled, autocommit=True) as app:
        outcome = advise(db, "--rows", 600, "--sample", 50, target=pooled)
        assert app.execute("SHOW search_path").fetchone() == ('"$user", public',)
    text = " ".join(outcome.out.split())
    assert outcome.code == 3 and "of the 1,500 rows" in text and "promise nothing" in text and "provisional" in text


def test_queries_that_are_stored_rows_confirm_nothing(db, tmp_path, first_round_only):
    db.load(VECTORS)
    np.save(path := tmp_path / "rows.npy", VECTORS[:100])
    outcome = advise(db, "--queries", path, "--json")
    assert outcome.code == 3 and "queries-are-stored-rows" in codes(outcome.result)


def test_a_killed_run_is_cleared_away_and_resumed(db, queries, monkeypatch, first_round_only):
    db.load(VECTORS, index=WEAK)
    keep, built = Journal.keep, []

    def dying(journal, tried):
        keep(journal, tried)
        built.append(tried)
        if len(built) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(Journal, "keep", dying)
    with monkeypatch.context() as kill:
        kill.setattr("asktwice.stores.postgres.advice.place._clear_if_possible", lambda *_: None)
        assert advise(db, "--queries", queries).code == 130 and db.run(OURS)
    result = advise(db, "--queries", queries, "--json").result
    assert "2 candidates" in finding(result, "resumed") and len({one.name for one in built}) == len(built)
    assert result["candidates"][1]["p50_ms"] == built[1].p50_ms and result["verdict"] == "ok" and not db.run(OURS)


def test_a_tuning_too_slow_to_win_is_stopped_and_gives_no_figure(db, queries, monkeypatch, first_round_only):
    db.load(VECTORS)
    monkeypatch.setattr("asktwice.jobs.advise.tuning._GRACE_SECONDS", 0)
    monkeypatch.setattr("asktwice.jobs.advise.search._OUTPACED", 1e-6)
    result = advise(db, "--queries", queries, "--json").result
    stopped = next(one for one in result["candidates"] if one["name"].startswith("ivfflat"))
    assert (stopped["status"], stopped["recall"]) == ("ruled-out", None) and "too slow" in stopped["why"]
    assert result["candidates"][0]["chosen"]


def test_a_winner_that_held_by_luck_is_not_advised(db, queries, monkeypatch, first_round_only):
    """The first build is a good one, and every later one is ruined."""
    db.load(VECTORS)
    run, statements = Search.run, Builds.statements

    def ruined(*arguments):
        for purpose, name, statement in statements(*arguments):
            yield purpose, name, f"{statement.partition(' USING ')[0]} USING {WEAK} WHERE id >= 0"

    def run_then_ruin(search):
        run(search)
        monkeypatch.setattr(Search, "best", lambda self, family=None: next(iter(self.tried)))
        monkeypatch.setattr(Builds, "statements", ruined)

    monkeypatch.setattr(Search, "run", run_then_ruin)
    outcome = advise(db, "--queries", queries, "--where", "id >= 0", "--set", "enable_sort=off", "--json")
    assert (outcome.code, outcome.result["apply"]) == (3, [])
    assert outcome.result["candidates"][0]["status"] == "unconfirmed"


def test_what_cannot_be_done_is_refused_before_a_build_and_leaves_nothing(db, queries, monkeypatch):
    db.load(VECTORS)

    def refused(*options, **named):
        outcome = advise(db, "--json", *options, **named)
        assert outcome.code == 3 and not outcome.result["apply"] and not db.run(OURS)
        return outcome.result

    assert "at least" in finding(refused("--queries", queries, bar=0.99), "too-few-queries")
    assert "--rows" in finding(refused("--max-scan", "1KiB"), "scan-too-large")
    spent = refused("--queries", queries, "--budget", "0.01s")
    assert "budget-spent" in codes(spent) and {one["status"] for one in spent["candidates"]} == {"out-of-time"}
    assert "would read about" in advise(db, "--dry-run").out
    usage = shutil.disk_usage("/")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1 << 20))
    assert "1.0 MiB free" in finding(refused(), "no-disk-room")


def test_bad_input_names_its_argument(db):
    db.load(VECTORS)
    _, reader = db.role("reader")
    for options, said in [
        ((), "--at-least"),
        (("--at-least", 0.8, "--budget", "soon"), "--budget"),
        (("--at-least", 0.8, "--scratch", db.target), "it is TARGET"),
        (("--at-least", 0.8, "--scratch", ""), "needs a Postgres"),
        (("--at-least", 0.8, "--scratch", "lancedb:"), "needs a Postgres"),
        (("--at-least", 0.8, "--scratch", reader.replace(f"dbname={db.name}", "dbname=postgres")), "CREATEDB"),
        (("--at-least", 0.8, "--where", "nothing = 1"), "nothing"),
        (("--at-least", 0.8, "--index", "nothing"), "--index"),
        (("--at-least", 0.8, "--search", "a:b"), "--search"),
    ]:
        outcome = asktwice("advise", db.target, *options)
        assert outcome.code == 2 and said in outcome.err, outcome
