"""A base as runs of rows that can each be read alone: one for this process, or many for a cluster."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from asktwice.cluster import HERE, Workers
from asktwice.files.chunk import Chunk, Part, Role, ambiguous_gap
from asktwice.files.columns import CELLS_LOOKED_AT, vector_column, vectors_of
from asktwice.files.formats import SEEKING, read_chunks, reader_of
from asktwice.files.objects import File
from asktwice.files.stamps import Stamp, require_same, stamp, stamp_all
from asktwice.model.errors import InputError
from asktwice.model.progress import Progress
from asktwice.model.vectors import Block, Ids, Vectors

_HEAD = Part(0, CELLS_LOOKED_AT)


class Position(NamedTuple):
    """Where a row is: which file of the set, which row of that file, and which row of the set."""

    file: int = 0
    row: int = 0
    number: int = 0


START = Position()


@dataclass(frozen=True)
class Shard:
    """The rows from `start` to the end of `files`, or to row `stop` of the only one."""

    files: Sequence[File]
    column: str | None
    start: Position = START
    stop: int | None = None
    seen: Stamp | None = None  # what the client saw, if this is for a worker
    has_ids: bool = False  # so that nothing hangs on a row's number

    def check(self) -> None:
        if self.seen:
            require_same(self.files[0], partial(stamp, self.files[0]), self.seen)

    def columns(self, only: str) -> Iterator[tuple[Position, Chunk]]:
        """Chunks with that column, and without the others where the format can leave them unread."""
        self.check()
        number = self.start.number
        for index, path, part in self._parts():
            for chunk in read_chunks([path], Role.BASE, self.column, replace(part, only=(only,))):
                yield Position(index, chunk.first, number), chunk
                number += chunk.rows

    def vectors(
        self, width: int | None, *, others: bool = False, only: Sequence[str] = ()
    ) -> Iterator[tuple[Position, Vectors, Chunk]]:
        """Checked vectors, as wide as the set's first, each with a chunk of all the `others`, or `only` some."""
        self.check()
        number = self.start.number
        for index, path, part in self._parts():
            # A file's first rows say which column it is, wherever the reading starts.
            name = None
            if reader_of(path, Role.BASE) in SEEKING:
                if (head := head_of(path, self.column)) is None:
                    continue
                name = name_in(head, self.column)
                part = part if others else replace(part, only=(name, *only))
            for chunk in read_chunks([path], Role.BASE, self.column, part if name else replace(part, start=0)):
                name = name or name_in(chunk, self.column)
                if chunk.gap and not self.has_ids:
                    raise ambiguous_gap(path, chunk.gap)
                if (chunk := chunk.since(part.start)).rows:
                    vectors = vectors_of(chunk, name, width)
                    rest = {n: cells for n, cells in chunk.columns.items() if (others or n in only) and n != name}
                    yield Position(index, chunk.first, number), vectors, replace(chunk, columns=rest)
                    number, width = number + chunk.rows, vectors.shape[1]

    def blocks(
        self,
        width: int | None = None,
        groups: Callable[[Chunk], Ids] | None = None,
        payloads: Callable[[Chunk], Sequence[Mapping[str, Any]]] | None = None,
        columns: Sequence[str] = (),
    ) -> Iterator[tuple[Position, Block]]:
        """`groups` and `payloads` are given chunks of the `columns`."""
        for at, vectors, chunk in self.vectors(width, only=columns):
            numbers = np.arange(at.number, at.number + chunk.rows, dtype=np.int64)
            yield (
                at,
                Block(numbers, vectors, groups(chunk) if groups else None, None, payloads(chunk) if payloads else ()),
            )

    def _parts(self) -> Iterator[tuple[int, File, Part]]:
        for offset, path in enumerate(self.files):
            yield self.start.file + offset, path, Part(0 if offset else self.start.row, self.stop)


@dataclass(frozen=True)
class Opening:
    """What a set's first rows say of it."""

    path: File
    columns: tuple[str, ...]
    kind: Vectors  # no rows, but their width and type


class FileSet:
    def __init__(
        self, files: Sequence[File], column: str | None, workers: Workers = HERE, has_ids: bool = False
    ) -> None:
        self.files, self.column, self.workers, self.has_ids = files, column, workers, has_ids
        self.stamps = stamp_all(files)
        self._edges: dict[int, Sequence[int]] = {}

    @cached_property
    def opening(self) -> Opening | None:
        """None if there are no rows."""
        for index in range(len(self.files)):
            (found,) = self.workers.map(_opening, None, [self._whole(index)], Progress())
            if found:
                return found
        return None

    def shards(self, start: Position = START) -> list[Shard]:
        """The rows from `start` on, in order."""
        if not self.workers.remote:
            return [Shard(self.files[start.file :], self.column, start, has_ids=self.has_ids)]
        rest = range(start.file, len(self.files))
        if unknown := [index for index in rest if index not in self._edges]:
            found = self.workers.map(_edges, None, map(self._whole, unknown), Progress())
            self._edges.update(zip(unknown, found, strict=True))
        rows = sum(self._edges[index][-1] for index in rest)
        step = self.workers.shard_rows(rows, sum(self.stamps[index].size for index in rest))
        shards, number = [], start.number
        for index in rest:
            edges, row = self._edges[index], start.row if index == start.file else 0
            while row < edges[-1]:
                stop = edges[min(bisect_left(edges, row + step), len(edges) - 1)]
                shards.append(replace(self._whole(index), start=Position(index, row, number), stop=stop))
                row, number = stop, number + stop - row
        return shards

    def require_unchanged(self) -> None:
        """Since the stamps were taken, or else the rows that were read may be of two editions."""
        for path, before, now in zip(self.files, self.stamps, stamp_all(self.files), strict=True):
            if before != now:
                raise InputError(f"{path} changed while it was being read. Run this again once it is complete.")

    def _whole(self, index: int) -> Shard:
        if not self.workers.remote:
            return Shard([self.files[index]], self.column)
        return Shard([self.files[index].absolute()], self.column, seen=self.stamps[index], has_ids=self.has_ids)


def head_of(path: File, column: str | None) -> Chunk | None:
    return next(read_chunks([path], Role.BASE, column, _HEAD), None)


def name_in(head: Chunk, column: str | None) -> str:
    if (name := vector_column(head, Role.BASE, column)) is None:
        raise InputError(
            f"{head.path} has no vectors in its columns ({', '.join(map(repr, head.columns))}). "
            "Write each as [1,2,3], or name their column with `column=`."
        )
    return name


def _opening(_: None, file: Shard, progress: Progress) -> Opening | None:
    file.check()
    if (head := head_of(file.files[0], file.column)) is None:
        return None
    return Opening(head.path, tuple(head.columns), vectors_of(head, name_in(head, file.column), None)[:0].copy())


def _edges(_: None, file: Shard, progress: Progress) -> Sequence[int]:
    """The rows at which a file can be cut, ending with its length. One that cannot seek is counted."""
    file.check()
    rows = 0
    if reader_of(path := file.files[0], Role.BASE) in SEEKING:
        return head.edges if (head := head_of(path, file.column)) else [0]
    for chunk in read_chunks([path], Role.BASE, file.column):
        rows += chunk.rows
        progress.advance(0)
    return [0, rows]
