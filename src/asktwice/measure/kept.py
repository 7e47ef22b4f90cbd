"""Each question's nearest rows, kept deeper than it needs, so that the rows written since can bring them up to date.

A list holds every eligible row up to its horizon, in the oracle's order: by distance, then by id. Taking out the rows
that were deleted or rewritten keeps that true, and so does adding those written rows that lie within the horizon.
So while a list has as many rows as its question needs, they are exactly those that a full scan would find.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from asktwice.model.vectors import NO_ROW, Floats, Ids, Ranked
from asktwice.stores.corpus import InDoubt

_TIMES_DEEPER, _SPARE_ROWS = 3, 16


@dataclass(frozen=True)
class Lists:
    """Each array is (spaces, questions, ...): of the full vectors, then of any reduced copy."""

    ids: Ids
    distances: Floats
    norms: Floats
    horizon_ids: Ids  # NO_ROW where the list holds every eligible row
    horizon_distances: Floats

    def take(self, questions: Sequence[int]) -> Self:
        return type(self)(*(array[:, list(questions)] for array in vars(self).values()))

    def only(self, rows: Ids) -> Self:
        return replace(self, ids=np.where(np.isin(self.ids, rows), self.ids, NO_ROW))

    @classmethod
    def joined(cls, parts: Sequence["Lists"]) -> Self:
        def padded(part: Lists) -> list[np.ndarray]:
            more = (0, 0), (0, 0), (0, max(one.ids.shape[2] for one in parts) - part.ids.shape[2])
            ranked = (np.pad(array, more, constant_values=NO_ROW) for array in (part.ids, part.distances, part.norms))
            return [*ranked, part.horizon_ids, part.horizon_distances]

        return cls(*(np.concatenate(arrays, axis=1) for arrays in zip(*map(padded, parts), strict=True)))


class Keeping:
    """Of one scan: of every row, or of those written since the `earlier` lists were made."""

    def __init__(self, earlier: Lists | None = None) -> None:
        self._earlier = earlier
        self.lists: Lists | None = None

    @staticmethod
    def depth(needed: int) -> int:
        return _TIMES_DEEPER * needed + _SPARE_ROWS

    def settle(self, scanned: Sequence[Ranked], needed: int) -> list[Ranked]:
        """The nearest `needed` of all the rows. Raises InDoubt if a list has run out. None is padded to its depth."""
        ids, distances, norms = (
            np.stack(arrays) for arrays in zip(*(vars(one).values() for one in scanned), strict=True)
        )
        depth = self.depth(needed)
        edge_ids, edges = np.full(ids.shape[:2], NO_ROW), np.full(ids.shape[:2], np.inf)
        if old := self._earlier:
            edge_ids, edges = old.horizon_ids, old.horizon_distances
            # Read as unsigned, NO_ROW comes after every id.
            is_later = ids.view(np.uint64) > edge_ids.view(np.uint64)[..., None]
            is_beyond = (distances > edges[..., None]) | ((distances == edges[..., None]) & is_later)
            ids = np.concatenate([old.ids, np.where(is_beyond, NO_ROW, ids)], axis=2)
            distances = np.where(ids == NO_ROW, np.inf, np.concatenate([old.distances, distances], axis=2))
            norms = np.where(ids == NO_ROW, 0.0, np.concatenate([old.norms, norms], axis=2))
            longest = min(depth, np.count_nonzero(ids != NO_ROW, axis=2).max() + 1)
            order = np.lexsort((ids.view(np.uint64), distances), axis=2)[..., :longest]
            ids, distances, norms = (np.take_along_axis(array, order, axis=2) for array in (ids, distances, norms))
        lengths = np.count_nonzero(ids != NO_ROW, axis=2)
        is_full = lengths == depth
        edge_ids, edges = np.where(is_full, ids[..., -1], edge_ids), np.where(is_full, distances[..., -1], edges)
        if out := np.count_nonzero(((lengths < needed) & (edge_ids != NO_ROW)).any(axis=0)):
            raise InDoubt(f"too many of the kept neighbours of {out:,} of the queries have been deleted or changed")
        self.lists = Lists(ids, distances, norms, edge_ids, edges)
        return [Ranked(*(array[at, :, :needed].copy() for array in (ids, distances, norms))) for at in range(len(ids))]
