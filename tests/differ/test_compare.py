import functools
import itertools
import math

import numpy as np
import pytest
from hypothesis import strategies as st

from asktwice import InputError, compare


def dedupe_and_sort(items):
    return sorted(set(items))


def test_agreement_is_true_and_counts_its_inputs():
    result = compare(sorted, lambda items: np.sort(items), st.lists(st.integers(0, 9)), max_examples=50)
    assert result
    assert (result.divergences, result.inputs) == ([], 50)


def test_a_strategy_shrinks_to_the_smallest_divergence():
    result = compare(dedupe_and_sort, sorted, st.lists(st.integers()), max_examples=100)
    (found,) = result.divergences
    assert not result
    assert (found.input, found.subject, found.reference) == ([0, 0], [0], [0, 0])


def test_an_example_shrinks_and_keeps_its_original():
    (found,) = compare(dedupe_and_sort, sorted, iter([[1, 2], [5, 7, 9, 7]])).divergences
    assert (found.input, found.original) == ([7, 7], [5, 7, 9, 7])
    assert compare(dedupe_and_sort, sorted, [[5, 7, 7]], shrink=False).divergences[0].input == [5, 7, 7]


def test_shrinking_never_trades_a_wrong_value_for_a_crash():
    (found,) = compare(lambda items: items[0], sum, [[4, 5, 6]]).divergences
    assert (found.input, found.subject) == ([0, 1], 0)


def test_an_exception_is_an_answer():
    assert compare(int, lambda text: int(text.strip()), ["1", "x"])
    (found,) = compare(lambda n: 1 / n, lambda n: 1 / n if n else math.inf, [1, 0]).divergences
    assert found.subject.type is ZeroDivisionError
    assert not compare(lambda n: [][n], lambda n: {}[n], [0])


def test_each_kind_of_divergence_is_reported():
    found = compare(lambda n: 1 // n * 0 + min(n, 50), abs, st.integers(0, 1000), max_examples=100).divergences
    assert sorted(divergence.input for divergence in found) == [0, 51]


def test_each_side_gets_its_own_copy():
    def spoils(items):
        items[0].clear()
        return items

    examples = [[[1]]]
    assert not compare(spoils, list, examples)
    assert not compare(list, spoils, examples)
    assert examples == [[[1]]]


def test_a_side_with_state_is_reported_even_if_it_diverges_once():
    calls = itertools.count()
    assert len(compare(lambda n: n + (next(calls) == 7), int, st.integers(), max_examples=30).divergences) == 1


def test_a_measure_is_held_to_its_tolerance_and_nan_diverges():
    def gap(one, other):
        return one - other

    assert compare(math.sin, float, [0.01], measure=gap, tolerance=1e-6)
    assert compare(math.sin, float, [0.5], measure=gap, tolerance=1e-6, shrink=False).divergences[0].gap < -0.02
    assert not compare(lambda _: math.nan, float, [1.0], measure=gap, tolerance=math.inf)
    assert compare(str.upper, str.lower, ["a"], equal=lambda one, other: one.lower() == other)


def test_equality_sees_through_nan_arrays_and_generators_but_not_bools():
    assert compare(lambda n: {"a": np.array([n, math.nan])}, lambda n: {"a": [n, float("nan")]}, [1.0])
    assert compare(lambda n: iter(range(n)), lambda n: (i for i in range(n)), [3])
    assert not compare(bool, int, [1])


def adder(step):
    return lambda n: n + step


TABLE = {1: 2}


@pytest.mark.parametrize(
    "pair", [(abs, abs), (TABLE.get, TABLE.get), (functools.partial(abs), abs), (adder(1), adder(1))]
)
def test_a_reference_that_is_the_subject_is_refused(pair):
    with pytest.raises(InputError, match="reference is the subject"):
        compare(*pair, [1])


def test_a_cache_or_another_closure_is_not_the_subject():
    assert compare(functools.cache(abs), abs, [1])
    assert not compare(adder(1), adder(2), [1])


@pytest.mark.parametrize("inputs", [[], iter([]), st.nothing(), st.integers().filter(lambda _: False)])
def test_zero_inputs_fail(inputs):
    with pytest.raises(InputError, match="no inputs"):
        compare(abs, int, inputs, max_examples=10)


def test_two_sides_that_only_ever_raise_are_not_a_pass():
    with pytest.raises(InputError, match="no value was compared"):
        compare(lambda a, b: a, lambda a, b: b, [(1, 2)])


def test_a_measure_that_gives_bools_is_refused():
    with pytest.raises(InputError, match="as `equal`"):
        compare(abs, int, [-1], measure=lambda one, other: one == other)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"equal": lambda ours, theirs: abs(ours - theirs)}, "True or False"),
        ({"equal": lambda ours, theirs: None}, "True or False"),
        ({"measure": lambda ours, theirs: None}, "one number"),
        ({"measure": lambda ours, theirs: np.array([ours, theirs])}, "one number"),
    ],
)
def test_a_judge_that_returns_the_wrong_kind_of_thing_is_refused(options, said):
    with pytest.raises(InputError, match=said):
        compare(lambda number: number + 1, abs, [1], **options)


def test_an_elementwise_equal_must_hold_everywhere():
    assert compare(np.array, list, [[1, 2]], equal=np.isclose)
    assert not compare(np.cumsum, list, [[1, 2]], equal=np.isclose)


def test_tables_and_sparse_matrices_compare_as_wholes():
    from pandas import DataFrame, Series
    from scipy.sparse import csr_array

    for kind in (Series, DataFrame, lambda items: csr_array([items])):
        assert compare(kind, lambda items, kind=kind: kind(list(items)), [[1, math.nan]])
        assert not compare(kind, lambda items, kind=kind: kind(items[::-1]), [[1, 2]])
    assert not compare(Series, lambda items: Series(items, index=["a", "b"]), [[1, 2]], shrink=False)


def test_functions_that_work_in_place_are_refused_and_validators_are_not():
    with pytest.raises(InputError, match="return None"):
        compare(list.sort, list.reverse, [[3, 1, 2]])
    assert compare(lambda items: None, lambda items: None if items else 1 / 0, [[3, 1, 2], [object()]])
