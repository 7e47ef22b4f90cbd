import re
from itertools import product
from math import prod
from typing import Annotated, Any

import typer

from asktwice.cli.options import AtLeast, Encoding, Seed, text
from asktwice.cli.output import Output
from asktwice.cli.spread import spread
from asktwice.cli.writes import confirm_databases, places_of
from asktwice.jobs.bench import Phase
from asktwice.model.encoding import takes_encoding
from asktwice.model.errors import InputError, Refusal
from asktwice.model.limits import MOST_STEPS, require_steps
from asktwice.model.metric import Metric
from asktwice.model.verdict import Finding, Verdict


def _rate(help: str) -> Any:
    return typer.Option(min=0.001, metavar="N", help=help)


def _builds(assignments: list[str]) -> list[dict[str, str]]:
    """Only a list of numbers is split, since index=IVF16,Flat is one value."""
    from asktwice.api.options import parse_assignments

    swept: dict[str, list[str]] = {}
    for name, value in (pair for one in assignments for pair in parse_assignments([one], "build").items()):
        values = re.split(r"\s*,\s*", value)
        swept.setdefault(name, []).extend(values if all(map(str.isdigit, values)) else [value])
    return _combinations(swept, "build")


def _combinations(swept: dict[str, list[str]], argument: str) -> list[dict[str, str]]:
    require_steps(argument, prod(map(len, swept.values())), "combinations")
    return [dict(zip(swept, values, strict=True)) for values in product(*swept.values())]


@spread
@takes_encoding
def bench(
    *,
    spec: Annotated[str, typer.Argument(metavar="SPEC", help="A store, dataset[:selector], HDF5 or Parquet set.")],
    targets: Annotated[list[str], typer.Argument(metavar="TARGET...", help="The stores to load and search.")],
    k: Annotated[int | None, typer.Option("-k", min=1, metavar="K", help="The depth.  [default: the truth's]")] = None,
    build: Annotated[list[str] | None, text("NAME=VALUE", "The index. Numbers a,b or a repeated NAME sweep.")] = None,
    set_: Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A search setting.")] = None,
    sweep: Annotated[list[str] | None, typer.Option(metavar="NAME=a,b,c", help="Search under each value.")] = None,
    index: Annotated[str | None, text("NAME", "Which table, column or index of a store to copy.")] = None,
    queries: Annotated[str | None, text("FILE", "Queries for a store's rows.  [default: rows held out]")] = None,
    query_column: Annotated[str | None, text("NAME", "The vectors of --queries.")] = None,
    encoding: Encoding = None,
    per: Annotated[list[str] | None, text("COLUMN", "Filter by each query's own COLUMN. Repeatable.")] = None,
    sample: Annotated[int | None, typer.Option(min=1, metavar="N", help="How many queries of a store.")] = None,
    seed: Seed = None,
    phase: Annotated[list[Phase] | None, typer.Option(help="Only this. Repeatable.  [default: all but drop]")] = None,
    min_attainable: Annotated[float, typer.Option(min=0, max=1, metavar="X", help="Refuse a lower ceiling.")] = 0.95,
    rate: Annotated[float | None, _rate("Rows loaded, and queries started, a second.")] = None,
    load_rate: Annotated[float | None, _rate("Rows a second, if not --rate.")] = None,
    concurrency: Annotated[int, typer.Option(min=1, max=256, metavar="N", help="Requests under way at once.")] = 1,
    repeat: Annotated[int, typer.Option(min=1, max=MOST_STEPS, metavar="N", help="Timed rounds of every query.")] = 3,
    metric: Annotated[str | None, typer.Option(metavar="NAME", help="The distance, if the data does not say.")] = None,
    at_least: AtLeast = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the schema and statements, and stop.")] = False,
    out: Output,
) -> None:
    """Load a dataset, or a copy of a store's rows, into stores, and run a filtered-search workload.

    This writes: it creates one table or collection for each dataset and build, and keeps it until --phase drop.
    """
    from asktwice.api.options import parse_assignments
    from asktwice.api.reports import Report
    from asktwice.jobs.bench import run
    from asktwice.jobs.bench.from_store import Picking
    from asktwice.jobs.bench.result import BenchResult, unmeasured
    from asktwice.jobs.bench.search import Pace
    from asktwice.jobs.bench.specs import open_workloads, source_store
    from asktwice.report.bench import describe_plan, print_bench
    from asktwice.report.run import Run
    from asktwice.report.terminal import say

    swept = {name: [v.strip() for v in values.split(",")] for name, values in parse_assignments(sweep, "sweep").items()}
    fixed = parse_assignments(set_, "set")
    if both := fixed.keys() & swept.keys():
        raise InputError(f"{min(both)} is in both --set and --sweep. Give it once.")
    orders = run.Orders(
        phases=phase or run.Orders.phases,
        builds=_builds(build or []),
        sweep=[fixed | settings for settings in _combinations(swept, "sweep")],
        pace=Pace(concurrency, rate, repeat),
        load_rate=load_rate or rate,
        writers=concurrency,
        at_least=at_least,
    )
    keys = ",".join(per) if per else None
    picking = Picking(index=index, queries=queries, query_column=query_column, per=keys, sample=sample, seed=seed)
    store = source_store(spec)
    out.protect(spec, spec.partition(":")[0], queries, *places_of(spec if store else None, *targets))
    if not dry_run:
        confirm_databases("bench", *targets)
    only_dropping = set(orders.phases) == {Phase.DROP}
    with out.progress() as progress:
        try:
            asked = Metric.parse(metric) if metric else None
            least = 0 if only_dropping else min_attainable
            with (
                open_workloads(store or spec, picking, k, asked, least, progress) as workloads,
                run.planned(workloads, targets, orders) as plans,
            ):
                for plan in plans:
                    progress.announce(describe_plan(plan))
                estimate = Finding("dry-run", "Nothing was created.", "Run again without --dry-run.")
                if dry_run:
                    results = [unmeasured(plan, Verdict.INCONCLUSIVE, estimate) for plan in plans]
                else:
                    results = run.run(plans, orders, progress)
            refusals = []
        except Refusal as refusal:
            results, refusals = [], [refusal.finding]

    def print_text(done: Run[BenchResult]) -> None:
        print_bench(done)
        kept = dict.fromkeys(r.target for r in done.results if r.recall and r.target.partition(":")[2])
        if kept and Phase.DROP not in orders.phases:
            say(f"\nThe data stays loaded in {', '.join(kept)} until the same command is run with --phase drop.")
            if store:
                names = ", ".join(dict.fromkeys(result.index for result in done.results if result.recall))
                say(f"Once the source's rows change, that no longer finds it. Then drop by hand: {names}.")

    out.finish(Report("bench", store.name if store else spec, results, refusals, printer=print_text))
