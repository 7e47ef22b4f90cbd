"""A scratch database on the real server, and seeded vectors to put in it."""

import os
import re
import secrets
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import psycopg
import pytest

from asktwice.stores.postgres.server.private import PrivateServer, unprivileged
from command import asktwice

OURS = "FROM pg_stat_activity WHERE application_name = 'asktwice' AND datname = current_database()"


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def clustered(rows, dimensions=16, seed=0, clusters=20, spread=0.6):
    """The same centres whatever the seed, so that another seed gives queries for the same data."""
    centres = np.random.default_rng(1000 + dimensions).normal(size=(clusters, dimensions))
    random = np.random.default_rng(seed)
    noise = spread * random.normal(size=(rows, dimensions))
    return (centres[random.integers(clusters, size=rows)] + noise).astype(np.float32)


def noise(rows, dimensions=24, seed=0):
    """Vectors with no structure, which are hard for any index."""
    return np.random.default_rng(seed).normal(size=(rows, dimensions)).astype(np.float32)


def literal(vector):
    return "[" + ",".join(map(repr, np.asarray(vector).tolist())) + "]"


@dataclass
class Database:
    server: PrivateServer
    name: str
    connection: psycopg.Connection

    @property
    def target(self):
        return self.server.target(self.name)

    def run(self, sql, *parameters):
        cursor = self.connection.execute(sql, parameters or None)
        return cursor.fetchall() if cursor.description else None

    def other_connection(self):
        return psycopg.connect(self.target, autocommit=True)

    def copy(self, table, rows):
        with self.connection.cursor().copy(f"COPY {table} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)

    def load(self, vectors, table="items", index="hnsw (embedding vector_l2_ops)"):
        """A table (id, embedding) with an index named after it: items_index."""
        self.run(f"CREATE TABLE {table} (id int PRIMARY KEY, embedding vector({vectors.shape[1]}))")
        self.copy(table, enumerate(map(literal, vectors)))
        if index:
            self.run(f"CREATE INDEX {table}_index ON {table} USING {index}")
        self.run(f"ANALYZE {table}")

    def role(self, label, grant="SELECT"):
        """A new role that may only log in and read. Returns its name and its target."""
        name = f"{label}_{self.name}"
        self.run(f"CREATE ROLE {name} LOGIN")
        if grant:
            self.run(f"GRANT {grant} ON ALL TABLES IN SCHEMA public TO {name}")
        return name, self.server.target(self.name, name)

    @contextmanager
    def committed_once_waited_for(self, statements, waiting_on=None):
        """Another session runs these now, and commits when someone waits for one of its locks."""

        def commit():
            try:
                with psycopg.connect(waiting_on or self.target, autocommit=True) as watcher:
                    eventually(lambda: watcher.execute("SELECT 1 FROM pg_locks WHERE NOT granted").fetchall())
            finally:
                writer.execute("COMMIT")

        with self.other_connection() as writer, ThreadPoolExecutor() as pool:
            writer.execute(f"BEGIN; {statements}")
            committed = pool.submit(commit)
            yield
            committed.result()

    def true_recall(self, queries, source="items", order="embedding <-> %s::vector"):
        """Recall@10 under l2 of what this client gets from an index, by numpy alone."""
        ids, rows = map(np.array, zip(*self.run(f"SELECT id, embedding::real[] FROM {source}"), strict=True))
        hits = 0
        with self.connection.transaction():
            self.run("SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off; SET LOCAL jit = off")
            for query in queries:
                found = self.run(f"SELECT id FROM {source} ORDER BY {order} LIMIT 10", literal(query))
                hits += len({id for (id,) in found} & set(ids[np.argsort(np.linalg.norm(rows - query, axis=1))[:10]]))
        return hits / 10 / len(queries)

    def rows_read(self):
        """By the server's count, in sequential and TID range scans, once our connections have gone."""
        eventually(lambda: not self.run(f"SELECT 1 {OURS}"))
        self.run("SELECT pg_stat_force_next_flush()")
        return self.run("SELECT sum(seq_tup_read)::int FROM pg_stat_user_tables")[0][0]

    @contextmanager
    def logged(self):
        """Fills a list with the process and the text of each statement that new connections run meanwhile."""
        log, statements = self.server.folder / "log", []
        self.run(f"ALTER DATABASE {self.name} SET log_statement = 'all'")
        start = log.stat().st_size
        yield statements
        self.run(f"ALTER DATABASE {self.name} RESET log_statement")
        statements += re.findall(r"\[(\d+)\] LOG:  execute <unnamed>: (.*)", log.read_bytes()[start:].decode())

    def recall(self, *options, sample=100, target=None):
        sized = ["--sample", sample] if sample else []
        return asktwice("recall", target or self.target, "--json", "--seed", 1, *sized, *options)


@contextmanager
def scratch_database(server, name=None):
    name = name or f"db_{secrets.token_hex(4)}"
    with psycopg.connect(server.target(), autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        with psycopg.connect(server.target(name), autocommit=True, prepare_threshold=None) as connection:
            connection.execute("CREATE EXTENSION vector")
            yield Database(server, name, connection)
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
        # Roles outlive a database, and a later test would be told of their defaults.
        for (role,) in admin.execute("SELECT rolname FROM pg_roles WHERE rolconfig IS NOT NULL").fetchall():
            if role.endswith(name):
                admin.execute(f'ALTER ROLE "{role}" RESET ALL')


@contextmanager
def pgbouncer(db, pool_size):
    """A target that reaches the database through PgBouncer in transaction mode."""
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")
    if not program:
        pytest.skip("pgbouncer is not installed")
    folder = db.server.folder
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={folder} port=5432 user=postgres\n[pgbouncer]\nunix_socket_dir = {folder}\n"
        f"listen_port = 6432\nauth_type = any\npool_mode = transaction\ndefault_pool_size = {pool_size}\n"
    )
    (folder / ".s.PGSQL.6432").unlink(missing_ok=True)
    with subprocess.Popen([program, "-q", folder / "pgbouncer.ini"], **unprivileged()) as process:
        try:
            eventually((folder / ".s.PGSQL.6432").exists)
            yield f"host={folder} port=6432 user=postgres dbname={db.name}"
        finally:
            process.terminate()
