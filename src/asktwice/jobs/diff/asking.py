"""Put A's questions to either side, and name the rows that it finds as A does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from asktwice.files import QueryTable
from asktwice.jobs.diff.ledger import Ledger
from asktwice.jobs.diff.sides import Side
from asktwice.measure.ordering import require_its_metric
from asktwice.measure.questions import draw_samples
from asktwice.measure.setup import Setup
from asktwice.measure.trial import Trial, unusable
from asktwice.measure.truth import Truths
from asktwice.model.errors import ArgumentError
from asktwice.model.progress import Progress
from asktwice.model.vectors import NO_ROW, stack
from asktwice.model.verdict import Finding
from asktwice.stores.corpus import Corpus
from asktwice.stores.protocol import Answer, Context, Path, Question
from asktwice.stores.subject import Settingless, Width


class _Exact(Settingless):
    """Vectors with no index answer by the oracle."""

    truths: Truths

    def search(self, questions: Sequence[Question], timed: bool = False) -> list[Answer]:
        nearest = self.truths.nearest(questions)[0].ids.tolist()
        return [Answer([row for row in ids if row != NO_ROW], Path.EXACT) for ids in nearest]


@dataclass(frozen=True)
class Asked:
    side: Side
    trial: Trial
    context: Context
    answers: dict[Question, Answer]  # by A's ids. A row that A lacks has one below NO_ROW.
    labels: dict[int, str]  # of those ids
    room: dict[Question, int]  # the k that it can answer at
    narrowed_by: Width | None


def for_b(
    b: Side, questions: Sequence[Question], two_models: bool, progress: Progress
) -> tuple[list[Question], Sequence[Finding]]:
    """The same questions, in B's own vectors and spellings."""
    corpus, findings = b.rows, tuple[Finding, ...]()
    if corpus.no_own_filters and (filtered := next((q for q in questions if q.filter), None)):
        raise ArgumentError("queries", f"{filtered.name} has a filter of its own. {corpus.no_own_filters}")
    values = [question.value for question in questions]
    if two_models:
        (own,) = draw_samples(corpus, b.request, len(questions), progress)  # the same seed picks the same texts
        by_text, findings = {question.text: question.value for question in own.questions}, own.findings
        if absent := next((q for q in questions if q.text not in by_text), None):
            raise ArgumentError("embed", f"it gives a zero vector for {absent.name}. Leave that question out.")
        values = [by_text[question.text] for question in questions]
    elif not corpus.is_lossy:
        values = [question.value for question in corpus.admit(QueryTable(stack(values), {}))]
    groups = corpus.spell_groups([str(q.group) for q in questions]) if b.request.scope.per else [None] * len(values)
    return [replace(q, value=v, group=g) for q, v, g in zip(questions, values, groups, strict=True)], findings


def ask(
    side: Side, questions: dict[Question, Question], rows_of_a: Corpus, ledger: Ledger, progress: Progress
) -> Asked:
    """`questions` has the side's own form of each of A's."""
    assert side.index is not None and side.snapshot is not None
    own = list(questions.values())
    with side.at_work():
        subject = side.snapshot.subject(side.rows) if side.is_indexed else _Exact()
        trial = Trial(Setup(side.index, side.request, side.rows, subject, progress), own)
        if isinstance(subject, _Exact):
            subject.truths = trial.truths
        if refusal := unusable(answers := trial.ask(own)):
            raise refusal
        if side.is_indexed and not side.rows.is_lossy:
            require_its_metric(trial)
        room, width = trial.room(dict(zip(own, answers, strict=True)), {})
        context = subject.context()
    found = sorted({row for answer in answers for row in answer.ids})
    labels = dict.fromkeys(found, "(a row that was not read)") | ledger.labels(side.name, found)
    in_a = ledger.rows_of_a(labels.values())
    rows_of_a.remember([key for _, key in in_a.values()])
    ids = {row: in_a[labels[row]][0] if labels[row] in in_a else NO_ROW - 1 - at for at, row in enumerate(found)}
    return Asked(
        side,
        trial,
        context,
        {q: replace(one, ids=[ids[row] for row in one.ids]) for q, one in zip(questions, answers, strict=True)},
        {ids[row]: label for row, label in labels.items()},
        dict(zip(questions, room.tolist(), strict=True)),
        width,
    )
