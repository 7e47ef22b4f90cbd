"""Which files a path means, and which reader each of them gets."""

import glob
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from asktwice.files import archives, binary, delimited, log_format, parquet, text
from asktwice.files.chunk import Chunk, Role, reading
from asktwice.model.errors import InputError

Reader = Callable[[Path, Role, str | None], Iterator[Chunk]]

_BY_SUFFIX: dict[str, Reader] = {
    ".npy": binary.read_npy,
    ".npz": archives.read_npz,
    ".json": text.read_json,
    **dict.fromkeys(binary.XVEC_TYPES, binary.read_xvec),
    **dict.fromkeys((*binary.BIN_TYPES, ".bin"), binary.read_bin),
    **dict.fromkeys((".hdf5", ".h5", ".hdf"), archives.read_hdf5),
    **dict.fromkeys((".parquet", ".pq"), parquet.read_parquet),
    **dict.fromkeys((".jsonl", ".ndjson"), text.read_jsonl),
    **dict.fromkeys((".csv", ".tsv", ".txt"), delimited.read_csv),
}
_BY_OPENING: dict[bytes, Reader] = {
    log_format.MAGIC: log_format.read_log,
    b"\x93NUMPY": binary.read_npy,
    b"PAR1\x15": parquet.read_parquet,
    b"\x89HDF\r\n": archives.read_hdf5,
}
# In a folder these are more likely to describe the data than to be it.
_DESCRIPTIONS = (".txt", ".json")
_KNOWN = ".npy, .npz, .fvecs and its family, .fbin and its family, .hdf5, .parquet, .jsonl or .csv"


def expand(source: str | os.PathLike[str]) -> list[Path]:
    """The files of a set, in natural order: part-2 comes before part-10."""
    path = Path(os.path.expanduser(source))  # noqa: PTH111 (Path's own raises on an unknown user)
    with reading(path):
        if path.is_file():
            return [path]
        if path.is_dir() and str(source):
            found = _in_folder(path)
        elif path.exists():
            raise InputError(f"{str(source)!r} is not a regular file. Save the data to a file, and give that.")
        else:
            matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207 (it may be absolute)
            found = list({file for match in matches for file in (_in_folder(match) if match.is_dir() else [match])})
    if not found:
        cause = f"holds no {_KNOWN} file" if path.is_dir() else "does not exist and matches no file"
        raise InputError(f"{source} {cause}. Check the path.")
    return sorted(found, key=_natural)


def _in_folder(folder: Path) -> list[Path]:
    files = [
        file
        for file in folder.rglob("*")
        if not file.is_dir() and not any(part[0] in "._" for part in file.relative_to(folder).parts)
    ]
    known = [file for file in files if _recognise(file)]
    data = [file for file in known if file.suffix.lower() not in _DESCRIPTIONS] or known
    if len({_recognise(file) for file in data}) > 1:
        suffixes = sorted({file.suffix for file in data})
        raise InputError(
            f"{folder} mixes formats ({', '.join(suffixes)}), so it is not one set. "
            f"Pick with a quoted glob, such as '{folder}/*{suffixes[-1]}'."
        )
    return data


def _natural(path: Path) -> tuple[list[int | str], str]:
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], str(path)


def _recognise(path: Path) -> Reader | None:
    with reading(path), path.open("rb") as file:
        opening = file.read(64)
    by_content = (reader for magic, reader in _BY_OPENING.items() if opening.startswith(magic))
    return next(by_content, _BY_SUFFIX.get(path.suffix.lower()))


def reader_of(path: Path, role: Role) -> Reader:
    if reader := _recognise(path):
        return reader
    if role is Role.NEIGHBOURS and binary.is_big_ann_truth(path):
        return binary.read_bin
    raise InputError(f"{path} is in no format that asktwice reads. Give {_KNOWN}, uncompressed.")


def read_chunks(files: list[Path], role: Role, column: str | None = None) -> Iterator[Chunk]:
    for path in files:
        if not path.stat().st_size:
            raise InputError(f"{path} is empty. Copy or export it again.")
        yield from reader_of(path, role)(path, role, column)
