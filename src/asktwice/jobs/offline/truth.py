"""Write the exact neighbours of some queries to a file."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from asktwice.cluster import HERE, Workers
from asktwice.datasets import is_spec, open_profile
from asktwice.exact import row_norms
from asktwice.files.atomic import atomic_write, require_writable
from asktwice.files.objects import is_url
from asktwice.files.truth_format import DISTANCE_SUFFIXES, FORMATS, Format, Origin, StoredTruth, write_array
from asktwice.jobs.offline.checkpoint import USUAL_SECONDS, Checkpoint
from asktwice.jobs.offline.scan import Scan
from asktwice.jobs.offline.sources import Sources
from asktwice.model.errors import InputError
from asktwice.model.limits import require_lists, require_padded_lists
from asktwice.model.metric import Metric
from asktwice.model.progress import Progress
from asktwice.model.vectors import NO_ROW, Ids
from asktwice.model.verdict import Finding
from asktwice.scoring.hits import first_k


@dataclass(frozen=True)
class WrittenTruth:
    output: str
    distances: str | None  # the file that holds them, if any does
    k: int
    metric: Metric
    queries: int
    rows: int
    dimensions: int
    id_column: str | None
    findings: tuple[Finding, ...]
    resumed_rows: int = 0  # that a checkpoint had done
    where: str | None = None
    per: str | None = None


def write_truth(
    sources: Sources,
    k: int,
    metric: Metric | None,
    output: str,
    distances: str | None,
    progress: Progress,
    workers: Workers = HERE,
    checkpoint_seconds: float = USUAL_SECONDS,
) -> WrittenTruth:
    if (metric := metric or (open_profile(sources.base).metric if is_spec(sources.base) else None)) is None:
        raise InputError(f"{sources.base} does not state its metric. Give `metric=`, one of {', '.join(Metric)}.")
    form = FORMATS.get(Path(output).suffix.lower())
    if form is None:
        raise InputError(f"Cannot tell the format of {output}. End its name in one of: {', '.join(FORMATS)}.")
    if distances is not None and Path(distances).suffix.lower() not in DISTANCE_SUFFIXES:
        raise InputError(f"Cannot write distances to {distances}. End its name in .fvecs, .dvecs or .npy.")
    outputs = [output] if distances is None else [output, distances]
    if url := next(filter(is_url, outputs), None):
        raise InputError(f"Cannot write {url}: the output is a local file. Write one, and upload it.")
    scan = Scan(sources, metric, progress, workers)
    inputs = [*scan.base_files, *scan.query_files, *scan.dataset_files()]
    _refuse_overwriting(outputs, [path for path in inputs if isinstance(path, Path)])
    for path in outputs:
        require_writable(path)
    if scan.own_k is None or not scan.own_k.all():
        require_lists(scan.queries.shape[0], k)
    wanted = np.full(scan.queries.shape[0], k) if scan.own_k is None else np.where(scan.own_k, scan.own_k, k)
    depth = int(wanted.max())
    checkpoint = Checkpoint(output, scan.digest(depth + 1), checkpoint_seconds, progress)
    found = scan.run(depth + 1, checkpoint=checkpoint)
    require_padded_lists(len(wanted), depth, found.rows)
    nearest, beyond = first_k(found.nearest, depth), np.arange(depth) >= wanted[:, None]
    nearest.ids[beyond], nearest.distances[beyond], nearest.norms[beyond] = NO_ROW, np.inf, 0
    if scan.is_filtered and (nearest.ids == NO_ROW).all():
        checkpoint.remove()
        asked = "`where=` and `per=`" if scan.eligibility else "the queries' filters"
        raise InputError(f"No row meets any query's filter. Check the names and types in {asked}.")
    origin = Origin(
        scan.dimensions,
        found.rows,
        found.nearest.distances[np.arange(len(wanted)), wanted.clip(max=found.nearest.ids.shape[1] - 1)],
        nearest.norms * row_norms(scan.queries)[:, None] if metric is Metric.IP else None,
        scan.id_column.labels_of(nearest.ids) if scan.id_column and form.holds_origin else None,
        scan.own_k,
        None if scan.own_k is None else k,
    )
    truth = StoredTruth(nearest.ids, nearest.distances, metric, scan.keys, origin)
    with ExitStack() as stack:
        temporaries = [stack.enter_context(atomic_write(path)) for path in outputs]
        form.write(temporaries[0], truth)
        if distances is not None:
            write_array(temporaries[1], nearest.distances)
    checkpoint.remove()
    return WrittenTruth(
        output=output,
        distances=distances or (output if form.holds_distances else None),
        k=depth,
        metric=metric,
        queries=len(nearest.ids),
        rows=found.rows,
        dimensions=scan.dimensions,
        id_column=scan.id_column.name if scan.id_column and form.holds_origin else None,
        findings=(*scan.findings, *_shortfalls(scan, truth, wanted, form, output, distances)),
        resumed_rows=checkpoint.resumed_rows,
        where=sources.where,
        per=sources.per,
    )


def _refuse_overwriting(outputs: list[str], inputs: list[Path]) -> None:
    targets = [Path(os.path.realpath(Path(output).expanduser())) for output in outputs]
    if len(set(targets)) < len(targets):
        raise InputError(f"`output=` and `distances=` are both {outputs[0]}. Give them different names.")
    for output, target in zip(outputs, targets, strict=True):
        if os.path.exists(target) and any(target.samefile(source) for source in inputs):  # noqa: PTH110
            raise InputError(f"{output} is one of the inputs, and would be overwritten. Choose another name.")


def _shortfalls(
    scan: Scan, truth: StoredTruth, wanted: Ids, form: Format, output: str, distances: str | None
) -> list[Finding]:
    findings = []
    if not form.holds_distances and distances is None:
        message = f"{output} holds only ids, so a score from it alone cannot allow for ties."
        findings.append(Finding("no-distances", message, "Write .npz, or add `distances=FILE.fvecs`."))
    if scan.id_column and not form.holds_origin:
        message = f"{output} holds row numbers, not the base's {scan.id_column.name!r} column."
        findings.append(Finding("row-numbers", message, "To score results that carry those ids, write .npz."))
    if scan.own_k is not None:
        message = f"Each query's list is as long as its own k, from {wanted.min()} to {wanted.max()}, and then padded."
        remedy = "" if form.holds_origin else f"{output} does not record those. To score at them, write .npz."
        findings.append(Finding("own-k", message, remedy))
    if short := np.count_nonzero(truth.neighbours[np.arange(len(wanted)), wanted - 1] == NO_ROW):
        k = truth.neighbours.shape[1] if scan.own_k is None else "their k"
        why = " (a zero vector has no cosine)" if scan.metric is Metric.COSINE else ""
        why = " under their filters" if scan.is_filtered else why
        message = f"{short:,} queries have fewer than {k} neighbours{why}, so their lists end in {NO_ROW}."
        findings.append(Finding("padded", message))
    return findings
