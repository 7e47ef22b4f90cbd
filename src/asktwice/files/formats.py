"""Which files a path means, and which reader each of them gets."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from asktwice.files import archives, binary, delimited, log_format, memory, parquet, sparse, text
from asktwice.files.benchmarks import find_benchmark
from asktwice.files.chunk import WHOLE, Chunk, Part, Role, queries_in_base, reading
from asktwice.files.objects import File, StoredObject, find_objects, is_url, size_of
from asktwice.files.sidecars import sidecar_of, with_sidecar
from asktwice.model.errors import InputError

Reader = Callable[[File, Role, str | None], Iterator[Chunk]]

# These go straight to a part of a file. The others read their way to it.
SEEKING: dict[Reader, Callable[[File, Role, str | None, Part], Iterator[Chunk]]] = {
    reader: reader
    for reader in (
        binary.read_npy,
        binary.read_xvec,
        binary.read_bin,
        sparse.read_csr,
        archives.read_hdf5,
        parquet.read_parquet,
        memory.read_memory,
    )
}

_BY_SUFFIX: dict[str, Reader] = {
    ".npy": binary.read_npy,
    ".npz": archives.read_npz,
    ".csr": sparse.read_csr,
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
_MANIFESTS = ("dataset.yaml", "knn_entries.yaml")
_KNOWN = ".npy, .npz, .fvecs and its family, .fbin and its family, .csr, .hdf5, .parquet, .jsonl or .csv"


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


def locate(source: str | memory.InMemory, role: Role = Role.BASE) -> Sequence[File]:
    """Like `expand`, but the set may also be a benchmark's, a URL or a glob in object storage, or be in memory."""
    if not isinstance(source, str):
        return [source]
    if benchmark := find_benchmark(source):
        return benchmark.base() if role is Role.BASE else [benchmark.queries()]
    if not is_url(source):
        files = expand(source)
        asked = [file for file in files if file.stem.lower() in ("queries", "query")]
        if role is Role.BASE and 0 < len(asked) < len(files):
            raise queries_in_base(source, asked[0])
        return files
    if not (found := find_objects(source)):
        raise InputError(f"{StoredObject(source)} matches no object. Check the URL; a set of objects is a glob.")
    return sorted(found, key=_natural)


def names_objects(source: str) -> bool:
    """Whether a URL is of vector files rather than of a dataset: it is a glob, or ends as a format does."""
    suffix = binary.suffix_of(StoredObject(source))
    return is_url(source) and (bool(set(source) & set("*?[")) or (suffix in _BY_SUFFIX and suffix != ".json"))


def _in_folder(folder: Path) -> list[Path]:
    if manifest := next((name for name in _MANIFESTS if (folder / name).is_file()), None):
        raise InputError(
            f"{folder} is a vectordata dataset, and only a file of vectors is read here. "
            f"Give the file that its {manifest} names for the base or the queries."
        )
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


def _natural(path: File) -> tuple[list[int | str], str]:
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], str(path)


def _recognise(path: File) -> Reader | None:
    if isinstance(path, memory.InMemory):
        return memory.read_memory
    if isinstance(path, StoredObject) and (reader := _BY_SUFFIX.get(binary.suffix_of(path))):
        return reader  # which spares a request
    with reading(path), path.open("rb") as file:
        opening = file.read(64)
    by_content = (reader for magic, reader in _BY_OPENING.items() if opening.startswith(magic))
    return next(by_content, _BY_SUFFIX.get(binary.suffix_of(path)))


def reader_of(path: File, role: Role) -> Reader:
    if reader := _recognise(path):
        return reader
    if role is Role.NEIGHBOURS and binary.is_big_ann_truth(path):
        return binary.read_bin
    raise InputError(f"{path} is in no format that asktwice reads. Give {_KNOWN}, uncompressed.")


def read_chunks(files: Sequence[File], role: Role, column: str | None = None, part: Part = WHOLE) -> Iterator[Chunk]:
    """The `part` of each file. A format that cannot seek goes on past the part's end."""
    for path in files:
        with reading(path):
            if not size_of(path):
                raise InputError(f"{path} is empty. Copy or export it again.")
        if (reader := reader_of(path, role)) in SEEKING:
            read = partial(SEEKING[reader], path, role, column)
            sidecar = sidecar_of(path) if role is Role.BASE else None
            yield from with_sidecar(sidecar, read, part) if sidecar else read(part)
        else:
            chunks = reader(path, role, column)
            yield from (chunk.since(part.start) for chunk in chunks if chunk.first + chunk.rows > part.start)
