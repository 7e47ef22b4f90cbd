"""Files of named arrays: .npz, and HDF5 as ann-benchmarks lays it out."""

import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asktwice.files.binary import NPY_DAMAGE, npy_blocks, npy_header, refuse_pickles, rows_per_chunk
from asktwice.files.chunk import UNNAMED, WHOLE, Chunk, Part, Role, reading
from asktwice.files.objects import File
from asktwice.files.sparse import read_sets
from asktwice.model.errors import InputError

_Shapes = dict[str, tuple[int, ...]]
_Blocks = Callable[[str, int], Iterator[NDArray[Any]]]


def read_npz(path: File, role: Role, column: str | None) -> Iterator[Chunk]:
    with (
        reading(path, zipfile.BadZipFile, zlib.error, *NPY_DAMAGE),
        path.open("rb") as file,
        zipfile.ZipFile(file) as archive,
    ):

        def blocks(name: str, step: int) -> Iterator[NDArray[Any]]:
            with archive.open(f"{name}.npy") as member:
                yield from npy_blocks(path, member, step)

        headers = {}
        for name in archive.namelist():
            if name.endswith(".npy"):
                with archive.open(name) as member:
                    headers[name.removesuffix(".npy")] = npy_header(member)
        if {"format", "shape", "data"} <= headers.keys():
            yield from _sparse(path)
            return
        shapes = {name: shape for name, (shape, _, element) in headers.items() if not element.hasobject}
        if not any(len(shape) == 2 for shape in shapes.values()):
            for _, _, element in headers.values():
                refuse_pickles(path, element)
        scalars = {name: next(blocks(name, 1))[0] for name, shape in shapes.items() if not shape}
        yield from _chunks(path, role, column, shapes, scalars, blocks)


def read_hdf5(path: File, role: Role, column: str | None, part: Part = WHOLE) -> Iterator[Chunk]:
    import h5py

    with reading(path, KeyError, RuntimeError), ExitStack() as stack:
        source = path if isinstance(path, Path) else stack.enter_context(path.open("rb"))
        file = stack.enter_context(h5py.File(source, "r"))
        if role in (Role.BASE, Role.QUERIES) and str(_plain(file.attrs.get("type"))) == "sparse":
            yield from read_sets(path, file, column or role.value[0], part)
            return

        def blocks(name: str, step: int) -> Iterator[NDArray[Any]]:
            array = file[name].asstr() if h5py.check_string_dtype(file[name].dtype) else file[name]
            start, stop = part.within(len(file[name]))
            return (array[at : min(at + step, stop)] for at in range(start, stop, step))

        shapes = {name: item.shape or () for name, item in file.items() if isinstance(item, h5py.Dataset)}
        scalars = {name: value for name, value in file.attrs.items() if np.ndim(value) == 0}
        if "distance" in scalars:  # ann-benchmarks' name for it
            scalars.setdefault("metric", scalars.pop("distance"))
        yield from _chunks(path, role, column, shapes, scalars, blocks, part)


def _chunks(
    path: File,
    role: Role,
    column: str | None,
    shapes: _Shapes,
    scalars: dict[str, Any],
    blocks: _Blocks,
    part: Part = WHOLE,
) -> Iterator[Chunk]:
    main = _pick(path, role, column, [name for name, shape in shapes.items() if len(shape) == 2])
    rows, width = shapes[main]
    # Beside vectors, a flat array of their length is a column. Beside neighbours, so are their distances.
    beside = [
        name
        for name, shape in shapes.items()
        if name != main
        and (shape == (rows,) or (role is Role.NEIGHBOURS and len(shape) == 2 and shape[0] == rows))
        and name.lower() not in (*Role.BASE.value, *(Role.QUERIES.value if len(shape) == 2 else ()))
    ]
    names = [name for name in (main, *beside) if part.only is None or name in part.only] or [main]
    step, first = rows_per_chunk(width * 4), part.within(rows)[0]
    for arrays in zip(*(blocks(name, step) for name in names), strict=True):
        count = len(arrays[0])
        repeated = {name: [_plain(value)] * count for name, value in scalars.items() if role is Role.NEIGHBOURS}
        columns = repeated | dict(zip(names, arrays, strict=True))
        yield Chunk(path, first, count, columns, main=main, edges=range(rows + 1))
        first += count


def _plain(value: Any) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _pick(path: File, role: Role, column: str | None, names: list[str]) -> str:
    if column in names:
        return str(column)
    by_case = {name.lower(): name for name in names}
    for usual in role.value:
        if usual in by_case:
            return by_case[usual]
    # A lone `train` is no set of queries.
    of_other_roles = {name for other in Role if other is not role for name in other.value[:1]}
    if len(names) == 1 and names[0].lower() not in of_other_roles and column is None:
        return names[0]
    remedy = f"Name the array {role.value[0]!r}"
    if role in (Role.BASE, Role.QUERIES):
        remedy += f", or pick one with `{role.argument}=`"
    held = f"Its 2-D arrays are: {', '.join(map(repr, names))}" if names else "It has no 2-D array"
    raise InputError(f"{path} has no array named {column or role.value[0]!r}. {held}. {remedy}.")


def _sparse(path: File) -> Iterator[Chunk]:
    from scipy import sparse

    with path.open("rb") as file:
        matrix = sparse.csr_array(sparse.load_npz(file))
    matrix.check_format(full_check=True)
    step = rows_per_chunk(0)
    for first in range(0, matrix.shape[0], step):
        block = matrix[first : first + step]
        yield Chunk(path, first, block.shape[0], {UNNAMED: block}, main=UNNAMED)
