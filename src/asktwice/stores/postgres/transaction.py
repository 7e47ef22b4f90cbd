"""One read-only snapshot, and the few ways in which we talk to it."""

import json
import logging
import selectors
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Any, TypeAlias

import psycopg
from psycopg import errors, pq
from psycopg.pq.abc import PGresult
from psycopg.rows import dict_row

from asktwice.stores.postgres.failures import is_the_statements_fault, message_of, refusal_for
from asktwice.stores.postgres.target import connect

LOCK_TIMEOUT = "5s"
_CANCEL_SECONDS = 5.0

# Ctrl-C in a pipeline makes psycopg log the aborted rest of it, which is no news.
logging.getLogger("psycopg").addHandler(logging.NullHandler())

Parameters: TypeAlias = Sequence[Any]
Plan: TypeAlias = dict[str, Any]


@cache
def sql_file(name: str) -> str:
    return (files(__package__) / "sql" / f"{name}.sql").read_text(encoding="utf-8")


def cells(result: PGresult) -> list[tuple[Any, ...]]:
    """A result as the server sent it: bytes, or None for NULL."""
    columns = range(result.nfields)
    return [tuple(result.get_value(row, column) for column in columns) for row in range(result.ntuples)]


def decoded(cell: bytes | None) -> str | None:
    return None if cell is None else cell.decode()


@dataclass(frozen=True)
class Outcome:
    result: PGresult | None
    error: str | None = None
    seconds: float | None = None


class Transaction:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection

    def records(self, statement: str, *parameters: Any) -> list[dict[str, Any]]:
        with self._connection.cursor(row_factory=dict_row) as cursor:
            return cursor.execute(statement, parameters, binary=True).fetchall()

    def value(self, statement: str, *parameters: Any) -> Any:
        (record,) = self.records(statement, *parameters)
        return next(iter(record.values()))

    def raw(self, statement: str, *parameters: Any, binary: bool = True) -> PGresult:
        result = self._connection.execute(statement, parameters, binary=binary).pgresult
        assert result is not None
        return result

    def set(self, settings: Mapping[str, str]) -> None:
        """Until the transaction ends, so a pooled connection goes back as it came."""
        if settings:
            self.raw(
                "SELECT pg_catalog.set_config(n, v, true) FROM unnest($1::text[], $2::text[]) AS s(n, v)",
                list(settings),
                list(settings.values()),
            )

    @contextmanager
    def scoped(self, settings: Mapping[str, str] | None = None) -> Iterator[None]:
        """Undo the settings, and recover from a failed statement, on the way out."""
        self._connection.execute("SAVEPOINT asktwice")
        try:
            self.set(settings or {})
            yield
        except Exception:
            with suppress(psycopg.Error):  # the first error is the one worth telling
                self._undo()
            raise
        self._undo()

    def _undo(self) -> None:
        self._connection.execute("ROLLBACK TO asktwice; RELEASE asktwice")

    def explain(self, statement: str, parameters: Parameters = ()) -> Plan:
        return plan_in(self.raw(explained(statement), *parameters))

    def pipeline(self, statement: str, parameter_lists: Sequence[Parameters]) -> list[PGresult]:
        """Run a statement many times in one round trip, each planned for its own parameters."""
        results: list[PGresult] = []
        with self._connection.cursor() as cursor:
            cursor.executemany(statement, parameter_lists, returning=True)
            while cursor.pgresult is not None:
                results.append(cursor.pgresult)
                if not cursor.nextset():
                    break
        return results

    def attempt(self, statement: str, parameter_lists: Sequence[Parameters], timed: bool) -> list[Outcome]:
        """Like `pipeline`, but an error that is one query's own spoils only that query."""
        if not timed:
            try:
                with self.scoped():
                    return [Outcome(result) for result in self.pipeline(statement, parameter_lists)]
            except psycopg.Error as error:
                if not is_the_statements_fault(error):
                    raise
        return [self._attempt_one(statement, parameters) for parameters in parameter_lists]

    def _attempt_one(self, statement: str, parameters: Parameters) -> Outcome:
        try:
            with self.scoped():
                started = time.perf_counter()
                result = self.raw(statement, *parameters, binary=False)
                return Outcome(result, seconds=time.perf_counter() - started)
        except psycopg.Error as error:
            if not is_the_statements_fault(error):
                raise
            return Outcome(None, message_of(error))

    def copy_out(self, select: str, batch_bytes: int) -> Iterator[list[memoryview]]:
        """The messages of a binary COPY, one for each row, in batches.

        This drives libpq directly: psycopg's own loop costs more for each row than the oracle does.
        """
        wire = self._connection.pgconn
        wire.send_query_params(f"COPY ({select}) TO STDOUT (FORMAT binary)".encode(), None)
        with selectors.DefaultSelector() as selector:
            selector.register(wire.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            while wire.flush():
                selector.select()
                wire.consume_input()
            selector.modify(wire.socket, selectors.EVENT_READ)

            def next_result() -> PGresult | None:
                while wire.is_busy():
                    selector.select()
                    wire.consume_input()
                return wire.get_result()

            result = next_result()
            batch: list[memoryview] = []
            size, read = 0, wire.get_copy_data
            while result is not None and result.status == pq.ExecStatus.COPY_OUT:
                length, message = read(1)
                if length > 0:
                    batch.append(message)
                    size += length
                    if size >= batch_bytes:
                        yield batch
                        batch, size = [], 0
                elif length == 0:
                    selector.select()
                    wire.consume_input()
                else:
                    result = next_result()
            with suppress(psycopg.OperationalError):
                while next_result() is not None:
                    pass
        if result is None:
            raise psycopg.OperationalError("the COPY ended without a result")
        if result.status != pq.ExecStatus.COMMAND_OK:
            raise errors.error_from_result(result)
        yield batch


def explained(statement: str) -> str:
    return f"EXPLAIN (FORMAT JSON, VERBOSE) {statement}"


def plan_in(result: PGresult) -> Plan:
    plan: Plan = json.loads(result.get_value(0, 0) or b"")[0]["Plan"]
    return plan


@contextmanager
def snapshot(keywords: dict[str, Any]) -> Iterator[Transaction]:
    """A transaction whose every failure is a refusal, and which leaves nothing running."""
    connection = connect(keywords)
    # A server that ends an idle session says why in a notice, and the next statement only finds it gone.
    last_words: list[tuple[str, str]] = []

    def listen(notice: errors.Diagnostic) -> None:
        if notice.severity_nonlocalized == "FATAL" and notice.sqlstate:
            last_words.append((notice.sqlstate, notice.message_primary or ""))

    connection.add_notice_handler(listen)
    try:
        connection.execute(
            f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'"
        )
        yield Transaction(connection)
    except psycopg.Error as error:
        if last_words and error.sqlstate is None:
            error = errors.lookup(last_words[0][0])(last_words[0][1])
        lost = connection.broken or error.sqlstate is None or error.sqlstate.startswith(("08", "57P"))
        raise refusal_for(error, lost) from None
    finally:
        with suppress(psycopg.Error):
            if connection.pgconn.transaction_status == pq.TransactionStatus.ACTIVE:
                connection.cancel_safe(timeout=_CANCEL_SECONDS)
            else:
                connection.execute("ROLLBACK")  # lets a pooler keep its server connection
        connection.close()
