"""What an inverted-file index would find if its lists were trained today."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asktwice.model.metric import Metric

_ROWS_A_LIST, _FEWEST_ROWS_A_LIST = 50, 10
_FEWEST_ROWS, _MOST_ROWS = 5_000, 15_000
_ROUNDS = 8


def rows_to_train(lists: int) -> int | None:
    """None if the experiment would be too large to be a side matter."""
    if lists * _FEWEST_ROWS_A_LIST > _MOST_ROWS:
        return None
    return min(max(lists * _ROWS_A_LIST, _FEWEST_ROWS), _MOST_ROWS)


def recall_if_retrained(
    sample: NDArray[Any],
    lists: int,
    queries: NDArray[Any],
    neighbours: Sequence[Sequence[NDArray[Any]]],
    metric: Metric,
    probes: int,
    share_read: float,
) -> tuple[float, int]:
    """The recall of k-means lists, and how many they probe: `probes`, or more while they read under `share_read`."""
    origin = sample.mean(axis=0, dtype=np.float64)

    def placed(vectors: NDArray[Any]) -> NDArray[np.float32]:
        wide = vectors.astype(np.float64)
        if metric is Metric.L2:
            return np.asarray(wide - origin, np.float32)
        return np.asarray(wide / np.linalg.norm(wide, axis=1, keepdims=True).clip(1e-300), np.float32)

    def away(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.asarray((centres**2).sum(axis=1) - 2 * vectors @ centres.T)

    rows = placed(sample)
    centres = rows[:lists].copy()  # the sample is in random order
    for _ in range(_ROUNDS):
        member = away(rows).argmin(axis=1)
        for centre in np.unique(member):
            centres[centre] = rows[member == centre].mean(axis=0)
        if metric is not Metric.L2:
            centres = placed(centres)
    shares = np.bincount(away(rows).argmin(axis=1), minlength=len(centres)) / len(rows)
    order = away(placed(queries)).argsort(axis=1)
    probes = max(probes, int(np.count_nonzero(shares[order].mean(axis=0).cumsum() <= share_read)))
    found = [
        np.isin(away(placed(np.stack(true))).argmin(axis=1), probed[:probes]).mean()
        for true, probed in zip(neighbours, order, strict=True)
        if true
    ]
    return float(np.mean(found)), probes
