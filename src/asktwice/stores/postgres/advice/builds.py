"""A candidate's indexes, while they stand on the copy."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress

import psycopg

from asktwice.model.errors import Refusal
from asktwice.stores.advising import Built, Candidate, Change, OutOfTime
from asktwice.stores.postgres.advice.candidates import Menu
from asktwice.stores.postgres.advice.copying import Connection
from asktwice.stores.postgres.advice.indexes import indexes_of, spelt
from asktwice.stores.postgres.catalog.indexes import Ordering
from asktwice.stores.postgres.connection.failures import refusing
from asktwice.stores.postgres.connection.transaction import Transaction

VECTORS, FILTERS = "the vector index", "the filter's index"
_LONGEST_TIMEOUT = 2**31 - 1
_SUM = """
    SELECT coalesce(sum({}(relid)), 0)::int8 FROM unnest($1::text[]) AS name,
    LATERAL (SELECT relid FROM pg_partition_tree(name::regclass) UNION SELECT name::regclass) AS part"""
_ROOTS = """
    SELECT relname::text FROM pg_class
    WHERE oid IN (SELECT coalesce(pg_partition_root(oid), oid) FROM pg_class WHERE relname = ANY ($1))"""


class Builds:
    def __init__(self, connection: Connection, column: Ordering) -> None:
        self._connection, self._table, self._schema = connection, column.table_name, spelt(column.schema)
        self.standing: dict[str, list[str]] = {}  # names, by what they are for

    def statements(self, candidate: Candidate, menu: Menu) -> Iterator[tuple[str, str, str]]:
        """What each index is for, its name, and how it is built."""
        if candidate.change is Change.REBUILD:
            for catalog in (one.catalog for one in menu.today.replaced):
                yield VECTORS, catalog.index.name, catalog.definition.statement.replace(" ON ONLY ", " ON ", 1)
            return
        for at, index in enumerate(indexes_of(candidate.recipe, menu)):
            statement = f"CREATE INDEX asktwice_{at} ON {self._table} USING {index.using}"
            # Beside partial indexes, the filter's own is there for the values that have none, seen or not.
            purpose = VECTORS if candidate.recipe.is_partial or not index.is_for_filters else FILTERS
            yield purpose, f"{self._schema}.asktwice_{at}", statement

    @contextmanager
    def building(self, candidate: Candidate, menu: Menu, seconds: float | None, analyses: bool) -> Iterator[Built]:
        connection, started, self.standing = self._connection, time.monotonic(), {}
        with refusing():
            try:
                with connection.transaction():
                    for purpose, name, statement in self.statements(candidate, menu):
                        left = 0 if seconds is None else max(round(1000 * (started + seconds - time.monotonic())), 1)
                        timeout = f"SET LOCAL statement_timeout = {min(left, _LONGEST_TIMEOUT)}"
                        connection.execute(f"{timeout}; {statement}".encode())
                        self.standing.setdefault(purpose, []).append(name)
            except psycopg.errors.QueryCanceled:
                raise OutOfTime from None
            took, names = time.monotonic() - started, [name for own in self.standing.values() for name in own]
            if analyses:  # an expression has no statistics until then, and each sample may give other plans
                connection.execute(f"ANALYZE {self._table}".encode())
            ((size,),) = connection.execute(_SUM.format("pg_relation_size").encode(), (names,))
        try:
            yield Built(size if names else None, took)
        except Refusal:  # after anything else the whole copy goes
            self._drop(names)
            raise
        self._drop(names)

    def scans(self, transaction: Transaction) -> dict[str, int]:
        count = _SUM.format("pg_stat_get_xact_numscans")
        return {purpose: transaction.value(count, names) for purpose, names in self.standing.items()}

    @contextmanager
    def trying(self, keys: Sequence[str]) -> Iterator[dict[str, str]]:
        """Those of the filters' indexes that Postgres accepts, by name."""
        built = {}
        for at, key in enumerate(keys):
            with suppress(psycopg.ProgrammingError, psycopg.DataError, psycopg.errors.ProgramLimitExceeded):
                self._connection.execute(f"CREATE INDEX asktwice_{at} ON {self._table} USING {key}".encode())
                built[f"asktwice_{at}"] = key
        yield built
        self._drop([f"{self._schema}.{name}" for name in built])

    def wholes(self, names: Collection[str]) -> set[str]:
        """The indexes of which these are partitions, or else themselves."""
        return {name for (name,) in self._connection.execute(_ROOTS, (sorted(names),))}

    def _drop(self, names: Sequence[str]) -> None:
        if names:
            with refusing():
                self._connection.execute(f"DROP INDEX {', '.join(names)}".encode())
