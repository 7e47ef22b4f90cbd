"""How far two sides' answers agree, and how each fares against A's truth."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from asktwice.jobs.diff.asking import Asked, ask, for_b
from asktwice.jobs.diff.ledger import Ledger
from asktwice.jobs.diff.results import EXAMPLES, Answers, SideBySide
from asktwice.jobs.diff.sides import Side
from asktwice.measure.breakdown import by_path
from asktwice.measure.findings import of_answers, search_errors, with_paths
from asktwice.measure.questions import Sample, draw_samples
from asktwice.measure.request import DEFAULT_SAMPLE
from asktwice.measure.results import flatters, reconcile, says_it_scans, unmeasured
from asktwice.measure.trial import Graded, excluded_ids
from asktwice.model.errors import Refusal
from asktwice.model.progress import Progress
from asktwice.model.vectors import NO_ROW, Floats, Ids, Ranked, stack
from asktwice.model.verdict import Finding, Verdict
from asktwice.scoring.grade import Rounding, grade
from asktwice.scoring.hits import first_k, pad_ids
from asktwice.scoring.interval import Interval, mean_interval
from asktwice.scoring.score import judge, summarise

_DRAWN = "The queries were drawn from A's rows. For what users get, give real ones with `queries=`."
_TWO_MODELS = "Each model has its own true neighbours, so there is only the overlap, and neither side is called right."
Found = dict[int, float]  # one query's rows, in order, with their distances by A's vectors


def refused(b: Side, source: str, *findings: Finding) -> Answers:
    assert b.index is not None
    return Answers.of(unmeasured(b.index, b.request, source, *findings))


def compare_answers(a: Side, b: Side, ledger: Ledger, two_models: bool, progress: Progress) -> list[Answers]:
    progress.start("Drawing queries")
    with a.at_work():
        samples = draw_samples(a.rows, a.request, a.request.sample or DEFAULT_SAMPLE, progress)
    if not (questions := [question for sample in samples for question in sample.questions]):
        raise Refusal.of(samples[0].findings[0])
    with b.at_work():
        twins, of_b = for_b(b, questions, two_models, progress)
    asked = [
        ask(side, dict(zip(questions, own, strict=True)), a.rows, ledger, progress)
        for side, own in ((a, questions), (b, twins))
    ]
    findings = [one.side.says(finding) for one in asked for finding in one.context.findings]
    findings += [b.says(finding) for finding in of_b if finding not in samples[0].findings]
    for side in (a, b):
        if side.index and side.index.predicate:
            message = f"{side.name} was searched only where {side.index.predicate}, since its index is partial."
            findings.append(Finding("partial-index", message, "Check that the other side searched the same rows."))
    has_truth = not (two_models or a.rows.is_lossy)
    if a.rows.metric is not b.rows.metric and has_truth:
        message = f"A ranks by {a.rows.metric} and B by {b.rows.metric}. The truth is by A's."
        findings.insert(0, Finding("metrics-differ", message, "Unless the vectors have length 1, rebuild B by A's."))
    if a.rows.is_lossy and not two_models:
        message = "A keeps only quantised codes, and a truth made from those would flatter, so there is no recall."
        findings.insert(0, Finding("no-truth", message, "Give the side that has the original vectors as A."))
    with a.at_work():
        results = reconcile([_result(sample, asked, has_truth) for sample in samples])
    notes = [_TWO_MODELS] * two_models + [_DRAWN] * (not samples[0].source.is_real)
    return [Answers.of(one, findings=(*one.findings, *findings), notes=notes) for one in results]


def _result(sample: Sample, asked: Sequence[Asked], has_truth: bool) -> Answers:
    (a, b), questions = asked, sample.questions
    k = np.array([min(a.room[q], b.room[q]) for q in questions])
    excluded = excluded_ids(questions)
    answers = [[side.answers[q] for q in questions] for side in asked]
    lists = [pad_ids([one.ids[: q.depth] for q, one in zip(questions, own, strict=True)]) for own in answers]
    result = replace(
        refused(b.side, sample.source),
        k=int(k.max()),
        queries=len(questions),
        settings=b.context.settings,
        settings_a=a.context.settings,
    )
    if has_truth:
        truths, metric = a.trial.truths, a.trial.corpus.metric
        nearest = truths.nearest(questions)
        rounding = Rounding.of(metric, stack([q.value for q in questions])) if metric else None
        returned = [truths.distances(questions, ids, nearest)[0] for ids in lists]
        grades = [grade(found, nearest[0], k, rounding, excluded) for found in returned]
        width, tolerance = a.narrowed_by or b.narrowed_by, grades[0].tolerance
        graded = [Graded(questions, own, g.truth, g.hits, None, width) for own, g in zip(answers, grades, strict=True)]
        result = _judged(replace(result, metric=metric, truth=truths.name), sample, asked, graded)
    else:
        unknown = [np.full(ids.shape, np.nan) for ids in lists]
        returned, tolerance = list(map(Ranked, lists, unknown, unknown)), np.zeros(len(k))
        errors = [one.side.says(f) for one, own in zip(asked, answers, strict=True) if (f := search_errors(own))]
        verdict = Verdict.OK if result.at_least is None else Verdict.REFUSED
        result = replace(result, verdict=verdict, findings=tuple(errors))
    ours, theirs = (list(_found(ranked, k, excluded)) for ranked in returned)
    shares = np.array(list(map(_overlap, ours, theirs, tolerance)))
    if np.isnan(shares).all():
        raise Refusal("no-answers", "Neither side found a row for any query.", "Check the filter and the queries.")
    most_different = [
        SideBySide(
            " in ".join(filter(None, (questions[at].text or questions[at].name, questions[at].label))),
            float(shares[at]),
            [a.labels[row] for row in ours[at]],
            [b.labels[row] for row in theirs[at]],
        )
        for at in np.argsort(shares, kind="stable")[:EXAMPLES].tolist()
        if shares[at] < 1
    ]
    overlap, findings = mean_interval(shares[~np.isnan(shares)]), (*result.findings, *sample.findings)
    return replace(result, overlap=overlap, most_different=most_different, findings=findings)


def _found(returned: Ranked, k: Ids, excluded: Ids) -> Iterator[Found]:
    kept = first_k(returned, returned.ids.shape[1], excluded)
    for ids, distances, own_k in zip(kept.ids.tolist(), kept.distances.tolist(), k.tolist(), strict=True):
        yield {row: distance for row, distance in zip(ids[:own_k], distances, strict=False) if row != NO_ROW}


def _overlap(a: Found, b: Found, tolerance: float) -> float:
    """The share of the longer list that the other has too. An equally near row will do for one, as in recall."""
    shared, spare = len(a.keys() & b.keys()), [b[row] for row in b if row not in a]
    for distance in (a[row] for row in a if row not in b):
        if (tied := next((other for other in spare if abs(other - distance) <= tolerance), None)) is not None:
            spare.remove(tied)
            shared += 1
    return shared / max(len(a), len(b)) if a or b else np.nan


def _judged(result: Answers, sample: Sample, asked: Sequence[Asked], graded: Sequence[Graded]) -> Answers:
    """The contract is B's to keep: an old index that falls short is no reason to turn the new one down."""
    scores, said = [summarise(one.hits) for one in graded], []
    for one, own, score, contract in zip(asked, graded, scores, (None, result.at_least), strict=True):
        verdict, findings = judge(own.hits, score, contract)
        findings += [f for f in of_answers(asked[0].trial, own, sample.source) if f.code != "reduced-copy"]
        if one.side.is_indexed and not says_it_scans(one.context.findings):
            findings = with_paths(findings, by_path(own), one.side.request.scope)
        said.append(findings)
    if verdict is Verdict.OK and result.at_least is not None and flatters(said[1]):
        verdict = Verdict.INCONCLUSIVE
    findings = [f if f in said[0] else asked[1].side.says(f) for f in said[1]]
    findings += [asked[0].side.says(f) for f in said[0] if f not in said[1]]
    gap = _gap(*(one.hits.judged for one in graded))
    return replace(
        result,
        **vars(scores[1]),
        verdict=verdict,
        findings=tuple(findings),
        recall_a=scores[0].judged_recall,
        recall_b=scores[1].judged_recall,
        gap=gap,
        beyond_noise=not gap.low <= 0 <= gap.high,
    )


def _gap(a: Floats, b: Floats) -> Interval:
    """Query by query, as the paired test of drift has it, so that only what differs adds noise."""
    shifted = mean_interval((b - a + 1) / 2)
    return Interval(float(np.mean(b - a)), 2 * shifted.low - 1, 2 * shifted.high - 1)
