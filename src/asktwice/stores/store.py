"""A store: what a TARGET names. A snapshot of it gives a corpus and a subject for each index."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from asktwice.model.errors import ArgumentError, InputError
from asktwice.model.progress import Progress
from asktwice.model.sent import Logged, Sent
from asktwice.model.vectors import Block
from asktwice.model.verdict import Finding
from asktwice.stores.corpus import Corpus
from asktwice.stores.protocol import Index, Question, Scope, Seen, Shape
from asktwice.stores.subject import Subject


class Snapshot(ABC):
    """One view of some rows, in which the indexes over them can be measured side by side."""

    indexes: Sequence[Index]  # those that one scan serves

    @abstractmethod
    def corpus(self, index: Index) -> Corpus: ...

    @abstractmethod
    def subject(self, corpus: Any) -> Subject:
        """The index of one of this snapshot's corpora."""

    def replay(self, scope: Scope) -> tuple[Corpus, Subject]:
        """Of a store that has traffic: the rows and the searches of `scope.shape`."""
        raise NotImplementedError

    @abstractmethod
    def guarded(self) -> AbstractContextManager[None]:
        """Within this, an engine's error is a Refusal, and spoils no other index's work unless it is SnapshotLost."""

    def scan(self, readers: Sequence[tuple[Corpus, Sequence[Question]]]) -> Iterator[Sequence[Block]]:
        """In one pass, what each corpus's own `scan` would yield. A block may be empty."""
        ((corpus, questions),) = readers
        return zip(corpus.scan(questions), strict=True)


class Store(ABC):
    """It holds no connection between calls."""

    splits_work = False  # among several connections
    is_live = True  # it may be written to while it is read, unlike a file
    is_paced = False  # it keeps its own searches to `rate` a second
    rate: float | None = None

    @property
    @abstractmethod
    def name(self) -> str:
        """The same for every spelling of the target, with no secret in it. Needs no connection."""

    @abstractmethod
    def indexes(self) -> list[Index]: ...

    @abstractmethod
    def choose(self, names: Sequence[str], scope: Scope) -> list[Index]:
        """What to measure: the named indexes, or else all that the scope can apply to."""

    def choose_rows(self, names: Sequence[str], scope: Scope) -> Index:
        """The one column of vectors that a user's search is judged against."""
        return only_one({(index.table, index.column): index for index in self.choose(names, scope)}.values())

    def find(self, earlier: Index, scope: Scope) -> Index | None:
        """The index that now bears an earlier one's name."""
        return next((index for index in self.indexes() if index.index == earlier.index), None)

    def indexes_of(self, table: str) -> list[Index]:
        return [index for index in self.indexes() if index.table == table]

    def logged(self, paths: Sequence[str], size: int, seed: int, after: str, progress: Progress) -> Logged:
        """A sample of this store's searches, from its logs."""
        raise ArgumentError("traffic", "this store's logs are not read. Give `queries=`, with filter and k columns.")

    def shapes(self, searches: Sequence[Sent], scope: Scope) -> tuple[list[Shape], list[tuple[Finding, int]]]:
        """Those that can be asked again, the commonest shape first; and why how many others cannot."""
        raise NotImplementedError

    def seen(self) -> tuple[list[Seen], list[Finding]]:
        """The application's searches, where the store counts them."""
        return [], []

    @abstractmethod
    def snapshot(self, indexes: Sequence[Index], scope: Scope, jobs: int) -> AbstractContextManager[Snapshot]:
        """For the first index, and any of the others that can share its scan; over up to `jobs` connections."""


class SeveralColumns(ArgumentError):
    def __init__(self, candidates: Collection[Index]) -> None:
        listed = ", ".join(index.index for index in candidates)
        super().__init__("index", f"say which vectors the search ranks. Use one of: {listed}.")
        self.candidates = candidates


def only_one(candidates: Collection[Index]) -> Index:
    if not candidates:
        raise InputError("TARGET has no vectors that asktwice can read. Export the rows, and give file:PATH as TARGET.")
    if len(candidates) > 1:
        raise SeveralColumns(candidates)
    return next(iter(candidates))
