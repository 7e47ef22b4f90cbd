"""The target `file:PATH`, or an array or a table given in its place."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NoReturn

from asktwice.files.fields import on_payloads
from asktwice.files.memory import InMemory
from asktwice.files.objects import is_url
from asktwice.filters import Filter, tree
from asktwice.model.cells import value_of
from asktwice.model.errors import ArgumentError, InputError
from asktwice.model.groups import values_of
from asktwice.model.metric import Metric
from asktwice.model.secrets import redact
from asktwice.model.vectors import Block
from asktwice.stores.address import engine_errors
from asktwice.stores.collection.corpus import RecordCorpus
from asktwice.stores.collection.groups import FieldGroups
from asktwice.stores.collection.keys import KeyBook
from asktwice.stores.collection.store import require_no_sql
from asktwice.stores.corpus import Cost, Export
from asktwice.stores.engines import split_target
from asktwice.stores.file.rows import GROUP, KEPT, FileRows, Head, path_to, require_unit
from asktwice.stores.protocol import IN_MEMORY, Index, Question, Scope
from asktwice.stores.store import Snapshot, Store, only_one

_NO_INDEX = "These are rows, with no index to ask. Name a function or a URL that searches them, with `search=`."


class RowsStore(Store):
    is_live = False

    def __init__(self, target: str | InMemory) -> None:
        if isinstance(target, str):
            if not (path := split_target(target).rest.removeprefix("//")):
                raise InputError("'file:' names no file. Add its path: file:PATH")
            target = path if is_url(path) else str(Path(path).expanduser().resolve())
        self._source = target

    @property
    def name(self) -> str:
        return f"file:{redact(self._source)}" if isinstance(self._source, str) else IN_MEMORY

    def indexes(self) -> list[Index]:
        return []

    def choose(self, names: Sequence[str], scope: Scope) -> NoReturn:
        raise InputError(_NO_INDEX)

    def choose_rows(self, names: Sequence[str], scope: Scope) -> Index:
        require_no_sql(scope, "a file")
        head, metric = Head(self._source), scope.metric or Metric.COSINE
        for name in set(names) - set(head.vector_columns):
            raise ArgumentError(
                "index", f"there is no vector column {name}. There is {', '.join(head.vector_columns)}."
            )
        table = Path(self._source).name if isinstance(self._source, str) else "the rows in memory"
        index = only_one(
            [
                Index(index=column, table=table, access_method="", operator=metric, column=column, metric=metric)
                for column in names or head.vector_columns
            ]
        )
        if scope.metric is None:
            require_unit(head.vectors(index.column))
        return index

    def find(self, earlier: Index, scope: Scope) -> Index:
        return self.choose_rows([earlier.index], scope)

    @contextmanager
    def snapshot(self, indexes: Sequence[Index], scope: Scope, jobs: int) -> Iterator[Snapshot]:
        head = Head(self._source)
        key = scope.key[0] if scope.key else head.id_column()
        if key and path_to(key, head.chunk)[0] not in head.chunk.columns:
            raise ArgumentError("key", f"there is no column {key!r}. Use one of: {', '.join(head.chunk.columns)}.")
        with (
            closing(FileRows(head, indexes[0].column, key, scope.metric, scope.where, scope.per)) as rows,
            closing(KeyBook()) as book,
        ):
            yield _OneFile(indexes[:1], _FileCorpus(rows, scope, book))


class _FileCorpus(RecordCorpus):
    """It reads no row before the cost is allowed."""

    _source: FileRows

    def __init__(self, source: FileRows, scope: Scope, book: KeyBook) -> None:
        super().__init__(source, scope, book)
        self._where = self._where and tree.Compare((KEPT,), "=", True)
        self._per = FieldGroups([(GROUP, name) for name in source.groups])

    def group_values(self, group: str) -> list[Any]:
        seen = self._source.groups.values()
        return list(map(value_of, values_of(group, len(seen)), seen))

    def on_payloads(self, filter: Filter) -> Filter:
        return on_payloads(filter)

    def scan(self, questions: Sequence[Question]) -> Iterator[Block]:
        if own := [(question.name, question.filter) for question in questions if question.filter]:
            self._source.keep_fields(own)
        return super().scan(questions)

    def export(self, spare_key: Sequence[str] = ()) -> Export:
        return self._source.export(next(iter(spare_key), None))

    def _require_fields(self) -> None:
        """The reading of the file does."""

    def _count_rows(self) -> int:
        return 0

    def cost(self) -> Cost:
        return Cost(self._source.rows_read, self._source.size)


class _OneFile(Snapshot):
    guarded = staticmethod(engine_errors)

    def __init__(self, indexes: Sequence[Index], corpus: _FileCorpus) -> None:
        self.indexes, self._corpus = indexes, corpus

    def corpus(self, index: Index) -> _FileCorpus:
        return self._corpus

    def subject(self, corpus: _FileCorpus) -> NoReturn:
        raise InputError(_NO_INDEX)
