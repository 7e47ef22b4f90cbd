"""The indexes that could serve the searches' filters, found in their plans, where views and policies are spelt out."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from asktwice.stores.postgres.advice.copying import Connection
from asktwice.stores.postgres.catalog.plans import nodes, table_scans
from asktwice.stores.postgres.connection.transaction import Plan
from asktwice.stores.postgres.statements import grammar
from asktwice.stores.postgres.statements.distances import has_distance
from asktwice.stores.postgres.statements.grammar import Node, Unparsed
from asktwice.stores.postgres.statements.levels import conjuncts
from asktwice.stores.postgres.statements.search import StatementSearch
from asktwice.stores.protocol import Question

Asking = Sequence[tuple[StatementSearch, Sequence[Question]]]

_MOST_QUESTIONS = 500  # of each scope
_MOST_PARTIAL, _LEAST_SHARE = 32, 0.02  # a filter that keeps less of the table is served well by its own index
_BY_ANY_INDEX = {"enable_seqscan": "off", "jit": "off"}
_SUBPLAN = re.compile(r"\((?:hashed )?(?:Init|Sub)Plan \d+\)(?:\.col\d+)?")
_METHODS = dict.fromkeys(("=", "<", "<=", ">", ">="), "btree") | dict.fromkeys(
    ("@>", "&&", "?", "?|", "?&", "@?", "@@"), "gin"
)
_OF_A_SCAN, _OF_A_JOIN = ("Filter", "Index Cond", "Recheck Cond"), ("Hash Cond", "Merge Cond", "Join Filter")


@dataclass(frozen=True)
class Filtering:
    keys: Sequence[str]  # of indexes that the table lacks, each as it follows USING
    predicates: Counter[str]  # whole filters that hold only constants, by how many searches have each
    searches: int
    unfiltered: int

    def worth_their_own(self, connection: Connection, table: str) -> list[str]:
        """The filters that deserve a partial index: sent again and again, and keeping many rows but not all."""
        often = {text: count for text, count in self.predicates.most_common(4 * _MOST_PARTIAL) if count > 1}
        if 2 * sum(often.values()) < self.searches:
            return []
        shares = ", ".join(f"avg(({text} IS TRUE)::int)" for text in (f"({text})" for text in often))
        (kept,) = connection.execute(f"SELECT {shares} FROM {table}".encode())
        return [text for text, share in zip(often, kept, strict=True) if _LEAST_SHARE <= share < 1][:_MOST_PARTIAL]


def _plans(subject: StatementSearch, questions: Sequence[Question]) -> Iterator[tuple[Plan, int]]:
    """One for each filter, with any index that can serve it; and how many of the questions have that filter."""
    calls, counts = {}, Counter[object]()
    for call in map(subject.call, questions[:_MOST_QUESTIONS]):
        split = subject.reader.read(call).split
        kind = call.template, call.settings, *map(call.value, split.filter_slots if split else ())
        calls[kind] = call
        counts[kind] += 1
    for kind, call in calls.items():
        reading = subject.reader.read(call)
        with subject.transaction.scoped(reading.settings(call) | _BY_ANY_INDEX):
            yield subject.transaction.explain(call.fill(reading.opened or call.template.sql)), counts[kind]


def indexes_taken(asked: Asking) -> set[str]:
    plans = [plan for subject, questions in asked for plan, _ in _plans(subject, questions)]
    return {node["Index Name"] for plan in plans for node in nodes(plan) if "Index Name" in node}


def read_filtering(asked: Asking) -> Filtering:
    keys, predicates, searches, unfiltered = dict[str, None](), Counter[str](), 0, 0
    for subject, questions in asked:
        for plan, count in list(_plans(subject, questions)):
            searches += count
            scans = table_scans(plan, subject.table.catalog)[:1]  # partitions have the same filter
            alias = scans[0]["Alias"] if scans else ""
            own = {name: _conditions(scan.get(name, "")) for scan in scans for name in _OF_A_SCAN}
            joins = [one for node in nodes(plan) for name in _OF_A_JOIN for one in _conditions(node.get(name, ""))]
            keys |= dict.fromkeys(key for one in (*own.get("Filter", ()), *joins) for key in _keys(one, alias))
            every = [one for conditions in own.values() for one in conditions]
            unfiltered += count * (not every and not any(key for one in joins for key in _keys(one, alias)))
            if constant := {_sql(one) for one in every if _reads_only(one, alias) and _is_fixed(one, subject)}:
                predicates[" AND ".join(sorted(constant))] += count
    return Filtering(list(keys), predicates, searches, unfiltered)


def _conditions(text: str) -> list[Node]:
    with suppress(Unparsed):
        return [one for one in conjuncts(grammar.expression(_SUBPLAN.sub("$1", text))) if not has_distance(one)]
    return []


def _reads_only(node: Node, alias: str) -> bool:
    tables = {tuple(grammar.names(column["fields"])[:-1]) for column in grammar.find(node, "ColumnRef")}
    return bool(tables) and tables <= {(), (alias,)} and not grammar.find(node, "ParamRef")


def _is_fixed(condition: Node, subject: StatementSearch) -> bool:
    """It does not follow the clock or a setting, as far as its functions show. Postgres refuses any other."""
    called = (function for _, function in subject.reader.definitions.called(condition))
    return not grammar.find(condition, "SQLValueFunction") and all(function.is_immutable for function in called)


def _keys(condition: Node, alias: str) -> Iterator[str]:
    match condition:
        case {"BoolExpr": {"boolop": "OR_EXPR", "args": parts}}:
            yield from (key for part in parts for one in conjuncts(part) for key in _keys(one, alias))
        case {"A_Expr": {"name": name, "lexpr": left, "rexpr": right}} if grammar.names(name)[-1] in _METHODS:
            sides = [side for side in (left, right) if _reads_only(side, alias)]
            yield from [f"{_METHODS[grammar.names(name)[-1]]} ({_sql(sides[0])})"] if len(sides) == 1 else []
        case {"ColumnRef": _} if _reads_only(condition, alias):
            yield f"btree ({_sql(condition)})"


def _sql(node: Node) -> str:
    """As an index takes it: with no table's name, and in parentheses unless it is a column."""

    def bare(part: Node) -> Node | None:
        return {"ColumnRef": {"fields": part["ColumnRef"]["fields"][-1:]}} if "ColumnRef" in part else None

    match node:  # a plan shows varchar as cast to text
        case {"TypeCast": {"arg": {"ColumnRef": _} as column, "typeName": {"names": [{"String": {"sval": "text"}}]}}}:
            node = column
    text = grammar.deparse(grammar.select_of([grammar.rewrite(node, bare)])).removeprefix("SELECT ")
    return text if "ColumnRef" in node else f"({text})"
