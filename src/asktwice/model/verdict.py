"""Verdicts, the findings that explain them, and the exit codes they map to."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal


class Verdict(StrEnum):
    """Declared worst first."""

    CRITICAL = "critical"
    WARNING = "warning"
    REFUSED = "refused"
    INCONCLUSIVE = "inconclusive"
    OK = "ok"

    @property
    def exit_code(self) -> int:
        if self is Verdict.OK:
            return 0
        return 1 if self in (Verdict.CRITICAL, Verdict.WARNING) else 3


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """Merge verdicts. Having checked nothing is never a pass."""
    return min(verdicts, key=list(Verdict).index, default=Verdict.REFUSED)


@dataclass(frozen=True)
class Finding:
    """Something the reader should know: `code` is stable, the prose is not."""

    code: str
    message: str
    remedy: str = ""
    sets: tuple[str, ...] = field(default=(), repr=False)  # the settings that the remedy gives a value
    # A cause of the loss, or that none was found, by experiment; or a doubt, which makes the figure inconclusive.
    role: Literal["cause", "doubt", None] = field(default=None, repr=False, compare=False)
