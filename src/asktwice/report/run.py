"""All that one command found, which each form of report renders."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Generic, TypeVar

from asktwice.model.verdict import Finding, Verdict, worst
from asktwice.scoring.result import Result

if TYPE_CHECKING:
    from asktwice.jobs.guard.state import Event
    from asktwice.measure.traffic import TrafficSummary
    from asktwice.stores.protocol import Seen

Kind = TypeVar("Kind", bound=Result, covariant=True)

_UNREACHABLE = 2  # the exit code


@dataclass(frozen=True)
class Run(Generic[Kind]):
    command: str
    target: str
    results: Sequence[Kind]
    findings: Sequence[Finding] = ()  # of the run as a whole
    state: str | None = None  # the file that approve wrote
    unapproved: Sequence[str] | None = None  # the indexes that check has no baseline for
    history: Sequence["Event"] = ()
    traffic: "TrafficSummary | None" = None
    seen: Sequence["Seen"] | None = None  # the application's searches, where the store counts them
    is_undelivered: bool = False  # check could not notify someone
    # For a loss that nothing explains. It is a field so that the CLI can spell its argument as a flag.
    remedy: str = "To have a cause looked for, give the recall that you need: `at_least=0.95`."
    at: datetime = field(default_factory=lambda: datetime.now(UTC))

    @property
    def verdict(self) -> Verdict:
        return self._worst(self.results)

    def _worst(self, results: Sequence[Result]) -> Verdict:
        unsettled = [Verdict.INCONCLUSIVE] if self.traffic and self.traffic.is_unsettled else []
        return worst([*(result.verdict for result in results), *unsettled])

    @property
    def measured(self) -> list[Kind]:
        """Without a dry run's estimates, which promise nothing and fail nothing."""
        return [result for result in self.results if not any(f.code == "dry-run" for f in result.findings)]

    @property
    def exit_code(self) -> int:
        if self.results and not self.measured:
            return 0
        return self._worst(self.measured).exit_code or _UNREACHABLE * self.is_undelivered

    @property
    def beside_results(self) -> dict[str, object]:
        """In JSON."""
        every = {"verdict": self.verdict, "findings": self.findings, "state": self.state, "unapproved": self.unapproved}
        return {
            name: value
            for name, value in (every | {"traffic": self.traffic, "seen": self.seen}).items()
            if value is not None
        }
