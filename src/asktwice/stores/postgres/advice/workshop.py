"""Candidates on a copy of a Postgres table. Every search is asked as a statement, so what is printed is what ran."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

import psycopg
from psycopg.conninfo import make_conninfo

from asktwice.model.errors import ArgumentError, Refusal
from asktwice.model.verdict import Finding
from asktwice.stores.advising import Brief, Built, Candidate, Change, Migration, OutOfTime, Searches, Workshop
from asktwice.stores.corpus import Corpus
from asktwice.stores.postgres.advice.candidates import Menu, plain_forms
from asktwice.stores.postgres.advice.filters import Filtering, plans_of, read_filtering
from asktwice.stores.postgres.advice.forms import Form, form_in
from asktwice.stores.postgres.advice.indexes import NewIndex, indexes_of, on_the_copy, spelt
from asktwice.stores.postgres.advice.migration import Migrating
from asktwice.stores.postgres.advice.replica import Replica
from asktwice.stores.postgres.advice.searches import Asked, plain_search
from asktwice.stores.postgres.advice.today import choose_column, read_today
from asktwice.stores.postgres.catalog.indexes import read_catalog
from asktwice.stores.postgres.catalog.plans import TOWARDS_THE_INDEX, nodes
from asktwice.stores.postgres.connection.failures import refusal_for
from asktwice.stores.postgres.connection.transaction import snapshot
from asktwice.stores.postgres.snapshot import PostgresSnapshot
from asktwice.stores.postgres.statements.as_written import AsWritten
from asktwice.stores.postgres.statements.search import StatementSearch
from asktwice.stores.postgres.store import PostgresStore
from asktwice.stores.protocol import Index, Question, Scope, Settings
from asktwice.stores.store import Store, only_one

_SMALL_TABLE = 20_000  # rows, which the planner may rightly scan
_FOR_FILTERS = 500  # questions of each scope
_MOST_PARTIAL, _LEAST_SHARE = 32, 0.02  # a filter that keeps less of the table is served well by its own index
_PARTS = "SELECT relid FROM pg_partition_tree(name::regclass) UNION SELECT name::regclass"
_SUM = f"SELECT coalesce(sum({{}}(relid)), 0)::int8 FROM unnest($1::text[]) AS name, LATERAL ({_PARTS}) AS part"
_ROOTS = """
    SELECT relname::text FROM pg_class
    WHERE oid IN (SELECT coalesce(pg_partition_root(oid), oid) FROM pg_class WHERE relname = ANY ($1))"""


class PostgresWorkshop(Workshop):
    def __init__(self, brief: Brief) -> None:
        super().__init__(brief)
        assert isinstance(brief.store, PostgresStore)
        self._source, self._is_plain = brief.store, brief.scopes[0].statement is None
        if brief.scopes[0].base:
            raise ArgumentError("base", "a Postgres column holds its own vectors. Leave it out.")
        self._built: dict[str, list[str]] = {}  # the names of the standing candidate's indexes, by what they are for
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
        with self._source.snapshot([brief.index], self._scopes[0], 1) as source, source.guarded():
            self._parts(source, self._scopes)  # so that a fault in the user's SQL costs no copy
        return self._replica.bytes

    def copy(self) -> None:
        replica = self._replica
        with _refusing():
            self.findings += replica.make(self._source.keywords, self)
        self._copy = PostgresStore(make_conninfo(**replica.place.keywords))
        self.copied_rows, self.source_rows, self.version = replica.copied_rows, replica.source_rows, str(replica.server)

    @staticmethod
    def _parts(view: PostgresSnapshot, scopes: Sequence[Scope]) -> list[tuple[Corpus, StatementSearch]]:
        parts = []
        for scope in scopes:
            corpus, subject = (
                view.replay(scope) if scope.shape else (own := view.corpus(view.indexes[0]), view.subject(own))
            )
            assert isinstance(subject, StatementSearch)
            parts.append((corpus, subject))
        return parts

    @contextmanager
    def _on_the_copy(self) -> Iterator[tuple[PostgresSnapshot, list[tuple[Corpus, StatementSearch]]]]:
        scopes = [replace(scope, settings_of=None) for scope in self._scopes]  # those are the copy's own
        with self._copy.snapshot([self.brief.index], scopes[0], 1) as view:
            self._first = self._first or view
            view.take_ids_of(self._first)
            parts = self._parts(view, scopes)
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
            for at, (_, subject) in enumerate(parts) if candidate else ():
                assert candidate is not None
                self._send_through(candidate, subject, at)
            yield Searches(view, parts)

    def _send_through(self, candidate: Candidate, subject: StatementSearch, at: int) -> None:
        if self._is_rewritten(candidate, at):
            subject.call = self._asked(subject).calling(candidate.recipe.form, candidate.shortlist)
        if self._is_steered:
            call = subject.call
            subject.call = lambda asked: replace(
                one := call(asked), settings=(*one.settings, *TOWARDS_THE_INDEX.items())
            )
        names = self._built.get("the vector index", ())
        if index := next((one for one in subject.catalog.orderings if one.name in names), None):
            subject.catalog = read_catalog(subject.transaction, index, subject.catalog.orderings)
        subject.any_index_is = candidate.name
        subject.is_filtered = self._is_filtered and self._today.server.has(0, 8)  # which has iterative scans

    def _is_rewritten(self, candidate: Candidate, at: int) -> bool:
        is_as_sent = not candidate.recipe.method or (candidate.change is Change.REBUILD and not self._is_plain)
        return not is_as_sent and candidate.recipe.form != self._written[at]

    def _asked(self, subject: StatementSearch) -> Asked:
        return Asked(subject, self._plain, self._today.server.prefix)

    def candidates(self, questions: Sequence[Sequence[Question]]) -> list[Candidate]:
        today = self._today
        with self._on_the_copy() as (_, parts):
            example = parts[0][1].table.first_value()
            assert example is not None
            self._plain = Form(today.column.index.key_type, example.shape[-1])
            asked = [(self._asked(subject), own) for (_, subject), own in zip(parts, questions, strict=True)]
            self._written = [one.written_for(own[0]) if own else self._plain for one, own in asked]
            forms = self._forms(asked)
            filtering = read_filtering([(one.subject, own[:_FOR_FILTERS]) for one, own in asked])
            self._is_filtered = filtering.unfiltered < filtering.searches or any(s.is_filtered for _, s in parts)
        self._is_steered = self.copied_rows < _SMALL_TABLE and not self._is_filtered
        if self._is_steered:
            message = (
                "The planner may scan so small a table. The figures are what searches get when it takes the index."
            )
            self.findings.append(Finding("small-table", message))
        todays = form_in(today.replaced[0].catalog.definition.key, self._plain) if today.replaced else self._plain
        sent = {todays} if self._is_plain else set(self._written)
        with _refusing():
            self._menu = Menu(
                today=today, plain=self._plain, rows=self.copied_rows, forms=forms, todays_form=todays,
                is_rewritten=lambda form: sent != {form}, keys=self._usable(filtering.keys, questions),
                predicates=self._worth_their_own(filtering), is_always_filtered=not filtering.unfiltered,
            )  # fmt: skip
        return self._menu.first()

    def _forms(self, asked: Sequence[tuple[Asked, Sequence[Question]]]) -> list[Form]:
        """Those that every search is written for or can be, the commonest search's own first."""

        def suits(form: Form) -> bool:
            pairs = zip(asked, self._written, strict=True)
            return all(form == its or not own or one.rewritten(one.call(own[0]), form, 1) for (one, own), its in pairs)

        every = plain_forms(self._plain, self._today.server, self._replica.is_declared)
        own = [form for form in self._written[:1] if form and (form.through or form in every)]
        forms = list(filter(suits, dict.fromkeys([*own, *every])))
        if not set(every) <= set(forms):
            message = "A search cannot be rewritten from outside, so no index that needs another query was tried."
            self.findings.append(
                Finding("not-rewritten", message, "Give its SELECT alone as `statement=` to try them.")
            )
        return forms or own

    def _usable(self, keys: Sequence[str], questions: Sequence[Sequence[Question]]) -> list[str]:
        """Those that can be built, and that some search's plan can then take."""
        if not keys:
            return []
        names, connection = {f"asktwice_key_{at}": key for at, key in enumerate(keys)}, self._replica.connection
        for name, key in names.items():
            with suppress(psycopg.ProgrammingError, psycopg.DataError, psycopg.errors.ProgramLimitExceeded):
                connection.execute(on_the_copy(name, NewIndex(key, ""), self.brief.index.table).encode())
        with self._on_the_copy() as (_, parts):
            plans = [
                plan for (_, one), own in zip(parts, questions, strict=True) for plan, _ in plans_of(one, own[:50])
            ]
            used = {node["Index Name"] for plan in plans for node in nodes(plan) if "Index Name" in node}
        usable = {name for (name,) in connection.execute(_ROOTS, (sorted(used),))}
        self._drop([self._qualified(name) for name in names])
        return [key for name, key in names.items() if name in usable]

    def _worth_their_own(self, filtering: Filtering) -> list[str]:
        """The filters that are sent again and again, and keep many rows but not all."""
        often = [(text, count) for text, count in filtering.predicates.most_common(4 * _MOST_PARTIAL) if count > 1]
        if 2 * sum(count for _, count in often) < filtering.searches:
            return []
        counts = ", ".join(f"count(*) FILTER (WHERE {text})" for text, _ in often)
        try:
            (sizes,) = self._replica.connection.execute(f"SELECT {counts} FROM {self.brief.index.table}".encode())
        except (psycopg.ProgrammingError, psycopg.DataError):  # it reads a setting of the application's
            return []
        shares = ((text, size / self.copied_rows) for (text, _), size in zip(often, sizes, strict=True))
        return [text for text, share in shares if _LEAST_SHARE <= share < 1 and "current_setting" not in text][
            :_MOST_PARTIAL
        ]

    def variations(self, candidate: Candidate) -> list[Candidate]:
        return self._menu.variations(candidate.recipe)

    def _qualified(self, name: str) -> str:
        return f"{spelt(self._today.column.index.schema)}.{name}"

    def _drop(self, names: Sequence[str]) -> None:
        if names:
            self._replica.connection.execute(f"DROP INDEX IF EXISTS {', '.join(names)}".encode())

    def _statements(self, candidate: Candidate) -> Iterator[tuple[str, str, str]]:
        """What each index is for, its name, and how it is built."""
        if candidate.change is Change.REBUILD:
            for catalog in (one.catalog for one in self._today.replaced):
                yield (
                    "the vector index",
                    catalog.index.name,
                    catalog.definition.statement.replace(" ON ONLY ", " ON ", 1),
                )
            return
        for at, index in enumerate(indexes_of(candidate.recipe, self._menu)):
            purpose = "the filter's index" if index.is_for_filters else "the vector index"
            yield purpose, self._qualified(name := f"candidate_{at}"), on_the_copy(name, index, self.brief.index.table)

    @contextmanager
    def building(self, candidate: Candidate, seconds: float | None) -> Iterator[Built]:
        connection, started, self._built = self._replica.connection, time.monotonic(), {}
        try:
            with _refusing(), connection.transaction():
                for purpose, name, statement in self._statements(candidate):
                    left = 0 if seconds is None else max(round(1000 * (started + seconds - time.monotonic())), 1)
                    connection.execute(f"SET LOCAL statement_timeout = {min(left, 2**31 - 1)}; {statement}".encode())
                    self._built.setdefault(purpose, []).append(name)
        except Refusal as refusal:
            if refusal.finding.code == "timeout":
                raise OutOfTime from None
            raise
        took, names = time.monotonic() - started, [name for own in self._built.values() for name in own]
        with _refusing():
            if self._is_filtered:  # an expression has no statistics until then, and each sample may give other plans
                connection.execute(f"ANALYZE {self.brief.index.table}".encode())
            ((size,),) = connection.execute(_SUM.format("pg_relation_size").encode(), (names,))
        try:
            yield Built(size if names else None, took)
        except (Refusal, OutOfTime):
            self._drop(names)
            raise
        self._drop(names)

    def uses(self) -> Mapping[str, int]:
        count = _SUM.format("pg_stat_get_xact_numscans")
        return {purpose: self._transaction.value(count, names) for purpose, names in self._built.items()}

    def migration(self, candidate: Candidate, settings: Settings, questions: Sequence[Sequence[Question]]) -> Migration:
        with self._on_the_copy() as (_, parts):
            rewrites = [
                self._asked(subject).shown(own, candidate.recipe.form, candidate.shortlist)
                for at, ((_, subject), own) in enumerate(zip(parts, questions, strict=True))
                if own and (self._is_rewritten(candidate, at) or (self._is_plain and candidate.change is Change.QUERY))
            ]
        with self._source.snapshot([self.brief.index], self._scopes[0], 1) as source, source.guarded():
            return Migrating(
                menu=self._menu, tables=self._replica.schema.tables, candidate=candidate, settings=settings,
                subjects=[subject for _, subject in self._parts(source, self._scopes)], rewrites=rewrites,
                declaration=self._replica.declaration,
            ).migration()  # fmt: skip


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except psycopg.Error as error:
        raise refusal_for(error, connection_lost=error.sqlstate is None) from None
