"""The searches of one scope as SQL: as they are sent today, and as they must be written for another form."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from asktwice.stores.advising import Rewrite
from asktwice.stores.postgres.advice.forms import Form, Rewriter, form_in, operator
from asktwice.stores.postgres.advice.today import Today
from asktwice.stores.postgres.catalog.indexes import quote_name
from asktwice.stores.postgres.connection.sqltext import self_contained
from asktwice.stores.postgres.connection.transaction import Transaction
from asktwice.stores.postgres.corpus.grouping import Grouping
from asktwice.stores.postgres.statements import grammar
from asktwice.stores.postgres.statements.binding import Written
from asktwice.stores.postgres.statements.search import StatementSearch
from asktwice.stores.postgres.statements.template import Call, Template, call_of, fill
from asktwice.stores.protocol import Question, Scope

_RESERVED_PARAMETERS = ("query", "k")
_LONGEST_SHOWN = 60  # a longer literal may be a vector, or what a user typed


def plain_search(transaction: Transaction, today: Today, scope: Scope) -> Scope:
    """With the statement that `where` and `per` stand for. One partial index stands for its own rows."""
    catalog, conditions = today.column, list[str]()
    if len(today.replaced) == 1 and not scope.per and (predicate := today.replaced[0].catalog.definition.predicate):
        conditions.append(predicate)
    conditions += [f"({self_contained(scope.where, 'where')})"] if scope.where else []
    rows = " AND ".join(conditions) or None
    for at, key in enumerate(Grouping(transaction, catalog, scope.per).keys if scope.per else (), 2):
        is_a_name = re.fullmatch(r"[^\W\d]\w*", key.name) and key.name not in _RESERVED_PARAMETERS
        conditions.append(f"{key.sql} = {f':{key.name}' if is_a_name else f'${at}'}")
    column, keys = catalog.index, ", ".join(map(quote_name, catalog.keys[0])) if catalog.keys else "*"
    where = f" WHERE {' AND '.join(conditions)}" * bool(conditions)
    distance = f"{quote_name(str(column.column_name))} {operator(column.operator, today.server.prefix)} :query"
    statement = f"SELECT {keys} FROM {column.table_name}{where} ORDER BY {distance} LIMIT :k"
    return replace(scope, where=rows, statement=statement, metric=None)


class Asked:
    def __init__(self, subject: StatementSearch, plain: Form, prefix: str) -> None:
        self.subject, self.call, self._plain, self._prefix = subject, subject.call, plain, prefix

    def written_for(self, question: Question) -> Form | None:
        """None if no index can serve it as it stands, and a rewrite can mend that."""
        reading = self.subject.reader.read(call := self.call(question))
        if (split := reading.split) is None or split.is_dressed or split.is_lossy:
            text = self.subject.reader.definitions.all_text(call.fill(call.template.sql))
            return form_in(text, self._plain) if split else self._plain
        return None if split.flaw and self.rewritten(call, self._plain, 0) else self._plain

    def rewritten(self, call: Call, form: Form, shortlist: int) -> str | None:
        """A function's body, and a statement that has a shortlist of its own, are left as they are."""
        reader = self.subject.reader
        reading = reader.read(call)
        if reading.split is None or reading.calls_a_function or reading.split.is_lossy:
            return None
        rewriter = Rewriter(call.template.tree, reading.split, reader.definitions, self._plain, self._prefix)
        return rewriter.rewritten(form, shortlist)

    def calling(self, form: Form, shortlist: int) -> Callable[[Question], Call]:
        texts: dict[Template, str | None] = {}

        def call(question: Question) -> Call:
            sent = self.call(question)
            if sent.template not in texts:
                texts[sent.template] = self.rewritten(sent, form, shortlist)
            return replace(call_of(*sent.to_send(texts[sent.template])), settings=sent.settings)

        return call

    def shown(self, questions: Sequence[Question], form: Form, shortlist: int) -> Rewrite:
        """Both as `statement` takes them."""
        scope = self.subject.table.scope
        if scope.shape:
            calls = list(map(self.call, questions))
            call, name = calls[0], self._naming(calls)
        else:
            written = Written(str(scope.statement), "statement", self.subject.transaction)
            call, names = call_of(written.numbered), [f"${n}" if n.isdigit() else f":{n}" for n in written.names]
            name = [*names, *call.literals].__getitem__
        before, after = call.template.sql, self.rewritten(call, form, shortlist) or call.template.sql
        after = after.replace("::pg_catalog.bit(", "::bit(")
        return Rewrite(*(fill(sql, lambda slot: name(slot - 1)) for sql in (before, after)))

    def _naming(self, calls: Sequence[Call]) -> Callable[[int], str]:
        """Of a log's values, only a number or a filter's value that every search shares is written out."""
        first, numbers = calls[0], dict[int, int]()
        alike = [call for call in calls if call.template is first.template]
        split = self.subject.reader.read(first).split
        assert split is not None

        def name(at: int) -> str:
            values = {call.value(at + 1) for call in alike}
            if at + 1 == split.query_slot or _are_alike(alike, at + 1, split.query_slot):
                return ":query"
            if at + 1 in split.limit_slots:
                return ":k"
            if at >= len(first.parameters) and len(values) == 1:
                literal = first.literals[at - len(first.parameters)]
                if grammar.tokens(literal)[-1][0] == "number" or (
                    at + 1 in split.filter_slots and len(literal) <= _LONGEST_SHOWN
                ):
                    return literal
            return f"${numbers.setdefault(at, len(numbers) + 1)}"

        return name


def _are_alike(calls: Sequence[Call], slot: int, other: int | None) -> bool:
    return other is not None and all(call.value(slot) == call.value(other) for call in calls)
