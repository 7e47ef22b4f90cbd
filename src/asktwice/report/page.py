"""One self-contained HTML page: no script, and nothing fetched."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from asktwice.report.blocks import Table, is_empty
from asktwice.report.layouts import blocks_of
from asktwice.report.run import Run
from asktwice.report.words import span, title, verdict_word

_LONGEST_UNBROKEN = 24  # characters of a cell


def to_html(run: Run[Any]) -> str:
    return render("page.html", command=run.command, target=run.target, at=run.at, blocks=blocks_of(run))


def to_fragment(run: Run[Any] | None, text: str) -> str:
    """For a notebook, whose own styles a whole page would disturb."""
    return render("notebook.html", run=run, text=text, span=span, title=title, verdict_word=verdict_word)


def render(template: str, **values: object) -> str:
    return _templates().get_template(template).render(values)


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("asktwice.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests.update(empty=is_empty, short=lambda cell: len(cell) <= _LONGEST_UNBROKEN)
    environment.filters.update(kind=lambda block: type(block).__name__, width=_width)
    return environment


def _width(table: Table) -> int:
    """About how many characters it needs, with its headings and long cells wrapped."""
    columns = zip(table.header, *table.rows, strict=True)
    return sum(2 + min(_LONGEST_UNBROKEN, max(map(len, (*name.split(), *cells)))) for name, *cells in columns)
