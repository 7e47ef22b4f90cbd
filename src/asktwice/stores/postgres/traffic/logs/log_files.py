"""Which files some paths mean, and their entries as one stream in time order."""

import heapq
import io
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import TextIO

from asktwice.files.log_format import MAGIC
from asktwice.model.errors import ArgumentError
from asktwice.model.progress import Progress
from asktwice.stores.log_files import expand, opened
from asktwice.stores.postgres.traffic.logs.records import CSV_START, JSON_START, Record, read_csvlog, read_jsonlog
from asktwice.stores.postgres.traffic.logs.stderr import STDERR_START, read_stderr

Reader = Callable[[str, TextIO], Iterator[Record]]

_OPENING_CHARACTERS = 1 << 20
_SECONDS_REMEMBERED = 10_000


@dataclass(frozen=True)
class LogFile:
    path: Path
    size: int  # when first seen, since it may be growing
    read: Reader
    start: str  # the time of its first entry, if it has a clock


@dataclass(frozen=True)
class LogFiles:
    by_format: list[list[LogFile]]  # the formats that say most come first, and each one's files are in time order
    query_logs: list[Path]
    skipped: list[Path]


def find_logs(sources: Sequence[str], prefix: str) -> LogFiles:
    formats: dict[Reader, re.Pattern[str]] = {
        read_jsonlog: JSON_START,
        read_csvlog: CSV_START,
        partial(read_stderr, hint=prefix): STDERR_START,
    }
    logs: dict[object, LogFile] = {}
    query_logs: dict[Path, None] = {}
    skipped: dict[Path, None] = {}
    for source in sources:
        recognised = False
        for path in expand(source):
            with opened(path, None, Progress()) as text:
                opening, size = text.read(_OPENING_CHARACTERS), path.stat().st_size
            if opening.startswith(MAGIC.decode()):
                query_logs[path.resolve()] = None
            elif read := next((read for read, start in formats.items() if start.search(opening)), None):
                start = next((record.at for record in read("", io.StringIO(opening, "\n"))), "")
                # A log and its compressed copy open alike.
                logs.setdefault(hash(opening) if start else path.resolve(), LogFile(path, size, read, start))
            elif opening.strip():
                skipped[path] = None
                continue
            recognised = True
        if not recognised:
            raise ArgumentError(
                "traffic",
                f"{source} holds no Postgres log. Give the server's stderr, csvlog or jsonlog output as it wrote "
                "it, in English, or a QueryLog's file. If it is not UTF-8, say so, as in `encoding='utf-16'`.",
            )
    # With no clock a file cannot be lined up with its twin in another format, so the name decides.
    timed = {_stem(log.path) for log in logs.values() if log.start}
    kept = [log for log in logs.values() if log.start or _stem(log.path) not in timed]
    kept.sort(key=lambda log: (log.start, log.path.stat().st_mtime, log.path))
    by_format = [[log for log in kept if log.read is read] for read in formats]
    return LogFiles([files for files in by_format if files], list(query_logs), list(skipped))


def read_records(by_format: Sequence[Sequence[LogFile]], progress: Progress) -> Iterator[Record]:
    progress.start("Reading the log", sum(log.size for log in chain(*by_format)))
    streams = [chain.from_iterable(_records(log, progress) for log in files) for files in by_format]
    return streams[0] if len(streams) == 1 else _once_each(streams)


def _once_each(streams: Sequence[Iterator[Record]]) -> Iterator[Record]:
    """Take each second from the first format that has it. Formats rotate apart, so names cannot pair their files."""
    ranked = (zip(repeat(rank), stream) for rank, stream in enumerate(streams))
    taken_from: dict[str, int] = {}
    for rank, record in heapq.merge(*ranked, key=lambda item: item[1].at[:19]):
        if taken_from.setdefault(record.at[:19], rank) == rank:
            yield record
        if len(taken_from) > 2 * _SECONDS_REMEMBERED:
            taken_from = dict(list(taken_from.items())[_SECONDS_REMEMBERED:])


def _records(log: LogFile, progress: Progress) -> Iterator[Record]:
    with opened(log.path, log.size, progress) as text:
        yield from log.read(log.path.name, text)


def _stem(path: Path) -> Path:
    return path.with_name(path.name.removesuffix(".gz")).with_suffix("")
