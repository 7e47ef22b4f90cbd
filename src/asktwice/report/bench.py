"""The report of `bench`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from asktwice.jobs.bench.plan import Plan
from asktwice.jobs.bench.result import BenchResult
from asktwice.model.verdict import Verdict
from asktwice.report import charts, outline
from asktwice.report.blocks import Blocks, Figure, Findings, Lead, Prose, Section, Table
from asktwice.report.lead import lead_of, worst_first
from asktwice.report.run import Run
from asktwice.report.terminal import show
from asktwice.report.words import RECALL_KEY, assignments, figure, size, span, verdict_word

_KEY = (
    f"{RECALL_KEY} Where a filter leaves fewer than k, recall counts those that exist, and leaves out queries with "
    "none. Attainable counts such queries as perfect. Strict always divides by k, so it can reach only the ceiling."
)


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
    indexed = [*plan.layout.indexed, *(".".join(field.key) for field in plan.layout.compound)]
    return "\n".join([*lines, f"  columns to index: {', '.join(indexed) or 'none'}"])


def print_bench(run: Run[BenchResult]) -> None:
    show(of_bench(run))


def of_bench(run: Run[BenchResult]) -> Blocks:
    ranked, scored = worst_first(run.measured), [result for result in run.results if result.recall]
    lead = _lead(ranked) if ranked else outline.opening(run) if not run.results else Lead("", "A dry run")
    yield lead
    yield from outline.of_the_run(run, lead)
    for embedded, kind in ((False, "server"), (True, "embedded in this process")):
        if of_kind := [result for result in scored if result.embedded is embedded]:
            yield Figure(partial(charts.frontier, of_kind, kind))
            yield _table(of_kind, kind)
    if scored:
        yield Prose(_KEY, is_quiet=True)
        yield _builds(scored)
    shared = [f for f in scored[0].findings if all(f in other.findings for other in scored)] if scored[1:] else []
    yield Findings([finding for finding in shared if finding not in lead.findings])
    for result in (*ranked, *(one for one in run.results if one not in ranked)):
        said = (*shared * bool(result.recall), *(lead.findings if result in ranked[:1] else ()))
        own = [f for f in result.findings if f not in said and f.code != "contract-broken"]  # the table shows that
        statements = (*result.schema, *(shape.statement or "" for shape in result.shapes))
        inside = [Prose("\n".join(["It would run:", *statements]))] * (result not in ranked)
        if (parts := _parts(result)).rows or own or inside:
            is_well = result.verdict is Verdict.OK and not own
            word = verdict_word(result) if result in ranked else ""
            yield Section(_heading(result), [*inside, Findings(own), parts], word, is_folded=is_well)


def _heading(result: BenchResult) -> str:
    built = f" ({assignments(result.varied)})" if result.varied else ""
    searched = f", {assignments(result.set)}" if result.set else ""
    return f"{result.profile} on {result.target.removesuffix(':')}{built}{searched}"


def _lead(ranked: Sequence[BenchResult]) -> Lead:
    """A sweep's worst is seldom news, so its best stands beside it."""
    lead, scored = lead_of(ranked[0], ranked, _heading(ranked[0])), [result for result in ranked if result.recall]
    if len(scored) < 2:
        return lead
    if scored[0].at_least is None:
        best, which = max(scored, key=lambda one: one.judged_recall.value if one.judged_recall else 0), "Highest recall"
    elif holding := [result for result in scored if result.verdict is Verdict.OK]:
        best = max(holding, key=lambda one: one.throughput.value if one.throughput else 0)
        which = f"{len(holding)} of the {len(ranked)} keep the contract. The fastest of those"
    else:
        return replace(lead, lines=[*lead.lines, "None is shown to keep the contract."])
    assert best.throughput is not None
    line = (
        f"{which}: {_heading(best)}, with {span(best.judged_recall)} at {best.throughput.value:,.0f} queries a second."
    )
    return replace(lead, lines=[*lead.lines, line])


def _table(results: Sequence[BenchResult], kind: str) -> Table:
    several_builds = any(result.varied for result in results)

    def row(result: BenchResult) -> tuple[str, ...]:
        assert result.recall and result.attainable_recall and result.throughput and result.latency_ms
        rounds = " ({low:,.0f}-{high:,.0f})" * (result.throughput.low < result.throughput.high)
        return (
            result.engine,
            result.profile,
            *[assignments(result.varied) or "-"] * several_builds,
            assignments(result.set) or "defaults",
            span(result.judged_recall),
            *map(figure, (result.recall.value, result.attainable_recall.value, result.ceiling)),
            ("{value:,.0f}" + rounds).format(**vars(result.throughput)),
            "{p50:.2f}/{p95:.2f}/{p99:.2f}".format(**vars(result.latency_ms)),
            size(result.index_bytes),
            verdict_word(result),
        )

    header = (kind, "profile", *["build"] * several_builds, "settings", "recall [95% interval]", "strict", "attainable")
    return Table((*header, "ceiling", "queries/s", "p50/p95/p99 ms", "index size", "verdict"), list(map(row, results)))


def _builds(results: Sequence[BenchResult]) -> Table:
    def row(result: BenchResult) -> tuple[str, ...]:
        times = (
            "not known" if took is None else f"{took:,.1f} s" for took in (result.load_seconds, result.build_seconds)
        )
        built = assignments(result.build) or "defaults"
        return result.engine_version, result.profile, f"{result.rows:,}", built, *times

    return Table(
        ("engine", "profile", "rows", "parameters", "load", "then build"),
        list(dict.fromkeys(map(row, results))),
        "Builds",
        f"Searches at once: {results[0].concurrency}. Timed rounds: {results[0].repeats}.",
    )


def _parts(result: BenchResult) -> Table:
    rows = [
        (
            part.name,
            f"{part.queries:,}",
            span(part.judged_recall),
            *map(figure, (part.recall, part.attainable_recall, part.ceiling)),
            f"{part.p50_ms:.2f}",
        )
        for kind in (result.by_shape, result.by_selectivity)
        if len(kind) > 1
        for part in kind
    ]
    return Table(("shape or selectivity", "queries", "recall", "strict", "attainable", "ceiling", "p50 ms"), rows)
