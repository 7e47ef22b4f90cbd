"""Tune one built candidate to the contract, and confirm the winner on a second build."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from asktwice.jobs.advise.exam import Exam, Marked, Sitting
from asktwice.jobs.advise.result import Status, Tried
from asktwice.measure.ladder import MOST_ABANDONED, Point, companions, narrow_down
from asktwice.model.errors import Refusal
from asktwice.stores.advising import Candidate, Change, Workshop
from asktwice.stores.experiments import Knob
from asktwice.stores.protocol import Path, Settings

_STEP = 1.15  # up from a setting that the second build did not confirm
_MOST_STEPS = 12
_PATIENCE_SECONDS = 10
_GRACE_SECONDS = 60  # of tuning, in which even a slow candidate gets its figures


class Tuning:
    def __init__(self, exam: Exam, sitting: Sitting, candidate: Candidate, hopeless_ms: float) -> None:
        """A setting whose p50 is over `hopeless_ms` cannot win."""
        self._exam, self._sitting, self._candidate, self._knob = exam, sitting, candidate, sitting.knob()
        self._points: list[Point] = []
        self._holding: list[Point] = []
        self._hopeless_ms, self._grace = hopeless_ms, time.monotonic() + _GRACE_SECONDS
        self._outpaced: list[Point] = []
        sitting.mark(exam.tuning, "", {}, lambda _: True)  # so that no setting is timed cold

    def tune(self, tried: Tried, workshop: Workshop) -> Tried:
        """`tried`, with the figures of its cheapest setting that holds, or else of its best."""
        exam, knob = self._exam, self._knob
        for beside in companions(knob, lambda: bool(self._holding)) if knob else ():
            assert knob is not None
            self._climb(knob, beside)
        if self._outpaced and not self._holding:
            p50_ms = min(point.p50_ms for point in self._outpaced)
            why = f"Its tuning was stopped at a p50 of {p50_ms:.3g} ms, far too slow to win."
            return replace(tried, status=Status.RULED_OUT, why=why)
        kept = [point for point in self._points if not self._abandons_the_index(point)]
        best = self._cheapest or max(kept, key=lambda point: point.recall.value, default=None)
        before, marked = workshop.uses(), self._mark(best.settings if best else {})
        for settings in _raised(knob, marked.point.settings) if knob and self._holding else ():
            if marked.keeps(exam.bar) or self._abandons_the_index(marked.point):  # else its first questions were lucky
                break
            marked = self._mark(settings)
        if knob and _shows_nothing(marked, knob) and (as_set := self._mark({})).keeps(exam.bar):
            marked = as_set
        idle = [part for part, count in workshop.uses().items() if count == before[part]]
        if marked.point.exact_share == 1 and not self._candidate.may_scan:
            idle = idle or ["it"]
        is_control = self._candidate.change is Change.REBUILD
        if idle and is_control:  # then nothing shows what its setting should be
            marked = self._mark({})
        point = self._sitting.timed_again(marked).point
        is_offered = not (point.settings and self._abandons_the_index(point))
        status, why = Status.HOLDS if marked.keeps(exam.bar) and is_offered else Status.FALLS_SHORT, ""
        if idle:
            status, why = status if is_control else Status.UNUSED, f"No search uses {' or '.join(idle)}."
        elif status is Status.FALLS_SHORT and len(kept) < len(self._points):
            why = "At higher settings the planner scans instead, which lasts only until the table grows."
        elif status is Status.FALLS_SHORT and point.recall.low >= exam.bar:
            why = "One shape of the traffic falls short."
        return replace(
            tried,
            status=status,
            why=why,
            used=not idle,
            settings=point.settings,
            recall=point.recall,
            p50_ms=point.p50_ms,
            p95_ms=point.p95_ms,
            recall_as_set=(self._mark({}).point if knob else point).recall if is_control else None,
        )

    def _mark(self, settings: Settings) -> Marked:
        """On all the questions, unless that is slow and the answer is clear."""
        until = time.monotonic() + _PATIENCE_SECONDS
        return self._sitting.mark(
            self._exam.tuning, "", settings, lambda m: time.monotonic() > until and self._is_clear(m)
        )

    def _is_clear(self, marked: Marked) -> bool:
        return marked.keeps(self._exam.bar) or marked.point.recall.high < self._exam.bar

    def _is_outpaced(self, point: Point) -> bool:
        return point.p50_ms > self._hopeless_ms and time.monotonic() > self._grace

    @property
    def _cheapest(self) -> Point | None:
        return min(self._holding, key=lambda point: point.p50_ms, default=None)

    def _abandons_the_index(self, point: Point) -> bool:
        least = min(other.exact_share for other in self._points)
        return not self._candidate.may_scan and point.exact_share > least + MOST_ABANDONED

    def _climb(self, knob: Knob, beside: Settings) -> None:
        bar, points, holding = self._exam.bar, list[Point](), list[Point]()

        def is_enough(marked: Marked) -> bool:
            return self._is_clear(marked) or self._is_outpaced(marked.point)

        def measure(value: str) -> Point:
            marked = self._sitting.mark(self._exam.tuning, value, {**beside, knob.name: value}, is_enough)
            self._points.append(marked.point)
            holding.extend([marked.point] * (marked.keeps(bar) and not self._abandons_the_index(marked.point)))
            return marked.point

        def is_high_enough(point: Point) -> bool:
            return point in holding or self._abandons_the_index(point)

        for value in knob.ladder(self._exam.depth if knob.bounds_results else 1):
            points.append(measure(str(value)))
            if self._is_outpaced(points[-1]):
                self._outpaced.append(points[-1])
                return
            if is_high_enough(points[-1]) or (self._cheapest and points[-1].p50_ms > self._cheapest.p50_ms):
                break
        narrow_down(points, measure, is_high_enough)
        self._holding += sorted(holding, key=lambda point: int(point.value))[:1]


def _shows_nothing(marked: Marked, knob: Knob) -> bool:
    """Where the least effort is perfect, an engine that does not say may have scanned. An index would need more."""
    answers = (answer for part in marked.parts for batch in part for answer in batch.answers)
    is_least = marked.point.settings == {knob.name: str(knob.ladder(1)[0])}
    return is_least and marked.point.recall.value == 1 and any(answer.path is not Path.EXACT for answer in answers)


def confirm(exam: Exam, sitting: Sitting, candidate: Candidate, first: Tried) -> tuple[Marked, float, bool]:
    """On the queries held out, with room for a third build to differ as much as these two did; and whether it holds."""
    assert first.recall is not None and first.settings is not None
    again = sitting.mark(exam.tuning, "", first.settings).point
    gap, knob = abs(again.recall.value - first.recall.value), sitting.knob()
    marked = sitting.mark(exam.held_out, "", first.settings)

    def holds() -> bool:
        return marked.keeps(exam.bar) and marked.point.recall.low - gap >= exam.bar

    with suppress(Refusal):  # the engine may refuse a higher value
        for settings in _raised(knob, first.settings) if knob and first.settings else ():
            if holds() or marked.point.recall.value == 1:
                break
            higher = sitting.mark(exam.held_out, "", settings)
            if not candidate.may_scan and higher.point.exact_share > again.exact_share + MOST_ABANDONED:
                break
            marked = higher
    return sitting.timed_again(marked), gap, holds()


def _raised(knob: Knob, settings: Settings) -> Iterator[Settings]:
    value = int(settings[knob.name])
    for _ in range(_MOST_STEPS):
        if value < knob.most:
            value = min(math.ceil(value * _STEP), knob.most)
            yield {**settings, knob.name: str(value)}
