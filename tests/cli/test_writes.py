"""Nothing is written over an input or a store, or to a database that the user did not mean."""

import os
import pty
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from psycopg.conninfo import conninfo_to_dict

import builders
from command import asktwice
from postgres_kit import noise

VECTORS = noise(300, 8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("parts").mkdir()
    np.save("rows.npy", VECTORS)
    np.savetxt("parts/q-1.csv", VECTORS[:5], delimiter=",")
    with h5py.File("data.hdf5", "w") as file:
        file["train"], file["test"], file.attrs["distance"] = VECTORS, VECTORS[:5], "euclidean"
        file["neighbors"] = np.linalg.norm(VECTORS[:5, None] - VECTORS, axis=2).argsort()[:, :5]
    for name in ("app.py", "cases.json", "edge_config.json"):
        Path(name).write_text("{}")
    Path("link.csv").symlink_to("parts/q-1.csv")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "recall faiss:rows.npy -o rows.npy",
        "recall qdrant-edge:. -o edge_config.json",
        "recall lancedb://{}/parts --html parts/new.html",
        "recall file:rows.npy --queries parts/q-*.csv -o link.csv",
        "recall file:rows.npy --queries parts -o parts/../parts/q-1.csv",
        "recall file:rows.npy --search app:search -o app.py",
        "recall file:parts -o rows.npy",
        "recall file:rows.npy -o same --html ./same",
        "approve file:rows.npy --state state.db -o state.db-journal",
        "diff file:rows.npy file:parts --html parts/q-1.csv",
        "bench data.hdf5 faiss:parts -o parts/q-1.csv",
        "probe reference lancedb: --cases cases.json --html cases.json",
        "lab -o data.hdf5",
    ],
)
def test_no_output_lands_on_an_input_or_a_store(tmp_path, command):
    before, outcome = contents(), asktwice(*command.format(tmp_path).split())
    assert outcome.code == 2 and any(why in outcome.err for why in ("is an input", "holds data", "two reports"))
    assert contents() == before


def test_a_check_keeps_its_report_off_the_files_that_its_baseline_reads(tmp_path):
    np.savetxt("asked.csv", noise(200, 8) + 0.5, delimiter=",")
    target = (builders.faiss_file(tmp_path, VECTORS, "HNSW8"), "--state", "state.db")
    assert asktwice("approve", *target, "--queries", "asked.csv").code == 0
    assert "is an input" in asktwice("check", *target, "-o", "asked.csv").err


def test_a_report_replaces_an_older_one_beside_its_inputs(tmp_path):
    target = builders.faiss_file(tmp_path, VECTORS, "HNSW8")
    Path("report.json").write_text("old")
    assert asktwice("recall", target, "--queries", "parts", "--json", "-o", "report.json").code == 0
    assert '"recall"' in Path("report.json").read_text()


@pytest.fixture
def default(db, monkeypatch):
    for name, value in conninfo_to_dict(db.target).items():
        monkeypatch.setenv("PGDATABASE" if name == "dbname" else f"PG{name.upper()}", value)
    return db


def tables(db):
    return db.run("SELECT count(*) FROM pg_tables WHERE schemaname IN ('public', 'recall_guard')")[0][0]


def test_a_default_database_is_named_even_when_all_is_quiet(default):
    outcome = asktwice("bench", "data.hdf5", "", "--quiet", "--phase", "schema", "-k", 5)
    assert f"/{default.name}" in outcome.err and tables(default) == 1


@pytest.mark.parametrize(
    ("command", "answer"),
    [(("bench", "data.hdf5", ""), b"\n"), (("sql", "install"), b"n\n"), (("sql", "install"), b"y\n")],
)
def test_a_terminal_is_asked_before_a_default_database_is_written_to(default, command, answer):
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    done = subprocess.run([sys.executable, "-m", "asktwice", *command], stdin=theirs, stderr=theirs, timeout=120)
    shown = os.read(ours, 4096).decode()
    os.close(ours), os.close(theirs)
    assert f"/{default.name}" in shown
    assert (done.returncode, tables(default) > 0) == ((0, True) if answer == b"y\n" else (2, False))
