"""The reference evaluator for whole columns of typed scalars at once."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from asktwice.bench.workload import Slice
from asktwice.filters import Filter, fields, matches, to_text, tree

_FUNCTIONS = {"=": "equal", "!=": "not_equal", "<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
Mask = NDArray[np.bool_]


class Masks:
    """Queries with the same filter share its evaluation."""

    def __init__(self, filters: Sequence[Filter | None]) -> None:
        texts = ["" if filter is None else to_text(filter) for filter in filters]
        self._distinct = dict(zip(texts, filters, strict=True))
        places = {text: place for place, text in enumerate(self._distinct)}
        self.of_query = np.array([places[text] for text in texts])
        self._fields = {key[0] for filter in filters if filter for key in fields(filter)}

    def over(self, rows: Slice) -> Mask:
        """(distinct filters, rows); index it with `of_query`."""
        columns = {name: pa.array(rows.columns[name]) for name in self._fields & rows.columns.keys()}
        return np.stack([mask(filter or tree.And(()), columns, len(rows.ids)) for filter in self._distinct.values()])


def mask(filter: Filter, columns: Mapping[str, Any], rows: int) -> Mask:
    match filter:
        case tree.And(parts):
            return reduce(np.logical_and, (mask(part, columns, rows) for part in parts), np.ones(rows, bool))
        case tree.Or(parts):
            return reduce(np.logical_or, (mask(part, columns, rows) for part in parts), np.zeros(rows, bool))
        case tree.Not(part):
            return ~mask(part, columns, rows)
    column = columns.get(filter.key[0], pa.nulls(rows))
    if isinstance(filter, tree.Compare) and len(filter.key) == 1 and pa.scalar(filter.value).type == column.type:
        found = pc.call_function(_FUNCTIONS[filter.operator], [column, pa.scalar(filter.value)]).fill_null(False)
        return np.asarray(found.to_numpy(zero_copy_only=False))
    # Anything else is put to the reference evaluator itself, once for each distinct value.
    distinct = column.dictionary_encode(null_encoding="encode") if column.type != pa.null() else None
    values = distinct.dictionary.to_pylist() if distinct else [None]
    verdicts = np.array([matches(filter, {filter.key[0]: value}) for value in values], bool)
    return np.asarray(verdicts[distinct.indices.to_numpy() if distinct else np.zeros(rows, np.int64)])
