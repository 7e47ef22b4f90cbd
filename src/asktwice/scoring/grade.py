"""The one way from two lists of rows to hits, for every command."""

from dataclasses import dataclass, replace

import numpy as np

from asktwice.model.metric import Metric
from asktwice.model.vectors import NO_ROW, Floats, Ids, Ranked, Vectors, is_sparse, norms
from asktwice.scoring.hits import Hits, at_edge, count_hits, first_k
from asktwice.scoring.ties import tie_tolerance


@dataclass(frozen=True)
class Rounding:
    """What sets an engine's float32 error, and so which distances count as tied."""

    metric: Metric
    terms: int  # in each sum
    query_norms: Floats | float = 1.0

    @classmethod
    def of(cls, metric: Metric, queries: Vectors) -> "Rounding":
        # A sparse sum has only as many terms as its vectors have elements.
        terms = 2 * queries.nnz // queries.shape[0] if is_sparse(queries) else queries.shape[1]
        return cls(metric, terms, norms(queries) if metric is Metric.IP else 1.0)


@dataclass(frozen=True)
class Grade:
    truth: Ranked  # at most k wide, without the excluded rows
    hits: Hits
    tolerance: Floats  # τ for each query


def grade(
    returned: Ranked, truth: Ranked, k: int | Ids, rounding: Rounding | None, excluded: Ids | None = None
) -> Grade:
    """Both sides carry the reference's distances. With no `rounding`, only equal distances tie."""
    wanted = np.broadcast_to(k, len(truth.ids))
    deepest = int(np.max(k))
    beyond = np.arange(min(deepest, max(returned.ids.shape[1], truth.ids.shape[1], 1))) >= wanted[:, None]

    def cut(ranked: Ranked) -> Ranked:
        kept = first_k(ranked, beyond.shape[1], excluded)
        kept.ids[beyond], kept.distances[beyond] = NO_ROW, np.inf
        return kept

    truth, tolerance = cut(truth), np.zeros(len(wanted))
    if rounding:
        products = at_edge(truth, truth.norms) * rounding.query_norms
        tolerance = tie_tolerance(rounding.metric, rounding.terms, at_edge(truth, truth.distances), products)
    return Grade(truth, replace(count_hits(cut(returned), truth, tolerance), k=deepest, wanted=wanted), tolerance)
