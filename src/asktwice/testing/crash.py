"""Kill a real writer at seeded moments, and see what a reopened index holds."""

import faulthandler
import multiprocessing
import signal
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np
from scipy.sparse import issparse
from threadpoolctl import threadpool_limits

from asktwice.model.errors import InputError
from asktwice.testing.asking import matrix, whole_number
from asktwice.testing.writer import ACKNOWLEDGED, BATCHES, BEGUN, PHASE, Phase, Workload, reopen, step_slot, write

_TRIES_A_KILL = 10
_LONGEST_REPORT = 4000  # fits in a pipe, so a child never waits for us


def assert_crash_safe(
    open_index: Callable[[str], Any],
    base: Any,
    *,
    acknowledged: Literal["save", "insert"] = "save",
    kills: int = 40,
    seed: int = 0,
    timeout: float = 60.0,
    start_method: Literal["fork", "spawn"] = "fork",
) -> dict[str, int]:
    """Fail if a killed writer loses an acknowledged row or leaves a torn one. Returns the kills in each phase.

    `open_index(path)` loads the index, or makes an empty one if nothing is there. It needs `insert(id, vector)`,
    `rows()` giving {id: vector}, and `save(path)` unless each insert is `acknowledged`. The operating system
    survives a kill, so this says nothing of power loss or a missing fsync.
    """
    __tracebackhide__ = True
    whole_number("kills", kills)
    base = matrix(base, "base")
    if issparse(base) or len(base) <= BATCHES:
        raise InputError(f"The crash check needs more than {BATCHES} dense rows. A few hundred suit it.")
    if acknowledged not in ("save", "insert"):
        raise InputError(f"acknowledged is {acknowledged!r}. Say which call makes a row durable: 'save' or 'insert'.")
    if start_method not in ("fork", "spawn", "forkserver"):
        raise InputError(f"start_method is {start_method!r}. Give 'fork', or 'spawn' for an engine that keeps threads.")
    if not hasattr(signal, "setitimer"):
        raise InputError("The crash check needs POSIX signals. Run it on Linux or macOS.")
    trials = _Trials(Workload(open_index, base, acknowledged), multiprocessing.get_context(start_method), timeout)
    random = np.random.default_rng(seed)
    # A forked child has none of its parent's OpenMP threads, and would wait for them for ever.
    with threadpool_limits(1):
        _, durations = trials.run(None, "With no kill before its last write")
        phases = [phase for phase in (Phase.INSERT, Phase.SAVE) if durations[step_slot(phase, 0)]]
        landed = dict.fromkeys(phases, 0)
        for number in range(kills):
            phase, reach = phases[number % len(phases)], 1.0
            for _ in range(_TRIES_A_KILL):
                batch, share = int(random.integers(BATCHES)), random.random() * reach
                slot = step_slot(phase, batch)
                moment = f"Kill {number + 1} (seed {seed}), aimed {share:.0%} into {phase.name.lower()} {batch + 1}"
                hit, _ = trials.run((slot, share * durations[slot]), moment)
                if hit is phase:
                    landed[phase] += 1
                    break
                reach *= 0.7  # this run was quicker than the timed one
            else:
                raise AssertionError(
                    f"Cannot tell: {_TRIES_A_KILL} kills in a row missed the {phase.name.lower()}, which is over too "
                    "soon. Give more rows, and leave out a `save` that does nothing."
                )
    return {phase.name.lower(): count for phase, count in landed.items()}


class _Trials:
    def __init__(self, work: Workload, context: Any, timeout: float) -> None:
        self._work, self._context, self._timeout = work, context, timeout

    def run(self, kill: tuple[int, float] | None, moment: str) -> tuple[Phase, list[float]]:
        """Write, die and reopen in a new folder. Returns where the writer died, and its last state."""
        __tracebackhide__ = True
        state = self._context.RawArray("d", step_slot(Phase.SAVE, BATCHES))
        with TemporaryDirectory(prefix="asktwice-") as folder:
            path = str(Path(folder, "index"))
            if fault := self._child(write, path, state, kill, may_die=kill is not None):
                raise AssertionError(f"The writer failed by itself: {fault}")
            phase, begun, acknowledged = Phase(int(state[PHASE])), int(state[BEGUN]), int(state[ACKNOWLEDGED])
            files = [f"{file.name} ({file.stat().st_size:,} bytes)" for file in sorted(Path(folder).rglob("*"))]
            for recovered, when in ((False, "On reopening"), (True, "After one more write and another reopening")):
                if fault := self._child(reopen, path, begun, acknowledged, recovered):
                    where = f"mid-{phase.name.lower()}" if phase else "between writes"
                    raise AssertionError(
                        f"{moment}: the writer died {where}, with {acknowledged:,} of {begun:,} rows acknowledged, "
                        f"leaving {', '.join(files[:8]) or 'no file'}.\n{when}, {fault}."
                    )
        return phase, list(state)

    def _child(self, job: Callable[..., None], *arguments: Any, may_die: bool = False) -> str | None:
        """Run a job in a process of its own, where a torn file can crash an engine and not the test."""
        reports, reporter = self._context.Pipe(duplex=False)
        process = self._context.Process(target=_report, args=(reporter, job, self._work, *arguments))
        with reports:
            with reporter, warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
                process.start()
            try:
                process.join(self._timeout)
                code = process.exitcode
            finally:
                process.kill()
                process.join()
                process.close()
            with suppress(EOFError):
                if reports.poll():
                    misuse, report = reports.recv()
                    if misuse:
                        raise InputError(report)
                    return str(report)
        if code is None:
            return f"it hung for {self._timeout:g} s (if the engine keeps threads, pass start_method='spawn')"
        if code == 0 or (may_die and code == -signal.SIGALRM):
            return None
        return f"the process died of {signal.Signals(-code).name}" if code < 0 else f"the process exited with {code}"


def _report(reporter: Any, job: Callable[..., None], *arguments: Any) -> None:
    faulthandler.disable()  # we report a crash ourselves
    try:
        job(*arguments)
    except Exception as error:
        signal.setitimer(signal.ITIMER_REAL, 0)
        ours = traceback.extract_tb(error.__traceback__)[-1].name == job.__name__
        plain = isinstance(error, InputError) or (ours and isinstance(error, AssertionError))
        text = str(error) if plain else f"it raised:\n{traceback.format_exc(limit=-3).rstrip()}"
        reporter.send((isinstance(error, InputError), text[-_LONGEST_REPORT:]))
