"""A session on a Collection. Most such engines have no snapshot, so it watches for change instead."""

import time
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from asktwice.filters import Unsupported
from asktwice.model.errors import InputError, Refusal
from asktwice.model.vectors import Block, Ids
from asktwice.model.verdict import Finding
from asktwice.stores.address import cause_of
from asktwice.stores.collection.keys import KeyBook
from asktwice.stores.collection.protocol import Collection, Key
from asktwice.stores.collection.rows import Rows
from asktwice.stores.experiments import Knob, Lab
from asktwice.stores.fingerprints import fingerprint, least_holders
from asktwice.stores.given import as_queries, conform
from asktwice.stores.protocol import (
    Answer,
    Census,
    Context,
    Cost,
    Path,
    Query,
    Row,
    Scope,
    Session,
    Setting,
    Settings,
    Value,
)

if TYPE_CHECKING:
    from asktwice.files import QueryTable

_ROWS_WATCHED = 500
# A change to more than this share of the rows could move the figure by as much.
_MOST_CHANGE = 0.005
_LONGER_SHORTLIST = 8
_FARTHEST = 1024  # times its value, for a knob of which we know no more than the name


@contextmanager
def engine_errors() -> Iterator[None]:
    """Each engine's client raises what it likes."""
    try:
        yield
    except (InputError, Refusal):
        raise
    except Unsupported as error:
        raise InputError(f"This store cannot say that filter: {error}. Write it another way.") from None
    except Exception as error:
        message = f"The store failed before the measurement was whole: {cause_of(error)}."
        raise Refusal("store-error", message, "Look at its log, then run again.") from error


class CollectionSession(Session):
    def __init__(self, collection: Collection, scope: Scope, book: KeyBook) -> None:
        if not (collection.has_payloads or scope.is_bare):
            raise InputError("An index file holds no fields to filter by. Leave --where and --per out.")
        if scope.metric and scope.metric.on_bits != collection.metric.on_bits:
            raise InputError(f"--metric: these vectors have no {scope.metric} distance. Leave it out.")
        self._collection, self._scope, self._book = collection, scope, book
        self._check(scope.settings, "--set")
        self._rows = Rows(collection, scope, book)
        self.metric, self.is_filtered = scope.metric or collection.metric, not scope.is_bare
        self._count = collection.count()
        if not self._count:
            raise Refusal("no-rows", "The collection has no row with a vector.", "Measure again once it is loaded.")
        whole = collection.use(None)
        if whole.path is Path.EXACT:
            message = f"The store would scan, so a scan would be compared with a scan: {whole.through}."
            raise Refusal("store-scanned", message, whole.remedy)
        self._use = whole
        self._watched: dict[Key, str] = {}
        if (
            not collection.has_snapshot
            and (first := next(collection.read((), True), None))
            and first.vectors is not None
        ):
            self._watched = dict(zip(first.keys[:_ROWS_WATCHED], map(fingerprint, first.vectors), strict=False))

    def _check(self, settings: Settings, option: str) -> None:
        known = [setting.name for setting in self._collection.settings]
        for name, value in settings.items():
            if name not in known:
                near = ", ".join(get_close_matches(name, known) or known) or "none"
                raise InputError(f"{option}: this index has no search setting {name}. It has: {near}.")
            if not value.replace(".", "", 1).isdigit() and value not in ("true", "false"):
                raise InputError(f"{option}: {name} cannot be {value!r}. Give a number, or true or false.")
        try:
            self._collection.check(settings)
        except ValueError as error:
            raise InputError(f"{option}: {cause_of(error)}. Give a value that the engine takes.") from None

    def cost(self) -> Cost:
        first = next((records.vectors for records in self._collection.read((), True) if records.keys), None)
        width = 0 if first is None else first[0].nbytes // (8 if first.dtype == bool else 1)
        return Cost(scan=self._count * width)

    def expected_rows(self) -> int:
        return self._count

    @cached_property
    def _example(self) -> Value:
        example = self._rows.first()
        if example is None:
            self._require_the_same_filter()
            asked = " and ".join(filter(None, (self._scope.where, self._scope.per and f"has {self._scope.per}")))
            raise Refusal("no-rows", f"No row with a vector meets: {asked}.", "Check the fields' names and types.")
        return example

    def example(self) -> Value:
        return self._example

    def draw(self, count: int, seed: int) -> list[Row]:
        rows = self._rows.draw(count, seed)
        if not self._collection.has_snapshot:
            keys = self._book.keys_of([row.id for row in rows[:_ROWS_WATCHED]])
            self._watched = {key: fingerprint(row.value) for key, row in zip(keys, rows, strict=False)} | self._watched
        return rows

    def draw_within(self, counts: Mapping[str, int], seed: int) -> list[Row]:
        return self._rows.draw(counts, seed)

    def admit(self, table: "QueryTable") -> list[Query]:
        if table.vectors is None:
            raise InputError("--queries: no column holds vectors. Give the queries' embeddings, written like [1,2,3].")
        return as_queries(conform(table.vectors, self._example), table.columns)

    def search(
        self, queries: Sequence[Query], depth: int, settings: Settings | None = None, timed: bool = False
    ) -> list[Answer]:
        self._check(settings or {}, "--knob")
        in_force, answers = {**self._scope.settings, **(settings or {})}, []
        use = self._collection.use(self._rows.filter_for(queries[0].group)) if self.is_filtered else self._use
        for query in queries:
            filter, started = self._rows.filter_for(query.group), time.perf_counter()
            try:
                keys, error = self._collection.search(query.value, depth, filter, in_force), None
            except (Unsupported, InputError):
                raise
            except Exception as failure:
                self._collection.count()  # a store that has gone away is a refusal, not a run of misses
                keys, error = [], cause_of(failure)
            seconds = time.perf_counter() - started
            answers.append(Answer(self._book.remember(keys), use.path, use.through, error, seconds))
        return answers

    def scan(self, groups: Sequence[str]) -> Iterator[Block]:
        yield from self._rows.scan(groups)
        self._require_the_same_filter()

    def _require_the_same_filter(self) -> None:
        """Otherwise a difference in what the filter means would read as poor recall."""
        if self._rows.where is None:
            return
        ours, theirs = self._rows.matching or 0, self._collection.count(self._rows.where)
        if abs(ours - theirs) > abs(self._collection.count() - self._count):
            raise Refusal(
                "filter-disagrees",
                f"The store holds that {theirs:,} rows match the filter, and the reference that {ours:,} do.",
                "They differ over missing values, lists or types. Reword it; `asktwice probe` shows where.",
            )

    def fetch(self, ids: Ids, groups: Sequence[str]) -> Iterator[Block]:
        return self._rows.fetch(ids.tolist(), groups)

    def names(self, ids: Sequence[int]) -> list[str]:
        return [f"{self._collection.key_name}={key}" for key in self._book.names(ids)]

    def rows_by_key(self, keys: Sequence[tuple[str, ...]]) -> list[Row]:
        return self._rows.get([int(text) if kind == "int" else text for kind, text in keys])

    def rows_by_fingerprint(self, marks: Set[str]) -> dict[str, Row]:
        return {mark: rows[0] for mark, rows in self.twins(marks, 1).items()}

    def twins(self, marks: Set[str], most: int) -> dict[str, list[Row]]:
        # Keys may be of mixed types, so they are ordered as text.
        every = ((fingerprint(vector), (repr(key), key)) for key, vector in self._rows.with_vectors())
        keys = [key for holders in least_holders(every, marks, most).values() for _, key in holders]
        found: dict[str, list[Row]] = {}
        for row in sorted(self._rows.get(keys), key=lambda row: row.name):
            found.setdefault(fingerprint(row.value), []).append(row)
        return found

    def _in_force(self) -> tuple[Setting, ...]:
        given = self._scope.settings
        return tuple(
            replace(setting, value=given[setting.name], source="--set") if setting.name in given else setting
            for setting in self._collection.settings
        )

    def knob(self, name: str | None = None) -> Knob | None:
        own = self._collection.knob(self._scope.settings)
        if name is None or (own and own.name == name):
            return own
        if name not in [setting.name for setting in self._collection.settings]:
            self._check({name: "1"}, "--knob")
        value = next(setting.value for setting in self._in_force() if setting.name == name)
        current = int(value) if value.isdigit() else 0
        return Knob(name, current, 1, _FARTHEST * max(current, 1))

    def diagnose(self, lab: Lab) -> list[Finding]:
        short = [lab.queries[at] for at in np.flatnonzero(lab.hits.returned < lab.hits.available).tolist()]
        if not (self.is_filtered and short):
            return []
        unfiltered = (self._collection.search(query.value, lab.depth, None, self._scope.settings) for query in short)
        if 2 * sum(len(keys) == lab.depth for keys in unfiltered) < len(short):
            return []
        message = f"{len(short)} of {len(lab.queries)} queries come back short under the filter, and whole without it."
        return [Finding("filter-starves-index", message, self._collection.for_starved_filters)]

    experiments = staticmethod(engine_errors)

    def how_to_apply(self, settings: Settings) -> str:
        return self._collection.how_to_apply({**self._scope.settings, **settings})

    def how_to_rebuild(self) -> str:
        """Only one length of shortlist was tried, and a longer one is cheaper than a rebuild."""
        knob = self.knob()
        for name, value in knob.companions.items() if knob else ():
            if value.isdigit():
                longer = f"--set {name}={_LONGER_SHORTLIST * int(value)}"
                return f"A longer shortlist was not tried: run again with {longer}. Else: {super().how_to_rebuild()}"
        return super().how_to_rebuild()

    def context(self, census: Census | None) -> Context:
        changed, findings = self._changed(), self._use.findings
        doubts: tuple[Finding, ...] = ()
        if changed:
            message = (
                f"This store has no snapshots, and about {changed:.2%} of its rows changed during the measurement."
            )
            finding = Finding("rows-changed", message, "Measure while writes are paused, or on a copy.")
            doubts, findings = ((finding,), findings) if changed > _MOST_CHANGE else ((), (*findings, finding))
        return Context(
            settings=self._in_force(),
            definition=self._collection.definition,
            findings=findings,
            doubts=doubts,
            notes=("Search parameters that the application passes cannot be seen from here: repeat them with --set.",),
        )

    def _changed(self) -> float:
        """The share of rows added or removed, or of watched rows that no longer have their vector."""
        if self._collection.has_snapshot:
            return 0.0
        now = self._collection.get(list(self._watched), ())
        vectors = () if now.vectors is None else now.vectors
        same = sum(self._watched.get(key) == fingerprint(vector) for key, vector in zip(now.keys, vectors, strict=True))
        rewritten = 1 - same / len(self._watched) if self._watched else 0.0
        return max(abs(self._collection.count() - self._count) / self._count, rewritten)
