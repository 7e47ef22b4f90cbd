from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from asktwice.cli.options import Json
from asktwice.cli.question import Target
from asktwice.cli.writes import confirm_databases

if TYPE_CHECKING:
    from asktwice.stores.postgres.in_database.install import Change

app = typer.Typer(help="Measure and guard recall from SQL alone, in schema recall_guard.", no_args_is_help=True)

_SENTENCES = {
    "installed": "Installed schema recall_guard in {}. Start with: SELECT * FROM recall_guard.vector_indexes;",
    "updated": "Schema recall_guard in {} is up to date, and keeps its baselines.",
    "uninstalled": "Removed schema recall_guard from {}, with its baselines and history.",
    "absent": "There is no schema recall_guard in {}, so nothing was removed.",
}


@app.command()
def install(target: Target = "", json: Json = False) -> None:
    """Install the functions, or upgrade them in place. Needs no superuser."""
    from asktwice.stores.postgres.in_database.install import install

    confirm_databases("sql install", target)
    _report(install(target), json)


@app.command()
def uninstall(target: Target = "", json: Json = False) -> None:
    """Remove the functions, with their baselines and history."""
    from asktwice.stores.postgres.in_database.install import uninstall

    confirm_databases("sql uninstall", target)
    _report(uninstall(target), json)


@app.command("print")
def print_script(json: Json = False) -> None:
    """Print the script that install runs, for psql or a migration."""
    from asktwice.report.data import to_json
    from asktwice.stores.postgres.in_database.scripts import REVISION, install_script

    print(to_json([{"revision": REVISION, "sql": install_script()}]) if json else install_script().rstrip())


@app.command()
def extension(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Such as $(pg_config --sharedir)/extension.")],
    json: Json = False,
) -> None:
    """Write the same as files for CREATE EXTENSION asktwice."""
    from asktwice.report.data import to_json
    from asktwice.stores.postgres.in_database.install import write_extension

    paths = [str(path) for path in write_extension(folder)]
    print(to_json({"path": path} for path in paths) if json else "\n".join(paths))


def _report(change: "Change", json: bool) -> None:
    from asktwice.report.data import to_json
    from asktwice.report.terminal import say

    if json:
        print(to_json([change]))
    else:
        say(_SENTENCES[change.action].format(change.database))
