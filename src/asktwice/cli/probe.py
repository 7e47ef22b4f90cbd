from pathlib import Path
from typing import Annotated

import typer

from asktwice.cli.options import Json, Seed
from asktwice.cli.writes import confirm_databases, places_of, protect


def probe(
    targets: Annotated[
        list[str],
        typer.Argument(
            metavar="A B [C...]",
            help="Two or more of: reference, qdrant-local:, qdrant-edge:, qdrant://HOST:PORT, chroma:, "
            "chroma://HOST:PORT, lancedb:, milvus-lite:, milvus://HOST:PORT, postgresql://..., llamaindex-simple:, "
            "llamaindex-qdrant:, llamaindex-chroma:",
        ),
    ],
    examples: Annotated[
        int | None, typer.Option(min=0, max=10**9, metavar="N", help="Generate N filters: 100, or none with --cases.")
    ] = None,
    seed: Seed = None,
    cases: Annotated[Path | None, typer.Option(metavar="FILE", help="Ask your own points and filters.")] = None,
    known: Annotated[Path | None, typer.Option(metavar="FILE", help="Accept the divergences listed here.")] = None,
    like: Annotated[
        str | None, typer.Option(metavar="COLLECTION", help="Copy a Qdrant collection's indexes and strict mode.")
    ] = None,
    repro: Annotated[Path | None, typer.Option(metavar="DIR", help="Write a script for each divergence.")] = None,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the matrix of corner by store.")] = None,
    json: Json = False,
) -> None:
    """Find the filters on which stores disagree."""
    from asktwice.cli.progress import show_progress
    from asktwice.jobs.probe.run import probe as run
    from asktwice.report import probe as report
    from asktwice.report import probe_files

    protect([html], [cases, known, *places_of(*targets)])
    confirm_databases("probe", *targets)
    probe_files.check_places(repro, html)
    with show_progress() as progress:
        result = run(targets, examples=examples, seed=seed, cases=cases, known=known, like=like, progress=progress)
    if json:
        print(report.to_json(result))
    else:
        report.print_probe(result)
    if repro:
        probe_files.write_scripts(result, repro)
    if html:
        probe_files.write_html(result, html)
    raise typer.Exit(result.verdict.exit_code)
