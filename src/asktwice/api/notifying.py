"""`check`'s `notify=`: who is told, of what, and in which words."""

import hashlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from asktwice.api.options import listed
from asktwice.api.reports import Report
from asktwice.jobs.guard.check import Checked
from asktwice.jobs.guard.comparing import CheckResult
from asktwice.jobs.guard.notify import CANNOT_RUN, Standing, notify
from asktwice.jobs.guard.receivers import Receiver
from asktwice.jobs.guard.selection import Selection
from asktwice.jobs.guard.state import State
from asktwice.model.errors import InputError
from asktwice.model.progress import Progress
from asktwice.model.secrets import redact
from asktwice.model.verdict import Finding, Verdict, worst
from asktwice.report.blocks import Prose
from asktwice.report.outline import caveats, opening
from asktwice.report.terminal import captured, show
from asktwice.report.words import source, title

_VARIABLE = "ASKTWICE_NOTIFY"


def receivers_of(urls: str | Sequence[str] | None) -> list[Receiver]:
    given = os.environ.get(_VARIABLE, "").split() if urls is None else listed(urls)
    where = f" of {_VARIABLE}" * (urls is None)
    return [Receiver(url, f"URL {number}{where}") for number, url in enumerate(given, 1)]


@dataclass(frozen=True)
class Notifying:
    receivers: Sequence[Receiver]
    state: State
    selection: Selection
    progress: Progress

    @contextmanager
    def if_it_cannot_run(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            if failures := self._send({}, CANNOT_RUN, CANNOT_RUN, redact(str(error))):
                raise InputError(" ".join([str(error), *(f"{f.message} {f.remedy}" for f in failures)])) from None
            raise

    def of(self, report: Report[CheckResult], found: Checked) -> Report[CheckResult]:
        """A check with other options laid over a baseline asks another question, so it has a standing of its own."""
        if not self.receivers:
            return report
        overlaid = f" ({found.note})" * bool(found.note)
        standings = {
            _key(baseline.index, baseline.source, baseline.question, found.note): Standing(
                f"{title(result)} at k = {result.k}, on {source(result)}{overlaid},",
                result.verdict,
                baseline.id,
            )
            for baseline, result in zip(found.baselines, report.results, strict=True)
        }
        is_theirs = report.results and report.verdict is worst(result.verdict for result in report.results)
        notes = [Prose(note) for note, _ in caveats(report.results).items]
        details = captured(lambda: show([opening(report), *notes]), wrap=False)
        failures = self._send(standings, Verdict.OK if is_theirs else report.verdict, report.verdict, details)
        for failure in failures:  # Prometheus and JUnit have no place for it
            self.progress.warn(failure.message)
        return replace(report, findings=[*report.findings, *failures], is_undelivered=bool(failures))

    def _send(self, standings: dict[str, Standing], own: str, verdict: str, details: str) -> list[Finding]:
        """`own` is what is wrong with the check as a whole. Each schedule may pick other baselines, so has its own."""
        whole = {_key(vars(self.selection)): Standing("The check itself", own)}
        spelt = {key: replace(one, name=self.progress.spelt(one.name)) for key, one in standings.items()}
        return notify(self.state, self.receivers, whole | spelt, verdict, self.progress.spelt(details))


def _key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()
