"""A workload from a store's own rows, with given queries or with rows held out of the load."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from heapq import nsmallest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asktwice import datasets
from asktwice.exact import Oracle
from asktwice.files import QueryTable
from asktwice.files.own import FILTER, K, is_empty, own_cells, read_filters
from asktwice.filters import Filter, tree
from asktwice.filters.masks import Masks
from asktwice.jobs.bench.workload import DEFAULT_K, Workload
from asktwice.measure.request import DEFAULT_SAMPLE, MOST_GIVEN
from asktwice.model.cells import as_text, as_value, comparable
from asktwice.model.errors import ArgumentError, InputError
from asktwice.model.groups import keys_of
from asktwice.model.limits import require_padded_lists
from asktwice.model.metric import Metric
from asktwice.model.progress import Progress
from asktwice.model.vectors import Block
from asktwice.model.verdict import Finding
from asktwice.stores.benching import Slice
from asktwice.stores.collection.keys import lots
from asktwice.stores.export import Export, column_of, exported, on_columns
from asktwice.stores.given import admit_vectors
from asktwice.stores.store import Store

_ROWS_FOR_EACH_HELD_OUT = 10  # by default, since a smaller load is an easier one


@dataclass(frozen=True, kw_only=True)
class Picking:
    """Which of a store's vectors, and which queries."""

    index: str | None = None
    queries: str | None = None
    query_column: str | None = None
    per: str | None = None
    sample: int | None = None
    seed: int | None = None  # None is 0, so that the same command finds its load again


@contextmanager
def from_store(
    store: Store, picking: Picking, k: int | None, metric: Metric | None, progress: Progress
) -> Iterator[Workload]:
    if picking.queries is None and picking.query_column:
        raise ArgumentError("query_column", "it names a column of `queries=`. Give that too, or leave it out.")
    table = None if picking.queries is None else datasets.read_queries(picking.queries, picking.query_column, progress)
    own = read_filters(own_cells(FILTER, table, picking.per)) if table else {}
    per = [key.path for key in keys_of(picking.per)]
    for key in keys_of(picking.per):
        if table and key.among(table.columns) is None:
            raise ArgumentError("per", f"the queries have no column {key.name}. Add it, with each query's value.")
    fields = sorted({*per, *(field for filter in own.values() for field in tree.fields(filter))})
    with exported(store, picking.index, metric, fields, progress, lists=set(fields) - set(per)) as export:
        if table:
            queries, filters, findings = _given(export, table, own, picking)
            yield workload_of(export, queries, filters, k or DEFAULT_K, progress, findings)
            return
        columns, seed = list(map(column_of, per)), picking.seed or 0
        export, held = hold_out(export, picking.sample, seed, columns)
        filters = [_all_of([tree.Compare((name,), "=", row[name]) for name in columns]) for row in held.payloads]
        held_out = Finding(
            "queries-held-out",
            f"The queries are {len(held.ids):,} rows held out of the load, by seed {seed}. "
            "Real queries may lie farther from the rows, and fare worse.",
            "Give real ones with `queries=`.",
        )
        workload = workload_of(export, held.vectors, filters, k or DEFAULT_K, progress, [held_out])
        yield replace(workload, query_source="held-out")


def hold_out(export: Export, sample: int | None, seed: int, having: Sequence[str] = ()) -> tuple[Export, Slice]:
    """The other rows, numbered afresh, and a uniform sample of those with a value in each of these columns."""
    count = sample or max(min(DEFAULT_SAMPLE, export.rows // _ROWS_FOR_EACH_HELD_OUT), 1)
    if 2 * count > export.rows:
        raise ArgumentError(
            "sample",
            f"holding out {count:,} of {export.rows:,} rows would leave less than half to load. "
            "Lower it, or give `queries=`.",
        )
    candidates = (
        (lot, row, vector.copy(), payload)
        for part in export.slices()
        for lot, row, vector, payload in zip(
            lots(part.ids, seed).tolist(), part.ids.tolist(), part.vectors, part.payloads, strict=True
        )
        if all(payload[column] is not None for column in having)
    )
    if not (drawn := nsmallest(count, candidates)):
        raise ArgumentError("per", f"no row has a value for each of {', '.join(having)}. Name fewer.")
    _, ids, vectors, payloads = zip(*drawn, strict=True)
    held = Slice(np.array(ids), np.array(vectors), payloads)

    def slices() -> Iterator[Slice]:
        first = 0
        for part in export.slices():
            if len(kept := np.flatnonzero(~np.isin(part.ids, held.ids))):
                payloads = [part.payloads[at] for at in kept.tolist()]
                yield Slice(first + np.arange(len(kept)), part.vectors[kept], payloads)
                first += len(kept)

    identity = f"{export.identity} without {sorted(ids)}"
    return replace(export, identity=identity, rows=export.rows - len(ids), slices=slices), held


def workload_of(
    export: Export,
    queries: NDArray[Any],
    filters: Sequence[Filter | None],
    k: int,
    progress: Progress,
    findings: Sequence[Finding] = (),
) -> Workload:
    """With the oracle's truth. The filters are on the copy's columns."""
    require_padded_lists(len(queries), k, export.rows)
    progress.start("Computing the truth", export.rows)
    oracle = Oracle(queries, k, export.metric, lines=(masks := Masks(filters)).of_query)
    for part in export.slices():
        oracle.add(Block(part.ids, part.vectors), masks.over(part.payloads) if any(filters) else None)
        progress.advance(len(part.ids))
    return Workload(
        name=export.name, identity=export.identity, metric=export.metric, rows=export.rows, columns=export.columns,
        compound=export.lists, slices=export.slices, queries=queries, filters=filters,
        truth=oracle.finish().nearest.ids, findings=(*findings, *export.findings),
    )  # fmt: skip


def _given(
    export: Export, table: QueryTable, own: dict[str, Filter], picking: Picking
) -> tuple[NDArray[Any], list[Filter | None], list[Finding]]:
    if table.vectors is None:
        raise ArgumentError("queries", "no column holds vectors. Give the queries' embeddings, written like [1,2,3].")
    per = {column_of(key.path): str(key.among(table.columns)) for key in keys_of(picking.per)}
    usable = []
    for question in admit_vectors(table, np.zeros(export.dimensions, np.float32)):
        cells = {column: question.parameters[name] for column, name in per.items()}
        if (export.metric is not Metric.COSINE or question.value.any()) and not any(map(is_empty, cells.values())):
            parts: list[Filter] = [on_columns(own[question.name])] if question.name in own else []
            parts += [tree.Compare((name,), "=", _as(export.columns[name], value)) for name, value in cells.items()]
            usable.append((question.value, _all_of(parts)))
    why = " or ".join(["are zero vectors"] * (export.metric is Metric.COSINE) + [f"have no {n}" for n in per.values()])
    if not usable:
        raise InputError(f"All the queries {why}. Fill them in.")
    findings = [Finding("queries-left-out", note) for note in table.notes]
    if len(usable) < len(table):
        findings.append(Finding("queries-left-out", f"{len(table) - len(usable):,} queries {why}."))
    if own_cells(K, table, picking.per):
        findings.append(Finding("k-not-read", "The queries' column k was not read: all are asked at `k=`."))
    drawn = np.argsort(lots(np.arange(len(usable)), picking.seed or 0))[: picking.sample or MOST_GIVEN]
    vectors, filters = zip(*(usable[at] for at in sorted(drawn)), strict=True)
    return np.array(vectors), list(filters), findings


def _as(kind: str, cell: Any) -> Any:
    """A query's cell in the type of the column, since CSV holds only text."""
    text = as_text(comparable(cell))
    return value if kind != "text" and isinstance(value := as_value(text), int | float) else text


def _all_of(parts: Sequence[Filter]) -> Filter | None:
    return tree.And(tuple(parts)) if len(parts) > 1 else next(iter(parts), None)
