import pytest


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    """So that no test resumes from another's journal."""
    monkeypatch.setattr("asktwice.jobs.advise.journal.platformdirs", Cache(tmp_path / "cache"))


class Cache:
    def __init__(self, folder):
        self.user_cache_path = lambda _: folder
