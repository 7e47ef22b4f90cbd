"""Climb a search setting's values to the cheapest that is high enough."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from asktwice.scoring.interval import Interval
from asktwice.stores.experiments import Knob
from asktwice.stores.protocol import Answer, Path, Settings

# Recall that comes of this many more searches leaving the index rests on a cost estimate, and goes as the table grows.
MOST_ABANDONED = 0.1
_CLOSE_ENOUGH = 1.1  # stop bisecting when a failing and a passing value are within this ratio


@dataclass(frozen=True)
class Point:
    value: str
    settings: Mapping[str, str]  # the knob, and any companion
    recall: Interval
    p50_ms: float
    p95_ms: float
    exact_share: float  # of queries that the planner answered without the index

    @classmethod
    def of(cls, value: str, settings: Settings, recall: Interval, answers: Sequence[Answer]) -> "Point":
        times = [answer.seconds for answer in answers if answer.seconds is not None]
        p50, p95 = (1000 * np.quantile(times, [0.5, 0.95])).tolist()
        exact = sum(answer.path is Path.EXACT for answer in answers) / len(answers)
        return cls(value, settings, recall, p50, p95, exact)


def narrow_down(points: list[Point], measure: Callable[[str], Point], is_high_enough: Callable[[Point], bool]) -> None:
    """If the last point is the first that is high enough, add others by bisection back towards the one before."""
    if len(points) < 2 or not is_high_enough(points[-1]):
        return
    failing, holding = int(points[-2].value), int(points[-1].value)
    while holding > max(failing + 1, failing * _CLOSE_ENOUGH):
        middle = max(round(math.sqrt(failing * holding)), failing + 1)
        points.append(measure(str(middle)))
        failing, holding = (failing, middle) if is_high_enough(points[-1]) else (middle, holding)
    points.sort(key=lambda point: int(point.value))


def companions(knob: Knob | None, is_settled: Callable[[], bool]) -> Iterator[Settings]:
    """To turn the knob beside: nothing, and each other lever; then, until one holds, them all at ever further steps."""
    levers = knob.others if knob else []
    first: list[Settings] = [{}, *(lever.steps[0] for lever in levers)]
    yield from first
    for at in range(max((len(lever.steps) for lever in levers), default=0)):
        beside = {name: value for lever in levers for name, value in lever.steps[: at + 1][-1].items()}
        if beside not in first and not is_settled():
            yield beside
