"""What came of each candidate, and the advice. docs/advise.md describes the fields."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from asktwice.jobs.advise import Cost
from asktwice.measure.results import RecallResult
from asktwice.scoring.interval import Interval
from asktwice.stores.advising import Rewrite
from asktwice.stores.protocol import Settings


class Status(StrEnum):
    HOLDS = "holds"
    FALLS_SHORT = "falls-short"
    UNUSED = "unused"
    UNCONFIRMED = "unconfirmed"
    RULED_OUT = "ruled-out"
    FAILED = "failed"
    OUT_OF_TIME = "out-of-time"


@dataclass(frozen=True)
class Tried:
    name: str
    build: Settings
    status: Status
    why: str = ""
    control: bool = False
    rewrites_query: bool = False
    used: bool | None = None  # by the searches, once it is built
    settings: Settings | None = None
    recall: Interval | None = None
    p50_ms: float | None = None
    p95_ms: float | None = None
    index_bytes: int | None = None
    build_seconds: float | None = None
    recall_as_set: Interval | None = None  # of the control, under today's settings
    best_trade_off: bool = False
    chosen: bool = False


@dataclass(frozen=True)
class ShapeFigure:
    """What the winner gives one shape of traffic."""

    statement: str | None
    queries: int
    judged_recall: Interval | None


@dataclass(frozen=True, kw_only=True)
class AdviseResult(RecallResult):
    minimise: Cost = Cost.LATENCY
    chosen: str | None = None
    apply: Sequence[str] = ()
    rewrites: Sequence[Rewrite] = ()
    shapes: Sequence[ShapeFigure] = ()
    p50_ms: float | None = None
    p95_ms: float | None = None
    index_bytes: int | None = None
    build_seconds: float | None = None
    builds_differ_by: float | None = None
    candidates: Sequence[Tried] = ()
    provisional: bool = False
    partial: bool = False
    copied_rows: int | None = None
    source_rows: int | None = None
    tuning_queries: int = 0
    copy_version: str | None = None
