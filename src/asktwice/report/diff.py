"""The report of `diff`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from asktwice.jobs.diff.results import Answers, Rows, SideBySide, Stale
from asktwice.model.verdict import Verdict
from asktwice.report import outline
from asktwice.report.blocks import Block, Blocks, Findings, Items, Lead, Prose, Section, Table
from asktwice.report.lead import lead_of, worst_first
from asktwice.report.words import RECALL_KEY, asked, counted, figure, some_of, source, span, verdict_word

_QUERIES_SHOWN = 3
_KEYS_SHOWN = 10
# What may account for rows that differ or were not compared, the most sweeping first.
_OF_ROWS = (
    *("no-rows", "no-common-keys", "row-numbers", "dimensions-differ", "vectors-unlike", "most-vectors-differ"),
    *("moved-vectors", "lengths-differ", "wrong-model", "stale-embeddings", "changed-fields"),
    *("vector-types-differ", "field-types-differ", "repeated-keys", "null-keys"),
)


def of_diff(run: Any) -> Blocks:
    yield (lead := _lead(run))
    names = ("A is ", "B is ") if len(run.sides) > 1 else ("",)
    yield Items("", [(name + side, ()) for name, side in zip(names, run.sides, strict=False)])
    yield from outline.of_the_run(run, lead)
    if part := run.rows or run.stale:
        yield Section("Rows", _rows(part), part.verdict, is_folded=part.verdict is Verdict.OK)
    if run.results:
        yield from _answers(run.results, lead)


def _lead(run: Any) -> Lead:
    part, answers = run.rows or run.stale, worst_first(run.results)
    if not part:
        return outline.opening(run)
    if part.verdict is run.verdict:
        lines = [_of_rows(part) if run.rows else _of_stale(part), *(_of_answers(r) for r in answers[:1] if r.overlap)]
        why = [f for code in _OF_ROWS for f in run.findings if f.code == code and part.verdict is not Verdict.OK]
        return Lead(part.verdict, "The rows", lines, why[:1])
    lead = lead_of(answers[0], name="The answers")
    sides = [_of_answers(answers[0])] if answers[0].overlap else []
    return replace(lead, lines=[*(f"B: {line}" for line in lead.lines), *sides, _of_rows(part)])


def _of_rows(rows: Rows) -> str:
    counts = {
        "missing from B": rows.missing,
        "only in B": rows.extra,
        "with another vector": rows.changed_vectors,
        "with another value in a field": rows.changed_fields,
    }
    differences = "; ".join(f"{count:,} {words}" for words, count in counts.items() if count)
    text = f"A has {rows.compared:,} rows, and B has {rows.matched:,} of them."
    text += f" Rows that differ: {differences}." if differences else " None is seen to differ."
    return text + " Their vectors were not compared." * (rows.changed_vectors is None)


def _of_stale(stale: Stale) -> str:
    return f"Of {stale.sampled:,} rows embedded again, {stale.differing:,} differ from the stored vector."


def _of_answers(result: Answers) -> str:
    assert result.overlap is not None
    text = f"On {asked(result)}, the two sides' answers overlap by {figure(result.overlap.value)}."
    if (gap := result.gap) is None:
        return text
    noise = "more than noise" if result.beyond_noise else "which may be noise"
    return f"{text} B's recall less A's is {gap.value:+.3f} [{gap.low:+.3f}, {gap.high:+.3f}], {noise}."


def _rows(part: Rows | Stale) -> Blocks:
    if isinstance(part, Stale):
        cells = f"{part.sampled:,}", f"{part.differing:,}", span(part.share)
        yield Table(("embedded again", "differ", "share [95% interval]"), [cells])
    else:
        vectors = "not compared" if part.changed_vectors is None else f"{part.changed_vectors:,}"
        vectors += f" ({part.moved_vectors:,} under other ids)" if part.moved_vectors else ""
        counts = (f"{count:,}" for count in (part.compared, part.matched, part.missing, part.extra))
        yield Table(
            ("rows of A", "matched", "missing from B", "only in B", "changed vectors", "changed fields"),
            [(*counts, vectors, f"{part.changed_fields:,}" if part.fields else "none compared")],
            key=f"Fields compared: {', '.join(part.fields)}.".replace("\n", " ") * bool(part.fields),
        )
    yield Table(("difference", "row", ""), [(one.kind, one.key, one.detail) for one in part.examples], "Examples")


def _answers(results: Sequence[Answers], lead: Lead) -> Blocks:
    def word(result: Answers) -> str:
        return "measured" if result.verdict is Verdict.OK and not result.recall else verdict_word(result)

    first = results[0]
    common = [f for f in first.findings if all(f in other.findings for other in results)]
    table = Table(
        ("queries", "k", "overlap [95% interval]", "recall of A", "recall of B", "verdict"),
        [(counted(r), str(r.k), *map(span, (r.overlap, r.recall_a, r.recall_b)), word(r)) for r in results],
        key=f"Overlap is the share of an answer's rows that both sides return. {RECALL_KEY} The truth is of A's rows.",
    )
    yield Section("Answers", [table, Findings([finding for finding in common if finding not in lead.findings])])
    for result in worst_first(results):
        own = [finding for finding in result.findings if finding not in (*common, *lead.findings)]
        worst = list(map(_side_by_side, result.most_different[:_QUERIES_SHOWN]))
        if own or result.overlap:
            blocks = [Prose(_of_answers(result))] if result.overlap else []
            inside: list[Block] = [*blocks, Findings(own), Items("The queries that differ most", worst)]
            is_well = result.verdict is Verdict.OK and not own and not result.beyond_noise
            yield Section(f"Answers to {source(result)}", inside, word(result), is_folded=is_well)
    sides = (("A", first.settings_a), ("B", first.settings))
    notes = [f"{side}'s settings: {', '.join(f'{s.name}={s.value}' for s in own)}." for side, own in sides if own]
    yield Items("About these figures", [(note, ()) for note in (*first.notes, *notes)])


def _side_by_side(query: SideBySide) -> tuple[str, list[str]]:
    sides = ("A", query.a, query.b), ("B", query.b, query.a)
    alone = {side: [key for key in own if key not in other] for side, own, other in sides}
    lines = [f"only {side} returns {some_of(keys, _KEYS_SHOWN)}" for side, keys in alone.items() if keys]
    return f"{query.query}: overlap {query.overlap:.2f}", lines
