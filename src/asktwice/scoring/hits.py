"""Compare what a search returned with the truth, query by query."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from numpy.typing import NDArray

from asktwice.model.vectors import NO_ROW, Floats, Ids, Ranked


@dataclass(frozen=True)
class Hits:
    """One entry for each query."""

    k: int  # the largest that any query asked for
    wanted: Ids  # its own k
    hits: Ids
    hits_without_tolerance: Ids
    available: Ids  # true neighbours that exist, at most k
    returned: Ids  # places that the search filled
    repeated: Ids  # places filled by an id that it had already returned
    unknown: Ids  # ids that the reference does not have, or that fail the filter
    missed: NDArray[np.bool_]  # (queries, at most k): the true neighbours that count as missed

    def __len__(self) -> int:
        return len(self.hits)

    def take(self, which: NDArray[np.bool_] | Ids | slice) -> Self:
        return type(self)(self.k, *(getattr(self, field.name)[which] for field in fields(self)[1:]))

    @classmethod
    def joined(cls, parts: Sequence["Hits"]) -> Self:
        k, width = max(part.k for part in parts), max(part.missed.shape[1] for part in parts)
        counts = (np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)[1:-1])
        missed = np.concatenate([np.pad(part.missed, ((0, 0), (0, width - part.missed.shape[1]))) for part in parts])
        return cls(k, *counts, missed)  # type: ignore[call-arg]

    @property
    def judged(self) -> Floats:
        """Attainable recall of the queries that have a neighbour."""
        answerable = self.available > 0
        return self.hits[answerable] / self.available[answerable]


def pad_ids(lists: Sequence[Sequence[int]], depth: int | None = None) -> Ids:
    """Lists of ids as one array, cut or padded to `depth`, or else to the longest."""
    depth = max([1, *map(len, lists)]) if depth is None else depth
    ids = np.full((len(lists), depth), NO_ROW, dtype=np.int64)
    for row, listed in zip(ids, lists, strict=True):
        row[: len(listed)] = listed[:depth]
    return ids


def first_k(ranked: Ranked, k: int, excluded: Ids | None = None) -> Ranked:
    """Drop each query's excluded rows by identity, then keep k places, padding if there are fewer."""
    dropped = ranked.ids == NO_ROW
    if excluded is not None:
        dropped |= (ranked.ids[:, :, None] == excluded[:, None, :]).any(axis=2)
    order = np.argsort(dropped, axis=1, kind="stable")[:, :k]
    padding = ((0, 0), (0, k - order.shape[1]))

    def pick(values: NDArray[np.generic], blank: float) -> NDArray[np.generic]:
        kept = np.take_along_axis(np.where(dropped, blank, values), order, axis=1)
        return np.pad(kept, padding, constant_values=blank)

    return Ranked(
        pick(ranked.ids, NO_ROW).astype(np.int64),
        pick(ranked.distances, np.inf).astype(np.float64),
        pick(ranked.norms, 0.0).astype(np.float64),
    )


def at_edge(truth: Ranked, values: Floats) -> Floats:
    """For each query, the entry of `values` at its farthest true neighbour; 0 where it has none."""
    count = np.count_nonzero(truth.ids != NO_ROW, axis=1)
    return np.where(count > 0, values[np.arange(len(count)), count - 1], 0.0)


def count_hits(returned: Ranked, truth: Ranked, tolerance: Floats | float = 0.0) -> Hits:
    """Count true neighbours, letting tied rows fill only the places that nearer rows leave.

    Both sides are k wide (see `first_k`), and both carry the reference's distances.
    """
    filled = returned.ids != NO_ROW
    repeated = filled & _seen_before(returned.ids)
    unknown = filled & ~repeated & np.isnan(returned.distances)
    got = np.where(filled & ~repeated, returned.distances, np.nan)
    exists = truth.ids != NO_ROW
    wanted = np.where(exists, truth.distances, np.nan)
    edge = at_edge(truth, truth.distances)[:, None]

    def hits_within(tau: Floats) -> Ids:
        nearer = np.count_nonzero(got < edge - tau, axis=1)
        tied = np.count_nonzero((got >= edge - tau) & (got <= edge + tau), axis=1)
        places_for_ties = np.count_nonzero(wanted >= edge - tau, axis=1)
        return np.asarray(np.minimum(nearer + np.minimum(tied, places_for_ties), exists.sum(axis=1)), np.int64)

    hits = hits_within(np.broadcast_to(tolerance, len(edge))[:, None])
    available = exists.sum(axis=1)
    absent = exists & (places_in(truth.ids, returned.ids) < 0)
    return Hits(
        k=truth.ids.shape[1],
        wanted=np.full(len(hits), truth.ids.shape[1]),
        hits=hits,
        hits_without_tolerance=hits_within(np.zeros_like(edge)),
        available=available,
        returned=filled.sum(axis=1),
        repeated=repeated.sum(axis=1),
        unknown=unknown.sum(axis=1),
        # Tied rows stood in for the farthest absentees, so the nearest are the ones missed.
        missed=absent & (absent.cumsum(axis=1) <= (available - hits)[:, None]),
    )


def count_hits_by_id(returned: Ids, truth: Ids, k: int) -> Hits:
    """Count true neighbours where no distances are known, so a tied row is a miss."""

    def ranked(ids: Ids) -> Ranked:
        return first_k(Ranked(ids, np.zeros(ids.shape), np.zeros(ids.shape)), k)

    found, true = ranked(returned), ranked(truth)
    found.distances[places_in(found.ids, true.ids) < 0] = np.inf
    return count_hits(found, true)


def places_in(ids: Ids, lists: Ids) -> Ids:
    """Where each id first stands in its own query's row of `lists`, or -1."""
    width = lists.shape[1]
    both = np.concatenate([lists, ids], axis=1)
    order = np.argsort(both, axis=1, kind="stable")
    ascending = np.take_along_axis(both, order, axis=1)
    # The sort is stable, so a run of equal ids starts with the one from `lists`, if there is one.
    starts = np.zeros(both.shape, np.int64)
    starts[:, 1:] = np.where(ascending[:, 1:] != ascending[:, :-1], np.arange(1, both.shape[1]), 0)
    firsts = np.take_along_axis(order, np.maximum.accumulate(starts, axis=1), axis=1)
    np.put_along_axis(starts, order, np.where(firsts < width, firsts, -1), axis=1)
    return starts[:, width:]


def _seen_before(ids: Ids) -> NDArray[np.bool_]:
    order = np.argsort(ids, axis=1, kind="stable")
    ascending = np.take_along_axis(ids, order, axis=1)
    seen = np.zeros(ids.shape, dtype=bool)
    np.put_along_axis(seen, order[:, 1:], ascending[:, 1:] == ascending[:, :-1], axis=1)
    return seen
