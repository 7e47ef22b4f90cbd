"""Rows to copy, well and badly."""

import numpy as np

import asktwice
from postgres_kit import literal, noise

ROWS = 600
VECTORS = noise(ROWS, 16)
IDS = np.arange(ROWS)
UNIT = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)


def rows(vectors=VECTORS, ids=IDS, kept=slice(None), **fields):
    columns = {"id": ids, "embedding": vectors, **fields}
    return {name: cells[kept] if isinstance(cells, np.ndarray) else cells for name, cells in columns.items()}


def diff(a, b, **options):
    return asktwice.diff(a, b, **{"sample": 30, "seed": 1} | options)


def counts(report):
    found = report.rows
    return found.missing, found.extra, found.changed_vectors, found.changed_fields


def said(report):
    return {finding.code: f"{finding.message} {finding.remedy}" for finding in report.findings}


def table(db, name, vectors=VECTORS, kind="vector", index=None):
    db.run(f"CREATE TABLE {name} (id int PRIMARY KEY, shelf int, embedding {kind}({vectors.shape[1]}))")
    db.copy(name, ((n, n % 3, literal(vector)) for n, vector in enumerate(vectors)))
    if index:
        db.run(f"CREATE INDEX {name}_index ON {name} USING {index}")
