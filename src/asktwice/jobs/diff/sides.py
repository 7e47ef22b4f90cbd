"""One of the targets of a diff: which of its vectors are meant, and a snapshot of them."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

from asktwice.measure.request import Request
from asktwice.model.errors import ArgumentError, InputError, Refusal
from asktwice.model.metric import Metric
from asktwice.model.verdict import Finding
from asktwice.stores.corpus import Corpus
from asktwice.stores.protocol import Index
from asktwice.stores.store import Snapshot, Store

# B has an argument of its own for each of these, which ends in _b.
OF_EACH_SIDE = ("index", "key", "set", "embed", "embed_model", "embed_header", "text_column")
_MENTION = re.compile(rf"`({'|'.join(OF_EACH_SIDE)})=")


def as_of_b(text: str) -> str:
    return _MENTION.sub(r"`\1_b=", text)


@dataclass
class Side:
    name: str  # "A" or "B", or nothing where there is one target
    store: Store
    request: Request
    index: Index | None = None  # which has no access method where the vectors have no index
    snapshot: Snapshot | None = None
    corpus: Corpus | None = None  # None if the store has no rows

    @property
    def title(self) -> str:
        assert self.index is not None
        return f"{self.store.name}, {self.index.index}" + " (no index)" * (not self.is_indexed)

    @property
    def is_indexed(self) -> bool:
        return bool(self.index and self.index.access_method)

    @property
    def rows(self) -> Corpus:
        if self.corpus is None:
            raise Refusal("no-rows", "It has no row with a vector.", "Run again once it is loaded.")
        return self.corpus

    def rescope(self, **changes: Any) -> None:
        self.request = replace(self.request, scope=replace(self.request.scope, **changes))

    def says(self, finding: Finding) -> Finding:
        return Finding(finding.code, self._own(finding.message), self._arguments(finding.remedy))

    def _arguments(self, text: str) -> str:
        return as_of_b(text) if self.name == "B" else text

    def _own(self, text: str) -> str:
        return f"{self.name}: {self._arguments(text)}" if self.name else text

    @contextmanager
    def at_work(self) -> Iterator[None]:
        """Within this, a failure says which side it is of."""
        try:
            with self.snapshot.guarded() if self.snapshot else nullcontext():
                yield
        except InputError as error:
            raise InputError(self._own(str(error))) from None
        except Refusal as refusal:
            raise type(refusal).of(self.says(refusal.finding)) from refusal

    @contextmanager
    def opened(self) -> Iterator[None]:
        assert self.index is not None
        with ExitStack() as stack:
            stack.callback(vars(self).update, snapshot=None, corpus=None)
            with self.at_work():
                self.snapshot = stack.enter_context(self.store.snapshot([self.index], self.request.scope, 1))
            with self.at_work():
                try:
                    self.corpus = self.snapshot.corpus(self.index)
                except Refusal as refusal:
                    if refusal.finding.code != "no-rows":
                        raise
                if self.corpus and self.corpus.metric is None:
                    raise ArgumentError("index", f"{self.index.index} is not of vectors that asktwice can read.")
            yield


def choose(sides: Sequence[Side]) -> bool:
    """Give each its index, or else its vectors, ranked as the other's are. Returns whether any metric is known."""
    for side in sides:
        with side.at_work():
            side.index = _indexed(side)
            is_named_for_a_store = any(o.store.is_live and o.request.indexes == side.request.indexes for o in sides)
            if not (side.index or side.store.is_live) and is_named_for_a_store and len(side.store.indexes()) == 1:
                side.request = replace(side.request, indexes=())
                side.index = _indexed(side)
    metric = sides[0].request.scope.metric or next((_metric(side) for side in sides if side.index), None)
    is_known = True
    for side in (side for side in sides if side.index is None):
        with side.at_work():
            side.rescope(metric=metric)
            if any((o.is_indexed or o.store.is_live) and o.request.indexes == side.request.indexes for o in sides):
                _forget_a_foreign_name(side)
            try:
                side.index = _rows(side)
            except ArgumentError as error:
                if metric or error.argument != "metric":
                    raise
                side.rescope(metric=Metric.L2)  # any will do for reading the rows
                side.index, is_known = _rows(side), False
    return is_known


def _metric(side: Side) -> Metric | None:
    """An index of bits may be a copy of whole vectors, which have a distance of their own."""
    if side.index and side.index.metric and not side.index.metric.on_bits:
        return side.index.metric
    with side.opened():
        return side.corpus.metric if side.corpus else None


def _forget_a_foreign_name(side: Side) -> None:
    """A file has no index for the name of the other side's to apply to, though it may have such a column."""
    if not side.store.is_live and not side.store.indexes():
        try:
            _rows(side)
        except ArgumentError as error:
            if error.argument == "index":
                side.request = replace(side.request, indexes=())


def _rows(side: Side) -> Index:
    return side.store.choose_rows(side.request.indexes, side.request.scope)


def _indexed(side: Side) -> Index | None:
    """The index that is named, or else the one on the table or the column that is."""
    store, names, scope = side.store, side.request.indexes, side.request.scope
    every, found = store.indexes(), []
    with suppress(InputError):  # `_rows` will say what is wrong, if anything is
        found = store.choose(names, scope)
    if not found and every:
        with suppress(InputError):
            rows = store.choose_rows(names, replace(scope, metric=scope.metric or Metric.L2))
            on_it = re.compile(rf"(?<!\w){re.escape(rows.column)}(?!\w)")
            found = [index for index in every if index.table == rows.table and on_it.search(index.column)]
    if any(index.metric for index in found):
        found = [index for index in found if index.metric]
    if len(found) > 1:
        raise ArgumentError("index", f"say which is meant: {', '.join(index.index for index in found[:8])}.")
    return next(iter(found), None)
