"""A Postgres database: which indexes it has, and a snapshot of them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager

from asktwice.model.errors import ArgumentError
from asktwice.model.progress import Progress
from asktwice.model.sent import Logged, Sent
from asktwice.model.verdict import Finding
from asktwice.stores.postgres.catalog.indexes import (
    Ordering,
    describe,
    list_orderings,
    name_parts,
)
from asktwice.stores.postgres.catalog.settings import SessionSettings
from asktwice.stores.postgres.catalog.vector_columns import choose_columns, list_vector_columns
from asktwice.stores.postgres.connection.target import name_of, parse_target
from asktwice.stores.postgres.connection.transaction import snapshot
from asktwice.stores.postgres.corpus.extra_connections import ExtraConnections
from asktwice.stores.postgres.snapshot import PostgresSnapshot
from asktwice.stores.postgres.statements.definitions import Definitions
from asktwice.stores.postgres.traffic.replay import Replay
from asktwice.stores.postgres.traffic.seen import seen_searches
from asktwice.stores.postgres.traffic.shapes import search_test, sort_into_shapes
from asktwice.stores.protocol import Index, Scope, Seen, Shape
from asktwice.stores.store import Store, only_one

_LOGGING = "SELECT name, setting FROM pg_catalog.pg_settings WHERE name ~ '^(log_|lc_messages)'"


class PostgresStore(Store):
    splits_work = True

    def __init__(self, target: str) -> None:
        self.keywords = parse_target(target)

    @property
    def name(self) -> str:
        return name_of(self.keywords)

    def find(self, earlier: Index, scope: Scope) -> Index | None:
        with snapshot(self.keywords) as transaction:
            orderings = list_vector_columns(transaction) if scope.search else list_orderings(transaction)
            named = [o for o in orderings if o.name == earlier.index]
            named = [o for o in named if o.position == earlier.position] or named
            named = [o for o in named if o.operator == earlier.operator] or named
            return describe(transaction, named[0]) if named else None

    def indexes(self) -> list[Index]:
        with snapshot(self.keywords) as transaction:
            return [describe(transaction, index) for index in _top_level(list_orderings(transaction))]

    def choose(self, names: Sequence[str], scope: Scope) -> list[Index]:
        with snapshot(self.keywords) as transaction:
            orderings = list_orderings(transaction)
            chosen = [index for name in names for index in _named(name, orderings)] or _top_level(orderings)
            if scope.statement is not None and not names:
                chosen = _read_by(Definitions(transaction).all_text(scope.statement), chosen)
            if scope.operator and chosen:
                offered = ", ".join(sorted({index.operator for index in chosen}))
                chosen = [index for index in chosen if index.operator == scope.operator]
                if not chosen:
                    raise ArgumentError("operator", f"no such index orders by {scope.operator}. Use one of: {offered}")
            usual: dict[tuple[int, int], Ordering] = {}
            for index in chosen:
                usual.setdefault((index.oid, index.position), index)
            return [describe(transaction, index) for index in usual.values()]

    def choose_rows(self, names: Sequence[str], scope: Scope) -> Index:
        with snapshot(self.keywords) as transaction:
            return only_one([describe(transaction, column) for column in choose_columns(transaction, names, scope)])

    def logged(self, paths: Sequence[str], size: int, seed: int, after: str, progress: Progress) -> Logged:
        from asktwice.stores.postgres.traffic.logs.reading import read_logs

        with snapshot(self.keywords) as transaction:
            database, is_search = transaction.value("SELECT current_database()::text"), search_test(transaction)
            server = {record["name"]: record["setting"] for record in transaction.records(_LOGGING)}
        return read_logs(
            paths,
            database=database,
            is_search=is_search,
            server=server,
            size=size,
            seed=seed,
            after=after,
            progress=progress,
        )

    def shapes(self, searches: Sequence[Sent], scope: Scope) -> tuple[list[Shape], list[tuple[Finding, int]]]:
        with snapshot(self.keywords) as transaction:
            return sort_into_shapes(
                transaction, Replay(transaction, SessionSettings(transaction, scope), scope), searches
            )

    def seen(self) -> tuple[list[Seen], list[Finding]]:
        with snapshot(self.keywords) as transaction:
            return seen_searches(transaction)

    @contextmanager
    def snapshot(self, indexes: Sequence[Index], scope: Scope, jobs: int) -> Iterator[PostgresSnapshot]:
        with (
            snapshot(self.keywords) as transaction,
            closing(ExtraConnections(transaction, self.keywords, jobs)) as extras,
        ):
            yield PostgresSnapshot(transaction, extras, indexes, scope)


def _top_level(orderings: Sequence[Ordering]) -> list[Ordering]:
    """A partitioned index stands for its partitions."""
    return [index for index in orderings if not index.is_partition]


def _named(name: str, orderings: Sequence[Ordering]) -> list[Ordering]:
    """By the name as it is stored, or as SQL would read it; with its schema or without."""
    parts = name_parts(name)
    found = [o for o in orderings if name in (o.name, o.bare_name, f"{o.schema}.{o.bare_name}")]
    found = found or [o for o in orderings if parts in ([o.bare_name], [o.schema, o.bare_name])]
    distinct = sorted({index.name for index in found})
    if len(distinct) > 1:
        raise ArgumentError("index", f"{name} could be {' or '.join(distinct)}. Give its schema too.")
    if not found:
        known = list(dict.fromkeys(index.name for index in _top_level(orderings)))
        listed = f"There is {', '.join(known[:8])}" if known else "This database has none"
        raise ArgumentError("index", f"no index named {name} orders by a distance. {listed}; see `asktwice indexes`.")
    return found


def _read_by(statement: str, orderings: Sequence[Ordering]) -> list[Ordering]:
    """The indexes of the tables that a statement names, itself or through its functions and views."""

    def is_named(index: Ordering) -> bool:
        table = name_parts(index.table_name)[-1]
        return bool(re.search(rf"(?<!\w){re.escape(table)}(?!\w)", statement, re.IGNORECASE))

    named = [index for index in orderings if is_named(index)]
    if not named and len({index.table_oid for index in orderings}) > 1:
        raise ArgumentError("statement", "it names no indexed table. Say which index it searches, with `index=`.")
    return named or list(orderings)
