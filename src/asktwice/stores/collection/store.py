"""A store made of collections."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from asktwice.model.errors import ArgumentError
from asktwice.model.metric import Metric
from asktwice.stores.address import Address, engine_errors
from asktwice.stores.collection.corpus import RecordCorpus
from asktwice.stores.collection.keys import KeyBook
from asktwice.stores.collection.protocol import Collection
from asktwice.stores.collection.subject import CollectionSubject
from asktwice.stores.protocol import Index, Scope
from asktwice.stores.store import Snapshot, Store, only_one


class OneCollection(Snapshot):
    guarded = staticmethod(engine_errors)

    def __init__(
        self, indexes: Sequence[Index], collection: Collection, scope: Scope, book: KeyBook, rate: float | None
    ) -> None:
        self.indexes, self._collection, self._scope, self._book, self._rate = indexes, collection, scope, book, rate

    def corpus(self, index: Index) -> RecordCorpus:
        return RecordCorpus(self._collection, self._scope, self._book)

    def subject(self, corpus: RecordCorpus) -> CollectionSubject:
        return CollectionSubject(self._collection, corpus, self._scope, self._rate)


class CollectionStore(Store):
    is_paced = True
    snapshot_of = OneCollection
    _in_snapshot: Any = None  # the client of the one that is open

    def __init__(self, address: Address) -> None:
        self.address = replace(address, path=address.path.resolve()) if address.path else address

    @abstractmethod
    def connect(self) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def list_indexes(self, client: Any) -> list[Index]: ...

    def unlisted(self, client: Any, table: str) -> list[Index]:
        """The indexes of what is measured only when it is named: an alias, a pattern, a tenant or a partition.

        They bear that name, so that a baseline follows an alias to wherever it next points.
        """
        return []

    def vector_columns(self, client: Any) -> Iterable[tuple[str, str]]:
        """Each table and column of vectors, where one can be read without an index."""
        return ()

    @abstractmethod
    def collection(self, client: Any, index: Index, scope: Scope) -> Collection: ...

    def only(self, client: Any, table: str) -> Collection:
        """The vectors of a collection that has one vector index."""
        return self.collection(client, next(i for i in self.list_indexes(client) if i.table == table), Scope())

    @property
    def name(self) -> str:
        return str(self.address)

    def indexes(self, names: Sequence[str] = ()) -> list[Index]:
        """With the unlisted ones that these names may mean."""
        with self.connect() as client, engine_errors():
            found = self.list_indexes(client)
            for table in {name.partition("/")[0] for name in names} - {index.table for index in found}:
                found += self.unlisted(client, table)
        return sorted(found, key=lambda index: index.index)

    def choose(self, names: Sequence[str], scope: Scope) -> list[Index]:
        require_no_sql(scope, self.address.scheme)
        indexes = self.indexes(names)
        for name in names:
            if not any(name in (index.index, index.table) for index in indexes):
                listed = ", ".join(index.index for index in indexes[:8]) or "none"
                seen = " that this login may see" * bool(self.address.host)
                raise ArgumentError("index", f"there is no {name}{seen}. This store has: {listed}.")
        return [index for index in indexes if _is_named(index, names)]

    def choose_rows(self, names: Sequence[str], scope: Scope) -> Index:
        if not any(_is_named(index, names) for index in self.indexes(names)):
            require_no_sql(scope, self.address.scheme)
            if named := [column for column in self._bare(scope.metric or Metric.L2) if _is_named(column, names)]:
                if scope.metric is None:
                    raise ArgumentError("metric", f"{named[0].index} has no index to say how it is ranked. Give one.")
                return only_one(named)
        return super().choose_rows(names, scope)

    def _bare(self, metric: Metric) -> list[Index]:
        with self.connect() as client, engine_errors():
            return [
                Index(index=f"{t}/{c}", table=t, access_method="", operator=metric, column=c, metric=metric)
                for t, c in self.vector_columns(client)
            ]

    def find(self, earlier: Index, scope: Scope) -> Index | None:
        if earlier.metric and not earlier.access_method:
            return earlier if earlier in self._bare(earlier.metric) else None
        return next((index for index in self.indexes([earlier.index]) if index.index == earlier.index), None)

    def indexes_of(self, table: str) -> list[Index]:
        return [index for index in self.indexes([table]) if index.table == table]

    @contextmanager
    def snapshot(self, indexes: Sequence[Index], scope: Scope, jobs: int) -> Iterator[Snapshot]:
        """One within another shares its client, since an embedded store can be opened only once."""
        outer = self._in_snapshot
        with (
            self.connect() if outer is None else nullcontext(outer) as client,
            closing(KeyBook()) as book,
            engine_errors(),
        ):
            self._in_snapshot = client
            try:
                yield self.snapshot_of(indexes[:1], self.collection(client, indexes[0], scope), scope, book, self.rate)
            finally:
                self._in_snapshot = outer


def _is_named(index: Index, names: Sequence[str]) -> bool:
    return not names or index.index in names or index.table in names


def require_no_sql(scope: Scope, scheme: str) -> None:
    if scope.statement:
        raise ArgumentError("statement", f"{scheme} takes none. Name the application's search with `search=`.")
    only_postgres = {
        "truth_statement": scope.truth_statement,
        "settings_of": scope.settings_of,
        "operator": scope.operator,
    }
    for argument in (argument for argument, value in only_postgres.items() if value):
        raise ArgumentError(argument, f"it is for Postgres; {scheme} has no such thing. Leave it out.")
    if len(scope.key) > 1:
        raise ArgumentError("key", f"{scheme} names a row by one field. Give one.")
