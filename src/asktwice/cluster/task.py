"""A worker's side of a task."""

import pickle
from typing import Any

from distributed import get_worker

from asktwice.cluster.workers import Unseen
from asktwice.model.encoding import declared
from asktwice.model.errors import InputError
from asktwice.model.progress import Progress

DONE, BAD_INPUT, UNFIT = "done", "bad input", "unfit"


class _Cancelled(Exception):
    pass


class _Watchful(Progress):
    """Dask cannot stop a running thread, so the task looks whether anyone still waits for it."""

    def __init__(self) -> None:
        self._worker = get_worker()
        self._key = self._worker.get_current_task()

    def advance(self, amount: float = 1) -> None:
        task = self._worker.state.tasks.get(self._key)
        if task is None or task.state == "cancelled":
            raise _Cancelled


def run(job: bytes, task: bytes) -> tuple[str, Any]:
    """Faults come back as values, since they are the user's to read and not the worker's to log."""
    work, shared, encoding = pickle.loads(job)
    declared.set(encoding)
    try:
        return DONE, work(shared, pickle.loads(task), _Watchful())
    except Unseen as error:
        return UNFIT, str(error)
    except InputError as error:
        return BAD_INPUT, str(error)
    except (OSError, MemoryError, ImportError) as error:
        return UNFIT, f"failed ({' '.join(repr(error).split())[:200]}). Fix that on its machine, and run this again."
    except _Cancelled:
        return UNFIT, "gave up a task that was cancelled. Run this again."
