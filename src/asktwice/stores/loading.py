"""Put rows into a target, and prove that they arrived."""

import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asktwice.model.errors import Refusal
from asktwice.model.progress import Progress
from asktwice.stores.address import cause_of
from asktwice.stores.benching import MARK, Batch, BenchTarget, Layout, Slice
from asktwice.stores.passing import patiently

_BACKOFF_SECONDS = (0.1, 0.4, 1.6, 6.4)
_ROUNDS = 3  # of sending whatever has not arrived
_BATCHES_A_SECOND = 10  # under a rate, so that it holds over short spans too
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Cargo:
    """Some rows, and where they are to go."""

    target: BenchTarget
    layout: Layout
    slices: Callable[[], Iterator[Slice]]


def is_ours(cargo: Cargo) -> bool:
    """False if nothing has the layout's name. Somebody else's thing of that name is a refusal."""
    mark = patiently(cargo.target.mark, cargo.layout)
    if mark not in (None, MARK):
        raise Refusal(
            "not-ours",
            f"{cargo.target.name} already has a {cargo.layout.name} that asktwice did not create, "
            "and it is left alone.",
            "Rename it, or use another target.",
        )
    return mark is not None


def census(cargo: Cargo) -> tuple[NDArray[np.bool_], int]:
    """Which rows are missing, and how many the store holds besides."""
    missing, held = np.ones(cargo.layout.rows, bool), 0
    for page in cargo.target.arrived(cargo.layout):
        ids = np.asarray(page, np.int64)
        missing[ids[(ids >= 0) & (ids < len(missing))]] = False
        held += len(ids)
    return missing, held - int(np.count_nonzero(~missing))


def require_whole(cargo: Cargo, cause: str = "") -> None:
    missing, extra = census(cargo)
    if missing.any():
        raise Refusal(
            "partial-load",
            f"Only {np.count_nonzero(~missing):,} of {len(missing):,} rows are in {cargo.layout.name}, "
            f"so any recall would be wrong.{cause}",
            "Run again to send the rest, with a lower `rate=` or `concurrency=` if the node is overloaded.",
        )
    if extra:
        message = f"{cargo.layout.name} holds {extra:,} rows that are not the dataset's, or are there twice."
        raise Refusal("partial-load", message, "Start again, after `phase='drop'`.")


def load(cargo: Cargo, rate: float | None, concurrency: int, progress: Progress) -> int:
    """Send whatever is missing, and return how many rows that was. A store may drop a write that it has accepted."""
    missing, _ = census(cargo)
    sent, failure = int(missing.sum()), None
    for _ in range(_ROUNDS):
        if failure or not missing.any():
            break
        progress.start(f"Loading {cargo.target.name}", int(missing.sum()))
        failure = _send(cargo, _batches(cargo, missing, rate), min(concurrency, cargo.target.most_writers), progress)
        missing, _ = census(cargo)
    if missing.any():
        require_whole(cargo, f" The last write failed: {failure}." if failure else "")
    return sent


def _batches(cargo: Cargo, missing: NDArray[np.bool_], rate: float | None) -> Iterator[Batch]:
    most = cargo.target.rows_a_batch
    size = most if rate is None else min(most, max(int(rate / _BATCHES_A_SECOND), 1))
    started, sent = time.monotonic(), 0
    for rows in cargo.slices():
        wanted = np.flatnonzero(missing[rows.ids])
        for start in range(0, len(wanted), size):
            places = wanted[start : start + size]
            sent += len(places)
            if rate is not None:
                time.sleep(max(started + sent / rate - time.monotonic(), 0))
            payloads = [rows.payloads[at] for at in places.tolist()]
            yield Batch(rows.ids[places].tolist(), rows.vectors[places], payloads)


def _send(cargo: Cargo, batches: Iterator[Batch], writers: int, progress: Progress) -> str | None:
    """Returns the error of a batch that failed every try, which ends the round."""
    waiting: queue.Queue[Batch] = queue.Queue(writers)
    fed, stop = threading.Event(), threading.Event()

    def work() -> str | None:
        with ExitStack() as held:
            write: Callable[[Batch], None] | None = None
            while not stop.is_set():
                last = fed.is_set()
                try:
                    batch = waiting.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    if last:
                        break
                    continue
                for pause in (*_BACKOFF_SECONDS, None):
                    try:
                        write = write or held.enter_context(cargo.target.writer(cargo.layout))
                        write(batch)
                        break
                    except Exception as error:
                        write = None  # its connection may be gone
                        if pause is None or stop.wait(pause):
                            stop.set()
                            return cause_of(error)
                progress.advance(len(batch.ids))
        return None

    with ThreadPoolExecutor(writers) as pool:
        workers = [pool.submit(work) for _ in range(writers)]
        try:
            for batch in batches:
                if not _offer(waiting, batch, stop):
                    break
            fed.set()
            return next(filter(None, [worker.result() for worker in workers]), None)
        finally:
            stop.set()


def _offer(waiting: "queue.Queue[Batch]", batch: Batch, stop: threading.Event) -> bool:
    while not stop.is_set():
        try:
            waiting.put(batch, timeout=_POLL_SECONDS)
        except queue.Full:
            continue
        return True
    return False
