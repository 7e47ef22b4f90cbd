"""Put the advice together, with all that limits it."""

import operator
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from asktwice.jobs.advise import Cost
from asktwice.jobs.advise.exam import Exam, Marked, Sitting
from asktwice.jobs.advise.result import AdviseResult, ShapeFigure, Status, Tried
from asktwice.jobs.advise.search import MARGIN, Search
from asktwice.measure.request import Request
from asktwice.measure.results import RecallResult, flatters, measured, unmeasured
from asktwice.model.verdict import Finding, Verdict, worst
from asktwice.scoring.score import judge, summarise
from asktwice.stores.advising import Built, Migration, Workshop
from asktwice.stores.protocol import Setting

_MORE_TIME = "Run again with a larger `budget=`: what has been measured is kept."
_OF_THE_COPY = ("role-setting-differs", "setting-assumed", "rows-only")
_OF_A_SCAN = ("exact-plan", "no-index-for-operator")  # no news where the candidate is meant to be exact
_ONLY_FILTERED = Finding(
    "serves-these-filters-only",
    "Every search here had a filter. One with none, or with another, may find less after this change.",
    "If there are any, put them among the queries, or check them with `asktwice recall` on a copy.",
)
_MAY_NEED_NO_REBUILD = Finding(
    "rebuild-may-be-needless",
    "Today's design is the best, but only a fresh build of it was measured.",
    "Before a rebuild, ask `asktwice tune` whether the index that you have keeps the contract.",
)


def of_winner(exam: Exam, sitting: Sitting, marked: Marked, first: Tried, built: Built, gap: float) -> AdviseResult:
    """Shapes of traffic have each been held to the contract already, and here give their doubts and findings."""
    shapes = []
    for trial, sample, batches in zip(sitting.trials, exam.samples, marked.parts, strict=True):
        if len(exam.samples) > 1:
            trial.setup = trial.setup.asking(replace(trial.setup.request, at_least=None))
        shapes += [measured(trial, sample, graded, 0) for graded in batches if len(graded.hits.judged)]
    score, point = summarise(marked.hits), marked.point
    left_out = (*_OF_THE_COPY, *_OF_A_SCAN * (point.exact_share == 1 and not first.control))
    findings = [finding for finding in _labelled(shapes) if finding.code not in left_out]
    verdicts = [judge(marked.hits, score, exam.bar)[0], *(shape.verdict for shape in shapes)]
    if point.settings != first.settings:
        message = "The setting that was tuned left too little room on the second build, so it was raised."
        findings.append(Finding("stepped-up", message))
    is_pooled = len(shapes) > 1
    return AdviseResult.of(
        replace(shapes[0], paths=(), groups=None, group_sizes=None) if is_pooled else shapes[0],
        **vars(score),
        index=sitting.trials[0].setup.index.index,
        verdict=worst([*verdicts, *[Verdict.INCONCLUSIVE] * flatters(findings)]),
        findings=tuple(dict.fromkeys(findings)),
        at_least=exam.bar,
        k=marked.hits.k,
        queries=len(marked.hits),
        _recalls=marked.hits.judged,
        share=sum(shape.share or 0 for shape in shapes) or None,
        settings=[Setting(name, value, "tried") for name, value in point.settings.items()],
        shapes=[ShapeFigure(one.statement, one.queries, one.judged_recall) for one in shapes if is_pooled],
        role=None,  # the copy's
        query_paths=None,
        variant="" if shapes[0].share else shapes[0].variant,
        statement=None,
        chosen=first.name,
        p50_ms=point.p50_ms,
        p95_ms=point.p95_ms,
        index_bytes=built.index_bytes,
        build_seconds=built.seconds,
        builds_differ_by=gap,
    )


def _labelled(shapes: Sequence[RecallResult]) -> Iterator[Finding]:
    """What does not hold for every shape says which it is about."""
    for number, shape in enumerate(shapes, 1):
        for finding in shape.findings:
            is_shared = all(finding in other.findings for other in shapes)
            yield finding if is_shared else replace(finding, message=f"Shape {number}: {finding.message}")


def with_migration(result: AdviseResult, migration: Migration, winner: Tried, exam: Exam) -> AdviseResult:
    findings = list(migration.findings)
    is_filtered = all(one.filter or result.where or result.per for half in exam.held_out for one in half)
    if migration.apply and is_filtered and _ONLY_FILTERED.code not in {finding.code for finding in findings}:
        findings.append(_ONLY_FILTERED)
    if winner.control and winner.index_bytes:
        findings.append(_MAY_NEED_NO_REBUILD)
    return replace(
        result,
        apply=migration.apply,
        rewrites=migration.rewrites,
        statement=next((one.rewritten for one in migration.rewrites), None),
        findings=(*findings, *result.findings),
    )


def none_holds(workshop: Workshop, exam: Exam, search: Search, request: Request) -> AdviseResult:
    """The contract is broken only if every candidate had its turn, and each surely fell short."""
    counts, bar = Counter(tried.status for tried in search.tried.values()), exam.bar
    judged = [(t.recall, t.name) for t in search.tried.values() if t.recall and t.status is not Status.UNUSED]
    recall, name = max(judged, key=lambda pair: pair[0].value, default=(None, ""))
    if recall is None:
        verdict, message = Verdict.REFUSED, "No candidate could be measured."
        remedy = "Allow more with `budget=`." if counts[Status.OUT_OF_TIME] else "The list of candidates says why."
    elif recall.high < bar and not counts[Status.OUT_OF_TIME]:
        verdict = Verdict.CRITICAL
        message = f"No candidate keeps recall at {bar:g}. The best, {name}, finds {recall.value:.3f}."
        remedy = "`asktwice recall`, with the same `at_least=`, looks for the cause."
    else:
        verdict, message = Verdict.INCONCLUSIVE, f"No candidate is shown to keep recall at {bar:g}."
        remedy = "" if counts[Status.OUT_OF_TIME] else "Give more queries, or leave the contract some margin."
    finding = Finding("no-candidate-is-enough", message, remedy)
    blank = unmeasured(workshop.brief.index, request, exam.samples[0].source, finding, verdict=verdict)
    return AdviseResult.of(blank, statement=None)


def qualified(result: AdviseResult, workshop: Workshop, exam: Exam, search: Search) -> AdviseResult:
    tried, source = _marked(list(search.tried.values()), result.chosen), exam.samples[0].source
    first, last, is_partial = list[Finding](), list[Finding](), workshop.copied_rows < workshop.source_rows
    if is_partial:
        message = (
            f"Every figure is from {workshop.copied_rows:,} of the {workshop.source_rows:,} rows. Recall falls as "
            "rows grow, so they promise nothing for the whole table."
        )
        first.append(
            Finding("part-of-the-table", message, "Leave `rows=` out, or run `asktwice tune` after the build.")
        )
    if result.chosen and not source.is_real:
        message = f"The choice rests on {source.drawn_rows}, and real queries may need far more or less."
        first.append(Finding("provisional", message, "Ask again with `queries=` or `traffic=`."))
    if late := sum(one.status is Status.OUT_OF_TIME for one in tried):
        first.append(Finding("budget-spent", f"The budget left no time for {late} of the candidates.", _MORE_TIME))
    if not any(one.control and one.recall for one in tried):
        last.append(Finding("no-control", "No index of today's was rebuilt, so nothing shows what a change saves."))
    if search.resumed:
        last.append(Finding("resumed", f"{search.resumed} candidates have their figures from an earlier run."))
    return replace(
        result,
        verdict=Verdict.INCONCLUSIVE if is_partial and result.verdict is Verdict.OK else result.verdict,
        findings=(*first, *result.findings, *workshop.findings, *last),
        notes=(*_near_ties(tried, result.minimise), *result.notes),
        candidates=tried,
        provisional=not source.is_real,
        partial=is_partial,
        copied_rows=workshop.copied_rows,
        source_rows=workshop.source_rows,
        tuning_queries=sum(map(len, exam.tuning)),
        copy_version=workshop.version,
    )


def _marked(tried: Sequence[Tried], chosen: str | None) -> list[Tried]:
    """A best trade-off holds, and no other that holds beats it in p50, p95 and size all at once."""
    holding = (one for one in tried if one.status is Status.HOLDS)
    costs = {one.name: (one.p50_ms or 0, one.p95_ms or 0, one.index_bytes or 0) for one in holding}

    def is_unbeaten(own: Sequence[float]) -> bool:
        return not any(other != own and all(map(operator.le, other, own)) for other in costs.values())

    return [
        replace(one, chosen=one.name == chosen, best_trade_off=one.name in costs and is_unbeaten(costs[one.name]))
        for one in tried
    ]


def _near_ties(tried: Iterable[Tried], minimise: Cost) -> list[str]:
    fastest = min((one for one in tried if one.status is Status.HOLDS), key=lambda one: one.p50_ms or 0, default=None)
    if minimise is Cost.SIZE or fastest is None or fastest.chosen:
        return []
    margin = f"{MARGIN[minimise]:.0%}"
    return [f"A lower p50 did not win: p95 counts as much, and a later or harder change must gain {margin}."]
