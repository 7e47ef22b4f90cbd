"""Everything that needs Weaviate is in this file, so that one node serves it all."""

import json
import shutil
import socket
import subprocess
import sys
import time
import uuid
from itertools import count

import numpy as np
import pytest
import weaviate
from weaviate.classes.data import DataObject
from weaviate.classes.init import Auth
from weaviate.classes.tenants import Tenant

from asktwice import retries
from asktwice.model.errors import InputError
from asktwice.stores.weaviate.client import connect, parse_target
from asktwice.stores.weaviate.store import WeaviateStore
from command import asktwice, codes, finding
from parquet_set import FILTERS, ON_LISTS, bench, write_set
from postgres_kit import noise
from proxies import grpc_proxy, http_proxy
from stores import test_conformance
from tls_kit import Authority
from weaviate_node import KEY, weaviate_node

pytestmark = pytest.mark.filterwarnings("ignore:Dep0:DeprecationWarning")  # an unnamed vector is among those tested

BASE, QUERIES = noise(2000), noise(60, seed=1)
WEAK = {"maxConnections": 8, "efConstruction": 64, "ef": 10}
CHEAP = {"maxConnections": 16, "efConstruction": 48}


def index(kind="hnsw", **config):
    return {"vectorIndexType": kind, "vectorIndexConfig": {"distance": "l2-squared", **config}}


def named(**indexes):
    return {"vectorConfig": {name: {"vectorizer": {"none": {}}, **own} for name, own in indexes.items()}}


def properties(tokenization="word", **kinds):
    text = {"tokenization": tokenization}
    return {"properties": [{"name": n, "dataType": [k], **(text if "text" in k else {})} for n, k in kinds.items()]}


def until(is_so):
    deadline = time.monotonic() + 60
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.05)


class Node:
    """Loaded and searched as an application would, with Weaviate's own client."""

    def __init__(self, ports, client, rest, folder):
        self.ports, self.client, self.rest, self._names = ports, client, rest, count()
        self.target = "weaviate://127.0.0.1:{}?grpc={}".format(*ports)
        np.save(queries := folder / "queries.npy", QUERIES)
        self.queries = ("--queries", queries)

    def create(self, schema):
        self.rest("POST", "schema", {"class": (name := f"Items{next(self._names)}"), **schema})
        return name

    def fill(self, name, vectors=BASE, payloads=None, tenant=None, wait=True):
        objects = [
            DataObject(payloads[n] if payloads else {}, uuid.UUID(int=n), vector) for n, vector in enumerate(vectors)
        ]
        assert not self.client.collections.use(name).with_tenant(tenant).data.insert_many(objects).errors
        until(lambda: not wait or not any(shard["vectorQueueLength"] for shard in self.shards(name)))
        return name

    def load(self, schema, *rows, **more):
        return self.fill(self.create(schema), *rows, **more)

    def shards(self, name):
        return self.rest("GET", f"nodes/{name}?output=verbose")["nodes"][0]["shards"]

    def change(self, name, changes):
        schema = self.rest("GET", f"schema/{name}")
        config = schema["vectorIndexConfig"]
        config |= {key: config[key] | new if isinstance(new, dict) else new for key, new in changes.items()}
        self.rest("PUT", f"schema/{name}", schema)

    def apply(self, name, remedy):
        self.change(name, json.loads(remedy.partition(".vectorIndexConfig: ")[2]))

    def run(self, command, name, *options):
        return asktwice(command, self.target, "--index", name, "--json", "--seed", 1, *options)

    def recall(self, name, *options):
        return self.run("recall", name, *self.queries, *options).result

    def by_numpy(self, name, distances=None, tenant=None, **asked):
        """The recall that an application gets. `distances` has a row for each query."""
        distances = np.linalg.norm(QUERIES[:, None] - BASE, axis=2) if distances is None else distances
        search = self.client.collections.use(name).with_tenant(tenant).query.near_vector
        found = [[one.uuid.int for one in search(query, limit=10, **asked).objects] for query in QUERIES]
        return pytest.approx(
            np.mean([np.isin(row.argsort()[:10], ids) for row, ids in zip(distances, found, strict=True)])
        )


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    if not shutil.which("unshare"):
        pytest.skip("Weaviate needs unshare")
    with weaviate_node() as ports, pytest.MonkeyPatch.context() as patch:
        patch.setenv("WEAVIATE_API_KEY", KEY)
        login = {"auth_credentials": Auth.api_key(KEY), "skip_init_checks": True}
        with (
            weaviate.connect_to_local("127.0.0.1", *ports, **login) as client,
            connect(parse_target("weaviate://127.0.0.1:{}?grpc={}".format(*ports))) as ours,
        ):
            yield Node(ports, client, ours.rest, tmp_path_factory.mktemp("weaviate"))


@pytest.fixture
def clean(node):
    yield node
    node.client.collections.delete_all()


def figure(result):
    assert result["recall"], result["findings"]
    return result["recall"]["value"]


def paths(result):
    return {path["path"]: path["queries"] for path in result["paths"]}


def settings(result):
    return {setting["name"]: setting["value"] for setting in result["settings"]}


class TestWeaviate(test_conformance.StoreConformance):
    exhaustive, key = "ef=300", "n"

    def id_of(self, row):
        return uuid.UUID(int=row)

    def build(self, folder, vectors, payloads):
        node = self.request.getfixturevalue("node")
        schema = index(**WEAK, flatSearchCutoff=0, filterStrategy="sweeping") | properties(
            n="int", shelf="int", name="text"
        )
        name = node.load(schema, vectors, [{"n": n, **payload} for n, payload in enumerate(payloads)])
        self.request.addfinalizer(lambda: node.client.collections.delete(name))
        return [node.target]


def test_each_named_vector_is_judged_by_its_distance_and_only_where_an_object_has_it(clean):
    differences, products = QUERIES[:, None] - BASE[:900], QUERIES @ BASE[:900].T
    distances = {
        "l2-squared": np.linalg.norm(differences, axis=2),
        "manhattan": np.abs(differences).sum(axis=2),
        "dot": -products,
        "cosine": -products / np.linalg.norm(BASE[:900], axis=1),
    }
    vectors = {name[:2]: index(**WEAK | {"maxConnections": 4}, distance=name) for name in distances}
    schema = named(**vectors) | properties(shelf="int") | {"shardingConfig": {"desiredCount": 2}}
    rows = [dict.fromkeys(vectors, vector) if n < 900 else None for n, vector in enumerate(BASE)]
    name = clean.load(schema, rows, [{"shelf": n % 2} for n in range(len(BASE))])
    listed = asktwice("indexes", clean.target, "--json").results
    assert {(one["index"], one["metric"]) for one in listed} == {
        (f"{name}/{vector}", metric) for vector, metric in zip(vectors, ("l2", "l1", "ip", "cosine"), strict=True)
    }
    for distance, true in distances.items():
        result = clean.recall(f"{name}/{distance[:2]}", "--no-diagnose")
        assert figure(result) == clean.by_numpy(name, true, target_vector=distance[:2]) and figure(result) < 0.99
        assert (result["rows"], paths(result)) == (900, {"index": 60})
    filtered = clean.run("recall", f"{name}/l2", "--where", "shelf = 1", "--source", "rows", "--sample", 50).result
    assert (filtered["rows"], filtered["queries"], figure(filtered)) == (450, 50, 1)


def test_hamming_is_measured_on_bits_alone_and_what_cannot_be_searched_is_refused(clean):
    hamming = index(**CHEAP, distance="hamming")
    schema = named(bits=hamming, reals=hamming, many=index(multivector={"enabled": True}), off=index(skip=True))
    name = clean.load(schema, [{"bits": (v > 0).astype(float), "reals": v, "off": v} for v in BASE[:300]])
    bits, many, off, reals = clean.run("recall", name, "--source", "rows", "--sample", 40).results
    assert bits["metric"] == "hamming" and bits["judged_recall"]["value"] > 0.97
    assert [codes(one) for one in (many, off, reals)] == [{"multivector"}, {"no-index"}, {"unsupported"}]


def test_a_dynamic_ef_is_raised_as_the_schema_would_raise_it(clean):
    name = clean.load(index(**WEAK | {"ef": -1}, dynamicEfMin=10, dynamicEfFactor=2, dynamicEfMax=60))
    result = clean.recall(name, "--at-least", 0.95)
    assert figure(result) == clean.by_numpy(name) and "dynamicEfMin is 10" in finding(result, "search-too-narrow")
    for least in (40, 90):
        raised = clean.recall(name, "--set", f"dynamicEfMin={least}", "--no-diagnose")
        clean.change(name, {"dynamicEfMin": least, "dynamicEfMax": max(least, 60)})
        assert figure(raised) == clean.by_numpy(name)
    for beyond in (89, 1801):
        assert "90 to 1,800" in clean.run("recall", name, "--set", f"dynamicEfMin={beyond}").err
    assert "QUERY_MAXIMUM_RESULTS is 1,800" in clean.run("recall", name, *clean.queries, "-k", 1900).err


def test_a_flat_index_is_a_scan_and_has_the_only_exact_search(clean):
    flat, graph = clean.load(index("flat"), BASE[:300]), clean.load(index(**CHEAP), BASE[:300])
    result = clean.recall(flat)
    assert (result["verdict"], codes(result)) == ("refused", {"store-scanned"})
    store, true = WeaviateStore(clean.target), np.linalg.norm(BASE[:300] - QUERIES[0], axis=1)
    with store.connect() as client:
        nearest = store.only(client, flat).exact(QUERIES[0], 5, None)
        assert nearest == pytest.approx({str(uuid.UUID(int=int(n))): true[n] for n in true.argsort()[:5]})
        with pytest.raises(InputError, match="only a flat index"):
            store.only(client, graph).exact(QUERIES[0], 5, None)


def test_a_dynamic_index_has_a_setting_only_once_it_has_grown_a_graph(clean):
    schema = index("dynamic", threshold=500, hnsw=index(**WEAK)["vectorIndexConfig"])
    name = clean.load(schema, BASE[:400])
    small = clean.recall(name)
    assert (figure(small), settings(small)) == (1, {}) and "index-use-unproven" in codes(small)
    clean.fill(name)
    until(lambda: clean.by_numpy(name) != 1)
    grown = clean.recall(name, "--at-least", 0.95)
    assert figure(grown) == clean.by_numpy(name)
    assert "vectorIndexConfig.hnsw: " in finding(grown, "search-too-narrow")


@pytest.mark.parametrize(
    ("schema", "cause", "setting"),
    [
        (index("flat", bq={"enabled": True}), "needs-re-ranking", "rescoreLimit"),
        (
            index(**CHEAP, ef=300, rq={"enabled": True, "bits": 1, "rescoreLimit": 10}),
            "needs-re-ranking",
            "rescoreLimit",
        ),
        (index(**CHEAP, ef=20, bq={"enabled": True}), "search-too-narrow", "ef"),
        (
            index(**CHEAP, ef=20, pq={"enabled": True, "segments": 3, "centroids": 16, "trainingLimit": 500}),
            "search-too-narrow",
            "ef",
        ),
        (index(**WEAK, rq={"enabled": True}), "search-too-narrow", "rescoreLimit"),
        (index(**WEAK, sq={"enabled": True, "trainingLimit": 500}), "search-too-narrow", "rescoreLimit"),
    ],
    ids=["flat bq", "rq of 1 bit", "bq", "pq", "rq", "sq"],
)
def test_what_compression_loses_is_measured_and_the_printed_remedy_mends_it(clean, schema, cause, setting):
    name = clean.load(schema)
    until(lambda: clean.shards(name)[0]["compressed"])
    result = clean.recall(name, "--at-least", 0.9)
    assert figure(result) == clean.by_numpy(name)
    causes = [one for one in result["findings"] if "vectorIndexConfig" in one["remedy"]]
    assert causes[0]["code"] == cause and setting in causes[0]["remedy"] and "weak-index" not in codes(result)
    clean.apply(name, causes[-1]["remedy"])
    assert figure(clean.recall(name, "--no-diagnose")) >= 0.9


def test_sound_compression_raises_no_alarm_and_rescoring_rises_with_the_width(clean):
    name = clean.load(index(**CHEAP, rq={"enabled": True}) | properties(shelf="int"), BASE, [{"shelf": 1}] * len(BASE))
    result = clean.recall(name)
    assert (result["verdict"], codes(result)) == ("ok", set()) and figure(result) > 0.95
    assert settings(result) == {"dynamicEfMin": "100", "rescoreLimit": "20"}
    assert settings(clean.recall(name, "--set", "dynamicEfMin=400")) == {"dynamicEfMin": "400", "rescoreLimit": "400"}
    assert "all of its 168" in clean.run("recall", name, "--set", "rescoreLimit=50").err
    scan = clean.recall(name, "--where", "shelf = 1")
    assert paths(scan) == {"unknown": 60} and "flatSearchCutoff of 40,000" in finding(scan, "store-scanned")


def test_only_filters_under_the_cut_off_are_said_to_be_scanned(clean):
    payloads = [{"shelf": int(n < 300)} for n in range(len(BASE))]
    name = clean.load(index(**WEAK, flatSearchCutoff=301) | properties(shelf="int"), BASE, payloads)
    options = ("--per", "shelf", "--source", "displaced", "--sample", 80, "--no-diagnose")
    result = clean.run("recall", name, *options).result
    large, small = sorted(result["groups"], key=lambda group: group["value"])
    assert paths(result) == {"exact": small["queries"], "index": large["queries"]}
    assert large["judged_recall"]["value"] < 0.95 < small["judged_recall"]["value"] == 1
    assert "flatSearchCutoff of 301" in finding(clean.recall(name, "--where", "shelf = 1"), "store-scanned")
    clean.change(name, {"flatSearchCutoff": 300})
    result = clean.recall(name, "--where", "shelf = 1", "--no-diagnose")
    assert paths(result) == {"index": 60} and "store-scanned" not in codes(result)


@pytest.mark.parametrize("options", [("--where", "kind = 'fox'"), ("--per", "kind")])
def test_text_that_is_matched_by_its_words_never_gives_a_figure(clean, options):
    payloads = [{"kind": ("fox", "red fox", "owl")[n % 3]} for n in range(300)]
    by_word, whole = (
        clean.run("recall", name, *options, "--source", "rows", "--sample", 30).result
        for name in (
            clean.load(index(**CHEAP) | properties(t, kind="text"), BASE[:300], payloads) for t in ("word", "field")
        )
    )
    assert by_word["recall"] is None and "200 rows match" in finding(by_word, "filter-disagrees")
    assert "tokenization is field" in finding(by_word, "filter-disagrees")
    assert figure(whole) == 1


def test_every_kind_of_property_is_read_as_the_store_filters_it(clean):
    kinds = {"ints": "int[]", "reals": "number[]", "tags": "text[]", "flag": "boolean", "day": "date", "note": "text"}
    schema = index(**CHEAP) | properties("field", **kinds) | {"invertedIndexConfig": {"indexNullState": True}}
    nested = [{"name": "x", "dataType": ["int"]}]
    schema["properties"] += [{"name": "one", "dataType": ["object"], "nestedProperties": nested}]
    schema["properties"] += [{"name": "many", "dataType": ["object[]"], "nestedProperties": nested}]
    payloads = [
        {"ints": [n % 2, 7], "reals": [n % 3 / 2], "tags": [f"t{n % 5}"], "flag": n < 100}
        | {"day": f"202{n % 2}-01-01T00:00:00Z", "note": "a fox" if n % 4 else None}
        | {"one": {"x": n}, "many": [{"x": 1}, {"x": 2}]}
        for n in range(240)
    ]
    name = clean.load(schema, BASE[:240], payloads)
    for where, rows in {
        "ints HAS 1 AND reals HAS 0.5": 40,
        "tags HAS 't1' OR flag = TRUE": 128,
        "day > '2020-06-01T00:00:00Z'": 120,
        "note IS NULL": 60,
        "NOT note CONTAINS 'fox'": 60,
    }.items():
        result = clean.recall(name, "--where", where)
        assert (figure(result), result["rows"]) == (1, rows), where
    with (store := WeaviateStore(clean.target)).connect() as client:
        assert store.only(client, name).get([str(uuid.UUID(int=1))], ["one", "many"]).payloads == [payloads[1]]
    assert "cannot say that filter" in clean.run("recall", name, "--where", "note = 3").err
    assert "no property nope. It has: ints" in clean.run("recall", name, "--where", "nope = 1").err
    assert "missing value" in clean.run("recall", name, "--where", "note IS MISSING").err


def test_a_tenant_is_measured_by_name_and_an_inactive_one_stays_so(clean):
    name = clean.create(index(**WEAK) | {"multiTenancyConfig": {"enabled": True, "autoTenantActivation": True}})
    tenants = clean.client.collections.use(name).tenants
    tenants.create([Tenant(name=tenant) for tenant in ("big", "small", "asleep")])
    tenants.deactivate("asleep")
    clean.fill(name, BASE[:100], tenant="small")
    clean.fill(name, tenant="big")
    result = clean.recall(f"{name}@big", "--no-diagnose")
    assert (result["index"], result["rows"], figure(result)) == (
        f"{name}@big",
        2000,
        clean.by_numpy(name, tenant="big"),
    )
    assert f"{name}@big, {name}@small." in finding(clean.recall(name), "needs-tenant")
    assert codes(clean.recall(f"{name}@asleep")) == {"tenant-inactive"}
    assert tenants.get_by_name("asleep").activity_status.value == "INACTIVE"
    for unknown in (f"{name}@nobody", f"{name}@", "@big", "Nothing", "no such?"):
        assert f"there is no {unknown}" in clean.run("recall", unknown).err


def test_a_baseline_follows_an_alias_to_a_worse_collection(clean, tmp_path):
    good, poor = clean.load(index(**WEAK | {"ef": 200})), clean.load(index(**WEAK))
    clean.client.alias.create(alias_name="Live", target_collection=good)
    state = ("--state", tmp_path / "state.db")
    assert clean.run("approve", "Live", *state, "--source", "displaced", "--sample", 100).code == 0
    assert asktwice("check", clean.target, *state).code == 0
    clean.client.alias.update(alias_name="Live", new_target_collection=poor)
    checked = asktwice("check", clean.target, *state, "--json", "--no-diagnose")
    assert (checked.code, checked.result["index"]) == (1, "Live") and "index-rebuilt" in codes(checked.result)
    assert f'{poor}.vectorIndexConfig: {{"ef": 200}}' in finding(checked.result, "setting-changed")
    assert KEY.encode() not in (tmp_path / "state.db").read_bytes()


def test_vectors_that_wait_in_the_queue_are_not_laid_to_the_graph(clean):
    name = clean.load(index(efConstruction=2000, maxConnections=128), noise(3000), wait=False)
    result = clean.recall(name)
    assert (result["verdict"], codes(result)) == ("refused", {"index-not-built"})


class TestReaching:
    @pytest.fixture(scope="class")
    @classmethod
    def name(cls, node):
        yield (name := node.load(index(**WEAK)))
        node.client.collections.delete(name)

    @pytest.mark.parametrize("key", ["", "not-the-key"])
    def test_a_wrong_key_is_named_and_not_shown(self, node, monkeypatch, key):
        monkeypatch.setenv("WEAVIATE_API_KEY", key)
        said = asktwice("indexes", node.target).err
        assert "401" in said and "WEAVIATE_API_KEY" in said and "not-the-key" not in said

    def test_a_wrong_grpc_port_is_named(self, node):
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            said = asktwice("indexes", f"weaviate://127.0.0.1:{node.ports[0]}?grpc={deaf.getsockname()[1]}").err
        assert "not over gRPC" in said and "?grpc=PORT" in said

    def test_both_ports_trust_a_private_authority(self, node, name, tmp_path, monkeypatch):
        authority = Authority(tmp_path)
        with authority.in_front_of(node.ports[0]) as http, authority.in_front_of(node.ports[1], grpc=True) as grpc:
            target = f"weaviate+https://localhost:{http}?grpc={grpc}"
            assert "SSL_CERT_FILE" in asktwice("indexes", target).err
            monkeypatch.setenv("SSL_CERT_FILE", authority.file)
            result = asktwice("recall", target, *node.queries, "--no-diagnose", "--json").result
        assert figure(result) == node.by_numpy(name)

    def test_throttling_is_no_miss(self, node, name, monkeypatch):
        monkeypatch.setattr(retries, "FIRST_PAUSE", 0.001)
        statuses = {0: "UNAVAILABLE", 3: "RESOURCE_EXHAUSTED"}
        with (
            http_proxy(node.ports[0], lambda turn, _: turn % 2 and 429) as http,
            grpc_proxy(f"127.0.0.1:{node.ports[1]}", lambda turn: statuses.get(turn % 7)) as grpc,
        ):
            target = f"weaviate://127.0.0.1:{http.port}?grpc={grpc}"
            result = asktwice("recall", target, *node.queries, "--no-diagnose", "--json").result
        assert figure(result) == node.by_numpy(name) and "searches-retried" in codes(result)


@pytest.mark.parametrize(
    ("target", "port", "grpc"),
    [
        ("weaviate://db", 8080, ("db", 50051)),
        ("weaviate://db:1?grpc=other:2", 1, ("other", 2)),
        ("weaviate+https://x.c0.gcp.weaviate.cloud", 443, ("grpc-x.c0.gcp.weaviate.cloud", 443)),
        ("weaviate+https://x.weaviate.network", 443, ("x.grpc.weaviate.network", 443)),
    ],
)
def test_a_target_is_read_as_both_ports(target, port, grpc):
    assert (parse_target(target).port, parse_target(target).grpc) == (port, grpc)


def test_the_probe_finds_that_text_is_matched_by_words_confirms_it_and_leaves_nothing(clean, tmp_path):
    points = [{"a": "fox", "b": 1}, {"a": "red fox", "b": 2}]
    cases = {"points": points, "filters": ["a = 'fox'", "b >= 2 OR NOT b IN (1, 2)"], "indexes": {}}
    (tmp_path / "cases.json").write_text(json.dumps([cases, cases | {"indexes": {"a": "keyword"}}]))
    options = ("--cases", tmp_path / "cases.json", "--json", "--repro", tmp_path / "scripts")
    (divergence,) = asktwice("probe", "reference", clean.target, *options).json["divergences"]
    assert [point["payload"] for point in divergence["points"]] == [{"a": "red fox"}] and not divergence["indexes"]
    (script,) = (tmp_path / "scripts").glob("*.py")
    confirmed = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert confirmed.returncode == 1 and f"weaviate: {divergence['answers']['weaviate']['ids']}" in confirmed.stdout
    assert not clean.client.collections.list_all()


def test_a_workload_is_loaded_swept_and_dropped(clean, tmp_path):
    plain, build = write_set(tmp_path / "plain", None), ("--build", "maxConnections=6", "--build", "efConstruction=32")
    wide, narrow = bench(plain, clean.target, *build, "--sweep", "ef=300,10").results
    assert figure(narrow) < 0.93 < 0.97 < figure(wide) and "exact-plan" not in codes(wide)
    on_lists = [*ON_LISTS, "tags IN (1, 8)", "tags > 9", "tags IS EMPTY", "words CONTAINS 's 2'"]
    filtered = bench(
        write_set(tmp_path / "shop", [*on_lists, *FILTERS]), clean.target, *build, "--concurrency", 2
    ).result
    assert (filtered["errors"], figure(filtered), filtered["engine_version"]) == (0, 1, "Weaviate 1.35.2")
    assert "60 of 60 queries are answered by a scan" in finding(filtered, "exact-plan")
    assert bench(plain, clean.target, *build, "--phase", "drop").code == 0
    assert list(clean.client.collections.list_all()) == [filtered["index"].capitalize()]
