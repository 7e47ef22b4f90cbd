"""Which matched rows differ in a field that both sides have."""

import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from asktwice.jobs.diff.cells import is_same
from asktwice.jobs.diff.ledger import Ledger, Reading
from asktwice.model.errors import ArgumentError
from asktwice.model.progress import Progress
from asktwice.model.secrets import HIDDEN, names_a_secret, redact
from asktwice.model.verdict import Finding

_SHOWN, _BEFORE = 60, 20  # characters of a value, and of those before it first differs
_NAMED = 12


def compare_fields(
    ledger: Ledger, readings: Sequence[Reading], ignored: Collection[str], progress: Progress
) -> tuple[list[str], list[Finding]]:
    """The fields that were compared. The differences go in the ledger."""
    a, b = (reading.kinds for reading in readings)
    for name in set(ignored) - a.keys() - b.keys():
        raise ArgumentError("ignore", f"neither side has a field {name}. They have: {_listed(a.keys() | b.keys())}.")
    shared, untyped = sorted(a.keys() & b.keys() - set(ignored)), any(one.export.untyped for one in readings)
    respelt = set[str]()

    def differences(label: str, *texts: str) -> Iterator[tuple[str, str, str, str]]:
        ours, theirs = map(json.loads, texts)
        for name in shared:
            if (this := ours.get(name)) == (that := theirs.get(name)):
                if this is not None and name in retyped:
                    respelt.add(name)
            elif not is_same(this, that, untyped):
                yield "field", label, name, _describe(name, this, that, untyped)
            elif this is not None and that is not None:
                respelt.add(name)

    retyped = {name for name in shared if a[name] and b[name] and not a[name] & b[name]}
    progress.start("Comparing the fields")
    for rows in (
        ledger.batches("SELECT label, fields_a, fields_b FROM pairs WHERE fields_a != fields_b") if shared else ()
    ):
        ledger.add("differences", (found for row in rows for found in differences(*row)))
        progress.advance(len(rows))
    # Where no row agrees, such as with a date as text and as a number, there is no telling what would be the same.
    unlike = sorted(retyped - respelt) if ledger.count("(SELECT 1 FROM pairs LIMIT 1)") else []
    for name in unlike:
        ledger.run("DELETE FROM differences WHERE kind = 'field' AND other = ?", name)
    keys = {name for reading in readings for name in reading.export.key}
    left_out = [
        f"only {side} has {_listed(alone)}"
        for side, own, other in (("A", a, b), ("B", b, a))
        if (alone := own.keys() - other.keys() - keys - set(ignored))
    ]
    findings = []
    if kinds := "; ".join(f"{name} holds {min(a[name])} in A and {min(b[name])} in B" for name in unlike):
        message = f"In some fields no row agrees, which may be another spelling or a loss: {kinds}."
        findings.append(Finding("field-types-differ", message, "Look at a few rows, then name each with `ignore=`."))
    counted = "SELECT other, count(*) FROM differences WHERE kind = 'field' GROUP BY 1 ORDER BY 2 DESC LIMIT ?"
    if changed := ", ".join(f"{name} in {count:,} rows" for name, count in ledger.run(counted, _NAMED)):
        remedy = "Leave out one that is meant to differ with `ignore=`."
        findings.append(Finding("changed-fields", f"These fields differ: {changed}.", remedy))
    if left_out and all(reading.rows for reading in readings):
        findings.append(Finding("fields-not-compared", f"Some fields were not compared: {'; '.join(left_out)}."))
    if respelt:
        message = f"The sides type or spell {_listed(respelt)} differently. Equal values count as the same."
        findings.append(Finding("fields-retyped", message))
    return [name for name in shared if name not in unlike], findings


def _listed(names: Collection[str]) -> str:
    more = f" and {len(names) - _NAMED:,} more" * (len(names) > _NAMED)
    return ", ".join(sorted(names)[:_NAMED]) + more or "none"


def _describe(name: str, a: Any, b: Any, untyped: bool) -> str:
    if isinstance(a, dict) and isinstance(b, dict):
        inner = next(key for key in a | b if not is_same(a.get(key), b.get(key), untyped))
        return _describe(f"{name}.{inner}", a.get(inner), b.get(inner), untyped)
    texts = [HIDDEN if names_a_secret(name) else redact(json.dumps(value, ensure_ascii=False)) for value in (a, b)]
    alike = next((at for at, (x, y) in enumerate(zip(*texts, strict=False)) if x != y), 0)
    start = max(alike - _BEFORE, 0) if max(map(len, texts)) > _SHOWN else 0
    ours, theirs = ("…" * bool(start) + t[start : start + _SHOWN] + "…" * (len(t) > start + _SHOWN) for t in texts)
    return f"{name} is {ours} in A and {theirs} in B"
