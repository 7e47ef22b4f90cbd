"""`check --notify`, through the real Apprise to a receiver on loopback."""

import logging
import shutil
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass, field

import faiss
import pytest

import builders
from asktwice import InputError, check
from command import asktwice, codes
from postgres_kit import noise
from released import kit
from search_kit import serving
from tls_kit import free_port

SECRET = "hunter2"


@dataclass
class Hook:
    url: str = ""
    status: int = 200
    received: list = field(default_factory=list)

    def reply(self, request, body):
        self.received += [body] * (self.status == 200)
        return self.status, {"echo": request.path}, {}

    def news(self):
        """What has come since it was last asked."""
        news, self.received = self.received, []
        return [f"{one['title']}\n{one['message']}" for one in news]


@pytest.fixture
def hooks():
    first, second = Hook(), Hook()
    with serving(first.reply) as one, serving(second.reply) as other:
        first.url, second.url = (f"{url.replace('http://', f'json://me:{SECRET}@')}/{SECRET}" for url in (one, other))
        yield first, second


class Watched:
    """An approved index file, whose own nprobe decides its recall."""

    def __init__(self, folder):
        self.target = builders.faiss_file(folder, noise(1000))
        self.file, self.state = folder / "items.faiss", folder / "state.db"
        self.probe(16)
        self.approve()

    def approve(self, *options):
        sample = ("--source", "rows", "--sample", 60, "--seed", 1)
        assert asktwice("approve", self.target, "--state", self.state, *sample, *options).code == 0

    def probe(self, lists):
        index = faiss.read_index(str(self.file))
        index.nprobe = lists
        faiss.write_index(index, str(self.file))

    def check(self, *hooks, options=()):
        told = (word for hook in hooks for word in ("--notify", hook.url))
        outcome = asktwice("check", self.target, "--state", self.state, "--quiet", "--seed", 2, *told, *options)
        assert SECRET not in outcome.out + outcome.err and SECRET.encode() not in self.state.read_bytes()
        return outcome


@pytest.fixture
def watched(tmp_path):
    return Watched(tmp_path)


def test_a_drop_and_a_recovery_are_each_told_once_with_the_cause(watched, hooks):
    hook = hooks[0]
    assert (watched.check(hook).code, hook.news()) == (0, [])
    watched.probe(1)
    assert watched.check(hook, options=["--dry-run"]).code == 0 and not hook.received
    assert watched.check(hook).code == 1 and hook.received[0]["type"] == "failure"
    (told,) = hook.news()
    assert told.startswith(f"asktwice check is critical: {watched.target}") and "is critical, and was ok." in told
    assert "Cause (setting-changed): nprobe was 16 and is 1" in told and "not real queries" in told
    assert "--queries" in told
    assert (watched.check(hook).code, hook.news()) == (1, [])
    watched.probe(16)
    assert watched.check(hook).code == 0
    (told,) = hook.news()
    assert told.startswith("asktwice check is ok") and "is ok, and was critical." in told
    assert (watched.check(hook).code, hook.news()) == (0, [])


def test_each_baseline_has_its_own_standing_and_so_has_a_check_with_other_settings(watched, hooks):
    hook = hooks[0]
    watched.approve("-k", 5)
    watched.check(hook, options=["--set", "nprobe=1"])
    assert "(with --set), is critical" in hook.news()[0]
    assert (watched.check(hook).code, hook.news()) == (0, [])
    watched.probe(1)
    watched.check(hook, options=["-k", 5])
    assert "at k = 5" in hook.news()[0]
    watched.check(hook)
    (told,) = hook.news()
    assert "at k = 10" in told and "at k = 5" not in told
    watched.probe(16)
    watched.approve()
    watched.probe(1)
    watched.check(hook)
    assert "at k = 10, on stored rows, is critical." in hook.news()[0]  # a drop from the new baseline


def test_a_failed_delivery_is_never_silent_and_is_tried_again_for_that_receiver_alone(watched, hooks):
    well, down = hooks
    watched.probe(1)
    down.status = 500
    outcome = watched.check(*hooks, options=["--json"])
    assert (outcome.code, codes(outcome.json), len(well.news())) == (1, {"not-notified"}, 1)
    down.status = 200
    assert (watched.check(*hooks).code, well.news(), len(down.news())) == (1, [], 1)
    watched.probe(16)
    down.status = 500
    outcome = watched.check(*hooks, options=["--format", "prometheus"])
    assert outcome.code == 2 and "could not be sent to URL 2 (JSON)" in outcome.err
    down.status = 200
    assert watched.check(*hooks).code == 0 and "is ok, and was critical" in down.news()[0]


def test_a_drop_that_passed_while_the_receiver_was_down_is_still_told(watched, hooks):
    hook = hooks[0]
    hook.status = 503
    for lists in (1, 16):
        watched.probe(lists)
        watched.check(hook)
    hook.status = 200
    assert watched.check(hook).code == 0 and "is ok. It was critical at 20" in hook.news()[0]
    assert (watched.check(hook).code, hook.news()) == (0, [])


def test_a_target_that_cannot_be_reached_is_told_once_and_so_is_its_return(watched, hooks):
    hook = hooks[0]
    away = watched.file.rename(watched.file.with_suffix(".away"))
    hook.status = 500
    assert "could not be sent" in watched.check(hook).err
    hook.status = 200
    assert [watched.check(hook).code for _ in range(2)] == [2, 2]
    (told,) = hook.news()
    assert told.startswith("asktwice check is unable to run") and "items.faiss" in told.splitlines()[-1]
    away.rename(watched.file)
    assert watched.check(hook).code == 0 and "The check itself is ok, and was unable to run." in hook.news()[0]


def test_python_reads_the_environment_and_neither_logs_a_url_nor_sends_a_password(hooks, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("ASKTWICE_NOTIFY", " ".join(hook.url for hook in hooks))
    caplog.set_level(1)
    target = f"postgresql://me:{SECRET}@127.0.0.1:{free_port()}/shop"
    with pytest.raises(InputError, match="Cannot reach Postgres"):
        check(target, state=tmp_path / "state.db", notify=[])
    assert not hooks[0].received
    hooks[1].status = 500
    with pytest.raises(InputError, match=r"Cannot reach Postgres.*URL 2 of ASKTWICE_NOTIFY"):
        check(target, state=tmp_path / "state.db")
    (told,) = hooks[0].news()
    assert "Cannot reach Postgres" in told and SECRET not in told + caplog.text
    assert logging.getLogger("urllib3").propagate


@pytest.mark.parametrize(
    "url", ["", SECRET, f"slak://{SECRET}/b/c", f"slack://{SECRET}", f"json:/me:{SECRET}@[", f"a {SECRET}"]
)
def test_a_mistyped_url_is_refused_unquoted_before_anything_is_measured(tmp_path, caplog, url):
    caplog.set_level(1)
    outcome = asktwice("check", f"faiss:{tmp_path}/absent", "--state", tmp_path / "state.db", "--notify", url)
    assert (outcome.code, "--notify: Apprise does not understand URL 1" in outcome.err) == (2, True)
    assert SECRET not in outcome.out + outcome.err + caplog.text and not list(tmp_path.iterdir())


def test_a_url_that_lost_its_flag_is_not_quoted(hooks):
    outcome = asktwice("check", "faiss:absent", "--notify", hooks[0].url, hooks[1].url)
    assert (outcome.code, "not shown" in outcome.err, SECRET in outcome.err) == (2, True, False)


def test_without_the_extra_it_says_how_to_install_it(tmp_path, hooks, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    outcome = asktwice("check", f"faiss:{tmp_path}/absent", "--state", tmp_path / "state.db", "--notify", hooks[0].url)
    assert (outcome.code, "pip install '.[notify]'" in outcome.err) == (2, True)


def test_the_first_releases_state_keeps_its_format_until_there_is_something_to_tell(tmp_path, hooks):
    def format_after(*options):
        asktwice("check", f"faiss:{tmp_path}/items.faiss", "--state", state, "--notify", hooks[0].url, *options)
        with closing(sqlite3.connect(state)) as database:
            return database.execute("PRAGMA user_version").fetchone()[0]

    shutil.copy(kit.FILES / "items.faiss", tmp_path)
    (state := tmp_path / "state.db").write_bytes(kit.unpacked("state.db"))
    kit.rewrite_state(state, kit.places(tmp_path).items())
    assert (format_after("--seed", 2), hooks[0].news()) == (1, [])
    assert (format_after("--seed", 2, "--set", "nprobe=1"), len(hooks[0].news())) == (4, 1)
