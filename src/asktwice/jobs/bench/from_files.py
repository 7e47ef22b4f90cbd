"""Workloads from a public benchmark as it is published, or from a folder of Parquet files."""

import hashlib
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from asktwice import filters
from asktwice.exact import Oracle
from asktwice.files import expand, read_queries, sidecars
from asktwice.files.base import IdColumn
from asktwice.files.benchmarks import find_benchmark
from asktwice.files.chunk import Chunk, Role
from asktwice.files.columns import as_list, vector_columns, vectors_of
from asktwice.files.formats import read_chunks, reader_of
from asktwice.files.labels import parse_label
from asktwice.files.neighbours import NeighbourFile, read_neighbours
from asktwice.files.objects import File
from asktwice.files.parquet import read_parquet
from asktwice.files.shards import head_of, name_in
from asktwice.files.truth_format import StoredTruth, read_truth
from asktwice.filters.masks import Masks
from asktwice.filters.tree import Key
from asktwice.jobs.bench.workload import DEFAULT_K, Workload
from asktwice.model.errors import ArgumentError, InputError
from asktwice.model.limits import require_padded_lists
from asktwice.model.metric import Metric
from asktwice.model.progress import Progress
from asktwice.model.vectors import NO_ROW, Block, Ids
from asktwice.stores.benching import Slice
from asktwice.stores.columns import ColumnType, Field, by_key, payload_of

_HDF5 = (".hdf5", ".h5")
_QUERY_FILES, _TRUTH_FILES = ("quer", "test"), ("truth", "groundtruth", "ground_truth", "neighbo", "gt")
_LISTS_IDS = "neighbors_id"
_UNIT_LENGTH = 0.01


def is_file_workload(spec: str) -> bool:
    path = Path(spec).expanduser()
    if find_benchmark(spec):
        return True
    if path.is_dir():
        return any(path.glob("*.parquet")) and not (path / "dataset.yaml").exists()
    return path.suffix.lower() in _HDF5


def from_files(spec: str, k: int | None, metric: Metric | None, progress: Progress) -> Workload:
    path = Path(spec).expanduser()
    truth_file: Path | None
    if benchmark := find_benchmark(spec):
        base, query_file, truth_file = benchmark.base(), path, benchmark.truth
        name = benchmark.folder.resolve().name + ("" if benchmark.is_usual(truth_file) else f":{truth_file.stem}")
    else:
        (base, query_file, truth_file), name = _parts(path), path.resolve().stem
    table = read_queries(str(query_file))
    if not isinstance(table.vectors, np.ndarray) or table.vectors.dtype == bool:
        raise InputError(f"{query_file} holds no dense vectors, which are all that bench loads. Give some.")
    queries = table.vectors.astype(np.float32)
    asked = [
        _filter(text, row, query_file) for row, text in enumerate(table.columns.get("filter", [None] * len(table)))
    ]
    listed = read_neighbours(str(truth_file)) if truth_file else None
    stored = read_truth(listed) if listed else None
    stated = _stated_metric(metric, stored)
    metric = stated or _guessed_metric(queries)
    used = {key for filter in asked if filter for key in filters.fields(filter)}
    columns, compound = _fields(base, used)
    keys = list(by_key(columns, compound))

    def slices() -> Iterator[Slice]:
        first, column = 0, ""
        for chunk in read_chunks(base, Role.BASE):
            column = column if chunk.first else _vector_column(chunk, queries.shape[1])
            vectors = vectors_of(chunk, column, queries.shape[1])
            cells = {key[0]: as_list(chunk.columns[key[0]]) for key in keys if key[0] in chunk.columns}
            payloads = [payload_of({top: cells[top][row] for top in cells}, keys) for row in range(chunk.rows)]
            yield Slice(np.arange(first, first + chunk.rows), vectors.astype(np.float32), payloads)
            first += chunk.rows

    progress.start("Reading the base" if stored else "Computing the truth")
    truth = _published(stored, listed, base, queries.shape, k) if stored and listed else None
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
        truth = oracle.finish().nearest.ids
    assert truth is not None
    if truth.dtype != np.int64 or truth.max(initial=0) >= rows:
        raise InputError(
            f"{truth_file} is not of the base's {rows:,} row numbers. Give the set's own; "
            f"if it lists the base's ids, call its column {_LISTS_IDS}."
        )
    return Workload(
        name=name, identity=digest.hexdigest(), metric=metric, rows=rows, columns=columns, compound=compound,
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


def _vector_column(chunk: Chunk, width: int) -> str:
    """Tags may be lists of numbers too, so of several it is the one that is as wide as the queries."""
    if len(found := vector_columns(chunk)) < 2:
        return name_in(chunk, None)
    if len(wide := [name for name in found if getattr(chunk.columns[name], "shape", ())[1:] == (width,)]) != 1:
        raise InputError(f"{chunk.path} has several vector columns: {', '.join(map(repr, found))}. Keep one.")
    return wide[0]


def _fields(base: Sequence[File], used: Collection[Key]) -> tuple[dict[str, ColumnType], list[Field]]:
    """Every scalar column, and the lists and the values within objects that the filters use."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    head = head_of(base[0], None)  # a file that is no Parquet gets its usual error
    types = {f.name: f.type for f in pq.read_schema(base[0])} if reader_of(base[0], Role.BASE) is read_parquet else {}
    for name, arrow in ((sidecars.LABELS, pa.string()), (sidecars.TAGS, pa.list_(pa.int64()))):
        if head and name in head.columns and (name,) in used:
            types.setdefault(name, arrow)
    found = [field for name, arrow in types.items() for field in _within((name,), arrow)]
    plain = {field.key[0]: field.kind for field in found if not (field.is_list or field.is_nested)}
    return plain, [field for field in found if field.key in used and field.key[0] not in plain]


def _within(key: Key, arrow: Any, is_list: bool = False) -> Iterator[Field]:
    from pyarrow import types

    if types.is_dictionary(arrow):
        yield from _within(key, arrow.value_type, is_list)
    elif types.is_string(arrow) or types.is_large_string(arrow):
        yield Field(key, "text", is_list)
    elif types.is_boolean(arrow):
        yield Field(key, "bool", is_list)
    elif types.is_integer(arrow) or types.is_floating(arrow):
        yield Field(key, "integer" if types.is_integer(arrow) else "float", is_list)
    elif not is_list and types.is_struct(arrow):
        yield from (field for inner in arrow for field in _within((*key, inner.name), inner.type))
    elif not is_list and (types.is_list(arrow) or types.is_large_list(arrow) or types.is_fixed_size_list(arrow)):
        yield from _within(key, arrow.value_type, True)


def _published(
    stored: StoredTruth, file: NeighbourFile, base: Sequence[File], shape: tuple[int, ...], k: int | None
) -> Ids:
    """As row numbers. VectorDBBench's truths list the base's own ids, in a column whose name says so."""
    truth, (queries, width) = stored.neighbours, shape
    if len(truth) != queries:
        raise InputError(f"{file.source} has {len(truth):,} lists, for {queries:,} queries. Give the set's own.")
    if k is not None and k > truth.shape[1]:
        raise InputError(f"`k={k}` is deeper than the truth, which lists {truth.shape[1]}. Lower it.")
    truth = truth[:, :k]
    head = head_of(base[0], None) if file.id_column == _LISTS_IDS else None
    if head and (ids := IdColumn.find(base, None, _vector_column(head, width))):
        labels = [list(map(parse_label, row)) for row in truth.tolist()]
        wanted = {label for row in labels for label in row if label is not None}
        rows = ids.rows_of(wanted)
        if absent := wanted - rows.keys():
            cause = f"{file.source} lists the {ids.name} {min(absent, key=str)!r}, which no row of the base has."
            raise InputError(f"{cause} Give the set's own, and all of its base.")
        return np.array([[NO_ROW if label is None else rows[label] for label in row] for row in labels], np.int64)
    return truth
