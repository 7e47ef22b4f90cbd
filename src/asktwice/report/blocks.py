"""What a report is made of. Each command lays its own out once, and the terminal and the page both draw that."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from asktwice.model.verdict import Finding
from asktwice.report.charts import Chart


@dataclass(frozen=True)
class Lead:
    """The first screen: the worst result, why, and what to run."""

    verdict: str
    subject: str
    lines: Sequence[str] = ()  # as the text of a Prose
    findings: Sequence[Finding] = ()


@dataclass(frozen=True)
class Prose:
    text: str  # lines after the first are statements
    is_quiet: bool = False


@dataclass(frozen=True)
class Table:
    header: Sequence[str]  # a column called "verdict" is drawn as verdicts
    rows: Sequence[Sequence[str]]
    title: str = ""
    key: str = ""  # what its columns mean


@dataclass(frozen=True)
class Items:
    title: str
    items: Sequence[tuple[str, Sequence[str]]]  # each with the lines beneath it


@dataclass(frozen=True)
class Findings:
    findings: Sequence[Finding]


@dataclass(frozen=True)
class Figure:
    """Only a page draws it."""

    chart: Callable[[], Chart]


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Iterable["Block"]
    verdict: str = ""
    is_folded: bool = False  # on a page
    in_terminal: bool = True


Block: TypeAlias = Lead | Prose | Table | Items | Findings | Figure | Section
Blocks: TypeAlias = Iterator[Block]


def is_empty(block: Block) -> bool:
    """So that a layout need not ask."""
    match block:
        case Table(rows=[]) | Items(items=[]) | Findings(findings=[]):
            return True
    return False
