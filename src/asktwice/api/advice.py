"""`advise`, as a function."""

from functools import partial
from typing import TYPE_CHECKING, Unpack

from asktwice.api import _measure
from asktwice.api.options import Options, validate, with_options
from asktwice.api.reports import Report
from asktwice.jobs.advise import Cost
from asktwice.model.durations import parse_duration
from asktwice.model.errors import ArgumentError, InputError
from asktwice.stores import open_store

if TYPE_CHECKING:
    from asktwice.jobs.advise.result import AdviseResult

_NOT_FOR_ADVICE = ("search", "request", "ids", "header", "timeout", "rate", "truth", "truth_statement")


@with_options
def advise(
    target: str = "",
    *,
    minimise: str = "latency",
    budget: str | float = "30m",
    scratch: str | None = None,
    rows: int | None = None,
    **options: Unpack[Options],
) -> "Report[AdviseResult]":
    """Build candidate indexes on a copy, and say which is the cheapest that keeps `at_least`. Only reads `target`.

    The copy goes to a private server or folder, or to `scratch`. `rows` copies only a part. Takes `recall`'s options.
    """
    from asktwice.jobs.advise.run import Terms, advise

    validate(options, minimise=minimise, budget=budget, scratch=scratch, rows=rows)
    if not isinstance(target, str):
        raise ArgumentError("target", "advice is for a store. Give its URL, libpq string or path.")
    if options.get("at_least") is None:
        raise InputError("advise needs a contract to keep. Give one, such as `at_least=0.95`.")
    for name in (name for name in _NOT_FOR_ADVICE if options.get(name) is not None):
        raise ArgumentError(name, "advise asks its own candidates, and takes its truth from the copy. Leave it out.")
    if options.get("show_column") is not None:
        raise ArgumentError("show_column", "advise lists no missed rows. Leave it out.")
    terms, store = Terms(Cost(minimise), parse_duration(budget, "budget"), scratch, rows), open_store(target)
    # The same command must ask the same queries, or it could not resume.
    seeded: Options = {**options, "seed": options.get("seed") or 0}
    return _measure("advise", store, seeded, partial(advise, target, store, terms))
