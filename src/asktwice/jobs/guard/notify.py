"""Tell each receiver of the verdicts that have changed since it was last told."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from asktwice.jobs.guard.receivers import Receiver
from asktwice.jobs.guard.state import State, Told, now
from asktwice.model.verdict import Finding, Verdict

CANNOT_RUN = "unable to run"
_CHANGES_LISTED = 10
_KINDS = {Verdict.OK: "success", Verdict.CRITICAL: "failure", CANNOT_RUN: "failure"}


@dataclass(frozen=True)
class Standing:
    """Of one baseline, or of the check as a whole."""

    name: str
    verdict: str
    baseline_id: int = 0


def notify(
    state: State, receivers: Sequence[Receiver], standings: Mapping[str, Standing], verdict: str, details: str
) -> list[Finding]:
    """Returns a finding for each receiver that could not be told.

    A change is stored as untold before it is sent, so that neither a failure nor a kill loses it, even if the verdict
    has changed back by the next check.
    """
    findings = []
    for receiver in receivers:
        told = state.told(key := receiver.key(state.target))
        changed = {
            subject: (before, standing)
            for subject, standing in standings.items()
            if _is_news(before := told.get(subject, Told(Verdict.OK, standing.baseline_id)), standing)
        }
        if not changed:
            continue
        state.tell(key, {subject: _untold(*change) for subject, change in changed.items()})
        lines = [_line(*change) for change in changed.values()]
        lines[_CHANGES_LISTED:] = [f"And {len(lines) - _CHANGES_LISTED} more."] * (len(lines) > _CHANGES_LISTED)
        kind = _KINDS.get(verdict, "warning")
        if receiver.send(f"asktwice check is {verdict}: {state.target}", "\n".join([*lines, "", details]), kind):
            state.tell(key, {subject: Told(one.verdict, one.baseline_id) for subject, (_, one) in changed.items()})
        else:
            message = f"A change of verdict could not be sent to {receiver.name}. The next check tries again."
            findings.append(Finding("not-notified", message, "To see why, give that URL to `apprise -vv -b test`."))
    return findings


def _is_news(before: Told, standing: Standing) -> bool:
    """A drop from a new baseline is another drop."""
    is_another = standing.verdict != Verdict.OK and standing.baseline_id != before.baseline_id
    return standing.verdict != before.verdict or is_another or before.untold is not None


def _untold(before: Told, standing: Standing) -> Told:
    """Keeps the first trouble that went untold."""
    is_kept = before.untold and (standing.verdict == Verdict.OK or not before.untold.startswith(Verdict.OK))
    return before._replace(untold=before.untold if is_kept else f"{standing.verdict} at {now()}")


def _line(before: Told, standing: Standing) -> str:
    was = f", and was {before.verdict}" * (before.verdict != standing.verdict)
    untold = f" It was {before.untold}, which could not be sent then." * bool(before.untold)
    return f"{standing.name} is {standing.verdict}{was}.{untold}"
