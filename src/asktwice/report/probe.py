"""A probe's result for the terminal and as JSON. Neither says which side is right."""

import json
from typing import Any

from asktwice.jobs.probe.results import Divergence, ProbeResult
from asktwice.report.blocks import Blocks, Findings, Items, Lead, Prose, Section, Table
from asktwice.report.data import SCHEMA, plain
from asktwice.report.terminal import show
from asktwice.report.words import some_of
from asktwice.stores.probing import Answer, Point, compact, without


def to_json(result: ProbeResult) -> str:
    document = {
        "schema": SCHEMA,
        "verdict": result.verdict,
        "language": result.language,
        "seed": result.seed,
        "examples": result.examples,
        "questions": result.questions,
        "compared": result.compared,
        "targets": result.targets,
        "findings": result.findings,
        "divergences": [_divergence(divergence) for divergence in result.divergences],
    }
    return json.dumps(plain(document), indent=2, ensure_ascii=False, allow_nan=False)


def _divergence(divergence: Divergence) -> dict[str, Any]:
    return without(vars(divergence), "scripts") | {
        "points": [_point(point) for point in divergence.points],
        "answers": {
            label: {name: value for name, value in vars(answer).items() if value is not None and name != "cut"}
            for label, answer in divergence.answers.items()
        },
    }


def _point(point: Point) -> dict[str, Any]:
    return {"id": point.id, "payload": point.payload} | ({"vector": point.vectors} if point.vectors else {})


def point_text(point: Point) -> str:
    return f"{point.id}: {compact(point.payload)}" + (f" {compact(point.vectors)}" if point.vectors else "")


def answer_text(answer: Answer) -> str:
    if answer.unsupported is not None:
        return f"unsupported: {answer.unsupported}"
    if answer.error is not None:
        return f"error: {answer.error}"
    if answer.ids is None:
        return f"count {answer.count}"
    shown = list(map(str, answer.ids))
    if answer.scores is not None:
        scores = (f"{score:.6g}" if isinstance(score, float) else score for score in answer.scores)
        shown = [f"{id} at {score}" for id, score in zip(shown, scores, strict=True)]
    return f"[{', '.join(shown)}]" + (f" then {answer.next_offset}" if answer.next_offset is not None else "")


def commonest_first(result: ProbeResult) -> list[Divergence]:
    """The known come last."""
    return sorted(result.divergences, key=lambda divergence: (divergence.known, -divergence.occurrences))


def print_probe(result: ProbeResult) -> None:
    show([lead_of_probe(result), *map(section_of, commonest_first(result)), *of_targets(result)])


def lead_of_probe(result: ProbeResult) -> Lead:
    total, known = len(result.divergences), sum(divergence.known for divergence in result.divergences)
    found = f"{total or 'No'} divergence{'s' if total > 1 else ''}" + (f" ({known} known)" if known else "")
    subject = f"{found} in {result.compared:,} questions compared"
    if total == known:
        why = [finding for finding in result.findings if finding.code == "nothing-compared"]
        return Lead(result.verdict, subject, findings=why)
    first, camps = commonest_first(result)[0], dict[str, list[str]]()
    for label, answer in first.answers.items():
        if answer.unsupported is None:
            camps.setdefault("an error" if answer.error is not None else answer_text(answer), []).append(label)
    points = some_of([f"point {point_text(point)}" for point in first.points]) or "no points"
    answers = "; ".join(f"{', '.join(labels)}: {answer}" for answer, labels in camps.items())
    lines = [
        f'The commonest{" new one" * bool(known)} is "{first.cause}". To see it, store {_unbroken(points)} and ask:\n'
        + _unbroken(first.question),
        f"The answers differ. {_unbroken(answers)}.",
    ]
    return Lead(result.verdict, subject, lines)


def section_of(divergence: Divergence) -> Section:
    given = [f"{'filter' if divergence.filter is not None else 'request'}: {divergence.question}"]
    given += [f"point {point_text(point)}" for point in divergence.points]
    settings = ("indexes", divergence.indexes), ("strict mode", divergence.strict_mode)
    given += [f"{name}: {compact(setting)}" for name, setting in settings if setting]
    given += [f"{label} columns: {compact(columns)}" for label, columns in divergence.columns.items()]
    times = f"{divergence.occurrences:,} question{'s' * (divergence.occurrences > 1)}"
    case = [f"Seen in {times}. Its id is {divergence.id}. The smallest case:", *map(_unbroken, given)]
    answers = Table(("store", "answer"), [(label, answer_text(one)) for label, one in divergence.answers.items()])
    known = divergence.known
    return Section(divergence.cause, [Prose("\n".join(case)), answers], "known" * known, known, not known)


def _unbroken(text: str) -> str:
    return text.replace("\n", "\\n")


def of_targets(result: ProbeResult) -> Blocks:
    rows = [
        (
            target.label,
            f"{target.compared:,}",
            f"{target.errors:,}",
            f"{sum(target.unsupported.values()):,}",
            ", ".join(f"{name} {version}" for name, version in target.versions.items()),
        )
        for target in result.targets
    ]
    key = f"Counts are of the {result.questions:,} questions asked. Seed {result.seed}."
    yield Table(("target", "compared", "errors", "unsupported", "versions"), rows, key=key)
    yield Items("", [(note, ()) for note in dict.fromkeys(note for target in result.targets for note in target.notes)])
    yield Findings([finding for finding in result.findings if finding not in lead_of_probe(result).findings])
