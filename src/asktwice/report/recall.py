"""The terminal report of a measurement of a store."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from asktwice.model.verdict import Finding
from asktwice.report.terminal import (
    paragraph,
    print_evidence,
    print_findings,
    print_summary,
    say,
    span,
    table,
)
from asktwice.scoring.result import Result

_GROUPS_SHOWN = 5


def print_recall(results: Sequence[Result]) -> None:
    print_summary(results)
    print_details(results)
    print_notes(results)


def print_details(results: Sequence[Result]) -> None:
    for _, of_index in groupby(results, lambda result: (result.index, result.details.get("column"))):
        _print_index(list(of_index))


def print_notes(results: Sequence[Result]) -> None:
    say()
    every: list[Any] = [result.details.get("notes", ()) for result in results]
    for note in dict.fromkeys(note for notes in every for note in notes):
        paragraph(note, indent="")
    if any(result.score for result in results):
        say(f"Seed {results[0].seed}.")


def _print_index(results: Sequence[Result]) -> None:
    details: Mapping[str, Any] = max((result.details for result in results), key=len)
    say()
    say("{}: {access_method} on {table}, {column} {operator}".format(results[0].index, **details))
    if details.get("rows") is not None:
        metric = f", {details['metric']}" if details["metric"] else ""
        role = f", as role {details['role']}" if details.get("role") else ""
        scope = "".join(f", {name} {details[name]}" for name in ("where", "per") if details[name])
        paragraph(f"{details['rows']:,} rows{scope}{metric}, truth by {details['truth']}{role}")
    by_source: dict[str, list[str]] = {}
    for setting in details.get("settings", ()):
        by_source.setdefault(setting.source, []).append(f"{setting.name}={setting.value}")
    for source, settings in by_source.items():
        paragraph(f"{source}: {', '.join(settings)}")
    shared: list[Finding] = []
    if len(results) > 1:
        shared = [finding for finding in results[0].findings if all(finding in r.findings for r in results)]
        print_findings(shared)
    for result in results:
        has_more = result.worst_queries or set(result.findings) - set(shared) or "query_paths" in result.details
        if len(results) > 1 and has_more:
            say(f" {result.query_source}:")
        _print_breakdown(result.details)
        print_evidence(result, shared)


def _print_breakdown(details: Mapping[str, Any]) -> None:
    if "query_paths" not in details:
        return
    table(
        ("path", "queries", "recall"),
        ((f"{p.path}: {p.through}", f"{p.queries:,}", span(p.judged_recall)) for p in details["paths"]),
        indent="  ",
    )
    if "groups" not in details:
        return
    say()
    table(
        ("rows in group", "groups", "queries", "recall", "paths"),
        (
            (
                f"{s.min_rows:,} to {s.max_rows:,}",
                f"{s.groups:,}",
                f"{s.queries:,}",
                span(s.judged_recall),
                _paths(s),
            )
            for s in details["group_sizes"]
        ),
        indent="  ",
    )
    worst = [group for group in details["groups"] if group.judged_recall and group.judged_recall.value < 1]
    if worst:
        say()
        table(
            ("worst groups", "rows", "queries", "recall", "short", "paths"),
            (
                (
                    g.value,
                    f"{g.rows:,}",
                    f"{g.queries:,}",
                    span(g.judged_recall),
                    f"{g.short_queries:,}",
                    _paths(g),
                )
                for g in worst[:_GROUPS_SHOWN]
            ),
            indent="  ",
        )
    say()


def _paths(part: Any) -> str:
    return ", ".join(f"{count:,} {path}" for path, count in part.paths.items())
