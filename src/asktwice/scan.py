"""The one scan driver: blocks of rows, from anywhere, folded into the truth of any number of searches."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol, TypeAlias

import numpy as np

from asktwice.cluster import Workers
from asktwice.exact import Oracle
from asktwice.exact.merge import merge
from asktwice.exact.parts import ByNearestPart
from asktwice.filters.masks import Mask
from asktwice.model.errors import InputError
from asktwice.model.metric import Metric
from asktwice.model.progress import Progress
from asktwice.model.vectors import Block, Ids, Truth, Vectors

# Where some rows start, in the reader's own terms, and a block of them for each search.
Batch: TypeAlias = tuple[Any, Sequence[Block]]
# Where the unscanned rows start (None at the end), and a way to the truths so far that holds until the next step.
Step: TypeAlias = tuple[Any, Callable[[], list[Truth]]]


class Filters(Protocol):
    of_query: Ids  # each query's line of the mask

    def of_block(self, block: Block) -> Mask: ...


@dataclass(frozen=True)
class Search:
    queries: Vectors
    k: int
    metric: Metric
    returned: Ids | None = None  # rows whose distances are wanted too
    groups: Ids | None = None
    filters: Filters | None = None
    base: str = ""  # what an error calls the rows
    in_parts: bool = False  # see Block.parts
    padded: bool = True  # see Oracle.finish

    @property
    def lines(self) -> Ids | None:
        return self.filters.of_query[: self.queries.shape[0]] if self.filters else None

    def oracle(self) -> Oracle | ByNearestPart:
        if self.in_parts:
            return ByNearestPart(self.queries, self.k, self.metric, self.returned, self.groups)
        return Oracle(self.queries, self.k, self.metric, returned=self.returned, groups=self.groups, lines=self.lines)


def scan(searches: Sequence[Search], batches: Iterable[Batch], progress: Progress) -> Iterator[Step]:
    """The next batch is read on the caller's thread while the oracles work on this one, and no further ahead."""
    oracles, matches = [search.oracle() for search in searches], [0] * len(searches)

    def add(blocks: Sequence[Block]) -> None:
        judged: dict[tuple[int, int], Mask] = {}  # the last mask, which the next search may share
        for at, (search, block) in enumerate(zip(searches, blocks, strict=True)):
            mask = None
            if (filters := search.filters) and len(block.ids):
                if (key := (id(filters), id(block))) not in judged:
                    judged = {key: filters.of_block(block)}
                mask = judged[key]
                matches[at] += int(np.count_nonzero(mask, axis=1)[search.lines].sum())
                mask = mask[search.lines] if search.in_parts else mask
            try:
                oracles[at].add(block, mask)
            except InputError as error:
                raise InputError(f"{search.base}: {error}") if search.base else error from None

    def so_far() -> list[Truth]:
        each = zip(searches, oracles, matches, strict=True)
        return [replace(oracle.finish(search.padded), matches=count) for search, oracle, count in each]

    with ThreadPoolExecutor(1, thread_name_prefix="asktwice-scan") as worker:
        working: Future[None] = worker.submit(lambda: None)
        for place, blocks in batches:
            working.result()
            yield place, so_far
            working = worker.submit(add, blocks)
            progress.advance(max(len(block.ids) for block in blocks))
        working.result()
    yield None, so_far


def scan_whole(searches: Sequence[Search], batches: Iterable[Batch], progress: Progress) -> list[Truth]:
    return deque(scan(searches, batches, progress), maxlen=1)[0][1]()


def scan_parts(
    searches: Sequence[Search],
    read: Callable[[Any], Iterable[Batch]],
    parts: Sequence[Any],
    workers: Workers,
    progress: Progress,
) -> Iterator[Step]:
    """On a cluster each part, which has a `start`, goes to a worker, with `read` pickled."""
    if not workers.remote:
        yield from scan(searches, (batch for part in parts for batch in read(part)), progress)
        return
    totals = [search.oracle().finish(search.padded) for search in searches]
    results = workers.map(_scan_part, (searches, read), parts, progress)
    for part in parts:
        yield part.start, partial(list, totals)
        totals = list(map(merge, totals, found := next(results), (search.k for search in searches)))
        progress.advance(found[0].rows)
    yield None, partial(list, totals)


def _scan_part(
    job: tuple[Sequence[Search], Callable[[Any], Iterable[Batch]]], part: Any, progress: Progress
) -> list[Truth]:
    return scan_whole(job[0], job[1](part), progress)
