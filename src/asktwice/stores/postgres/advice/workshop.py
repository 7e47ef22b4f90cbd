"""Candidates on a copy of a Postgres table. Every search is asked as a statement, so what is printed is what ran."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from psycopg.conninfo import make_conninfo

from asktwice.model.errors import ArgumentError, Refusal
from asktwice.model.verdict import Finding
from asktwice.stores.advising import Brief, Built, Candidate, Change, Migration, Searches, Workshop
from asktwice.stores.corpus import Corpus
from asktwice.stores.postgres.advice.builds import VECTORS, Builds
from asktwice.stores.postgres.advice.candidates import Menu, plain_forms
from asktwice.stores.postgres.advice.filters import indexes_taken, read_filtering
from asktwice.stores.postgres.advice.forms import Form, form_in
from asktwice.stores.postgres.advice.migration import Migrating
from asktwice.stores.postgres.advice.replica import Replica
from asktwice.stores.postgres.advice.searches import Asked, plain_search
from asktwice.stores.postgres.advice.today import choose_column, read_today
from asktwice.stores.postgres.catalog.indexes import read_catalog
from asktwice.stores.postgres.catalog.plans import TOWARDS_THE_INDEX
from asktwice.stores.postgres.connection.failures import refusing
from asktwice.stores.postgres.connection.transaction import snapshot
from asktwice.stores.postgres.snapshot import PostgresSnapshot
from asktwice.stores.postgres.statements.as_written import AsWritten
from asktwice.stores.postgres.statements.search import StatementSearch
from asktwice.stores.postgres.store import PostgresStore
from asktwice.stores.protocol import Index, Question, Scope, Settings
from asktwice.stores.store import Store, only_one

Parts = list[tuple[Corpus, StatementSearch]]

_SMALL_TABLE = 20_000  # rows, which the planner may rightly scan
_STEERED = Finding(
    "small-table", "The planner may scan so small a table. The figures are what searches get when it takes the index."
)
_NOT_REWRITTEN = Finding(
    "not-rewritten",
    "A search is in a function, or is too involved to rewrite, so no index that needs another query was tried.",
    "To try those, give its plain SELECT as `statement=`.",
)


class PostgresWorkshop(Workshop):
    def __init__(self, brief: Brief) -> None:
        super().__init__(brief)
        assert isinstance(brief.store, PostgresStore)
        self._source, self._is_plain = brief.store, brief.scopes[0].statement is None
        if brief.scopes[0].base:
            raise ArgumentError("base", "a Postgres column holds its own vectors. Leave it out.")
        self._first: PostgresSnapshot | None = None
        self._references: dict[int, AsWritten] = {}

    @staticmethod
    def choose(store: Store, names: Sequence[str], scope: Scope) -> Index:
        assert isinstance(store, PostgresStore)
        with snapshot(store.keywords) as transaction:
            return only_one(choose_column(transaction, names, scope))

    def bytes_to_copy(self) -> int:
        brief, scopes = self.brief, self.brief.scopes
        with snapshot(self._source.keywords) as transaction:
            self._today = read_today(transaction, brief.index, brief.names, scopes[0])
            self._scopes = [plain_search(transaction, self._today, scopes[0])] if self._is_plain else scopes
            self._replica = Replica(transaction, brief, self._today)
        with self._on_the_source():  # so that a fault in the user's SQL costs no copy
            return self._replica.bytes

    def copy(self) -> None:
        replica = self._replica
        with refusing():
            self.findings += replica.make(self._source.keywords, self)
        self._copy = PostgresStore(make_conninfo(**replica.place.keywords))
        self._builds = Builds(replica.connection, self._today.column.index)
        self.copied_rows, self.source_rows, self.version = replica.copied_rows, replica.source_rows, str(replica.server)

    @contextmanager
    def _on_the_source(self) -> Iterator[Parts]:
        with self._source.snapshot([self.brief.index], self._scopes[0], 1) as view, view.guarded():
            yield _parts(view, self._scopes)

    @contextmanager
    def _on_the_copy(self) -> Iterator[tuple[PostgresSnapshot, Parts]]:
        scopes = [replace(scope, settings_of=None) for scope in self._scopes]  # those are the copy's own
        with self._copy.snapshot([self.brief.index], scopes[0], 1) as view:
            self._first = self._first or view
            view.take_ids_of(self._first)
            parts = _parts(view, scopes)
            for at, ((corpus, _), scope) in enumerate(zip(parts, scopes, strict=True)):
                if isinstance(corpus.reference, AsWritten):
                    corpus.reference.answers = self._references.setdefault(at, corpus.reference).answers
                elif scope.shape:  # it learns whose rows to read
                    corpus.replayed(scope.shape.searches)
            self._transaction = parts[0][1].transaction
            yield view, parts

    @contextmanager
    def searches(self, candidate: Candidate | None) -> Iterator[Searches]:
        with self._on_the_copy() as (view, parts):
            for at, (_, subject) in enumerate(parts):
                if candidate:
                    self._send_through(candidate, subject, at)
            yield Searches(view, parts)

    def _send_through(self, candidate: Candidate, subject: StatementSearch, at: int) -> None:
        call, steering = subject.call, TOWARDS_THE_INDEX.items() if _STEERED in self.findings else ()
        if self._is_rewritten(candidate, at):
            call = self._asked(subject).calling(candidate.recipe.form, candidate.shortlist)
        subject.call = lambda question: replace(one := call(question), settings=(*one.settings, *steering))
        names = self._builds.standing.get(VECTORS, ())
        if index := next((one for one in subject.catalog.orderings if one.name in names), None):
            subject.catalog = read_catalog(subject.transaction, index, subject.catalog.orderings)
        subject.any_index_is = candidate.name
        subject.is_filtered = self._is_filtered and self._today.server.has(0, 8)  # which brought iterative scans

    def _is_rewritten(self, candidate: Candidate, at: int) -> bool:
        is_as_sent = not candidate.recipe.method or (candidate.change is Change.REBUILD and not self._is_plain)
        return not is_as_sent and candidate.recipe.form != self._written[at]

    def _asked(self, subject: StatementSearch) -> Asked:
        return Asked(subject, self._plain, self._today.server.prefix)

    def candidates(self, questions: Sequence[Sequence[Question]]) -> list[Candidate]:
        today, replica = self._today, self._replica
        sizes = (question.value.shape[-1] for own in questions for question in own if question.value is not None)
        if (size := replica.dimensions or next(sizes, None)) is None:
            raise Refusal("mixed-dimensions", "The column's vectors have no one size.", "Give `statement=`.")
        self._plain = Form(today.column.index.key_type, size)
        with self._on_the_copy() as (_, parts):
            asked = [(self._asked(subject), own) for (_, subject), own in zip(parts, questions, strict=True)]
            self._written = [one.written_for(own[0]) if own else self._plain for one, own in asked]
            forms = self._forms(asked)
            filtering = read_filtering([(one.subject, own) for one, own in asked])
            self._is_filtered = filtering.unfiltered < filtering.searches or any(s.is_filtered for _, s in parts)
        self.findings += [_STEERED] * (self.copied_rows < _SMALL_TABLE and not self._is_filtered)
        todays = form_in(today.replaced[0].catalog.definition.key, self._plain) if today.replaced else self._plain
        sent = {todays} if self._is_plain else set(self._written)
        with refusing():
            self._menu = Menu(
                today=today,
                plain=self._plain,
                rows=replica.vectors,
                forms=forms,
                todays_form=todays,
                is_rewritten=lambda form: sent != {form},
                keys=self._usable(filtering.keys, questions) if filtering.keys else [],
                predicates=filtering.worth_their_own(replica.connection, self.brief.index.table),
                is_always_filtered=not filtering.unfiltered,
            )
        return self._menu.first()

    def _forms(self, asked: Sequence[tuple[Asked, Sequence[Question]]]) -> list[Form]:
        """Those that every search is written for or can be, the commonest search's own first."""

        def suits(form: Form) -> bool:
            pairs = zip(asked, self._written, strict=True)
            return all(form == its or not own or one.rewritten(one.call(own[0]), form, 1) for (one, own), its in pairs)

        every = plain_forms(self._plain, self._today.server, is_declared=bool(self._replica.dimensions))
        own = [form for form in self._written[:1] if form and (form.through or form in every)]
        forms = list(filter(suits, dict.fromkeys([*own, *every])))
        self.findings += [_NOT_REWRITTEN] * (not set(every) <= set(forms))
        return forms or own

    def _usable(self, keys: Sequence[str], questions: Sequence[Sequence[Question]]) -> list[str]:
        with self._builds.trying(keys) as built, self._on_the_copy() as (_, parts):
            taken = indexes_taken([(subject, own) for (_, subject), own in zip(parts, questions, strict=True)])
            return [built[name] for name in sorted(built.keys() & self._builds.wholes(taken))]

    def variations(self, candidate: Candidate) -> list[Candidate]:
        return self._menu.variations(candidate.recipe)

    def building(self, candidate: Candidate, seconds: float | None) -> AbstractContextManager[Built]:
        return self._builds.building(candidate, self._menu, seconds, analyses=self._is_filtered)

    def uses(self) -> Mapping[str, int]:
        return self._builds.scans(self._transaction)

    def migration(self, candidate: Candidate, settings: Settings, questions: Sequence[Sequence[Question]]) -> Migration:
        is_new_or_our_own = candidate.change is Change.QUERY or candidate.shortlist
        with self._on_the_copy() as (_, parts):
            rewrites = [
                self._asked(subject).shown(own, candidate.recipe.form, candidate.shortlist)
                for at, ((_, subject), own) in enumerate(zip(parts, questions, strict=True))
                if own and (is_new_or_our_own if self._is_plain else self._is_rewritten(candidate, at))
            ]
        with self._on_the_source() as parts:
            return Migrating(
                menu=self._menu,
                tables=self._replica.schema.tables,
                subjects=[subject for _, subject in parts],
                candidate=candidate,
                settings=settings,
                rewrites=rewrites,
                declaration=self._replica.declaration,
            ).migration()


def _parts(view: PostgresSnapshot, scopes: Sequence[Scope]) -> Parts:
    parts = []
    for scope in scopes:
        corpus, subject = (
            view.replay(scope) if scope.shape else (own := view.corpus(view.indexes[0]), view.subject(own))
        )
        assert isinstance(subject, StatementSearch)
        parts.append((corpus, subject))
    return parts
