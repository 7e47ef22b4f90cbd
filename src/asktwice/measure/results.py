"""Assemble a Result from what was asked, or from why nothing was."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from asktwice.measure import breakdown
from asktwice.measure.findings import of_answers, of_groups, with_paths
from asktwice.measure.questions import Sample
from asktwice.measure.request import Request, Source
from asktwice.measure.trial import Graded, Trial
from asktwice.measure.worst import worst_of
from asktwice.model.metric import Metric
from asktwice.model.vectors import Floats
from asktwice.model.verdict import Finding, Verdict
from asktwice.scoring.interval import Interval, mean_interval
from asktwice.scoring.result import Result, optional
from asktwice.scoring.score import judge, summarise
from asktwice.stores.protocol import Index, Path, Setting

_UNFILTERED = "This does not cover filtered search, which can be far worse: see `where=` and `per=`."
_NOT_REAL = (
    "Stored rows, and stored rows displaced by a random step, are not real queries. Users' recall may be far higher "
    "or lower than either: measure it with `traffic=` or `queries=`."
)
_INSIDE_THE_FILTER = (
    "Queries were drawn from the rows that the filter keeps. Queries from elsewhere can fare far worse."
)


@dataclass(frozen=True, kw_only=True)
class RecallResult(Result):
    """docs/recall.md describes the fields."""

    table: str
    column: str
    access_method: str
    operator: str
    where: str | None
    per: str | None
    statement: str | None
    variant: str
    metric: Metric | None = None
    truth: str | None = None
    rows: int | None = None
    short_queries: int | None = None
    recall_within_copy: Interval | None = None
    settings: Sequence[Setting] = ()
    role: str | None = None
    settings_of: str | None = None
    visible_rows: int | None = None
    paths: Sequence[breakdown.ByPath] = ()
    notes: Sequence[str] = ()
    query_paths: Sequence[breakdown.QueryPath] | None = optional()
    group_sizes: Sequence[breakdown.BySize] | None = optional()
    groups: Sequence[breakdown.Group] | None = optional()
    scan_bytes: int | None = optional()
    share: float | None = optional()
    _recalls: Floats | None = field(default=None, repr=False, compare=False)


def variant_of(question: Mapping[str, Any]) -> str:
    """A few words that tell one question put to an index from another; none for the bare one."""
    parts = [
        f"{name} {' '.join(question[name].split())}" for name in ("operator", "where", "per") if question.get(name)
    ]
    if question["position"] > 1:
        parts.insert(0, f"column {question['position']}")
    if question.get("statement"):
        parts.append(f"statement {hashlib.sha256(' '.join(question['statement'].split()).encode()).hexdigest()[:8]}")
    return ", ".join(parts)


def unmeasured(
    index: Index, request: Request, source: str, *findings: Finding, verdict: Verdict = Verdict.REFUSED
) -> RecallResult:
    scope = request.scope
    kind = scope.search and ("service" if scope.search.is_url else "function")
    return RecallResult(
        index=scope.subject(index),
        k=request.k,
        query_source=source,
        seed=request.seed,
        verdict=verdict,
        findings=findings,
        at_least=request.at_least,
        table=index.table,
        column=index.column,
        access_method=kind or index.access_method,
        operator=index.operator,
        where=scope.where,
        per=scope.per,
        statement=scope.statement,
        variant=variant_of({"position": index.position, **vars(scope)}),
        settings_of=scope.settings_of,
        share=request.traffic.share(scope.shape) if request.traffic and scope.shape else None,
    )


def measured(trial: Trial, sample: Sample, graded: Graded, scan_bytes: int) -> RecallResult:
    request, census, hits = trial.setup.request, trial.truths.census, graded.hits
    score, context, paths = summarise(hits), trial.setup.context(census), breakdown.by_path(graded)
    verdict, findings = judge(hits, score, request.at_least)
    findings += of_answers(trial, graded, sample.source)
    groups = breakdown.by_group(graded, census) or None
    findings += of_groups(groups or (), request.at_least, request.scope.per)
    if verdict is Verdict.OK and request.at_least is not None and flatters(findings):
        verdict = Verdict.INCONCLUSIVE
    if doubts := (*context.doubts, *(request.traffic.logged.doubts if request.traffic else ())):
        verdict = Verdict.INCONCLUSIVE
        kept = (finding for finding in findings if finding.code != "contract-broken")
        findings = [*(replace(doubt, role="doubt") for doubt in doubts), *kept]
    worst, unshown = worst_of(trial, graded, sample.source)
    findings += [*sample.findings, *context.findings, *unshown]
    if not says_it_scans(findings):
        findings = with_paths(findings, paths, request.scope)
    within = graded.hits_within_copy.judged if graded.hits_within_copy is not None else ()
    is_bare = request.scope.is_bare and not any(question.filter for question in graded.questions)
    return replace(
        blank := unmeasured(trial.setup.index, request, sample.source, *findings, verdict=verdict),
        **vars(score),
        index=context.index.index if context.index else trial.setup.name,
        access_method=context.index.access_method if context.index else blank.access_method,
        _recalls=hits.judged,
        k=hits.k,
        queries=len(hits),
        worst_queries=worst,
        metric=trial.corpus.metric,
        truth=trial.truths.name,
        rows=census.rows if census else None,
        short_queries=int(np.count_nonzero(hits.returned < hits.available)),
        recall_within_copy=mean_interval(within) if len(within) else None,
        settings=context.settings,
        role=context.role,
        visible_rows=context.visible_rows,
        paths=paths,
        notes=(*[_UNFILTERED] * is_bare, *_notes(request, sample.source), *_own(graded), *context.notes),
        query_paths=None if is_bare else breakdown.by_query(graded),
        group_sizes=breakdown.by_size(graded, census) if request.scope.per is not None and census else None,
        groups=groups,
        scan_bytes=scan_bytes,
    )


def flatters(findings: Sequence[Finding]) -> bool:
    return any(finding.code == "queries-are-stored-rows" for finding in findings)


def says_it_scans(findings: Sequence[Finding]) -> bool:
    return any(finding.code == "store-scanned" for finding in findings)


def _notes(request: Request, source: Source) -> list[str]:
    notes = []
    if request.scope.per is not None:
        notes.append(f"Rows that have no {request.scope.per} are in no group, and are not covered.")
    if not source.is_real:
        filtered = request.scope.where is not None or request.scope.per is not None
        notes += [_NOT_REAL, *([_INSIDE_THE_FILTER] if filtered else [])]
    return notes


def _own(graded: Graded) -> list[str]:
    notes, ks = [], {question.k for question in graded.questions}
    if filtered := sum(question.filter is not None for question in graded.questions):
        notes.append(f"{filtered:,} of the {len(graded.questions):,} queries have a filter of their own.")
    if len(ks) > 1:
        notes.append(f"Each query is judged at its own k, from {min(ks)} to {max(ks)}. The k shown is the largest.")
    return notes


def reconcile(results: Sequence[RecallResult]) -> list[RecallResult]:
    """What the results of one index say only together."""
    return _doubt_perfection(_doubt_one_source(results))


def _doubt_perfection(results: list[RecallResult]) -> list[RecallResult]:
    """Where the engine does not say that it used its index, only a miss shows that it did."""
    unproven = any(path.path is Path.UNKNOWN for r in results if not says_it_scans(r.findings) for path in r.paths)
    if not unproven or any(result.judged_recall and result.judged_recall.value < 1 for result in results):
        return results
    finding = Finding(
        "index-use-unproven",
        "Every neighbour was found, but the store does not show whether its index or a scan found them. "
        "The figure may fall as the rows grow.",
        "Measure again when they have, or have `asktwice check` watch it.",
    )
    return [replace(r, findings=(*r.findings, finding)) if r.recall else r for r in results]


def _doubt_one_source(results: Sequence[RecallResult]) -> list[RecallResult]:
    """Neither drawn source is a bound, so a contract that only one of them breaks is not shown broken."""
    scored = [result for result in results if result.recall]
    broken = [result for result in scored if result.verdict is Verdict.CRITICAL]
    if len(scored) < 2 or len(broken) != 1:
        return list(results)
    finding = Finding(
        "sources-disagree",
        f"Only the {Source(broken[0].query_source).drawn_rows} break the contract. Real queries may keep or break it.",
        "Give real queries with `queries=`; asktwice.QueryLog collects them.",
    )
    kept = (other for other in broken[0].findings if other.code != "contract-broken")
    doubted = replace(broken[0], verdict=Verdict.INCONCLUSIVE, findings=(finding, *kept))
    return [doubted if result is broken[0] else result for result in results]
