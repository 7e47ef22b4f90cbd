"""What a diff finds. docs/diff.md describes the fields."""

from collections.abc import Sequence
from dataclasses import dataclass

from asktwice.measure.results import RecallResult
from asktwice.model.verdict import Finding, Verdict
from asktwice.scoring.interval import Interval
from asktwice.stores.protocol import Setting

EXAMPLES = 5  # of each kind


@dataclass(frozen=True)
class Example:
    kind: str  # missing, extra, vector, moved or field
    key: str
    detail: str = ""


@dataclass(frozen=True, kw_only=True)
class Rows:
    verdict: Verdict
    compared: int  # A's rows
    matched: int
    missing: int
    extra: int
    changed_vectors: int | None  # None where they cannot be held to each other
    moved_vectors: int | None  # of those
    changed_fields: int
    fields: Sequence[str]  # that were compared
    examples: Sequence[Example]


@dataclass(frozen=True)
class SideBySide:
    query: str
    overlap: float
    a: Sequence[str]
    b: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Answers(RecallResult):
    """The fields that every result has are of B's answers, against A's truth."""

    overlap: Interval | None = None
    recall_a: Interval | None = None
    recall_b: Interval | None = None
    gap: Interval | None = None  # B's recall less A's
    beyond_noise: bool | None = None
    settings_a: Sequence[Setting] = ()
    most_different: Sequence[SideBySide] = ()


@dataclass(frozen=True, kw_only=True)
class Stale:
    verdict: Verdict
    sampled: int
    differing: int
    share: Interval
    seed: int
    examples: Sequence[Example]


@dataclass(frozen=True)
class Found:
    sides: Sequence[str] = ()
    findings: Sequence[Finding] = ()
    rows: Rows | None = None
    answers: Sequence[Answers] = ()
    stale: Stale | None = None
