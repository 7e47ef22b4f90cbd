"""What a benchmark found for one workload on one target, under one build and one set of settings."""

from collections.abc import Sequence
from dataclasses import dataclass

from asktwice.jobs.bench import timings
from asktwice.jobs.bench.grading import Latency, Part
from asktwice.jobs.bench.plan import Plan, ShapeCount
from asktwice.model.metric import Metric
from asktwice.model.verdict import Finding, Verdict
from asktwice.scoring.interval import Interval
from asktwice.scoring.result import Result, optional
from asktwice.stores.protocol import Settings


@dataclass(frozen=True, kw_only=True)
class BenchResult(Result):
    profile: str
    target: str
    engine: str
    engine_version: str
    embedded: bool
    variant: str
    metric: Metric
    rows: int
    dimensions: int
    build: Settings
    varied: Settings  # the part of `build` that tells it from the other builds on its target
    set: Settings
    load_seconds: float | None
    build_seconds: float | None
    index_bytes: int | None = None
    shapes: Sequence[ShapeCount]
    schema: Sequence[str]
    concurrency: int | None = optional()
    rate: float | None = None
    repeats: int | None = optional()
    throughput: Interval | None = optional()
    latency_ms: Latency | None = optional()
    errors: int | None = optional()
    by_shape: Sequence[Part] = ()
    by_selectivity: Sequence[Part] = ()


def unmeasured(plan: Plan, verdict: Verdict, *findings: Finding, settings: Settings | None = None) -> BenchResult:
    target, workload, settings, took = plan.target, plan.workload, settings or {}, timings.recall_timings(plan)
    named = (f"{name}={value}" for name, value in (*plan.varied.items(), *settings.items()))
    return BenchResult(
        index=plan.layout.name,
        k=workload.k,
        query_source=workload.query_source,
        verdict=verdict,
        findings=findings,
        profile=workload.name,
        target=target.name,
        engine=target.engine,
        engine_version=target.version,
        embedded=target.embedded,
        variant=" ".join([workload.name, target.name, *named]),
        metric=workload.metric,
        rows=plan.layout.rows,
        dimensions=plan.layout.dimensions,
        build=plan.layout.build,
        varied=plan.varied,
        set=settings,
        load_seconds=took["load_seconds"],
        build_seconds=took["build_seconds"],
        shapes=plan.shapes,
        schema=plan.schema,
    )
