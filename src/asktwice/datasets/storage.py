"""Bytes by location, local or remote. No file is held open, so a facet may have any number of shards."""

from pathlib import Path

from asktwice.datasets import web
from asktwice.datasets.locations import is_remote
from asktwice.datasets.remote import Absent, RemoteFile
from asktwice.files.chunk import reading
from asktwice.model.progress import Progress


class LocalFile:
    def __init__(self, location: str) -> None:
        self.name, self._path = location, Path(location)
        with reading(self._path):
            if not self._path.is_file():
                raise Absent(f"{location} does not exist, or is not a file. Restore it, or correct the manifest.")
            self.size = self._path.stat().st_size

    def read(self, start: int, stop: int) -> bytes:
        with reading(self._path), self._path.open("rb") as file:
            file.seek(start)
            return file.read(max(0, min(stop, self.size) - start))


File = LocalFile | RemoteFile


class Storage:
    """The files of one opening, so that profiles which share one share its state."""

    def __init__(self, progress: Progress | None = None) -> None:
        self.progress = progress or Progress()
        self._files: dict[str, File] = {}

    def open(self, location: str) -> File:
        if location not in self._files:
            self._files[location] = RemoteFile(location, self.progress) if is_remote(location) else LocalFile(location)
        return self._files[location]

    def find(self, location: str) -> File | None:
        try:
            return self.open(location)
        except Absent:
            return None

    def document(self, location: str) -> bytes | None:
        if is_remote(location):
            return web.get_document(location, self.progress)
        file = self.find(location)
        return None if file is None else file.read(0, file.size)
