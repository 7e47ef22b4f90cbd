"""The two child processes of the crash check: one writes until it is killed, one reopens what is left."""

import os
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from asktwice.model.vectors import Vectors
from asktwice.testing.asking import ask, method

BATCHES = 4
# An index may normalise a unit vector again, which moves its last bits.
_SAME_VECTOR = 1e-5


class Phase(IntEnum):
    IDLE = 0
    INSERT = 1
    SAVE = 2


# Places in the memory that the writer shares with the test. After them come the durations of its steps.
PHASE, BEGUN, ACKNOWLEDGED, DURATIONS = range(4)


@dataclass(frozen=True)
class Workload:
    open_index: Callable[[str], Any]
    base: Vectors  # the last row is kept for after the crash
    acknowledged: str


def step_slot(phase: Phase, batch: int) -> int:
    return DURATIONS + 2 * batch + phase - 1


def write(work: Workload, path: str, state: Any, kill: tuple[int, float] | None) -> None:
    """Insert a batch, save, and so on. `kill` is a step's slot, and how long after its start to die."""
    index = work.open_index(path)
    insert = method(index, "insert", "id, vector")
    saves = work.acknowledged == "save" or hasattr(index, "save")
    # With its default action, the kernel ends the process as for SIGKILL: no handler runs and no buffer is
    # flushed. Unlike a signal sent by the test, a timer is on time however busy the machine is.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)

    def step(phase: Phase, batch: int, action: Callable[..., Any], argument: Any) -> None:
        slot, start = step_slot(phase, batch), time.perf_counter()
        state[PHASE] = phase
        if kill and kill[0] == slot:
            signal.setitimer(signal.ITIMER_REAL, max(kill[1], 1e-6))
        action(argument)
        state[PHASE] = Phase.IDLE
        state[slot] = time.perf_counter() - start

    def insert_all(rows: list[int]) -> None:
        for row in rows:
            state[BEGUN] = row + 1
            insert(row, work.base[row])
            if work.acknowledged == "insert":
                state[ACKNOWLEDGED] = row + 1

    for batch, rows in enumerate(np.array_split(np.arange(len(work.base) - 1), BATCHES)):
        step(Phase.INSERT, batch, insert_all, rows.tolist())
        if saves:
            step(Phase.SAVE, batch, method(index, "save", "path"), path)
            state[ACKNOWLEDGED] = state[BEGUN]
    os._exit(0)  # even this end is abrupt: no destructor may flush what was already acknowledged


def reopen(work: Workload, path: str, begun: int, acknowledged: int, recovered: bool) -> None:
    """Raise AssertionError unless what is there is whole. Then write one more row, for the next reopening."""
    index = work.open_index(path)
    given = method(index, "rows", "")()
    pairs = [(int(row), vector) for row, vector in (given.items() if hasattr(given, "items") else given)]
    rows, last = dict(pairs), len(work.base) - 1
    extra = {last} if recovered else set()
    if len(rows) < len(pairs):
        raise AssertionError(f"{len(pairs) - len(rows):,} rows are there twice")
    if lost := sorted({*range(acknowledged), *extra} - rows.keys()):
        raise AssertionError(f"{len(lost):,} acknowledged rows are lost, such as {lost[:5]}")
    if invented := sorted(rows.keys() - {*range(begun), *extra}):
        raise AssertionError(f"{len(invented):,} rows were never written, such as {invented[:5]}")
    if torn := _torn(rows, work.base):
        raise AssertionError(f"{len(torn):,} rows are torn, such as {torn[:5]}: they differ from what was written")
    if rows and hasattr(index, "search"):
        found = {row for ids in ask(index, work.base[list(rows)[-5:]], 1) for row in ids}
        if not found or found - rows.keys():
            raise AssertionError(f"the search returns {sorted(found - rows.keys()) or 'nothing'}, unlike rows()")
    if not recovered:
        index.insert(last, work.base[last])
        if work.acknowledged == "save":
            index.save(path)
    os._exit(0)


def _torn(rows: dict[int, Any], base: Vectors) -> list[int]:
    ids, width = list(rows), base.shape[1:]
    if misshapen := [row for row in ids if np.shape(rows[row]) != width]:
        return misshapen
    found, wanted = np.array(list(rows.values())).reshape(-1, *width), base[ids]
    whole = np.isclose(found, wanted, rtol=_SAME_VECTOR, atol=0).all(axis=1)
    return [row for row, intact in zip(ids, whole, strict=True) if not intact]
