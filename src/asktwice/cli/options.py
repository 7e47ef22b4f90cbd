"""Options that mean the same in every command."""

from typing import Annotated, Any

import typer


def text(metavar: str, help: str, *flag: str) -> Any:
    return typer.Option(*flag, metavar=metavar, help=help, show_default=False)


def _share(value: float | None) -> float | None:
    if value is not None and not 0 <= value <= 1:
        raise typer.BadParameter(f"{value:g} is not a share. Give a number from 0 to 1, such as 0.95.")
    return value


Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
K = Annotated[int, typer.Option("-k", min=1, help="How many neighbours a query asks for.")]
Seed = Annotated[int | None, typer.Option(min=0, max=2**63 - 1, metavar="N", help="Repeat a run's random choices.")]
Encoding = Annotated[str | None, text("NAME", "Of text files that are not Unicode, such as cp1251.", "--encoding")]
AtLeast = Annotated[
    float | None,
    typer.Option(metavar="X", callback=_share, help="A contract: exit 1 if recall is below X, 3 if that is unclear."),
]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"asktwice {version('asktwice')}")
        raise typer.Exit


def version(
    asked: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass
