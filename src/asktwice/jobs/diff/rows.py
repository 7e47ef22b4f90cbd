"""Which rows are missing, extra or changed, by key."""

from collections.abc import Collection, Sequence

from asktwice.jobs.diff.changed_fields import compare_fields
from asktwice.jobs.diff.changed_vectors import compare_vectors
from asktwice.jobs.diff.ledger import Ledger, Reading
from asktwice.jobs.diff.results import EXAMPLES, Example, Rows
from asktwice.model.progress import Progress
from asktwice.model.verdict import Finding, Verdict

_ALONE = """
    INSERT INTO differences SELECT ?, label, NULL, '' FROM {0}
    WHERE label NOT NULL AND NOT EXISTS (SELECT 1 FROM {1} WHERE {1}.label = {0}.label) AND (? OR vector NOT NULL)"""
# Of the rows that share a key, as many are missing or extra as one side has more.
_SURPLUS = """
    INSERT INTO differences SELECT ?, label, NULL, 'under a key that is repeated'
    FROM (SELECT label, row_number() OVER (PARTITION BY label) AS nth FROM {0} WHERE label IN repeated)
    JOIN (SELECT label, count(*) AS theirs FROM {1} WHERE label IN repeated GROUP BY 1) USING (label)
    WHERE nth > theirs"""
_KINDS = ("missing", "extra", "vector", "moved", "field")


def compare_rows(
    ledger: Ledger,
    readings: Sequence[Reading],
    by_cosine: Sequence[bool],
    two_models: bool,
    ignored: Collection[str],
    progress: Progress,
) -> tuple[Rows, list[Finding]]:
    progress.start("Matching the rows")
    ledger.match()
    for kind, sides, other in (("missing", "AB", readings[1]), ("extra", "BA", readings[0])):
        ledger.run(_ALONE.format(*sides), kind, other.export.lists_null_vectors)
        ledger.run(_SURPLUS.format(*sides), kind)
    matched, unmatched = ledger.count("pairs"), _unmatchable(ledger, readings)
    are_held, of_vectors = compare_vectors(ledger, readings, by_cosine, two_models, progress)
    fields, of_fields = compare_fields(ledger, readings, ignored, progress)
    counts = dict.fromkeys(_KINDS, 0) | dict(ledger.run("SELECT kind, count(*) FROM differences GROUP BY 1"))
    select = "SELECT kind, label, detail FROM differences WHERE kind = ? LIMIT ?"
    codes = {finding.code for finding in (*of_vectors, *of_fields)}
    differ = any(counts.values()) or "vectors-unlike" in codes
    is_whole = matched and not unmatched and not codes & {"vector-types-differ", "field-types-differ"}
    rows = Rows(
        verdict=Verdict.CRITICAL if differ else Verdict.OK if is_whole else Verdict.INCONCLUSIVE,
        compared=readings[0].rows,
        matched=matched,
        missing=counts["missing"],
        extra=counts["extra"],
        changed_vectors=counts["vector"] + counts["moved"] if are_held else None,
        moved_vectors=counts["moved"] if are_held else None,
        changed_fields=ledger.count("(SELECT DISTINCT label FROM differences WHERE kind = 'field')"),
        fields=fields,
        examples=[Example(*row) for kind in _KINDS for row in ledger.run(select, kind, EXAMPLES)],
    )
    unshared = [] if matched or unmatched else _no_common_keys(ledger, readings)
    for side, reading in zip("AB", readings, strict=True):
        if differ and reading.rows and not reading.export.key:
            message = f"{side} has no id column, so its rows were matched by their numbers, from 0."
            unshared.append(Finding("row-numbers", message, "If they have ids, name their column with `key=`."))
    return rows, [*unshared, *unmatched, *of_vectors, *of_fields, *_null_vectors(ledger, readings)]


def _unmatchable(ledger: Ledger, readings: Sequence[Reading]) -> list[Finding]:
    findings = []
    for side, reading in zip("AB", readings, strict=True):
        key, remedy = ", ".join(reading.export.key), f"Name a column of unique ids with `key{'_b' * (side == 'B')}=`."
        if reading.keyless:
            message = f"{reading.keyless:,} rows of {side} have no {key}, so they were not compared."
            findings.append(Finding("null-keys", message, remedy))
        twice = f"(SELECT label FROM {side} WHERE label IN repeated GROUP BY 1 HAVING count(*) > 1)"
        if count := ledger.count(twice):
            message = (
                f"In {side}, {count:,} values of {key} each name several rows, such as "
                f"{ledger.run(f'SELECT * FROM {twice} LIMIT 1')[0][0]}. Those rows were counted, but not compared."
            )
            findings.append(Finding("repeated-keys", message, remedy))
    return findings


def _no_common_keys(ledger: Ledger, readings: Sequence[Reading]) -> list[Finding]:
    if empty := [side for side, reading in zip("AB", readings, strict=True) if not reading.rows]:
        return [Finding("no-rows", f"{side} has no rows.", "Check its target, or load it.") for side in empty]
    a, b = (
        f"{', '.join(reading.export.key) or 'the row number'} {ledger.run(f'SELECT label FROM {side} LIMIT 1')[0][0]}"
        for side, reading in zip("AB", readings, strict=True)
    )
    remedy = "If the ids were kept in another column or field, name it with `key=` or `key_b=`."
    return [Finding("no-common-keys", f"No key is on both sides. A has {a}, and B has {b}.", remedy)]


def _null_vectors(ledger: Ledger, readings: Sequence[Reading]) -> list[Finding]:
    findings = []
    for (side, other), reading in zip((("A", "B"), ("B", "A")), readings[::-1], strict=True):
        unseen = f"{side} WHERE vector IS NULL AND NOT EXISTS (SELECT 1 FROM {other} WHERE label = {side}.label)"
        if not reading.export.lists_null_vectors and (count := ledger.count(f"{unseen} AND label NOT NULL")):
            message = f"{count:,} rows of {side} have no vector. {other} shows no such rows, so they were not compared."
            findings.append(Finding("null-vectors", message))
    return findings
