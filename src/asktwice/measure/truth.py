"""The true neighbours of a corpus's questions: from one scan by the oracle, or from the store's own reference.

The oracle is imported late, on a thread, while the subject answers the first questions.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from asktwice.filters.masks import Masks
from asktwice.measure.kept import Keeping
from asktwice.measure.reach import Listed, Narrowing, passed_over, window
from asktwice.model.limits import MOST_EMPTY, require_lists, require_padded_lists
from asktwice.model.metric import Metric
from asktwice.model.progress import Progress
from asktwice.model.vectors import NO_ROW, Block, Floats, Ids, Ranked, Truth, Vectors, is_sparse, norms, stack
from asktwice.scoring.hits import places_in
from asktwice.stores.corpus import Census, Corpus, Reach
from asktwice.stores.protocol import Question, Value, groups_of

if TYPE_CHECKING:
    from asktwice.scan import Search


class Truths:
    """Each answer is a list: one Ranked for the full vectors, then one for any reduced copy."""

    def __init__(self, corpus: Corpus, questions: Sequence[Question], progress: Progress) -> None:
        self.corpus, self.questions, self._progress = corpus, questions, progress
        self.name = corpus.reference.name if corpus.reference else "oracle"
        self._found: dict[Question, tuple[Sequence[Ranked], int]] = {}
        self._census: Census | None = None
        self.keeping: Keeping | None = None
        self._loading: Future[None] | None = None
        self._require_room()
        if questions and corpus.metric and not corpus.reference:
            loader = ThreadPoolExecutor(1)
            self._loading = loader.submit(_load_the_oracle, questions[0].value, corpus.metric)
            loader.shutdown(wait=False)

    def _require_room(self) -> None:
        count, k = len(self.questions), max((question.k for question in self.questions), default=0)
        if count * k > MOST_EMPTY:  # or else it is not worth asking how many rows there are
            rows = self.corpus.cost().rows
            require_padded_lists(count, k, rows) if self.corpus.reference else require_lists(count, min(k, rows))

    @property
    def census(self) -> Census | None:
        if self._census is None and self._found and self.corpus.reference:
            self._census = self.corpus.reference.census(groups_of(self.questions))
        return self._census

    @property
    def is_found(self) -> bool:
        return bool(self._found)

    def recount(self, census: Census | None) -> None:
        """After a scan of only some of the rows."""
        sizes = self._census.groups if self._census else {}  # those of a statement's filters were listed whole
        self._census = census and replace(census, groups={**sizes, **census.groups})

    def take_over(self, earlier: "Truths") -> None:
        """What was found in another snapshot of rows that cannot have changed."""
        self._found, self._census = earlier._found, earlier._census

    def nearest(self, questions: Sequence[Question]) -> list[Ranked]:
        """A store's own reference is paid for each question, so it is asked only about these."""
        if waiting := [question for question in questions if question not in self._found]:
            if reference := self.corpus.reference:
                depth = max(q.k for q in self.questions) + max(len(q.excluded) for q in waiting)
                reaches = self._reaches(waiting)
                depth += max((reach.offset for reach in reaches.values()), default=0)
                nearest = reference.nearest(waiting, depth, self._progress)
                self._keep(waiting, [window(nearest, reaches, depth) if reaches else nearest])
            else:  # no shared scan came by
                find_truths([self], zip(self.corpus.scan(self.questions), strict=True), self._progress)
        places = [self._found[question] for question in questions]
        return [
            Ranked(
                np.array([found[space].ids[row] for found, row in places]),
                np.array([found[space].distances[row] for found, row in places]),
                np.array([found[space].norms[row] for found, row in places]),
            )
            for space in range(len(places[0][0]))
        ]

    def distances(self, questions: Sequence[Question], ids: Ids, nearest: Sequence[Ranked]) -> list[Ranked]:
        """The reference's distance to each returned row: from the truth, or else by looking the row up."""
        known = [_listed_distances(ids, ranked) for ranked in nearest]
        unlisted = np.isnan(np.stack(known)).any(axis=0) & (ids >= 0)  # an id below NO_ROW is known to name no row
        if asking := np.flatnonzero(np.any(unlisted, axis=1)).tolist():
            looked_up = self._look_up([questions[at] for at in asking], np.where(unlisted, ids, NO_ROW)[asking])
            for distances, found in zip(known, looked_up, strict=True):
                distances[asking] = np.where(np.isnan(distances[asking]), found.distances, distances[asking])
        if self.corpus.reach:
            known[0][unlisted & passed_over(known[0], nearest[0])] = np.nan
        return [Ranked(ids, distances, np.zeros(ids.shape)) for distances in known]

    def _look_up(self, questions: Sequence[Question], ids: Ids) -> list[Ranked]:
        if self.corpus.reference:
            return [self.corpus.reference.distances(questions, ids)]
        blocks = self.corpus.fetch(np.unique(ids[ids != NO_ROW]).tolist(), questions)
        return [truth.returned for truth in self._scan(questions, 1, ids, None, blocks)]

    def _reaches(self, questions: Sequence[Question]) -> dict[Question, Reach]:
        return {question: self.corpus.reach(question) for question in questions} if self.corpus.reach else {}

    def _scan_again(self, questions: Sequence[Question], depth: int, masks: Listed) -> list[Ranked]:
        self._progress.start("Scanning again, for the filters that few near rows pass", self.corpus.cost().rows)
        return [truth.nearest for truth in self._scan(questions, depth, None, masks, self.corpus.scan(questions))]

    def _scan(
        self, questions: Sequence[Question], depth: int, ids: Ids | None, masks: Listed | None, blocks: Iterable[Block]
    ) -> list[Truth]:
        from asktwice.scan import scan_whole

        searches = self._searches(questions, depth, ids, masks)
        return scan_whole(searches, ((None, self._split(block)) for block in blocks), Progress())

    def _keep(self, questions: Sequence[Question], found: Sequence[Ranked]) -> None:
        self._found |= {question: (found, row) for row, question in enumerate(questions)}

    def _searches(
        self, questions: Sequence[Question], depth: int, returned: Ids | None, masks: Listed | None
    ) -> list["Search"]:
        from asktwice.scan import Search

        assert self.corpus.metric, "a store whose distance the oracle does not know brings its own reference"
        codes = {group: code for code, group in enumerate(groups_of(questions))}
        groups = np.array([codes[str(q.group)] for q in questions], np.int64) if codes else None
        own = [q.filter and self.corpus.on_payloads(q.filter) for q in questions]
        filters = Masks(own) if any(own) else masks
        spaces = [(values := [q.value for q in questions], self.corpus.metric)]
        if reduced := self.corpus.reduced:
            spaces.append((reduced.reduce(values), reduced.metric))
        return [
            Search(stack(asked), depth, metric, returned, groups, filters, "", self.corpus.has_parts, padded=False)
            for asked, metric in spaces
        ]

    def _split(self, block: Block) -> list[Block]:
        return [block, replace(block, vectors=block.reduced)] if self.corpus.reduced else [block]


def find_truths(every: Sequence[Truths], blocks: Iterable[Sequence[Block]], progress: Progress) -> None:
    """One scan for them all. `blocks` yields a block for each at a time."""
    narrowings = [
        Narrowing(reaches, truths.corpus.cost().rows, not (truths.corpus.reduced or truths.keeping), progress)
        if (reaches := truths._reaches(truths.questions))
        else None
        for truths in every
    ]
    for truths in every:
        if truths._loading:
            truths._loading.result()
    from asktwice.scan import scan_whole

    depths = [n.depth if n else max(q.depth for q in t.questions) for t, n in zip(every, narrowings, strict=True)]
    searches = [
        truths._searches(
            truths.questions,
            Keeping.depth(depth) if truths.keeping else depth,
            None,
            narrowing.masks(truths.questions) if narrowing else None,
        )
        for truths, narrowing, depth in zip(every, narrowings, depths, strict=True)
    ]
    sizes, zeros = [Counter[int]() for _ in every], [0] * len(every)

    def counted(each: Sequence[Block]) -> list[Block]:
        for at, (truths, block) in enumerate(zip(every, each, strict=True)):
            sizes[at].update(() if block.groups is None else block.groups.tolist())
            zeros[at] += _count_zero_rows(block.vectors) if truths.corpus.metric is Metric.COSINE else 0
        return [part for truths, block in zip(every, each, strict=True) for part in truths._split(block)]

    progress.start("Scanning for the true neighbours", every[0].corpus.cost().rows)
    flat = [search for own in searches for search in own]
    found = iter(scan_whole(flat, ((None, counted(each)) for each in blocks), progress))
    for truths, own, narrowing, depth, size, zero in zip(
        every, searches, narrowings, depths, sizes, zeros, strict=True
    ):
        spaces = [next(found) for _ in own]
        nearest = [truth.nearest for truth in spaces]
        nearest = truths.keeping.settle(nearest, depth) if truths.keeping else nearest
        truths._keep(truths.questions, narrowing.finish(nearest, truths._scan_again) if narrowing else nearest)
        groups = {group: size[code] for code, group in enumerate(groups_of(truths.questions))}
        truths._census = Census(spaces[0].rows, groups | (narrowing.sizes() if narrowing else {}), zero)


def _load_the_oracle(example: Value, metric: Metric) -> None:
    from asktwice.scan import Search, scan_whole

    rows = stack([example] * 4)
    scan_whole([Search(rows, 1, metric)], [(None, [Block(np.arange(4), rows)])], Progress())


def _listed_distances(ids: Ids, truth: Ranked) -> Floats:
    places = places_in(ids, truth.ids)
    listed = np.where(places < 0, np.nan, np.take_along_axis(truth.distances, places, axis=1))
    return np.where(ids == NO_ROW, np.inf, listed)


def _count_zero_rows(vectors: Vectors) -> int:
    suspects = vectors if is_sparse(vectors) else vectors[vectors[:, 0] == 0]
    return int(np.count_nonzero(norms(suspects) == 0))
