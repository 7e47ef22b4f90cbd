"""A base in each format, with ids and metadata where the format has room for them."""

import json
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
from pyarrow import parquet

from asktwice.files.truth_format import write_array


def write_base(path, rows, ids=None, first=0):
    """A .npy with `columns` in its name is column-major."""
    ids = ids or [f"doc-{first + row}" for row in range(len(rows))]
    match (path := Path(path)).suffix:
        case ".fbin":
            path.write_bytes(np.array(rows.shape, "<u4").tobytes() + rows.tobytes())
        case ".hdf5":
            with h5py.File(path, "w") as file:
                file.update(train=rows, id=first + np.arange(len(rows))[::-1])
        case ".npz":
            np.savez(path, train=rows)
        case ".parquet":
            columns = {"id": ids, "n": range(len(rows)), "c": [name[-1] for name in ids], "v": list(rows)}
            parquet.write_table(pa.table(columns), path, row_group_size=len(rows) // 3 + 1, use_dictionary=False)
        case ".jsonl":
            lines = (json.dumps({"id": name, "v": row}) for name, row in zip(ids, rows.tolist(), strict=True))
            path.write_text("\n".join(lines))
        case _:
            write_array(path, np.asfortranarray(rows) if "columns" in path.name else rows)
