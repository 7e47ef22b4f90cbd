"""What `where`, `per` and the queries' own filters make of the rows of a set of files.

A file has no schema to fault a filter by, and values of two kinds compare as false in silence, so both are checked.
"""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from asktwice import filters
from asktwice.files.chunk import Chunk, excerpt
from asktwice.files.columns import as_list
from asktwice.files.shards import Shard
from asktwice.filters import tree
from asktwice.filters.evaluate import MISSING, look_up
from asktwice.filters.masks import Mask, Masks
from asktwice.model.cells import as_value, comparable, first_text
from asktwice.model.errors import InputError
from asktwice.model.groups import keys_of

_KINDS = {str: "text", bool: "a truth value", int: "a number", float: "a number"}
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_ON_ABSENCE = (tree.IsMissing, tree.IsEmpty)


def cells_at(chunk: Chunk, key: tree.Key, as_values: bool = False) -> list[Any]:
    """A column, or a field within one, with MISSING where a row lacks it. CSV holds an object as JSON."""
    cells = as_list(chunk.columns.get(key[0], [MISSING] * chunk.rows))
    if chunk.untyped and key[0] in chunk.columns and (as_values or key[1:]):
        cells = list(map(as_value, cells))
    return [look_up(key[1:], cell) for cell in cells] if key[1:] else cells


class _Compared:
    """What the filters compare one key with."""

    def __init__(self) -> None:
        self.literals: dict[tree.Scalar, str] = {}  # each with the first filter that has it
        self.kinds: dict[frozenset[str], str] = {}  # of one filter's literals, likewise
        self.of_a_list = ""  # the first filter that asks it for HAS

    def as_psql_means(self, values: list[Any]) -> list[Any]:
        """Its t and f, its empty array, and its arrays of numbers, whose items it does not tell from text."""
        wanted = set().union(*self.kinds)

        def read(value: Any) -> Any:
            if isinstance(value, list) and wanted and _KINDS[str] not in wanted:
                return [read(as_value(item) if isinstance(item, str) else item) for item in value]
            if wanted == {_KINDS[bool]} and value in ("t", "f"):
                return value == "t"
            return [] if value == {} else value

        return list(map(read, values))

    def add(self, asker: str, literals: Sequence[tree.Scalar]) -> None:
        for literal in literals:
            self.literals.setdefault(literal, asker)
        if literals:
            self.kinds.setdefault(frozenset(_KINDS[type(literal)] for literal in literals), asker)


class Fields:
    def __init__(
        self, rows: Shard, where: str | None, per: str | None, own: Iterable[tuple[str, filters.Filter]] = ()
    ) -> None:
        """`own` are queries' names with their filters. They are judged elsewhere, `on_payloads`."""
        parsed = None if where is None else filters.parse(where)
        asked = [(f"the filter of {query}", filter) for query, filter in own]
        asked += [("`where=`", parsed)] if parsed else []
        self._per = {key.path: key for key in keys_of(per)}
        self._compared: dict[tree.Key, _Compared] = {}
        needed: dict[tree.Key, str] = {}
        for asker, filter in asked:
            conditions = list(tree.conditions(filter))
            for key in tree.fields(filter):
                literals = [literal for one in conditions if one.key == key for literal in _literals(one)]
                self._compared.setdefault(key, _Compared()).add(asker, literals)
            for one in conditions:
                if isinstance(one, tree.Has):
                    self._compared[one.key].of_a_list = asker
                needed.setdefault(one.key[:1] if isinstance(one, _ON_ABSENCE) else one.key, asker)
        needed |= dict.fromkeys(self._per, "`per=`")
        self.columns = [key[0] for key in needed]  # all that are read of a chunk
        self._text = {key for key, asker in needed.items() if self._is_text(rows, key, asker)}
        self._where = Masks([on_payloads(parsed)]) if parsed else None

    def _is_text(self, rows: Shard, key: tree.Key, asker: str) -> bool:
        """Whether a CSV column is text, which only its last cell may show. Some row must have the field."""
        kinds, cells = self._compared.get(key, _Compared()).kinds, None
        wants_text = any(_KINDS[str] in wanted for wanted in kinds)
        for _, chunk in rows.columns(key[0]):
            if all(cell is MISSING for cell in cells_at(chunk, key)):
                continue
            if not chunk.untyped or key[1:]:
                return False
            if (text := first_text(cells := chunk.columns[key[0]])) is not None:
                if kinds and not wants_text and not (text in ("t", "f") and frozenset({_KINDS[bool]}) in kinds):
                    raise _unlike(chunk, cells.index(text), key, text, *next(iter(kinds.items())))
                return True
        if cells is None:
            if key in self._per:
                self._per[key].require_a_field()
            head = next(rows.vectors(None, others=True))[2]
            within = cells_at(head, key[:-1], True)[0] if key[1:] and key[0] in head.columns else head.columns
            listed = ", ".join(map(repr, within if isinstance(within, dict) else ())) or "none"
            cause = f"{rows.files[0]} has no column {'.'.join(key)!r} to filter by. It has {listed}."
            raise InputError(f"{cause} Correct {asker}.")
        return wants_text and not any(cell and cell.startswith(("[", "{")) for cell in cells)

    def kept(self, chunk: Chunk) -> Mask:
        if self._where is None:
            return np.ones(chunk.rows, bool)
        return np.asarray(self._where.over(self.payloads(chunk))[0])

    def payloads(self, chunk: Chunk) -> list[dict[str, Any]]:
        """What the filters read of each row."""
        payloads: list[dict[str, Any]] = [{} for _ in range(chunk.rows)]
        for key, compared in self._compared.items():
            values, name = cells_at(chunk, key, key not in self._text), repr(key)
            if chunk.untyped and not key[1:]:
                values = compared.as_psql_means(values)
            if compared.of_a_list and chunk.untyped and (text := next((v for v in values if type(v) is str), "")):
                cause = f"{'.'.join(key)} is {excerpt(text)}, which is no list, and {compared.of_a_list} uses HAS."
                raise chunk.fault(values.index(text), f'{cause} Write each cell as ["a", "b"], or use = or CONTAINS.')
            if not set(map(type, values)) <= _KINDS.keys():
                values = [value if value is MISSING else comparable(value) for value in values]
            for payload, value in zip(payloads, _as_compared(chunk, key, values, compared), strict=True):
                if value is not MISSING:
                    payload[name] = value
        return payloads

    def groups(self, chunk: Chunk) -> list[tuple[Any, ...]]:
        """Each row's value for each key of `per`, in the file's own type, or None."""
        return list(zip(*(self._values(chunk, key) for key in self._per), strict=True)) or [()] * chunk.rows

    def _values(self, chunk: Chunk, key: tree.Key) -> list[Any]:
        values = cells_at(chunk, key, key not in self._text)
        if set(map(type, values)) <= _KINDS.keys():
            return values
        for at, value in enumerate(values):
            if isinstance(value, list | dict):
                raise chunk.fault(at, f"`per=` needs one value in each row, and this one holds {excerpt(value)}.")
        return [None if value is MISSING else value for value in values]


def _literals(condition: tree.Condition) -> Sequence[tree.Scalar]:
    if isinstance(condition, tree.In | tree.NotIn):
        return condition.values
    return [condition.value] if isinstance(condition, tree.Compare | tree.Has) else []


def on_payloads(filter: filters.Filter) -> filters.Filter:
    """The filter as it must be put to `Fields.payloads`."""
    return tree.fold(filter, _joined, _on_own_field)


def _joined(word: str, parts: list[filters.Filter]) -> filters.Filter:
    return tree.Not(parts[0]) if word == "not" else (tree.And if word == "and" else tree.Or)(tuple(parts))


def _on_own_field(condition: tree.Condition) -> filters.Filter:
    """On the field that `payloads` makes for its key, and with any moment spelt as it is there."""
    own = replace(condition, key=(repr(condition.key),))
    if isinstance(own, tree.In | tree.NotIn):
        return replace(own, values=tuple(_moment(value) or value for value in own.values))
    return replace(own, value=_moment(own.value) or own.value) if isinstance(own, tree.Compare) else own


def _moment(value: Any) -> str | None:
    """An ISO date or time as text of one width, which sorts as time does. With no zone it is in UTC."""
    with suppress(ValueError, OverflowError):
        if isinstance(value, str) and _ISO_DATE.match(value):
            moment = datetime.fromisoformat(value)
            return (moment.astimezone(UTC) if moment.tzinfo else moment).isoformat(timespec="microseconds")[:26]
    return None


def _as_compared(chunk: Chunk, key: tree.Key, values: list[Any], compared: _Compared) -> list[Any]:
    scalars = ((at, value) for at, value in enumerate(values) if type(value) in _KINDS)
    held, literals = {_KINDS[kind] for kind in set(map(type, values)) if kind in _KINDS}, compared.literals
    for wanted, asker in compared.kinds.items():
        if held and not held & wanted:
            at, value = next(scalars)
            raise _unlike(chunk, at, key, value, wanted, asker)
    if date := next(filter(_moment, literals), None):
        moments = [_moment(value) for value in values]
        for at, value in scalars:
            if value and not moments[at]:
                cause = f"{'.'.join(key)} is {excerpt(value)}, and {literals[date]} compares it with the date {date}."
                raise chunk.fault(at, f"{cause} Write dates as 2024-01-31 or 2024-01-31 09:30:00.")
        return [
            [_moment(one) or one for one in value] if isinstance(value, list) else moment or value
            for value, moment in zip(values, moments, strict=True)
        ]
    # A float32 column holds 0.3 as 0.30000001, which is not to be more than 0.3.
    written = {float(np.float32(one)): one for one in literals if type(one) is float and abs(one) < 1e38}
    return [written.get(value, value) if type(value) is float else value for value in values] if written else values


def _unlike(chunk: Chunk, offset: int, key: tree.Key, value: Any, wanted: frozenset[str], asker: str) -> InputError:
    held = _KINDS[type(value)]
    cause = f"{'.'.join(key)} is {excerpt(value)}, which is {held}, and {asker} compares it with {min(wanted)}."
    return chunk.fault(offset, f"{cause} Correct the one or the other.")
