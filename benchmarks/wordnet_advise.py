"""Advice on WordNet, plain and by category: applied as printed five times, and checked by numpy on other queries.

The table starts with pgvector's default hnsw. Of the 2,000 queries, `advise` sees the first 1,400.
"""

import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
from wordnet import HNSW, QUERIES, asktwice, base, embeddings, loaded, span

CONTRACT, SEEN, BUILDS, ROUNDS = 0.95, 1400, 5, 3
_TIE = 1e-6


def recall(target: str, statement: str, queries: np.ndarray, categories: np.ndarray | None) -> float:
    rows, of_row = embeddings(table := base()).astype(np.float64), table["category"].to_numpy()
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    shares = []
    with psycopg.connect(target, autocommit=True, prepare_threshold=None) as connection:
        for at, query in enumerate(queries):
            distances = 1 - rows @ (query / np.linalg.norm(query))
            sql = statement.replace(":query", f"'{query.tolist()}'").replace(":k", "10")
            if categories is not None:
                sql = sql.replace(":category", str(categories[at]))
                distances[of_row != categories[at]] = np.inf
            found = distances[[row for (row,) in connection.execute(sql.encode())]]
            true = np.sort(distances)[:10]
            nearer, tied = found < true[-1] - _TIE, abs(found - true[-1]) <= _TIE
            shares.append((nearer.sum() + min(tied.sum(), (true >= true[-1] - _TIE).sum())) / 10)
    return float(np.mean(shares))


def start_over(connection: psycopg.Connection[Any], whole: bool) -> None:
    """Advice that only drops today's index needs nothing in it."""
    own = "SELECT indexname FROM pg_indexes WHERE tablename = 'items' AND indexname <> 'items_pkey'"
    for (name,) in connection.execute(own).fetchall():
        connection.execute(f"DROP INDEX {name}".encode())
    connection.execute("ALTER DATABASE postgres RESET ALL")
    connection.execute(HNSW if whole else f"{HNSW} WHERE false")


def race(sides: list[tuple[str, str, dict[str, str]]], queries: np.ndarray, categories: np.ndarray) -> None:
    """Each side is a target, a statement and its settings. They take turns, and each search counts at its fastest."""
    seconds = np.zeros((len(sides), ROUNDS, len(queries)))
    with ExitStack() as stack:
        connections = [stack.enter_context(psycopg.connect(one[0], prepare_threshold=None)) for one in sides]
        for connection, (*_, settings) in zip(connections, sides, strict=True):
            for setting in settings.items():
                connection.execute("SELECT set_config(%s, %s, false)", setting)
        for turn, at, side in product(range(ROUNDS), range(len(queries)), range(len(sides))):
            sql = (
                sides[side][1].replace(":query", "%(q)s").replace(":k", "10").replace(":category", str(categories[at]))
            )
            vector, started = str(queries[at].tolist()), time.perf_counter()
            connections[side].execute(sql.encode(), {"q": vector}).fetchall()
            seconds[side, turn, at] = time.perf_counter() - started
    (p50, p95) = 1000 * np.quantile(seconds.min(axis=1), [0.5, 0.95], axis=1)
    print(f"  the defaults, then the advice: p50 {p50.round(2)} ms, p95 {p95.round(2)} ms", flush=True)


def line(one: dict[str, Any]) -> str:
    figures = f"{span(one['recall'])}, p50 {one['p50_ms']:.2f} ms, p95 {one['p95_ms']:.2f} ms"
    return f"{one['name']}: {figures}, {one['index_bytes'] / 2**20:.0f} MiB, {one['settings']}"


def main() -> None:
    """Arguments pick among plain, plain-size and category."""
    vectors = embeddings(pq.read_table(QUERIES))
    categories = np.random.default_rng(0).choice(base()["category"].to_numpy(), len(vectors))
    cases = {"plain": [], "plain-size": ["--minimise", "size"], "category": ["--per", "category"]}
    with loaded() as (target, connection), tempfile.TemporaryDirectory() as folder:
        seen = Path(folder) / "queries.parquet"
        pq.write_table(pa.table({"embedding": vectors[:SEEN].tolist(), "category": categories[:SEEN]}), seen)
        connection.execute(HNSW)
        connection.execute("CREATE DATABASE defaults TEMPLATE postgres")
        for name in sys.argv[1:] or cases:
            start_over(connection, whole=True)
            (result,) = asktwice("advise", target, "--at-least", CONTRACT, "--queries", seen, *cases[name])
            print(f"\n{name}: {result['verdict']}, {result['chosen']}, {span(result['judged_recall'])} held out")
            for one in result["candidates"]:
                print(f"  {one['status']}: {line(one) if one['recall'] else one['name'] + ' ' + one['why']}")
            where = "WHERE category = :category " * (name == "category")
            plain = f"SELECT id FROM items {where}ORDER BY embedding <=> :query LIMIT :k"
            statement = result["statement"] or plain
            print(*result["apply"], statement, sep="\n")
            for build in range(BUILDS):
                if build:
                    start_over(connection, whole=result["candidates"][0]["chosen"])
                for step in result["apply"]:
                    connection.execute(step.encode())
                found = recall(target, statement, vectors[SEEN:], categories[SEEN:] if where else None)
                print(f"  build {build + 1}: {found:.3f} on {len(vectors) - SEEN} other queries", flush=True)
            tuned = target.replace("dbname=postgres", "dbname=defaults"), plain, result["candidates"][0]["settings"]
            race([tuned, (target, statement, {})], vectors[SEEN:], categories[SEEN:])


if __name__ == "__main__":
    main()
