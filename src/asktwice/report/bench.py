"""The terminal report of a benchmark."""

from collections.abc import Mapping, Sequence

from asktwice.jobs.bench.plan import Plan
from asktwice.jobs.bench.result import BenchResult
from asktwice.model.sizes import format_size
from asktwice.report.guard import number
from asktwice.report.run import Run
from asktwice.report.terminal import figure, paragraph, print_findings, say, span, table, verdict_word


def describe_plan(plan: Plan) -> str:
    workload = plan.workload
    built = f" ({assignments(plan.varied)})" if plan.varied else ""
    source = " held out of the load" if workload.query_source == "held-out" else ""
    lines = [
        f"{workload.name} on {plan.target.name}{built}: {workload.rows:,} rows of "
        f"{plan.layout.dimensions} dimensions, {workload.metric}, {len(plan.questions):,} queries{source}, "
        f"k = {workload.k}, ceiling {figure(workload.ceiling)}",
        *(f"  {shape.queries:>7,}  {shape.shape}" for shape in plan.shapes),
    ]
    return "\n".join([*lines, f"  columns to index: {', '.join(plan.layout.indexed) or 'none'}"])


def assignments(settings: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items()) or "defaults"


def seconds(value: float | None) -> str:
    return "not known" if value is None else f"{value:,.1f} s"


def index_size(result: BenchResult) -> str:
    return "-" if result.index_bytes is None else format_size(result.index_bytes)


def heading(result: BenchResult) -> str:
    built = f" ({assignments(result.varied)})" if result.varied else ""
    return f"{result.profile} on {result.target}{built}" + (f", {assignments(result.set)}" if result.recall else "")


def print_bench(run: Run[BenchResult]) -> None:
    print_findings(run.findings)
    scored = [result for result in run.results if result.recall]
    for embedded, kind in ((False, "server"), (True, "embedded in this process")):
        if of_kind := [result for result in scored if result.embedded is embedded]:
            say()
            _print_table(of_kind, kind)
    for result in run.results:
        _print_result(result, is_dry=result not in run.measured)


def _print_table(results: Sequence[BenchResult], kind: str) -> None:
    several_builds = any(result.varied for result in results)

    def row(result: BenchResult) -> tuple[str, ...]:
        assert result.recall and result.attainable_recall and result.throughput and result.latency_ms
        return (
            result.engine,
            result.profile,
            *[assignments(result.varied) if result.varied else "-"] * several_builds,
            assignments(result.set),
            span(result.judged_recall),
            *map(number, (result.recall.value, result.attainable_recall.value, result.ceiling)),
            "{value:,.0f} ({low:,.0f}-{high:,.0f})".format(**vars(result.throughput)),
            "{p50:.2f}/{p95:.2f}/{p99:.2f}".format(**vars(result.latency_ms)),
            index_size(result),
            verdict_word(result),
        )

    header = (kind, "profile", *["build"] * several_builds, "settings", "recall [95% interval]", "strict", "attainable")
    table((*header, "ceiling", "queries/s", "p50/p95/p99 ms", "index size", "verdict"), map(row, results))


def _print_result(result: BenchResult, is_dry: bool) -> None:
    say()
    say(heading(result))
    if is_dry:
        for statement in (*result.schema, *(shape.statement for shape in result.shapes)):
            say("  ", statement or "")
    if result.recall:
        paragraph(
            f"{result.engine_version}; {assignments(result.build)}; load {seconds(result.load_seconds)}, "
            f"then build {seconds(result.build_seconds)}; "
            f"{result.concurrency} at once, timed rounds: {result.repeats}"
        )
        parts = [part for kind in (result.by_shape, result.by_selectivity) if len(kind) > 1 for part in kind]
        rows = [
            (
                p.name,
                f"{p.queries:,}",
                span(p.judged_recall),
                *map(number, (p.recall, p.attainable_recall, p.ceiling)),
                f"{p.p50_ms:.2f}",
            )
            for p in parts
        ]
        if rows:
            table(
                ("shape or selectivity", "queries", "recall", "strict", "attainable", "ceiling", "p50 ms"), rows, "  "
            )
    print_findings(result.findings)
