"""Hold two targets to each other, or one to its own text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from asktwice.api import _store
from asktwice.api.options import Options, listed, request_of, validate
from asktwice.api.reports import Report
from asktwice.jobs.diff.results import Answers, Found, Rows, Stale
from asktwice.jobs.diff.sides import OF_EACH_SIDE, Side, as_of_b
from asktwice.model.encoding import takes_encoding
from asktwice.model.errors import ArgumentError, InputError, Refusal
from asktwice.model.progress import Progress
from asktwice.model.verdict import Verdict, worst
from asktwice.scoring.result import Result

Names = str | Sequence[str] | None
Assignments = str | Sequence[str] | Mapping[str, Any] | None
Model = str | Callable[..., Any] | None
_OF_TWO = ("queries", "query_column", "k", "per", "source", "at_least", "ignore", "max_scan")


@dataclass(frozen=True, repr=False, kw_only=True)
class DiffReport(Report[Answers]):
    sides: Sequence[str]
    rows: Rows | None
    stale: Stale | None

    def _worst(self, results: Sequence[Result]) -> Verdict:
        return worst(part.verdict for part in (self.rows, self.stale, *results) if part)

    @property
    def beside_results(self) -> dict[str, object]:
        own = {"sides": self.sides, "rows": self.rows} | ({"stale": self.stale} if self.stale else {})
        return super().beside_results | own

    def print_text(self) -> None:
        self.printer(self)

    def _forms(self) -> dict[str, Callable[[], str]]:
        return {name: form for name, form in super()._forms().items() if name in ("json", "html")}

    def _repr_html_(self) -> str:
        from asktwice.report.page import to_fragment

        return to_fragment(None, repr(self))


@takes_encoding
def diff(
    a: Any,
    b: Any = None,
    *,
    index: str | None = None,
    index_b: str | None = None,
    key: Names = None,
    key_b: Names = None,
    ignore: Names = None,
    metric: str | None = None,
    queries: Any = None,
    query_column: str | None = None,
    encoding: str | None = None,
    source: str | None = None,
    k: int | None = None,
    sample: int | None = None,
    where: str | None = None,
    per: Names = None,
    set: Assignments = None,
    set_b: Assignments = None,
    at_least: float | None = None,
    embed: Model = None,
    embed_b: Model = None,
    embed_model: str | None = None,
    embed_model_b: str | None = None,
    embed_header: Assignments = None,
    embed_header_b: Assignments = None,
    text_column: str | None = None,
    text_column_b: str | None = None,
    max_scan: str | int | None = None,
    seed: int | None = None,
    progress: Progress | None = None,
) -> DiffReport:
    """Say whether `b` has the rows of `a` and gives its answers; or, with no `b`, whether `a`'s vectors fit its text.

    Each is a target as `recall` takes it. An argument applies to both, unless its twin ending in _b is given.
    """
    given = {name: value for name, value in locals().items() if value is not None and name not in ("a", "b")}
    shared = {name: value for name, value in given.items() if name in Options.__annotations__}
    own_b = {name: given[f"{name}_b"] for name in OF_EACH_SIDE if f"{name}_b" in given}
    validate(shared, ignore=ignore)
    first, progress = _side("" if b is None else "A", a, shared), progress or Progress()
    try:
        if b is None:
            from asktwice.jobs.diff.text import against_its_text

            _require_text(given)
            found, name = against_its_text(first, progress), first.store.name
        else:
            from asktwice.jobs.diff.run import diff

            second = _second(first, b, shared, own_b)
            if isinstance(a, str) and isinstance(b, str) and a == b:
                second.store = first.store
            name = f"{first.store.name} and {second.store.name}"
            found = diff(first, second, _names(ignore), progress)
    except Refusal as refusal:
        found, name = Found(findings=[refusal.finding]), first.store.name
    own: dict[str, Any] = {"sides": found.sides, "rows": found.rows, "stale": found.stale}
    return DiffReport("diff", name, found.answers, found.findings, **own)


def _require_text(given: Mapping[str, Any]) -> None:
    if not given.keys() >= {"embed", "text_column"}:
        raise InputError("Give a second target; or `embed=` and `text_column=`, to hold this one to its own text.")
    for argument in (name for name in given if name in _OF_TWO or name.endswith("_b")):
        raise ArgumentError(argument, "it is for two targets. Give the second, or leave this out.")


def _names(given: Names) -> tuple[str, ...]:
    return tuple(name.strip() for names in listed(given) for name in names.split(","))


def _side(name: str, target: Any, options: Mapping[str, Any]) -> Side:
    side = Side(name, _store(target), request_of(cast(Options, {**options, "key": None})))
    if len(side.request.indexes) > 1:
        raise ArgumentError("index", "a side has one. Give one name.")
    side.rescope(key=_names(options.get("key")), is_compared=True)
    return side


def _second(a: Side, target: Any, shared: Mapping[str, Any], own: Mapping[str, Any]) -> Side:
    """A's headers may hold a key, so they go to no other endpoint. The job decides whether B takes A's settings."""
    if "embed" in own and "embed" not in shared:
        raise ArgumentError("embed_b", "it names B's model. Name A's too, with `embed=`.")
    if "embed" in shared and "queries" not in shared:
        raise InputError("With two targets, `embed=` embeds the questions of `queries=`. Give them, or leave it out.")
    of_a = ("embed_header", "embed_model") if own.get("embed", shared.get("embed")) != shared.get("embed") else ()
    options = {name: value for name, value in shared.items() if name not in ("queries", "set", *of_a)} | dict(own)
    try:
        validate(options)
        b = _side("B", target, options)
    except InputError as error:
        raise InputError(as_of_b(str(error))) from None
    b.request = replace(b.request, queries=a.request.queries, seed=a.request.seed)
    return b
