"""What every search of a Postgres table shares, be it a bare index's or a user's statement."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from asktwice.model.verdict import Finding
from asktwice.stores.experiments import Experiment
from asktwice.stores.postgres.connection.failures import refusing
from asktwice.stores.postgres.corpus.table import Table
from asktwice.stores.postgres.subject.diagnose import diagnose
from asktwice.stores.postgres.subject.remedies import Tunable
from asktwice.stores.protocol import Answer, Context, Question, Settings
from asktwice.stores.subject import Width

_UNSEEN = "A SET that the application makes in its own sessions cannot be seen from here: repeat it with `set=`."


class PostgresSubject(Tunable):
    def __init__(self, table: Table) -> None:
        super().__init__(table)
        self.findings: list[Finding] = []
        self.why_scanned: list[Finding] | None = None  # of the first search that used no index
        self.experimenting = self.has_searched = False

    @abstractmethod
    def answer(self, questions: Sequence[Question], depth: int, timed: bool) -> list[Answer]:
        """With their settings already in force."""

    def search(self, questions: Sequence[Question], timed: bool = False) -> list[Answer]:
        with self.transaction.scoped(self.options.hidden()):
            self.settings.apply(questions[0].settings, "knob")
            answers = self.answer(questions, questions[0].depth, timed)
        if not self.has_searched:
            self.settings.check_names_again()
            self.has_searched = True
        return answers

    def width(self, answers: Sequence[Answer], settings: Settings) -> Width | None:
        def setting(name: str) -> str | None:
            return settings.get(name) or self.current(name)

        if self.catalog.index.access_method == "hnsw" and setting("hnsw.iterative_scan") in (None, "off"):
            return Width(int(setting("hnsw.ef_search") or 0), "hnsw.ef_search")
        return None

    @contextmanager
    def experiments(self) -> Iterator[None]:
        self.experimenting = True
        try:
            with refusing(), self.transaction.scoped():
                yield
        finally:
            self.experimenting = False

    def diagnose(self, experiment: Experiment) -> list[Finding]:
        return diagnose(self, experiment)

    def context(self) -> Context:
        in_force, method = self.in_force(), self.catalog.index.access_method
        findings = (*self.findings, *self.settings.findings(method))
        notes = (_UNSEEN,) if in_force else ()
        return Context(in_force, self.catalog.definition.statement, findings, notes=notes, builds=self.catalog.builds)
