"""The keys of `per`, and a group: one value for each key, as one text."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from asktwice.model.errors import ArgumentError

_QUOTED = r'"(?:[^"]|"")*"'
_WORD = r"[^\W\d]\w*"
_LITERAL = r"'(?:[^']|'')*'"
_PIECE = re.compile(rf"(?<!\w){_LITERAL}|{_QUOTED}|.", re.DOTALL)
_ALIASED = re.compile(rf"(.+?)\s+AS\s+({_WORD}|{_QUOTED})", re.IGNORECASE | re.DOTALL)
_STEP = re.compile(rf"(?:^|\.)({_QUOTED}(?=\.|$)|[^.]*)")
_OF_SQL = re.compile(r"->|#>|::|\|\||[(\[]|\s'|\s[-+*/%<>=]\s")
# A JSON key or a column is captured. Types, other literals and functions are passed over.
_NAMED = re.compile(
    rf"(?:->>?|\[)\s*'([^']+)'|#>>?\s*'[^']*?([^',{{}}\s]+)\s*\}}'|(?:::|\bAS\s)\s*[\w.]+|{_LITERAL}"
    rf"|\b{_WORD}\s*\(|({_QUOTED}|\b{_WORD})",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class GroupKey:
    text: str  # a column, a dotted path or an expression
    alias: str | None = None

    @property
    def path(self) -> tuple[str, ...]:
        return tuple(map(_unquoted, _STEP.findall(self.text)))

    @property
    def is_like_sql(self) -> bool:
        """A column may yet bear such a name, as `price (EUR)` does."""
        return bool(_OF_SQL.search(re.sub(_QUOTED, "", self.text)))

    @property
    def name(self) -> str:
        """What the queries' column, or a search's parameter, is called."""
        names = [name for found in _NAMED.findall(self.text) for name in found if name] if self.is_like_sql else []
        return self.alias or (_unquoted(names[-1]) if names else self.path[-1])

    def among(self, columns: Iterable[str]) -> str | None:
        by_spelling = {_plain(column): column for column in reversed(list(columns))}
        spellings = [self.alias] if self.alias else [_unquoted(self.text), self.path[-1], self.name]
        return next((by_spelling[_plain(name)] for name in spellings if _plain(name) in by_spelling), None)

    def require_a_field(self) -> None:
        """For a store with no SQL, once no row has turned out to have the key."""
        if self.is_like_sql:
            raise ArgumentError(
                "per",
                f"{self.text} is an expression, which only Postgres can work out. "
                "Name a field, with dots for a nested one: metadata.tenant.",
            )


def split_keys(per: str) -> list[str]:
    """At the commas that are outside quotes and brackets."""
    parts, depth = [""], 0
    for piece in _PIECE.findall(per):
        depth += (piece in ("(", "[")) - (piece in (")", "]"))
        if piece == "," and not depth:
            parts.append("")
        else:
            parts[-1] += piece
    if not all(part.strip() for part in parts):
        raise ArgumentError("per", "a key is empty. Write it like `per='tenant_id,lang'`.")
    return [part.strip() for part in parts]


def keys_of(per: str | None) -> list[GroupKey]:
    keys = [
        GroupKey(aliased[1], _unquoted(aliased[2])) if (aliased := _ALIASED.fullmatch(part)) else GroupKey(part)
        for part in (split_keys(per) if per else ())
    ]
    names = [_plain(key.name) for key in keys]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ArgumentError("per", f"two keys are called {twice}. Write AS and another name after one of them.")
    return keys


def group_of(values: Sequence[str | None]) -> str | None:
    """None if any value is. One key's group is its value, and that of several is a JSON list."""
    if not values or None in values:
        return None
    return values[0] if len(values) == 1 else json.dumps(list(values), ensure_ascii=False)


def values_of(group: str, keys: int) -> list[str]:
    return [group] if keys == 1 else list(json.loads(group))


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if re.fullmatch(_QUOTED, name) else name


def _plain(name: str) -> str:
    return name.lower().replace(" ", "_").replace("-", "_")


def name_group(group: str, per: str | None) -> str:
    """For a report. Without `per`, it is the values that a logged search filtered by."""
    if per is None:
        return f"filter value {group}"
    keys = split_keys(per)
    return " and ".join(f"{key} = {value}" for key, value in zip(keys, values_of(group, len(keys)), strict=True))
