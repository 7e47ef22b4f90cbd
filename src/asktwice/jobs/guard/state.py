"""Baselines and history in one SQLite file. Every change is one transaction, so a kill loses nothing."""

import json
import os
import sqlite3
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs

from asktwice.jobs.guard.baseline import Baseline
from asktwice.measure.request import Source
from asktwice.measure.results import variant_of
from asktwice.model.errors import InputError
from asktwice.model.verdict import Verdict
from asktwice.scoring.result import Result

# Format 2 has the same tables, and recipes that say more. A file stays at 1 until a baseline needs that.
# Format 3 adds the table of kept truths, with the first of them. Format 4 adds what receivers were told, likewise.
FORMAT = 4
_KEPT = """
    CREATE TABLE IF NOT EXISTS kept (
        baseline_id INTEGER PRIMARY KEY REFERENCES baselines, full_scan_at TEXT NOT NULL, mark TEXT NOT NULL,
        lists BLOB NOT NULL)"""
_TOLD = """
    CREATE TABLE IF NOT EXISTS told (
        target TEXT NOT NULL, receiver TEXT NOT NULL, subject TEXT NOT NULL, verdict TEXT NOT NULL,
        baseline_id INTEGER NOT NULL, untold TEXT, PRIMARY KEY (target, receiver, subject))"""
_APPLICATION_ID = int.from_bytes(b"ask2")
_WAIT_SECONDS = 120
_ASKED_OTHERWISE = {"k-changed", "truth-corrected"}


@dataclass(frozen=True)
class Event:
    at: str
    kind: str  # approve, check or retire
    index: str
    query_source: str
    k: int
    variant: str
    baseline: float | None  # None where a check's question was not the approved one
    current: float | None
    low: float | None
    high: float | None
    verdict: Verdict
    findings: list[str]
    accepted_lower: bool
    note: str | None
    is_watched: bool = field(default=True, repr=False)  # its baseline is neither replaced nor retired


@dataclass(frozen=True)
class Kept:
    """The truth of a baseline's queries, as of one snapshot."""

    full_scan_at: str
    mark: Mapping[str, Any]  # the store's own, of that snapshot
    lists: bytes


class Told(NamedTuple):
    """What a receiver last heard of one subject."""

    verdict: str
    baseline_id: int
    untold: str | None = None  # a later verdict, with its time, that could not be delivered


def state_path(path: str | os.PathLike[str] | None) -> Path:
    usual = os.environ.get("ASKTWICE_STATE") or platformdirs.user_state_path("asktwice") / "state.db"
    return Path(path or usual).expanduser()


class State:
    """What is known of one target."""

    def __init__(self, path: str | os.PathLike[str] | None, target: str) -> None:
        self.path, self.target = state_path(path), target

    @contextmanager
    def _transaction(self, writing: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            if writing:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                os.close(os.open(self.path, os.O_CREAT | os.O_RDWR, 0o600))  # queries can reveal their text
            place = self.path if self.path.exists() else ":memory:"
            with closing(sqlite3.connect(place, timeout=_WAIT_SECONDS, isolation_level=None)) as database:
                database.row_factory = sqlite3.Row
                database.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
                if not self._is_initialised(database):
                    if not writing:
                        database.execute("ROLLBACK")
                        database.execute("BEGIN IMMEDIATE")
                    if not self._is_initialised(database):
                        _initialise(database)
                yield database
                database.execute("COMMIT")
        except (sqlite3.Error, OSError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise InputError(f"Cannot use {self.path} as the state: {cause}. Name another with `state=`.") from None

    def _is_initialised(self, database: sqlite3.Connection) -> bool:
        if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            return False
        if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise InputError(f"{self.path} is another program's database. Name another file with `state=`.")
        if (found := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT:
            raise InputError(f"{self.path} has format {found}, and this asktwice reads up to {FORMAT}. Upgrade it.")
        return True

    def require_writable(self) -> None:
        """Before a measurement is paid for."""
        with self._transaction(writing=True):
            pass

    def require_own(self) -> None:
        """Before it says which code to run, or where to send a key."""
        status = self.path.stat()
        if status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise InputError(
                f"{self.path} names a search or an embedder to run, and another user owns it or can write to it. "
                "If you trust it, make it yours alone (chown, chmod 600)."
            )

    def active(self) -> list[Baseline]:
        return self._baselines("standing = 'active' ORDER BY index_name, question, source DESC")

    def lineage(self, index: str, source: Source, question: str) -> list[Baseline]:
        """The baselines of one question since its bar was last lowered on purpose, the latest last; retired too."""
        found = self._baselines(
            "index_name = ? AND source = ? AND question = ? ORDER BY id",
            index, source, question,
        )  # fmt: skip
        return found[max((at for at, baseline in enumerate(found) if baseline.accepted_lower), default=0) :]

    def _baselines(self, condition: str, *parameters: object) -> list[Baseline]:
        with self._transaction() as database:
            rows = database.execute(
                f"SELECT * FROM baselines WHERE target = ? AND {condition}", (self.target, *parameters)
            ).fetchall()
        return [
            Baseline(
                id=row["id"],
                index=row["index_name"],
                source=Source(row["source"]),
                question=row["question"],
                recipe=json.loads(row["recipe"]),
                conditions=json.loads(row["conditions"]),
                seed=row["seed"],
                recalls=np.frombuffer(row["recalls"], "<f8"),
                packed_queries=row["queries"],
                accepted_lower=bool(row["accepted_lower"]),
                approved_at=row["approved_at"],
            )
            for row in rows
        ]

    def other_targets(self) -> list[str]:
        with self._transaction() as database:
            others = "SELECT DISTINCT target FROM baselines WHERE target <> ? AND standing = 'active' ORDER BY 1"
            return [row[0] for row in database.execute(others, (self.target,))]

    def approve(self, approved: Sequence[tuple[Baseline, Result]], note: str | None) -> None:
        with self._transaction(writing=True) as database:
            for baseline, result in approved:
                _raise_format(database, baseline.format)
                self._end(database, baseline, "replaced")
                added = database.execute(
                    "INSERT INTO baselines VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'active')",
                    (
                        self.target, baseline.index, baseline.source, baseline.question, json.dumps(baseline.recipe),
                        json.dumps(baseline.conditions), baseline.seed, baseline.recalls.astype("<f8").tobytes(),
                        baseline.packed_queries, baseline.accepted_lower, now(),
                    ),
                )  # fmt: skip
                _log(database, added.lastrowid or 0, "approve", float(baseline.recalls.mean()), result, note)

    def record_checks(self, checked: Sequence[tuple[Baseline, Result]], note: str | None) -> None:
        with self._transaction(writing=True) as database:
            for baseline, result in checked:
                at_k = f"at k = {result.k}" if any(f.code == "k-changed" for f in result.findings) else None
                noted = ", ".join(filter(None, (at_k, note))) or None
                _log(database, baseline.id, "check", float(baseline.recalls.mean()), result, noted)

    def kept(self, baseline: Baseline) -> Kept | None:
        with self._transaction() as database:
            own = "SELECT * FROM kept WHERE baseline_id = ?"
            row = database.execute(own, (baseline.id,)).fetchone() if _has(database, "kept") else None
        return Kept(row["full_scan_at"], json.loads(row["mark"]), row["lists"]) if row else None

    def keep(self, truths: Sequence[tuple[Baseline, Kept]]) -> None:
        with self._transaction(writing=True) as database:
            database.execute(_KEPT)
            _raise_format(database, 3)
            for baseline, kept in truths:
                database.execute(
                    "REPLACE INTO kept SELECT id, ?, ?, ? FROM baselines WHERE id = ? AND standing = 'active'",
                    (kept.full_scan_at, json.dumps(kept.mark), kept.lists, baseline.id),
                )

    def told(self, receiver: str) -> dict[str, Told]:
        """By subject."""
        with self._transaction() as database:
            own = "SELECT subject, verdict, baseline_id, untold FROM told WHERE target = ? AND receiver = ?"
            rows = database.execute(own, (self.target, receiver)).fetchall() if _has(database, "told") else []
        return {subject: Told(*told) for subject, *told in rows}

    def tell(self, receiver: str, told: Mapping[str, Told]) -> None:
        with self._transaction(writing=True) as database:
            database.execute(_TOLD)
            _raise_format(database, 4)
            rows = [(self.target, receiver, subject, *one) for subject, one in told.items()]
            database.executemany("REPLACE INTO told VALUES (?, ?, ?, ?, ?, ?)", rows)

    def retire(self, baselines: Sequence[Baseline], note: str) -> None:
        with self._transaction(writing=True) as database:
            for baseline in baselines:
                self._end(database, baseline, "retired")
                _log(database, baseline.id, "retire", float(baseline.recalls.mean()), None, note)

    def _end(self, database: sqlite3.Connection, baseline: Baseline, standing: str) -> None:
        database.execute(
            "UPDATE baselines SET standing = ?, queries = x'' "
            "WHERE target = ? AND index_name = ? AND source = ? AND question = ? AND standing <> 'retired'",
            (standing, self.target, baseline.index, baseline.source, baseline.question),
        )
        if _has(database, "kept"):
            database.execute(
                "DELETE FROM kept WHERE baseline_id IN (SELECT id FROM baselines WHERE standing <> 'active')"
            )

    def history(self) -> list[Event]:
        with self._transaction() as database:
            rows = database.execute(
                "SELECT events.*, index_name, source, question, accepted_lower, conditions, standing FROM events "
                "JOIN baselines ON baselines.id = baseline_id WHERE target = ? ORDER BY events.id",
                (self.target,),
            ).fetchall()
        return [
            Event(
                at=row["at"],
                kind=row["kind"],
                index=row["index_name"],
                query_source=row["source"],
                k=json.loads(row["conditions"]).get("k", (question := json.loads(row["question"]))["k"]),
                variant=variant_of(question),
                baseline=None if _ASKED_OTHERWISE & set(json.loads(row["findings"])) else row["baseline"],
                current=row["current"],
                low=row["low"],
                high=row["high"],
                verdict=Verdict(row["verdict"]),
                findings=json.loads(row["findings"]),
                accepted_lower=row["kind"] == "approve" and bool(row["accepted_lower"]),
                note=row["note"],
                is_watched=row["standing"] == "active",
            )
            for row in rows
        ]


def _has(database: sqlite3.Connection, table: str) -> bool:
    return bool(database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)).fetchone())


def _raise_format(database: sqlite3.Connection, needed: int) -> None:
    if needed > database.execute("PRAGMA user_version").fetchone()[0]:
        database.execute(f"PRAGMA user_version = {needed}")


def _initialise(database: sqlite3.Connection) -> None:
    # Not executescript, which would commit half-way.
    for statement in (files(__package__) / "schema.sql").read_text(encoding="utf-8").split(";"):
        database.execute(statement)
    database.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    database.execute("PRAGMA user_version = 1")


def _log(
    database: sqlite3.Connection, baseline_id: int, kind: str, baseline: float, result: Result | None, note: str | None
) -> None:
    recall = result.judged_recall if result else None
    figures = (recall.value, recall.low, recall.high) if recall else (None, None, None)
    codes = [finding.code for finding in result.findings] if result else []
    database.execute(
        "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            baseline_id,
            now(),
            kind,
            baseline,
            *figures,
            result.verdict if result else Verdict.OK,
            json.dumps(codes),
            note,
        ),
    )


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
