"""Figures and names, as every form for people spells them."""

from collections.abc import Mapping, Sequence
from typing import Any

from asktwice.model.sizes import format_size
from asktwice.model.verdict import Verdict
from asktwice.scoring.interval import Interval
from asktwice.scoring.result import Result

RECALL_KEY = "Recall is the share of a query's k true neighbours that the search returns."
_DRAWN = {"rows": "stored rows", "displaced": "displaced rows", "held-out": "held-out rows"}
_REAL = {"given": "of your queries", "traffic": "logged searches"}


def span(interval: Interval | None) -> str:
    if interval is None:
        return "-"
    return f"{figure(interval.value)} [{figure(interval.low)}, {interval.high:.3f}]"


def figure(value: float | None) -> str:
    """Three decimals, but only a perfect figure reads 1.000."""
    return "-" if value is None else f"{min(value, 0.999) if value < 1 else value:.3f}"


def size(count: int | None) -> str:
    return "-" if count is None else format_size(count)


def assignments(settings: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())


def some_of(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def title(result: Any) -> str:
    return f"{result.index} ({result.variant})" if result.variant else str(result.index)


def source(result: Any) -> str:
    return _DRAWN.get(result.query_source, f"{result.query_source} queries")


def counted(result: Result) -> str:
    """Its queries, for a table."""
    return f"{result.queries:,} " * bool(result.queries) + _DRAWN.get(result.query_source, result.query_source)


def asked(result: Result) -> str:
    """Its queries, for a sentence."""
    if result.query_source in _DRAWN:
        return f"{counted(result)} (not real queries)"
    return f"{result.queries:,} {_REAL.get(result.query_source, 'queries')}"


def verdict_word(result: Result) -> str:
    """With no contract to keep, "ok" would read as praise for any figure at all."""
    unpromised = result.recall and result.at_least is None and not hasattr(result, "baseline")
    return "measured" if result.verdict is Verdict.OK and unpromised else result.verdict
