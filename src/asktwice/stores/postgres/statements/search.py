"""Ask through the application's own SELECT, exactly as written."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from asktwice.model.verdict import Finding
from asktwice.stores.experiments import Experiment, Knob
from asktwice.stores.postgres.catalog.indexes import Ordering
from asktwice.stores.postgres.catalog.plans import CUSTOM, MODE, is_opaque, path_of, unknown_nodes
from asktwice.stores.postgres.connection.transaction import Outcome, Plan
from asktwice.stores.postgres.corpus.table import Table
from asktwice.stores.postgres.statements.identity import Identity
from asktwice.stores.postgres.statements.reach import Reaches
from asktwice.stores.postgres.statements.reading import Reader, Reading
from asktwice.stores.postgres.statements.template import Call
from asktwice.stores.postgres.statements.watching import Watcher
from asktwice.stores.postgres.subject.passed_by import Ordered, why_passed_by
from asktwice.stores.postgres.subject.subject import PostgresSubject
from asktwice.stores.protocol import Answer, Context, Path, Question, Setting

PLAN_EACH = (
    "A plan for each search's own values may find more, or less. "
    f"Measure with {MODE}={CUSTOM} in `set=` before you set that for the application's role."
)
_TO_SEE_A_SWITCH = 30
_LIMIT = re.compile(r"\bLIMIT [(E']*(\d+)")


class StatementSearch(PostgresSubject):
    any_index_is = ""  # one name for whichever vector indexes answer, where several stand together

    def __init__(self, table: Table, reader: Reader, call: Callable[[Question], Call], identity: Identity) -> None:
        super().__init__(table)
        self.reader, self.call, self.identity = reader, call, identity
        self.watcher = Watcher(table.transaction, table.catalog.orderings)
        self.used: Counter[Ordering] = Counter()
        self.reading = Reading()  # of the last search
        self.doubts: list[Finding] = []
        self._plans: dict[object, tuple[Path, str]] = {}

    def search(self, questions: Sequence[Question], timed: bool = False) -> list[Answer]:
        is_first, answers = not self.has_searched, super().search(questions, timed)
        if is_first and not questions[0].settings and self.settings.current(MODE) == "auto":
            self._see_if_a_function_switched(list(zip(questions, answers, strict=True)))
        return answers

    def _see_if_a_function_switched(self, answered: Sequence[tuple[Question, Answer]]) -> None:
        def may_have(call: Call) -> bool:
            reading = self.reader.read(call)
            return reading.calls_a_function and MODE not in reading.settings(call)

        late = [(question, answer) for question, answer in answered if may_have(self.call(question))][
            -_TO_SEE_A_SWITCH:
        ]
        again = super().search([replace(question, settings={MODE: CUSTOM}) for question, _ in late]) if late else []
        if any(answer.path is not planned.path for (_, answer), planned in zip(late, again, strict=True)):
            message = (
                "After a few calls the function kept a generic plan, which takes another path. "
                "Whether each of the application's sessions does so depends on its own first searches."
            )
            self.doubts.append(Finding("generic-plan", message, PLAN_EACH))

    def answer(self, questions: Sequence[Question], depth: int, timed: bool) -> list[Answer]:
        alike: dict[object, list[tuple[Question, Call]]] = defaultdict(list)
        for question in questions:
            call = self.call(question)
            alike[call.settings, id(self.reader.read(call))].append((question, call))
        answers: dict[Question, Answer] = {}
        for members in alike.values():
            asking, calls = zip(*members, strict=True)
            answers.update(zip(asking, self._answer_alike(calls, questions[0], timed), strict=True))
        return [answers[question] for question in questions]

    def _answer_alike(self, calls: Sequence[Call], question: Question, timed: bool) -> list[Answer]:
        reading = self.reading = self.reader.read(calls[0])
        returns = reading.split.returns if reading.split and self.identity.goes_by_the_split else None
        sql, settings = reading.asked if returns or not reading.split else None, dict(calls[0].settings)
        if reading.opened and question.settings.keys() & reading.own:  # from outside, a function's own SET wins
            sql, settings = reading.opened, reading.settings(calls[0])
        with self.transaction.scoped({name: v for name, v in settings.items() if name not in question.settings}):
            watched = self.watcher.run([call.to_send(sql) for call in calls], timed)
            paths = [self._path(call, sql, *seen) for call, seen in zip(calls, watched, strict=True)]
        answered = [outcome.result for outcome, _ in watched if outcome.result is not None]
        with self.table.seen_as(reading.settings(calls[0])):
            found = self.identity.rows_of(answered, "statement", returns)
        # A join after the LIMIT repeats a row without taking another's place.
        rows = (list(dict.fromkeys(ids)) if reading.split and reading.split.afterwards else ids for ids in found)
        return [
            Answer([] if outcome.result is None else next(rows), *path, outcome.error, outcome.seconds)
            for (outcome, _), path in zip(watched, paths, strict=True)
        ]

    def _path(self, call: Call, sql: str | None, outcome: Outcome, used: Sequence[Ordering]) -> tuple[Path, str]:
        if used:
            self.used.update(() if self.experimenting else used)
            return (Path.INDEX, self.any_index_is) if self.any_index_is else self.path_through(used)
        if outcome.result is None:
            return Path.UNKNOWN, "failed"
        if self.why_scanned is None and not self.used:
            self.why_scanned = self._explain_the_scan(call)
        split = self.reading.split  # the planner weighs a filter's values, but never the vector's
        if (kind := (call.template, *map(call.value, split.filter_slots if split else ()))) not in self._plans:
            self._plans[kind] = self._uncounted_path(self.transaction.explain(*call.to_send(sql)))
        return self._plans[kind]

    def _uncounted_path(self, plan: Plan) -> tuple[Path, str]:
        """Of a search that moved no index's count of scans, which a node of an extension's need not do."""
        path, through = path_of(plan, self.catalog)
        if unknown_nodes(plan, self.catalog):
            return path, through
        if is_opaque(plan, self.catalog):
            if not self.watcher.counts_scans:
                return Path.UNKNOWN, "a function, with track_counts off"
            if self.catalog.index.access_method == "scann":
                return Path.UNKNOWN, "a function, which may hide a Custom Scan"
        elif path is Path.EXACT or not self.watcher.counts_scans:
            return path, through
        return Path.EXACT, "no vector index"

    def path_through(self, used: Sequence[Ordering]) -> tuple[Path, str]:
        if {index.oid for index in used} & {part.oid for part in self.catalog.index_parts}:
            return Path.INDEX, self.catalog.index.name
        return Path.OTHER_INDEX, ", ".join(index.name for index in used)

    def is_as_good_as_bare(self) -> bool:
        split, reach, scope = self.reading.split, self.table.reach, self.table.scope
        is_plain = split and not split.is_lossy and scope.where is None and scope.per is None
        return bool(is_plain and isinstance(reach, Reaches) and reach.keep_nearly_all())

    def longest_shortlist(self, question: Question) -> int:
        reading = self.reader.read(call := self.call(question))
        return max(map(int, _LIMIT.findall(call.fill(reading.opened or call.template.sql))), default=0)

    def in_force(self) -> tuple[Setting, ...]:
        own = {
            name: Setting(name, setting.value, f"function {setting.function}")
            for name, setting in self.reading.own.items()
            if name.startswith((f"{self.catalog.index.access_method}.", "enable_"))
        }
        return (*own.values(), *(setting for setting in super().in_force() if setting.name not in own))

    def statements_that_set(self, name: str, literal: str) -> list[str]:
        if (own := self.reading.own.get(name)) is None:
            return super().statements_that_set(name, literal)
        if own.in_body:
            return [f"SET LOCAL {name} = {literal};  -- in the body of {own.function}, which sets it now"]
        return [f"ALTER FUNCTION {own.function} SET {name} = {literal};"]

    def knob(self, name: str | None = None) -> Knob | None:
        """One that a function sets cannot be turned unless the function can be opened."""
        knob = super().knob(name)
        return None if knob and knob.name in self.reading.own and not self.reading.opened else knob

    def diagnose(self, experiment: Experiment) -> list[Finding]:
        if self.knob() or (knob := super().knob()) is None:
            return super().diagnose(experiment)
        message = (
            f"{self.reading.own[knob.name].function} sets {knob.name} = {knob.current} itself, and its body is not "
            "one plain query, so no other value can be tried from outside."
        )
        higher = self.how_to_apply({knob.name: str(min(4 * knob.current, knob.most))})
        return [Finding("not-diagnosed", message, f"Try a higher one, and measure again:\n{higher}")]

    def _explain_the_scan(self, call: Call) -> list[Finding]:
        reading, ordered = self.reading, Ordered(flaw=self.reading.why_whole)
        if (split := reading.split) and (split.is_dressed or not split.is_lossy):  # else a shortlist is what counts
            ordered = Ordered(split.column, None if split.is_lossy else split.operator, split.flaw, split.is_dressed)
        with self.transaction.scoped({name: own.value for name, own in reading.own.items()}):
            return list(why_passed_by(self.transaction, self.catalog, *call.to_send(reading.opened), ordered))

    def context(self) -> Context:
        context, why = super().context(), () if self.used else self.why_scanned or ()
        return replace(context, doubts=tuple(self.doubts[:1]), findings=(*why, *context.findings))
