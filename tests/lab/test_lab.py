import re
import runpy
import shutil
import webbrowser
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from asktwice import exact_search
from asktwice.lab.cloud import cloud
from asktwice.scoring.interval import mean_interval
from command import asktwice

GraphIndex = runpy.run_path(Path(__file__).resolve().parents[2] / "examples/tutorial/graph_index.py")["GraphIndex"]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return asktwice("lab", "--json", "--output", tmp_path_factory.mktemp("lab") / "my lab.html").result


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])


@pytest.fixture
def page(browser, written, request):
    page, errors, requests = browser.new_page(offline=True, **getattr(request, "param", {})), [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda sent: requests.append(sent.url))
    page.goto(Path(written["path"]).as_uri())
    yield page
    page.close()
    assert (errors, len(requests)) == ([], 1)


@pytest.mark.parametrize(
    ("inverted", "halved", "width", "contract"),
    [
        (False, False, 14, "✓ 90% contract holds"),
        (True, False, 14, "✗ 90% contract broken"),
        (False, True, 40, "✗ 90% contract broken"),
        (True, True, 12, "✗ 90% contract broken"),
    ],
)
def test_the_page_computes_what_the_python_index_and_the_oracle_do(page, written, inverted, halved, width, contract):
    points, queries = cloud(written["seed"])
    index = GraphIndex(points, width, inverted_heap=inverted, halved_bound=halved)
    truth = exact_search(points, queries, 10).ids
    recalls = [np.isin(true, index.search(query, 10)).mean() for query, true in zip(queries, truth, strict=True)]
    expected = mean_interval(recalls)
    page.set_checked("#inverted-heap", inverted)
    page.set_checked("#halved-bound", halved)
    page.fill("#width", str(width))
    page.click("#worst")
    assert page.inner_text("#mean-recall") == f"{expected.value:.3f}"
    assert page.inner_text("#interval") == f"{expected.low:.3f}–{expected.high:.3f}"
    assert page.inner_text("#query-recall") == f"{min(recalls):.2f}"
    assert page.inner_text("#contract") == contract
    assert page.inner_text("#tests") == "✓ All 3 pass"
    drawn = [page.locator(f"#map .{kind}").count() for kind in ("query", "returned", "found", "missed")]
    assert drawn == [1, 10, round(10 * min(recalls)), 10 - round(10 * min(recalls))]
    assert f"visited {page.locator('#map .visited').count()} of" in page.inner_text("#story")


def test_the_halved_bound_draws_more_long_links_nearly_all_one_way_as_the_caption_says(page, written):
    points, counts = cloud(written["seed"])[0], []
    for halved in (False, True):
        links = {(a, b) for a, own in enumerate(GraphIndex(points, halved_bound=halved).links) for b in own}
        long = [(a, b) for a, b in links if np.linalg.norm(points[a] - points[b]) > 0.1]
        page.set_checked("#halved-bound", halved)
        counts.append(list(map(int, re.findall(r"\d+", page.inner_text("#graph")))))
        assert counts[-1][:2] == [len(set(map(frozenset, long))), sum((b, a) not in links for a, b in long)]
    (lines, _, reached, every), (more_lines, one_way, fewer_reached, _) = counts
    assert more_lines > lines and one_way > 0.9 * more_lines and fewer_reached < 0.9 * every < reached
    assert "more long links, not fewer, but nearly all run one way" in page.inner_text("footer")


@pytest.mark.parametrize(
    ("test", "fault"), [("count", "ids.pop()"), ("sorted", "ids.reverse()"), ("distinct", "ids[1] = ids[0]")]
)
def test_the_unit_tests_can_fail(page, test, fault):
    page.evaluate(f"() => {{ for (const ids of sample.answers) {fault}; askOne(); }}")
    assert page.inner_text(f"#test-{test}") == "✗ fails 300"
    assert page.inner_text("#tests") == "✗ 1 of 3 fail"


def test_it_works_by_keyboard_alone(page):
    x, y = page.evaluate("query")
    for key in ("Tab", "Space", "Tab", "Tab", "ArrowRight", "Tab", "ArrowRight", "Shift+ArrowDown"):
        page.keyboard.press(key)
    assert "broken" in page.inner_text("#contract")
    assert page.inner_text("#width-value") == "15"
    assert page.evaluate("query") == pytest.approx([x + 0.01, y + 0.1])


@pytest.mark.parametrize("page", [{"viewport": {"width": 320, "height": 640}, "has_touch": True}], indirect=True)
def test_it_fits_a_phone_and_a_tap_moves_the_query(page):
    assert page.evaluate("document.documentElement.scrollWidth") <= 320
    side = page.locator("#map").bounding_box()["width"]
    page.tap("#map", position={"x": side / 4, "y": side / 2})
    assert page.evaluate("query") == pytest.approx([0.25, 0.5], abs=0.01)


def test_without_a_file_it_opens_a_browser(tmp_path, monkeypatch):
    opened = []
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(webbrowser, "open", opened.append)
    outcome = asktwice("lab", "--seed", 3)
    assert opened == [(tmp_path / "asktwice/lab.html").as_uri()]
    assert "(seed 3)" in outcome.out


def test_a_missing_folder_is_bad_input(tmp_path):
    outcome = asktwice("lab", "--output", tmp_path / "absent/lab.html")
    assert outcome.code == 2
    assert "no folder" in outcome.err
