"""Record today's recall as the one to keep."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from asktwice.jobs.guard.baseline import Baseline, pack_queries, question_of, recipe_of, require_no_secret
from asktwice.jobs.guard.changes import group_sizes, truth_has_changed
from asktwice.jobs.guard.state import State
from asktwice.jobs.recall import Measuring, each_index
from asktwice.measure.request import Request, Source
from asktwice.measure.results import RecallResult, flatters
from asktwice.measure.setup import Setup
from asktwice.measure.trial import Graded, Trial
from asktwice.model.errors import InputError
from asktwice.model.progress import Progress
from asktwice.model.verdict import Finding, Verdict, worst
from asktwice.scoring import drift
from asktwice.scoring.interval import mean_interval
from asktwice.scoring.result import optional
from asktwice.stores.store import Store

_ACCEPT = "Fix the cause, or approve it on purpose with `accept_lower=True` and `note=WHY`."
# One index, watched by two sources that are each compared in two ways, the fresh one twice.
_USUAL_ALPHA = drift.FALSE_ALARMS / 8
_ROOM_TO_CHECK = 3  # the approved queries, as many fresh ones, and a table that has grown
_RARE, _FEWEST_SEARCHES = 0.05, 30  # a shape with less of the traffic, and fewer searches, is not watched


@dataclass(frozen=True)
class Approval:
    note: str | None = None
    accept_lower: bool = False
    keep_seed: bool = True  # draw as the last approval did, so that an unchanged table reads the same

    def __post_init__(self) -> None:
        if self.accept_lower and not (self.note or "").strip():
            raise InputError("`accept_lower=True` needs a reason, which history keeps. Give it with `note=`.")


@dataclass(frozen=True, kw_only=True)
class ApproveResult(RecallResult):
    smallest_visible_drop: float | None = optional()
    approved: bool = False
    _baseline: Baseline | None = field(default=None, repr=False, compare=False)


def approve(
    store: Store, state: State, approval: Approval, request: Request, progress: Progress
) -> list[ApproveResult]:
    require_no_secret(request)
    if not request.dry_run:
        state.require_writable()
    results = list(map(ApproveResult.of, each_index(store, request, partial(_Approving, state, approval), progress)))
    if recorded := [(result._baseline, result) for result in results if result.approved and result._baseline]:
        state.approve(recorded, approval.note)
    return results


class _Approving(Measuring):
    def __init__(self, state: State, approval: Approval, setup: Setup) -> None:
        setup = setup.asking(replace(setup.request, repeats=_ROOM_TO_CHECK))
        self._state, self._approval, request = state, approval, setup.request
        self._question = question_of(setup.index, request)
        earlier = state.lineage(setup.name, request.sources[0], self._question)
        super().__init__(
            setup.asking(replace(request, seed=earlier[-1].seed)) if earlier and approval.keep_seed else setup
        )

    def conclude(self) -> list[ApproveResult]:
        """An index's sources are approved together or not at all."""
        job: Measuring = self
        results = job.grade()
        if needed := self._sample_needed():
            job = Measuring(replace(self.trial.setup, request=replace(self._request, sample=needed), shared_with=()))
            results = job.grade()
        explained = job.explain(results)
        judged = [
            self._judge(r, job.trial, job.graded[r.query_source]) if r.recall else ApproveResult.of(r)
            for r in explained
        ]
        approved = all(result.verdict is Verdict.OK and result._baseline for result in judged)
        return [replace(result, approved=approved) for result in judged]

    def _sample_needed(self) -> int | None:
        """The first sample is a pilot. It shows the variance, which may call for a larger one."""
        if self._request.sample is not None or self._request.sources[0].is_real or not self.graded:
            return None
        needed = max(drift.sample_for_baseline(graded.hits.judged) for graded in self.graded.values())
        drawn = max(len(graded.questions) for graded in self.graded.values())
        too_dear = self.trial.corpus.reference and self.scan_bytes * needed / drawn > self._request.scan_limit
        return needed if needed > drawn >= drift.FEWEST_QUERIES and not too_dear else None  # fewer: there are no more

    def _judge(self, result: RecallResult, trial: Trial, graded: Graded) -> ApproveResult:
        request, context, census = self._request, trial.subject.context(), trial.truths.census
        baseline = Baseline(
            index=self.trial.setup.name,
            source=Source(result.query_source),
            question=self._question,
            recipe=recipe_of(self.trial.setup.index, request),
            conditions={
                "definition": context.definition,
                "builds": context.builds,
                "settings": {setting.name: setting.value for setting in result.settings},
                "role": result.role,
                "rows": result.rows,
                **({"group_sizes": group_sizes(graded, census)} if request.scope.per and census else {}),
                **({"index": result.index} if request.traffic else {}),
                **({"k": result.k} if request.traffic or graded.narrowed_by else {}),
            },
            seed=request.seed,
            recalls=graded.hits.judged,
            packed_queries=pack_queries(
                graded.questions, graded.hits, request.scope.statement is not None, self.trial.subject.takes
            ),
        )
        visible = drift.smallest_visible_drop(
            2 * float(baseline.recalls.var()), len(baseline.recalls), drift.Limits(), _USUAL_ALPHA
        )
        if result.share and result.share < _RARE and result.queries < _FEWEST_SEARCHES:
            rare = Finding("too-rare", "It has too few searches for a check to show any drop, so it gets no baseline.")
            return ApproveResult.of(result, findings=(*result.findings, rare))
        earlier = self._state.lineage(baseline.index, baseline.source, self._question)
        if any(old.has_the_tables_truth for old in earlier) and truth_has_changed(trial, graded):
            earlier = [old for old in earlier if not old.has_the_tables_truth]
        objections = _objections(baseline, visible, earlier)
        verdict = worst([result.verdict, Verdict.INCONCLUSIVE]) if flatters(result.findings) else result.verdict
        if objections and not self._approval.accept_lower:
            verdict = worst([verdict, Verdict.WARNING])
            objections = [replace(finding, remedy=_ACCEPT) for finding in objections]
        return ApproveResult.of(
            result,
            verdict=verdict,
            findings=(*objections, *result.findings, *_small_sample(baseline, visible)),
            smallest_visible_drop=visible,
            _baseline=replace(baseline, accepted_lower=bool(objections)),
        )


def _objections(baseline: Baseline, visible: float, earlier: Sequence[Baseline]) -> list[Finding]:
    limits, recall, objections = drift.Limits(), float(baseline.recalls.mean()), []
    if recall <= max(limits.critical, visible):
        message = (
            f"A baseline of {recall:.3f} on {len(baseline.recalls):,} queries could never raise a critical alarm: "
            f"that takes a drop of {max(limits.critical, visible):.2f}."
        )
        objections.append(Finding("baseline-cannot-alarm", message))
    if earlier:
        # Against the best since the bar was last lowered, so that small steps cannot walk it down.
        best = max(earlier, key=lambda old: mean_interval(old.recalls).low)
        for old in (best, earlier[-1]):
            comparison = drift.compare_fresh(old.recalls, baseline.recalls, limits, drift.FALSE_ALARMS)
            if comparison.shown or comparison.verdict is not Verdict.OK:
                message = f"Recall is {recall:.3f}, below the {comparison.baseline:.3f} approved at {old.approved_at}."
                return [*objections, Finding("lower-baseline", message)]
    return objections


def _small_sample(baseline: Baseline, visible: float) -> list[Finding]:
    if visible <= 1.25 * drift.DROP_TO_CATCH:
        return []
    seen = f"only a drop of {visible:.2f} or more" if visible <= baseline.recalls.mean() else "no drop of any size"
    return [
        Finding(
            "small-baseline",
            f"With {len(baseline.recalls):,} queries, a check is sure to see {seen}.",
            f"About {drift.sample_for_baseline(baseline.recalls):,} queries would see {drift.DROP_TO_CATCH}.",
        )
    ]
