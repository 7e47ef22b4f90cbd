"""Which rows of a set of files each query may find, under `where` and `per`."""

from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from asktwice.files.chunk import Chunk
from asktwice.files.fields import Fields
from asktwice.files.queries import QueryTable
from asktwice.files.shards import Shard
from asktwice.model.cells import as_text, comparable, typed
from asktwice.model.errors import ArgumentError
from asktwice.model.groups import GroupKey, keys_of
from asktwice.model.vectors import Ids


class Eligibility:
    """As the oracle's groups: a row is eligible for the queries that have its code."""

    def __init__(self, base: Shard, queries: QueryTable, where: str | None, per: str | None) -> None:
        self._fields = Fields(base, where, per)
        self.columns, keys = self._fields.columns, keys_of(per)
        columns = [_column(key, queries) for key in keys]
        self.values = [cell for cells in columns for cell in cells]  # the queries', a key at a time
        self._spellings = [_spellings(cells, queries.untyped) for cells in columns]
        asked = [self._spelt(cells) for cells in zip(*columns, strict=True)] or [()] * len(queries)
        self._codes = {group: code for code, group in enumerate(dict.fromkeys(asked))}
        self.of_queries: Ids = np.array([self._codes[group] for group in asked], np.int64)

    def _spelt(self, values: Sequence[object]) -> tuple[str | None, ...]:
        return tuple(known.get(as_text(comparable(v))) for known, v in zip(self._spellings, values, strict=True))

    def of_rows(self, chunk: Chunk) -> Ids:
        nobody = len(self._codes)
        groups = self._fields.groups(chunk)

        def code(values: Sequence[object]) -> int:
            return self._codes.get(self._spelt(values), nobody)

        # Values of other types may be equal and yet be spelt differently, as True and 1 are.
        is_plain = set(map(type, chain.from_iterable(groups))) <= {str, int, float, type(None)}
        codes = list(map(cache(code) if is_plain else code, groups))
        return np.where(self._fields.kept(chunk), np.array(codes, np.int64), nobody)


def _column(key: GroupKey, queries: QueryTable) -> list[Any]:
    if (column := key.among(queries.columns)) is None:
        raise ArgumentError("per", f"the queries have no column {key.name}. Add one, with each query's value.")
    if None in (cells := queries.columns[column]):
        raise ArgumentError("per", f"query {cells.index(None)} has no {key.name}. Give every query one.")
    return cells


def _spellings(cells: list[Any], untyped: bool) -> dict[str | None, str | None]:
    """From each way in which a row may write a query's value, to one of them."""
    read = [as_text(comparable(value)) for value in (typed(cells) if untyped else cells)]
    return dict(zip(map(as_text, cells), read, strict=True)) | dict(zip(read, read, strict=True))
