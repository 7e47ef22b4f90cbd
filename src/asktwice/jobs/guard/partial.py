"""Between full scans, the approved queries' truth comes from what was kept of it and the rows written since."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from asktwice.jobs.guard.baseline import Baseline
from asktwice.jobs.guard.state import Kept, State, now
from asktwice.measure import budget
from asktwice.measure.kept import Keeping, Lists
from asktwice.measure.setup import Setup
from asktwice.measure.trial import Trial
from asktwice.measure.truth import find_truths
from asktwice.model.errors import Refusal
from asktwice.model.sizes import format_size
from asktwice.model.verdict import Finding
from asktwice.stores.corpus import InDoubt, Written
from asktwice.stores.protocol import Question, groups_of

_MOST_WRITTEN = 0.5  # of the rows. More are read as quickly by a scan.
_MOST_LISTED = 50_000_000  # rows of all the statements' filters together
_UNSEEN = (
    "Only the approved queries were asked, so a loss where they never look, as among new rows of another kind, "
    "waits for the next full scan."
)

Pairs = Sequence[tuple[Baseline, Mapping[int, Question]]]  # each baseline's questions, by their places in it


@dataclass(frozen=True)
class Schedule:
    state: State
    seconds: float  # between full scans


class Upkeep:
    """Of one index's baselines, in one check."""

    def __init__(self, schedule: Schedule, setup: Setup, pairs: Pairs) -> None:
        self._schedule, self._setup, self._pairs = schedule, setup, pairs
        self._questions = [question for _, own in pairs for question in own.values()]
        self._kept = [schedule.state.kept(baseline) for baseline, _ in pairs]
        self._keeping, self._why_full = Keeping(), ""
        self._mark: Mapping[str, Any] | None = None
        self.written: Written | None = None  # None in a full check
        self.full_scan_at = now()

    def updated(self) -> Trial | None:
        """A trial of the approved queries whose truth is known; or None, if it takes a full scan."""
        try:
            self._require_lists_to_be_possible()
            changes = self._setup.corpus.changes(self._questions)
            self._setup.progress.start("Finding the rows that were written")
            try:
                kept = self._usable()
                trial = self._update(written := changes.since(kept[0].mark), kept)
            except InDoubt as doubt:
                self._why_full, trial = str(doubt), None
            else:
                self.written, self.full_scan_at = written, kept[0].full_scan_at
            self._mark = changes.mark
        except InDoubt as doubt:  # nothing can be kept for the next check either
            self._why_full, trial = str(doubt), None
        return trial

    def _require_lists_to_be_possible(self) -> None:
        corpus = self._setup.corpus
        if corpus.reference:
            raise InDoubt("its truth is the store's own")
        if not self._questions:
            raise InDoubt("no approved query can be asked again")
        if corpus.reach:
            filters = {reach.eligible for reach in map(corpus.reach, self._questions) if reach.eligible}
            if len(filters) * corpus.cost().rows > _MOST_LISTED < sum(one.estimate() for one in filters):
                raise InDoubt("its filters are too many and too wide to list")

    def _usable(self) -> list[Kept]:
        kept = [one for one in self._kept if one]
        if len(kept) < len(self._kept) or any(one.mark != kept[0].mark for one in kept):
            raise InDoubt("no truth has been kept yet")
        age = datetime.now(UTC) - datetime.fromisoformat(kept[0].full_scan_at)
        if not 0 <= age.total_seconds() < self._schedule.seconds:
            raise InDoubt(f"one was due: the last was at {kept[0].full_scan_at}")
        for baseline, own in self._pairs:
            if 2 * len(own) < len(baseline.recalls):
                raise InDoubt("most of the approved queries can no longer be asked")
            if any(key is None for entry in baseline.remembered for key, _ in entry.excluded):
                raise InDoubt("the rows have no key, so only a scan finds those that the queries were made from")
        return kept

    def _update(self, written: Written, kept: Sequence[Kept]) -> Trial:
        setup, corpus = self._setup, self._setup.corpus
        if len(written.ids) > _MOST_WRITTEN * written.rows:
            raise InDoubt(f"{len(written.ids):,} rows were written or had a column changed, of about {written.rows:,}")
        if written.bytes > setup.request.scan_limit:
            raise InDoubt(f"even the written rows would take {format_size(written.bytes)}, more than `max_scan=`")
        setup.progress.announce(f"{setup.name}: reading about {format_size(written.bytes)}, for the rows written since")
        earlier = Lists.joined([_unpack(one.lists, list(own)) for one, (_, own) in zip(kept, self._pairs, strict=True)])
        standing = written.existing(np.setdiff1d(earlier.ids[earlier.ids >= 0], written.ids))
        trial = Trial(setup, self._questions)
        trial.truths.keeping = keeping = Keeping(earlier.only(standing))
        blocks = corpus.fetch(written.ids.tolist(), self._questions)
        find_truths([trial.truths], zip(blocks, strict=True), setup.progress)
        trial.truths.recount(written.census and written.census(groups_of(self._questions)))
        self._keeping = keeping
        return trial

    def afford(self, size: int) -> None:
        """The full scan."""
        try:
            budget.afford(self._setup, size)
        except Refusal as refusal:
            message = f"It takes a full scan, since {self._why_full}. {refusal.finding.message}"
            raise Refusal.of(replace(refusal.finding, message=message)) from None

    def keep_from(self, trial: Trial) -> None:
        """Before the full scan of a trial whose first questions are the approved ones."""
        trial.truths.keeping = self._keeping if self._mark else None

    def save(self) -> None:
        if self._mark is None or (lists := self._keeping.lists) is None:
            return
        first, kept = 0, []
        for baseline, own in self._pairs:
            packed = _pack(lists.take(range(first, first := first + len(own))), list(own))
            kept.append((baseline, Kept(self.full_scan_at, self._mark, packed)))
        self._schedule.state.keep(kept)

    @property
    def finding(self) -> Finding:
        if self.written is None:
            return Finding("full-scan", f"Every row was read, since {self._why_full}.")
        since = f"The truth is exact, from the {len(self.written.ids):,} rows written since the last check."
        return Finding("partial-check", f"{since} The last full scan was at {self.full_scan_at}. {_UNSEEN}")


def _pack(lists: Lists, places: Sequence[int]) -> bytes:
    np.savez(packed := io.BytesIO(), places=np.array(places, np.int64), **vars(lists))
    return packed.getvalue()


def _unpack(packed: bytes, places: Sequence[int]) -> Lists:
    with np.load(io.BytesIO(packed), allow_pickle=False) as stored:
        arrays = dict(stored)
    rows = {place: row for row, place in enumerate(arrays.pop("places").tolist())}
    if not rows.keys() >= set(places):
        raise InDoubt("a query that could not be asked last time can be now")
    return Lists(**arrays).take([rows[place] for place in places])
