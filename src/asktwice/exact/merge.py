"""Join the results of oracles that scanned different rows."""

import numpy as np

from asktwice.model.vectors import Ranked, Truth


def merge(one: Truth, other: Truth, k: int | None = None) -> Truth:
    """What one oracle would have found in the rows of both. Lists that are not padded need their `k`."""
    nearest = _nearest(one.nearest, other.nearest, k or one.nearest.ids.shape[1])
    returned = _returned(one.returned, other.returned)
    return Truth(nearest, returned, one.rows + other.rows, one.matches + other.matches)


def _nearest(one: Ranked, other: Ranked, k: int) -> Ranked:
    ids, distances = np.hstack([one.ids, other.ids]), np.hstack([one.distances, other.distances])
    # The oracle's order: by distance, then by id. Read as unsigned, NO_ROW sorts after every id.
    order = np.lexsort((ids.view(np.uint64), distances), axis=1)[:, :k]
    norms = np.hstack([one.norms, other.norms])
    kept = np.arange(len(order))[:, None], order
    return Ranked(ids[kept], distances[kept], norms[kept])


def _returned(one: Ranked, other: Ranked) -> Ranked:
    """A returned row has a NaN distance in every part but the one that holds it."""
    absent = np.isnan(one.distances)
    return Ranked(one.ids, np.where(absent, other.distances, one.distances), np.where(absent, other.norms, one.norms))
