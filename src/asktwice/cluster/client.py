"""Run a job's tasks on a Dask cluster."""

import logging
import pickle
import secrets
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import dask
import distributed
from dask.utils import parse_timedelta

from asktwice.cluster.edition import EDITION
from asktwice.cluster.task import BAD_INPUT, DONE, UNFIT
from asktwice.cluster.workers import Job, Result, Task, Workers
from asktwice.model.encoding import declared
from asktwice.model.errors import InputError
from asktwice.model.progress import Progress

# Enough shards to even out the workers, and each large enough to dwarf its list of neighbours.
_SHARDS_A_THREAD = 8
_SMALLEST_SHARD, _LARGEST_SHARD = 1 << 20, 4 << 30
# Tasks under way. A result that is ahead of its turn waits on its worker.
_WINDOW_A_THREAD = 4
_POLL_SECONDS = 0.5
_INSTALL = "Install the same asktwice, with its 'cluster' extra, on every worker, and restart them."


def _entry_point() -> Callable[..., tuple[str, str, Any]]:
    """A nested function travels as code, so it runs where asktwice is missing, and the scheduler needs none."""
    wanted, unfit, done, install = EDITION, UNFIT, DONE, _INSTALL

    def enter(job: bytes | None = None, task: bytes = b"") -> tuple[str, str, Any]:
        from distributed import get_worker

        try:
            from asktwice.cluster.edition import EDITION as found
            from asktwice.cluster.task import run
        except ImportError as error:
            outcome = unfit, f"lacks asktwice, or has one that is too old ({error}). {install}"
        else:
            if found != wanted:
                outcome = unfit, f"has asktwice {found}, but this is {wanted}. {install}"
            else:
                outcome = (done, "") if job is None else run(job, task)
        return "" if job is None else get_worker().address, *outcome

    return enter


class Cluster(Workers):
    remote = True

    def __init__(self, client: Any, address: str, patience: float) -> None:
        self._client, self._address, self._patience = client, address, patience
        self._enter = _entry_point()
        self._threads = 0
        self._staffed = time.monotonic()
        with self._reaching():
            while not self._count_threads():
                time.sleep(_POLL_SECONDS)
            # Every task checks again, for the workers that join later. One that dies now is no fault.
            for worker, answer in client.run(self._enter, on_error="return").items():
                if isinstance(answer, tuple):
                    _unpack(worker, *answer[1:])
                elif not isinstance(answer, OSError):
                    raise InputError(f"The worker {worker} cannot run asktwice ({_said(answer)}). {_INSTALL}")

    def shard_rows(self, rows: int, size: int) -> int:
        even = size // (_SHARDS_A_THREAD * max(1, self._threads))
        return max(1, rows * min(max(even, _SMALLEST_SHARD), _LARGEST_SHARD) // max(1, size))

    def map(
        self, work: Callable[[Job, Task, Progress], Result], job: Job, tasks: Iterable[Task], progress: Progress
    ) -> Iterator[Result]:
        name, waiting = f"asktwice{work.__name__}-{secrets.token_hex(8)}", enumerate(tasks)
        window: deque[Any] = deque()
        with self._reaching():
            # A task, unlike scattered data, is made again when the workers that held it die.
            shared = self._submit(bytes, pickle.dumps((work, job, declared.get())), key=f"job-{name}")
            try:
                while True:
                    room = _WINDOW_A_THREAD * max(1, self._count_threads()) - len(window)
                    for place, task in islice(waiting, max(0, room)):
                        key, sent = (name, place), pickle.dumps(task)
                        window.append(self._submit(self._enter, shared, sent, key=key, priority=-place))
                    if not window:
                        return
                    if (answer := self._answer(window[0])) is not None:
                        window.popleft().release()
                        yield _unpack(*answer)
            finally:
                for future in (*window, shared):
                    future.release()

    def _submit(self, *call: Any, **options: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # the queries, once
            return self._client.submit(*call, **options)

    def _answer(self, future: Any) -> Any:
        try:
            return future.result(_POLL_SECONDS)
        except TimeoutError:
            if future.status == "error":
                raise
            return None

    def _count_threads(self) -> int:
        self._threads = sum(self._client.nthreads().values())
        if self._threads:
            self._staffed = time.monotonic()
        elif time.monotonic() - self._staffed > self._patience:
            raise InputError(
                f"The scheduler at {self._address} has had no workers for {self._patience:g} seconds. "
                f"Start some with: dask worker {self._address}"
            )
        return self._threads

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except distributed.KilledWorker:
            raise InputError(
                "One shard was running on each of several workers when it died, so Dask gave it up. "
                "See their logs, and give them more memory if that ran out."
            ) from None
        except Exception as error:
            lost = isinstance(error, OSError | CancelledError) or self._client.status != "running"
            if isinstance(error, InputError) or not lost:
                raise
            raise InputError(f"Lost the cluster at {self._address}. Check its scheduler, and run this again.") from None


def _unpack(worker: str, outcome: str, value: Any) -> Any:
    if outcome != DONE:
        raise InputError(value if outcome == BAD_INPUT else f"The worker {worker} {value}")
    return value


def _said(error: BaseException) -> str:
    return " ".join(str(error).split()).rstrip(".")[:200] or type(error).__name__


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    if not address.strip():  # Dask would start a cluster of its own
        raise InputError("`cluster=` is empty. Give a scheduler's address, such as tcp://10.0.0.5:8786.")
    patience = float(parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")))
    # Dask logs, at length, the faults that are reported here in a line.
    levels = {log: log.level for log in map(logging.getLogger, ("distributed", "distributed.client"))}
    for log in levels:
        log.setLevel(logging.CRITICAL)
    # Made in two steps, so that one which fails to connect can be closed too, and not by the collector.
    client: Any = distributed.Client.__new__(distributed.Client)
    try:
        try:
            client.__init__(address, timeout=patience, set_as_default=False)
        except Exception as error:
            raise InputError(
                f"Cannot reach a Dask scheduler at {address} ({_said(error)}). "
                "Give the address that `dask scheduler` prints, such as tcp://10.0.0.5:8786."
            ) from None
        yield Cluster(client, address, patience)
    finally:
        with suppress(Exception):  # nothing is left to lose, and the first fault is the one to report
            client.close()
        for log, level in levels.items():
            log.setLevel(level)
