"""Make a schema again in an empty database, fill it from one snapshot, and give it the source's settings."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import psycopg

from asktwice.model.errors import Refusal
from asktwice.model.progress import Progress
from asktwice.stores.postgres.advice.schema import Object, Schema, Table
from asktwice.stores.postgres.catalog.indexes import quote_name
from asktwice.stores.postgres.connection.failures import is_the_statements_fault, message_of

Connection = psycopg.Connection[Any]

_STORAGE = {"p": "PLAIN", "e": "EXTERNAL", "m": "MAIN", "x": "EXTENDED"}
_OWNED_AS = {"table": "TABLE", "view": "VIEW", "function": "FUNCTION"}
_BYTES_A_WRITE = 1 << 20


class Copier:
    def __init__(self, schema: Schema, copy: Connection, progress: Progress) -> None:
        self._schema, self._copy, self._progress = schema, copy, progress
        self.lacking: list[str] = []  # what the copy could not be given, and why
        self._as_text: set[str] = set()  # tables with a column of a type that the copy lacks

    def create(self) -> None:
        self._copy.execute("SET check_function_bodies = off; SET search_path = pg_catalog, pg_temp")
        early = self._make(self._schema.of_kinds("schema", "extension", "type"))
        for table in self._schema.tables:
            self._require(table.name, *self._table(table))
        for table in self._schema.tables:
            how = "ALTER TABLE {1} ATTACH PARTITION {0} {2}" if table.bound else "ALTER TABLE {0} INHERIT {1}"
            self._require(table.name, *(how.format(table.name, parent, table.bound) for parent in table.parents))
        self._note(self._make([*early, *self._schema.of_kinds("function", "view")]))

    def _table(self, table: Table) -> Iterator[str]:
        columns, storage = [], []
        for column in table.columns:
            kind, name = column["type"], column["name"]
            if not self._works(f"SELECT NULL::{kind}"):  # a search that reads it will fail, and say so
                kind = "text"
                self._as_text.add(table.name)
            collation = f" COLLATE {column['collation']}" if column["collation"] else ""
            if collation and not self._works(f"SELECT ''::text{collation}"):
                self.lacking.append(f"the collation {column['collation']}")
                collation = ""
            columns.append(f"{name} {kind}{collation}{' NOT NULL' * column['not_null']}")
            storage += [f"ALTER {name} SET STORAGE {_STORAGE[column['storage']]}"] if column["storage"] else []
        partitioned = f" PARTITION BY {table.partitioned_by}" if table.partitioned_by else ""
        yield f"CREATE TABLE {table.name} ({', '.join(columns)}){partitioned}"
        yield from [f"ALTER TABLE {table.name} {', '.join(storage)}"] * bool(storage)

    def fill(self, source: Connection, samples: Mapping[int, str]) -> None:
        """`source` is in its snapshot. `samples` has a condition for each table of which only a part is wanted."""
        self._progress.start("Copying the rows", sum(table.bytes for table in self._schema.tables))
        for table in (table for table in self._schema.tables if not table.partitioned_by):
            is_text = table.name in self._as_text or any(column["nests"] for column in table.columns)
            form, columns = "text" if is_text else "binary", ", ".join(column["name"] for column in table.columns)
            rows = f"SELECT {columns} FROM ONLY {table.name} {samples.get(table.oid, '')}"
            with (
                source.cursor().copy(f"COPY ({rows}) TO STDOUT (FORMAT {form})".encode()) as reading,
                self._copy.cursor().copy(f"COPY {table.name} FROM STDIN (FORMAT {form})".encode()) as writing,
            ):
                for chunk in _gathered(reading):
                    writing.write(chunk)
                    self._progress.advance(len(chunk))

    def finish(self, left_out: Collection[int]) -> None:
        """Without the indexes `left_out`."""
        self._progress.start("Building the tables' other indexes")
        self._copy.execute("RESET search_path")  # a function that an index calls may count on it
        self._note(self._make(o for o in self._schema.of_kinds("index", "statistics") if o.oid not in left_out))
        for policy in self._schema.of_kinds("policy"):
            self._require(f"the policy {policy.name}", policy.statement)
        # No other login may connect to this database, so only the policies need to tell roles apart.
        for schema in ("public", *(one.name for one in self._schema.of_kinds("schema"))):
            self._works(f"GRANT ALL ON SCHEMA {schema} TO PUBLIC")
            self._require(schema, f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO PUBLIC")
        for table in (table for table in self._schema.tables if table.has_policies):
            force = ", FORCE ROW LEVEL SECURITY" * table.forces_policies
            self._require(table.name, f"ALTER TABLE {table.name} ENABLE ROW LEVEL SECURITY{force}")
        for one in self._schema.of_kinds(*_OWNED_AS) if self._schema.has_policies else ():
            if one.owner:
                self._require(one.name, f"ALTER {_OWNED_AS[one.kind]} {one.name} OWNER TO {quote_name(one.owner)}")
        self._copy.execute(f"VACUUM (ANALYZE) {', '.join(table.name for table in self._schema.tables)}".encode())

    def set_defaults(self, settings: Mapping[str, str], role: str | None = None) -> None:
        whose = f"ROLE {quote_name(role)} IN DATABASE" if role else "DATABASE"
        for name, value in settings.items():
            try:
                with self._copy.transaction():
                    self._copy.execute("SELECT pg_catalog.set_config($1, $2, true)", (name, value))
                    spelt = ".".join(map(quote_name, name.split(".")))
                    self._copy.execute(f"ALTER {whose} {self._copy.info.dbname} SET {spelt} FROM CURRENT".encode())
            except psycopg.Error:
                self.lacking.append(f"the setting {name}")

    def _make(self, objects: Iterable[Object]) -> dict[Object, str]:
        """Again while any more succeed, since one may need another. Returns why each of the rest failed."""
        failures, count = dict.fromkeys(objects, ""), None
        while count != len(failures):
            count = len(failures)
            failures = {one: why for one in failures if (why := self._why_not(one.statement))}
        return failures

    def _note(self, failures: Mapping[Object, str]) -> None:
        self.lacking += [f"the {one.kind} {one.name} ({why})" for one, why in failures.items()]

    def _why_not(self, statement: str) -> str:
        try:
            self._copy.execute(statement.encode())
        except psycopg.Error as error:
            lacks = psycopg.errors.InsufficientPrivilege | psycopg.errors.UndefinedFile
            if not (is_the_statements_fault(error) or isinstance(error, lacks)):
                raise
            return message_of(error)
        return ""

    def _works(self, statement: str) -> bool:
        return not self._why_not(statement)

    def _require(self, what: str, *statements: str) -> None:
        for why in filter(None, map(self._why_not, statements)):
            remedy = "Name a server that has the same extensions with `scratch=`, and a login that may use them."
            raise Refusal("cannot-copy", f"The copy cannot have {what}: {why}.", remedy)


def _gathered(rows: Iterable[Any]) -> Iterator[bytearray]:
    chunk = bytearray()
    for row in rows:
        chunk += row
        if len(chunk) >= _BYTES_A_WRITE:
            yield chunk
            chunk = bytearray()
    yield chunk
