"""A scratch database on the real server, and seeded vectors to put in it."""

import secrets
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import psycopg

from asktwice.stores.postgres.private import PrivateServer
from command import asktwice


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

    def recall(self, *options, sample=100, target=None):
        sized = ["--sample", sample] if sample else []
        return asktwice("recall", target or self.target, "--json", "--seed", 1, *sized, *options)


@contextmanager
def scratch_database(server):
    name = f"db_{secrets.token_hex(4)}"
    with psycopg.connect(server.target(), autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
        with psycopg.connect(server.target(name), autocommit=True, prepare_threshold=None) as connection:
            connection.execute("CREATE EXTENSION vector")
            yield Database(server, name, connection)
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
