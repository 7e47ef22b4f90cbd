import pytest

from command import asktwice


@pytest.fixture
def guard(db):
    """A database with the SQL installed. `guard.said` collects its notices and warnings."""
    outcome = asktwice("sql", "install", db.target)
    assert outcome.code == 0, outcome.err
    db.said = []
    db.connection.add_notice_handler(lambda notice: db.said.append(notice.message_primary))
    db.call = lambda call, *parameters: float(db.run(f"SELECT recall_guard.{call}", *parameters)[0][0])
    db.check = lambda: db.run("SELECT * FROM recall_guard.check(p_seed => 1)")
    return db
