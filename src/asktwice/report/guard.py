"""The reports of `approve`, `check` and `history`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

from asktwice.jobs.guard.approve import ApproveResult
from asktwice.jobs.guard.comparing import CheckResult
from asktwice.jobs.guard.state import Event
from asktwice.model.verdict import Verdict
from asktwice.report import charts, outline
from asktwice.report.blocks import Block, Blocks, Figure, Lead, Prose, Section, Table
from asktwice.report.lead import worst_first
from asktwice.report.recall import of_recall
from asktwice.report.run import Run
from asktwice.report.terminal import show
from asktwice.report.words import RECALL_KEY, counted, figure, source, title

# What a check that passes still mentions.
_NEWS = (
    *("planner-avoids-index", "definition-changed", "setting-changed", "role-changed", "index-rebuilt"),
    *("row-count-changed", "k-changed", "pairs-gone", "no-fresh-queries", "partial-check", "full-scan"),
)


def of_approval(run: Run[ApproveResult]) -> Blocks:
    lead, *rest = of_recall(run)
    yield lead
    approved = sum(result.approved for result in run.results)
    if approved:
        yield Prose(f"Approved {approved} of {len(run.results)}, in {run.state}. Schedule `asktwice check`.")
    if left := dict.fromkeys(title(one) if run.traffic else one.index for one in run.results if not one.approved):
        yield Prose(f"Not approved: {', '.join(left)}.")
    yield from rest
    yield from _over_time(run.history)


def of_check(run: Run[CheckResult]) -> Blocks:
    yield (lead := outline.opening(run))
    yield from outline.of_the_run(run, lead)
    yield Table(
        ("index", "queries", "baseline", "current", "drift", "catches a drop of", "verdict"),
        [
            (
                title(result) + (f" at k = {result.k}" if result.k != 10 else ""),
                counted(result),
                figure(result.baseline),
                figure(result.current),
                "-" if result.drift is None else f"{round(result.drift, 3) + 0.0:+.3f}",
                _visible_drop(result),
                result.verdict,
            )
            for result in worst_first(run.results)
        ],
        key=f"{RECALL_KEY} Drift is current recall less the approved baseline. With so many queries, a check "
        "catches a drop of the size shown 95 times in 100, and may miss a smaller one.",
    )
    if run.unapproved:
        yield Prose(f"No baseline, so not checked: {', '.join(run.unapproved)}.")
    yield from outline.sections(run.results, lead, run.findings, lambda finding: finding.code in _NEWS)
    yield from _over_time(run.history)
    yield outline.caveats(run.results)


def _visible_drop(result: CheckResult) -> str:
    """Recall cannot fall by more than it was."""
    if (drop := result.smallest_visible_drop) is None:
        return "-"
    return "no size" if drop > (result.baseline or 0) else f"{drop:.3f}"


def print_history(events: Sequence[Event], target: str, other_targets: Sequence[str]) -> None:
    others = f" There is some for {', '.join(other_targets)}." * bool(other_targets)
    show(
        of_history(Run("history", target, [], history=events))
        if events
        else [Prose(f"No history for {target}.{others}")]
    )


def of_history(run: Run[Any]) -> Blocks:
    if watched := list(_series(run.history, only_watched=True).values()):
        yield _standing(min(watched, key=_rank), len(watched))
    yield from _over_time(run.history)
    rows = [
        (
            event.at,
            "approve lower" if event.accepted_lower else event.kind,
            title(event),
            event.query_source,
            str(event.k),
            figure(event.baseline),
            figure(event.current),
            event.verdict if event.kind == "check" else "",
            event.note or ("" if event.verdict is Verdict.OK else ", ".join(event.findings)),
        )
        for event in run.history
    ]
    table = Table(("when", "what", "index", "queries", "k", "baseline", "current", "verdict", "note"), rows)
    yield Section("Events, oldest first", [table], is_folded=bool(watched)) if rows else Prose("No history.")


def _rank(events: Sequence[Event]) -> tuple[int, bool, float, float]:
    last = events[-1]
    drift = last.current - last.baseline if last.current is not None and last.baseline is not None else 0
    return list(Verdict).index(last.verdict), last.kind == "check", drift, last.current or 0


def _standing(events: Sequence[Event], baselines: int) -> Lead:
    last = events[-1]
    subject = f"{title(last)}, on {source(last)}" + f", the worst of {baselines} baselines" * (baselines > 1)
    lead = Lead(last.verdict, subject)
    if last.kind != "check":
        line = f"Recall@{last.k} was approved at {figure(last.current)} on {last.at}, and has not been checked since."
        return replace(lead, verdict="unchecked", lines=[line])
    found = "gave no figure" if last.current is None else f"found a recall of {figure(last.current)}"
    against = f", against a baseline of {figure(last.baseline)}" * (None not in (last.baseline, last.current))
    note = f" ({' '.join(last.note.split())})" if last.note else ""
    lines = [f"The last check, at {last.at}{note}, {found}{against}."]
    if failing := list(takewhile(lambda event: event.verdict is not Verdict.OK, reversed(events))):
        since = f"No check has passed since {failing[-1].at}. " * (len(failing) > 1)
        lines.append(f"{since}Its findings: {', '.join(last.findings)}. `asktwice check` gives the cause and remedy.")
    return replace(lead, lines=lines)


def _series(history: Sequence[Event], only_watched: bool = False) -> dict[str, list[Event]]:
    series: dict[str, list[Event]] = {}
    for event in history:
        if event.is_watched or not only_watched:
            series.setdefault(f"{title(event)}, on {source(event)}, k = {event.k}", []).append(event)
    return series


def _over_time(history: Sequence[Event]) -> Blocks:
    for name, events in sorted(_series(history).items(), key=lambda series: _rank(series[1])):
        notes = [
            Prose(f"{one.at}, {'approved lower' if one.accepted_lower else one.kind}: {one.note}", is_quiet=True)
            for one in events
            if one.note
        ]
        is_well = events[-1].verdict is Verdict.OK or not events[-1].is_watched
        blocks: list[Block] = [Figure(partial(charts.history, events)), *notes]
        yield Section(f"History of {name}", blocks, is_folded=is_well, in_terminal=False)
