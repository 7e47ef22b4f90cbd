"""The report of `tune`: the setting to apply, then the curve that it was chosen from."""

from dataclasses import replace
from functools import partial

from asktwice.jobs.tune import TuneResult
from asktwice.measure.ladder import Point
from asktwice.model.verdict import Verdict
from asktwice.report import charts, outline
from asktwice.report.blocks import Blocks, Figure, Lead, Section, Table
from asktwice.report.details import details
from asktwice.report.lead import lead_of, worst_first
from asktwice.report.run import Run
from asktwice.report.words import RECALL_KEY, asked, assignments, figure, span, title

_LEADING = ("provisional", "nothing-to-tune")


def of_tuning(run: Run[TuneResult]) -> Blocks:
    """Each index has a statement of its own, so none is folded. The one that is worst off today comes first."""
    ranked = sorted(worst_first(run.results), key=lambda one: (list(Verdict).index(one.verdict), _today(one)))
    leads = list(map(_lead, ranked))
    yield (first := outline.opening(run, leads[0] if leads else None))
    yield from leads[1:]
    yield from outline.of_the_run(run, first)
    for result, lead in zip(ranked, leads, strict=True):
        if result.curve:
            yield Section(f"The settings tried on {title(result)}", _curve(result))
        rest = [finding for finding in result.findings if finding not in (*lead.findings, *run.findings)]
        if result.recall or rest:
            under = f", with {_tried(result)}" * bool(result.curve and _tried(result))
            yield Section(f"{title(result)}{under}", details(result, rest))
    yield outline.caveats(run.results)


def _today(result: TuneResult) -> float:
    return result.today_point.recall.value if result.today_point else 1


def _tried(result: TuneResult) -> str:
    return assignments({setting.name: setting.value for setting in result.settings if setting.source == "tried"})


def _lead(result: TuneResult) -> Lead:
    lead = lead_of(result)
    if not result.curve:
        return lead
    found = f"recall@{result.k} is {span(result.judged_recall)} on {asked(result)}"
    contract = f"the contract of {result.at_least:g}"
    lines = [f"No setting is confirmed to keep {contract}. With {_tried(result)}, {found}."]
    if result.chosen is not None:
        lines = [
            f"{_tried(result) or 'The setting in force'} keeps {contract}: {found}, none of which helped to choose."
        ]
    if result.today is not None:
        recall = f", for a recall of {figure(_today(result))}" * bool(result.today_point)
        is_short = result.today_point and result.today_point.recall.high < (result.at_least or 0)
        lines.append(f"Today {result.knob} is {result.today}{recall}{', which breaks it' * bool(is_short)}.")
    if result.apply:
        lines.append(f"To apply it:\n{result.apply}")
    findings = [finding for finding in result.findings if finding.code in _LEADING] or lead.findings
    return replace(lead, lines=[*lead.lines[:-1], *lines], findings=findings)


def _curve(result: TuneResult) -> Blocks:
    points, today = list(result.curve or ()), result.today_point
    yield Figure(partial(charts.tuning, points, result.chosen, today, result.at_least or 0, str(result.knob)))

    def row(point: Point) -> tuple[str, ...]:
        marks = ["chosen"] * (point.settings == result.chosen) + ["today"] * (point == today)
        marks += [f"{point.exact_share:.0%} without the index"] * bool(point.exact_share)
        times = f"{point.p50_ms:.2f}", f"{point.p95_ms:.2f}"
        return assignments(point.settings), span(point.recall), *times, ", ".join(marks)

    yield Table(
        ("setting", "recall [95% interval]", "p50 ms", "p95 ms", ""),
        list(map(row, [today, *points] if today and today not in points else points)),
        key=f"{RECALL_KEY} These are of {result.tuning_queries:,} other queries. A setting holds when its whole "
        f"interval is at or above {result.at_least:g}.",
    )
