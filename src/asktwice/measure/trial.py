"""Put questions to a subject, as often as needed, and grade its answers against one truth."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from asktwice.measure.setup import Setup
from asktwice.measure.truth import Truths
from asktwice.model.errors import Refusal
from asktwice.model.vectors import NO_ROW, Ids, Ranked, stack
from asktwice.scoring.grade import Rounding, grade
from asktwice.scoring.hits import Hits, pad_ids
from asktwice.stores.protocol import Answer, Path, Question, Settings
from asktwice.stores.subject import Width

_QUESTIONS_A_BATCH = 250
_OWN: Settings = {}


@dataclass(frozen=True)
class Graded:
    questions: Sequence[Question]
    answers: Sequence[Answer]
    truth: Ranked  # at most k wide, without the excluded rows
    hits: Hits
    hits_within_copy: Hits | None  # against the reduced vectors that the index holds
    narrowed_by: Width | None  # why hits.k is less than the k asked for


class Trial:
    """`questions` are all that may be asked, since they share the one scan."""

    def __init__(self, setup: Setup, questions: Sequence[Question]) -> None:
        self.setup, self.corpus, self.subject = setup, setup.corpus, setup.subject
        self.truths = Truths(setup.corpus, questions, setup.progress)
        self._answers: dict[Question, Answer] = {}
        self.last_asked: tuple[Sequence[Question], Sequence[Answer]] = (), ()  # the fullest batch of the last `ask`

    @property
    def is_bare(self) -> bool:
        return self.setup.request.scope.is_bare and not any(question.filter for question in self.truths.questions)

    def ask(self, questions: Sequence[Question], settings: Settings = _OWN, timed: bool = False) -> list[Answer]:
        """Under their own settings a question is asked only once. `settings` are laid over those."""
        answers, progress = {} if settings or timed else self._answers, self.setup.progress
        if waiting := [question for question in questions if question not in answers]:
            under = ", ".join(f"{name}={value}" for name, value in settings.items())
            progress.start(f"Searching with {under}" if under else "Searching", len(waiting))
        batches = []
        for alike in _alike(waiting):
            for start in range(0, len(alike), _QUESTIONS_A_BATCH):
                batch = alike[start : start + _QUESTIONS_A_BATCH]
                sent = [replace(q, settings={**q.settings, **settings}) for q in batch] if settings else batch
                batches.append((sent, self.subject.search(sent, timed)))
                answers.update(zip(batch, batches[-1][1], strict=True))
                progress.advance(len(batch))
        self.last_asked = max(batches, key=lambda batch: len(batch[0]), default=self.last_asked)
        return [answers[question] for question in questions]

    def grade(self, questions: Sequence[Question], settings: Settings = _OWN, timed: bool = False) -> Graded:
        return self.grade_answers(questions, self.ask(questions, settings, timed), settings)

    def grade_answers(
        self, questions: Sequence[Question], answers: Sequence[Answer], settings: Settings = _OWN
    ) -> Graded:
        if refusal := unusable(answers):
            raise refusal
        k, width = self.room(dict(zip(questions, answers, strict=True)), settings)
        nearest = self.truths.nearest(questions)
        ids = pad_ids([answer.ids[: q.depth] for q, answer in zip(questions, answers, strict=True)])
        returned = self.truths.distances(questions, ids, nearest)
        if self.corpus.reach:  # a sort pads a short list with rows that have no vector, which are no answer
            beyond = np.arange(ids.shape[1]) >= np.count_nonzero(nearest[0].ids != NO_ROW, axis=1)[:, None]
            ids[beyond & np.isnan(returned[0].distances)] = NO_ROW
        excluded = excluded_ids(questions)
        metrics = [self.corpus.metric, self.corpus.reduced.metric if self.corpus.reduced else None]
        metrics = [None] if questions[0].value is None else metrics  # a logged search that is its own truth
        vectors = stack([question.value for question in questions]) if metrics[0] else None
        full, *within = (
            grade(found, truth, k, Rounding.of(metric, vectors) if metric else None, excluded)
            for found, truth, metric in zip(returned, nearest, metrics, strict=False)
        )
        return Graded(questions, answers, full.truth, full.hits, within[0].hits if within else None, width)

    def room(self, answers: dict[Question, Answer], settings: Settings) -> tuple[Ids, Width | None]:
        """Each question's k, lowered where our asking for its excluded rows too is all that the subject cannot do."""
        room, narrowed_by = {question: question.k for question in answers}, None
        for alike in _alike(answers):
            first = alike[0]
            width = self.subject.width([answers[q] for q in alike], {**first.settings, **settings})
            if width and (width.is_meant or first.k <= width.rows) and width.rows < first.depth:
                if width.rows <= len(first.excluded):
                    raise Refusal(
                        "no-room",
                        f"With {width.set_by} at {width.rows}, "
                        "the stored rows that a query is made from fill every place.",
                        "Give real queries with `queries=`.",
                    )
                room, narrowed_by = room | dict.fromkeys(alike, width.rows - len(first.excluded)), width
        return np.array(list(room.values())), narrowed_by


def _alike(questions: Iterable[Question]) -> Iterable[list[Question]]:
    kinds = defaultdict(list)
    for question in questions:
        kinds[question.k, question.depth, *question.settings.items()].append(question)
    return kinds.values()


def unusable(answers: Sequence[Answer]) -> Refusal | None:
    """Why these answers are not worth a scan, if they are not."""
    if all(answer.error for answer in answers):
        return Refusal("search-failed", f"Every search failed: {answers[0].error}.", "Put that right, then run again.")
    others = sorted({answer.through for answer in answers if answer.path is Path.OTHER_INDEX})
    if others and not any(answer.path is Path.INDEX for answer in answers):
        return Refusal(
            "other-index",
            f"The planner chose {', '.join(others)} for these queries, so the number would describe that index.",
            "Drop the one you do not use, or measure it on a copy.",
        )
    return None


def excluded_ids(questions: Sequence[Question]) -> Ids:
    """The rows that each question was made from, which are no answer to it."""
    own_rows = [[row.id for row in question.excluded] for question in questions]
    return pad_ids(own_rows, max(map(len, own_rows)))
