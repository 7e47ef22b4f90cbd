"""One snapshot of one column: the corpus and the subject of each of its indexes."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property

import psycopg

from asktwice.model.errors import InputError, Refusal, SnapshotLost
from asktwice.model.vectors import Block
from asktwice.stores.corpus import Corpus
from asktwice.stores.postgres.catalog.indexes import Catalog, Ordering, index_gone, list_orderings, read_catalog
from asktwice.stores.postgres.catalog.rewrites import require_no_rewrite, require_same_children
from asktwice.stores.postgres.catalog.roles import row_security
from asktwice.stores.postgres.catalog.settings import SessionSettings
from asktwice.stores.postgres.catalog.space import spaces_for
from asktwice.stores.postgres.catalog.vector_columns import list_vector_columns
from asktwice.stores.postgres.connection.failures import blame, is_the_statements_fault
from asktwice.stores.postgres.connection.transaction import Transaction
from asktwice.stores.postgres.corpus.corpus import PostgresCorpus
from asktwice.stores.postgres.corpus.extra_connections import ExtraConnections
from asktwice.stores.postgres.corpus.table import Common, Table, table_sql
from asktwice.stores.postgres.statements.given import GivenStatement, Outline
from asktwice.stores.postgres.subject.index_search import IndexSearch
from asktwice.stores.postgres.traffic.corpus import TrafficCorpus
from asktwice.stores.postgres.traffic.replay import Replay
from asktwice.stores.postgres.traffic.search import ReplayedSearch
from asktwice.stores.protocol import Index, Question, Scope, groups_of
from asktwice.stores.store import Snapshot
from asktwice.stores.subject import Subject


class PostgresSnapshot(Snapshot):
    def __init__(
        self, transaction: Transaction, extras: ExtraConnections, indexes: Sequence[Index], scope: Scope
    ) -> None:
        if scope.search:
            scope = replace(scope, settings={n: v for n, v in scope.settings.items() if _shapes_the_rows(n)})
        self._transaction, self._scope = transaction, scope
        if "lock_timeout" in scope.settings:  # the catalog is read before the other settings apply
            with blame("set", "Give a value that it takes."):
                transaction.set({"lock_timeout": scope.settings["lock_timeout"]})
        orderings = list_orderings(transaction)
        self._table_oid = self._find(indexes[0], orderings).table_oid
        with self._unless_rewritten():
            first = self._read(indexes[0], orderings)
        self._catalogs = {indexes[0]: first}
        for index in indexes[1:]:
            if (index.table, index.predicate) == (indexes[0].table, indexes[0].predicate):
                with suppress(Refusal, InputError):  # it will be told in its own turn
                    catalog = self._read(index, orderings)
                    if (rows := _rows_of(catalog, scope)) and rows == _rows_of(first, scope):
                        self._catalogs[index] = catalog
        self.indexes = list(self._catalogs)
        # Values travel as text and must come back the same.
        transaction.set({"extra_float_digits": "3", "DateStyle": "ISO"})
        settings = SessionSettings(transaction, scope)
        # Outside any savepoint, so the lock lasts and no rewrite can move the rows.
        # Only planning a SELECT would run a policy, whose settings each logged search brings.
        is_guarded = scope.shape and row_security(transaction, first.index.table_oid)[1]
        transaction.raw(
            ("LOCK {} IN ACCESS SHARE MODE" if is_guarded else "SELECT FROM {} LIMIT 0").format(table_sql(first, scope))
        )
        self._common = Common(first, settings, extras)
        self._require_whole_rows()  # the snapshot is older than the lock
        if scope.shape:
            self._replay = Replay(transaction, settings, scope)

    def _find(self, index: Index, orderings: Sequence[Ordering]) -> Ordering:
        wanted = (index.index, index.position, index.operator)
        is_a_column = self._scope.search or self._scope.shape or not index.access_method
        among = list_vector_columns(self._transaction) if is_a_column else []
        ordering = next((o for o in (*among, *orderings) if (o.name, o.position, o.operator) == wanted), None)
        if ordering is None:
            raise index_gone(index.index)
        if ordering.table_name != index.table:
            message = f"{index.index} was on {index.table}, which has just been renamed to {ordering.table_name}."
            raise Refusal("table-rewritten", message, "Run again, with the index of the table that you mean.")
        if not ordering.valid:
            raise _invalid(ordering)
        return ordering

    def _read(self, index: Index, orderings: Sequence[Ordering]) -> Catalog:
        catalog = read_catalog(self._transaction, self._find(index, orderings), orderings)
        if self._scope.shape:  # whatever an index covers, the statement says which rows
            return replace(catalog, definition=replace(catalog.definition, predicate=index.predicate))
        return catalog

    def corpus(self, index: Index) -> PostgresCorpus:
        split = self._outline.reading.split if self._outline else None
        ranked_by = (split.operator, split.column) if split else ()
        return PostgresCorpus(self._transaction, self._catalogs[index], self._scope, self._common, ranked_by)

    @cached_property
    def _outline(self) -> Outline | None:
        text = self._scope.statement
        return None if text is None else Outline(text, self._transaction, self._common.settings.role)

    def subject(self, corpus: PostgresCorpus) -> Subject:
        return GivenStatement(corpus, self._outline) if self._outline else IndexSearch(corpus)

    def replay(self, scope: Scope) -> tuple[Corpus, Subject]:
        assert scope.shape is not None
        corpus = TrafficCorpus(self._transaction, self._catalogs[scope.shape.rows], scope, self._common, self._replay)
        return corpus, ReplayedSearch(corpus)

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            with self._unless_rewritten(), self._transaction.scoped():
                yield
            self._require_whole_rows()
        except psycopg.Error as error:
            raise self._transaction.refusal(error) from None

    def _require_whole_rows(self) -> None:
        """A savepoint's locks go with it, so the other tables that a search reads may change at any time."""
        require_no_rewrite(self._transaction, self._table_oid)
        catalog = self._catalogs[self.indexes[0]]
        if table_sql(catalog, self._scope) == catalog.index.table_name:
            require_same_children(self._transaction, catalog)

    @contextmanager
    def _unless_rewritten(self) -> Iterator[None]:
        """A table that seems empty or gone may only have been reloaded."""
        try:
            yield
        except SnapshotLost:
            raise
        except (Refusal, InputError, psycopg.Error) as error:
            if not isinstance(error, psycopg.Error) or is_the_statements_fault(error):
                with suppress(psycopg.Error):
                    require_no_rewrite(self._transaction, self._table_oid)
            raise

    def scan(self, readers: Sequence[tuple[Corpus, Sequence[Question]]]) -> Iterator[Sequence[Block]]:
        tables = [(corpus, groups_of(questions)) for corpus, questions in readers if isinstance(corpus, Table)]
        if not tables:  # the vectors are a file's
            return super().scan(readers)
        return tables[0][0].scan_for([(table.spaces, groups) for table, groups in tables])


def _shapes_the_rows(setting: str) -> bool:
    """A user's search has its own connection, so an index's setting on ours would change nothing."""
    prefix, dot, _ = setting.lower().partition(".")
    return prefix not in ("hnsw", "ivfflat") if dot else prefix in ("role", "lock_timeout", "statement_timeout")


def _rows_of(catalog: Catalog, scope: Scope) -> Hashable:
    """Equal for the indexes whose truth one scan gives; None where the oracle gives none."""
    judged = spaces_for(catalog, scope).judged
    if judged.metric is None or scope.server_truth or scope.truth_statement is not None or scope.base or scope.search:
        return None
    return catalog.index.table_oid, catalog.definition.predicate, judged.column or judged.value, judged.codec


def _invalid(index: Ordering) -> Refusal:
    if index.partitioned:
        cause, remedy = "a partition lacks its part", "Build and attach the index on every partition."
    else:
        cause = "its build failed or is still running"
        remedy = f"Wait for the build, or rebuild it:\nREINDEX INDEX CONCURRENTLY {index.name};"
    return Refusal("invalid-index", f"The index is invalid, so no query uses it: {cause}.", remedy)
