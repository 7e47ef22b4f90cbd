"""What the answers themselves show, apart from the score."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from asktwice import filters
from asktwice.measure.breakdown import ByPath, Group
from asktwice.measure.request import Source
from asktwice.measure.trial import Graded, Trial
from asktwice.model.groups import name_group
from asktwice.model.metric import Metric
from asktwice.model.vectors import norms, stack
from asktwice.model.verdict import Finding
from asktwice.scoring.score import RUINED_BELOW
from asktwice.stores.protocol import Answer, Path, Scope

_GROUPS_NAMED = 3
_WHY_NO_INDEX = (
    *("planner-prefers-scan", "index-scans-off", "generic-plan"),
    *("order-suits-no-index", "no-index-for-operator", "outside-partial-index"),
)
_SAME_VECTOR = 1e-7


def of_answers(trial: Trial, graded: Graded, source: Source) -> list[Finding]:
    found = (
        _narrowed(graded),
        search_errors(graded.answers),
        _empty_filters(graded),
        _reduced_copy(trial, graded),
        _zero_vectors(trial),
        _stored_rows_given(trial, graded) if source is Source.GIVEN else None,
    )
    return [finding for finding in found if finding]


def _narrowed(graded: Graded) -> Finding | None:
    if (width := graded.narrowed_by) is None:
        return None
    k = graded.hits.k
    if width.is_meant:
        own = f", and the stored rows that a query is made from may take {width.rows - k}" * (k < width.rows)
        return Finding("k-reduced", f"{width.set_by} is {width.rows}{own}, so this is recall at k = {k}.")
    return Finding(
        "k-reduced",
        f"{width.set_by} allows {width.rows} rows, and the stored rows that a query is made from may take "
        f"{width.rows - k} of them. That shortfall would be ours, so this is recall at k = {k}.",
        f"Real queries (`queries=`) are measured at k = {graded.questions[0].k}.",
    )


def search_errors(answers: Sequence[Answer]) -> Finding | None:
    errors = Counter(answer.error for answer in answers if answer.error)
    if not errors:
        return None
    ((commonest, times),) = errors.most_common(1)
    return Finding(
        "search-errors",
        f"{errors.total():,} of {len(answers):,} searches failed, {times:,} of them with: {commonest}. "
        "They count as finding nothing.",
        "Correct the search, or the queries that it fails on.",
    )


def _empty_filters(graded: Graded) -> Finding | None:
    empty = [
        (q.name, q.filter) for q, n in zip(graded.questions, graded.hits.available, strict=True) if q.filter and not n
    ]
    if not empty:
        return None
    return Finding(
        "empty-filters",
        f"No row meets the filters of {len(empty):,} of the {len(graded.questions):,} queries, so they are not judged. "
        f"{empty[0][0].capitalize()} has: {filters.to_text(empty[0][1])}.",
        "Check its fields' names and its values' types.",
    )


def _reduced_copy(trial: Trial, graded: Graded) -> Finding | None:
    if trial.corpus.reduced is None:
        return None
    within = np.empty(0) if graded.hits_within_copy is None else graded.hits_within_copy.judged
    if trial.setup.request.scope.base:
        if not len(within) or within.mean() <= graded.hits.judged.mean():
            return None
        message = f"Against the vectors that the store holds, recall is {within.mean():.3f}."
        return Finding("reduced-copy", f"{message} The further loss is from how they differ from `base=`.")
    message = f"The index holds a reduced copy, so it is judged against the full vectors, by {trial.corpus.metric}."
    if len(within):
        message += f" Within the copy its recall is {within.mean():.3f}; any further loss is the copy's."
    remedy = "If the application re-ranks a shortlist, measure that with `statement=`; `metric=` picks the distance."
    return Finding("reduced-copy", message, remedy)


def _zero_vectors(trial: Trial) -> Finding | None:
    if not (trial.truths.census and trial.truths.census.without_distance):
        return None
    return Finding(
        "zero-vectors",
        f"{trial.truths.census.without_distance:,} rows are zero vectors. They have no cosine distance, so no search "
        "finds them and they are nobody's neighbour.",
        "Embed them again, or set them to NULL.",
    )


def _stored_rows_given(trial: Trial, graded: Graded) -> Finding | None:
    metric = trial.corpus.metric
    if trial.truths.name in ("statement", "as-written") or metric is None:
        return None
    distances = graded.truth.distances
    if metric.on_bits:
        same = distances == 0
    else:
        lengths = norms(stack([query.value for query in graded.questions]))[:, None]
        own = -(lengths**2) if metric is Metric.IP else 0.0
        scale = lengths ** {Metric.IP: 2, Metric.COSINE: 0}.get(metric, 1)
        same = np.abs(distances - own) <= _SAME_VECTOR * scale
    count = int(same.any(axis=1).sum())
    if 2 * count < len(graded.questions):
        return None
    return Finding(
        "queries-are-stored-rows",
        f"{count:,} of the {len(graded.questions):,} queries are in the table. Each finds itself, and stored rows "
        "are far easier than real queries, so this figure flatters.",
        "Give queries that are not in the table, or use `source='rows'`, which drops each row's own hit.",
    )


def with_paths(findings: Sequence[Finding], paths: Sequence[ByPath], scope: Scope) -> list[Finding]:
    """That no index was used comes before all else, with its reason."""
    if any(path.path is not Path.EXACT for path in paths):
        return [*findings, *_of_mixed_paths(paths)]
    message, remedy = "No query used a vector index, so this says nothing about the index.", ""
    if (why := [finding for finding in findings if finding.code in _WHY_NO_INDEX]) and not scope.shape:
        message = (
            "This figure holds for this spelling of the search alone: no query used a vector index. "
            "Written another way, the same search may use the index and fare far worse."
        )
        remedy = "Measure what the application really sends, with `traffic=` or `statement=`."
    return [Finding("exact-plan", message, remedy), *why, *(finding for finding in findings if finding not in why)]


def _of_mixed_paths(paths: Sequence[ByPath]) -> list[Finding]:
    total = sum(path.queries for path in paths)
    exact = sum(path.queries for path in paths if path.path is Path.EXACT)
    if not exact:
        return []
    message = f"{exact:,} of {total:,} queries were answered without a vector index, which lifts the overall figure."
    for path in paths:
        if path.path is Path.INDEX and path.judged_recall:
            message += f" The {path.queries:,} that used this one have recall {path.judged_recall.value:.3f}."
    return [Finding("exact-plan", message)]


def of_groups(groups: Sequence[Group], at_least: float | None, per: str | None) -> list[Finding]:
    """Name the groups that are surely badly served, which the mean may hide."""
    bar = RUINED_BELOW if at_least is None else at_least
    failing = [(group, recall) for group in groups if (recall := group.judged_recall) and recall.high < bar]
    if not failing:
        return []
    named = "; ".join(f"{recall.value:.2f} with {name_group(g.value, per)}" for g, recall in failing[:_GROUPS_NAMED])
    some = f"{len(failing):,} of the {len(groups):,} {'groups' if per else 'filter values'} asked about"
    return [Finding("poor-groups", f"Recall is surely below {bar:g} for {some}. It is {named}.")]
