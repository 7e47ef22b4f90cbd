import json
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

from asktwice.filters import matches, parse
from asktwice.jobs.probe.files import read_cases
from asktwice.jobs.probe.portable import TreeLanguage
from asktwice.model.errors import InputError
from asktwice.stores.probing import Answer, Point, agree
from command import asktwice

NOT_ONE = {"points": [{"a": 1}, {}, {"a": 2}], "filters": ["a != 1"]}


@pytest.fixture
def probe(tmp_path):
    def run(cases, *arguments):
        (tmp_path / "cases.json").write_text(json.dumps(cases), encoding="utf-8-sig")
        return asktwice("probe", *arguments, "--cases", tmp_path / "cases.json", "--json")

    return run


def ids(divergence):
    return {label: answer.get("ids") for label, answer in divergence["answers"].items()}


def run_script(path):
    """With asktwice made impossible to import."""
    code = "import runpy, sys; sys.modules['asktwice'] = None; runpy.run_path(sys.argv[1])"
    return subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=False)


def test_not_equal_finds_an_absent_key_on_chroma_alone_and_the_script_agrees(probe, db, tmp_path):
    outcome = probe(NOT_ONE, "chroma:", "lancedb:", "milvus-lite:", db.target, "reference", "--repro", tmp_path / "r")
    (found,) = outcome.json["divergences"]
    assert outcome.code == 1
    assert found["points"] == [{"id": 2, "payload": {}}]
    assert ids(found) == {"chroma": [2], "lancedb": [], "milvus-lite": [], "postgresql": [], "reference": []}
    again = run_script(tmp_path / "r" / f"divergence_{found['id']}.py")
    assert again.stdout.splitlines() == [f"{label}: {answer}" for label, answer in ids(found).items()]
    assert again.returncode == 1


def test_llamaindex_gives_one_filter_two_meanings(probe, tmp_path):
    targets = ("llamaindex-simple:", "llamaindex-qdrant:", "llamaindex-chroma:")
    (found,) = probe(NOT_ONE, *targets, "--repro", tmp_path / "r").json["divergences"]
    assert found["filter"] == {"filters": [{"key": "a", "operator": "!=", "value": 1}], "condition": "and"}
    assert list(ids(found).values()) == [[2], [], [2]]
    again = run_script(tmp_path / "r" / f"divergence_{found['id']}.py")
    assert again.stdout.splitlines() == [f"{label}: {answer}" for label, answer in ids(found).items()]


@pytest.mark.parametrize("target", ["chroma:", "lancedb:", "milvus-lite:", "qdrant-local:", "qdrant-edge:", "postgres"])
def test_every_translation_agrees_with_the_reference_on_ordinary_values(target, probe, request):
    awkward = 'it\'s "100%" \\ é'
    points = [
        {"n": 1, "s": "x", "f": 0.5, "l": ["p"], "odd key": 1},
        {"n": 5, "s": awkward, "f": 2.5, "l": ["q"], "odd key": 2},
    ]
    filters = [
        *("n = 1", "n != 1", "n < 5", "n <= 1", "n > 1", "n >= 5", "f = 0.5", "n IN (1, 2)", "n NOT IN (1, 2)"),
        *("l HAS 'q'", "s = '" + awkward.replace("'", "''") + "'", '"odd key" = 2', "NOT (n = 1 OR s = 'z')"),
        *("n = 1 AND s = 'x'", "NOT (n = 1 AND s IN ('x'))"),
    ]
    assert all(sum(matches(parse(text), point) for point in points) == 1 for text in filters)
    cases = [{"points": points, "filters": filters}]
    if target != "chroma:":
        nested = [{"m": {"c": 1}, "s": "10% x"}, {"m": {"c": 2}, "s": "100 x"}]
        cases.append({"points": nested, "filters": ["m.c = 1", "s CONTAINS '0%'"]})
    target = request.getfixturevalue("db").target if target == "postgres" else target
    report = probe(cases, "reference", target).json
    assert (report["divergences"], report["compared"]) == ([], report["questions"])


@pytest.mark.parametrize(
    "target",
    ["reference", "qdrant-local:", "qdrant-edge:", "chroma:", "lancedb:", "milvus-lite:", "llamaindex-simple:"],
)
def test_a_store_agrees_with_itself_and_leaves_nothing_behind(target, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    outcome = asktwice("probe", target, target, "--examples", 40, "--seed", 1, "--json")
    assert (outcome.code, outcome.json["divergences"]) == (0, [])
    assert outcome.json["compared"] > 150
    assert list(tmp_path.iterdir()) == []


def test_postgres_agrees_with_itself_and_a_native_filter_cannot_write(db, probe):
    outcome = asktwice("probe", db.target, db.target, "--examples", 20, "--seed", 1, "--json")
    assert (outcome.code, outcome.json["targets"][0]["errors"]) == (0, 0)
    db.run("CREATE TABLE mine AS SELECT 1 AS n")
    cases = {"points": [{"a": 1}], "filters": [{"native": "true; COMMIT; DROP TABLE mine"}]}
    assert probe(cases, db.target, db.target).code == 3
    assert db.run("SELECT n FROM mine") == [(1,)]


def test_a_chroma_server_is_asked_in_chromas_language_and_keeps_only_its_own_collections(probe, tmp_path):
    from asktwice.stores.chroma.client import connect, parse_target

    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [Path(sys.executable).with_name("chroma"), "run", "--path", tmp_path / "db", "--host", "127.0.0.1"]
    with subprocess.Popen([*command, "--port", str(port)], stdout=subprocess.DEVNULL, cwd=tmp_path) as server:
        try:
            target, deadline = f"chroma://127.0.0.1:{port}", time.monotonic() + 60
            while probe(NOT_ONE, target, "chroma:").code == 2 and time.monotonic() < deadline:
                time.sleep(0.2)
            with connect(parse_target(target)) as client:
                client.create_collection("mine", embedding_function=None).add(["1"], [[1.0, 0.0]])
                report = probe({**NOT_ONE, "filters": [{"a": {"$ne": 1}}, "a = 1"]}, target, "chroma:").json
                assert (report["language"], report["compared"], report["divergences"]) == ("chroma", 2, [])
                assert [(found.name, found.count()) for found in client.list_collections()] == [("mine", 1)]
        finally:
            server.kill()


def test_an_error_against_an_answer_diverges_and_unsupported_does_not(probe):
    report = probe({"points": [{"a": 1}], "filters": ["a = 'x'", "a IS MISSING"]}, "reference", "lancedb:").json
    (found,) = report["divergences"]
    assert found["answers"]["reference"] == {"ids": []}
    assert "error" in found["answers"]["lancedb"]
    assert found["columns"] == {"lancedb": {"a": "int64"}}
    assert (report["compared"], sum(report["targets"][1]["unsupported"].values())) == (1, 1)


def test_an_interrupt_that_a_client_would_swallow_still_stops_the_probe_and_cleans_up(tmp_path, monkeypatch):
    from lancedb.db import LanceDBConnection

    create, created = LanceDBConnection.create_table, []

    def create_and_be_interrupted(*arguments):
        created.append(create(*arguments))
        if len(created) == 3:
            with suppress(KeyboardInterrupt):
                signal.raise_signal(signal.SIGTERM)
        return created[-1]

    monkeypatch.setattr(LanceDBConnection, "create_table", create_and_be_interrupted)
    outcome = asktwice("probe", "reference", f"lancedb:{tmp_path}")
    assert (outcome.code, len(created), list(tmp_path.glob("*.lance"))) == (130, 3, [])


def test_having_compared_nothing_is_no_pass(probe):
    outcome = probe({"points": [{"a": 1}], "filters": ["a IS NULL"]}, "reference", "chroma:")
    assert (outcome.code, outcome.json["findings"][0]["code"]) == (3, "nothing-compared")


def test_a_large_case_is_shrunk_and_each_cause_is_told_once(probe):
    points = [{"a": n, "b": "x"} for n in range(20)] + [{"b": "x"}, {"b": "y"}, {"a": [3, 4], "b": "x"}]
    filters = ["(b = 'q' OR a NOT IN (1, 2, 3, 4)) AND b != 'z'", "a != 7", "a = 3 AND b = 'x'"]
    found = probe({"points": points, "filters": filters}, "reference", "chroma:").json["divergences"]
    assert [(each["cause"], each["occurrences"]) for each in found if not each["points"][0]["payload"]] == [
        ("!= on an absent key", 2)
    ]
    assert {len(each["points"]) for each in found} == {1}
    assert all("key" in each["filter"] for each in found)
    assert {"a": [3]} in [each["points"][0]["payload"] for each in found]


@pytest.mark.parametrize("as_json", [True, False])
def test_known_divergences_pass_and_a_new_one_fails(as_json, probe, tmp_path):
    first, known = probe(NOT_ONE, "reference", "chroma:"), tmp_path / "known"
    known.write_text(first.out if as_json else f"# ours\n{first.json['divergences'][0]['id']}  Chroma's $ne\n")
    renamed = {"points": [{"other": "x"}, {}], "filters": ["other != 'y'"]}
    assert probe(renamed, "chroma:", "reference", "--known", known).code == 0
    outcome = probe({"points": [{"a": [1]}], "filters": ["a = 1"]}, "reference", "chroma:", "--known", known)
    assert (outcome.code, outcome.json["findings"][0]["code"]) == (1, "known-not-seen")


def test_a_seed_repeats_a_run_and_the_catalogue_needs_none():
    def run(examples):
        return asktwice("probe", "reference", "qdrant-local:", "--examples", examples, "--seed", 5, "--json")

    assert run(30).out == run(30).out != run(0).out
    text = asktwice("probe", "reference", "qdrant-local:", "--examples", 0)
    assert text.code == 1
    assert all(found["id"] in text.out for found in run(0).json["divergences"])


@pytest.mark.parametrize(
    ("cases", "arguments", "said"),
    [
        (NOT_ONE, [], "two or more"),
        (NOT_ONE, ["chroma"], "and a colon"),
        (NOT_ONE, ["pinecone:"], "No store answers"),
        (NOT_ONE, ["reference", "--like", "docs"], "only Qdrant"),
        (NOT_ONE, ["reference", "--known", "absent.json"], "Cannot read"),
        ([], ["reference"], "no case"),
        ({**NOT_ONE, "filters": ["a ="]}, ["reference"], "Case 1, filter 1"),
        ({**NOT_ONE, "points": [{"id": 1}, {"id": 1}]}, ["reference"], "one id"),
        ({**NOT_ONE, "points": [{"a": float("nan")}]}, ["reference"], "not a finite number"),
        ({**NOT_ONE, "indexes": {"a": "btree"}}, ["reference"], "keyword"),
    ],
)
def test_bad_input_is_one_line(cases, arguments, said, probe):
    outcome = probe(cases, "reference", *arguments)
    assert (outcome.code, outcome.err.count("\n")) == (2, 1)
    assert said in outcome.err


@pytest.mark.parametrize(
    ("ids", "scores", "cut", "same"),
    [
        ((1, 3, 2), (3.0, 1.0, 1.000001), False, True),
        ((1, 2, 4), (3.0, 1.0, 1.0), True, True),
        ((1, 2, 4), (3.0, 1.0, 1.0), False, False),
        ((4, 2, 3), (3.0, 1.0, 1.0), True, False),
        ((2, 1, 3), (3.0, 1.0, 1.0), True, False),
        ((1, 2, 2), (3.0, 1.0, 1.0), True, False),
        ((1, 2, 3), (3.01, 1.0, 1.0), True, False),
        ((1, 2), (3.0, 1.0), True, False),
    ],
)
def test_only_ties_may_change_places(ids, scores, cut, same):
    one, other = Answer((1, 2, 3), (3.0, 1.0, 1.0), cut=(False, cut)), Answer(ids, scores, cut=(False, cut))
    assert agree(one, other) == agree(other, one) == same


def test_the_matrix_shows_each_store_and_a_users_text_stays_text(probe, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    markup = '<img src=x>"""\n'
    cases = {"name": markup, "points": [{"a": markup}, {}], "filters": [f"a != '{markup}'", "a = 'x'"]}
    probe(cases, "reference", "chroma:", "--html", tmp_path / "m.html", "--repro", tmp_path / "r")
    (script,) = (tmp_path / "r").iterdir()
    assert run_script(script).stdout == "reference: []\nchroma: [2]\n"
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=chromium).new_page()
        page.goto((tmp_path / "m.html").as_uri())
        assert page.locator("img").count() == 0
        assert page.locator("#matrix tbody tr:visible").count() == 1
        assert page.locator("#matrix tbody tr:visible td").all_inner_texts()[:2] == ["[]", "[2]"]
        page.uncheck("#only")
        assert page.locator("#matrix tbody tr:visible").count() == 2
        page.click("#matrix a")
        assert "<img src=x>" in page.inner_text(":target")


def test_a_key_that_stands_twice_in_a_case_is_an_error(tmp_path):
    (tmp_path / "c.json").write_text('{"points": [{"a": 1}], "filters": ["a = 1"], "filters": ["a = 2"]}')
    with pytest.raises(InputError, match='"filters" stands twice'):
        read_cases(tmp_path / "c.json", TreeLanguage(None), None)


def test_a_bare_payload_survives_beside_a_vector(tmp_path):
    (tmp_path / "c.json").write_text(json.dumps({"points": [{"a": 1, "vector": [1, 2]}], "filters": ["a = 1"]}))
    (case,) = read_cases(tmp_path / "c.json", TreeLanguage(None), None)
    assert case.data.points == (Point(1, {"a": 1}, {"": [1, 2]}),)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"index": {"a": "integer"}}, 'Write "indexes"'),
        ({"points": [{"payload": {}, "a": 1}]}, "beside its payload"),
        ({"filter": "a = 1", "filters": ["a = 2"]}, "has both"),
    ],
)
def test_no_part_of_a_case_is_dropped_in_silence(change, said, probe):
    outcome = probe(NOT_ONE | change, "reference", "reference")
    assert outcome.code == 2
    assert said in outcome.err


def test_a_filter_of_ones_own_that_was_not_compared_is_named(probe):
    outcome = probe({"points": [{"a": 1}], "filters": ["a = 1", "a IS MISSING"]}, "reference", "qdrant-edge:")
    (found,) = outcome.json["findings"]
    assert (outcome.code, found["code"]) == (0, "case-not-compared")
    assert "a IS MISSING" in found["message"]
    assert "qdrant-edge: " in found["message"]


def test_a_value_that_shrinking_gave_another_type_is_no_error_of_a_store_with_columns(probe, db):
    report = probe({"points": [{"a": True}], "filters": ["a != 1"]}, "reference", db.target, "lancedb:").json
    (found,) = (one for one in report["divergences"] if [p["payload"] for p in one["points"]] == [{"a": "x"}])
    assert list(found["answers"]["lancedb"]) == ["unsupported"]
