"""Messages write an argument as Python does, such as `max_scan='1GiB'`. Here that becomes --max-scan 1GiB."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any, TypeVar, cast

Report = TypeVar("Report")

# Only these are taken for arguments, so that an engine's or a user's own text in a message stays as it is.
ARGUMENTS = """
    accept_lower at_least base build catalog cluster column concurrency critical distances dry_run facet field header
    html id_column ids index jobs k key knob like max_scan metadata metric min_attainable note operator output per phase
    queries queries_sql query_column rate repro request row_numbers sample search set settings_of sizes source state
    statement sweep timeout traffic truth truth_statement warning where
    embed embed_header embed_model text_column no_results
    budget encoding full_every minimise rows scratch notify show_column
    ignore index_b key_b set_b embed_b embed_model_b embed_header_b text_column_b
""".split()  # noqa: SIM905
_MENTION = re.compile(rf"`({'|'.join(ARGUMENTS)})=([^`]*)`")
_PROSE = ("message", "remedy", "notes", "note", "source")

FlagsOf = Callable[[Sequence[str]], dict[str, set[str]]]
_running: list[tuple[tuple[str, ...], FlagsOf]] = []


@contextmanager
def running(arguments: Sequence[str], flags_of: FlagsOf) -> Iterator[None]:
    """`flags_of` gives each command's flags: of those that its arguments name, or else of all."""
    _running.append((tuple(arguments[:2]), cache(flags_of)))
    try:
        yield
    finally:
        _running.pop()


def _owned(flag: str, text: str) -> str:
    """Commands share code, so a message may name a flag that this one lacks. Then say which has it."""
    if not _running:
        return flag
    words, flags_of = _running[-1]
    if any(flag in flags_of(words).get(" ".join(words[:count]), ()) for count in (1, 2)):
        return flag
    owners = [command for command, flags in flags_of(()).items() if flag in flags]
    is_said = any(re.search(rf"(`|asktwice |[Rr]un |to ){command}\b", text) for command in owners)
    return flag if is_said or not owners else f"asktwice {owners[0]} {flag}"


def as_flags(text: str, is_advice: bool = True) -> str:
    """Unless `is_advice`, it records how another command was run."""

    def flag(mention: re.Match[str]) -> str:
        name, value = mention[1], re.sub(r"^\{'(.*)': (.*)\}$", r"\1=\2", mention[2]).replace("'", "")
        spelt = "-k" if name == "k" else f"--{name.replace('_', '-')}"
        spelt = _owned(spelt, text) if is_advice else spelt
        return spelt if value in ("", "True") else f"{spelt} {value}"

    return _MENTION.sub(flag, text)


def with_flags(report: Report, field_name: str = "") -> Report:
    """A copy of any results in whose prose, and only there, the arguments are flags."""
    if is_dataclass(report) and not isinstance(report, type):
        shown = (field.name for field in fields(report) if field.repr)
        return replace(report, **{name: with_flags(getattr(report, name), name) for name in shown})
    if type(report) in (list, tuple):
        return cast(Report, tuple(with_flags(item, field_name) for item in cast(Any, report)))
    is_prose = field_name in _PROSE and type(report) is str
    return cast(Report, as_flags(str(report), field_name != "note")) if is_prose else report
