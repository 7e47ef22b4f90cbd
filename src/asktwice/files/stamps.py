"""Tell, without reading it through, whether a file is the one that was seen before or elsewhere."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from asktwice.cluster.workers import Unseen
from asktwice.files.chunk import reading
from asktwice.files.objects import File
from asktwice.model.errors import InputError

_SAMPLES, _SAMPLE_BYTES = 8, 512
_AT_ONCE = 16


@dataclass(frozen=True)
class Stamp:
    """Equal for a faithful copy on another machine."""

    size: int
    content: str  # a hash of a few places, or what the store calls this edition
    modified: int = 0  # in seconds, which is all that some ways of copying keep
    # Changes with every write, even one that puts the time back, but means nothing on another machine.
    written: str = field(default="", compare=False)


def stamp(path: File) -> Stamp:
    if not isinstance(path, Path):
        return Stamp(*path.describe())
    with reading(path), path.open("rb", buffering=0) as file:
        status, digest = os.fstat(file.fileno()), sha256()
        for sample in range(_SAMPLES):
            file.seek(max(0, status.st_size - _SAMPLE_BYTES) * sample // (_SAMPLES - 1))
            digest.update(file.read(_SAMPLE_BYTES))
    return Stamp(status.st_size, digest.hexdigest(), int(status.st_mtime), f"{status.st_mtime_ns} {status.st_ctime_ns}")


def stamp_all(files: Sequence[File]) -> list[Stamp]:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return list(pool.map(stamp, files))


def require_same(name: object, look: Callable[[], Stamp], expected: Stamp) -> None:
    """On a worker: hold a file to what the client saw."""
    try:
        found = look()
    except InputError as error:
        raise Unseen(f"cannot see what the client sees. {error} Every worker needs it at the same path.") from None
    if found != expected:
        sizes = f"{found.size:,} bytes, not {expected.size:,}"
        how = sizes if found.size != expected.size else "other content"
        how = "another modification time" if (found.size, found.content) == (expected.size, expected.content) else how
        raise Unseen(
            f"sees {name} differently from the client: with {how}. "
            "Give every machine the same unchanging file; a copy must keep its time, as with rsync -a."
        )
