"""The files that `traffic` names, as text: gzipped or not, and perhaps still being written."""

import glob
import gzip
import io
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from asktwice.model.encoding import declared
from asktwice.model.errors import ArgumentError
from asktwice.model.progress import Progress
from asktwice.model.verdict import Finding

_BUFFER_BYTES = 1 << 18
_NAMED_FILES = 5


def expand(source: str) -> list[Path]:
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's own raises on an unknown user)
    with _reading(path):
        matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
        found = [file for match in matches for file in (match.iterdir() if match.is_dir() else [match])]
        if source and (files := sorted(filter(Path.is_file, found))):
            return files
    raise ArgumentError("traffic", f"{source} is no regular file, and holds or matches none. Check the path.")


def skipping(paths: Sequence[Path]) -> list[Finding]:
    names = ", ".join(path.name for path in paths[:_NAMED_FILES]) + " and more" * (len(paths) > _NAMED_FILES)
    remedy = "If they hold searches, save them as UTF-8, plain or gzipped."
    return [Finding("files-skipped", f"These could not be read as logs: {names}.", remedy)] * bool(paths)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (gzip.BadGzipFile, zlib.error):
        raise ArgumentError("traffic", f"{path} is a damaged gzip file. Copy it again.") from None
    except OSError as error:
        cause = f"cannot read {path}: {error.strerror}. Check its permissions, or read a copy."
        raise ArgumentError("traffic", cause) from None


@contextmanager
def opened(path: Path, size: int | None, progress: Progress) -> Iterator[TextIO]:
    with _reading(path), path.open("rb") as file:
        raw = io.BufferedReader(_Bytes(file, size, progress), _BUFFER_BYTES)
        yield io.TextIOWrapper(raw, declared.get() or "utf-8-sig", "replace", newline="\n")


class _Bytes(io.RawIOBase):
    """A file's content up to a size, or as much as can be had of a gzip file."""

    def __init__(self, file: io.BufferedReader, size: int | None, progress: Progress) -> None:
        self._file, self._size, self._progress = file, size, progress
        self._gzip = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        start = self._file.tell()
        wanted = len(buffer) if self._gzip or self._size is None else min(len(buffer), self._size - start)
        try:
            data = (self._gzip or self._file).read1(wanted)
        except EOFError:  # it is still being compressed
            return 0
        buffer[: len(data)] = data
        self._progress.advance(self._file.tell() - start)
        return len(data)
