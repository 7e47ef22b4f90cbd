"""Lines of CSV into cells. Python's reader parses them; here is what it cannot know of vectors, and of psql."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, pairwise
from typing import TextIO

from asktwice.files.cells import is_number, is_vector
from asktwice.files.objects import File
from asktwice.model.errors import InputError

Row = tuple[int, list[str]]  # its line, and its cells

SAMPLE_LINES = 50
_LONGEST_CELL = 2**31 - 1
_ENCLOSED = re.compile(r'"[^"]*"|\[[^\]]*\]|\{[^}]*\}')
_OPENS_A_VECTOR = re.compile(r"\s*[\[{]\s*(?:(?:[-+.\d]|np\.)[^\]}]*)?")
_RUN_OF_NUMBERS = re.compile(r"\d[-+.\de]*+(?:[,;|:\t ]++[-+.]*+\d[-+.\de]*+)++")
# The rule under psql's header, and its footer.
_PSQL_TRIMMING = re.compile(r"-{3,}[-+]*|\(\d+ rows?\)")
# A line of tabs with a vector as pgvector spells it, which \copy writes by default.
_OF_COPY = re.compile(r"(?:^|\t)(?:\[[^ \]]+\]|\{[^ }]*\}(?:/\d+)?)(?:\t|\s*$)")
_ESCAPES = {"\\\\": "\\", r"\t": "\t", r"\n": "\n", r"\r": "\r", r"\b": "\b", r"\f": "\f", r"\v": "\v"}
_ESCAPE = re.compile(r"\\.?")
_QUOTED = re.compile(r'\s*"(?:[^"]|"")*"\s*')


def rows_of(path: File, file: TextIO) -> Iterator[Row]:
    csv.field_size_limit(_LONGEST_CELL)
    opening = list(islice(file, SAMPLE_LINES))
    delimiter = _delimiter(opening)
    spaced, tabs = _is_spaced(opening, delimiter), max((line.count("\t") for line in opening), default=0)
    lines = pairwise(chain(_numbered(chain(opening, file)), [(0, "")]))
    for (number, line), (_, after) in lines:
        if delimiter == "\t" and _quotes_nothing(line, after, tabs):
            cells = line.rstrip("\r\n").split("\t")
        else:
            text = chain([line], (more for (_, more), _ in lines))
            reader = csv.reader(text, delimiter=delimiter, strict=True, skipinitialspace=spaced)
            try:
                cells = next(reader)
            except csv.Error as error:
                cause = f"it is truncated or its quotes do not match ({error})"
                raise InputError(f"{path}, line {number}: {cause}. Export it again as CSV.") from None
            if reader.line_num > 1 and _swallows_rows(cells, delimiter):
                cause = f"a quote opens here, and takes in the vectors of the next {reader.line_num - 1:,} lines"
                raise InputError(f"{path}, line {number}: {cause}. Export it again as CSV, which doubles its quotes.")
        if delimiter == "\t" and "\\" in line:
            cells = _unescaped(cells, line)
        if not (len(cells) == 1 and _PSQL_TRIMMING.fullmatch(cells[0])):
            yield number, _rejoined(cells, delimiter)


def _numbered(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    """Python's writer on Windows may end a row with \\r\\r\\n, which is one line."""
    single = (line for before, line in pairwise(chain([""], lines)) if not (line == "\r\n" and before.endswith("\r")))
    return enumerate(single, 1)


def _delimiter(lines: list[str]) -> str:
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0] if lines else ""):
        return declared[1]
    if lines and all(_OF_COPY.search(line) and "\t" in line for line in lines[1:] or lines):
        return "\t"  # whose quotes may be text
    # The sample may end within a vector that numpy has wrapped over several lines.
    whole = _ENCLOSED.sub("x", "".join(lines)).partition('"[')[0]
    bare = [line for line in whole.splitlines() if line.strip() and line[0] != "#"]
    # On a tie the comma comes last, since it may be a decimal mark.
    best = max("\t;|,", key=lambda mark: sum(mark in line for line in bare))
    if sum(best in line for line in bare) * 2 >= len(bare):
        return best
    numbers = [line.split() for line in bare]
    return " " if any(len(words) > 1 and all(map(is_number, words)) for words in numbers) else ","


def _is_spaced(lines: list[str], delimiter: str) -> bool:
    """A space after every delimiter, the header's included, is layout and not part of the cells."""
    bare = _ENCLOSED.sub(" x", "".join(lines))  # some leave it out before a quote
    is_after_each = bare.count(delimiter) == bare.count(f"{delimiter} ")
    return delimiter == " " or (is_after_each and f"{delimiter} " in _ENCLOSED.sub("x", "".join(lines)))


def _quotes_nothing(line: str, after: str, tabs: int) -> bool:
    """Whether a line of tabs is a whole row, with a quote that no CSV writer would have left so."""
    if '"' not in line or any(one.count("\t") != tabs for one in (line, after) if one):
        return False
    quoting = [cell for cell in line.split("\t") if '"' in cell]
    if not all(map(_QUOTED.fullmatch, quoting)):
        return True
    # A writer that leaves the vector bare quotes only what it must.
    return bool(_OF_COPY.search(line)) and not any('""' in cell for cell in quoting)


def _unescaped(cells: list[str], line: str) -> list[str]:
    """psql's \\N is null, and it doubles a backslash that is text."""
    cells = ["" if cell == r"\N" else cell for cell in cells]
    if _OF_COPY.search(line) and all(escape in _ESCAPES for cell in cells for escape in _ESCAPE.findall(cell)):
        return [_ESCAPE.sub(lambda escape: _ESCAPES[escape[0]], cell) for cell in cells]
    return cells


def _swallows_rows(cells: list[str], delimiter: str) -> bool:
    """Whether a cell of several lines holds a row's delimiters, and as many numbers on end as the row does."""

    def longest(text: str) -> int:
        return max((len(re.findall(r"\d[-+.\de]*", run)) for run in _RUN_OF_NUMBERS.findall(text)), default=0)

    long = [cell for cell in cells if ("\n" in cell or "\r" in cell) and not is_vector(cell)]
    inside = max((longest(cell) for cell in long if cell.count(delimiter) >= len(cells) - 1), default=0)
    # The row's own run may take in a few numbers beside its vector.
    return inside > 1 and inside >= longest(delimiter.join("x" if cell in long else cell for cell in cells)) * 0.6 > 0


def _rejoined(cells: list[str], delimiter: str) -> list[str]:
    """Put back together a `[1,2,3]` that was written without quotes."""
    for start, cell in enumerate(cells):
        if ("[" in cell or "{" in cell) and _OPENS_A_VECTOR.fullmatch(cell):
            ends = (at for at in range(start, len(cells)) if "]" in cells[at] or "}" in cells[at])
            end = next(ends, len(cells) - 1) + 1
            if is_vector(whole := delimiter.join(cells[start:end])):
                return [*cells[:start], whole, *_rejoined(cells[end:], delimiter)]
    return cells
