"""The rows in scope, judged by the reference evaluator and never by the engine's own filter."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from asktwice import filters
from asktwice.filters import tree
from asktwice.filters.evaluate import MISSING, look_up
from asktwice.model.errors import InputError
from asktwice.model.vectors import Block
from asktwice.stores.collection.keys import KeyBook, ids_of, lots
from asktwice.stores.collection.protocol import ROWS_A_PAGE, Collection, Key, Records
from asktwice.stores.given import as_text
from asktwice.stores.protocol import Row, Scope


class Rows:
    def __init__(self, collection: Collection, scope: Scope, book: KeyBook) -> None:
        self._collection, self._book = collection, book
        self.where = None if scope.where is None else filters.parse(scope.where)
        self._per = tuple(scope.per.split(".")) if scope.per else None
        keys = [*(filters.fields(self.where) if self.where else ()), *([self._per] if self._per else ())]
        self._fields = list(dict.fromkeys(key[0] for key in keys))
        self._values: dict[str, tree.Scalar] = {}  # each group's text, and the typed value behind it
        self._seen_every_group = False
        self.matching: int | None = None  # rows that --where keeps, once a whole pass has counted them

    def filter_for(self, group: str | None) -> filters.Filter | None:
        if self._per is None or group is None:
            return self.where
        if group not in self._values and not self._seen_every_group:
            for _ in self._pass(with_vectors=False):
                pass
        own = tree.Compare(self._per, "=", self._values.get(group, group))
        return own if self.where is None else tree.And((self.where, own))

    def _group(self, payload: Mapping[str, Any] | None) -> str | None:
        value = look_up(self._per or (), payload)
        if value is None or value is MISSING:
            return None
        text = str(as_text(value))
        if not isinstance(value, str | int | float) or self._values.setdefault(text, value) != value:
            raise InputError(f"--per: a row holds {value!r}. It needs a field with one value of one type in each row.")
        return text

    def _kept(self, records: Records) -> tuple[list[int], list[str | None], int]:
        """The positions in scope, their groups, and how many --where keeps."""
        payloads = records.payloads or [None] * len(records.keys)
        kept = [at for at, payload in enumerate(payloads) if self.where is None or filters.matches(self.where, payload)]
        if self._per is None:
            return kept, [None] * len(kept), len(kept)
        grouped = [(at, group) for at in kept if (group := self._group(payloads[at])) is not None]
        return [at for at, _ in grouped], [group for _, group in grouped], len(kept)

    def _pass(self, with_vectors: bool) -> Iterator[tuple[Records, list[int], list[str | None]]]:
        matching = 0
        for records in self._collection.read(self._fields, with_vectors):
            kept, groups, count = self._kept(records)
            matching += count
            yield records, kept, groups
        self.matching, self._seen_every_group = matching, True

    def first(self) -> Any:
        """A vector in scope, or None."""
        return next((r.vectors[kept[0]] for r, kept, _ in self._pass(True) if kept and r.vectors is not None), None)

    def scan(self, groups: Sequence[str]) -> Iterator[Block]:
        for records, kept, found in self._pass(with_vectors=True):
            for block, keys in _blocks(records, kept, found, groups):
                self._book.spill(block.ids, keys)
                yield block

    def _pages(self, keys: Sequence[Key]) -> Iterator[tuple[Records, list[int], list[str | None]]]:
        for start in range(0, len(keys), ROWS_A_PAGE):
            records = self._collection.get(keys[start : start + ROWS_A_PAGE], self._fields)
            yield records, *self._kept(records)[:2]

    def fetch(self, ids: Sequence[int], groups: Sequence[str]) -> Iterator[Block]:
        for page in self._pages(self._book.keys_of(ids)):
            yield from (block for block, _ in _blocks(*page, groups))

    def get(self, keys: Sequence[Key]) -> list[Row]:
        rows = {}
        for records, kept, groups in self._pages(keys):
            for at, group in zip(kept, groups, strict=True):
                assert records.vectors is not None
                key = records.keys[at]
                lasting = (type(key).__name__, str(key)) if self._collection.keys_last else None
                name = f"{self._collection.key_name}={key}"
                rows[key] = Row(self._book.remember([key])[0], name, records.vectors[at].copy(), lasting, group)
        return [rows[key] for key in keys if key in rows]

    def draw(self, counts: Mapping[str, int] | int, seed: int) -> list[Row]:
        """The rows with the lowest lots: so many in all, or so many of each group."""
        total = counts if isinstance(counts, int) else sum(counts.values())
        drawn: list[tuple[int, Key, str | None]] = []
        for records, kept, groups in self._pass(with_vectors=False):
            keys = [records.keys[at] for at in kept]
            drawn += zip(lots(ids_of(keys), seed).tolist(), keys, groups, strict=True)
            if len(drawn) > 4 * total:
                drawn = _lowest(drawn, counts)
        return self.get([key for _, key, _ in _lowest(drawn, counts)])

    def with_vectors(self) -> Iterator[tuple[Key, Any]]:
        for records, kept, _ in self._pass(with_vectors=True):
            yield from ((records.keys[at], records.vectors[at]) for at in kept if records.vectors is not None)


def _lowest(
    drawn: Iterable[tuple[int, Key, str | None]], counts: Mapping[str, int] | int
) -> list[tuple[int, Key, str | None]]:
    ordered = sorted(drawn, key=lambda entry: entry[0])
    if isinstance(counts, int):
        return ordered[:counts]
    taken: Counter[str | None] = Counter()
    kept = []
    for entry in ordered:
        taken[entry[2]] += 1
        if taken[entry[2]] <= counts.get(str(entry[2]), 0):
            kept.append(entry)
    return kept


def _blocks(
    records: Records, kept: list[int], found: list[str | None], groups: Sequence[str]
) -> Iterator[tuple[Block, list[Key]]]:
    """One block, or none if no row is wanted."""
    codes = {group: code for code, group in enumerate(groups)}
    wanted = [
        (at, codes.get(str(group), 0)) for at, group in zip(kept, found, strict=True) if not codes or group in codes
    ]
    if wanted and records.vectors is not None:
        places, of_rows = np.array(wanted, np.int64).T
        keys, vectors = [records.keys[at] for at in places.tolist()], records.vectors[places]
        packed = np.packbits(vectors, axis=1) if vectors.dtype == bool else vectors
        yield Block(ids_of(keys), packed, of_rows if codes else None), keys
