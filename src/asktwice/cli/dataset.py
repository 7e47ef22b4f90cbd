"""`asktwice dataset`"""

from typing import Annotated

import typer

from asktwice.cli import options
from asktwice.cli.flags import as_flags, with_flags
from asktwice.cli.truth import Cluster, Column, Facet, QueryColumn
from asktwice.model.encoding import takes_encoding
from asktwice.model.errors import InputError
from asktwice.model.metric import Metric
from asktwice.model.sizes import format_size
from asktwice.model.verdict import worst

app = typer.Typer(help="Open, survey, verify and build vectordata datasets.", no_args_is_help=True)

Spec = Annotated[str, typer.Argument(metavar="SPEC", help="DATASET[:SELECTOR]: a folder, a URL or a catalog's name.")]
Catalogs = Annotated[
    list[str] | None, typer.Option("--catalog", metavar="PLACE", help="Use this catalog, not the configured ones.")
]


@app.command("list")
def list_(
    spec: Annotated[str | None, typer.Argument(metavar="[SPEC]", help="A dataset or a catalog.")] = None,
    catalogs: Catalogs = None,
    as_json: options.Json = False,
) -> None:
    """List profiles and their tags."""
    from asktwice.datasets.describe import list_profiles
    from asktwice.report import data, dataset, terminal

    listings, skipped = list_profiles(spec, catalogs or ())
    skipped = list(map(as_flags, skipped))
    if as_json:
        print(data.to_json(listings, skipped=skipped))
        return
    dataset.print_listings(listings)
    for cause in skipped:
        terminal.say(f"Passed over: {cause}")


@app.command()
def show(spec: Spec, catalogs: Catalogs = None, as_json: options.Json = False) -> None:
    """Show one profile's facets, tags, record layout and predicate shapes."""
    from asktwice.cli.progress import show_progress
    from asktwice.datasets import open_profile
    from asktwice.datasets.describe import describe
    from asktwice.report import data, dataset

    with show_progress(not as_json) as progress:
        found = describe(open_profile(spec, catalogs=catalogs or (), progress=progress))
    print(data.to_json([found])) if as_json else dataset.print_description(found)


@app.command()
def fetch(
    spec: Spec,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only tally the bytes.")] = False,
    catalogs: Catalogs = None,
    as_json: options.Json = False,
) -> None:
    """Bring the selected profiles' windows into the cache."""
    from asktwice.cli.progress import show_progress
    from asktwice.datasets import open_profiles
    from asktwice.datasets.transfer import transfer
    from asktwice.report import data, terminal

    with show_progress(not as_json) as progress:
        profiles = open_profiles(spec, catalogs=catalogs or (), progress=progress)
        done = transfer([one.facet(name) for one in profiles for name in one.entry.facets], progress, dry_run=dry_run)
    if as_json:
        print(data.to_json([done], profiles=[one.name for one in profiles]))
        return
    missing = f"{format_size(done.missing_bytes)} more {'to fetch' if dry_run else 'fetched'}"
    total = f"{format_size(done.bytes)} of {done.files} files: {missing}."
    terminal.say(total if done.files else "These files are local or in object storage, so there is nothing to fetch.")
    for name in done.unverified:
        terminal.say(f"{name} has no .mref, so it is not verified.")
    if done.without_ranges:
        terminal.say("The server does not serve ranges, so files come whole.")


@app.command()
def survey(
    spec: Spec,
    k: Annotated[int | None, typer.Option("-k", min=1, help="A depth shallower than the truth's.")] = None,
    facet: Facet = None,
    min_attainable: Annotated[
        float, typer.Option(metavar="X", help="Exit 3 if a ceiling is below X. 0 for a smoke run.")
    ] = 0.95,
    catalogs: Catalogs = None,
    as_json: options.Json = False,
) -> None:
    """Say what a perfect search would score, from the ground truth alone."""
    from asktwice.cli.progress import show_progress
    from asktwice.datasets import ceiling, open_profiles
    from asktwice.report import data, dataset, terminal

    if not 0 <= min_attainable <= 1:
        raise InputError(f"--min-attainable {min_attainable:g} is not a share. Give a number from 0 to 1.")
    with show_progress(not as_json) as progress:
        profiles = open_profiles(spec, catalogs=catalogs or (), progress=progress)
        surveys, lacking = ceiling.survey_set(profiles, k, facet)
        low = [one for one in surveys if one.ceiling < min_attainable]
        passing = ceiling.passing_profiles(profiles[0], min_attainable, k, facet) if low else []
    if as_json:
        extra = {"would_pass": [one.profile for one in passing]} if low else {}
        print(data.to_json(surveys, min_attainable=min_attainable, without_truth=lacking, **extra))
    else:
        dataset.print_surveys(surveys)
        if lacking:
            terminal.say(f"These have no such truth: {', '.join(lacking)}.")
    if low:
        raise ceiling.shortfall(low, passing, min_attainable)


@app.command()
def verify(
    spec: Spec,
    facet: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this: plain, prefiltered, postfiltered or results.")
    ] = None,
    metric: Annotated[str | None, typer.Option(metavar="M", help="If the dataset does not state it.")] = None,
    cluster: Cluster = None,
    catalogs: Catalogs = None,
    as_json: options.Json = False,
) -> None:
    """Recompute the published truth, and exit 1 if it differs."""
    from asktwice.cli.progress import show_progress
    from asktwice.cluster import open_workers
    from asktwice.datasets import open_profiles
    from asktwice.datasets.verify import verify_set
    from asktwice.report import data, terminal

    with show_progress(not as_json) as progress, open_workers(cluster) as workers:
        profiles = open_profiles(spec, catalogs=catalogs or (), progress=progress)
        results, lacking = verify_set(profiles, Metric.parse(metric) if metric else None, facet, workers)
    results = with_flags(results)
    if as_json:
        print(data.to_json(results, without_truth=lacking))
    else:
        rows = ((one.profile, one.facet, f"{one.differing:,} of {one.queries:,}", one.verdict) for one in results)
        terminal.table(("profile", "truth", "queries that differ", "verdict"), rows)
        if lacking:
            terminal.say(f"These have no such truth, so they are not verified: {', '.join(lacking)}.")
        for one in results:
            if one.findings:
                terminal.say(f"\n{one.profile}, {one.facet}:")
                terminal.print_findings(one.findings)
    raise typer.Exit(worst(one.verdict for one in results).exit_code)


@app.command()
@takes_encoding
def build(
    output: Annotated[str, typer.Argument(metavar="FOLDER", help="The new dataset, which is then its spec.")],
    base: Annotated[str, typer.Option(metavar="FILE", help="The vectors. Their other columns are the metadata.")],
    queries: Annotated[str, typer.Option(metavar="FILE", help="The queries.")],
    metric: Annotated[str, typer.Option(metavar="M", help=f"One of {', '.join(Metric)}.")],
    k: options.K = 100,
    sizes: Annotated[str, typer.Option(metavar="1k,10k", help="Also make profiles of the first so many rows.")] = "",
    selectivity: Annotated[
        str | None, typer.Option(metavar="S,S", help="The ladder, or none. Default: 0.1,0.01,0.001.")
    ] = None,
    field: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Filter only on these fields.")] = None,
    metadata: Annotated[str | None, typer.Option(metavar="FILE", help="Metadata kept apart, a row a vector.")] = None,
    no_results: Annotated[
        bool, typer.Option("--no-results", help="Do not list the rows that each predicate matches.")
    ] = False,
    column: Column = None,
    query_column: QueryColumn = None,
    encoding: options.Encoding = None,
    seed: options.Seed = 0,
    cluster: Cluster = None,
    as_json: options.Json = False,
) -> None:
    """Make a dataset with sized profiles, a selectivity ladder and filtered truth."""
    from asktwice.cli.progress import show_progress
    from asktwice.cluster import open_workers
    from asktwice.datasets.build import builder as job
    from asktwice.datasets.manifest.counts import parse_count
    from asktwice.report import data, dataset, terminal

    counts = tuple(parse_count(size, "The size") for size in sizes.split(",") if size.strip())
    recipe = job.Recipe(
        base, queries, Metric.parse(metric), k, counts, _shares(selectivity), tuple(field or ()), metadata, column,
        query_column, seed or 0, not no_results,
    )  # fmt: skip
    with show_progress() as progress, open_workers(cluster) as workers:
        built = job.build(output, recipe, progress, workers)
    if as_json:
        print(data.to_json(built, seed=recipe.seed))
        return
    terminal.say(f"Wrote {output} (seed {recipe.seed}).")
    shares = ["-" if one.measured_selectivity is None else f"{one.measured_selectivity:.3g}" for one in built]
    dataset.print_surveys(built, selectivity=shares)


def _shares(text: str | None) -> tuple[float, ...] | None:
    if text is None or text == "none":
        return None if text is None else ()
    try:
        if all(0 < share <= 1 for share in map(float, text.split(","))):
            return tuple(map(float, text.split(",")))
    except ValueError:
        pass
    raise InputError(f"--selectivity {text} is not a list of shares. Write it like 0.1,0.01, each above 0 and up to 1.")
