"""CSV and its kin, as psql, numpy, pandas and spreadsheets write them."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import Any

from asktwice.files.cells import is_bits, is_number, is_vector
from asktwice.files.chunk import UNNAMED, Chunk, Role, fault, reading
from asktwice.files.columns import require_distinct
from asktwice.files.decoding import open_text
from asktwice.files.dialect import SAMPLE_LINES, Row, rows_of
from asktwice.files.objects import File
from asktwice.files.spread import numbered
from asktwice.files.text import Record, gather
from asktwice.model.errors import InputError

# So many numbers that count up from 0 are no accident.
_SURELY_COUNTED = 5


def read_csv(path: File, role: Role, column: str | None) -> Iterator[Chunk]:
    with reading(path), open_text(path) as file:
        rows = rows_of(path, file)
        sample = _without_preamble(list(islice(rows, SAMPLE_LINES)), role)
        filled = [cells for _, cells in sample if _filled(cells)]
        if not filled:
            return
        names, places, gaps = list[str](), list[int](), list[int]()
        if _is_header(path, filled, role):
            names, sample = _names(path, filled[0]), sample[1:]
        elif any(is_vector(cell) for cell in filled[0]) or _holds_bits(filled, role):
            names = [f"column{n}" for n in range(1, len(filled[0]) + 1)]
        elif role is not Role.NEIGHBOURS and _opens_with_an_index(filled):
            cause = "its first column counts 0, 1, 2, ..., so it may be an index or a dimension"
            raise InputError(f"{path}: {cause}. Give it a header, such as id,x0,x1 or x0,x1,x2.")
        body = _noting_gaps(chain(sample, rows), gaps)
        if names:
            places = _spread(names, filled[1:], role)
        records = _named(path, names, body, places, role) if names else _bare(body, role)
        for chunk in gather(path, records, UNNAMED if places or not names else None):
            yield replace(chunk, untyped=bool(names), gap=min(gaps, default=None))


def _noting_gaps(rows: Iterable[Row], gaps: list[int]) -> Iterator[Row]:
    """The same rows. `gaps` gets the line of the first empty one that has data below it."""
    empty = None
    for line, cells in rows:
        if not _filled(cells):
            empty = empty or line
        elif empty and not gaps:
            gaps.append(empty)
        yield line, cells


def _filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell.strip(" \t\x1a")]


def _is_value(cell: str) -> bool:
    return is_number(cell.replace(",", ".")) or is_vector(cell)


def _without_preamble(sample: list[Row], role: Role) -> list[Row]:
    """Drop a title, comments and blank lines from above the table."""
    words = [not any(map(_is_value, cells)) for _, cells in sample]
    data = words.index(False) if False in words else None
    above = [at for at, (_, cells) in enumerate(sample[:data]) if _filled(cells)]
    if data is None:  # all text, so a title cannot be told from a header
        above = [at for at in above if not sample[at][1][0].startswith("sep=")]
        return sample[above[0] :] if above else []
    if not above:
        return sample if role is Role.NEIGHBOURS and sample[data][1][0].strip() else sample[data:]
    width = len(_filled(sample[data][1]))
    headers = [at for at in above if len(_filled(sample[at][1])) >= min(2, width)]
    headers = [at for at in headers if not sample[at][1][0].startswith(("# ", "sep="))] or headers[-1:]
    full = [at for at in headers if len(sample[at][1]) >= len(sample[data][1])]
    if full:
        return sample[full[-1] if width == 1 else max(full, key=lambda at: len(_filled(sample[at][1]))) :]
    return sample[headers[-1] if headers and not sample[headers[-1]][1][0].startswith("#") else data :]


def _is_header(path: File, filled: list[list[str]], role: Role) -> bool:
    first = [cell.strip() for cell in filled[0]]
    if any(map(is_vector, first)):
        return False
    if not any(map(_is_value, first)):
        return True
    # pandas numbers its columns, after an unnamed index or some named columns.
    numbers = [cell for cell in first if _is_value(cell)]
    if len(numbers) < 2 or numbers != [str(n) for n in range(len(numbers))]:
        return False
    if first[0] != "0" or any("." in cell for cells in filled[1:] for cell in cells):
        return True
    if role is Role.NEIGHBOURS:  # the number of queries will show a wrong guess
        return len(first) >= _SURELY_COUNTED and filled[1:2] != filled[:1]
    raise InputError(f"{path}, line 1: 0, 1, ... could be a header or a vector. Give it a header such as x0,x1,x2.")


def _opens_with_an_index(filled: list[list[str]]) -> bool:
    """As pandas writes with header=False: whole numbers, beside others that are not."""
    counts = len(filled) >= _SURELY_COUNTED and all(cells[0] == str(row) for row, cells in enumerate(filled))
    return counts and any("." in cell for cells in filled for cell in cells[1:])


def _holds_bits(filled: list[list[str]], role: Role) -> bool:
    return role is not Role.NEIGHBOURS and all(is_bits(cells[-1]) for cells in filled)


def _names(path: File, header: list[str]) -> list[str]:
    names = [cell.strip() for cell in header]
    names[0] = names[0].removeprefix("# ")  # numpy's savetxt
    require_distinct(path, names)
    return names


def _spread(names: list[str], rows: list[list[str]], role: Role) -> list[int]:
    run, cells = numbered(names, role), rows[0] if rows else []
    if any(map(is_vector, cells)):
        return []
    place_of = {name: place for place, name in enumerate(names)}
    places = [place_of[name] for name in run]
    numeric = any(_is_value(row[place]) for row in rows for place in places if place < len(row))
    return places if numeric or role is Role.NEIGHBOURS else []


def _named(path: File, names: list[str], rows: Iterable[Row], places: list[int], role: Role) -> Iterator[Record]:
    taken = set(places)
    single = [(place, name) for place, name in enumerate(names) if name and place not in taken]
    needed = max((place + 1 for place, _ in single), default=0)
    kept = ((line, cells) for line, cells in rows if _filled(cells) and [c.strip() for c in cells] != names)
    for row, (line, cells) in enumerate(kept):
        if len(cells) < needed or _filled(cells[len(names) :]):
            cause = f"it has {len(cells):,} cells where the table has {len(names):,} columns."
            raise fault(path, row, f"{cause} Complete the row, and quote cells that hold commas.", line)
        record: dict[str, Any] = {name: cells[place] or None for place, name in single}
        if places:
            values = [cells[place] if place < len(cells) else "" for place in places]
            record[UNNAMED] = _trimmed(values) if role is Role.NEIGHBOURS else values
        yield line, sum(map(len, cells)), record


def _bare(rows: Iterable[Row], role: Role) -> Iterator[Record]:
    """Rows of numbers. Among results a blank line may be a query that got nothing, so it is kept, as None."""
    for line, cells in rows:
        values = _trimmed(cells)
        if values or role is Role.NEIGHBOURS:
            yield line, sum(map(len, cells)), {UNNAMED: values or None}


def _trimmed(cells: list[str]) -> list[str]:
    while cells and not _filled(cells[-1:]):
        cells.pop()
    return cells
