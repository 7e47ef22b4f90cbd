"""The oracle against the textbook formulas, bit for bit."""

import threading
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.sparse import csr_array
from threadpoolctl import threadpool_info, threadpool_limits

from asktwice.exact import Oracle, dense, exact_search, oracle, row_norms
from asktwice.model.errors import InputError
from asktwice.model.metric import Metric
from asktwice.model.vectors import NO_ROW, Block

NUMERIC = ["l2", "cosine", "ip", "l1"]
BITS = ["hamming", "jaccard"]


def total(terms):
    """The sum of each row, from left to right."""
    return np.cumsum(terms, axis=-1)[..., -1]


def naive_distances(base, queries, metric):
    base, table = base.astype(np.float64), []
    with np.errstate(all="ignore"):
        for query in queries.astype(np.float64):
            if metric == "l2":
                table.append(np.sqrt(total((base - query) ** 2)))
            elif metric in ("l1", "hamming"):
                table.append(total(abs(base - query)))
            elif metric == "ip":
                table.append(-total(base * query))
            elif metric == "cosine":
                lengths = np.sqrt(total(base**2)) * np.sqrt(total(query**2))
                table.append(np.where(lengths > 0, 1 - total(base * query) / lengths, np.nan))
            else:
                shared, either = total(base * query), total(np.maximum(base, query))
                table.append(np.where(shared > 0, 1 - shared / either, 1))
    return np.array(table)


def assert_exact(found, base, queries, k, metric, ids=None, allowed=True):
    ids = np.arange(len(base)) if ids is None else ids
    table = np.where(allowed, naive_distances(base, queries, metric), np.nan)
    assert found.ids.shape == found.distances.shape == (len(queries), k)
    for query, distances in enumerate(table):
        known = ~np.isnan(distances)
        best = sorted(zip(distances[known].tolist(), ids[known].tolist(), strict=True))[:k]
        best += [(np.inf, NO_ROW)] * (k - len(best))
        assert list(zip(found.distances[query].tolist(), found.ids[query].tolist(), strict=True)) == best


def scan(base, queries, k, metric, *, ids=None, cuts=(), mask=None, row_groups=None, **options):
    ids = np.arange(base.shape[0]) if ids is None else ids
    asked = Oracle(queries, k, Metric(metric), **options)
    for rows in np.split(np.arange(len(ids)), cuts):
        block = Block(ids[rows], base[rows], None if row_groups is None else row_groups[rows])
        asked.add(block, None if mask is None else mask[..., rows])
    return asked.finish()


def scattered_ids(rng, count):
    return rng.choice(2**63 - 1, count, replace=False)


@pytest.fixture
def always_screen(monkeypatch):
    """Small inputs would otherwise be measured directly, and never try the error bounds."""
    monkeypatch.setattr(oracle, "FEW_PAIRS", 0)


@pytest.fixture
def measured(monkeypatch):
    """The size of each batch of dense pairs that is measured in float64."""
    sizes, distances = [], dense.DenseTile.distances

    def counting(tile, queries, which, rows):
        sizes.append(len(rows))
        return distances(tile, queries, which, rows)

    monkeypatch.setattr(dense.DenseTile, "distances", counting)
    return sizes


SHAPES = {
    "gaussian": lambda rng, x: x,
    "duplicates": lambda rng, x: x[rng.integers(0, 4, len(x)) % len(x)],
    "ties": lambda rng, x: np.round(x),
    "offset": lambda rng, x: x + 1e6,
    "two far clusters": lambda rng, x: x + rng.choice([-1e6, 1e6], (len(x), 1)),
    "near ties": lambda rng, x: np.sign(x) * (1 + x * 10.0 ** rng.integers(-16, -5)),
    "mixed rows": lambda rng, x: x * 10.0 ** rng.integers(-25, 1, (len(x), 1)),
    "mixed columns": lambda rng, x: x * 10.0 ** rng.integers(-25, 1, x.shape[1]),
    "mostly zero": lambda rng, x: x * (rng.random(x.shape) < 0.15),
}
SCALES = [(np.float32, scale) for scale in (1, 1e-30, 1e30, 1e-20, 1e-43)] + [
    (np.float64, scale) for scale in (1, 1e-100, 1e100, 1e-135, 1e135, 1e145, 1e-160, 1e-320)
]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("metric", NUMERIC)
def test_it_equals_naive_float64_at_every_scale(metric, shape, always_screen):
    rng = np.random.default_rng(1)
    for dtype, scale in SCALES:
        dimensions, k = rng.choice([1, 2, 7, 48]), int(rng.choice([1, 3, 20]))
        vectors = (SHAPES[shape](rng, rng.normal(size=(206, dimensions))) * scale).astype(dtype)
        base, queries, ids = vectors[6:], vectors[:8], scattered_ids(rng, 200)
        for form in (np.asarray, csr_array):
            truth = scan(form(base), form(queries), k, metric, ids=ids, cuts=[70])
            assert_exact(truth.nearest, base, queries, k, metric, ids)


@pytest.mark.parametrize("metric", NUMERIC)
def test_it_equals_naive_float64_on_arbitrary_floats(metric, always_screen):
    @settings(max_examples=60)
    @given(st.data())
    def check(data):
        def matrix(least, most):
            values = data.draw(
                st.sampled_from([st.floats(-1e150, 1e150), st.floats(width=32, allow_nan=False, allow_infinity=False)])
            )
            shape = (data.draw(st.integers(least, most)), dimensions)
            return data.draw(arrays(np.float64, shape, elements=values))

        dimensions, k = data.draw(st.integers(1, 4)), data.draw(st.integers(1, 5))
        base, queries = matrix(0, 12), matrix(1, 3)
        form = data.draw(st.sampled_from([np.asarray, csr_array]))
        truth = scan(form(base), queries, k, metric, cuts=[data.draw(st.integers(0, 12))])
        assert_exact(truth.nearest, base, queries, k, metric)

    check()


@pytest.mark.parametrize("metric", NUMERIC)
def test_queries_may_be_of_another_scale_than_the_rows(metric, always_screen):
    rng = np.random.default_rng(2)
    for row_scale, query_scale in [(1e-30, 1e30), (1e30, 1e-30), (1, 1e7), (1e-170, 1e140), (1e140, 1e-170)]:
        base, queries = rng.normal(size=(150, 9)) * row_scale, rng.normal(size=(5, 9)) * query_scale
        assert_exact(scan(base, queries, 4, metric, cuts=[80]).nearest, base, queries, 4, metric)


@pytest.mark.parametrize("bits", [1, 13, 64, 200])
@pytest.mark.parametrize("metric", BITS)
def test_bits_read_the_same_packed_unpacked_and_sparse(metric, bits):
    rng = np.random.default_rng(3)
    base, queries, ids = rng.random((400, bits)) < 0.2, rng.random((9, bits)) < 0.2, scattered_ids(rng, 400)
    base[0] = queries[0] = False
    forms = [np.asarray, csr_array, lambda x: np.packbits(x, axis=1), lambda x: x.astype(np.float32)]
    for row_form in forms:
        for query_form in forms:
            truth = scan(row_form(base), query_form(queries), 7, metric, ids=ids, cuts=[10, 200])
            assert_exact(truth.nearest, base, queries, 7, metric, ids)


def test_the_reference_is_right_where_the_float32_expansion_is_wrong():
    rng = np.random.default_rng(4)
    base, queries = ((rng.normal(size=(count, 128)) + 100).astype(np.float32) for count in (3000, 50))
    true = np.argsort(naive_distances(base, queries, "l2"), axis=1)[:, :10]
    expanded = np.argsort((base**2).sum(axis=1) - 2 * queries @ base.T, axis=1)[:, :10]
    assert np.mean([np.isin(got, wanted) for got, wanted in zip(expanded, true, strict=True)]) < 0.995
    assert np.array_equal(exact_search(base, queries, 10).ids, true)


@pytest.mark.parametrize("shape", ["gaussian", "offset", "two far clusters"])
@pytest.mark.parametrize("metric", ["l2", "ip", "l1"])
@pytest.mark.parametrize("scale", [1, 1e-30, 1e30])
def test_offsets_and_scales_do_not_defeat_the_screen(metric, shape, scale, measured):
    rng = np.random.default_rng(5)
    vectors = SHAPES[shape](rng, rng.normal(size=(4020, 32))) * scale
    exact_search(vectors[20:], vectors[:20], 5, metric)
    assert 20 * 5 <= sum(measured) < 0.06 * 20 * 4000


@pytest.mark.parametrize("metric", NUMERIC + BITS)
def test_blocks_order_and_threads_change_no_bit(metric):
    rng = np.random.default_rng(6)
    vectors = rng.normal(size=(5600, 12)).astype(np.float32)
    vectors[::3] = vectors[0]
    vectors = vectors > 0 if metric in BITS else vectors
    base, queries, ids = vectors[600:], vectors[:600], scattered_ids(rng, 5000)
    whole = scan(base, queries, 6, metric, ids=ids).nearest
    order = rng.permutation(5000)
    with threadpool_limits(1):
        pieces = scan(base[order], queries, 6, metric, ids=ids[order], cuts=[0, 1, 1, 40, 3000]).nearest
    for field in ("ids", "distances", "norms"):
        assert getattr(whole, field).tobytes() == getattr(pieces, field).tobytes()
    last = type(whole)(whole.ids[-9:], whole.distances[-9:], whole.norms[-9:])
    assert_exact(last, base, queries[-9:], 6, metric, ids)


@pytest.mark.parametrize("dtype", ["f2", ">f4", ">f8", "i1", "u1", ">i4", "?"])
def test_any_dtype_and_memory_layout_reads_the_same(dtype, tmp_path):
    rng = np.random.default_rng(7)
    values, queries = rng.integers(0, 250, (300, 10)).astype(dtype), rng.normal(size=(6, 5)) * 100
    np.save(tmp_path / "base.npy", np.asfortranarray(values))
    base, ids = np.load(tmp_path / "base.npy", mmap_mode="r")[::-1, ::2], np.arange(300, dtype=">i8")
    ids.flags.writeable = queries.flags.writeable = False
    asked = Oracle(queries, 4, Metric.L2)
    asked.add(Block(ids, base), np.broadcast_to(True, (6, 300)))
    assert_exact(asked.finish().nearest, base, queries, 4, "l2")


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("group_count", [1, 2, 150])
@pytest.mark.parametrize("metric", ["cosine", "l1", "jaccard"])
def test_masks_and_groups_govern_neighbours_and_returned_rows_alike(metric, group_count, form):
    rng = np.random.default_rng(8)
    vectors = rng.normal(size=(760, 8)) * (rng.random((760, 1)) < 0.9)
    vectors = vectors > 0 if metric in BITS else vectors
    base, queries, ids = vectors[60:], vectors[:60], scattered_ids(rng, 700)
    groups, row_groups = rng.integers(0, group_count, 60), rng.integers(-1, group_count, 700)
    picks = rng.integers(0, 700, (60, 300))
    returned = np.column_stack([ids[picks], np.full(60, 12345), np.full(60, NO_ROW)])
    for mask in (np.ones(700, bool), rng.random(700) < 0.5, rng.random((60, 700)) < 0.3):
        options = {"mask": mask, "groups": groups, "row_groups": row_groups, "returned": returned}
        truth = scan(form(base), form(queries), 5, metric, ids=ids, cuts=[300], **options)
        allowed = mask & (groups[:, None] == row_groups)
        assert truth.rows == 700
        assert_exact(truth.nearest, base, queries, 5, metric, ids, allowed)
        table = np.where(allowed, naive_distances(base, queries, metric), np.nan)
        wanted = np.take_along_axis(table, picks, axis=1)
        norms = np.where(np.isnan(wanted), np.nan, np.sqrt(total(1.0 * base * base))[picks])
        np.testing.assert_array_equal(truth.returned.ids, returned)
        np.testing.assert_array_equal(truth.returned.distances[:, :-2], wanted)
        np.testing.assert_array_equal(truth.returned.distances[:, -2:], [[np.nan, np.inf]] * 60)
        np.testing.assert_array_equal(truth.returned.norms[:, :-2], norms)


def test_many_groups_cost_only_their_own_pairs(measured):
    rng = np.random.default_rng(9)
    base, queries = rng.normal(size=(6000, 4)), rng.normal(size=(2000, 4))
    scan(base, queries, 2, "l2", groups=np.arange(2000), row_groups=np.arange(6000) % 2000)
    assert sum(measured) == 6000
    assert len(measured) < 20


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_vectors_without_a_distance_have_and_are_no_neighbours(form):
    base = form(np.array([[0, 0], [np.nan, 1], [np.inf, 1], [3, 4]]))
    truth = scan(base, form(np.array([[0, 0], [np.nan, 0], [6, 8]])), 2, "cosine")
    assert truth.nearest.ids.tolist() == [[NO_ROW, NO_ROW], [NO_ROW, NO_ROW], [3, NO_ROW]]
    assert truth.nearest.norms[2, 0] == 5
    assert truth.returned.ids.shape == (3, 0)


@pytest.mark.parametrize("k", [1, 7, 64, 199, 200, 201, 10**15])
def test_lists_grow_with_the_rows_and_lose_none_on_the_way(k):
    rng = np.random.default_rng(k)
    base, queries = rng.integers(0, 4, (200, 3)).astype(float), rng.normal(size=(5, 3))  # with many ties
    asked = Oracle(queries, k, Metric.L2)
    for ids in np.split(rng.permutation(200), [1, 2, 3, 7, 8, 60, 61, 150]):
        asked.add(Block(ids, base[ids]))
    nearest = asked.finish(padded=False).nearest
    assert min(k, 201) <= nearest.ids.shape[1] <= min(k, 251)
    assert_exact(nearest, base, queries, nearest.ids.shape[1], "l2")


def test_no_rows_and_no_queries_give_empty_answers():
    assert Oracle(np.ones((2, 3)), 2, Metric.L2).finish().nearest.ids.tolist() == [[NO_ROW] * 2] * 2
    truth = scan(np.ones((5, 3)), np.ones((0, 3)), 2, "l2")
    assert (truth.nearest.ids.shape, truth.rows) == ((0, 2), 5)


def test_a_block_of_another_dimension_is_refused():
    with pytest.raises(InputError, match="id 0 has 4 dimensions but the queries have 3"):
        scan(np.ones((5, 4)), np.ones((1, 3)), 2, "l2")


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("metric", NUMERIC)
def test_a_billion_sparse_dimensions_take_no_memory(metric):
    rng = np.random.default_rng(10)
    narrow = rng.normal(size=(310, 40)) * (rng.random((310, 40)) < 0.3)
    narrow[:, 0] = 1
    packed = csr_array(narrow)
    wide = csr_array((packed.data, packed.indices * 25_000_000, packed.indptr), shape=(310, 10**9))
    assert_exact(exact_search(wide[10:], wide[:10], 5, metric), narrow[10:], narrow[:10], 5, metric)
    assert peak_bytes(lambda: exact_search(wide[10:], wide[:10], 5, metric)) < 2**21
    assert np.array_equal(row_norms(wide), np.sqrt(total(narrow**2)))
    assert np.array_equal(row_norms(narrow), row_norms(wide))


@pytest.mark.parametrize("tied", [False, True])
def test_memory_does_not_grow_with_the_rows(tied):
    rng = np.random.default_rng(11)
    base = np.ones((1_400_000, 8), np.float32) if tied else rng.random((1_400_000, 8), np.float32)
    ids = np.arange(len(base))

    def peak(rows):
        return peak_bytes(lambda: Oracle(base[:4], 10, Metric.L2).add(Block(ids[:rows], base[:rows])))

    with threadpool_limits(1):
        peak(3000)  # compiles
        assert peak(1_400_000) < 1.1 * peak(280_000) < base.nbytes / 4


def test_oracles_on_several_threads_agree_and_leave_blas_as_it_was():
    base = np.random.default_rng(12).normal(size=(9000, 8))
    wanted, found = exact_search(base, base[:50], 3).ids, []
    before, running = threadpool_info(), threading.active_count()
    callers = [threading.Thread(target=lambda: found.append(exact_search(base, base[:50], 3).ids)) for _ in range(4)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert np.array_equal(found, [wanted] * 4)
    assert (threadpool_info(), threading.active_count()) == (before, running)
