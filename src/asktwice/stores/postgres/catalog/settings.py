"""Whose settings a search runs under, and where each came from."""

from collections.abc import Mapping
from difflib import SequenceMatcher, get_close_matches
from typing import Any

import psycopg

from asktwice.model.errors import ArgumentError
from asktwice.model.secrets import HIDDEN, names_a_secret
from asktwice.model.verdict import Finding
from asktwice.stores.postgres.catalog.indexes import unquote_name
from asktwice.stores.postgres.connection.failures import blame, message_of
from asktwice.stores.postgres.connection.transaction import Transaction, sql_file
from asktwice.stores.protocol import GIVEN, Scope, Setting

# Asking an access method about itself loads its library, which LOAD would need a superuser for. Until
# then its settings are unlisted, and any name or value is accepted in silence.
LOAD_LIBRARIES = """
    SELECT amname::text, pg_catalog.pg_indexam_has_property(oid, 'can_order') FROM pg_catalog.pg_am
    WHERE oid IN (SELECT amopmethod FROM pg_catalog.pg_amop WHERE amoppurpose = 'o')"""
_KNOWN = "SELECT lower(name) AS name, setting, source, boot_val, context, category FROM pg_catalog.pg_settings"
_FROM_FILES = "SELECT lower(name) AS name, setting FROM pg_catalog.pg_file_settings WHERE applied"
BUILT_IN = "built-in default"
_SOURCES = {
    "default": BUILT_IN,
    "configuration file": "server configuration",
    "command line": "server configuration",
    "database": "ALTER DATABASE",
    "global": "ALTER ROLE ALL",
    "user": "ALTER ROLE",
    "database user": "ALTER ROLE IN DATABASE",
    "client": "connection options",
    "session": "a SET left on this pooled connection",
}
_OUR_OWN_SOURCES = ("user", "database user", "client", "session")
_STEER_A_SEARCH = ("work_mem", "search_path", "max_parallel_workers_per_gather")
_COUNTING = "pg_stat_statements.track"
_ALIKE = 0.7


def _alike(one: str, other: str) -> bool:
    return SequenceMatcher(None, one, other).ratio() >= _ALIKE


class SessionSettings:
    """Applies `settings_of`, then `set`."""

    def __init__(self, transaction: Transaction, scope: Scope) -> None:
        self._transaction, self._scope = transaction, scope
        self._access_methods = {record["amname"] for record in transaction.records(LOAD_LIBRARIES)}
        self._known = self._read_known()
        if self.knows(_COUNTING) and self.current("is_superuser") == "on":  # a replay would count as the application's
            transaction.set({_COUNTING: "none"})
        self._defaults = transaction.records(sql_file(__package__, "role_settings"))
        self._sources: dict[str, str] = {}
        self._assumed: list[str] = []
        self.borrowed_from = self._find_role(scope.settings_of) if scope.settings_of else None
        if self.borrowed_from:
            self._borrow(self.borrowed_from)
        self.apply(scope.settings, "set")
        self._sources |= {name.lower(): GIVEN for name in scope.settings}
        self.role: str = transaction.value("SELECT current_user::text")

    def _read_known(self) -> dict[str, dict[str, Any]]:
        return {record["name"]: record for record in self._transaction.records(_KNOWN)}

    def apply(self, settings: Mapping[str, str], argument: str) -> None:
        for name, value in settings.items():
            self.check_name(name.lower(), argument)
            try:
                with blame(argument, "Give a value that it takes."):
                    self._transaction.set({name: value})
            except (psycopg.errors.InsufficientPrivilege, psycopg.errors.ObjectNotInPrerequisiteState,
                    psycopg.errors.CantChangeRuntimeParam, psycopg.errors.ActiveSqlTransaction) as error:  # fmt: skip
                raise ArgumentError(argument, f"{message_of(error)}. Leave {name} out.") from None

    def check_names_again(self) -> None:
        """Planning the search has loaded the operator's library, which may bring more settings."""
        self._known = self._read_known() | self._known
        for name in self._scope.settings:
            self.check_name(name.lower(), "set")

    def check_name(self, name: str, argument: str) -> None:
        if name in self._known or name in ("role", "session_authorization"):
            return
        prefix, dot, rest = name.partition(".")
        dotted = [known for known in self._known if "." in known]

        def is_a_slip_for(known: str) -> bool:
            known_prefix, _, known_rest = known.partition(".")
            if known_prefix in self._access_methods:  # a slip here would change the figure
                return _alike(prefix, known_prefix) or rest == known_rest
            return prefix == known_prefix or (_alike(prefix, known_prefix) and _alike(rest, known_rest))

        if dot and not any(map(is_a_slip_for, dotted)):
            return  # an application's own, such as app.tenant_id
        near = [known for known in dotted if known.endswith(f".{rest or name}")]
        near = near or get_close_matches(name, self._known, n=1)
        siblings = ", ".join(known for known in dotted if known.startswith(f"{prefix}."))
        remedy = f"Did you mean {near[0]}?" if near else "Check its spelling and the extension's version."
        raise ArgumentError(
            argument, f"this server has no setting {name}. {remedy}" + (f" It has {siblings}." if siblings else "")
        )

    def _find_role(self, name: str) -> str:
        for spelling in (name, unquote_name(name)):
            if self._transaction.records("SELECT FROM pg_catalog.pg_roles WHERE rolname = $1::text", spelling):
                return spelling
        raise ArgumentError("settings_of", f"there is no role {name!r}. Name the role that the application uses.")

    def steers_a_search(self, name: str) -> bool:
        known = self._known.get(name)
        if known is None:  # a language's settings may hold code, to be run when it is loaded
            return "." in name and not name.startswith(("plperl.", "pltcl.", "plv8."))
        tuning = "." in name or name in _STEER_A_SEARCH or known["category"].startswith("Query Tuning")
        return bool(tuning and known["context"] == "user")

    def _borrow(self, role: str) -> None:
        defaults, assumed = self.defaults_of(role)
        self._sources |= {name: setting.source for name, setting in defaults.items()}
        self._assumed = assumed
        with blame("settings_of", f"Correct that default of role {role}."):
            self._transaction.set({name: setting.value for name, setting in defaults.items()})

    def defaults_of(self, role: str) -> tuple[dict[str, Setting], list[str]]:
        """What sheds our own role's defaults and takes on another's; and the names whose value is only assumed."""
        values: dict[str, Setting] = {}
        ours = [
            name
            for name, known in self._known.items()
            if known["source"] in _OUR_OWN_SOURCES and self.steers_a_search(name)
        ]
        files = self._file_settings() if ours else None
        for name in ours:
            source = _SOURCES["configuration file" if name in (files or {}) else "default"]
            values[name] = Setting(name, (files or {}).get(name, self._known[name]["boot_val"]), source)
        for default in self._defaults:
            name = default["name"]
            if default["role"] in (None, role) and self.steers_a_search(name):
                source = f"ALTER ROLE {role}" if default["role"] else _SOURCES["database"]
                values[name] = Setting(name, default["value"], source)
        return values, [name for name in ours if files is None and values[name].source == _SOURCES["default"]]

    def _file_settings(self) -> dict[str, str] | None:
        try:
            with self._transaction.scoped():
                return {row["name"]: row["setting"] for row in self._transaction.records(_FROM_FILES)}
        except psycopg.errors.InsufficientPrivilege:
            return None

    def current(self, name: str) -> str | None:
        value: str | None = self._transaction.value("SELECT pg_catalog.current_setting($1::text, true)", name)
        return value

    def knows(self, name: str) -> bool:
        return name.lower() in self._known

    def in_force(self, access_method: str) -> tuple[Setting, ...]:
        """The access method's settings, and whatever the user set."""
        names = [name for name in self._known if name.startswith(f"{access_method}.")]
        names += [name.lower() for name in self._scope.settings if name.lower() not in names]
        return tuple(
            Setting(name, HIDDEN if names_a_secret(name) else self.current(name) or "", self._source(name))
            for name in names
        )

    def is_reset(self, name: str) -> bool:
        """Whether we set it to its built-in default, which the server cannot tell from a choice."""
        return self._sources.get(name) == BUILT_IN

    def _source(self, name: str) -> str:
        if name in self._sources:
            return self._sources[name]
        source = str(self._known[name]["source"])
        return _SOURCES.get(source, source)

    def findings(self, access_method: str) -> list[Finding]:
        findings = [
            Finding(
                "setting-assumed",
                f"This role's own {name} hides the server's, so the built-in default is assumed.",
                f"If the server's configuration sets it, pass that value with `set={{'{name}': VALUE}}`.",
            )
            for name in self._assumed
            if self._sources[name] != GIVEN
        ]
        if self.borrowed_from:
            return findings
        for setting in self.in_force(access_method):
            if setting.name.startswith(f"{access_method}.") and setting.source != GIVEN:
                findings += self._other_defaults(setting)
        return findings

    def by_role(self, name: str) -> dict[str | None, str]:
        """The setting's defaults. None is the database."""
        return {row["role"]: row["value"] for row in self._defaults if row["name"] == name}

    def _other_defaults(self, setting: Setting) -> list[Finding]:
        by_role = self.by_role(setting.name)
        known = self._known[setting.name]
        others = {f"role {role}": value for role, value in by_role.items() if role not in (None, self.role)}
        if known["source"] in _OUR_OWN_SOURCES:
            files = self._file_settings() or {}
            shared = by_role.get(None, files.get(setting.name, known["boot_val"]))
            others["a role with no default of its own"] = shared
        differing = [f"{who} gets {value}" for who, value in others.items() if value.lower() != setting.value]
        if not differing:
            return []
        return [
            Finding(
                "role-setting-differs",
                f"This was measured as {self.role} with {setting.name} = {setting.value}, "
                f"but {', and '.join(differing)}.",
                "Measure what the application gets with `settings_of=ROLE`.",
            )
        ]
