import numpy as np
import pytest
from scipy.sparse import coo_array, csc_matrix, csr_array

import asktwice
from asktwice import InputError, exact_search

BASE = [[0, 0], [3, 4], [1, 0], [0, 1]]

FORMS = {
    "lists": lambda: BASE,
    "array": lambda: np.array(BASE, np.int8),
    "list of rows": lambda: list(np.array(BASE, np.float16)),
    "stream of rows": lambda: iter(BASE),
    "column of vectors": lambda: np.fromiter(map(np.array, BASE), object),
    "list of blocks": lambda: [BASE[:3], [], BASE[3:]],
    "stream of mixed blocks": lambda: iter([np.array(BASE[:1]), np.empty((0, 2)), csr_array(BASE[1:])]),
    "column-major sparse": lambda: csc_matrix(BASE),
    "sparse rows": lambda: list(csr_array(BASE)),
    "unsorted, repeated entries": lambda: csr_array(([4, 1, 2, 1, 1], [1, 0, 0, 0, 1], [0, 0, 3, 4, 5])),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_base_gives_ordinals_with_ties_by_id_and_padding(form):
    found = exact_search(FORMS[form](), [[0, 0]], 5)
    assert isinstance(found, asktwice.Neighbours)
    assert found.ids.tolist() == [[0, 2, 3, 1, -1]]
    assert found.distances.tolist() == [[0, 1, 1, 5, np.inf]]


@pytest.mark.parametrize("query", [[3, 4], (3, 4), np.array([3.0, 4.0]), coo_array(np.array([3, 4]))])
def test_one_vector_is_one_query(query):
    assert exact_search(BASE, query, 1).ids.tolist() == [[1]]


@pytest.mark.parametrize(
    ("metric", "distance"),
    [("l2", 2**0.5), ("cosine", 0.5), ("dot", -1), ("l1", 2), ("hamming", 2), ("jaccard", 2 / 3)],
)
def test_distances_follow_the_conventions(metric, distance):
    assert exact_search([[1, 1, 0]], [0, 1, 1], 1, metric).distances[0, 0] == pytest.approx(distance)


def test_uint8_is_packed_bits_only_under_a_bit_metric():
    base, query = np.array([[255]], np.uint8), np.array([0], np.uint8)
    assert exact_search(base, query, 1, "hamming").distances == 8
    assert exact_search(base, query, 1, "l1").distances == 255


def test_a_mask_spans_the_blocks():
    blocks, queries = [BASE[:1], BASE[1:]], [[0, 0], [3, 4]]
    assert exact_search(blocks, queries, 1, mask=[False, False, True, True]).ids.tolist() == [[2], [3]]
    each = [[False, True, False, False], [False] * 4]
    assert exact_search(blocks, queries, 1, mask=each).ids.tolist() == [[1], [-1]]


def test_no_rows_give_padding_and_no_queries_give_no_lists():
    assert exact_search([], [1, 2], 2).ids.tolist() == [[-1, -1]]
    assert exact_search(BASE, [], 2, "cosine").ids.shape == (0, 2)


def test_the_input_is_left_as_it_was():
    base = FORMS["unsorted, repeated entries"]()
    exact_search(base, base, 1)
    assert (base.data.tolist(), base.indices.tolist()) == ([4, 1, 2, 1, 1], [1, 0, 0, 0, 1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"base": [BASE, [[1, 1], [np.nan, 1]]]}, "Base row 5 holds NaN"),
        ({"base": csr_array([[0, 0], [0, 0], [0, -np.inf]])}, "Base row 2 holds -inf"),
        ({"queries": [[1, 1], [np.inf, 1]]}, "Query 1 holds inf"),
        ({"base": [BASE, [[1, 2, 3]]]}, "base row 4 has 3 dimensions but the queries have 2"),
        ({"base": [[1, 2], [1, 2], [1]]}, "Base row 2 has 1 dimensions but those before it have 2"),
        ({"base": [[1, 2], [1, None]]}, "Base row 1 holds a NoneType"),
        ({"base": [["a", "b"]]}, "Base row 0 holds text"),
        ({"base": [[1j, 2]]}, "Base row 0 holds complex128"),
        ({"base": [1, 2]}, r"shape \(2,\)"),
        ({"base": "base.npy"}, "holds text"),
        ({"base": None}, "Give a matrix"),
        ({"queries": None}, "Give a matrix"),
        ({"queries": np.ones((1, 1, 2))}, r"shape \(1, 1, 2\)"),
        ({"queries": [[1, 1], [0, 0]], "metric": "cosine"}, "Query 1 has length zero"),
        ({"metric": "hamming"}, "Base row 1 holds 3, but hamming compares bits"),
        ({"base": np.ones((1, 2), np.uint8), "metric": "hamming"}, "has 16 bits but the queries have 2"),
        ({"metric": "chebyshev"}, "Unknown metric 'chebyshev'"),
        ({"k": 0}, "k is 0"),
        ({"k": 2.5}, "k is 2.5"),
        ({"k": True}, "k is True"),
        ({"k": 2**62}, "do not fit in memory"),
        ({"mask": [True] * 3}, "covers 3 rows but the base has at least 4"),
        ({"mask": [True] * 5}, "covers 5 rows but the base has 4"),
        ({"mask": [0, 1, 2, 3]}, "mask is int64"),
        ({"mask": np.ones((2, 4), bool)}, r"shape \(2, 4\)"),
        ({"base": [[1e200, 0]]}, "query 0 to row 0 overflows"),
        ({"base": [[1, 1], [1e200, 0]], "metric": "cosine"}, "query 0 to row 1 overflows"),
        ({"base": [[1e200, -1e200]], "queries": [1e200, 1e200], "metric": "ip"}, "overflows"),
    ],
)
def test_bad_input_gets_one_line_naming_the_cause(change, message):
    with pytest.raises(InputError, match=message) as raised:
        exact_search(**{"base": BASE, "queries": [1, 1], "k": 1} | change)
    assert "\n" not in str(raised.value)


def test_a_far_row_whose_distance_overflows_does_not_spoil_the_near_ones():
    assert exact_search([[1e200, 0], [1, 1]], [0, 0], 1).ids.tolist() == [[1]]


def test_a_fault_is_found_in_any_tile_but_not_in_a_row_that_no_query_may_have():
    base, mask = np.ones((30_000, 3), np.float32), np.ones(30_000, bool)
    base[5], base[[20_000, 29_000], 1], mask[29_000] = 0, np.nan, False
    with pytest.raises(InputError, match="Base row 20000 holds NaN"):
        exact_search(base, np.ones((40, 3)), 2, "cosine", mask=mask)
    mask[20_000] = False
    assert exact_search(base, np.ones(3), 2, "cosine", mask=mask).ids.tolist() == [[0, 1]]
