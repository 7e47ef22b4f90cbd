"""One vector field of one collection, as little as an engine must say about it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from asktwice.filters import Filter
from asktwice.filters.evaluate import look_up
from asktwice.model.metric import Metric
from asktwice.model.vectors import Ids
from asktwice.model.verdict import Finding
from asktwice.stores.corpus import InDoubt
from asktwice.stores.experiments import Experiment, Knob
from asktwice.stores.protocol import Key as Key
from asktwice.stores.protocol import Path, Setting, Settings

ROWS_A_PAGE = 2000
MAY_FALL = "The figure may fall"


@dataclass(frozen=True)
class Records:
    """Rows that have a vector."""

    keys: Sequence[Key]
    vectors: NDArray[Any] | None = None  # bool for bits
    payloads: Sequence[Mapping[str, Any] | None] | None = None
    parts: Sequence[NDArray[Any]] | None = None  # all the vectors of each row, where it has several

    def take(self, places: Sequence[int]) -> "Records":
        """`places` are in order."""
        if len(places) == len(self.keys):
            return self
        lists: Sequence[Any] = self.keys, self.payloads, self.parts
        keys, payloads, parts = ([own[at] for at in places] if own else [] for own in lists)
        return Records(keys, None if self.vectors is None else self.vectors[list(places)], payloads, parts)


@dataclass(frozen=True)
class Use:
    """What is known of how the engine answers."""

    path: Path  # EXACT only for a scan of the whole vectors
    through: str
    remedy: str = ""
    findings: tuple[Finding, ...] = ()


def unindexed(indexed: int, rows: int, remedy: str) -> tuple[Finding, ...]:
    """For an engine that scans the rows which it has not indexed yet."""
    message = f"{rows - indexed:,} of {rows:,} vectors are not indexed, and are scanned. {MAY_FALL} once they are."
    return (Finding("unindexed-rows", message, remedy),) if indexed < rows else ()


def scanned(why: str, remedy: str) -> Finding:
    return Finding("store-scanned", f"The store scans: {why}. {MAY_FALL} once an index answers.", remedy)


class RowSource(ABC):
    """The rows of a collection, or of anything else that has keys, vectors and payloads."""

    metric: Metric
    key_name = "id"  # as reports call it
    has_payloads = True
    has_parts = False
    has_snapshot = False
    reads_base = False
    keys_last = True  # a key names the same row in a later snapshot
    lossy: str | None = None  # what it keeps in place of the vectors that it was given

    @abstractmethod
    def count(self, filter: Filter | None = None) -> int:
        """Rows with a vector that the engine holds to match."""

    @abstractmethod
    def read(self, fields: Sequence[str], with_vectors: bool) -> Iterator[Records]:
        """Every row, unfiltered, with at least these top-level payload fields."""

    @abstractmethod
    def get(self, keys: Sequence[Key], fields: Sequence[str]) -> Records:
        """Those of these rows that exist, with their vectors."""

    def whole(self) -> Iterator[Records]:
        """Every row, with its vector and all its other fields."""
        return self.read((), True)

    def label(self, key: Key) -> object:
        """A key as its owner wrote it."""
        return key

    def stamped(self, fields: Sequence[str]) -> Iterator[tuple[Records, Ids]]:
        """As `read` with no vectors, and for each row a 64-bit hash that any write to it changes."""
        raise InDoubt("this store does not say which rows were written")

    def cells(self, keys: Sequence[Key], column: str) -> list[object]:
        """What each of these rows holds in a field, whose name may have dots."""
        path = tuple(column.split("."))
        records = self.get(keys, path[:1])
        found = dict(zip(records.keys, records.payloads or (), strict=False))
        return [look_up(path, found.get(key)) for key in keys]

    def misreading(self, filter: Filter) -> str:
        """Why it may take this filter otherwise for some values alone, and the remedy. Each such is counted."""
        return ""

    def findings_of_rows(self) -> Sequence[Finding]:
        """What reading them has shown."""
        return ()


class Collection(RowSource):
    definition: str
    builds: Mapping[str, str] = {}  # see Context
    settings: Sequence[Setting] = ()  # all that `set` may name, with what holds when it does not
    for_starved_filters = "Index the filter's fields, or give each large group its own collection."
    for_pending_settings = ""  # where a changed setting is reported before it takes effect
    picks_by_filter = False  # `use` may differ from one filter to the next, and is asked about each

    @abstractmethod
    def search(self, vector: NDArray[Any], depth: int, filter: Filter | None, settings: Settings) -> Sequence[Key]: ...

    def exact(self, vector: NDArray[Any], depth: int, filter: Filter | None) -> Mapping[Key, float]:
        """The nearest rows by the engine's own scan of the whole vectors, with their distances as Metric has them."""
        raise NotImplementedError

    @abstractmethod
    def use(self, filter: Filter | None) -> Use: ...

    @abstractmethod
    def knob(self, settings: Settings) -> Knob | None: ...

    @abstractmethod
    def how_to_apply(self, settings: Settings) -> str: ...

    def causes(self, experiment: Experiment) -> Iterable[Finding]:
        """Of a poor recall, that only this engine knows how to show."""
        return ()

    def check(self, settings: Settings) -> None:
        """Raise InputError for values that the engine would ignore."""
