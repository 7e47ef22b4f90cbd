"""Where things go on a chart: scales with round ticks, and labels that do not collide."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 400, 240, 38, 394, 18, 198
_INSET = 22  # room for half of the first and last tick
_MOST_TICKS = 6
_MANTISSAS = ((1, 1.5, 2, 3, 5, 7), (1, 2, 3, 5), (1, 2, 5), (1, 3), (1,))
_LETTER, _LINE, _MARK, _GAP = 6.2, 10, 4, 5  # a label's sizes, the room of a point, and that between them

Scale: TypeAlias = Callable[[float], float]
Axis: TypeAlias = tuple[Scale, list[tuple[float, str]]]
Label: TypeAlias = tuple[float, float, str]


def scale(low: float, high: float, start: float, end: float) -> Scale:
    return lambda value: round(start + (end - start) * ((value - low) / (high - low) if high > low else 0.5), 1)


def _step(extent: float) -> float:
    steps = (mantissa * 10.0**power for power in range(-2, 12) for mantissa in (1, 2, 5))
    return next(step for step in steps if extent <= _MOST_TICKS * step + 1e-9)


def recall_axis(values: Sequence[float]) -> Axis:
    """Down from 1, as far as is needed."""
    step = _step(1 - min(values))
    count = max(2, math.ceil((1 - min(values)) / step - 1e-9))
    y = scale(1 - count * step, 1, BOTTOM, TOP)
    return y, [(y(1 - n * step), f"{abs(1 - n * step):.2f}") for n in range(count + 1)]


def axis_from_zero(most: float) -> Axis:
    count = max(1, math.ceil(most / (step := _step(most))))
    y = scale(0, count * step, BOTTOM, TOP)
    return y, [(y(n * step), f"{n * step:,g}") for n in range(count + 1)]


def log_axis(values: Sequence[float]) -> Axis:
    """Between the round numbers that enclose the values, with the finest ticks that fit."""
    low, high = min(values), max(values)
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 1)
    for mantissas in _MANTISSAS:
        every = [mantissa * 10.0**power for power in powers for mantissa in mantissas]
        ticks = every[sum(tick <= low for tick in every) - 1 : sum(tick < high for tick in every) + 1]
        if len(ticks) <= _MOST_TICKS:
            break
    x = scale(math.log(ticks[0]), math.log(ticks[-1]), LEFT + _INSET, RIGHT - _INSET)
    shown = ticks[:: math.ceil(len(ticks) / _MOST_TICKS)]
    return lambda value: x(math.log(value)), [(x(math.log(t)), f"{t:,.0f}" if t >= 10 else f"{t:g}") for t in shown]


def placed(labels: Iterable[Label], points: Iterable[tuple[float, float]], needed: int) -> list[Label]:
    """Each beside its point. After the first few that are `needed`, one that would cover another thing is left out."""
    taken, found = [(x - _MARK, y - _MARK, x + _MARK, y + _MARK) for x, y in points], []
    for at, (x, y, text) in enumerate(labels):
        width = _LETTER * len(text)
        lefts = [left for left in (x + _GAP, x - width / 2, x - width - _GAP) if LEFT <= left <= WIDTH - width]
        tops = [top for top in (y + _GAP, y - _LINE - _GAP, y - _LINE / 2) if 0 <= top <= BOTTOM - _LINE]
        boxes = [(left, top, left + width, top + _LINE) for top in tops for left in lefts]
        free = [box for box in boxes if not any(_overlap(box, other) for other in taken)]
        for box in (free or boxes * (at < needed))[:1]:
            taken.append(box)
            found.append((round(box[0], 1), round(box[3] - 1, 1), text))
    return found


def _overlap(a: Sequence[float], b: Sequence[float]) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]
