"""Elasticsearch and OpenSearch, each a real node. Figures are held to numpy and the node's own plain answers."""

import gzip
import json
import subprocess
import sys
from itertools import count

import numpy as np
import pytest

import advice_kit
from asktwice import conformance, retries
from asktwice.jobs.bench import timings
from asktwice.measure import reach
from asktwice.stores.elastic.advice import ElasticWorkshop
from command import asktwice, codes, finding
from elastic_node import PASSWORD, elastic_node
from parquet_set import FILTERS, ON_LISTS, ON_OBJECTS, bench, write_set
from proxies import http_proxy
from tls_kit import Authority

ROWS = 3000
VECTORS, QUERIES = conformance._vectors(ROWS, 0), conformance._vectors(60, 1)
SHELVES, ASKED = np.arange(ROWS) % 5, np.arange(60) % 5
LOGGING = {f"search.slowlog.threshold.{phase}.info": "0ms" for phase in ("query", "fetch")}


@pytest.fixture(scope="module")
def elasticsearch():
    with elastic_node("elasticsearch") as node, pytest.MonkeyPatch.context() as patch:
        patch.setenv("ELASTICSEARCH_USERNAME", "owner"), patch.setenv("ELASTICSEARCH_PASSWORD", PASSWORD)
        yield with_items(node)


@pytest.fixture(scope="module")
def opensearch():
    with elastic_node("opensearch") as node:
        yield with_items(node)


@pytest.fixture(params=["elasticsearch", "opensearch"])
def node(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def queries(tmp_path):
    lines = (json.dumps({"embedding": q.tolist(), "shelf": int(n)}) for q, n in zip(QUERIES, ASKED, strict=True))
    (path := tmp_path / "queries.jsonl").write_text("\n".join(lines))
    return path


def field(node, dimensions=24, space=0, kind="hnsw", element="float", m=8):
    """`space` is l2, cosine or the inner product, by number."""
    if node.engine == "elasticsearch":
        similarity = ("l2_norm", "cosine", "max_inner_product", "dot_product")[space]
        options = {"type": kind} | ({"m": m} if "hnsw" in kind else {})
        own = {"dims": dimensions, "element_type": element, "similarity": similarity, "index_options": options}
        return {"type": "dense_vector", **own}
    space = "hamming" if element == "bit" else ("l2", "cosinesimil", "innerproduct")[space]
    parameters = {"m": m} | ({} if kind == "hnsw" else {"encoder": {"name": "sq"}})
    method = {"name": "hnsw", "engine": "lucene", "space_type": space, "parameters": parameters}
    return {
        "type": "knn_vector",
        "dimension": dimensions,
        "data_type": element.replace("bit", "binary"),
        "method": method,
    }


def load(node, name, vectors=VECTORS, settings=None, mapping=None, **own):
    documents = [
        {"v": vector, "shelf": row % 5, "meta.name": f"n {row % 7}"} for row, vector in enumerate(vectors.tolist())
    ]
    narrow = {"knn.algo_param.ef_search": 12} if node.engine == "opensearch" else {}
    node.load(name, {"v": field(node, **own)}, documents, narrow | (settings or {}), **(mapping or {}))


def with_items(node):
    load(node, "items", settings={"number_of_shards": 2})
    return node


def knn(node, vector, k, name="v", width=None, **more):
    if node.engine == "elasticsearch":
        return {
            "knn": {"field": name, "query_vector": vector, "k": k, **more}
            | ({"num_candidates": width} if width else {})
        }
    return {
        "knn": {
            name: {"vector": vector, "k": k, **more} | ({"method_parameters": {"ef_search": width}} if width else {})
        }
    }


def bare(node, vector, **more):
    return knn(node, vector, 10, **more) if node.engine == "elasticsearch" else {"query": knn(node, vector, 10, **more)}


def around(node, vector, shelf, k=10):
    return {"size": k, "query": {"bool": {"must": [knn(node, vector, k)], "filter": {"term": {"shelf": shelf}}}}}


def found(node, index, bodies, parameters=""):
    replies = (node("POST", f"/{index}/_search{parameters}", body | {"_source": False}) for body in bodies)
    return [[int(hit["_id"]) for hit in reply["hits"]["hits"]] for reply in replies]


def l2(vectors=VECTORS, queries=QUERIES):
    return np.linalg.norm(vectors.astype(float) - queries[:, None], axis=2)


def of_own_shelf():
    return np.where(ASKED[:, None] == SHELVES, l2(), np.inf)


def by_numpy(distances, answers, k=10):
    def hits(row, ids):
        bar = np.sort(row)[k - 1]
        return (row[ids] < bar).sum() + min((row[ids] == bar).sum(), k - (row < bar).sum())

    return pytest.approx(np.mean(list(map(hits, distances, answers))) / k)


def recall(node, index, *options):
    return asktwice("recall", node.target, "--json", *["--index", index] * bool(index), *options)


def value(result):
    assert result["judged_recall"], result["findings"]
    return result["judged_recall"]["value"]


def widest(node):
    return "num_candidates=3000" if node.engine == "elasticsearch" else "ef_search=3000"


class Conformance(conformance.StoreConformance):
    def build(self, folder, vectors, payloads):
        node = self.request.getfixturevalue(self.engine)
        documents = [{"v": vector, **payload} for vector, payload in zip(vectors.tolist(), payloads, strict=True)]
        node.load("items", {"v": field(node, m=6)}, documents, {"knn.algo_param.ef_search": 10} if self.weak else {})
        self.request.addfinalizer(lambda: with_items(node))
        return [node.target]


class TestElasticsearch(Conformance):
    engine, exhaustive = "elasticsearch", "num_candidates=3000"


class TestOpenSearch(Conformance):
    engine, exhaustive, weak = "opensearch", "ef_search=3000", ("ef_search=10",)


def test_several_shards_are_read_whole_in_small_pages_and_the_figure_is_numpys(node, queries):
    node("PUT", "/items/_settings", {"max_result_window": 301})
    result = recall(node, "items", "--queries", queries, "--no-diagnose").result
    node("PUT", "/items/_settings", {"max_result_window": None})
    assert (result["index"], result["rows"], value(result) < 0.95) == ("items/v", ROWS, True)
    assert value(result) == by_numpy(l2(), found(node, "items", (bare(node, q) for q in QUERIES.tolist())))


def test_text_is_filtered_through_its_keyword(node):
    options = ("--sample", 10, "--source", "rows", "--set", widest(node))
    result = recall(node, "items", "--where", "meta.name = 'n 3' AND shelf != 0", *options).result
    assert (result["rows"], value(result)) == (sum(n % 7 == 3 and n % 5 > 0 for n in range(ROWS)), 1)
    assert "fields and types" in finding(recall(node, "items", "--where", "shelf = 'x'").result, "store-error")
    assert "the documents hold meta.name" in recall(node, "items", "--where", "meta.name.keyword = 'n 3'").err


def test_both_questions_are_put_to_one_point_in_time_which_is_given_back(node, queries):
    load(node, "busy", VECTORS[:1000])

    def spoil(turn, path):
        if path == "/_search" and next(searches) == 20:
            node.write("busy", [{"v": vector} for vector in QUERIES.tolist()], range(5000, 5060))

    before, searches = recall(node, "busy", "--queries", queries, "--no-diagnose").result, count()
    with http_proxy(node.port, spoil) as proxy:
        target = f"{node.engine}://127.0.0.1:{proxy.port}"
        after = asktwice("recall", target, "--index", "busy", "--queries", queries, "--json", "--no-diagnose").result
    assert (value(after), after["rows"], node("GET", "/busy/_count")["count"]) == (value(before), 1000, 1060)
    assert node("GET", "/busy/_stats/search")["_all"]["total"]["search"]["open_contexts"] == 0


def test_a_pattern_keeps_the_same_id_in_two_indexes_apart_and_wants_one_metric(node, queries):
    load(node, "part-1", VECTORS[:700]), load(node, "part-2", VECTORS[700:1400])
    result = recall(node, "part-*", "--queries", queries, "--set", widest(node)).result
    assert (result["index"], result["rows"], value(result)) == ("part-*/v", 1400, 1)
    load(node, "part-3", VECTORS[:50], space=1)
    assert codes(recall(node, "part-*/v").result) == {"indexes-differ"}
    assert "there is no nothing" in recall(node, "nothing").err


def test_a_baseline_follows_an_alias_through_a_swap(node, queries, tmp_path):
    load(node, "weaker", m=2)
    node("PUT", "/items/_alias/live")
    state = ("--state", tmp_path / "state.db", "--json", "--no-diagnose")
    assert asktwice("approve", node.target, "--index", "live", "--queries", queries, *state).code == 0
    assert asktwice("check", node.target, *state).result["drift"] == 0
    swap = [{"remove": {"index": "items", "alias": "live"}}, {"add": {"index": "weaker", "alias": "live"}}]
    node("POST", "/_aliases", {"actions": swap})
    result = asktwice("check", node.target, *state).result
    assert (result["index"], result["verdict"], "definition-changed" in codes(result)) == ("live/v", "critical", True)


def test_an_aliass_filter_is_the_truths_too_and_opensearch_applies_it_late(node, queries):
    node("PUT", "/items/_alias/first", {"filter": {"term": {"shelf": 1}}})
    result = recall(node, "first", "--queries", queries, "--at-least", 0.8).result
    node("DELETE", "/items/_alias/first")
    assert (result["rows"], "filter-starves-index" in codes(result)) == (600, node.engine == "opensearch")
    assert (value(result) < 0.6) == (node.engine == "opensearch")


def test_a_document_is_as_near_as_its_nearest_nested_vector(node, queries):
    owners = np.sort(np.random.default_rng(2).integers(0, 600, ROWS))
    documents = [{"p": [{"v": v} for v in VECTORS[owners == n].tolist()], "shelf": n % 5} for n in range(600)]
    narrow = {"knn.algo_param.ef_search": 10} if node.engine == "opensearch" else {}
    node.load("nested", {"p": {"type": "nested", "properties": {"v": field(node, m=4)}}}, documents, narrow)
    distances = np.array([l2()[:, owners == n].min(axis=1, initial=np.inf) for n in range(600)]).T

    def body(vector, **more):
        return {"size": 10, "query": {"nested": {"path": "p", "query": knn(node, vector, 10, "p.v", **more)}}}

    result = recall(node, "nested", "--queries", queries, "--at-least", 0.9).result
    assert (result["index"], result["rows"]) == ("nested/p.v", len(set(owners)))
    assert value(result) == by_numpy(distances, found(node, "nested", map(body, QUERIES.tolist())))
    assert ("search-too-narrow" in codes(result), codes(result) & {"coarse-quantisation"}) == (True, set())
    statement = json.dumps(body("{{vector}}", filter={"term": {"shelf": "{{shelf}}"}}))
    bodies = (body(q, filter={"term": {"shelf": n}}) for q, n in zip(QUERIES.tolist(), ASKED.tolist(), strict=True))
    own = np.where(ASKED[:, None] == np.arange(600) % 5, distances, np.inf)
    result = recall(node, "nested", "--queries", queries, "--statement", statement, "--no-diagnose").result
    assert value(result) == by_numpy(own, found(node, "nested", bodies))
    drawn = recall(node, "nested", "--sample", 20, "--per", "shelf", "--set", widest(node)).results
    assert min(map(value, drawn)) > 0.95


def test_vectors_that_source_leaves_out_are_read_another_way(node, queries):
    load(node, "lean", VECTORS[:1000], mapping={"_source": {"excludes": ["v"]}}, space=1)
    cosines = -(QUERIES @ VECTORS[:1000].T) / np.linalg.norm(VECTORS[:1000].astype(float), axis=1)
    result = recall(node, "lean", "--queries", queries, "--no-diagnose").result
    assert value(result) == by_numpy(cosines, found(node, "lean", (bare(node, q) for q in QUERIES.tolist())))
    inner = {"p": {"type": "nested", "properties": {"v": field(node)}}}
    node.load("hidden", inner, [{"p": {"v": VECTORS[0].tolist()}}], _source={"excludes": ["p.v"]})
    assert codes(recall(node, "hidden").result) == {"vectors-unreadable"}


@pytest.mark.parametrize("element", ["byte", "bit"])
def test_bytes_and_bits(node, element, tmp_path):
    rows, asked = (np.clip(40 * vectors, -128, 127).astype(np.int8) for vectors in (VECTORS[:1000], QUERIES))
    load(node, element, rows, dimensions=24 * (8 if element == "bit" else 1), element=element, m=4)
    if node.engine == "elasticsearch":
        node.write(element, [{"v": rows[0].tobytes().hex()}])
    bits = [np.unpackbits(vectors.view(np.uint8), axis=1) for vectors in (rows, asked)]
    np.save(path := tmp_path / "queries.npy", bits[1] if element == "bit" else asked)
    distances = (bits[0] != bits[1][:, None]).sum(axis=2) if element == "bit" else l2(rows, asked)
    result = recall(node, element, "--queries", path, "--no-diagnose").result
    assert value(result) == by_numpy(distances, found(node, element, (bare(node, q) for q in asked.tolist())))
    if element == "byte":
        np.save(path, QUERIES)
        assert "from -128 to 127" in finding(recall(node, element, "--queries", path).result, "needs-base")


@pytest.mark.parametrize("kind", ["int4_hnsw", "int4_flat"])
def test_quantised_vectors_want_oversampling_even_in_a_scan(elasticsearch, queries, kind):
    load(elasticsearch, "coarse", kind=kind, m=16)
    result = recall(elasticsearch, "coarse", "--queries", queries, "--at-least", 0.9).result
    assert (result["verdict"], "needs-re-ranking" in codes(result)) == ("critical", True)
    body = json.loads(next(f["remedy"] for f in result["findings"] if "rescore" in f["remedy"]).splitlines()[-1])
    bodies = ({"knn": body["knn"] | {"query_vector": q, "k": 10}} for q in QUERIES.tolist())
    assert by_numpy(l2(), found(elasticsearch, "coarse", bodies)).expected > 0.9


def test_oversampling_gets_no_credit_for_widening_the_search_of_a_weak_graph(elasticsearch, queries):
    own = field(elasticsearch, kind="int8_hnsw") | {
        "index_options": {"type": "int8_hnsw", "m": 3, "ef_construction": 4}
    }
    elasticsearch.load("frail", {"v": own}, [{"v": vector} for vector in VECTORS.tolist()])
    result = recall(elasticsearch, "frail", "--queries", queries, "--at-least", 0.985).result
    assert [f["code"] for f in result["findings"]][:3] == ["contract-broken", "weak-index", "search-too-narrow"]


def test_fewer_candidates_than_k_are_not_raised_in_silence(elasticsearch, queries):
    narrow = json.dumps(bare(elasticsearch, "{{vector}}", width=5))
    for options in (("--set", "num_candidates=5"), ("--statement", narrow)):
        result = recall(elasticsearch, "items", "--queries", queries, *options).result
        assert (result["recall"], "cannot be less than" in finding(result, "search-failed")) == (None, True)
    drawn = recall(elasticsearch, "items", "--set", "num_candidates=10", "--sample", 10, "--no-diagnose").results
    assert [(result["k"], value(result) > 0) for result in drawn] == [(10, True)] * 2


def test_opensearch_takes_oversampling_only_where_it_quantises(opensearch, queries):
    load(opensearch, "coarse", VECTORS[:1000], kind="sq")
    result = recall(opensearch, "coarse", "--queries", queries, "--set", "oversample=8", "--no-diagnose").result
    bodies = (bare(opensearch, q, rescore={"oversample_factor": 8}) for q in QUERIES.tolist())
    assert value(result) == by_numpy(l2(VECTORS[:1000]), found(opensearch, "coarse", bodies))
    assert "no search setting oversample" in recall(opensearch, "items", "--set", "oversample=8").err


def test_a_scan_is_told_from_a_graph(elasticsearch):
    load(elasticsearch, "flat", VECTORS[:200], kind="flat"), load(elasticsearch, "tiny", VECTORS[:12], kind="int8_hnsw")
    flat, tiny, items = (
        recall(elasticsearch, name, "--source", "rows", "--sample", 12).result for name in ("flat", "tiny", "items")
    )
    assert (flat["verdict"], codes(flat), "store-scanned" in codes(tiny)) == ("refused", {"store-scanned"}, True)
    assert ([path["path"] for path in items["paths"]], "store-scanned" in codes(items)) == (["index"], False)


def test_unit_vectors_under_dot_product_take_displaced_queries(elasticsearch):
    load(elasticsearch, "unit", VECTORS[:500] / np.linalg.norm(VECTORS[:500], axis=1, keepdims=True), space=3)
    results = recall(elasticsearch, "unit", "--sample", 20, "--set", widest(elasticsearch)).results
    assert [value(result) for result in results] == [1, 1]


def test_a_failed_shard_gives_no_figure(node, queries, monkeypatch):
    """The second index cannot compare its shelves with a word, so its shard fails and the first's answers."""
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.001)
    node.load(
        "mixed-1",
        {"v": field(node), "shelf": {"type": "keyword"}},
        [{"v": v, "shelf": "x"} for v in VECTORS[:50].tolist()],
    )
    load(node, "mixed-2", VECTORS[50:100])
    statement = json.dumps({"query": knn(node, "{{vector}}", 10, filter={"term": {"shelf": "x"}})})
    result = recall(node, "mixed-*", "--queries", queries, "--statement", statement).result
    assert (result["recall"], "1 of 2 shards failed" in finding(result, "search-unavailable")) == (None, True)
    assert value(recall(node, "mixed-1", "--queries", queries, "--statement", statement).result) > 0.9


@pytest.mark.parametrize("every", [1, 25])
def test_a_timed_out_answer_is_asked_for_again_and_never_counted(node, queries, monkeypatch, every):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.001)
    late = json.dumps({"timed_out": True, "_shards": {"total": 2, "successful": 2}, "hits": {"hits": []}}).encode()
    options = ("--index", "items", "--queries", queries, "--json", "--no-diagnose")
    with http_proxy(node.port, lambda turn, path: 200 * (path == "/_search" and turn % every == 0), body=late) as proxy:
        result = asktwice("recall", f"{node.engine}://127.0.0.1:{proxy.port}", *options).result
    if every == 1:
        assert (result["recall"], "timed out" in finding(result, "store-error")) == (None, True)
    else:
        assert value(result) == value(asktwice("recall", node.target, *options).result)


def test_a_filter_around_knn_is_named_and_the_corrected_body_cures_it(node, queries, tmp_path):
    (path := tmp_path / "search.json").write_text(
        "POST /items/_search\n"
        + json.dumps(around(node, "{{vector}}", "{{shelf}}", "{{k}}")).replace('"{{k}}"', "{{k}}")
    )
    result = recall(node, None, "--queries", queries, "--statement", path, "--at-least", 0.9).result
    bodies = (around(node, q, n) for q, n in zip(QUERIES.tolist(), ASKED.tolist(), strict=True))
    assert value(result) == by_numpy(of_own_shelf(), found(node, "items", bodies))
    assert [f["code"] for f in result["findings"]][:2] == ["contract-broken", "filter-starves-index"]
    corrected = finding(result, "filter-starves-index").splitlines()[-1]
    cured = recall(node, "items", "--queries", queries, "--statement", corrected, "--at-least", 0.8).result
    assert (value(result) < 0.5, value(cured) > 0.9, "filter-starves-index" in codes(cured)) == (True, True, False)


def test_a_floor_beside_a_filter_is_followed_since_a_filter_adds_no_score(node, queries):
    """LangChain sends a min_score of 0 with every search of OpenSearch."""

    def measure(body, floor):
        statement = f"POST /items/_search\n{json.dumps(body | {'min_score': floor})}"
        return recall(node, None, "--queries", queries, "--statement", statement, "--no-diagnose")

    body = around(node, "{{vector}}", "{{shelf}}")
    bodies = (around(node, q, n) for q, n in zip(QUERIES.tolist(), ASKED.tolist(), strict=True))
    expected = by_numpy(of_own_shelf(), found(node, "items", bodies))
    assert [value(measure(body, floor).result) for floor in (0.0, 1e-6)] == [expected] * 2
    scored = {"query": {"bool": {"must": [knn(node, "{{vector}}", 10), {"term": {"shelf": 1}}]}}}
    boosted = {"query": {"bool": {"must": knn(node, "{{vector}}", 10), "boost": 2}}}
    for one in (scored, boosted):
        outcome = measure(one, 0.01)
        assert "more than the distance in its score" in outcome.out + outcome.err, outcome


def test_slashes_in_a_body_on_the_command_line_stay(node, queries):
    documents = [{"v": vector, "url": "https://a/./b"} for vector in VECTORS[:50].tolist()]
    node.load("pages", {"v": field(node), "url": {"type": "keyword"}}, documents)
    statement = json.dumps({"query": knn(node, "{{vector}}", 10, filter={"term": {"url": "https://a/./b"}})})
    assert value(recall(node, "pages", "--queries", queries, "--statement", statement).result) > 0.9


def test_many_wide_filters_are_tried_on_the_nearest_rows_alone(node, queries, monkeypatch):
    options = ("--queries", queries, "--sample", 12, "--seed", 1, "--no-diagnose")
    options += ("--statement", json.dumps(around(node, "{{vector}}", "{{shelf}}")))
    listed = recall(node, "items", *options).result
    monkeypatch.setattr(reach, "MOST_LISTED", 0)
    assert value(recall(node, "items", *options).result) == value(listed)


def test_a_statements_page_floor_and_own_settings_are_honoured(node, queries):
    width = 3000
    paged = {"from": 5, "size": 5, "query": knn(node, QUERIES[0].tolist(), 10, width=width), "_source": ["shelf"]}
    floored = {"min_score": 1 / (1 + 4.6**2), "query": knn(node, "{{query}}", 10, width=width)}
    results = [
        recall(node, "items", "--queries", queries, "--statement", json.dumps(one)).result for one in (paged, floored)
    ]
    assert 0 < ((l2() < 4.6).sum(axis=1) < 10).mean() < 1
    assert [(result["k"], value(result) > 0.99) for result in results] == [(5, True), (10, True)]
    assert [(s["value"], s["source"]) for s in results[0]["settings"]] == [("3000", "the search")]


def test_drawn_rows_give_a_statement_its_values_and_it_can_be_guarded_and_tuned(node, tmp_path):
    statement = json.dumps(
        {"size": "{{k}}", "query": knn(node, "{{vector}}", "{{k}}", filter={"range": {"shelf": {"lte": "{{shelf}}"}}})}
    )
    common = ("--index", "items", "--statement", statement, "--source", "displaced", "--sample", 100, "--json")
    assert asktwice("approve", node.target, *common, "--state", tmp_path / "s.db", "--no-diagnose").code == 0
    assert asktwice("check", node.target, "--state", tmp_path / "s.db", "--json").result["drift"] == 0
    tuned = asktwice("tune", node.target, *common, "--at-least", 0.9).result
    assert value(asktwice("recall", node.target, *common[:3], tuned["apply"], *common[4:]).result) > 0.9


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ({"query": {"bool": {"should": [{"match": {"t": "x"}}, {"knn": {}}]}}}, "ranks by more than the distance"),
        ({"query": {"match": {"t": "x"}}}, "with match"),
        ({"query": {"knn": {}}, "collapse": {"field": "shelf"}}, "has collapse"),
        ({"query": {"knn": 5}}, "is not written as"),
        ({"knn": {}, "query": {"term": {"shelf": 1}}}, "filters nothing"),
        ("POST /items/_search?routing=a\n{}", "name an alias"),
        ({"size": 3}, "has no kNN clause"),
        ("{not json", "it is not JSON"),
    ],
)
def test_a_body_with_no_exact_answer_is_refused(opensearch, body, said):
    outcome = recall(opensearch, "items", "--statement", body if isinstance(body, str) else json.dumps(body))
    assert (outcome.code in (2, 3), said in outcome.out + outcome.err) == (True, True), outcome


@pytest.fixture
def logging(node, tmp_path):
    """Makes searches of a new index, and gives the part of the slow log that they wrote."""
    load(node, "logged", settings={"number_of_shards": 2, **LOGGING})

    def log(bodies, file=node.slow_log, name="slow.json", parameters=""):
        start, answers = file.stat().st_size, found(node, "logged", bodies, parameters)
        (tmp_path / name).write_bytes(file.read_bytes()[start:])
        return tmp_path / name, answers

    return log


def test_a_slow_log_gives_each_search_once_and_each_shape_its_figure_and_cause(node, logging):
    pairs = list(zip(QUERIES.tolist(), ASKED.tolist(), strict=True))
    bodies = [around(node, *pair) for pair in pairs] * 2 + [{"query": knn(node, q, 10, width=300)} for q, _ in pairs]
    log, answers = logging([*bodies, {"query": {"match_all": {}}}])
    log.with_suffix(".json.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.write_bytes(log.read_bytes() + log.read_bytes()[:300])
    log.with_name("slow.search_slowlog").write_text(log.read_text(), "utf-16")
    start = node.slow_log.stat().st_size
    report = recall(node, None, "--traffic", log.parent / "slow.*", "--at-least", 0.8).json
    assert "slow.search_slowlog" in finding(report, "files-skipped")
    starved, plain = report["results"]
    assert [report["traffic"][name] for name in ("searches", "measured", "distinct")] == [180, 180, 120]
    assert (value(starved), value(plain)) == (by_numpy(of_own_shelf(), answers[:60]), by_numpy(l2(), answers[120:180]))
    assert (plain["verdict"], {group["value"] for group in starved["groups"]}) == ("ok", set("01234"))
    assert '"filter": {"term": {"shelf": {"value": "$' in finding(starved, "filter-starves-index")
    log.write_bytes(node.slow_log.read_bytes()[start:])
    assert "no kNN search" in recall(node, None, "--traffic", log).err  # our own are not given back


def test_traffic_is_guarded_and_a_lowered_setting_is_caught(node, logging, tmp_path):
    def log(width, name):
        return logging([{"query": knn(node, q, 10, width=width)} for q in QUERIES.tolist()], name=name)[0]

    state = ("--state", tmp_path / "s.db", "--json")
    assert asktwice("approve", node.target, "--traffic", log(300, "a.json"), *state).code == 0
    assert asktwice("check", node.target, "--traffic", log(300, "b.json"), *state).result["verdict"] == "ok"
    result = asktwice("check", node.target, "--traffic", log(10, "c.json"), *state).result
    assert (result["verdict"], "was 300 and is 10" in finding(result, "setting-changed")) == ("critical", True)


def test_a_log_that_misleads_settles_nothing(node, logging, tmp_path):
    log, _ = logging([{"query": knn(node, q, 10, width=300)} for q in QUERIES.tolist()])
    node("PUT", "/logged/_alias/tenant", {"filter": {"term": {"shelf": 1}}})
    node("PUT", "/logged/_settings", dict.fromkeys(LOGGING, "1ms"))
    slow = [line for line in log.read_text().splitlines() if "micros" not in line]
    log.write_text(
        "\n".join(
            slow
            or [log.read_text().splitlines()[0].replace('millis":0', 'millis":2').replace('millis": "0', 'millis": "2')]
        )
    )
    result = recall(node, None, "--traffic", log).result
    assert (result["verdict"], codes(result) >= {"only-slow-statements", "alias-unseen"}) == ("inconclusive", True)
    log.write_text("id,text\n")
    assert "holds no search slow log" in recall(node, None, "--traffic", log).err


def test_a_routed_search_is_left_out_unless_its_filter_keeps_to_its_shard_anyway(node, logging):
    node("POST", "/logged/_doc/9000?routing=a&refresh", {"v": VECTORS[0].tolist(), "shelf": 9})
    node("PUT", "/items/_alias/elsewhere", {"filter": {"term": {"shelf": 1}}})
    own = [{"query": knn(node, q, 10, filter={"term": {"shelf": 9}})} for q in QUERIES.tolist()]
    log, _ = logging([*own, *({"query": knn(node, q, 10)} for q in QUERIES.tolist())], parameters="?routing=a")
    outcome = recall(node, None, "--traffic", log, "--at-least", 0.5)
    node("DELETE", "/items/_alias/elsewhere")
    assert (outcome.code, outcome.json["traffic"]["left_out"]) == (3, {"routed": 60})
    assert (value(outcome.result), outcome.result["verdict"]) == (1, "ok")
    text = " ".join(asktwice("recall", node.target, "--traffic", log, "--at-least", 0.5).out.split())
    assert ("Recall of the measured part" in text, "all traffic" in text, "inconclusive" in text) == (True, False, True)


@pytest.mark.parametrize("node", ["elasticsearch"], indirect=True)
def test_a_top_level_knn_is_logged_without_its_filter_so_it_is_left_out(node, logging):
    log, _ = logging([bare(node, q, filter={"term": {"shelf": 1}}) for q in QUERIES[:5].tolist()])
    outcome = recall(node, None, "--traffic", log)
    assert (outcome.code, outcome.json["traffic"]["left_out"]) == (3, {"top-level-knn": 5})


@pytest.mark.parametrize("node", ["opensearch"], indirect=True)
def test_the_plain_text_log_reads_as_the_json_one(node, logging):
    log, answers = logging([bare(node, q) for q in QUERIES.tolist()], node.slow_log.with_suffix(".log"), "slow.log")
    assert value(recall(node, None, "--traffic", log, "--no-diagnose").result) == by_numpy(l2(), answers)


@pytest.mark.parametrize("space", [0, 1, 2])
def test_the_servers_own_truth_gives_the_oracles_figure(opensearch, queries, space):
    load(opensearch, "large", VECTORS[:1000], space=space, m=3)
    options = ("--queries", queries, "--per", "shelf", "--no-diagnose") if space == 1 else ("--sample", 20, "--seed", 1)
    ours, theirs = (recall(opensearch, "large", *options, *truth).results[-1] for truth in ((), ("--truth", "server")))
    assert (value(theirs), theirs["rows"], theirs["truth"]) == (value(ours), ours["rows"], "server")
    assert "less independent" in finding(theirs, "truth-from-server")


def test_a_server_without_scripts_is_said_to_refuse_the_exact_search(elasticsearch, queries):
    load(elasticsearch, "unscripted", VECTORS[:300])
    result = recall(elasticsearch, "unscripted", "--queries", queries, "--truth", "server").result
    assert "Leave --truth out" in finding(result, "store-error")


def test_tls_with_a_private_authority_and_a_login(node, tmp_path, monkeypatch):
    authority, name = Authority(tmp_path), node.engine.upper()
    with authority.in_front_of(node.port, wants=("Authorization", "Basic bWU6czNjcmV0")) as port:
        target = f"{node.engine}+https://localhost:{port}"
        assert "SSL_CERT_FILE" in asktwice("indexes", target).err
        assert "<html>" not in asktwice("indexes", target.replace("+https", "")).err
        assert f"{name}_USERNAME" in asktwice("indexes", target.replace("//", "//me:s3cret@")).err
        monkeypatch.setenv("SSL_CERT_FILE", authority.file)
        monkeypatch.setenv(f"{name}_USERNAME", "me"), monkeypatch.setenv(f"{name}_PASSWORD", "wr0ng")
        refused = asktwice("indexes", target).err
        assert (f"{name}_PASSWORD" in refused, "wr0ng" in refused) == (True, False)
        monkeypatch.setenv(f"{name}_PASSWORD", "s3cret")
        assert value(
            asktwice("recall", target, "--index", "items", "--sample", 10, "--json", "--no-diagnose").results[0]
        )


def test_a_login_that_may_only_read_one_index_is_enough(elasticsearch, monkeypatch):
    load(elasticsearch, "private", VECTORS[:20])
    monkeypatch.setenv("ELASTICSEARCH_USERNAME", "me")
    result = recall(elasticsearch, None, "--sample", 10, "--source", "rows", "--no-diagnose").result
    assert (result["index"], value(result) > 0) == ("items/v", True)
    assert "there is no private" in recall(elasticsearch, "private").err
    monkeypatch.setenv("ELASTICSEARCH_API_KEY", "bm86a2V5")
    assert "ELASTICSEARCH_API_KEY" in recall(elasticsearch, None).err


def test_the_probe_agrees_on_plain_values_confirms_a_divergence_and_leaves_nothing(node, tmp_path):
    points = [{"a": 1, "t": "x*y", "o": {"b": True}}, {"a": 2, "t": "xay"}, {"a": [1, 3]}, {}]
    same = ["a = 1", "a > 1 OR o.b = TRUE", "NOT a IN (2, 3)", "t CONTAINS '*'", "t IS EMPTY", "FALSE", "t != 'xay'"]
    (cases := tmp_path / "cases.json").write_text(json.dumps({"points": points, "filters": [*same, "a != 1"]}))
    outcome = asktwice("probe", "reference", node.target, "--cases", cases, "--json", "--repro", tmp_path / "r")
    (divergence,) = outcome.json["divergences"]
    assert "!=" in json.dumps(divergence["filter"])
    (script,) = (tmp_path / "r").glob("*.py")
    assert "[]" in subprocess.run([sys.executable, script], capture_output=True, text=True).stdout
    assert node("GET", "/asktwice*") == {}


def test_a_copy_of_an_index_is_benched_and_its_codes_are_counted_in_place_of_its_vectors(node, tmp_path, monkeypatch):
    monkeypatch.setattr(timings, "_path", lambda plan: tmp_path / "timings.json")
    builds = {
        "elasticsearch": ("index=hnsw", "index=int8_hnsw"),
        "opensearch": ("quantization=none", "quantization=scalar"),
    }
    options = [part for build in builds[node.engine] for part in ("--build", build)]
    options += [part for phase in ("schema", "load", "search", "drop") for part in ("--phase", phase)]
    options += [
        "--index",
        "items",
        "--per",
        "shelf",
        "--sample",
        10,
        "--set",
        "oversample=3",
        "--build",
        "ef_construction=24",
    ]
    whole, coded = bench(node.target, node.target, *options).results
    assert (whole["set"], coded["set"], coded["errors"], value(coded) > 0.6) == ({}, {"oversample": "3"}, 0, True)
    # A code is a byte for each of the 24 dimensions, and 4 of correction.
    assert whole["index_bytes"] - coded["index_bytes"] == pytest.approx((ROWS - 10) * (96 - 28), rel=0.05)
    assert 96 < whole["index_bytes"] / ROWS < 96 + 2 * 16 * 4


def test_a_workload_is_loaded_searched_and_dropped(node, tmp_path, monkeypatch):
    monkeypatch.setattr(timings, "_path", lambda plan: tmp_path / "timings.json")
    filters = [*ON_LISTS, *ON_OBJECTS, "tags IN (1, 8)", "tags > 9", "tags IS EMPTY", *FILTERS]
    spec, options = write_set(tmp_path / "shop", filters), ("--build", "shards=2")
    settings = ("--set", widest(node), *("--set", "oversample=8") * (node.engine == "elasticsearch"))
    result = bench(spec, node.target, *options, *settings, "--concurrency", 2).result
    assert (result["errors"], result["embedded"], value(result) > 0.95) == (0, False, True)
    assert min(shape["recall"] for shape in result["by_shape"]) > 0.6
    node("DELETE", f"/{result['index']}/_doc/3")
    assert "1,499 of 1,500" in finding(bench(spec, node.target, *options, "--phase", "search").result, "partial-load")
    assert (bench(spec, node.target, *options, "--phase", "drop").code, node("GET", "/asktwice*")) == (0, {})


def test_advice_reindexes_a_weak_graph_under_its_old_name_with_all_else_kept(node, tmp_path, monkeypatch):
    vectors = advice_kit.VECTORS
    documents = [{"v": vector} for vector in vectors.tolist()]
    weak = field(node, vectors.shape[1], m=2)
    (weak.get("index_options") or weak["method"]["parameters"])["ef_construction"] = 2
    narrow = {"knn.algo_param.ef_search": 12} if node.engine == "opensearch" else {}
    node.load("weak", {"v": weak, "title": {"type": "text"}}, documents, {"number_of_shards": 2} | narrow)
    node("PUT", "/weak/_alias/shop")
    before, asked = node("GET", "/weak"), (node.target, tmp_path, "--index", "shop")
    scratch = "--scratch", node.target.replace("127.0.0.1", "localhost")
    assert "--scratch" in advice_kit.advise(*asked).err and "is TARGET" in advice_kit.advise(*asked, *scratch).err
    assert "--queries" in advice_kit.advise(*asked, *scratch, "--statement", json.dumps(bare(node, "{{vector}}"))).err
    monkeypatch.setattr(ElasticWorkshop, "check_scratch", lambda _: None)  # a second node would take too long
    monkeypatch.setattr("asktwice.jobs.advise.journal.platformdirs.user_cache_path", lambda _: tmp_path)
    advice_kit.only_try(monkeypatch, ElasticWorkshop, 0)
    options = *scratch, "--minimise", "size"
    control, other = (result := advice_kit.advise(*asked, *options, asked=advice_kit.ASKED[:80]).result)["candidates"]
    assert (result["verdict"], control["status"], other["chosen"]) == ("ok", "falls-short", True)
    assert control["recall_as_set"]["value"] < advice_kit.BAR and control["index_bytes"] < other["index_bytes"]
    assert node("GET", "/weak") == before and not node("GET", "/asktwice_advise*")
    for step in result["apply"]:
        method, path, *body = step.split(" ", 2)
        if "_reindex" in path and node.engine == "elasticsearch":  # this distribution lacks the module
            node.write(json.loads(*body)["dest"]["index"], documents)
        else:
            node(method, path, *map(json.loads, body))
    (after,) = node("GET", "/weak").values()
    assert set(after["aliases"]) == {"shop", "weak"} and after["settings"]["index"]["number_of_shards"] == "2"
    assert after["mappings"]["properties"]["title"] == {"type": "text"}

    def search(query, _):
        text = result["statement"] or json.dumps(bare(node, "{{vector}}"))
        for name, value in {"k": 10, "vector": query.tolist()}.items():
            text = text.replace(f'"{{{{{name}}}}}"', json.dumps(value))
        return found(node, "shop", [json.loads(text)])[0]

    assert advice_kit.recall_of(search) >= advice_kit.BAR
    node("DELETE", "/weak-v2")


def test_a_partial_check_reads_the_documents_with_new_sequence_numbers_and_gives_a_full_ones_figure(
    node, queries, tmp_path
):
    def run(command, *options):
        asked = ("--index", "changing", "--state", tmp_path / "state", "--json", "--no-diagnose")
        return asktwice(command, node.target, *asked, *options).result

    load(node, "changing", VECTORS[:1000], {"number_of_shards": 2})
    assert run("approve", "--queries", queries, "--per", "shelf")["approved"]
    assert not run("check", "--full-every", "7d")["partial"]
    nearest = [{"v": query.tolist(), "shelf": int(shelf)} for query, shelf in zip(QUERIES, ASKED, strict=True)]
    node("DELETE", "/changing/_doc/500")
    node.write("changing", nearest[:40], [*range(20), *range(5000, 5020)])
    partly, fully = run("check", "--full-every", "7d"), run("check")
    assert (partly["written_rows"], partly["rows"]) == (40, 1019) and partly["scan_bytes"] < fully["scan_bytes"] / 3
    assert (partly["comparisons"], partly["worst_queries"]) == (fully["comparisons"], fully["worst_queries"])
    load(node, "changing", VECTORS[1000:2000], {"number_of_shards": 2})  # the same ids and sequence numbers
    assert "1,000 rows were written" in finding(run("check", "--full-every", "7d"), "full-scan")
    node("DELETE", "/changing")
