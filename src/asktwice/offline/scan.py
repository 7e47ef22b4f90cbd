"""One pass of the oracle over a base that is in files."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from asktwice.datasets import is_spec, open_profile, read_queries
from asktwice.exact import Oracle
from asktwice.files import expand, read_blocks
from asktwice.files.base import IdColumn
from asktwice.files.chunk import fault
from asktwice.files.columns import named
from asktwice.files.neighbours import QUERY_COLUMNS, Key, to_key
from asktwice.model.errors import InputError
from asktwice.model.metric import Metric
from asktwice.model.progress import Progress
from asktwice.model.vectors import Block, Ids, Truth, Vectors
from asktwice.model.verdict import Finding
from asktwice.offline.sources import Sources


class Scan:
    def __init__(self, sources: Sources, metric: Metric, progress: Progress) -> None:
        if sources.row_numbers and sources.id_column:
            raise InputError("--row-numbers and --id-column contradict each other. Give one.")
        self.metric = metric
        self._sources = sources
        self._progress = progress
        self._profile = open_profile(sources.base, progress=progress) if is_spec(sources.base) else None
        if self._profile and (sources.column or sources.id_column):
            raise InputError(f"{self._profile} is a dataset, whose rows have no columns. Drop the column options.")
        self.base_files = [] if self._profile else expand(sources.base)
        self.query_files = [] if is_spec(sources.queries) else expand(sources.queries)
        if len(self.base_files) > 1 and (shared := _common(self.base_files, self.query_files)):
            raise InputError(
                f"The base {sources.base} takes in the queries' file {shared.name}. "
                "Pick the base's files with a quoted glob, such as 'base-*.parquet'."
            )
        self.queries, self.keys, self.findings = _read(sources)
        self.dimensions = _dimensions(self.queries, metric)
        progress.start("Reading ids")
        self.id_column = (
            None
            if sources.row_numbers or self._profile
            else IdColumn.find(self.base_files, sources.id_column, sources.column)
        )

    def run(self, k: int, returned: Ids | None = None) -> Truth:
        try:
            oracle = Oracle(self.queries, k, self.metric, returned=returned)
        except InputError as error:
            raise InputError(f"{self._sources.queries}: {error}") from None
        self._progress.start("Scanning the base")
        for block in self._blocks():
            if not block.ids[0] and (found := _dimensions(block.vectors, self.metric)) != self.dimensions:
                cause = f"it has {found:,} dimensions, but those of {self._sources.queries} have"
                raise fault(
                    self.base_files[0] if self.base_files else Path(str(self._profile)),
                    0,
                    f"{cause} {self.dimensions:,}. Use vectors of one model.",
                )
            try:
                oracle.add(block)
            except InputError as error:
                raise InputError(f"{self._sources.base}: {error}") from None
            self._progress.advance(len(block.ids))
        truth = oracle.finish()
        if not truth.rows:
            raise InputError(f"{self._sources.base} holds no vectors. Give a base with at least one.")
        return truth

    def dataset_files(self) -> list[Path]:
        """Every file of the datasets that were named, which an output must not replace."""
        manifests = [open_profile(s).manifest for s in {self._sources.base, self._sources.queries} if is_spec(s)]
        facets = [facet for one in manifests for entry in one.profiles.values() for facet in entry.facets.values()]
        return [path for facet in facets for source in facet.sources if (path := Path(source.path)).is_file()]

    def _blocks(self) -> Iterator[Block]:
        if self._profile:
            return (rows.block for rows in self._profile.blocks(metadata=False))
        return read_blocks(self.base_files, self._sources.column)


def _read(sources: Sources) -> tuple[Vectors, list[Key] | None, list[Finding]]:
    table = read_queries(sources.queries, sources.query_column)
    if table.vectors is None:
        raise InputError(
            f"{sources.queries} has no vectors in its columns ({', '.join(map(repr, table.columns))}). "
            "Write each as [1,2,3], or name their column with --query-column."
        )
    name = named(table.columns, (*QUERY_COLUMNS[:2], "id", "_id"))
    keys = [to_key(cell) for cell in table.columns[name]] if name else []
    usable = len(set(keys) - {None}) == len(table) and keys != list(range(len(table)))
    return table.vectors, keys if usable else None, [Finding("queries-left-out", n) for n in table.notes]


def _dimensions(vectors: Vectors, metric: Metric) -> int:
    return int(vectors.shape[1]) * (8 if metric.on_bits and vectors.dtype == np.uint8 else 1)


def _common(files: list[Path], others: list[Path]) -> Path | None:
    resolved = {other.resolve() for other in others}
    return next((file for file in files if file.resolve() in resolved), None)
