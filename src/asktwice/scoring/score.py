"""From hits to figures, and from figures to a verdict."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from asktwice.model.errors import Refusal
from asktwice.model.vectors import Ids
from asktwice.model.verdict import Finding, Verdict
from asktwice.scoring.hits import Hits
from asktwice.scoring.interval import Interval, mean_interval, sample_to_clear

RUINED_BELOW = 0.5
# Past this gap between scoring with and without τ, rounding decides the figure and the search does not.
TIE_SENSITIVITY = 0.01
WORST_QUERIES = 5
_BINS = 10
_NOTABLY_MANY = 0.01
_GOOD_MEAN = 0.8


@dataclass(frozen=True)
class Distribution:
    """How judged recall is spread over the queries."""

    histogram: tuple[int, ...]  # queries in [0, 0.1), ... [0.9, 1), and those at exactly 1
    minimum: float
    p05: float
    median: float
    share_below_half: float


@dataclass(frozen=True)
class Score:
    recall: Interval
    attainable_recall: Interval
    ceiling: float
    judged_recall: Interval
    judged_queries: int
    judged_recall_without_tolerance: Interval
    distribution: Distribution


@dataclass(frozen=True)
class Miss:
    row: str
    rank: int  # 1 is the true nearest neighbour
    distance: float | None
    text: str | None = field(default=None, metadata={"optional": True})


@dataclass(frozen=True)
class WorstQuery:
    query: str
    recall: float
    returned: int
    missed: tuple[Miss, ...]
    text: str | None = field(default=None, metadata={"optional": True})
    title: str | None = field(default=None, repr=False)  # `query`, spelt out for a report


def summarise(hits: Hits) -> Score:
    judged = hits.judged
    if not len(judged):
        raise Refusal(
            "no-neighbours",
            f"None of the {len(hits):,} queries has a true neighbour, so there is nothing to find.",
            "Check the filter and the data, or use queries that match some rows.",
        )
    answerable = hits.available > 0
    available = hits.available[answerable]
    bins = hits.hits[answerable] * _BINS // available
    return Score(
        recall=mean_interval(hits.hits / hits.wanted),
        attainable_recall=mean_interval(np.concatenate([judged, np.ones(len(hits) - len(judged))])),
        ceiling=float(np.mean(hits.available / hits.wanted)),
        judged_recall=mean_interval(judged),
        judged_queries=len(judged),
        judged_recall_without_tolerance=mean_interval(hits.hits_without_tolerance[answerable] / available),
        distribution=Distribution(
            histogram=tuple(np.bincount(bins, minlength=_BINS + 1).tolist()),
            minimum=float(judged.min()),
            p05=float(np.quantile(judged, 0.05, method="inverted_cdf")),
            median=float(np.median(judged)),
            share_below_half=float(np.mean(judged < RUINED_BELOW)),
        ),
    )


def worst_queries(
    hits: Hits, name: Callable[[int], str], miss: Callable[[int, int], tuple[str, float | None]]
) -> tuple[WorstQuery, ...]:
    """The queries that fared worst. `miss(query, place)` gives a true neighbour's name and distance."""

    def describe(query: int) -> WorstQuery:
        places = np.flatnonzero(hits.missed[query]).tolist()
        misses = ((place, *miss(query, place)) for place in places)
        return WorstQuery(
            query=name(query),
            recall=float(hits.hits[query] / hits.available[query]),
            returned=int(hits.returned[query]),
            missed=tuple(Miss(row, place + 1, distance) for place, row, distance in misses),
        )

    return tuple(describe(query) for query in worst_positions(hits).tolist())


def worst_positions(hits: Hits) -> Ids:
    imperfect = np.flatnonzero(hits.hits < hits.available)
    order = np.argsort(hits.hits[imperfect] / hits.available[imperfect], kind="stable")
    return imperfect[order[:WORST_QUERIES]]


def judge(hits: Hits, score: Score, at_least: float | None) -> tuple[Verdict, list[Finding]]:
    """Hold a score to a contract, if there is one, and list what the counts show."""
    findings = [finding for notice in _NOTICES if (finding := notice(hits, score))]
    judged, strict = score.judged_recall, score.judged_recall_without_tolerance
    if at_least is not None and judged.high < at_least:
        message = f"Recall is at most {judged.high:.3f}, below the contract of {at_least:g}."
        return Verdict.CRITICAL, [Finding("contract-broken", message), *findings]
    if judged.value - strict.value > TIE_SENSITIVITY:
        message = (
            f"Recall is {judged.value:.3f} if distances within float32 rounding count as ties, and "
            f"{strict.value:.3f} if they do not, so rounding decides the figure."
        )
        remedy = "Remove near-duplicate rows, or centre and rescale the vectors."
        return Verdict.INCONCLUSIVE, [Finding("tie-sensitive", message, remedy), *findings]
    if at_least is not None and judged.low < at_least:
        return Verdict.INCONCLUSIVE, [_too_few(hits, judged, at_least), *findings]
    return Verdict.OK, findings


def _too_few(hits: Hits, judged: Interval, at_least: float) -> Finding:
    needed = sample_to_clear(hits.judged, at_least)
    digits = 3 + (round(judged.low, 3) >= at_least)
    message = (
        f"{len(hits):,} queries cannot tell whether recall is at least {at_least:g}: "
        f"it lies between {judged.low:.{digits}f} and {judged.high:.{digits}f}."
    )
    if needed is None:
        remedy = "Recall is so near the contract that no practical sample settles it. Leave it some margin."
    else:
        remedy = f"About {-(-needed * len(hits) // len(hits.judged)):,} queries would settle it."
    return Finding("too-few-queries", message, remedy)


def _share(affected: ArrayLike) -> str:
    return f"{np.count_nonzero(affected):,} of {np.size(affected):,} queries"


def _short_results(hits: Hits, score: Score) -> Finding | None:
    short = hits.returned < hits.available
    if not short.any():
        return None
    return Finding(
        "short-results",
        f"{_share(short)} got fewer rows than exist for them "
        f"({hits.returned[short].mean():.1f} of {hits.available[short].mean():.1f} on average). "
        "Each missing row counts as a miss.",
    )


def _repeated_ids(hits: Hits, score: Score) -> Finding | None:
    if not hits.repeated.any():
        return None
    message = f"{_share(hits.repeated)} got the same row twice. It counts once."
    return Finding("repeated-ids", message, "Look for a join or a merge that multiplies rows.")


def _unknown_ids(hits: Hits, score: Score) -> Finding | None:
    if not hits.unknown.any():
        return None
    return Finding(
        "unknown-ids",
        f"{_share(hits.unknown)} got a row that is unknown, has no distance "
        "or fails the filter. Each counts as a miss.",
        "Check that the search and the truth cover the same rows, under the same ids.",
    )


def _low_ceiling(hits: Hits, score: Score) -> Finding | None:
    if score.ceiling == 1:
        return None
    empty, k = len(hits) - score.judged_queries, hits.k if (hits.wanted == hits.k).all() else "their own k"
    return Finding(
        "low-ceiling",
        f"{_share(hits.available < hits.wanted)} have fewer than {k} true "
        f"neighbours ({empty:,} have none), so a perfect search would read a strict recall of "
        f"{score.ceiling:.3f}. This one reads {score.recall.value:.3f}.",
        "Go by the judged recall, which counts only the neighbours that exist.",
    )


def _ruined_queries(hits: Hits, score: Score) -> Finding | None:
    """Only worth saying when the mean hides it."""
    if score.distribution.share_below_half < _NOTABLY_MANY or score.judged_recall.value < _GOOD_MEAN:
        return None
    ruined = hits.judged < RUINED_BELOW
    return Finding("ruined-queries", f"{_share(ruined)} found under half of their neighbours.")


_NOTICES: Sequence[Callable[[Hits, Score], Finding | None]] = (
    _short_results,
    _repeated_ids,
    _unknown_ids,
    _low_ceiling,
    _ruined_queries,
)
