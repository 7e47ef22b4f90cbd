"""The kit on FAISS and hnswlib. Run: uv run pytest examples/test_engines.py"""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from engines import AtomicFaiss, AtomicHnswlib, Faiss, Hnswlib

from asktwice import testing

base, queries = testing.hard_data(rows=1500, dimensions=16, queries=200)
flat = partial(Faiss.build, description="Flat")
even = np.arange(len(base)) % 2 == 0


def load(engine, path):
    return engine.load(path, base.shape[1]) if issubclass(engine, Hnswlib) else engine.load(path)


def open_index(engine, path):
    return load(engine, path) if Path(path).exists() else engine.build(base[:0])


@pytest.mark.parametrize("engine", [Faiss, Hnswlib])
def test_recall(engine):
    testing.assert_recall(engine.build(base).search, base, queries, at_least=0.8)


@pytest.mark.parametrize(("build", "exact"), [(flat, True), (Hnswlib.build, False)], ids=["flat", "hnswlib"])
def test_relations(build, exact):
    testing.assert_invariant(build, base, queries, exact=exact)
    testing.assert_repeatable(build, base, queries, exact=exact)
    testing.assert_prefix(build, base, queries, exact=exact)
    testing.assert_insert_then_find(build, base, exact=exact)
    testing.assert_delete_then_never_find(build, base, queries, exact=exact)
    testing.assert_filter_splits(build, base, queries, even, ~even, exact=exact)


@pytest.mark.parametrize("engine", [Faiss, Hnswlib])
def test_round_trip(engine):
    testing.assert_round_trip(engine.build(base), partial(load, engine), queries)


def test_hnswlib_forgets_its_search_width_when_saved():
    with pytest.raises(AssertionError, match="differently once loaded"):
        testing.assert_round_trip(Hnswlib.build(base), lambda path: Hnswlib.load(path, 16, ef=None), queries)


@pytest.mark.parametrize("engine", [Faiss, Hnswlib])
def test_saving_in_place_does_not_survive_a_kill(engine):
    with pytest.raises(AssertionError, match="died mid-save"):
        testing.assert_crash_safe(partial(open_index, engine), base[:400], kills=200)


@pytest.mark.parametrize("engine", [AtomicFaiss, AtomicHnswlib])
def test_saving_beside_and_renaming_does(engine):
    assert testing.assert_crash_safe(partial(open_index, engine), base[:400], kills=20) == {"insert": 10, "save": 10}
