"""asktwice lab"""

from pathlib import Path
from typing import Annotated

import typer

from asktwice.cli.options import Json, Seed
from asktwice.cli.writes import protect


def lab(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the page here, and open nothing.")
    ] = None,
    seed: Seed = None,
    json: Json = False,
) -> None:
    """Watch an index pass its unit tests and lose its recall, in a browser."""
    import webbrowser

    from asktwice.lab import write_lab
    from asktwice.report.data import to_json

    protect([output], ())
    page = write_lab(output, seed)
    if json:
        print(to_json([page]))
        return
    print(f"Wrote {page.path} (seed {page.seed}).", flush=True)
    if output or not webbrowser.open(Path(page.path).as_uri()):
        print("Open it in a browser. It needs no network.")
