"""The filter tree as a Milvus expression."""

import re
from typing import assert_never

from asktwice.filters import tree
from asktwice.filters.tree import Filter, Key, Scalar, Unsupported

_RESERVED = re.compile(
    r"and|or|not|in|is|like|null|true|false|exists|interval|iso|(json|array)_(contains\w*|length)|\w+_match", re.I
)
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"})


def translate(filter: Filter) -> str:
    return tree.fold(filter, combine, _translate_condition)


def _translate_condition(filter: tree.Condition) -> str:
    match filter:
        case tree.Compare(key, sign, value):
            return f"{field(key)} {'==' if sign == '=' else sign} {_literal(value)}"
        case tree.In(key, values) | tree.NotIn(key, values):
            if len({float if type(value) is int else type(value) for value in values}) > 1:
                raise Unsupported("Milvus's IN and NOT IN take values of one type")
            word = "in" if isinstance(filter, tree.In) else "not in"
            return f"{field(key)} {word} [{', '.join(map(_literal, values))}]"
        case tree.Has(key, value):
            return f"json_contains({field(key)}, {_literal(value)})"
        case tree.Contains(key, text):
            pattern = re.sub(r"[%_\\]", r"\\\g<0>", text)
            return f"{field(key)} like {_literal(f'%{pattern}%')}"
        case tree.IsNull(key):
            return f"{field(key)} is null"
        case tree.IsMissing(key):
            return f"not (exists {field(key)})"
        case tree.IsEmpty():
            raise Unsupported("Milvus has no one test for a missing value, a null and an empty list")
    assert_never(filter)


def combine(word: str, parts: list[str]) -> str:
    if word == "not":
        return f"not ({parts[0]})"
    if not parts:
        raise Unsupported("Milvus has no empty AND or OR")
    return f" {word} ".join(f"({part})" for part in parts)


def field(key: Key) -> str:
    """A name that is no identifier can only be a dynamic field."""
    plain = re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", key[0]) and not _RESERVED.fullmatch(key[0])
    head, inner = (key[0], key[1:]) if plain else ("$meta", key)
    return head + "".join(f"[{_literal(name)}]" for name in inner)


def _literal(value: Scalar) -> str:
    return f'"{value.translate(_ESCAPES)}"' if isinstance(value, str) else repr(value).lower()
