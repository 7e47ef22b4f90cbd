"""Progress on stderr, as a bar on a terminal and otherwise as plain lines."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import TYPE_CHECKING, TextIO

from asktwice.cli.flags import as_flags
from asktwice.model.progress import Progress
from asktwice.report.terminal import say

if TYPE_CHECKING:
    import rich.progress

SECONDS_A_LINE = 15.0


class _WithFlags(Progress):
    def spelt(self, message: str) -> str:
        return as_flags(message)


class _Unattended(_WithFlags):
    """A thread writes its lines, since one request may take minutes."""

    def __init__(self) -> None:
        self._said: set[str] = set()
        self.start("Starting")

    def warn(self, message: str) -> None:
        if message not in self._said:
            print(as_flags(message), file=sys.stderr)
        self._said.add(message)

    def start(self, task: str, total: float | None = None) -> None:
        self._task, self._total, self._done = task, total, 0.0

    def advance(self, amount: float = 1) -> None:
        self._done += amount

    def tell(self, until: threading.Event, stderr: TextIO) -> None:
        started = time.monotonic()
        while not until.wait(SECONDS_A_LINE):
            task, total, done = self._task, self._total, self._done
            share = f": {min(done / total, 1):.0%}" if total else f": {done:,.0f}" if done else ""
            print(f"[{time.monotonic() - started:,.0f} s] {as_flags(task)}{share}", file=stderr, flush=True)


class _Plain(_Unattended):
    def __init__(self) -> None:
        super().__init__()
        self._last, self._stdout = "", sys.stdout

    def announce(self, message: str) -> None:
        if message != self._last:
            with redirect_stdout(self._stdout):
                say(as_flags(message))
        self._last = message

    warn = announce


class _Bar(_WithFlags):
    def __init__(self, display: "rich.progress.Progress") -> None:
        self._display = display
        self._task = display.add_task("Starting", total=None)

    def announce(self, message: str) -> None:
        self._display.console.print(as_flags(message), markup=False, highlight=False)

    def start(self, task: str, total: float | None = None) -> None:
        self._display.remove_task(self._task)
        self._task = self._display.add_task(task, total=total)

    def advance(self, amount: float = 1) -> None:
        self._display.advance(self._task, amount)


@contextmanager
def show_progress(announce_on_stdout: bool = False, quiet: bool = False) -> Iterator[Progress]:
    """Without a terminal, a text report may still open with what is about to be read."""
    if not sys.stderr.isatty():
        lines, over = _Plain() if announce_on_stdout else _Unattended(), threading.Event()
        if not quiet:
            threading.Thread(target=lines.tell, args=(over, sys.stderr), daemon=True).start()
        try:
            yield lines
        finally:
            over.set()
        return
    from rich import progress as bars
    from rich.console import Console

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as display:
        yield _Bar(display)
