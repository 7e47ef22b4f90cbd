"""A function as the subject."""

import asyncio
import itertools
import sys
import threading
import time
import uuid
from functools import partial

import numpy as np
import pyarrow as pa
import pytest

import asktwice
import command
import search_kit as kit
from search_kit import ASKED, FILTERED, IDS, LOSSY, QUERIES, ROWS, TENANTS, VECTORS, exact, filtered, found, lossy

CLI = ("file:rows.parquet", "--queries", "queries.parquet", "--metric", "l2", "--json")


def recall(search, rows=ROWS, **options):
    return asktwice.recall(rows, search=search, **{"queries": QUERIES, "metric": "l2", "seed": 1} | options)


def figure(report):
    return report.results[0].judged_recall.value


def test_a_lossy_search_has_the_recall_that_numpy_gives_and_an_exact_one_passes():
    report = recall(lossy, at_least=0.8)
    assert (figure(report), report.verdict) == (pytest.approx(LOSSY), "critical")
    assert (report.results[0].index, report.results[0].access_method) == ("search_kit:lossy", "function")
    assert report.results[0].worst_queries[0].missed[0].row.startswith("id=doc-")
    report = recall(exact, at_least=0.8)
    assert (figure(report), report.verdict, found(report)) == (1, "ok", {})


def test_each_query_is_judged_within_its_own_group():
    report = recall(filtered, per="tenant")
    assert figure(report) == pytest.approx(FILTERED)
    assert {group.value for group in report.results[0].groups} == set("0123")


def test_where_narrows_the_truth_and_a_row_outside_it_is_a_miss_but_no_stranger():
    wanted = kit.recall_of(lambda at: filtered(ASKED[at], 10, 2), lambda at: TENANTS == 2)
    assert figure(recall(filtered, where="tenant = 2", set={"tenant": 2})) == pytest.approx(wanted)
    report = recall(exact, where="tenant = 2")
    assert figure(report) == pytest.approx(kit.recall_of(lambda at: exact(ASKED[at], 10), lambda at: TENANTS == 2))
    assert "unknown-ids" in found(report) and "unmatched-ids" not in found(report)


def test_a_drawn_row_finding_itself_is_no_hit():
    def only_itself(query, k):
        return [*exact(query, 1), *IDS[kit.ranked(query)[-k + 1 :]]]

    rows, _ = recall(only_itself, queries=None, sample=30).results
    assert (rows.query_source, rows.recall.value) == ("rows", 0)
    assert [result.recall.value for result in recall(exact, queries=None, sample=30).results] == [1, 1]


def test_a_search_that_ignores_k_is_not_blamed_for_the_rows_that_we_exclude():
    report = recall(lambda query, k: exact(query, 10), queries=None, source="displaced", sample=30)
    assert (report.results[0].k, figure(report)) == (8, 1)
    assert "k-reduced" in found(report)
    assert figure(recall(lambda query, k: exact(query, 5))) == 0.5


def test_it_is_passed_the_columns_that_it_names_and_a_float32_copy_of_the_query():
    seen = []

    def search(vector, text, *, k, unset=None):
        seen.append((vector.dtype, text, unset))
        answer = exact(vector, k)
        vector[:] = 0
        return answer

    report = recall(
        search, queries={"embedding": ASKED.astype(float), "text": [f"q{n}" for n in range(60)], "x": range(60)}
    )
    assert figure(report) == 1
    assert set(seen) == {(np.dtype("f4"), f"q{n}", None) for n in range(60)}
    assert "If it filters by that" in report.results[0].notes[-1]


def test_the_cells_of_a_csv_file_arrive_as_values_unless_the_function_wants_text(folder):
    lines = [f'"{query.tolist()}",{at},007,{at}' for at, query in enumerate(ASKED)]
    (folder / "q.csv").write_text("\n".join(["embedding,number,code,label", *lines]))
    seen = set()

    def search(query, k, number, code, label: str):
        seen.add((type(number), code, type(label)))
        return exact(query, k)

    assert figure(recall(search, queries="q.csv")) == 1
    assert seen == {(int, "007", str)}


@pytest.mark.parametrize(
    "shape",
    [
        np.array,
        tuple,
        iter,
        lambda rows: np.array([rows]),
        lambda rows: [str(row) for row in rows],
        lambda rows: [float(row) for row in rows],
        lambda rows: [*rows, -1, None],
        lambda rows: [np.uint64(row) for row in rows],
    ],
)
def test_ids_come_in_the_shapes_that_libraries_give_them(shape):
    assert figure(recall(lambda query, k: shape(kit.ranked(query)[:k].tolist()), VECTORS)) == 1


def test_a_uuid_matches_its_text():
    ids = np.array([uuid.UUID(int=number) for number in range(len(VECTORS))])
    rows = {"id": [str(one) for one in ids], "embedding": VECTORS}
    assert figure(recall(lambda query, k: ids[kit.ranked(query)[:k]], rows)) == 1


def test_padding_is_a_short_result_and_not_an_unknown_id():
    report = recall(lambda query, k: [*kit.ranked(query)[:7], -1, -1, -1], VECTORS)
    assert (figure(report), list(found(report))) == (pytest.approx(0.7), ["not-diagnosed", "short-results"])


@pytest.mark.parametrize(
    "answer",
    [None, "doc-1", {"doc-1"}, [("doc-1", 0.5)] * 2, [0.5, 0.7], (np.ones((1, 2)), np.ones((1, 2))), [{"id": 1}]],
)
def test_what_is_no_list_of_ids_is_an_error(answer):
    with pytest.raises(asktwice.InputError, match="Return only a list of the rows' ids"):
        recall(lambda query, k: answer)


def test_an_id_that_matches_no_row_is_a_miss_and_a_finding():
    report = recall(lambda query, k: ["gone", "lost", *exact(query, k - 2)])
    assert figure(report) == pytest.approx(0.8)
    assert "120 of the 600 ids returned match no row. The search gave 'gone', 'lost'" in found(report)["unmatched-ids"]
    assert list(found(report)) == ["unmatched-ids", "unknown-ids"]


def test_when_most_ids_match_no_row_there_is_no_figure_but_both_spellings():
    report = recall(lambda query, k: [name.upper() for name in exact(query, k)])
    assert (report.verdict, report.results[0].recall) == ("refused", None)
    assert "gave 'DOC-" in found(report)["ids-do-not-match"] and "id reads 'doc-" in found(report)["ids-do-not-match"]


def test_positions_taken_for_ids_are_pointed_out():
    rows = {"id": np.arange(len(VECTORS)) + 1, "embedding": VECTORS}
    assert (
        "each row's id, and not another number"
        in found(recall(lambda query, k: kit.ranked(query)[:k], rows))["nothing-in-common"]
    )
    assert "nothing-in-common" not in found(recall(lossy))


def test_an_async_search_runs_even_inside_a_running_loop_and_keeps_to_one_of_its_own():
    loops = set()

    async def search(query, k):
        loops.add(asyncio.get_running_loop())
        await asyncio.sleep(0)
        return lossy(query, k)

    async def notebook():
        return recall(search)

    assert figure(asyncio.run(notebook())) == figure(recall(search)) == pytest.approx(LOSSY)
    assert len(loops) == 1


def test_without_a_time_out_it_is_called_on_the_callers_thread():
    threads = set()
    recall(lambda query, k: threads.add(threading.current_thread()) or exact(query, k))
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize("is_async", [False, True])
def test_a_search_that_hangs_counts_as_finding_nothing(is_async):
    released = threading.Event()

    def plain(query, k):
        return released.wait() if (query == ASKED[3]).all() else exact(query, k)

    async def awaited(query, k):
        return await asyncio.Event().wait() if (query == ASKED[3]).all() else exact(query, k)

    report = recall(awaited if is_async else plain, timeout=1)
    released.set()
    assert figure(report) == pytest.approx(59 / 60)
    assert "no answer within 1 s" in found(report)["search-errors"]


def test_a_passing_error_is_not_a_miss():
    calls = itertools.count()

    def search(query, k):
        if next(calls) % 4 == 0:
            raise ConnectionError("reset")
        return exact(query, k)

    report = recall(search)
    assert (figure(report), list(found(report))) == (1, ["searches-retried"])


@pytest.mark.parametrize("error", [ValueError("bad password=hunter2"), SystemExit("bad password=hunter2")])
def test_a_search_that_only_fails_is_refused_at_once(error):
    calls = []

    def search(query, k):
        calls.append(k)
        raise error

    report = recall(search)
    assert (report.verdict, len(calls)) == ("refused", 10)
    assert f"{type(error).__name__}: bad password=***" in found(report)["search-failed"]


def test_a_rate_spaces_the_calls():
    times = []
    recall(lambda query, k: times.append(time.perf_counter()) or exact(query, k), sample=11, rate=50)
    assert times[-1] - times[0] >= 0.19


@pytest.mark.parametrize(
    ("search", "options", "said"),
    [
        (filtered, {"queries": ASKED}, "needs tenant"),
        (exact, {"per": "tenant"}, "has no parameter tenant, so it cannot know"),
        (
            filtered,
            {"set": {"shortlst": 5}},
            "no parameter shortlst. Beside the query and k, it takes: tenant, shortlist",
        ),
        (lambda query: [], {}, "does not take a query and k"),
        (exact, {"ids": "hits[].id"}, "it is for a URL"),
        (exact, {"statement": "SELECT 1"}, "each say what to measure"),
        (None, {"rate": 5}, "Name it with `search=`"),
        (None, {}, "no index to ask"),
        ("exact", {}, "write it as module:function"),
    ],
)
def test_a_search_that_cannot_be_asked_as_described_is_an_error(search, options, said):
    with pytest.raises(asktwice.InputError, match=said):
        recall(search, **options)


def test_tune_finds_a_parameters_cheapest_value_and_passes_over_those_that_fail():
    def search(query, k, tenant, shortlist=20):
        assert shortlist >= k
        return filtered(query, k, tenant, shortlist)

    options = {"search": search, "metric": "l2", "per": "tenant", "at_least": 0.9, "seed": 1, "sample": 150}
    (result,) = asktwice.tune(ROWS, knob="shortlist", **options).results
    assert 30 < (chosen := int(result.chosen["shortlist"])) < 70
    assert result.apply.endswith(f"search(query, k, tenant, shortlist={chosen})")
    assert "shortlist = 1, 2, 4, 8." in found(asktwice.tune(ROWS, knob="shortlist", **options))["values-rejected"]
    assert asktwice.tune(ROWS, knob={"shortlist": [20, 80, 300]}, **options).results[0].chosen == {"shortlist": "80"}
    assert "no-knob" in found(asktwice.tune(ROWS, **options))


def test_the_command_imports_from_the_working_folder_and_keeps_its_prints_out_of_the_report(folder):
    (folder / "helper.py").write_text("from search_kit import lossy")
    (folder / "app.py").write_text(
        "print('loading')\nclass Engine:\n    def search(self, query, k):\n        import helper\n"
        "        print('asked')\n        return helper.lossy(query, k)\nengine = Engine()\n"
    )
    path = list(sys.path)
    for name in ("app:engine.search", "./app.py:engine.search"):
        outcome = command.asktwice("recall", *CLI, "--search", name)
        assert (outcome.result["index"], outcome.result["recall"]["value"]) == (
            "app:engine.search",
            pytest.approx(LOSSY),
        )
        assert outcome.err.startswith("loading\nasked\n")
    assert sys.path == path and not {"app", "helper"} & sys.modules.keys()


@pytest.mark.parametrize(
    ("source", "name", "said"),
    [
        ("", "absent:search", "there is no module absent in"),
        ("def find(query, k): ...", "app:search", "app has no function search. It has: find."),
        ("import absent", "app:search", "Install asktwice beside the application's packages"),
        ("raise SystemExit(0)", "app:search", "importing app raised SystemExit"),
    ],
)
def test_a_search_that_cannot_be_imported_is_one_line(folder, source, name, said):
    (folder / "app.py").write_text(source)
    outcome = command.asktwice("recall", *CLI, "--search", name)
    assert (outcome.code, outcome.err.count("\n")) == (2, 1)
    assert outcome.err.startswith("asktwice: --search: ") and said in outcome.err


def test_a_column_of_the_queries_never_names_code(folder):
    (folder / "planted.py").write_text("open('ran', 'w')")
    queries = QUERIES.append_column("search", pa.array(["planted:run"] * len(ASKED)))
    assert figure(recall(exact, queries=queries)) == 1
    assert not (folder / "ran").exists()


def test_a_key_that_is_passed_as_a_setting_is_not_shown_and_cannot_be_approved(folder):
    options = {"search": lambda query, k, api_key: [], "set": {"api_key": "hunter2"}, "metric": "l2", "sample": 20}
    text = asktwice.recall(ROWS, **options).render("json")
    assert "nothing-in-common" in text and "hunter2" not in text
    with pytest.raises(asktwice.InputError, match="would be stored"):
        asktwice.approve(ROWS, **options)


def test_a_value_that_partial_has_bound_is_not_replaced_by_a_column():
    search = partial(filtered, tenant=2, shortlist=600)
    assert figure(recall(search, where="tenant = 2")) == 1
    for options in ({"search": search}, {"search": filtered, "set": "tenant=2"}):
        with pytest.raises(asktwice.InputError, match="also given one value for all"):
            recall(per="tenant", **options)


def test_a_failure_that_our_thread_or_loop_may_cause_says_so():
    async def awaited(query, k):
        raise RuntimeError

    assert "event loop of asktwice's own" in found(recall(awaited))["search-failed"]
    assert "on another thread" in found(recall(lambda query, k: 1 / 0, timeout=5))["search-failed"]
