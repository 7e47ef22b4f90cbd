"""approve, check, history and retire: the commands that keep state."""

from pathlib import Path
from typing import Annotated

import typer

from asktwice.cli.options import Json
from asktwice.cli.output import Html, Output, print_listing
from asktwice.cli.question import DrawnSource, Question, Target
from asktwice.cli.spread import spread

StatePath = Annotated[
    Path | None,
    typer.Option("--state", metavar="PATH", envvar="ASKTWICE_STATE", help="The SQLite file of baselines and history."),
]
Indexes = Annotated[list[str] | None, typer.Option("--index", metavar="NAME", help="Only this index. Repeatable.")]


@spread
def approve(
    *,
    target: Target = "",
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the history.")] = None,
    accept_lower: Annotated[bool, typer.Option("--accept-lower", help="Allow a worse baseline. Needs --note.")] = False,
    state: StatePath = None,
    question: Question,
    out: Output,
) -> None:
    """Record today's recall as the baseline that `check` compares with."""
    from asktwice import api

    out.protect(_path(state))
    out.run(api.approve, target, question, note=note, accept_lower=accept_lower, state=state)


@spread
def check(
    *,
    target: Target = "",
    warning: Annotated[float, typer.Option(metavar="DROP", help="A drop past this is a warning.")] = 0.02,
    critical: Annotated[float, typer.Option(metavar="DROP", help="A drop past this is critical.")] = 0.10,
    full_every: Annotated[
        str | None, typer.Option(metavar="TIME", help="Scan in full only so often, as 7d; between, read what changed.")
    ] = None,
    notify: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URL",
            help="Tell this Apprise URL when a verdict changes. Repeatable; or ASKTWICE_NOTIFY.",
        ),
    ] = None,
    state: StatePath = None,
    question: Question,
    out: Output,
) -> None:
    """Measure every baseline again, and say whether recall has dropped.

    Each baseline is asked as it was approved. --index, -k, --source, --where, --per, --statement, --operator and
    --search pick among baselines; --set, --settings-of, --at-least, --queries, --queries-sql, --base, --sample,
    --max-scan, --embed and a search's own options are laid over them for this run.
    """
    from asktwice import api

    out.protect(_path(state), *(_remembered(target, state) if out.output or out.html else ()))
    limits = {"warning": warning, "critical": critical}
    out.run(api.check, target, question, **limits, full_every=full_every, notify=notify or None, state=state)


def history(
    target: Target = "", index: Indexes = None, state: StatePath = None, json: Json = False, html: Html = None
) -> None:
    """Show past approvals and checks. Needs no connection."""
    from asktwice import api

    Output(html=html).protect(_path(state))
    print_listing(api.history(target, index=index, state=state), json, html)


def retire(
    *,
    target: Target = "",
    index: Annotated[list[str], typer.Option(metavar="NAME", help="The index. Repeatable.")],
    note: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the history.")],
    k: Annotated[int | None, typer.Option("-k", metavar="K", help="Only the baseline at this k.")] = None,
    source: Annotated[DrawnSource | None, typer.Option(help="Only the baseline of this source.")] = None,
    where: Annotated[str | None, typer.Option(metavar="SQL", help="Only the baseline with this filter.")] = None,
    per: Annotated[list[str] | None, typer.Option(metavar="KEY", help="Only the baseline per these keys.")] = None,
    statement: Annotated[Path | None, typer.Option(metavar="FILE", help="Only this statement's baseline.")] = None,
    state: StatePath = None,
    json: Json = False,
) -> None:
    """Stop checking a baseline, as when its index was dropped on purpose."""
    from asktwice import api

    retired = api.retire(
        target, index=index, note=note, k=k, source=source, where=where, per=per, statement=statement, state=state
    )
    print_listing(retired, json)


def _remembered(target: str, state: Path | None) -> list[str]:
    from asktwice.jobs.guard.state import State
    from asktwice.stores import open_store

    return [path for baseline in State(state, open_store(target).name).active() for path in baseline.files]


def _path(state: Path | None) -> Path:
    from asktwice.jobs.guard.state import state_path

    return state_path(state)
