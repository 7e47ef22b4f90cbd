"""The pytest plugin: a recall summary, approved thresholds and a cache of ground truth.

Every pytest run loads this module, so it imports nothing heavy. Under xdist, measurements travel on the test
reports, and only the controller writes the file.
"""

from collections.abc import Generator
from dataclasses import asdict
from pathlib import Path

import pytest

from asktwice.model.errors import InputError
from asktwice.model.verdict import Verdict
from asktwice.testing import ledger, thresholds
from asktwice.testing.ledger import Ledger, Measurement
from asktwice.testing.mirror import qdrant_mirror as qdrant_mirror
from asktwice.testing.mirror import qdrant_mirror_targets as qdrant_mirror_targets

_WORDS: dict[str, str] = {Verdict.OK: "ok", Verdict.CRITICAL: "broken", Verdict.INCONCLUSIVE: "unclear"}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("asktwice", "recall thresholds")
    group.addoption("--asktwice-approve", action="store_true", help="Record or raise the thresholds of passing tests.")
    group.addoption(
        "--asktwice-reason", metavar="TEXT", help="With --asktwice-approve, also lower thresholds, and record why."
    )
    parser.addini("asktwice_thresholds", "The file of approved thresholds.", default="asktwice-thresholds.json")


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Run(config), "asktwice-run")


class _Run:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._path = config.rootpath / config.getini("asktwice_thresholds")
        self._approving: bool = config.getoption("asktwice_approve")
        self._reason: str | None = config.getoption("asktwice_reason")
        if self._reason is not None and not (self._approving and self._reason.strip()):
            raise pytest.UsageError("--asktwice-reason needs some words, and goes with --asktwice-approve.")
        try:
            self._approved = thresholds.read(self._path)
        except InputError as error:
            raise pytest.UsageError(str(error)) from None
        self._seen: list[tuple[str, Measurement]] = []
        self._not_passed: set[str] = set()
        self._notes: list[str] = []

    def _cache(self) -> Path | None:
        try:
            return self._config.cache.mkdir("asktwice")
        except (AttributeError, OSError):  # -p no:cacheprovider, or a read-only checkout
            return None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        test = item.nodeid
        if getattr(self._config.option, "loadgroup", False) and item.get_closest_marker("xdist_group"):
            test = test.rpartition("@")[0] or test  # xdist appends the group
        outer, ledger.current = ledger.current, Ledger(test, self._approved, bool(self._reason), self._cache)
        try:
            return (yield)
        finally:
            ledger.current = outer

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if ledger.current and ledger.current.measurements:
            vars(report)["asktwice"] = [asdict(measurement) for measurement in ledger.current.measurements]
            ledger.current.measurements.clear()
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._seen += [(report.nodeid, Measurement(**fields)) for fields in getattr(report, "asktwice", ())]
        if not report.passed:
            self._not_passed.add(report.nodeid)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._approving or hasattr(self._config, "workerinput"):
            return
        passed = [seen for test, seen in self._seen if test not in self._not_passed and seen.verdict == Verdict.OK]
        try:
            changes = thresholds.approve(self._path, sorted(passed, key=lambda seen: seen.key), self._reason)
            self._notes = [*changes, f"Commit {self._path.name}."] if changes else ["No threshold changed."]
        except InputError as error:
            self._notes = [str(error)]
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        measurements = sorted((seen for _, seen in self._seen), key=lambda seen: seen.key)
        if not measurements and not self._notes:
            return
        write = terminalreporter.write_line
        terminalreporter.section("recall")
        write("verdict  recall  95% interval  contract  approved    k  queries  test")
        for seen in measurements:
            approved = f"{self._approved[seen.key]:g}" if seen.key in self._approved else "-"
            write(
                f"{_WORDS[seen.verdict]:<7}  {seen.value:6.3f}   {seen.low:.3f}-{seen.high:.3f}  {seen.at_least:8g}  "
                f"{approved:>8}  {seen.k:3}  {seen.queries:7,}  {seen.key}",
                red=seen.verdict != Verdict.OK,
            )
        write(
            f"Ground truth came from the cache for {sum(seen.cached for seen in measurements)} of {len(measurements)}."
        )
        for note in (*self._left_behind({seen.key for seen in measurements}), *self._notes):
            write(note)

    def _left_behind(self, measured: set[str]) -> list[str]:
        """Renaming a test would otherwise shed its threshold unnoticed."""
        files = {key.partition("::")[0] for key in measured - self._approved.keys()}
        return [
            f"{key} has a threshold but did not run. If it was renamed, rename it in {self._path.name} too."
            for key in sorted(self._approved.keys() - measured)
            if key.partition("::")[0] in files
        ]
