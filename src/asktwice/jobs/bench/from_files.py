"""Workloads from an ann-benchmarks HDF5 file, or from a folder of Parquet files."""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from asktwice import filters
from asktwice.exact import Oracle
from asktwice.files import expand, read_queries
from asktwice.files.chunk import Role
from asktwice.files.columns import as_list, vector_column, vectors_of
from asktwice.files.formats import read_chunks
from asktwice.files.neighbours import read_neighbours
from asktwice.files.truth_format import StoredTruth, read_truth
from asktwice.filters.masks import Masks
from asktwice.jobs.bench.workload import DEFAULT_K, Workload
from asktwice.model.errors import ArgumentError, InputError
from asktwice.model.limits import require_padded_lists
from asktwice.model.metric import Metric
from asktwice.model.progress import Progress
from asktwice.model.vectors import Block, Ids
from asktwice.stores.benching import ColumnType, Slice, cell

_HDF5 = (".hdf5", ".h5")
_QUERY_FILES, _TRUTH_FILES = ("quer", "test"), ("truth", "groundtruth", "ground_truth", "neighbo", "gt")
_UNIT_LENGTH = 0.01


def is_file_workload(spec: str) -> bool:
    path = Path(spec).expanduser()
    if path.is_dir():
        return any(path.glob("*.parquet")) and not (path / "dataset.yaml").exists()
    return path.suffix.lower() in _HDF5


def from_files(spec: str, k: int | None, metric: Metric | None, progress: Progress) -> Workload:
    path = Path(spec).expanduser()
    base, query_file, truth_file = _parts(path)
    table = read_queries(str(query_file))
    if not isinstance(table.vectors, np.ndarray) or table.vectors.dtype == bool:
        raise InputError(f"{query_file} holds no dense vectors, which are all that bench loads. Give some.")
    queries = table.vectors.astype(np.float32)
    asked = [
        _filter(text, row, query_file) for row, text in enumerate(table.columns.get("filter", [None] * len(table)))
    ]
    stored = read_truth(read_neighbours(str(truth_file))) if truth_file else None
    stated = _stated_metric(metric, stored)
    metric = stated or _guessed_metric(queries)
    columns = _columns(base)

    def slices() -> Iterator[Slice]:
        first, name = 0, None
        for chunk in read_chunks(base, Role.BASE):
            name = name if chunk.first else vector_column(chunk, Role.BASE, None)
            vectors = vectors_of(chunk, name or "", queries.shape[1])
            cells = {column: as_list(chunk.columns.get(column, [None] * chunk.rows)) for column in columns}
            payloads = [{column: cell(cells[column][row]) for column in columns} for row in range(chunk.rows)]
            yield Slice(np.arange(first, first + chunk.rows), vectors.astype(np.float32), payloads)
            first += chunk.rows

    progress.start("Reading the base" if stored else "Computing the truth")
    masks, rows, digest = Masks(asked), 0, hashlib.sha256()
    oracle = None if stored else Oracle(queries, k or DEFAULT_K, metric, lines=masks.of_query)
    for part in slices():
        rows += len(part.ids)
        if not stated:
            _guessed_metric(part.vectors)
        digest.update(part.vectors.tobytes() + repr(part.payloads).encode())
        if oracle:
            oracle.add(Block(part.ids, part.vectors), masks.over(part.payloads) if any(asked) else None)
    if oracle:
        require_padded_lists(len(queries), k or DEFAULT_K, rows)
    truth = oracle.finish().nearest.ids if oracle else _published(stored, len(queries), rows, k, truth_file)
    return Workload(
        name=path.resolve().stem, identity=digest.hexdigest(), metric=metric, rows=rows, columns=columns,
        slices=slices, queries=queries, filters=asked, truth=truth,
    )  # fmt: skip


def _parts(path: Path) -> tuple[list[Path], Path, Path | None]:
    found = expand(path / "*.parquet" if path.is_dir() else path)
    if not path.is_dir():
        return found, path, path
    queries, truths = ([f for f in found if f.name.lower().startswith(kind)] for kind in (_QUERY_FILES, _TRUTH_FILES))
    base = [file for file in found if file not in (*queries, *truths)]
    if len(queries) != 1 or len(truths) > 1 or not base:
        raise InputError(
            f"{path} is no Parquet set. It needs base files, one queries.parquet, and at most one truth.parquet."
        )
    return base, queries[0], truths[0] if truths else None


def _filter(text: Any, row: int, file: Path) -> filters.Filter | None:
    try:
        return filters.parse(str(text)) if text and str(text).strip() else None
    except InputError as error:
        raise InputError(f"{file}, row {row}: {error}") from None


def _stated_metric(given: Metric | None, stored: StoredTruth | None) -> Metric | None:
    if stored and stored.metric and given not in (None, stored.metric):
        raise ArgumentError("metric", f"the truth was made under {stored.metric}. Leave it out.")
    return given or (stored.metric if stored else None)


def _guessed_metric(vectors: Any) -> Metric:
    """Only at unit length do the distances agree on the order."""
    if np.allclose(np.linalg.norm(vectors, axis=1), 1, atol=_UNIT_LENGTH):
        return Metric.COSINE
    raise InputError("The set does not say which distance it uses. Give it with `metric='l2'`, cosine or ip.")


def _columns(base: Sequence[Path]) -> dict[str, ColumnType]:
    """The scalar columns. Lists and objects are not loaded."""
    if base[0].suffix.lower() in _HDF5:
        return {}
    import pyarrow.parquet as pq
    from pyarrow import types

    def kind(arrow: Any) -> ColumnType | None:
        arrow = arrow.value_type if types.is_dictionary(arrow) else arrow
        if types.is_string(arrow) or types.is_large_string(arrow):
            return "text"
        if types.is_boolean(arrow):
            return "bool"
        return "integer" if types.is_integer(arrow) else "float" if types.is_floating(arrow) else None

    next(read_chunks(list(base), Role.BASE), None)  # a file that is no Parquet gets its usual error
    return {field.name: found for field in pq.read_schema(base[0]) if (found := kind(field.type))}


def _published(stored: StoredTruth | None, queries: int, rows: int, k: int | None, file: Path | None) -> Ids:
    assert stored is not None
    truth = stored.neighbours
    if len(truth) != queries or truth.dtype != np.int64 or truth.max(initial=0) >= rows:
        raise InputError(
            f"{file} is not a list of row numbers for each of the {queries:,} queries. Give the set's own."
        )
    if k is not None and k > truth.shape[1]:
        raise InputError(f"`k={k}` is deeper than the truth, which lists {truth.shape[1]}. Lower it.")
    return truth[:, :k]
