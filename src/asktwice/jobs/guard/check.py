"""Measure every baseline again, and say whether recall has dropped."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import urlsplit

from asktwice.jobs.defaults import with_shared_remedies
from asktwice.jobs.guard.baseline import Baseline
from asktwice.jobs.guard.changes import gone
from asktwice.jobs.guard.comparing import CheckResult, Comparing
from asktwice.jobs.guard.partial import Schedule
from asktwice.jobs.guard.selection import Selection, of_search
from asktwice.jobs.guard.shapes import NewerLogs
from asktwice.jobs.guard.state import State
from asktwice.jobs.recall import Estimating
from asktwice.measure.phases import Job, Order, Outcome, require_connections, run_orders
from asktwice.measure.request import Request, Source
from asktwice.measure.results import RecallResult, unmeasured
from asktwice.measure.setup import Setup
from asktwice.measure.traffic import TrafficSummary, summarise_traffic
from asktwice.model.errors import ArgumentError, InputError, Refusal
from asktwice.model.progress import Progress
from asktwice.model.verdict import Finding, Verdict
from asktwice.scoring import drift
from asktwice.stores.protocol import IN_MEMORY, LOCKED, Index, UserSearch
from asktwice.stores.store import Store

_COMPARISONS_A_BASELINE = 2


@dataclass(frozen=True)
class Checked:
    results: list[CheckResult]
    unapproved: list[str]
    findings: list[Finding]  # of the run as a whole
    traffic: TrafficSummary | None = None
    baselines: Sequence[Baseline] = ()  # of each result
    note: str | None = None  # what was laid over them


def check(
    store: Store,
    state: State,
    selection: Selection,
    today: Request,
    limits: drift.Limits,
    full_every: float | None,
    progress: Progress,
) -> Checked:
    """`today` gives the seed, and whatever is to be laid over the approved options. `full_every` is in seconds."""
    require_connections(store, today)
    active = state.active()
    baselines = [baseline for baseline in active if selection.matches(baseline)]
    if (search := today.scope.search) and search.name:
        baselines = of_search(baselines, search.name)
    if any(baseline.scope.search for baseline in baselines) and not (search and search.name and not search.is_url):
        state.require_own()
    if today.embedder is None and any(baseline.embedder for baseline in baselines):
        state.require_own()
    present = store.indexes()
    approved = {name for baseline in active for name in baseline.names}
    unapproved = list(dict.fromkeys(index.index for index in present if index.index not in approved))
    if not baselines:
        return Checked([], unapproved, [_nothing_to_check(state, bool(active))])
    if today.traffic_files and not any(baseline.source is Source.TRAFFIC for baseline in baselines):
        raise ArgumentError(
            "traffic", "no baseline is of traffic, so there is nothing to compare it with. Approve first."
        )
    if not today.dry_run:
        state.require_writable()
    alpha = drift.FALSE_ALARMS / (_COMPARISONS_A_BASELINE * len(baselines))
    together: dict[tuple[str, str], list[Baseline]] = {}
    for baseline in baselines:
        together.setdefault((baseline.index, json.dumps(baseline.recipe, sort_keys=True)), []).append(baseline)
    given = {
        "set": today.scope.settings,
        "settings_of": today.scope.settings_of,
        "queries": today.queries is not None,
        "queries_sql": today.queries_sql,
        "embed": today.embedder,
        "at_least": today.at_least,
        "base": today.scope.base and any(baseline.scope.base for baseline in baselines),
        "search": search and search.name and any(baseline.index != search.name for baseline in baselines),
    }
    overlaid = [argument for argument, value in given.items() if value]
    note = f"with {', '.join(f'`{argument}=`' for argument in overlaid)}" if overlaid else None
    results: list[CheckResult] = []
    groups = [(group, _request(group[0], today)) for group in together.values()]
    logs = NewerLogs(store, today, progress)
    schedule = None if full_every is None else Schedule(state, full_every)
    planned = [
        _plan(store, group, request, partial(Comparing, group, limits, alpha, schedule), logs)
        for group, request in groups
    ]
    outcomes = run_orders(store, [order for order in planned if isinstance(order, Order)], progress)
    for (group, request), plan in zip(groups, planned, strict=True):
        found = _results(group, request, next(outcomes) if isinstance(plan, Order) else plan, overlaid)
        results += (beside := list(map(_beside_baseline, found, group)))
        if not today.dry_run:
            state.record_checks(list(zip(group, beside, strict=True)), note)
    results, new_shapes = with_shared_remedies(results), logs.unapproved(active)
    findings = [
        *_ignored(today, baselines, results),
        *(f for read in logs.read.values() for f in read.findings),
        *new_shapes.values(),
    ]
    summary = next((summarise_traffic(traffic, results) for traffic in logs.read.values()), None)
    if summary and logs.leave_too_much_unchecked(active):
        summary = replace(summary, is_unsettled=True)
    # An index that has come to answer approved traffic is checked by it.
    unapproved = [name for name in unapproved if all(result.index != name for result in results)]
    return Checked(
        results, [*unapproved, *new_shapes], findings, summary, [b for group, _ in groups for b in group], note
    )


def _ignored(today: Request, baselines: Sequence[Baseline], results: Sequence[CheckResult]) -> list[Finding]:
    asked = today.scope
    differs = {
        "metric": asked.metric and any(result.metric not in (None, asked.metric) for result in results),
        "truth": today.names_its_truth and any(one.scope.server_truth != asked.server_truth for one in baselines),
    }
    message = "`{0}=` was not used: a baseline is always judged by the {0} that it was approved with."
    names = [name for name, is_other in differs.items() if is_other]
    return [Finding("option-ignored", message.format(name), "To change it, approve again.") for name in names]


def _nothing_to_check(state: State, has_others: bool) -> Finding:
    if has_others:
        return Finding("no-baselines", "No baseline matches these options.", "Approve them first, or leave them out.")
    others = state.other_targets()
    return Finding(
        "no-baselines",
        f"{state.path} holds no baseline for {state.target}, so nothing was checked."
        + (f" It has some for {', '.join(others)}." if others else ""),
        "Run `asktwice approve` first, with the same TARGET and `state=`.",
    )


def _request(baseline: Baseline, today: Request) -> Request:
    recipe, scope = baseline.recipe, baseline.scope
    new_queries = today.queries is not None or today.queries_sql is not None
    embedder = today.embedder or baseline.embedder
    if embedder and baseline.embedder and not embedder.text_column:  # a stand-in is checked as the approved one was
        embedder = replace(embedder, text_column=baseline.embedder.text_column)
    return replace(
        today,
        embedder=embedder,
        indexes=(baseline.index,),
        k=recipe["k"],
        source=None,
        traffic_files=(),
        at_least=recipe["at_least"] if today.at_least is None else today.at_least,
        max_scan=recipe["max_scan"] if today.max_scan is None else today.max_scan,
        queries_file=recipe["queries_file"],
        query_column=recipe["query_column"],
        queries_sql=today.queries_sql if new_queries else recipe["queries_sql"],
        scope=replace(
            scope,
            settings={**scope.settings, **today.scope.settings},
            settings_of=today.scope.settings_of or scope.settings_of,
            base=scope.base and (today.scope.base or scope.base),
            search=scope.search and _laid_over(scope.search, today.scope.search),
        ),
    )


def _laid_over(approved: UserSearch, today: UserSearch | None) -> UserSearch:
    if today is None:
        return approved
    if today.name and not (today.is_url and approved.is_url):
        return replace(today, timeout=today.timeout or approved.timeout, rate=today.rate or approved.rate)
    if today.name and urlsplit(today.name)[:2] != urlsplit(approved.name)[:2]:
        approved = replace(approved, headers={})  # one host's key is not for another
    return replace(approved, **{name: value for name, value in vars(today).items() if value})


def _plan(
    store: Store, baselines: Sequence[Baseline], request: Request, comparing: Callable[[Setup], Job], logs: NewerLogs
) -> Order | Outcome:
    """The job that checks one index's baselines, or why there is none to run."""
    approved = baselines[0].index_as_approved
    if baselines[0].source is Source.TRAFFIC:
        try:
            request = logs.request(baselines[0], replace(request, queries=None, queries_sql=None))
        except Refusal as refusal:
            return refusal
        assert request.scope.shape is not None
        return Order(request.scope.shape.rows, request, Estimating if request.dry_run else comparing)
    if request.scope.base == IN_MEMORY:
        return InputError("It was approved with `base=` in memory, so only Python can give that. Pass it again.")
    try:
        index = store.find(approved, request.scope)
    except (Refusal, InputError) as error:
        return error
    if index is None and request.scope.search:
        return InputError(f"The rows that the search was approved against, {approved.index}, are gone.")
    if index is None:
        return _all_of(baselines, request, gone(baselines[0], store.indexes_of(approved.table)), Verdict.CRITICAL)
    if changed := _serves_other_queries(approved, index):
        return _all_of(baselines, request, *changed)
    if not request.dry_run:
        return Order(index, request, comparing)
    size = sum(len(baseline.recalls) for baseline in baselines) * _COMPARISONS_A_BASELINE
    drawn = replace(request, queries=None, queries_sql=None, source=Source.ROWS, sample=size)
    return Order(index, drawn, partial(Estimating, sources=[baseline.source for baseline in baselines]))


def _results(
    baselines: Sequence[Baseline], request: Request, outcome: Outcome, overlaid: Sequence[str]
) -> Sequence[RecallResult]:
    if isinstance(outcome, Refusal):
        finding = outcome.finding
        if finding.code == "scan-too-large":
            finding = replace(finding, remedy=f"{finding.remedy} Another filter or truth takes a new approval.")
        return _all_of(baselines, request, finding, Verdict.REFUSED)
    if not isinstance(outcome, InputError):
        return outcome
    if isinstance(outcome, ArgumentError) and outcome.argument in overlaid:  # this run's fault, not the baseline's
        raise outcome
    remedy = "Approve it again as it is now asked, and retire this baseline."
    if request.scope.search or request.scope.base == IN_MEMORY:  # the cause says what to do
        remedy = ""
    return _all_of(baselines, request, Finding("cannot-replay", str(outcome), remedy), Verdict.REFUSED)


def _all_of(baselines: Sequence[Baseline], request: Request, finding: Finding, verdict: Verdict) -> list[RecallResult]:
    approved = baselines[0].index_as_approved
    return [unmeasured(approved, request, b.source, finding, verdict=verdict) for b in baselines]


def _serves_other_queries(approved: Index, index: Index) -> tuple[Finding, Verdict] | None:
    """Under the same name it may no longer answer what was approved, and its recall would say nothing of that."""
    then, now = (
        f"{one.table} by {one.column} {one.operator}" + (f" where {one.predicate}" if one.predicate else "")
        for one in (approved, index)
    )
    finding = Finding(
        "definition-changed",
        f"The approved index ordered {then}, and this one orders {now}, so the approved queries may have no index.",
        "Put it back; or, if the application changed with it, approve again.",
    )
    if LOCKED in (index.column, index.predicate):
        return None
    if index.operator != approved.operator or index.predicate not in (None, approved.predicate):
        return finding, Verdict.CRITICAL
    # These two may only have been renamed.
    return (finding, Verdict.REFUSED) if (index.table, index.column) != (approved.table, approved.column) else None


def _beside_baseline(result: RecallResult, baseline: Baseline) -> CheckResult:
    dated = CheckResult.of(result, approved_at=baseline.approved_at)
    return dated if dated.baseline is not None else replace(dated, baseline=float(baseline.recalls.mean()))
