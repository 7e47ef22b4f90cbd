"""Every report opens with its worst result, one cause and the statement to run: in a terminal, and in Chromium."""

import json
import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import asktwice as api
import builders
from asktwice import recall
from asktwice.cli.flags import with_flags
from asktwice.report import axes, outline
from asktwice.report.run import Run
from asktwice.scoring.interval import Interval
from command import asktwice, finding
from page_kit import browser_page, first_screen
from postgres_kit import literal, noise, scratch_database
from search_kit import IDS, QUERIES, ROWS, exact, lossy
from traffic_kit import application, load_docs, questions

MARKUP = "<img src=x>\x1b[2J\u202e\nDROP"


@pytest.fixture(scope="module")
def page():
    with browser_page() as page:
        yield page


@pytest.fixture(scope="module")
def shop(server):
    """Two healthy indexes, whose names sort before that of the one that ails."""
    with scratch_database(server) as db:
        for table in ("articles", "authors"):
            db.load(noise(300, 4), table)
        db.load(noise(2000, 16), "products", "ivfflat (embedding) WITH (lists = 40)")
        db.run(f"ALTER DATABASE {db.name} SET ivfflat.probes = 2")
        yield db


@pytest.fixture(scope="module")
def docs(server):
    with scratch_database(server) as db:
        yield load_docs(db)


@pytest.fixture
def opening(page, tmp_path):
    """Run a command, and give the words that both its text and its page open with, and the whole text."""

    def run(*arguments):
        outcome = asktwice(*arguments, "--html", tmp_path / "page.html")
        words = first_screen(page, tmp_path / "page.html")
        text = outcome.out[
            re.search(r"(?m)^(critical|warning|refused|inconclusive|ok|measured): ", outcome.out).start() :
        ]
        lead = text.partition("\n\n")[0]
        assert " ".join(lead.replace(":", "", 1).replace("`", "").split()) == words and lead.count("\n") < 20
        return words, " ".join(text.split())

    return run


def test_recall_leads_with_the_ailing_index_folds_the_healthy_and_says_each_caveat_once(shop, opening, page):
    words, text = opening("recall", shop.target, "--sample", 150, "--at-least", 0.8)
    assert words.startswith("critical public.products_index, the worst of 6 results Recall@10 is 0.")
    assert "rows (not real queries), which breaks the contract of 0.8. Cause (too-few-probes)" in words
    assert re.search(r"SET ivfflat.probes = \d+;$", words)
    assert page.locator("details:not([open]) .verdict").all_inner_texts() == ["ok"] * 4
    assert "hnsw on public.articles" not in text and "hnsw on public.articles" in page.content()
    for caveat in ("does not cover filtered search", "may be far higher or lower"):
        assert (text.count(caveat), page.content().count(caveat)) == (1, 1)


def test_a_loss_with_no_cause_asks_for_a_contract_by_its_flag(shop):
    result = replace(api.recall(shop.target, sample=50).results[0], findings=(), judged_recall=Interval(0.8, 0.7, 0.9))
    assert outline.opening(with_flags(Run("recall", "", [result]))).lines[-1].endswith("need: --at-least 0.95.")


def test_check_history_and_approve_lead_with_the_drop(shop, opening, tmp_path):
    kept = (shop.target, "--state", tmp_path / "state.db")
    approved = asktwice("approve", *kept, "--sample", 100, "--source", "rows", "--set", "ivfflat.probes=30")
    assert approved.code == 0
    words, text = opening("check", *kept, "--set", "ivfflat.probes=1")
    assert words.startswith("critical public.products_index, the worst of 3 results") and "down from a base" in words
    assert re.search(r"Cause \(setting-changed\): ivfflat.probes was 30 and is 1 .* ivfflat.probes = 30;", words)
    assert "may be far higher or lower" in text
    words, _ = opening("history", *kept)
    assert words.startswith("critical public.products_index, on stored rows") and "setting-changed" in words
    lower = ("approve", *kept, "--index", "products_index", "--sample", 100, "--source", "rows")
    words, text = opening(*lower)
    assert re.search(r"^warning .* lower-baseline: .* Cause \(too-few-probes\).* ivfflat.probes = \d+;$", words)
    assert asktwice(*lower, "--accept-lower", "--note", "cheaper").code == 0
    assert "critical" not in asktwice("history", *kept).out.partition("\n\n")[0]  # that baseline is replaced


def test_a_drop_larger_than_the_baseline_is_shown_in_no_form_for_people(shop, opening, page, tmp_path):
    kept = (shop.target, "--state", tmp_path / "state.db", "--index", "products_index", "--source", "displaced")
    approved = asktwice("approve", *kept, "--sample", 8, "--accept-lower", "--note", "few", "--json")
    assert "sure to see no drop of any size" in finding(approved.result, "small-baseline")
    _, text = opening("check", *kept)
    assert " no size " in text and page.text_content("[data-name='catches a drop of']") == "no size"


def test_traffic_leads_with_the_shape_that_loses_most_and_names_its_filter_values(docs, opening, tmp_path):
    with application(docs, log := tmp_path / "log") as app:
        for query, tenant in questions():
            app.search("SELECT id FROM docs ORDER BY embedding <=> $1 LIMIT 3", [literal(query)], None)
            filtered = "SELECT id FROM docs WHERE tenant = $2 ORDER BY embedding <=> $1 LIMIT 10"
            app.search(filtered, [literal(query), tenant], None)
    words, text = opening("recall", docs.target, "--traffic", log, "--show-column", "body")
    assert "50.0% of the searches are: SELECT id FROM docs WHERE tenant =" in words and "of all traffic: 0." in words
    assert re.search(r"Cause \(.*\).* ALTER DATABASE .*;$", words) and "not real" not in text
    assert re.search(r"the search at log:\d+, with filter value \d: recall 0.* nearest\): (red|grey|brown) ", text)


def test_groups_are_named_and_their_table_says_how_it_is_sorted_and_cut(docs, opening):
    _, text = opening("recall", docs.target, "--per", "tenant", "--source", "rows", "--sample", 200, "--at-least", 0.9)
    assert re.search(r"for 8 of the 8 groups asked about. It is 0.\d\d with tenant = \d;", text)
    assert re.search(r"Worst groups: 5 of 8 .* Sorted by the top of recall's interval", text)
    assert re.search(r"stored row id=\d+, with tenant = \d: recall 0.\d\d. It missed id=\d+ \(", text)


def test_tunes_page_has_the_contract_todays_setting_and_labelled_points(shop, opening, page):
    words, _ = opening("tune", shop.target, "--index", "products_index", "--at-least", 0.8, "--sample", 100)
    chosen = re.search(r"SET ivfflat.probes = (\d+);", words)[1]
    assert f"ivfflat.probes={chosen} keeps the contract of 0.8" in words and "provisional" in words
    assert re.search(r"Today ivfflat.probes is 2, for a recall of 0.[1-5]\d\d, which breaks it.", words)
    assert {"contract 0.8", "2, today", f"{chosen}, chosen", "4"} <= set(page.locator(".label").all_text_contents())


def test_diff_leads_with_the_rows_that_differ(opening, tmp_path):
    pq.write_table(ROWS, tmp_path / "a.parquet")
    pq.write_table(ROWS.slice(25), tmp_path / "b.parquet")
    sides = (f"file:{tmp_path}/{name}.parquet" for name in "ab")
    words, _ = opening("diff", *sides, "--metric", "l2", "--sample", 20)
    assert words.startswith("critical The rows A has 600 rows, and B has 575 of them. Rows that differ: 25 missing")


def test_bench_leads_with_its_worst_and_best_and_draws_each_series_in_its_own_colour(opening, page, tmp_path):
    pq.write_table(pa.table({"embedding": list(noise(1000, 16))}), tmp_path / "rows.parquet")
    sweep = ("--build", "M=2,8,16", "--sweep", "ef=10,200", "--repeat", 1, "--at-least", 0.8)
    words, _ = opening("bench", f"file:{tmp_path}/rows.parquet", "hnswlib:", "--metric", "l2", "--sample", 60, *sweep)
    assert re.search(r"^critical .*\(M=2\), ef=10, the worst of 6 .*not real queries.* The fastest of those: ", words)
    strokes = "all => all.map(one => getComputedStyle(one).stroke)"
    lines, legend = (page.locator(kind).evaluate_all(strokes) for kind in (".series", ".legend line"))
    assert lines == legend and len(set(lines)) == 3
    assert all(
        re.fullmatch(r"(15|[1-8])0*", tick.replace(",", "")) for tick in page.locator(".tick").all_text_contents()
    )


@pytest.mark.parametrize(
    ("values", "ticks"),
    [
        ([57, 171], "50 70 100 150 200"),
        ([0.21, 0.25], "0.2 0.3"),
        ([1000], "1,000"),
        ([0.07, 900], "0.01 0.1 1 10 100 1,000"),
    ],
)
def test_a_log_axis_has_round_ticks_that_enclose_the_values(values, ticks):
    x, found = axes.log_axis(values)
    assert [label for _, label in found] == ticks.split()
    assert all(found[0][0] <= x(value) <= found[-1][0] for value in values)


def test_the_probe_leads_with_a_divergence_keeps_its_header_in_view_and_links_by_cause(opening, page, tmp_path):
    cases = {"points": [{"a": 1.0}], "filters": [f"a = {number}" for number in range(40)]}
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    words, _ = opening("probe", "reference", "qdrant-local:", "--cases", tmp_path / "cases.json")
    assert re.search(r'^critical \d+ divergences? .* The commonest is ".* ask: .* reference: .*qdrant-local: ', words)
    page.uncheck("#only")
    page.locator("#matrix tbody tr").nth(30).scroll_into_view_if_needed()
    assert page.locator("#matrix thead").bounding_box()["y"] == pytest.approx(0, abs=1)
    link = page.locator("#matrix a").first
    link.click()
    assert page.inner_text(":target h2") == link.inner_text() and " on " in link.inner_text()


def test_a_missed_rows_text_is_shown_as_text_and_cut_short(page, tmp_path):
    rows = ROWS.append_column("title", [[f"{name} {MARKUP}" + " long" * 100 for name in IDS]])
    report = recall(rows, search=lossy, metric="l2", source="rows", sample=30, show_column="title")
    worst = report.to_dict()["results"][0]["worst_queries"][0]
    for name, text in [(worst["query"], worst["text"]), *((miss["row"], miss["text"]) for miss in worst["missed"])]:
        assert text.startswith(f"{name.removeprefix('id=')} <img src=x>") and len(text) == 200
    assert r"<img src=x>\x1b[2J\u202e DROP" in " ".join(report.render().split())
    assert not {"\x1b", "\u202e"} & set(report.render())
    (tmp_path / "page.html").write_text(report.render("html"))
    first_screen(page, tmp_path / "page.html")
    assert "<img src=x>" in page.inner_text("li li") and page.locator("img").count() == 0


def test_a_column_that_cannot_be_shown_costs_no_figure_and_turns_no_verdict(shop, tmp_path):
    for target in ((shop.target, "--index", "products_index"), (builders.faiss_file(tmp_path, noise(1000)),)):
        outcome = asktwice("recall", *target, "--source", "rows", "--sample", 20, "--show-column", "titel", "--json")
        assert outcome.code == 0 and "--show-column shows nothing" in finding(outcome.result, "column-not-shown")
        assert "text" not in outcome.result["worst_queries"][0]["missed"][0]
    misspelt = recall(ROWS, search=lossy, metric="l2", queries=QUERIES, show_column="titel")
    assert misspelt and "titel" in misspelt.results[0].findings[-1].message


def test_searches_that_fail_lead_a_result_that_has_no_other_cause():
    def failing(query, k):
        return exact(query, k) if query[0] > -0.5 else 1 / 0

    lead = recall(ROWS, search=failing, metric="l2", queries=QUERIES, at_least=0.9).render().partition("\n\n")[0]
    assert "search-errors: " in lead and "Cause (" not in lead
