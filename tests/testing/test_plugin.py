import json
import os
import subprocess
import sys

import pytest

from asktwice.model.errors import InputError
from asktwice.testing import thresholds

SUITE = """
import os, numpy as np, pytest
from asktwice.testing import assert_recall, hard_data

base, queries = hard_data(200, 4, 200, traits=())

def search(query, k):
    return np.linalg.norm(base - query, axis=1).argsort()[int(os.environ["MISSES"]):][:k]

@pytest.mark.parametrize("k", [10, 20])
def test_search(k):
    assert_recall(search, base, queries, k=k, at_least=0.5)
"""
KEY = "test_suite.py::test_search[10]"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)

    def run(misses, *options):
        plugins = ("-p", "asktwice.testing.plugin", "-p", "xdist.plugin")
        variables = os.environ | {"MISSES": str(misses), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        command = [sys.executable, "-m", "pytest", *plugins, *options]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return run


def test_a_threshold_rises_with_a_flag_and_falls_only_with_a_reason(run, tmp_path):
    file = tmp_path / "asktwice-thresholds.json"

    def entries():
        return json.loads(file.read_text())["thresholds"]

    code, out = run(1)
    assert (code, file.exists()) == (0, False)
    assert "ok        0.900" in out
    assert "cache for 0 of 2" in out

    code, out = run(1, "--asktwice-approve", "-n", "2")
    assert (code, len(entries())) == (0, 2)
    assert "ok        0.900" in out
    assert "cache for 2 of 2" in out
    first = entries()[KEY]["at_least"]
    assert 0.8 < first < 0.9

    assert run(0, "--asktwice-approve")[0] == 0
    raised = file.read_text()
    assert entries()[KEY]["at_least"] > first

    code, out = run(3, "--asktwice-approve")
    assert (code, file.read_text()) == (1, raised)
    assert "--asktwice-reason" in out

    assert run(3, "--asktwice-approve", "--asktwice-reason", "half the memory", "-k", "10", "-n", "1")[0] == 0
    assert entries()[KEY]["at_least"] < 0.7
    assert [step.get("reason") for step in entries()[KEY]["history"]] == [None, None, "half the memory"]
    assert entries()["test_suite.py::test_search[20]"]["at_least"] > 0.9

    lowered = file.read_text()
    assert run(12, "--asktwice-approve", "--asktwice-reason", "below the test's own contract")[0] == 1
    assert file.read_text() == lowered


def test_a_threshold_left_behind_by_a_rename_is_pointed_out(run, tmp_path):
    document = {"schema": 1, "thresholds": {"test_suite.py::test_old": {"at_least": 0.99}}}
    (tmp_path / "asktwice-thresholds.json").write_text(json.dumps(document), encoding="utf-8-sig")
    assert "test_old has a threshold but did not run" in run(0, "-p", "no:cacheprovider")[1]


def test_a_damaged_file_or_a_blank_reason_stops_the_run(run, tmp_path):
    assert run(0, "--asktwice-approve", "--asktwice-reason", " ")[0] == pytest.ExitCode.USAGE_ERROR
    (tmp_path / "asktwice-thresholds.json").write_text("<<<<<<< HEAD")
    code, out = run(0)
    assert code == pytest.ExitCode.USAGE_ERROR
    assert "merge conflict" in out


@pytest.mark.parametrize(
    ("schema", "entries", "said"),
    [
        ("1", '"t": {"at_least": 0.99}, "t": {"at_least": 0.6}', '"t" stands twice'),
        ("1", '"t": {"at_least": null}', "t has null for at_least"),
        ('"1"', "", "with no quotes"),
    ],
)
def test_a_bad_merge_or_edit_of_the_thresholds_is_named(tmp_path, schema, entries, said):
    (path := tmp_path / "t.json").write_text(f'{{"schema": {schema}, "thresholds": {{{entries}}}}}')
    with pytest.raises(InputError, match=said):
        thresholds.read(path)


def test_loading_the_plugin_imports_nothing_heavy():
    probe = "import sys, asktwice.testing.plugin; print({'numpy', 'hypothesis', 'jinja2'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True) == "set()\n"
