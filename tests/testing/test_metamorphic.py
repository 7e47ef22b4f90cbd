"""Each relation against a planted fault. examples/test_engines.py has them pass on FAISS and hnswlib."""

from functools import partial

import numpy as np
import pytest

from asktwice import InputError, testing

base, queries = testing.hard_data(400, 8, 100)
plain, plain_queries = testing.hard_data(1000, 3, 100, traits=())
colour = np.arange(len(base)) % 5  # 0 stands for null


class Scan:
    """Exact or, with `blind`, approximate: each search overlooks that share of the rows at random."""

    def __init__(self, vectors, seed=0, blind=0.0):
        self.rows, self.gone, self.blind, self.random = vectors, [], blind, np.random.default_rng(seed)

    def distances(self, query):
        return np.linalg.norm(self.rows - query, axis=1)

    def passes(self, where):
        return (colour[: len(self.rows)] == 1) == (where == "is 1")

    def search(self, query, k, where=None):
        seen = self.random.random(len(self.rows)) >= self.blind
        seen[self.gone] = False
        order = self.distances(query).argsort()
        return order[(seen & self.passes(where) if where else seen)[order]][:k]

    def insert(self, row, vector):
        self.rows = np.vstack([self.rows, vector])

    def delete(self, row):
        self.gone.append(row)


class TrainsOnItsFirstRows(Scan):
    def distances(self, query):
        sample = self.rows[:100]
        return np.linalg.norm(self.rows.clip(sample.min(axis=0), sample.max(axis=0)) - query, axis=1)


class DropsItsLastBatch(Scan):
    def __init__(self, vectors, seed=0, blind=0.0):
        super().__init__(vectors[:-10], seed, blind)


class FixedEpsilon(Scan):
    def distances(self, query):
        return super().distances(query).round(2)


class Normalises(Scan):
    def distances(self, query):
        return -self.rows @ query / np.linalg.norm(self.rows, axis=1)


class SkipsDimensions(Scan):
    def distances(self, query):
        return np.linalg.norm((self.rows - query)[:, :4], axis=1)


class WearsOut(Scan):
    searches = 0

    def search(self, query, k):
        self.searches += 1
        return super().search(query, k + 5)[5 * (self.searches > len(queries)) :][:k]


class InvertedHeap(Scan):
    def search(self, query, k):
        return super().search(query, max(k, 15))[-k:]


class BuffersInserts(Scan):
    def insert(self, row, vector):
        super().insert(row, vector)
        self.gone = [row]


class OverwritesInserts(Scan):
    def insert(self, row, vector):
        super().insert(row, vector)
        self.gone.append(row - 1)


class LosesTombstones(Scan):
    def delete(self, row):
        self.gone = [*self.gone[-20:], row]


class DeletesTooMuch(Scan):
    def delete(self, row):
        self.gone += range(row, min(row + 5, len(self.rows)))


class LosesNulls(Scan):
    def passes(self, where):
        return super().passes(where) & (colour != 0)


class NullsPassBoth(Scan):
    def passes(self, where):
        return super().passes(where) | (colour == 0)


class NothingIsOne(Scan):
    def passes(self, where):
        return np.full(len(self.rows), where != "is 1")


def invariant(under, base=base, queries=queries):
    return partial(testing.assert_invariant, base=base, queries=queries, under=under)


repeatable = partial(testing.assert_repeatable, base=base, queries=queries)
prefix = partial(testing.assert_prefix, base=base, queries=queries)
inserts = partial(testing.assert_insert_then_find, base=base)
deletes = partial(testing.assert_delete_then_never_find, base=base, queries=queries)
splits = partial(testing.assert_filter_splits, base=base, queries=queries, where="is 1", negation="is not 1")
CHECKS = [invariant(None), repeatable, prefix, inserts, deletes, splits]


@pytest.mark.parametrize("check", CHECKS)
def test_a_healthy_index_passes_and_noise_is_allowed_only_if_it_is_approximate(check):
    check(Scan, exact=True)
    check(partial(Scan, blind=0.1))
    with pytest.raises(AssertionError, match="allowed none"):
        check(partial(Scan, blind=0.1), exact=True)


@pytest.mark.parametrize("exact", [True, False])
@pytest.mark.parametrize(
    ("fault", "check", "said"),
    [
        (TrainsOnItsFirstRows, invariant("sorting", plain, plain_queries), "sorted along one direction"),
        (TrainsOnItsFirstRows, invariant("order", plain[plain[:, 0].argsort()], plain_queries), "shuffled"),
        (FixedEpsilon, invariant("scale"), "scaled by 0.000976562"),
        (Normalises, invariant("translation"), "translated"),
        (SkipsDimensions, invariant("rotation"), "rotated"),
        (WearsOut, repeatable, "same answer"),
        (InvertedHeap, prefix, "top 20"),
        (BuffersInserts, inserts, "at once"),
        (OverwritesInserts, inserts, "after later inserts"),
        (LosesTombstones, deletes, "never found"),
        (DeletesTooMuch, deletes, "still found"),
        (LosesNulls, splits, "or its negation"),
        (NullsPassBoth, splits, "split the rows"),
    ],
)
def test_a_planted_fault_is_caught(fault, check, said, exact):
    with pytest.raises(AssertionError, match=f"{said}: false"):
        check(partial(fault, blind=0 if exact else 0.02), exact=exact)


def test_an_exact_index_may_not_depend_on_insertion_order():
    with pytest.raises(AssertionError, match="shuffled: false"):
        invariant("order")(DropsItsLastBatch, exact=True)


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("exact", [True, False])
def test_an_index_that_returns_nothing_passes_nothing(check, exact):
    with pytest.raises(AssertionError):
        check(partial(Scan, blind=1), exact=exact)


def test_noise_or_rounding_that_would_hide_a_fault_is_no_pass():
    with pytest.raises(AssertionError, match="noise would hide a fault"):
        repeatable(partial(Scan, blind=0.8))
    with pytest.raises(AssertionError, match="rounding ties"):
        testing.assert_repeatable(Scan, base + 10_000, queries + 10_000, exact=True)


def test_only_changes_that_the_metric_allows_are_made():
    testing.assert_invariant(Normalises, base, queries, metric="cosine", exact=True)
    with pytest.raises(InputError, match="Use one of: order, sorting, scale, rotation"):
        testing.assert_invariant(Normalises, base, queries, metric="cosine", under="translation")


def test_a_relation_that_could_not_have_failed_is_no_pass():
    with pytest.raises(InputError, match="1 different queries"):
        testing.assert_repeatable(Scan, base, queries[[0] * 100])
    with pytest.raises(InputError, match="Only 1 of the last 60 rows differ"):
        testing.assert_insert_then_find(Scan, base[[0] * 120])
    with pytest.raises(InputError, match="no list is longer than 10"):
        testing.assert_prefix(Scan, base[:10], queries, exact=True)
    with pytest.raises(AssertionError, match="no row passed the filter"):
        splits(NothingIsOne, exact=True)
