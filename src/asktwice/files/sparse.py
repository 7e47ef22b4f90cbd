"""Sparse rows as benchmarks publish them: big-ann's .csr and .spmat, and the sets of ann-benchmarks."""

import struct
from collections.abc import Iterator
from itertools import pairwise
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from asktwice.files.chunk import UNNAMED, WHOLE, Chunk, Part, Role, fault, reading
from asktwice.files.objects import File, size_of
from asktwice.model.errors import InputError

_HEADER = struct.Struct("<qqq")
_ROWS_A_CHUNK = 1 << 14


def read_csr(path: File, role: Role, column: str | None, part: Part = WHOLE) -> Iterator[Chunk]:
    """Three int64 count the rows, columns and entries. Then come int64 row starts, int32 columns and float32 values."""
    with reading(path, ValueError, struct.error), path.open("rb") as file:
        rows, width, entries = _HEADER.unpack(file.read(_HEADER.size))
        columns_at = _HEADER.size + 8 * (rows + 1)
        if min(rows, width, entries) < 0 or size_of(path) != columns_at + 8 * entries:
            raise ValueError(f"its length does not fit the {rows:,} rows and {entries:,} entries of its header")
        if [_read(file, at, "<i8", 1)[0] for at in (_HEADER.size, columns_at - 8)] != [0, entries]:
            raise ValueError("its rows do not cover its entries")
        for first, stop in _runs(part, rows):
            starts = _read(file, _HEADER.size + 8 * first, "<i8", stop - first + 1)
            if starts[0] < 0 or starts[-1] > entries or (np.diff(starts) < 0).any():
                raise ValueError("its rows do not follow one another")
            at, count = columns_at + 4 * int(starts[0]), int(starts[-1] - starts[0])
            columns, values = _read(file, at, "<i4", count), _read(file, at + 4 * entries, "<f4", count)
            yield _chunk(path, first, values, columns, starts, (rows, width))


def read_sets(path: File, file: Any, name: str, part: Part) -> Iterator[Chunk]:
    """Of an open HDF5 file. `train` holds every set's members end to end, and `size_train` how many each has."""
    members, starts = file[name], np.concatenate([[0], np.cumsum(file[f"size_{name}"][:], dtype=np.int64)])
    if members.shape != (starts[-1],) or (np.diff(starts) < 0).any():
        raise InputError(f"{path}: size_{name} does not add up to the length of {name}. Copy or export it again.")
    shape = len(starts) - 1, int(file.attrs["dimension"])
    for first, stop in _runs(part, shape[0]):
        columns = members[starts[first] : starts[stop]]
        yield _chunk(path, first, np.ones(len(columns), bool), columns, starts[first : stop + 1], shape)


def _runs(part: Part, rows: int) -> Iterator[tuple[int, int]]:
    start, stop = part.within(rows)
    return pairwise([*range(start, stop, _ROWS_A_CHUNK), stop])


def _read(file: IO[bytes], at: int, element: str, count: int) -> NDArray[Any]:
    file.seek(at)
    return np.frombuffer(bytearray(file.read(count * np.dtype(element).itemsize)), element, count)


def _chunk(
    path: File, first: int, values: NDArray[Any], columns: NDArray[Any], starts: NDArray[Any], shape: tuple[int, int]
) -> Chunk:
    from scipy import sparse

    (rows, width), starts = shape, starts - starts[0]
    if len(odd := np.flatnonzero((columns < 0) | (columns >= width))):
        cause = f"it has an entry at {columns[odd[0]]:,}, outside the file's {width:,} dimensions."
        raise fault(path, first + int(np.searchsorted(starts, odd[0], "right")) - 1, f"{cause} Export it again.")
    block = sparse.csr_array((values, columns, starts), shape=(len(starts) - 1, width))
    return Chunk(path, first, block.shape[0], {UNNAMED: block}, main=UNNAMED, edges=range(rows + 1))
