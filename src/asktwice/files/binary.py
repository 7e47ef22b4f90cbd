"""Files that are one array: .npy, the xvec family and big-ann's .fbin family."""

import math
import os
import re
import struct
from collections.abc import Iterator
from pathlib import PurePath
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from asktwice.files.chunk import CHUNK_BYTES, UNNAMED, WHOLE, Chunk, Part, Role, fault, reading, truncated
from asktwice.files.objects import File, size_of
from asktwice.model.errors import InputError

_ELEMENTS = {"b": "u1", "s": "<i2", "i": "<i4", "m": "<f2", "h": "<f2", "f": "<f4", "d": "<f8"} | {
    f"{kind}{bits}": f"<{kind}{bits // 8}"
    for kind, widths in (("u", (8, 16, 32, 64)), ("i", (8, 16, 32, 64)), ("f", (16, 32, 64)))
    for bits in widths
}
XVEC_TYPES = {f".{name}{end}": np.dtype(code) for name, code in _ELEMENTS.items() for end in ("vec", "vecs")}
BIN_TYPES: dict[str, np.dtype[Any]] = {
    ".fbin": np.dtype("<f4"),
    ".f16bin": np.dtype("<f2"),
    ".u8bin": np.dtype("u1"),
    ".i8bin": np.dtype("i1"),
    ".ibin": np.dtype("<i4"),
}
BIN_HEADER = struct.Struct("<II")
NPY_DAMAGE = (ValueError, EOFError, SyntaxError, TokenError)
_CROP = re.compile(r"\.crop_nb_(\d+)$")  # big-ann's name for the first rows of a file
_BIG_ANN_FLOATS = re.compile(r"(wikipedia|openai)_(base|query)\.bin")


def suffix_of(path: File) -> str:
    """The suffix that tells a file's format."""
    name = _CROP.sub("", path.name)
    return ".fbin" if _BIG_ANN_FLOATS.fullmatch(name) else PurePath(name).suffix.lower()


def rows_per_chunk(row_bytes: int) -> int:
    return max(1, min(CHUNK_BYTES // max(1, row_bytes), 1 << 16))


def read_xvec(path: File, role: Role, column: str | None, part: Part = WHOLE) -> Iterator[Chunk]:
    """Each row is its length as an int32, then its values."""
    element, size = XVEC_TYPES[suffix_of(path)], size_of(path)
    with reading(path), path.open("rb") as file:
        width = int.from_bytes(file.read(4), "little", signed=True)
        stride = 4 + width * element.itemsize
        if width <= 0 or stride > size:
            cause = f"it claims {width:,} values, so the file is truncated or is not {path.suffix}."
            raise fault(path, 0, f"{cause} Check its name, or export it again.")
        record = np.dtype([("width", "<i4"), ("values", element, (width,))])
        rows, step = -(-size // stride), rows_per_chunk(stride)  # a last row that is cut short counts
        start, stop = part.within(rows)
        file.seek(start * stride)
        buffer = memoryview(np.empty(min(step, stop - start) * stride, np.uint8).data)
        for first in range(start, stop, step):
            count = min(step, stop - first)
            data = buffer[: _fill(file, buffer[: count * stride])]
            records = np.frombuffer(data, record, len(data) // stride)
            widths, rest = records["width"], data[len(records) * stride :]
            if len(rest) >= 4:
                widths = np.append(widths, np.frombuffer(rest, "<i4", 1))
            if len(odd := np.flatnonzero(widths != width)):
                cause = f"it claims {widths[odd[0]]:,} values where earlier rows have {width:,}."
                remedy = f"The file is ragged or is not {path.suffix}: check its name, or export it again."
                raise fault(path, first + int(odd[0]), f"{cause} {remedy}")
            if len(records) < count:
                raise truncated(path, first + len(records))
            yield _chunk(path, first, records["values"].copy(), rows)


def read_bin(path: File, role: Role, column: str | None, part: Part = WHOLE) -> Iterator[Chunk]:
    """Two uint32 for the shape, then the values. A truth may go on with as many float32 distances."""
    element = BIN_TYPES.get(suffix := suffix_of(path), BIN_TYPES[".ibin"])
    if suffix not in BIN_TYPES and role is not Role.NEIGHBOURS:
        raise InputError(f"{path} does not say what its values are. Rename it to {', '.join(BIN_TYPES)}.")
    with reading(path), path.open("rb") as file:
        if (size := size_of(path) - BIN_HEADER.size) < 0:
            raise truncated(path, 0)
        rows, width = BIN_HEADER.unpack(file.read(BIN_HEADER.size))
        stride = width * element.itemsize
        if (crop := _CROP.search(path.name)) and size <= int(crop[1]) * stride:
            rows = int(crop[1])  # big-ann's tool rewrites the header, and a download of a range does not
        if size < rows * stride:
            raise truncated(path, size // stride, rows)
        if role is Role.NEIGHBOURS and element == np.int32 and rows * stride < size <= 2 * rows * stride:
            if size < 2 * rows * stride:
                raise truncated(path, size // stride - rows, rows)
            ids, distances = np.frombuffer(bytearray(file.read()), element).reshape(2, rows, width)
            yield Chunk(path, 0, rows, {UNNAMED: ids, "distances": distances.view("<f4")}, main=UNNAMED)
            return
        if size > rows * stride or not width:
            cause = f"the file does not end after the {rows:,} rows of {width:,} that its header promises."
            raise fault(path, rows, f"{cause} Check that it is {suffix}, or export it again.")
        yield from _row_major(path, file, rows, width, element, part)


def read_npy(path: File, role: Role, column: str | None, part: Part = WHOLE) -> Iterator[Chunk]:
    with reading(path, *NPY_DAMAGE), path.open("rb") as file:
        shape, fortran, element = npy_header(file)
        refuse_pickles(path, element)
        if len(shape) not in (1, 2) or not shape[-1]:
            raise InputError(f"{path} holds an array of shape {shape}. Save one with a row for each vector.")
        rows, width = shape if len(shape) == 2 else (1, shape[0])
        stride, size = width * element.itemsize, size_of(path) - file.tell()
        if size < rows * stride:
            raise truncated(path, size // stride, rows)
        if size > rows * stride:
            raise fault(path, rows, "the file goes on past its array. Save one array to a file.")
        yield from (_column_major if fortran else _row_major)(path, file, rows, width, element, part)


def npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    return read(file)


def npy_blocks(path: File, file: IO[bytes], step: int) -> Iterator[NDArray[Any]]:
    """The rows of an array that can only be read in order, as inside a zip file."""
    shape, fortran, element = npy_header(file)
    refuse_pickles(path, element)
    if fortran:
        whole = np.frombuffer(file.read(), element).reshape(shape, order="F")
        return (whole[at : at + step].copy() for at in range(0, len(whole), step))
    return _stream(path, file, shape or (1,), element, step, WHOLE)


def refuse_pickles(path: File, element: np.dtype[Any]) -> None:
    if element.hasobject:
        raise InputError(
            f"{path} holds pickled Python objects, which could run code, so it is not read. "
            "Save an array of numbers, or JSONL if the rows differ in length."
        )


def is_big_ann_truth(path: File) -> bool:
    """big-ann publishes truths under names such as `deep-10M`, so only their length gives them away."""
    with path.open("rb") as file:
        rows, width = BIN_HEADER.unpack(file.read(BIN_HEADER.size).ljust(BIN_HEADER.size))
    return bool(size_of(path) == BIN_HEADER.size + rows * width * 8)


def _fill(file: IO[bytes], buffer: Any) -> int:
    """Read straight into an array's memory, until that is full or the file ends."""
    return int(file.readinto(buffer))  # type: ignore[attr-defined]


def _stream(
    path: File, file: IO[bytes], shape: tuple[int, ...], element: np.dtype[Any], step: int, part: Part
) -> Iterator[NDArray[Any]]:
    """The file stands at the part's first row."""
    stride, (start, stop) = math.prod(shape[1:]) * element.itemsize, part.within(shape[0])
    for first in range(start, stop, step):
        count = min(step, stop - first)
        data = np.empty(count * stride, np.uint8)
        if (size := _fill(file, data)) < len(data):
            raise truncated(path, first + size // stride, shape[0])
        yield np.frombuffer(data.data, element).reshape(count, *shape[1:])


def _row_major(
    path: File, file: IO[bytes], rows: int, width: int, element: np.dtype[Any], part: Part
) -> Iterator[Chunk]:
    stride, first = width * element.itemsize, part.within(rows)[0]
    file.seek(first * stride, os.SEEK_CUR)
    for block in _stream(path, file, (rows, width), element, rows_per_chunk(stride), part):
        yield _chunk(path, first, block, rows)
        first += len(block)


def _column_major(
    path: File, file: IO[bytes], rows: int, width: int, element: np.dtype[Any], part: Part
) -> Iterator[Chunk]:
    """A piece of each column in turn. A memory map would keep every page that it had touched."""
    origin, step, (start, stop) = file.tell(), rows_per_chunk(width * element.itemsize), part.within(rows)
    for first in range(start, stop, step):
        columns = np.empty((width, min(step, stop - first) * element.itemsize), np.uint8)
        for place, column in enumerate(columns):
            file.seek(origin + (place * rows + first) * element.itemsize)
            if _fill(file, column) < len(column):
                raise truncated(path, first, rows)
        yield _chunk(path, first, np.ascontiguousarray(columns.view(element).T), rows)


def _chunk(path: File, first: int, values: NDArray[Any], rows: int) -> Chunk:
    return Chunk(path, first, len(values), {UNNAMED: values}, main=UNNAMED, edges=range(rows + 1))
