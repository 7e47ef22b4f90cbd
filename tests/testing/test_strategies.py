import json
import re

from asktwice import compare
from asktwice.testing.strategies import json_values, regexes_with_matches


def test_json_values_survive_json_and_expose_a_parser_that_reads_floats():
    def through(value, **options):
        return json.loads(json.dumps(value, allow_nan=False), **options)

    assert compare(through, lambda value: value, json_values(), max_examples=200)
    assert not compare(lambda value: through(value, parse_int=float), through, json_values(), shrink=False)


def test_each_string_matches_its_pattern_and_wrapping_it_in_a_group_is_caught():
    def matches(pair):
        return bool(re.fullmatch(*pair))

    assert compare(matches, lambda _: True, regexes_with_matches(), max_examples=200)
    wrapped = compare(lambda pair: matches((f"({pair[0]})", pair[1])), matches, regexes_with_matches())
    assert (r"(a)\1", "aa") in [divergence.input for divergence in wrapped.divergences]
