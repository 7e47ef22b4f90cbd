"""A query's own filter and k, each figure against numpy."""

import json
import sqlite3
from contextlib import closing
from datetime import date, timedelta
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import asktwice
import builders
import command
from search_kit import ASKED, IDS, ROWS, TENANTS, VECTORS, exact, found, ranked

COUNT = len(ASKED)
WANTS = [None if at % 5 == 0 else at % 4 for at in range(COUNT)]  # each query's tenant
FILTERS = [None if tenant is None else f"tenant = {tenant}" for tenant in WANTS]
KS = [(3, 25, None)[at % 3] for at in range(COUNT)]
PAYLOADS = [{"id": row, "tenant": int(TENANTS[row]), "name": str(name)} for row, name in enumerate(IDS)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def queries(**columns):
    return {"embedding": ASKED, "filter": FILTERS, "k": KS} | columns


def nearest(query, k, tenant, shortlist=None):
    order = ranked(query)[:shortlist]
    return (order if tenant is None else order[TENANTS[order] == tenant])[:k]


def shortlisted(query, k, filter=None, shortlist=40):
    tenant = filter and (filter["="] if isinstance(filter, dict) else int(filter.split()[-1]))
    return IDS[nearest(query, k, tenant, shortlist)].tolist()


def by_numpy(answer, wants=WANTS):
    """`answer` takes a query, its k and its filter."""
    shares = []
    for query, k, tenant in zip(ASKED, KS, wants, strict=True):
        got = answer(query, k or 10, None if tenant is None else f"tenant = {tenant}")
        shares.append(len(set(IDS[nearest(query, k or 10, tenant)]) & set(got)) / (k or 10))
    return np.mean(shares)


SHORTLISTED = by_numpy(shortlisted)
AS_DICTS = [None if tenant is None else {"key": ["tenant"], "=": tenant} for tenant in WANTS]


def recall(given, search=shortlisted, rows=ROWS, **options):
    return asktwice.recall(rows, search=search, queries=given, metric="l2", **options)


def figure(report):
    (result,) = report.results
    return result.judged_recall.value


def saved(name="queries.parquet", **columns):
    frame = pd.DataFrame(queries(embedding=ASKED.tolist(), **columns))
    writers = {"parquet": frame.to_parquet, "csv": frame.to_csv}
    writers.get(name.partition(".")[2], partial(frame.to_json, orient="records", lines=True))(name)
    return name


def logged():
    log = asktwice.QueryLog("queries.log")
    for query, filter, k in zip(ASKED, AS_DICTS, KS, strict=True):
        log.record(query, **({"filter": filter} if filter else {}), k=k)
    return "queries.log"


@pytest.mark.parametrize(
    "given",
    [
        queries,
        logged,
        lambda: pd.DataFrame(queries(embedding=list(ASKED), filter=AS_DICTS)),
        lambda: saved(filter=AS_DICTS),
        lambda: saved("q.csv"),
        lambda: saved("q.csv", filter=[one and json.dumps(one) for one in AS_DICTS]),
        lambda: saved("q.jsonl", filter=AS_DICTS),
    ],
)
def test_each_query_is_judged_under_its_own_filter_and_k(given):
    report = recall(given())
    assert figure(report) == pytest.approx(SHORTLISTED) and SHORTLISTED < 0.9
    notes = " ".join(report.results[0].notes)
    assert "48 of the 60 queries have a filter" in notes and "from 3 to 25" in notes
    assert "does not cover filtered" not in notes and "was passed" not in notes


def test_a_search_that_keeps_to_the_filters_is_whole_and_one_that_drops_them_is_not():
    assert figure(recall(queries(), partial(shortlisted, shortlist=None))) == 1
    dropped = by_numpy(lambda query, k, filter: exact(query, k))
    assert figure(recall(queries(), lambda query, k, **rest: exact(query, k))) == pytest.approx(dropped)
    with pytest.raises(asktwice.InputError, match="no free parameter filter"):
        recall(queries(), exact)


def test_a_files_dates_and_text_are_read_for_a_querys_filter_as_for_where():
    days = [date(2024, 1, 1) + timedelta(row % 50) for row in range(len(IDS))]
    pd.DataFrame({"id": IDS, "day": days, "tenant": TENANTS, "embedding": VECTORS.tolist()}).to_csv("rows.csv")
    where = "day <= '2024-01-20T00:00' AND tenant != 1"
    options = {"search": lambda query, k, filter=None: exact(query, k), "rows": "file:rows.csv"}
    own = figure(recall({"embedding": ASKED, "filter": [where] * COUNT}, **options))
    assert own == figure(recall(ASKED, where=where, **options)) and 0.1 < own < 0.5


@pytest.mark.parametrize(
    ("column", "cell", "says"),
    [
        ("filter", "tenant ==", "query 7 has the filter"),
        ("filter", '{"tenant": 1}', "query 7 has the filter"),
        ("filter", '{"key"', "query 7 .* not JSON"),
        ("filter", '{"key": ["tenant"], "!=": 1, "!=": 2}', "query 7 .* stands twice"),
        ("filter", "tennant = 1", "no column 'tennant' .* the filter of query 7"),
        ("filter", "tenant = '1'", "filter of query 7 compares it with text"),
        *(("k", cell, "query 7 has the k") for cell in (0, 2.5, 10**9)),
    ],
)
def test_a_bad_cell_is_an_error_that_names_its_row(column, cell, says):
    cells = list(queries()[column])
    cells[7] = cell
    with pytest.raises(asktwice.InputError, match=says):
        recall(queries(**{column: cells}), lambda query, k, filter: exact(query, k))


def test_a_column_that_per_names_is_a_group():
    rows = ROWS.rename_columns(["id", "filter", "embedding"])
    given = {"embedding": ASKED, "filter": np.arange(COUNT) % 4}
    assert figure(recall(given, lambda q, k, filter: IDS[nearest(q, k, filter)], rows, per="filter")) == 1


def test_a_searchs_own_filter_language_is_passed_on_where_per_says_what_it_means():
    tenants = [at % 4 for at in range(COUNT)]
    given = {"embedding": ASKED, "tenant": tenants, "filter": [{"tenant": tenant} for tenant in tenants]}
    report = recall(given, lambda q, k, tenant, filter: IDS[nearest(q, k, filter["tenant"])], per="tenant")
    assert figure(report) == 1 and "filters-not-read" in found(report)


@pytest.fixture
def lance(tmp_path):
    import lancedb

    target = builders.lance(tmp_path / "lance", VECTORS, PAYLOADS)
    table = lancedb.connect(tmp_path / "lance").open_table("items")

    def application(query, k, filter, nprobes=2):
        return [row["name"] for row in table.search(query).where(filter or "true").nprobes(nprobes).limit(k).to_list()]

    return target, application


def test_a_store_gets_the_figure_that_its_application_gets(lance):
    target, application = lance
    expected = by_numpy(application)
    for base in (None, VECTORS):
        report = asktwice.recall(target, queries=queries(), set={"nprobes": 2}, base=base)
        assert figure(report) == pytest.approx(expected) and expected < 0.8


def test_tuning_pays_for_the_filters(lance):
    def chosen(filters):
        given = {"embedding": np.tile(ASKED, (5, 1)), "filter": filters * 5}
        return int(asktwice.tune(lance[0], queries=given, at_least=0.7, seed=1).results[0].chosen["nprobes"])

    assert chosen([f"name <= 'doc-12{at % 10}'" for at in range(COUNT)]) > chosen([None] * COUNT)


@pytest.mark.parametrize("engine", ["edge", "chroma", "milvus"])
def test_every_engine_is_sent_each_querys_filter_and_k(tmp_path, engine):
    build, setting = getattr(builders, engine), {"edge": "hnsw_ef=600", "chroma": "ef_search=600"}
    target = build(f"chroma:{tmp_path}" if engine == "chroma" else tmp_path, VECTORS, PAYLOADS)
    (result,) = asktwice.recall(target, queries=queries(), set=setting.get(engine, "nprobe=128")).results
    assert (result.k, result.short_queries) == (25, 0) and result.judged_recall.value > 0.97


def test_a_filter_that_the_store_means_otherwise_is_refused_and_one_it_cannot_say_is_an_error(tmp_path):
    payloads = [{"tenant": row % 4} if row % 2 else {"other": 1} for row in range(len(VECTORS))]
    target = builders.chroma(f"chroma:{tmp_path}", VECTORS, payloads)
    refused = asktwice.recall(target, queries=queries(filter=[*FILTERS[:-1], "tenant != 1"]))
    assert "query 59, tenant != 1" in found(refused)["filter-disagrees"]
    with pytest.raises(asktwice.InputError, match="cannot say the filter of query 59"):
        asktwice.recall(target, queries=queries(filter=[*FILTERS[:-1], "tenant IS NULL"]))


def test_an_index_file_takes_a_k_and_no_filter(tmp_path):
    target = builders.faiss_file(tmp_path, VECTORS)
    with pytest.raises(asktwice.InputError, match="holds no fields"):
        asktwice.recall(target, queries=queries())
    assert asktwice.recall(target, queries=queries(filter=[""] * COUNT)).results[0].k == 25


def test_postgres_takes_a_k_and_runs_no_filter_from_a_file(db):
    db.load(VECTORS)
    db.run("SET hnsw.ef_search = 12; SET enable_seqscan = off")

    def application(query, k, filter):
        select = "SELECT id FROM items ORDER BY embedding <-> %s::vector LIMIT %s"
        return IDS[[row for (row,) in db.run(select, str(query.tolist()), k)]]

    run = partial(asktwice.recall, db.target, set={"hnsw.ef_search": 12, "enable_seqscan": "off"})
    expected, unfiltered = by_numpy(application, [None] * COUNT), {"embedding": ASKED, "k": KS}
    select = "SELECT id FROM items ORDER BY embedding <-> :query LIMIT "
    for options in ({}, {"truth": "server"}, {"statement": select + ":k"}):
        assert figure(run(queries=unfiltered, **options)) == pytest.approx(expected)
    with pytest.raises(asktwice.InputError, match="has the k 25"):
        run(queries=unfiltered, statement=select + "10")
    for options in ({}, {"where": "id >= 0"}):
        with pytest.raises(asktwice.InputError, match=r"query 1 has a filter of its own.*`per=`.*`traffic=`"):
            run(queries=queries(), **options)
    twice = "SELECT id, embedding <-> %s FROM items ORDER BY embedding <-> %s LIMIT %s"
    for options in ({"per": "id % 4 AS tenant"}, {"statement": twice}):
        assert "filters-not-read" in found(run(queries=queries(), **options))


@pytest.mark.parametrize(("column", "parameter"), [("filter", ":filter"), ("filter", "$2"), ("k", "$2")])
def test_a_column_that_a_statement_binds_keeps_that_meaning(db, column, parameter):
    db.load(VECTORS)
    vector = "$1" if parameter == "$2" else ":query"
    select = f"SELECT id, {parameter}::text FROM items ORDER BY embedding <-> {vector} LIMIT 10"
    report = asktwice.recall(db.target, queries={"embedding": ASKED, column: ["any ("] * COUNT}, statement=select)
    assert report.results[0].k == 10 and figure(report) > 0.9 and "filters-not-read" not in found(report)


def format_of(state):
    with closing(sqlite3.connect(state)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def test_a_baseline_keeps_each_querys_filter_and_k():
    def passing(query, k, **rest):
        return shortlisted(query, k, **rest)

    options = {"metric": "l2", "state": "state.db", "search": passing}
    assert asktwice.approve(ROWS, queries=queries(filter=AS_DICTS), **options).exit_code == 0
    assert format_of("state.db") == 2
    (same,) = asktwice.check(ROWS, **options).results
    assert (same.verdict, same.current) == ("ok", pytest.approx(SHORTLISTED))
    (worse,) = asktwice.check(ROWS, **options | {"search": partial(shortlisted, shortlist=12)}).results
    assert (worse.verdict, worse.current) == ("critical", pytest.approx(by_numpy(partial(shortlisted, shortlist=12))))


def test_queries_that_gained_filters_since_approval_are_not_taken_for_drift():
    options = {"metric": "l2", "state": "state.db", "search": partial(shortlisted, shortlist=25)}
    assert asktwice.approve(ROWS, queries=ASKED, **options).exit_code == 0 and format_of("state.db") == 2
    report = asktwice.check(ROWS, queries=queries(embedding=ASKED + 0.1), **options)
    assert report.exit_code == 0 and "Approve again" in found(report)["no-fresh-queries"]


@pytest.mark.parametrize("suffix", [".npz", ".parquet", ".csv", ".jsonl", ".hdf5"])
def test_truth_and_score_keep_to_each_querys_filter_and_k(suffix):
    pq.write_table(ROWS, "rows.parquet")
    files, truth = ("rows.parquet", saved()), f"truth{suffix}"
    assert command.asktwice("truth", *files, "-o", truth, "--metric", "l2", "-k", 12).code == 0
    if suffix == ".npz":
        lists = [row[row >= 0].tolist() for row in np.load(truth)["neighbors"]]
        assert lists == [nearest(q, k or 12, t).tolist() for q, k, t in zip(ASKED, KS, WANTS, strict=True)]
    # Each list goes on past its k, where it must earn nothing.
    answers = [shortlisted(q, k or 10, one)[::-1] for q, k, one in zip(ASKED, KS, FILTERS, strict=True)]
    answers = [[*ids[:2], "doc-none", ids[2]] if k == 3 else ids for ids, k in zip(answers, KS, strict=True)]
    pq.write_table(pa.table({"ids": answers}), "results.parquet")
    expected = SHORTLISTED - KS.count(3) / 3 / COUNT
    for scan in ((), ("--base", files[0], "--queries", files[1])):
        scored = command.asktwice("score", "results.parquet", truth, "--json", *scan).result
        assert scored["judged_recall"]["value"] == pytest.approx(expected) and scored["ceiling"] == 1


def test_a_search_with_its_own_filter_language_needs_no_parameter_for_per():
    wants = [at % 4 for at in range(COUNT)]
    given = queries(filter=[{"=": tenant} for tenant in wants], tenant=wants)
    assert recall(given, per="tenant").results[0].judged_recall.value == pytest.approx(by_numpy(shortlisted, wants))


def test_filters_that_no_row_meets_are_named_and_the_ceiling_bounds_the_recall():
    (result,) = recall(queries(filter=["tenant = 9" if k == 25 else None for k in KS])).results
    assert "tenant = 9" in next(one.message for one in result.findings if one.code == "empty-filters")
    assert result.recall.value <= result.ceiling < 1
    assert "empty-filters" not in {one.code for one in recall(queries()).results[0].findings}
