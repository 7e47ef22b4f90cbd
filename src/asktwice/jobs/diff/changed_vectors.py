"""Which matched rows have another vector, and which of those have another row's."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from asktwice.jobs.diff.ledger import Ledger, Reading
from asktwice.jobs.diff.vectors import Allowance, Likeness, decode
from asktwice.model.progress import Progress
from asktwice.model.verdict import Finding
from asktwice.stores.likeness import ROWS_TO_COMPARE, are_copies, likeness

_UNEQUAL = "SELECT vector_a, vector_b, label FROM pairs WHERE vector_a IS NOT vector_b"
_SUSPECTS = """
    SELECT vector, differences.rowid FROM differences CROSS JOIN b USING (label)
    WHERE kind IN ('vector', 'extra') AND vector NOT NULL AND label NOT IN repeated"""
_IN_CELL = "SELECT vector, label FROM cells CROSS JOIN a ON a.rowid = row WHERE cell = ? LIMIT 32"
_MOVED = """
    UPDATE differences SET kind = replace(kind, 'vector', 'moved'), other = ?1,
        detail = 'A has its vector under ' || ?1
    WHERE rowid = ?2"""
_OTHER_MODEL = "If B was embedded by another model, say so: give `queries=` as text, with `embed=` and `embed_b=`."


def compare_vectors(
    ledger: Ledger, readings: Sequence[Reading], by_cosine: Sequence[bool], two_models: bool, progress: Progress
) -> tuple[bool, list[Finding]]:
    """Whether they can be held to each other at all. The differences go in the ledger."""
    habits = [reading.habits for reading in readings]
    if two_models:
        return False, [_not_compared("they are of two models")]
    if lossy := [side for side, reading in zip("AB", readings, strict=True) if reading.is_lossy]:
        return False, [_not_compared(f"{lossy[0]} keeps only quantised codes"), *_resemble(ledger)]
    if all(side.count for side in habits) and habits[0].is_dense != habits[1].is_dense:
        message = "Only one side holds a dense vector for each row, so the vectors were not compared."
        return False, [Finding("vector-types-differ", message, "Check that `index=` names the same vectors on both.")]
    allowance, tally, widths, largest = Allowance(habits, by_cosine), Counter[int](), None, 0.0
    progress.start("Comparing the vectors")
    for (size_a, size_b), rows in _by_size(ledger.batches(_UNEQUAL), 2):
        if not (size_a and size_b):
            details = [f"it is null in {'B' if size_a else 'A'}"] * len(rows)
        elif not allowance.is_dense:
            details = [""] * len(rows)
        elif size_a != size_b:
            details = [widths := f"{size_a // 4:,} dimensions in A and {size_b // 4:,} in B"] * len(rows)
            tally[-1] += len(rows)
        else:
            a, b = (decode([row[side] for row in rows]) for side in (0, 1))
            tally.update((found := allowance.judge(a, b)).tolist())
            changed = np.flatnonzero(found >= Likeness.RESCALED)
            rows, gaps = [rows[at] for at in changed], np.abs(a - b)[changed].max(axis=1).tolist()
            details, largest = [f"an element differs by {gap:.2g}" for gap in gaps], max([largest, *gaps])
        ledger.add("differences", (("vector", row[2], None, text) for row, text in zip(rows, details, strict=True)))
    findings = [*_moved(ledger, allowance, progress), *_of_likeness(tally, allowance)]
    if widths:
        findings.insert(0, Finding("dimensions-differ", f"{tally[-1]:,} rows have {widths}.", _OTHER_MODEL))
    unexplained = ledger.count("differences WHERE kind = 'vector'") - tally[-1] - tally[Likeness.RESCALED]
    if tally[Likeness.CHANGED] and 2 * unexplained > habits[0].count:
        message = f"Most vectors differ, by at most {largest:.2g} in an element."
        findings.append(Finding("most-vectors-differ", message, f"An export may have dropped digits. {_OTHER_MODEL}"))
    return True, findings


def _not_compared(why: str) -> Finding:
    return Finding("vectors-not-compared", f"The vectors were not held to each other, since {why}.")


def _by_size(batches: Iterable[list[Any]], vectors: int) -> Iterator[tuple[tuple[int, ...], list[Any]]]:
    """Rows that start with so many vectors, in groups that can be decoded together."""
    for batch in batches:
        groups = defaultdict(list)
        for row in batch:
            groups[tuple([len(vector or b"") for vector in row[:vectors]])].append(row)
        yield from groups.items()


def _resemble(ledger: Ledger) -> list[Finding]:
    """Reconstructions cannot show a changed vector, but they do show vectors that are not the rows' own."""
    alike, random = [], np.random.default_rng(0)
    for (size_a, size_b), rows in _by_size(ledger.batches(_UNEQUAL), 2):
        if size_a and size_b and len(rows) >= ROWS_TO_COMPARE:
            order = random.permutation(len(rows))  # since an inverted file keeps near rows together
            sides = [decode([row[side] for row in rows])[order] for side in (0, 1)]
            alike.append(size_a == size_b and are_copies(likeness(*sides)[0]))
    if are_copies(alike):
        return []
    message = "Even allowing for quantisation, B's vectors do not resemble those that A has under the same keys."
    return [Finding("vectors-unlike", message, f"Check how the ids were assigned. {_OTHER_MODEL}")]


def _of_likeness(tally: Counter[int], allowance: Allowance) -> Iterator[Finding]:
    if count := tally[Likeness.FLOAT16]:
        message = f"{'AB'[allowance.narrower or 0]} holds float16, and {count:,} vectors differ only by that rounding."
        yield Finding("float16", f"{message} They count as the same.")
    if count := tally[Likeness.NORMALISED]:
        who = "one side" if allowance.normaliser is None else "AB"[allowance.normaliser]
        message = f"{count:,} vectors differ only as if {who} had normalised them, which cosine does not see."
        yield Finding("normalised", f"{message} They count as the same.")
    if count := tally[Likeness.RESCALED]:
        message = f"{count:,} of the changed vectors have the same direction on both sides, and another length."
        remedy = "Normalising is allowed for only under cosine. If that is how they are ranked, give `metric='cosine'`."
        yield Finding("lengths-differ", message, remedy * (allowance.normaliser is not None))


def _moved(ledger: Ledger, allowance: Allowance, progress: Progress) -> list[Finding]:
    """Look for each changed or extra vector of B among A's."""
    if not ledger.run(f"{_SUSPECTS} LIMIT 1"):
        return []
    progress.start("Looking for vectors under other keys")
    for _, rows in _by_size(ledger.batches("SELECT vector, rowid FROM a WHERE vector NOT NULL AND label NOT NULL"), 1):
        cells = allowance.cells([vector for vector, _ in rows], and_nearby=False)
        ledger.add("cells", ((cell, row) for (_, row), own in zip(rows, cells, strict=True) for cell in own))
    ledger.run("CREATE INDEX by_cell ON cells (cell, row)")
    for (size,), rows in _by_size(ledger.batches(_SUSPECTS), 1):
        for row, label in _holders(ledger, allowance, rows, size).items():
            ledger.run(_MOVED, label, row)
        progress.advance(len(rows))
    moved, extra = (ledger.count("differences WHERE kind = ? AND other NOT NULL", kind) for kind in ("moved", "extra"))
    if not moved + extra:
        return []
    here, there = ledger.run("SELECT label, other FROM differences WHERE other NOT NULL LIMIT 1")[0]
    which = " and ".join(f"{n:,} {kind} rows" for n, kind in ((moved, "changed"), (extra, "extra")) if n)
    message = f"Vectors sit under other ids: in B, {which} hold a vector that A has under another key."
    return [Finding("moved-vectors", f"{message} B's {here} is A's {there}.", "Check how the copy assigned its ids.")]


def _holders(ledger: Ledger, allowance: Allowance, rows: Sequence[Any], size: int) -> dict[int, str]:
    """For each of these suspects, a key under which A has its vector."""
    found, near = {}, []
    for (vector, row), cells in zip(rows, allowance.cells([row[0] for row in rows], and_nearby=True), strict=True):
        candidates = {held: label for cell in cells for held, label in ledger.run(_IN_CELL, cell) if len(held) == size}
        if vector in candidates:
            found[row] = candidates[vector]
        elif allowance.is_dense:
            near += [(held, vector, row, label) for held, label in candidates.items()]
    for start in range(0, len(near), len(rows)):
        held, vectors, suspects, labels = zip(*near[start : start + len(rows)], strict=True)
        same = allowance.judge(decode(held), decode(vectors)) < Likeness.RESCALED
        found |= {suspects[at]: labels[at] for at in np.flatnonzero(same)}
    return found
