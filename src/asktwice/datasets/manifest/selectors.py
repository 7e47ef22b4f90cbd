"""`dataset[:selector]`, and the profiles that a selector picks."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from fnmatch import fnmatchcase
from typing import Any

import re2

from asktwice.datasets.manifest.counts import read_count
from asktwice.datasets.manifest.parse import DEFAULT, Entry, Manifest
from asktwice.datasets.remote.locations import SCHEME
from asktwice.model.errors import InputError

Test = Callable[[Any], bool]
_ORDERS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_JUNCTIONS: dict[str, Callable[[list[bool]], bool]] = {"and": all, "or": any, "not": lambda held: not all(held)}
_STRUCTURAL = ("base_count", "maxk", "partition", "inherits")
_NUMBER = re.compile(r"[-+]?((\.[0-9]+|[0-9]+\.?[0-9]*)(e[-+]?[0-9]+)?|inf|infinity|nan)", re.IGNORECASE)
_DEEPEST = 100


@dataclass(frozen=True)
class Spec:
    head: str
    selector: str | None = None
    test: Test | None = None

    def select(self, manifest: Manifest) -> list[str]:
        """Names in size order. No selector means default."""
        entries = manifest.profiles
        names = [name for name, entry in entries.items() if (self.test(entry) if self.test else name == DEFAULT)]
        if not names:
            cause = f"no profile that matches {self.selector!r}" if self.test else "no default profile"
            offer = "; ".join(map(_summary, entries.values())) or "none, as it lists no profiles"
            raise InputError(f"{manifest.name} has {cause}. Select from: {offer}.")
        return names

    def select_one(self, manifest: Manifest) -> str:
        if len(names := self.select(manifest)) > 1:
            raise InputError(
                f"{self.selector!r} matches {len(names)} profiles of {manifest.name} ({', '.join(names)}), "
                "and this needs one. Narrow the selector, or name one."
            )
        return names[0]


def split_spec(text: str) -> tuple[str, str]:
    """The selector starts at the first colon past a URL's authority or a drive letter."""
    shape = re.match(rf"{SCHEME.pattern}[^/]*|(?i:file):/|[A-Za-z]:[/\\]", text)
    colon = text.find(":", shape.end() if shape else 0)
    return (text, "") if colon < 0 else (text[:colon], text[colon + 1 :])


def parse_spec(text: str) -> Spec:
    head, selector = split_spec(text := text.strip())
    if not head:
        raise InputError(f"{text!r} names no dataset. Write DATASET or DATASET:SELECTOR.")
    return Spec(head, selector.strip(), _Parser(text, len(head) + 1).whole()) if selector.strip() else Spec(head)


def _summary(entry: Entry) -> str:
    facts = {key: getattr(entry, key) for key in _STRUCTURAL if getattr(entry, key)} | entry.attributes
    return f"{entry.name} ({', '.join(f'{key}={value}' for key, value in facts.items())})" if facts else entry.name


class _Parser:
    def __init__(self, spec: str, start: int) -> None:
        self._spec, self._at = spec, start

    def whole(self) -> Test:
        test = self._junction("and", 0)
        if self._at < len(self._spec):
            raise self._fault(f"unexpected {self._spec[self._at]!r}")
        return test

    def _take(self, pattern: str) -> str:
        match = re.compile(rf"\s*({pattern})?").match(self._spec, self._at)
        assert match
        self._at = match.end()
        return match[1] or ""

    def _fault(self, cause: str, at: int | None = None) -> InputError:
        if "@" in self._spec:  # the cause would quote a part of what may be a password
            return InputError(f"{self._spec} is no file, and no dataset with a selector. Check the path.")
        return InputError(
            f"Selector error at position {self._at if at is None else at} of {self._spec!r}: {cause}. "
            "Write a profile's name, or conditions such as size=10m,selectivity<0.01."
        )

    def _junction(self, kind: str, depth: int) -> Test:
        if depth > _DEEPEST:
            raise self._fault("it nests too deeply")
        terms = [self._term(depth)]
        while self._take(","):
            terms.append(self._term(depth))
        return lambda entry: _JUNCTIONS[kind]([term(entry) for term in terms])

    def _term(self, depth: int) -> Test:
        if not (word := self._take(r"[A-Za-z0-9_.-]+").lower()):
            raise self._fault("expected a profile name or KEY=VALUE")
        if word in _JUNCTIONS and self._take(r"\("):
            test = self._junction(word, depth + 1)
            if not self._take(r"\)"):
                raise self._fault(f"expected ')' to close {word}(")
            return test
        if not (sign := self._take("!=|<=|>=|=|<|>")):
            if self._spec[self._at : self._at + 1] not in ("", ",", ")"):
                raise self._fault(f"expected an operator after {word!r} (= != < <= > >=)")
            return lambda entry: bool(entry.name.lower() == word)
        holds = self._value(sign)
        return lambda entry: any(holds(value) != (sign == "!=") for value in _look_up(entry, word))

    def _value(self, sign: str) -> Test:
        if quote := self._take("['\"]"):
            if (end := self._spec.find(quote, self._at)) < 0:
                raise self._fault("the quoted value is not closed")
            literal, self._at = self._spec[self._at : end].lower(), end + 1
            return _on_text(lambda text: sign not in _ORDERS and text.lower() == literal)
        start = self._at
        raw = self._bare()
        if not raw or raw[0] in "=<>!":
            raise self._fault("expected a value; quote one that starts with = < > or !", start)
        number = _number(raw)
        if number is not None:
            compare = _ORDERS.get(sign, operator.eq)
            return lambda value: (found := _number(value)) is not None and bool(compare(found, number))
        if sign in _ORDERS:
            raise self._fault(f"{raw!r} is not a number, and {sign} compares numbers", start)
        if raw.startswith("^") or raw.endswith("$"):
            return _on_text(self._regex(raw, start))
        if set(raw) & set("*?["):
            return _on_text(lambda text: fnmatchcase(text.lower(), raw.lower().replace("[^", "[!")))
        low, high = map(_number, raw.partition("..")[::2])
        if low is not None and high is not None:
            return lambda value: (found := _number(value)) is not None and low <= found < high
        return _on_text(lambda text: text.lower() == raw.lower())

    def _bare(self) -> str:
        """Up to the next comma or closing parenthesis, other than within a regular expression's groups."""
        start, depth = self._at, 0
        regex = self._spec.startswith("^", start)
        for token in re.findall(r"\\[()]|." if regex else ".", self._spec[start:], re.DOTALL):
            if token in ",)" and not depth:
                break
            depth += (token == "(") - (token == ")") if regex else 0
            self._at += len(token)
        return self._spec[start : self._at].strip()

    def _regex(self, raw: str, start: int) -> Callable[[str], bool]:
        options = re2.Options()
        options.case_sensitive = options.log_errors = False
        try:
            pattern = re2.compile(raw, options)
        except (re2.error, UnicodeError):
            cause = f"{raw!r} is not an RE2 expression, which has no lookaround and no backreferences"
            raise self._fault(cause, start) from None
        return lambda text: pattern.search(text) is not None


def _look_up(entry: Entry, key: str) -> list[Any]:
    """The values to try. An absent key, and a map as a whole, have none."""
    if key == "profile" or key in _STRUCTURAL:
        fact = entry.name if key == "profile" else getattr(entry, key)
        return [] if fact is None else [fact]
    value: Any = entry.attributes
    for name in key.split("."):
        found = [item for own, item in value.items() if own.lower() == name] if isinstance(value, dict) else []
        if not found:
            return []
        value = found[0]
    return value if isinstance(value, list) else [] if isinstance(value, dict) else [value]


def _number(value: Any) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    if _NUMBER.fullmatch(text := str(value).strip()):
        return float(text)
    return None if (count := read_count(text)) is None else float(count)


def _on_text(holds: Callable[[str], bool]) -> Test:
    return lambda value: isinstance(value, str | int | float) and holds(_canonical_text(value))


def _canonical_text(value: str | float) -> str:
    """A number as the reference would write it in YAML."""
    if isinstance(value, float):
        return f"{Decimal(repr(value)):f}" if 1e-5 <= abs(value) < 1e16 else re.sub(r"e\+?(-?)0*", r"e\1", repr(value))
    return str(value).lower() if isinstance(value, bool) else str(value)
