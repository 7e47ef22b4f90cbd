"""The geometry of the page's charts. The template draws it as SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from asktwice.jobs.guard.state import Event
from asktwice.model.verdict import Verdict
from asktwice.report.terminal import figure

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 480, 220, 48, 456, 18, 176


@dataclass(frozen=True)
class Mark:
    x: float
    y: float
    label: str
    kind: str = ""
    whisker: tuple[float, float] | None = None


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
    labels: Sequence[tuple[float, float, str]] = ()
    key: str = ""
    box: dict[str, int] = field(
        default_factory=lambda: {"width": WIDTH, "height": HEIGHT, "left": LEFT, "right": RIGHT, "bottom": BOTTOM}
    )


def _scale(low: float, high: float, start: float, end: float) -> Callable[[float], float]:
    return lambda value: round(start + (end - start) * ((value - low) / (high - low) if high > low else 0.5), 1)


def _recall_axis(values: Sequence[float]) -> tuple[Callable[[float], float], list[tuple[float, str]]]:
    step = next(step for step in (0.01, 0.02, 0.05, 0.1, 0.25) if 1 - min(values) <= 4 * step + 1e-9)
    y = _scale(1 - 4 * step, 1, BOTTOM, TOP)
    return y, [(y(1 - n * step), f"{1 - n * step:.2f}") for n in range(5)]


def _log_axis(values: Sequence[float], form: str) -> tuple[Callable[[float], float], list[tuple[float, str]]]:
    low, high = math.log(min(values)), math.log(max(values))
    x = _scale(low, high, LEFT + 20, RIGHT - 20)
    ticks = {x(tick): format(math.exp(tick), form) for tick in (low + (high - low) * n / 4 for n in range(5))}
    return lambda value: x(math.log(value)), list(ticks.items())


def distribution(histogram: Sequence[int]) -> Chart:
    x, y = _scale(-0.6, len(histogram) - 0.4, LEFT, RIGHT), _scale(0, max(histogram), BOTTOM, TOP)
    return Chart(
        "Queries by their recall",
        "recall, rounded down",
        [(x(tenth), f"{tenth / 10:g}") for tenth in range(len(histogram))],
        [(y(0), "0")],
        bars=[
            Mark(x(at), y(count), f"{count:,}", "ruined" if at < 5 else "")
            for at, count in enumerate(histogram)
            if count
        ],
    )


def history(events: Sequence[Event]) -> Chart:
    times = [datetime.fromisoformat(event.at) for event in events]
    seconds = [time.timestamp() for time in times]
    x = _scale(seconds[0], seconds[-1], LEFT + 30, RIGHT - 30)
    y, y_ticks = _recall_axis([v for event in events for v in (event.low, event.baseline) if v is not None])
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


def tuning(curve: Sequence[Any], chosen: object, contract: float, knob: str) -> Chart:
    x, x_ticks = _log_axis([point.p50_ms for point in curve], ".2f")
    y, y_ticks = _recall_axis([contract, *(point.recall.low for point in curve)])
    marks = []
    lines: dict[int, list[tuple[float, float]]] = {}
    for point in curve:
        recall, kind = point.recall, "chosen" if point.settings == chosen else ""
        label = f"{', '.join(f'{name}={value}' for name, value in point.settings.items())}: {figure(recall.value)}"
        marks.append(Mark(x(point.p50_ms), y(recall.value), label, kind, (y(recall.low), y(recall.high))))
        lines.setdefault(len(point.settings), []).append((marks[-1].x, marks[-1].y))
    return Chart(
        f"Recall against latency, by {knob}",
        "median ms a search (log scale)",
        x_ticks,
        y_ticks,
        marks=marks,
        lines=list(lines.values()),
        reference=[(LEFT, y(contract)), (RIGHT, y(contract))],
        key="Dashed: the contract. Ring: the setting chosen.",
    )


def frontier(results: Sequence[Any]) -> Chart:
    """A line for each profile and build on each target, through the settings of its sweep."""
    speeds = [result.throughput.value or 1e-9 for result in results]
    x, x_ticks = _log_axis(speeds, ",.0f")
    y, y_ticks = _recall_axis([result.judged_recall.low for result in results])
    marks = []
    lines: dict[tuple[str, str, str, str], list[tuple[float, float]]] = {}
    for result, speed in zip(results, speeds, strict=True):
        recall = result.judged_recall
        label = f"{result.variant}: {figure(recall.value)} at {speed:,.0f} a second"
        marks.append(Mark(x(speed), y(recall.value), label, whisker=(y(recall.low), y(recall.high))))
        build = " ".join(f"{name}={value}" for name, value in result.varied.items())
        lines.setdefault((result.engine, result.profile, result.target, build), []).append((marks[-1].x, marks[-1].y))
    several_profiles = len({profile for _, profile, _, _ in lines}) > 1
    return Chart(
        "Recall against throughput",
        "queries a second (log scale)",
        x_ticks,
        y_ticks,
        marks=marks,
        lines=list(lines.values()),
        labels=[
            (line[0][0], line[0][1] + 16, " ".join(filter(None, (engine, profile * several_profiles, build))))
            for (engine, profile, _, build), line in lines.items()
        ],
        key="Up and to the right is better. Whiskers: the 95% interval.",
    )


def trade_offs(candidates: Sequence[tuple[str, Any]]) -> Chart:
    """Each with its number in the table."""
    x, x_ticks = _log_axis([one.p50_ms for _, one in candidates], ".2f")
    largest = max(one.index_bytes or 1 for _, one in candidates)
    y = _scale(0, largest, BOTTOM, TOP)
    marks, best = [], []
    for _, one in candidates:
        kind = "chosen" if one.chosen else "" if one.status == "holds" else "alarm"
        marks.append(Mark(x(one.p50_ms), y(one.index_bytes or 0), f"{one.name}: {figure(one.recall.value)}", kind))
        best += [(marks[-1].x, marks[-1].y)] * one.best_trade_off
    return Chart(
        "Index size in MiB against latency, each tuned to the contract",
        "median ms a search (log scale)",
        x_ticks,
        [(y(largest * n / 4), f"{largest * n / 4 / 2**20:,.{2 if largest < 20 << 20 else 0}f}") for n in range(5)],
        marks=marks,
        lines=[sorted(best)],
        labels=[(mark.x, mark.y - 8, number) for mark, (number, _) in zip(marks, candidates, strict=True)],
        key="Down and to the left is better. Ring: chosen. Line: the best trade-offs. Diamond: does not hold.",
    )
