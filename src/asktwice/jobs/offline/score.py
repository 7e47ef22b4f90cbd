"""Score any engine's results, given as a file."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from asktwice.files.labels import Labels, filled, padding
from asktwice.files.neighbours import NeighbourFile
from asktwice.files.truth_format import StoredTruth, origin_of, read_truth
from asktwice.jobs.offline.comparison import Comparison
from asktwice.jobs.offline.from_truth import compare_with_truth
from asktwice.jobs.offline.pairing import pair
from asktwice.jobs.offline.published import open_neighbours
from asktwice.jobs.offline.sources import Sources
from asktwice.model.errors import InputError, Refusal
from asktwice.model.metric import Metric
from asktwice.model.progress import Progress
from asktwice.model.secrets import redact
from asktwice.model.vectors import Ids
from asktwice.model.verdict import Finding, Verdict
from asktwice.scoring.result import Result
from asktwice.scoring.score import Score, judge, summarise, worst_queries

USUAL_K = 10

_SURELY_COUNTED = 5  # queries


@dataclass(frozen=True, kw_only=True)
class ScoreResult(Result):
    truth: str
    metric: Metric | None
    tie_aware: bool = False
    ties_from: str | None = None


def score_files(
    results_path: str,
    truth_path: str,
    *,
    k: int | None = None,
    at_least: float | None = None,
    distances: str | None = None,
    sources: Sources | None = None,
    metric: Metric | None = None,
    row_numbers: bool = False,
    facet: str | None = None,
    progress: Progress | None = None,
) -> ScoreResult:
    results, truth_file = open_neighbours(results_path, None, progress), open_neighbours(truth_path, facet, progress)
    truth = read_truth(truth_file, distances)
    if metric and truth.metric and metric != truth.metric:
        raise InputError(f"{truth_path} was computed under {truth.metric}, not {metric}. Drop `metric=`.")
    metric, scan = metric or truth.metric, None
    if sources:
        # The oracle's compiler is slow to import, and a truth alone does not need it.
        from asktwice.jobs.offline.from_vectors import compare_with_vectors
        from asktwice.jobs.offline.scan import Scan

        if metric is None:
            raise InputError(f"{truth_path} does not record its metric. Give `metric=` with `base=`.")
        scan = Scan(sources, metric, progress or Progress())
    pairing = pair(results, truth_file, scan.keys if scan else None)
    truth, found = _take(truth, pairing.truth_rows), pairing.results(_ids(results, row_numbers))
    if sources and scan and scan.queries.shape[0] != len(found):
        raise InputError(
            f"{sources.queries} has {scan.queries.shape[0]:,} queries, but {truth_path} has {len(found):,}. "
            "Give the queries that the truth was computed for."
        )
    wanted, assumed = _each_k(k, found, truth, truth_path, scan.own_k if scan else None)
    k = int(wanted.max())
    # Cut before padding is dropped, so that a row past the k-th place cannot move up.
    found = np.pad(found[:, :k], ((0, 0), (0, max(0, k - found.shape[1]))), constant_values=padding(found))
    found = np.where(np.arange(k) < wanted[:, None], found, padding(found))
    result = partial(
        ScoreResult, index=redact(results_path), k=k, queries=len(found), query_source="given", at_least=at_least,
        truth=redact(truth_path), metric=metric,
    )  # fmt: skip
    try:
        if scan:
            comparison = compare_with_vectors(found, truth, wanted, scan)
        else:
            comparison = compare_with_truth(found, truth, wanted, row_numbers)
        score = summarise(comparison.hits)
    except Refusal as refusal:
        return result(verdict=Verdict.REFUSED, findings=(refusal.finding,))
    verdict, findings = _judge(comparison, score, at_least)
    return result(
        **vars(score),
        verdict=verdict,
        findings=(*findings, *comparison.findings, *pairing.findings, *assumed, *_counting(found)),
        worst_queries=worst_queries(
            comparison.hits,
            lambda query: f"query {truth.keys[query] if truth.keys else query}",
            comparison.miss,
        ),
        tie_aware=comparison.ties is not None,
        ties_from=comparison.ties,
    )


def _counting(found: Labels) -> list[Finding]:
    if len(found) < _SURELY_COUNTED or found[:, 0].tolist() != list(range(len(found))):
        return []
    message = "Every query's first result is its own number: a data frame's index, or a stored row that finds itself."
    remedy = "That counts as a hit. Save the lists without the index, or use queries that are not in the base."
    return [Finding("queries-are-stored-rows", message, remedy)]


def _ids(results: NeighbourFile, row_numbers: bool) -> Labels:
    """One of our truths may stand as results, say to score a quantised base against the full one."""
    origin = origin_of(results)
    return results.labels() if row_numbers or not origin or origin.base_ids is None else origin.base_ids


def _take(truth: StoredTruth, rows: Ids) -> StoredTruth:
    fields = vars(truth.origin) if truth.origin else {}
    taken: dict[str, Any] = {name: v[rows] for name, v in fields.items() if isinstance(v, np.ndarray)}
    origin = truth.origin and replace(truth.origin, **taken)
    distances = None if truth.distances is None else truth.distances[rows]
    keys = truth.keys and [truth.keys[row] for row in rows]
    return StoredTruth(truth.neighbours[rows], distances, truth.metric, keys, origin)


def _each_k(
    k: int | None, found: Labels, truth: StoredTruth, truth_path: str, own: Ids | None
) -> tuple[Ids, list[Finding]]:
    """A query's own k, which the queries or our truth of them may give, or else the run's."""
    depth, origin = truth.neighbours.shape[1], truth.origin
    own = origin.own_k if own is None and origin else own
    if own is None:
        k, assumed = _choose_k(k, found.shape[1], depth, truth_path)
        return np.full(len(found), k), assumed
    if own.max() > depth:
        raise InputError(f"A query has the k {own.max()}, but {truth_path} is {depth} deep. Compute it again.")
    if own.all():
        return own, []
    width = int(filled(found[own == 0]).sum(axis=1).max())
    k, assumed = _choose_k(k, width, (origin and origin.usual_k) or depth, truth_path)
    return np.where(own, own, k), assumed


def _choose_k(k: int | None, width: int, depth: int, truth_path: str) -> tuple[int, list[Finding]]:
    """Left to us, k never follows results below the usual 10: short results would then read as whole."""
    if not depth:
        raise InputError(f"{truth_path} lists no neighbours. Compute it again with asktwice truth.")
    if k is not None and k > depth:
        raise InputError(
            f"`k=` is {k}, but {truth_path} has only {depth} neighbours a query. "
            f"Use `k={depth}` or less, or compute a deeper truth."
        )
    if k is not None or width >= depth or width == USUAL_K:
        return k or min(depth, max(width, USUAL_K)), []
    k = min(depth, max(width, USUAL_K))
    message = f"The results are at most {width} long and the truth is {depth} deep, so k was taken to be {k}."
    return k, [Finding("k-assumed", message, "Give `k=`, the number that the engine was asked for.")]


def _judge(comparison: Comparison, score: Score, at_least: float | None) -> tuple[Verdict, list[Finding]]:
    """A contract is not called broken when ties that the truth cannot show might mend it."""
    verdict, findings = judge(comparison.hits, score, at_least)
    if verdict is Verdict.CRITICAL and comparison.hits_at_best is not None:
        best = replace(comparison.hits, hits=comparison.hits_at_best)
        if judge(best, summarise(best), at_least)[0] is not Verdict.CRITICAL:
            return Verdict.INCONCLUSIVE, [f for f in findings if f.code != "contract-broken"]
    return verdict, findings
