import pyarrow as pa
import pytest
from pyarrow import parquet

from command import asktwice
from diff_kit import IDS, ROWS, VECTORS, table

MARKUP = "<script>alert(1)</script>\x1b[2J"


@pytest.fixture
def export(tmp_path):
    def write(name, kept=IDS, **fields):
        parquet.write_table(pa.table({"id": kept, "embedding": list(VECTORS[kept]), **fields}), tmp_path / name)
        return f"file:{tmp_path / name}"

    return write


def test_json_has_the_rows_beside_the_results_and_no_password(db, export, tmp_path):
    table(db, "items", index="hnsw (embedding vector_l2_ops)")
    target = db.target + ("&" if "?" in db.target else " ") + "password=hunter2"
    asked = ("--sample", 20, "--html", page := tmp_path / "page.html")
    for sides, lost in (((target, export("a.parquet", IDS[100:])), 100), ((export("b.parquet"), target), 0)):
        outcome = asktwice("diff", *sides, *asked, "--json")
        expected = {"compared": ROWS, "missing": lost, "extra": 0, "changed_vectors": 0, "changed_fields": 0}
        assert outcome.json["rows"].items() >= expected.items() and outcome.code == bool(lost)
        assert [result["query_source"] for result in outcome.results] == ["rows", "displaced"]
        assert "hunter2" not in outcome.out + outcome.err + page.read_text()


def test_users_values_stay_text_and_secret_ones_stay_hidden(export, tmp_path):
    a = export("a.parquet", IDS[:2], title=["x", "x"], password=["hunter2"] * 2)
    b = export("b.parquet", IDS[:2], title=[MARKUP, "x"], password=["hunter2", "hunter3"])
    outcome = asktwice("diff", a, b, "--html", page := tmp_path / "page.html")
    assert outcome.code == 1 and "<script>" in outcome.out and "\x1b" not in outcome.out and "--ignore" in outcome.out
    assert "&lt;script&gt;" in page.read_text() and "<script>" not in page.read_text()
    assert "hunter" not in outcome.out + page.read_text()


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        ((), 2, "Give a second target; or --embed and --text-column"),
        (("--embed", "m:f", "--text-column", "t", "--at-least", 0.9), 2, "--at-least: it is for two targets"),
        (("B", "--key-b", "sku"), 2, "B: --key-b: there is no column 'sku'"),
        (("B", "--at-least", 0.9), 2, "--metric: neither side has an index"),
        (("B", "--embed-b", "m:f"), 2, "Name A's too, with --embed"),
        (("B", "--format", "junit"), 2, "Use --json or --html"),
        (("B", "--output", "PATH"), 2, "is an input of this command"),
        (("B", "--max-scan", "1KiB"), 3, "Allow it with --max-scan 1GiB"),
    ],
)
def test_bad_input_names_its_cause_and_remedy(export, arguments, code, said):
    b = export("b.parquet")
    given = [{"B": b, "PATH": b.removeprefix("file:")}.get(one, one) for one in arguments]
    outcome = asktwice("diff", export("a.parquet"), *given)
    assert outcome.code == code and said in " ".join((outcome.err + outcome.out).split())
