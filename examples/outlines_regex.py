"""Outlines' Regex against re. Run: uv run --with outlines==1.3.3 examples/outlines_regex.py

Outlines wraps a pattern in a group of its own, which renumbers the groups inside. The strategy knows nothing of that.
"""

import re

from outlines.types import Regex

import asktwice
from asktwice.testing.strategies import regexes_with_matches


def outlines_matches(pair):
    pattern, text = pair
    return Regex(pattern).matches(text)


def re_matches(pair):
    pattern, text = pair
    return re.fullmatch(pattern, text) is not None


print("Generated:", asktwice.compare(outlines_matches, re_matches, regexes_with_matches()))

named = regexes_with_matches().filter(lambda pair: "(?P=" in pair[0] and not re.search(r"\\\d|^\(\?[is]\)", pair[0]))
print("\nNamed backreferences alone:", asktwice.compare(outlines_matches, re_matches, named, max_examples=50))
