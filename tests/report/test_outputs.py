"""Prometheus, JUnit and HTML, read by the programs that they are for."""

import json
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest

from command import asktwice
from page_kit import browser_page, first_screen
from postgres_kit import noise, scratch_database

RULES = Path(__file__).parents[2] / "docs" / "prometheus-rules.yml"
ODD = "<img src=x>\\ \x01é"


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="module")
def decayed(server, tmp_path_factory):
    """The options of a check that finds one index critical and one refused, after a check that passed."""
    with scratch_database(server) as db:
        db.load(noise(1000, 8))
        db.load(noise(300, 8), "other")
        db.run(f'ALTER INDEX items_index RENAME TO "{ODD}"')
        options = (db.target, "--state", tmp_path_factory.mktemp("state") / "state.db")
        asktwice("approve", *options, "--sample", 200, "--source", "rows", "--note", ODD)
        assert asktwice("check", *options).code == 0
        db.run(f"ALTER DATABASE {db.name} SET hnsw.ef_search = 6; TRUNCATE other")
        yield options


def test_promtool_accepts_the_metrics_and_a_refusal_has_no_figure(decayed, tmp_path):
    outcome = asktwice("check", *decayed, "--format", "prometheus", "--output", tmp_path / "recall.prom")
    assert (outcome.code, "critical" in outcome.out) == (1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["recall.prom"]
    text = (tmp_path / "recall.prom").read_text()
    subprocess.run([tool("promtool"), "check", "metrics"], input=text, text=True, check=True)
    (recall,) = [line for line in text.splitlines() if line.startswith("asktwice_recall{")]
    assert 0.3 < float(recall.split()[-1]) < 0.6
    raised = [line for line in text.splitlines() if line.startswith("asktwice_verdict{") and line.endswith(" 1.0")]
    assert [line.split("verdict=")[-1] for line in raised] == ['"critical"} 1.0', '"refused"} 1.0']


def test_the_alerts_fire_on_a_drop_and_when_checks_stop(decayed, tmp_path):
    samples = [line.rsplit(" ", 1) for line in asktwice("check", *decayed, "--format", "prometheus").out.splitlines()]
    # The test's clock starts at zero.
    series = [
        {"series": name, "values": f"{0 if 'timestamp' in name else value}+0x1700"}
        for name, value in samples
        if not name.startswith("#")
    ]

    def firing(at, *alerts):
        names = [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts]
        return {"expr": "count by (alertname) (ALERTS)", "eval_time": at, "exp_samples": names}

    cases = [
        {
            "interval": "1m",
            "input_series": series,
            "promql_expr_test": [
                firing("1h", "VectorRecallDropped"),
                firing("27h", "VectorRecallDropped", "VectorRecallUnchecked"),
            ],
        },
        {"interval": "1m", "input_series": [], "promql_expr_test": [firing("1h", "VectorRecallUnchecked")]},
    ]
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": cases}))
    subprocess.run([tool("promtool"), "check", "rules", RULES], check=True)
    subprocess.run([tool("promtool"), "test", "rules", tmp_path / "test.yml"], check=True)


def test_junit_has_a_failure_for_a_drop_and_an_error_for_a_refusal(decayed, tmp_path):
    suite = ElementTree.fromstring(asktwice("check", *decayed, "--format", "junit").out.encode())[0]
    assert [(case[0].tag, case[0].get("type")) for case in suite] == [("failure", "critical"), ("error", "refused")]
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("2", "1", "1")
    nothing = asktwice("check", decayed[0], "--state", tmp_path / "none.db", "--format", "junit")
    assert ElementTree.fromstring(nothing.out.encode()).get("errors") == "1"


def test_a_report_never_replaces_the_state_and_a_bad_path_costs_no_measurement(decayed, tmp_path):
    assert asktwice("check", *decayed, "--output", decayed[-1]).code == 2
    outcome = asktwice("check", *decayed, "--html", tmp_path / "missing" / "page.html")
    assert (outcome.code, outcome.out) == (2, "")


def test_the_page_shows_everything_in_chromium_and_fetches_nothing(decayed, tmp_path):
    asktwice("check", *decayed, "--html", tmp_path / "check.html")
    with browser_page() as page:
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        assert "<img src=x>" in first_screen(page, tmp_path / "check.html")
        assert page.locator("td .verdict").all_inner_texts() == ["critical", "refused"]
        assert page.locator("img, script").count() == 0
        assert "approve: <img src=x>" in page.inner_text("body")
        assert page.locator(".bar").count() > 0
        assert page.locator(".reference").count() == 2
        assert page.locator(".mark.alarm").count() >= 2
        assert {url.rsplit("/", 1)[-1] for url in requests} == {"check.html"}
