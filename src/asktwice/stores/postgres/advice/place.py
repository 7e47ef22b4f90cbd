"""A database of our own for the copy: on a private server, or on the server that `scratch` names."""

import hashlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg

from asktwice.model.errors import ArgumentError, Refusal
from asktwice.model.sizes import format_size
from asktwice.stores.advising import Brief, require_room
from asktwice.stores.engines import find_engine
from asktwice.stores.postgres import ENGINE
from asktwice.stores.postgres.advice.schema import Role
from asktwice.stores.postgres.advice.today import Server
from asktwice.stores.postgres.catalog.indexes import quote_name, quote_text
from asktwice.stores.postgres.connection.failures import message_of
from asktwice.stores.postgres.connection.target import connect, name_of, parse_target
from asktwice.stores.postgres.server.installation import find_binaries
from asktwice.stores.postgres.server.private import private_server

_MARK = "asktwice advise 1"
_LEAST_MEMORY, _MOST_OF_MEMORY = 128 << 20, 0.25
_WITH_OLDER_PGVECTOR = 16  # conda-forge's has 0.7, and the planner's choice of index changed with 0.8
_MARKED = """
    SELECT 'DATABASE', datname, shobj_description(oid, 'pg_database') FROM pg_database WHERE datname = $1
    UNION ALL SELECT 'ROLE', rolname, $2 FROM pg_roles WHERE shobj_description(oid, 'pg_authid') = $2"""


@dataclass(frozen=True)
class Place:
    keywords: dict[str, Any]
    build_settings: Mapping[str, str]


@contextmanager
def open_place(brief: Brief, room: int, source: Server, roles: Sequence[Role]) -> Iterator[Place]:
    """`room` is the bytes that the copy and one candidate may take."""
    name = "asktwice_advise_" + hashlib.sha256(f"{brief.store.name} {brief.index.index}".encode()).hexdigest()[:8]
    with ExitStack() as stack:
        if brief.scratch is None:
            require_room(Path(tempfile.gettempdir()), room)
            memory = f"{max(min(room // 2, _memory_to_spare()), _LEAST_MEMORY) >> 20}MB"
            binaries = find_binaries(brief.progress, None if source.has(0, 8) else _WITH_OLDER_PGVECTOR)
            server = stack.enter_context(private_server(binaries, _for_building(memory)))
            keywords, settings = parse_target(server.target()), {"maintenance_work_mem": memory}
        else:
            keywords, settings = _scratch_server(brief), {}
        admin = stack.enter_context(connect(keywords))
        if brief.scratch is not None:
            _require_room_on(admin, room, brief)
        if not _value(admin, "SELECT pg_try_advisory_lock(hashtext($1))", name):
            message = f"Another run is using {name} on the scratch server for the same column."
            raise Refusal("scratch-in-use", message, "Wait for it to end.")
        try:
            _clear(admin, name)  # what a killed run left
            stack.callback(_clear_if_possible, keywords, name)
            _create(admin, name, source.locale, roles)
        except psycopg.errors.InsufficientPrivilege as error:
            needs = "CREATEDB" + " and CREATEROLE" * bool(roles)
            cause = f"{message_of(error)}. The copy gets a database of its own, so give a login that has {needs}."
            raise ArgumentError("scratch", cause) from None
        yield Place(keywords | {"dbname": name}, settings)


def _value(connection: psycopg.Connection[Any], statement: str, *parameters: object) -> Any:
    ((value,),) = connection.execute(statement.encode(), parameters)
    return value


def _memory_to_spare() -> int:
    return int(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * _MOST_OF_MEMORY)


def _for_building(memory: str) -> dict[str, str]:
    """A parallel build takes its memory from the server's own, since a container's /dev/shm is small."""
    quiet = {"autovacuum": "off", "wal_level": "minimal", "max_wal_senders": "0"}
    return quiet | {"shared_buffers": memory, "min_dynamic_shared_memory": memory}


def _scratch_server(brief: Brief) -> dict[str, Any]:
    if not str(brief.scratch).strip() or find_engine(str(brief.scratch), "store") is not ENGINE:
        raise ArgumentError("scratch", "a copy of Postgres needs a Postgres. Give its URL, or leave this out.")
    if name_of(keywords := parse_target(str(brief.scratch))) == brief.store.name:
        raise ArgumentError("scratch", "it is TARGET, to which nothing is written. Name another, or leave it out.")
    return keywords


def _require_room_on(admin: psycopg.Connection[Any], room: int, brief: Brief) -> None:
    """No SQL tells a server's free space, so it is known only where its folder is on this machine."""
    with suppress(psycopg.Error, OSError):
        if admin.info.host.startswith("/"):
            return require_room(Path(_value(admin, "SHOW data_directory")), room)
    return brief.progress.warn(f"The scratch server needs about {format_size(room)} free, which it does not tell.")


def _create(admin: psycopg.Connection[Any], name: str, locale: Sequence[str], roles: Sequence[Role]) -> None:
    mark, create = quote_text(f"{_MARK} {name}"), f"CREATE DATABASE {name} TEMPLATE template0 ENCODING 'UTF8'"
    try:
        admin.execute(f"{create} LC_COLLATE {quote_text(locale[0])} LC_CTYPE {quote_text(locale[1])}".encode())
    except (psycopg.errors.WrongObjectType, psycopg.errors.InvalidParameterValue):  # it has no such locale
        admin.execute(create.encode())
    admin.execute(f"COMMENT ON DATABASE {name} IS {mark}; REVOKE CONNECT ON DATABASE {name} FROM PUBLIC".encode())
    held = {role for (role,) in admin.execute("SELECT rolname::text FROM pg_roles")}
    new = {quote_name(role.name): role for role in roles if role.name not in held}
    statements = [f"CREATE ROLE {own} NOLOGIN{' BYPASSRLS' * role.bypasses}" for own, role in new.items()]
    for own, role in new.items():
        statements += [f"COMMENT ON ROLE {own} IS {mark}", f"GRANT {own} TO CURRENT_USER"]
        statements += [f"GRANT {quote_name(other)} TO {own}" for other in role.member_of if other not in held]
    admin.execute("; ".join(statements).encode())


def _clear(admin: psycopg.Connection[Any], name: str) -> None:
    mark = f"{_MARK} {name}"
    for kind, own, found in sorted(admin.execute(_MARKED, (name, mark))):
        if found != mark:
            message = f"The scratch server has a database {name} that asktwice did not create, and it is left alone."
            raise Refusal("not-ours", message, "Rename it, or use another server.")
        forcibly = " WITH (FORCE)" * (kind == "DATABASE" and admin.info.server_version >= 130_000)
        admin.execute(f"DROP {kind} {quote_name(own)}{forcibly}".encode())


def _clear_if_possible(keywords: dict[str, Any], name: str) -> None:
    """On a new connection, since an interrupt may have left the first busy. The next run clears what this cannot."""
    with suppress(psycopg.Error, ValueError), connect(keywords) as admin:
        _clear(admin, name)
