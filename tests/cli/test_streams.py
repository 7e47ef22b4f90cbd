"""No password is echoed, and exit 1 means only a broken contract."""

import json
import os
import shlex
import subprocess
import sys

import numpy as np
import pytest

import asktwice as library
from command import asktwice
from postgres_kit import noise

MISTYPED = [
    "postgresql://me@corp:hunter2@127.0.0.1:1/db",
    "postgresql://me:hunter2 swordfish@127.0.0.1:1/db",
    "postgresql://me:4242 swordfish@127.0.0.1:1/db",
    "postgresql://me:hunter2/swordfish@127.0.0.1:1/db",
    "postgresql://me:hunter2@swordfish/4242@127.0.0.1:1/db",
    "postgresql:/me:hunter2@127.0.0.1:1/db",
    "postgresql//me:hunter2@127.0.0.1:1/db",
    "postgersql://me:hunter2'\\swordfish@127.0.0.1:1/db",
    "me:hunter2@127.0.0.1:1/db",
    "me@corp:hunter2 swordfish@127.0.0.1:1/db",
    "host=127.0.0.1 port=1 password=hunter2 swordfish",
    "qdrant://me:hunter2 swordfish@127.0.0.1:1",
]
PLACES = [
    "{}",
    "recall {}",
    "recall file:rows.npy {}",
    "recall file:rows.npy -k {}",
    "recall file:rows.npy --queries {}",
    "recall file:rows.npy --metric {}",
    "recall file:rows.npy --search {}",
    "history {}",
    "diff file:rows.npy {}",
    "probe reference {}",
    "bench {} faiss:",
    "truth {} rows.npy --metric l2 -o t.npz",
    "dataset show {}",
    "sql install {}",
]


@pytest.fixture(autouse=True)
def rows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("rows.npy", noise(30, 4))


def leaks(text):
    return [word for word in ("hunter2", "swordfish", "4242") if word in text]


@pytest.mark.parametrize("place", PLACES)
def test_no_password_is_echoed_from_a_mistyped_target(place):
    unquoted = [place.format(MISTYPED[1]).split(), place.format(MISTYPED[-2]).split()][
        : 1 + place.startswith("recall {")
    ]
    for arguments in [*(shlex.split(place.format(shlex.quote(target))) for target in MISTYPED), *unquoted]:
        outcome = asktwice(*arguments)
        assert outcome.code == 2 and not leaks(outcome.out + outcome.err), (arguments, outcome.err)


@pytest.mark.parametrize("target", MISTYPED)
def test_no_password_is_in_the_error_of_a_function(target):
    with pytest.raises(library.InputError) as raised:
        library.recall(target)
    assert not leaks(str(raised.value))


def program(*arguments, stdout=subprocess.PIPE, **variables):
    command, variables = [sys.executable, "-m", "asktwice", *arguments], os.environ | variables
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, env=variables, encoding="utf-8")


@pytest.mark.parametrize("arguments", [("sql", "print"), ("--version",)])
def test_a_full_disk_is_one_line_and_no_broken_contract(arguments):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = program(*arguments, stdout=full)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "No space left" in done.stderr


def test_a_closed_pipe_is_no_broken_contract():
    reading, writing = os.pipe()
    os.close(reading)
    done = program("sql", "print", stdout=writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, "")


@pytest.mark.parametrize("error", ["KeyError", "EOFError"])
def test_a_crash_is_one_line_and_no_broken_contract(tmp_path, error):
    """The fault is planted as another package's engine."""
    (tmp_path / "bad-1.dist-info").mkdir()
    (tmp_path / "bad-1.dist-info/METADATA").write_text("Name: bad\nVersion: 1\n")
    (tmp_path / "bad-1.dist-info/entry_points.txt").write_text("[asktwice.stores]\nbad = bad:Store\n")
    (tmp_path / "bad.py").write_text(f"def Store(target):\n    raise {error}(target)\n")
    done = program("indexes", "bad://me:hunter2@host", PYTHONPATH=str(tmp_path))
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and error in done.stderr and not leaks(done.stderr)
    shown = program("indexes", "bad://me:hunter2@host", PYTHONPATH=str(tmp_path), ASKTWICE_TRACEBACK="1").stderr
    assert "bad.py" in shown and not leaks(shown)


def test_an_ascii_terminal_gets_the_report_and_a_program_gets_utf8(tmp_path):
    (tmp_path / "r.jsonl").write_text("[0, 1]\n")
    (tmp_path / "é.jsonl").write_text("[0, 1]\n")
    text = program("score", "é.jsonl", "r.jsonl", PYTHONIOENCODING="ascii")
    assert (text.returncode, "\\xe9.jsonl" in text.stdout) == (0, True)
    data = program("score", "é.jsonl", "r.jsonl", "--json", PYTHONIOENCODING="ascii")
    assert json.loads(data.stdout)["results"][0]["index"] == "é.jsonl"


def test_a_semicolon_typed_for_the_colon_is_not_sent_as_a_role(db):
    outcome = asktwice("indexes", f"postgresql://me;hunter2@/postgres?host={db.server.folder}")
    assert outcome.code == 2 and not leaks(outcome.err)
