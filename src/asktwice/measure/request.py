"""What the user asked to have measured."""

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import TYPE_CHECKING

from asktwice.model.errors import ArgumentError, InputError
from asktwice.model.progress import Progress
from asktwice.stores.protocol import Embedder, Scope, Shape

if TYPE_CHECKING:
    from asktwice.files import QueryTable
    from asktwice.files.memory import InMemory
    from asktwice.measure.traffic import Traffic

DEFAULT_SAMPLE = 1000
MOST_GIVEN = 10_000
DEFAULT_MAX_SCAN = 10 << 30


def read_given(
    queries: "str | InMemory", column: str | None, as_text: bool | None, progress: Progress | None
) -> "QueryTable":
    """Vectors, or questions `as_text`. None takes them for text if they are not vectors."""
    if as_text is None:
        with suppress(InputError):
            if (table := _read_vectors(queries, column, progress)).vectors is not None:
                return table
    if as_text is not False:
        from asktwice.files.questions import read_questions

        return read_questions(queries, column)
    try:
        return _read_vectors(queries, column, progress)
    except InputError as error:
        if not (str(queries).lower().endswith(".txt") and os.path.isfile(str(queries))):  # noqa: PTH113
            raise
        raise InputError(f"{error} If it holds questions as text, name their model with `embed=`.") from None


def _read_vectors(queries: "str | InMemory", column: str | None, progress: Progress | None) -> "QueryTable":
    """A plain file is read without the machinery of datasets, which is slow to import."""
    if not isinstance(queries, str) or (os.path.isfile(queries) and not queries.lower().endswith((".yaml", ".yml"))):  # noqa: PTH113
        from asktwice import files

        return files.read_queries(queries, column)
    from asktwice import datasets

    return datasets.read_queries(queries, column, progress)


class Source(StrEnum):
    GIVEN = "given"
    ROWS = "rows"
    DISPLACED = "displaced"
    TRAFFIC = "traffic"

    @property
    def is_real(self) -> bool:
        return self in (Source.GIVEN, Source.TRAFFIC)

    @property
    def drawn_rows(self) -> str:
        """For a message, of a source that is not real."""
        return "stored rows" if self is Source.ROWS else "displaced rows"


@dataclass(frozen=True, kw_only=True)
class Request:
    seed: int
    indexes: tuple[str, ...] = ()
    k: int = 10
    sample: int | None = None  # None leaves the size to us
    queries: "QueryTable | None" = None
    queries_file: str | None = None  # where `queries` came from, so that a check can read it again
    query_column: str | None = None
    embedder: Embedder | None = None  # for `queries` that are text
    queries_sql: str | None = None
    traffic_files: tuple[str, ...] = ()
    traffic: "Traffic | None" = None  # what they hold, once they are read
    source: Source | None = None
    at_least: float | None = None
    scope: Scope = field(default_factory=Scope)
    names_its_truth: bool = False  # the scope's choice of server or oracle is no default
    max_scan: int | None = None
    jobs: int = 1  # connections. They change no figure, so no baseline records them.
    dry_run: bool = False
    diagnose: bool = True
    show_column: str | None = None  # beside each missed row. No baseline records it.
    repeats: int = 1  # how many samples like this one a later run must be able to afford

    def __post_init__(self) -> None:
        if sum(choice is not None for choice in (self.queries, self.queries_sql, self.source)) > 1:
            raise InputError("`queries=`, `queries_sql=` and `source=` each say where queries come from. Give one.")
        if self.queries is not None and not len(self.queries):
            raise ArgumentError("queries", "the file holds no query. Give one with a query on each row.")
        scope = self.scope
        if scope.statement is None and scope.truth_statement is not None:
            raise InputError("`truth_statement=` describes a statement. Give it with `statement=`.")
        names_rows = scope.search or scope.base or self.traffic_files or scope.is_compared
        if scope.key and scope.statement is None and not names_rows:
            raise InputError("`key=` names the rows of `statement=`, `search=` or `base=`. Give one, or leave it out.")
        if self.traffic_files:
            self._require_the_log_alone()
        truths = {"truth_statement": scope.truth_statement, "truth": scope.server_truth, "base": scope.base}
        if len(given := [f"`{argument}=`" for argument, value in truths.items() if value]) > 1:
            raise InputError(f"{given[0]} and {given[1]} each say where the truth comes from. Give one.")
        if scope.search and scope.statement is not None:
            raise InputError("`search=` and `statement=` each say what to measure. Give one.")

    def _require_the_log_alone(self) -> None:
        scope = self.scope
        others: dict[str, object] = {"queries": self.queries, "queries_sql": self.queries_sql, "source": self.source}
        others |= {name: getattr(scope, name) for name in ("where", "per", "search", "base", "metric", "operator")}
        others |= {"statement": None if scope.shape else scope.statement, "truth": scope.server_truth or None}
        for name, value in others.items():
            if value is not None:
                raise InputError(f"`traffic=` says what is asked and how, so `{name}=` does not apply. Leave one out.")

    def of_shape(self, shape: Shape) -> "Request":
        return replace(self, scope=replace(self.scope, statement=shape.statement, shape=shape))

    @property
    def scan_limit(self) -> int:
        return DEFAULT_MAX_SCAN if self.max_scan is None else self.max_scan

    @property
    def sources(self) -> tuple[Source, ...]:
        if self.traffic_files:
            return (Source.TRAFFIC,)
        if self.queries is not None or self.queries_sql is not None:
            return (Source.GIVEN,)
        return (self.source,) if self.source else (Source.ROWS, Source.DISPLACED)
