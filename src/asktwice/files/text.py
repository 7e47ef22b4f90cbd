"""Text in the encodings that people save, and JSON lines."""

import codecs
import io
import json
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from asktwice.files.chunk import CHUNK_CHARACTERS, UNNAMED, Chunk, Role, fault, reading
from asktwice.files.objects import File

# A row's line in the file, its length in characters, and its cells by name.
Record = tuple[int, int, dict[str, Any]]


def _as_windows_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error("asktwice-cp1252", _as_windows_text)


def open_text(path: File) -> TextIO:
    """UTF-8 or UTF-16. Bytes that are not UTF-8 are Windows-1252, as Excel writes."""
    with path.open("rb") as file:
        wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    if wide:
        return io.TextIOWrapper(path.open("rb"), "utf-16", newline="")
    return io.TextIOWrapper(path.open("rb"), "utf-8-sig", "asktwice-cp1252", newline="")


def gather(path: File, records: Iterable[Record], main: str | None = None) -> Iterator[Chunk]:
    """Rows as chunks of columns. A row that lacks a column has None there."""
    batch: list[Record] = []
    first = characters = 0

    def chunk() -> Chunk:
        names = dict.fromkeys(name for _, _, cells in batch for name in cells)
        columns = {name: [cells.get(name) for _, _, cells in batch] for name in names}
        return Chunk(path, first, len(batch), columns, [line for line, _, _ in batch], main)

    for record in records:
        batch.append(record)
        characters += record[1]
        if characters >= CHUNK_CHARACTERS:
            yield chunk()
            batch, first, characters = [], first + len(batch), 0
    if batch:
        yield chunk()


def read_jsonl(path: File, role: Role, column: str | None) -> Iterator[Chunk]:
    """An object or a bare list on each line."""
    with reading(path, UnicodeError, RecursionError), open_text(path) as file:
        yield from gather(path, _json_lines(path, file))


def read_json(path: File, role: Role, column: str | None) -> Iterator[Chunk]:
    """One list of rows, which is read whole, or else JSON lines."""
    with reading(path, UnicodeError, RecursionError), open_text(path) as file:
        try:
            rows = json.load(file) if file.read(64).lstrip().startswith("[") and not file.seek(0) else None
        except ValueError:
            rows = None
    if isinstance(rows, list) and all(isinstance(row, list | dict) for row in rows):
        yield from gather(path, ((0, 0, _cells(row)) for row in rows))
    else:
        yield from read_jsonl(path, role, column)


def _json_lines(path: File, file: TextIO) -> Iterator[Record]:
    filled = ((number, line.lstrip("\ufeff")) for number, line in enumerate(file, 1) if line.strip("\x1a \t\r\n"))
    for row, (number, line) in enumerate(filled):
        try:
            value = json.loads(line)
        except ValueError as error:
            cause = f"it is truncated or is not JSON ({getattr(error, 'msg', error)})."
            raise fault(path, row, f"{cause} Write one whole object or list on each line.", number) from None
        yield number, len(line), _cells(value)


def _cells(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {UNNAMED: value}
