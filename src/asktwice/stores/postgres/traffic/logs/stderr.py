"""The entries of a log in the stderr format.

The server writes a tab after each newline within a message, so no value can start a line of its own. The first
level on a line is the line's, whatever its message holds.
"""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import chain
from typing import TextIO

from asktwice.stores.postgres.traffic.logs.prefix import FIELDS, LEVELS, layout_of
from asktwice.stores.postgres.traffic.logs.records import Record

_LEVEL = re.compile(f"({LEVELS}|DETAIL|CONTEXT|STATEMENT|HINT|QUERY|LOCATION|BACKTRACE):  ")
# After a quote, the line is wrapped in some other format, and its text is escaped.
STDERR_START = re.compile(rf'^(?!\t)[^"\n]{{0,500}}?(?:{LEVELS}):  ', re.MULTILINE)
_NEXT_LINE = re.compile(r"\n(?!\t)")
_SQLSTATE = re.compile(r"[0-9A-Z]{5}: ")  # written under log_error_verbosity = verbose
# Other processes may stop their prefix at %q, so only a session's lines show all of it.
_OF_A_SESSION = re.compile(r"(?:ERROR|FATAL|WARNING):|LOG:  (?:00000: )?(?:statement|duration|execute|\w*connection)")
# Other programs write to the same stream, so a stray line counts only if it reads like part of a statement.
_OF_SQL = re.compile(r"\b(?:select|from|where|order|limit|set|set_config)\b|\$\d|<.>|\[-?\d[^\]]*,", re.IGNORECASE)
_GROUPS = (*FIELDS, "level")
_PARTS = {"DETAIL": "detail", "CONTEXT": "context", "STATEMENT": "statement"}
_BLOCK_CHARACTERS = 1 << 18


def read_stderr(name: str, text: TextIO, hint: str) -> Iterator[Record]:
    blocks = _blocks(text)
    opening = next(blocks, [])
    # The file may start within its first line, so that one has to fit the layout of the next.
    layout = next(filter(None, (_learn(line, hint) for line in opening[1:])), None)
    trusted_from = 2 if layout else 1
    fits = (layout or layout_of("LOG", "")).fullmatch
    record, following = None, 1
    for line in chain(opening, chain.from_iterable(blocks)):
        if line is None:
            if record and not record.detail and "$1" in record.message:
                return  # the torn line may have held its parameters
            break
        number = following
        following += 1
        if "\n" in line:
            following += line.count("\n")
            line = line.replace("\n\t", "\n")
        head, _, message = line.partition(":  ")
        if not (match := fits(head)):
            if record and head.endswith("DETAIL"):
                record.detail = message
                continue
            if not (level := _LEVEL.search(line)):
                if record and _OF_SQL.search(line):
                    record.is_cut = True
                continue
            if not re.fullmatch(LEVELS, level[1]):
                if record and level[1] in _PARTS:
                    setattr(record, _PARTS[level[1]], line[level.end() :])
                continue
            head, message = line[: level.end(1)], line[level.end() :]
            if not (match := fits(head)) and number >= trusted_from and (layout := _learn(line, hint)):
                fits = layout.fullmatch
                match = fits(head)
        if record:
            yield record
        if not match:
            record = None
            continue
        if message[5:6] == ":" and _SQLSTATE.match(message):
            message = message[7:]
        at, process, session, user, database, severity = match.group(*_GROUPS)
        if at[10:11] == ".":
            at = datetime.fromtimestamp(float(at), UTC).isoformat(" ", "milliseconds")[:23]
        record = Record(name, number, at, process or session, session, user, database, severity, message)
    if record:
        yield record


def _learn(line: str | None, hint: str) -> re.Pattern[str] | None:
    if line and (level := _LEVEL.search(line.partition("\n")[0])) and _OF_A_SESSION.match(line, level.start()):
        return layout_of(line[: level.end(1)], hint)
    return None


def _blocks(text: TextIO) -> Iterator[list[str | None]]:
    """Lines, each with those that continue it. None stands for a last one that is torn."""
    rest = text.readline()
    windows = rest.endswith("\r\n")
    while block := text.read(max(_BLOCK_CHARACTERS, len(rest))):
        whole = (rest + block).replace("\r\n", "\n") if windows else rest + block
        *lines, rest = _NEXT_LINE.split(whole)
        if not rest:  # what comes next may yet continue it
            rest = lines.pop() + "\n"
        yield lines
    if rest:
        yield [rest.rstrip("\r\n") if rest.endswith("\n") else None]
