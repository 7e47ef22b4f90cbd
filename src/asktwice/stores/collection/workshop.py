"""Candidates for a collection. It is read once into an export, which is loaded afresh for each, as `bench` loads."""

import hashlib
import math
import secrets
import tempfile
import time
from abc import abstractmethod
from collections.abc import Collection as Some
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from asktwice import filters
from asktwice.files.own import FILTER, own_cells, read_filters
from asktwice.filters import tree
from asktwice.model.errors import ArgumentError, InputError, Refusal
from asktwice.model.groups import keys_of
from asktwice.model.progress import Progress
from asktwice.model.verdict import Finding
from asktwice.stores.address import engine_errors
from asktwice.stores.advising import (
    Brief,
    Built,
    Candidate,
    Change,
    Migration,
    OutOfTime,
    Searches,
    Workshop,
    require_room,
)
from asktwice.stores.benching import MARK, Layout, Slice
from asktwice.stores.collection.agreement import disagreement, to_count
from asktwice.stores.collection.bench import CollectionBench
from asktwice.stores.collection.copy import CopySnapshot, ExportCorpus, ExportRows, LoadSubject, Unloaded
from asktwice.stores.collection.corpus import RecordCorpus
from asktwice.stores.collection.keys import KeyBook
from asktwice.stores.collection.protocol import Collection, Use
from asktwice.stores.collection.store import CollectionStore
from asktwice.stores.collection.subject import CollectionSubject
from asktwice.stores.engines import open_scratch, split_target
from asktwice.stores.export import column_of, exported, on_columns
from asktwice.stores.loading import Cargo, load, require_whole
from asktwice.stores.protocol import Path as Way
from asktwice.stores.protocol import Question, Settings

_ROOM_FOR_A_LOAD = 3  # times the vectors: they, an index that holds them again, and a log or a merge
_WRITERS = 2
_SHIFT = 7919  # of the rows' ids from one build to the next
_AS_QUERIES = "Give the searches with `queries=`, with filter and k columns, or their filter with `where=` or `per=`."


class CollectionWorkshop(Workshop):
    """An engine says how today's index is built, what else to try, and the way from the one to the other."""

    temporary: str | None  # the scratch that is a temporary folder, if the engine has one
    todays_name: str  # set by `read_today` or `todays_recipe`
    takes_base = False  # its migration can build from the originals
    ladders: Mapping[str, Sequence[object]]  # the values that each parameter of a build is varied along
    indexed: Some[tree.Key] = ()  # the filters' fields that have an index today
    worth_indexing: Some[tree.Key] = ()  # those that every other candidate gives one

    @abstractmethod
    def read_today(self, client: Any, collection: Any) -> None:
        """While the source is open. Refuses what cannot be copied or migrated."""

    @abstractmethod
    def todays_recipe(self) -> Any:
        """For `Layout.recipe`; None if there is no index to rebuild."""

    @abstractmethod
    def first_builds(self) -> list[Settings]:
        """One of each family."""

    @abstractmethod
    def recipe(self, build: Settings) -> Any: ...

    @abstractmethod
    def steps(self, candidate: Candidate, settings: Settings, depth: int) -> Migration: ...

    def open_load(self, layout: Layout) -> tuple[Collection, Use]:
        """With how it answers a search that has no filter."""
        return (collection := self.target.collection(layout)), collection.use(None)

    def scans_under(self, settings: Settings, depth: int) -> bool:
        """Whether the load that stands built would answer without its index."""
        return self.scans

    def check_scratch(self) -> None:
        """Once it is open, and before anything is written to it."""

    def __init__(self, brief: Brief) -> None:
        super().__init__(brief)
        assert isinstance(brief.store, CollectionStore)
        self.store, self.scope = brief.store, brief.scopes[0]
        if self.scope.statement:
            cause = f"advise replays searches as written only on Postgres. {_AS_QUERIES}"
            raise ArgumentError("traffic" if self.scope.shape else "statement", cause)
        if self.scope.base and not self.takes_base:
            raise ArgumentError("base", "the new index would be built from the store's own vectors. Leave it out.")
        if not isinstance(self.scope.base, str | None):
            raise ArgumentError("base", "the migration must read it again. Save it, and give the file.")
        self.base, self._scratch = self.scope.base, self._choose_scratch(brief.scratch)
        own = read_filters(own_cells(FILTER, brief.queries, self.scope.per)) if brief.queries else {}
        self._where = None if self.scope.where is None else filters.parse(self.scope.where)
        self.filters = [*filter(None, [self._where]), *own.values()]
        per = [key.path for key in keys_of(self.scope.per)]
        self.fields = sorted({*per, *(field for one in self.filters for field in tree.fields(one))})
        self._builds = 0

    def _choose_scratch(self, scratch: str | None) -> str:
        source = self.store.address
        engine = source.scheme.partition("-")[0]
        if scratch is None:
            if self.temporary is None:
                raise InputError(
                    f"Candidates are built on another {engine} cluster, never on TARGET. "
                    f"Name one of the same version with `scratch='{engine}://HOST:PORT'`."
                )
            return self.temporary
        scheme, _, rest = split_target(scratch)
        if scheme.partition("-")[0] != engine or not rest:
            example = f"{self.temporary}FOLDER, or leave it out" if self.temporary else f"{engine}://HOST:PORT"
            raise ArgumentError("scratch", f"it must name a place that {engine} can build in. Give {example}.")
        own = type(self.store)(scratch).address  # type: ignore[arg-type]
        is_within = own.path and source.path and own.path.is_relative_to(source.path)
        if is_within or f"{own}/".startswith(f"{source}/"):
            raise is_the_target()
        if own.path and any(path.is_file() for path in (own.path, *own.path.parents)):
            raise ArgumentError("scratch", f"{own.path} is a file, or within one. Name a folder.")
        return scratch

    def bytes_to_copy(self) -> int:
        with self.store.connect() as client, closing(KeyBook()) as book, engine_errors():
            collection = self.store.collection(client, self.brief.index, self.scope)
            corpus = RecordCorpus(collection, self.scope, book)
            CollectionSubject(collection, corpus, self.scope, None)  # so that a wrong setting costs no copy
            if collection.has_parts or corpus.example().dtype.kind != "f" or (collection.lossy and not self.base):
                message = f"{self.brief.index.index} does not hold one vector of floats a row, which candidates need."
                raise Refusal("not-floats", message, "`asktwice tune` finds the settings for the index that it has.")
            self._has_payloads, self.metric, cost = collection.has_payloads, collection.metric, corpus.cost()
            self.fields = self.fields if self._has_payloads else []
            self.read_today(client, collection)
            if (use := collection.use(None)).findings or use.path is Way.EXACT:
                message = "Today some or all of its rows are scanned. A copy that indexes them may find less."
                self.findings += [Finding("scanned-today", message)] * self._has_payloads
        self.source_rows, self.copied_rows = cost.rows, min(cost.rows, self.brief.rows or cost.rows)
        self._bytes = cost.scan * self.copied_rows // cost.rows
        return self._bytes

    def copy(self) -> None:
        brief, is_whole = self.brief, self.copied_rows == self.source_rows
        self._open_scratch()
        drawn = None if is_whole else (self.copied_rows, brief.seed)
        self._export = export = self.enter_context(
            exported(self.store, brief.index.index, self.scope.metric, self.fields, brief.progress, self.base, drawn)
        )
        self.findings += export.findings
        self.copied_rows, self.source_rows = export.rows, export.rows if is_whole else self.source_rows
        self.dimensions, self.columns = export.dimensions, export.columns
        self._rows = ExportRows(export, self.fields, self._has_payloads)
        self.in_scope = self._rows.count(self._where)
        self._corpus = ExportCorpus(self._rows, replace(self.scope, base=None), self.enter_context(closing(KeyBook())))

    def _open_scratch(self) -> None:
        with engine_errors():
            self.target: CollectionBench = self.enter_context(open_scratch(self._scratch, "bench"))
            self.version, scratch = self.target.version, self.target.scratch
            self.check_scratch()
            # Only this source's are cleared, since another's may be a run that is still going.
            source = hashlib.sha256(f"{self.store.name} {self.brief.index.index}".encode()).hexdigest()[:8]
            self._prefix = f"asktwice_advise_{source}_"
            for name in scratch.names(self._prefix):
                if scratch.mark(name) == MARK:
                    scratch.drop(name)
        temporary, loads = Path(tempfile.gettempdir()), _ROOM_FOR_A_LOAD * self._bytes
        require_room(temporary, self._bytes + loads * (self._scratch == self.temporary))
        if path := scratch.address.path:
            require_room(next(folder for folder in (path, *path.absolute().parents) if folder.exists()), loads)

    @contextmanager
    def searches(self, candidate: Candidate | None) -> Iterator[Searches]:
        subject = self.subject if candidate else Unloaded()
        yield Searches(CopySnapshot(self.brief.index, self._corpus, subject), [(self._corpus, subject)])

    def candidates(self, questions: Sequence[Sequence[Question]]) -> list[Candidate]:
        own = to_count(questions[0])
        self._counted = {f"the filter of {name}": one for name, one in own.items()}
        self._counted |= {"the filter": self._where} if self._where else {}
        recipe, self._control = self.todays_recipe(), None
        if recipe is not None:
            name = f"today's {self.todays_name}"
            self._control = Candidate(name, {"index": self.todays_name}, name, Change.REBUILD, recipe=recipe)
        first = [self._candidate(build, _name_of(build)) for build in self.first_builds()]
        controls = [one for one in first if one == self._control] or list(filter(None, [self._control]))
        return list(dict.fromkeys([*controls, *first]))

    def _candidate(self, build: Settings, family: str) -> Candidate:
        """One that is built as today's is today's."""
        recipe, control = self.recipe(build), self._control
        if control and recipe == control.recipe and set(self.worth_indexing) <= set(self.indexed):
            return replace(control, build=build, family=family)
        return Candidate(_name_of(build), build, family, recipe=recipe)

    def variations(self, candidate: Candidate) -> list[Candidate]:
        builds = []
        for name in filter(candidate.build.__contains__, self.ladders):
            ladder = list(map(str, self.ladders[name]))
            if (value := candidate.build[name]) in ladder:
                at = ladder.index(value)
                builds += [{**candidate.build, name: other} for other in (*ladder[at + 1 :][:1], *ladder[:at][-1:])]
        return [self._candidate(build, candidate.family) for build in builds]

    def added_indexes(self, candidate: Candidate) -> list[tree.Key]:
        wanted = () if candidate.change is Change.REBUILD else self.worth_indexing
        return [field for field in self.fields if field in wanted and field not in self.indexed]

    @contextmanager
    def building(self, candidate: Candidate, seconds: float | None) -> Iterator[Built]:
        """An engine's own build cannot be stopped, so the time is watched only while the rows are sent."""
        indexed = [column_of(field) for field in (*self.indexed, *self.added_indexes(candidate))]
        layout = Layout(
            self._prefix + secrets.token_hex(4), self.copied_rows, self.dimensions, self.metric, self.columns, indexed,
            candidate.build, candidate.recipe,
        )  # fmt: skip
        # Under other ids, a second build differs from the first as the user's will, even where the engine is seeded.
        self._builds += 1
        shift, started, target = self._builds * _SHIFT, time.monotonic(), self.target

        def slices() -> Iterator[Slice]:
            for part in self._export.slices():
                if time.monotonic() > started + (math.inf if seconds is None else seconds):
                    raise OutOfTime
                yield replace(part, ids=(part.ids + shift) % layout.rows)

        try:
            with _building():
                target.create(layout)
                load(cargo := Cargo(target, layout, slices), None, _WRITERS, Progress())
                target.index(layout)
                took = time.monotonic() - started
                if why := target.unbuilt(layout):
                    raise Refusal("index-not-built", f"Its index was not built: {why}.", "Look at the engine's log.")
                require_whole(cargo)
                self._take_as_subject(candidate, layout, shift)
                size = self._size(layout)
            yield Built(size, took)
        finally:
            with suppress(Exception):  # the next run clears it
                if target.mark(layout) == MARK:
                    target.drop(layout)

    def _take_as_subject(self, candidate: Candidate, layout: Layout, shift: int) -> None:
        (collection, use), id_of = self.open_load(layout), self.target.id_finder(layout)
        for what, one in self._counted.items():
            if (ours := self._rows.count(one)) != (theirs := collection.count(on_columns(one))):
                raise disagreement(one, what, ours, theirs)
        scope = self.scope if candidate.change is Change.REBUILD else replace(self.scope, settings={})
        self.scans = use.path is Way.EXACT or any(finding.code == "store-scanned" for finding in use.findings)
        self.subject = LoadSubject(
            collection, self._corpus, scope, lambda key: (id_of(key) - shift) % layout.rows, self.scans_under
        )

    def _size(self, layout: Layout) -> int | None:
        if (size := self.target.size(layout)) is None:
            message = "The engine does not tell the size of some candidates, so those cannot win by size."
            self.findings = list(dict.fromkeys([*self.findings, Finding("size-unknown", message)]))
        return size

    def migration(self, candidate: Candidate, settings: Settings, questions: Sequence[Sequence[Question]]) -> Migration:
        todays = self.scope.settings if candidate.change is Change.REBUILD else {}
        with engine_errors():
            return self.steps(candidate, {**todays, **settings}, max(question.depth for question in questions[0]))


def is_the_target() -> ArgumentError:
    return ArgumentError("scratch", "it is TARGET, or within it, and nothing is written there. Name another place.")


def copy_differs(message: str, remedy: str = "Run `asktwice tune` after the migration.") -> Finding:
    return Finding("copy-differs", message, remedy)


MAY_SCAN = Finding(
    "filters-may-scan",
    "This engine scans the rows of a filter that keeps few, and does not say when. Such searches count as they were "
    "answered, and may find less once their rows have grown.",
    "Have `asktwice check` watch it.",
)


def _name_of(build: Settings) -> str:
    return " ".join(value if name == "index" else f"{name}={value}" for name, value in build.items())


@contextmanager
def _building() -> Iterator[None]:
    """The user's input was checked against the source, so what a load objects to is that candidate's failure."""
    try:
        with engine_errors():
            yield
    except InputError as error:
        raise Refusal("build-failed", str(error), "Check the scratch.") from None


def parts_of(dimensions: int) -> list[int]:
    """The numbers of sub-vectors worth trying for product quantisation, the fewest first."""
    return [dimensions // width for width in (16, 8, 4, 2) if not dimensions % width] or [dimensions]
