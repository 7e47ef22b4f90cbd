"""A corpus: rows in one snapshot, which can be drawn, scanned and fetched."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self

from numpy.typing import NDArray

from asktwice.filters import Filter
from asktwice.model.errors import InputError
from asktwice.model.metric import Metric
from asktwice.model.progress import Progress
from asktwice.model.sent import Sent
from asktwice.model.vectors import Block, Ids, Ranked
from asktwice.model.verdict import Finding
from asktwice.stores.protocol import Context, Key, Question, Row, Value

if TYPE_CHECKING:
    from asktwice.files import QueryTable


@dataclass(frozen=True)
class Cost:
    """The rows that the store expects to find, and the bytes that it expects to read."""

    rows: int
    scan: int
    draw: int = 0
    found_row: int = 0  # for each row that a search finds, where no scan has brought it


@dataclass(frozen=True)
class Census:
    """The rows that a search may return."""

    rows: int
    groups: Mapping[str, int] = field(default_factory=dict)
    without_distance: int = 0  # zero vectors under cosine


class Labelled(NamedTuple):
    """A row as a search, or an export, names it."""

    label: str
    id: int
    key: Key
    group: str | None  # None if it is out of scope, and "" where there are no groups


class Exported(NamedTuple):
    """Some whole rows."""

    labels: Sequence[Any]  # each row's value of the export's key: None if it has none, and a list for several columns
    ids: Sequence[int]
    keys: Sequence[Key]
    vectors: NDArray[Any] | Sequence[bytes] | None  # bytes where a row's value is not one dense vector
    fields: Sequence[Mapping[str, Any] | None]


@dataclass(frozen=True)
class Export:
    key: Sequence[str]  # the columns that name a row; none if only its number does
    size: int  # about how many bytes will be read
    pages: Iterator[Exported]  # which reads nothing until it is asked
    lists_null_vectors: bool = False  # most stores show only the rows that have a vector
    untyped: bool = False  # every cell is text, so an empty one may be null


class Reference(Protocol):
    """A truth that the store computes itself, by one scan for each question."""

    name: str
    findings: Sequence[Finding]
    counts_as_scans: bool  # one against `max_scan` for each question
    may_sample: bool  # nobody asked for it, so it takes fewer questions rather than refuse them all

    @property
    def doubts(self) -> Sequence[Finding]: ...

    def nearest(self, questions: Sequence[Question], depth: int, progress: Progress) -> Ranked: ...

    def distances(self, questions: Sequence[Question], ids: Ids) -> Ranked: ...

    def census(self, groups: Sequence[str]) -> Census | None: ...


class Eligible(Protocol):
    """The rows that one filter keeps, which only the store can tell."""

    def estimate(self) -> float: ...

    def rows(self, among: Ids | None = None) -> Ids:
        """In order of id."""

    def rows_of_each(self, filters: Sequence[Self]) -> Iterator[tuple[Self, Ids]]:
        """Of some filters of the same statements, in as few passes as may be."""


@dataclass(frozen=True)
class Reach:
    """What a statement lets one question find, beside the scope."""

    eligible: Eligible | None = None
    offset: int = 0  # the nearest rows that it skips
    within: float = math.inf  # the farthest distance that it allows
    afterwards: Eligible | None = None  # what it keeps of its page
    limit: int | None = None  # the size of that page


class ReducedCopy(Protocol):
    """The quantised or shortened vectors that an index holds."""

    metric: Metric

    def reduce(self, values: Sequence[Value]) -> list[Value]: ...


class InDoubt(Exception):
    """Only a full scan will do. Its message goes on from "since"."""


@dataclass(frozen=True)
class Written:
    """Every row that may differ from what an earlier snapshot had under its id, in scope or not."""

    ids: Ids
    rows: int  # about how many there are in all
    bytes: int  # that finding and fetching them reads
    existing: Callable[[Ids], Ids]  # those of some other rows that have not been deleted
    census: Callable[[Sequence[str]], Census] | None = None  # for some groups, if it reads no vector


class Changes(Protocol):
    """Of a corpus in which a row that is not written keeps its id, its vector and its place in every filter."""

    @property
    def mark(self) -> Mapping[str, Any]:
        """Of this snapshot, as JSON can hold it. It is stored, so it has no secret."""

    def since(self, mark: Mapping[str, Any]) -> Written:
        """Raises InDoubt."""


class Corpus(ABC):
    metric: Metric | None
    reference: Reference | None = None  # None leaves the truth to the oracle
    reduced: ReducedCopy | None = None
    reach: Callable[[Question], Reach] | None = None
    applied: Collection[str] = ()  # the scope's settings that hold for the reading of the rows
    reads_base = False  # it takes its vectors from the scope's `base` by itself
    is_lossy = False  # its vectors are reconstructions, which the store itself does not quite rank by
    has_exact_search = False  # of the store's own, which would spare the copying of its rows
    scans_only_its_scope = False  # so that a filter makes it cheaper
    has_parts = False  # a row has several vectors, of which its Row holds one
    no_own_filters: str | None = None  # why a question cannot have a filter, and what to do instead
    k_column = "k"  # of the queries
    most_k: int | None = None  # that the scope's statement can give

    @abstractmethod
    def cost(self) -> Cost: ...

    @abstractmethod
    def example(self) -> Value:
        """Any stored value, which shows the type and dimensions. Refuses if there is none."""

    @abstractmethod
    def draw(self, count: int, seed: int) -> list[Row]:
        """Up to `count` rows in scope, uniformly and in random order. A longer draw extends a shorter."""

    @abstractmethod
    def draw_within(self, counts: Mapping[str, int], seed: int) -> list[Row]:
        """Up to so many rows of each group, uniformly."""

    @abstractmethod
    def admit(self, table: "QueryTable") -> list[Question]:
        """A user's queries, rounded as the engine will round them."""

    @abstractmethod
    def scan(self, questions: Sequence[Question]) -> Iterator[Block]:
        """Every row that these may find, with its position in `groups_of` them and the fields that they filter by."""

    @abstractmethod
    def fetch(self, ids: Sequence[int], questions: Sequence[Question]) -> Iterator[Block]:
        """What `scan` would yield of these rows."""

    @abstractmethod
    def names(self, ids: Sequence[int]) -> list[str]: ...

    @abstractmethod
    def rows_by_key(self, keys: Sequence[tuple[str, ...]]) -> list[Row]:
        """Those of an earlier snapshot's rows that are still in scope."""

    @abstractmethod
    def twins(self, marks: Set[str], most: int) -> dict[str, list[Row]]:
        """For each `fingerprint`, up to `most` rows in scope that have it, in an order that does not vary."""

    @abstractmethod
    def labels(self) -> tuple[Sequence[str], Iterator[Labelled]]:
        """The columns that name a row (the scope's `key`, or else the store's own), and every row, in scope or not."""

    @abstractmethod
    def rows(self, ids: Sequence[int]) -> list[Row]:
        """Those of these rows that are in scope."""

    @abstractmethod
    def cells(self, ids: Sequence[int], column: str) -> list[object]:
        """What each of these drawn rows holds in a column, or in a dotted field of one."""

    def typed_cells(self, ids: Sequence[int], column: str) -> list[object]:
        """As `cells`, but a number, a truth value or a list is one, and not its text."""
        return self.cells(ids, column)

    def export(self, spare_key: Sequence[str] = ()) -> Export:
        """Every row, in scope or not. They are named as by `labels`, or by `spare_key` if the store has no key."""
        raise InputError("This store cannot give its rows whole. Export them, and give file:PATH in its place.")

    def remember(self, keys: Sequence[Key]) -> None:  # noqa: B027
        """The ids of these labelled rows may be asked about."""

    @abstractmethod
    def group_values(self, group: str) -> Sequence[object]:
        """A group's value for each key of `per`, in the type that the store gives it."""

    @abstractmethod
    def context(self, census: Census | None) -> Context: ...

    def spell_groups(self, groups: Sequence[str]) -> list[str]:
        """Give values that the engine holds equal one spelling."""
        return list(groups)

    def bound_columns(self, columns: Sequence[str]) -> Collection[str]:
        """Those of the queries' columns that the scope's statement binds."""
        return ()

    def on_payloads(self, filter: Filter) -> Filter:
        """A question's filter, as it must be put to the payloads of `scan`."""
        return filter

    def changes(self, questions: Sequence[Question]) -> Changes:
        """Raises InDoubt."""
        raise InDoubt("this store does not say which rows were written")

    def replayed(self, searches: Sequence[Sent]) -> list[Question | None]:
        """Of a snapshot's `replay`: each search as a question, if it can still be asked."""
        raise NotImplementedError

    def select_queries(self, statement: str, most: int, seed: int) -> list[Question]:
        raise InputError("This store has no SQL. Give the queries as a file, with `queries=`.")
