"""The oracle for rows that have several vectors, such as a document's passages. A row is as near as its nearest."""

import numpy as np
from numpy.typing import NDArray

from asktwice.exact.oracle import Oracle
from asktwice.model.metric import Metric
from asktwice.model.vectors import NO_ROW, Block, Ids, Ranked, Truth, Vectors


class ByNearestPart:
    def __init__(self, queries: Vectors, k: int, metric: Metric, returned: Ids | None, groups: Ids | None) -> None:
        self._queries, self._k, self._metric, self._groups, self._rows = queries, k, metric, groups, 0
        shape = (queries.shape[0], 1)
        self._nearest = Ranked(np.full(shape, NO_ROW), np.full(shape, np.inf), np.zeros(shape))
        ids = np.empty((shape[0], 0), np.int64) if returned is None else returned
        self._returned = Ranked(ids, np.where(ids == NO_ROW, np.inf, np.nan), np.zeros(ids.shape))

    def add(self, block: Block, mask: NDArray[np.bool_] | None = None) -> None:
        if (counts := block.parts) is None or not len(counts):
            return
        self._rows += len(counts)
        owners = np.repeat(np.arange(len(counts)), counts)
        asking, places, wanted = self._parts_returned(block.ids, counts)
        # The nearest part of the k-th row comes no later than all the parts of the k largest rows.
        depth = int(np.sort(counts)[-self._k :].sum())
        oracle = Oracle(self._queries, depth, self._metric, returned=wanted, groups=self._groups)
        groups = None if block.groups is None else block.groups[owners]
        oracle.add(Block(np.arange(len(owners)), block.vectors, groups), None if mask is None else mask[..., owners])
        found = oracle.finish()
        self._merge(np.where(found.nearest.ids == NO_ROW, NO_ROW, block.ids[owners][found.nearest.ids]), found.nearest)
        listed = wanted != NO_ROW
        np.fmin.at(self._returned.distances, (asking, places), found.returned.distances[listed])
        np.fmax.at(self._returned.norms, (asking, places), found.returned.norms[listed])

    def _parts_returned(self, ids: Ids, counts: Ids) -> tuple[Ids, Ids, Ids]:
        """For each part of a returned row, its query and that row's place; and those parts, a line for each query."""
        order, returned = np.argsort(ids), self._returned.ids
        rows = order[np.searchsorted(ids, returned, sorter=order).clip(max=len(ids) - 1)]
        asking, places = np.nonzero(ids[rows] == returned)
        sizes = counts[rows := rows[asking, places]]
        within = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes, sizes)
        asking, places = np.repeat(asking, sizes), np.repeat(places, sizes)
        each = np.bincount(asking, minlength=len(returned))
        wanted = np.full((len(returned), each.max()), NO_ROW)
        wanted[np.arange(each.max()) < each[:, None]] = np.repeat((counts.cumsum() - counts)[rows], sizes) + within
        return asking, places, wanted

    def _merge(self, ids: Ids, parts: Ranked) -> None:
        """`parts` are nearest first, so a stable sort by row puts each row's nearest before its others."""
        by_row, is_later = np.argsort(ids, axis=1, kind="stable"), np.zeros(ids.shape, bool)
        np.put_along_axis(is_later, by_row[:, 1:], np.diff(np.take_along_axis(ids, by_row, axis=1)) == 0, axis=1)
        new = np.where(is_later, NO_ROW, ids), np.where(is_later, np.inf, parts.distances), parts.norms
        ids, distances, norms = map(np.hstack, zip(vars(self._nearest).values(), new, strict=True))
        kept = np.lexsort((ids, distances))[:, : self._k]
        at = np.arange(len(kept))[:, None], kept
        self._nearest = Ranked(ids[at], distances[at], norms[at])

    def finish(self, padded: bool = True) -> Truth:
        return Truth(self._nearest.padded(self._k) if padded else self._nearest, self._returned, self._rows)
