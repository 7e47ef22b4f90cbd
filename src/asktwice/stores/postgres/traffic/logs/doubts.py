"""Whether a log may flatter or frighten: judged by what it holds, and by the server's settings where it is silent."""

import math
import re
from bisect import insort
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from asktwice.model.sent import Sent
from asktwice.model.verdict import Finding
from asktwice.stores.postgres.traffic.logs.advice import SAMPLE_BY_TRANSACTION

_LOWEST_THRESHOLD = 1.0  # ms; log_min_duration_statement is a whole number of them
_NEVER_ALL_SLOWER = 50.0  # ms; an application's whole traffic has something faster
_FASTEST = 5
_CROWDED = 0.03  # of a round unit: so near above a round number, the fastest entries show a threshold
_STRAY_SHARE = 0.02  # a change of settings, or a missing file, breaks a few pairs in a complete log
_MILLISECONDS = {"": 1, "ms": 1, "s": 1000, "min": 60_000, "h": 3_600_000}


@dataclass
class Evidence:
    """A complete log has a bind before each execute, and BEGIN and COMMIT by turns."""

    timed_searches: int = 0  # logged for their duration or by sampling, where log_statement logs every one
    fastest: list[float] = field(default_factory=list)
    fast: float = math.inf  # what a duration must beat to be among them
    whole_pairs: int = 0
    broken_pairs: int = 0
    slow_and_unbound: int = 0  # executes that a threshold would have logged without their binds
    cut: int = 0  # statements whose later lines could not be joined to them
    sets: int = 0
    ownerless_sets: int = 0
    unread: set[str] = field(default_factory=set)
    lasting: set[str] = field(default_factory=set)  # search settings that some session SET for good

    def timed(self, milliseconds: float) -> None:
        insort(self.fastest, milliseconds)
        del self.fastest[_FASTEST:]
        if len(self.fastest) == _FASTEST:
            self.fast = self.fastest[-1]

    def executed(self, bound: bool | None, milliseconds: float) -> None:
        """A session's first entry says nothing, since its bind may have come before the log's start."""
        if bound:
            self.whole_pairs += 1
        elif bound is not None and milliseconds < _LOWEST_THRESHOLD:
            self.broken_pairs += 1
        elif bound is not None:
            self.slow_and_unbound += 1

    def marked_block(self, in_turn: bool) -> None:
        self.whole_pairs += in_turn
        self.broken_pairs += not in_turn


def find_doubts(evidence: Evidence, server: Mapping[str, str]) -> Iterator[Finding]:
    if evidence.timed_searches and _only_slow(evidence, server):
        yield Finding(
            "only-slow-statements",
            f"The log seems to hold only slow statements: none took under {evidence.fastest[0]:g} ms. Slow searches "
            "are often the exact ones, and SETs are too fast to be logged, so users may get another recall.",
            SAMPLE_BY_TRANSACTION,
        )
    elif evidence.timed_searches and _sampled_by_statement(evidence, server):
        yield Finding(
            "sets-may-be-lost",
            "The log holds some statements of a transaction without the others, as sampling by statement or by "
            "duration leaves it. A search whose SET was not logged is replayed without it.",
            SAMPLE_BY_TRANSACTION,
        )
    if evidence.ownerless_sets:
        yield Finding(
            "sessions-unknown",
            "The log has SETs, but its lines name no process or session, so all are taken for one session's.",
            "Put %p in log_line_prefix, or give a csvlog or a jsonlog.",
        )
    if evidence.unread:
        yield Finding(
            "settings-unread",
            f"The log does not show the values that set_config gave to {', '.join(sorted(evidence.unread)[:5])}, "
            "so searches are replayed without them.",
            "Pass each value as a literal or a parameter, and set log_parameter_max_length to -1.",
        )


def altered_lines(evidence: Evidence, searches: int) -> list[Finding]:
    message = (
        f"{evidence.cut:,} statements are followed by SQL on lines that do not start with a tab, as the server's own "
        "do. A prefix was added or tabs were changed, and the searches and SETs of several lines are lost."
    )
    remedy = (
        "Give the server's log alone and as it wrote it: `docker compose logs --no-log-prefix`, `journalctl -o cat`."
    )
    return [Finding("lines-altered", message, remedy)] * (evidence.cut > _STRAY_SHARE * searches)


def steers_a_search(setting: str) -> bool:
    return setting.startswith(("hnsw.", "ivfflat.", "diskann.", "vchordrq.", "vchordg.", "scann.", "enable_"))


def earlier_sets(
    evidence: Evidence, server: Mapping[str, str], sample: Sequence[Sent]
) -> tuple[list[Finding], list[Finding]]:
    """Sampling by transaction drops a SET made at connect. A caveat, or a doubt if the application makes such SETs."""
    if not (evidence.timed_searches and 0 < _rate(server, "transaction", 0) < 1):
        return [], []
    if _milliseconds(server.get("log_min_duration_statement", "")) == 0:
        return [], []
    names = [{name for name, _ in sent.settings} for sent in sample]
    whole = "give a log of every statement that starts before the sessions do"
    lacking = sum(not evidence.lasting <= own for own in names)
    if lacking > _STRAY_SHARE * len(names):
        message = (
            f"Some sessions SET {', '.join(sorted(evidence.lasting))} for good, and the log samples transactions. "
            f"{lacking:,} of {len(names):,} searches lack that SET, which may only have gone unlogged."
        )
        return [], [Finding("sets-may-be-lost", message, f"Use SET LOCAL or a role's default, or {whole}.")]
    message = (
        "The log samples transactions, so a SET made earlier, as at connect, is not in it. Searches with no SET "
        "of their own are replayed under the defaults."
    )
    caveat = Finding(
        "earlier-sets-unseen", message, f"If the application makes one, repeat it with `set=`, or {whole}."
    )
    return [caveat] * any(not any(map(steers_a_search, own)) for own in names), []


def _only_slow(evidence: Evidence, server: Mapping[str, str]) -> bool:
    fastest = evidence.fastest[0]
    if fastest < _LOWEST_THRESHOLD:
        return False
    if evidence.slow_and_unbound or evidence.whole_pairs >= _FASTEST:
        return evidence.slow_and_unbound > _STRAY_SHARE * evidence.whole_pairs
    thresholds = [_milliseconds(server.get(f"log_min_duration_{name}", "")) for name in ("statement", "sample")]
    if any(0 < threshold <= fastest for threshold in thresholds):
        return True
    if any(evidence.fast - fastest // unit * unit < _CROWDED * unit for unit in (1, 5, 10, 50) if unit <= fastest):
        return True
    return fastest >= _NEVER_ALL_SLOWER and 0 not in thresholds and not _rate(server, "transaction", 0)


def _sampled_by_statement(evidence: Evidence, server: Mapping[str, str]) -> bool:
    broken = evidence.broken_pairs + evidence.slow_and_unbound
    if broken or evidence.whole_pairs:
        return broken > _STRAY_SHARE * evidence.whole_pairs
    sampling = _milliseconds(server.get("log_min_duration_sample", "")) >= 0 and 0 < _rate(server, "statement", 1) < 1
    return sampling and evidence.sets > 0 and _milliseconds(server.get("log_min_duration_statement", "")) != 0


def _milliseconds(setting: str) -> int:
    """As pg_settings or SHOW spells it; -1 is off."""
    found = re.fullmatch(r"(\d+) ?(ms|s|min|h|)", setting)
    return int(found[1]) * _MILLISECONDS[found[2]] if found else -1


def _rate(server: Mapping[str, str], unit: str, default: float) -> float:
    return float(server.get(f"log_{unit}_sample_rate", default))
