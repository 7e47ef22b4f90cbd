"""The terminal reports of approve, check, history and tune."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from asktwice.jobs.guard.approve import ApproveResult
from asktwice.jobs.guard.comparing import CheckResult
from asktwice.jobs.guard.state import Event
from asktwice.jobs.tune import TuneResult
from asktwice.measure.ladder import Point
from asktwice.model.verdict import Verdict
from asktwice.report.recall import print_details, print_estimates, print_figures, print_notes, title
from asktwice.report.run import Run
from asktwice.report.terminal import figure, paragraph, print_findings, say, span, table


def number(value: Any, form: str = "") -> str:
    if value is None:
        return "-"
    return format(round(value, 3) + 0.0, form) if form else figure(value)


def print_approval(run: Run[ApproveResult]) -> None:
    if print_estimates(run):
        return
    print_figures(run)
    print_notes(run.results)
    approved = [result for result in run.results if result.approved]
    left = dict.fromkeys(
        title(result) if run.traffic else result.index for result in run.results if not result.approved
    )
    if approved:
        say(f"Approved {len(approved)} of {len(run.results)}, in {run.state}. Schedule `asktwice check`.")
    if left:
        say(f"Not approved: {', '.join(left)}.")


def _visible_drop(result: CheckResult) -> float | None:
    """Recall cannot fall by more than it was."""
    drop = result.smallest_visible_drop
    return None if drop is None or drop > (result.baseline or 0) else drop


def print_check(run: Run[CheckResult]) -> None:
    if print_estimates(run):
        return
    if run.results:
        table(
            ("index", "queries", "baseline", "current", "drift", "could see", "verdict"),
            (
                (
                    title(result) + (f" at k = {result.k}" if result.k != 10 else ""),
                    f"{result.queries:,} {result.query_source}" if result.queries else result.query_source,
                    number(result.baseline),
                    number(result.current),
                    number(result.drift, "+.3f"),
                    number(_visible_drop(result), ".3f"),
                    result.verdict,
                )
                for result in run.results
            ),
        )
    print_details([result for result in run.results if result.verdict is not Verdict.OK], run.findings)
    for result in run.results:
        if result.verdict is Verdict.OK and (news := [f for f in result.findings if f.code in _NEWS]):
            say()
            say(f"{title(result)}, {result.query_source}:")
            print_findings(news)
    print_findings(run.findings)
    if run.unapproved:
        say()
        paragraph(f"No baseline, so not checked: {', '.join(run.unapproved)}.", indent="")
    if run.results:
        print_notes(run.results, notes=False)


# What a check that passes still mentions.
_NEWS = (
    "planner-avoids-index",
    "definition-changed",
    "setting-changed",
    "role-changed",
    "index-rebuilt",
    "row-count-changed",
    "k-changed",
    "pairs-gone",
    "no-fresh-queries",
    "partial-check",
    "full-scan",
)


def print_history(events: Sequence[Event], target: str, other_targets: Sequence[str]) -> None:
    if not events:
        say(f"No history for {target}." + (f" There is some for {', '.join(other_targets)}." if other_targets else ""))
        return
    table(
        ("when", "what", "index", "queries", "k", "baseline", "current", "verdict", "note"),
        (
            (
                event.at,
                "approve lower" if event.accepted_lower else event.kind,
                f"{event.index} ({event.variant})" if event.variant else event.index,
                event.query_source,
                str(event.k),
                number(event.baseline),
                number(event.current),
                event.verdict if event.kind == "check" else "",
                event.note or ("" if event.verdict is Verdict.OK else ", ".join(event.findings)),
            )
            for event in events
        ),
    )


def print_tuning(run: Run[TuneResult]) -> None:
    if print_estimates(run):
        return
    print_findings(run.findings)
    for result in run.results:
        print_details([result], run.findings)
        if result.curve:
            _print_curve(result)
    print_notes(run.results)


def _print_curve(result: TuneResult) -> None:
    def beside(point: Point) -> str:
        return ", ".join(f"{name}={value}" for name, value in point.settings.items() if name != result.knob)

    for companions, points in groupby(result.curve or (), beside):
        say()
        if companions:
            paragraph(f"With {companions}:")
        table(
            ("setting", f"recall on {result.tuning_queries:,} {result.query_source}", "p50 ms", "p95 ms", ""),
            (
                (
                    f"{result.knob}={point.value}",
                    span(point.recall),
                    f"{point.p50_ms:.2f}",
                    f"{point.p95_ms:.2f}",
                    ("chosen " if point.settings == result.chosen else "")
                    + (f"{point.exact_share:.0%} without the index" if point.exact_share else ""),
                )
                for point in points
            ),
            indent="  ",
        )
    say()
    recall = span(result.judged_recall)
    on_others = f"On {result.queries:,} other queries its recall is {recall}"
    if result.chosen:
        paragraph(f"{on_others}, which keeps {result.at_least:g}. To apply it:\n{result.apply}")
    elif result.chosen is not None:
        paragraph(f"{on_others}, which keeps {result.at_least:g} with no change.")
    else:
        paragraph(f"{result.verdict}: no setting is confirmed. Of the last one tried: {on_others.lower()}.")
