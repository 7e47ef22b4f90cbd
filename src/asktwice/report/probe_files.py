"""A probe's result as files: the HTML matrix, and a script for each divergence."""

import re
from pathlib import Path

from asktwice.files.atomic import write_whole
from asktwice.jobs.probe.results import ProbeResult
from asktwice.model.errors import ArgumentError
from asktwice.report.probe import answer_text, commonest_first, lead_of_probe, of_targets, point_text, section_of
from asktwice.stores.probing import compact, render_script


def check_places(repro: Path | None, html: Path | None) -> None:
    """Before the search, which may be long, rather than after it."""
    if repro:
        try:
            repro.expanduser().mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ArgumentError("repro", f"cannot make the folder {repro}: {error.strerror}. Choose another.") from None
    if html and (html.expanduser().is_dir() or not html.expanduser().parent.is_dir()):
        raise ArgumentError("html", f"cannot write {html}. Give the name of a file, in a folder that exists.")


def write_scripts(result: ProbeResult, folder: Path) -> None:
    versions = {target.label: target.versions for target in result.targets}
    for divergence in result.divergences:
        sides = [
            {
                "label": label,
                "function": re.sub(r"\W", "_", label),
                "body": body,
                "versions": versions[label],
                "answer": answer_text(divergence.answers[label]),
            }
            for label, body in divergence.scripts.items()
        ]
        script = render_script(__package__, "templates/probe", divergence=divergence, sides=sides)
        write_whole(folder / f"divergence_{divergence.id}.py", script + "\n")


def write_html(result: ProbeResult, path: Path) -> None:
    from asktwice.report.page import render

    page = render(
        "probe.html",
        command="probe",
        target=", ".join(target.label for target in result.targets),
        at=None,
        blocks=[lead_of_probe(result)],
        result=result,
        divergences=commonest_first(result),
        targets=of_targets(result),
        **{helper.__name__: helper for helper in (answer_text, compact, point_text, section_of)},
    )
    write_whole(path, page)
