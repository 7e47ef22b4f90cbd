"""From a SPEC to workloads whose truth can pay out."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from asktwice import datasets
from asktwice.datasets import ceiling
from asktwice.datasets.formats.mnode import comparable
from asktwice.datasets.manifest import declarations
from asktwice.datasets.manifest.catalogs import CATALOGS, MANIFESTS
from asktwice.datasets.manifest.selectors import split_spec
from asktwice.datasets.remote.locations import is_document, normalise, within
from asktwice.filters import Unsupported, fields
from asktwice.jobs.bench.from_files import from_files, is_file_workload
from asktwice.jobs.bench.from_store import Picking, from_store
from asktwice.jobs.bench.workload import Workload
from asktwice.model.errors import ArgumentError, InputError, Refusal
from asktwice.model.metric import Metric
from asktwice.model.progress import Progress
from asktwice.stores import open_store
from asktwice.stores.benching import Slice
from asktwice.stores.columns import TYPE_OF, ColumnType, Field, by_key, payload_of
from asktwice.stores.engines import find_engine, split_target
from asktwice.stores.shapes import comparands
from asktwice.stores.store import Store

_ROWS_TO_LOOK_AT = 256
_DECLARED: dict[str, ColumnType] = {
    **dict.fromkeys(("int", "int32", "short", "enum_ord", "varint"), "integer"),
    **dict.fromkeys(("float", "float32", "half"), "float"),
    "text": "text",
    "bool": "bool",
}


def source_store(spec: str) -> Store | None:
    """The store that a SPEC names, if it is no dataset. A dataset may be called `faiss`, or lie at a file: URL."""
    (scheme, _, rest), head = split_target(spec), split_spec(spec)[0]
    if os.path.exists(spec):  # noqa: PTH110 (Path's raises on a long name)
        return None
    if not scheme:
        return open_store(spec) if re.match(r"\s*\w+\s*=", spec) and not os.path.exists(head) else None  # noqa: PTH110
    try:
        find_engine(spec, "store")
    except InputError:
        return None
    if scheme == "file" and rest.startswith("/"):
        path = normalise(head)
        inside = [within(path, name) for name in (*MANIFESTS, *CATALOGS)]
        is_dataset = any(is_document(file) and os.path.isfile(file) for file in (path, *inside))  # noqa: PTH113
    else:
        is_dataset = not rest.startswith("/") and datasets.is_spec(head)
    return None if is_dataset else open_store(spec)


@contextmanager
def open_workloads(
    spec: str | Store, picking: Picking, k: int | None, metric: Metric | None, min_attainable: float, progress: Progress
) -> Iterator[list[Workload]]:
    if isinstance(spec, Store):
        with from_store(spec, picking, k, metric, progress) as workload:
            yield [_attainable(workload, min_attainable)]
    elif given := [name for name, value in vars(picking).items() if value is not None]:
        raise ArgumentError(given[0], "it is for a SPEC that is a store, and a dataset has its own. Leave it out.")
    elif is_file_workload(spec):
        yield [_attainable(from_files(spec, k, metric, progress), min_attainable)]
    else:
        yield _from_dataset(spec, k, metric, min_attainable, progress)


def _attainable(workload: Workload, min_attainable: float) -> Workload:
    if workload.ceiling < min_attainable:
        _require_fitting_filters(workload)
        raise Refusal(
            "low-ceiling",
            f"Too few rows match the filters: a perfect engine would read {workload.ceiling:.3f} on "
            f"{workload.name} at k = {workload.k}, and `min_attainable=` is {min_attainable:g}.",
            "Lower `k=`, or give `min_attainable=0` for a smoke run.",
        )
    return workload


def _require_fitting_filters(workload: Workload) -> None:
    """A filter on a field that is not loaded, or with a value of another type, matches nothing."""
    loaded = by_key(workload.columns, workload.compound)
    for query, filter in enumerate(workload.filters):
        try:
            list(comparands(filter, loaded))
        except Unsupported as error:
            message = f"The filter of query {query} cannot run on {workload.name}: {error}."
            raise Refusal("unsupported", message, "Correct the filter, or the column.") from None


def _from_dataset(
    spec: str, k: int | None, metric: Metric | None, min_attainable: float, progress: Progress
) -> list[Workload]:
    profiles = datasets.open_profiles(spec, progress=progress)
    if low := [found for p in profiles if (found := datasets.survey(p, k=k)).ceiling < min_attainable]:
        raise ceiling.shortfall(low, ceiling.passing_profiles(profiles[0], min_attainable, k, None), min_attainable)
    return [_from_profile(profile, k, metric) for profile in profiles]


def _from_profile(profile: datasets.Profile, k: int | None, metric: Metric | None) -> Workload:
    if profile.metric and metric not in (None, profile.metric):
        raise ArgumentError("metric", f"the truth of {profile} was made under {profile.metric}. Leave it out.")
    if not (metric := metric or profile.metric):
        raise InputError(f"{profile} does not say which distance it uses. Give it with `metric='l2'`, cosine or ip.")
    queries, truth = profile.queries().astype(np.float32), profile.truth().ids[:, :k]
    filters = [predicate.filter() for predicate in profile.predicates()] if profile.filtered else [None] * len(queries)
    if not len(queries) == len(filters) == len(truth):
        raise InputError(
            f"{profile} has {len(queries):,} queries, {len(filters):,} predicates and {len(truth):,} rows of truth. "
            "It needs one of each for every query."
        )
    # Only the first rows are read here: a remote base is not fetched until the plan stands.
    some = min(profile.base_count, _ROWS_TO_LOOK_AT)
    records = [comparable(record) for record in profile.records(0, some)] if profile.has(declarations.METADATA) else []
    columns: dict[str, ColumnType] = {}
    lists, used = [], {key for filter in filters if filter for key in fields(filter)}
    for field in profile.layout.fields if records else ():
        seen = next((record[field.name] for record in records if record.get(field.name) not in (None, [])), None)
        if kind := _DECLARED.get(field.type) or TYPE_OF.get(type(seen)):
            columns[field.name] = kind
        elif (field.name,) in used and isinstance(seen, list) and (kind := TYPE_OF.get(type(seen[0]))):
            lists.append(Field((field.name,), kind, is_list=True))
    keys = list(by_key(columns, lists))
    base = profile.facet(declarations.BASE)
    identity = hashlib.sha256(profile.vectors(0, some).tobytes() + repr((base.declaration, records)).encode())

    def slices() -> Iterator[Slice]:
        for rows in profile.blocks():
            payloads = [payload_of(payload, keys) for payload in rows.payloads]
            yield Slice(rows.ids, rows.vectors.astype(np.float32), payloads)

    return Workload(
        name=str(profile), identity=identity.hexdigest(), metric=metric, rows=profile.base_count, columns=columns,
        compound=lists, slices=slices, queries=queries, filters=filters, truth=truth,
    )  # fmt: skip
