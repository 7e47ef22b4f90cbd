"""A confidence sequence for the mean of values in [0, 1], by betting.

For a candidate mean m, a gambler stakes a fixed share of their wealth on each value being above m. If m
is the true mean, the wealth is a non-negative martingale that starts at 1, so by Ville's inequality it
ever reaches 1/a with probability at most a: for any distribution, any sample size, and however often we
look. Every m at which it does is rejected. No one stake suits every variance, so the wealth is split
evenly over a ladder of stakes. The result does not depend on the order of the values.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from asktwice.model.vectors import Floats

# The share of wealth lost when a value is 0. Small shares suit large samples; shares near 1 suit small
# or nearly constant ones.
_STAKES = np.array([0.005, 0.012, 0.03, 0.07, 0.15, 0.3, 0.5, 0.75, 0.92, 0.999])
_BISECTIONS = 32
_LARGEST_SAMPLE = 10_000_000


@dataclass(frozen=True)
class Interval:
    value: float
    low: float
    high: float


def mean_interval(values: ArrayLike, alpha: float = 0.05) -> Interval:
    """The mean of at least one value in [0, 1], and an interval that misses it at most `alpha` of the time."""
    levels, counts = _tally(values)
    return _interval(levels, counts, alpha)


def shown_above(values: ArrayLike, bar: float, alpha: float) -> bool:
    """A one-sided test that the mean is above `bar`, wrong at most `alpha` of the time."""
    return _rejects(*_tally(values), bar, alpha)


def equivalent_z(alpha: float) -> float:
    """About how many standard errors a large sample's mean must clear a bar by, for `shown_above`."""
    return math.sqrt(2 * math.log(len(_STAKES) / alpha))


def sample_to_clear(values: ArrayLike, bar: float, alpha: float = 0.05) -> int | None:
    """How many values like these put the whole interval on one side of `bar`; None if no sample would."""
    levels, counts = _tally(values)
    shares = counts / counts.sum()
    size = int(counts.sum())
    while size <= _LARGEST_SAMPLE:
        interval = _interval(levels, shares * size, alpha)
        if interval.low >= bar or interval.high < bar:
            return size
        size = math.ceil(size * 1.1)
    return None


def _tally(values: ArrayLike) -> tuple[Floats, Floats]:
    levels, counts = np.unique(np.asarray(values, dtype=np.float64), return_counts=True)
    if not len(levels) or not (levels[0] >= 0 and levels[-1] <= 1):
        raise ValueError("An interval needs at least one value, and all of them in [0, 1].")
    return levels, counts.astype(np.float64)


def _interval(levels: Floats, counts: Floats, alpha: float) -> Interval:
    mean = min(1.0, math.fsum(levels * counts) / math.fsum(counts))
    low = _lower_bound(levels, counts, mean, alpha / 2)
    high = 1 - _lower_bound(1 - levels, counts, 1 - mean, alpha / 2)
    return Interval(mean, min(low, mean), max(high, mean))


def _lower_bound(levels: Floats, counts: Floats, mean: float, alpha: float) -> float:
    """The largest rejected mean. Wealth falls as the candidate rises, so bisection finds it."""
    rejected, kept = 0.0, mean
    if mean <= 0:
        return 0.0
    for _ in range(_BISECTIONS):
        candidate = (rejected + kept) / 2
        if _rejects(levels, counts, candidate, alpha):
            rejected = candidate
        else:
            kept = candidate
    return rejected


def _rejects(levels: Floats, counts: Floats, candidate: float, alpha: float) -> bool:
    log_wealth = np.log1p(np.outer(_STAKES, levels / candidate - 1)) @ counts
    return bool(np.logaddexp.reduce(log_wealth) >= math.log(len(_STAKES) / alpha))
