"""Compare answers with each other, and a gap between them with an index's own noise."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import issparse

from asktwice.exact import row_norms
from asktwice.model.errors import InputError
from asktwice.model.limits import require_k
from asktwice.model.metric import Metric
from asktwice.model.vectors import Floats, Ids, Vectors
from asktwice.model.verdict import Verdict
from asktwice.scoring.drift import FALSE_ALARMS, Limits, compare_paired
from asktwice.scoring.hits import pad_ids
from asktwice.scoring.ties import tie_tolerance
from asktwice.testing.asking import Answers, ask, first_copies, matrix, whole_number
from asktwice.testing.reference import measured

Build: TypeAlias = Callable[..., Any]

REBUILDS = 4
FEWEST_QUERIES = 50
# Rebuilds that agree on less than this leave a fault too much room to hide in.
_LEAST_AGREEMENT = 0.5
_DEVIATIONS = 3
_WIDEST_MARGIN = 0.25
# Past this share of neighbours tied by rounding alone, equality means little.
_MOST_BLURRED = 0.5


@dataclass(frozen=True)
class Run:
    """One answer to each query, with the reference's distances."""

    ids: Answers
    distances: list[Floats]  # NaN for an id that is unknown
    tolerance: Floats

    def first(self, k: int) -> "Run":
        return Run([ids[:k] for ids in self.ids], [distances[:k] for distances in self.distances], self.tolerance)


class Experiment:
    """The data of one check, and the ways to build and ask an index over it."""

    def __init__(
        self, build: Build, base: Any, queries: Any, k: int, metric: str, exact: bool, batched: bool | None, seed: int
    ) -> None:
        whole_number("k", k)
        self.base, self.queries = matrix(base, "base"), matrix(queries, "queries")
        require_k(k, self.base.shape[0])
        self.k, self.metric, self.exact, self.batched = k, Metric.parse(metric), exact, batched
        if issparse(self.base) or issparse(self.queries):
            raise InputError("Metamorphic checks take dense vectors. Convert them with toarray().")
        if self.base.shape[1] != self.queries.shape[1]:
            raise InputError(
                f"The base has {self.base.shape[1]} dimensions and the queries {self.queries.shape[1]}. Match them."
            )
        if not (np.isfinite(self.base).all() and np.isfinite(self.queries).all()):
            raise InputError("The base or the queries hold NaN or inf, which has no distance. Fix or drop those rows.")
        if not exact and (different := len(first_copies(self.queries))) < FEWEST_QUERIES:
            raise InputError(
                f"{different} different queries cannot tell a fault from noise. Give {FEWEST_QUERIES} or more, "
                "or pass exact=True if the index is exact."
            )
        self.random = np.random.default_rng(seed)
        self._build = build
        try:
            self._takes_seed = "seed" in inspect.signature(build).parameters
        except ValueError:  # a compiled function has no signature
            self._takes_seed = False

    def build(self, vectors: Vectors) -> Any:
        seed = {"seed": int(self.random.integers(2**31))} if self._takes_seed else {}
        return self._build(vectors.copy(), **seed)

    def ask(self, index: Any, *extra: Any, k: int | None = None) -> Run:
        return self.measure(ask(index, self.queries, k or self.k, self.batched, *extra))

    def run(self, order: Ids, base: Vectors = None, queries: Vectors = None) -> Run:
        """Build over the rows in this order, and name the answers by their rows in the original base."""
        index = self.build((self.base if base is None else base)[order])
        answers = ask(index, self.queries if queries is None else queries, self.k, self.batched)
        return self.measure([[int(order[row]) if 0 <= row < len(order) else row for row in ids] for ids in answers])

    def shuffled(self) -> Ids:
        return self.random.permutation(len(self.base))

    def rebuilds(self) -> list[Run]:
        """Runs that differ as harmlessly as can be: in insertion order and, if `build` takes one, in seed."""
        return [] if self.exact else [self.run(self.shuffled()) for _ in range(REBUILDS)]

    def measure(self, answers: Answers) -> Run:
        ranked = measured(self.base, self.queries, pad_ids(answers), self.metric)
        known = np.isfinite(ranked.distances)
        edge = np.where(known, np.abs(ranked.distances), 0).max(axis=1)
        rows = np.where(known, ranked.norms, 0).max(axis=1)
        queries = rows if self.metric.on_bits else row_norms(self.queries)
        if self.metric is Metric.L2:
            # Exact engines expand the square, so their error is that of ‖x‖² + ‖q‖², over twice the distance.
            reach = rows**2 + queries**2
            edge = np.maximum(edge, np.divide(reach, 2 * edge, out=np.zeros_like(edge), where=edge > 0))
        tolerance = 2 * tie_tolerance(self.metric, self.base.shape[1], edge, rows * queries)  # both runs round
        return Run(answers, [row[: len(ids)] for row, ids in zip(ranked.distances, answers, strict=True)], tolerance)

    def hold_equal(self, claim: str, one: Run, other: Run, rebuilds: Sequence[Run]) -> None:
        __tracebackhide__ = True
        scores = _equal(one, other) if self.exact else agreement(one, other)
        self.hold(claim, scores, pairwise(rebuilds), one, other)
        self.demand_substance(claim, one)

    def hold(self, claim: str, scores: Floats, noise: Sequence[Floats], wanted: Run, got: Run, hint: str = "") -> None:
        """Hold scores in [0, 1] to 1 if the index is exact, and else to the same scores among its rebuilds."""
        __tracebackhide__ = True
        worst = int(scores.argmin())
        example = f"\nThe worst is query {worst}: expected {wanted.ids[worst]}, got {got.ids[worst]}.{hint}"
        if self.exact:
            if scores.min() < 1:
                raise AssertionError(
                    f"{claim}: false in {np.count_nonzero(scores < 1):,} of {len(scores):,} queries, and an exact "
                    f"index is allowed none.{example}"
                )
            return
        usual = np.mean(noise, axis=0)
        if usual.mean() < _LEAST_AGREEMENT:
            raise AssertionError(
                f"{claim}: cannot tell. Mere rebuilds of this index score {usual.mean():.3f}, so its noise would "
                "hide a fault. Widen its search, and check that it returns row numbers of the vectors it was given."
            )
        margin = min(Limits().warning + _DEVIATIONS * float(np.std(np.mean(noise, axis=1), ddof=1)), _WIDEST_MARGIN)
        found = compare_paired(usual, scores, Limits(margin, margin), FALSE_ALARMS)
        if found.verdict is not Verdict.OK:
            outcome = "false" if found.shown else f"{len(scores):,} queries cannot tell, so give more"
            raise AssertionError(
                f"{claim}: {outcome}. It holds for {found.current:.3f} of the results, where mere rebuilds of this "
                f"index score {found.baseline:.3f} and noise explains a gap of {margin:.3f}.{example}"
            )

    def demand_substance(self, claim: str, run: Run) -> None:
        """Empty answers satisfy every relation, and so do answers that rounding ties."""
        __tracebackhide__ = True
        if not any(np.isfinite(distances).any() for distances in run.distances):
            raise AssertionError(f"{claim}: nothing was checked, because the search returned no row of the base.")
        origin = [0.0] if self.metric is Metric.L2 else []  # so that a single neighbour has a gap too
        gaps = [np.diff(np.unique([*origin, *distances])) for distances in run.distances]
        blurred = np.concatenate([gap <= tolerance for gap, tolerance in zip(gaps, run.tolerance, strict=True)])
        if blurred.size and blurred.mean() > _MOST_BLURRED:
            raise AssertionError(f"{claim}: cannot tell, as float32 rounding ties most neighbours. Centre the vectors.")


def pairwise(runs: Sequence[Run]) -> list[Floats]:
    return [agreement(one, other) for one, other in combinations(runs, 2)]


def agreement(one: Run, other: Run) -> Floats:
    """For each query, the share of rows that both runs hold. Equally near rows stand in for each other."""
    shares = np.ones(len(one.ids))
    for query, tolerance in enumerate(np.maximum(one.tolerance, other.tolerance)):
        if places := max(len(one.ids[query]), len(other.ids[query])):
            shares[query] = _matches(distinct(one, query), distinct(other, query), tolerance) / places
    return shares


def distinct(run: Run, query: int) -> list[float]:
    """The distances of the known rows in an answer, each row once, ascending."""
    by_row = dict(zip(run.ids[query], run.distances[query].tolist(), strict=True))
    return sorted(distance for distance in by_row.values() if distance == distance)


def _matches(ours: list[float], theirs: list[float], tolerance: float) -> int:
    count = 0
    while ours and theirs:
        if abs(ours[-1] - theirs[-1]) <= tolerance:
            del ours[-1], theirs[-1]
            count += 1
        else:
            (ours if ours[-1] > theirs[-1] else theirs).pop()
    return count


def _equal(one: Run, other: Run) -> Floats:
    """Agreement, in which order counts too."""
    shares = agreement(one, other)
    for query in np.flatnonzero(shares == 1):
        tolerance = max(one.tolerance[query], other.tolerance[query])
        shares[query] = (np.abs(one.distances[query] - other.distances[query]) <= 2 * tolerance).all()
    return shares
