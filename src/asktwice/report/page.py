"""One self-contained HTML page: no script, and nothing fetched."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from asktwice.jobs.guard.state import Event
from asktwice.report import advise, charts
from asktwice.report.bench import assignments, heading, index_size, seconds
from asktwice.report.guard import number
from asktwice.report.recall import title
from asktwice.report.run import Run
from asktwice.report.terminal import span, verdict_word
from asktwice.report.traffic import headline

_HELPERS = (assignments, heading, headline, index_size, number, seconds, span, title, verdict_word)


def templates() -> Environment:
    return Environment(
        loader=PackageLoader("asktwice.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def to_html(run: Run[Any]) -> str:
    series: dict[tuple[str, str, str, int], list[Event]] = {}
    for event in run.history:
        series.setdefault((event.index, event.variant, event.query_source, event.k), []).append(event)
    return _render(f"{run.command if run.command in ('bench', 'advise') else 'run'}.html", run=run, series=series)


def to_fragment(run: Run[Any] | None, text: str) -> str:
    """For a notebook, whose own styles a whole page would disturb."""
    return _render("notebook.html", run=run, text=text)


def _render(template: str, **values: object) -> str:
    environment = templates()
    environment.globals.update({helper.__name__: helper for helper in _HELPERS}, advise=advise, charts=charts)
    return environment.get_template(template).render(values)
