"""Which rows were written since an earlier snapshot: those whose stamps it did not have. It copies no vector.

A highest sequence number would be smaller to keep, but a write with a lower one may become visible later.
"""

import base64
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from asktwice.model.vectors import Ids
from asktwice.stores.collection.keys import KeyBook, ids_of
from asktwice.stores.collection.protocol import Records
from asktwice.stores.corpus import Census, InDoubt, Written

Stamped = tuple[Records, Ids, list[str | None]]  # with the group of each row that is in scope

_BYTES_A_STAMP = 16


class StampedChanges:
    def __init__(self, pages: Callable[[], Iterator[Stamped]], judged_by: str, width: int, book: KeyBook) -> None:
        self._pages, self._judged_by, self._width, self._book = pages, judged_by, width, book
        self._stamps: Ids | None = None

    @cached_property
    def mark(self) -> Mapping[str, Any]:
        stamps = np.concatenate([own for _, own, _ in self._pages()]) if self._stamps is None else self._stamps
        return {"judged_by": self._judged_by, "stamps": base64.b64encode(np.sort(stamps).astype("<i8").data).decode()}

    def since(self, mark: Mapping[str, Any]) -> Written:
        if mark["judged_by"] != self._judged_by:
            raise InDoubt("the vectors are judged otherwise")
        earlier, sizes = np.frombuffer(base64.b64decode(mark["stamps"]), "<i8"), Counter[str | None]()
        every, stamps, written = list[Ids](), list[Ids](), list[int]()
        for records, own, groups in self._pages():
            is_new = earlier[np.searchsorted(earlier, own).clip(max=len(earlier) - 1)] != own
            written += self._book.remember([records.keys[at] for at in np.flatnonzero(is_new).tolist()])
            every.append(ids := ids_of(records.keys))
            stamps.append(own)
            sizes.update(groups)
            self._book.spill(ids, records.keys)
        self._stamps, rows = np.concatenate(stamps), np.concatenate(every)

        def census(groups: Sequence[str]) -> Census:
            counts = {group: sizes[group] for group in groups}
            return Census(sum(counts.values()) if groups else sizes.total(), counts)

        size = _BYTES_A_STAMP * len(rows) + self._width * len(written)
        return Written(np.array(written, np.int64), len(rows), size, lambda ids: ids[np.isin(ids, rows)], census)
