"""What a benchmark needs of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

from numpy.typing import NDArray

from asktwice.filters import Filter, tree
from asktwice.model.errors import ArgumentError
from asktwice.model.metric import Metric
from asktwice.model.vectors import Ids
from asktwice.model.verdict import Finding
from asktwice.stores.columns import ColumnType, Field, by_key
from asktwice.stores.protocol import Settings
from asktwice.stores.scratch import MARK as MARK
from asktwice.stores.scratch import Scratch
from asktwice.stores.shapes import Shape

ID, VECTOR = "asktwice_id", "asktwice_vector"


@dataclass(frozen=True)
class Layout:
    """One table or collection. Its name follows from the data and the build, so a second run finds it."""

    name: str
    rows: int
    dimensions: int
    metric: Metric
    columns: Mapping[str, ColumnType]
    indexed: Sequence[str]  # the columns that predicates use
    build: Settings  # with the defaults filled in
    recipe: Any = None  # the engine's own account of the index, in place of `build`, which cannot say all
    compound: Sequence[Field] = ()  # the lists, and the values within objects, that predicates use

    @cached_property
    def fields(self) -> Mapping[tree.Key, Field]:
        return by_key(self.columns, self.compound)

    @property
    def indexed_fields(self) -> list[Field]:
        return [*(self.fields[name,] for name in self.indexed), *self.compound]


@dataclass(frozen=True)
class Slice:
    """Some rows. A row's id is its ordinal."""

    ids: Ids
    vectors: NDArray[Any]
    payloads: Sequence[dict[str, Any]]


@dataclass(frozen=True)
class Batch:
    ids: Sequence[int]
    vectors: NDArray[Any]  # float32
    payloads: Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Question:
    vector: NDArray[Any]
    filter: Filter | None
    shape: Shape
    comparands: Sequence[Any]


Search: TypeAlias = Callable[[Question], Sequence[int]]


class BenchTarget(ABC):
    engine: str
    name: str  # with no secret in it
    version: str
    embedded: bool
    metrics: Sequence[Metric] = (Metric.L2, Metric.COSINE, Metric.IP)
    build_defaults: Settings  # every name that `build` takes
    build_ranges: Mapping[str, tuple[int, int]] = {}  # lowest and highest, where the engine has limits
    unnamed_at_default: Collection[str] = ()  # left out of a layout's name, so that loads from before them are found
    setting_names: Sequence[str]
    rows_a_batch = 1000
    most_writers = 64
    most_k = 10_000
    on_lists: Collection[str] = ()  # the tests that mean on a list what they do to the reference, as `word_of` has them
    has_as_equals = False  # its index on a list serves `=`, and not HAS
    nests = False  # it filters by a key within an object

    def __init__(self, scratch: Scratch | None = None) -> None:
        """One that is made without a Scratch has its own name, `mark` and `drop`."""
        if scratch is not None:
            self.scratch, self.name, self.embedded = scratch, str(scratch.address), not scratch.address.host

    def check_build(self, build: Settings) -> None:
        """Every parameter but `index` and `quantization` is a whole number, unless the engine knows better."""
        for name, value in build.items():
            if name in ("index", "quantization") or value == self.build_defaults[name]:
                continue
            if not (value.isascii() and value.isdigit()):
                raise ArgumentError("build", f"{name} cannot be {value!r}. Give a whole number.")
            low, high = self.build_ranges.get(name, (0, int(value)))
            if not low <= int(value) <= high:
                raise ArgumentError("build", f"{name} cannot be {value}. Give a number from {low} to {high:,}.")

    def check_settings(self, settings: Settings) -> None:
        for name, value in settings.items():
            if not (value.isascii() and value.isdigit() and int(value) > 0):
                raise ArgumentError("set", f"{name} cannot be {value!r}. Give a whole number, from 1.")

    def ignored(self, build: Settings) -> Collection[str]:
        """The build parameters and search settings that this kind of index has no use for. A sweep skips them."""
        return ()

    def why_idle(self, layout: Layout, k: int, name: str, value: str) -> str | None:
        """Why a search setting would have no effect on this build, if it would have none."""
        return None

    @abstractmethod
    def schema(self, layout: Layout) -> list[str]:
        """What `create` and `index` will do, for a dry run."""

    @abstractmethod
    def statement(self, layout: Layout, question: Question, k: int) -> str:
        """The prepared statement for a question's shape, or else its rendered form. May raise Unsupported."""

    def mark(self, layout: Layout) -> str | None:
        return self.scratch.mark(layout.name)

    @abstractmethod
    def create(self, layout: Layout) -> None: ...

    @abstractmethod
    def arrived(self, layout: Layout) -> Iterable[Sequence[int]]:
        """The ids that the store really holds, in pages."""

    @abstractmethod
    def writer(self, layout: Layout) -> AbstractContextManager[Callable[[Batch], None]]:
        """For one thread."""

    @abstractmethod
    def index(self, layout: Layout) -> None:
        """Build whatever is not built yet, and wait for it."""

    @abstractmethod
    def unbuilt(self, layout: Layout) -> str | None:
        """Why the index is not ready, if it is not."""

    @abstractmethod
    def searcher(self, layout: Layout, k: int, settings: Settings) -> AbstractContextManager[Search]:
        """For one thread."""

    def drop(self, layout: Layout) -> None:
        self.scratch.drop(layout.name)

    def size(self, layout: Layout) -> int | None:
        """The bytes of the built vector index, with the vectors or codes that it is searched by. Never a guess."""
        return None

    def scans(self, layout: Layout, questions: Sequence[Question], k: int, settings: Settings) -> list[Finding]:
        """What is known of questions that the engine answers without its index."""
        return []


def one_of(name: str, value: str, allowed: Iterable[str]) -> None:
    if value not in allowed:
        raise ArgumentError("build", f"{name} cannot be {value!r}. Use one of: {', '.join(allowed)}.")
