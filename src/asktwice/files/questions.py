"""Questions as text: one on each line, or a column of a table."""

from pathlib import Path
from typing import Any

from asktwice.files.chunk import Role, excerpt, reading
from asktwice.files.columns import as_list, named
from asktwice.files.decoding import open_text
from asktwice.files.formats import locate, read_chunks
from asktwice.files.memory import InMemory
from asktwice.files.objects import File
from asktwice.files.queries import QueryTable
from asktwice.model.errors import ArgumentError, InputError

QUESTION = "question"
_USUAL_NAMES = (QUESTION, "query", "text", "questions", "queries", "query_text", "prompt", "input")


def read_questions(path: str | InMemory, column: str | None = None) -> QueryTable:
    """A .txt file has no header, unless `column` says that it is a table."""
    files = locate(path, Role.QUERIES)
    if column is None and all(isinstance(file, Path) and file.suffix.lower() in (".txt", "") for file in files):
        columns, untyped = {QUESTION: [line for file in files for line in _lines(file)]}, False
    else:
        columns, untyped = _table(path)
    name = column or named(columns, _USUAL_NAMES)
    if name not in columns:
        listed = ", ".join(map(excerpt, columns)) or "none"
        raise ArgumentError(
            "query_column",
            f"name the column of {path} that holds the questions' text (it has {listed}). "
            "Or give a .txt file with one question on each line, or leave `embed=` out if these are vectors.",
        )
    if not (texts := columns.pop(name)):
        raise InputError(f"{path} holds no questions. Give a file with at least one.")
    for row, text in enumerate(texts):
        if not (isinstance(text, str) and text.strip()):
            raise InputError(f"{path}, row {row}: its {name} is {excerpt(text)}. Give text, or remove the row.")
    # The text comes last, so that a statement's $2 and on are the other columns.
    return QueryTable(None, columns | {name: texts}, untyped=untyped, text_column=name)


def _lines(path: File) -> list[str]:
    with reading(path), open_text(path) as file:
        lines = [text for line in file if (text := line.strip(" \t\r\n\x1a\ufeff"))]
    if any("\0" in line for line in lines):
        raise InputError(f"{path} is not text. Save the questions as UTF-8, one on each line.")
    return lines


def _table(path: str | InMemory) -> tuple[dict[str, list[Any]], bool]:
    columns: dict[str, list[Any]] = {}
    rows, untyped = 0, False
    for chunk in read_chunks(locate(path, Role.QUERIES), Role.QUERIES):
        for name, cells in chunk.columns.items():
            if name != chunk.main:
                columns.setdefault(name, [None] * rows).extend(as_list(cells))
        rows, untyped = rows + chunk.rows, chunk.untyped
        for cells in columns.values():
            cells.extend([None] * (rows - len(cells)))
    return columns, untyped
