"""Relations that must hold between the answers of one index. None needs the true neighbours.

In each, `build(vectors)` returns a search function or an object with `search(query, k)`, and ids are row numbers.
"""

from typing import Any

import numpy as np

from asktwice.model.errors import InputError
from asktwice.model.vectors import Floats
from asktwice.testing.asking import ask, first_copies, method
from asktwice.testing.noise import FEWEST_QUERIES, Build, Experiment, Run, distinct, pairwise

_LONGER = 2
_MOST_INSERTED = 300
_MOST_DELETED = 0.1


def assert_repeatable(
    build: Build,
    base: Any,
    queries: Any,
    k: int = 10,
    metric: str = "l2",
    *,
    exact: bool = False,
    batched: bool | None = None,
    seed: int = 0,
) -> None:
    """Fail if asking again, with the queries in another order, gets other answers."""
    __tracebackhide__ = True
    trial = Experiment(build, base, queries, k, metric, exact, batched, seed)
    index = trial.build(trial.base)
    first = trial.ask(index)
    second = trial.measure(ask(index, trial.queries[::-1], k, batched)[::-1])
    trial.hold_equal("Asking twice gets the same answer", first, second, trial.rebuilds())


def assert_prefix(
    build: Build,
    base: Any,
    queries: Any,
    k: int = 10,
    metric: str = "l2",
    *,
    exact: bool = False,
    batched: bool | None = None,
    seed: int = 0,
) -> None:
    """Fail unless the top k is the start of the top 2k."""
    __tracebackhide__ = True
    trial = Experiment(build, base, queries, k, metric, exact, batched, seed)
    if len(trial.base) <= k:
        raise InputError(f"The base has {len(trial.base):,} rows, so no list is longer than {k}. Give more rows.")
    index = trial.build(trial.base)
    short, long = trial.ask(index), trial.ask(index, k=_LONGER * k)
    claim = f"The top {k} is the start of the top {_LONGER * k}"
    if max(map(len, long.ids)) <= k:
        raise AssertionError(f"{claim}: nothing was checked, because the search never returned more than {k} rows.")
    trial.hold_equal(claim, short, long.first(k), trial.rebuilds())


def assert_insert_then_find(
    build: Build,
    base: Any,
    k: int = 10,
    metric: str = "l2",
    *,
    exact: bool = False,
    batched: bool | None = None,
    seed: int = 0,
) -> None:
    """Build over most rows, `index.insert(id, vector)` the rest, and look each up at once and at the end."""
    __tracebackhide__ = True
    everything = Experiment(build, base, base, k, metric, True, batched, seed).base
    count = min(_MOST_INSERTED, len(everything) // 2)
    if count < (1 if exact else FEWEST_QUERIES):
        raise InputError(f"{len(everything)} rows are too few to tell. Give {2 * FEWEST_QUERIES} or more.")
    rows = np.arange(len(everything) - count, len(everything))
    if not exact and (different := len(first_copies(everything[rows]))) < FEWEST_QUERIES:
        raise InputError(f"Only {different} of the last {count} rows differ, too few to tell. Give more rows.")
    trial = Experiment(build, everything, everything[rows], k, metric, exact, batched, seed)
    index = trial.build(everything[: rows[0]])
    insert, at_once = method(index, "insert", "id, vector"), []
    for row in rows.tolist():
        insert(row, everything[row].copy())
        at_once += ask(index, everything[row : row + 1], k, batched)
    own = trial.measure([[row] for row in rows.tolist()])
    noise = [_kept(own, run, k) for run in trial.rebuilds()]
    for when, run in (("at once", trial.measure(at_once)), ("after later inserts", trial.ask(index))):
        claim = f"An inserted row is found {when}"
        trial.hold(claim, _kept(own, run, k), noise, own, run)
        trial.demand_substance(claim, run)
        if not any(row in ids for row, ids in zip(rows, run.ids, strict=True)):
            raise AssertionError(f"{claim}: nothing was checked, as {k} other rows are always as near. Raise k.")


def assert_delete_then_never_find(
    build: Build,
    base: Any,
    queries: Any,
    k: int = 10,
    metric: str = "l2",
    *,
    exact: bool = False,
    batched: bool | None = None,
    seed: int = 0,
) -> None:
    """`index.delete(id)` the best answers. Fail if one ever returns, or if other rows went with them."""
    __tracebackhide__ = True
    trial = Experiment(build, base, queries, k, metric, exact, batched, seed)
    index = trial.build(trial.base)
    delete, before = method(index, "delete", "id"), trial.ask(index)
    trial.demand_substance("A deleted row is never found", before)
    best = dict.fromkeys(ids[0] for ids in before.ids if ids and 0 <= ids[0] < len(trial.base))
    deleted = list(best)[: max(1, int(len(trial.base) * _MOST_DELETED))]
    for row in deleted:
        delete(row)
    after = trial.ask(index)
    answers = [*after.ids, *ask(index, trial.base[deleted], k, batched)]
    if back := sorted({row for ids in answers for row in ids}.intersection(deleted)):
        raise AssertionError(
            f"A deleted row is never found: false. {len(back):,} of {len(deleted):,} came back, such as {back[:5]}."
        )
    spared = trial.measure([[row for row in ids if row not in deleted] for ids in before.ids])
    trial.hold(
        "The rows that were not deleted are still found",
        _kept(spared, after, k),
        pairwise(trial.rebuilds()),
        spared,
        after,
    )


def assert_filter_splits(
    build: Build,
    base: Any,
    queries: Any,
    where: Any,
    negation: Any,
    k: int = 10,
    metric: str = "l2",
    *,
    exact: bool = False,
    batched: bool | None = None,
    seed: int = 0,
) -> None:
    """Fail if a row passes both a filter and its negation, or neither.

    The search is called as `search(query, k, where)`, `search(query, k, negation)` and `search(query, k)`.
    """
    __tracebackhide__ = True
    trial = Experiment(build, base, queries, k, metric, exact, batched, seed)
    index = trial.build(trial.base)
    whole, sides = trial.ask(index), [trial.ask(index, side) for side in (where, negation)]
    claim = "A filter and its negation split the rows"
    trial.demand_substance(claim, whole)
    inside, outside = ({row for ids in side.ids for row in ids} for side in sides)
    if both := sorted(inside & outside):
        raise AssertionError(f"{claim}: false. {len(both):,} rows passed both, such as {both[:5]}.")
    merged = trial.measure([ours + theirs for ours, theirs in zip(sides[0].ids, sides[1].ids, strict=True)])
    claim = "Every row passes a filter or its negation"
    trial.hold(claim, _kept(whole, merged, k), pairwise(trial.rebuilds()), whole, merged)
    if not (inside and outside):
        raise AssertionError(
            f"{claim}: nothing was checked, because no row passed the {'negation' if inside else 'filter'}. "
            "Use a filter that some rows pass and some fail."
        )


def _kept(wanted: Run, got: Run, k: int) -> Floats:
    """For each query, the share of the wanted rows that are there, or that k rows at least as near displaced."""
    shares = np.ones(len(wanted.ids))
    for query, (rows, distances) in enumerate(zip(wanted.ids, wanted.distances, strict=True)):
        nearest = distinct(got, query)
        edge = nearest[k - 1] - got.tolerance[query] if len(nearest) >= k else np.inf
        if rows:
            shares[query] = np.mean(np.isin(rows, got.ids[query]) | (distances >= edge))
    return shares
