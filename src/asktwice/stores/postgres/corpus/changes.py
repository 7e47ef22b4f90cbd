"""Which rows of a table were written since an earlier snapshot, by their transaction ids. It reads no vector.

A row version never changes, and its place is its id. Whatever the earlier snapshot did not see was written by a
transaction, or a subtransaction, no older than that snapshot's oldest running one. Freezing leaves a row's xmin
readable. Anything else that can change a row's place, or what a filter makes of it, is in the mark.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from asktwice.model.vectors import Ids
from asktwice.stores.corpus import InDoubt, Written
from asktwice.stores.postgres.catalog.plans import AWAY_FROM_INDEXES, nodes, table_scans, texts
from asktwice.stores.postgres.catalog.roles import row_security
from asktwice.stores.postgres.connection.transaction import cells, sql_file
from asktwice.stores.postgres.corpus.rowids import PACKED
from asktwice.stores.postgres.corpus.table import Table
from asktwice.stores.postgres.corpus.volatility import outside_inputs

Select = tuple[str, Mapping[str, str]]  # of eligible rows, with the settings that it runs under

_ONE_PLAN = AWAY_FROM_INDEXES | {"max_parallel_workers_per_gather": "0", "enable_tidscan": "off"}
_ROW_BY_ROW = ("Seq Scan", "Append", "Result", "Subquery Scan")
_MOST_TRANSACTIONS = 2**30  # well short of where 32-bit ages turn over
_IDS_A_STATEMENT = 50_000
# What a difference in each part of the mark means, the broadest first.
_PARTS = {
    "server": "the server has restarted, crashed, been restored or failed over, or this is another one",
    "relations": "the table is another one, or has gained or lost a partition",
    "files": "the table was truncated or rewritten, as by VACUUM FULL",
    "definitions": "a column, an enum or an extension has changed",
    "settings": "a setting that bears on filters has changed",
    "vectors": "the vectors are judged otherwise",
}


class TableChanges:
    def __init__(self, table: Table, selects: Sequence[Select]) -> None:
        self._table, relations = table, table.catalog.relations
        if row_security(table.transaction, table.catalog.index.table_oid)[1]:
            raise InDoubt("a policy decides which rows this role sees")
        (now,) = table.transaction.records(sql_file(__package__, "mark"), [relation.oid for relation in relations])
        if now.pop("has_other_storage"):
            raise InDoubt("a part of the table is foreign, or is not stored as a heap")
        spaces, keys = table.spaces, [key.typed for key in table.per.keys] if table.per else []
        own = f"SELECT {', '.join([spaces.judged.value, spaces.indexed.value, *keys])} {table.source()}"
        self.mark: dict[str, Any] = now | {
            "relations": [relation.oid for relation in relations],
            "files": [relation.file for relation in relations],
            "vectors": f"{table.metric} {spaces.indexed.metric} {bool(table.reduced)}",
            "filters": sorted(set(self._filters([(own, {}), *selects]))),
        }

    def _filters(self, selects: Sequence[Select]) -> Iterator[str]:
        """A hash of each as the planner reads it, with its views opened and such words as 'today' made constants."""
        transaction, vetted = self._table.transaction, set[str]()
        for select, settings in selects:
            with transaction.scoped({**settings, **_ONE_PLAN}):
                plan = transaction.explain(select)
                ours = table_scans(plan, self._table.catalog, subplans=False)
                leaves = (node for node in nodes(plan) if "Plans" not in node and node["Node Type"] != "Result")
                reads_once = len({(node["Schema"], node["Relation Name"]) for node in ours}) == len(ours)
                is_plain = all(node["Node Type"] in _ROW_BY_ROW for node in nodes(plan))
                if any(node not in ours for node in leaves) or not (reads_once and is_plain):
                    raise InDoubt("a filter depends on other rows or on another table")
                for name in outside_inputs(transaction, plan, vetted):
                    raise InDoubt(f"a filter depends on {name}, which can change while the rows do not")
            yield hashlib.blake2b(repr((list(texts(plan)), settings)).encode(), digest_size=8).hexdigest()

    def since(self, mark: Mapping[str, Any]) -> Written:
        table, now = self._table, self.mark
        for part, meaning in _PARTS.items():
            if mark[part] != now[part]:
                raise InDoubt(meaning)
        if not set(now["filters"]) <= set(mark["filters"]):
            raise InDoubt("a filter no longer reads as it did")
        if now["next"] < mark["next"] or now["next"] - mark["oldest"] > _MOST_TRANSACTIONS:
            raise InDoubt("too many transactions have passed to tell the new ones by their ids")
        ids = self._places(f"pg_catalog.age(xmin) BETWEEN 0 AND pg_catalog.age('{mark['oldest'] % 2**32}'::xid)")
        relations = table.catalog.relations
        with table.transaction.scoped(_ONE_PLAN):
            rows = max(table.transaction.explain(f"SELECT FROM {table.sql}")["Plan Rows"], len(ids), 1)
        size = sum(relation.heap_bytes + relation.toast_bytes * len(ids) / rows for relation in relations)
        # Under an expression even IS NOT NULL reads the vector.
        return Written(ids, int(rows), int(size), self._existing, table.census if table.spaces.judged.column else None)

    def _existing(self, ids: Ids) -> Ids:
        with self._table.transaction.scoped({"random_page_cost": "0"}):
            parts = (ids[at : at + _IDS_A_STATEMENT].tolist() for at in range(0, len(ids), _IDS_A_STATEMENT))
            return np.concatenate([ids[:0], *(self._places(self._table.ids.condition(part)) for part in parts)])

    def _places(self, condition: str) -> Ids:
        table = self._table
        with table.transaction.scoped({"jit": "off"}):
            packed = cells(table.transaction.raw(f"SELECT {PACKED} FROM {table.sql} WHERE {condition} GROUP BY 1"))
        return table.ids.from_all_packed(packed)
