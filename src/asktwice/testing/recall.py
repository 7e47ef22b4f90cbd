"""Hold a search function to a recall contract."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from asktwice.exact import exact_search
from asktwice.files.own import FILTER
from asktwice.model.errors import InputError
from asktwice.model.limits import require_lists
from asktwice.model.metric import Metric
from asktwice.model.vectors import Floats, Ids, Ranked, Vectors
from asktwice.model.verdict import Finding, Verdict
from asktwice.scoring.grade import Rounding, grade
from asktwice.scoring.hits import Hits, pad_ids
from asktwice.scoring.interval import Interval
from asktwice.scoring.score import judge, summarise, worst_queries
from asktwice.testing import ledger
from asktwice.testing.asking import Answers, Search, ask, first_copies, matrix, search_of, whole_number
from asktwice.testing.reference import measured, true_neighbours
from asktwice.testing.rows import Names, arguments_for, eligible, table_of, under_own_filters

_MISSES_SHOWN = 4


def assert_recall(
    search: Search,
    base: Any,
    queries: Any,
    k: int = 10,
    metric: Metric | str = "l2",
    at_least: float = 0.9,
    *,
    batched: bool | None = None,
    name: str | None = None,
    ids: Any = None,
    where: str | None = None,
    per: str | None = None,
    mask: Any = None,
) -> Interval:
    """Fail unless the whole 95% interval of recall@k is at or above `at_least`. Returns that interval.

    `search(query, k)` returns row numbers of `base`, nearest first; if `batched`, it takes all the queries and
    returns a list for each. Under pytest an approved threshold holds too, and `name` tells a test's calls apart.

    It may return `ids` instead, text too. `base` and `queries` may be tables with a column of vectors: then `where`
    and `per` filter the truth, and the search is passed the queries' columns that it names. `mask` is any other
    filter, as in `exact_search`. With none of those, a column `filter` that the search takes is each query's own.
    """
    __tracebackhide__ = True
    whole_number("k", k)
    if not isinstance(at_least, Real) or not 0 < float(at_least) < 1:
        raise InputError(
            f"at_least is {at_least!r}. Give a share above 0 and below 1: no sample shows that recall is exactly 1."
        )
    rows, asked, metric = table_of(base, "base"), table_of(queries, "queries"), Metric.parse(metric)
    names, allowed = Names.of(rows, ids), eligible(base, len(rows), asked, where, per, mask)
    columns = arguments_for(search_of(search), asked, per)
    allowed = under_own_filters(base, asked) if allowed is None and FILTER in columns else allowed
    base, queries = matrix(rows.vectors, "base"), matrix(asked.vectors, "queries")
    if base.shape[0] <= k:
        raise InputError(
            f"The base has {base.shape[0]:,} rows and k is {k}, so every row is a true neighbour and recall would "
            "say nothing. Give more rows, or a smaller k."
        )
    # Asking a query again is no new evidence, and would narrow the interval as if it were.
    numbers = first_copies(queries, *(map(repr, cells) for cells in columns.values()))
    allowed = None if allowed is None else allowed[numbers]
    columns = {name: [cells[number] for number in numbers] for name, cells in columns.items()}
    repeats, queries = queries.shape[0] - len(numbers), queries[numbers]
    require_lists(queries.shape[0], k)
    book = ledger.current or ledger.Ledger()
    exact_search(base[:1], queries, 1, metric)  # so that bad queries are named by us, and not by the search
    answers = ask(search, queries, k, batched, numbers=numbers, columns=columns, read=names and names.rows)
    if names:
        names.require_matches(answers)
    returned = measured(base, queries, pad_ids(answers, k), metric, allowed)
    true_ids, cached = true_neighbours(base, queries, k, metric, book.cache(), returned, allowed)
    if allowed is not None and not allowed.any():
        raise InputError("No row meets any query's filter, so recall would say nothing. Check its names and types.")
    truth = measured(base, queries, true_ids, metric)
    rounding = Rounding.of(metric, queries)
    graded = grade(returned, truth, k, rounding)
    stored = _are_stored(base, queries, truth)
    # A search may leave the query's own row out. Put it back, so that either way k - 1 answers are judged.
    left_out = stored & ~(returned.distances <= truth.distances[:, :1]).any(axis=1)
    with_self = graded.hits
    if left_out.any():
        mended = np.where(left_out[:, None], np.hstack([truth.ids[:, :1], returned.ids[:, :-1]]), returned.ids)
        with_self = grade(measured(base, queries, mended, metric, allowed), truth, k, rounding).hits
    hits = _without_self(with_self, stored)
    score = summarise(hits)
    recall = score.judged_recall
    key = book.key(name)
    bar = book.bar(key, float(at_least), recall.low)
    verdict, findings = judge(hits, score, bar)
    book.record(
        ledger.Measurement(
            key,
            int(k),
            str(metric),
            len(hits),
            recall.value,
            recall.low,
            recall.high,
            bar,
            float(at_least),
            str(verdict),
            cached,
        )
    )
    if verdict is Verdict.OK:
        return recall

    if repeats:
        message = f"{repeats:,} of the {repeats + len(numbers):,} queries repeat an earlier one, and are not counted."
        findings.append(Finding("repeated-queries", message))
    if columns and allowed is None:
        message = f"The search was passed the queries' {', '.join(columns)}, and the truth is over all the rows."
        findings.append(Finding("unfiltered-truth", message, "If the search filters, say how, with `per=`."))
    if stored.any():
        findings = [finding for finding in findings if finding.code != "low-ceiling"]
        message = f"{stored.sum():,} queries are rows of the base, and a row finding itself is not counted."
        findings.append(Finding("stored-rows", message, "Queries held out of the base are a harder test."))
    lines = [
        f"recall@{k} is {recall.value:.3f} (95% interval {recall.low:.3f} to {recall.high:.3f}, "
        f"{len(hits):,} queries, {metric}); the contract is {bar:g}.",
        *(f"{finding.message} {finding.remedy}".strip() for finding in findings),
        *([f"{bar:g} is this test's approved threshold. {ledger.HOW_TO_LOWER}"] if bar > at_least else []),
        "",
        *_local_properties(answers, graded.hits, returned, graded.tolerance),
        *_worst(hits, truth, numbers, names.labels if names else range(base.shape[0])),
    ]
    raise AssertionError("\n".join(lines))


def _are_stored(base: Vectors, queries: Vectors, truth: Ranked) -> NDArray[np.bool_]:
    unequal = csr_array(base[truth.ids[:, 0].clip(0)] != queries) if base.shape[1] == queries.shape[1] else None
    return np.zeros(len(truth.ids), bool) if unequal is None else np.diff(unequal.indptr) == 0


def _without_self(hits: Hits, stored: NDArray[np.bool_]) -> Hits:
    """A query that is a stored row has one neighbour for free, so that place is left out."""
    if not (hits.available - stored > 0).any():
        raise InputError(
            "No query has a neighbour to find besides itself, so recall would say nothing. "
            "Use queries that are not rows of the base, or a larger k."
        )
    counts = ("hits", "hits_without_tolerance", "available", "returned")
    return replace(hits, **{name: np.maximum(getattr(hits, name) - stored, 0) for name in counts})


def _local_properties(answers: Answers, hits: Hits, returned: Ranked, tolerance: Floats) -> list[str]:
    """What an ordinary unit test would look at."""
    lengths = np.array([len(answer) for answer in answers])
    with np.errstate(invalid="ignore"):
        unsorted = (np.diff(returned.distances, axis=1) < -2 * tolerance[:, None]).any(axis=1)
    faults = {f"{hits.k} results": lengths != hits.available, "sorted": unsorted, "distinct": hits.repeated > 0}
    held = [name for name, fault in faults.items() if not fault.any()]
    broken = [f"{name} (in {fault.sum():,} queries)" for name, fault in faults.items() if fault.any()]
    kinds = (("Local properties that still hold", held), ("Local properties that fail", broken))
    return [f"{title}: {', '.join(names)}." for title, names in kinds if names]


def _worst(hits: Hits, truth: Ranked, numbers: Ids, names: Sequence[object]) -> list[str]:
    lines = []
    for worst in worst_queries(
        hits,
        lambda query: str(numbers[query]),
        lambda *place: (str(names[truth.ids[place]]), float(truth.distances[place])),
    ):
        shown = [f"{miss.row} (#{miss.rank}, {miss.distance:.3g})" for miss in worst.missed[:_MISSES_SHOWN]]
        more = f" and {len(worst.missed) - len(shown)} more" if len(worst.missed) > len(shown) else ""
        lines.append(f"  query {worst.query}: recall {worst.recall:.2f}, missed {', '.join(shown)}{more}")
    return ["Worst queries, with the rows they missed (true rank, distance):", *lines] if lines else []
