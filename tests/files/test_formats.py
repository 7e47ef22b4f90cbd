"""Files are written here by hand or by their own libraries, never by our writers."""

import json
import struct
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet
from scipy import sparse

from asktwice.files import binary, expand, read_blocks, read_queries, text
from asktwice.files import parquet as parquet_reader
from asktwice.files.memory import in_memory
from asktwice.files.neighbours import read_neighbours
from asktwice.model.errors import InputError
from command import asktwice, codes

VECTORS = np.arange(21.0).reshape(7, 3)[::-1] + 1


def xvec(dtype):
    return lambda path, rows: path.write_bytes(
        b"".join(struct.pack("<i", len(row)) + np.array(row, dtype).tobytes() for row in rows)
    )


def big_ann(dtype):
    return lambda path, rows: path.write_bytes(struct.pack("<II", *rows.shape) + rows.astype(dtype).tobytes())


def hdf5(path, rows):
    with h5py.File(path, "w") as file:
        file["train"] = file["test"] = rows


def lines(form, header=""):
    return lambda path, rows: path.write_text(header + "".join(form(list(map(float, r))) + "\n" for r in rows))


def frame(rows):
    """With its columns out of order."""
    return pd.DataFrame({f"dim_{n}": rows[:, n] for n in (2, 0, 1)}).assign(name="x")


WRITERS = {
    "a.npy": np.save,
    "fortran.npy": lambda path, rows: np.save(path, np.asfortranarray(rows)),
    "big-endian.npy": lambda path, rows: np.save(path, rows.astype(">f4")),
    "a.npz": np.savez,
    "compressed.npz": lambda path, rows: np.savez_compressed(path, train=rows, test=np.asfortranarray(rows)),
    "a.fvecs": xvec("<f4"),
    "a.mvec": xvec("<f2"),
    "a.DVECS": xvec("<f8"),
    "a.ivecs": xvec("<i4"),
    "a.bvecs": xvec("u1"),
    "a.fbin": big_ann("<f4"),
    "a.u8bin": big_ann("u1"),
    "a.i8bin": big_ann("i1"),
    "a.ibin": big_ann("<i4"),
    "a.hdf5": hdf5,
    "a.parquet": lambda path, rows: parquet.write_table(pa.table({"v": list(map(list, rows))}), path),
    "a.jsonl": lines(lambda row: json.dumps({"v": row})),
    "quoted.jsonl": lines(lambda row: json.dumps({"v": list(map(str, row))})),
    "bare.jsonl": lines(json.dumps),
    "dims.parquet": lambda path, rows: frame(rows).to_parquet(path),
    "dims.jsonl": lambda path, rows: frame(rows).to_json(path, orient="records", lines=True),
    "scalars.csv": lambda path, rows: pd.DataFrame({"v": list(map(list, rows.astype("f4")))}).to_csv(path),
    "repr.csv": lambda path, rows: pd.DataFrame({"v": list(map(repr, rows.astype("f4")))}).to_csv(path),
    "a.json": lambda path, rows: path.write_text(json.dumps(rows.tolist(), indent=1)),
    "pgvector.csv": lines(lambda row: f'x,"{row}"', "name,v\n"),
    "unquoted.csv": lines(lambda row: f"{row},x", "v,name\n"),
    "copy.tsv": lines(lambda row: f"5\t{row}"),
    "psql.txt": lines(lambda row: f"  5 | {row}", " n | v\n---+-----\n"),
    "array.csv": lines(lambda row: '"{' + str(row)[1:-1] + '}"', "v\n"),
    "savetxt.txt": np.savetxt,
    "wide.csv": lambda path, rows: np.savetxt(path, rows, delimiter=","),
    "named.csv": lines(lambda row: "9," + str(row)[1:-1], "id,x0,x1,x2\n"),
    "pandas.csv": lines(lambda row: "9," + str(row)[1:-1], ",0,1,2\n"),
    "pandas-no-index.csv": lines(lambda row: str(row)[1:-1], "0,1,2\n"),
}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(binary, "CHUNK_BYTES", 40)
    monkeypatch.setattr(text, "CHUNK_CHARACTERS", 30)
    monkeypatch.setattr(parquet_reader, "_BATCH_ROWS", 2)


def write(folder, name, rows=VECTORS):
    WRITERS[name](folder / name, rows)
    return folder / name


def error(path, *arguments):
    with pytest.raises(InputError) as raised:
        read_queries(str(path), *arguments)
    assert "\n" not in str(raised.value) and path.name in str(raised.value)
    return str(raised.value)


def table(folder, content, name="q.csv", column=None):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_queries(str(folder / name), column)


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_vectors(tmp_path, name):
    path = write(tmp_path, name)
    blocks = list(read_blocks([path]))
    assert np.concatenate([block.vectors for block in blocks]).tolist() == VECTORS.tolist()
    assert np.concatenate([block.ids for block in blocks]).tolist() == list(range(7))
    assert read_queries(str(path)).vectors.tolist() == VECTORS.tolist()


@pytest.mark.parametrize(
    "name", [n for n in WRITERS if not n.endswith(("ivecs", "bvecs", "8bin", "ibin", "dims.jsonl"))]
)
def test_nan_is_reported_with_its_row(tmp_path, name):
    rows = VECTORS.copy()
    rows[5, 1] = np.nan
    message = error(write(tmp_path, name, rows))
    assert "row 5" in message and "NaN" in message


@pytest.mark.parametrize("name", ["a.fvecs", "a.parquet", "a.jsonl", "pgvector.csv", "unquoted.csv"])
@pytest.mark.parametrize("row", [3, 6])
def test_a_ragged_file_is_reported_with_its_row(tmp_path, name, row):
    rows = VECTORS.tolist()
    rows[row].pop()
    assert f"row {row}" in error(write(tmp_path, name, rows))


@pytest.mark.parametrize("name", [n for n in WRITERS if n.startswith("a.")] + ["pgvector.csv"])
def test_a_truncated_file_is_reported(tmp_path, name):
    path = write(tmp_path, name)
    path.write_bytes(path.read_bytes()[:-2])
    message = error(path)
    assert "truncated" in message
    assert "row 6" in message or path.suffix in (".npz", ".hdf5", ".parquet", ".json", ".csv")


@pytest.mark.parametrize("name", [n for n in WRITERS if n.startswith("a.")])
@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_a_file_that_is_not_what_its_name_says_is_reported(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert error(tmp_path / name)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_nothing_is_unpickled(tmp_path, name):
    assert "pickled" in error(write(tmp_path, name, np.array([[Trap(tmp_path / "ran")]], dtype=object)))
    assert not (tmp_path / "ran").exists()


def test_a_folder_or_a_glob_is_one_set_in_natural_order(tmp_path):
    for part in (10, 2, 1):
        np.save(tmp_path / f"part-{part}.npy", [[part, 0.0]])
    for litter in ("_SUCCESS", ".part-1.npy", "README.txt"):
        (tmp_path / litter).write_text("x")
    for source in (tmp_path, tmp_path / "part-*.npy"):
        assert [(b.ids[0], b.vectors[0, 0]) for b in read_blocks(expand(source))] == [(0, 1), (1, 2), (2, 10)]
    np.save(tmp_path / "part-11.npy", [[1.0, 2, 3]])
    with pytest.raises(InputError, match=r"part-11.npy, row 0: .* 3 dimensions .* have 2"):
        list(read_blocks(expand(tmp_path)))
    write(tmp_path, "a.fvecs")
    with pytest.raises(InputError, match="mixes formats"):
        expand(tmp_path)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.fbin", "a.hdf5"])
def test_a_base_is_never_held_whole(tmp_path, monkeypatch, name):
    monkeypatch.setattr(binary, "CHUNK_BYTES", 1 << 16)
    path = write(tmp_path, name, np.ones((20_000, 100), np.float32))
    tracemalloc.start()
    rows = sum(len(block.ids) for block in read_blocks([path]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 20_000 and peak < path.stat().st_size / 4


def test_csv_cells_stay_text_and_an_empty_one_is_null(tmp_path):
    read = table(tmp_path, 'tenant,note,v\n007,"a, ""b""\nc","[1,2]"\n010,,"[3,4]"\n')
    assert read.columns == {"tenant": ["007", "010"], "note": ['a, "b"\nc', None]} and len(read) == 2


CLEAN = 'tenant,v\ncafé,"[1,2]"\nb,"[3,4]"\n'


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        b"\xfe\xff" + CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n,\n\n"),
        CLEAN.replace("\n", ",,\n"),
        "Queries of May,\n\n" + CLEAN,
        "# exported\n" + CLEAN,
        "sep=;\ntenant;v\ncafé;[1,2]\nb;[3,4]",
        CLEAN.replace(',"', ', "').replace(",v", ", v"),
        ', tenant, v\n0, café,"[1,2]"\n1, b,"[3,4]"',
        "tenant ; v\ncafé; [1, 2]\nb; [3, 4]",
    ],
)
def test_a_csv_as_people_save_it_reads_like_a_clean_one(tmp_path, content):
    read = table(tmp_path, content)
    assert (read.vectors.tolist(), read.columns) == ([[1, 2], [3, 4]], {"tenant": ["café", "b"]})


@pytest.mark.parametrize("orient", [None, "records", "index", "split", "table"])
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("spread", [False, True])
def test_a_data_frame_is_read_from_each_json_of_pandas(tmp_path, orient, indent, spread):
    rows = np.arange(36.0).reshape(12, 3) / 4
    data = pd.DataFrame(rows) if spread else pd.DataFrame({"v": list(rows)})
    data.assign(tenant=list("abc") * 4).to_json(tmp_path / "q.json", orient=orient, indent=indent)
    read = read_queries(str(tmp_path / "q.json"))
    assert (read.vectors.tolist(), read.columns["tenant"]) == (rows.tolist(), list("abc") * 4)


@pytest.mark.parametrize("orient", [None, "index"])
@pytest.mark.parametrize("index", [None, [1, 2, 3], [2, 0, 1], ["q0", "q1", "q2"]])
@pytest.mark.parametrize("columns", [None, [1, 2, 3], ["x0", "x1", "x2"]])
@pytest.mark.parametrize("more", [{}, {"tenant": 7}])
def test_a_square_frame_is_never_read_transposed(tmp_path, orient, index, columns, more):
    rows = np.arange(9.0).reshape(3, 3)
    content = pd.DataFrame(rows, index, columns).assign(**more).to_json(orient=orient)
    try:
        assert table(tmp_path, content, "q.json").vectors.tolist() == rows.tolist()
    except InputError as error:
        assert "orient='records'" in str(error) and (index or not more)


@pytest.mark.parametrize("orient", [None, "index"])
def test_a_frame_of_one_column_keeps_its_rows_under_any_labels(tmp_path, orient):
    content = pd.DataFrame({"embedding": [[1, 2], [3, 4]]}, ["a", "b"]).to_json(orient=orient)
    assert table(tmp_path, content, "q.json").vectors.tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(("orient", "says"), [("split", '"v" stands twice'), ("values", "no names.*orient='records'")])
def test_columns_that_json_does_not_tell_apart_are_refused(tmp_path, orient, says):
    with pytest.raises(InputError, match=says):
        table(tmp_path, pd.DataFrame([[[1, 2], [3, 4]]], columns=["v", "v"]).to_json(orient=orient), "q.json")


@pytest.mark.parametrize("form", ["q.csv", "q.parquet", "arrow", "pandas"])
def test_two_columns_of_one_name_are_refused(tmp_path, form):
    data = pd.DataFrame([[[1, 2], 1, 2]], columns=["v", "tenant", "tenant"])
    held = {"pandas": data, "arrow": pa.table([[[1, 2]], [1], [2]], names=list(data))}
    data.to_csv(tmp_path / "q.csv", index=False)
    parquet.write_table(held["arrow"], tmp_path / "q.parquet")
    with pytest.raises(InputError, match="two columns named 'tenant'"):
        read_queries(in_memory(held[form], "queries") if form in held else str(tmp_path / form))


@pytest.mark.parametrize(("name", "around"), [("q.json", "[{}]"), ("q.jsonl", "{}")])
def test_a_repeated_key_in_a_row_is_refused(tmp_path, name, around):
    with pytest.raises(InputError, match=r'"tenant" stands twice in one object\. Keep one'):
        table(tmp_path, around.format('{"v": [1, 2], "tenant": 1, "tenant": 2}'), name)


def test_rows_of_json_whose_numbers_are_out_of_order_are_not_guessed(tmp_path):
    with pytest.raises(InputError, match="out of order"):
        table(tmp_path, '{"v": {"1": [1, 2], "0": [3, 4]}}', "q.json")


def test_ids_are_read_as_numpy_and_spreadsheets_print_them(tmp_path):
    (path := tmp_path / "r.csv").write_text('query,ids\n0E+00,"[np.int64(5), np.int64(7)]"\n1E+00,"array([8, 9])"\n')
    read = read_neighbours(str(path))
    assert (read.keys, read.labels().tolist()) == ([0, 1], [[5, 7], [8, 9]])
    path.write_text("query,id\n0,5\n,7\n")
    with pytest.raises(InputError, match="row 1: it has no query"):
        read_neighbours(str(path))


@pytest.mark.parametrize("name", ["q.parquet", "q.jsonl", "memory"])
def test_numbered_columns_are_the_vector_only_where_no_other_column_is(tmp_path, name):
    def read(**columns):
        data = pd.DataFrame(columns)
        data.to_parquet(tmp_path / "q.parquet")
        data.to_json(tmp_path / "q.jsonl", orient="records", lines=True)
        found = read_queries(in_memory(data, "queries") if name == "memory" else str(tmp_path / name))
        return None if found.vectors is None else found.vectors.tolist()

    wide = {f"e{n}": [n / 2] for n in range(12)}
    assert read(**wide, tags=[[7]]) == [[n / 2 for n in range(12)]]
    assert read(x1=[1.5], x2=[2.5], x3=[0.5], v=["[3,4]"]) == [[3, 4]]
    assert read(question=["red fox"], p1=[1.5], p2=[2.5]) is None


TITLES = {2: '"Best TV', 3: 'wide"', 20: '"Dune"', 30: "a\\b\nc\td", 40: None, 90: 'screen 55"', 99: '"'}


@pytest.mark.parametrize("first", [2, 20, 90])
@pytest.mark.parametrize("header", [False, True])
def test_what_psql_copies_by_default_keeps_every_row_and_its_text(db, tmp_path, first, header):
    titles = [TITLES.get(row, "plain") if row >= first else "plain" for row in range(100)]
    db.run("CREATE TABLE products (id int, title text, v vector)")
    db.copy("products", ((row, title, f"[{row + 1},0.5]") for row, title in enumerate(titles)))
    with db.connection.cursor().copy("COPY products TO STDOUT" + " (HEADER)" * header) as copy:
        read = table(tmp_path, b"".join(copy), "rows.tsv")
    assert read.vectors[:, 0].tolist() == list(range(1, 101))
    assert read.columns["title" if header else "column2"] == titles


@pytest.mark.parametrize("order", [["title", "n", "v"], ["n", "title", "v"], ["v", "n", "title"]])
@pytest.mark.parametrize("vector", ["[1,2]", "[1.0, 2.0]"])
@pytest.mark.parametrize("sep", ["\t", ","])
def test_quotes_that_a_csv_writer_made_are_still_quotes(tmp_path, order, vector, sep):
    titles = ['"Best TV', "two\nlines", "two\n\nparagraphs, in 2024", "a\tb", 'screen 55"', r"C:\data"]
    written = pd.DataFrame({"title": titles, "n": 1, "v": vector})[order].to_csv(sep=sep, index=False)
    assert table(tmp_path, written).columns["title"] == titles


@pytest.mark.parametrize("row", ["{0},{1},[{0},0.5,2]", "{0}|{1}|[{0},0.5,2]", "{0},{1},{0},0.5,2"])
def test_a_stray_quote_never_swallows_rows(tmp_path, row):
    header = row.replace("[{0},0.5,2]", "v").replace("{0},0.5,2", "x0,x1,x2").format("id", "title")
    rows = [row.format(n, {2: '"Best TV', 90: 'screen 55"'}.get(n, "plain")) for n in range(100)]
    with pytest.raises(InputError, match=r"line 4: a quote opens here.* next 88 lines"):
        table(tmp_path, "\n".join([header, *rows]))


@pytest.mark.parametrize("content", ["x0,x1,x2\n1.5,2,3\n,,\n4,5,6\n", 'v\n"[1.5,2,3]"\n\n"[4,5,6]"\n'])
def test_an_empty_row_is_ambiguous_only_where_rows_are_known_by_number(tmp_path, content):
    (gapped := tmp_path / "gapped.csv").write_text(content)
    clean, out = write(tmp_path, "a.npy"), ("--metric", "l2", "-k", 1, "-o", tmp_path / "t.npz")
    for files in ((gapped, clean), (clean, gapped)):
        outcome = asktwice("truth", *files, *out)
        assert outcome.code == 2 and "gapped.csv, line 3: the row is empty" in outcome.err
    gapped.write_text("sku,x0,x1,x2\n7,1.5,2,3\n,,,\n9,4,5,6\n")
    assert asktwice("truth", gapped, clean, *out, "--id-column", "sku").code == 0
    gapped.write_bytes(b"x0,x1,x2\r\r\n1.5,2,3\r\r\n4,5,6\r\r\n,,\r\r\n")
    assert asktwice("truth", gapped, clean, *out).code == 0


@pytest.mark.parametrize("above", [0, 600])
@pytest.mark.parametrize(
    ("tenant", "encoding"), [("Москва", "cp1251"), ("книги", "cp1251"), ("東京", "shift_jis"), ("Łódź", "cp1250")]
)
def test_another_code_page_is_declined_until_it_is_named(tmp_path, monkeypatch, tenant, encoding, above):
    """The base is in that page, however late it shows, and the queries are in UTF-8."""
    monkeypatch.setattr(text, "CHUNK_CHARACTERS", 1 << 20)
    vector = '"' + str([0.123456] * 200) + '"'
    rows = "tenant,v\n" + f"plain,{vector}\n" * above + f"{tenant},{vector}\n"
    (tmp_path / "base.csv").write_bytes(rows.encode(encoding))
    (tmp_path / "q.csv").write_bytes(f"tenant,v\n{tenant},{vector}\n".encode())
    command = ("truth", tmp_path / "base.csv", tmp_path / "q.csv", "--per", "tenant", "--metric", "l2", "-k", 1)
    declined = asktwice(*command, "-o", tmp_path / "t.npy")
    assert declined.code == 2 and "base.csv is not UTF-8" in declined.err and "--encoding cp1251" in declined.err
    assert asktwice(*command, "-o", tmp_path / "t.npy", "--encoding", encoding).code == 0
    assert np.load(tmp_path / "t.npy").tolist() == [[above]]
    assert "is no encoding" in asktwice(*command, "-o", tmp_path / "t.npy", "--encoding", "hex").err


def test_a_first_line_that_may_be_a_header_or_a_vector_is_not_guessed(tmp_path):
    with pytest.raises(InputError, match="header or a vector"):
        table(tmp_path, "0,1,2\n5,6,7\n")


def test_sparse_text_and_scipy_files_are_csr(tmp_path):
    wanted = [[0.5, 0, 1, 0, 0], [0] * 5]
    assert table(tmp_path, 'v\n"{3:1,1:0.5}/5"\n{}/5\n').vectors.toarray().tolist() == wanted
    sparse.save_npz(tmp_path / "s.npz", sparse.csc_array(wanted))
    assert read_queries(str(tmp_path / "s.npz")).vectors.toarray().tolist() == wanted
    with pytest.raises(InputError, match=r"row 0.*outside 1 to 5"):
        table(tmp_path, "v\n{0:1}/5\n")


@pytest.mark.parametrize("content", ["bits\n0101\n1100\n", "0101\n1100\n", "n,bits\n10,0101\n11,1100\n"])
def test_bit_strings_are_bools(tmp_path, content):
    vectors = table(tmp_path, content).vectors
    assert vectors.dtype == bool and vectors.tolist() == [[0, 1, 0, 1], [1, 1, 0, 0]]


def test_text_queries_have_no_vectors(tmp_path):
    read = table(tmp_path, "text\nred fox\n[draft] 1984\n")
    assert (read.vectors, read.columns, len(read)) == (None, {"text": ["red fox", "[draft] 1984"]}, 2)


def test_several_vector_columns_are_listed_and_one_can_be_picked(tmp_path):
    content = '{"a": [1.5, 2], "b": [3.5, 4], "n": null}\n'
    assert table(tmp_path, content, "q.jsonl", "b").columns == {"a": [[1.5, 2]], "n": [None]}
    assert "'a', 'b'" in error(tmp_path / "q.jsonl") and "'a', 'b'" in error(tmp_path / "q.jsonl", "c")


def test_a_list_of_tags_is_a_parameter_and_a_late_column_is_null_before(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "CHUNK_CHARACTERS", 50)
    content = '{"v": [0.5, 1], "tags": [1]}\n{"v": [1, 2], "tags": [1, 2]}\n{"v": [1, 2], "late": 1}\n'
    assert table(tmp_path, content, "q.jsonl").columns == {
        "tags": [[1], [1, 2], None],
        "late": [None, None, 1],
    }


def test_a_missing_vector_is_an_error_and_not_a_shift_of_every_later_row(tmp_path):
    with pytest.raises(InputError, match=r"row 1 \(line 3\): the vector is missing"):
        table(tmp_path, 'n,v\n1,"[1,2]"\n2,\n3,"[1,2]"\n')


@pytest.mark.parametrize("content", ["x0,x1,x2\n1,2,\n3,4,\n", "x0,x1\nmm,mm\n1,2\n"])
def test_a_vector_spread_over_columns_needs_a_number_in_each(tmp_path, content):
    with pytest.raises(InputError, match=r"row 0 \(line 2\).*not a number"):
        table(tmp_path, content)


@pytest.mark.parametrize(
    ("cells", "where", "kept"),
    [
        (["['draft', \"it's\"]", "['z']", "[]"], "NOT tags HAS 'draft'", [1, 2]),
        (["['draft' 'b']", "['z']", "['b']"], "tags HAS 'b'", [0, 2]),
        (['{a,"b c"}', "{b}", "{}"], "tags HAS 'b c' OR tags IS EMPTY", [0, 2]),
        (["{1,2}", "{3}", "{}"], "tags HAS 3", [1]),
        (["[1 2]", "[3]", "[2]"], "tags HAS 2", [0, 2]),
        (["t", "f", "t"], "tags = true", [0, 2]),
        (["[draft] 1984", "{x}", "b"], "tags = '{x}'", [1]),
        (["a;b", "a", "b"], "NOT tags HAS 'a'", None),
    ],
)
def test_lists_and_truth_values_in_csv_are_filtered_as_pandas_and_psql_mean_them(tmp_path, cells, where, kept):
    pd.DataFrame({"tags": cells, "v": VECTORS[:3].tolist()}).to_csv(base := tmp_path / "b.csv", index=False)
    options = ("--metric", "l2", "-k", 3, "--where", where, "--column", "v", "-o", tmp_path / "t.npy")
    outcome = asktwice("truth", base, write(tmp_path, "a.npy"), *options)
    if kept is None:
        assert outcome.code == 2 and "which is no list" in outcome.err
    else:
        assert sorted(set(np.load(tmp_path / "t.npy")[0]) - {-1}) == kept


def test_the_index_and_the_header_of_pandas_are_not_taken_for_data(tmp_path):
    with pytest.raises(InputError, match="an index or a dimension"):
        table(tmp_path, pd.DataFrame(VECTORS).to_csv(header=False))
    lists = np.arange(100, 130).reshape(6, 5)

    def score(**how):
        for name, ids in (("r.csv", lists), ("t.csv", lists + 100)):
            pd.DataFrame(ids).to_csv(tmp_path / name, **how)
        return asktwice("score", tmp_path / "r.csv", tmp_path / "t.csv", "-k", 5, "--json").result

    assert (score(index=False)["queries"], score(index=False)["recall"]["value"]) == (6, 0)
    assert "queries-are-stored-rows" in codes(score(header=False))


def test_ids_that_pandas_keeps_only_in_a_parquet_files_metadata_are_read(tmp_path):
    pd.DataFrame({"v": VECTORS.tolist()}, pd.RangeIndex(1, 8, name="id")).to_parquet(base := tmp_path / "b.parquet")
    assert (
        asktwice("truth", base, write(tmp_path, "a.npy"), "--metric", "l2", "-k", 1, "-o", tmp_path / "t.npz").code == 0
    )
    assert np.load(tmp_path / "t.npz")["base_ids"].ravel().tolist() == list(range(1, 8))


@pytest.mark.parametrize("cell", ["£5", "50°", "Acme™", "“x”", "€5"])
def test_a_sign_is_enough_for_windows_1252(tmp_path, cell):
    assert table(tmp_path, CLEAN.replace("café", cell).encode("cp1252")).columns["tenant"][0] == cell


def test_utf16_without_its_mark_is_read_once_it_is_named(tmp_path):
    (tmp_path / "q.csv").write_bytes(CLEAN.encode("utf-16-le"))
    options = ("--metric", "l2", "-k", 1, "-o", tmp_path / "t.npy", "--encoding", "utf-16-le")
    assert asktwice("truth", tmp_path / "q.csv", tmp_path / "q.csv", *options).code == 0
