"""The options that say what to measure. Every command that measures a store takes them all."""

import secrets
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from asktwice.cli.options import AtLeast, Seed
from asktwice.model.errors import InputError
from asktwice.model.metric import Metric
from asktwice.model.sizes import parse_size

if TYPE_CHECKING:
    from asktwice.measure.request import Request

Target = Annotated[
    str,
    typer.Argument(
        metavar="TARGET", show_default=False, help="A URL or a libpq string. Left out, PG* variables decide."
    ),
]


class DrawnSource(StrEnum):
    ROWS = "rows"
    DISPLACED = "displaced"


class TruthBy(StrEnum):
    ORACLE = "oracle"
    SERVER = "server"


def _text(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, show_default=False)


@dataclass(frozen=True)
class Question:
    index: Annotated[list[str] | None, _text("--index", "NAME", "Only this index. Repeatable.")] = None
    k: Annotated[int | None, typer.Option("-k", min=1, metavar="K", help="Neighbours a query.  [default: 10]")] = None
    sample: Annotated[int | None, typer.Option(min=1, metavar="N", help="Queries from each source.")] = None
    queries: Annotated[str | None, _text("--queries", "FILE", "Real queries: a vector file or a query log.")] = None
    queries_sql: Annotated[str | None, _text("--queries-sql", "SQL", "Real queries, from a SELECT.")] = None
    query_column: Annotated[str | None, _text("--query-column", "NAME", "The vector column of --queries.")] = None
    source: Annotated[DrawnSource | None, typer.Option(help="Draw only this kind of query.")] = None
    where: Annotated[str | None, _text("--where", "SQL", "Search under this filter.")] = None
    per: Annotated[str | None, _text("--per", "COLUMN", "Filter each query by its own value of COLUMN.")] = None
    statement: Annotated[Path | None, _text("--statement", "FILE", "Measure your own SELECT.")] = None
    truth_statement: Annotated[Path | None, _text("--truth-statement", "FILE", "A SELECT that gives its truth.")] = None
    key: Annotated[list[str] | None, _text("--key", "COLUMN", "What names a row of --statement. Repeatable.")] = None
    set_: Annotated[list[str] | None, _text("--set", "NAME=VALUE", "Search under this setting. Repeatable.")] = None
    settings_of: Annotated[str | None, _text("--settings-of", "ROLE", "Use this role's default settings.")] = None
    at_least: AtLeast = None
    truth: Annotated[TruthBy, typer.Option(help="Who computes the truth, where the oracle could.")] = TruthBy.ORACLE
    base: Annotated[str | None, _text("--base", "FILE", "The original vectors of an index file.")] = None
    metric: Annotated[str | None, _text("--metric", "NAME", "The distance to judge by, if not the index's.")] = None
    operator: Annotated[str | None, _text("--operator", "OP", "Which operator, if an index has several.")] = None
    max_scan: Annotated[str | None, _text("--max-scan", "SIZE", "Read no more for an index.  [default: 10GiB]")] = None
    jobs: Annotated[int, typer.Option(min=1, max=64, metavar="N", help="Share the work among N connections.")] = 1
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Stop after saying how much would be read.")] = False
    no_diagnose: Annotated[bool, typer.Option("--no-diagnose", help="Do not look for causes.")] = False
    seed: Seed = None

    @property
    def files(self) -> tuple[Path | str | None, ...]:
        return self.queries, self.base, self.statement, self.truth_statement

    def request(self) -> "Request":
        from asktwice.measure.request import Request, Source, read_given
        from asktwice.stores.protocol import Scope

        table = None if self.queries is None else read_given(self.queries, self.query_column)
        return Request(
            seed=pick_seed(self.seed),
            indexes=tuple(self.index or ()),
            k=self.k or 10,
            sample=self.sample,
            queries=table,
            queries_sql=self.queries_sql,
            source=Source(self.source) if self.source else None,
            at_least=self.at_least,
            max_scan=None if self.max_scan is None else parse_size(self.max_scan),
            diagnose=not self.no_diagnose,
            queries_file=_absolute(self.queries),
            query_column=self.query_column,
            jobs=self.jobs,
            dry_run=self.dry_run,
            scope=Scope(
                operator=self.operator,
                metric=Metric.parse(self.metric) if self.metric else None,
                base=_absolute(self.base),
                where=self.where,
                per=self.per,
                statement=read_sql(self.statement),
                truth_statement=read_sql(self.truth_statement),
                key=tuple(name.strip() for names in self.key or () for name in names.split(",")),
                server_truth=self.truth is TruthBy.SERVER,
                settings=parse_assignments(self.set_, "--set"),
                settings_of=self.settings_of,
            ),
        )


def _absolute(path: str | None) -> str | None:
    """A baseline keeps it, and a check may run from any folder."""
    if not path or "://" in path:
        return path
    in_a_catalog = not (set(path) & set("/*?[") or Path(path).exists() or Path(path.partition(":")[0]).exists())
    return path if in_a_catalog else str(Path(path).expanduser().absolute())


def pick_seed(seed: int | None) -> int:
    return secrets.randbelow(10**9) if seed is None else seed


def parse_assignments(assignments: list[str] | None, option: str) -> dict[str, str]:
    parsed = {}
    for assignment in assignments or ():
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not (name and equals):
            raise InputError(f"{option}: {name!r} is not NAME=VALUE. Write it like {option} hnsw.ef_search=100.")
        quoted = len(value) > 1 and value[0] == value[-1] == "'"
        parsed[name] = value[1:-1] if quoted else value
    return parsed


def read_sql(path: Path | None) -> str | None:
    if path is None:
        return None
    from asktwice.files.text import open_text

    try:
        with open_text(path) as file:
            return file.read()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give a file that holds one SELECT.") from None
