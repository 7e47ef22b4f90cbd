"""From a SPEC to workloads whose truth can pay out."""

from asktwice.bench.from_files import from_files, is_file_workload
from asktwice.bench.plan import survey
from asktwice.bench.workload import Workload
from asktwice.model.metric import Metric
from asktwice.model.progress import Progress


def open_workloads(
    spec: str, k: int | None, metric: Metric | None, min_attainable: float | None, progress: Progress
) -> list[Workload]:
    assert is_file_workload(spec)
    workloads = [from_files(spec, k, metric, progress)]
    if min_attainable is not None:
        survey(workloads, min_attainable)
    return workloads
