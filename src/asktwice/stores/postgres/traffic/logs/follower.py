"""Follows each of a log's sessions, and tallies its searches.

A search is counted at its `statement` or `execute` entry, never at `parse` or `bind`. Sampling by statement draws
for each of the three apart, so that gives every search the same chance whichever protocol sent it.
"""

import re
from collections import OrderedDict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from asktwice.model.sent import OUR_MARK, Sent
from asktwice.stores.postgres.statements.grammar import Node
from asktwice.stores.postgres.traffic.logs.doubts import Evidence, steers_a_search
from asktwice.stores.postgres.traffic.logs.parameters import (
    Cuts,
    prepared_query,
    read_parameters,
    takes_parameters,
    with_arguments,
)
from asktwice.stores.postgres.traffic.logs.records import Record
from asktwice.stores.postgres.traffic.logs.session import Session
from asktwice.stores.postgres.traffic.logs.steps import UNKNOWN, Control, Execute, Set, steps_of
from asktwice.stores.postgres.traffic.logs.tally import Drawn, Tally

_LOGGED = re.compile(r"(?:duration: ([0-9.]++) ms  )?+(statement|execute fetch from|execute|bind|parse)(?:| (.*?)): ")
_AUTHORIZED = re.compile(r"connection authorized: user=(.*?) database=(.*?)(?: application_name=| SSL | GSS |$)")
_MOST_SESSIONS = 20_000
_MOST_PREPARED = 100  # in each session


@dataclass(slots=True)
class _Backend:
    id: str
    user: str
    database: str
    session: Session = field(default_factory=Session)
    # log_statement writes a query before it runs, so what it did stays open until the session's next entry.
    running: str = ""
    unsettled: tuple[Drawn, ...] = ()
    runs: dict[int, int] = field(default_factory=dict)
    searches: int = 0
    first_search: str = ""
    bound: bool | None = None  # whether its last entry was a bind, if it has had one
    block_known: bool = False  # whether its entries so far say if it is in a transaction block


class Follower:
    def __init__(self, database: str, is_search: Callable[[str], bool], cuts: Cuts, tally: Tally) -> None:
        self._database, self._is_search, self._cuts, self._tally = database, is_search, cuts, tally
        self._backends: OrderedDict[str, _Backend] = OrderedDict()
        self.evidence = Evidence()

    def follow(self, records: Iterable[Record]) -> None:
        for record in records:
            # An entry that names a statement is about that one, as RAISE LOG's is.
            if record.level == "LOG" and not record.statement and (logged := _LOGGED.match(record.message)):
                self._query(record, logged)
            else:
                self._event(record)
        self._forget(list(self._backends))

    def _backend(self, record: Record) -> _Backend:
        backend = self._backends.get(record.process)
        if backend and (
            (record.session and record.session != backend.id and backend.id)
            or (record.user and record.user != backend.user)
            or (record.database and record.database != backend.database)
        ):
            self._forget([record.process])
        elif backend:
            self._backends.move_to_end(record.process)
            return backend
        if len(self._backends) >= _MOST_SESSIONS:
            idlest = sorted(self._backends, key=lambda process: bool(self._backends[process].session.current))
            self._forget(idlest[: _MOST_SESSIONS // 2])
        backend = self._backends[record.process] = _Backend(record.session, record.user, record.database)
        return backend

    def _forget(self, processes: Iterable[str]) -> None:
        for process in processes:
            if backend := self._backends.pop(process, None):
                self._settle(backend)

    def _settle(self, backend: _Backend) -> None:
        for drawn in backend.unsettled:
            self._tally.add(drawn)
        backend.running, backend.unsettled = "", ()

    def _event(self, record: Record) -> None:
        message = record.message
        if record.level in ("ERROR", "FATAL", "WARNING"):
            backend = self._backend(record)
            backend.block_known = False  # a stray BEGIN or COMMIT draws a warning
            if record.level == "ERROR" or (record.level == "FATAL" and record.statement):
                self._error(record, backend)
            if record.level == "FATAL" and record.process:
                self._forget([record.process])
        elif not record.process:
            return
        elif message.startswith(("connection received: ", "disconnection: ")):
            self._forget([record.process])
        elif authorized := _AUTHORIZED.match(message):
            self._forget([record.process])
            backend = self._backend(record)
            backend.user, backend.database = record.user or authorized[1], record.database or authorized[2]
        elif message.startswith("duration: ") and message.endswith(" ms") and record.process in self._backends:
            self._settle(self._backends[record.process])

    def _error(self, record: Record, backend: _Backend) -> None:
        query = record.statement or backend.running
        at_bind = " parameter $" in record.context
        if backend.running and query == backend.running and not at_bind:
            backend.unsettled = tuple(drawn._replace(left_out="failed") for drawn in backend.unsettled)
        elif backend.database in ("", self._database) and OUR_MARK not in query:
            backend.session.next_query()
            for step in steps_of(query):
                if isinstance(step, str) and self._is_search(step):
                    self._search(record, backend, step, left_out="failed")
        self._settle(backend)
        backend.session.fail()
        if steps_of(query) == (Control("COMMIT"),):
            backend.session.control(Control("ROLLBACK"))

    def _query(self, record: Record, logged: re.Match[str]) -> None:
        backend = self._backend(record)
        if backend.running:
            self._settle(backend)
        if backend.database and backend.database != self._database:
            self._tally.pass_over(backend.database)
            return
        duration, kind, name = logged.groups()
        query = record.message[logged.end() :]
        if OUR_MARK in query:
            return
        evidence = self.evidence
        evidence.cut += record.is_cut
        if duration:
            milliseconds = float(duration)
            if milliseconds < evidence.fast:
                evidence.timed(milliseconds)
            if kind == "execute" and record.process and "/" not in name:  # a cursor is bound long before
                evidence.executed(backend.bound, milliseconds)
        backend.bound = kind == "bind"
        if kind != "statement" and kind != "execute":
            if kind == "parse":
                backend.runs.pop(hash((name, query)), None)
            return
        self._tally.statements += 1
        session = backend.session
        session.next_query()
        for step in steps_of(query):
            if isinstance(step, str):
                if self._is_search(step):
                    evidence.timed_searches += bool(duration)
                    self._search(record, backend, step, name, self._fault(step, record.detail) if name else "")
            elif isinstance(step, Control):
                if step.kind in ("BEGIN", "COMMIT", "ROLLBACK") and duration and record.process:
                    if backend.block_known and step.kind != "ROLLBACK":
                        evidence.marked_block(in_turn=session.in_block == (step.kind == "COMMIT"))
                    backend.block_known = True
                session.control(step)
            elif isinstance(step, Set):
                self._set(record, session, step)
            elif prepared := prepared_query(record.detail.partition(": ")[2], step.name):
                self._execute(record, backend, step, *prepared)
        if not duration:
            backend.running = query
        elif backend.unsettled:
            self._settle(backend)

    def _set(self, record: Record, session: Session, step: Set) -> None:
        self.evidence.sets += 1
        self.evidence.ownerless_sets += not record.process
        values = read_parameters(record.detail)
        if "...'" in record.detail:
            cuts = self._cuts.reasons(values)
            values = tuple(UNKNOWN if cut else value for value, cut in zip(values, cuts, strict=True))
        session.set(step, values)
        self.evidence.lasting.update(filter(steers_a_search, session.lasting()))

    def _fault(self, text: str, detail: str) -> str:
        if not detail:
            return "no-parameters" if "$" in text and takes_parameters(text) else ""
        if detail.count("'") % 2:  # the log ends, or its lines are parted, within a value of several lines
            return "cut-parameter"
        return max(self._cuts.reasons(read_parameters(detail)), default="") if "...'" in detail else ""

    def _execute(self, record: Record, backend: _Backend, step: Execute, query: str, types: list[Node]) -> None:
        if self._is_search(query):
            self.evidence.timed_searches += record.message.startswith("duration")
            self._search(record, backend, query, step.name, rewrite=lambda q: with_arguments(q, types, step.text))

    def _search(
        self, record: Record, backend: _Backend, text: str, name: str | None = None, left_out: str = "",
        rewrite: Callable[[str], str] = str,
    ) -> None:  # fmt: skip
        earlier_runs = None
        if name and not name.startswith("<unnamed>"):
            key = hash((name.partition("/")[0], text))
            earlier_runs = backend.runs.pop(key, 0)
            backend.runs[key] = earlier_runs + 1
            if len(backend.runs) > _MOST_PREPARED:
                del backend.runs[next(iter(backend.runs))]
        earlier_searches, backend.searches = backend.searches, backend.searches + 1
        backend.first_search = backend.first_search or f"{record.file}:{record.line}"
        at = record.at + ".000" if len(record.at) == len("2026-01-31 23:59:59") else record.at
        if not self._tally.admits(at, backend.database, backend.user):
            return
        session = backend.session
        self.evidence.unread.update(session.unread())

        def sent() -> Sent:
            parameters, place = read_parameters(record.detail), f"{record.file}:{record.line}"
            history = (earlier_runs, backend.first_search, earlier_searches if record.process else None)
            return Sent(rewrite(text), parameters, session.settings(), backend.user or None, *history, place, at)

        backend.unsettled += (self._tally.draw(at, left_out, sent),)
