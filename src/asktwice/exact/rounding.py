"""The error bounds of the screens, with their proof.

A screen moves each vector x to X = f·x - m, rounds that to its own precision and sums over the
coordinates in any order. The factor f is a power of two shared by the tile, or 1/|x| for both sides under
cosine and for the query under ip; the centre m is any vector (0 for a query under ip). Write Q for the
moved query, A = |Q|², B = |X|², n for the terms in a sum, u for the screen's unit roundoff, v = 2⁻⁵³, and D
for the distance *as float64 computes it*, since that, errors and all, is what must be ranked. Let

    exact = 4(n + 16)v        rate = (n + 16)(1.1u + 2v)        with nu <= 1/16.

A sum of n rounded products, in any order and fused or not, is off by at most nu/(1 - nu) <= 1.07nu times
the sum of their sizes. Rounding both factors first adds under 3u, so by Cauchy-Schwarz

    |score - Q·X| <= 1.07(n + 3)u·|Q||X| <= 0.54(n + 3)u(A + B).                                   (1)

l2      key = (fD)²/2, estimated by A/2 + B/2 - score. Besides (1), A and B are computed to (n + 2)v of
        themselves, and the key, at most A + B, to (n + 7)v. In all, less than rate·(A + B).
cosine  key = D. For unit vectors 1 - cos = |q - x|²/2, so the bound of l2 holds, with two absolute terms.
        Normalising moves each vector by (n/2 + 3)v, and so the estimate by (2n + 12)v; and D is within
        (2n + 6)v of 1 - cos. Together, less than exact.
ip      key = fD/|q|, estimated by -Q·m - score, with |Q| = 1. (1) gives 1.07(n + 3)u|X|; the key is computed
        to (n + 3)v|fx| <= (n + 3)v(|X| + |m|), and Q·m to (n + 1)v|m|. In all, less than
        rate·|X| + exact·|m|.
l1      key = fD, estimated by the sum of |Q - X|. That is off by 1.07(n + 2)u(|Q|₁ + |X|₁), and the key by
        (n + 1)v times the same. With |X|₁ <= √(nB), less than rate·(√(nA) + √(nB)).

Each total leaves over 16v of the same sizes spare, for the few float64 operations that form and compare
the bounds. Keys are products with positive constants, and rounding is monotone, so no key falls as D grows.

Underflow, even if flushed to zero, costs each operation at most t, the least normal number. In the screen
that is 2nt + t√n(|Q| + |X|) <= 3nt + t(A + B)/2, within `floor` = 8(n + 16)t and the spare rate. In D it is
the float64 floor, times the factors that turn D into a key. Nothing is claimed where a value could overflow,
or where a length that we divide by could have lost bits to underflow: such vectors survive every screen.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asktwice.exact.bounds import Bounds, bracket
from asktwice.model.metric import Metric
from asktwice.model.vectors import Floats

FLOAT64_ROUNDOFF = 2.0**-53
SPARE_TERMS = 16
# Between 1/SAFE_LENGTH and this, products of two lengths are far inside float64's range.
SAFE_LENGTH = 2.0**450
# The most terms for which nu <= 1/16 in float32.
MAX_FLOAT32_TERMS = 2**20


@dataclass(frozen=True)
class Moved:
    """One side of a screen."""

    norms: Floats  # |x|, before the move
    squares: Floats  # |X|², after it


def factors(metric: Metric, norms: Floats, scale: float, *, of_queries: bool) -> Floats:
    """The f of each vector."""
    if metric is Metric.COSINE or (metric is Metric.IP and of_queries):
        return 1 / np.maximum(norms, 1 / SAFE_LENGTH)
    return np.full(len(norms), scale)


def error_rates(terms: int, precision: np.dtype[Any]) -> tuple[float, float]:
    """The `rate` and the `floor` of a screen."""
    limits, padded = np.finfo(precision), terms + SPARE_TERMS
    roundoff = float(limits.eps) / 2
    return padded * (1.1 * roundoff + 2 * FLOAT64_ROUNDOFF), 8 * padded * float(limits.smallest_normal)


def _exact(terms: int) -> float:
    return 4 * (terms + SPARE_TERMS) * FLOAT64_ROUNDOFF


def bound(
    metric: Metric,
    scores: NDArray[np.floating[Any]],
    queries: Moved,
    rows: Moved,
    edges: Floats,
    terms: int,
    *,
    scale: float = 1.0,
    centre_norm: float = 0.0,
    centre_products: Floats | float = 0.0,
) -> Bounds:
    """Bounds from scores that are Q·X, or under l1 the negated sum. `centre_products` is q·m, for ip."""
    rate, floor = error_rates(terms, scores.dtype)
    _, floor64 = error_rates(terms, np.dtype(np.float64))
    query_term: Floats | float = 0.0
    row_term: Floats | float = 0.0
    if metric is Metric.IP:
        shrink = factors(metric, queries.norms, scale, of_queries=True)
        query_term = -centre_products * shrink
        query_slack = _exact(terms) * centre_norm + floor + floor64 * (shrink + 1) * (scale + 1)
        row_slack = rate * np.sqrt(rows.squares + floor)
        limits = edges * shrink * scale
    elif metric is Metric.L1:
        query_slack = rate * np.sqrt(terms * (queries.squares + floor)) + floor + floor64 * scale
        row_slack = rate * np.sqrt(terms * (rows.squares + floor))
        limits = edges * scale
    else:
        query_term, row_term = queries.squares / 2, rows.squares / 2
        absolute = _exact(terms) if metric is Metric.COSINE else floor64 * scale * scale
        query_slack = rate * queries.squares + floor + absolute
        row_slack = rate * rows.squares
        limits = edges if metric is Metric.COSINE else (edges * scale) ** 2 / 2

    def proved(side: Moved, normalised: bool) -> NDArray[np.bool_]:
        fits = side.squares <= float(np.finfo(scores.dtype).max) / 16
        return fits & (side.norms <= SAFE_LENGTH) & (side.norms >= (1 / SAFE_LENGTH if normalised else 0))

    return Bounds(
        scores,
        *bracket(query_term, query_slack, proved(queries, metric in (Metric.COSINE, Metric.IP))),
        *bracket(row_term, row_slack, proved(rows, metric is Metric.COSINE)),
        limits,
    )
