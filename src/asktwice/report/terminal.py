"""Results for a person to read. Users' names and values are printed as text, never as markup."""

import io
import os
import re
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar, copy_context

from rich.cells import cell_len

from asktwice.model.verdict import Finding, Verdict
from asktwice.report.blocks import Block, Figure, Findings, Items, Lead, Prose, Section, Table, is_empty

_COLOURS = {
    Verdict.CRITICAL: "bold red",
    Verdict.WARNING: "yellow",
    Verdict.REFUSED: "magenta",
    Verdict.INCONCLUSIVE: "cyan",
    Verdict.OK: "green",
}
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")  # the last reorder a line
_ASK_FOR_COLOUR = {"FORCE_COLOR", "TTY_COMPATIBLE"}
_WIDEST = 110
_sink: ContextVar[io.StringIO | None] = ContextVar("sink", default=None)
_wraps = ContextVar("wraps", default=True)


def say(*parts: str | tuple[str, str]) -> None:
    """Print one line, leaving it unbroken so that names and statements can be copied. A pair is text and style."""
    styled = [(_printable(part), "") if isinstance(part, str) else part for part in parts]
    sink = _sink.get()
    if sink or not (sys.stdout.isatty() or os.environ.keys() & _ASK_FOR_COLOUR):  # rich is slow to import
        print("".join(text for text, _ in styled).rstrip(), file=sink, flush=True)
        return
    from rich.console import Console
    from rich.text import Text

    line = Text.assemble(*styled)
    line.rstrip()
    Console(file=sys.stdout, highlight=False).print(line, soft_wrap=True)


def captured(print_text: Callable[[], None], wrap: bool = True) -> str:
    """What it would print. Standard output is left alone, since other threads may be using it."""
    context, text = copy_context(), io.StringIO()
    context.run(_sink.set, text)
    context.run(_wraps.set, wrap)
    context.run(print_text)
    return text.getvalue()


def paragraph(text: str, indent: str = "  ", bullet: str = "") -> None:
    """Wrap prose. Lines after the first are statements, which stay whole."""
    prose, *statements = text.split("\n")
    hanging = indent + " " * len(bullet)
    width = min(shutil.get_terminal_size((_WIDEST, 24)).columns, _WIDEST) if _wraps.get() else sys.maxsize
    for line in textwrap.wrap(
        prose, width, initial_indent=indent + bullet, subsequent_indent=hanging, break_long_words=False,
        break_on_hyphens=False,
    ):  # fmt: skip
        say(line)
    for statement in statements:
        say(hanging, "  ", statement)


def table(header: Sequence[str], rows: Iterable[Sequence[str]], indent: str = "") -> None:
    """Aligned columns that are never cut short. A cell that is a Verdict gets its colour."""
    lines = [[(title, "bold") for title in header]]
    lines += [[(_printable(cell).replace("\n", " "), _colour(cell)) for cell in row] for row in rows]
    widths = [max(cell_len(text) for text, _ in column) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = (" " * (width - cell_len(text) + 2) for (text, _), width in zip(line, widths, strict=True))
        say(indent, *(part for pair in zip(line, gaps, strict=True) for part in pair))


def show(blocks: Iterable[Block], indent: str = "") -> None:
    """At the top level, a blank line parts them."""
    for at, block in enumerate(filter(_is_shown, blocks)):
        if at and (not indent or isinstance(block, Table | Items)):
            say()
        _show(block, indent)


def _is_shown(block: Block) -> bool:
    return block.in_terminal if isinstance(block, Section) else not (isinstance(block, Figure) or is_empty(block))


def _show(block: Block, indent: str) -> None:
    match block:
        case Lead():
            _heading(block.subject, block.verdict)
            for line in block.lines:
                paragraph(line)
            for finding in block.findings:
                paragraph(_worded(finding, "Cause ({})" if finding.role == "cause" else "{}"))
        case Section():
            _heading(block.title, block.verdict)
            show(block.blocks, "  ")
        case Prose():
            paragraph(block.text, indent)
        case Findings():
            print_findings(block.findings)
        case Table():
            paragraph(block.title, indent)
            table(block.header, block.rows, indent)
            paragraph(block.key, indent)
        case Items():
            paragraph(block.title, indent)
            for line, beneath in block.items:
                paragraph(line.replace("\n", " "), indent or "  ", "- ")
                for more in beneath:
                    paragraph(more.replace("\n", " "), indent + "    ", "  ")


def _heading(title: str, verdict: str) -> None:
    say((verdict, _colour(verdict) or "bold"), ": " * bool(verdict), (_printable(title).replace("\n", " "), "bold"))


def print_findings(findings: Iterable[Finding]) -> None:
    for finding in findings:
        paragraph(_worded(finding), bullet="- ")


def _worded(finding: Finding, label: str = "{}") -> str:
    message = finding.message.replace("\n", " ")
    return f"{label.format(finding.code)}: {message} {finding.remedy}".rstrip()


def _colour(cell: str) -> str:
    return _COLOURS[cell] if isinstance(cell, Verdict) else ""


def _printable(text: str) -> str:
    return _CONTROL.sub(lambda match: repr(match.group())[1:-1], text)
