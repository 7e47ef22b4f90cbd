"""The reports of `indexes` and `recall`."""

from collections.abc import Sequence

from asktwice.measure.results import RecallResult
from asktwice.report import outline
from asktwice.report.blocks import Blocks, Items, Table
from asktwice.report.details import path_word
from asktwice.report.lead import worst_first
from asktwice.report.run import Run
from asktwice.report.terminal import say, table
from asktwice.report.words import RECALL_KEY, span, verdict_word
from asktwice.stores.protocol import Index, Seen

_SEEN_SHOWN = 8


def print_indexes(found: Sequence[Index]) -> None:
    if not found:
        say("No index here orders by a distance. Check TARGET's database and the login's rights.")
        return
    table(
        ("index", "table", "access method", "operator", "column", ""),
        (
            (
                index.index,
                index.table,
                index.access_method,
                f"{index.operator} {index.metric or ''}" if index.operator != index.metric else index.operator,
                index.column,
                ("" if index.valid else "invalid ") + (f"WHERE {index.predicate}" if index.predicate else ""),
            )
            for index in found
        ),
    )


def of_recall(run: Run[RecallResult]) -> Blocks:
    yield (lead := outline.opening(run))
    yield from outline.of_the_run(run, lead)
    yield (_shapes if run.traffic else outline.summary)(worst_first(run.results))
    yield from outline.sections(run.results, lead, run.findings)
    if run.seen:
        yield _seen(run.seen)
    yield outline.caveats(run.results)


def _shapes(results: Sequence[RecallResult]) -> Table:
    return Table(
        ("shape", "table", "share", "searches", "k", "recall [95% interval]", "answered by", "verdict"),
        [
            (
                result.variant,
                result.table,
                f"{result.share:.1%}",
                f"{result.queries:,}",
                str(result.k) if result.recall else "-",
                span(result.judged_recall),
                " or ".join(dict.fromkeys(path_word(path.path) for path in result.paths)),
                verdict_word(result),
            )
            for result in results
        ],
        key=f"A shape is the searches that differ only in their values. {RECALL_KEY}",
    )


def _seen(seen: Sequence[Seen]) -> Items:
    def line(one: Seen) -> str:
        standing = "in the form measured, with other queries" if one.covered else f"not covered, as it {one.why_not}"
        return f"{one.calls:,} calls, {standing}: {' '.join(one.statement.split())}"

    cut = f": the {_SEEN_SHOWN} commonest of {len(seen)}" * (len(seen) > _SEEN_SHOWN)
    return Items(f"The application's searches, by pg_stat_statements{cut}", [(line(s), ()) for s in seen[:_SEEN_SHOWN]])
