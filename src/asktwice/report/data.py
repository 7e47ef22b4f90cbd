"""Results as JSON."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from asktwice.scoring.result import Result
from asktwice.scoring.score import Score

SCHEMA = 1


def to_json(results: Iterable[object], **extra: object) -> str:
    document = plain({"schema": SCHEMA, "results": list(results), **extra})
    return json.dumps(document, indent=2, ensure_ascii=False, allow_nan=False)


def plain(value: Any) -> Any:
    """Any result as dicts, lists and scalars."""
    if isinstance(value, Result):
        return plain(_flatten(value))
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def _flatten(result: Result) -> dict[str, object]:
    figures = {field.name: getattr(result.score, field.name, None) for field in fields(Score)}
    return {
        "index": result.index,
        "k": result.k,
        "queries": result.queries,
        "query_source": result.query_source,
        "seed": result.seed,
        **figures,
        "judged_queries": figures["judged_queries"] or 0,
        "verdict": result.verdict,
        "findings": result.findings,
        "worst_queries": result.worst_queries,
        **result.details,
    }
