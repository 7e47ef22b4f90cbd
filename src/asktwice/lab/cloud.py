"""The lab's points and queries."""

import numpy as np

from asktwice.model.vectors import Floats

POINTS, QUERIES = 600, 300
_CLUSTERS = 7
_BACKGROUND = 0.3
_MARGIN = 0.03


def cloud(seed: int) -> tuple[Floats, Floats]:
    """Clusters over a thin background in the unit square, and queries drawn in the same way."""
    random = np.random.default_rng(seed)
    drawn = 3 * (POINTS + QUERIES)  # enough to drop those that fall outside
    member = random.integers(_CLUSTERS, size=drawn)
    centres, widths = random.uniform(0.15, 0.85, (_CLUSTERS, 2)), random.uniform(0.04, 0.09, (_CLUSTERS, 1))
    points = random.normal(centres[member], widths[member])
    points = np.where(random.random((drawn, 1)) < _BACKGROUND, random.random((drawn, 2)), points)
    points = points[(np.abs(points - 0.5) < 0.5 - _MARGIN).all(axis=1)].round(6)
    return points[:POINTS], points[POINTS : POINTS + QUERIES]
