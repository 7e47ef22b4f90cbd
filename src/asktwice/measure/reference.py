"""The oracle as a reference: one scan of the store answers every query.

The oracle is imported late. Loading its compiler and kernels takes about as long as a thousand searches,
so it happens on a thread while the store answers them.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from asktwice.model.metric import Metric
from asktwice.model.progress import Progress
from asktwice.model.vectors import NO_ROW, Block, Floats, Ids, Ranked, Truth, Vectors
from asktwice.stores.given import is_sparse
from asktwice.stores.protocol import Census, Query, Session, Value


def stack(values: Sequence[Value]) -> Vectors:
    if is_sparse(values[0]):
        from scipy.sparse import vstack

        return vstack(values, format="csr")
    return np.packbits(np.stack(values), axis=1) if values[0].dtype == bool else np.stack(values)


def norms(vectors: Vectors) -> Floats:
    if is_sparse(vectors):
        return np.asarray(np.sqrt(vectors.astype(np.float64).power(2).sum(axis=1))).ravel()
    return np.asarray(np.linalg.norm(vectors.astype(np.float64), axis=1))


def groups_of(queries: Iterable[Query]) -> list[str]:
    return list(dict.fromkeys(query.group for query in queries if query.group is not None))


class OracleReference:
    name = "oracle"
    scans_for_each_query = False

    def __init__(self, session: Session, metric: Metric) -> None:
        self._session, self._metric = session, metric
        self._census = Census(0)
        self._loading: Future[None] | None = None

    def start_loading(self, example: Value) -> None:
        def load() -> None:
            from asktwice.exact import Oracle

            rows = stack([example] * 4)
            oracle = Oracle(rows, 1, self._metric)
            oracle.add(Block(np.arange(4), rows))
            oracle.finish()

        loader = ThreadPoolExecutor(1)
        self._loading = loader.submit(load)
        loader.shutdown(wait=False)

    def nearest(self, queries: Sequence[Query], depth: int, progress: Progress) -> tuple[Ranked, ...]:
        progress.start("Scanning for the true neighbours", self._session.expected_rows())
        groups = groups_of(queries)
        blocks = self._counted(self._session.scan(groups), groups, progress)
        return tuple(truth.nearest for truth in self._fold(queries, depth, None, blocks))

    def distances(self, queries: Sequence[Query], ids: Ids) -> tuple[Ranked, ...]:
        blocks = self._session.fetch(np.unique(ids[ids != NO_ROW]), groups_of(queries))
        return tuple(truth.returned for truth in self._fold(queries, 1, ids, blocks))

    def census(self, groups: Sequence[str]) -> Census:
        return self._census

    def _fold(self, queries: Sequence[Query], depth: int, returned: Ids | None, blocks: Iterable[Block]) -> list[Truth]:
        if self._loading:
            self._loading.result()
        from asktwice.exact import Oracle

        codes = {group: code for code, group in enumerate(groups_of(queries))}
        groups = np.array([codes[str(query.group)] for query in queries], np.int64) if codes else None
        values = [query.value for query in queries]
        spaces = [(values, self._metric)]
        if reduced := self._session.reduced:
            spaces.append((reduced.reduce(values), reduced.metric))
        oracles = [Oracle(stack(asked), depth, metric, returned=returned, groups=groups) for asked, metric in spaces]

        def add(block: Block) -> None:
            for oracle, vectors in zip(oracles, (block.vectors, block.reduced), strict=False):
                oracle.add(replace(block, vectors=vectors, reduced=None))

        # The store reads the next block while the oracle works on this one, and no further ahead.
        with ThreadPoolExecutor(1) as worker:
            working: Future[None] | None = None
            for block in blocks:
                if working:
                    working.result()
                working = worker.submit(add, block)
            if working:
                working.result()
        return [oracle.finish() for oracle in oracles]

    def _counted(self, blocks: Iterable[Block], groups: Sequence[str], progress: Progress) -> Iterator[Block]:
        rows = zeros = 0
        sizes: Counter[int] = Counter()
        for block in blocks:
            rows += len(block.ids)
            if block.groups is not None:
                sizes.update(block.groups.tolist())
            if self._metric is Metric.COSINE:
                zeros += _count_zero_rows(block.vectors)
            progress.advance(len(block.ids))
            yield block
        self._census = Census(rows, {group: sizes[code] for code, group in enumerate(groups)}, zeros)


def _count_zero_rows(vectors: Vectors) -> int:
    suspects = vectors if is_sparse(vectors) else vectors[vectors[:, 0] == 0]
    return int(np.count_nonzero(norms(suspects) == 0))
