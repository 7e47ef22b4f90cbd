"""A test's base and queries as arrays or tables: their ids, and the rows that each query may find."""

import inspect
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asktwice.files import QueryTable, read_queries
from asktwice.files.base import ID_COLUMNS
from asktwice.files.chunk import PANDAS_INDEX
from asktwice.files.columns import named
from asktwice.files.eligible import Eligibility
from asktwice.files.fields import Fields, on_payloads
from asktwice.files.memory import in_memory
from asktwice.files.own import FILTER, own_cells, read_filters
from asktwice.files.shards import Shard
from asktwice.filters.masks import Masks
from asktwice.model.cells import as_text
from asktwice.model.errors import ArgumentError, InputError
from asktwice.model.groups import keys_of
from asktwice.model.vectors import is_sparse
from asktwice.stores.searches.answers import both_spellings, labels_in
from asktwice.stores.searches.function import bound_in
from asktwice.testing.asking import Search, matrix


def table_of(given: Any, name: str) -> QueryTable:
    if is_sparse(given) or not (isinstance(given, Mapping) or hasattr(given, "columns")):
        return QueryTable(matrix(given, name), {})
    table = read_queries(in_memory(given, name))
    if table.vectors is not None:
        return table
    return QueryTable(matrix(given, name), {})  # a data frame with a column for each dimension


def eligible(
    base: Any, rows: int, queries: QueryTable, where: str | None, per: str | None, mask: Any
) -> NDArray[np.bool_] | None:
    """(queries, rows), or None where nothing filters."""
    shape, parts = (len(queries), rows), []
    if where is not None or per:
        shard = Shard([in_memory(base, "base")], None)
        rule = Eligibility(shard, queries, where, per)
        codes = np.concatenate([rule.of_rows(chunk) for _, _, chunk in shard.vectors(None, others=True)])
        parts.append(rule.of_queries[:, None] == codes)
    if mask is not None:
        if (given := np.asarray(mask)).dtype != bool or given.shape not in (shape, shape[1:]):
            wanted = f"Give booleans, of shape {shape[1:]} or {shape}."
            raise ArgumentError("mask", f"it is {given.dtype} of shape {given.shape}. {wanted}")
        parts.append(np.broadcast_to(given, shape))
    return np.asarray(np.all(parts, axis=0)) if parts else None


def under_own_filters(base: Any, queries: QueryTable) -> NDArray[np.bool_] | None:
    """(queries, rows), by the queries' column of filters."""
    if not (own := read_filters(cells := own_cells(FILTER, queries, None))):
        return None
    shard, masks = Shard([in_memory(base, "base")], None), Masks([own.get(q) and on_payloads(own[q]) for q in cells])
    fields = Fields(shard, None, None, own.items())
    parts = [masks.over(fields.payloads(chunk)) for _, _, chunk in shard.vectors(None, others=True)]
    return np.hstack(parts)[masks.of_query]


def arguments_for(search: Search, queries: QueryTable, per: str | None) -> dict[str, list[Any]]:
    """The queries' columns that the search names as parameters, after its first two."""
    try:
        names = list(inspect.signature(search).parameters)[2:] if queries.columns else []
    except (ValueError, TypeError):  # compiled code need not have a signature
        names = []
    bound = bound_in(search)
    for column in (key.among(names) or key.name for key in keys_of(per)):
        if column in bound:
            raise ArgumentError("per", f"{column} is also given one value for all queries. Use `where=` for that.")
        if column not in queries.columns.keys() & names:
            raise ArgumentError(
                "per", f"the search cannot know a query's {column}. Write it as search(query, k, {column})."
            )
    return {name: queries.columns[name] for name in names if name in queries.columns and name not in bound}


class Names:
    """The base's own ids, where the search returns those and not row numbers."""

    def __init__(self, labels: Sequence[Any], rows: int) -> None:
        self.labels = [str(as_text(label)) for label in (labels.tolist() if hasattr(labels, "tolist") else labels)]
        if len(self.labels) != rows:
            raise ArgumentError("ids", f"there are {len(self.labels):,} for {rows:,} rows. Give one for each row.")
        self._rows = {label: row for row, label in enumerate(self.labels)}
        if len(self._rows) < rows:
            twice = Counter(self.labels).most_common(1)[0][0]
            raise ArgumentError("ids", f"several rows have the id {twice!r}. Give each row its own.")

    @classmethod
    def of(cls, base: QueryTable, ids: Any) -> "Names | None":
        column = ids if isinstance(ids, str) else named(base.columns, ID_COLUMNS) if ids is None else None
        if column is not None and column not in base.columns:
            raise ArgumentError("ids", f"the base has no column {column!r}. Give its ids, or their column's name.")
        if ids is None and column is None and PANDAS_INDEX in base.columns:
            raise ArgumentError("ids", "the base's index is not its row numbers. Say which of them the search returns.")
        labels = ids if column is None else base.columns[column]
        return None if labels is None else cls(labels, len(base))

    def rows(self, answer: Any) -> list[int]:
        """An id that names no row is numbered past the base."""
        try:
            return [self._rows.setdefault(label, len(self._rows)) for label in labels_in(answer)]
        except TypeError:
            shown = " ".join(repr(answer).split())[:80]
            raise InputError(f"The search returned {shown}. Return only the rows' ids, nearest first.") from None

    def require_matches(self, answers: Sequence[Sequence[int]]) -> None:
        known, returned = len(self.labels), [row for answer in answers for row in answer]
        if 2 * (unmatched := sum(row >= known for row in returned)) > len(returned):
            spellings = both_spellings(unmatched, len(returned), list(self._rows)[known:], "id", self.labels)
            raise InputError(f"{spellings} Give the ids that the search returns, with `ids=`.")
