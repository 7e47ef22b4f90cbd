"""The copy: what it needs of the source, its making, and how it differs."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

import psycopg

from asktwice.model.errors import Refusal
from asktwice.model.verdict import Finding
from asktwice.stores.advising import Brief
from asktwice.stores.postgres.advice.copying import Copier
from asktwice.stores.postgres.advice.indexes import spelt
from asktwice.stores.postgres.advice.place import open_place
from asktwice.stores.postgres.advice.schema import read_roles, read_schema
from asktwice.stores.postgres.advice.today import Server, Today, read_server, steering
from asktwice.stores.postgres.catalog.rewrites import require_no_rewrite
from asktwice.stores.postgres.catalog.settings import SessionSettings
from asktwice.stores.postgres.connection.target import connect
from asktwice.stores.postgres.connection.transaction import Transaction, snapshot
from asktwice.stores.postgres.statements.definitions import words_of

# Of the tables' bytes: themselves, their other indexes, and a graph, whose pages may hold one vector each.
_ROOM, _SPARE_BYTES = 3.0, 128 << 20
_OF_THE_SESSION = ("lock_timeout", "statement_timeout", "idle_in_transaction_session_timeout")
_PORTABLE = {"extra_float_digits": "3", "DateStyle": "ISO", "synchronize_seqscans": "off", "row_security": "off"}


class Replica:
    """Making one reads only the source's catalog."""

    copied_rows: int
    dimensions: int | None  # if the column declares them

    def __init__(self, transaction: Transaction, brief: Brief, today: Today) -> None:
        self._brief, self._today, scope = brief, today, brief.scopes[0]
        sent = [one for own in brief.scopes if own.shape for one in own.shape.searches]
        searchers = {one.login for one in sent} | {dict(one.settings).get("role") for one in sent}
        paths = {dict(one.settings).get("search_path") for one in sent} | {scope.settings.get("search_path")}
        text = " ".join(
            filter(None, [*(own.statement for own in brief.scopes), scope.where, scope.per, brief.sql, *paths])
        )
        with transaction.scoped():
            self._steering = steering(transaction, settings := SessionSettings(transaction, scope))
        searchers |= {settings.role} if "role" in scope.settings else set()
        self.schema = read_schema(transaction, today.column.index.table_oid, text, set(filter(None, searchers)))
        # Another column's index counts only where a statement searches that too.
        words = words_of(" ".join([text, *(one.statement for one in self.schema.of_kinds("function", "view"))]))
        own = today.column.index.column_name
        self._left_out = {
            index.oid
            for index in today.column.orderings
            if index.from_pgvector and index not in today.kept and index.column_name not in words - {own}
        }
        self._family = [table for table in self.schema.tables if table.oid in {r.oid for r in today.column.relations}]
        self.source_rows = transaction.value(f"SELECT count(*) FROM {brief.index.table}") if brief.rows else 0
        self._share = min(1.0, brief.rows / max(self.source_rows, 1)) if brief.rows else 1.0
        self.bytes = sum(int(one.bytes * (self._share if one in self._family else 1)) for one in self.schema.tables)
        self.declaration: str | None = None

    def make(self, source: dict[str, Any], stack: ExitStack) -> list[Finding]:
        room, today = int(_ROOM * self.bytes) + _SPARE_BYTES, self._today
        self.place = stack.enter_context(open_place(self._brief, room, today.server, self.schema.roles))
        self.connection = stack.enter_context(connect(self.place.keywords))
        for name, value in {**self.place.build_settings, "statement_timeout": "0"}.items():
            self.connection.execute("SELECT set_config($1, $2, false)", (name, value))
        copier = Copier(self.schema, self.connection, self._brief.progress)
        copier.create()
        with snapshot(self.place.keywords) as transaction:
            if (server := read_server(transaction)) is None:
                raise Refusal(
                    "cannot-copy",
                    "pgvector could not be installed in the copy's new database on the scratch server.",
                    "The server needs its package, and a login that is a superuser, unless pgvector is trusted there.",
                )
            self._require_the_same_roles(transaction)
        self._fill(copier, source)
        self._declare_the_size()
        copier.finish(self._left_out)
        for role in (None, *(role.name for role in self.schema.roles)):
            copier.set_defaults(self._steering.get(role, {}), role)
        self.server, self.source_rows = server, self.source_rows if self._share < 1 else self.copied_rows
        differences = "; ".join(self._differences(server, copier))
        remedy = "Name a server like the source's with `scratch=`, or run `asktwice recall` after the change."
        message = f"The copy differs from the source: {differences}."
        return [Finding("copy-differs", message, remedy)] if differences else []

    def _require_the_same_roles(self, transaction: Transaction) -> None:
        """A scratch server may have its own of the same names. Every server's first role bypasses policies."""
        theirs = {role.name: role for role in read_roles(transaction, [role.name for role in self.schema.roles])}
        for role in self.schema.roles if self.schema.has_policies else ():
            if theirs[role.name] != role and role.name != self.connection.info.user:
                message = f"On the scratch server the role {role.name} has other rights, so policies would differ."
                raise Refusal("cannot-copy", message, "Give it the same, or leave `scratch=` out.")

    def _fill(self, copier: Copier, source: dict[str, Any]) -> None:
        sample = f"TABLESAMPLE BERNOULLI ({100 * self._share}) REPEATABLE ({self._brief.seed % 2**31})"
        given = {name: value for name, value in self._brief.scopes[0].settings.items() if name in _OF_THE_SESSION}
        with connect(source) as connection:
            (transaction := Transaction(connection)).begin()
            transaction.set(_PORTABLE | given)
            for table in self.schema.tables:  # locked at once, so that none is reloaded while another is read
                transaction.raw(f"SELECT FROM ONLY {table.name} LIMIT 0")
            require_no_rewrite(transaction, self._today.column.index.table_oid)
            copier.fill(connection, {table.oid: sample for table in self._family if self._share < 1})
            transaction.close()

    def _declare_the_size(self) -> None:
        """No index can be built without it, and a framework's statement cannot be given a cast."""
        column = self._today.column.index
        name, table = spelt(str(column.column_name)), column.table_name
        kind = next(one["type"] for t in self._family for one in t.columns if (t.name, one["name"]) == (table, name))
        self.dimensions = int(size[1]) if (size := re.search(r"\((\d+)\)$", kind)) else None
        if kind.endswith(("vector", "halfvec")) and not self._today.replaced and not self._today.kept:
            sizes = f"SELECT DISTINCT {column.operator_schema}.vector_dims({name}) FROM {table} WHERE {name} NOTNULL"
            with suppress(ValueError, psycopg.errors.FeatureNotSupported):  # there are several, or a view reads it
                ((found,),) = self.connection.execute(sizes.encode())
                statement = f"ALTER TABLE {table} ALTER {name} TYPE {kind}({found})"
                self.connection.execute(statement.encode())
                self.declaration, self.dimensions = statement, found
        counts = f"SELECT count(*), count({name}) FROM {table}"
        ((self.copied_rows, self.vectors),) = self.connection.execute(counts.encode())

    def _differences(self, server: Server, copier: Copier) -> Iterator[str]:
        source = self._today.server
        if (server.postgres.partition(".")[0], server.pgvector) != (source.postgres.partition(".")[0], source.pgvector):
            yield f"it runs {server}, and the source {source}"
        if server.locale != source.locale:
            yield f"its locale is {server.locale[0]}, and the source's {source.locale[0]}"
        if copier.lacking:
            yield f"it lacks {', '.join(dict.fromkeys(copier.lacking))}"
