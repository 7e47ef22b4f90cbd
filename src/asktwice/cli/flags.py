"""Messages write an argument as Python does, such as `max_scan='1GiB'`. Here that becomes --max-scan 1GiB."""

import re
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

Report = TypeVar("Report")

# Only these are taken for arguments, so that an engine's or a user's own text in a message stays as it is.
ARGUMENTS = """
    accept_lower at_least base build catalog cluster column concurrency critical distances dry_run facet field header
    html id_column ids index jobs k key knob like max_scan metadata metric min_attainable note operator output per phase
    queries queries_sql query_column rate repro request row_numbers sample search set settings_of sizes source state
    statement sweep timeout traffic truth truth_statement warning where
    embed embed_header embed_model text_column no_results
    budget full_every minimise rows scratch notify show_column
    ignore index_b key_b set_b embed_b embed_model_b embed_header_b text_column_b
""".split()  # noqa: SIM905
_MENTION = re.compile(rf"`({'|'.join(ARGUMENTS)})=([^`]*)`")
_PROSE = ("message", "remedy", "notes", "note", "source")


def as_flags(text: str) -> str:
    def flag(mention: re.Match[str]) -> str:
        name, value = mention[1], re.sub(r"^\{'(.*)': (.*)\}$", r"\1=\2", mention[2]).replace("'", "")
        spelt = "-k" if name == "k" else f"--{name.replace('_', '-')}"
        return spelt if value in ("", "True") else f"{spelt} {value}"

    return _MENTION.sub(flag, text)


def with_flags(report: Report, is_prose: bool = False) -> Report:
    """A copy of any results in whose prose, and only there, the arguments are flags."""
    if is_dataclass(report) and not isinstance(report, type):
        shown = (field.name for field in fields(report) if field.repr)
        return replace(report, **{name: with_flags(getattr(report, name), name in _PROSE) for name in shown})
    if type(report) in (list, tuple):
        return cast(Report, tuple(with_flags(item, is_prose) for item in cast(Any, report)))
    return cast(Report, as_flags(str(report))) if is_prose and type(report) is str else report
