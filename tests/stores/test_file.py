"""Rows in a file or in memory as the corpus."""

import json
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import asktwice
import builders
import command
import search_kit as kit
from postgres_kit import noise
from search_kit import ASKED, FILTERED, IDS, LOSSY, QUERIES, ROWS, TENANTS, VECTORS, exact, filtered, found, lossy


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def recall(rows, search, **options):
    return asktwice.recall(rows, search=search, **{"queries": QUERIES, "metric": "l2"} | options)


def figure(report):
    return report.results[0].judged_recall.value


def frame():
    return pd.DataFrame({"id": IDS, "tenant": TENANTS, "embedding": VECTORS.tolist()})


def in_parts(path):
    path.mkdir()
    for part in range(3):
        pq.write_table(ROWS.slice(200 * part, 200), path / f"{part}.parquet")


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("rows.parquet", lambda path: pq.write_table(ROWS, path)),
        ("my rows.csv", lambda path: frame().to_csv(path, index=False)),
        ("rows.tsv", lambda path: frame().astype({"tenant": float}).to_csv(path, sep="\t", encoding="utf-16")),
        ("rows.jsonl", lambda path: frame().to_json(path, orient="records", lines=True, double_precision=15)),
        ("parts", in_parts),
    ],
)
def test_an_export_in_any_format_gives_the_recall_that_numpy_gives(folder, name, write):
    write(folder / name)
    assert figure(recall(f"file:{name}", filtered, per="tenant")) == pytest.approx(FILTERED)
    assert (
        recall(folder / name, lossy).target
        == f"file:{folder / name}"
        == recall(f"file://{folder}/{name}", lossy).target
    )


@pytest.mark.parametrize(
    "rows",
    [
        ROWS,
        pa.concat_tables([ROWS.slice(0, 7), ROWS.slice(7)]),
        frame(),
        frame().set_index("id").sample(frac=1, random_state=0),
        frame().assign(embedding=list(VECTORS), tenant=pd.Categorical(TENANTS)),
        {"id": IDS, "tenant": TENANTS, "embedding": VECTORS},
        ROWS.to_pylist(),
    ],
)
def test_a_table_in_memory_does_too(rows):
    assert figure(recall(rows, filtered, per="tenant")) == pytest.approx(FILTERED)


def test_an_export_of_pinecones_shape_is_filtered_by_its_metadata(folder):
    rows = zip(IDS.tolist(), VECTORS.tolist(), TENANTS.tolist(), strict=True)
    lines = (json.dumps({"id": name, "values": values, "metadata": {"tenant": n}}) for name, values, n in rows)
    (folder / "rows.jsonl").write_text("\n".join(lines))
    report = recall("file:rows.jsonl", filtered, per="metadata.tenant", where="metadata.tenant < 9")
    assert figure(report) == pytest.approx(FILTERED) and "groups-assigned" not in found(report)


def test_one_cell_of_text_makes_a_whole_csv_column_text(folder):
    codes = [*["12"] * 300, *["7"] * 299, "007"]
    frame().assign(code=codes, flag=TENANTS == 1, price=TENANTS / 2).to_csv("rows.csv")
    wanted = {"code = '12'": 300, "flag = true": 150, "price >= 1": 300}
    assert {where: recall("file:rows.csv", exact, where=where).results[0].rows for where in wanted} == wanted


def test_dates_and_decimals_can_be_filtered_by():
    rows = {
        "id": IDS,
        "embedding": VECTORS,
        "day": [date(2024, 1, 1 + n) for n in TENANTS],
        "price": [Decimal(int(n)) for n in TENANTS],
    }
    assert recall(rows, exact, where="day >= '2024-01-02' AND price < 3").results[0].rows == 300


def test_ids_that_look_like_numbers_keep_their_spelling(folder):
    ids = np.array([f"2101.{row:05}" if row % 2 else f"{row:04}" for row in range(len(VECTORS))])
    frame().assign(id=ids).to_csv("rows.csv", index=False)
    assert figure(recall("file:rows.csv", lambda query, k: ids[kit.ranked(query)[:k]])) == 1


def test_the_metric_is_assumed_only_where_it_cannot_matter():
    unit = VECTORS / np.linalg.norm(VECTORS, axis=1, keepdims=True)
    report = recall(unit, lambda query, k: kit.ranked(query, unit)[:k], metric=None)
    assert (figure(report), report.results[0].metric) == (1, "cosine")
    for rows in (VECTORS, np.vstack([unit, VECTORS[:1]])):
        with pytest.raises(asktwice.InputError, match="not all of length 1"):
            recall(rows, exact, metric=None)


def test_bits_and_bytes_are_rows_too():
    bits, asked = VECTORS > 0, ASKED > 0
    report = recall(bits, lambda query, k: (bits != query).sum(axis=1).argsort()[:k], queries=asked, metric="hamming")
    assert figure(report) == 1
    coarse = (VECTORS * 3).astype(np.int8)
    assert figure(recall(coarse, lambda query, k: kit.ranked(query, coarse)[:k])) == 1


def test_one_of_several_vector_columns_and_another_column_of_ids_can_be_named():
    rows = {"id": range(len(IDS)), "sku": IDS, "title": VECTORS[::-1], "body": VECTORS}
    with pytest.raises(asktwice.InputError, match="Use one of: title, body"):
        recall(rows, lossy)
    assert figure(recall(rows, lossy, index="body", key="sku")) == pytest.approx(LOSSY)


@pytest.mark.parametrize(
    ("rows", "options", "said"),
    [
        (frame().assign(id=[*IDS[:-1], IDS[5]]), {}, f"row 599: an earlier row has the id '{IDS[5]}' too"),
        (frame().assign(id=[*IDS[:-1], None]), {}, "row 599: it has no id"),
        (frame().drop(columns="id")[100:], {}, "a pandas index that is not its row numbers"),
        (frame().drop(columns="embedding"), {}, "has no vectors in its columns"),
        (np.vstack([VECTORS, np.full((1, 12), np.nan)]), {}, "row 600: the vector holds NaN"),
        (ROWS, {"where": "tenent = 1"}, "no column 'tenent' to filter by. It has 'id', 'tenant'"),
        (ROWS, {"key": "sku"}, "there is no column 'sku'"),
        (ROWS, {"truth": "server"}, "no exact search"),
        (VECTORS[0], {}, r"its shape is \(12,\)"),
        ({"id": [1], "embedding": VECTORS}, {}, "differ in length"),
        ("file:absent.parquet", {}, "does not exist"),
    ],
)
def test_faulty_rows_are_named(rows, options, said):
    with pytest.raises(asktwice.InputError, match=said):
        recall(rows, exact, **options)


def test_the_cost_is_judged_before_the_rows_are_read(folder):
    np.save("rows.npy", np.vstack([VECTORS, np.full((1, 12), np.nan, "f4")]))
    assert recall("file:rows.npy", exact, dry_run=True).results[0].scan_bytes == (folder / "rows.npy").stat().st_size
    assert "scan-too-large" in found(recall("file:rows.npy", exact, max_scan=1000))


def test_what_is_no_store_points_to_an_export_and_a_search(folder):
    pq.write_table(ROWS, "rows.parquet")
    for target in ("pinecone://index", "https://search.example/v1"):
        outcome = command.asktwice("recall", target)
        assert outcome.code == 2 and "file:PATH as TARGET, and a function or a URL with --search" in outcome.err
    assert "file:rows.parquet" in command.asktwice("recall", "rows.parquet").err
    flat = builders.faiss_file(folder, VECTORS, "Flat")
    assert "--search" in command.asktwice("recall", flat).out
    assert figure(recall(flat, lambda query, k: kit.ranked(query)[1 : k + 1])) == pytest.approx(0.9)


def test_a_report_never_replaces_the_rows(folder):
    pq.write_table(ROWS, "rows.parquet")
    outcome = command.asktwice("recall", "file:rows.parquet", "--search", "search_kit:exact", "-o", "rows.parquet")
    assert outcome.code == 2 and pq.read_table("rows.parquet") == ROWS


@pytest.mark.parametrize(
    ("cells", "where", "said"),
    [
        ([*range(599), "N/A?"], "x > 5", "row 599 .*'N/A\\?', which is text, and `where=` compares it with a number"),
        (["1,005"] * 600, "x > 5 OR tenant = 1", "row 0 .*'1,005', which is text"),
        (["03/01/2024"] * 600, "x >= '2024-01-02'", "'03/01/2024', and `where=` compares it with the date"),
        (["y", "n"] * 300, "x != TRUE", "'y', which is text, and `where=` compares it with a truth value"),
    ],
)
@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_a_value_that_the_filter_cannot_be_compared_with_is_named(name, cells, where, said):
    rows = frame().assign(x=list(map(str, cells)))
    rows.to_csv(name) if name == "rows.csv" else rows.to_parquet(name)
    with pytest.raises(asktwice.InputError, match=said if name == "rows.csv" else "row 0: x is"):
        recall(f"file:{name}", exact, where=where)


def test_a_filter_says_whether_a_csv_column_of_digits_is_text():
    frame().assign(tags=[json.dumps(["a", "b"][: n % 3]) for n in range(600)]).to_csv("rows.csv")
    wanted = {"tenant = '1'": 150, "tenant = 1": 150, "tags = 'b'": 200, "tags HAS 'a'": 400}
    assert {where: recall("file:rows.csv", exact, where=where).results[0].rows for where in wanted} == wanted


def test_a_group_with_no_rows_is_passed_in_the_type_of_the_others():
    seen = set()
    recall(
        ROWS, lambda query, k, tenant: seen.add(tenant) or filtered(query, k, tenant), per="tenant", where="tenant > 1"
    )
    assert seen == {0, 1, 2, 3}


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_times_compare_as_times_however_they_are_spelt_and_a_float32_as_it_was_written(name):
    times = pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(np.arange(600), unit="h")
    rows = frame().assign(at=times.tz_convert("Asia/Tokyo"), share=(np.arange(600) % 10 / 10).astype("f4"))
    rows.to_csv(name) if name == "rows.csv" else rows.to_parquet(name)
    wanted = {
        "at <= '2024-01-02'": 25,
        "at < '2024-01-02 12:00:00'": 36,
        "at <= '2024-01-02T12:00+02:00'": 35,
        "at IN ('2024-01-02', '2024-01-03T00:00:00Z')": 2,
        "share <= 0.3": 240,
    }
    assert {where: recall(f"file:{name}", exact, where=where).results[0].rows for where in wanted} == wanted


def test_a_filter_that_cannot_exclude_a_row_is_not_passed_in_silence():
    rows = frame().assign(metadata=[{"deleted": bool(n % 2), "any": n if n % 2 else "x"} for n in range(600)])
    assert "filter-keeps-all" not in found(recall(rows, exact, where="NOT metadata.deleted = TRUE"))
    assert "filter-keeps-all" in found(recall(rows, exact, where="tenant != 9 AND metadata.absent IS MISSING"))
    with pytest.raises(
        asktwice.InputError, match=r"no column 'metadata\.delted' to filter by\. It has 'deleted', 'any'"
    ):
        recall(rows, exact, where="NOT metadata.delted = TRUE")
    with pytest.raises(asktwice.InputError, match="which is a number, and `where=` compares it with text"):
        recall(rows, exact, where="tenant NOT IN ('0', '1')")


@pytest.mark.parametrize("make", [lambda n: date(2024, 1, 1 + n), lambda n: Decimal(n) / 10])
def test_a_group_is_passed_in_the_type_that_the_rows_give_it(make):
    rows = {"id": IDS, "embedding": VECTORS, "shelf": [make(n) for n in TENANTS.tolist()]}
    queries = {"embedding": ASKED, "shelf": [make(n) for n in kit.ASKED_TENANTS.tolist()]}

    def search(query, k, shelf):
        return filtered(query, k, [make(n) for n in range(4)].index(shelf))

    assert figure(recall(rows, search, queries=queries, per="shelf")) == pytest.approx(FILTERED)


def test_an_id_may_be_a_nested_field():
    rows = {"_id": [{"$oid": name} for name in IDS], "embedding": VECTORS}
    assert figure(recall(rows, lossy, key="_id.$oid")) == pytest.approx(LOSSY)


def test_a_frame_may_have_a_column_for_each_dimension():
    assert figure(recall(pd.DataFrame(VECTORS).assign(id=IDS), lossy, queries=pd.DataFrame(ASKED))) == pytest.approx(
        LOSSY
    )


@pytest.mark.parametrize("dimensions", [24, 400])
def test_a_csv_file_in_which_numpy_wrapped_the_vectors_is_read(dimensions):
    vectors = noise(60, dimensions)
    pd.DataFrame({"id": range(60), "embedding": list(vectors)}).to_csv("rows.csv", index=False)
    report = recall("file:rows.csv", lambda query, k: kit.ranked(query, vectors)[:k], queries=noise(9, dimensions, 1))
    assert figure(report) == 1
