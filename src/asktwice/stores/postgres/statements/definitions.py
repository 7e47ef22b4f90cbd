"""What the names in a statement stand for, under the role and the search path now in force."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from asktwice.stores.postgres.catalog.indexes import QUALIFY_NAMES
from asktwice.stores.postgres.connection.transaction import Transaction, sql_file
from asktwice.stores.postgres.statements import grammar
from asktwice.stores.postgres.statements.grammar import Node

_DEFINITIONS = "SELECT pg_get_functiondef(oid::oid) AS text FROM unnest($1::int8[]) AS oid"
# Dynamic SQL may name anything, so every word of a function is tried as a name.
_NAMED = """
    SELECT pg_catalog.pg_get_functiondef(oid) AS text FROM pg_catalog.pg_proc
    WHERE proname = ANY ($1::name[]) AND prokind = 'f' AND pronamespace <> 'pg_catalog'::regnamespace
      AND prolang NOT IN (SELECT oid FROM pg_catalog.pg_language WHERE lanname IN ('c', 'internal'))
    UNION ALL
    SELECT pg_catalog.pg_get_viewdef(oid) FROM pg_catalog.pg_class WHERE relname = ANY ($1::name[]) AND relkind = 'v'"""


@dataclass(frozen=True)
class Relation:
    """A row of sql/relation.sql."""

    oid: int
    columns: Sequence[str]
    view: str | None  # its SELECT
    is_foreign: bool
    row_security: bool
    keys: Sequence[tuple[str, ...]]


@dataclass(frozen=True)
class Function:
    """A row of sql/functions.sql."""

    oid: int
    name: str  # as ALTER FUNCTION takes it
    language: str
    is_volatile: bool
    is_immutable: bool
    is_strict: bool
    changes_rows: bool  # an aggregate, or one that returns a set
    is_aggregate: bool
    fewest_arguments: int
    most_arguments: int
    runs_as: str | None  # the owner, under SECURITY DEFINER
    settings: Sequence[str]  # its SET clauses, as name=value
    columns: Sequence[str]  # of what it returns; none for a single value
    definition: str = ""  # CREATE FUNCTION, if it is in SQL or PL/pgSQL


class Definitions:
    def __init__(self, transaction: Transaction) -> None:
        self.transaction = transaction

    def relation(self, named: Node) -> Relation | None:
        records = self.transaction.records
        for record in records(sql_file(__package__, "relation"), named.get("schemaname"), named["relname"]):
            keys = records(sql_file("asktwice.stores.postgres.catalog", "keys"), record["oid"])
            return Relation(**record, keys=[tuple(key["columns"]) for key in keys])
        return None

    def functions(self, name: Sequence[str], arguments: int) -> list[Function]:
        """All that a call could mean."""
        schema = name[-2] if len(name) > 1 else None
        found = self.transaction.records(sql_file(__package__, "functions"), schema, name[-1])
        found = [one for one in found if one["fewest_arguments"] <= arguments <= one["most_arguments"]]
        if readable := [one for one in found if one["language"] in ("sql", "plpgsql") and not one["is_aggregate"]]:
            with self.transaction.scoped(QUALIFY_NAMES):
                texts = self.transaction.records(_DEFINITIONS, [one["oid"] for one in readable])
            for one, record in zip(readable, texts, strict=True):
                one["definition"] = record["text"]
        return [Function(**one) for one in found]

    def called(self, tree: object) -> Iterator[tuple[Node, Function]]:
        for call in grammar.find(tree, "FuncCall"):
            for function in self.functions(grammar.names(call["funcname"]), len(call.get("args", ()))):
                yield call, function

    def all_text(self, sql: str) -> str:
        """With the text of every view and function that it may reach."""
        texts, tried = [sql], set[str]()
        while words := words_of(" ".join(texts)) - tried:
            tried |= words
            texts += [record["text"] for record in self.transaction.records(_NAMED, sorted(words))]
        return "\n".join(texts)


def words_of(sql: str) -> set[str]:
    return {
        *re.findall(r"\w+", sql.lower()),
        *(name.replace('""', '"') for name in re.findall(r'"((?:[^"]|"")+)"', sql)),
    }
