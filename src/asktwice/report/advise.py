"""The advice first, then the candidates that it was chosen from."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from asktwice.model.sizes import format_size
from asktwice.report.recall import print_estimates, print_notes, title
from asktwice.report.run import Run
from asktwice.report.terminal import figure, paragraph, print_findings, say, span, table

if TYPE_CHECKING:
    from asktwice.jobs.advise.result import AdviseResult, Tried

HEADER = ("", "candidate", "recall [95% interval]", "p50 ms", "p95 ms", "size", "build", "settings")
KEY = "> chosen    * no other that holds is both faster and smaller    q the query must change"


def headline(result: "AdviseResult") -> str:
    if (chosen := next((one for one in result.candidates if one.chosen), None)) is None:
        return "There is no advice."
    part = f" on {result.copied_rows:,} of the {result.source_rows:,} rows" * result.partial
    verb = "Build" if not chosen.control else "Rebuild" if chosen.index_bytes and chosen.used else "Keep"
    return (
        f"{verb}: {chosen.name}. A second build{part} found {span(result.judged_recall)} on {result.queries:,} "
        f"{result.query_source} queries that did not choose it, for a contract of {result.at_least:g}: "
        f"p50 {result.p50_ms:.2f} ms, p95 {result.p95_ms:.2f} ms, {_size(result.index_bytes)}."
    )


def of_the_control(result: "AdviseResult") -> str:
    control = next((one for one in result.candidates if one.control and one.index_bytes), None)
    if control is None or control.recall_as_set is None:
        return ""
    return f"Today's index, rebuilt and left at today's settings, finds {figure(control.recall_as_set.value)}."


def of_the_shapes(result: "AdviseResult") -> list[str]:
    return [
        f"Shape {number} finds {span(one.judged_recall)} on {one.queries:,} searches: {one.statement}"
        for number, one in enumerate(result.shapes, 1)
    ]


def measured(result: "AdviseResult") -> list[tuple[str, "Tried"]]:
    """Each with its number in the chart."""
    return [(str(at), one) for at, one in enumerate((one for one in result.candidates if one.recall), 1)]


def cells(number: str, one: "Tried") -> Sequence[str]:
    marks = ">" * one.chosen + "*" * one.best_trade_off + "q" * one.rewrites_query
    settings = ", ".join(f"{name}={value}" for name, value in (one.settings or {}).items())
    return (
        f"{number} {marks}",
        one.name if one.status == "holds" else f"{one.name} ({one.status.replace('-', ' ')})",
        span(one.recall),
        f"{one.p50_ms:.2f}",
        f"{one.p95_ms:.2f}",
        _size(one.index_bytes),
        f"{one.build_seconds:.1f} s",
        settings,
    )


def remarks(result: "AdviseResult") -> list[str]:
    return [
        f"{one.name}: {'' if one.recall else one.status.replace('-', ' ') + '. '}{one.why}".strip()
        for one in result.candidates
        if one.why or not one.recall
    ]


def _size(size: int | None) -> str:
    return "-" if size is None else format_size(size)


def print_advice(run: "Run[AdviseResult]") -> None:
    if print_estimates(run):
        return
    print_findings(run.findings)
    for result in run.results:
        table((title(result), result.verdict), [])
        paragraph(f"{headline(result)} {of_the_control(result)}")
        for statement in result.apply:
            say("    ", statement)
        for rewrite in result.rewrites:
            paragraph(f"In place of\n{rewrite.statement}")
            paragraph(f"the application must send\n{rewrite.rewritten}")
        if rows := measured(result):
            say()
            table(HEADER, (cells(*row) for row in rows), "  ")
            say("  ", KEY)
        say()
        for remark in (*of_the_shapes(result), *remarks(result)):
            paragraph(remark, bullet="- ")
        print_findings(result.findings)
    print_notes(run.results)
