"""A run, in plain phases: gather questions, ask each subject, one scan for every truth, then conclude."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TypeAlias

from asktwice.measure.ordering import require_its_metric
from asktwice.measure.request import Request
from asktwice.measure.results import RecallResult
from asktwice.measure.setup import Setup, open_parts
from asktwice.measure.trial import Trial, unusable
from asktwice.measure.truth import find_truths
from asktwice.model.errors import InputError, PassingRefusal, Refusal, SnapshotLost
from asktwice.model.progress import Progress
from asktwice.stores.protocol import Answer, Index
from asktwice.stores.store import Snapshot, Store

Outcome: TypeAlias = Sequence[RecallResult] | Refusal | InputError

# Each holds its questions and its oracle until the scan is over.
_MOST_TOGETHER = 16


class Job(ABC):
    """What a command does with one subject. Making one gathers its questions into `trial`."""

    trial: Trial

    @abstractmethod
    def ask(self) -> Sequence[Answer]:
        """Ask the first questions, whose answers show whether a scan is worth paying for."""

    @abstractmethod
    def conclude(self) -> Sequence[RecallResult]:
        """Grade and explain, now that the truth is known. It may ask more."""


@dataclass(frozen=True, eq=False)
class Order:
    index: Index
    request: Request
    job: Callable[[Setup], Job]


def require_connections(store: Store, request: Request) -> None:
    if request.jobs > 1 and not store.splits_work:
        raise InputError("`jobs=` splits a Postgres scan over connections, and does not apply here. Leave it out.")


def run_orders(store: Store, orders: Sequence[Order], progress: Progress) -> Iterator[Outcome]:
    """What came of each order, in turn. Those over the same rows share a snapshot and a scan."""
    outcomes: dict[Order, Outcome] = {}
    apart: set[Order] = set()
    for order in orders:
        request, retries = order.request, 1
        while order not in outcomes:
            alike = (o for o in orders if o.request.scope.of_rows == request.scope.of_rows)
            free = [o for o in alike if o not in outcomes and o not in apart]
            company, members = [order] if order in apart else free, [order]
            try:
                with (
                    store.snapshot([o.index for o in company], request.scope, request.jobs) as snapshot,
                    ExitStack() as opened,
                ):
                    members = [o for o in company if o.index in snapshot.indexes][:_MOST_TOGETHER]
                    _run_phases(snapshot, members, outcomes, progress, opened)
            except (Refusal, InputError) as error:
                if len(members) > 1:  # any of them may have spoilt the snapshot or the scan, so each runs alone
                    apart.update(members)
                elif isinstance(error, PassingRefusal) and retries:
                    retries -= 1
                else:
                    outcomes[order] = error
        yield outcomes[order]


def _run_phases(
    snapshot: Snapshot, orders: Sequence[Order], outcomes: dict[Order, Outcome], progress: Progress, opened: ExitStack
) -> None:
    jobs: dict[Order, Job] = {}

    @contextmanager
    def part_of(order: Order) -> Iterator[None]:
        """A fault of one order's own ends that order alone."""
        try:
            with snapshot.guarded():
                yield
        except SnapshotLost:
            raise
        except (Refusal, InputError) as error:
            outcomes[order] = error
            jobs.pop(order, None)

    names = list(dict.fromkeys(order.index.index for order in orders))
    for order in orders:
        with part_of(order):
            others = [name for name in names if name != order.index.index]
            corpus, subject = open_parts(snapshot, order.index, order.request.scope, opened)
            jobs[order] = order.job(Setup(order.index, order.request, corpus, subject, progress, others))

    waiting = []
    for order, job in list(jobs.items()):
        with part_of(order):
            # A filter can lose rows even in a scan, so only a bare search is refused for being exact.
            if job.trial.subject.exact and job.trial.is_bare and job.trial.truths.questions:
                raise Refusal.of(job.trial.subject.exact)
            if (answers := job.ask()) and not unusable(answers):
                require_its_metric(job.trial)
                if not (job.trial.corpus.reference or job.trial.truths.is_found):
                    waiting.append(job.trial.truths)

    if waiting:
        with snapshot.guarded():
            find_truths(waiting, snapshot.scan([(truths.corpus, truths.questions) for truths in waiting]), progress)

    for order, job in list(jobs.items()):
        with part_of(order):
            outcomes[order] = job.conclude()
