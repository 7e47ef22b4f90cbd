"""What production does to a measurement: rights, poolers, standbys, locks, timeouts and Ctrl-C."""

import os
import signal
import subprocess
import sys

import numpy as np
import psycopg
import pytest

from asktwice.jobs.recall import measure_recall
from asktwice.measure.request import Request, Source
from asktwice.model.progress import Progress
from asktwice.stores import open_store
from asktwice.stores.postgres.corpus import table
from asktwice.stores.postgres.server.installation import find_binaries
from asktwice.stores.postgres.server.private import private_server
from command import asktwice, codes, finding
from postgres_kit import OURS, clustered, eventually, pgbouncer, scratch_database


@pytest.fixture
def items(db):
    db.load(clustered(600))
    return db


def setting(result, name):
    return next((s["value"], s["source"]) for s in result["settings"] if s["name"] == name)


def test_select_is_the_only_right_needed(items):
    assert items.recall(target=items.role("reader")[1]).code == 0
    result = items.recall(target=items.role("stranger", grant=None)[1]).result
    assert "SELECT" in finding(result, "no-privilege")


def test_nothing_can_write(items):
    items.run("CREATE SEQUENCE counter")
    assert items.recall("--where", "nextval('counter') > 0").code != 0
    assert items.recall("--set", "transaction_read_only=off").code == 2
    assert items.run("SELECT is_called FROM counter") == [(False,)]


@pytest.mark.parametrize(
    ("assignment", "says"),
    [
        ("hnsw.ef_serach=100", "Did you mean hnsw.ef_search?"),
        ("hnws.ef_search=100", "Did you mean hnsw.ef_search?"),
        ("hsnw.ef_search=100", "Did you mean hnsw.ef_search?"),
        ("pgvector.ef_search=100", "Did you mean hnsw.ef_search?"),
        ("ef_search=100", "Did you mean hnsw.ef_search?"),
        ("ivfflat.probe=3", "Did you mean ivfflat.probes?"),
        ("hnsw.ef_search=0", "outside the valid range"),
        ("shared_buffers=1GB", "restart"),
        ("hnsw.ef_search", "NAME=VALUE"),
    ],
)
def test_a_misspelt_setting_is_refused(items, assignment, says):
    outcome = items.recall("--set", assignment, target=items.role("reader")[1])
    assert outcome.code == 2
    assert says in outcome.err


def test_an_applications_own_setting_is_allowed_and_a_secret_one_hidden(items):
    outcome = items.recall(
        "--set", "app.tenant_id=7", "--set", "app.jwt_secret=hunter2",
        "--where", "id % 10 = current_setting('app.tenant_id')::int -- mine",
    )  # fmt: skip
    assert (outcome.results[0]["rows"], setting(outcome.results[0], "app.tenant_id")) == (60, ("7", "--set"))
    assert "hunter2" not in outcome.out


@pytest.mark.parametrize(
    ("name", "code"),
    [("app.sample_rate", 0), ("explain.tenant_id", 0), ("autoexplain.sample_rate", 2), ("auto_explain.rate", 2)],
)
def test_an_applications_setting_may_share_half_its_name_with_an_extensions(items, name, code):
    items.run(f"ALTER DATABASE {items.name} SET session_preload_libraries = auto_explain")
    assert items.recall("--set", f"{name}=1", sample=10).code == code


def test_past_max_scan_it_refuses_and_dry_run_reads_no_row(items):
    reads = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables"
    items.run("SELECT pg_stat_force_next_flush()")
    before = items.run(reads)
    refused, estimate = items.recall("--max-scan", "10kB"), items.recall("--dry-run")
    assert (refused.code, estimate.code, estimate.result["recall"]) == (3, 0, None)
    assert "--max-scan" in finding(refused.result, "scan-too-large")
    assert estimate.result["scan_bytes"] == 2 * items.run("SELECT pg_relation_size('items')")[0][0]
    assert asktwice("recall", items.target, "--dry-run").out.startswith("public.items_index: reading about")
    eventually(lambda: not items.run(f"SELECT 1 {OURS}"))
    assert items.run(reads) == before
    assert "each query" in finding(items.recall("--max-scan", "1MiB", "--truth", "server").result, "scan-too-large")


def test_a_selective_filter_brings_a_table_under_max_scan(db):
    db.load(clustered(5000), index="ivfflat (embedding vector_l2_ops)")
    assert db.recall("--max-scan", "100kB").code == 3
    assert db.recall("--max-scan", "100kB", "--where", "id < 50").results[0]["rows"] == 50


def test_a_lock_is_a_refusal_and_hides_no_other_index(items):
    items.load(clustered(50), "other", "hnsw ((embedding::halfvec(16)) halfvec_l2_ops)")
    with items.connection.transaction():
        items.run("LOCK other")
        free, locked = items.recall("--source", "rows", "--set", "lock_timeout=100ms").results
    assert (free["verdict"], codes(locked)) == ("ok", {"locked"})


def test_a_lock_timeout_is_set_by_default(items):
    assert items.recall("--where", "current_setting('lock_timeout') = '5s'").code == 0


def trap_in_the_copy(db, action):
    """A filter that acts half-way through the COPY, and at no other time."""
    db.run(
        "CREATE FUNCTION trap(id int) RETURNS bool LANGUAGE plpgsql AS $$ BEGIN "
        f"IF id = 300 AND current_query() LIKE 'COPY%' THEN PERFORM {action}; END IF; RETURN true; END $$"
    )
    return "--where", "trap(id)"


@pytest.mark.parametrize(
    ("action", "code"), [("pg_sleep(60)", "timeout"), ("pg_terminate_backend(pg_backend_pid())", "connection-lost")]
)
def test_half_a_scan_gives_no_number(items, monkeypatch, action, code):
    monkeypatch.setattr(table, "_BLOCK_BYTES", 2000)
    outcome = items.recall(*trap_in_the_copy(items, action), "--set", "statement_timeout=2s")
    assert (outcome.code, outcome.result["recall"], codes(outcome.result)) == (3, None, {code})
    assert outcome.result["findings"][0]["remedy"]


def test_many_blocks_give_what_one_does(items, monkeypatch):
    whole = items.recall("--set", "hnsw.ef_search=12").results
    monkeypatch.setattr(table, "_BLOCK_BYTES", 1)
    assert items.recall("--set", "hnsw.ef_search=12").results == whole


@pytest.mark.parametrize("during", ["COPY", "SELECT tableoid, ctid, (embedding) OPERATOR"])
def test_ctrl_c_leaves_nothing_running(items, during):
    items.run(
        "CREATE FUNCTION trap() RETURNS bool LANGUAGE plpgsql AS $$ BEGIN "
        f"IF current_query() LIKE '{during}%' THEN PERFORM pg_sleep(600); END IF; RETURN true; END $$"
    )
    command = [sys.executable, "-m", "asktwice", "recall", items.target, "--where", "trap()", "--quiet"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        try:
            eventually(lambda: items.run(f"SELECT 1 {OURS} AND wait_event = 'PgSleep'"))
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=60)[1].strip(), process.returncode) == (b"", 130)
        finally:
            process.kill()
    eventually(lambda: not items.run(f"SELECT 1 {OURS}"))


@pytest.mark.parametrize(("conflicts", "verdict"), [(0, "ok"), (1, "ok"), (2, "refused")])
def test_a_standbys_recovery_conflict_is_retried_once(items, binaries, conflicts, verdict):
    class Vacuumer(Progress):
        scans = 0

        def start(self, task, total=None):
            self.scans += task.startswith("Scanning")
            if task.startswith("Scanning") and self.scans <= conflicts:
                items.run("UPDATE items SET id = id WHERE id < 50")
                items.run("VACUUM (TRUNCATE false) items")
                items.run("UPDATE items SET id = id WHERE id = 99")  # a commit flushes the vacuum's WAL
                ((written,),) = items.run("SELECT pg_current_wal_lsn()")
                with psycopg.connect(standby.target(), autocommit=True) as watcher:
                    replayed = "SELECT pg_last_wal_replay_lsn() >= %s"
                    eventually(lambda: watcher.execute(replayed, (written,)).fetchone()[0])

    with private_server(binaries, {"max_standby_streaming_delay": "0"}, standby_of=items.server) as standby:
        request, progress = Request(seed=1, sample=50, source=Source.ROWS), Vacuumer()
        (result,) = measure_recall(open_store(standby.target(items.name)), request, progress)
    assert (result.verdict, progress.scans) == (verdict, min(conflicts + 1, 2))
    assert verdict == "ok" or result.findings[0].code == "recovery-conflict"


def test_pgbouncer_in_transaction_mode_gets_its_connection_back_clean(items):
    with pgbouncer(items, pool_size=1) as pooled, psycopg.connect(pooled, autocommit=True) as client:
        state = "SELECT pg_backend_pid(), '[1]'::vector, current_setting('hnsw.ef_search'), "
        state += "current_setting('enable_seqscan'), (SELECT count(*) FROM pg_prepared_statements)"
        before = client.execute(state).fetchall()
        narrow = ("--set", "hnsw.ef_search=12")
        assert items.recall(*narrow, target=pooled).results == items.recall(*narrow).results
        assert client.execute(state).fetchall() == before


def test_recall_imports_nothing_that_it_does_not_use(items, tmp_path):
    np.save(tmp_path / "queries.npy", clustered(20, seed=1))
    command = [sys.executable, "-X", "importtime", "-m", "asktwice", "recall", items.target]
    done = subprocess.run([*command, "--queries", tmp_path / "queries.npy"], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "psycopg" in imported
    assert not imported & {"asktwice.datasets", "httpx", "jinja2", "rich.progress", "sqlite3"}


def test_pg_variables_are_a_target(items, monkeypatch):
    for name, value in {"PGHOST": items.server.folder, "PGPORT": 5432, "PGUSER": "postgres"}.items():
        monkeypatch.setenv(name, str(value))
    for target in (items.name, f"postgresql+psycopg:///{items.name}"):
        assert "items_index" in asktwice("indexes", target).out
    monkeypatch.setenv("PGDATABASE", items.name)
    assert "items_index" in asktwice("indexes").out


@pytest.mark.parametrize(
    "arguments",
    [
        ["recall", "postgresql://u:hunter2@/db?host={folder}"],
        ["recall", "postgresql://u:hunter2%zz@/db?host={folder}"],
        ["recall", "postgresql://u:x@hunter2@/db?port=1"],
        ["recall", "postgresql://u:hunter2/x@/db?host={folder}"],
        ["recall", "host={folder} password=a hunter2"],
        ["recall", "host={folder}", "password=hunter2"],
        ["recall", "mysql://u:hunter2@nowhere/db"],
        ["postgresql://u:hunter2@/db"],
    ],
)
def test_an_unreachable_target_is_exit_2_and_shows_no_password(tmp_path, arguments):
    outcome = asktwice(*(argument.format(folder=tmp_path) for argument in arguments))
    assert outcome.code == 2
    assert outcome.err
    assert "hunter2" not in outcome.out + outcome.err


older_server = pytest.mark.skipif(not os.environ.get("CI"), reason="downloads another server; CI=true runs it")


@older_server
def test_the_first_pgvector_with_hnsw_is_measured():
    with private_server(find_binaries(Progress(), 15)) as server, scratch_database(server) as db:
        db.load(clustered(2000))
        assert db.recall("--at-least", 0.8).code == 0
        assert db.recall("--jobs", 2).results == db.recall().results
        assert db.recall("--at-least", 0.8, "--set", "hnsw.ef_search=3").code == 1
        assert db.recall("--set", "hnsw.iterative_scan=strict_order").code == 2


@older_server
def test_postgres_14_is_measured():
    """By a GiST index: conda-forge's only pgvector for it uses instructions that not every processor has."""
    with private_server(find_binaries(Progress(), 14)) as server, scratch_database(server) as db:
        db.run("CREATE TABLE t AS SELECT n % 3 AS g, point(n % 23, n) AS v FROM generate_series(1, 500) n")
        db.run("CREATE INDEX ON t USING gist (v)")
        assert db.recall("--at-least", 0.9).code == db.recall("--at-least", 0.9, "--per", "g").code == 0
