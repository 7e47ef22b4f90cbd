"""What a Postgres error means for a measurement."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from asktwice.model.errors import ArgumentError, PassingRefusal, Refusal, SnapshotLost

_RECOVERY_CONFLICTS = ("40001", "40P01", "57P04")
_TIMEOUTS = ("57014", "25P03", "25P04")
_LOCK_NOT_AVAILABLE = "55P03"
_NO_PRIVILEGE = "42501"
_READ_ONLY = "25006"
# Classes of error that belong to the server's state rather than to one statement.
_SERVER_CLASSES = ("08", "25", "40", "53", "55", "57", "58")


def message_of(error: psycopg.Error) -> str:
    text = error.diag.message_primary or str(error).strip() or type(error).__name__
    return text.splitlines()[0].rstrip(".")


def is_the_statements_fault(error: psycopg.Error) -> bool:
    state = error.sqlstate
    if state is None:
        return isinstance(error, psycopg.DataError)
    return state == _READ_ONLY or not (state == _NO_PRIVILEGE or state.startswith(_SERVER_CLASSES))


@contextmanager
def blame(argument: str, remedy: str) -> Iterator[None]:
    """Treat an error in SQL or values that the user gave as bad input."""
    try:
        yield
    except psycopg.Error as error:
        if not is_the_statements_fault(error):
            raise
        if error.sqlstate == _READ_ONLY:
            remedy = "asktwice only reads: give a SELECT that writes and locks nothing."
        raise ArgumentError(argument, f"{message_of(error)}. {remedy}") from None


@contextmanager
def refusing() -> Iterator[None]:
    """For work outside a snapshot."""
    try:
        yield
    except psycopg.Error as error:
        raise refusal_for(error, connection_lost=error.sqlstate is None) from None


def refusal_for(error: psycopg.Error, connection_lost: bool) -> Refusal:
    cause = f"Postgres said: {message_of(error)}."
    if error.sqlstate in _RECOVERY_CONFLICTS:
        return PassingRefusal(
            "recovery-conflict",
            f"The snapshot was cancelled, twice. {cause}",
            "On a standby, turn hot_standby_feedback on or raise max_standby_streaming_delay; "
            "or measure on the primary.",
        )
    if error.sqlstate == _LOCK_NOT_AVAILABLE:
        return Refusal(
            "locked",
            f"Another session holds a lock on the table. {cause}",
            "Try again when it is done, or wait longer with `set={'lock_timeout': '1min'}`.",
        )
    if error.sqlstate in _TIMEOUTS:
        setting = {"25P03": "idle_in_transaction_session_timeout", "25P04": "transaction_timeout"}
        limit = setting.get(error.sqlstate, "statement_timeout")
        return Refusal(
            "timeout",
            f"The measurement was cut short. {cause}",
            f"Allow it more time with `set={{'{limit}': '30min'}}`, or read less with `where=`.",
        )
    if connection_lost:
        return SnapshotLost(
            "connection-lost",
            f"The connection was lost before the measurement was whole. {cause}",
            "Look at the server's log and at any pooler's or proxy's timeouts, then run again.",
        )
    if error.sqlstate == _NO_PRIVILEGE:
        return Refusal("no-privilege", cause, "Grant this role USAGE on the schema and SELECT on the table.")
    if unset := re.search(r'unrecognized configuration parameter "(.+)"', cause):
        return Refusal(
            "server-error", cause, f"A policy or the query reads it: give it with `set={{'{unset[1]}': VALUE}}`."
        )
    return Refusal("server-error", cause, "Put that right, then run again.")
