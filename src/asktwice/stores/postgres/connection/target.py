"""From what the user typed to a connection, without ever echoing a password."""

import os
import re
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_to_dict

from asktwice.model.errors import InputError

_CONNECT_SECONDS = "10"
_OLDEST_SERVER = 12
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "/var/run/postgresql", "/run/postgresql")
_ENCODE = "Percent-encode @ / ? % and spaces in a password, or put it in PGPASSWORD or ~/.pgpass."
_AS_PSQL = "Check TARGET and the PG* variables; psql takes the same."
_REMEDIES = {
    "certificate verify failed|root certificate file": "Name its authority's file in sslrootcert or PGSSLROOTCERT.",
    "does not match host name": "Use the host's name that its certificate gives.",
    "password authentication failed|no password supplied": "Put the role's password in PGPASSWORD or ~/.pgpass.",
}


def parse_target(target: str) -> dict[str, Any]:
    """libpq keywords. As in psql, a bare word is a database, and the rest comes from PG* variables."""
    target = re.sub(r"^postgres(ql)?(\+\w+)?://", "postgresql://", target.strip(), flags=re.IGNORECASE)
    if re.fullmatch(r"[^=:@]+", target):
        return {"dbname": target}
    try:
        keywords: dict[str, Any] = conninfo_to_dict(target)
    except psycopg.Error:
        # libpq quotes the part that it could not read, which may be the password.
        raise InputError(
            "TARGET is neither a URL like postgresql://user@host:5432/db nor a libpq string like "
            f"'host=... dbname=...'. {_ENCODE}"
        ) from None
    if target.startswith("postgresql://") and _password_spilled(target, keywords):
        raise InputError(f"The URL's host, port or database cannot be told from its password. {_ENCODE}")
    return keywords


def _password_spilled(url: str, keywords: dict[str, Any]) -> bool:
    host, port, database = (str(keywords.get(name, "")) for name in ("host", "port", "dbname"))
    in_path = "@" in database and bool(re.search(r"//[^/]*:.*/.*@", url))
    mistyped = ";" in url.partition("@")[0] and ";" in str(keywords.get("user", ""))  # for the colon
    return mistyped or "@" in host[1:] or not re.fullmatch(r"[\d,]*", port) or in_path


def name_of(keywords: dict[str, Any]) -> str:
    """The server and database. Not the role, since one role may approve and another check."""
    defaults = {option.keyword.decode(): option.val.decode() for option in pq.Conninfo.get_defaults() if option.val}
    given = {name: str(value) for name, value in keywords.items() if value}
    if service := given.get("service"):
        return f"service={service} dbname={given['dbname']}" if "dbname" in given else f"service={service}"
    options = defaults | given
    host = (options.get("host") or options.get("hostaddr") or "localhost").rstrip("/")
    host = "localhost" if host.lower() in _THIS_MACHINE else host
    return f"postgresql://{host}:{options.get('port', 5432)}/{options.get('dbname') or options.get('user')}"


def connect(keywords: dict[str, Any]) -> psycopg.Connection[Any]:
    defaults = {} if "PGAPPNAME" in os.environ else {"application_name": "asktwice"}
    if "PGCONNECT_TIMEOUT" not in os.environ:
        defaults["connect_timeout"] = _CONNECT_SECONDS
    options: dict[str, Any] = {**defaults, **keywords, "client_encoding": "utf8"}
    try:
        # Nothing is prepared: a prepared statement may switch to a plan that we have not read, and does
        # not survive a pooler. RawCursor takes $1, so a % in the user's SQL is just a %.
        connection = psycopg.connect(
            **options, autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor
        )
    except psycopg.Error as error:
        cause = str(error).strip().splitlines()[0].removeprefix("connection failed: ").rstrip(".")
        remedy = next((remedy for sign, remedy in _REMEDIES.items() if re.search(sign, cause)), _AS_PSQL)
        raise InputError(f"Cannot reach Postgres: {cause}. {remedy}") from ConnectionError(cause.rpartition(":  ")[2])
    if connection.info.server_version < _OLDEST_SERVER * 10_000:
        connection.close()
        raise InputError(f"The server is too old. asktwice needs Postgres {_OLDEST_SERVER} or later.")
    return connection
