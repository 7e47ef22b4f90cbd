from functools import cache

import numpy as np
import pytest

from asktwice.scoring.interval import mean_interval, sample_to_clear

LEVELS = np.arange(11) / 10
# The share of queries at each recall from 0 to 1.
SHAPES = {
    "2% ruined": [0.02, *[0] * 9, 0.98],
    "0.2% ruined": [0.002, *[0] * 9, 0.998],
    "a healthy graph": [0.003, 0, 0, 0.002, 0.005, 0.01, 0.02, 0.04, 0.1, 0.22, 0.6],
    "starved": [0.7, 0.15, 0.05, *[0] * 7, 0.1],
    "all or nothing": [0.5, *[0] * 9, 0.5],
    "even": [1 / 11] * 11,
}


@cache
def interval_of(counts):
    return mean_interval(np.repeat(LEVELS, counts))


@pytest.mark.parametrize("queries", [30, 100, 1000])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_interval_covers_the_mean_95_times_in_100(shape, queries):
    mean = LEVELS @ SHAPES[shape]
    samples = np.random.default_rng(queries).multinomial(queries, SHAPES[shape], size=300)
    intervals = [interval_of(tuple(counts)) for counts in samples]
    assert np.mean([interval.low <= mean <= interval.high for interval in intervals]) >= 0.95


def test_the_interval_holds_when_we_keep_looking():
    shape, random = SHAPES["a healthy graph"], np.random.default_rng(5)
    runs = random.multinomial(40, shape, size=(100, 15)).cumsum(axis=1)
    held = [all(i.low <= LEVELS @ shape <= i.high for i in map(interval_of, map(tuple, run))) for run in runs]
    assert np.mean(held) >= 0.95


def test_thirty_perfect_queries_do_not_prove_perfection():
    interval = mean_interval(np.ones(30))
    assert (interval.value, interval.high) == (1, 1)
    assert 0.8 < interval.low < 0.9


@pytest.mark.parametrize("mean", [0.15, 0.5, 0.85])
def test_a_thousand_queries_with_deviation_015_give_a_half_width_under_002(mean):
    interval = mean_interval(np.tile([mean - 0.15, mean + 0.15], 500).clip(0, 1))
    assert (interval.high - interval.low) / 2 < 0.02


def test_the_order_of_the_queries_does_not_matter():
    values = np.random.default_rng(0).choice(LEVELS, 200)
    assert mean_interval(values) == mean_interval(np.sort(values))


def test_the_sample_named_does_settle_the_contract():
    values = np.array([0.9, 1.0] * 10)
    needed = sample_to_clear(values, 0.93)
    assert mean_interval(np.resize(values, needed + 1)).low >= 0.93 > mean_interval(np.resize(values, needed // 2)).low
    assert sample_to_clear(values, 0.95) is None
