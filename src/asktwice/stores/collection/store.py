"""A store made of collections."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from typing import Any

from asktwice.model.errors import InputError
from asktwice.stores.address import Address
from asktwice.stores.collection.keys import KeyBook
from asktwice.stores.collection.protocol import Collection
from asktwice.stores.collection.session import CollectionSession, engine_errors
from asktwice.stores.protocol import Index, Scope, Session, Store


class CollectionStore(Store):
    takes_base = False

    def __init__(self, address: Address) -> None:
        self.address = replace(address, path=address.path.resolve()) if address.path else address

    @abstractmethod
    def connect(self) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def list_indexes(self, client: Any) -> list[Index]: ...

    @abstractmethod
    def collection(self, client: Any, index: Index, scope: Scope) -> Collection: ...

    def only(self, client: Any, table: str) -> Collection:
        """The vectors of a collection that has one vector index."""
        return self.collection(client, next(i for i in self.list_indexes(client) if i.table == table), Scope())

    @property
    def name(self) -> str:
        return str(self.address)

    def indexes(self) -> list[Index]:
        with self.connect() as client, engine_errors():
            return sorted(self.list_indexes(client), key=lambda index: index.index)

    def choose(self, names: Sequence[str], scope: Scope) -> list[Index]:
        only_postgres = {
            "--statement": scope.statement,
            "--settings-of": scope.settings_of,
            "--truth server": scope.server_truth,
            "--operator": scope.operator,
        }
        for option in (option for option, value in only_postgres.items() if value):
            raise InputError(f"{option} is for Postgres, and {self.address.scheme} has no such thing. Leave it out.")
        if scope.base and not self.takes_base:
            raise InputError("--base is for index files; this store holds its own vectors. Leave it out.")
        indexes = self.indexes()
        for name in names:
            if not any(name in (index.index, index.table) for index in indexes):
                listed = ", ".join(index.index for index in indexes[:8]) or "none"
                raise InputError(f"--index: there is no {name}. This store has: {listed}.")
        return [index for index in indexes if not names or {index.index, index.table} & set(names)]

    @contextmanager
    def session(self, index: Index, scope: Scope) -> Iterator[Session]:
        with self.connect() as client, closing(KeyBook()) as book, engine_errors():
            yield CollectionSession(self.collection(client, index, scope), scope, book)
