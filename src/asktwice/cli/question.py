"""The options that say what to measure. Every command that measures a store takes them all."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from asktwice.cli.options import AtLeast, Encoding, Seed, text

Target = Annotated[
    str,
    typer.Argument(
        metavar="TARGET", show_default=False, help="A URL, a libpq string or file:PATH. Left out, PG* variables decide."
    ),
]


class DrawnSource(StrEnum):
    ROWS = "rows"
    DISPLACED = "displaced"


class TruthBy(StrEnum):
    ORACLE = "oracle"
    SERVER = "server"


@dataclass(frozen=True)
class Question:
    index: Annotated[list[str] | None, text("NAME", "Only this index. Repeatable.", "--index")] = None
    k: Annotated[int | None, typer.Option("-k", min=1, metavar="K", help="Neighbours a query.  [default: 10]")] = None
    sample: Annotated[int | None, typer.Option(min=1, metavar="N", help="Queries from each source.")] = None
    queries: Annotated[str | None, text("FILE", "Real queries: vectors, a query log or text.", "--queries")] = None
    traffic: Annotated[list[str] | None, text("FILE", "Replay the searches in a server's log.", "--traffic")] = None
    queries_sql: Annotated[str | None, text("SQL", "Real queries, from a SELECT.", "--queries-sql")] = None
    query_column: Annotated[str | None, text("NAME", "The vectors or text of --queries.", "--query-column")] = None
    encoding: Encoding = None
    embed: Annotated[str | None, text("MODEL", "Embed --queries by module:function, or a URL.", "--embed")] = None
    embed_model: Annotated[str | None, text("NAME", "The model that the URL is to use.", "--embed-model")] = None
    embed_header: Annotated[list[str] | None, text("'NAME: $VAR'", "Send this to that URL.", "--embed-header")] = None
    text_column: Annotated[str | None, text("NAME", "The rows' text, to check --embed by.", "--text-column")] = None
    source: Annotated[DrawnSource | None, typer.Option(help="Draw only this kind of query.")] = None
    where: Annotated[str | None, text("SQL", "Search under this filter.", "--where")] = None
    per: Annotated[list[str] | None, text("KEY", "Filter by each query's own KEY. Repeatable.", "--per")] = None
    statement: Annotated[str | None, text("FILE", "Measure your own SELECT, or search body.", "--statement")] = None
    truth_statement: Annotated[Path | None, text("FILE", "A SELECT that gives its truth.", "--truth-statement")] = None
    key: Annotated[list[str] | None, text("COLUMN", "What names a row in an answer. Repeatable.", "--key")] = None
    search: Annotated[str | None, text("SEARCH", "Ask module:function, or a URL, not the index.", "--search")] = None
    request: Annotated[str | None, text("JSON", "The URL's request template, or its file.", "--request")] = None
    ids: Annotated[str | None, text("JMESPATH", "Where the URL's reply has the ids.", "--ids")] = None
    header: Annotated[list[str] | None, text("'NAME: $VAR'", "Send this to the URL. Repeatable.", "--header")] = None
    timeout: Annotated[float | None, text("SECONDS", "Wait no longer for --search to answer.", "--timeout")] = None
    rate: Annotated[float | None, text("N", "At most N searches a second. Not for SQL.", "--rate")] = None
    set_: Annotated[list[str] | None, text("NAME=VALUE", "Search under this setting. Repeatable.", "--set")] = None
    settings_of: Annotated[str | None, text("ROLE", "Use this role's default settings.", "--settings-of")] = None
    at_least: AtLeast = None
    truth: Annotated[TruthBy | None, typer.Option(help="Who computes the truth.  [default: oracle]")] = None
    base: Annotated[str | None, text("FILE", "The original vectors, to judge by.", "--base")] = None
    metric: Annotated[str | None, text("NAME", "The distance to judge by, if not the index's.", "--metric")] = None
    operator: Annotated[str | None, text("OP", "Which operator, if an index has several.", "--operator")] = None
    max_scan: Annotated[str | None, text("SIZE", "Read no more for an index.  [default: 10GiB]", "--max-scan")] = None
    jobs: Annotated[int, typer.Option(min=1, max=64, metavar="N", help="Share the work among N connections.")] = 1
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Stop after saying how much would be read.")] = False
    no_diagnose: Annotated[bool, typer.Option("--no-diagnose", help="Do not look for causes.")] = False
    show_column: Annotated[str | None, text("NAME", "Show this text of each missed row.", "--show-column")] = None
    seed: Seed = None

    @property
    def files(self) -> tuple[Path | str | None, ...]:
        return *(self.traffic or ()), self.queries, self.base, self.statement, self.truth_statement, self.request

    @property
    def arguments(self) -> dict[str, Any]:
        return {name.rstrip("_"): value for name, value in vars(self).items()}
