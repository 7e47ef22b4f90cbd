"""`asktwice truth`"""

from typing import Annotated

import typer

from asktwice.cli import options
from asktwice.cli.flags import with_flags
from asktwice.model.encoding import takes_encoding
from asktwice.model.metric import Metric

Column = Annotated[str | None, typer.Option(metavar="NAME", help="The base's vector column, if it has several.")]
QueryColumn = Annotated[str | None, typer.Option(metavar="NAME", help="The queries' vector column, likewise.")]
IdColumn = Annotated[str | None, typer.Option(metavar="NAME", help="The base's id column, if it is not called id.")]
Facet = Annotated[
    str | None, typer.Option(metavar="NAME", help="Which of a dataset's truths: plain, prefiltered or postfiltered.")
]
RowNumbers = Annotated[
    bool, typer.Option("--row-numbers", help="Name rows by their number from 0, and ignore any id column.")
]
Cluster = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Scan on the workers of this Dask scheduler, tcp://HOST:PORT.")
]


@takes_encoding
def truth(
    base: Annotated[
        str,
        typer.Argument(metavar="BASE", help="The vectors: a file, a folder, a quoted glob, an s3:// URL or a dataset."),
    ],
    queries: Annotated[str, typer.Argument(metavar="QUERIES", help="The queries, likewise.")],
    output: Annotated[
        str,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help=".npz, .hdf5, .parquet, .jsonl, .csv, .ibin, .ivecs or .npy.",
        ),
    ],
    metric: Annotated[
        str | None, typer.Option(metavar="M", help=f"One of {', '.join(Metric)}. A dataset may state its own.")
    ] = None,
    k: options.K = 100,
    distances: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write the distances to this .fvecs or .npy too.")
    ] = None,
    column: Column = None,
    query_column: QueryColumn = None,
    id_column: IdColumn = None,
    encoding: options.Encoding = None,
    row_numbers: RowNumbers = False,
    where: Annotated[str | None, typer.Option(metavar="FILTER", help="Only the rows that meet this filter.")] = None,
    per: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="Only the rows with each query's own KEY. Repeatable.")
    ] = None,
    cluster: Cluster = None,
    checkpoint_every: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How often to save what a killed run resumes from.")
    ] = 30,
    as_json: options.Json = False,
) -> None:
    """Write each query's exact nearest neighbours to a file."""
    from asktwice.cli.progress import show_progress
    from asktwice.cluster import open_workers
    from asktwice.jobs.offline.sources import Sources
    from asktwice.jobs.offline.truth import write_truth
    from asktwice.report import data, terminal

    sources = Sources(base, queries, column, query_column, id_column, row_numbers, where, ", ".join(per or ()) or None)
    chosen = None if metric is None else Metric.parse(metric)
    with show_progress() as progress, open_workers(cluster) as workers:
        written = write_truth(sources, k, chosen, output, distances, progress, workers, checkpoint_every)
    written = with_flags(written)
    if as_json:
        print(data.to_json([written]))
        return
    terminal.say(
        f"Wrote {written.output}: the {written.k:,} nearest of {written.rows:,} rows for {written.queries:,} "
        f"queries ({written.metric}, {written.dimensions:,} dimensions)."
    )
    if written.id_column:
        terminal.say(f"It holds both row numbers and the base's {written.id_column!r} column.")
    terminal.print_findings(written.findings)
