"""Measure the recall of a store's indexes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from asktwice.jobs.defaults import with_shared_remedies
from asktwice.measure import budget
from asktwice.measure.explain import Case, with_causes
from asktwice.measure.phases import Job, Order, require_connections, run_orders
from asktwice.measure.questions import Sample, gather
from asktwice.measure.request import DEFAULT_SAMPLE, Request, Source
from asktwice.measure.results import RecallResult, measured, reconcile, unmeasured
from asktwice.measure.setup import Setup
from asktwice.measure.traffic import Traffic, shapes_to_replay
from asktwice.measure.trial import Graded, Trial
from asktwice.measure.widening import allow_for_widening
from asktwice.model.errors import ArgumentError, InputError, Refusal
from asktwice.model.progress import Progress
from asktwice.model.verdict import Finding, Verdict
from asktwice.scoring.interval import mean_interval
from asktwice.stores.protocol import Answer, Question
from asktwice.stores.store import Store

# Under a contract, this many times the sample is drawn; the rest is asked only if the first part cannot tell.
_RESERVE = 4
_OF_ONE_SOURCE = ("no-room", "no-neighbours", "search-failed")


def measure_recall(store: Store, request: Request, progress: Progress) -> list[RecallResult]:
    return each_index(store, request, Measuring, progress)


def each_index(store: Store, request: Request, job: Callable[[Setup], Job], progress: Progress) -> list[RecallResult]:
    """One index's refusal never hides another's result. Input that suits no index is an error."""
    require_connections(store, request)
    if request.traffic:
        return _each_shape(store, request.traffic, request, Estimating if request.dry_run else job, progress)
    if (search := request.scope.search) and not search.name:
        raise InputError("`request=`, `ids=`, `header=` and `timeout=` describe a search. Name it with `search=`.")
    if request.embedder and request.queries is None:
        raise InputError("`embed=` embeds the questions of `queries=`. Give them, or leave it out.")
    indexes = (
        [store.choose_rows(request.indexes, request.scope)] if search else store.choose(request.indexes, request.scope)
    )
    if not indexes:
        raise Refusal(
            "no-indexes",
            "No index here orders by a distance, so there is nothing to measure.",
            "Check TARGET's database and the login's rights, or name the application's own search with `search=`.",
        )
    results: list[RecallResult] = []
    errors: list[InputError] = []
    orders = [Order(index, request, Estimating if request.dry_run else job) for index in indexes]
    for index, outcome in zip(indexes, run_orders(store, orders, progress), strict=True):
        if isinstance(outcome, Refusal):
            results.append(unmeasured(index, request, request.sources[0], outcome.finding))
        elif isinstance(outcome, InputError):
            errors.append(outcome)
            finding = Finding("not-applicable", str(outcome), "Pick the indexes that it suits with `index=`.")
            results.append(unmeasured(index, request, request.sources[0], finding))
        else:
            results += outcome
    if len(errors) == len(indexes):
        raise errors[0]
    if request.scope.statement is not None and not request.indexes:
        # The statement is the subject. The indexes that it does not search were only candidates.
        searched = [result for result in results if not _is_beside_the_point(result)]
        if not searched and errors:
            raise errors[0]
        return searched or results
    return results


def _each_shape(
    store: Store, traffic: Traffic, request: Request, job: Callable[[Setup], Job], progress: Progress
) -> list[RecallResult]:
    shapes = shapes_to_replay(traffic, request.indexes, store)
    orders, results = [Order(shape.rows, request.of_shape(shape), job) for shape in shapes], list[RecallResult]()
    for order, outcome in zip(orders, run_orders(store, orders, progress), strict=True):
        if isinstance(outcome, ArgumentError) and outcome.argument == "statement":
            outcome = Refusal("statement-not-understood", f"The statement cannot be judged: {outcome.cause}", "")
        if isinstance(outcome, InputError):
            raise outcome
        if isinstance(outcome, Refusal):
            outcome = [unmeasured(order.index, order.request, Source.TRAFFIC, outcome.finding)]
        results += outcome
    return with_shared_remedies(results)


def _is_beside_the_point(result: RecallResult) -> bool:
    return result.recall is None and any(f.code in ("other-index", "not-applicable") for f in result.findings)


class Estimating(Job):
    """A dry run."""

    def __init__(self, setup: Setup, sources: Sequence[str] = ()) -> None:
        self.trial, self._sources = Trial(setup, []), sources or ["+".join(setup.request.sources)]
        self._size = budget.afford(setup, budget.bytes_expected(setup, setup.request.sample or DEFAULT_SAMPLE))

    def ask(self) -> list[Answer]:
        return []

    def conclude(self) -> list[RecallResult]:
        setup, finding = (
            self.trial.setup,
            Finding("dry-run", "Nothing was measured.", "Run again without `dry_run=True`."),
        )
        result = unmeasured(setup.index, setup.request, "", finding, verdict=Verdict.INCONCLUSIVE)
        return [replace(result, query_source=source, scan_bytes=self._size) for source in self._sources]


class Measuring(Job):
    def __init__(self, setup: Setup) -> None:
        self._request = request = setup.request
        self._first = request.sample or DEFAULT_SAMPLE
        most = self._first * _RESERVE if request.sample is None and request.at_least is not None else self._first
        self._samples, self.scan_bytes = gather(setup, self._first, most)
        self.trial = Trial(setup, [question for sample in self._samples for question in sample.questions])
        self.graded: dict[str, Graded] = {}  # by source, for the results that have a figure

    def _first_of(self, sample: Sample) -> Sequence[Question]:
        return sample.questions if sample.source.is_real else sample.questions[: self._first]

    def ask(self) -> list[Answer]:
        return [answer for sample in self._samples for answer in self.trial.ask(self._first_of(sample))]

    def conclude(self) -> Sequence[RecallResult]:
        return self.explain(self.grade())

    def grade(self) -> list[RecallResult]:
        return reconcile([self._result(sample) for sample in self._samples])

    def _result(self, sample: Sample) -> RecallResult:
        findings = sample.findings
        try:
            if sample.questions:
                result = measured(self.trial, sample, graded := self._grade_until_settled(sample), self.scan_bytes)
                self.graded[sample.source] = graded
                return allow_for_widening(result, self.trial, graded)
        except Refusal as refusal:
            if refusal.finding.code not in _OF_ONE_SOURCE:
                raise
            findings = (refusal.finding,)
        return unmeasured(self.trial.setup.index, self._request, sample.source, *findings)

    def _grade_until_settled(self, sample: Sample) -> Graded:
        """The interval holds under repeated looks, so stopping as soon as it clears the bar is no cheat."""
        count, at_least = len(self._first_of(sample)), self._request.at_least
        while True:
            graded = self.trial.grade(sample.questions[:count])
            if at_least is None or count >= len(sample.questions) or not len(graded.hits.judged):
                return graded
            interval = mean_interval(graded.hits.judged)
            if not interval.low < at_least <= interval.high:
                return graded
            count *= 2

    def explain(self, results: Sequence[RecallResult]) -> Sequence[RecallResult]:
        if not self._request.diagnose:
            return results
        bar = self._request.at_least
        diagnosed = iter(
            with_causes([Case(r, self.trial, self.graded[r.query_source], bar) for r in results if r.recall])
        )
        return [next(diagnosed) if result.recall else result for result in results]
