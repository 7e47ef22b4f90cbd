"""A place of our own in a store, to create, load, index and drop things in. We write nowhere else."""

import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from asktwice.stores.address import Address, folder_of, parse_address, reaching
from asktwice.stores.engines import split_target

# Written on whatever we keep. Nothing without it is ever loaded into or dropped.
MARK = "asktwice bench 1"
SCRATCH_PREFIX = "asktwice_probe_"
_MARK_FILE = "asktwice.txt"


def scratch_name() -> str:
    return SCRATCH_PREFIX + secrets.token_hex(8)


class Scratch(ExitStack):
    """Opened from a target, which is created if it is a path. What is entered on it is closed with it."""

    parse: Callable[[str], Any]
    connect: Callable[..., AbstractContextManager[Any]]

    def __init__(self, target: str) -> None:
        super().__init__()
        self.address = self.parse(target)

    @cached_property
    def client(self) -> Any:
        return self.enter_context(self.connect(self.address, create=True))

    def mark(self, name: str) -> str | None:
        """What is written on the thing with this name, or None if there is no such thing."""
        raise NotImplementedError

    def names(self, prefix: str) -> list[str]:
        """Of the things that start so, whoever made them."""
        raise NotImplementedError

    def drop(self, name: str) -> None:
        raise NotImplementedError

    def ping(self) -> None:
        """Raise InputError if the engine is out of reach, so that an outage is not taken for an answer."""
        with reaching(self.address, self.address.scheme.partition("-")[0]):
            self.mark(scratch_name())

    @contextmanager
    def temporary(self, create: Callable[[str], Any]) -> Iterator[str]:
        """The name of a new thing, which is gone on leaving."""
        create(name := scratch_name())
        try:
            yield name
        finally:
            self.drop(name)


class Folders(Scratch):
    """For engines that keep each thing in a folder of its own."""

    @staticmethod
    def parse(target: str) -> Address:
        return parse_address(target, (split_target(target).scheme,), {})

    @cached_property
    def folder(self) -> Path:
        return self.enter_context(folder_of(self.address, "", create=True))

    def create(self, name: str) -> None:
        (self.folder / name).mkdir(parents=True)
        (self.folder / name / _MARK_FILE).write_text(MARK)

    def mark(self, name: str) -> str | None:
        file = self.folder / name / _MARK_FILE
        return file.read_text() if file.is_file() else "" if file.parent.exists() else None

    def names(self, prefix: str) -> list[str]:
        return [path.name for path in self.folder.glob(f"{prefix}*")]

    def drop(self, name: str) -> None:
        shutil.rmtree(self.folder / name)
