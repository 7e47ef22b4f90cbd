"""The committed file of approved thresholds."""

import json
import math
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from asktwice.model.errors import InputError
from asktwice.model.json_keys import once_each
from asktwice.testing.ledger import Measurement

SCHEMA = 1


def read(path: Path) -> dict[str, float]:
    return {key: entry["at_least"] for key, entry in _entries(path).items()}


def approve(path: Path, measurements: Iterable[Measurement], reason: str | None) -> list[str]:
    """Raise what can be raised and, given a reason, lower what no longer holds. Returns a line a change."""
    entries, changes = _entries(path), []
    for seen in measurements:
        before, after = entries.get(seen.key, {}).get("at_least"), _supported(seen)
        lowered = before is not None and seen.low < before
        if not (reason if lowered else before is None or after > before):
            continue
        step = {"date": datetime.now(UTC).date().isoformat(), "from": before, "to": after}
        step |= {"recall": round(seen.value, 4), "k": seen.k, "metric": seen.metric, "queries": seen.queries}
        entry = entries.setdefault(seen.key, {"at_least": after})
        entry["at_least"] = after
        entry.setdefault("history", []).append(step | {"reason": reason} if lowered else step)
        change = "approved at" if before is None else f"{'lowered' if lowered else 'raised'} from {before:g} to"
        changes.append(f"{seen.key}: {change} {after:g}")
    if changes:
        from asktwice.files.atomic import write_whole  # its package imports numpy

        document = {"schema": SCHEMA, "thresholds": dict(sorted(entries.items()))}
        write_whole(path, json.dumps(document, indent=2, ensure_ascii=False) + "\n")
    return changes


def _supported(seen: Measurement) -> float:
    """As far below the interval as the interval is below the mean, so that a rerun's noise still clears it."""
    return max(seen.at_least, math.floor(100 * (2 * seen.low - seen.value)) / 100)


def _entries(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes(), object_pairs_hook=once_each)
        if type(document["schema"]) is not int:
            raise ValueError(f"its schema must be a whole number, with no quotes: {SCHEMA}")
        if document["schema"] != SCHEMA:
            raise InputError(f"{path} has schema {document['schema']!r}, and we read {SCHEMA}. Upgrade asktwice.")
        entries: dict[str, Any] = document["thresholds"]
        for key, entry in entries.items():
            if not (isinstance(least := entry["at_least"], float) and 0 < least < 1):
                raise ValueError(f"{key} has {json.dumps(least)} for at_least, which must lie between 0 and 1")
            if not isinstance(entry.get("history", []), list):
                raise ValueError(f"the history of {key} is not a list")
    except FileNotFoundError:
        return {}
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"Cannot read the thresholds in {path} ({error}). Resolve any merge conflict, or restore the file."
        ) from None
    return entries
