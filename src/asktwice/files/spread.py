"""A vector that has a column for each value, such as x0, x1, x2."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from asktwice.files.chunk import UNNAMED, Chunk, Role
from asktwice.files.columns import CELLS_LOOKED_AT, as_list, vector_columns

_NUMBERED = re.compile(r"(\D*)(\d+)")
_OF_DISTANCES = re.compile(r"d\W?_?$|dist|score|sim", re.IGNORECASE)
# Under another name, so few numbered columns are more likely to be a statement's parameters.
_FEW = 8
_OF_VECTORS = re.compile(r"([cdefvx]|col|dim.*|emb.*|feat.*|pc|vec.*)?[\W_]*\d+", re.IGNORECASE)


def numbered(names: Sequence[str], role: Role) -> list[str]:
    """The longest run of names that count up from 0 or 1, in order."""
    runs: dict[str, list[tuple[int, str]]] = {}
    for name in names:
        if (parts := _NUMBERED.fullmatch(name)) and not (role is Role.NEIGHBOURS and _OF_DISTANCES.match(parts[1])):
            runs.setdefault(parts[1], []).append((int(parts[2]), name))
    run = max([[], *map(sorted, runs.values())], key=len)
    counts = len(run) > 1 and run[0][0] <= 1 and [n - run[0][0] for n, _ in run] == list(range(len(run)))
    return [name for _, name in run] if counts and UNNAMED not in names else []


def spread_of(head: Chunk, role: Role, column: str | None) -> list[str]:
    """`numbered`, in a format that could have held a list. A column of longer vectors comes before them."""
    run = numbered(list(head.columns), role)
    is_likely = run and (len(run) >= _FEW or _OF_VECTORS.fullmatch(run[0]) or role is Role.NEIGHBOURS)
    if not is_likely or column in head.columns:
        return []
    if not any(type(cell) in (int, float) for cell in as_list(head.columns[run[0]][:CELLS_LOOKED_AT])):
        return []
    others = [as_list(head.columns[name][:CELLS_LOOKED_AT]) for name in vector_columns(head)]
    longest = max((len(cell) for cells in others for cell in cells if isinstance(cell, list | str)), default=0)
    return run if not others or len(run) > max(longest, _FEW) else []


def joined(chunks: Iterable[Chunk], role: Role, column: str | None) -> Iterator[Chunk]:
    """With such columns as one."""
    run = None
    for chunk in chunks:
        run = spread_of(chunk, role, column) if run is None else run
        if run:
            rest = dict(chunk.columns)
            rows = zip(*(rest.pop(name, [None] * chunk.rows) for name in run), strict=True)
            chunk = replace(chunk, columns=rest | {UNNAMED: list(map(list, rows))}, main=UNNAMED)
        yield chunk
