"""A row's place, as one integer. A ctid repeats across partitions, so the relation is part of it."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from asktwice.model.vectors import Ids
from asktwice.stores.postgres.catalog.codecs import Bytes

_TID_BITS = 48
_OFFSET_BITS = 16
# Ids from here up stand for keys that name no row of the table.
FIRST_FOREIGN_ID = 1 << 62
# To select by relation. Six bytes a row, in one value: a row at a time would cost more than finding them.
PACKED = "tableoid, pg_catalog.string_agg(pg_catalog.tidsend(ctid), '')"


class RowIds:
    def __init__(self, relations: Iterable[int]) -> None:
        # Ties go by id, so an id must not depend on which partition happens to be read first.
        self._ordinals = {relation: ordinal for ordinal, relation in enumerate(relations)}
        self._foreign: dict[Hashable, tuple[int, str]] = {}

    def _prefix(self, relation: int) -> int:
        return self._ordinals.setdefault(relation, len(self._ordinals)) << _TID_BITS

    def from_binary(self, relation: bytes, ctid: bytes) -> int:
        return self._prefix(int.from_bytes(relation)) | int.from_bytes(ctid)

    def from_text(self, relation: bytes, ctid: bytes) -> int:
        block, offset = ctid[1:-1].split(b",")
        return self._prefix(int(relation)) | int(block) << _OFFSET_BITS | int(offset)

    def from_matrices(self, relations: Bytes, ctids: Bytes) -> Ids:
        wide = np.zeros((len(ctids), 8), np.uint8)
        wide[:, 2:] = ctids
        distinct, which = np.unique(np.ascontiguousarray(relations).view(">u4")[:, 0], return_inverse=True)
        prefixes = np.array([self._prefix(relation) for relation in distinct.tolist()], np.int64)
        ids: Ids = prefixes[which] | wide.view(">i8")[:, 0]
        return ids

    def from_packed(self, relation: bytes, ctids: bytes) -> Ids:
        wide = np.pad(np.frombuffer(ctids, np.uint8).reshape(-1, _TID_BITS // 8), ((0, 0), (2, 0)))
        ids: Ids = self._prefix(int.from_bytes(relation)) | wide.view(">i8")[:, 0]
        return ids

    def from_all_packed(self, packed: Sequence[Sequence[bytes]]) -> Ids:
        """In order."""
        return np.unique(np.concatenate([np.empty(0, np.int64), *(self.from_packed(*one) for one in packed)]))

    def foreign(self, key: Hashable, name: str) -> int:
        return self._foreign.setdefault(key, (FIRST_FOREIGN_ID + len(self._foreign), name))[0]

    def foreign_names(self) -> dict[int, str]:
        return dict(self._foreign.values())

    def condition(self, ids: Iterable[int]) -> str:
        """SQL that picks these rows by TID scan."""
        relations = list(self._ordinals)
        by_relation: dict[int, list[int]] = {}
        for row in ids:
            if 0 <= row < FIRST_FOREIGN_ID:
                by_relation.setdefault(relations[row >> _TID_BITS], []).append(row)
        everywhere = _among([row for rows in by_relation.values() for row in rows])
        if len(by_relation) == 1:
            return f"{everywhere} AND tableoid = {next(iter(by_relation))}"
        each = [f"(tableoid = {relation} AND {_among(rows)})" for relation, rows in by_relation.items()]
        return f"{everywhere} AND ({' OR '.join(each) or 'false'})"


def ctid_of(row: int) -> str:
    return f"({(row & (1 << _TID_BITS) - 1) >> _OFFSET_BITS},{row & (1 << _OFFSET_BITS) - 1})"


def ctid_array(rows: Sequence[int]) -> str:
    return "{" + ",".join(f'"{ctid_of(row)}"' for row in rows) + "}"


def _among(rows: Sequence[int]) -> str:
    return f"ctid = ANY ('{ctid_array(rows)}'::pg_catalog.tid[])"
