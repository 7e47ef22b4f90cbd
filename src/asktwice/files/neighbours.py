"""Lists of neighbours: an engine's results, or a ground truth."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from asktwice.files.cells import split_list, unwrapped
from asktwice.files.chunk import Chunk, Role, excerpt
from asktwice.files.columns import as_list, named
from asktwice.files.formats import expand, read_chunks
from asktwice.files.labels import PADDING, Labels, parse_label, to_labels
from asktwice.model.errors import InputError
from asktwice.model.vectors import NO_ROW, Floats

QUERY_COLUMNS = ("query_id", "qid", "query_index", "query_idx", "query", "q")
_ONE_NEIGHBOUR = ("neighbor", "neighbour", "neighbor_id", "neighbour_id", "doc_id", "result_id", "row", "id")
_ONE_DISTANCE = ("distance", "dist", "score", "similarity")
_RANKS = ("rank", "position", "place")

Key = int | str | None


@dataclass(frozen=True)
class NeighbourFile:
    """The columns of a file, converted only when asked for: a column that is not used cannot fail."""

    source: str
    chunks: list[Chunk]
    id_column: str
    keys: list[Key] | None  # what the file calls each query, if it says
    # Where a row is one neighbour, each query's rows in order. Such a file cannot list an empty result.
    groups: list[list[int]] | None = None
    blank: list[int] = field(default_factory=list)  # empty lines, which may or may not be queries

    def __len__(self) -> int:
        return len(self.groups) if self.groups is not None else sum(chunk.rows for chunk in self.chunks)

    def column(self, names: Iterable[str]) -> str | None:
        return named(self.chunks[0].columns, names)

    @property
    def distance_column(self) -> str | None:
        return self.column((*Role.DISTANCES.value, *_ONE_DISTANCE))

    def scalars(self, name: str) -> list[Any]:
        return [cell for chunk in self.chunks for cell in as_list(chunk.columns.get(name, [None] * chunk.rows))]

    def labels(self, name: str | None = None) -> Labels:
        array = self._array(name or self.id_column)
        if array is not None and array.dtype.kind in "iu":
            ids = array.astype(np.int64)  # uint64's largest wraps to -1
            if array.dtype.kind == "i" or ids.min(initial=0) >= NO_ROW:
                return np.where(np.isin(ids, [pad for pad in PADDING if pad < 2**63]), NO_ROW, ids)
        return to_labels(self._lists(name or self.id_column, _label))

    def numbers(self, name: str) -> Floats:
        """Padded with NaN."""
        array = self._array(name)
        if array is not None and array.dtype.kind in "iuf":
            return np.asarray(array, np.float64)
        lists = self._lists(name, _number)
        depth = max(map(len, lists))
        return np.array([row + [np.nan] * (depth - len(row)) for row in lists]).reshape(len(lists), depth)

    def _array(self, name: str) -> Any:
        parts = [chunk.columns.get(name) for chunk in self.chunks]
        alike = {(p.shape[1], p.dtype) if isinstance(p, np.ndarray) and p.ndim == 2 else None for p in parts}
        return np.concatenate(parts) if len(alike) == 1 and None not in alike else None  # type: ignore[arg-type]

    def _lists(self, name: str, parse: Callable[[Any], Any]) -> list[list[Any]]:
        lists = []
        for chunk in self.chunks:
            if name not in chunk.columns:
                raise chunk.fault(0, f"it has no {name!r}, as earlier rows do. Write every row the same way.")
            for offset, cell in enumerate(as_list(chunk.columns[name])):
                try:
                    lists.append([parse(item) for item in _items(cell)])
                except ValueError as error:
                    raise chunk.fault(offset, str(error)) from None
        if self.groups is None:
            return lists
        return [[item for row in rows for item in lists[row]] for rows in self.groups]


def read_neighbours(source: str, role: Role = Role.NEIGHBOURS) -> NeighbourFile:
    """A row for each query with a list of ids, or a row for each neighbour with its query and its id."""
    chunks = list(read_chunks(expand(source), role))
    if not chunks:
        raise InputError(f"{source} holds no queries. Give a file with a list of neighbours for each.")
    first = chunks[0]
    lists = [name for name, cells in first.columns.items() if any(map(_is_list, as_list(cells[:100])))]
    others = [name for name in first.columns if name not in lists]
    key = named(others, QUERY_COLUMNS)
    unclaimed = [name for name in lists if not named([name], (*Role.DISTANCES.value, *_ONE_DISTANCE))]
    ids = first.main or named(lists, (*role.value, *_ONE_NEIGHBOUR)) or (unclaimed[0] if len(unclaimed) == 1 else None)
    if ids is None and key and (single := named(others, (*_ONE_NEIGHBOUR, *role.value))):
        return _grouped(NeighbourFile(source, chunks, single, None), key)
    if (ids := ids or named(others, role.value)) is None:
        raise InputError(
            f"{source} has no column of neighbours among {', '.join(map(repr, first.columns))}. "
            "Name a column of lists 'neighbors', or give a row for each neighbour with 'query' and 'id'."
        )
    file = NeighbourFile(source, chunks, ids, None)
    if key := key or named(others, ("id",)):
        return NeighbourFile(source, chunks, ids, [to_key(cell) for cell in file.scalars(key)])
    blank = [row for row, cell in enumerate(file.scalars(ids)) if cell is None] if first.main and first.lines else []
    return NeighbourFile(source, chunks, ids, None, blank=blank)


def to_key(cell: object) -> Key:
    try:
        return parse_label(cell)
    except ValueError:
        return str(cell)


def _grouped(file: NeighbourFile, key: str) -> NeighbourFile:
    groups: dict[Key, list[int]] = {}
    for row, cell in enumerate(file.scalars(key)):
        if (query := to_key(cell)) is None:
            raise InputError(f"{file.source}, row {row}: it has no {key}. Give every row its query.")
        groups.setdefault(query, []).append(row)
    if rank := file.column(_RANKS):
        ranks = file.numbers(rank)
        for rows in groups.values():
            rows.sort(key=lambda row: ranks[row].tolist())
    return NeighbourFile(file.source, file.chunks, file.id_column, list(groups), list(groups.values()))


def _is_list(cell: Any) -> bool:
    return isinstance(cell, list) or (isinstance(cell, str) and unwrapped(cell).lstrip().startswith(("[", "{")))


def _items(cell: Any) -> list[Any]:
    if isinstance(cell, str) and _is_list(cell):
        cell = unwrapped(cell)
        with suppress(ValueError):
            if isinstance(items := json.loads(cell), list):
                return items
        return [item.strip().strip("'\"") for item in split_list(cell.strip())]
    if isinstance(cell, str) and len(words := cell.replace(",", " ").split()) > 1 and all(map(str.isdecimal, words)):
        return words
    return cell if isinstance(cell, list) else [] if cell is None else [cell]


def _label(item: Any) -> int | str | None:
    """Engines' clients give a hit as an object."""
    if isinstance(item, dict) and (name := named(item, ("id", "_id"))):
        return parse_label(item[name])
    return parse_label(item)


def _number(item: Any) -> float:
    try:
        return np.nan if item in (None, "", "null", "NULL") else float(item)
    except (TypeError, ValueError):
        raise ValueError(f"{excerpt(item)} is not a number. Write numbers as 1234.5.") from None
