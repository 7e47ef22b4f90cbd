"""Parquet, a batch at a time."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from asktwice.files.chunk import Chunk, Role, reading

_BATCH_ROWS = 4096
_BUFFER_BYTES = 1 << 20


def read_parquet(path: Path, role: Role, column: str | None, only: Collection[str] | None = None) -> Iterator[Chunk]:
    """`only` spares reading the other columns."""
    import pyarrow as pa
    from pyarrow import parquet

    with (
        reading(path, pa.ArrowException),
        parquet.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file,
    ):
        names = [name for name in file.schema_arrow.names if only is None or name in only]
        first = 0
        for batch in file.iter_batches(_BATCH_ROWS, columns=names, use_threads=False):
            yield Chunk(path, first, len(batch), {name: _cells(batch.column(name)) for name in names})
            first += len(batch)


def _cells(array: Any) -> Any:
    """Lists of numbers that are all as long become one 2-D array, and anything else Python values."""
    from pyarrow import compute, types

    kind = array.type
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        element = kind.value_type
        if types.is_floating(element) or types.is_integer(element) or types.is_boolean(element):
            lengths = compute.min_max(compute.list_value_length(array)).as_py()
            values = array.flatten()
            if not array.null_count and not values.null_count and lengths["min"] == lengths["max"] != 0:
                # to_numpy imports pandas where it is installed, which takes longer than reading most files.
                flat = values.to_numpy(zero_copy_only=False) if types.is_boolean(element) else np.from_dlpack(values)
                return np.array(flat).reshape(len(array), -1)
    return array.to_pylist()
