import numpy as np
import pytest

from asktwice.model.errors import Refusal
from asktwice.model.vectors import Ranked
from asktwice.model.verdict import Verdict, worst
from asktwice.scoring.hits import count_hits, count_hits_by_id, first_k, pad_ids, places_in
from asktwice.scoring.score import judge, summarise, worst_queries


def by_id(returned, truth, k):
    return count_hits_by_id(pad_ids(returned, k), pad_ids(truth, k), k)


def ranked(distances, ids, times=1):
    away = np.array([[distances.get(row, np.nan) for row in ids]] * times)
    return Ranked(np.array([ids] * times), away, np.ones(away.shape))


def verdict_and_codes(hits, at_least=None):
    verdict, findings = judge(hits, summarise(hits), at_least)
    return verdict, [finding.code for finding in findings]


def test_three_of_five_is_06():
    assert summarise(by_id([[3, 7, 4, 9, 8]], [[3, 7, 1, 9, 2]], 5)).recall.value == pytest.approx(0.6)


def test_a_perfect_search_has_no_finding():
    assert verdict_and_codes(by_id([[2, 1]] * 200, [[1, 2]] * 200, 2), 0.95) == (Verdict.OK, [])


def test_an_equally_near_row_is_a_hit():
    distances = {1: 1.0, 2: 2.0, 3: 2.0}
    assert count_hits(ranked(distances, [1, 3]), ranked(distances, [1, 2])).hits.tolist() == [2]


def test_a_tied_row_never_stands_in_for_a_nearer_one():
    distances = {1: 1.0, 2: 2.0, 3: 2.0, 4: 2.0}
    hits = count_hits(ranked(distances, [3, 4]), ranked(distances, [1, 2]))
    assert (hits.hits.tolist(), hits.missed.tolist()) == ([1], [[True, False]])


def test_a_figure_that_rounding_decides_is_inconclusive():
    distances = {1: 1.0, 2: 2.0, 3: 2.0 + 1e-9}
    hits = count_hits(ranked(distances, [1, 3], 100), ranked(distances, [1, 2], 100), tolerance=1e-7)
    score = summarise(hits)
    assert (score.judged_recall.value, score.judged_recall_without_tolerance.value) == (1, 0.5)
    assert verdict_and_codes(hits) == (Verdict.INCONCLUSIVE, ["tie-sensitive"])


def test_an_id_counts_once_and_an_unknown_id_not_at_all():
    distances = {1: 1.0, 2: 1.0, 3: 1.0}
    hits = count_hits(ranked(distances, [1, 1, 99]), ranked(distances, [1, 2, 3]))
    assert hits.hits.tolist() == [1]
    assert verdict_and_codes(hits)[1] == ["repeated-ids", "unknown-ids"]


def test_each_missing_result_is_a_miss():
    hits = by_id([[1]], [[1, 2, 3, 4]], 4)
    assert (summarise(hits).judged_recall.value, verdict_and_codes(hits)[1]) == (0.25, ["short-results"])


def test_padding_lowers_the_ceiling_and_never_matches_padding():
    score = summarise(by_id([[1], [], [5]], [[1, 2], [], [5]], 4))
    assert score.recall.value == pytest.approx(2 / 12)
    assert score.ceiling == pytest.approx(3 / 12)
    assert score.attainable_recall.value == pytest.approx(2.5 / 3)
    assert (score.judged_recall.value, score.judged_queries) == (0.75, 2)


def test_with_no_neighbour_anywhere_there_is_no_number():
    with pytest.raises(Refusal, match="true neighbour"):
        summarise(by_id([[], []], [[], []], 3))


def test_excluded_rows_leave_by_identity():
    kept = first_k(ranked({7: 0.0, 1: 0.0, 2: 1.0}, [1, 7, 2]), 3, excluded=np.array([[7]]))
    assert kept.ids.tolist() == [[1, 2, -1]]


def test_a_good_mean_does_not_hide_ruined_queries():
    hits = by_id([[1, 2]] * 97 + [[8, 9]] * 3, [[1, 2]] * 100, 2)
    spread = summarise(hits).distribution
    assert (spread.share_below_half, spread.histogram[0], spread.histogram[-1]) == (0.03, 3, 97)
    assert verdict_and_codes(hits)[1] == ["ruined-queries"]
    named = worst_queries(hits, str, lambda query, place: (f"row {place}", None))
    assert [(query.query, len(query.missed)) for query in named] == [("97", 2), ("98", 2), ("99", 2)]


@pytest.mark.parametrize(
    ("queries", "at_least", "verdict"),
    [(400, 0.7, Verdict.OK), (400, 0.8, Verdict.CRITICAL), (4, 0.7, Verdict.INCONCLUSIVE)],
)
def test_a_contract_is_judged_by_the_interval(queries, at_least, verdict):
    assert verdict_and_codes(by_id([[1, 2, 3, 9]] * queries, [[1, 2, 3, 4]] * queries, 4), at_least)[0] is verdict


def test_the_worst_verdict_wins_and_nothing_is_no_pass():
    assert worst([Verdict.OK, Verdict.REFUSED, Verdict.WARNING]).exit_code == 1
    assert worst([Verdict.OK, Verdict.INCONCLUSIVE]).exit_code == worst([]).exit_code == 3


def test_places_in_finds_each_id_first_in_its_own_list():
    random = np.random.default_rng(0)
    for asked, listed in ((6, 9), (9, 1), (0, 3), (3, 0)):
        ids, lists = random.integers(-1, 8, (50, asked)), random.integers(-1, 8, (50, listed))
        pairs = zip(ids.tolist(), lists.tolist(), strict=True)
        expected = [[own.index(row) if row in own else -1 for row in rows] for rows, own in pairs]
        assert places_in(ids, lists).tolist() == expected
