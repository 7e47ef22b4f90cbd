"""The commands as functions. They print nothing and never exit; bad input raises InputError.

Each imports its job only when it runs, so that no command pays for another's libraries.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from asktwice.api.options import (
    FilePath,
    Options,
    listed,
    per_of,
    read_sql,
    request_of,
    rows_of,
    validate,
    with_options,
)
from asktwice.api.reports import Listing, Report
from asktwice.measure.request import Request, Source
from asktwice.measure.traffic import DEFAULT_SEARCHES, read_traffic, summarise_traffic, without_empty_shapes
from asktwice.model.cells import as_text
from asktwice.model.durations import parse_duration
from asktwice.model.errors import ArgumentError, InputError, Refusal
from asktwice.model.limits import MOST_STEPS, require_steps
from asktwice.model.progress import Progress
from asktwice.model.verdict import Finding
from asktwice.report.run import Run
from asktwice.stores import open_store
from asktwice.stores.protocol import Index, UserSearch
from asktwice.stores.store import Store

if TYPE_CHECKING:
    from asktwice.jobs.guard.approve import ApproveResult
    from asktwice.jobs.guard.comparing import CheckResult
    from asktwice.jobs.guard.selection import Selection
    from asktwice.jobs.guard.state import Event
    from asktwice.jobs.tune import TuneResult
    from asktwice.measure.results import RecallResult

Kind = TypeVar("Kind", bound="RecallResult")


def indexes(target: Any = "") -> Listing[Index]:
    """List the indexes that order by a distance."""
    from asktwice.report.recall import print_indexes

    return Listing(_store(target).indexes(), print_indexes)


@with_options
def recall(target: Any = "", **options: Unpack[Options]) -> "Report[RecallResult]":
    """Measure each vector index of `target`, or `search=`, against an exact scan of the same rows.

    `target` is a URL, a libpq string or `file:PATH`; or the rows themselves, as an array, an Arrow table or a
    data frame. The options are the command line's flags: k, queries, where, per, at_least, set, seed and the rest.
    """
    from asktwice.jobs.recall import measure_recall

    validate(options)
    report = _measure("recall", store := _store(target), options, partial(measure_recall, store))
    if report.measured and not any(options.get(name) for name in ("traffic", "statement", "search", "where", "per")):
        with suppress(Refusal):  # the figure stands without them
            seen, findings = store.seen()
            return replace(report, seen=seen or None, findings=findings)
    return report


@with_options
def approve(
    target: Any = "",
    *,
    note: str | None = None,
    accept_lower: bool = False,
    state: FilePath | None = None,
    **options: Unpack[Options],
) -> "Report[ApproveResult]":
    """Record today's recall, in the file `state`, as the baseline for `check`. Takes `recall`'s options."""
    from asktwice.jobs.guard.approve import Approval, approve
    from asktwice.jobs.guard.state import State

    validate(options, note=note, accept_lower=accept_lower, state=state)
    approval, store = Approval(note, accept_lower, keep_seed=options.get("seed") is None), _store(target)
    kept = State(state, store.name)
    report = _measure("approve", store, options, partial(approve, store, kept, approval))
    return replace(report, state=str(kept.path), history=kept.history())


@with_options
def check(
    target: Any = "",
    *,
    warning: float = 0.02,
    critical: float = 0.10,
    full_every: str | float | None = None,
    notify: str | Sequence[str] | None = None,
    state: FilePath | None = None,
    **options: Unpack[Options],
) -> "Report[CheckResult]":
    """Measure every baseline again, and say whether recall has dropped. Takes `recall`'s options.

    With `full_every`, such as "7d", the checks in between read only the rows that were written.
    `notify` is Apprise URLs, by default those in ASKTWICE_NOTIFY, to tell when a verdict changes or it cannot run.
    """
    from asktwice.api.notifying import Notifying, receivers_of
    from asktwice.jobs.guard.check import Checked, check
    from asktwice.jobs.guard.state import State
    from asktwice.scoring.drift import Limits

    validate(options, warning=warning, critical=critical, full_every=full_every, notify=notify, state=state)
    seconds = None if full_every is None else parse_duration(full_every, "full_every")
    limits, store = Limits(warning, critical), _store(target)
    kept, selection, progress = State(state, store.name), _selection(options), options.get("progress") or Progress()
    receivers = receivers_of(notify)
    notifying = Notifying([] if options.get("dry_run") else receivers, kept, selection, progress)
    with notifying.if_it_cannot_run():
        request = request_of(options, options.get("queries") is not None and any(b.embedder for b in kept.active()))
        if store.is_paced or not any(baseline.scope.search for baseline in kept.active()):
            _pace(store, request)
        try:
            found = check(store, kept, selection, request, limits, seconds, progress)
        except Refusal as refusal:
            found = Checked([], [], [refusal.finding])
    report = Report(
        "check", store.name, found.results, found.findings, None, found.unapproved, kept.history(), found.traffic
    )
    return notifying.of(report, found)


@with_options
def tune(
    target: Any = "", *, knob: str | Mapping[str, Sequence[Any]] | None = None, **options: Unpack[Options]
) -> "Report[TuneResult]":
    """Find the cheapest search setting that keeps `at_least`. Changes nothing. Takes `recall`'s options.

    `knob` is the setting to turn: a name, or `{name: [values, cheapest first]}`.
    """
    from asktwice.jobs.tune import Dial, tune

    validate(options, knob=knob)
    if isinstance(knob, Mapping):
        ((name, values),) = knob.items()
        require_steps("knob", len(values[: MOST_STEPS + 1]), "values")  # a range may be too long for len()
        dial = Dial(name, [str(as_text(value)) for value in values])
    else:
        name, _, values = (knob or "").partition("=")
        dial = Dial(name.strip() or None, [value.strip() for value in values.split(",") if value.strip()])
    return _measure("tune", store := _store(target), options, partial(tune, store, dial))


def history(
    target: Any = "", *, index: str | Sequence[str] | None = None, state: FilePath | None = None
) -> "Listing[Event]":
    """Past approvals and checks. Needs no connection."""
    from asktwice.jobs.guard.selection import names_index
    from asktwice.jobs.guard.state import State
    from asktwice.report.guard import print_history

    validate({"index": index}, state=state)
    kept, names = State(state, _store(target).name), listed(index)
    every = kept.history()
    events = [event for event in every if not names or any(names_index(name, event.index) for name in names)]
    if every and not events:
        known = ", ".join(dict.fromkeys(event.index for event in every))
        raise ArgumentError("index", f"there is no history for {', '.join(names)}. There is for {known}.")
    printer = partial(print_history, target=kept.target, other_targets=kept.other_targets())
    return Listing(events, printer, Run("history", kept.target, [], history=events))


def retire(
    target: Any = "",
    *,
    index: str | Sequence[str],
    note: str,
    k: int | None = None,
    source: str | None = None,
    where: str | None = None,
    per: str | Sequence[str] | None = None,
    statement: FilePath | None = None,
    state: FilePath | None = None,
) -> "Listing[Event]":
    """Stop checking the baselines of an index or a search, or those of them that the other arguments pick."""
    from asktwice.jobs.guard.selection import retire
    from asktwice.jobs.guard.state import State
    from asktwice.report.guard import print_history

    options = Options(index=index, k=k, source=source, where=where, per=per, statement=statement)
    validate(options, note=note, state=state)
    if not listed(index):
        raise ArgumentError("index", "it is empty. Name the index or the search whose baseline is retired.")
    kept = State(state, _store(target).name)
    retired = retire(kept, _selection(options), note)
    events = [event for event in kept.history() if event.kind == "retire"][-len(retired) :]
    return Listing(events, partial(print_history, target=kept.target, other_targets=[]))


def _store(target: Any) -> Store:
    if isinstance(target, str):
        return open_store(target)
    from asktwice.stores.file.store import RowsStore

    if (rows := rows_of(target, "target")) is None:
        raise ArgumentError("target", "it is None. Give a URL, a libpq string, file:PATH, or the rows themselves.")
    return RowsStore(f"file:{rows}" if isinstance(rows, str) else rows)


def _measure(
    command: str, store: Store, options: Options, job: Callable[[Request, Progress], list[Kind]]
) -> Report[Kind]:
    """A refusal that leaves no results is a finding of the run."""
    request, progress = request_of(options), options.get("progress") or Progress()
    if _pace(store, request) and request.scope.search == UserSearch(name="", rate=store.rate):
        request = replace(request, scope=replace(request.scope, search=None))
    results, findings, traffic = list[Kind](), list[Finding](), None
    try:
        if request.traffic_files:
            if options.get("k") is not None:
                raise InputError("Each search of `traffic=` has its own LIMIT, so `k=` does not apply. Leave it out.")
            size = request.sample or DEFAULT_SEARCHES
            traffic = read_traffic(store, request.traffic_files, request.scope, size, request.seed, progress)
            findings += traffic.findings
        results = job(replace(request, traffic=traffic), progress)
    except Refusal as refusal:
        findings.insert(0, refusal.finding)
    results, empty = without_empty_shapes(results)
    summary = summarise_traffic(traffic, results) if traffic else None
    return Report(command, store.name, results, [*findings, *empty], traffic=summary)


def _pace(store: Store, request: Request) -> bool:
    """A rate that comes with no search is for the store's own."""
    if (search := request.scope.search) is None or search.name or not search.rate:
        return False
    if not store.is_paced:
        raise ArgumentError("rate", "on this target it paces only a function or a URL. Name it with `search=`.")
    store.rate = search.rate
    return True


def _selection(options: Options) -> "Selection":
    from asktwice.jobs.guard.selection import Selection

    return Selection(
        indexes=listed(options.get("index")),
        k=options.get("k"),
        source=Source(source) if (source := options.get("source")) else None,
        where=options.get("where"),
        per=per_of(options.get("per")),
        statement=read_sql(options.get("statement")),
        operator=options.get("operator"),
    )
