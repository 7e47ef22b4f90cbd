"""The one shape in which every measuring command answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from asktwice.model.verdict import Finding, Verdict
from asktwice.scoring.score import Score, WorstQuery


@dataclass(frozen=True, kw_only=True)
class Result:
    index: str  # what was measured: an index, a statement, a file of results
    k: int
    queries: int = 0
    query_source: str
    seed: int | None = None
    score: Score | None = None  # None when refused
    verdict: Verdict
    findings: tuple[Finding, ...] = ()
    worst_queries: tuple[WorstQuery, ...] = ()
    # A command's own fields, which JSON gives beside the shared ones. Plain data or dataclasses.
    details: Mapping[str, object] = field(default_factory=dict)
