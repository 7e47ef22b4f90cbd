"""Parquet, a batch at a time."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np

from asktwice.files.chunk import UNNAMED, WHOLE, Chunk, Part, Role, reading
from asktwice.files.columns import CELLS_LOOKED_AT, require_distinct
from asktwice.files.objects import File
from asktwice.files.spread import numbered, spread_of

_BATCH_ROWS = 4096
# A column is read through a buffer, however large its row groups. In object storage each refill is a request.
_BUFFER_BYTES, _OBJECT_BUFFER_BYTES = 1 << 20, 16 << 20


def read_parquet(path: File, role: Role, column: str | None, part: Part = WHOLE) -> Iterator[Chunk]:
    import pyarrow as pa
    from pyarrow import parquet

    with reading(path, pa.ArrowException), ExitStack() as stack:
        source = path if isinstance(path, Path) else stack.enter_context(path.open("rb"))
        buffer = _BUFFER_BYTES if source is path or not part.only else _OBJECT_BUFFER_BYTES
        file = stack.enter_context(parquet.ParquetFile(source, buffer_size=buffer, pre_buffer=False))
        require_distinct(path, file.schema_arrow.names)
        run = _spread(path, file, role, column)
        taken, main = set(run), UNNAMED if run else None
        names = [
            name for name in file.schema_arrow.names if name not in taken and (part.only is None or name in part.only)
        ]
        run = run if part.only is None or UNNAMED in part.only else []
        ranges = {name: ids for name, ids in _range_indexes(file).items() if part.only is None or name in part.only}
        edges = list(accumulate((file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)), initial=0))
        start, stop = part.within(edges[-1])
        if start >= stop:
            return
        groups = range(bisect_right(edges, start) - 1, bisect_left(edges, stop))
        first = edges[groups[0]]
        for whole in file.iter_batches(min(_BATCH_ROWS, stop - first), list(groups), names + run, use_threads=False):
            if (skipped := max(0, start - first)) < len(whole):
                batch = whole.slice(skipped, min(len(whole), stop - first) - skipped)
                columns = {name: cells_of(batch.column(name), name in (part.only or ())) for name in names}
                columns |= {UNNAMED: side_by_side([batch.column(name) for name in run])} if run else {}
                columns |= {name: list(ids[first + skipped :][: len(batch)]) for name, ids in ranges.items()}
                yield Chunk(path, first + skipped, len(batch), columns, main=main, edges=edges)
            if (first := first + len(whole)) >= stop:
                break


def _range_indexes(file: Any) -> dict[str, range]:
    """pandas keeps an index that counts evenly only in the file's metadata. One with a name is a column."""
    indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", ())
    found = {
        str(one["name"]): range(one["start"], one["stop"], one["step"])
        for one in indexes
        if isinstance(one, dict) and one["name"] and one["name"] not in file.schema_arrow.names
    }
    return {name: ids for name, ids in found.items() if len(ids) == file.metadata.num_rows}


def _spread(path: File, file: Any, role: Role, column: str | None) -> list[str]:
    if not numbered(file.schema_arrow.names, role):
        return []
    for batch in file.iter_batches(CELLS_LOOKED_AT, use_threads=False):
        return spread_of(Chunk(path, 0, len(batch), batch.to_pydict()), role, column)
    return []


def side_by_side(columns: Sequence[Any]) -> Any:
    """A null becomes NaN, which is refused with its row."""
    return np.stack([column.to_numpy(zero_copy_only=False) for column in columns]).T.copy()


def cells_of(array: Any, picked: bool) -> Any:
    """Lists of numbers that are all as long become one 2-D array, and anything else Python values.

    A column that was `picked` by name goes to the oracle or is a column of ids, so it stays in Arrow's memory.
    """
    from pyarrow import types

    kind = array.type
    if picked and types.is_integer(kind) and not array.null_count:
        return np.from_dlpack(array)
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        element = kind.value_type
        if not array.null_count and (types.is_floating(element) or types.is_integer(element) or element == "bool"):
            # flatten() would import pyarrow.compute, which takes longer than reading most files of queries.
            if types.is_fixed_size_list(kind):
                starts = (array.offset + np.arange(len(array) + 1)) * kind.list_size
            else:
                starts = np.from_dlpack(array.offsets)
            values = array.values[starts[0] : starts[-1]]
            if not np.diff(starts, 2).any() and len(values) and not values.null_count:
                # to_numpy imports pandas where it is installed, which takes longer than reading most files.
                flat = values.to_numpy(zero_copy_only=False) if element == "bool" else np.from_dlpack(values)
                return (flat if picked else np.array(flat)).reshape(len(array), -1)
    return array.to_pylist()
