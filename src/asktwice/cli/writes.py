"""Look before writing: no report lands on an input or a store, and no database is written to unawares."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path

from asktwice.model.errors import InputError

Place = Path | str | None


def protect(outputs: Iterable[Path | None], inputs: Iterable[Place]) -> None:
    """An input is a file, a folder or a glob. Replacing a file that is not text is refused, wherever it is."""
    named, places = [path for path in outputs if path], [_real(place) for place in inputs if place]
    if len(set(map(_real, named))) < len(named):
        raise InputError(f"{named[0]} is named for two reports. Give each a file of its own.")
    for path in named:
        real = _real(path)
        # SQLite keeps journals beside its file.
        spellings = [real, Path(re.sub(r"-(wal|shm|journal)$", "", str(real))), *real.parents]
        if any(one == place or fnmatch(str(one), str(place)) for place in places for one in spellings):
            raise InputError(f"{path} is an input of this command, or lies in one. Name another file for the report.")
        if real.is_file() and os.access(real, os.R_OK):
            with real.open("rb") as file:
                if b"\0" in (opening := file.read(4096)) and opening[:2] != b"\xff\xfe":
                    raise InputError(f"{path} holds data, not a report. Name another file, or remove it first.")


def _real(place: Path | str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(place)))  # noqa: PTH111 (Path's own raises on an unknown user)


def places_of(*targets: str | None) -> Iterator[str]:
    """The path of each embedded store or file."""
    from asktwice.stores.engines import split_target

    for scheme, _, rest in map(split_target, filter(None, targets)):
        if scheme and rest and not re.match(r"//[^/]", rest):
            yield rest.removeprefix("//")


def modules_of(*functions: str | None) -> Iterator[str]:
    """The file of each module:function."""
    for module, _, _ in (function.rpartition(":") for function in filter(None, functions)):
        yield module if module.endswith(".py") else f"{module.replace('.', '/')}.py"


def confirm_databases(command: str, *targets: str) -> None:
    """An unset variable leaves a target empty, and libpq then picks a database."""
    from asktwice.stores.engines import split_target
    from asktwice.stores.postgres.connection.target import name_of, parse_target

    for target in targets:
        if target == "reference" or split_target(target).scheme not in ("", "postgres", "postgresql"):
            continue
        keywords = parse_target(target)
        if not (keywords.get("dbname") or keywords.get("service")):
            print(f"The target names no database, so {command} will write to {name_of(keywords)}.", file=sys.stderr)
            if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
                print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
                if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                    raise InputError("Nothing was written. Name the database, as in postgresql:///scratch.")
