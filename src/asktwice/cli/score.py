"""`asktwice score`"""

from typing import Annotated

import typer

from asktwice.cli import options
from asktwice.cli.flags import with_flags
from asktwice.cli.truth import Column, Facet, IdColumn, QueryColumn, RowNumbers
from asktwice.model.encoding import takes_encoding
from asktwice.model.errors import InputError
from asktwice.model.metric import Metric

_TIES = {
    "truth": "Tie-aware, from the truth's own distances.",
    "vectors": "Tie-aware, from an exact scan of the base.",
}


@takes_encoding
def score(
    results: Annotated[str, typer.Argument(metavar="RESULTS", help="The ids that an engine returned.")],
    truth: Annotated[
        str, typer.Argument(metavar="TRUTH", help="The true neighbours of the same queries: a file or a dataset.")
    ],
    k: Annotated[
        int | None,
        typer.Option("-k", min=1, help="How many neighbours to score. Default: the results' length, or 10."),
    ] = None,
    at_least: options.AtLeast = None,
    distances: Annotated[
        str | None, typer.Option(metavar="FILE", help="The truth's distances, if they are in another file.")
    ] = None,
    base: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Scan these vectors, to see every tie and check the truth."),
    ] = None,
    queries: Annotated[str | None, typer.Option(metavar="FILE", help="The queries, for --base.")] = None,
    metric: Annotated[
        str | None, typer.Option(metavar="M", help="The metric for --base, if the truth does not record it.")
    ] = None,
    facet: Facet = None,
    column: Column = None,
    query_column: QueryColumn = None,
    id_column: IdColumn = None,
    encoding: options.Encoding = None,
    row_numbers: RowNumbers = False,
    as_json: options.Json = False,
) -> None:
    """Score any engine's results against a ground truth."""
    from asktwice.cli.progress import show_progress
    from asktwice.jobs.offline.score import score_files
    from asktwice.jobs.offline.sources import Sources
    from asktwice.report import data, terminal

    if (base is None) != (queries is None):
        raise InputError("--base and --queries go together. Give both, or neither.")
    if base is None and (column or query_column or id_column):
        raise InputError("The column options describe --base and --queries. Give those too.")
    sources = (
        None
        if base is None or queries is None
        else Sources(base, queries, column, query_column, id_column, row_numbers)
    )
    with show_progress() as progress:
        result = score_files(
            results,
            truth,
            k=k,
            at_least=at_least,
            distances=distances,
            sources=sources,
            metric=None if metric is None else Metric.parse(metric),
            row_numbers=row_numbers,
            facet=facet,
            progress=progress,
        )
    result = with_flags(result)
    if as_json:
        print(data.to_json([result]))
    else:
        from asktwice.report import blocks, details, outline

        ties = [blocks.Prose(_TIES[result.ties_from])] if result.ties_from in _TIES else []
        findings = blocks.Findings(result.findings)
        terminal.show([outline.summary([result], "results"), *ties, findings, *details.worst_queries(result)])
    raise typer.Exit(result.verdict.exit_code)
