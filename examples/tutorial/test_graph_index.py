"""The tutorial's tests. BUGS=inverted_heap,halved_bound pytest examples/tutorial switches the bugs on."""

import math
import os

import numpy as np
import pytest
from graph_index import GraphIndex

from asktwice.testing import assert_recall

points = np.random.default_rng(0).random((900, 2))
base, queries = points[:600], points[600:]


@pytest.fixture(scope="module")
def index():
    return GraphIndex(base, **{bug: True for bug in os.environ.get("BUGS", "").split(",") if bug})


def test_returns_k_results(index):
    assert all(len(index.search(query, 10)) == 10 for query in queries)


def test_results_are_sorted(index):
    for query in queries:
        distances = [math.dist(query, base[row]) for row in index.search(query, 10)]
        assert distances == sorted(distances)


def test_results_are_distinct(index):
    assert all(len(set(index.search(query, 10))) == 10 for query in queries)


def test_recall(index):
    assert_recall(index.search, base, queries, k=10, metric="l2", at_least=0.9)
