import pytest

from command import asktwice


@pytest.fixture
def guard(db, tmp_path):
    """Run a command that keeps state against the scratch database."""

    def run(command, *options, target=None, json=True, seeded=True):
        seed = {"approve": ["--seed", 1], "check": ["--seed", 2]}.get(command, []) if seeded else []
        form = ["--json"] if json else []
        return asktwice(command, target or db.target, "--state", run.state, *seed, *form, *options)

    run.state = tmp_path / "state.db"
    return run
