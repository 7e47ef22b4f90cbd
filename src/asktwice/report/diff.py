"""The report of a diff, for a terminal and as a page."""

from itertools import zip_longest
from typing import TYPE_CHECKING, Any

from asktwice.jobs.diff.results import Answers, Rows, SideBySide, Stale
from asktwice.model.verdict import Verdict
from asktwice.report.terminal import paragraph, print_findings, say, span, table, verdict_word

if TYPE_CHECKING:
    from asktwice.report.run import Run

_QUERIES_SHOWN = 2
_ROWS_HEADER = ("rows of A", "matched", "missing", "extra", "changed vectors", "changed fields", "verdict")
_STALE_HEADER = ("embedded again", "differ", "share [95% interval]", "verdict")
_ANSWERS_HEADER = ("queries", "k", "overlap [95% interval]", "recall of A", "recall of B", "verdict")


def _of_rows(rows: Rows) -> list[str]:
    vectors = "not compared" if rows.changed_vectors is None else f"{rows.changed_vectors:,}"
    vectors += f" ({rows.moved_vectors:,} under other ids)" if rows.moved_vectors else ""
    counts = (f"{count:,}" for count in (rows.compared, rows.matched, rows.missing, rows.extra))
    return [*counts, vectors, f"{rows.changed_fields:,}" if rows.fields else "none compared", rows.verdict]


def _of_stale(stale: Stale) -> list[str]:
    return [f"{stale.sampled:,}", f"{stale.differing:,}", span(stale.share), stale.verdict]


def _of_answers(result: Answers) -> list[str]:
    queries = f"{result.queries:,} {result.query_source}" if result.queries else result.query_source
    verdict = "measured" if result.verdict is Verdict.OK and not result.recall else verdict_word(result)
    return [queries, str(result.k), *map(span, (result.overlap, result.recall_a, result.recall_b)), verdict]


def _gap(result: Answers) -> str:
    if (gap := result.gap) is None:
        return ""
    noise = "more than noise" if result.beyond_noise else "which may be noise"
    return f"B's recall less A's is {gap.value:+.3f} [{gap.low:+.3f}, {gap.high:+.3f}], {noise}."


def _settings(result: Answers) -> str:
    sides = (("A", result.settings_a), ("B", result.settings))
    return " ".join(f"{side}: {', '.join(f'{s.name}={s.value}' for s in own)}." for side, own in sides if own)


def _marked(query: SideBySide) -> list[list[tuple[str, bool]]]:
    """Each side's keys, with whether only that side found the row."""
    return [[(key, key not in other) for key in own] for own, other in ((query.a, query.b), (query.b, query.a))]


def print_diff(run: Any) -> None:
    for name, title in zip("AB", run.sides, strict=False):
        say(f"{name}: " * (len(run.sides) > 1), title)
    if part := run.rows or run.stale:
        say()
        table(*((_ROWS_HEADER, [_of_rows(part)]) if run.rows else (_STALE_HEADER, [_of_stale(part)])))
        if run.rows and part.fields:
            paragraph(f"Fields compared: {', '.join(part.fields)}.".replace("\n", " "))
        if part.examples:
            say()
            table(("example", "key", ""), [(one.kind, one.key, one.detail) for one in part.examples], "  ")
    print_findings(run.findings)
    if not run.results:
        return
    say()
    table(_ANSWERS_HEADER, map(_of_answers, run.results))
    first, *others = run.results
    common = [finding for finding in first.findings if all(finding in other.findings for other in others)]
    for result in (result for result in run.results if result.overlap):
        if result.gap or result.most_different:
            say()
            say(f"{result.query_source}: ", _gap(result))
        for query in result.most_different[:_QUERIES_SHOWN]:
            say("  ", query.query.replace("\n", " "), f": overlap {query.overlap:.2f}; * is on one side only")
            columns = ([f"{'*' if is_alone else ' '} {key}" for key, is_alone in own] for own in _marked(query))
            table(("  A", "  B"), zip_longest(*columns, fillvalue=""), "    ")
        print_findings(finding for finding in result.findings if finding not in common)
    say()
    print_findings(dict.fromkeys([*common, *(f for r in run.results if not r.overlap for f in r.findings)]))
    for note in filter(None, (_settings(first), *first.notes)):
        paragraph(note)


def diff_page(run: "Run[Any]") -> str:
    from asktwice.report.page import templates

    helpers = {"of_rows": _of_rows, "of_stale": _of_stale, "of_answers": _of_answers, "gap": _gap, "marked": _marked}
    headers = {"rows_header": _ROWS_HEADER, "stale_header": _STALE_HEADER, "answers_header": _ANSWERS_HEADER}
    return templates().get_template("diff.html").render(run=run, map=map, settings=_settings, **helpers, **headers)
