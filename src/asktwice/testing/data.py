"""Seeded data that is hard for an index."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from asktwice.model.errors import InputError
from asktwice.model.limits import require_memory
from asktwice.testing.asking import whole_number

TRAITS = ("clusters", "duplicates", "outliers", "elsewhere")
_ROWS_A_CLUSTER = 100
_NUMBER_BYTES = 12  # as float64, and then as float32 too
_CENTRE_SPREAD = 2.0
_COPIED, _COPIES_A_ROW = 0.1, 20
_OUTLYING, _OUTLIER_REACH = 0.02, 8.0


def hard_data(
    rows: int = 2000, dimensions: int = 32, queries: int = 300, *, traits: str | Iterable[str] = TRAITS, seed: int = 0
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """A base and queries, none of which is a row of the base. With no traits, both are unit Gaussians.

    clusters: of uneven size and width. duplicates: a tenth of the rows are exact copies, in clumps.
    outliers: one row in fifty lies far out. elsewhere: half the queries come from another distribution.
    """
    chosen = {traits} if isinstance(traits, str) else set(traits)
    if unknown := chosen - set(TRAITS):
        raise InputError(f"Unknown trait {unknown.pop()!r}. Use some of: {', '.join(TRAITS)}.")
    for name, count in (("rows", rows), ("dimensions", dimensions), ("queries", queries)):
        whole_number(name, count)
    numbers = (int(rows) + int(queries)) * int(dimensions)
    require_memory(f"{numbers:,} numbers", numbers * _NUMBER_BYTES, "Ask for fewer rows, queries or dimensions.")
    random = np.random.default_rng(seed)
    points = random.standard_normal((rows + queries, dimensions))
    if "clusters" in chosen:
        clusters = max(2, rows // _ROWS_A_CLUSTER)
        weights = 1 / np.arange(1, clusters + 1)
        member = random.choice(clusters, len(points), p=weights / weights.sum())
        points *= random.uniform(0.4, 1.2, (clusters, 1))[member]
        points += random.normal(0, _CENTRE_SPREAD, (clusters, dimensions))[member]
    base, asked, spread = points[:rows], points[rows:], points.std()
    if "outliers" in chosen:
        far = random.choice(rows, max(1, int(rows * _OUTLYING)), replace=False)
        base[far] = random.normal(0, _OUTLIER_REACH * spread, (len(far), dimensions))
    if "duplicates" in chosen:
        copies = random.choice(rows, int(rows * _COPIED), replace=False)
        base[copies] = base[random.choice(copies[: len(copies) // _COPIES_A_ROW + 1], len(copies))]
    if "elsewhere" in chosen:
        asked[::2] = random.normal(random.normal(0, spread, dimensions), spread, asked[::2].shape)
    return base.astype(np.float32), asked.astype(np.float32)
