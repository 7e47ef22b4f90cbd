"""What an index holds of a column, and how a search must be written to reach it."""

import copy
import re
from dataclasses import dataclass

from asktwice.stores.postgres.catalog.indexes import quote_name
from asktwice.stores.postgres.statements import grammar
from asktwice.stores.postgres.statements.definitions import Definitions
from asktwice.stores.postgres.statements.distances import operands, uncast
from asktwice.stores.postgres.statements.grammar import Node
from asktwice.stores.postgres.statements.levels import Level
from asktwice.stores.postgres.statements.split import Split

CAST, BITS, LEADING = "cast", "binary_quantize", "subvector"
_VALUE = "asktwice_value"


@dataclass(frozen=True)
class Form:
    type: str  # that is indexed
    dimensions: int
    through: str = ""  # nothing, for the column as it is

    @property
    def is_ranked_again(self) -> bool:
        return self.through in (BITS, LEADING)

    def __str__(self) -> str:
        if self.through == LEADING:
            return f"first {self.dimensions} dimensions"
        return {"": "", CAST: self.type, BITS: "binary"}[self.through]

    def of(self, value: str, prefix: str) -> str:
        """`prefix` is pgvector's schema, where that must be said."""
        if self.through == BITS:
            return f"{prefix}{BITS}({value})::bit({self.dimensions})"
        value = f"{prefix}{LEADING}({value}, 1, {self.dimensions})" if self.through == LEADING else value
        return f"{value}::{prefix}{self.type}({self.dimensions})" if self.through else value


def form_in(sql: str, plain: Form) -> Form:
    """Of an index's expression, or of a statement that is known to reduce or cast the column."""
    kind = "halfvec" if "halfvec" in sql else plain.type
    if BITS in sql:
        return Form("bit", plain.dimensions, BITS)
    if leading := re.search(rf"{LEADING}\([^,]+, \(?1\)?, \(?(\d+)", sql):
        return Form(kind, int(leading[1]), LEADING)
    return Form(kind, plain.dimensions, CAST) if re.search(rf"{kind}\(\d", sql) else plain


def operator(sign: str, prefix: str) -> str:
    return f"OPERATOR({prefix}{sign})" if prefix else sign


@dataclass(frozen=True)
class Rewriter:
    """Of the one SELECT, in a statement, that orders by the column's distance and has a LIMIT."""

    tree: Node
    split: Split
    definitions: Definitions
    plain: Form
    prefix: str

    def _ordering(self, tree: Node) -> tuple[Level, Node, Node] | None:
        """Its level, the column and the query."""
        found = []
        for select in grammar.find(tree, "SelectStmt"):
            if select.keys() >= {"sortClause", "limitCount"} and not grammar.find(select, "over"):
                level = Level(select, self.definitions)
                key = level.spelt_out(select["sortClause"][0]["SortBy"]["node"])
                for _, *sides in filter(None, map(operands, grammar.walk(key))):
                    found += [(level, uncast(a), b) for a, b in (sides, sides[::-1]) if self._is_the_column(a)]
        return found[0] if len(found) == 1 else None

    def _is_the_column(self, node: Node) -> bool:
        return grammar.names(uncast(node).get("ColumnRef", {}).get("fields", ()))[-1:] == [self.split.column]

    def rewritten(self, form: Form, shortlist: int) -> str | None:
        """With the template's slots; None if it cannot be done."""
        if (found := self._ordering(tree := copy.deepcopy(self.tree))) is None:
            return None
        level, column, query = found
        select, sign = level.select, "<~>" if form.through == BITS else self.split.operator
        if form.is_ranked_again and not self._is_typed(query):
            query = self._around(f"{_VALUE}::{self.prefix}{self.plain.type}", query)
        key = grammar.expression(f"a {operator(sign, self.prefix)} b")
        key["A_Expr"]["lexpr"], key["A_Expr"]["rexpr"] = (
            self._around(form.of(_VALUE, self.prefix), side) for side in (column, query)
        )
        nearest = _select(f"SELECT * ORDER BY 1 LIMIT {shortlist}")
        nearest["sortClause"][0]["SortBy"]["node"] = key
        if not form.is_ranked_again:
            select["sortClause"] = nearest["sortClause"]
        elif not self._shortlist(level, nearest):
            return None
        return grammar.deparse(tree)

    def _is_typed(self, query: Node) -> bool:
        return "TypeCast" in query and grammar.names(query["TypeCast"]["typeName"]["names"])[-1] == self.plain.type

    @staticmethod
    def _around(sql: str, value: Node) -> Node:
        def replacement(node: Node) -> Node | None:
            return value if grammar.names(node.get("ColumnRef", {}).get("fields", ())) == [_VALUE] else None

        return dict(grammar.rewrite(grammar.expression(sql), replacement))

    def _shortlist(self, level: Level, nearest: Node) -> bool:
        """Its FROM and WHERE go inside: in the table's place where that is all, and else to pick rows by key."""
        select, keys = level.select, self.split.table.keys
        nearest |= {name: copy.deepcopy(select[name]) for name in ("fromClause", "whereClause") if name in select}
        own = [source for source in level.sources if source.relation == self.split.table]
        if len(level.sources) == 1:
            (outer,) = _select(f"SELECT FROM (SELECT) AS {quote_name(level.sources[0].alias)}")["fromClause"]
            outer["RangeSubselect"]["subquery"] = {"SelectStmt": nearest}
            select["fromClause"] = [outer]
            select.pop("whereClause", None)
            return True
        if len(own) != 1 or not keys:
            return False
        key = ", ".join(f"{quote_name(own[0].alias)}.{quote_name(name)}" for name in keys[0])
        among = grammar.expression(f"({key}) IN (SELECT {key})")
        chosen = among["SubLink"]["subselect"]
        chosen["SelectStmt"] = nearest | {"targetList": chosen["SelectStmt"]["targetList"]}
        both = {"BoolExpr": {"boolop": "AND_EXPR", "args": [select.get("whereClause"), among]}}
        select["whereClause"] = both if "whereClause" in select else among
        return True


def _select(sql: str) -> Node:
    return dict(grammar.parse(sql)[0]["SelectStmt"])
