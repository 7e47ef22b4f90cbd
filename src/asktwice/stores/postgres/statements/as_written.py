"""The truth of a statement that cannot be split: the statement itself, with every ordering index out of reach."""

import re
from collections.abc import Callable, Sequence

import numpy as np
from psycopg.pq.abc import PGresult

from asktwice.model.errors import ArgumentError, Refusal
from asktwice.model.progress import Progress
from asktwice.model.vectors import Ids, Ranked
from asktwice.model.verdict import Finding
from asktwice.stores.corpus import Census
from asktwice.stores.postgres.catalog.plans import AWAY_FROM_INDEXES, refuse_indexed_truth
from asktwice.stores.postgres.connection.wire import Send
from asktwice.stores.postgres.corpus.server_truth import Measured, ranked_from
from asktwice.stores.postgres.corpus.table import Table
from asktwice.stores.postgres.statements.identity import Identity
from asktwice.stores.postgres.statements.reading import ROOM_FOR_TIES, Reader
from asktwice.stores.postgres.statements.template import Call
from asktwice.stores.postgres.statements.watching import Watcher
from asktwice.stores.protocol import Question

MOST_ROWS = 2000
_REDUCES = re.compile(r"binary_quantize|subvector|<~>", re.IGNORECASE)


class RunFailed(ArgumentError):
    pass


def run_clear_of_indexes(watcher: Watcher, sends: Sequence[Send], argument: str) -> list[PGresult]:
    results = []
    for outcome, used in watcher.run(sends, timed=False):
        refuse_indexed_truth([index.name for index in used])
        if outcome.result is None:
            raise RunFailed(argument, f"{outcome.error}. Correct the statement, or its parameters' values.")
        results.append(outcome.result)
    return results


class RunAsTruth:
    """A reference that is a statement, run once for each question."""

    def __init__(self, table: Table, identity: Identity) -> None:
        self._table, self._identity = table, identity
        self._watcher = Watcher(table.transaction, table.catalog.orderings)
        self.findings: Sequence[Finding] = ()

    @property
    def doubts(self) -> Sequence[Finding]:
        return ()

    def distances(self, questions: Sequence[Question], ids: Ids) -> Ranked:
        """All that is known of a row outside the truth's list is that it is farther."""
        return Ranked(ids, np.full(ids.shape, np.inf), np.zeros(ids.shape))

    def census(self, groups: Sequence[str]) -> Census | None:
        return None if self._table.scope.shape else self._table.census(groups)


class AsWritten(RunAsTruth):
    name, counts_as_scans, may_sample = "as-written", True, True

    def __init__(
        self, table: Table, identity: Identity, reader: Reader, call: Callable[[Question], Call], why: str
    ) -> None:
        super().__init__(table, identity)
        self._reader, self._call = reader, call
        self.answers: dict[Call, tuple[Measured, int]] = {}
        self.findings = (
            Finding(
                "truth-as-written",
                f"The statement {why}, so its truth is the statement itself with every vector index out of reach. "
                "That shows what the index loses, and not what the statement's own shortlists lose.",
                "It takes a scan for each search, so `max_scan=` decides how many are measured.",
            ),
        )

    @property
    def doubts(self) -> Sequence[Finding]:
        texts = (self._reader.definitions.all_text(one.sql) for one in {call.template for call in self.answers})
        if self._table.metric and not self._table.metric.on_bits and any(map(_REDUCES.search, texts)):
            message = "The statement picks rows by quantised or shortened vectors, so its truth loses what they lose."
            remedy = "Give a `statement=` with a `truth_statement=` that orders by the full vectors."
            return (Finding("truth-is-approximate", message, remedy),)
        return ()

    def nearest(self, questions: Sequence[Question], depth: int, progress: Progress) -> Ranked:
        progress.start("Running the statement without its index", len(questions))
        found = []
        for question in questions:
            found.append(self.answer(self._call(question))[0])
            progress.advance(1)
        return ranked_from(found, depth * ROOM_FOR_TIES)

    def answer(self, call: Call) -> tuple[Measured, int]:
        """Its true rows, and how many it asks for."""
        if call not in self.answers:
            result, is_ranked = self._run(call)
            (rows,) = self._identity.rows_of([result], "statement")
            ranks, limit = list(range(len(rows))), len(rows)
            if is_ranked and rows:
                ranks = [int(result.get_value(row, result.nfields - 2) or 0) for row in range(len(rows))]
                limit = int(result.get_value(0, result.nfields - 1) or limit)
            if max(limit, len(rows) // ROOM_FOR_TIES) > MOST_ROWS:
                message = f"The statement returns over {MOST_ROWS:,} rows, so which of them matter is not known."
                raise Refusal("statement-not-understood", message, "Give it a LIMIT.")
            worst_first = sorted(zip(ranks, rows, strict=True), reverse=True)
            measured = {row: (float(rank), 0.0) for rank, row in worst_first}
            self.answers[call] = dict(sorted(measured.items(), key=lambda item: item[1])), max(limit, 1)
        return self.answers[call]

    def _run(self, call: Call) -> tuple[PGresult, bool]:
        transaction, reading = self._table.transaction, self._reader.read(call)
        inside = reading.ranked or reading.opened
        if not (inside or self._watcher.counts_scans):
            message = "With track_counts off, nothing shows that the truth stays clear of the index."
            raise Refusal("truth-uses-index", message, "Turn it on, which is the default.")
        settings = (reading.settings(call) if inside else dict(call.settings)) | AWAY_FROM_INDEXES
        if self._table.metric:  # a bitmap scan serves its filters and its full text, and never a pgvector index
            settings["enable_bitmapscan"] = "on"
        sql = call.fill(inside or reading.asked or call.template.sql)
        with transaction.scoped(settings):
            transaction.raw("DISCARD PLANS")  # a function may have cached the search's plan
            capped = f"SELECT * FROM ({sql}) AS truth LIMIT {ROOM_FOR_TIES * (MOST_ROWS + 1)}"
            (result,) = run_clear_of_indexes(self._watcher, [(capped, ())], "statement")
        transaction.raw("DISCARD PLANS")  # and the next search must not inherit ours
        return result, bool(reading.ranked)
