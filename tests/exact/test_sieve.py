"""The screen in bytes and the masks, on data made to strain them."""

import numpy as np
import pytest
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from asktwice.exact import Oracle, dense, exact_search
from asktwice.exact.processor import byte_products
from asktwice.exact.search import search_within
from asktwice.model.metric import Metric
from asktwice.model.vectors import Block

METRICS = ["l2", "cosine", "ip"]


def brute_force(base, queries, k, metric, mask=True):
    base, table = base.astype(np.float64), []
    for query in queries.astype(np.float64):
        terms = (base - query) ** 2 if metric == "l2" else abs(base - query) if metric == "l1" else -base * query
        table.append(terms.sum(axis=1) / (np.linalg.norm(base, axis=1) if metric == "cosine" else 1))
    table = np.where(mask, table, np.inf)
    ids = np.argsort(table, axis=1, kind="stable")[:, :k]
    return np.where(np.isinf(np.take_along_axis(table, ids, axis=1)), -1, ids)


@pytest.fixture
def work(monkeypatch):
    """How many pairs went through a matrix product, and how many were measured in float64."""
    counts, screen, distances = {"multiplied": 0, "measured": 0}, dense.DenseTile._screen, dense.DenseTile.distances

    def multiplying(*arguments):
        bounds = screen(*arguments)
        counts["multiplied"] += bounds.scores.size
        return bounds

    def measuring(tile, queries, which, rows):
        counts["measured"] += len(rows)
        return distances(tile, queries, which, rows)

    monkeypatch.setattr(dense.DenseTile, "_screen", multiplying)
    monkeypatch.setattr(dense.DenseTile, "distances", measuring)
    with threadpool_limits(1):
        yield counts


@pytest.mark.parametrize("size", [None, 1.0, 2.0**-18, 2.0**12], ids=["float64", "in place", "small", "large"])
@pytest.mark.parametrize("side", ["rows", "queries"])
@pytest.mark.parametrize("metric", METRICS)
def test_a_neighbour_that_rounding_hides_is_found(metric, side, size):
    """One large value sets the step, and the rest, which alone tell the rows apart, all round to nothing."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], 64)
    hidden = np.column_stack([np.ones(65), np.zeros(65), np.linspace(0.0030, 0.0039, 65)[:, None] * signs])
    # The other side loses nothing to rounding. Each of its vectors agrees with more of the signs than the last.
    plain = np.column_stack([np.ones((65, 2)), np.where(np.tri(65, 64, -1), signs, -signs)])
    base, query = (hidden, plain[-1]) if side == "rows" else (plain, hidden[-1])
    # With their mirror images and a third between, the middle is at 0 and centring changes nothing.
    queries = np.array([query, -query, np.roll(np.eye(66)[0], 1)])
    base = np.vstack([-base, -base, base])
    if size:
        base, queries = (np.float32(size * vectors) for vectors in (base, queries))
    assert np.array_equal(exact_search(base, queries, 3, metric).ids[:2], brute_force(base, queries[:2], 3, metric))


@pytest.mark.parametrize("dimensions", [3, 64, 90, 1027])
@pytest.mark.parametrize("metric", METRICS)
def test_the_largest_codes_do_not_saturate(metric, dimensions):
    rng = np.random.default_rng(1)
    vectors = rng.choice([-1.0, 1.0], (700, dimensions), p=[0.3, 0.7]) * rng.uniform(0.999, 1, (700, dimensions))
    vectors[1::2] *= -1
    base, queries = vectors[37:], vectors[:37]
    assert np.array_equal(exact_search(base, queries, 5, metric).ids, brute_force(base, queries, 5, metric))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("dimensions", [62, 64, 200])
def test_a_row_that_lies_along_its_query_fills_a_16_bit_sum_and_is_found(dimensions, dtype):
    """Values of one size, in the columns of one sum or of both, or in a single pair of columns."""
    rng, columns = np.random.default_rng(11), np.arange(dimensions)
    shapes = [columns >= 0, columns & 2 == 0, columns & 2 == 2, columns < 2, columns >= dimensions - 2]
    queries = np.repeat(shapes, 8, axis=0) * rng.choice([-1, 1], (40, dimensions))
    queries = np.vstack([queries, -queries, abs(queries), -abs(queries)]).astype(dtype)
    # Near misses come first, so that a sum which overflowed would put the true neighbour behind them.
    base = np.vstack([queries + rng.normal(scale=0.01, size=queries.shape).astype(dtype), queries])
    assert not exact_search(base, queries, 1).distances.any()


@pytest.mark.parametrize("metric", METRICS)
def test_ordinary_data_needs_no_matrix_product_where_there_is_a_sieve(metric, work):
    vectors = np.random.default_rng(2).normal(size=(20_070, 50)).astype(np.float32) + 3
    base, queries = vectors[70:], vectors[:70]
    assert np.array_equal(exact_search(base, queries, 10, metric).ids, brute_force(base, queries, 10, metric))
    assert work["multiplied"] == (0 if byte_products() else 70 * 20_000)
    assert work["measured"] < 70 * 40


def test_data_that_defeats_the_sieve_goes_to_the_matrix_product(work):
    rng = np.random.default_rng(3)
    vectors = rng.normal(size=(6300, 20))
    vectors[:, 0] = rng.choice([-300, 300], 6300)
    base, queries = vectors[300:], vectors[:300]
    assert np.array_equal(exact_search(base, queries, 4).ids, brute_force(base, queries, 4, "l2"))
    assert work["multiplied"] == 300 * 6000
    assert work["measured"] < 300 * 100


@pytest.mark.parametrize("share", [0.0005, 0.004, 0.03, 0.5])
@pytest.mark.parametrize("metric", ["cosine", "l1"])
def test_a_mask_of_any_density_is_kept(metric, share):
    rng = np.random.default_rng(4)
    base, queries, mask = rng.normal(size=(9000, 9)), rng.normal(size=(75, 9)), rng.random((75, 9000)) < share
    found = exact_search(base, queries, 6, metric, mask=mask)
    assert np.array_equal(found.ids, brute_force(base, queries, 6, metric, mask))


@pytest.mark.parametrize("shift", [0, 100])
@pytest.mark.parametrize("metric", ["cosine", "l2", "ip"])
def test_rows_that_few_queries_may_have_are_screened_unrounded(metric, shift):
    rng = np.random.default_rng(4)
    base, queries = (rng.standard_normal((rows, 40), np.float32) + shift for rows in (3000, 200))
    mask = rng.integers(40, size=(200, 1)) == rng.integers(40, size=3000)
    found = exact_search(base, queries, 6, metric, mask=mask)
    assert np.array_equal(found.ids, brute_force(base, queries, 6, metric, mask))


@pytest.mark.parametrize("metric", ["l2", "l1"])
def test_a_selective_mask_costs_only_its_matches(metric, work):
    rng = np.random.default_rng(5)
    mask = rng.random((1000, 5000)) < 0.001
    exact_search(rng.normal(size=(5000, 9)), rng.normal(size=(1000, 9)), 2, metric, mask=mask)
    assert work == {"multiplied": 0, "measured": mask.sum()}


@pytest.mark.parametrize("metric", [*METRICS, "l1"])
def test_a_head_start_saves_work_and_changes_nothing(metric, work):
    vectors = np.round(np.random.default_rng(6).normal(size=(40_050, 12)) * 3) + 0.5  # with ties
    base, queries = vectors[50:], vectors[:50]
    plain = exact_search(base, queries, 20, metric)
    without, work["measured"] = work["measured"], 0
    started = search_within(base, queries, 20, Metric(metric), None, plain.distances[:, -1])
    assert np.array_equal(started.ids, plain.ids)
    assert np.array_equal(started.distances, plain.distances)
    assert work["measured"] < 0.7 * without


@pytest.mark.parametrize("metric", METRICS)
def test_a_wrong_guess_from_a_sample_loses_nothing(metric, work, monkeypatch):
    rng = np.random.default_rng(9)
    base, queries = rng.normal(size=(30_000, 70)), rng.normal(size=(40, 70))
    # The sample is every sixteenth row, so it takes these 30 for 480, and guesses far too near.
    base[: 30 * 16 : 16] = queries[3] * (3 if metric == "ip" else 1) + rng.normal(scale=0.01, size=(30, 70))
    found = exact_search(base, queries, 64, metric)
    assert np.array_equal(found.ids, brute_force(base, queries, 64, metric))
    guessing, work["measured"] = work["measured"], 0
    monkeypatch.setattr("asktwice.exact.oracle.GUESS_FROM_K", 65)
    assert np.array_equal(exact_search(base, queries, 64, metric).distances, found.distances)
    assert guessing != work["measured"]
    monkeypatch.undo()
    monkeypatch.setattr(Oracle, "_mend", lambda *_: None)
    assert not np.array_equal(exact_search(base, queries, 64, metric).ids[3], found.ids[3])


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_a_guess_among_tied_bit_vectors_loses_nothing(metric, form, monkeypatch):
    rng = np.random.default_rng(11)
    base, queries = rng.random((20_000, 24)) < 0.5, rng.random((40, 24)) < 0.5
    base[: 30 * 16 : 16] = queries[3]
    differing, either = (base != queries[:, None]).sum(axis=2), (base | queries[:, None]).sum(axis=2)
    wanted = np.argsort(differing / (either if metric == "jaccard" else 1), axis=1, kind="stable")[:, :64]
    assert np.array_equal(exact_search(form(base), queries, 64, metric).ids, wanted)
    monkeypatch.setattr(Oracle, "_mend", lambda *_: None)
    assert not np.array_equal(exact_search(form(base), queries, 64, metric).ids[3], wanted[3])


@pytest.mark.parametrize("layout", ["C", "F", "reversed", "broadcast"])
@pytest.mark.parametrize("tenants", [3, 40])
def test_queries_that_share_filters_keep_their_own_rows_however_the_mask_lies_in_memory(tenants, layout):
    rng = np.random.default_rng(10)
    base, queries = rng.normal(size=(9000, 20)), rng.normal(size=(150, 20))
    lines, each = np.arange(tenants)[:, None] == rng.integers(tenants, size=9000), rng.integers(tenants, size=150)
    mask = {
        "C": lines[each],
        "F": np.asfortranarray(lines[each]),
        "reversed": lines[each[::-1]][::-1],
        "broadcast": np.broadcast_to(lines[0], (150, 9000)),
    }[layout]
    assert np.array_equal(exact_search(base, queries, 5, mask=mask).ids, brute_force(base, queries, 5, "l2", mask))
    (oracle := Oracle(queries, 5, Metric.L2, lines=each)).add(Block(np.arange(9000), base), lines)
    assert np.array_equal(oracle.finish().nearest.ids, brute_force(base, queries, 5, "l2", lines[each]))


@pytest.mark.parametrize("k", [1, 7])
def test_copies_of_one_vector_cost_no_more_than_k_of_them(k, work):
    rng = np.random.default_rng(7)
    base, queries = rng.normal(size=(20_000, 64)), rng.normal(size=(40, 64))
    base[rng.random(20_000) < 0.3] = 0  # nearer than any other row
    # These look alike by their length and by any sum, but the last is the nearest to query 0.
    base[:100], queries[0] = 0, 0
    base[:100, 0], base[99, 1], queries[0, 0], queries[0, 1] = 1e9, 1e-9, 1e9, 1e-9
    assert np.array_equal(exact_search(base, queries, k).ids, brute_force(base, queries, k, "l2"))
    assert work["measured"] < 40 * 200


def test_copies_count_by_id_and_by_group_and_are_still_seen_when_returned():
    rng = np.random.default_rng(8)
    ids, groups = rng.permutation(3000), np.arange(3000) % 3
    oracle = Oracle(np.zeros((3, 2)), 4, Metric.L2, groups=np.arange(3), returned=ids[-3:, None])
    oracle.add(Block(ids, np.tile([3.0, 4.0], (3000, 1)), groups))
    truth = oracle.finish()
    assert truth.nearest.ids.tolist() == [sorted(ids[groups == group])[:4] for group in range(3)]
    assert truth.returned.distances.tolist() == [[5.0]] * 3
