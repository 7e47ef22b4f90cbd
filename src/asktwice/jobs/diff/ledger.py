"""Both sides' rows by key, in a temporary database, so that memory does not grow with them."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import numpy as np

from asktwice.jobs.diff.cells import encode, key_text, kind_of, one_spelling
from asktwice.jobs.diff.vectors import Habits
from asktwice.model.errors import InputError
from asktwice.model.progress import Progress
from asktwice.stores.corpus import Export, Exported
from asktwice.stores.protocol import Key

_ROWS_A_BATCH = 1000
_REPEATED = "INSERT OR IGNORE INTO repeated SELECT label FROM {} WHERE label NOT NULL GROUP BY 1 HAVING count(*) > 1"
_UNSTEADY = """
    SELECT label FROM (SELECT label, spelt, mark, 1 AS n FROM {} UNION ALL SELECT label, spelt, mark, -1 FROM again)
    GROUP BY coalesce(spelt, label), mark HAVING sum(n)"""


@dataclass
class Reading:
    """What one side's rows showed as they went by."""

    export: Export
    is_lossy: bool
    rows: int = 0
    keyless: int = 0
    habits: Habits = field(default_factory=Habits)
    kinds: dict[str, set[str]] = field(default_factory=dict)  # of each field's values


@contextmanager
def _room_on_disk() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        if not error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_CANTOPEN")):
            raise
        cause = f"Cannot keep a working copy of the rows: {error}."
        raise InputError(f"{cause} Point TMPDIR at a disk with room for both sides.") from None


@contextmanager
def open_ledger() -> Iterator["Ledger"]:
    """SQLite unlinks the file as soon as it has made it, so not even a kill leaves it behind."""
    with closing(sqlite3.connect("")) as database:
        database.executescript((files(__package__) / "ledger.sql").read_text(encoding="utf-8"))
        yield Ledger(database)


class Ledger:
    """A side is "A" or "B", which is also the name of its table."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def run(self, statement: str, *parameters: object) -> list[Any]:
        with _room_on_disk():
            return self._database.execute(statement, parameters).fetchall()

    def count(self, rows: str, *parameters: object) -> int:
        return int(self.run(f"SELECT count(*) FROM {rows}", *parameters)[0][0])

    def batches(self, statement: str) -> Iterator[list[Any]]:
        with _room_on_disk():
            cursor = self._database.execute(statement)
            while rows := cursor.fetchmany(_ROWS_A_BATCH):
                yield rows

    def add(self, table: str, rows: Iterable[Sequence[object]]) -> None:
        if rows := list(rows):
            with _room_on_disk():
                self._database.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)

    def load(self, side: str, reading: Reading, progress: Progress) -> None:
        for page in reading.export.pages:
            self.add(side, rows := list(_rows(page, reading.export)))
            reading.rows += len(rows)
            reading.keyless += sum(row[0] is None for row in rows)
            reading.habits.note(page.vectors if rows else None)
            for name, kind in {(name, type(cell)) for fields in page.fields for name, cell in (fields or {}).items()}:
                if [name] != list(reading.export.key):
                    reading.kinds.setdefault(name, set()).update(kind_of(kind))
            progress.advance(len(rows))

    def match(self) -> None:
        """Keys that only our spelling made equal, such as the texts 1 and 1.0, get their own spellings back."""
        for side in "AB":
            self.run(f"CREATE INDEX {side}_label ON {side} (label)")
            self.run(_REPEATED.format(side))
        if self.count("repeated"):
            for side in "AB":
                self.run(f"UPDATE {side} SET label = spelt WHERE spelt NOT NULL AND label IN repeated")
            self.run("DELETE FROM repeated")
            for side in "AB":
                self.run(_REPEATED.format(side))

    def read_again(self, side: str, export: Export, progress: Progress) -> int:
        """Note the keys whose rows are no longer as they were loaded, and count them."""
        self.run("DELETE FROM again")
        for page in export.pages:
            self.add("again", ((row[0], row[1], row[4]) for row in _rows(page, export)))
            progress.advance(len(page.ids))
        self.run(f"CREATE TABLE {side}_unsteady AS SELECT DISTINCT label FROM ({_UNSTEADY.format(side)})")
        self.run(f"INSERT OR IGNORE INTO unsteady SELECT label FROM {side}_unsteady")
        return self.count(f"{side}_unsteady")

    def labels(self, side: str, ids: Iterable[int]) -> dict[int, str]:
        select = f"SELECT id, label FROM {side} WHERE id IN (SELECT value FROM json_each(?))"
        return dict(self.run(select, json.dumps(list(ids))))

    def rows_of_a(self, labels: Iterable[str]) -> dict[str, tuple[int, Key]]:
        found = (row for label in labels for row in self.run("SELECT label, id, key FROM a WHERE label = ?", label))
        return {label: (row, row if key is None else json.loads(key)) for label, row, key in found}


def _rows(page: Exported, export: Export) -> Iterator[tuple[Any, ...]]:
    vectors: Any = [None] * len(page.ids) if page.vectors is None else page.vectors
    if isinstance(vectors, np.ndarray):
        vectors = map(bytes, np.packbits(vectors, axis=1) if vectors.dtype == bool else vectors.astype(np.float32))
    key_field = export.key[0] if len(export.key) == 1 else None
    for value, row, key, vector, cells in zip(page.labels, page.ids, page.keys, vectors, page.fields, strict=True):
        spelt, label = key_text(value), key_text(value, one_spelling)
        fields = encode({name: cell for name, cell in cells.items() if name != key_field}) if cells else "{}"
        own = None if key == row else json.dumps(key)
        yield label, None if spelt == label else spelt, row, own, hash((vector, fields)), fields, vector
