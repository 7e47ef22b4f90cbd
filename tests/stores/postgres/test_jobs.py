"""--jobs: more connections never change a figure. Where they cannot help, the report says why."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from asktwice.jobs.recall import measure_recall
from asktwice.measure.request import Request
from asktwice.model.progress import Progress
from asktwice.stores import open_store
from asktwice.stores.postgres.corpus import extra_connections
from asktwice.stores.postgres.server.private import private_server
from command import asktwice, codes, finding
from postgres_kit import OURS, eventually, literal, noise, pgbouncer

ROWS = 4000
COLUMNS = "(id int NOT NULL, tenant int, embedding vector(24))"
IVFFLAT = "ivfflat (embedding vector_l2_ops) WITH (lists = 20)"
GIVEN = ("--queries-sql", f"VALUES {', '.join(f'({literal(q)!r}::vector)' for q in noise(30, seed=5))}")


def fill(db, index=IVFFLAT):
    vectors = noise(ROWS)
    vectors[ROWS // 2 :: 3] = vectors[: ROWS // 2 : 3]  # ties, between rows that different connections read
    db.copy("items", ((n, n % 7, literal(vector)) for n, vector in enumerate(vectors)))
    db.run(f"CREATE INDEX items_index ON items USING {index}; ANALYZE items")
    return db


@pytest.fixture
def items(db):
    db.run(f"CREATE TABLE items {COLUMNS}")
    return fill(db)


def running(start, statements):
    return len({process for process, text in statements if text.startswith(start)})


def same_as_one(db, *options, scanning=3, target=None):
    """Returns what the report says of the connections that it did without."""
    with db.logged() as statements:
        split = db.recall(*options, "--no-diagnose", "--jobs", 3, target=target, sample=30).results
    said = {finding(result, "fewer-jobs") for result in split if "fewer-jobs" in codes(result)}
    for result in split:
        assert result["recall"]
        result["findings"] = [found for found in result["findings"] if found["code"] != "fewer-jobs"]
    assert split == db.recall(*options, "--no-diagnose", target=target, sample=30).results
    assert (running("COPY", statements), bool(said)) == (scanning, scanning < 3), said
    return " ".join(said)


@pytest.mark.parametrize(
    "options", [(), ("--where", "tenant <> 3"), ("--per", "tenant"), ("--set", "ivfflat.probes=4")], ids=str
)
def test_three_connections_give_what_one_does(items, options):
    same_as_one(items, *options)


def test_each_row_is_read_once_and_the_searches_are_shared(items):
    before = items.rows_read()
    with items.logged() as statements:
        assert items.recall(*GIVEN, "--jobs", 3, "--no-diagnose").result["rows"] == ROWS
    assert ROWS <= items.rows_read() - before <= ROWS + 1  # one row shows the type
    assert running("SELECT tableoid, ctid, (embedding) OPERATOR", statements) == 3


def test_the_servers_truth_and_the_diagnosis_are_the_same_too(items):
    options = ("--truth", "server", "--where", "tenant = 3", "--source", "rows", "-k", 50)
    with items.logged() as statements:
        split = items.recall(*options, "--jobs", 3, sample=30).result
    assert split == items.recall(*options, sample=30).result
    assert running("SELECT tableoid, ctid, ((embedding) OPERATOR", statements) == 3


def test_rows_written_and_deleted_meanwhile_are_seen_by_no_connection(items):
    store, request = open_store(items.target), Request(seed=1, sample=100, diagnose=False)
    alone = measure_recall(store, request, Progress())
    wrote, stop = threading.Event(), threading.Event()

    def write():
        with items.other_connection() as other:
            for turn in range(10_000):
                other.execute(
                    f"INSERT INTO items SELECT id + 9000, tenant, embedding FROM items WHERE id % 50 = {turn % 50} "
                    f"LIMIT 80; DELETE FROM items WHERE id % 20 = {turn % 20} AND id < 9000"
                )
                wrote.set()
                if stop.wait(0.005):
                    return

    class Meddler(Progress):
        def start(self, task, total=None):
            if task.startswith("Drawing"):  # the snapshot is taken, and no other connection has joined it yet
                self.writing = writer.submit(write)
                assert wrote.wait(60)

    with ThreadPoolExecutor(1) as writer, items.logged() as statements:
        try:
            split = measure_recall(store, replace(request, jobs=3), meddler := Meddler())
        finally:
            stop.set()
        meddler.writing.result()
    assert (split, running("COPY", statements)) == (alone, 3)
    assert measure_recall(store, request, Progress())[0].judged_recall != alone[0].judged_recall


def test_partitions_of_any_size(db):
    db.run(f"CREATE TABLE items {COLUMNS} PARTITION BY RANGE (id)")
    for start, stop in ((0, 20), (20, 900), (900, 4000), (4000, 5000)):
        db.run(f"CREATE TABLE part_{start} PARTITION OF items FOR VALUES FROM ({start}) TO ({stop})")
    same_as_one(fill(db))


def test_a_partial_index_and_inheritance(db, tmp_path):
    db.run(f"CREATE TABLE items {COLUMNS}; CREATE TABLE child () INHERITS (items)")
    db.copy("child", ((ROWS + n, 1, literal(vector)) for n, vector in enumerate(noise(2500, seed=3))))
    same_as_one(fill(db, f"{IVFFLAT} WHERE tenant < 5"))
    statement = tmp_path / "search.sql"
    statement.write_text("SELECT id FROM items WHERE tenant < 5 ORDER BY embedding <-> :query LIMIT :k")
    same_as_one(db, "--statement", statement, "--key", "id")


def test_every_connection_has_the_role_its_policy_and_its_search_path(items):
    role, _ = items.role("app")
    items.run(
        f"CREATE SCHEMA own; GRANT USAGE ON SCHEMA own TO {role}; "
        "CREATE FUNCTION own.kept(id int) RETURNS bool IMMUTABLE LANGUAGE sql AS 'SELECT id % 2 = 0'; "
        "CREATE FUNCTION public.kept(id int) RETURNS bool IMMUTABLE LANGUAGE sql AS 'SELECT true'; "
        "ALTER TABLE items ENABLE ROW LEVEL SECURITY; "
        "CREATE POLICY mine ON items USING (tenant <> current_setting('app.tenant')::int)"
    )
    settings = ("--set", f"role={role}", "--set", "app.tenant=2", "--set", "search_path=own,public")
    same_as_one(items, *settings, "--where", "kept(id)")


@pytest.mark.parametrize(
    ("where", "says"),
    [
        ("id + extract(microsecond FROM now()) > -1", "now()"),
        ("CURRENT_DATE + id > '2001-01-01'", "CURRENT_DATE"),
        ("mine(id)", "mine()"),
        ("to_timestamp(id) < 'now'", "reads differently"),
        ("to_timestamp(id) < 'now'::text::timestamptz", "a cast to timestamp"),
        ("@@@@ id", "the operator @@@@"),
        ("(id::mood)::text = 'up'", "a cast to mood"),
    ],
)
def test_a_filter_that_may_differ_between_connections_stays_on_one(items, where, says):
    items.run("CREATE FUNCTION mine(id int) RETURNS bool STABLE LANGUAGE plpgsql AS 'BEGIN RETURN true; END'")
    items.run(
        "CREATE OPERATOR @@@@ (FUNCTION = mine, RIGHTARG = int); CREATE TYPE mood AS ENUM ('up'); "
        "CREATE FUNCTION felt(int) RETURNS mood STABLE LANGUAGE plpgsql AS 'BEGIN RETURN ''up''; END'; "
        "CREATE CAST (int AS mood) WITH FUNCTION felt"
    )
    assert says in same_as_one(items, "--where", where, scanning=1)


@pytest.mark.parametrize(("setting", "says"), [("ivfflat.probes = 9", "ivfflat.probes"), ("app.n = 1", "differently")])
def test_a_default_that_changes_before_the_others_connect_is_noticed(items, setting, says):
    class Meddler(Progress):
        def start(self, task, total=None):
            items.run(f"ALTER DATABASE {items.name} SET {setting}")

    items.run(f"ALTER DATABASE {items.name} SET app.n = 9")
    request = Request(seed=1, sample=30, diagnose=False)
    request = replace(request, scope=replace(request.scope, where="tenant < current_setting('app.n')::int"))
    alone = measure_recall(open_store(items.target), request, Progress())[0]
    split = measure_recall(open_store(items.target), replace(request, jobs=2), Meddler())[0]
    assert split.judged_recall == alone.judged_recall
    assert says in split.findings[-1].message


def test_a_filter_that_a_btree_serves_is_read_once(items):
    items.run("CREATE INDEX ON items (id)")
    assert "an index serves the filter" in same_as_one(items, "--where", "id < 100", scanning=1)


def test_a_server_that_scans_no_ranges_reads_the_table_once(items):
    assert "whole table" in same_as_one(items, "--set", "enable_tidscan=off", scanning=1)


def test_too_few_connection_slots(items):
    role, target = items.role("limited")
    items.run(f"ALTER ROLE {role} CONNECTION LIMIT 2; ALTER ROLE {role} SET work_mem = '4MB'")
    eventually(lambda: not items.run(f"SELECT 1 {OURS}"))
    result = items.recall("--jobs", 3, target=target).results[0]
    assert "too many connections" in finding(result, "fewer-jobs")
    assert result["recall"] == items.recall().results[0]["recall"]


def test_a_role_that_may_not_export_a_snapshot(items):
    items.run("REVOKE EXECUTE ON FUNCTION pg_export_snapshot FROM public")
    assert "exports no snapshot" in same_as_one(items, target=items.role("reader")[1], scanning=1)


@pytest.mark.parametrize("pool_size", [2, 3])
def test_pgbouncer_gives_what_its_pool_has(items, monkeypatch, pool_size):
    if pool_size < 3:
        monkeypatch.setattr(extra_connections, "_JOIN_SECONDS", 1)
    with pgbouncer(items, pool_size) as pooled:
        same_as_one(items, target=pooled, scanning=pool_size)


def test_a_hot_standby(items, binaries):
    with private_server(binaries, standby_of=items.server) as standby:
        assert items.recall("--jobs", 3, target=standby.target(items.name)).results == items.recall().results


@pytest.mark.parametrize("before", ["Searching", "Scanning"])
def test_a_waiting_exclusive_lock_is_no_deadlock(items, before):
    def lock():
        with items.other_connection() as other:
            other.execute("BEGIN; LOCK items; COMMIT")

    class Meddler(Progress):
        def start(self, task, total=None):
            if task.startswith(before) and not waiting:
                waiting.append(pool.submit(lock))
                eventually(lambda: items.run("SELECT 1 FROM pg_locks WHERE NOT granted"))

    store, request, waiting = open_store(items.target), Request(seed=1, sample=30, diagnose=False), []
    with ThreadPoolExecutor(1) as pool:
        split = measure_recall(store, replace(request, jobs=3), Meddler())[0]
        waiting[0].result()
    assert split.judged_recall == measure_recall(store, request, Progress())[0].judged_recall
    assert "waiting to lock" in split.findings[-1].message


def trap(db, condition, action):
    db.run(
        "CREATE FUNCTION trap(id int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN "
        f"IF {condition} THEN PERFORM {action}; END IF; RETURN true; END $$"
    )
    return "--where", "trap(id)", "--jobs", "3"


@pytest.mark.parametrize(
    ("action", "code"),
    [("1 / (id - id)", "server-error"), ("pg_terminate_backend(pg_backend_pid())", "connection-lost")],
)
def test_a_lost_piece_gives_no_number_and_stops_the_others(items, action, code):
    action = f"CASE WHEN id = 1 THEN pg_sleep(600)::text ELSE ({action})::text END"
    outcome = items.recall(*trap(items, f"id IN (1, {ROWS - 9}) AND current_query() LIKE 'COPY%'", action))
    assert (outcome.code, outcome.result["recall"], codes(outcome.result)) == (3, None, {code})
    eventually(lambda: not items.run(f"SELECT 1 {OURS}"))


@pytest.mark.parametrize("during", ["COPY", "SELECT tableoid, ctid, (embedding) OPERATOR"])
def test_ctrl_c_stops_every_connection(items, during):
    options = trap(items, f"current_query() LIKE '{during}%'", "pg_sleep(600)")
    command = [sys.executable, "-m", "asktwice", "recall", items.target, *options, "--quiet"]  # no progress lines
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            eventually(lambda: len(items.run(f"SELECT 1 {OURS} AND wait_event = 'PgSleep'")) == 3)
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=60)[1].strip(), process.returncode) == (b"", 130)
        finally:
            process.kill()
    eventually(lambda: not items.run(f"SELECT 1 {OURS}"))


def test_approve_check_and_tune_take_it_and_no_baseline_keeps_it(items, tmp_path):
    options = (items.target, "--json", "--sample", 100, "--seed", 1, "--source", "rows", "--set", "ivfflat.probes=8")
    state = ("--state", tmp_path / "state.db")
    for command, jobs in [(("approve", *state), 2), (("check", *state), 3), (("check", *state), 1)]:
        with items.logged() as statements:
            outcome = asktwice(*command, *options, "--jobs", jobs)
        assert (outcome.code, running("COPY", statements)) == (0, jobs)
    with items.logged() as statements:
        assert asktwice("tune", *options, "--at-least", 0.5, "--jobs", 2).result["chosen"]
    assert running("COPY", statements) == 2


@pytest.mark.parametrize("command", ["recall", "approve", "check", "tune"])
def test_other_stores_say_that_it_does_not_apply(tmp_path, monkeypatch, command):
    monkeypatch.setenv("ASKTWICE_STATE", str(tmp_path / "state.db"))
    outcome = asktwice(command, f"lancedb:{tmp_path}", "--jobs", 2, "--at-least", 0.9)
    assert (outcome.code, "--jobs splits a Postgres scan" in outcome.err) == (2, True)
