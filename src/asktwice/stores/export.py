"""A store's rows, read in one snapshot into a temporary copy on disk.

The copy is in the order of its rows' content, so the same rows get the same numbers however the store lists them.
"""

import hashlib
import json
import re
import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import IO, Any, cast

import numpy as np

from asktwice.filters import Filter, tree
from asktwice.filters.evaluate import MISSING, look_up
from asktwice.model.cells import comparable
from asktwice.model.errors import ArgumentError, InputError, Refusal
from asktwice.model.metric import Metric
from asktwice.model.progress import Progress
from asktwice.model.secrets import redact
from asktwice.model.sizes import format_size
from asktwice.model.verdict import Finding
from asktwice.stores.benching import ID, VECTOR, Slice
from asktwice.stores.columns import TYPE_OF, ColumnType, Field, cell
from asktwice.stores.corpus import Census, Corpus
from asktwice.stores.protocol import Index, Question, Scope, UserSearch
from asktwice.stores.store import SeveralColumns, Store

_ROWS_A_SLICE = 4000
_BYTES_BESIDE_A_VECTOR = 100  # its entry in the list of rows, and in that list's index
_A_LOAD = re.compile(r"\basktwice_\w*_[0-9a-f]{8}$", re.IGNORECASE)
_MORE_ROOM = "Point TMPDIR at a disk with room."


@dataclass(frozen=True, kw_only=True)
class Export:
    name: str  # of the table or collection
    identity: str  # changes when a vector or a carried field does
    metric: Metric
    rows: int
    dimensions: int
    columns: Mapping[str, ColumnType]
    lists: Sequence[Field]
    slices: Callable[[], Iterator[Slice]]  # until the copy is closed
    take: Callable[[Sequence[int]], Slice]  # likewise
    findings: Sequence[Finding]  # about which of the store's rows these are


def column_of(field: tree.Key) -> str:
    """A nested field becomes a column of its own."""
    return "_".join(field)


def on_columns(filter: Filter) -> Filter:
    """A filter on the store's fields, as it must be put to the copy."""
    return tree.rewrite(filter, lambda test: replace(test, key=(column_of(test.key),)))


@contextmanager
def exported(
    store: Store,
    index: str | None,
    metric: Metric | None,
    fields: Sequence[tree.Key],
    progress: Progress,
    base: str | None = None,
    drawn: tuple[int, int] | None = None,
    lists: Collection[tree.Key] = (),
) -> Iterator[Export]:
    """The vectors that `index` names, with these fields. The store is closed again before this yields.

    Only those among `lists` may hold lists. `base` is for a corpus that reads it.
    With `drawn`, a count and a seed, only a uniform part is read.
    """
    columns = {column_of(field): field for field in fields}
    if clash := [f for f in fields if columns[column_of(f)] != f or column_of(f) in (ID, VECTOR)]:
        raise InputError(f"Two fields would both be copied as {column_of(clash[0])}. Filter by only one of them.")
    # As for a user's own search, the rows are wanted whether or not an index covers them.
    scope = Scope(metric=metric, base=base, search=UserSearch(name="export"))
    chosen = _choose(store, index, scope)
    name = redact(chosen.table.partition("?")[0])  # a file's URL may be signed
    with closing(sqlite3.connect("")) as listing, tempfile.TemporaryFile() as vectors:
        with _from_the_store(), store.snapshot([chosen], scope, 1) as snapshot, snapshot.guarded():
            corpus = snapshot.corpus(chosen)
            copy = _Copy(name, corpus, columns, listing, vectors, drawn and drawn[0], lists)
            progress.start(f"Copying {name}")
            left_out = copy.read(progress, drawn)
            context = corpus.context(Census(copy.rows + left_out))
        message = f"{left_out:,} rows have no {copy.metric} distance, and were left out of the copy."
        findings = [*context.doubts, *context.findings, *[Finding("rows-left-out", message)] * bool(left_out)]
        copied = copy.fields()
        yield Export(
            name=name, identity=copy.put_in_order(), metric=copy.metric, rows=copy.rows, dimensions=copy.dimensions,
            columns={field.key[0]: field.kind for field in copied if not field.is_list},
            lists=[field for field in copied if field.is_list], slices=copy.slices, take=copy.take, findings=findings,
        )  # fmt: skip


def _choose(store: Store, index: str | None, scope: Scope) -> Index:
    """A source that is also a target holds our loads by the second run, and those do not make the choice unclear."""
    try:
        return store.choose_rows([index] if index else [], scope)
    except SeveralColumns as several:
        theirs = [one.index for one in several.candidates if not _A_LOAD.search(one.table)]
        if len(theirs) != 1:
            raise
        return store.choose_rows(theirs, scope)


@contextmanager
def _from_the_store() -> Iterator[None]:
    """A corpus words its remedies for `recall`, whose arguments a copy does not have."""
    try:
        yield
    except ArgumentError as error:
        if error.argument != "text_column":
            raise
        raise InputError(f"Cannot copy a field to filter by: {error.cause}") from None
    except Refusal as refusal:
        if (found := refusal.finding).code not in ("needs-base", "mixed-dimensions"):
            raise
        raise Refusal(found.code, found.message, "Give the original vectors of one model, as file:PATH.") from None


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise InputError(f"Cannot keep a copy of the rows: {error}. {_MORE_ROOM}") from None


class _Copy:
    """Vectors go to a file as they come. The list of rows holds each one's place there, its hash and its cells."""

    def __init__(
        self,
        name: str,
        corpus: Corpus,
        fields: Mapping[str, tree.Key],
        listing: sqlite3.Connection,
        vectors: IO[bytes],
        rows: int | None,
        lists: Collection[tree.Key],
    ) -> None:
        example = corpus.example()
        if not isinstance(example, np.ndarray) or example.dtype == bool or corpus.has_parts or not corpus.metric:
            raise InputError(f"{name} does not hold one dense vector a row, which is all that is copied. Pick another.")
        self._name, self._corpus, self._fields, self._listing, self._vectors = name, corpus, fields, listing, vectors
        self.metric, self.dimensions, self.rows = corpus.metric, len(example), 0
        self._kinds: dict[str, set[ColumnType]] = {column: set() for column in fields}
        # Whether a column holds lists, once that is known.
        self._is_list = {column: False for column, key in fields.items() if key not in lists}
        needed = (rows or corpus.cost().rows) * (4 * self.dimensions + _BYTES_BESIDE_A_VECTOR)
        if needed > (free := shutil.disk_usage(folder := tempfile.gettempdir()).free):
            raise InputError(
                f"A copy of {name} needs about {format_size(needed)}, and {folder} has {format_size(free)} free. "
                f"{_MORE_ROOM}"
            )

    def read(self, progress: Progress, drawn: tuple[int, int] | None) -> int:
        """Returns how many rows were left out. A scan brings the fields that its questions filter by, where it can."""
        corpus, left_out = self._corpus, 0
        in_scan = not corpus.no_own_filters
        tests = [tree.IsNull(field) for field in self._fields.values() if in_scan]
        keys = [cast(tree.IsNull, corpus.on_payloads(test)).key for test in tests]
        if not in_scan:
            self._fetched([])  # a wrong name should not cost a scan
        self._listing.execute("CREATE TABLE rows (place INTEGER PRIMARY KEY, id INT, hash BLOB, cells TEXT)")
        asked = [Question("the queries", corpus.example(), filter=test) for test in tests]
        for block in corpus.fetch([row.id for row in corpus.draw(*drawn)], asked) if drawn else corpus.scan(asked):
            vectors = np.asarray(block.vectors, np.float32)
            usable = np.isfinite(vectors).all(axis=1) & (vectors.any(axis=1) | (self.metric is not Metric.COSINE))
            rows = [
                (
                    self.rows + place,
                    int(block.ids[at]),
                    hashlib.blake2b(vectors[at].tobytes(), digest_size=12).digest(),
                    self._as_cells([look_up(key, block.payloads[at]) for key in keys]),
                )
                for place, at in enumerate(np.flatnonzero(usable).tolist())
            ]
            with _writing():
                self._vectors.write(vectors[usable].tobytes())
                self._vectors.flush()
                self._listing.executemany("INSERT INTO rows VALUES (?, ?, ?, ?)", rows)
            self.rows, left_out = self.rows + len(rows), left_out + len(vectors) - len(rows)
            progress.advance(len(vectors))
        if not self.rows:
            raise Refusal("no-rows", f"No row of {self._name} has a {self.metric} distance.", "Fill in the embeddings.")
        for first in range(0, self.rows if self._fields and not in_scan else 0, _ROWS_A_SLICE):
            some = self._listing.execute("SELECT id FROM rows WHERE place >= ? LIMIT ?", (first, _ROWS_A_SLICE))
            cells = [(text, place) for place, text in enumerate(self._fetched([row for (row,) in some]), first)]
            with _writing():
                self._listing.executemany("UPDATE rows SET cells = ? WHERE place = ?", cells)
        return left_out

    def _fetched(self, ids: Sequence[int]) -> list[str]:
        columns = [self._corpus.typed_cells(ids, ".".join(field)) for field in self._fields.values()]
        return [self._as_cells(values) for values in zip(*columns, strict=True)]

    def _as_cells(self, values: Sequence[Any]) -> str:
        cells = [None if value is MISSING else cell(comparable(value)) for value in values]
        for (column, kinds), value in zip(self._kinds.items(), cells, strict=False):
            if value is None:
                continue
            is_list = self._is_list.setdefault(column, isinstance(value, list))
            if is_list and not isinstance(value, list):
                raise self._mixed(column, "both lists and single values")
            for one in value if is_list else [value]:
                kind = "float" if type(one) is int and not -(2**63) <= one < 2**63 else TYPE_OF.get(type(one))
                if kind is None:
                    raise self._mixed(column, "lists or objects")
                if kinds and kind not in kinds and {kind, *kinds} != {"integer", "float"}:
                    raise self._mixed(column, f"both {min(kinds)} and {kind} values")
                kinds.add(kind)
        return json.dumps(cells)

    def _mixed(self, column: str, held: str) -> InputError:
        return InputError(
            f"{'.'.join(self._fields[column])} of {self._name} holds {held}. "
            "Filter by a field with one value of one type in each row."
        )

    def fields(self) -> list[Field]:
        if empty := [".".join(self._fields[column]) for column, kinds in self._kinds.items() if not kinds]:
            raise InputError(f"No row of {self._name} has a value for {empty[0]}. Check the field's name.")
        return [
            Field((column,), "float" if "float" in kinds else min(kinds), self._is_list[column])
            for column, kinds in self._kinds.items()
        ]

    def put_in_order(self) -> str:
        """Returns a hash of all the rows."""
        with _writing():
            self._listing.execute("CREATE INDEX by_content ON rows (hash, cells)")
            self._listing.execute("CREATE TABLE ordered AS SELECT place, cells FROM rows ORDER BY hash, cells")
        digest = hashlib.sha256()
        for of_vector, cells in self._listing.execute("SELECT hash, cells FROM rows ORDER BY hash, cells"):
            digest.update(of_vector + cells.encode())
        return digest.hexdigest()

    def slices(self) -> Iterator[Slice]:
        for first in range(0, self.rows, _ROWS_A_SLICE):
            yield self.take(range(first, min(first + _ROWS_A_SLICE, self.rows)))

    def take(self, ids: Sequence[int]) -> Slice:
        execute = self._listing.execute
        rows = [execute("SELECT place, cells FROM ordered WHERE rowid = ?", (row + 1,)).fetchone() for row in ids]
        vectors = np.empty((len(rows), self.dimensions), np.float32)
        for vector, (place, _) in zip(vectors, rows, strict=True):
            self._vectors.seek(place * vector.nbytes)
            vector[:] = np.frombuffer(self._vectors.read(vector.nbytes), np.float32)
        floats = [column for column, kinds in self._kinds.items() if "float" in kinds]
        payloads = [dict(zip(self._fields, json.loads(cells), strict=True)) for _, cells in rows]
        for payload in payloads if floats else ():
            held = [column for column in floats if payload[column] is not None]
            payload.update({column: np.array(payload[column], float).tolist() for column in held})
        return Slice(np.array(ids, np.int64), vectors, payloads)
