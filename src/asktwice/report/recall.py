"""The terminal report of a measurement of a store."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from asktwice.model.sizes import format_size
from asktwice.model.verdict import Finding
from asktwice.report.run import Run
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


def title(result: Result) -> str:
    variant = result.details.get("variant")
    return f"{result.index} ({variant})" if variant else result.index


def print_recall(run: Run) -> None:
    if not print_estimates(run):
        print_summary(run.results)
        print_details(run.results)
        print_notes(run.results)


def print_estimates(run: Run) -> bool:
    """If this is a dry run, print what it has to say and return True."""
    if len(run.measured) == len(run.results):
        return False
    print_details(run.measured)
    sizes: dict[str, Any] = {title(result): result.details.get("scan_bytes", 0) for result in run.results}
    say(f"A dry run: nothing was measured. It would read about {format_size(sum(sizes.values()))} in all.")
    return True


def print_details(results: Sequence[Result]) -> None:
    for _, of_index in groupby(results, lambda result: (title(result), result.details["column"])):
        _print_index(list(of_index))


def print_notes(results: Sequence[Result], notes: bool = True) -> None:
    say()
    every: list[Any] = [result.details.get("notes", ()) for result in results if notes]
    for note in dict.fromkeys(note for listed in every for note in listed):
        paragraph(note, indent="")
    if seeds := dict.fromkeys(str(result.seed) for result in results if result.score):
        say(f"Seed {', '.join(seeds)}.")


def _print_index(results: Sequence[Result]) -> None:
    details: Mapping[str, Any] = max((result.details for result in results), key=len)
    say()
    ordering = "{column} {operator}".format(**details).strip()
    say("{}: {access_method} on {table}, {}".format(title(results[0]), ordering, **details))
    if details.get("rows") is not None:
        metric = f", {details['metric']}" if details["metric"] else ""
        role = f", as role {details['role']}" if details.get("role") else ""
        paragraph(f"{details['rows']:,} rows{metric}, truth by {details['truth']}{role}")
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
