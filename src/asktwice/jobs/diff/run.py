"""Two targets: read both, compare their rows, then their answers, and see whether the differences hold still."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

from asktwice.jobs.diff.answers import compare_answers, refused
from asktwice.jobs.diff.ledger import Ledger, Reading, open_ledger
from asktwice.jobs.diff.results import Answers, Found, Rows
from asktwice.jobs.diff.rows import compare_rows
from asktwice.jobs.diff.sides import Side, choose
from asktwice.model.errors import ArgumentError, Refusal, SnapshotLost
from asktwice.model.metric import Metric
from asktwice.model.progress import Progress
from asktwice.model.sizes import format_size, whole_gib
from asktwice.model.verdict import Finding, Verdict, worst
from asktwice.stores.corpus import Census, Export
from asktwice.stores.protocol import Context

_NO_METRIC = (
    "neither side has an index to say which distance ranks the rows, and their lengths are not so near 1 "
    "(within 0.00001) that the usual distances agree."
)
_UNASKABLE = ("null-keys", "repeated-keys", "no-rows")


def diff(a: Side, b: Side, ignored: Collection[str], progress: Progress) -> Found:
    has_metric, request = choose(sides := (a, b)), a.request
    two_models = bool(request.embedder and b.request.embedder) and _model(a) != _model(b)
    if two_models and request.at_least is not None:
        raise ArgumentError("at_least", "two models have no common truth, and so no recall. Leave it out.")
    is_asked = request.queries is not None or request.at_least is not None or not request.scope.is_bare
    if is_asked and not has_metric:
        raise ArgumentError("metric", f"{_NO_METRIC} Give one of: {', '.join(Metric)}.")
    _share_settings(a, b)
    with open_ledger() as ledger:
        with a.opened(), b.opened():
            spare_key = _either_key(sides)
            readings = _read(sides, spare_key, ledger, progress)
            by_cosine = [bool(side.corpus and side.corpus.metric is Metric.COSINE) for side in sides]
            rows, findings = compare_rows(ledger, readings, by_cosine, two_models, ignored, progress)
            answers = _answers(a, b, ledger, findings, two_models, progress) if has_metric else []
            contexts = [_context(side, reading) for side, reading in zip(sides, readings, strict=True)]
        of_sides = [
            side.says(f) for side, own in zip(sides, contexts, strict=True) for f in (*own.doubts, *own.findings)
        ]
        if rows.verdict is Verdict.CRITICAL:
            rows, counted = _look_again(rows, sides, spare_key, ledger, progress)
            findings = [*counted, *findings]
            of_sides = [finding for finding in of_sides if not (counted and finding.code == "rows-changed")]
    findings += of_sides
    if any(context.doubts for context in contexts):
        rows = replace(rows, verdict=worst([rows.verdict, Verdict.INCONCLUSIVE]))
        answers = [replace(one, verdict=Verdict.INCONCLUSIVE) if one.overlap else one for one in answers]
    if not has_metric:
        findings.append(Finding("answers-not-compared", f"No query was asked: {_NO_METRIC}", "Give it with `metric=`."))
    return Found([side.title for side in sides], findings, rows, answers)


def _model(side: Side) -> object:
    return side.request.embedder and replace(side.request.embedder, headers={}, text_column=None)


def _share_settings(a: Side, b: Side) -> None:
    """A's are for B too. But no two engines have the same, so between two they go to the first that has an index."""
    settings = a.request.scope.settings
    if b.request.scope.settings:
        return
    if type(a.store) is type(b.store):
        b.rescope(settings=settings)
    elif b.is_indexed and not a.is_indexed:
        a.rescope(settings={})
        b.rescope(settings=settings)


def _afford(side: Side, export: Export, progress: Progress) -> None:
    size, limit = format_size(export.size), side.request.scan_limit
    progress.announce(f"{side.name}: copying about {size} to a temporary file")
    if export.size > limit:
        message = f"Its rows take about {size}, and `max_scan=` is {format_size(limit)}."
        raise Refusal("scan-too-large", message, f"Allow it with `max_scan='{whole_gib(export.size)}'`.")


def _either_key(sides: Sequence[Side]) -> Sequence[str]:
    """A side with no key of its own, such as a file of an export, may have a column named as the other's."""
    for side in sides:
        with side.at_work(), suppress(ArgumentError):
            if key := _export(side, ()).key:
                return key
    return ()


def _export(side: Side, spare_key: Sequence[str]) -> Export:
    return side.corpus.export(spare_key) if side.corpus else Export((), 0, iter(()))


def _read(sides: Sequence[Side], spare_key: Sequence[str], ledger: Ledger, progress: Progress) -> list[Reading]:
    readings = []
    for side in sides:
        with side.at_work():
            readings.append(Reading(_export(side, spare_key), bool(side.corpus and side.corpus.is_lossy)))
            _afford(side, readings[-1].export, progress)
    for side, reading in zip(sides, readings, strict=True):
        progress.start(f"Reading {side.name}")
        with side.at_work():
            ledger.load(side.name, reading, progress)
    return readings


def _answers(
    a: Side, b: Side, ledger: Ledger, of_rows: Sequence[Finding], two_models: bool, progress: Progress
) -> list[Answers]:
    """A refusal here leaves the rows their verdict."""
    assert a.index is not None and b.index is not None
    try:
        if cause := next((finding for finding in of_rows if finding.code in (*_UNASKABLE, "dimensions-differ")), None):
            raise Refusal("answers-not-compared", "The same queries cannot be matched up.", f"See {cause.code}.")
        if a.index.predicate != b.index.predicate and a.request.scope.where is None:
            message = f"One index covers only the rows where {a.index.predicate or b.index.predicate}."
            raise Refusal("partial-index", message, "Give that condition as `where=`, so that both search those rows.")
        return compare_answers(a, b, ledger, two_models, progress)
    except SnapshotLost:
        raise
    except Refusal as refusal:
        return [refused(b, a.request.sources[0], refusal.finding)]


def _context(side: Side, reading: Reading) -> Context:
    """What a partial index covers is of the answers. The rows were all read."""
    try:
        with side.at_work():
            context = side.rows.context(Census(reading.habits.count))
    except Refusal as refusal:
        if refusal.finding.code != "no-rows":
            raise
        return Context()
    return replace(context, findings=tuple(one for one in context.findings if one.code != "partial-index"))


def _look_again(
    rows: Rows, sides: Sequence[Side], spare_key: Sequence[str], ledger: Ledger, progress: Progress
) -> tuple[Rows, list[Finding]]:
    """No snapshot spans two stores, so a row that is being written may differ for that reason alone."""
    changed = []
    for side in (side for side in sides if side.store.is_live):
        progress.start(f"Reading {side.name} again, to see whether it is changing")
        with side.opened(), side.at_work():
            if count := ledger.read_again(side.name, _export(side, spare_key), progress):
                changed.append(f"{count:,} rows of {side.name}")
    if not changed:
        return rows, []
    differing, steady = (
        ledger.count(f"(SELECT DISTINCT label FROM differences {which})")
        for which in ("", "WHERE label NOT IN unsteady")
    )
    message = (
        f"{' and '.join(changed)} changed during the comparison. Of the {differing:,} keys that differ, "
        f"{steady:,} did not change on either side, and so still differ."
    )
    finding = Finding("rows-changed", message, "Compare while writes are paused, once the copy has caught up.")
    return replace(rows, verdict=Verdict.INCONCLUSIVE) if differing and not steady else rows, [finding]
