"""Where a report goes, and in what form."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, redirect_stdout
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from asktwice.cli.flags import with_flags
from asktwice.cli.options import Json
from asktwice.cli.question import Question
from asktwice.cli.writes import Place, modules_of, places_of, protect
from asktwice.model.errors import InputError, Refusal

if TYPE_CHECKING:
    from asktwice.api.reports import Listing, Report
    from asktwice.model.progress import Progress


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    PROMETHEUS = "prometheus"
    JUNIT = "junit"


Html = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write one self-contained page.")]


@dataclass(frozen=True)
class Output:
    json: Json = False
    format: Annotated[Format, typer.Option(help="The form of the report.")] = Format.TEXT
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write it here, atomically.")
    ] = None
    html: Html = None
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print nothing if all is well.")] = False

    def __post_init__(self) -> None:
        if self.json and self.format not in (Format.TEXT, Format.JSON):
            raise InputError(f"--json and --format {self.format} ask for different forms. Give one.")
        for path in filter(None, (self.output, self.html)):
            if path.is_dir() or not os.access(path.parent, os.W_OK):  # before a measurement is paid for
                raise InputError(f"Cannot write {path}. Name a file in a folder that exists and can be written.")

    @property
    def _form(self) -> Format:
        return Format.JSON if self.json else self.format

    def protect(self, *inputs: Place) -> None:
        protect((self.output, self.html), inputs)

    def run(self, command: Callable[..., "Report[Any]"], target: str, question: Question, **own: Any) -> NoReturn:
        """Call the function of the same name, and show its report."""
        self.protect(
            *places_of(target, own.get("scratch")), *modules_of(question.search, question.embed), *question.files
        )
        # What a user's search prints must not land in the report.
        with self.progress() as progress, redirect_stdout(sys.stderr):
            report = command(target, **question.arguments, **own, progress=progress)
        if not (report.results or report.traffic) and report.command != "check":
            raise Refusal.of(report.findings[0])
        self.finish(report)

    def progress(self) -> AbstractContextManager["Progress"]:
        from asktwice.cli.progress import show_progress

        return show_progress(self._form is Format.TEXT and not (self.quiet or self.output), self.quiet)

    def finish(self, report: "Report[Any]") -> NoReturn:
        report = with_flags(report if self.html else replace(report, history=()))  # only the page shows history
        if self.html:
            write(self.html, report.render("html"))
        if self.output:
            write(self.output, report.render(self._form))
            if report.exit_code:  # trouble is never silent
                report.print_text()
        elif report.exit_code or not self.quiet:
            if self._form is Format.TEXT:
                report.print_text()
            else:
                print(report.render(self._form), end="")
        raise typer.Exit(report.exit_code)


def print_listing(listing: "Listing[Any]", json: bool, html: Path | None = None) -> None:
    listing = with_flags(listing)
    if html:
        write(html, listing.render("html"))
    if json:
        print(listing.render("json"), end="")
    else:
        listing.print_text()


def write(path: Path, text: str) -> None:
    from asktwice.files.atomic import write_whole

    write_whole(path, text)
