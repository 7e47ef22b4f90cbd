import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asktwice.filters import fields, from_json, matches, parse, to_json, to_text, tree
from asktwice.filters.masks import Masks
from asktwice.model.errors import InputError

keys = st.lists(st.text(max_size=4) | st.sampled_from(["a", "not", "in"]), min_size=1, max_size=2).map(tuple)
scalars = st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=4)
filters = st.recursive(
    st.builds(tree.Compare, keys, st.sampled_from(tree.OPERATORS), scalars)
    | st.builds(tree.In, keys, st.lists(scalars, max_size=3).map(tuple))
    | st.builds(tree.NotIn, keys, st.lists(scalars, max_size=3).map(tuple))
    | st.builds(tree.Has, keys, scalars)
    | st.builds(tree.Contains, keys, st.text(max_size=4))
    | st.one_of(st.builds(kind, keys) for kind in (tree.IsNull, tree.IsMissing, tree.IsEmpty))
    | st.sampled_from([tree.And(()), tree.Or(())]),
    lambda inner: (
        st.builds(tree.Not, inner)
        | st.one_of(st.builds(kind, st.lists(inner, min_size=2, max_size=3).map(tuple)) for kind in (tree.And, tree.Or))
    ),
    max_leaves=6,
)


@given(filters)
def test_text_and_json_read_back_as_the_same_tree(filter):
    # repr, since 1 == 1.0 == True
    assert repr(parse(to_text(filter))) == repr(filter)
    assert repr(from_json(json.loads(json.dumps(to_json(filter))))) == repr(filter)


VALUES = {
    "null": None,
    "[]": [],
    "0": 0,
    "1": 1,
    "1.0": 1.0,
    "true": True,
    "blank": "",
    "fox": "a fox",
    "[1]": [1],
    "[1,5]": [1, 5],
    "object": {"b": 1},
    "objects": [{"b": 1}],
}
PAYLOADS = {"absent": {}} | {name: {"a": value} for name, value in VALUES.items()}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a = 1", "1 1.0 [1] [1,5]"),
        ("a == TRUE", "true"),
        ("a <> 1", "0 true blank fox [1,5] object objects"),
        ("a > 0.5", "1 1.0 [1] [1,5]"),
        ("a < 'a'", "blank"),
        ("a between 2 and 4", "[1,5]"),
        ("a IN (0, 'a fox')", "0 fox"),
        ("a IN ()", ""),
        ("a NOT IN [0, 1, true, '']", "fox [1,5] object objects"),
        ("a HAS 1", "[1] [1,5]"),
        ("a CONTAINS 'fo'", "fox"),
        ("a CONTAINS 'Fo'", ""),
        ("a IS NULL", "null"),
        ("a IS MISSING", "absent"),
        ("a IS EMPTY", "absent null []"),
        ("a.b = 1", "object"),
        ("a = 0 OR a = 1 AND a = 5", "0 [1,5]"),
        ("NOT a = 1 AND a >= 0", "0"),
        ("FALSE", ""),
    ],
)
def test_the_reference_matches_what_the_manual_says_and_not_gives_the_rest(text, expected):
    def matching(text):
        return [name for name, payload in PAYLOADS.items() if matches(parse(text), payload)]

    assert matching(text) == expected.split()
    assert matching(f"NOT ({text})") == [name for name in PAYLOADS if name not in expected.split()]


def test_big_integers_are_compared_exactly():
    assert not matches(parse(f"a = {2**53 + 1}"), {"a": float(2**53)})
    assert matches(parse(f"a > {2**53}"), {"a": 2**53 + 1})


def test_fields_are_listed_once_in_order():
    assert fields(parse('b = 1 OR NOT ("x.y".z IS NULL AND b = 2)')) == (("b",), ("x.y", "z"))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "expected a key"),
        ("meta['source'] = 'wiki'", "A dot leads into"),
        ("a = NULL", "IS NULL"),
        ('a = "x"', "single quotes"),
        ("a = 'it''s", "Close the quote"),
        ("a = 1; DROP TABLE t", "character 6"),
        ("a LIKE 'x%'", "CONTAINS"),
        ("a = 1e999", "a float can hold"),
        ("(a = 1", "expected \\)"),
        ("(" * 5000, "nesting"),
    ],
)
def test_a_bad_filter_is_told_where_and_why(text, said):
    with pytest.raises(InputError, match=said):
        parse(text)


@pytest.mark.parametrize("document", [None, {}, {"key": "a", "=": None}, {"key": [], "=": 1}, {"and": 1}])
def test_json_that_is_no_filter_is_refused(document):
    with pytest.raises(InputError, match="not a filter"):
        from_json(document)


AWKWARD = [
    True,
    False,
    0,
    1,
    1.0,
    -0.0,
    0.5,
    2**53 + 1,
    2.0**53,
    10**400,
    float("inf"),
    float("nan"),
    "",
    "1",
    "a",
    "ab",
]


@given(st.data())
def test_masks_equal_the_reference_evaluator_whatever_a_column_holds(data):
    keys, scalars = st.sampled_from([("a",), ("b",), ("a", "b")]), st.sampled_from(AWKWARD)
    listed = st.lists(scalars, max_size=3)
    compare = st.builds(tree.Compare, keys, st.sampled_from(tree.OPERATORS), scalars)
    condition = compare | st.one_of(
        *(st.builds(kind, keys, listed.map(tuple)) for kind in (tree.In, tree.NotIn)),
        *(st.builds(kind, keys) for kind in (tree.IsNull, tree.IsMissing, tree.IsEmpty)),
        st.builds(tree.Has, keys, scalars),
        st.builds(tree.Contains, keys, st.just("a")),
    )
    parts = st.lists(condition, max_size=2).map(tuple)
    joined = condition | st.builds(tree.Not, condition) | st.builds(tree.And, parts) | st.builds(tree.Or, parts)
    asked = data.draw(st.lists(data.draw(st.sampled_from([compare, joined])), min_size=4, max_size=12))
    others = data.draw(st.sampled_from([[], [[], [1, "a"], [None, True], {"b": 1}, {"b": "a"}]]))
    cells = [None, *others, *data.draw(st.sampled_from([AWKWARD, AWKWARD[:2], AWKWARD[2:11], AWKWARD[12:]]))]
    payloads = [None, {}, *({"a": a, "b": b} for a, b in zip(cells, data.draw(st.permutations(cells)), strict=True))]
    masks = Masks(asked)
    assert masks.over(payloads)[masks.of_query].tolist() == [[matches(one, row) for row in payloads] for one in asked]


@pytest.mark.parametrize("distinct", [255, 256, 257, 66_000])
def test_masks_hold_at_both_ends_of_a_column_of_any_size(distinct):
    asked = [tree.Compare(("a",), sign, edge) for sign in ("<", ">=", "=") for edge in (-1, 0, distinct - 1, distinct)]
    kept = Masks(asked).over([{"a": value} for value in range(distinct)]).sum(axis=1)
    assert kept.tolist() == [0, 0, distinct - 1, distinct, distinct, distinct, 1, 0, 0, 1, 1, 0]
