"""Join the SQL files into a script that installs, one that uninstalls, and an extension's files."""

import re
from importlib.resources import files

# Raise this with every change to the SQL. The one script must bring any earlier revision up to date.
REVISION = 5
EXTENSION = "asktwice"

_IN_ORDER = (
    "ownership", "schema", "catalog", "state", "rewrites", "trust", "target", "settings", "queries", "scoring",
    "search", "measure", "compare", "check", "approve", "access",
)  # fmt: skip
_SETTINGS = """\
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL standard_conforming_strings = on;
SET LOCAL client_min_messages = warning;
"""
_ONE_AT_A_TIME = "DO 'BEGIN PERFORM pg_advisory_xact_lock(hashtext(''asktwice sql'')); END';\n"
_CONTROL = f"""\
comment = 'The recall of vector indexes, and its drift, in schema recall_guard'
default_version = '{REVISION}'
relocatable = false
superuser = false
# The script makes recall_guard itself, so that it never moves into a schema that someone else made.
schema = pg_catalog
"""


def install_script() -> str:
    """One transaction, which installs or upgrades."""
    return _transaction(_render(*_IN_ORDER))


def uninstall_script() -> str:
    """Without CASCADE, so that anything which a user put in the schema or built on it stops the removal."""

    def drop(kind: str, names: list[str]) -> str:
        return f"DROP {kind} IF EXISTS {', '.join(f'recall_guard.{name}' for name in names)};\n"

    # The view and the policies need the catalog's functions; the other functions need the tables' row types.
    beneath = _names("FUNCTION", "catalog")
    return _transaction(
        _render("ownership")
        + drop("FUNCTION", [name for name in _names("FUNCTION", *_IN_ORDER) if name not in beneath])
        + "".join(drop(kind, _names(kind, *_IN_ORDER)) for kind in ("VIEW", "TABLE", "TYPE"))
        + drop("FUNCTION", beneath)
        + "DROP SCHEMA IF EXISTS recall_guard;\n"
    )


def extension_files() -> dict[str, str]:
    """By file name, for the server's `extension` folder."""
    script = f'\\echo Use "CREATE EXTENSION {EXTENSION}" to load this file. \\quit\n\n'
    script += _render(*_IN_ORDER, "extension", as_extension=True)
    steps = [f"{REVISION}", *(f"{older}--{REVISION}" for older in range(1, REVISION))]
    return {f"{EXTENSION}.control": _CONTROL} | {f"{EXTENSION}--{step}.sql": script for step in steps}


def _transaction(body: str) -> str:
    return f"BEGIN;\n{_SETTINGS}{_ONE_AT_A_TIME}\n{body}\nCOMMIT;\n"


def _read(*parts: str) -> str:
    return "\n".join((files(__package__) / "sql" / f"{part}.sql").read_text(encoding="utf-8") for part in parts)


def _names(kind: str, *parts: str) -> list[str]:
    return re.findall(rf"CREATE (?:OR REPLACE )?{kind} (?:IF NOT EXISTS )?recall_guard\.(\w+)", _read(*parts))


def _render(*parts: str, as_extension: bool = False) -> str:
    values = {
        "revision": str(REVISION),
        "as_extension": str(as_extension).lower(),
        "functions": ", ".join(_names("FUNCTION", *_IN_ORDER)),
    }
    return re.sub(r"@(\w+)@", lambda match: values[match[1]], _read(*parts))
