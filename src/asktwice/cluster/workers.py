"""What a job asks of its workers, as answered by this process."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from asktwice.model.errors import InputError
from asktwice.model.progress import Progress

Job = TypeVar("Job")
Task = TypeVar("Task")
Result = TypeVar("Result")


class Unseen(InputError):
    """A worker does not see a file as the client does. The cluster adds which worker it was."""


class Workers:
    remote = False

    def shard_rows(self, rows: int, size: int) -> int:
        """How many rows make a shard, of a base with so many rows and bytes."""
        return rows

    def map(
        self, work: Callable[[Job, Task, Progress], Result], job: Job, tasks: Iterable[Task], progress: Progress
    ) -> Iterator[Result]:
        """Each task's result, in order and one at a time. `job` is what the tasks share.

        `work` must be a module's own function that can safely run twice. It should advance its progress often:
        on a cluster, that is where a cancelled task stops.
        """
        return (work(job, task, progress) for task in tasks)


HERE = Workers()
