"""Files in object storage, through fsspec. Each process takes its credentials from its own environment."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any, Literal

from asktwice.model.errors import InputError
from asktwice.model.secrets import redact

# Web and file URLs name datasets.
_URL = re.compile(r"(?!https?:|file:)[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_BUFFER_BYTES = 1 << 20
# What the stores call the mark that changes with an object's content, the surest first.
_EDITIONS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "updated", "created")


def is_url(source: str) -> bool:
    return bool(_URL.match(source))


@dataclass(frozen=True)
class StoredObject:
    """As much of a Path as the readers use."""

    url: str

    def __str__(self) -> str:
        return redact(self.url)

    @property
    def name(self) -> str:
        return PurePosixPath(self.url).name

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.url).suffix

    def absolute(self) -> "StoredObject":
        return self

    def describe(self) -> tuple[int, str]:
        """Its size and its edition."""
        with _asking(self.url) as (store, path):
            info = store.info(path)
        return int(info["size"]), next((str(info[key]).strip('"') for key in _EDITIONS if info.get(key)), "")

    def exists(self) -> bool:
        with _asking(self.url) as (store, path):
            try:
                return bool(store.info(path)["type"] == "file")
            except FileNotFoundError:
                return False

    def read(self, start: int, stop: int) -> bytes:
        with _asking(self.url) as (store, path):
            return bytes(store.cat_file(path, start=start, end=stop))

    def open(self, mode: Literal["rb"]) -> IO[bytes]:
        with _asking(self.url) as (store, path):
            return io.BufferedReader(_Ranges(self.url, store.open(path, mode, cache_type="none")), _BUFFER_BYTES)


File = Path | StoredObject


def size_of(path: File) -> int:
    return path.stat().st_size if isinstance(path, Path) else path.describe()[0]


def find_objects(url: str) -> list[StoredObject]:
    """The one object of that name, or those that a glob matches, but for names that start with `.` or `_`."""
    if not set(url) & set("*?["):
        return [StoredObject(url)] if StoredObject(url).exists() else []
    with _asking(url) as (store, pattern):
        listed = store.glob(pattern, detail=True)
        paths = [path for path, info in listed.items() if info["type"] == "file"]
        paths = [path for path in paths if not PurePosixPath(path).name.startswith((".", "_"))]
        # Some stores keep their host in the part of the URL that is not the path.
        named = (lambda path: url.removesuffix(pattern) + path) if url.endswith(pattern) else store.unstrip_protocol
        return [StoredObject(named(path)) for path in paths]


class _Ranges(io.RawIOBase):
    """Keeps a store's faults from being taken for damage to the file."""

    def __init__(self, url: str, file: Any) -> None:
        self._url, self._file = url, file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return int(self._file.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        with _faults(self._url):
            return int(self._file.readinto(buffer))

    def close(self) -> None:
        self._file.close()
        super().close()


@contextmanager
def _asking(url: str) -> Iterator[tuple[Any, str]]:
    with _faults(url):
        from fsspec.core import url_to_fs

        store, path = url_to_fs(url)
        store.invalidate_cache()  # a worker lives on from run to run
        yield store, path


@contextmanager
def _faults(url: str) -> Iterator[None]:
    """Every store's client has errors of its own, with no base in common."""
    try:
        yield
    except Exception as error:
        said = " ".join(str(error).split()).rstrip(".")[:200] or type(error).__name__
        remedy = "Check the URL, and the store's endpoint and credentials."
        if isinstance(error, FileNotFoundError):
            said = "there is no such object"
        elif isinstance(error, ImportError):
            remedy = "For s3://, run pip install '.[s3]' in asktwice's folder. Other stores need their fsspec package."
        raise InputError(redact(f"Cannot read {url}: {said}. {remedy}")) from None
