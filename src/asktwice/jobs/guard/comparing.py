"""Set one index's baselines against today, by the approved queries and by fresh ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from asktwice.jobs.guard.baseline import Baseline
from asktwice.jobs.guard.changes import changes, k_as_approved, row_count_changed, truth_has_changed
from asktwice.jobs.guard.partial import Schedule, Upkeep
from asktwice.jobs.guard.replay import fresh, replayed
from asktwice.jobs.guard.shapes import approved_and_newer, like_for_like
from asktwice.measure import budget
from asktwice.measure.explain import Case, with_causes
from asktwice.measure.phases import Job
from asktwice.measure.questions import Sample
from asktwice.measure.request import Source
from asktwice.measure.results import RecallResult, measured, reconcile
from asktwice.measure.setup import Setup
from asktwice.measure.trial import Graded, Trial
from asktwice.model.errors import Refusal
from asktwice.model.verdict import Finding, Verdict, worst
from asktwice.scoring.drift import Comparison, Limits, compare_fresh, compare_paired
from asktwice.scoring.result import optional
from asktwice.stores.protocol import Answer, Question

_MORE = 3  # times as many fresh queries, at the second look
_FEWEST_PAIRS = 30
_TRUTH_CORRECTED = Finding(
    "truth-corrected",
    "This baseline judged the statement against the table's nearest rows. Its truth now follows its own filters, "
    "floor and OFFSET, so the two figures cannot be compared, and any step between them is not drift.",
    "Approve it again.",
)


@dataclass(frozen=True)
class _Look:
    comparison: Comparison
    trial: Trial
    graded: Graded


@dataclass(frozen=True, kw_only=True)
class CheckResult(RecallResult):
    baseline: float | None = None
    current: float | None = None
    drift: float | None = None
    smallest_visible_drop: float | None = None
    approved_at: str = ""
    comparisons: Sequence[Comparison] | None = optional()
    partial: bool | None = optional()
    full_scan_at: str | None = optional()
    written_rows: int | None = optional()


class Comparing(Job):
    def __init__(
        self, baselines: Sequence[Baseline], limits: Limits, alpha: float, schedule: Schedule | None, setup: Setup
    ) -> None:
        self._limits, self._alpha, self._request, self._setup = limits, alpha, setup.request, setup
        self._most = budget.questions_allowed(setup, 2 * len(baselines))
        self._size = budget.bytes_to_read(setup, sum(2 * min(len(b.recalls), self._most) for b in baselines))
        if not schedule:
            budget.afford(setup, self._size)
        setup.progress.start("Finding the approved queries' rows, and drawing fresh queries")
        found = [(baseline, *self._approved(baseline)) for baseline in baselines]
        self._upkeep = schedule and Upkeep(schedule, setup, [(baseline, pairs) for baseline, pairs, _ in found])
        if self._upkeep and (trial := self._upkeep.updated()) and self._upkeep.written:
            self._parts = [(baseline, pairs, Sample(baseline.source, [])) for baseline, pairs, _ in found]
            self.trial, self._size = trial, self._upkeep.written.bytes
            return
        if self._upkeep:
            self._upkeep.afford(self._size)
        self._parts = [(baseline, pairs, newer or self._fresh(baseline)) for baseline, pairs, newer in found]
        approved = [question for _, pairs, _ in self._parts for question in pairs.values()]
        self.trial = Trial(setup, [*approved, *(q for *_, sample in self._parts for q in sample.questions)])
        if self._upkeep:
            self._upkeep.keep_from(self.trial)

    def _approved(self, baseline: Baseline) -> tuple[dict[int, Question], Sample | None]:
        """With the newer searches, where it is of traffic."""
        if shape := self._request.scope.shape:
            return approved_and_newer(self._setup.corpus, baseline, shape, self._most)
        return dict(islice(replayed(self._setup.corpus, baseline).items(), self._most)), None

    def _fresh(self, baseline: Baseline) -> Sample:
        count = min(self._request.sample or len(baseline.recalls), self._most)
        return fresh(self._setup.corpus, baseline, self._request, count, self._setup.progress)

    def ask(self) -> list[Answer]:
        return self.trial.ask(self.trial.truths.questions)

    def conclude(self) -> list[CheckResult]:
        seen = [self._looks(*part) for part in self._parts]
        decided = [
            _decide(baseline, looks, self._limits) for (baseline, *_), looks in zip(self._parts, seen, strict=True)
        ]
        figures = [
            measured(look.trial, sample, look.graded, self._size)
            for (look, *_), (*_, sample) in zip(decided, self._parts, strict=True)
        ]
        results: list[CheckResult] = []
        alarms = {}
        for (baseline, *_), looks, (look, verdict, findings), figure in zip(
            self._parts, seen, decided, reconcile(figures), strict=True
        ):
            if baseline.has_the_tables_truth and truth_has_changed(look.trial, look.graded):
                results.append(
                    CheckResult.of(
                        figure,
                        verdict=worst([figure.verdict, Verdict.INCONCLUSIVE]),
                        findings=(_TRUTH_CORRECTED, *figure.findings),
                    )
                )
                continue
            approved_k = k_as_approved(look.trial, baseline, look.graded)
            if approved_k != figure.k:
                verdict, findings = _at_another_k(approved_k, figure.k, verdict, findings)
            drop = look.comparison.baseline - look.comparison.current if verdict.exit_code == 1 else None
            findings += changes(look.trial, baseline, figure.role, look.graded, drop)
            findings += row_count_changed(baseline, census) if (census := self.trial.truths.census) else ()
            result = CheckResult.of(
                figure,
                verdict=worst([figure.verdict, verdict]),
                findings=(*findings, *figure.findings),
                baseline=look.comparison.baseline,
                current=look.comparison.current,
                drift=look.comparison.current - look.comparison.baseline if approved_k == figure.k else None,
                smallest_visible_drop=looks[-1].comparison.smallest_visible_drop,
                comparisons=[each.comparison for each in looks],
            )
            if result.verdict.exit_code == 1 and self._request.diagnose:  # an approved recall needs no explaining
                bar = max(look.comparison.baseline - self._limits.warning / 2, result.at_least or 0)
                alarms[len(results)] = Case(result, look.trial, look.graded, bar)
            results.append(result)
        explained = dict(zip(alarms, with_causes(list(alarms.values())), strict=True))
        results = [CheckResult.of(explained.get(at, result)) for at, result in enumerate(results)]
        if not (upkeep := self._upkeep):
            return results
        upkeep.save()
        written = None if upkeep.written is None else len(upkeep.written.ids)
        said = {"partial": written is not None, "full_scan_at": upkeep.full_scan_at, "written_rows": written}
        return [CheckResult.of(one, findings=(*one.findings, upkeep.finding), **said) for one in results]

    def _looks(self, baseline: Baseline, pairs: Mapping[int, Question], sample: Sample) -> list[_Look]:
        """The paired comparison, then the fresh one, of those that can be made."""
        trial, limits, alpha, looks = self.trial, self._limits, self._alpha, []
        if pairs and len((graded := trial.grade(list(pairs.values()))).hits.judged):
            before = baseline.recalls[np.array(list(pairs))[graded.hits.available > 0]]
            looks.append(_Look(compare_paired(before, graded.hits.judged, limits, alpha), trial, graded))
        if sample.questions and len((graded := trial.grade(sample.questions)).hits.judged):
            before, after = baseline.recalls, graded.hits.judged
            if baseline.source is Source.TRAFFIC and pairs:
                before, after = like_for_like(baseline, pairs, graded)
            if not len(after):
                return looks
            # Half of this comparison's share is kept for a second look.
            looks.append(_Look(compare_fresh(before, after, limits, alpha / 2), trial, graded))
            undecided = worst(look.comparison.verdict for look in looks) is Verdict.INCONCLUSIVE
            affordable = (1 + _MORE) * self._size <= self._request.scan_limit or not trial.corpus.reference
            if undecided and affordable and not baseline.source.is_real:
                count = _MORE * len(sample.questions)
                more = fresh(trial.corpus, baseline, self._request, count, trial.setup.progress).questions
                graded = (trial := Trial(trial.setup, more)).grade(more)
                looks[-1] = _Look(compare_fresh(baseline.recalls, graded.hits.judged, limits, alpha / 2), trial, graded)
        if not looks:
            raise Refusal(
                "cannot-replay",
                "No approved query fits today's rows, and there are no fresh ones.",
                "Approve it again with queries for these rows.",
            )
        return looks


def _at_another_k(then: int, now: int, verdict: Verdict, findings: list[Finding]) -> tuple[Verdict, list[Finding]]:
    """Fewer neighbours are easier to find. So a drop at a smaller k stands, and so does a pass at a larger one."""
    message = f"This is recall@{now} and the baseline is recall@{then}, so the step between them is not given as drift."
    finding = Finding("k-changed", message, "Put the setting back, or approve again.")
    if (now < then) == (verdict is Verdict.OK):
        return Verdict.INCONCLUSIVE, [finding, *(other for other in findings if other.code != "drift")]
    return verdict, [*findings, finding]


def _decide(baseline: Baseline, looks: Sequence[_Look], limits: Limits) -> tuple[_Look, Verdict, list[Finding]]:
    paired = next((look for look in looks if look.comparison.kind == "paired"), None)
    pairs = paired.comparison.queries if paired else 0
    findings = []
    if 2 * pairs < len(baseline.recalls):
        message = f"Only {pairs:,} of the {len(baseline.recalls):,} approved queries can still be asked."
        findings.append(Finding("pairs-gone", message, "Approve again, to restore the more sensitive comparison."))

    def is_only_noise(look: _Look) -> bool:
        if look.comparison.verdict is not Verdict.INCONCLUSIVE or len(looks) == 1:
            return False
        if look is paired:
            return pairs < _FEWEST_PAIRS <= looks[-1].comparison.queries
        if baseline.source is Source.TRAFFIC:  # of many small shapes, some always seem a little worse by chance
            return 2 * pairs >= len(baseline.recalls)
        # Fresh rows stand for new rows. With none added or removed, they differ from the approved by chance.
        census = paired.trial.truths.census if paired else None
        same_rows = census is not None and census.rows == baseline.conditions["rows"] and pairs == len(baseline.recalls)
        return same_rows and not baseline.source.is_real

    counted = [look for look in looks if not is_only_noise(look)] or looks
    verdict = worst(look.comparison.verdict for look in counted)
    look = next(look for look in counted if look.comparison.verdict is verdict)
    seen = look.comparison
    which = "approved" if seen.kind == "paired" else "fresh"
    fell = f"from {seen.baseline:.3f} to {seen.current:.3f} on {seen.queries:,} {which} queries"
    if verdict is Verdict.INCONCLUSIVE:
        remedy = "Check again with a larger `sample=`; if the baseline is small, approve a larger one."
        if baseline.source is Source.TRAFFIC:
            remedy = "Check again once the log holds more searches since the approval, with a larger `sample=`."
        findings.insert(0, Finding("drift-unproven", f"Recall went {fell}, which noise could explain.", remedy))
    elif verdict is not Verdict.OK:
        elsewhere = seen.kind == "fresh" and paired is not None and paired.comparison.verdict is Verdict.OK
        because = " The approved queries held, so the loss lies where they do not look." if elsewhere else ""
        findings.insert(0, Finding("drift", f"Recall fell {fell}.{because}"))
    elif all(each.comparison.smallest_visible_drop >= each.comparison.baseline > limits.critical for each in looks):
        verdict = Verdict.INCONCLUSIVE
        message = "There are too few queries to show a drop of any size."
        findings.insert(0, Finding("too-few-queries", message, "Approve it again with more."))
    return look, verdict, findings
