"""A dataset as a benchmark sees it, whatever its format."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asktwice.filters import Filter
from asktwice.model.metric import Metric
from asktwice.model.vectors import NO_ROW, Ids
from asktwice.model.verdict import Finding
from asktwice.stores.benching import Slice
from asktwice.stores.columns import ColumnType, Field

DEFAULT_K = 10  # where no published truth says


@dataclass(frozen=True, kw_only=True, eq=False)
class Workload:
    name: str
    identity: str  # changes when the base rows do
    metric: Metric
    rows: int
    columns: Mapping[str, ColumnType]
    compound: Sequence[Field]  # the lists, and the values within objects, that the filters use
    slices: Callable[[], Iterator[Slice]]
    queries: NDArray[Any]
    filters: Sequence[Filter | None]  # one for each query
    truth: Ids  # (queries, k), pre-filtered, padded with NO_ROW
    query_source: str = "given"
    findings: Sequence[Finding] = ()  # that hold for every figure

    @property
    def k(self) -> int:
        return int(self.truth.shape[1])

    @property
    def ceiling(self) -> float:
        return float(np.mean(self.truth != NO_ROW))
