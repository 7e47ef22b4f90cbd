"""The plain data that passes between the jobs and an engine."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Any, TypeAlias

from asktwice.filters import Filter
from asktwice.model.metric import Metric
from asktwice.model.sent import Sent
from asktwice.model.verdict import Finding

if TYPE_CHECKING:
    from asktwice.files.memory import InMemory

Key: TypeAlias = int | str  # a store's own name for a row
# One query or stored value: a 1-D numpy array (bool for bits), a one-row CSR array, or the store's own
# text for a type that the oracle does not know.
Value: TypeAlias = Any
Settings: TypeAlias = Mapping[str, str]
LOCKED = "(locked)"  # in place of a part of an Index that cannot be read just now
IN_MEMORY = "memory:"  # in place of the path of rows that have none
GIVEN = "`set=`"  # the source of a Setting that the user gave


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
class UserSearch:
    """A function or a URL that is asked in place of an index."""

    name: str  # module:function, or the URL
    function: Callable[..., Any] | None = None  # where Python gave the function itself
    folder: str | None = None  # that the function can be imported from
    request: str | None = None  # a JSON template
    ids: str | None = None  # a JMESPath
    headers: Mapping[str, str] = field(default_factory=dict)  # with their variables unexpanded
    timeout: float | None = None
    rate: float | None = None

    @property
    def is_url(self) -> bool:
        return "://" in self.name


@dataclass(frozen=True)
class Shape:
    """The logged searches of one column that differ only in their values."""

    statement: str  # with $1, $2... in place of every value
    rows: Index  # the column, not any index of it
    searches: Sequence[Sent]

    def is_like(self, other: "Shape") -> bool:
        return (self.statement, self.rows) == (other.statement, other.rows)


@dataclass(frozen=True)
class Seen:
    """A search that the store has counted, without its values."""

    statement: str
    calls: int
    covered: bool  # by a bare index's figure
    why_not: str | None


@dataclass(frozen=True, kw_only=True)
class Embedder(UserSearch):
    """A function or a URL that turns questions into vectors. It is named and found as a search is."""

    model: str | None = None
    text_column: str | None = None  # of the rows, to check the model by


@dataclass(frozen=True, kw_only=True)
class Scope:
    """What holds for every question of a run: which rows, asked how, and under which settings."""

    operator: str | None = None
    metric: Metric | None = None  # of the full vectors, where the index cannot tell
    base: "str | InMemory | None" = None  # the original vectors, for a store that has lost them
    where: str | None = None
    per: str | None = None
    statement: str | None = None
    truth_statement: str | None = None
    key: tuple[str, ...] = ()
    server_truth: bool = False
    settings: Settings = field(default_factory=dict)
    settings_of: str | None = None
    search: UserSearch | None = None
    shape: Shape | None = None  # of traffic, whose text is also `statement`
    is_compared: bool = False  # with another target, row by row, so even reconstructions may be read

    @property
    def of_rows(self) -> "Scope":
        """Equal for the runs that can share a snapshot."""
        return replace(self, statement="", shape=None) if self.shape else self

    def subject(self, index: Index) -> str:
        """The name of what is measured. Under a user's search, the index only says which rows."""
        return self.search.name if self.search else index.index

    @property
    def is_bare(self) -> bool:
        """A bare nearest-neighbour query, which a store must answer from the named index."""
        return self.where is None and self.per is None and self.statement is None


@dataclass(frozen=True, eq=False)
class Row:
    id: int  # holds only within one snapshot
    name: str
    value: Value
    key: tuple[str, ...] | None = None  # holds across snapshots
    group: str | None = None
    parameters: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Question:
    name: str
    value: Value
    k: int = 10
    # Which rows it may find, within the scope: those with this value of `per`, and those that meet this filter.
    group: str | None = None
    filter: Filter | None = None
    excluded: tuple[Row, ...] = ()  # the stored rows it was made from, which count on neither side
    settings: Settings = field(default_factory=dict)  # laid over the scope's
    parameters: Mapping[str, object] = field(default_factory=dict)
    text: str | None = None  # that it was embedded from
    sent: Sent | None = None  # the logged search that it is
    filtered_by: str | None = None  # that search's filter values, for a report

    @property
    def label(self) -> str | None:
        return self.filtered_by if self.group is None else self.group

    @property
    def depth(self) -> int:
        return self.k + len(self.excluded)


def groups_of(questions: Iterable[Question]) -> list[str]:
    return list(dict.fromkeys(question.group for question in questions if question.group is not None))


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
class Setting:
    name: str
    value: str
    source: str


def behind(alias: str) -> str:
    """Under this, a Context's builds name the collection that an alias points to."""
    return f"the collection behind {alias}"


@dataclass(frozen=True)
class Context:
    """Under what conditions a figure was measured. A corpus and a subject each tell their part."""

    settings: tuple[Setting, ...] = ()
    definition: str = ""
    findings: tuple[Finding, ...] = ()
    doubts: tuple[Finding, ...] = ()  # reasons why the figure cannot settle anything
    notes: tuple[str, ...] = ()  # limits that hold however healthy the index is
    role: str | None = None
    visible_rows: int | None = None  # under row-level security
    index: Index | None = None  # that answered, where the run named none
    builds: Mapping[str, str] = field(default_factory=dict)  # for each part of the index, what a rebuild changes
