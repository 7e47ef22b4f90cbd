from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psycopg
import pytest

from asktwice.scoring.interval import mean_interval
from postgres_kit import clustered, literal

WEAK = "WITH (m = 2, ef_construction = 4)"
PLAIN = "CREATE TABLE items (id int PRIMARY KEY, embedding vector(16))"
SHAPES = {
    "l2": (PLAIN, f"hnsw (embedding vector_l2_ops) {WEAK}"),
    "cosine": (PLAIN, f"hnsw (embedding vector_cosine_ops) {WEAK}"),
    "l1": (PLAIN, f"hnsw (embedding vector_l1_ops) {WEAK}"),
    "ip": (PLAIN, "ivfflat (embedding vector_ip_ops) WITH (lists = 40)"),
    "partial": (PLAIN, f"hnsw (embedding vector_l2_ops) {WEAK} WHERE id > 200"),
    "half copy": (PLAIN, f"hnsw ((embedding::halfvec(16)) halfvec_l2_ops) {WEAK}"),
    "bit copy": (PLAIN, "hnsw ((binary_quantize(embedding)::bit(16)) bit_hamming_ops)"),
    "shortened": (PLAIN, "hnsw ((subvector(embedding, 1, 4)::vector(4)) vector_l2_ops)"),
    "generated": (
        PLAIN[:-1] + ", signs bit(16) GENERATED ALWAYS AS (binary_quantize(embedding)::bit(16)) STORED)",
        "hnsw (signs bit_hamming_ops)",
    ),
    "no key": (PLAIN.replace("PRIMARY KEY", ""), f"hnsw (embedding vector_l2_ops) {WEAK}"),
    "partitioned": (
        f"""{PLAIN} PARTITION BY RANGE (id); CREATE TABLE low PARTITION OF items FOR VALUES FROM (0) TO (200);
        CREATE TABLE high PARTITION OF items DEFAULT""",
        f"hnsw (embedding vector_l2_ops) {WEAK}",
    ),
    "inherited": (
        f"""{PLAIN}; CREATE TABLE child () INHERITS (items);
        INSERT INTO child SELECT n, array_fill(n / 100.0, '{{16}}') FROM generate_series(1, 50) n""",
        f"hnsw (embedding vector_l2_ops) {WEAK}",
    ),
}


def load_queries(db, vectors):
    db.run("CREATE TABLE queries (embedding vector)")
    db.copy("queries", ([literal(vector)] for vector in vectors))


def python_recall(db, *options, sample=100):
    return db.recall("--index", "items_index", *options, sample=sample).result["judged_recall"]["value"]


@pytest.mark.parametrize("shape", SHAPES)
def test_sql_and_python_agree_on_the_same_queries(guard, shape):
    table, index = SHAPES[shape]
    vectors = clustered(400)
    vectors[300:] = vectors[200:300]  # ties
    guard.run(table)
    guard.copy("items (id, embedding)", [*enumerate(map(literal, vectors)), (400, None), (401, literal([0] * 16))])
    guard.run(f"CREATE INDEX items_index ON items USING {index}; ANALYZE")
    load_queries(guard, clustered(40, seed=1))
    expected = python_recall(guard, "--queries-sql", "SELECT embedding FROM queries")
    assert expected < 0.99
    assert guard.call("measure('items_index', 10, 40, 'queries')") == pytest.approx(expected, abs=1e-4)
    assert "Query source: given" in guard.said[-1]
    each = guard.run("SELECT avg(recall_guard.evaluate_query('items_index', embedding::text, 10)) FROM queries")
    assert float(each[0][0]) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("column", "value", "operators"),
    [
        ("sparsevec(16)", "embedding::sparsevec", "sparsevec_ip_ops"),
        ("halfvec(16)", "embedding::halfvec", "halfvec_cosine_ops"),
        ("bit(16)", "binary_quantize(embedding)", "bit_jaccard_ops"),
    ],
)
def test_sql_and_python_agree_on_every_row_of_other_types(guard, column, value, operators):
    guard.load(clustered(150), index=None)
    guard.run(f"ALTER TABLE items ALTER embedding TYPE {column} USING {value}")
    guard.run(f"CREATE INDEX items_index ON items USING hnsw (embedding {operators}) {WEAK}")
    expected = python_recall(guard, "--source", "rows", sample=150)
    assert expected < 0.99
    assert guard.call("measure('items_index', 10, 150)") == pytest.approx(expected, abs=1e-4)


def test_an_exact_index_of_another_kind_scores_one_even_when_partial(guard):
    guard.run("CREATE TABLE places AS SELECT n, point(n % 7, n % 11) AS spot FROM generate_series(1, 300) n")
    guard.run("CREATE INDEX places_index ON places USING gist (spot) WHERE n > 20")
    assert guard.call("measure('places_index')") == 1
    listed = guard.run("SELECT index_name, table_name, access_method, operator FROM recall_guard.vector_indexes")
    assert listed == [("public.places_index", "places", "gist", "<->")]


def test_a_row_finding_itself_is_not_a_hit(guard):
    guard.load(clustered(100))
    guard.run("SET hnsw.ef_search = 1")
    assert guard.call("measure('items_index')") < 0.05
    assert "Query source: rows" in guard.said[-1]
    one = "SELECT avg(recall_guard.evaluate_query('items_index', embedding::text, 10, ctid)) FROM items WHERE id < 20"
    assert guard.run(one)[0][0] < 0.05


def test_the_rows_that_we_exclude_do_not_count_against_a_narrow_search(guard):
    guard.load(clustered(200))
    guard.run("SET hnsw.ef_search = 10")
    assert guard.call("measure('items_index', p_seed => 1)") > 0.95
    assert "recall@9 " in guard.said[-1]
    assert guard.call("measure('items_index', p_source => 'displaced', p_seed => 1)") > 0.85
    assert "recall@8 " in guard.said[-1]


def test_displaced_queries_are_as_hard_as_in_python(guard):
    guard.load(clustered(900), index="ivfflat (embedding vector_l2_ops) WITH (lists = 20)")
    expected = python_recall(guard, "--source", "displaced", sample=300)
    assert guard.call("measure('items_index', 10, 300, p_source => 'displaced')") == pytest.approx(expected, abs=0.1)
    assert guard.call("measure('items_index', 10, 100)") > expected + 0.1


def test_rows_are_drawn_from_the_whole_table(guard):
    guard.load(clustered(2000), index="ivfflat (embedding vector_l2_ops) WITH (lists = 2)")
    drawn = guard.run(
        "SELECT excluded[1] FROM unnest(recall_guard._draw(recall_guard._describe('items_index'), 'rows', 400, 1))"
    )
    ids = [int(name[32:].strip("()")) for (name,) in drawn]
    assert len(set(ids)) == 400
    assert np.histogram(ids, bins=4, range=(0, 2000))[0].min() > 65


def test_the_interval_is_the_python_one(guard):
    values = np.random.default_rng(0).binomial(10, 0.9, size=70) / 10
    bounds = guard.run(
        "SELECT recall_guard._lower_bound(%s, 0.025), recall_guard._upper_bound(%s, 0.025)", *[values.tolist()] * 2
    )
    interval = mean_interval(values)
    assert bounds[0] == pytest.approx((interval.low, interval.high), abs=1e-8)


def test_of_twin_indexes_the_unused_one_gets_no_number(guard):
    guard.load(clustered(300))
    guard.run("CREATE INDEX twin ON items USING ivfflat (embedding vector_l2_ops) WITH (lists = 10)")
    with pytest.raises(psycopg.Error, match="The planner chose"):
        guard.run("SELECT recall_guard.measure('twin'), recall_guard.measure('items_index')")


def test_a_figure_that_rounding_decides_is_not_given(guard):
    vectors = 1 + 1e-5 * np.random.default_rng(0).normal(size=(300, 16))
    guard.load(vectors, index="hnsw (embedding vector_cosine_ops)")
    with pytest.raises(psycopg.Error, match="Rounding decides"):
        guard.call("measure('items_index')")


def test_bad_arguments_raise_and_name_the_cause(guard):
    guard.load(clustered(30))
    guard.load(np.zeros((0, 16)), table="empty")
    guard.run("CREATE TABLE two (a vector, b vector)")
    for call, cause in {
        "measure('items_index', 0)": "p_k is 0",
        "measure('items_index', NULL)": "p_k is NULL",
        "measure('items_index', 10, 2000000000)": "p_sample_size",
        "approve('items_index', 2147483647)": "p_k",
        "approve('items_index', p_settings_of => 'nobody at all')": "no role",
        "measure('items_pkey')": "not an index that orders",
        "measure(NULL)": "not an index that orders",
        "measure('empty_index')": "no row",
        "measure('items_index', p_source => 'given')": "p_source",
        "measure('items_index', p_queries => 'two')": "Which column",
        "measure('items_index', p_queries => 'two', p_query_column => 'b')": "holds no query",
        "evaluate_query('items_index', NULL)": "p_vector",
        "evaluate_query('items_index', '[1,2]')": "dimensions",
        "evaluate_query('items_index', 'it''s')": "invalid input",
        "check(0.2, 0.1)": "p_critical",
    }.items():
        with pytest.raises(psycopg.Error, match=cause):
            guard.call(call)


def test_rows_that_change_meanwhile_do_not_lower_an_exact_index(guard):
    guard.load(clustered(100, dimensions=2), index="ivfflat (embedding vector_l2_ops) WITH (lists = 1)")
    move = "UPDATE items SET embedding = ARRAY[random(), random()] WHERE random() < 0.1"
    with psycopg.connect(guard.target, autocommit=True) as writer, ThreadPoolExecutor(1) as pool:
        measured = pool.submit(guard.call, "measure('items_index', 10, 100)")
        writes = 0
        while not measured.done():
            writes += writer.execute(move).rowcount
    assert writes > 0
    assert measured.result() == 1
