"""What `advise` needs of an engine: a copy of the rows, candidates to build on it, and the way from today to one."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from asktwice.model.errors import Refusal
from asktwice.model.metric import Metric
from asktwice.model.progress import Progress
from asktwice.model.sizes import format_size
from asktwice.model.verdict import Finding
from asktwice.stores.corpus import Corpus
from asktwice.stores.protocol import Index, Question, Scope, Settings
from asktwice.stores.store import Snapshot, Store
from asktwice.stores.subject import Subject

if TYPE_CHECKING:
    from asktwice.files import QueryTable


class Change(IntEnum):
    """What taking a candidate asks of the user, the least first."""

    REBUILD = 0
    INDEX = 1
    QUERY = 2


@dataclass(frozen=True)
class Reduction:
    """A smaller copy of the vectors, which the oracle can search to show the most that any index of it could find."""

    name: str
    metric: Metric
    reduce: Callable[[NDArray[Any]], NDArray[Any]] = field(compare=False)  # of one vector, or of rows of them
    longest_shortlist: int = 0  # that can be ranked again by the whole vectors; 0 if none is


@dataclass(frozen=True)
class Candidate:
    """Two with one name are the same."""

    name: str
    build: Settings = field(compare=False)
    family: str = field(compare=False)  # the best of each is varied
    change: Change = field(default=Change.INDEX, compare=False)
    reduction: Reduction | None = field(default=None, compare=False)
    shortlist: int = field(default=0, compare=False)  # the oracle sets it
    effort: float = field(default=1.0, compare=False)  # its time to build, beside others of its family
    least_bytes: int = field(default=0, compare=False)
    may_scan: bool = field(default=False, compare=False)  # it is meant to answer some searches exactly
    recipe: Any = field(default=None, compare=False)  # the engine's own


@dataclass(frozen=True)
class Built:
    index_bytes: int | None
    seconds: float


@dataclass(frozen=True)
class Rewrite:
    statement: str  # as it is sent today
    rewritten: str


@dataclass(frozen=True)
class Migration:
    apply: Sequence[str]
    rewrites: Sequence[Rewrite] = ()
    findings: Sequence[Finding] = ()


@dataclass(frozen=True, kw_only=True)
class Brief:
    store: Store
    index: Index
    names: Sequence[str]  # that it was chosen by
    scopes: Sequence[Scope]  # one, or one for each shape of traffic
    queries: "QueryTable | None"  # whose own filters may read fields
    sql: str | None = None  # that the queries are selected by
    scratch: str | None
    rows: int | None  # to copy, if not all
    max_scan: int
    seed: int
    progress: Progress


class OutOfTime(Refusal):
    def __init__(self) -> None:
        super().__init__("budget-spent", "The budget ended during a piece of work.", "Allow more with `budget=`.")


def require_room(folder: Path, needed: int) -> None:
    if (free := shutil.disk_usage(folder).free) < needed:
        raise Refusal(
            "no-disk-room",
            f"The copy and its indexes need about {format_size(needed)}, and {folder} has {format_size(free)} free.",
            "Point TMPDIR at a larger disk, name another place with `scratch=`, or copy a part with `rows=`.",
        )


@dataclass(frozen=True)
class Searches:
    """Those of each scope, in one snapshot of the copy."""

    snapshot: Snapshot
    parts: Sequence[tuple[Corpus, Subject]]


class Workshop(ExitStack, ABC):
    """It only reads the source, and what it writes elsewhere is gone on leaving.

    A row has the same id in every snapshot of the copy, so that all candidates can share one truth.
    """

    copied_rows: int
    source_rows: int
    version: str  # of the copy's engine

    def __init__(self, brief: Brief) -> None:
        super().__init__()
        self.brief, self.findings = brief, list[Finding]()

    @staticmethod
    def choose(store: Store, names: Sequence[str], scope: Scope) -> Index:
        return store.choose_rows(names, scope)

    @abstractmethod
    def bytes_to_copy(self) -> int:
        """Before anything is."""

    @abstractmethod
    def copy(self) -> None:
        """Refuses if there is no room."""

    @abstractmethod
    def searches(self, candidate: Candidate | None) -> AbstractContextManager[Searches]:
        """Through the candidate that stands built. With none, they serve only to gather questions and their truth."""

    @abstractmethod
    def candidates(self, questions: Sequence[Sequence[Question]]) -> list[Candidate]:
        """Today's index, if there is one, and then one of each kind. `questions` are some of each scope's."""

    @abstractmethod
    def variations(self, candidate: Candidate) -> list[Candidate]:
        """Each differs from it in one thing."""

    @abstractmethod
    def building(self, candidate: Candidate, seconds: float | None) -> AbstractContextManager[Built]:
        """It is dropped on leaving. Raises Refusal if the engine cannot build it, and may raise OutOfTime."""

    def uses(self) -> Mapping[str, int]:
        """Within `searches`: how often each part of the candidate has been read, where the engine counts that."""
        return {}

    @abstractmethod
    def migration(self, candidate: Candidate, settings: Settings, questions: Sequence[Sequence[Question]]) -> Migration:
        """While the candidate stands built."""
