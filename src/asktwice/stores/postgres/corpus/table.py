"""The rows that a search may return: drawn, scanned and looked up, never through the index."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import islice

from asktwice.model.groups import group_of
from asktwice.model.vectors import Block
from asktwice.stores.corpus import Census, Corpus, Cost, Labelled
from asktwice.stores.postgres.catalog.indexes import Catalog, Column, JsonField, Relation
from asktwice.stores.postgres.catalog.plans import clear_of_ordering_indexes, ordering_indexes, table_scans
from asktwice.stores.postgres.catalog.settings import SessionSettings
from asktwice.stores.postgres.catalog.space import Spaces
from asktwice.stores.postgres.connection.sqltext import self_contained
from asktwice.stores.postgres.connection.transaction import Plan, Transaction, cells, decoded
from asktwice.stores.postgres.connection.wire import CopyRows, Packed
from asktwice.stores.postgres.corpus.blocks import BlockDecoder, Reader, fields_of
from asktwice.stores.postgres.corpus.extra_connections import ExtraConnections
from asktwice.stores.postgres.corpus.grouping import Grouping
from asktwice.stores.postgres.corpus.page_ranges import PageRanges, within
from asktwice.stores.postgres.corpus.rowids import RowIds, ctid_of
from asktwice.stores.protocol import Question, Row, Scope, Value, groups_of

_BLOCK_BYTES = 8 << 20
_IDS_A_STATEMENT = 4000


class Common:
    """What one snapshot's indexes share. They all have the same rows in scope."""

    def __init__(self, catalog: Catalog, settings: SessionSettings, extras: ExtraConnections) -> None:
        self.settings, self.extras = settings, extras
        self.ids = RowIds(relation.oid for relation in catalog.relations)
        self.draws: dict[int, tuple[int, list[int]]] = {}  # by seed: how many rows were asked for, and those found
        self.standpoints: dict[tuple[tuple[str, str], ...], None] = {}  # of logged searches: roles and tenants


def table_sql(catalog: Catalog, scope: Scope) -> str:
    """An index on a parent does not cover its inheritance children. A user's statement or search reads them."""
    index = catalog.index
    return (
        index.table_name
        if index.partitioned or scope.statement is not None or scope.search
        else f"ONLY {index.table_name}"
    )


class Table(Corpus):
    scans_only_its_scope = True
    # With `reach`: the SQL that lists the eligible rows of some questions, and its settings.
    selects: Callable[[Sequence[Question]], Sequence[tuple[str, Mapping[str, str]]]] | None = None

    def __init__(
        self, transaction: Transaction, catalog: Catalog, spaces: Spaces, scope: Scope, common: Common
    ) -> None:
        self.transaction, self.catalog, self.spaces, self.scope = transaction, catalog, spaces, scope
        self.metric, self.settings = spaces.judged.metric, common.settings
        self.ids, self.extras, self._draws = common.ids, common.extras, common.draws
        index = catalog.index
        self.sql = table_sql(catalog, scope)
        self.whole_family = self.sql == index.table_name
        self.per = Grouping(transaction, catalog, scope.per) if scope.per else None
        self._group_texts = [f"{key.sql}::text" for key in self.per.keys] if self.per else []
        where = None if scope.where is None else self_contained(scope.where, "where")
        self.filters = [f"({part})" for part in (catalog.definition.predicate, where) if part]
        value = spaces.judged.value
        if catalog.definition.predicate and index.column_name is None:
            # Outside its predicate an index's expression may well fail, as a cast to other dimensions does.
            value = f"CASE WHEN {catalog.definition.predicate} THEN {value} END"
        self.with_vector = f"{value} IS NOT NULL"
        grouped = self.per.present if self.per else []
        self._in_scope = " AND ".join([self.with_vector, *self.filters, *grouped])
        key = catalog.keys[0] if catalog.keys else ()
        self.key = [catalog.column(name, "key") for name in key]
        self.carried: Sequence[Column] = ()  # the columns that a drawn row gives to a statement
        self.bindings: list[Callable[[Sequence[str]], Iterable[str]]] = []  # which columns of a query each one takes

    def seen_as(self, settings: Mapping[str, str]) -> AbstractContextManager[None]:
        """Within this, the rows that a search under these settings may find can be read."""
        return nullcontext()

    def source(self, *conditions: str) -> str:
        """FROM and WHERE for the rows in scope."""
        return f"FROM {self.sql} WHERE {' AND '.join([self._in_scope, *conditions])}"

    def nearest_by_index(self, depth: int) -> str:
        """The plain search, which is the one statement here that is meant for the index."""
        conditions = [*self.filters, *([self.per.equals(2)] if self.per else [])]
        distance = self.spaces.indexed.distance(self.spaces.indexed_query(f"$1::{self.spaces.judged.type}"))
        where = f" WHERE {' AND '.join(conditions)}" if conditions else ""
        return f"SELECT tableoid, ctid, {distance} FROM {self.sql}{where} ORDER BY 3 LIMIT {depth}"

    def bind(self, query: Question) -> list[str | Packed | None]:
        """$1 is the query, and its group's values follow."""
        return [self.spaces.judged.codec.parameter(query.value), *(self.per.values(query.group) if self.per else [])]

    def _with_groups(self, columns: str, groups: Sequence[str], *conditions: str) -> str:
        """FROM for rows `r` with their position `g.n` in `groups`. The server decides what is equal."""
        if self.per is None or not groups:
            return f"FROM (SELECT {columns} {self.source(*conditions)}) AS r, (SELECT 1::int8 AS n) AS g"
        return self.per.joined(columns, self.source(*conditions), groups)

    def _select_blocks(self, decoder: BlockDecoder, *conditions: str) -> str:
        inner = ", ".join(f"{value} AS v{number}" for number, value in enumerate(decoder.values))
        outer = ", ".join(f"r.v{number}" for number in range(len(decoder.values)))
        rows = self._with_groups(f"tableoid AS rel, ctid AS tid, {inner}", decoder.groups, *conditions)
        return f"SELECT r.rel, r.tid, g.n - 1, {outer} {rows}"

    def _read(self, statement: str, *parameters: object) -> list[tuple[bytes, ...]]:
        with clear_of_ordering_indexes(self.transaction, self.catalog, statement, parameters):
            return cells(self.transaction.raw(statement, *parameters))

    def _pick(self, statement: str) -> list[tuple[bytes, ...]]:
        """For a few thousand rows by their places, the planner would rather read a small table once more."""
        with self.transaction.scoped({"random_page_cost": "0"}):
            return self._read(statement)

    def cost(self) -> Cost:
        """From the plan of the scan."""
        relations = {(relation.schema, relation.name): relation for relation in self.catalog.relations}
        heap = toast = rows = 0.0
        with (
            self.transaction.scoped({"max_parallel_workers_per_gather": "0"}),
            clear_of_ordering_indexes(self.transaction, self.catalog, f"SELECT {self.source()}") as plan,
        ):
            for scan in table_scans(plan, self.catalog, subplans=False):
                relation = relations[scan["Schema"], scan["Relation Name"]]
                share = _share(scan["Plan Rows"], relation) if self.filters else 1.0
                heap += relation.heap_bytes * (1.0 if scan["Node Type"] == "Seq Scan" else share)
                toast += relation.toast_bytes * share
                rows += scan["Plan Rows"]
        return Cost(int(rows), int(heap + toast), int(heap))

    def first_value(self) -> Value | None:
        judged = self.spaces.judged
        found = self._read(f"SELECT {judged.value}{judged.codec.cast} {self.source()} LIMIT 1")
        return judged.codec.values(found[0])[0] if found else None

    def scan(self, questions: Sequence[Question]) -> Iterator[Block]:
        return (block for (block,) in self.scan_for([(self.spaces, groups_of(questions))]))

    def scan_for(self, readers: Sequence[Reader]) -> Iterator[list[Block]]:
        decoder = BlockDecoder(self.ids, readers)
        return map(decoder.from_copy, self._copy(lambda *conditions: self._select_blocks(decoder, *conditions)))

    def texts(self) -> Iterator[tuple[int, str]]:
        """Every row in scope, for values that only the server understands."""
        columns = f"tableoid, ctid, {self.spaces.judged.value}::text"
        for rows in self._copy(lambda *conditions: f"SELECT {columns} {self.source(*conditions)}"):
            for relation, ctid, text in fields_of(rows):
                yield self.ids.from_binary(relation, ctid), text.decode()

    def labelled(self, key: Sequence[Column]) -> Iterator[Labelled]:
        label = " || ', ' || ".join(f"{column.sql}::text" for column in key)
        group = "".join(f", coalesce({text}, '')" for text in self._group_texts)
        columns = f"tableoid, ctid, {label}, ({self._in_scope}) IS TRUE{group}"
        select = f"SELECT {columns} FROM {self.sql} WHERE ({label}) IS NOT NULL"
        for rows in self._copy(lambda *conditions: " AND ".join([select, *conditions])):
            for relation, ctid, text, in_scope, *values in fields_of(rows):
                row = self.ids.from_binary(relation, ctid)
                own = group_of([value.decode() for value in values]) or ""
                yield Labelled(text.decode(), row, row, own if in_scope == b"\1" else None)

    def every_row(self, columns: str) -> Iterator[list[list[bytes]]]:
        """In scope or not, a batch at a time."""
        select = f"SELECT {columns} FROM {self.sql} WHERE true"
        return map(fields_of, self._copy(lambda *conditions: " AND ".join([select, *conditions])))

    def _copy(self, select: Callable[..., str]) -> Iterator[CopyRows]:
        """`select` gives the statement, under any further conditions."""
        transaction = self.transaction
        with clear_of_ordering_indexes(transaction, self.catalog, select()) as plan:
            if pages := self._page_ranges(plan):
                # A parallel plan would have each connection's workers read every page.
                serial = {"max_parallel_workers_per_gather": "0"}
                with transaction.scoped(serial), self.extras.sharing(select()) as connections:
                    ranges = pages.ranges(len(connections))
                    selects = [select(*within(pages)) for pages in ranges]
                    plans = [
                        connection.explain(statement)
                        for connection, statement in zip(connections, selects, strict=False)
                    ]
                    if len(ranges) > 1:
                        if pages.are_read_once(ranges, plans) and not ordering_indexes({"Plans": plans}, self.catalog):
                            yield from transaction.copy_out(selects, _BLOCK_BYTES, connections[1:])
                            return
                        self.extras.fall_short("the server would read the whole table for each range of its pages")
            yield from transaction.copy_out([select()], _BLOCK_BYTES)

    def _page_ranges(self, plan: Plan) -> PageRanges | None:
        if not self.extras.wanted:
            return None
        pages = PageRanges(self.catalog, plan, self.transaction.value("SELECT current_setting('block_size')::int"))
        if pages.is_selective:
            self.extras.fall_short("an index serves the filter, so one connection read just its rows")
            return None
        return pages

    def fetch(self, ids: Sequence[int], questions: Sequence[Question]) -> Iterator[Block]:
        for condition in self._picking(ids):
            decoder = BlockDecoder(self.ids, [(self.spaces, groups_of(questions))])
            if found := self._pick(self._select_blocks(decoder, condition)):
                yield from decoder.from_fields(found)

    def _picking(self, ids: Sequence[int]) -> Iterator[str]:
        rest = iter(sorted(set(ids)))
        while some := list(islice(rest, _IDS_A_STATEMENT)):
            yield self.ids.condition(some)

    def census(self, groups: Sequence[str]) -> Census:
        counted = self._read(f"SELECT g.n - 1, count(*) {self._with_groups('1', groups)} GROUP BY 1")
        counts = {int.from_bytes(group): int.from_bytes(count) for group, count in counted}
        return Census(sum(counts.values()), {group: counts.get(at, 0) for at, group in enumerate(groups)})

    def _shuffled(self, seed: int) -> str:
        """A hash of each row's place: uniform by row, repeatable, and with no vector read."""
        salt = " # tableoid::int8" if len(self.catalog.relations) > 1 else ""
        return f"pg_catalog.hashtidextended(ctid, {seed}::int8{salt})"

    def draw(self, count: int, seed: int) -> list[Row]:
        if count > self._draws.get(seed, (-1,))[0]:
            places = self._read(f"SELECT tableoid, ctid {self.source()} ORDER BY {self._shuffled(seed)} LIMIT {count}")
            self._draws[seed] = count, [self.ids.from_binary(*place) for place in places]
        return self.rows(self._draws[seed][1][:count])

    def draw_within(self, counts: Mapping[str, int], seed: int) -> list[Row]:
        rows = self._with_groups(f"tableoid AS rel, ctid AS tid, {self._shuffled(seed)} AS lot", list(counts))
        places = self._read(
            "SELECT rel, tid FROM (SELECT r.rel, r.tid, r.lot, g.n, "
            f"row_number() OVER (PARTITION BY g.n ORDER BY r.lot) AS place {rows}) AS drawn "
            "WHERE place <= ($1::int[])[n] ORDER BY lot",
            list(counts.values()),
        )
        return self.rows([self.ids.from_binary(*place) for place in places])

    def rows(self, ids: Sequence[int]) -> list[Row]:
        judged = self.spaces.judged
        extras = [*self.key, *self.carried]
        columns = ", ".join(
            [f"{judged.value}{judged.codec.cast}", *(f"{c.sql}::text" for c in extras), *self._group_texts]
        )
        rows = {}
        for condition in self._picking(ids):
            found = self._pick(f"SELECT tableoid, ctid, {columns} {self.source(condition)}")
            for fields, value in zip(found, judged.codec.values([row[2] for row in found]), strict=True):
                row = self.ids.from_binary(*fields[:2])
                texts = {c.name: decoded(cell) for c, cell in zip(extras, fields[3:], strict=False)}
                key = tuple(str(texts[column.name]) for column in self.key)
                group = group_of([cell.decode() for cell in fields[3 + len(extras) :]])
                carried = {column.name: texts[column.name] for column in self.carried}
                rows[row] = Row(row, self._name(row, key), value, key or None, group, carried)
        return [rows[row] for row in ids if row in rows]

    def _name(self, row: int, key: Sequence[str]) -> str:
        named = ", ".join(f"{column.name}={text}" for column, text in zip(self.key, key, strict=False))
        return named or f"ctid={ctid_of(row)}"

    def names(self, ids: Sequence[int]) -> list[str]:
        names = self.ids.foreign_names()
        columns = "".join(f", {column.sql}::text" for column in self.key)
        for condition in self._picking(ids):
            for fields in self._pick(f"SELECT tableoid, ctid{columns} FROM {self.sql} WHERE {condition}"):
                row = self.ids.from_binary(*fields[:2])
                names[row] = self._name(row, [text.decode() for text in fields[2:]])
        return [names.get(row) or self._name(row, ()) for row in ids]

    def cells(self, ids: Sequence[int], column: str) -> list[object]:
        return list(self._texts(ids, self.catalog.field(column, "text_column").sql))

    def typed_cells(self, ids: Sequence[int], column: str) -> list[object]:
        field = self.catalog.field(column, "text_column")
        if field.type_name in ("float4", "float8", "numeric"):  # JSON has no NaN, and writes 2.0 as 2
            return [text and float(text) for text in self._texts(ids, field.sql)]
        as_json = field.as_json if isinstance(field, JsonField) else f"pg_catalog.to_jsonb({field.sql})"
        return [text and json.loads(text) for text in self._texts(ids, as_json)]

    def _texts(self, ids: Sequence[int], value: str) -> list[str | None]:
        select = f"SELECT tableoid, ctid, {value}::text FROM {self.sql}"
        rows = (row for condition in self._picking(ids) for row in self._pick(f"{select} WHERE {condition}"))
        found = {self.ids.from_binary(relation, ctid): decoded(cell) for relation, ctid, cell in rows}
        return [found.get(row) for row in ids]

    def look_up(self, columns: Sequence[Column], keys: Sequence[Sequence[str | None]]) -> list[list[int]]:
        """The rows that bear each key, in scope or not."""
        found: list[list[int]] = [[] for _ in keys]
        if not keys:
            return found
        numbers = range(len(columns))
        arrays = ", ".join(f"${number + 1}::text[]" for number in numbers)
        names = ", ".join(f"k{number}" for number in numbers)
        equal = " AND ".join(f"t.{c.sql}::{c.type} = k.k{n}::{c.type}" for n, c in enumerate(columns))
        statement = (
            f"SELECT k.n - 1, t.tableoid, t.ctid FROM unnest({arrays}) WITH ORDINALITY AS k({names}, n) "
            f"JOIN {self.sql} AS t ON {equal}"
        )
        for position, *place in self._read(statement, *map(list, zip(*keys, strict=True))):
            found[int.from_bytes(position)].append(self.ids.from_binary(*place))
        return found

    def spell_groups(self, groups: Sequence[str]) -> list[str]:
        assert self.per is not None
        return self.per.spell(groups, self.sql)


def _share(rows: float, relation: Relation) -> float:
    return min(1.0, rows / relation.rows) if relation.rows > 0 else 1.0
