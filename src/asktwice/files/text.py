"""JSON lines and JSON, and what they share with CSV."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, TextIO

from asktwice.files.chunk import CHUNK_CHARACTERS, PANDAS_INDEX, UNNAMED, Chunk, Role, fault, reading
from asktwice.files.columns import named
from asktwice.files.decoding import open_text
from asktwice.files.objects import File
from asktwice.files.spread import joined, numbered
from asktwice.model.errors import InputError
from asktwice.model.json_keys import RepeatedKeyError, once_each

# A row's line in the file, its length in characters, and its cells by name.
Record = tuple[int, int, dict[str, Any]]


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
    with reading(path, RecursionError), open_text(path) as file:
        yield from joined(gather(path, _json_lines(path, file)), role, column)


def read_json(path: File, role: Role, column: str | None) -> Iterator[Chunk]:
    """One list of rows or one data frame, which is read whole, or else JSON lines."""
    with reading(path, RecursionError), open_text(path) as file:
        try:
            rows = _rows(json.load(file, object_pairs_hook=once_each), role) if _is_one_value(file) else None
        except json.JSONDecodeError:
            rows = None
        except RepeatedKeyError as error:
            raise InputError(f"{path}: {error}. Keep one.") from None
        except ValueError as error:
            if isinstance(error, UnicodeError):
                raise
            raise InputError(
                f"{path}: {error}. Save it with to_json(orient='records'), and any ids in a column."
            ) from None
    if rows is None:
        yield from read_jsonl(path, role, column)
    else:
        yield from joined(gather(path, ((0, 0, _cells(row)) for row in rows)), role, column)


def _is_one_value(file: TextIO) -> bool:
    """Unless its first line is whole and another follows, so that JSON lines are never held at once."""
    filled = filter(str.strip, iter(file.readline, ""))
    first, second = next(filled, "").strip(), next(filled, "")
    file.seek(0)
    return not (second and first.endswith(("}", "]")))


def _rows(document: Any, role: Role) -> list[Any] | None:
    """Of a list, or of a data frame as pandas's to_json lays it out. None for what is a single row."""
    if isinstance(document, list):
        first = document[0] if document and role in (Role.BASE, Role.QUERIES) else None
        if isinstance(first, list) and any(isinstance(cell, list) for cell in first):
            raise ValueError("its rows hold lists, but their columns have no names")
        return document if all(isinstance(row, list | dict) for row in document) else None
    if not isinstance(document, dict) or not document:
        return None
    if document.keys() == {"schema", "data"}:
        return _rows(document["data"], role)
    if {"columns", "data"} <= document.keys() <= {"columns", "index", "data"}:
        names, data = list(map(str, document["columns"])), document["data"]
        if any(len(row) != len(names) for row in data):
            raise ValueError("a row's length is not the number of columns")
        rows = [once_each(list(zip(names, row, strict=True))) for row in data]
        return _indexed(list(map(str, document.get("index", range(len(rows))))), rows)
    return _labelled_rows(document, role) if all(isinstance(inner, dict) for inner in document.values()) else None


def _labelled_rows(document: dict[str, dict[str, Any]], role: Role) -> list[dict[str, Any]]:
    """Of to_json's default layout, or of orient='index'."""
    outer, inner = list(document), list(dict.fromkeys(key for cells in document.values() for key in cells))
    by_row = _is_by_row(document, outer, inner)
    labels, names = (outer, inner) if by_row else (inner, outer)
    run, is_bare = numbered(labels, role), len(numbered(names, role)) == len(names)
    # Any other frame that is read the wrong way round then fails on its dimensions, or on its number of queries.
    if run and is_bare and len(names) in (len(run), len(labels)):
        raise ValueError("it has as many numbered rows as columns, so either could be the vectors")
    if by_row:
        return _indexed(outer, list(document.values()))
    return _indexed(inner, [{name: cells.get(label) for name, cells in document.items()} for label in inner])


def _is_by_row(document: dict[str, dict[str, Any]], outer: list[str], inner: list[str]) -> bool:
    """orient='index' and the default differ only in which keys are the columns, whose cells are of one kind."""

    def are_alike(cells: Iterable[Any]) -> bool:
        return len({isinstance(cell, list) for cell in cells if cell is not None}) <= 1

    if not all(are_alike(cells.values()) for cells in document.values()):
        return True
    if len(inner) == 1 < len(outer) and named(inner, ("embedding", "vector")):
        return True
    return all(map(str.isdecimal, outer)) and not all(map(str.isdecimal, inner))


def _indexed(labels: list[str], rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    if labels == list(map(str, range(len(rows)))):
        return rows
    if set(labels) == set(map(str, range(len(rows)))) and not named(rows[0], ("id", "query_id", "query")):
        raise ValueError("its rows are numbered from 0 but are out of order, so a row's number could mean either")
    return [row | {PANDAS_INDEX: label} for label, row in zip(labels, rows, strict=True)]


def _json_lines(path: File, file: TextIO) -> Iterator[Record]:
    filled = ((number, line.lstrip("\ufeff")) for number, line in enumerate(file, 1) if line.strip("\x1a \t\r\n"))
    decoder = json.JSONDecoder(object_pairs_hook=once_each)  # json.loads would make one for each line
    for row, (number, line) in enumerate(filled):
        try:
            value = decoder.decode(line)
        except RepeatedKeyError as error:
            raise fault(path, row, f"{error}. Keep one.", number) from None
        except ValueError as error:
            cause = f"it is truncated or is not JSON ({getattr(error, 'msg', error)})."
            raise fault(path, row, f"{cause} Write one whole object or list on each line.", number) from None
        yield number, len(line), _cells(value)


def _cells(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {UNNAMED: value}
