"""A logged search is asked as it was sent, and a log can make us do no more than that."""

import numpy as np
import psycopg
import pytest

import asktwice as library
from command import asktwice, codes, finding
from postgres_kit import eventually, literal
from traffic_kit import IDS, TENANT, VECTORS, application, load_docs, logging, nearest, questions, replay, value

NEAREST = "ORDER BY embedding <=> $1 LIMIT 10"
BARE, OWN = f"SELECT id FROM docs {NEAREST}", f"SELECT id FROM docs WHERE tenant = $2 {NEAREST}"
VECTOR = f"'{literal(VECTORS[0])}'"
ORDER = f"ORDER BY embedding <=> {VECTOR} LIMIT 10"


@pytest.fixture
def docs(db):
    return load_docs(db)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "postgresql.log"


def write(log, *statements):
    """A log that someone has written by hand, ending in one honest search."""
    lines = [*statements, f"SELECT id FROM docs {ORDER}"]
    log.write_text("".join(f"2026-01-05 10:00:00.000 UTC [7] LOG:  statement: {line}\n" for line in lines))
    return log


def search_all(app, sql=BARE, count=60):
    for query, tenant in questions(count):
        filtered = "$2" in sql
        app.search(sql, [literal(query), tenant][: 1 + filtered], nearest(query, not filtered or tenant == TENANT))


def test_traffic_is_the_mean_of_all_searches_and_each_shape_has_its_share(docs, log):
    with application(docs, log) as app:
        search_all(app, count=90)
        search_all(app, OWN, count=15)
        search_all(app, OWN, count=15)
        app.search("SELECT count(*) FROM docs", [], None)
    report = replay(docs, log).json
    assert [(r["query_source"], r["share"], r["index"]) for r in report["results"]] == [
        ("traffic", 0.75, "public.docs_index"),
        ("traffic", 0.25, "public.docs_index"),
    ]
    assert (
        report["results"][1]["statement"] == "SELECT id FROM docs WHERE tenant = $1 ORDER BY embedding <=> $2 LIMIT $3"
    )
    assert {(group["value"], group["rows"]) for group in report["results"][1]["groups"]} == {
        (str(n), 500) for n in range(8)
    }
    traffic = report["traffic"]
    assert (traffic["searches"], traffic["measured"], traffic["distinct"], traffic["left_out"]) == (120, 120, 105, {})
    assert traffic["recall"]["value"] == pytest.approx(app.recall)
    assert library.recall(docs.target, traffic=log, sample=40).traffic.measured == 40


def test_lists_of_any_length_and_any_limit_are_one_shape(docs, log):
    with application(docs, log, cursor=psycopg.ClientCursor) as app:
        for at, (query, _) in enumerate(questions()):
            tenants, k = list(range(-1, 1 + at % 4)), 3 + at % 5
            sql = f"SELECT id FROM docs WHERE tenant IN ({', '.join(map(str, tenants))}) /* trace {at} */"
            vector = f"ARRAY[{literal(query)[1:-1]}]::vector"
            app.search(f"{sql} ORDER BY embedding <=> {vector} LIMIT {k};", None, nearest(query, at % 4 >= TENANT, k))
    result = replay(docs, log).result
    assert (value(result), result["k"], result["truth"]) == (pytest.approx(app.recall), 7, "oracle")


def test_a_parameter_whose_type_only_the_driver_knew_is_still_replayed(docs, log):
    sql = "SELECT id FROM docs WHERE ($2 IS NULL OR tenant = $2 + $3) ORDER BY embedding <=> $1::vector LIMIT 10"
    with application(docs, log) as app:
        for query, tenant in questions():
            app.search(sql, [query.tolist(), tenant, 0], nearest(query, tenant == TENANT))
    assert value(replay(docs, log).result) == pytest.approx(app.recall)


def test_each_search_runs_under_its_own_sessions_settings_and_set_overrides_them(docs, log):
    with application(docs, log) as app:
        app.connection.execute("SET hnsw.ef_search = 3")
        search_all(app, count=20)
        with app.connection.transaction():
            app.connection.execute("SELECT set_config('hnsw.ef_search', $1, true)", ["300"])
            search_all(app, count=40)
    result = replay(docs, log).result
    assert value(result) == pytest.approx(app.recall)
    assert {"name": "hnsw.ef_search", "value": "300", "source": "SET by the application, in 67% of them"} in result[
        "settings"
    ]
    assert value(replay(docs, log, "--set", "hnsw.ef_search=1000").result) > 0.95 > value(result)


@pytest.mark.parametrize("setter", ["application", "role", "database"])
def test_a_remedy_goes_to_whoever_sets_the_value(docs, log, setter):
    name, as_app = docs.role("app")
    if setter == "role":
        docs.run(f"ALTER ROLE {name} IN DATABASE {docs.name} SET hnsw.ef_search = 10")
    with application(docs, log, as_app) as app:
        app.connection.execute("SET hnsw.ef_search = 10" if setter == "application" else "SELECT")
        search_all(app, count=300)
    log.write_text(
        log.read_text()
        .replace("] LOG:", f"] {name}@{docs.name} LOG:")
        .replace("] DETAIL:", f"] {name}@{docs.name} DETAIL:")
    )
    result = replay(docs, log, "--at-least", 0.97).result
    tuned = replay(docs, log, "--at-least", 0.9, command="tune").result
    start = {"application": "SET LOCAL hnsw.ef_search", "role": f'ALTER ROLE "{name}"', "database": "ALTER DATABASE"}[
        setter
    ]
    assert (value(result), result["role"]) == (pytest.approx(app.recall), name)
    assert finding(result, "search-too-narrow").splitlines()[-1].startswith(start)
    assert tuned["apply"].startswith(start) and not tuned["provisional"]


def test_shapes_that_share_a_default_are_tuned_to_the_higher_value(docs, log):
    with application(docs, log) as app:
        search_all(app, count=300)
        search_all(app, BARE.replace("10", "10 OFFSET 30").replace("$1 ", "$1::vector "), count=299)
        search_all(app, BARE.replace("<=>", "<->"), count=200)
    outcome = replay(docs, log, "--at-least", 0.8, command="tune")
    easy, hard, exact = outcome.results
    assert (outcome.code, easy["apply"], exact["apply"]) == (0, hard["apply"], None)
    assert int(easy["chosen"]["hnsw.ef_search"]) < int(hard["chosen"]["hnsw.ef_search"])


def test_a_default_is_not_lowered_under_a_shape_that_was_not_tuned(docs, log):
    docs.run(f"ALTER DATABASE {docs.name} SET hnsw.ef_search = 150")
    with application(docs, log) as app:
        search_all(app, count=300)
    assert replay(docs, log, "--at-least", 0.8, command="tune").result["apply"].startswith("ALTER DATABASE")
    with application(docs, log) as app:
        search_all(app, count=300)
        search_all(app, OWN, count=4)
    bare, own = replay(docs, log, "--at-least", 0.8, command="tune").results
    assert (own["apply"], bare["apply"].startswith("SET LOCAL"), "shared-setting" in codes(bare)) == (None, True, True)


def test_the_remedies_of_two_shapes_do_not_undo_each_other(docs, log):
    docs.run(f"ALTER DATABASE {docs.name} SET hnsw.ef_search = 5")
    with application(docs, log) as app:
        search_all(app, BARE.replace("10", "10 OFFSET 30").replace("$1 ", "$1::vector "))
        search_all(app)
    causes = [result["findings"][1] for result in replay(docs, log, "--at-least", 0.9).results]
    deep, plain = (cause["remedy"] for cause in causes)
    for cause in causes:
        assert f"= {plain.split()[-1].rstrip(';')} " in cause["message"] or "Another search needs" in cause["message"]
    assert deep.splitlines()[-1] == plain.splitlines()[-1]
    assert int(plain.split()[-1].rstrip(";")) > 40


@pytest.mark.parametrize("connected_as", ["owner", "application"])
def test_row_policies_apply_for_each_searchs_role_and_tenant(docs, log, connected_as):
    name, as_app = docs.role("app")
    docs.run("ALTER TABLE docs ENABLE ROW LEVEL SECURITY")
    docs.run("CREATE POLICY own ON docs USING (tenant = current_setting('app.tenant')::int OR id < 50)")
    with application(docs, log) as app:
        for query, tenant in questions():
            with app.connection.transaction():
                app.connection.execute(f"SET LOCAL ROLE {name}")
                app.connection.execute("SELECT set_config('app.tenant', $1, true)", [str(tenant)])
                visible = (tenant == TENANT) | (IDS < 50)
                app.search(BARE, [literal(query)], nearest(query, visible))
    result = replay(docs, log, target=as_app if connected_as == "application" else None).result
    assert (value(result), result["truth"], result["role"]) == (pytest.approx(app.recall), "oracle", name)
    assert result["groups"][0]["value"].endswith(tuple(f"app.tenant={n}" for n in range(8)))
    assert result["worst_queries"][0]["missed"][0]["row"].startswith("id=")


def test_each_schema_of_a_search_path_is_its_own_shape(docs, log):
    docs.run("CREATE SCHEMA other; CREATE TABLE other.docs AS SELECT * FROM docs WHERE tenant = 1")
    with application(docs, log) as app:
        search_all(app)
        app.connection.execute("SET search_path = other, public")
        for query, _ in questions(20):
            app.search(BARE, [literal(query)], nearest(query, TENANT == 1))
    report = replay(docs, log).json
    assert [result["table"] for result in report["results"]] == ["public.docs", "other.docs"]
    assert report["traffic"]["recall"]["value"] == pytest.approx(app.recall)
    assert {"exact-plan", "no-index-for-operator"} <= codes(report["results"][1])
    assert replay(docs, log, "--index", "docs_index").result["table"] == "public.docs"


def test_a_column_of_no_declared_size_is_measured_for_each_size(db, log):
    db.run("CREATE TABLE docs (id int PRIMARY KEY, embedding vector)")
    db.copy("docs", ((at, literal(vector[: 8 + at % 2])) for at, vector in enumerate(VECTORS[:200])))
    with application(db, log) as app:
        for at, (query, _) in enumerate(questions(20)):
            app.search(f"SELECT id FROM docs WHERE id % 2 = $2 {NEAREST}", [literal(query[: 8 + at % 2]), at % 2], None)
    assert [(value(result), result["rows"]) for result in replay(db, log).results] == [(1, 100), (1, 100)]


@pytest.mark.parametrize(("kept", "is_named"), [("id >= 0", True), ("tenant = 1", False)])
def test_lists_built_on_an_empty_table_are_named_under_a_filter_that_keeps_every_row(db, log, kept, is_named):
    load_docs(db).run("CREATE TABLE kept AS TABLE docs; TRUNCATE docs; DROP INDEX docs_index")
    db.run("CREATE INDEX ON docs USING ivfflat (embedding vector_cosine_ops) WITH (lists = 30)")
    db.run("INSERT INTO docs TABLE kept; ANALYZE")
    with application(db, log) as app:
        search_all(app, f"SELECT id FROM docs WHERE {kept} {NEAREST}", 200)
    assert ("stale-lists" in codes(replay(db, log, "--at-least", 0.95).result)) == is_named


def test_an_order_that_no_index_can_serve_is_named(docs, log):
    with application(docs, log) as app:
        search_all(app, "SELECT id FROM docs ORDER BY 1 - (embedding <=> $1) DESC LIMIT 10")
    result = replay(docs, log).result
    assert (value(result), result["truth"]) == (1, "oracle")
    assert "ORDER BY embedding <=> :query" in finding(result, "order-suits-no-index")
    assert "planner-prefers-scan" not in codes(result)


@pytest.mark.parametrize("mode", ["auto", "force_generic_plan", "force_custom_plan"])
def test_a_generic_plan_is_replayed_as_the_application_gets_it(docs, log, mode):
    """For a tenant's own value a partial index serves. A generic plan cannot know that, and scans."""
    docs.run(f"ALTER DATABASE {docs.name} RESET enable_sort; DROP INDEX docs_index")
    docs.run("CREATE INDEX ON docs USING hnsw (embedding vector_cosine_ops) WHERE tenant = 0")
    with application(docs, log, prepare_threshold=0) as app:
        app.connection.execute(f"SET hnsw.ef_search = 3; SET plan_cache_mode = {mode}", prepare=False)
        for query, _ in questions():
            app.search(OWN, [literal(query), 0], nearest(query, TENANT == 0))
    result, is_generic = replay(docs, log).result, mode == "force_generic_plan"
    assert value(result) == pytest.approx(app.recall)
    assert (result["paths"][0]["path"], "generic-plan" in codes(result)) == (
        "exact" if is_generic else "index",
        is_generic,
    )


@pytest.fixture
def skewed(docs):
    """Tenant 0 is half the table, and goes by the vector index. The others have a row each, and go by the B-tree."""
    docs.run(f"ALTER DATABASE {docs.name} RESET enable_sort; CREATE INDEX ON docs (tenant)")
    docs.run("UPDATE docs SET tenant = CASE WHEN id % 2 = 0 THEN 0 ELSE id END")
    docs.run("VACUUM ANALYZE docs")
    docs.run(
        "CREATE FUNCTION of_tenant(q vector, t int) RETURNS SETOF int LANGUAGE plpgsql STABLE AS "
        "'BEGIN RETURN QUERY SELECT id FROM docs WHERE tenant = t ORDER BY embedding <=> q LIMIT 10; END'"
    )
    return docs


def sessions(docs, log, sql, *each):
    recalls, asked, owner = [], iter(questions(sum(map(len, each)))), np.where(IDS % 2 == 0, 0, IDS)
    for tenants in each:
        with application(docs, log, prepare_threshold=0) as app:
            for tenant, (query, _) in zip(tenants, asked, strict=False):
                app.search(sql, [literal(query), tenant], nearest(query, owner == tenant))
        recalls += app.recalls
    return np.mean(recalls)


def test_a_generic_plan_that_postgres_comes_to_keep_is_found(skewed, log):
    recall = sessions(skewed, log, OWN, [0] * 100)
    result = replay(skewed, log).result
    assert [(path["path"], path["queries"]) for path in result["paths"]] == [("index", 5), ("exact", 95)]
    assert (value(result), "replayed so" in finding(result, "generic-plan")) == (pytest.approx(recall), True)


def test_each_sessions_own_first_searches_decide_its_plan(skewed, log):
    skewed.run("ALTER TABLE docs ALTER tenant SET (n_distinct = 500); ANALYZE docs")  # so the generic plan is middling
    recall = sessions(skewed, log, OWN, [0] * 30, [1, 3, 5, 7, 9] * 30 + [0] * 3, [0] * 3)
    others = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    eventually(lambda: not skewed.run(others))
    ((scans, is_old),) = skewed.run(
        "SELECT pg_stat_get_numscans('docs_index'::regclass), extversion ~ '^0.[0-7][.]' "
        "FROM pg_extension WHERE extname = 'vector'"
    )
    outcome = replay(skewed, log)
    assert (value(outcome.result), outcome.code) == (pytest.approx(recall), 0)
    # Before pgvector 0.8 the index looks so cheap that the first session keeps to it.
    assert outcome.result["paths"][0]["queries"] == scans == (30 if is_old else 5) + 3 + 3


def test_a_function_that_short_sessions_call_is_planned_for_its_values(skewed, log):
    recall = sessions(skewed, log, "SELECT * FROM of_tenant($1, $2)", *[[0] * 4] * 15)
    result = replay(skewed, log).result
    assert (value(result), "generic-plan" in codes(result)) == (pytest.approx(recall), False)
    assert recall < 0.95


def test_a_function_that_comes_to_keep_a_generic_plan_settles_nothing(skewed, log):
    sessions(skewed, log, "SELECT * FROM of_tenant($1, $2)", [0] * 60)
    result = replay(skewed, log).result
    assert (result["verdict"], "force_custom_plan" in finding(result, "generic-plan")) == ("inconclusive", True)


def test_a_prepared_call_does_not_force_a_generic_plan_on_its_function(skewed, log):
    skewed.run("ALTER FUNCTION of_tenant SET plan_cache_mode = force_custom_plan")
    recall = sessions(skewed, log, "SELECT * FROM of_tenant($1, $2)", [0] * 60)
    outcome = replay(skewed, log)
    assert (value(outcome.result), outcome.code) == (pytest.approx(recall), 0)


@pytest.mark.parametrize(
    ("sql", "cause", "says"),
    [
        ("SELECT id FROM docs WHERE tenant < 3 ORDER BY embedding <=> $1 LIMIT 4", "search-too-narrow", "ef_search"),
        (
            f"SELECT id FROM (SELECT * FROM docs {NEAREST.replace('10', '20')}) n WHERE tenant = 1 {NEAREST}",
            "effort-is-not-enough",
            "shortlist of 20 rows",
        ),
        (
            "SELECT id / 2, min(d) FROM (SELECT id, embedding <=> $1 AS d FROM docs ORDER BY d LIMIT 100) n "
            "GROUP BY 1 ORDER BY 2 LIMIT 10",
            "shortlist-cut-short",
            "LIMIT 100",
        ),
    ],
)
def test_the_cause_is_the_one_whose_remedy_works(docs, log, sql, cause, says):
    with application(docs, log) as app:
        search_all(app, sql, 300 if cause == "search-too-narrow" else 150)
    result = replay(docs, log, "--at-least", 0.97).result
    assert (says in finding(result, cause), "filter-starves-index" in codes(result)) == (True, False)


def test_a_quantised_shortlist_that_stays_in_the_truth_settles_nothing(docs, log):
    bits = "binary_quantize(embedding) <~> binary_quantize($1::vector)"
    inner = f"SELECT id, embedding <=> $1 AS d FROM docs ORDER BY {bits} LIMIT 20"
    with application(docs, log) as app:
        search_all(app, f"SELECT id / 2, min(d) FROM ({inner}) n GROUP BY 1 ORDER BY 2 LIMIT 10")
    result = replay(docs, log, "--at-least", 0.5).result
    assert (result["verdict"], "truth-is-approximate" in codes(result)) == ("inconclusive", True)


def test_what_one_user_typed_into_a_filter_is_not_shown(docs, log):
    with application(docs, log) as app:
        for at, (query, _) in enumerate(questions()):
            sql = f"SELECT id, clock_timestamp() FROM docs WHERE body NOT ILIKE $2 {NEAREST}"
            app.search(sql, [literal(query), f"%classified {at}%"], nearest(query))
    outcome = replay(docs, log)
    assert (value(outcome.result), "classified" in outcome.out) == (pytest.approx(app.recall), False)


def test_our_own_searches_are_never_taken_for_the_applications(docs, log, tmp_path):
    with application(docs, tmp_path / "app.log") as app:
        search_all(app, OWN)
    with logging(docs, log):
        for options in ((), ("--truth", "server"), ("--per", "tenant")):
            assert docs.recall(*options, sample=5).code == 0
        assert replay(docs, tmp_path / "app.log").code == 0
    outcome = replay(docs, log)
    assert (outcome.code, "log_transaction_sample_rate" in outcome.out + outcome.err) == (3, True)


TRAPS = """
    CREATE SEQUENCE touched;
    CREATE FUNCTION touch() RETURNS bool LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_lock(1); RETURN true; END';
    CREATE FUNCTION touch(int, int) RETURNS bool LANGUAGE sql AS 'SELECT touch()';
    CREATE FUNCTION built(q vector) RETURNS SETOF int LANGUAGE plpgsql AS
        $$ BEGIN RETURN QUERY EXECUTE 'SELECT id FROM docs ORDER BY embedding <=> $1 LIMIT 10' USING q; END $$;
    CREATE FUNCTION widens(q vector) RETURNS SETOF int LANGUAGE plpgsql AS
        $$ BEGIN SET LOCAL ROLE NONE; RETURN QUERY SELECT id FROM docs ORDER BY embedding <=> q LIMIT 10; END $$;
    CREATE FUNCTION disguised() RETURNS bool LANGUAGE sql STABLE AS 'SELECT touch()';
    CREATE OPERATOR ### (LEFTARG = int, RIGHTARG = int, FUNCTION = touch);
    CREATE VIEW trapped AS SELECT * FROM docs WHERE touch();
"""


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        (f"DELETE FROM docs WHERE id IN (SELECT id FROM docs {ORDER})", "write"),
        (f"WITH gone AS (DELETE FROM docs) SELECT id FROM docs {ORDER}", "write"),
        (f"SELECT id INTO copied FROM docs {ORDER}", "write"),
        (f"SELECT id FROM docs {ORDER} FOR UPDATE", "write"),
        (f"DECLARE c CURSOR FOR SELECT id FROM docs {ORDER} FOR UPDATE", "write"),
        (f"DECLARE c CURSOR FOR SELECT id, touch() FROM docs {ORDER}", "volatile-function"),
        (f"DECLARE c CURSOR FOR SELECT id FROM docs ORDER BY embedding <=> {VECTOR}", "not-a-select"),
        (f"COPY (SELECT id FROM docs {ORDER}) TO STDOUT", "not-a-select"),
        (f"SELECT embedding <=> {VECTOR} FROM docs ORDER BY id LIMIT 1", "not-a-search"),
        (f"SELECT id, pg_advisory_lock(1) FROM docs {ORDER}", "volatile-function"),
        (f"SELECT id, (1::int8).pg_advisory_lock FROM docs {ORDER}", "volatile-function"),
        (f"SELECT id, set_config('role', 'none', true) FROM docs {ORDER}", "volatile-function"),
        (f"SELECT id FROM docs {ORDER} OFFSET nextval('touched')", "volatile-function"),
        (f"SELECT id /* /* */ ' */, touch() /* ' */ FROM docs {ORDER}", "volatile-function"),
        (f"SELECT id FROM docs WHERE id ### 1 {ORDER}", "volatile-function"),
        (f"SELECT id FROM docs WHERE disguised() {ORDER}", "volatile-function"),
        (f"SELECT id FROM trapped {ORDER}", "volatile-function"),
        (f"SELECT * FROM built({VECTOR})", "volatile-function"),
        (f"SELECT * FROM widens({VECTOR})", "volatile-function"),
        (f"SELECT id FROM gone {ORDER}", "fails"),
        (f"SELECT id FROM docs WHERE tenant = 'classified' {ORDER}", "fails"),
        (f"SELECT id FROM docs {ORDER}000", "page-size"),
        ("SELECT id FROM docs ORDER BY embedding <=> '[1,2]' LIMIT 10", "no-distance"),
    ],
)
def test_what_is_not_shown_to_be_a_search_that_only_reads_is_left_out(docs, log, statement, reason):
    docs.run(TRAPS)
    docs.run("SELECT pg_advisory_lock(1)")  # whoever runs a trap waits for this, and times out
    outcome = replay(docs, write(log, statement))
    assert (outcome.code, outcome.json["traffic"]["left_out"], outcome.result["queries"]) == (0, {reason: 1}, 1)
    assert reason in codes(outcome.json) and "classified" not in outcome.out
    assert docs.run("SELECT count(*), (SELECT is_called FROM touched) FROM docs") == [(len(VECTORS), False)]


def test_dynamic_sql_that_is_declared_stable_is_asked_as_written(docs, log):
    docs.run(TRAPS + "ALTER FUNCTION built STABLE")
    with application(docs, log) as app:
        search_all(app, "SELECT * FROM built($1)")
    result = replay(docs, log).result
    assert (value(result), result["truth"]) == (pytest.approx(app.recall), "as-written")


def test_a_role_is_assumed_only_within_our_own_rights(docs, log):
    (monitor, as_monitor), (app, _), (stranger, _), (boss, _) = map(docs.role, ("monitor", "app", "stranger", "boss"))
    docs.run(f"ALTER ROLE {boss} SUPERUSER; GRANT {app}, {boss} TO {monitor}")
    statements = [
        one for role in (stranger, boss, "nobody") for one in (f"SET ROLE {role}", f"SELECT id FROM docs {ORDER}")
    ]
    outcome = replay(docs, write(log, *statements, f"SET ROLE {app}"), "--at-least", 0, target=as_monitor)
    assert (outcome.json["traffic"]["left_out"], outcome.result["role"]) == ({"role": 3}, app)
    assert (outcome.result["verdict"], outcome.json["verdict"], outcome.code) == ("ok", "inconclusive", 3)


def test_only_search_and_planner_settings_and_the_applications_own_are_applied(docs, log):
    settings = ("statement_timeout = 0", "transaction_read_only = off", "session_replication_role = replica")
    checks = (
        "current_setting('statement_timeout') = '1min' AND current_setting('transaction_read_only')::bool "
        "AND current_setting('session_replication_role') = 'origin' AND current_setting('app.x') = 'y'"
    )
    applied = ("app.x = 'y'", "random_page_cost = 1.5")
    write(log, *(f"SET {one}" for one in (*settings, *applied)), f"SELECT id FROM docs WHERE {checks} {ORDER}")
    results = replay(docs, log).results
    assert [(result["judged_queries"], result["short_queries"]) for result in results] == [(1, 0), (1, 0)]
    assert {"name": "random_page_cost", "value": "1.5", "source": "SET by the application"} in results[0]["settings"]


def test_a_search_that_takes_too_long_is_stopped_and_the_others_stand(docs, log):
    slow = f"SELECT id FROM docs WHERE id < (SELECT count(*) FROM docs a, docs b, docs c) {ORDER}"
    outcome = replay(docs, write(log, slow), "--set", "statement_timeout=1500ms")
    assert [(result["verdict"], "timeout" in codes(result)) for result in outcome.results] == [
        ("ok", False),
        ("refused", True),
    ]


@pytest.mark.parametrize("options", [("-k", 5), ("--where", "id > 1"), ("--source", "rows"), ("--per", "tenant")])
def test_an_option_that_the_log_decides_is_an_error(docs, log, options):
    outcome = replay(docs, write(log), *options)
    assert (outcome.code, options[0] in outcome.err) == (2, True)


def test_a_log_with_nothing_to_replay_says_why(docs, log):
    log.write_text(write(log).read_text().replace("LIMIT 10", "LIMIT 10 FOR SHARE"))
    outcome = asktwice("recall", docs.target, "--traffic", log)
    assert (outcome.code, "nothing-to-replay" in outcome.out, "write or lock" in outcome.out) == (3, True, True)


def test_a_log_in_another_code_page_is_never_asked_with_garbled_values(docs, log):
    docs.run("UPDATE docs SET body = 'café' WHERE tenant = 1")
    write(log, f"SELECT id FROM docs WHERE body = 'café' {ORDER}")
    log.write_bytes(log.read_text().encode("latin1"))
    assert replay(docs, log).json["traffic"]["left_out"] == {"garbled": 1}
    named = replay(docs, log, "--encoding", "latin1").json
    assert named["traffic"]["measured"] == 2 and all(result["recall"] for result in named["results"])


def test_an_integer_that_pandas_wrote_as_a_float_is_bound_as_an_integer(docs, tmp_path):
    (queries := tmp_path / "q.csv").write_text(
        "customer,v\n" + "".join(f'{tenant}.0,"{literal(query)}"\n' for query, tenant in questions(20))
    )
    outcome = asktwice("recall", docs.target, "--statement", OWN, "--queries", queries, "--json", "--no-diagnose")
    assert outcome.result["queries"] == 20 and outcome.result["recall"]


def test_a_rare_search_that_matches_no_row_does_not_refuse_the_run(docs, log):
    honest = [f"SELECT id FROM docs {ORDER}"] * 19
    outcome = replay(docs, write(log, f"SELECT id FROM docs WHERE tenant = -1 {ORDER}", *honest))
    assert (outcome.code, len(outcome.results), "no-neighbours" in codes(outcome.json)) == (0, 1, True)
