"""The truth under statements: the store says which rows each question may find, and the oracle orders them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from asktwice.filters.masks import Mask
from asktwice.model.progress import Progress
from asktwice.model.vectors import NO_ROW, Block, Floats, Ids, Ranked
from asktwice.scoring.hits import first_k
from asktwice.stores.corpus import Eligible, Reach
from asktwice.stores.protocol import Question

# Up to this many filters times rows, each filter's rows are simply listed.
MOST_LISTED = 5_000_000
# Past that, a filter that keeps one row in this many or more is tried only on the nearest rows, this many times k.
_WIDE = 16
# The server's float32 may put a row this near a floor on either side of it, so it is required of no search.
_AT_THE_FLOOR = 2e-6

Scan: TypeAlias = Callable[[Sequence[Question], int, "Listed"], list[Ranked]]


class Listed:
    """The oracle's masks, from lists of ids. None stands for every row."""

    def __init__(self, lists: Sequence[Ids | None]) -> None:
        distinct = {id(rows): rows for rows in lists}
        places = {key: place for place, key in enumerate(distinct)}
        self._lists = list(distinct.values())
        self.of_query = np.array([places[id(rows)] for rows in lists], np.int64)

    def of_block(self, block: Block) -> Mask:
        order = np.argsort(block.ids)
        ids, mask = block.ids[order], np.zeros((len(self._lists), len(order)), bool)
        for line, rows in zip(mask, self._lists, strict=True):
            if rows is None:
                line[:] = True
                continue
            near = rows[np.searchsorted(rows, ids[0]) : np.searchsorted(rows, ids[-1], "right")]
            places = np.searchsorted(ids, near)
            line[order[places[ids[places] == near]]] = True
        return mask


class Narrowing:
    def __init__(self, reaches: Mapping[Question, Reach], rows: int, may_defer: bool, progress: Progress) -> None:
        self._reaches, self._progress, self._lists = reaches, progress, dict[Eligible, Ids]()
        self._depth = max(question.depth + reach.offset for question, reach in reaches.items())
        askers = Counter(reach.eligible for reach in reaches.values() if reach.eligible)

        def is_wide(eligible: Eligible) -> bool:
            tried = askers[eligible] * self._depth * _WIDE
            return tried < rows and eligible.estimate() * _WIDE >= rows

        self._wide = set(filter(is_wide, askers)) if may_defer and len(askers) * rows > MOST_LISTED else set()
        self._list([eligible for eligible in askers if eligible not in self._wide])
        self.depth = self._depth * (_WIDE if self._wide else 1)

    def _list(self, filters: Sequence[Eligible]) -> None:
        if filters:
            self._progress.start("Asking which rows each filter keeps", len(filters))
            for eligible, rows in filters[0].rows_of_each(filters):
                self._lists[eligible] = rows
                self._progress.advance(1)

    def masks(self, questions: Sequence[Question]) -> Listed:
        filters = (self._reaches[question].eligible for question in questions)
        return Listed([self._lists.get(eligible) if eligible else None for eligible in filters])

    def sizes(self) -> dict[str, int]:
        """How many rows each logged filter keeps, where they were listed."""
        labelled = ((question.filtered_by, reach.eligible) for question, reach in self._reaches.items())
        return {label: len(self._lists[rows]) for label, rows in labelled if label and rows and rows in self._lists}

    def finish(self, found: list[Ranked], scan: Scan) -> list[Ranked]:
        """From a scan under `masks`. Where too few of the nearest rows pass a filter, list it and scan again."""
        questions, starved = list(self._reaches), []
        for at, (question, reach) in enumerate(self._reaches.items()):
            if reach.eligible and reach.eligible in self._wide:
                ids, distances = found[0].ids[at], found[0].distances[at]
                goes_on = ids[-1] != NO_ROW and distances[-1] <= reach.within
                ids[~np.isin(ids, reach.eligible.rows(ids[ids != NO_ROW]))] = NO_ROW
                starved += [at] * bool(goes_on and np.count_nonzero(ids != NO_ROW) < question.depth + reach.offset)
        if again := [questions[at] for at in starved]:
            self._list(list(filter(None, dict.fromkeys(self._reaches[question].eligible for question in again))))
            (deeper,) = scan(again, self.depth, self.masks(again))
            deeper = first_k(deeper, found[0].ids.shape[1])
            for name in ("ids", "distances", "norms"):
                getattr(found[0], name)[starved] = getattr(deeper, name)
        return [window(ranked, self._reaches, self._depth) for ranked in found]


def window(nearest: Ranked, reaches: Mapping[Question, Reach], depth: int) -> Ranked:
    """Each question's own page of its list, up to its floor."""
    offsets = np.array([reach.offset for reach in reaches.values()])[:, None]
    within = np.array([reach.within for reach in reaches.values()])[:, None]
    kept = (nearest.ids != NO_ROW) & (nearest.distances < within - _AT_THE_FLOOR * np.abs(within).clip(1, 1e30))
    kept &= kept.cumsum(axis=1) > offsets
    alike = defaultdict(list)
    for at, reach in enumerate(reaches.values()):
        if reach.afterwards:
            kept[at] &= kept[at].cumsum() <= (reach.limit or depth)
            alike[reach.afterwards].append(at)
    for eligible, members in alike.items():
        ids = nearest.ids[members]
        kept[members] &= np.isin(ids, eligible.rows(np.unique(ids[kept[members]])))
    order = np.argsort(~kept, axis=1, kind="stable")[:, :depth]

    def page(values: np.ndarray, blank: float) -> np.ndarray:
        return np.take_along_axis(np.where(kept, values, blank), order, axis=1)

    return Ranked(page(nearest.ids, NO_ROW), page(nearest.distances, np.inf), page(nearest.norms, 0.0))


def passed_over(distances: Floats, truth: Ranked) -> Mask:
    """Where a row that the truth does not list would have been listed, had the question been allowed it."""
    farthest = np.where(truth.ids == NO_ROW, -np.inf, truth.distances).max(axis=1, keepdims=True)
    return np.asarray((distances < farthest) & (distances != truth.distances[:, :1]))
