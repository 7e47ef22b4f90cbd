"""The drift rule on simulated indexes, at the sample that approve would pick."""

import numpy as np
import pytest

from asktwice.model.verdict import Verdict
from asktwice.scoring.drift import FALSE_ALARMS, Limits, compare_fresh, compare_paired, sample_for_baseline

LEVELS = np.arange(11) / 10
SHAPES = {
    "near perfect": [0, 0, 0, 0, 0, 0.001, 0.002, 0.004, 0.013, 0.04, 0.94],
    "a healthy graph": [0.02, 0.005, 0.01, 0.01, 0.015, 0.02, 0.03, 0.05, 0.08, 0.16, 0.6],
    "few probes": [0.05, 0.05, 0.07, 0.08, 0.09, 0.1, 0.1, 0.11, 0.11, 0.11, 0.13],
}
ALPHA = FALSE_ALARMS / 4  # one index: two sources, each compared in two ways
CHECKS = 400


def ruin_some(recalls, drop, random):
    return np.where(random.random(len(recalls)) < drop / recalls.mean(), 0, recalls)


def thin_all(recalls, drop, random):
    return random.binomial(np.round(recalls * 10).astype(int), 1 - drop / recalls.mean()) / 10


def verdicts(shape, drop, decay):
    """The hard case: the index was rebuilt, so even the approved queries score anew."""
    random = np.random.default_rng(0)
    size = sample_for_baseline(random.choice(LEVELS, 1000, p=shape))
    for _ in range(CHECKS):
        baseline, again, fresh = (random.choice(LEVELS, size, p=shape) for _ in range(3))
        yield (
            compare_paired(baseline, decay(again, drop, random), Limits(), ALPHA),
            compare_fresh(baseline, decay(fresh, drop, random), Limits(), ALPHA / 2),
        )


@pytest.mark.parametrize("shape", SHAPES)
def test_an_unchanged_index_alarms_under_once_in_100_checks(shape):
    noisy = [any(c.verdict is not Verdict.OK for c in both) for both in verdicts(SHAPES[shape], 0, thin_all)]
    assert np.mean(noisy) < 0.01


@pytest.mark.parametrize("decay", [ruin_some, thin_all])
@pytest.mark.parametrize("shape", SHAPES)
def test_each_comparison_alone_catches_a_drop_of_004_95_times_in_100(shape, decay):
    for comparisons in zip(*verdicts(SHAPES[shape], 0.04, decay), strict=True):
        assert np.mean([comparison.verdict is Verdict.WARNING for comparison in comparisons]) >= 0.95


@pytest.mark.parametrize("queries", [50, 400, 3000])
def test_the_smallest_visible_drop_is_seen_95_times_in_100(queries):
    random, shape = np.random.default_rng(1), SHAPES["a healthy graph"]
    visible = compare_fresh(*random.choice(LEVELS, (2, queries), p=shape), Limits(), ALPHA).smallest_visible_drop
    samples = random.choice(LEVELS, (CHECKS, 2, queries), p=shape)
    seen = [compare_fresh(a, ruin_some(b, visible, random), Limits(), ALPHA).verdict.exit_code == 1 for a, b in samples]
    assert np.mean(seen) >= 0.95


@pytest.mark.parametrize(
    ("queries", "now", "verdict"),
    [
        (2000, 0.98, Verdict.OK),
        (2000, 0.95, Verdict.WARNING),
        (2000, 0.85, Verdict.CRITICAL),
        (5, 0.5, Verdict.INCONCLUSIVE),
    ],
)
def test_a_drop_must_be_both_large_and_shown(queries, now, verdict):
    assert compare_paired(np.ones(queries), np.full(queries, now), Limits(), ALPHA).verdict is verdict
