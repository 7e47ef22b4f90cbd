"""Hypothesis strategies that spend most of their time in the corners."""

import re
from dataclasses import dataclass, field
from typing import Any

from hypothesis import strategies as st

__all__ = ["json_values", "regexes_with_matches"]

# Where float32, int32, float64 and int64 stop being exact.
_INTEGERS = [
    0,
    1,
    -1,
    *(sign * (2**bits + step) for bits in (24, 31, 53, 63) for step in (-1, 0, 1) for sign in (1, -1)),
]
_FLOATS = [0.0, -0.0, 1.0, 0.1, 0.1 + 0.2, 1e-7, 1e21, 5e-324, 1.7976931348623157e308]
_STRINGS = [
    *("", " ", "a", "A", "null", "true", "0", "1.0", "NaN", "a.b", "a/b", "$ref", "__proto__", "2000-01-01"),
    *('"', "'", "\\", "%", "\n", "\0", "\u2028", "\ufeff", "é", "e\u0301", "ß", "İ", "\U0001f600"),
]

# A pattern for one character, and characters that it matches.
_ATOMS = [
    *((re.escape(character), character) for character in "ab0 .*+?|()[]{}^$\\-\né\U0001f600"),
    *((".", "a \r\U0001f600"), (r"\d", "0٣"), (r"\w", "a_é"), (r"\s", " \n\xa0"), (r"\W", "-\n"), (r"\x41", "A")),
    *(("[a-c]", "ac"), ("[^a]", "b\n"), ("[]a]", "]a"), ("[a-]", "a-"), (r"[\b]", "\b"), ("(?i:k)", "kK\u212a")),
]
# A quantifier, with the fewest and the most repeats that we draw for it.
_QUANTIFIERS = [("?", 0, 1), ("*", 0, 2), ("+", 1, 2), ("*?", 0, 2), ("{2}", 2, 2), ("{0}", 0, 0), ("{,2}", 0, 2)]
_EMPTY = ["", "(?=)", "(?#note)", r"(?!\0)", r"(?<!\0)"]
_FORMS = ["atom", "group", "named group", "backreference", "repeat", "either", "lookahead", "empty"]
_DEEPEST = 2


def json_values(max_leaves: int = 12) -> st.SearchStrategy[Any]:
    """Anything that JSON can hold: empty containers, integers past 2⁵³, -0.0, awkward keys and text."""
    text = st.sampled_from(_STRINGS) | st.text(max_size=8)
    numbers = st.sampled_from(_INTEGERS) | st.integers() | st.sampled_from(_FLOATS)
    leaves = st.none() | st.booleans() | numbers | st.floats(allow_nan=False, allow_infinity=False) | text
    return st.recursive(
        leaves,
        lambda inner: st.lists(inner, max_size=4) | st.dictionaries(text, inner, max_size=4),
        max_leaves=max_leaves,
    )


def regexes_with_matches() -> st.SearchStrategy[tuple[str, str]]:
    """Pairs of a pattern and a string that `re.fullmatch` accepts.

    They use classes, quantifiers, alternatives, lookarounds, anchors, flags, and both kinds of backreference.
    """
    return _pairs().filter(lambda pair: re.fullmatch(*pair))


@st.composite
def _pairs(draw: st.DrawFn) -> tuple[str, str]:
    pattern, text = _Writer(draw).sequence(0)
    before, after = draw(st.sampled_from([("", "")] * 6 + [("^", "$"), (r"\A", r"\Z"), ("(?s)", ""), ("(?i)", "")]))
    return before + pattern + after, text


@dataclass
class _Writer:
    """Writes a pattern and its match side by side."""

    draw: st.DrawFn
    groups: int = 0
    references: list[tuple[str, str]] = field(default_factory=list)  # to the groups that are closed

    def sequence(self, depth: int) -> tuple[str, str]:
        parts = [self.part(depth)]
        while len(parts) < 4 - depth and self.draw(st.booleans()):
            parts.append(self.part(depth))
        pattern = ""
        for piece, _ in parts:
            # \1 and then 0 would read as \10.
            pattern += f"(?:{piece})" if piece[:1].isdigit() and pattern[-1:].isdigit() else piece
        return pattern, "".join(text for _, text in parts)

    def part(self, depth: int) -> tuple[str, str]:
        match self.draw(st.sampled_from(_FORMS)) if depth < _DEEPEST else "atom":
            case "group":
                return self.group(depth, named=False)
            case "named group":
                return self.group(depth, named=True)
            case "backreference":
                pattern, text = ("", "") if self.references else self.group(depth, self.draw(st.booleans()))
                reference, again = self.draw(st.sampled_from(self.references))
                return pattern + reference, text + again
            case "repeat":
                pattern, text = self.atom()
                quantifier, fewest, most = self.draw(st.sampled_from(_QUANTIFIERS))
                return pattern + quantifier, text * self.draw(st.integers(fewest, most))
            case "either":
                (pattern, text), (other, _) = self.sequence(depth + 1), self.atom()
                return f"(?:{pattern}|{other})" if self.draw(st.booleans()) else f"(?:{other}|{pattern})", text
            case "lookahead":
                pattern, text = self.atom()
                return f"(?={pattern}){pattern}", text
            case "empty":
                return self.draw(st.sampled_from(_EMPTY)), ""
        return self.atom()

    def atom(self) -> tuple[str, str]:
        pattern, characters = self.draw(st.sampled_from(_ATOMS))
        return pattern, self.draw(st.sampled_from(characters))

    def group(self, depth: int, named: bool) -> tuple[str, str]:
        number = self.groups = self.groups + 1
        pattern, text = self.sequence(depth + 1)
        self.references.append((f"(?P=g{number})" if named else f"\\{number}", text))
        return f"(?P<g{number}>{pattern})" if named else f"({pattern})", text
