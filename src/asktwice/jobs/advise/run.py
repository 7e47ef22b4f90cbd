"""For each column that is searched: copy, examine the candidates, and build the winner again."""

import time
from collections import defaultdict
from dataclasses import dataclass, replace
from pkgutil import resolve_name

from asktwice.jobs.advise import Cost, verdict
from asktwice.jobs.advise.exam import Exam, likeness
from asktwice.jobs.advise.journal import Journal
from asktwice.jobs.advise.result import AdviseResult, Status
from asktwice.jobs.advise.search import Search
from asktwice.jobs.advise.tuning import confirm
from asktwice.measure.request import Request
from asktwice.measure.results import unmeasured
from asktwice.measure.traffic import shapes_to_replay
from asktwice.model.errors import Refusal
from asktwice.model.progress import Progress
from asktwice.model.sizes import format_size, whole_gib
from asktwice.model.verdict import Finding, Verdict
from asktwice.stores.advising import Brief, Workshop
from asktwice.stores.engines import find_engine
from asktwice.stores.protocol import Index, Scope
from asktwice.stores.store import Store

_SCANS_OF_THE_COPY = 30  # times `max_scan`, for a truth that takes a scan for each search


@dataclass(frozen=True)
class Terms:
    minimise: Cost
    seconds: float
    scratch: str | None = None
    rows: int | None = None


def advise(target: str, store: Store, terms: Terms, request: Request, progress: Progress) -> list[AdviseResult]:
    """One column's refusal never hides another's advice. They share the budget."""
    kind: type[Workshop] = resolve_name(str(find_engine(target, "advise").advise))
    deadline, results = time.monotonic() + terms.seconds, list[AdviseResult]()
    columns = _columns(store, request) or {kind.choose(store, request.indexes, request.scope): [request.scope]}
    for index, scopes in columns.items():
        brief = Brief(
            store=store, index=index, names=request.indexes, scopes=scopes, queries=request.queries,
            sql=request.queries_sql, scratch=terms.scratch, rows=terms.rows, max_scan=request.scan_limit,
            seed=request.seed, progress=progress,
        )  # fmt: skip
        ends = time.monotonic() + (deadline - time.monotonic()) / (len(columns) - len(results))
        with kind(brief) as workshop:
            try:
                results.append(_advise(workshop, terms, request, ends))
            except Refusal as refusal:
                refused = unmeasured(index, request, request.sources[-1], refusal.finding, *workshop.findings)
                results.append(AdviseResult.of(refused, statement=None, minimise=terms.minimise))
    return results


def _columns(store: Store, request: Request) -> dict[Index, list[Scope]]:
    """The shapes of traffic that one index would serve go together."""
    columns = defaultdict[Index, list[Scope]](list)
    for shape in shapes_to_replay(request.traffic, request.indexes, store) if request.traffic else ():
        columns[shape.rows].append(request.of_shape(shape).scope)
    return columns


def _advise(workshop: Workshop, terms: Terms, request: Request, deadline: float) -> AdviseResult:
    brief, size = workshop.brief, workshop.bytes_to_copy()
    brief.progress.announce(f"{brief.index.index}: copying about {format_size(size)}")
    if request.dry_run:
        finding = Finding("dry-run", "Nothing was copied.", "Run again without `dry_run=True`.")
        estimate = unmeasured(brief.index, request, request.sources[-1], finding, verdict=Verdict.INCONCLUSIVE)
        return AdviseResult.of(estimate, statement=None, scan_bytes=size, minimise=terms.minimise)
    if size > brief.max_scan:
        raise Refusal(
            "scan-too-large",
            f"The copy would read about {format_size(size)}, and `max_scan=` is {format_size(brief.max_scan)}.",
            f"Allow it with `max_scan='{whole_gib(size)}'`, best on a standby, or copy a part with `rows=`.",
        )
    workshop.copy()
    exam = Exam(workshop, replace(request, max_scan=_SCANS_OF_THE_COPY * brief.max_scan))
    journal = Journal(_asked(workshop, exam, request), workshop.copied_rows)
    search = Search(workshop, exam, terms.minimise, deadline, journal)
    search.run()
    result = _confirmed(workshop, exam, search, deadline) or verdict.none_holds(workshop, exam, search, request)
    if not any(tried.status is Status.OUT_OF_TIME for tried in search.tried.values()):
        journal.forget()
    return verdict.qualified(replace(result, scan_bytes=size, minimise=terms.minimise), workshop, exam, search)


def _asked(workshop: Workshop, exam: Exam, request: Request) -> object:
    """All that a candidate's figures depend on, but the rows. Drawn queries follow from those."""
    brief = workshop.brief
    real = [list(map(likeness, sample.questions)) for sample in exam.samples if sample.source.is_real]
    scopes = [replace(scope, shape=None, base=str(scope.base)) for scope in brief.scopes]
    drawn = request.k, request.sample, request.source, request.seed
    return brief.store.name, brief.index, scopes, real, drawn, exam.bar, workshop.version, bool(brief.scratch)


def _confirmed(workshop: Workshop, exam: Exam, search: Search, deadline: float) -> AdviseResult | None:
    """The best that holds again. The runner-up always gets its turn, and any others while there is time."""
    failures = 0
    while (winner := search.best()) and (first := search.tried[winner]).status is Status.HOLDS:
        workshop.brief.progress.start(f"Building {winner.name} again, to confirm it")
        with workshop.building(winner, None) as built:
            with exam.sitting(winner) as sitting:
                marked, gap, holds = confirm(exam, sitting, winner, first)
                result = verdict.of_winner(exam, sitting, marked, first, built, gap)
            if holds and not first.used:
                return result
            if holds:
                migration = workshop.migration(winner, marked.point.settings, exam.held_out)
                return verdict.with_migration(result, migration, first, exam)
        low = marked.point.recall.low
        why = f"On other queries a second build shows only {low:.3f} or more, and builds differ by {gap:.3f}."
        search.tried[winner] = replace(first, status=Status.UNCONFIRMED, why=why)
        if (failures := failures + 1) > 1 and time.monotonic() > deadline:
            break
    return None
