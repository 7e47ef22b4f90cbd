"""Find the cheapest search setting that keeps a contract, for the price of one truth."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from asktwice.jobs.defaults import lowering_none, raising
from asktwice.jobs.recall import Measuring, each_index
from asktwice.measure.experiment import spelt
from asktwice.measure.ladder import MOST_ABANDONED, Point, companions, narrow_down
from asktwice.measure.phases import Job
from asktwice.measure.questions import Sample, gather
from asktwice.measure.request import DEFAULT_SAMPLE, Request
from asktwice.measure.results import RecallResult, measured, reconcile
from asktwice.measure.setup import Setup
from asktwice.measure.trial import Trial
from asktwice.model.errors import InputError, Refusal
from asktwice.model.progress import Progress
from asktwice.model.verdict import Finding, Verdict
from asktwice.scoring.result import optional
from asktwice.scoring.score import summarise
from asktwice.stores.experiments import Knob
from asktwice.stores.protocol import Answer, Path, Question, Setting
from asktwice.stores.store import Store

_FIRST_QUESTIONS = 50


@dataclass(frozen=True)
class Dial:
    """What the user said to turn: a setting's name, and perhaps its values, cheapest first."""

    name: str | None = None
    values: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True)
class TuneResult(RecallResult):
    knob: str | None = optional()
    curve: Sequence[Point] | None = optional()
    chosen: Mapping[str, str] | None = None
    apply: str | None = None
    provisional: bool | None = optional()
    tuning_queries: int | None = optional()
    today: str | None = field(default=None, repr=False)  # the knob's value, where the subject tells it
    today_point: Point | None = field(default=None, repr=False)


def tune(store: Store, dial: Dial, request: Request, progress: Progress) -> list[TuneResult]:
    if request.at_least is None:
        raise InputError("tune needs a contract to keep. Give one, such as `at_least=0.95`.")

    current: dict[str, int] = {}

    def job(setup: Setup) -> Job:
        """A shape of traffic that uses no index has nothing to tune, but must still keep the contract."""
        if request.traffic and not dial.values and (knob := setup.subject.knob(dial.name)):
            current[knob.name] = max(knob.current, current.get(knob.name, 0))
        elif request.traffic and not dial.name:
            return Measuring(setup)
        return _Tuning(dial, setup)

    results = list(map(TuneResult.of, each_index(store, request, job, progress)))
    if not request.traffic:
        return results
    # A shape with no confirmed value may depend on today's, if only for the plan that it gets.
    is_settled = not request.indexes and all(result.knob in (result.chosen or ()) for result in results)
    return _sharing_settings(results, {} if is_settled else current)


def _sharing_settings(results: Sequence[TuneResult], kept: Mapping[str, int]) -> list[TuneResult]:
    raised = raising(result.apply or "" for result in results)
    shared = Finding("shared-setting", "Another shape takes its setting from the same place, and may need it higher.")
    statements = (result.apply and lowering_none(raised(result.apply), kept) for result in results)
    return [
        result if apply == result.apply else replace(result, apply=apply, findings=(*result.findings, shared))
        for result, apply in zip(results, statements, strict=True)
    ]


def _shows_no_index(result: RecallResult) -> bool:
    is_said = any(finding.code in ("store-scanned", "index-use-unproven") for finding in result.findings)
    return is_said or all(path.path is Path.EXACT for path in result.paths)


class _Tuning(Job):
    def __init__(self, dial: Dial, setup: Setup) -> None:
        request, self._dial, self._bar = setup.request, dial, setup.request.at_least or 0.0
        self._least_exact = 1.0
        self._rejected: set[str] = set()  # values under which a user's search only fails
        self._is_users = request.scope.search is not None
        self._knob = None if dial.values else setup.subject.knob(dial.name)
        if self._knob is None and not dial.values:
            raise Refusal(
                "no-knob",
                f"asktwice knows no search setting for {setup.name if self._is_users else setup.index.access_method}.",
                "Name one with `knob=NAME`, or with its values, cheapest first: `knob='NAME=a,b,c'`.",
            )
        self._name = self._knob.name if self._knob else str(dial.name)
        count = 2 * (request.sample or DEFAULT_SAMPLE)
        drawn, self._size = gather(
            setup.asking(replace(request, sample=count)) if request.sample else setup, count, count
        )
        self._samples = [sample for sample in drawn if sample.questions]
        if not self._samples:
            raise Refusal.of(drawn[0].findings[0])
        if min(len(sample.questions) for sample in self._samples) < 2:
            raise Refusal("too-few-queries", "One query cannot both choose a setting and confirm it.", "Give more.")
        self.trial = Trial(setup, [question for sample in self._samples for question in sample.questions])
        self._choose(self._samples[0])

    def _choose(self, sample: Sample) -> None:
        self._sample, self._tuning, self._held_out = sample, sample.questions[0::2], sample.questions[1::2]

    def ask(self) -> list[Answer]:
        """From the first value that the search takes: one may reject a shortlist shorter than k."""
        while True:
            value = self._values()[0]
            try:
                return self.trial.ask(self._tuning[:_FIRST_QUESTIONS], {self._name: value})
            except Refusal as refusal:
                if not self._rejects(refusal) or len(self._values()) == 1:
                    raise
                self._rejected.add(value)

    def _rejects(self, refusal: Refusal) -> bool:
        return refusal.finding.code == "search-failed" and self._is_users

    def _recall_today(self, sample: Sample) -> float:
        settings = {self._name: str(self._start(self._knob, sample.questions))} if self._knob else {}
        if self._is_users:
            settings = {self._name: self._values()[0]}
        return summarise(self.trial.grade(sample.questions[0::2], settings).hits).judged_recall.value

    def _start(self, knob: Knob, queries: Sequence[Question]) -> int:
        return knob.ladder(max(question.depth for question in queries) if knob.bounds_results else 1)[0]

    def _point(self, value: str, beside: Mapping[str, str]) -> Point:
        settings = {**beside, self._name: value}
        graded = self.trial.grade(self._tuning, settings, timed=True)
        point = Point.of(value, settings, summarise(graded.hits).judged_recall, graded.answers)
        self._least_exact = min(self._least_exact, point.exact_share)
        return point

    def _abandons_the_index(self, point: Point) -> bool:
        return point.exact_share > self._least_exact + MOST_ABANDONED

    def _holds(self, point: Point) -> bool:
        return point.recall.low >= self._bar and not self._abandons_the_index(point)

    def _is_high_enough(self, point: Point) -> bool:
        return self._holds(point) or self._abandons_the_index(point)

    def _values(self) -> Sequence[str]:
        values = self._knob.ladder(self._start(self._knob, self._tuning)) if self._knob else self._dial.values
        return [str(value) for value in values if str(value) not in self._rejected]

    def _curve(self, beside: Mapping[str, str]) -> list[Point]:
        """Up the ladder to the first value that holds, then by bisection back towards the last that fails."""
        points: list[Point] = []
        for at, value in enumerate(values := self._values()):
            try:
                points.append(self._point(value, beside))
            except Refusal as refusal:
                if not (points and self._rejects(refusal)):
                    raise
                self._rejected.update(values[at:])
                break
            if self._is_high_enough(points[-1]) or points[-1].recall.value == 1:
                break
        if self._knob:
            narrow_down(points, lambda value: self._point(value, beside), self._is_high_enough)
        return points

    def _curves(self) -> list[list[Point]]:
        curves: list[list[Point]] = []
        for beside in companions(self._knob, lambda: any(self._holds(point) for curve in curves for point in curve)):
            curves.append(self._curve(beside))
        return curves

    def conclude(self) -> list[TuneResult]:
        if len(self._samples) > 1:
            self._choose(min(self._samples, key=self._recall_today))
        self.trial.ask(self._tuning, {self._name: self._values()[0]})  # so that no setting is timed cold
        curves = self._curves()
        holding = [[point for point in curve if self._holds(point)] for curve in curves]
        candidates = min(filter(None, holding), key=lambda points: points[0].p50_ms, default=[])
        kept = [[point for point in curve if not self._abandons_the_index(point)] for curve in curves]
        best = max((points[-1] for points in kept if points), key=lambda point: point.recall.value)
        tried = [dict(point.settings) for point in candidates] or [dict(best.settings)]
        if candidates:  # in case the cheapest held only by luck
            values = list(self._values())
            last = next(curve[-1] for curve in curves if candidates[0] in curve)
            beyond = [] if self._abandons_the_index(last) else values[values.index(last.value) + 1 :]
            if self._knob and beyond:
                middle = math.ceil(math.sqrt(int(last.value) * int(beyond[0])))
                beyond = list(dict.fromkeys([str(middle), *beyond]))
            tried += [{**tried[0], self._name: value} for value in beyond]
        for settings in tried:
            graded = self.trial.grade(self._held_out, settings)
            result = measured(self.trial, self._sample, graded, self._size)
            if summarise(graded.hits).judged_recall.low >= self._bar:
                break
        if all(point.settings != settings for curve in curves for point in curve):
            next(curve for curve in curves if candidates[0] in curve).append(
                self._point(settings[self._name], settings)
            )
        points = [point for curve in curves for point in curve]
        if all(point.recall.value == 1 for point in points):
            (result,) = reconcile([result])
        if candidates and (passed_over := tried[: tried.index(settings)]):
            values_text = ", ".join(unconfirmed[self._name] for unconfirmed in passed_over)
            message = f"{self._name} = {values_text} did not keep the contract on the half of the queries held out."
            result = replace(result, findings=(*result.findings, Finding("stepped-up", message)))
        return [self._verdict(result, settings, points)]

    def _as_set(self, value: str, curve: Sequence[Point], k: int) -> Point | None:
        """Today's setting on the curve's queries, unless it leaves them room only for a smaller k."""
        settings = {self._name: value}
        if tried := next((point for point in curve if point.settings == settings), None):
            return tried
        with suppress(Refusal), self.trial.subject.experiments():
            if (graded := self.trial.grade(self._tuning, timed=True)).hits.k == k:
                return Point.of(value, settings, summarise(graded.hits).judged_recall, graded.answers)
        return None

    def _verdict(self, result: RecallResult, settings: Mapping[str, str], curve: list[Point]) -> TuneResult:
        subject, confirmed = self.trial.subject, result.verdict is Verdict.OK
        findings = [finding for finding in result.findings if finding.code != "contract-broken"]
        halved = "Give twice that, since half of them choose the setting."
        findings = [
            replace(f, remedy=f"{f.remedy} {halved}") if f.code == "too-few-queries" and "About" in f.remedy else f
            for f in findings
        ]
        if result.verdict is Verdict.CRITICAL:
            remedy = "`asktwice recall`, with the same `at_least=`, looks for the cause."
            if self._is_users:
                remedy = "Turn another of the search's parameters, or change the search."
            message = f"No setting tried keeps recall at {self._bar:g}: even {spelt(settings)} does not."
            findings.insert(0, Finding("no-setting-is-enough", message, remedy))
        if abandoning := [point for point in curve if self._abandons_the_index(point)]:
            message = (
                f"From {self._name} = {abandoning[0].value} the planner scans instead of using the index. "
                "That is exact until the table grows and it changes its mind, so it is not offered."
            )
            findings.append(Finding("planner-abandons-index", message))
        if self._rejected:
            rejected = ", ".join(sorted(self._rejected, key=lambda value: (len(value), value)))
            findings.append(
                Finding("values-rejected", f"The search fails, or was not tried, with {self._name} = {rejected}.")
            )
        if confirmed and self._knob and not self._is_users and _shows_no_index(result):
            # Its lowest value then does as well as any, and would be ruinous once an index answers.
            is_enough = any(self._holds(point) and len(point.settings) == 1 for point in curve)
            settings = {} if is_enough else {name: value for name, value in settings.items() if name != self._name}
            message = f"No index is seen to answer, so nothing shows what {self._name} should be."
            findings.append(Finding("nothing-to-tune", message, "Leave it as it is, and tune again when one does."))
        provisional = not self._sample.source.is_real
        if confirmed and provisional and settings:
            message = (
                f"The choice rests on {self._sample.source.drawn_rows}, and real queries may need far more or less."
            )
            findings.insert(0, Finding("provisional", message, "Tune again with `queries=`."))
        tried = [Setting(name, value, "tried") for name, value in settings.items()]
        today = next((setting.value for setting in result.settings if setting.name == self._name), None)
        return TuneResult.of(
            result,
            findings=tuple(findings),
            settings=[*tried, *(setting for setting in result.settings if setting.name not in settings)],
            knob=self._name,
            curve=curve,
            chosen=dict(settings) if confirmed else None,
            apply=subject.how_to_apply(settings) if confirmed and settings else None,
            provisional=provisional,
            tuning_queries=len(self._tuning),
            today=today,
            today_point=None if today is None else self._as_set(today, curve, result.k),
        )
