"""Spend the budget: one candidate of each kind, then variations on the best of each family until none is better."""

import time
from dataclasses import replace

import numpy as np

from asktwice.jobs.advise import Cost
from asktwice.jobs.advise.exam import Exam
from asktwice.jobs.advise.journal import Journal
from asktwice.jobs.advise.result import Status, Tried
from asktwice.jobs.advise.tuning import Tuning
from asktwice.measure.shortlists import ceilings
from asktwice.model.errors import Refusal, SnapshotLost
from asktwice.model.sizes import format_size
from asktwice.scoring.interval import Interval, mean_interval
from asktwice.stores.advising import Candidate, Change, OutOfTime, Reduction, Workshop

# A later candidate must be this much cheaper than an earlier or simpler one, since timings are noisy.
MARGIN = {Cost.LATENCY: 0.1, Cost.SIZE: 0.0}
_HOPELESS = 2.0  # a family whose best costs this many times the leader's is not varied
_OUTPACED = 4.0  # times the leader's p95: a slow tuning stops at a p50 this high
_FOR_THE_ORACLE = 400  # questions of each scope
_SHORTLISTS = (1.5, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)  # times the rows that are asked for
_LEFT_TO_THE_SHORTLIST = 1 / 3  # of the loss that the contract allows; the index needs the rest
_NOTABLE_RECALL = 0.01


class Search:
    def __init__(self, workshop: Workshop, exam: Exam, minimise: Cost, deadline: float, journal: Journal) -> None:
        self._workshop, self._exam, self._minimise = workshop, exam, minimise
        self._deadline, self._journal = deadline, journal
        self.tried: dict[Candidate, Tried] = {}
        self._shortlists: dict[Reduction, tuple[int, Interval | None]] = {}
        self._marking_seconds = 0.0  # the longest that one candidate's questions have taken
        self._least_seconds: dict[Candidate, float] = {}  # of the builds that were cut short
        self.resumed = 0

    def run(self) -> None:
        waiting = self._workshop.candidates(self._exam.tuning)
        while waiting:
            candidate, tried = self._screen(waiting.pop(0))
            self.tried[candidate] = tried or self._try(candidate)
            waiting = waiting or self._next_variation()

    def _next_variation(self) -> list[Candidate]:
        leader = self._holding_leader()
        families = dict.fromkeys(candidate.family for candidate in [*filter(None, [self.best()]), *self.tried])
        for best in filter(None, map(self.best, families)):
            is_hopeless = leader and self._cost(best) > _HOPELESS * self._cost(leader)
            fresh = [one for one in self._workshop.variations(best) if one not in self.tried]
            if fresh and not is_hopeless:
                return fresh[:1]
        return []

    def _holds(self, candidate: Candidate) -> bool:
        return self.tried[candidate].status is Status.HOLDS

    def _holding_leader(self) -> Candidate | None:
        return leader if (leader := self.best()) and self._holds(leader) else None

    def _cost(self, candidate: Candidate) -> float:
        tried = self.tried[candidate]
        if self._minimise is Cost.SIZE:
            return tried.index_bytes or np.inf
        # The median alone would hide a minority of searches that scan.
        return float(np.sqrt(tried.p50_ms * tried.p95_ms)) if tried.p50_ms and tried.p95_ms else np.inf

    def best(self, family: str | None = None) -> Candidate | None:
        """The cheapest that holds; or, if none does, the nearest to it."""
        among = [one for one in sorted(self.tried, key=lambda one: one.change) if family in (None, one.family)]
        best = None
        for one in filter(self._holds, among):
            best = one if best is None or self._cost(one) < (1 - MARGIN[self._minimise]) * self._cost(best) else best
        highest = -1.0
        for one in () if best else among:
            tried = self.tried[one]
            if tried.status is Status.FALLS_SHORT and tried.recall and tried.recall.value > highest + _NOTABLE_RECALL:
                best, highest = one, tried.recall.value
        return best

    def _screen(self, candidate: Candidate) -> tuple[Candidate, Tried | None]:
        """It gets its shortlist, and is settled where that needs no build."""
        if reduction := candidate.reduction:
            if reduction not in self._shortlists and time.monotonic() > self._deadline:
                return candidate, _untried(candidate, Status.OUT_OF_TIME)
            shortlist, ceiling = self._shortlists[reduction] = self._shortlists.get(reduction) or self._bound(reduction)
            if ceiling and ceiling.high < self._exam.bar and candidate.change is not Change.REBUILD:
                how = f", with {shortlist:,} rows ranked again," * bool(shortlist)
                why = f"An exact search of {reduction.name}{how} finds {ceiling.value:.3f}."
                return candidate, _untried(candidate, Status.RULED_OUT, why)
            candidate = replace(candidate, shortlist=shortlist)
        if earlier := self._journal.earlier.get(candidate.name):
            self.resumed += 1
            return candidate, earlier
        leader = self._holding_leader()
        if self._minimise is Cost.SIZE and leader and candidate.least_bytes > self._cost(leader):
            why = f"Its vectors alone take {format_size(candidate.least_bytes)}, more than {leader.name}."
            return candidate, _untried(candidate, Status.RULED_OUT, why)
        return candidate, None

    def _bound(self, reduction: Reduction) -> tuple[int, Interval | None]:
        """The shortest shortlist that leaves the index some room, and the recall that it allows at most."""
        exam, longest = self._exam, reduction.longest_shortlist
        lengths = [n for times in _SHORTLISTS if (n := round(times * exam.depth)) < longest] + [
            max(longest, exam.depth)
        ]
        self._workshop.brief.progress.start(f"Searching {reduction.name} exactly")
        with exam.sitting(None) as sitting:
            found = [
                ceilings(trial, questions[:_FOR_THE_ORACLE], reduction, lengths)
                for trial, questions in zip(sitting.trials, exam.tuning, strict=True)
                if questions and not trial.corpus.reference
            ]
        if not found or not len(recalls := np.concatenate(found)):
            return longest, None
        enough = recalls.mean(axis=0) >= 1 - _LEFT_TO_THE_SHORTLIST * (1 - exam.bar)
        at = int(enough.argmax()) if enough.any() else -1
        return lengths[at] if longest else 0, mean_interval(recalls[:, at])

    def _try(self, candidate: Candidate) -> Tried:
        """Only if there is time to build it, and then to build the winner again."""
        leader, progress = self.best(), self._workshop.brief.progress
        reserve = (self.tried[leader].build_seconds or 0) + self._marking_seconds / 2 if leader else 0
        left = self._deadline - time.monotonic()
        seconds = min(left - reserve, left / 2)
        if self._expected_seconds(candidate) >= seconds:
            return _untried(candidate, Status.OUT_OF_TIME)
        started = None
        try:
            progress.start(f"Building {candidate.name}")
            with self._workshop.building(candidate, seconds) as built:
                progress.start(f"Tuning {candidate.name}")
                started, tried = time.monotonic(), _untried(candidate, Status.FAILED)
                with self._exam.sitting(candidate, self._deadline - max(reserve, built.seconds)) as sitting:
                    tried = Tuning(self._exam, sitting, candidate, self._hopeless_ms()).tune(tried, self._workshop)
                self._marking_seconds = max(self._marking_seconds, time.monotonic() - started)
        except OutOfTime:
            if started is None:
                self._least_seconds[candidate] = seconds
            return _untried(candidate, Status.OUT_OF_TIME)
        except SnapshotLost:
            raise
        except Refusal as refusal:
            return _untried(candidate, Status.FAILED, refusal.finding.message)
        self._journal.keep(tried := replace(tried, index_bytes=built.index_bytes, build_seconds=built.seconds))
        return tried

    def _hopeless_ms(self) -> float:
        if self._minimise is Cost.LATENCY and (leader := self._holding_leader()):
            return _OUTPACED * (self.tried[leader].p95_ms or np.inf)
        return np.inf

    def _expected_seconds(self, candidate: Candidate) -> float:
        """By the builds of its family, those that were cut short too."""
        took = {one: tried.build_seconds for one, tried in self.tried.items()} | self._least_seconds
        alike = ((one, seconds) for one, seconds in took.items() if seconds and one.family == candidate.family)
        return min((seconds * candidate.effort / one.effort for one, seconds in alike), default=0.0)


def _untried(candidate: Candidate, status: Status, why: str = "") -> Tried:
    build = {**candidate.build, **({"shortlist": str(candidate.shortlist)} if candidate.shortlist else {})}
    change = candidate.change
    return Tried(candidate.name, build, status, why, change is Change.REBUILD, change is Change.QUERY)
