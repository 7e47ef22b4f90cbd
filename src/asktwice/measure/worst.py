"""The queries that fared worst and the rows that they missed, as a person would name them."""

from collections.abc import Sequence
from dataclasses import replace

from asktwice.filters.evaluate import MISSING
from asktwice.measure.request import Source
from asktwice.measure.trial import Graded, Trial
from asktwice.model.errors import ArgumentError, InputError, Refusal
from asktwice.model.groups import name_group
from asktwice.model.verdict import Finding
from asktwice.scoring.score import WorstQuery, worst_positions, worst_queries
from asktwice.stores.protocol import Question

_LONGEST_TEXT = 200


def worst_of(trial: Trial, graded: Graded, source: Source) -> tuple[tuple[WorstQuery, ...], list[Finding]]:
    """With why their rows' text is not shown, if it was asked for and is not."""
    worst, truth = worst_positions(graded.hits), graded.truth
    questions = [graded.questions[at] for at in worst]
    rows = truth.ids[worst][graded.hits.missed[worst]].tolist()
    names = dict(zip(rows, trial.corpus.names(rows), strict=True))
    own = {question: question.excluded[0].id for question in questions if source is Source.ROWS and question.excluded}
    texts, findings = _texts(trial, list(dict.fromkeys([*rows, *own.values()])))

    def name(at: int) -> str:
        query = graded.questions[at]
        return query.name if query.label is None else f"{query.name} in {query.label}"

    def miss(at: int, place: int) -> tuple[str, float]:
        return names[int(truth.ids[at, place])], float(truth.distances[at, place])

    def described(query: WorstQuery, question: Question, true: Sequence[int]) -> WorstQuery:
        text = texts.get(own[question]) if question in own else question.text if texts else None
        return replace(
            query,
            title=_title(question, source, trial.setup.request.scope.per),
            text=_excerpt(text),
            missed=tuple(replace(one, text=texts.get(true[one.rank - 1])) for one in query.missed),
        )

    return tuple(map(described, worst_queries(graded.hits, name, miss), questions, truth.ids[worst].tolist())), findings


def _title(question: Question, source: Source, per: str | None) -> str:
    name = {Source.ROWS: "stored row ", Source.TRAFFIC: "the search at "}.get(source, "") + question.name
    return name if question.label is None else f"{name}, with {name_group(question.label, per)}"


def _texts(trial: Trial, rows: Sequence[int]) -> tuple[dict[int, str], list[Finding]]:
    """They only illustrate, so no failure to read them costs the figure or turns the verdict."""
    if (column := trial.setup.request.show_column) is None or not rows:
        return {}, []
    try:
        with trial.subject.experiments():
            cells = trial.corpus.cells(rows, column)
    except (InputError, Refusal) as error:
        why = error.cause if isinstance(error, ArgumentError) else str(error)
    else:
        if texts := {row: text for row, cell in zip(rows, cells, strict=True) if (text := _excerpt(cell))}:
            return texts, []
        why = f"none of the missed rows has a value in {column}. Check the name."
    return {}, [Finding("column-not-shown", f"`show_column=` shows nothing here: {why}")]


def _excerpt(cell: object) -> str | None:
    if cell is None or cell is MISSING:
        return None
    text = " ".join(str(cell).split()).encode(errors="replace").decode()  # JSON can hold half a surrogate pair
    return text if len(text) <= _LONGEST_TEXT else text[: _LONGEST_TEXT - 3] + "..."
