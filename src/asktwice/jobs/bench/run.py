"""The phases of a benchmark, for each workload and build on each target."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from asktwice.jobs.bench import Phase, grading, timings
from asktwice.jobs.bench.plan import Plan, make_plans, require_known
from asktwice.jobs.bench.result import BenchResult, unmeasured
from asktwice.jobs.bench.search import Pace, Round, run_rounds
from asktwice.jobs.bench.workload import Workload
from asktwice.model.errors import Refusal
from asktwice.model.progress import Progress
from asktwice.model.verdict import Finding, Verdict
from asktwice.scoring.hits import Hits
from asktwice.scoring.score import judge, summarise, worst_queries
from asktwice.stores.address import engine_errors
from asktwice.stores.engines import open_scratch
from asktwice.stores.loading import is_ours, load, require_whole
from asktwice.stores.passing import patiently
from asktwice.stores.protocol import Settings


@dataclass(frozen=True, kw_only=True)
class Orders:
    phases: Sequence[Phase] = (Phase.SCHEMA, Phase.LOAD, Phase.SEARCH)
    builds: Sequence[Settings] = ({},)
    sweep: Sequence[Settings] = ({},)
    pace: Pace = field(default_factory=Pace)
    load_rate: float | None = None
    writers: int = 2
    at_least: float | None = None


@contextmanager
def planned(workloads: Sequence[Workload], targets: Sequence[str], orders: Orders) -> Iterator[list[Plan]]:
    """Every reason not to start is found here, for all targets together."""
    with ExitStack() as stack:
        opened = [stack.enter_context(open_scratch(target, "bench")) for target in dict.fromkeys(targets)]
        require_known(orders.builds[0], "build", {target.engine: list(target.build_defaults) for target in opened})
        require_known(orders.sweep[0], "set", {target.engine: target.setting_names for target in opened})
        plans, refusals = [], []
        for workload in workloads:
            for target in opened:
                try:
                    with engine_errors():
                        for plan in make_plans(workload, target, orders.builds, orders.sweep):
                            is_ours(plan.cargo)
                            plans.append(plan)
                except Refusal as refusal:
                    refusals.append(refusal.finding)
        if refusals:
            raise Refusal(refusals[0].code, " ".join(finding.message for finding in refusals), refusals[0].remedy)
        yield plans


def run(plans: Sequence[Plan], orders: Orders, progress: Progress) -> list[BenchResult]:
    """One target's refusal never hides another's result."""
    results = []
    for plan in plans:
        try:
            with engine_errors():
                results += _phases(plan, orders, progress)
        except Refusal as refusal:
            results.append(unmeasured(plan, Verdict.REFUSED, refusal.finding))
    return results


def _phases(plan: Plan, orders: Orders, progress: Progress) -> list[BenchResult]:
    target, layout, results, done, size = plan.target, plan.layout, [], [], None
    if Phase.SCHEMA in orders.phases and not is_ours(plan.cargo):
        target.create(layout)
        timings.forget_timings(plan)
        done.append("created")
    if {Phase.LOAD, Phase.SEARCH} & set(orders.phases) and not is_ours(plan.cargo):
        raise Refusal(
            "no-schema",
            f"{target.name} has no {layout.name}.",
            "Run without `phase=`, or with the same data and `build=`.",
        )
    if Phase.LOAD in orders.phases:
        done.append(f"loaded with {_load(plan, orders, progress):,} more rows, and indexed")
    if Phase.SEARCH in orders.phases:
        require_whole(plan.cargo)
        _require_built(plan)
        results = _search(plan, orders, progress)
    if {Phase.LOAD, Phase.SEARCH} & set(orders.phases):
        size = patiently(target.size, layout)
    if Phase.DROP in orders.phases and is_ours(plan.cargo):
        target.drop(layout)
        timings.forget_timings(plan)
        done.append("dropped")
    message = f"{layout.name} was {', '.join(done)}." if done else f"There was nothing to do for {layout.name}."
    results = results or [unmeasured(plan, Verdict.OK, Finding("phase-done", message))]
    return [replace(result, index_bytes=size) for result in results]


def _load(plan: Plan, orders: Orders, progress: Progress) -> int:
    started = time.monotonic()
    sent = load(plan.cargo, orders.load_rate, orders.writers, progress)
    loaded = time.monotonic()
    if sent or plan.target.unbuilt(plan.layout):
        progress.start(f"Building the index in {plan.target.name}")
        plan.target.index(plan.layout)
        _require_built(plan)
        # A resumed load is not a whole one, so its time would flatter.
        load_seconds = loaded - started if sent == plan.layout.rows else None
        timings.keep_timings(plan, {"load_seconds": load_seconds, "build_seconds": time.monotonic() - loaded})
    return sent


def _require_built(plan: Plan) -> None:
    if why := plan.target.unbuilt(plan.layout):
        raise Refusal(
            "index-not-built", f"{plan.layout.name} is not ready: {why}.", "Run `phase='load'`, and see the log."
        )


def _search(plan: Plan, orders: Orders, progress: Progress) -> list[BenchResult]:
    sweep = [run_rounds(plan, settings, orders.pace, progress) for settings in plan.sweep]
    require_whole(plan.cargo)
    progress.start("Scoring")
    graded = grading.grade_rounds(plan.workload, [each.found for rounds in sweep for each in rounds])
    hits = iter(graded.hits)
    # The worst repeat is the one reported.
    worst = [min((next(hits) for _ in rounds), key=lambda each: each.hits.sum()) for rounds in sweep]
    return [_result(plan, orders, graded, *entry) for entry in zip(plan.sweep, sweep, worst, strict=True)]


def _result(
    plan: Plan, orders: Orders, graded: grading.Graded, settings: Settings, rounds: Sequence[Round], hits: Hits
) -> BenchResult:
    if all(len(each.errors) == len(each.found) for each in rounds):
        finding = Finding(
            "search-failed", f"Every search failed: {rounds[0].errors[0]}.", "Put that right, then run again."
        )
        return unmeasured(plan, Verdict.REFUSED, finding, settings=settings)
    score, truth = summarise(hits), graded.truth
    verdict, findings = judge(hits, score, orders.at_least)
    findings += plan.workload.findings
    findings += grading.speed_findings(rounds, plan.target.embedded, orders.pace.rate)
    findings += plan.target.scans(plan.layout, plan.questions, plan.workload.k, settings)
    latencies = np.array([each.latencies for each in rounds])
    shapes = [question.shape.text or "no filter" for question in plan.questions]
    bands = [grading.selectivity_band(share) for share in graded.selectivity.tolist()]
    widest_first = [bands[at] for at in np.argsort(-graded.selectivity).tolist()]
    return replace(
        unmeasured(plan, verdict, *findings, settings=settings),
        **vars(score),
        queries=len(hits),
        worst_queries=worst_queries(
            hits, "query {}".format, lambda at, place: (f"id={truth.ids[at, place]}", float(truth.distances[at, place]))
        ),
        at_least=orders.at_least,
        concurrency=orders.pace.concurrency,
        rate=orders.pace.rate,
        repeats=len(rounds),
        throughput=grading.throughput(rounds),
        latency_ms=grading.Latency(*(1000 * np.quantile(latencies, [0.5, 0.95, 0.99])).tolist()),
        errors=sum(len(each.errors) for each in rounds),
        by_shape=grading.breakdown(hits, latencies, shapes, [shape.shape for shape in plan.shapes]),
        by_selectivity=grading.breakdown(hits, latencies, bands, widest_first),
    )
