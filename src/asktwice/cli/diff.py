import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Annotated

import typer

from asktwice.cli.options import AtLeast, Encoding, Seed, text
from asktwice.cli.output import Format, Output
from asktwice.cli.question import DrawnSource
from asktwice.cli.spread import spread
from asktwice.cli.writes import modules_of, places_of
from asktwice.model.errors import InputError


@dataclass(frozen=True)
class Asked:
    index: Annotated[str | None, text("NAME", "The index, table or column, where there are several.")] = None
    index_b: Annotated[str | None, text("NAME", "B's, if it is another.")] = None
    key: Annotated[list[str] | None, text("COLUMN", "What names a row. Repeatable.")] = None
    key_b: Annotated[list[str] | None, text("COLUMN", "B's, if it is another.")] = None
    ignore: Annotated[list[str] | None, text("FIELD", "Do not compare this field. Repeatable.")] = None
    metric: Annotated[str | None, text("NAME", "The distance, where no index says.", "--metric")] = None
    queries: Annotated[str | None, text("FILE", "Real queries: vectors, a query log or text.")] = None
    query_column: Annotated[str | None, text("NAME", "The vectors or text of --queries.")] = None
    encoding: Encoding = None
    source: Annotated[DrawnSource | None, typer.Option(help="Draw only this kind of query.")] = None
    k: Annotated[int | None, typer.Option("-k", min=1, metavar="K", help="Neighbours a query.  [default: 10]")] = None
    sample: Annotated[int | None, typer.Option(min=1, metavar="N", help="Queries, or rows to embed again.")] = None
    where: Annotated[str | None, text("SQL", "Search under this filter.")] = None
    per: Annotated[list[str] | None, text("KEY", "Filter by each query's own KEY. Repeatable.")] = None
    set_: Annotated[list[str] | None, text("NAME=VALUE", "Search under this setting. Repeatable.", "--set")] = None
    set_b: Annotated[list[str] | None, text("NAME=VALUE", "B's, if they are others.")] = None
    at_least: AtLeast = None
    embed: Annotated[str | None, text("MODEL", "Embed text by module:function, or a URL.")] = None
    embed_b: Annotated[str | None, text("MODEL", "B's, if it is another.")] = None
    embed_model: Annotated[str | None, text("NAME", "The model that the URL is to use.")] = None
    embed_model_b: Annotated[str | None, text("NAME", "B's, if it is another.")] = None
    embed_header: Annotated[list[str] | None, text("'NAME: $VAR'", "Send this to that URL.")] = None
    embed_header_b: Annotated[list[str] | None, text("'NAME: $VAR'", "Send this to B's.")] = None
    text_column: Annotated[str | None, text("NAME", "The text that the rows were embedded from.")] = None
    text_column_b: Annotated[str | None, text("NAME", "B's, if it is another.")] = None
    max_scan: Annotated[str | None, text("SIZE", "Copy no more of a side.  [default: 10GiB]")] = None
    seed: Seed = None


@spread
def diff(
    *,
    a: Annotated[str, typer.Argument(metavar="A", help="The source: a URL, a libpq string or file:PATH.")],
    b: Annotated[str | None, typer.Argument(metavar="B", show_default=False, help="The copy.")] = None,
    asked: Asked,
    out: Output,
) -> None:
    """Say whether B has the rows of A, and gives its answers. Exits 1 if the rows differ. Only reads.

    With one target, --embed and --text-column: say what share of its vectors no longer fit their text.
    """
    from asktwice.api.diff import diff

    if out.format not in (Format.TEXT, Format.JSON):
        raise InputError(f"diff has no --format {out.format}. Use --json or --html.")
    out.protect(*places_of(a, b), *modules_of(asked.embed, asked.embed_b), asked.queries)
    arguments = {name.rstrip("_"): value for name, value in vars(asked).items()}
    with out.progress() as progress, redirect_stdout(sys.stderr):  # what a user's model prints is no part of the report
        report = diff(a, b, **arguments, progress=progress)
    out.finish(report)
