"""What a check says of all else that changed, and what history sets side by side."""

import re

import lancedb
import pytest

import asktwice as library
from builders import lance
from command import codes, finding
from postgres_kit import noise

SMALL = ("--sample", 150, "--source", "rows")
EXACT = "ivfflat (embedding vector_l2_ops) WITH (lists = 1)"


def narrow(db, width):
    db.run(f"ALTER DATABASE {db.name} SET hnsw.ef_search = {width}")


@pytest.mark.parametrize("rebuild", ["REINDEX INDEX CONCURRENTLY items_index", "VACUUM FULL items"])
def test_a_rebuild_is_mentioned_and_turns_no_verdict(db, guard, rebuild):
    db.load(noise(300, 8), index=EXACT)
    guard("approve", *SMALL)
    db.run("DELETE FROM items WHERE id < 20")
    db.run("VACUUM ANALYZE items")
    assert not codes(guard("check").result) & {"index-rebuilt", "row-count-changed"}
    db.run(rebuild)
    outcome = guard("check", json=False)
    assert (outcome.code, "Rebuilt since the approval: public.items_index." in outcome.out) == (0, True)
    assert guard("check", "--quiet", json=False).out == ""


def test_only_the_partition_that_was_rebuilt_is_named(db, guard):
    db.load(noise(300, 8), "source", index=None)
    db.run("CREATE TABLE items (LIKE source) PARTITION BY RANGE (id)")
    for part in range(3):
        db.run(f"CREATE TABLE p{part} PARTITION OF items FOR VALUES FROM ({100 * part}) TO ({100 * part + 100})")
    db.run(f"INSERT INTO items TABLE source; CREATE INDEX items_index ON items USING {EXACT}")
    guard("approve", *SMALL)
    db.run("REINDEX TABLE p1; CREATE TABLE later PARTITION OF items FOR VALUES FROM (300) TO (400)")
    db.run("SET allow_in_place_tablespaces = on")
    db.run(f"CREATE TABLESPACE {db.name} LOCATION ''")
    db.run(f"ALTER INDEX p2_embedding_idx SET TABLESPACE {db.name}")
    said = finding(guard("check").result, "index-rebuilt")
    db.run("DROP TABLE items")
    db.run(f"DROP TABLESPACE {db.name}")
    assert re.findall(r"public\.\w+", said) == ["public.p1_embedding_idx"]


def test_lancedb_shows_a_rebuild_and_half_its_rows_deleted(tmp_path):
    target, state = lance(tmp_path, noise(600, 8), [{"n": n} for n in range(600)]), tmp_path / "state.db"
    library.approve(target, state=state, sample=100, source="rows", seed=1)

    def news():
        (result,) = library.check(target, state=state, seed=2).results
        assert result.verdict == "ok"
        return {f.code: f.message for f in result.findings if f.code in ("index-rebuilt", "row-count-changed")}

    assert news() == {}
    (table := lancedb.connect(tmp_path).open_table("items")).delete("n % 2 = 0")
    assert news() == {"row-count-changed": "There were 600 rows at approval, and there are 300."}
    table.create_index("vector", config=lancedb.index.IvfFlat(num_partitions=4))
    assert news().keys() == {"index-rebuilt", "row-count-changed"}


def test_under_per_other_groups_in_the_sample_are_no_change_of_rows(db, guard):
    db.load(noise(1200, 8), index=EXACT)
    db.run("ALTER TABLE items ADD tenant int; UPDATE items SET tenant = id / 12")
    guard("approve", "--sample", 60, "--source", "rows", "--per", "tenant")
    assert "row-count-changed" not in codes(guard("check").result)
    db.run("DELETE FROM items WHERE id % 2 = 0")
    then, groups, now = map(int, re.findall(r"\d+", finding(guard("check").result, "row-count-changed")))
    assert (then, now) == (12 * groups, 6 * groups)


def test_a_check_at_another_k_has_no_drift_and_history_does_not_set_it_beside_the_baseline(db, guard, tmp_path):
    db.load(noise(1500), index="hnsw (embedding vector_l2_ops) WITH (m = 4, ef_construction = 16)")
    guard("approve", *SMALL)
    narrow(db, 10)  # leaves nine places beside the query's own row
    result = guard("check").result
    assert (result["k"], result["drift"], result["verdict"]) == (9, None, "critical")
    assert "recall@9 and the baseline is recall@10" in finding(result, "k-changed")
    guard("approve", *SMALL, "--accept-lower", "--note", "cheaper")
    assert guard("check").result["drift"] is not None
    events = guard("history", "--html", tmp_path / "history.html").results
    assert [(e["k"], e["baseline"] is None, e["note"]) for e in events] == [
        (10, False, None),
        (10, True, "at k = 9"),
        (9, False, "cheaper"),
        (9, False, None),
    ]
    assert re.findall(r"History of .*k = (\d+)", (tmp_path / "history.html").read_text()) == ["10", "9"]
    narrow(db, 40)
    result = guard("check").result
    assert (result["k"], result["drift"], result["verdict"]) == (10, None, "ok")


def test_a_pass_at_a_smaller_k_is_no_pass(db, guard):
    db.load(noise(300, 2))
    guard("approve", *SMALL)
    narrow(db, 10)
    result = guard("check").result
    assert (result["verdict"], result["findings"][0]["code"]) == ("inconclusive", "k-changed")


def test_a_setting_that_explains_the_drop_leads_and_no_other_remedy_undoes_it(db, guard):
    db.load(noise(2000, 16))
    narrow(db, 100)
    guard("approve", *SMALL)
    db.run("REINDEX INDEX items_index")
    db.run("DELETE FROM items WHERE id % 2 = 0")
    narrow(db, 12)
    findings = guard("check").result["findings"]
    assert [one["code"] for one in findings[:2]] == ["drift", "setting-changed"]
    assert re.findall(r"SET hnsw.ef_search = (\d+)", " ".join(one["remedy"] for one in findings)) == ["100"]
