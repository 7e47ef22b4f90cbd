"""The page's charts, as points and lines. The template draws them as SVG."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any

from asktwice.model.verdict import Verdict
from asktwice.report.axes import (
    BOTTOM,
    HEIGHT,
    LEFT,
    RIGHT,
    TOP,
    WIDTH,
    Label,
    axis_from_zero,
    log_axis,
    placed,
    recall_axis,
    scale,
)
from asktwice.report.words import assignments, figure

if TYPE_CHECKING:
    from asktwice.jobs.guard.state import Event
    from asktwice.measure.ladder import Point


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    label: str
    kind: str = ""
    whisker: tuple[float, float] | None = None
    series: int = 0


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    bars: Sequence[Mark] = ()
    marks: Sequence[Mark] = ()
    lines: Sequence[Sequence[tuple[float, float]]] = ()
    reference: Sequence[tuple[float, float]] = ()  # dashed: a baseline or a contract
    labels: Sequence[Label] = ()
    legend: Sequence[str] = ()  # of the lines, which then differ in colour
    key: str = ""
    box: dict[str, int] = field(
        default_factory=lambda: {"width": WIDTH, "height": HEIGHT, "left": LEFT, "right": RIGHT, "bottom": BOTTOM}
    )


def distribution(histogram: Sequence[int]) -> Chart:
    x, y = scale(-0.6, len(histogram) - 0.4, LEFT, RIGHT), scale(0, max(histogram), BOTTOM, TOP)
    return Chart(
        "How many queries have each recall",
        "a query's recall, rounded down",
        [(x(tenth), f"{tenth / 10:g}") for tenth in range(len(histogram))],
        [(y(0), "0")],
        bars=[
            Mark(x(at), y(count), f"{count:,}", "ruined" if at < 5 else "")
            for at, count in enumerate(histogram)
            if count
        ],
    )


def history(events: Sequence["Event"]) -> Chart:
    times = [datetime.fromisoformat(event.at) for event in events]
    seconds = [time.timestamp() for time in times]
    x = scale(seconds[0], seconds[-1], LEFT + 32, RIGHT - 32)
    y, y_ticks = recall_axis([v for event in events for v in (event.low, event.baseline) if v is not None])
    form = "%Y-%m-%d" if (times[-1] - times[0]).days >= 2 else "%m-%d %H:%M"
    marks, steps, lines = [], [], [list[tuple[float, float]]()]
    for at, (event, second) in enumerate(zip(events, seconds, strict=True)):
        until = x(seconds[at + 1]) if at + 1 < len(events) else RIGHT
        steps += [] if event.baseline is None else [(x(second), y(event.baseline)), (until, y(event.baseline))]
        if event.kind == "approve":  # it may ask other queries, or judge by another metric
            lines.append([])
        kind = "chosen" if event.kind == "approve" else "" if event.verdict is Verdict.OK else "alarm"
        if event.current is not None and event.low is not None and event.high is not None:
            label = f"{event.at} {event.kind}: {figure(event.current)}, {event.verdict}"
            marks.append(Mark(x(second), y(event.current), label, kind, (y(event.low), y(event.high))))
            lines[-1] += [] if event.baseline is None else [(marks[-1].x, marks[-1].y)]
        elif event.kind == "check":
            marks.append(Mark(x(second), BOTTOM, f"{event.at}: {event.verdict}, no figure", "alarm"))
    return Chart(
        "Recall over time",
        "UTC",
        list({x(seconds[at]): times[at].strftime(form) for at in (0, -1)}.items()),
        y_ticks,
        marks=marks,
        lines=list(filter(None, lines)),
        reference=steps,
        key="Dashed: the baseline. Ring: an approval. Diamond: a check that did not pass.",
    )


def _lines(marks: Sequence[Mark], count: int) -> list[list[tuple[float, float]]]:
    return [[(mark.x, mark.y) for mark in marks if mark.series == series] for series in range(count)]


def _labels(marks: Sequence[Mark], texts: Sequence[str], *first: Label) -> list[Label]:
    named = [
        (mark.kind in ("chosen", "today"), (mark.x, mark.y, text)) for mark, text in zip(marks, texts, strict=True)
    ]
    needed = [*first, *(label for is_needed, label in named if is_needed)]
    others = [label for is_needed, label in named if label[2] and not is_needed]
    return placed([*needed, *others], [(mark.x, mark.y) for mark in marks], len(needed))


def tuning(curve: Sequence["Point"], chosen: object, today: "Point | None", contract: float, knob: str) -> Chart:
    points = [*curve, today] if today and today not in curve else curve
    x, x_ticks = log_axis([point.p50_ms for point in points])
    y, y_ticks = recall_axis([contract, *(point.recall.low for point in points)])
    besides = [assignments({name: to for name, to in point.settings.items() if name != knob}) for point in points]
    series, marks, texts = list(dict.fromkeys(besides)), [], []
    for point, beside in zip(points, besides, strict=True):
        recall, roles = point.recall, ["chosen"] * (point.settings == chosen) + ["today"] * (point == today)
        label, whisker = f"{assignments(point.settings)}: {figure(recall.value)}", (y(recall.low), y(recall.high))
        marks.append(Mark(x(point.p50_ms), y(recall.value), label, "".join(roles[:1]), whisker, series.index(beside)))
        texts.append(", ".join([point.value, *roles]))
    return Chart(
        f"Recall against latency, by {knob}",
        "median ms a search (log scale)",
        x_ticks,
        y_ticks,
        marks=marks,
        lines=_lines(marks[: len(curve)], len(series)),
        reference=[(LEFT, y(contract)), (RIGHT, y(contract))],
        labels=_labels(marks, texts, (LEFT, y(contract), f"contract {contract:g}")),
        legend=[f"with {beside}" if beside else f"{knob} alone" for beside in series] if series[1:] else (),
        key=f"Each number is a value of {knob}. Ring: chosen. Square: today's. Whiskers: the 95% interval.",
    )


def frontier(results: Sequence[Any], kind: str) -> Chart:
    """A line for each profile and build on each target, through the settings of its sweep."""
    speeds = [result.throughput.value or 1e-9 for result in results]
    contracts = [result.at_least for result in results[:1] if result.at_least is not None]
    x, x_ticks = log_axis(speeds)
    y, y_ticks = recall_axis([*contracts, *(result.judged_recall.low for result in results)])

    def name(one: Any) -> str:
        is_alone = all(other.target == one.target for other in results if other.engine == one.engine)
        profile = one.profile * any(other.profile != one.profile for other in results)
        build = (f"{name}={value}" for name, value in one.varied.items())
        return " ".join(filter(None, (one.engine if is_alone else one.target, profile, *build)))

    names, marks = list(map(name, results)), []
    series = list(dict.fromkeys(names))
    for result, speed, own in zip(results, speeds, names, strict=True):
        recall = result.judged_recall
        label = f"{result.variant}: {figure(recall.value)} at {speed:,.0f} a second"
        marks.append(Mark(x(speed), y(recall.value), label, "", (y(recall.low), y(recall.high)), series.index(own)))
    texts = [assignments(result.set) for result in results]
    return Chart(
        f"Recall against throughput: {kind}",
        "queries a second (log scale)",
        x_ticks,
        y_ticks,
        marks=marks,
        lines=_lines(marks, len(series)),
        reference=[(end, y(contract)) for contract in contracts for end in (LEFT, RIGHT)],
        labels=_labels(marks, texts, *((LEFT, y(contract), f"contract {contract:g}") for contract in contracts)),
        legend=series,
        key="Up and to the right is better. Whiskers: the 95% interval.",
    )


def trade_offs(candidates: Sequence[tuple[str, Any]]) -> Chart:
    """Each with its number in the table."""
    x, x_ticks = log_axis([one.p50_ms for _, one in candidates])
    sizes = [(one.index_bytes or 0) / 2**20 for _, one in candidates]
    y, y_ticks = axis_from_zero(max(sizes))
    marks, best = [], []
    for (_, one), size in zip(candidates, sizes, strict=True):
        kind = "chosen" if one.chosen else "" if one.status == "holds" else "alarm"
        marks.append(Mark(x(one.p50_ms), y(size), f"{one.name}: {figure(one.recall.value)}", kind))
        best += [(marks[-1].x, marks[-1].y)] * one.best_trade_off
    return Chart(
        "Index size in MiB against latency, each tuned to the contract",
        "median ms a search (log scale)",
        x_ticks,
        y_ticks,
        marks=marks,
        lines=[sorted(best)],
        labels=_labels(marks, [number for number, _ in candidates]),
        key="Down and to the left is better. Numbers are the table's. Ring: chosen. Line: the unbeaten. "
        "Diamond: does not keep the contract.",
    )
