"""The folders of VectorDBBench and big-ann: which files are the base and the queries of a truth, and its filters.

A truth's file stands for all that it was computed from, and the folder for its usual truth.
"""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from asktwice.files import binary, sidecars
from asktwice.files.chunk import UNNAMED, Part, Role, reading
from asktwice.files.parquet import read_parquet
from asktwice.files.sparse import read_csr
from asktwice.model.errors import InputError


class Benchmark(ABC):
    def __init__(self, source: Path, files: Sequence[Path]) -> None:
        self.source, self.files = source, files
        self.folder = source if source.is_dir() else source.parent

    @staticmethod
    @abstractmethod
    def is_truth(file: Path) -> bool: ...

    @abstractmethod
    def is_recognised(self) -> bool: ...

    @abstractmethod
    def is_usual(self, truth: Path) -> bool: ...

    @abstractmethod
    def base(self) -> list[Path]: ...

    @abstractmethod
    def queries(self) -> Path: ...

    @abstractmethod
    def filters(self, queries: int) -> list[str] | None:
        """For each query, in the filter language."""

    @cached_property
    def truths(self) -> list[Path]:
        return list(filter(self.is_truth, self.files))

    @property
    def truth(self) -> Path:
        if self.source != self.folder:
            return self.source
        if not self.truths:
            raise InputError(f"{self.folder} holds no truth. Download its neighbors.parquet.")
        if len(usual := list(filter(self.is_usual, self.truths))) != 1:
            raise InputError(
                f"{self.folder} has no one usual truth. In place of the folder, give the file of one: "
                f"{_listed(self.truths)}."
            )
        return usual[0]

    def _require(self, file: Path) -> Path:
        if not file.is_file():
            raise InputError(f"{self.source} needs {file.name}, which is not there. Download that too.")
        return file


class _VectorDBBench(Benchmark):
    _FILTERED = re.compile(r"neighbors_(?:(?P<end>head|tail)_1p|int_(?P<cut>[\d.]+)p|labels_(?P<label>label_[\d.]+p))")

    @staticmethod
    def is_truth(file: Path) -> bool:
        return bool(re.fullmatch(r"neighbors(_.+)?\.parquet", file.name))

    def is_recognised(self) -> bool:
        """A train and a test alone may be two parts of anybody's base."""
        names, orders = {file.name for file in self.files}, {is_ordered for is_ordered, _ in self._trains()}
        has_more = (self.truths and "test.parquet" in names) or sidecars.LABELS_FILE in names
        return len(orders) > 1 or bool(orders and has_more)

    def is_usual(self, truth: Path) -> bool:
        return truth.stem == "neighbors"

    def _trains(self) -> dict[tuple[bool, int], list[Path]]:
        """Copies of the same rows, by whether they are in order and how many files they should have."""
        copies: dict[tuple[bool, int], list[Path]] = {}
        for file in self.files:
            if named := sidecars.TRAIN.fullmatch(file.name):
                copies.setdefault((not named[1], int(named[2] or 1)), []).append(file)
        return copies

    def base(self) -> list[Path]:
        """The shuffled copy first, as VectorDBBench loads it."""
        copies = sorted(self._trains().items())
        for (_, count), files in copies:
            if len(files) == count:
                return files
        (_, count), files = copies[0]
        raise InputError(
            f"{self.folder} has {len(files)} of the {count} files like {files[0].name}. Download them all."
        )

    def queries(self) -> Path:
        return self._require(self.folder / "test.parquet")

    def filters(self, queries: int) -> list[str] | None:
        if not self.truths or self.is_usual(self.truth):
            return None
        if not (named := self._FILTERED.fullmatch(self.truth.stem)):
            raise InputError(
                f"The name of {self.truth} does not say which filter it is the truth of. "
                "Give test.parquet as the queries, with a column 'filter'."
            )
        heads = [head for file in self.base() for head in read_parquet(file, Role.BASE, None, Part(0, 1))]
        if named["label"]:
            if not any(sidecars.LABELS in head.columns for head in heads):
                self._require(self.folder / sidecars.LABELS_FILE)
            return [f"{sidecars.LABELS} = '{named['label']}'"] * queries
        # The percentage is of the rows that are cut. This is the publisher's arithmetic, rounding and all.
        cut = float(f"{named['cut'] or {'head': 1, 'tail': 99}[named['end']]}e-2")
        return [f"{sidecars.ID} >= {int(sum(head.edges[-1] for head in heads) * cut)}"] * queries


class _BigAnn(Benchmark):
    _VECTORS = (".fbin", ".f16bin", ".u8bin", ".i8bin", ".csr")
    _OF_THE_FILTER_TRACK = re.compile(r"GT\.(public|private\.\d+)\.ibin")

    @staticmethod
    def is_truth(file: Path) -> bool:
        suffix = binary.suffix_of(file)
        return suffix == ".ibin" or (suffix not in _BigAnn._VECTORS and binary.is_big_ann_truth(file))

    def is_recognised(self) -> bool:
        return bool(self._vectors(queries=True) and self._vectors(queries=False) and self.truths)

    def is_usual(self, truth: Path) -> bool:
        return len(self.truths) == 1 or not re.search("private|hidden|unfiltered", truth.name)

    def _vectors(self, queries: bool) -> list[Path]:
        vectors = (file for file in self.files if binary.suffix_of(file) in self._VECTORS)
        return [file for file in vectors if ("quer" in file.name.lower()) == queries]

    def base(self) -> list[Path]:
        """A folder may hold the first 10M rows and the first 100M. The truth's last row tells which is its own."""
        truth = binary.read_bin(self.truth, Role.NEIGHBOURS, None)
        last = max((int(chunk.columns[UNNAMED].max()) for chunk in truth), default=0)
        sizes = {file: _rows(file) for file in self._vectors(queries=False)}
        fitting = [file for file, rows in sizes.items() if last < rows <= 2 * (last + 1)]
        if len(fitting) != 1:
            held = ", ".join(f"{file.name} has {rows:,}" for file, rows in sizes.items())
            raise InputError(
                f"{self.truth} lists rows up to {last:,}, which fits no one base beside it: {held}. "
                "Give the truth of a base that is there, or the files one by one."
            )
        return fitting

    def queries(self) -> Path:
        every, is_private = self._vectors(queries=True), _is_private(self.truth)
        if len(found := [file for file in every if _is_private(file) == is_private]) != 1:
            raise InputError(
                f"Cannot tell which queries {self.truth} is the truth of, among {_listed(every)}. "
                "Keep only its own beside it, or give the files one by one."
            )
        return found[0]

    def filters(self, queries: int) -> list[str] | None:
        """A row must have every tag of the query."""
        name, file = self.truth.name, sidecars.tags_file(self.queries())
        if "unfiltered" in name or not (self._OF_THE_FILTER_TRACK.fullmatch(name) or file.is_file()):
            return None
        self._require(sidecars.tags_file(self.base()[0]))
        tags = sidecars.read_tags(self._require(file), self.queries(), queries)
        return [" AND ".join(f"{sidecars.TAGS} HAS {tag}" for tag in own) for own in tags]


def find_benchmark(source: object) -> Benchmark | None:
    if not isinstance(source, str) or not source or not os.path.exists(source := os.path.expanduser(source)):  # noqa: PTH110, PTH111 (Path's raise)
        return None
    with reading(path := Path(source)):
        for kind in (_VectorDBBench, _BigAnn):
            if path.is_dir() or (path.is_file() and kind.is_truth(path)):
                beside = (path if path.is_dir() else path.parent).iterdir()
                found = kind(path, sorted(file for file in beside if file.is_file() and file.name[0] not in "._"))
                if found.is_recognised():
                    return found
    return None


def _rows(file: Path) -> int:
    read = read_csr if file.suffix.lower() == ".csr" else binary.read_bin
    return max((head.edges[-1] for head in read(file, Role.BASE, None, Part(0, 1))), default=0)


def _is_private(file: Path) -> bool:
    return bool(re.search("private|hidden", file.name))


def _listed(files: Sequence[Path]) -> str:
    return ", ".join(file.name for file in files)
