"""What the jobs need of an engine."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from asktwice.model.errors import InputError
from asktwice.model.metric import Metric
from asktwice.model.progress import Progress
from asktwice.model.vectors import Block, Ids, Ranked
from asktwice.model.verdict import Finding
from asktwice.stores.experiments import Knob, Lab

if TYPE_CHECKING:
    from asktwice.files import QueryTable

# One query or stored value: a 1-D numpy array (bool for bits), a one-row CSR array, or the store's own
# text for a type that the oracle does not know.
Value: TypeAlias = Any
Settings: TypeAlias = Mapping[str, str]
LOCKED = "(locked)"  # in place of a part of an Index that cannot be read just now


@dataclass(frozen=True, kw_only=True)
class Index:
    """One way to order by distance: an index with one of its columns and operators."""

    index: str
    table: str
    access_method: str
    operator: str
    column: str
    position: int = 1  # of the column in the index
    metric: Metric | None
    predicate: str | None = None  # of a partial index
    valid: bool = True


@dataclass(frozen=True, kw_only=True)
class Scope:
    """Which question is asked of an index, and under which settings."""

    operator: str | None = None
    metric: Metric | None = None  # of the full vectors, where the index cannot tell
    base: str | None = None  # a file of the original vectors, for an index that has lost them
    where: str | None = None
    per: str | None = None
    statement: str | None = None
    truth_statement: str | None = None
    key: tuple[str, ...] = ()
    server_truth: bool = False
    settings: Settings = field(default_factory=dict)
    settings_of: str | None = None

    @property
    def is_bare(self) -> bool:
        """A bare nearest-neighbour query, which a store must answer from the named index."""
        return self.where is None and self.per is None and self.statement is None


@dataclass(frozen=True, eq=False)
class Row:
    id: int  # holds only within one session
    name: str
    value: Value
    key: tuple[str, ...] | None = None  # holds across sessions
    group: str | None = None
    parameters: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Query:
    name: str
    value: Value
    excluded: tuple[Row, ...] = ()  # the stored rows it was made from, which count on neither side
    group: str | None = None
    parameters: Mapping[str, object] = field(default_factory=dict)


class Path(StrEnum):
    INDEX = "index"
    EXACT = "exact"
    OTHER_INDEX = "other-index"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Answer:
    ids: Sequence[int]
    path: Path = Path.INDEX
    through: str = ""  # the plan in a few words
    error: str | None = None
    seconds: float | None = None


@dataclass(frozen=True)
class Cost:
    """Bytes that the store expects to read."""

    scan: int
    draw: int = 0


@dataclass(frozen=True)
class Census:
    """The rows that a search may return."""

    rows: int
    groups: Mapping[str, int] = field(default_factory=dict)
    without_distance: int = 0  # zero vectors under cosine


@dataclass(frozen=True)
class Setting:
    name: str
    value: str
    source: str


@dataclass(frozen=True)
class Context:
    """Under what conditions a session measures."""

    settings: tuple[Setting, ...] = ()
    definition: str = ""
    findings: tuple[Finding, ...] = ()
    doubts: tuple[Finding, ...] = ()  # reasons why the figure cannot settle anything
    notes: tuple[str, ...] = ()  # limits that hold however healthy the index is
    details: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Width:
    """The most rows that a search can return, and what sets that."""

    rows: int
    set_by: str


class Reference(Protocol):
    """A source of truth. Its answers hold one Ranked for the full vectors, then one for a reduced copy."""

    name: str
    scans_for_each_query: bool

    def nearest(self, queries: Sequence[Query], depth: int, progress: Progress) -> tuple[Ranked, ...]: ...

    def distances(self, queries: Sequence[Query], ids: Ids) -> tuple[Ranked, ...]: ...

    def census(self, groups: Sequence[str]) -> Census: ...


class ReducedCopy(Protocol):
    """The quantised or shortened vectors that an index holds."""

    metric: Metric

    def reduce(self, values: Sequence[Value]) -> list[Value]: ...


class Session(ABC):
    """One index, seen in one snapshot where the engine has them."""

    metric: Metric | None
    reference: Reference | None = None  # None leaves the truth to the oracle
    reduced: ReducedCopy | None = None
    is_filtered = False

    @abstractmethod
    def cost(self) -> Cost: ...

    @abstractmethod
    def example(self) -> Value:
        """Any stored value, which shows the type and dimensions. Refuses if there is none."""

    @abstractmethod
    def draw(self, count: int, seed: int) -> list[Row]:
        """Up to `count` rows in scope, uniformly and in random order. A longer draw extends a shorter."""

    @abstractmethod
    def admit(self, table: "QueryTable") -> list[Query]:
        """A user's queries, rounded as the engine will round them."""

    @abstractmethod
    def search(
        self, queries: Sequence[Query], depth: int, settings: Settings | None = None, timed: bool = False
    ) -> list[Answer]:
        """Ask the subject. `settings` hold for this call alone."""

    @abstractmethod
    def scan(self, groups: Sequence[str]) -> Iterator[Block]:
        """Every row in scope. A block's groups are positions in `groups`, if that is not empty."""

    @abstractmethod
    def fetch(self, ids: Ids, groups: Sequence[str]) -> Iterator[Block]:
        """What `scan` would yield of these rows."""

    @abstractmethod
    def context(self, census: Census | None) -> Context: ...

    def expected_rows(self) -> int | None:
        return None

    def names(self, ids: Sequence[int]) -> list[str]:
        return [str(row) for row in ids]

    def width(self, answers: Sequence[Answer], settings: Settings | None = None) -> Width | None:
        return None

    def draw_within(self, counts: Mapping[str, int], seed: int) -> list[Row]:
        """Up to so many rows of each group, uniformly."""
        raise InputError("This store cannot filter each query by its own value. Use --where.")

    def spell_groups(self, groups: Sequence[str]) -> list[str]:
        """Give values that the engine holds equal one spelling."""
        return list(groups)

    def select_queries(self, statement: str, most: int, seed: int) -> list[Query]:
        raise InputError("This store has no SQL. Give the queries as a file, with --queries.")

    @abstractmethod
    def rows_by_key(self, keys: Sequence[tuple[str, ...]]) -> list[Row]:
        """Those of an earlier session's rows that are still in scope."""

    @abstractmethod
    def rows_by_fingerprint(self, marks: Set[str]) -> dict[str, Row]:
        """One row in scope for each `fingerprint` that some row has."""

    def twins(self, marks: Set[str], most: int) -> dict[str, list[Row]]:
        """Like `rows_by_fingerprint`, with up to `most` rows for each, in an order that does not vary."""
        return {mark: [row] for mark, row in self.rows_by_fingerprint(marks).items()}

    def knob(self, name: str | None = None) -> Knob | None:
        """The named search setting, or else the index's own if we know it."""
        return None

    def experiments(self) -> AbstractContextManager[None]:
        """Within this, a failure is a Refusal that leaves the session usable if it can."""
        return nullcontext()

    def diagnose(self, lab: Lab) -> list[Finding]:
        """Causes of a poor recall that only this engine has."""
        return []

    def how_to_apply(self, settings: Settings) -> str:
        return "\n".join(f"{name} = {value}" for name, value in settings.items())

    def how_to_rebuild(self) -> str:
        return "Rebuild the index with more generous build parameters."


class Store(ABC):
    """A target. It holds no connection between calls."""

    @property
    @abstractmethod
    def name(self) -> str:
        """The same for every spelling of the target, with no secret in it. Needs no connection."""

    @abstractmethod
    def indexes(self) -> list[Index]: ...

    @abstractmethod
    def choose(self, names: Sequence[str], scope: Scope) -> list[Index]:
        """What to measure: the named indexes, or else all that the scope can apply to."""

    def find(self, earlier: Index, scope: Scope) -> Index | None:
        """The index that now bears an earlier one's name."""
        return next((index for index in self.indexes() if index.index == earlier.index), None)

    @abstractmethod
    def session(self, index: Index, scope: Scope) -> AbstractContextManager[Session]: ...


class Snapshot(ABC):
    """One view of some rows, in which the indexes over them can be measured side by side."""

    indexes: Sequence[Index]  # those that one scan serves

    @abstractmethod
    def session(self, index: Index, alone: bool = False) -> AbstractContextManager[Session]:
        """Unless it is `alone`, another may be opened and closed within it, and its failure spoils no other."""

    @abstractmethod
    def scan(self, readers: Sequence[tuple[Session, Sequence[str]]]) -> Iterator[Sequence[Block]]:
        """In one pass, what each session's own `scan` of these groups would yield. A block may be empty."""


class SharingStore(Store):
    """A store that can share one scan between indexes, and split it between connections. None has to."""

    @abstractmethod
    def snapshot(self, indexes: Sequence[Index], scope: Scope, jobs: int) -> AbstractContextManager[Snapshot]:
        """For the first index, and any of the others that can share its scan; over up to `jobs` connections."""
