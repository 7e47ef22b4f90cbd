import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from asktwice.model.progress import Progress
from asktwice.stores.postgres.server.installation import find_binaries
from asktwice.stores.postgres.server.private import private_server
from log_kit import EVERY_FORMAT, FORMATS, TABLE, Logging
from postgres_kit import scratch_database

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def no_progress_lines(monkeypatch):
    """They would reach stderr only on a slow machine."""
    monkeypatch.setattr("asktwice.cli.progress.SECONDS_A_LINE", 3600)


@pytest.fixture(scope="session")
def shared():
    """The folder of public data sets that may lie beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("../shared is absent")
    return folder


@pytest.fixture(scope="session")
def binaries():
    """ASKTWICE_TEST_POSTGRES picks a major version. Without it, tests get the demo's server."""
    major = os.environ.get("ASKTWICE_TEST_POSTGRES")
    return find_binaries(Progress(), int(major) if major else None)


@pytest.fixture(scope="session")
def server(binaries):
    with private_server(binaries, {"autovacuum": "off", "max_parallel_maintenance_workers": "0"}) as running:
        yield running


@pytest.fixture
def db(server):
    """An empty database with pgvector, on a real server."""
    with scratch_database(server) as database:
        yield database


@pytest.fixture(scope="module")
def logging_server(binaries):
    with private_server(binaries, EVERY_FORMAT) as server:
        yield server


@pytest.fixture
def logging(logging_server):
    """A database with a small table, on a server whose three logs are empty."""
    with scratch_database(logging_server) as db:
        db.run(TABLE)
        db.run("ALTER SYSTEM RESET ALL")
        logging = Logging(db)
        logging.configure(log_line_prefix="%m [%p] %q%u@%d ")
        for suffix in FORMATS:
            logging.file(suffix).write_bytes(b"")
        yield logging


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "binaries" in item.fixturenames:
            item.add_marker("postgres")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """In CI every engine is installed, so a skip would hide one. Only absent data sets may skip."""
    report = yield
    if report.skipped and os.environ.get("CI") and "../shared is absent" not in str(report.longrepr):
        report.outcome = "failed"
    return report
