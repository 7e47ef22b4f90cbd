"""What `assert_recall` and the pytest plugin tell each other during one test."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

HOW_TO_LOWER = 'To lower it, run pytest --asktwice-approve --asktwice-reason "why".'


@dataclass(frozen=True)
class Measurement:
    key: str
    k: int
    metric: str
    queries: int
    value: float
    low: float
    high: float
    bar: float  # what it was held to
    at_least: float  # what the test's code asks
    verdict: str
    cached: bool


@dataclass
class Ledger:
    """Outside pytest, an empty one: no thresholds and no cache."""

    test: str = ""
    approved: Mapping[str, float] = field(default_factory=dict)
    may_lower: bool = False
    cache: Callable[[], Path | None] = field(default=lambda: None)
    measurements: list[Measurement] = field(default_factory=list)
    _calls: Counter[str] = field(default_factory=Counter)

    def key(self, name: str | None) -> str:
        key = f"{self.test} ({name})" if name else self.test
        self._calls[key] += 1
        return key if self._calls[key] == 1 else f"{key} #{self._calls[key]}"

    def bar(self, key: str, at_least: float, low: float) -> float:
        approved = self.approved.get(key, 0.0)
        return at_least if self.may_lower and low < approved else max(at_least, approved)

    def record(self, measurement: Measurement) -> None:
        self.measurements.append(measurement)


current: Ledger | None = None
