"""The questions that every candidate is set, and their one truth. Half choose the winner, and half confirm it."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from asktwice.measure.ladder import Point
from asktwice.measure.questions import Sample, gather
from asktwice.measure.request import DEFAULT_SAMPLE, Request
from asktwice.measure.setup import Setup
from asktwice.measure.trial import Graded, Trial
from asktwice.measure.truth import find_truths
from asktwice.model.errors import Refusal
from asktwice.model.progress import Progress
from asktwice.scoring.hits import Hits
from asktwice.scoring.interval import mean_interval, sample_to_clear
from asktwice.scoring.score import summarise
from asktwice.stores.advising import Candidate, OutOfTime, Searches, Workshop
from asktwice.stores.experiments import Knob
from asktwice.stores.fingerprints import fingerprint
from asktwice.stores.protocol import Question, Settings

_FIRST_SHARE = 1 / 16  # of the questions, which often shows a setting to be far too low or high
_FEWEST_AT_FIRST = 50
_ENOUGH_FOR_A_SHAPE = 30  # searches, for its own mean to be held to the contract

Half = Sequence[Sequence[Question]]  # some of each scope's


@dataclass(frozen=True)
class Marked:
    """One setting's answers."""

    point: Point
    hits: Hits
    parts: Sequence[Sequence[Graded]]  # for each scope, in the batches that it was asked in

    def keeps(self, bar: float) -> bool:
        """On the whole, and with no shape of traffic paying for the others."""
        recalls = [Hits.joined([batch.hits for batch in part]).judged for part in self.parts if part]
        return self.point.recall.low >= bar and all(
            (own.mean() if len(own) >= _ENOUGH_FOR_A_SHAPE else mean_interval(own).high) >= bar
            for own in recalls
            if len(own)
        )


class Sitting:
    """The exam, as one candidate takes it."""

    def __init__(self, trials: Sequence[Trial], deadline: float | None) -> None:
        self.trials, self._deadline = trials, deadline

    def knob(self) -> Knob | None:
        return next(filter(None, (trial.subject.knob() for trial in self.trials)), None)

    def timed_again(self, marked: Marked) -> Marked:
        """Each search counts at the faster of two tries, since other work on the machine only ever slows one."""
        answers, point = [], marked.point
        for trial, part in zip(self.trials, marked.parts, strict=True):
            for batch in part:
                pairs = zip(batch.answers, trial.ask(batch.questions, point.settings, timed=True), strict=True)
                answers += [min(pair, key=lambda answer: answer.seconds or np.inf) for pair in pairs]
        return replace(marked, point=Point.of(point.value, point.settings, point.recall, answers))

    def mark(
        self, half: Half, value: str, settings: Settings, is_clear: Callable[[Marked], bool] | None = None
    ) -> Marked:
        """Ever more of the questions, until the answer `is_clear`. The interval holds under repeated looks."""
        parts: list[list[Graded]] = [[] for _ in half]
        done, share = 0.0, max(_FIRST_SHARE, _FEWEST_AT_FIRST / sum(map(len, half))) if is_clear else 1.0
        while True:
            for trial, questions, part in zip(self.trials, half, parts, strict=True):
                if self._deadline is not None and time.monotonic() > self._deadline:
                    raise OutOfTime
                if batch := questions[round(done * len(questions)) : round(share * len(questions))]:
                    part.append(trial.grade(batch, settings, timed=True))
            batches = [batch for part in parts for batch in part]
            if share >= 1 or any(len(batch.hits.judged) for batch in batches):
                hits, answers = Hits.joined([b.hits for b in batches]), [a for b in batches for a in b.answers]
                marked = Marked(Point.of(value, settings, summarise(hits).judged_recall, answers), hits, parts)
                if share >= 1 or (is_clear and is_clear(marked)):
                    return marked
            done, share = share, 2 * share


class Exam:
    def __init__(self, workshop: Workshop, request: Request) -> None:
        self._workshop, self.bar = workshop, request.at_least or 0.0
        count = 2 * (request.sample or DEFAULT_SAMPLE)
        self._requests = [replace(request, scope=scope, sample=count) for scope in workshop.brief.scopes]
        with self._setups(None, workshop.brief.progress) as (searches, setups):
            self.samples = [_hardest(gather(replace(setup, progress=Progress()), count, count)[0]) for setup in setups]
            self.tuning, self.held_out = _halves(self.samples)
            self._require_enough()
            trials = [Trial(setup, sample.questions) for setup, sample in zip(setups, self.samples, strict=True)]
            self._truths = [trial.truths for trial in trials]
            if waiting := [truths for truths in self._truths if truths.questions and not truths.corpus.reference]:
                blocks = searches.snapshot.scan([(truths.corpus, truths.questions) for truths in waiting])
                find_truths(waiting, blocks, workshop.brief.progress)
        self.depth = max((question.depth for sample in self.samples for question in sample.questions), default=1)

    def _require_enough(self) -> None:
        fewest = min(sum(map(len, half)) for half in (self.tuning, self.held_out))
        if not any(sample.questions for sample in self.samples):
            raise Refusal.of(self.samples[0].findings[0])
        if not fewest or mean_interval(np.ones(fewest)).low < self.bar:
            needed = sample_to_clear([1.0], self.bar)
            raise Refusal(
                "too-few-queries",
                f"Half of the queries choose and half confirm, and {fewest:,} could not show a recall of "
                f"{self.bar:g} even if every answer were perfect.",
                f"Give at least {2 * needed:,} that differ; 2,000 is better." if needed else "Lower `at_least=`.",
            )

    @contextmanager
    def _setups(self, candidate: Candidate | None, progress: Progress) -> Iterator[tuple[Searches, list[Setup]]]:
        with self._workshop.searches(candidate) as searches, searches.snapshot.guarded():
            pairs = zip(self._requests, searches.parts, strict=True)
            yield searches, [Setup(self._workshop.brief.index, request, *parts, progress) for request, parts in pairs]

    @contextmanager
    def sitting(self, candidate: Candidate | None, deadline: float | None = None) -> Iterator[Sitting]:
        with self._setups(candidate, Progress()) as (_, setups):
            trials = [Trial(setup, sample.questions) for setup, sample in zip(setups, self.samples, strict=True)]
            for trial, truths in zip(trials, self._truths, strict=True):
                trial.truths.take_over(truths)
            yield Sitting(trials, deadline)


def _hardest(samples: Sequence[Sample]) -> Sample:
    """Stored rows are the best case, so they serve only where none can be displaced."""
    return next((sample for sample in reversed(samples) if sample.questions), samples[0])


def likeness(question: Question) -> tuple[object, ...]:
    vector = question.sent if question.value is None else fingerprint(question.value)
    return vector, question.label, question.filter


def _halves(samples: Sequence[Sample]) -> tuple[Half, Half]:
    """A query that comes twice stays on one side, or it would confirm its own choice."""
    sides: dict[object, int] = {}
    halves: tuple[list[list[Question]], ...] = [[] for _ in samples], [[] for _ in samples]
    for at, sample in enumerate(samples):
        for question in sample.questions:
            halves[sides.setdefault(likeness(question), len(sides) % 2)][at].append(question)
    return halves[0], halves[1]
