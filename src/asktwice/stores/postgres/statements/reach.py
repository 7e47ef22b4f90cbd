"""Ask the server which rows a statement may find, by running its own FROM and WHERE."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

import psycopg

from asktwice.model.errors import Refusal
from asktwice.model.vectors import Ids
from asktwice.stores.corpus import Reach
from asktwice.stores.postgres.catalog.plans import AWAY_FROM_INDEXES, ordering_indexes, refuse_indexed_truth
from asktwice.stores.postgres.connection.transaction import cells, decoded
from asktwice.stores.postgres.corpus.rowids import PACKED
from asktwice.stores.postgres.corpus.table import Table
from asktwice.stores.postgres.statements.reading import Reader, of_rows
from asktwice.stores.postgres.statements.split import PLACE
from asktwice.stores.postgres.statements.template import Call, fill, slots_of
from asktwice.stores.protocol import Question

_FILTERS_A_PASS = 250
_NEARLY_ALL = 0.9
# The planner takes a filter such as jsonb_path_match for a cheap one, and would not share it among workers.
_QUICKLY = {"jit": "off", "parallel_setup_cost": "100", "parallel_tuple_cost": "0"}
_TYPES = "SELECT pg_catalog.format_type(type::oid, -1) AS name FROM unnest($1::int8[]) AS type"


class Reaches:
    """Searches with the same filter and the same view of the rows share one answer."""

    def __init__(self, table: Table, reader: Reader, call: Callable[[Question], Call]) -> None:
        self._table, self._reader, self._call = table, reader, call
        self._filters: dict[object, _Filter] = {}
        table.selects = self.selects

    def keep_nearly_all(self) -> bool:
        """As does a join to a table of collections, when there is only one."""
        return all(one.size >= _NEARLY_ALL * self._table.cost().rows for one in self._filters.values())

    def selects(self, questions: Sequence[Question]) -> list[tuple[str, Mapping[str, str]]]:
        """Each distinct filter of these questions, with its settings."""
        filters = dict.fromkeys(reach.eligible for reach in map(self, questions))
        return [one.as_sent for one in filters if isinstance(one, _Filter)]

    def __call__(self, question: Question) -> Reach:
        reading = self._reader.read(call := self._call(question))
        if (split := reading.split) is None or (numbers := self._reader.numbers(call, reading))["holds"] is False:
            raise Refusal(
                "statement-not-understood",
                f"With the values of {question.name}, the statement is no search for the nearest rows.",
                "Write its truth as a `truth_statement=`.",
            )
        settings = of_rows(reading.settings(call).items())

        def shared(sql: str | None) -> _Filter | None:
            if sql is None:
                return None
            values = {slot: call.literal(slot) for slot in slots_of(sql)}
            new = _Filter(self._table, sql, values, settings, split.named_by)
            return self._filters.setdefault((sql, *values.values(), *settings.items()), new)

        return Reach(
            shared(split.eligible), numbers["skipped"], numbers["within"], shared(split.afterwards), numbers["k"]
        )


class _Filter:
    def __init__(
        self, table: Table, sql: str, values: Mapping[int, str], settings: Mapping[str, str], named_by: tuple[str, ...]
    ) -> None:
        self._table, self._sql, self._values, self._named_by = table, sql, values, named_by
        self._settings = {**settings, **_QUICKLY}
        self.size = 0  # once it is listed

    @property
    def _select(self) -> str:
        return fill(self._sql, self._values.__getitem__)

    @property
    def as_sent(self) -> tuple[str, Mapping[str, str]]:
        return self._select, self._settings

    def estimate(self) -> float:
        if self._named_by != PLACE:  # only a whole list can be had through a view
            return 0
        with self._table.transaction.scoped(self._settings):
            return float(self._table.transaction.explain(self._select)["Plan Rows"])

    def rows(self, among: Ids | None = None) -> Ids:
        table = self._table
        if self._named_by == PLACE:
            condition = "ctid IS NOT NULL" if among is None else table.ids.condition(among.tolist())
            rows = f"({self._select}) AS e(tableoid, ctid) WHERE {condition}"
            return self._table.ids.from_all_packed(self._run(f"SELECT {PACKED} FROM {rows} GROUP BY 1"))
        # By key, as the application's role may see the view and not the table.
        key = [table.catalog.column(name, "key") for name in self._named_by]
        names = [f"k{at}" for at in range(len(key))]
        lists = ", ".join(f"pg_catalog.array_agg({name})::text" for name in names)
        (keys,) = self._run(f"SELECT {lists} FROM ({self._select}) AS e({', '.join(names)})")
        arrays = ", ".join(f"${at}::text::{column.type}[]" for at, column in enumerate(key, 1))
        rows = f"{table.sql} WHERE ({', '.join(column.sql for column in key)}) IN (SELECT * FROM unnest({arrays}))"
        return self._table.ids.from_all_packed(
            cells(table.transaction.raw(f"SELECT {PACKED} FROM {rows} GROUP BY 1", *map(decoded, keys)))
        )

    def rows_of_each(self, filters: Sequence["_Filter"]) -> Iterator[tuple["_Filter", Ids]]:
        alike = defaultdict(list)
        for one in filters:
            alike[one._sql, *one._settings.items(), *map(_kind_of, one._values.values())].append(one)
        for every in alike.values():
            for some in (every[start : start + _FILTERS_A_PASS] for start in range(0, len(every), _FILTERS_A_PASS)):
                together = None
                if len(some) > 1 and some[0]._named_by == PLACE:
                    with suppress(psycopg.DataError, psycopg.ProgrammingError):
                        together = some[0]._in_one_pass(some)
                for one, rows in zip(some, together or (one.rows() for one in some), strict=True):
                    one.size = len(rows)
                    yield one, rows

    def _in_one_pass(self, filters: Sequence["_Filter"]) -> list[Ids] | None:
        """Join the table to the values that differ. Each takes the type that the server would give it in its place."""
        transaction = self._table.transaction
        slots = [slot for slot, value in self._values.items() if any(one._values[slot] != value for one in filters)]
        untyped = [slot for slot in slots if _kind_of(self._values[slot]) == "text"]
        with transaction.scoped(self._settings):
            asking = fill(
                self._sql, lambda slot: f"${untyped.index(slot) + 1}" if slot in untyped else self._values[slot]
            )
            types = [record["name"] for record in transaction.records(_TYPES, transaction.parameter_types(asking))]
        if len(types) != len(untyped):
            return None
        casts = {slot: f"::{name}" for slot, name in zip(untyped, types, strict=True)}
        lines = (
            ", ".join([str(at), *(one._values[s] + casts.get(s, "") for s in slots)]) for at, one in enumerate(filters)
        )
        select = fill(self._sql, lambda s: f"asktwice.column{slots.index(s) + 2}" if s in slots else self._values[s])
        found = self._run(
            f"SELECT asktwice.column1, {PACKED} FROM (VALUES ({'), ('.join(lines)})) AS asktwice, "
            f"LATERAL ({select}) AS e(tableoid, ctid) WHERE ctid IS NOT NULL GROUP BY 1, 2"
        )
        return [
            self._table.ids.from_all_packed([row[1:] for row in found if int.from_bytes(row[0]) == at])
            for at in range(len(filters))
        ]

    def _run(self, statement: str) -> list[tuple[bytes, ...]]:
        transaction, catalog = self._table.transaction, self._table.catalog
        with transaction.scoped(self._settings):
            if catalog.index.metric is None and ordering_indexes(transaction.explain(statement), catalog):
                transaction.set(AWAY_FROM_INDEXES)  # GiST can serve a filter too, which pgvector's indexes cannot
                refuse_indexed_truth(ordering_indexes(transaction.explain(statement), catalog))
            return cells(transaction.raw(statement))


def _kind_of(literal: str) -> str:
    """Literals of one kind can share a column of VALUES and keep their type. Text has none until it is used."""
    if literal.endswith("')") and literal.startswith(("('", "(E'")):
        return "text"
    digits = literal.strip("(-)")
    if "." in digits and digits.replace(".", "", 1).isdigit():
        return "numeric"
    return "int" if digits.isdigit() and int(digits) < 2**31 else literal
