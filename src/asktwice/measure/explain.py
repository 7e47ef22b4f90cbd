"""Name the cause of a poor recall that an experiment shows, the one that matters first; or say that none does."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from asktwice.measure.experiment import USUAL_BAR, Experimenting, own_hits, spelt
from asktwice.measure.ordering import OUT_OF_ORDER, Ordering, built_for
from asktwice.measure.results import RecallResult
from asktwice.measure.trial import Graded, Trial
from asktwice.measure.unreachable import unreachable_rows
from asktwice.model.errors import Refusal
from asktwice.model.metric import Metric
from asktwice.model.verdict import Finding, Verdict
from asktwice.scoring.hits import Hits
from asktwice.scoring.interval import mean_interval
from asktwice.stores.experiments import PROBES, RE_RANKING, Knob, Step, is_mostly_short_lists
from asktwice.stores.protocol import Path
from asktwice.stores.subject import UNTRIED

_EXPERIMENT_QUESTIONS = 200
_NOTABLY_MANY = 0.01
_WIDE = 16  # times k
_SOUND_UNDER_A_FILTER = 0.75
_WASTED_PLACES = ("null-vectors", "unknown-ids", "repeated-ids")
_VERDICTS_REASONS = ("contract-broken", "drift")


class Case(NamedTuple):
    result: RecallResult
    trial: Trial
    graded: Graded
    bar: float | None  # the recall that it should have had


def with_causes(cases: Sequence[Case]) -> list[RecallResult]:
    """The results of one index, with causes attached to the worst."""
    ailing = [case for case in cases if _ails(case.result, case.graded, case.bar)]
    worst = min(ailing, key=lambda case: case.graded.hits.judged.mean(), default=None)
    explained = []
    for result, trial, graded, bar in cases:
        causes: list[Finding] = []
        try:
            with trial.subject.experiments():
                if worst is not None and result is worst.result:
                    found = _causes(trial, graded, bar, result.findings)
                    causes += (f if f.code == "not-diagnosed" else replace(f, role="cause") for f in found)
                causes.extend(unreachable_rows(trial, graded))
        except Refusal as refusal:  # the figure stands without its explanation
            causes.append(replace(refusal.finding, code="not-diagnosed"))
        # A change of setting that has been tried back is the first cause, and no later remedy may undo its own.
        leading = [finding for finding in result.findings if finding.code in _VERDICTS_REASONS or finding.sets]
        rest = [finding for finding in result.findings if finding not in (*leading, *causes)]
        settled = {name for finding in leading for name in finding.sets}
        causes = [replace(cause, remedy="") if settled & set(cause.sets) else cause for cause in causes]
        explained.append(replace(result, findings=(*leading, *causes, *rest)))
    return explained


def _ails(result: RecallResult, graded: Graded, bar: float | None) -> bool:
    if result.verdict in (Verdict.CRITICAL, Verdict.WARNING):
        return True
    members = _through_the_index(graded)
    if not members:
        return False
    hits = graded.hits.take(np.array(members))
    short = np.mean(hits.returned < hits.available) >= _NOTABLY_MANY
    if bar and result.verdict is not Verdict.OK:  # what would lift it is worth knowing before it is shown broken
        return bool(short or hits.judged.mean() < bar)
    return bool(short) or mean_interval(hits.judged).high < (bar or USUAL_BAR)


def _through_the_index(graded: Graded) -> list[int]:
    asked = zip(graded.answers, graded.hits.available, own_hits(graded).available, strict=True)
    return [at for at, (one, *rows) in enumerate(asked) if one.path is not Path.EXACT and all(rows) and not one.error]


def _causes(trial: Trial, graded: Graded, bar: float | None, known: Sequence[Finding]) -> list[Finding]:
    members, copy = _through_the_index(graded), [finding for finding in known if finding.code == "reduced-copy"]
    if not members:
        return copy
    experiment = Experimenting(trial, graded, members, _EXPERIMENT_QUESTIONS, bar)
    found, recall = trial.subject.diagnose(experiment), experiment.hits.judged.mean()
    is_explained = found and own_hits(experiment.best[1]).judged.mean() >= experiment.bar
    if recall < experiment.bar and not is_explained:
        found = _further(trial, experiment, found, known)
    if recall - graded.hits.take(np.array(members)).judged.mean() >= 1 - recall:  # the copy loses more than the index
        return [*copy, *found]
    return found


def _further(trial: Trial, experiment: Experimenting, own: list[Finding], known: Sequence[Finding]) -> list[Finding]:
    """What the settings can do, and what stands in the way where they are not enough."""
    knob, steps = trial.subject.knob(), []
    if knob and not any(finding.sets for finding in own):
        start = max(2 * knob.current, experiment.depth if knob.bounds_results else 1)
        steps = experiment.cure([knob.raised(start), *knob.others])
    settings = list(_of_steps(trial, knob, steps, known)) if knob else []
    tried, graded = experiment.best
    best = own_hits(graded).judged
    is_weak = bool(knob and not own and _needs_a_vast_search(trial, knob, experiment, steps))
    if best.mean() >= experiment.bar and (own or steps) and not is_weak:
        return [*own, *settings]
    limit = f"No setting tried takes recall past {best.mean():.3f}, which it has with {spelt(tried)}." if tried else ""
    limit = "No setting tried helps." if tried and not (steps or own) else limit
    is_stuck = mean_interval(best).high < experiment.bar or not knob
    if is_stuck or is_weak:
        looks = [graded, *(last for _, last in experiment.tried[-1:])]  # the last had any re-ranking at its longest
        if not own and any(_is_mostly_wasted_places(look.hits) for look in looks):
            return [finding for code in _WASTED_PLACES for finding in known if finding.code == code]
        orders = [Ordering(trial, look.questions, look.answers) for look in looks if not trial.corpus.reduced]
        if metric := next(filter(None, (order.surely_by for order in orders)), None) or built_for(trial, graded):
            return [_wrong_metric(trial, metric, limit)]
        disorder = min((order.disorder for order in orders), default=0)
        if knob and is_weak and disorder < OUT_OF_ORDER:
            return _with_a_weak_graph(trial, knob, experiment, settings)
        if is_stuck and not own and (deeper := _beyond_settings(trial, knob, experiment, disorder, limit)):
            settings_lose_more = best.mean() - experiment.hits.judged.mean() >= 1 - best.mean()
            return [*settings, deeper] if settings_lose_more else [deeper, *settings]
    if own or (steps and not is_stuck):
        return [*own, *settings]
    message = f"No experiment shows a cause{' for the rest of the loss' * bool(steps)}. {limit}"
    return [*settings, Finding("no-cause-found", message.strip())]


def _wide(knob: Knob, experiment: Experimenting) -> dict[str, str]:
    """The first of the widths that were tried at which a sound graph loses little."""
    ladder = knob.ladder(knob.current or 1)
    return {knob.name: str(next((n for n in ladder if n >= _WIDE * max(experiment.hits.k, 10)), knob.most))}


def _needs_a_vast_search(trial: Trial, knob: Knob, experiment: Experimenting, steps: Sequence[Step]) -> bool:
    """Width makes up for any graph in the end, so that it helps does not show that it was too low."""
    codes = [step.code for step in steps]
    if knob.too_low == PROBES or knob.capped or codes not in ([knob.too_low], [knob.too_low, RE_RANKING]):
        return False
    if int(steps[0].settings[knob.name]) <= int((wide := _wide(knob, experiment))[knob.name]):
        return False
    hits = experiment.ask(wide)
    left_by_codes = experiment.ask(steps[0].settings).judged.mean() if steps[1:] else 1
    found = mean_interval(hits.judged).high / left_by_codes
    if _is_plain(trial):
        return bool(found < USUAL_BAR)
    is_direct = trial.subject.longest_shortlist(experiment.questions[0]) <= experiment.depth
    return is_direct and not is_mostly_short_lists(hits) and bool(found < _SOUND_UNDER_A_FILTER)


def _with_a_weak_graph(trial: Trial, knob: Knob, experiment: Experimenting, narrow: list[Finding]) -> list[Finding]:
    """A weak graph also loses more to any narrowness, so the width leads only if it costs twice as much."""
    recall = experiment.ask(wide := _wide(knob, experiment)).judged.mean()
    message = f"Even a wide search of the graph, with {spelt(wide)}, finds {recall:.3f}."
    weak = Finding("weak-index", message, trial.subject.how_to_rebuild())
    return [*narrow, weak] if recall - experiment.hits.judged.mean() >= 2 * (1 - recall) else [weak, *narrow]


def _is_plain(trial: Trial) -> bool:
    return trial.is_bare or trial.subject.is_as_good_as_bare()


def _is_mostly_wasted_places(hits: Hits) -> bool:
    return bool(2 * (hits.unknown + hits.repeated).sum() >= (hits.available - hits.hits).sum() > 0)


def _of_steps(trial: Trial, knob: Knob, steps: Sequence[Step], known: Sequence[Finding]) -> Iterator[Finding]:
    """The first has the whole remedy."""
    for step in steps:
        now = f"{knob.name} is {knob.current or 'unset'}. " * (step.code == knob.too_low)
        remedy, settings = "", steps[-1].settings
        if step is steps[0]:
            remedy = "`asktwice tune` finds the least that will do."
            # Pasted together, a second statement for the same setting would undo the first.
            if not any(name in finding.sets for finding in known for name in settings):
                remedy = f"Search with this; {remedy}\n{trial.subject.how_to_apply(settings)}"
        yield Finding(step.code, now + step.evidence, remedy)


def _wrong_metric(trial: Trial, metric: Metric, limit: str) -> Finding:
    judged = trial.corpus.metric
    return Finding(
        "wrong-metric",
        f"It is judged by {judged}, and it ranks by {metric}. {limit}".strip(),
        f"If the application means {metric}, give `metric='{metric}'`. Otherwise search by {judged}, with an "
        f"index built for it. {UNTRIED}",
    )


def _beyond_settings(
    trial: Trial, knob: Knob | None, experiment: Experimenting, disorder: float, limit: str
) -> Finding | None:
    subject = trial.subject
    if disorder >= OUT_OF_ORDER:
        return Finding(
            "coarse-quantisation",
            f"The index ranks by compressed vectors: {disorder:.0%} of the pairs that it returns are the "
            f"wrong way round. {limit}".strip(),
            f"Re-rank a longer shortlist by the whole vectors, or build it with finer codes. {UNTRIED}",
        )
    if knob is None:
        return None
    if knob.capped:
        return replace(knob.capped, message=f"{knob.capped.message} {limit}".strip())
    is_plain = _is_plain(trial)
    if not is_plain and (rows := subject.longest_shortlist(experiment.questions[0])) > experiment.depth:
        remedy = f"Widen that shortlist, and {knob.name} with it. Put any filter inside it. Then measure again."
        return Finding(
            "effort-is-not-enough", f"The statement picks from a shortlist of {rows:,} rows. {limit}", remedy
        )
    if knob.too_low == PROBES:  # with every list read, how they were built cannot matter
        return None
    if is_plain:
        return Finding("weak-index", f"The graph does not lead to the missed rows. {limit}", subject.how_to_rebuild())
    return Finding("effort-is-not-enough", limit, f"Give the filter its own index or partition. {UNTRIED}")
