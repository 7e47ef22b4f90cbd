"""Everything that needs Cassandra is in this file, so that one node serves it all."""

import json
import shutil
import subprocess
import sys
import uuid

import numpy as np
import pytest

from asktwice import retries
from asktwice.conformance import StoreConformance
from asktwice.stores.cassandra.client import connect, parse_target
from cassandra_node import cassandra_node
from command import asktwice, finding
from parquet_set import FILTERS, ON_LISTS, bench, write_set
from postgres_kit import eventually, noise
from proxies import cutting_proxy
from tls_kit import Authority


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="module")
def node(authority):
    if not (shutil.which("java") and shutil.which("mvn")):
        pytest.skip("Cassandra needs Java 17 and Maven")
    with cassandra_node(authority=authority) as target, pytest.MonkeyPatch.context() as patch:
        patch.setenv("CASSANDRA_USERNAME", "cassandra")
        patch.setenv("CASSANDRA_PASSWORD", "cassandra")
        eventually(lambda: asktwice("indexes", target).code != 2)  # the first role is made in the background
        with connect(parse_target(target)) as session:
            session.execute("CREATE ROLE monitor WITH LOGIN = true AND PASSWORD = 'hunter2'")
        patch.setenv("CASSANDRA_USERNAME", "monitor")
        patch.setenv("CASSANDRA_PASSWORD", "hunter2")
        yield target


@pytest.fixture(scope="module")
def cql(node):
    with connect(parse_target(node)) as session:
        yield session


@pytest.fixture
def over_tls(node, authority, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", authority.file)
    return node.replace("://", "+tls://")


def load(cql, keyspace, columns, rows, indexed=()):
    cql.execute(f"CREATE KEYSPACE {keyspace} WITH replication = {{'class': 'SimpleStrategy', 'replication_factor': 1}}")
    cql.execute(f'CREATE TABLE {keyspace}.items ("Vec" vector<float, 24>, {columns})')
    options = "WITH OPTIONS = {'similarity_function': 'euclidean', 'maximum_node_connections': '6'}"
    for index in (f"""("Vec") USING 'sai' {options}""", *(f"({name}) USING 'sai'" for name in indexed)):
        cql.execute(f"CREATE INDEX ON {keyspace}.items {index}")
    insert = cql.prepare(f"INSERT INTO {keyspace}.items JSON ?")
    for row in rows:
        cql.execute(insert, [json.dumps(row)])


class TestCassandra(StoreConformance):
    exhaustive = "limit=400"

    def build(self, folder, vectors, payloads):
        rows = ({"id": n, '"Vec"': vectors[n].tolist(), **payload} for n, payload in enumerate(payloads))
        columns = "id int PRIMARY KEY, shelf int, name text"
        load(self.request.getfixturevalue("cql"), "conformance", columns, rows, ("shelf", "name"))
        return [self.request.getfixturevalue("node") + "/conformance"]


def test_a_composite_key_and_rows_without_a_vector(node, cql, tmp_path):
    rows = [
        {"owner": f"it's, {n % 7}", "id": str(uuid.UUID(int=n)), '"Vec"': vector.tolist() if n % 5 else None}
        for n, vector in enumerate(noise(300))
    ]
    load(cql, "composite", "owner text, id uuid, PRIMARY KEY (owner, id)", rows)
    common = (f"{node}/composite", "--json", "--state", tmp_path / "state.db")
    assert asktwice("approve", *common, "--source", "rows", "--sample", 200).result["rows"] == 240
    assert asktwice("check", *common).result["comparisons"][0]["queries"] == 200
    assert "no OR" in asktwice("recall", common[0], "--where", "owner = 'a' OR owner = 'it''s, 1'").err


def test_entries_of_a_map_filter_and_group_over_tls(over_tls, cql, tmp_path):
    vectors, queries, odd = noise(300), noise(20, seed=1), "it's]"
    rows = [
        {"id": n, '"Vec"': vector.tolist(), "meta": {"shelf": str(n % 3), odd: "'" * (n % 2)} if n % 10 else None}
        for n, vector in enumerate(vectors)
    ]
    load(cql, "maps", "id int PRIMARY KEY, meta map<text, text>", rows, ["ENTRIES(meta)"])
    np.save(tmp_path / "queries.npy", queries)

    def recall(*options):
        return asktwice("recall", f"{over_tls}/maps", "--json", "--no-diagnose", *options)

    among = np.array([n for n in range(300) if n % 10 and n % 3 == 1])
    true = among[np.linalg.norm(vectors[among] - queries[:, None], axis=2).argsort()[:, :10]]
    search = """SELECT id FROM maps.items WHERE meta['shelf'] = '1' ORDER BY "Vec" ANN OF {} LIMIT 10"""
    found = [[row.id for row in cql.execute(search.format(query))] for query in queries.tolist()]
    result = recall("--where", "meta.shelf = '1'", "--queries", tmp_path / "queries.npy").result
    shares = [np.isin(*pair) for pair in zip(true, found, strict=True)]
    assert (result["rows"], result["recall"]["value"]) == (90, pytest.approx(np.mean(shares)))

    drawn = ("--source", "rows", "--sample", 30, "--set", "limit=100")
    result = recall("--per", "meta.shelf", "--where", f"meta.`{odd}` = ''''", *drawn).result
    assert {group["value"]: group["rows"] for group in result["groups"]} == {"0": 50, "1": 50, "2": 50}
    assert result["recall"]["value"] > 0.95
    assert "only for equality" in recall("--where", "meta.shelf > '1'", *drawn).err
    assert "single quotes" in recall("--where", "meta.shelf = 1", *drawn).err


@pytest.mark.parametrize(
    ("variable", "value", "says"),
    [
        ("SSL_CERT_FILE", "", "private authority in SSL_CERT_FILE"),
        ("CASSANDRA_PASSWORD", "hunter3", "does not accept the login in CASSANDRA_USERNAME"),
        ("CASSANDRA_USERNAME", "", "wants a login"),
    ],
)
def test_a_missing_authority_or_a_wrong_login_is_named(over_tls, monkeypatch, variable, value, says):
    monkeypatch.setenv(variable, value)
    outcome = asktwice("indexes", over_tls)
    assert (outcome.code, says in outcome.err, "hunter" in outcome.err) == (2, True, False), outcome.err


def test_a_dropped_connection_is_not_a_miss(node, cql, monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.3)  # the driver takes a second to connect again
    load(cql, "cut", "id int PRIMARY KEY", ({"id": n, '"Vec"': v.tolist()} for n, v in enumerate(noise(600))))
    options = ("--json", "--seed", 1, "--sample", 60, "--source", "displaced", "--no-diagnose")
    with cutting_proxy(parse_target(node).port, [30, 100, 160]) as (port, cuts):
        cut = asktwice("recall", f"cassandra://127.0.0.1:{port}/cut", *options).result
    assert not cuts and cut["recall"] == asktwice("recall", f"{node}/cut", *options).result["recall"] is not None


def test_the_probe_finds_a_divergence_confirms_it_and_leaves_no_keyspace(over_tls, cql, tmp_path):
    cases = {"points": [{"a": 1}, {"a": 2}, {}], "filters": ["a = 1", "a > 1", "a IN (1, 2)", "a != 1", "a < 1.5"]}
    (tmp_path / "cases.json").write_text(json.dumps(cases))
    outcome = asktwice(
        "probe", "reference", over_tls, "--cases", tmp_path / "cases.json", "--json", "--repro", tmp_path / "r"
    )
    (divergence,) = outcome.json["divergences"]
    assert "1.5" in json.dumps(divergence["filter"])
    (script,) = (tmp_path / "r").glob("*.py")
    assert "1.5" in subprocess.run([sys.executable, script], capture_output=True, text=True).stdout
    assert not [row for row in cql.execute("SELECT keyspace_name FROM system_schema.keyspaces") if "probe" in row[0]]


def test_a_workload_is_loaded_and_each_shape_is_prepared_once(node, cql, tmp_path):
    def prepared():
        listed = cql.execute("SELECT query_string FROM system.prepared_statements")
        return [text for (text,) in listed if "asktwice_vector ANN OF" in text]

    spec = write_set(tmp_path / "shop", [*ON_LISTS, "meta.floor = 2", *FILTERS[:6]])
    result = bench(spec, node, "--set", "limit=200", "--concurrency", 2).result
    assert (result["errors"], result["embedded"], result["engine_version"]) == (0, False, "Cassandra 5.0.5")
    assert result["judged_recall"]["value"] > 0.97
    assert len(prepared()) == 8
    cql.execute(f"DELETE FROM asktwice.{result['index']} WHERE asktwice_id IN (3, 4)")
    assert "1,498 of 1,500" in finding(bench(spec, node, "--phase", "search").result, "partial-load")
    assert bench(spec, node, "--phase", "drop").code == 0
    refused = bench(write_set(tmp_path / "or", ["shelf = 1 OR shelf = 2", "shelf IN (1, 2)"] * 30), node).json
    assert "no OR" in finding(refused, "unsupported")
    assert "no IN" in finding(refused, "unsupported")
    refused = bench(write_set(tmp_path / "deep", ["meta.at.city = 'c1'"]), node).json
    assert "a map holds single values of one type" in finding(refused, "unsupported")


def test_what_a_node_would_refuse_or_ignore_is_said_before_the_load(node, tmp_path):
    filters = ["shelf > 1 AND shelf >= 3", "shelf = 4 AND shelf < 9", "shelf > 1 AND shelf < 9"] * 20
    said = finding(bench(write_set(tmp_path / "twice", filters), node).json, "unsupported")
    assert [shape in said for shape in ("> ? AND shelf >=", "= ? AND shelf <", "> ? AND shelf <")] == [
        True,
        True,
        False,
    ]
    spec = write_set(tmp_path / "shop")
    assert "below k" in bench(spec, node, "--sweep", "limit=5,50").err
    assert "from 1 to 512" in bench(spec, node, "--build", "maximum_node_connections=513").err


def test_an_index_that_the_node_refuses_leaves_no_table_to_load_into(node, cql, tmp_path, monkeypatch):
    monkeypatch.setattr("asktwice.stores.cassandra.bench.CassandraBench.check_build", lambda *_: None)
    result = bench(write_set(tmp_path / "shop"), f"{node}/refused", "--build", "maximum_node_connections=513").result
    assert "512" in finding(result, "store-error")
    assert not cql.execute("SELECT table_name FROM system_schema.tables WHERE keyspace_name = 'refused'").one()
