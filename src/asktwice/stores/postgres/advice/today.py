"""The column that is advised on, the indexes that it has today, and the server around it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from asktwice.model.errors import ArgumentError, Refusal
from asktwice.model.metric import Metric
from asktwice.model.secrets import names_a_secret
from asktwice.stores.postgres.catalog.indexes import (
    Catalog,
    Ordering,
    describe,
    list_orderings,
    name_parts,
    read_catalog,
)
from asktwice.stores.postgres.catalog.settings import SessionSettings
from asktwice.stores.postgres.catalog.space import spaces_for
from asktwice.stores.postgres.catalog.vector_columns import choose_columns, list_vector_columns
from asktwice.stores.postgres.connection.transaction import Transaction, sql_file
from asktwice.stores.postgres.statements.given import Outline
from asktwice.stores.protocol import Index, Scope

_SERVER = """
    SELECT split_part(current_setting('server_version'), ' ', 1) AS postgres, extversion AS pgvector,
           CASE WHEN nspname = ANY (current_schemas(false)) THEN '' ELSE quote_ident(nspname) || '.' END AS prefix,
           ARRAY[datcollate::text, datctype::text] AS locale
    FROM pg_catalog.pg_extension JOIN pg_catalog.pg_namespace ON pg_namespace.oid = extnamespace, pg_catalog.pg_database
    WHERE extname = 'vector' AND datname = current_database()"""
_PATH = "SELECT coalesce(string_agg(quote_ident(name), ', '), '') FROM unnest(current_schemas(false)) AS name"
_TUNING = "SELECT name, setting FROM pg_catalog.pg_settings WHERE context = 'user' AND source <> 'default'"
_OPTIONS = "SELECT reloptions FROM pg_catalog.pg_class WHERE oid = $1::int8::oid"


@dataclass(frozen=True)
class Server:
    postgres: str
    pgvector: str
    prefix: str  # of pgvector's names, where its schema is not on the search path
    locale: Sequence[str]

    def __str__(self) -> str:
        return f"Postgres {self.postgres}, pgvector {self.pgvector}"

    def has(self, *version: int) -> bool:
        return tuple(int(part) for part in self.pgvector.split(".")[:2]) >= version


@dataclass(frozen=True)
class Standing:
    """An index of today's."""

    catalog: Catalog
    options: Mapping[str, str]


@dataclass(frozen=True)
class Today:
    column: Catalog
    replaced: Sequence[Standing]  # the indexes that the advice takes the place of
    kept: Sequence[Ordering]  # its other indexes under this distance, and its partitions' own, which stay
    server: Server


def read_server(transaction: Transaction) -> Server | None:
    return next((Server(**record) for record in transaction.records(_SERVER)), None)


def _indexes(transaction: Transaction, scope: Scope) -> Iterator[tuple[Catalog, tuple[int, str | None, Metric | None]]]:
    """Each valid vector index, with the table, the column of whole vectors and the distance that it serves."""
    orderings = list_orderings(transaction)
    for index in (o for o in orderings if o.from_pgvector and o.valid and not o.is_partition):
        catalog = read_catalog(transaction, index, orderings)
        sources = catalog.columns_in(catalog.definition.expression_tree)
        column, metric = index.column_name or (sources[0].name if len(sources) == 1 else None), index.metric
        with suppress(Refusal, ArgumentError):
            spaces = spaces_for(catalog, Scope(metric=scope.metric if index.key_type == "bit" else None))
            metric = spaces.judged.metric if index.column_name is None else metric
        yield catalog, (index.table_oid, column, metric)


def _is_named(index: Ordering, names: Sequence[str]) -> bool:
    spellings = [index.bare_name], [index.schema, index.bare_name]
    return any(name_parts(name) in spellings or name.split(".") in spellings for name in names)


def choose_column(transaction: Transaction, names: Sequence[str], scope: Scope) -> list[Index]:
    """By the statement, by the index or table that is named, or as the only one that has an index."""
    columns = {(c.table_oid, c.column_name, c.metric): c for c in list_vector_columns(transaction)}
    if scope.statement is not None:
        role = SessionSettings(transaction, scope).role
        if split := Outline(scope.statement, transaction, role).reading.split:
            searched = (split.table.oid, split.column, split.operator)
            found = [c for c in columns.values() if (c.table_oid, c.column_name, c.operator) == searched]
            return [describe(transaction, column) for column in found]
    every = [(catalog.index, served) for catalog, served in _indexes(transaction, scope) if served in columns]
    named = [served for index, served in every if _is_named(index, names)] or [
        served for _, served in every if not names or _is_named(columns[served], names)
    ]
    chosen = [columns[served] for served in dict.fromkeys(named)]
    chosen = [c for c in chosen if scope.metric in (None, c.metric) and scope.operator in (None, c.operator)]
    if len({column.name for column in chosen}) == 1 < len(chosen):
        metrics = ", ".join(str(column.metric) for column in chosen)
        raise ArgumentError("metric", f"say which distance the search ranks {chosen[0].name} by: {metrics}.")
    return [describe(transaction, column) for column in chosen or choose_columns(transaction, names, scope)]


def read_today(transaction: Transaction, index: Index, names: Sequence[str], scope: Scope) -> Today:
    """A partial index serves searches that may not be measured here, so it stays unless it is named or is all."""
    columns = list_vector_columns(transaction)
    column = next((c for c in columns if (c.name, c.operator) == (index.index, index.operator)), None)
    if column is None or (server := read_server(transaction)) is None:
        raise Refusal("no-column", f"{index.index} is no column of vectors.", "Name one with `index=`.")
    catalog = read_catalog(transaction, column, list_orderings(transaction))
    if whole := spaces_for(catalog, Scope()).source:
        message = f"{column.name} is made from {whole.name}, and an index of it would be judged by a reduced copy."
        raise Refusal("reduced-column", message, f"Name {column.table_name}.{whole.sql} with `index=`.")
    wanted = (column.table_oid, column.column_name, column.metric)
    own = {one.index.oid: one for one, served in _indexes(transaction, scope) if served == wanted}.values()
    replaced = [one for one in own if _is_named(one.index, names)] or [one for one in own if not one.index.partial]
    if not replaced and (scope.per or scope.shape or scope.statement):
        replaced = list(own)
    standing = [
        Standing(one, dict(option.split("=", 1) for option in transaction.value(_OPTIONS, one.index.oid) or ()))
        for one in replaced
    ]
    children = {relation.oid for relation in catalog.relations} - {column.table_oid}
    theirs = [index for index in catalog.orderings if index.table_oid in children and not index.is_partition]
    return Today(catalog, standing, [*(one.index for one in own if one not in replaced), *theirs], server)


def steering(transaction: Transaction, settings: SessionSettings) -> dict[str | None, dict[str, str]]:
    """The settings that bear on a search: those in force, under None, and each role's own defaults."""
    by_role: dict[str | None, dict[str, str]] = {None: {}}
    for row in transaction.records(sql_file("asktwice.stores.postgres.catalog", "role_settings")):
        by_role.setdefault(row["role"], {})[row["name"]] = row["value"]
    by_role[None] |= {row["name"].lower(): row["setting"] for row in transaction.records(_TUNING)}
    by_role[None]["search_path"] = transaction.value(_PATH)
    return {
        role: {
            name: value
            for name, value in own.items()
            if (settings.steers_a_search(name) or name == "timezone")
            and not (name.startswith("pg_stat_statements.") or names_a_secret(name))
        }
        for role, own in by_role.items()
    }
