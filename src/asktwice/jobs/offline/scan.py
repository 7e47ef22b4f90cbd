"""One pass of the oracle over a base that is in files."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple
from functools import cached_property, partial
from hashlib import sha256
from pathlib import Path

import numpy as np

from asktwice.cluster import HERE, Workers
from asktwice.datasets import is_spec, open_profile, read_queries
from asktwice.datasets import scan as datasets
from asktwice.datasets.manifest.declarations import BASE
from asktwice.exact.merge import merge
from asktwice.files import QueryTable
from asktwice.files.base import IdColumn, id_name
from asktwice.files.benchmarks import find_benchmark
from asktwice.files.chunk import Role, ambiguous_gap, fault, queries_in_base
from asktwice.files.columns import named
from asktwice.files.eligible import Eligibility
from asktwice.files.fields import Fields, on_payloads
from asktwice.files.formats import locate
from asktwice.files.neighbours import QUERY_COLUMNS, Key, to_key
from asktwice.files.objects import File
from asktwice.files.own import FILTER, K, own_cells, read_filters, read_ks
from asktwice.files.shards import START, FileSet, Position, Shard
from asktwice.files.sidecars import sidecar_of
from asktwice.files.stamps import stamp
from asktwice.filters.masks import Masks
from asktwice.jobs.offline.checkpoint import Checkpoint
from asktwice.jobs.offline.sources import Sources
from asktwice.model.errors import InputError
from asktwice.model.metric import Metric
from asktwice.model.progress import Progress
from asktwice.model.vectors import Ids, Truth, Vectors
from asktwice.model.verdict import Finding
from asktwice.scan import Batch, Search, Step, scan_parts

# Part of a checkpoint's digest. Change it only if an exact scan of the same files comes to give other results.
_RESULTS_SINCE = "0.1.0 (code f531873a1eb7)"


class Scan:
    def __init__(self, sources: Sources, metric: Metric, progress: Progress, workers: Workers = HERE) -> None:
        if sources.row_numbers and sources.id_column:
            raise InputError("`row_numbers=True` and `id_column=` contradict each other. Give one.")
        self.metric = metric
        self._sources = sources
        self._progress = progress
        self._profile = open_profile(sources.base, progress=progress) if is_spec(sources.base) else None
        if self._profile and (sources.column or sources.id_column):
            raise InputError(f"{self._profile} is a dataset, whose rows have no columns. Drop the column options.")
        self.base_files = [] if self._profile else locate(sources.base)
        self.query_files = [] if is_spec(sources.queries) else locate(sources.queries, Role.QUERIES)
        if len(self.base_files) > 1 and (shared := _common(self.base_files, self.query_files)):
            raise queries_in_base(sources.base, shared)
        table = read_queries(sources.queries, sources.query_column, progress)
        self.queries, self.keys, self.findings = _read(sources, table)
        self.dimensions = _dimensions(self.queries, metric)
        self._files = FileSet(self.base_files, sources.column, workers)
        if not sources.row_numbers and not self._profile:
            self._files.has_ids = bool(id_name(self._files, sources.id_column))  # a wrong name costs no scan
        self._whole = Shard(self.base_files, sources.column, has_ids=self._files.has_ids)
        self.eligibility = None
        if sources.where is not None or sources.per:
            if self._profile:
                raise InputError(f"{self._profile} is a dataset, which has its own filters. Drop `where=` and `per=`.")
            self._first_rows()
            self.eligibility = Eligibility(self._whole, table, sources.where, sources.per)
        ks = read_ks(cells := own_cells(K, table, sources.per))
        self.own_k: Ids | None = np.array([ks.get(query, 0) for query in cells]) if ks else None  # 0 for none
        own = read_filters(cells := own_cells(FILTER, table, sources.per))
        self._filters = [on_payloads(own[query]) if query in own else None for query in cells] if own else []
        self._fields = None
        if own:
            if self._profile:
                raise InputError(f"{self._profile} is a dataset, which has its own filters. Drop the queries' column.")
            self._first_rows()
            self._fields = Fields(self._whole, None, None, own.items())

    @property
    def is_filtered(self) -> bool:
        return bool(self.eligibility or self._filters)

    @cached_property
    def id_column(self) -> IdColumn | None:
        if self._sources.row_numbers or self._profile:
            return None
        self._progress.start("Reading ids")
        return IdColumn.of(self._files, self._sources.id_column)

    def run(self, k: int, returned: Ids | None = None, checkpoint: Checkpoint | None = None) -> Truth:
        """The lists are not padded to k."""
        path, kind = self._first_rows()
        groups = self.eligibility.of_queries if self.eligibility else None
        masks = Masks(self._filters) if self._filters else None
        search = Search(self.queries, k, self.metric, returned, groups, masks, self._sources.base, padded=False)
        try:
            before = search.oracle().finish(padded=False)
        except InputError as error:
            raise InputError(f"{self._sources.queries}: {error}") from None
        if (found := _dimensions(kind, self.metric)) != self.dimensions:
            cause = f"it has {found:,} dimensions, but those of {self._sources.queries} have"
            raise fault(path, 0, f"{cause} {self.dimensions:,}. Use vectors of one model.")
        start, before = (checkpoint and checkpoint.load()) or (START, before)
        self._progress.start("Scanning the base")
        for at, so_far in self._steps(search, start, kind.shape[1]):
            if checkpoint and at:
                checkpoint.offer(at, lambda: merge(before, so_far()[0], k))  # noqa: B023 (it is called at once)
        self._files.require_unchanged()
        truth = merge(before, so_far()[0], k)
        if checkpoint:
            checkpoint.offer(at or Position(len(self.base_files), 0, truth.rows), lambda: truth, last=True)
        return truth

    def digest(self, k: int) -> str:
        """Of all that the result of `run` depends on."""
        base: object = [str(path.absolute()) for path in self.base_files]
        sidecars = filter(None, dict.fromkeys(map(sidecar_of, self.base_files)))
        stamps = [*self._files.stamps, *map(stamp, sidecars)]
        if self._profile:
            base, stamps = self._profile.entry.facets[BASE], list(datasets.stamps(self._profile).values())
        queries = self.queries
        arrays = [queries] if isinstance(queries, np.ndarray) else [queries.data, queries.indices, queries.indptr]
        about = (
            _RESULTS_SINCE,
            k,
            str(self.metric),
            self._sources.column,
            base,
            list(map(astuple, stamps)),
            queries.shape,
            *([self._sources.where, self._sources.per, self.eligibility.values] if self.eligibility else ()),
            *self._filters,
        )
        return sha256(
            repr([about, *((a.dtype.str, sha256(a.tobytes()).digest()) for a in arrays)]).encode()
        ).hexdigest()

    def dataset_files(self) -> list[Path]:
        """Every file of the datasets and benchmarks that were named, which an output must not replace."""
        named = {self._sources.base, self._sources.queries}
        manifests = [open_profile(source).manifest for source in named if is_spec(source)]
        facets = [facet for one in manifests for entry in one.profiles.values() for facet in entry.facets.values()]
        files = [path for facet in facets for source in facet.sources if (path := Path(source.path)).is_file()]
        return files + [file for benchmark in filter(None, map(find_benchmark, named)) for file in benchmark.files]

    def _first_rows(self) -> tuple[File, Vectors]:
        """Where the base starts, and no rows of its width and type."""
        if self._profile and self._profile.scannable(False):
            return Path(str(self._profile)), self._profile.kind
        if not self._profile and (opening := self._files.opening):
            return opening.path, opening.kind
        raise InputError(f"{self._sources.base} holds no vectors. Give a base with at least one.")

    def _steps(self, search: Search, start: Position, width: int) -> Iterator[Step]:
        workers, progress = self._files.workers, self._progress
        if not self._profile:
            read = partial(_blocks, width, self.eligibility, self._fields)
            return scan_parts([search], read, self._files.shards(start), workers, progress)
        steps = datasets.scan_profile(self._profile, [search], workers, progress, start=start.number)
        return ((Position(0, row, row), so_far) for row, so_far in steps)


def _blocks(width: int, eligibility: Eligibility | None, fields: Fields | None, shard: Shard) -> Iterator[Batch]:
    columns = [name for reader in (eligibility, fields) if reader for name in reader.columns]
    groups, payloads = eligibility.of_rows if eligibility else None, fields.payloads if fields else None
    blocks = shard.blocks(width, groups, payloads, columns)
    return ((at, [block]) for at, block in blocks)


def _read(sources: Sources, table: QueryTable) -> tuple[Vectors, list[Key] | None, list[Finding]]:
    if table.vectors is None:
        raise InputError(
            f"{sources.queries} has no vectors in its columns ({', '.join(map(repr, table.columns))}). "
            "Write each as [1,2,3], or name their column with `query_column=`."
        )
    name = named(table.columns, (*QUERY_COLUMNS[:2], "id", "_id"))
    keys = [to_key(cell) for cell in table.columns[name]] if name else []
    if table.gap and not keys:
        raise ambiguous_gap(*table.gap)
    usable = len(set(keys) - {None}) == len(table) and keys != list(range(len(table)))
    return table.vectors, keys if usable else None, [Finding("queries-left-out", n) for n in table.notes]


def _dimensions(vectors: Vectors, metric: Metric) -> int:
    return int(vectors.shape[1]) * (8 if metric.on_bits and vectors.dtype == np.uint8 else 1)


def _common(files: Sequence[File], others: Sequence[File]) -> File | None:
    def resolve(file: File) -> File:
        return file.resolve() if isinstance(file, Path) else file

    resolved = set(map(resolve, others))
    return next((file for file in files if resolve(file) in resolved), None)
