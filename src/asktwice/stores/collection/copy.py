"""An export as the corpus, and an engine's load of it as the subject. Questions are in the source's own fields."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from asktwice.filters import Filter, matches, tree
from asktwice.stores.address import engine_errors
from asktwice.stores.benching import Slice
from asktwice.stores.collection.corpus import RecordCorpus
from asktwice.stores.collection.protocol import Collection, Key, Records, RowSource
from asktwice.stores.collection.subject import CollectionSubject
from asktwice.stores.export import Export, column_of, on_columns
from asktwice.stores.protocol import Answer, Index, Path, Question, Scope, Settings
from asktwice.stores.store import Snapshot
from asktwice.stores.subject import Settingless, Subject


class ExportRows(RowSource):
    has_snapshot = True
    key_name = "row of the copy"

    def __init__(self, export: Export, fields: Sequence[tree.Key], has_payloads: bool) -> None:
        self._export, self._fields, self.metric, self.has_payloads = export, fields, export.metric, has_payloads
        self._counts: dict[str, int] = {}

    def count(self, filter: Filter | None = None) -> int:
        if filter is None:
            return self._export.rows
        if (text := repr(filter)) not in self._counts:
            flat = on_columns(filter)
            self._counts[text] = sum(matches(flat, row) for part in self._export.slices() for row in part.payloads)
        return self._counts[text]

    def read(self, fields: Sequence[str], with_vectors: bool) -> Iterator[Records]:
        return map(self._records, self._export.slices())

    def get(self, keys: Sequence[Key], fields: Sequence[str]) -> Records:
        return self._records(self._export.take(list(map(int, keys))))

    def _records(self, part: Slice) -> Records:
        return Records(part.ids.tolist(), part.vectors, list(map(self._nested, part.payloads)))

    def _nested(self, cells: Mapping[str, Any]) -> dict[str, Any]:
        payload: dict[str, Any] = {}
        for field in self._fields:
            within = payload
            for name in field[:-1]:
                within = within.setdefault(name, {})
            within[field[-1]] = cells[column_of(field)]
        return payload


class ExportCorpus(RecordCorpus):
    def filter_for(self, question: Question) -> Filter | None:
        """As it must be put to a load."""
        return (filter := super().filter_for(question)) and on_columns(filter)


class LoadSubject(CollectionSubject):
    def __init__(
        self,
        collection: Collection,
        corpus: ExportCorpus,
        scope: Scope,
        row_of: Callable[[Key], int],
        scans_under: Callable[[Settings, int], bool],
    ) -> None:
        super().__init__(collection, corpus, scope, None)
        self._row_of, self._scans_under = row_of, scans_under

    def _find(self, question: Question, filter: Filter | None, settings: Settings) -> Sequence[Key]:
        return list(map(self._row_of, super()._find(question, filter, settings)))

    def search(self, questions: Sequence[Question], timed: bool = False) -> list[Answer]:
        """A scan of quantised vectors is not exact, but says as little of an index as one that is."""
        answers = super().search(questions, timed)
        scans = self._scans_under({**self._scope.settings, **questions[0].settings}, questions[0].depth)
        return [replace(answer, path=Path.EXACT) for answer in answers] if scans else answers


class Unloaded(Settingless):
    """While only the questions and their truth are wanted."""

    def search(self, questions: Sequence[Question], timed: bool = False) -> list[Answer]:
        raise AssertionError("no candidate stands built")


class CopySnapshot(Snapshot):
    guarded = staticmethod(engine_errors)

    def __init__(self, index: Index, corpus: ExportCorpus, subject: Subject) -> None:
        self.indexes, self._corpus, self._subject = [index], corpus, subject

    def corpus(self, index: Index) -> ExportCorpus:
        return self._corpus

    def subject(self, corpus: ExportCorpus) -> Subject:
        return self._subject
