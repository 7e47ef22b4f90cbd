"""The most that any index of reduced vectors could find, by an exact search of them. It needs no build."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from asktwice.measure.trial import Trial, excluded_ids
from asktwice.measure.truth import Truths
from asktwice.model.vectors import NO_ROW, Block, Floats
from asktwice.scoring.hits import first_k, places_in
from asktwice.stores.advising import Reduction
from asktwice.stores.corpus import Corpus, Reach
from asktwice.stores.protocol import Question


class _Reduced:
    """A corpus, but for its vectors."""

    def __init__(self, corpus: Corpus, reduction: Reduction, whole: Mapping[Question, Question]) -> None:
        self._corpus, self._reduce, self.metric, reach = corpus, reduction.reduce, reduction.metric, corpus.reach
        self.reach = reach and (lambda question: Reach(reach(whole[question]).eligible))

    def scan(self, questions: Sequence[Question]) -> Iterator[Block]:
        return (replace(block, vectors=self._reduce(block.vectors)) for block in self._corpus.scan(questions))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._corpus, name)


def ceilings(trial: Trial, questions: Sequence[Question], reduction: Reduction, lengths: Sequence[int]) -> Floats:
    """The recall of each question that has a neighbour (rows), from a shortlist of each length (columns)."""
    reach = trial.corpus.reach
    skipped = np.array([reach(question).offset if reach else 0 for question in questions])[:, None]
    deepest = max(lengths) + int(skipped.max())
    whole = {replace(one, value=reduction.reduce(one.value), k=deepest): one for one in questions}
    reduced = cast(Corpus, _Reduced(trial.corpus, reduction, whole))
    shortlists = Truths(reduced, list(whole), trial.setup.progress).nearest(list(whole))[0].ids
    excluded, ks = excluded_ids(questions), np.array([one.k for one in questions])
    nearest = trial.truths.nearest(questions)[0]
    true = first_k(nearest, nearest.ids.shape[1], excluded).ids
    wanted = (true != NO_ROW) & (np.arange(true.shape[1]) < ks[:, None])
    places, judged = places_in(true, shortlists), wanted.any(axis=1)
    found = np.stack([(wanted & (places >= 0) & (places < n + skipped)).sum(axis=1) for n in lengths], axis=1)
    return np.asarray(found[judged] / wanted[judged].sum(axis=1, keepdims=True))
