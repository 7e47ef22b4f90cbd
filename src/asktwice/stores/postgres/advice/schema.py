"""The part of a database that some searches need, read from its catalog.

pg_dump would do this, but it must be no older than the server, locks every table, and leaves an empty search_path
on a pooler's connection for the application to find.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from asktwice.model.errors import Refusal
from asktwice.stores.postgres.catalog.indexes import QUALIFY_NAMES
from asktwice.stores.postgres.connection.transaction import Transaction, sql_file
from asktwice.stores.postgres.statements.definitions import words_of

_PG_CLASS = 1259


@dataclass(frozen=True)
class Object:
    """A row of sql/needed.sql."""

    kind: str
    oid: int
    name: str
    statement: str
    owner: str | None  # where that bears on a policy


@dataclass(frozen=True)
class Table:
    """A row of sql/tables.sql."""

    oid: int
    name: str
    partitioned_by: str | None
    bound: str | None
    parents: Sequence[str]
    has_policies: bool
    forces_policies: bool
    is_hidden: bool
    bytes: int
    columns: Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Role:
    """A row of sql/roles.sql."""

    name: str
    bypasses: bool
    member_of: Sequence[str]


@dataclass(frozen=True)
class Schema:
    objects: Sequence[Object]
    tables: Sequence[Table]
    roles: Sequence[Role]

    @property
    def has_policies(self) -> bool:
        return any(table.has_policies for table in self.tables)

    def of_kinds(self, *kinds: str) -> list[Object]:
        return [one for kind in kinds for one in self.objects if one.kind == kind]


def read_schema(transaction: Transaction, table: int, text: str, searchers: Collection[str]) -> Schema:
    """`text` holds the searches' SQL, and `searchers` are the roles that send them."""
    named, tried, objects = {(_PG_CLASS, table)}, set[str](), list[Object]()
    while not objects or words_of(text) - tried:
        tried |= words_of(text)
        found = transaction.records(sql_file(__package__, "named"), sorted(tried))
        named |= {(record["class"], record["oid"]) for record in found}
        with transaction.scoped(QUALIFY_NAMES):
            records = transaction.records(sql_file(__package__, "needed"), *map(list, zip(*named, strict=True)))
        objects = [Object(**record) for record in records]
        text = " ".join(one.statement for one in objects if one.kind == "function")
    with transaction.scoped(QUALIFY_NAMES):
        oids = [one.oid for one in objects if one.kind == "table"]
        tables = [Table(**record) for record in transaction.records(sql_file(__package__, "tables"), oids)]
    for hidden in (one for one in tables if one.is_hidden):
        raise Refusal(
            "rows-hidden",
            f"A policy hides rows of {hidden.name} from this login, and an index of the rest would flatter.",
            "Log in as the table's owner or a role with BYPASSRLS, and search as the application with "
            "`set={'role': NAME}`.",
        )
    is_guarded = any(one.has_policies for one in tables)
    names = {*searchers, *(one.owner for one in objects if one.owner and is_guarded)}
    return Schema(objects, tables, read_roles(transaction, names, [o.oid for o in objects if o.kind == "policy"]))


def read_roles(transaction: Transaction, names: Collection[str], policies: Sequence[int] = ()) -> list[Role]:
    with transaction.scoped(QUALIFY_NAMES):
        records = transaction.records(sql_file(__package__, "roles"), sorted(names), list(policies))
    return [Role(**record) for record in records]
