"""Between full scans a check reads only what was written, and its truth is still numpy's."""

import os
import random
import signal
import sqlite3
import subprocess
from contextlib import closing, suppress
from unittest.mock import ANY

import lancedb
import numpy as np
import psycopg
import pyarrow as pa
import pytest

from asktwice.jobs.guard import partial
from asktwice.measure.kept import Keeping
from asktwice.stores.postgres.server.private import private_server
from command import asktwice, codes, finding
from postgres_kit import clustered, eventually, literal, scratch_database
from traffic_kit import application, load_docs, questions

WEEKLY = ("--full-every", "7d")
ROWS, QUERIES = 600, clustered(40, 8, seed=1, clusters=4)


def vectors(count, seed):
    """On a coarse grid, so that many rows tie."""
    return np.round(clustered(count, 8, seed=seed, clusters=4))


@pytest.fixture
def queries(tmp_path):
    np.save(path := tmp_path / "queries.npy", QUERIES)
    return path


@pytest.fixture
def truths(monkeypatch):
    """Each question, with the distances that the last check took for its truth."""
    found, save = {}, partial.Upkeep.save

    def saving(upkeep):
        lists = upkeep._keeping.lists
        found.clear()
        found.update(zip(upkeep._questions, lists.distances[0, :, :10], strict=False) if lists else ())
        save(upkeep)

    monkeypatch.setattr(partial.Upkeep, "save", saving)
    return found


def load(db, rows=ROWS):
    db.run(
        "CREATE TABLE items (id int, part int, shown bool DEFAULT true, embedding vector(8), PRIMARY KEY (id, part)) "
        "PARTITION BY LIST (part); CREATE TABLE part_0 PARTITION OF items FOR VALUES IN (0); "
        "CREATE TABLE part_1 PARTITION OF items FOR VALUES IN (1); CREATE SEQUENCE ids START 10000"
    )
    db.copy("items", ((at, at % 2, True, literal(vector)) for at, vector in enumerate(vectors(rows, 0))))
    db.run("CREATE INDEX items_index ON items USING hnsw (embedding vector_l2_ops); ANALYZE")


def assert_numpy_agrees(db, truths, where="true"):
    rows = np.array([row for (row,) in db.run(f"SELECT embedding::real[] FROM items WHERE {where}") if row])
    assert len(truths) == len(QUERIES)
    for question, distances in truths.items():
        assert distances == pytest.approx(np.sort(np.linalg.norm(rows - question.value, axis=1))[:10], rel=1e-12)


class Writer:
    """Each method is one kind of change. Those in REWRITES must bring a full scan."""

    EDITS = ("insert", "update", "delete", "hide", "move", "open_one", "commit_open", "roll_back", "freeze", "nothing")
    REWRITES = ("vacuum_full", "truncate", "attach", "restore", "swap_column")

    def __init__(self, db, seed):
        self.db, self.random, self.open, self.parts = db, random.Random(seed), [], 2

    def some(self):
        return f"id % 23 = {self.random.randrange(23)}"

    def near(self):
        return literal(np.round(self.random.choice(QUERIES)))

    def inserting(self, table="items", part=0):
        values = ", ".join(f"(nextval('ids'), {part}, true, '{self.near()}')" for _ in range(6))
        return f"INSERT INTO {table} (id, part, shown, embedding) VALUES {values}"

    def insert(self):
        self.db.run(self.inserting())

    def update(self):
        value = self.random.choice([f"'{self.near()}'", "NULL", "embedding"])
        self.db.run(f"UPDATE items SET embedding = {value} WHERE {self.some()}")

    def delete(self):
        self.db.run(f"DELETE FROM items WHERE {self.some()}")

    def hide(self):
        self.db.run(f"UPDATE items SET shown = NOT shown WHERE {self.some()}")

    def move(self):
        self.db.run(f"UPDATE items SET part = 1 - part WHERE part < 2 AND {self.some()}")

    def open_one(self):
        """It writes in subtransactions too, one of them undone, and stays open through the next check."""
        self.open.append(other := self.db.other_connection())
        other.execute(f"BEGIN; {self.inserting()}; SAVEPOINT a; {self.inserting()}; ROLLBACK TO a")
        other.execute(f"SAVEPOINT b; {self.inserting()}; RELEASE b")
        self.insert()  # which commits under a later id

    def commit_open(self):
        while self.open:
            with self.open.pop() as other:
                other.execute("COMMIT")

    def roll_back(self):
        self.db.run(f"BEGIN; DELETE FROM items WHERE {self.some()}; {self.inserting()}; ROLLBACK")

    def freeze(self):
        """New rows take the places of dead ones, and are frozen before any check sees them."""
        self.delete()
        self.db.run("VACUUM items")
        self.insert()
        self.db.run("VACUUM (FREEZE) items")

    def nothing(self):
        pass

    def vacuum_full(self):
        self.db.run("VACUUM FULL items")

    def truncate(self):
        self.db.run("BEGIN; CREATE TEMP TABLE was ON COMMIT DROP AS TABLE part_0; TRUNCATE part_0")
        self.db.run("INSERT INTO part_0 SELECT * FROM was ORDER BY id DESC; COMMIT")

    def attach(self):
        """Its rows are older than the last check."""
        self.db.run(f"ALTER TABLE items ATTACH PARTITION waiting FOR VALUES IN ({self.parts})")
        self.db.run(f"ALTER TABLE waiting RENAME TO part_{self.parts}")
        self.parts += 1

    def prepare(self):
        self.db.run("DROP TABLE IF EXISTS waiting; CREATE TABLE waiting (LIKE items)")
        self.db.run(self.inserting("waiting", self.parts))

    def restore(self):
        def run(program, *arguments, **options):
            command = [self.db.server.binaries / program, "-d", self.db.target, *arguments]
            return subprocess.run(command, capture_output=True, check=True, **options).stdout

        dump = run("pg_dump", "-Fc", "-t", "items", "-t", "part_*")
        self.db.run("DROP TABLE items")
        run("pg_restore", input=dump)

    def swap_column(self):
        """No row is written, and yet every filter's answer changes."""
        self.db.run("ALTER TABLE items DROP shown, ADD shown bool DEFAULT true")


@pytest.mark.parametrize(("seed", "where"), [(1, "true"), (2, "shown")])
def test_the_truth_is_a_full_scans_after_any_changes(db, guard, queries, truths, seed, where):
    """ASKTWICE_TEST_STEPS makes it longer."""
    load(db)
    writer, partials = Writer(db, seed), 0
    assert guard("approve", "--queries", queries, *["--where", where] * (where != "true")).code == 0
    steps = [*Writer.EDITS, *Writer.EDITS, *Writer.REWRITES[seed % 2 :: 2], "open_one", "commit_open"]
    steps *= int(os.environ.get("ASKTWICE_TEST_STEPS", 1))
    writer.random.shuffle(steps)
    for step in ["nothing", *steps]:
        if step in Writer.REWRITES:
            writer.commit_open()
            writer.prepare()
            guard("check", *WEEKLY, "--no-diagnose")
        getattr(writer, step)()
        result = guard("check", *WEEKLY, "--no-diagnose").result
        assert_numpy_agrees(db, truths, where)
        assert result["rows"] == db.run(f"SELECT count(embedding) FROM items WHERE {where}")[0][0]
        assert not (step in Writer.REWRITES and result["partial"]), step
        partials += result["partial"]
    writer.commit_open()
    assert partials >= 0.6 * len(steps)


def test_the_figures_are_a_full_checks_within_a_tenth_of_its_bytes(db, guard):
    db.run("CREATE TABLE items (id int PRIMARY KEY, tenant int, embedding vector(600))")
    db.copy("items", ((at, at % 3, literal(vector)) for at, vector in enumerate(clustered(1500, 600))))
    db.run("CREATE INDEX items_index ON items USING ivfflat ((embedding::halfvec(600)) halfvec_l2_ops) WITH (lists=4)")
    db.run(f"ANALYZE; ALTER DATABASE {db.name} SET enable_sort = off; ALTER DATABASE {db.name} SET jit = off")
    db.run(f"ALTER DATABASE {db.name} SET ivfflat.probes = 3")
    assert guard("approve", "--per", "tenant", "--sample", 40).code == 0
    assert "partial" not in guard("check").results[0]
    with closing(sqlite3.connect(guard.state)) as state:
        assert state.execute("PRAGMA user_version").fetchone() == (1,)
    first = guard("check", *WEEKLY).results[0]
    assert not first["partial"] and "no truth has been kept" in finding(first, "full-scan")

    db.run("UPDATE items SET embedding = embedding + embedding WHERE id % 100 = 0; DELETE FROM items WHERE id = 7")
    limited = ("--max-scan", first["scan_bytes"] // 10)
    partly, fully = guard("check", *WEEKLY, *limited).results, guard("check").results
    for one, other in zip(partly, fully, strict=True):
        assert (one["partial"], one["written_rows"], one["full_scan_at"]) == (True, 15, first["full_scan_at"])
        assert one["comparisons"] == other["comparisons"][:1] and one["rows"] == other["rows"] == 1499
    assert f"last full scan was at {first['full_scan_at']}" in " ".join(guard("check", *WEEKLY, json=False).out.split())
    assert guard("check", *WEEKLY, "--quiet", json=False).out == ""
    due = guard("check", "--full-every", "0.001s", *limited).results[0]
    assert "one was due" in finding(due, "scan-too-large")

    guard("approve", "--per", "tenant", "--sample", 40, "--accept-lower", "--note", "again")
    with closing(sqlite3.connect(guard.state)) as state:
        assert state.execute("PRAGMA user_version").fetchone() == (3,)
        assert not state.execute("SELECT * FROM kept").fetchall()


def test_a_drop_is_caught_by_a_partial_check(db, guard, queries):
    load(db)
    guard("approve", "--queries", queries)
    guard("check", *WEEKLY)
    outcome = guard("check", *WEEKLY, "--set", "hnsw.ef_search=2")
    assert (outcome.code, outcome.result["partial"]) == (1, True) and "drift" in codes(outcome.result)


def test_a_list_that_runs_out_brings_a_full_scan(db, guard, queries, truths):
    load(db)
    guard("approve", "--queries", queries)
    guard("check", *WEEKLY)
    nearest = f"SELECT id FROM items ORDER BY (embedding <-> '{literal(QUERIES[0])}') + 0 LIMIT {Keeping.depth(10) - 5}"
    db.run(f"DELETE FROM items WHERE id IN ({nearest})")
    assert "kept neighbours" in finding(guard("check", *WEEKLY, "--no-diagnose").result, "full-scan")
    assert_numpy_agrees(db, truths)
    assert guard("check", *WEEKLY, "--no-diagnose").result["partial"]


@pytest.mark.parametrize(
    ("where", "why"),
    [
        ("id IN (SELECT id FROM chosen)", "another table"),
        ("id > (SELECT min(id) FROM items)", "other rows"),
        ("to_timestamp(id) < now()", "now()"),
        ("id <> current_setting('work_mem')::char::int", "current_setting()"),
        ("is_wanted(id)", "is_wanted()"),
    ],
)
def test_a_filter_that_can_change_by_itself_always_gets_a_full_scan(db, guard, queries, where, why):
    load(db, 200)
    db.run("CREATE TABLE chosen AS SELECT id FROM items")
    db.run("CREATE FUNCTION is_wanted(n int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN n > 3; END'")
    guard("approve", "--queries", queries, "--where", where)
    guard("check", *WEEKLY)
    assert why in finding(guard("check", *WEEKLY).result, "full-scan")


def test_logged_searches_keep_their_own_filters_and_pages_and_a_join_is_scanned(db, guard, tmp_path):
    load_docs(db)
    own = "SELECT id FROM docs WHERE tenant = $2 ORDER BY embedding <=> $1 LIMIT 3 OFFSET 2"
    joined = "SELECT d.id FROM docs d JOIN tenants t ON t.id = tenant WHERE paid ORDER BY embedding <=> $1 LIMIT 5"
    db.run(f"ALTER DATABASE {db.name} SET hnsw.ef_search = 100")
    with application(db, log := tmp_path / "log") as app:
        for query, tenant in questions():
            app.connection.execute(own, (literal(query), tenant))
            app.connection.execute(joined, (literal(query),))
    assert guard("approve", "--traffic", log).code == 0
    guard("check", *WEEKLY)
    db.run("UPDATE docs SET tenant = (tenant + 1) % 8 WHERE id % 9 = 0; DELETE FROM docs WHERE id % 31 = 0")
    partly, fully = (guard("check", "--no-diagnose", *options).results for options in (WEEKLY, ()))
    assert {("JOIN" in one["statement"], one["partial"]) for one in partly} == {(True, False), (False, True)}
    assert [one["comparisons"][0] for one in partly] == [one["comparisons"][0] for one in fully]


@pytest.mark.parametrize("stable", ["false", "true"])
def test_lancedbs_truth_is_numpys_after_each_kind_of_write(tmp_path, queries, truths, stable):
    def rows(ids, seed):
        embedding = pa.FixedSizeListArray.from_arrays(vectors(len(ids), seed).ravel(), 8)
        return pa.table({"id": ids, "shown": [True] * len(ids), "vector": embedding})

    def run(command, *options):
        return asktwice(command, f"lancedb:{tmp_path / 'db'}", "--state", tmp_path / "state", "--json", *options)

    database = lancedb.connect(tmp_path / "db", storage_options={"new_table_enable_stable_row_ids": stable})
    table = database.create_table("items", rows(range(ROWS), 0))
    table.create_index("vector", config=lancedb.index.IvfFlat(num_partitions=2))
    assert run("approve", "--queries", queries, "--where", "shown = true").code == 0
    merging = table.merge_insert("id").when_matched_update_all()
    for write, written in [
        (lambda: None, None),
        (lambda: table.add(rows(range(1000, 1030), 1)), 30),
        (lambda: table.delete("id % 11 = 0"), 0),
        (lambda: table.update("id = 1 OR id = 2", {"shown": False}), 2),
        (lambda: merging.execute(rows([3, 4, 5], 2).drop_columns("shown")), 3),
        (lambda: table.restore(table.version - 3), 58 + 5),
        (lambda: (table.add(rows(range(2000, 2009), 3)), table.optimize()), ANY),
    ]:
        write()
        result = run("check", *WEEKLY, "--no-diagnose").result
        held = np.array([row["vector"] for row in table.to_arrow().to_pylist() if row["shown"]])
        assert (result.get("written_rows"), result["rows"], len(truths)) == (written, len(held), len(QUERIES))
        for question, distances in truths.items():
            assert distances == pytest.approx(np.sort(np.linalg.norm(held - question.value, axis=1))[:10], rel=1e-12)


def test_a_crash_brings_a_full_scan_though_the_server_never_stopped(binaries, tmp_path, queries):
    def check():
        return asktwice("check", db.target, "--state", tmp_path / "state", "--json", *WEEKLY).result

    def is_back():
        with suppress(psycopg.OperationalError), db.other_connection() as again:
            return not again.execute("SELECT 1 FROM pg_stat_activity WHERE pid = %s", (victim,)).fetchall()

    with private_server(binaries) as server, suppress(psycopg.OperationalError), scratch_database(server) as db:
        load(db, 200)
        asktwice("approve", db.target, "--state", tmp_path / "state", "--queries", queries)
        assert [check()["partial"], check()["partial"]] == [False, True]
        os.kill(victim := db.connection.info.backend_pid, signal.SIGKILL)
        eventually(is_back)
        said = finding(check(), "full-scan")
    assert "crashed" in said
