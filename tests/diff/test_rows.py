import sqlite3
import uuid
from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import builders
from asktwice import InputError
from asktwice.jobs.diff import ledger
from asktwice.jobs.diff.cells import is_same
from asktwice.model.progress import Progress
from asktwice.stores.chroma import client as chroma
from diff_kit import IDS, ROWS, UNIT, VECTORS, counts, diff, rows, said, table

HALF = VECTORS.astype(np.float16)


def nudged(vectors, by, row=7):
    changed = vectors.copy()
    changed[row, np.abs(changed[row]).argmax()] *= 1 + by
    return changed


def test_a_faithful_copy_in_another_order_passes():
    order = np.random.default_rng(0).permutation(ROWS)
    report = diff(rows(shelf=IDS % 3), rows(kept=order, shelf=IDS % 3))
    assert counts(report) == (0, 0, 0, 0) and report.exit_code == 0
    assert (report.rows.compared, report.rows.fields) == (ROWS, ["shelf"])
    assert said(report).keys() == {"answers-not-compared"}  # no index says which distance is meant


def test_each_kind_of_difference_is_counted_and_shown():
    shelves = np.where(IDS == 9, 77, IDS % 3)
    report = diff(rows(kept=IDS < 597, shelf=IDS % 3), rows(nudged(VECTORS, 1e-7), kept=IDS > 1, shelf=shelves))
    assert counts(report) == (2, 3, 1, 1) and report.exit_code == 1 and report.rows.moved_vectors == 0
    shown = {(example.kind, example.key): example.detail for example in report.rows.examples}
    assert {("missing", "0"), ("extra", "599"), ("vector", "7")} < shown.keys()
    assert shown["field", "9"] == "shelf is 0 in A and 77 in B"


@pytest.mark.parametrize("stored", [VECTORS, HALF, UNIT, UNIT.astype(np.float16)], ids=["as is", "f16", "unit", "both"])
def test_a_migration_that_lost_a_fifth_and_shifted_every_id_is_named_as_such(stored):
    report = diff(rows(), rows(stored[:480], IDS[:480] + 1), metric="cosine")
    assert counts(report) == (120, 0, 480, 0) and report.rows.moved_vectors == 480
    assert "B's 1 is A's 0" in said(report)["moved-vectors"] and report.exit_code == 1
    assert all(result.recall_b.value < 0.1 for result in report.results)


@pytest.mark.parametrize(
    ("stored", "code", "smallest"),
    [(HALF, "float16", 3e-3), (UNIT, "normalised", 3e-6), (UNIT.astype(np.float16), "normalised", 5e-3)],
)
def test_what_an_engine_does_to_every_vector_is_allowed_for_and_hides_no_small_change(stored, code, smallest):
    for a, b in ((VECTORS, stored), (stored, VECTORS)):
        report = diff(rows(a), rows(b), metric="cosine", source="rows")
        assert counts(report) == (0, 0, 0, 0) and code in said(report)
    changed = nudged(stored.astype(np.float32), smallest)
    assert counts(diff(rows(), rows(changed), metric="cosine", source="rows")) == (0, 0, 1, 0)


def test_rounding_or_scaling_a_single_row_is_a_change():
    rounded, longer = VECTORS.copy(), UNIT.copy()
    rounded[3], longer[3] = HALF[3], 2 * UNIT[3]
    assert counts(diff(rows(), rows(rounded))) == (0, 0, 1, 0)
    assert counts(diff(rows(UNIT), rows(longer), metric="cosine")) == (0, 0, 1, 0)


def test_normalising_is_a_change_where_length_matters():
    report = diff(rows(), rows(UNIT), metric="ip")
    assert counts(report) == (0, 0, ROWS, 0) and said(report).keys() == {"lengths-differ"}


def test_vectors_of_other_dimensions_are_changed_and_are_not_searched():
    report = diff(rows(), rows(VECTORS[:, :8].copy()), metric="l2")
    assert counts(report) == (0, 0, ROWS, 0) and "16 dimensions in A and 8 in B" in said(report)["dimensions-differ"]
    assert [(result.verdict, result.overlap) for result in report.results] == [("refused", None)]


def test_an_export_that_dropped_digits_is_a_change_whose_size_is_given():
    report = diff(rows(), rows(VECTORS.round(4)))
    assert counts(report) == (0, 0, ROWS, 0) and "at most 5e-05" in said(report)["most-vectors-differ"]


def test_keys_match_whatever_their_type_but_distinct_texts_stay_distinct():
    uuids = [uuid.UUID(int=(n + 1) << 100 | 0xABC) for n in range(ROWS)]
    spellings = [
        (IDS, [str(n) for n in IDS], IDS.astype(float), [f"{n}.0" for n in IDS], [Decimal(int(n)) for n in IDS]),
        ([str(u) for u in uuids], [u.hex.upper() for u in uuids], [u.bytes for u in uuids]),
    ]
    for first, *others in spellings:
        for ids in others:
            assert counts(diff(rows(ids=first), rows(ids=ids))) == (0, 0, 0, 0)
    alike = rows(VECTORS[:3], ["7", "7.0", "007"])
    assert diff(alike, alike).rows.matched == 3
    assert counts(diff(alike, rows(VECTORS[:1], ["7"]))) == (2, 0, 0, 0)


def test_rows_that_no_key_names_are_never_a_pass():
    twice = rows(kept=np.append(IDS, 5))
    report = diff(rows(), twice, metric="l2")
    assert counts(report) == (0, 1, 0, 0) and "`key_b=`" in said(report)["repeated-keys"]
    assert diff(twice, twice).verdict == "inconclusive"
    keyless = rows(ids=[None, *IDS[1:].tolist()])
    report = diff(keyless, keyless, metric="l2")
    assert (report.exit_code, report.rows.matched) == (3, ROWS - 1) and "null-keys" in said(report)


def test_ids_that_moved_to_a_field_are_pointed_out_and_can_be_named():
    copy = rows(ids=IDS + 5000, old=IDS)
    assert {"no-common-keys", "moved-vectors"} <= said(diff(rows(), copy)).keys()
    assert diff(rows(), copy, key_b="old").exit_code == 0


def test_fields_that_cannot_be_compared_are_named_and_raise_no_alarm():
    a = rows(tenant=IDS % 3, day=["2024-01-31"] * ROWS, size=IDS, stamp=IDS)
    b = rows(meta=[{"tenant": int(n)} for n in IDS % 3], day=IDS * 0 + 19753, size=[str(n) for n in IDS], stamp=-IDS)
    report = diff(a, b, ignore=["stamp", "day"])
    assert report.exit_code == 0 and report.rows.fields == ["size"]
    assert "only A has tenant; only B has meta" in said(report)["fields-not-compared"]
    unsettled = diff(a, b, ignore="stamp")
    assert unsettled.exit_code == 3 and "day holds text in A" in said(unsettled)["field-types-differ"]
    b["size"][4] = "5"
    assert counts(diff(a, b, ignore="stamp")) == (0, 0, 0, 1)
    with pytest.raises(InputError, match="neither side has a field stomp"):
        diff(a, b, ignore="stomp")


@pytest.mark.parametrize(
    ("a", "same", "other"),
    [
        (0.1, float(np.float32(0.1)), 0.1000001),
        (90.28571428571429, 90.28571428571428, 90.285714285714),
        (2**53 + 1, str(2**53 + 1), float(2**53)),
        (True, "t", "f"),
        (5, "5", "00005"),
        ({"a": 1, "b": None}, '{"a": 1.0}', {"a": 1, "c": 2}),
        (["x y", "z"], '{"x y",z}', ["z", "x y"]),
        ("2024-01-31T10:00:00+01:00", "2024-01-31 09:00:00", "2024-01-31 10:00:00"),
        ("1.10", 1.1, "1.1"),
        (None, float("nan"), ""),
    ],
)
def test_a_value_is_known_in_another_type_and_a_near_one_is_not(a, same, other):
    assert is_same(a, same, False) and is_same(same, a, False)
    assert not is_same(a, other, False) and not is_same(other, a, False)


def test_a_table_equals_its_exports_and_its_null_vectors_are_rows(db, tmp_path):
    db.run(
        """CREATE TABLE docs (doc uuid PRIMARY KEY, "a ""b" char(5), at timestamptz, price numeric, weight real,
           tags text[], meta jsonb, raw bytea, note text, embedding vector(2));
        INSERT INTO docs SELECT md5(n::text)::uuid, 'x', '2024-01-31 09:00Z', 1.100000000000000000001, 0.1,
           '{"p q",r}', '{"n": {"m": 1}}', 'ab', '', ARRAY[n, 0.5] FROM generate_series(1, 3) AS n;
        CREATE TABLE copy AS TABLE docs"""
    )
    with db.connection.cursor().copy("COPY docs TO STDOUT (FORMAT csv, HEADER)") as lines:
        (tmp_path / "docs.csv").write_bytes(b"".join(lines).replace(b"x    ", b"x"))
    keys, vectors = zip(*db.run("SELECT doc::text, embedding::real[] FROM docs"), strict=True)
    same = {"at": datetime(2024, 1, 31, 9, tzinfo=UTC), "price": Decimal("1.100000000000000000001"), "weight": 0.1}
    same |= {'a "b': "x", "tags": ["p q", "r"], "meta": {"n": {"m": 1}}, "raw": b"ab", "note": ""}
    typed = pa.table({"doc": keys, "embedding": vectors} | {name: [cell] * 3 for name, cell in same.items()})
    for export in (f"file:{tmp_path}/docs.csv", typed):
        report = diff(db.target, export, index="docs")
        assert (report.exit_code, len(report.rows.fields)) == (0, 8), report
    db.run("INSERT INTO docs (doc) VALUES (gen_random_uuid())")
    assert (
        "1 rows of A have no vector" in said(report := diff(db.target, typed, index="docs"))["null-vectors"] and report
    )
    db.run("UPDATE copy SET embedding = NULL WHERE embedding = '[1,0.5]'")
    db.run("UPDATE copy SET price = price + 1e-21 WHERE embedding = '[2,0.5]'")
    db.run("""UPDATE copy SET meta = '{"n": {"m": 2}}' WHERE embedding = '[3,0.5]'""")
    report = diff(db.target, db.target, index="docs", index_b="copy")
    assert counts(report) == (1, 0, 1, 2) and "meta.n.m is 1 in A and 2 in B" in report.render()
    db.run("TRUNCATE copy")
    assert counts(diff(db.target, db.target, index="docs", index_b="copy", metric="l2")) == (4, 0, 0, 0)


@pytest.mark.parametrize("lost", [0, 1])
def test_a_store_that_changes_meanwhile_is_said_to_and_only_steady_differences_fail(db, lost):
    class Writing(Progress):
        def start(self, task, total=None):
            if task == "Matching the rows":
                db.run("UPDATE copy SET shelf = 1 WHERE id = 4")

    table(db, "items"), table(db, "copy")
    db.run(f"UPDATE copy SET shelf = 9 WHERE id = 4; DELETE FROM copy WHERE id < {lost}")
    assert "rows-changed" not in said(diff(db.target, db.target, index="items", index_b="copy"))
    report = diff(db.target, db.target, index="items", index_b="copy", progress=Writing())
    assert "1 rows of B changed" in said(report)["rows-changed"] and report.exit_code == (1 if lost else 3)


def test_a_store_without_snapshots_that_changes_after_it_was_read_is_no_pass(tmp_path):
    class Deleting(Progress):
        def start(self, task, total=None):
            if task == "Matching the rows":
                client.get_collection("items").delete([str(n) for n in range(10)])

    target = builders.chroma(f"chroma:{tmp_path}", VECTORS[:100], None)
    with chroma.connect(chroma.parse_target(target)) as client:
        report = diff(rows(kept=IDS[:100]), target, progress=Deleting(), sample=5)
    assert report.exit_code == 3 and "B: This store has no snapshots" in said(report)["rows-changed"]


def test_quantised_codes_are_not_held_to_the_vectors_but_show_shifted_ids(tmp_path):
    report = diff(rows(), lossy := builders.faiss_file(tmp_path, VECTORS, "IVF4,SQ4"))
    assert counts(report) == (0, 0, None, 0) and report and "vectors-not-compared" in said(report)
    assert all(0.2 < result.recall_b.value < 0.9 for result in report.results)
    assert all(result.overlap and result.recall_b is None for result in diff(lossy, rows()).results)
    report = diff(rows(), builders.faiss_file(tmp_path, VECTORS, "IVF4,SQ4", np.roll(IDS, 1)))
    assert report.exit_code == 1 and "vectors-unlike" in said(report)


def test_sparse_vectors_are_held_to_sparse_ones_and_no_others(db):
    table(db, "items", VECTORS[:20])
    db.run("CREATE TABLE sparse AS SELECT id, embedding::sparsevec FROM items")
    db.run("CREATE TABLE shifted AS SELECT id + 1 AS id, embedding FROM sparse")
    assert diff(db.target, db.target, index="sparse", index_b="shifted").rows.moved_vectors == 19
    assert diff(db.target, db.target, index="sparse").exit_code == 0
    assert diff(db.target, db.target, index="sparse", index_b="items").exit_code == 3


def test_a_full_disk_is_named_with_its_remedy(db, monkeypatch):
    def small(name, connect=sqlite3.connect):
        (database := connect(name)).execute("PRAGMA max_page_count = 12")
        return database

    table(db, "items")
    monkeypatch.setattr(ledger.sqlite3, "connect", small)
    with pytest.raises(InputError, match=r"disk is full\. Point TMPDIR"):
        diff(db.target, db.target)
