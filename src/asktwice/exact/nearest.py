"""Each query's k nearest rows so far."""

import threading

import numpy as np

from asktwice.exact.arrays import Positions
from asktwice.exact.compiled import kernels
from asktwice.model.vectors import NO_ROW, Floats, Ids, Ranked


class Nearest:
    """A max-heap on (distance, id) for each query. That order is total, so arrival order cannot matter."""

    def __init__(self, queries: int, k: int, within: Floats) -> None:
        self._within = within
        # Read as unsigned, NO_ROW sorts after every id.
        self._ids = np.full((queries, k), NO_ROW, np.int64).view(np.uint64)
        self._distances = np.full((queries, k), np.inf)
        self._norms = np.zeros((queries, k))
        self._lock = threading.Lock()
        self.is_empty = not np.isfinite(within).any()  # nothing is known of any edge
        self.guess: Floats | None = None  # as `within`, but whoever sets it must check it afterwards

    def edges(self, span: slice) -> Floats:
        """For some queries, a distance beyond which no row is wanted; inf until one is known."""
        with self._lock:
            within = self._within if self.guess is None else self.guess
            return np.asarray(np.fmin(self._distances[span, 0], within[span]))

    def offer(self, queries: Positions, rows: Positions, distances: Floats, ids: Ids, norms: Floats) -> None:
        """Offer pairs, whose `rows` index the `ids` and `norms` of a tile."""
        with self._lock:
            self.is_empty = False
            kernels.push(self._ids, self._distances, self._norms, queries, rows, distances, ids.view(np.uint64), norms)

    def widen(self, k: int) -> None:
        """Empty places go first, and then the rows from the farthest: that order is a heap too."""
        order = np.lexsort((self._ids, self._distances), axis=1)[:, ::-1]
        wider = Nearest(len(order), k, self._within)
        for name in ("_ids", "_distances", "_norms"):
            getattr(wider, name)[:, -order.shape[1] :] = np.take_along_axis(getattr(self, name), order, axis=1)
        self._ids, self._distances, self._norms = wider._ids, wider._distances, wider._norms

    def put(self, queries: Ids, lists: "Nearest") -> None:
        self._ids[queries], self._distances[queries], self._norms[queries] = lists._ids, lists._distances, lists._norms

    def ranked(self, places: Ids, total: int) -> Ranked:
        """The lists in order, at `places` among `total` lists that are otherwise empty."""
        shape = (total, self._ids.shape[1])
        ranked = Ranked(np.full(shape, NO_ROW, np.int64), np.full(shape, np.inf), np.zeros(shape))
        order = np.lexsort((self._ids, self._distances), axis=1)
        ranked.ids[places] = np.take_along_axis(self._ids.view(np.int64), order, axis=1)
        ranked.distances[places] = np.take_along_axis(self._distances, order, axis=1)
        ranked.norms[places] = np.take_along_axis(self._norms, order, axis=1)
        return ranked
