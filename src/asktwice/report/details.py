"""One result in full: its findings, how it was measured, and where it lost most."""

from collections.abc import Mapping, Sequence
from functools import partial

from asktwice.measure.breakdown import BySize, Group
from asktwice.measure.results import RecallResult
from asktwice.model.groups import name_group
from asktwice.model.verdict import Finding
from asktwice.report import charts
from asktwice.report.blocks import Blocks, Figure, Findings, Items, Prose, Table
from asktwice.report.words import some_of, span
from asktwice.scoring.result import Result
from asktwice.scoring.score import WorstQuery
from asktwice.stores.protocol import Path

_GROUPS_SHOWN = 5
_QUERIES_SHOWN = 3
_MISSES_SHOWN = 3
_TRUTHS = {
    "oracle": "an exact scan",
    "server": "the server's exact scan",
    "statement": "your truth statement",
    "as-written": "the statement, run without its indexes",
}
_PATHS = {Path.EXACT: "exact scan", Path.OTHER_INDEX: "other index", Path.UNKNOWN: "index or scan"}


def details(result: RecallResult, findings: Sequence[Finding]) -> Blocks:
    yield Findings(findings)
    if result.share is not None:
        yield Prose(f"The search:\n{' '.join(str(result.statement).split())}")
    yield Prose(_conditions(result), is_quiet=True)
    if result.query_paths:
        yield from _breakdown(result)
    yield from worst_queries(result)


def path_word(path: Path) -> str:
    return _PATHS.get(path, path)


def _conditions(result: RecallResult) -> str:
    text = f"{result.access_method or 'a scan'} on {result.table}, {result.column} {result.operator}".strip()
    if result.rows is not None:
        text += f": {result.rows:,} rows, judged against {_TRUTHS.get(str(result.truth), result.truth)}"
        text += f" by {result.metric}" * bool(result.metric) + f", as role {result.role}" * bool(result.role)
    by_source: dict[str, list[str]] = {}
    for setting in result.settings:
        by_source.setdefault(setting.source, []).append(f"{setting.name}={setting.value}")
    settings = "; ".join(f"{', '.join(own)} ({source})" for source, own in by_source.items())
    return f"{text}." + f" Settings: {settings}." * bool(settings)


def _breakdown(result: RecallResult) -> Blocks:
    paths = [(f"{path_word(p.path)}: {p.through}", f"{p.queries:,}", span(p.judged_recall)) for p in result.paths]
    if len(paths) > 1:
        yield Table(("answered by", "queries", "recall"), paths)
    elif paths:
        yield Prose(f"Every query was answered by the {paths[0][0].rstrip(': ')}.", is_quiet=True)
    if len(sizes := result.group_sizes or ()) > 1:
        rows = [(f"{one.min_rows:,} to {one.max_rows:,}", f"{one.groups:,}", *_cells(one)) for one in sizes]
        yield Table(("rows in group", "groups", "queries", "recall", "answered by"), rows, "Groups by size")
    groups, kind = result.groups or (), "groups" if result.per else "filter values"
    if worst := [one for one in groups if one.judged_recall and one.judged_recall.value < 1][:_GROUPS_SHOWN]:
        yield Table(
            (
                "group" if result.per else "searches with",
                "rows",
                "queries",
                "recall",
                "answered by",
                "got too few rows",
            ),
            [
                (name_group(g.value, result.per), f"{g.rows:,}" if g.rows else "-", *_cells(g), f"{g.short_queries:,}")
                for g in worst
            ],
            f"Worst {kind}: {len(worst)} of {len(groups):,}",
            "Sorted by the top of recall's interval, lowest first, so that one unlucky query does not decide."
            + " The JSON lists them all." * (len(worst) < len(groups)),
        )


def _cells(part: Group | BySize) -> tuple[str, str, str]:
    paths: Mapping[Path, int] = part.paths
    ways = ", ".join(path_word(path) + f" ({count:,})" * (len(paths) > 1) for path, count in paths.items())
    return f"{part.queries:,}", span(part.judged_recall), ways


def worst_queries(result: Result) -> Blocks:
    if not (spread := result.distribution) or not (worst := result.worst_queries[:_QUERIES_SHOWN]):
        return
    yield Items(f"Worst queries: {len(worst)} of {result.judged_queries:,}", list(map(_of_query, worst)))
    usual = f"The median query has a recall of {spread.median:.2f}, and one in twenty has {spread.p05:.2f} or less."
    yield Prose(usual, is_quiet=True)
    yield Figure(partial(charts.distribution, spread.histogram))


def _of_query(query: WorstQuery) -> tuple[str, list[str]]:
    name = (query.title or query.query) + f' ("{query.text}")' * bool(query.text)
    rows = [f"{miss.row} ({_place(miss.rank)})" for miss in query.missed]
    if not any(miss.text for miss in query.missed[:_MISSES_SHOWN]):
        return f"{name}: recall {query.recall:.2f}. It missed {some_of(rows, _MISSES_SHOWN)}.", []
    shown = [f"{row}: {miss.text or '-'}" for row, miss in zip(rows[:_MISSES_SHOWN], query.missed, strict=False)]
    among = f"{len(rows)} rows, among them" if len(rows) > len(shown) else "these"
    return f"{name}: recall {query.recall:.2f}. It missed {among}:", shown


def _place(rank: int) -> str:
    ending = "th" if rank % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(rank % 10, "th")
    return "the nearest" if rank == 1 else f"{rank}{ending} nearest"
