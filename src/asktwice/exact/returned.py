"""The rows that the subject returned, looked out for as the scan goes by."""

import numpy as np

from asktwice.model.vectors import NO_ROW, Floats, Ids, Ranked


class Returned:
    def __init__(self, ids: Ids, places: Ids) -> None:
        """Watch the lists at `places`. A query is known here by its position in `places`."""
        self._ids, self._places = ids, places
        self._distances = np.where(ids == NO_ROW, np.inf, np.nan)
        self._norms = np.where(ids == NO_ROW, 0.0, np.nan)
        watched = ids[places].ravel()
        self.watching = bool(len(watched))
        self._slots = np.argsort(watched, kind="stable")
        self._sorted = watched[self._slots]

    def find(self, ids: Ids) -> tuple[Ids, Ids, Ids]:
        """The query, the rank and the position in `ids` of each time that one of them was returned."""
        rows, found = expand(np.searchsorted(self._sorted, ids), np.searchsorted(self._sorted, ids, "right"))
        queries, ranks = np.divmod(self._slots[found], max(self._ids.shape[1], 1))
        return queries, ranks, rows

    def record(self, queries: Ids, ranks: Ids, distances: Floats, norms: Floats) -> None:
        self._distances[self._places[queries], ranks] = distances
        self._norms[self._places[queries], ranks] = norms

    def ranked(self) -> Ranked:
        return Ranked(self._ids.copy(), self._distances.copy(), self._norms.copy())


def expand(starts: Ids, stops: Ids) -> tuple[Ids, Ids]:
    """Every (i, j) with starts[i] <= j < stops[i]."""
    sizes = stops - starts
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return owners, np.arange(len(owners)) + (stops - np.cumsum(sizes))[owners]
