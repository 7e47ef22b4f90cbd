"""An entry of a server's log, and the two formats that give its fields apart: csvlog and jsonlog."""

import csv
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any, TextIO

TIME = r"[0-9-]{10} [0-9:]{8}(?:\.[0-9]{3})?+"
_CSV_OPENING = rf"{TIME} [^,\n]*,.*,[A-Z]+\d?,[0-9A-Z]{{5}},"
JSON_START = re.compile(r'^\{\s*"timestamp": ?"', re.MULTILINE)
_JSON_KEYS = ("session_id", "user", "dbname", "error_severity", "message", "detail", "context", "statement")
# Within a quoted value every quote is doubled, so no value can imitate the lone one that opens the message.
# A first line needs none, since a log that other programs have saved again quotes only where it must.
CSV_START = re.compile(rf'^{_CSV_OPENING}"[^",\n]|\A{_CSV_OPENING}[^"]', re.MULTILINE)
_CSV_COLUMNS = 23  # later versions add theirs at the end
_LONGEST_FIELD = 2**31 - 1


@dataclass(slots=True)
class Record:
    """What the log does not say is empty."""

    file: str
    line: int
    at: str
    process: str
    session: str  # tells apart the sessions that have had one process id
    user: str
    database: str
    level: str
    message: str
    detail: str = ""
    context: str = ""
    statement: str = ""  # the one that an error is about
    is_cut: bool = False  # SQL follows it on a line that is no part of any entry


def read_csvlog(name: str, text: TextIO) -> Iterator[Record]:
    csv.field_size_limit(_LONGEST_FIELD)
    before = 0
    for first in text:
        if not CSV_START.search("\n" * bool(before) + first):
            before += 1
            continue
        rows = csv.reader((line for line in chain([first], text) if line[-1] == "\n"), strict=True)
        line = before + 1
        with suppress(csv.Error):  # a torn record: look for the start of the next
            for row in rows:
                if len(row) >= _CSV_COLUMNS:
                    at, user, database, process, _, session = row[:6]
                    yield Record(
                        name, line, at[:23], process, session, user, database,
                        level=row[11], message=row[13], detail=row[14], context=row[18], statement=row[19],
                    )  # fmt: skip
                line = before + rows.line_num + 1
        before += rows.line_num


def read_jsonlog(name: str, text: TextIO) -> Iterator[Record]:
    for number, line in enumerate(text, 1):
        try:
            get = json.loads(line).get
            texts: list[Any] = [get(key) or "" for key in _JSON_KEYS]
            record = Record(name, number, get("timestamp")[:23], str(get("pid") or ""), *texts)
        except (ValueError, AttributeError, TypeError):  # torn, or not the server's
            continue
        yield record
