"""One suite, every real engine."""

from contextlib import ExitStack

import numpy as np
import pytest

import asktwice
import builders
from asktwice import conformance
from postgres_kit import literal, scratch_database


class StoreConformance(conformance.StoreConformance):
    """With what the core builds on any store's rows."""

    key = None
    vectors, queries = conformance._vectors(conformance.ROWS, 0), conformance._vectors(20, 1)

    def measure(self, target, **options):
        queries = {"embedding": self.queries, "shelf": np.arange(20) % 3}
        (result,) = asktwice.recall(
            target[0], queries=queries, metric="l2", no_diagnose=True, key=self.key, **options
        ).results
        return result

    def test_its_rows_judge_a_users_search(self, target):
        def nearest_but_two(query, k, shelf, *, skipped=2):
            order = np.argsort(np.linalg.norm(self.vectors - query, axis=1))
            return (order[order % 3 == shelf] if self.filters else order)[skipped : k + skipped]

        result = self.measure(target, search=nearest_but_two, per="shelf" if self.filters else None, show_column="name")
        assert result.recall.value == pytest.approx(0.8)
        assert {miss.rank for query in result.worst_queries for miss in query.missed} == {1, 2}
        for query in result.worst_queries if self.filters else ():
            number = int(query.query.split()[1])
            nearest = nearest_but_two(self.queries[number], 2, number % 3, skipped=0)
            assert [miss.text for miss in query.missed] == [f"it's {row % 5}" for row in nearest]

    def test_originals_are_the_truth(self, target):
        originals, shares = self.vectors + 0.3 * conformance._vectors(conformance.ROWS, 2), []
        for query in self.queries:
            held, true = (np.linalg.norm(rows - query, axis=1).argsort()[:10] for rows in (self.vectors, originals))
            shares.append(len(set(held) & set(true)) / 10)
        result = self.measure(target, base=originals, set=self.exhaustive)
        assert result.recall.value == pytest.approx(np.mean(shares), abs=0.02) and np.mean(shares) < 0.7


class Managed(StoreConformance):
    def keep(self, manager):
        """Hold a server or a database open for the whole class."""
        stack = ExitStack()
        self.request.addfinalizer(stack.close)
        return stack.enter_context(manager)


@pytest.mark.postgres
class TestPostgres(Managed):
    exhaustive, weak = "ivfflat.probes=16", ("ivfflat.probes=3",)

    def build(self, folder, vectors, payloads):
        db = self.keep(scratch_database(self.request.getfixturevalue("server")))
        db.run("CREATE TABLE items (id int PRIMARY KEY, shelf int, name text, embedding vector(24))")
        db.copy("items", ((n, *payload.values(), literal(vectors[n])) for n, payload in enumerate(payloads)))
        db.run("CREATE INDEX ON items USING ivfflat (embedding) WITH (lists = 16)")
        return [db.target]


class TestQdrantEdge(StoreConformance):
    exhaustive, weak = "hnsw_ef=3000", ("hnsw_ef=4",)

    def build(self, folder, vectors, payloads):
        # In about one build of 40, Edge's graph gives one row under two conditions. So it scans a filter that narrow.
        return [builders.edge(folder, vectors, payloads, threshold=30)]


class TestChromaEmbedded(StoreConformance):
    exhaustive = "ef_search=1500"

    def build(self, folder, vectors, payloads):
        return [builders.chroma(f"chroma:{folder}", vectors, payloads)]


class TestChromaServer(Managed):
    exhaustive = "ef_search=1500"

    def build(self, folder, vectors, payloads):
        return [builders.chroma(self.keep(builders.chroma_server(folder))[0], vectors, payloads)]


class TestLanceDB(StoreConformance):
    exhaustive, weak = "nprobes=16", ("nprobes=3",)
    key = "_rowid"

    def build(self, folder, vectors, payloads):
        return [builders.lance(folder, vectors, payloads)]


class TestMilvusServer(Managed):
    exhaustive, weak = "nprobe=128", ("nprobe=8",)

    def build(self, folder, vectors, payloads):
        return [builders.milvus_at(self.keep(builders.milvus_server(folder)), vectors, payloads)]


class TestFaiss(StoreConformance):
    exhaustive, filters = "nprobe=16", False

    def build(self, folder, vectors, payloads):
        return [builders.faiss_file(folder, vectors)]


class TestHnswlib(StoreConformance):
    exhaustive, filters = "ef=3000", False

    def build(self, folder, vectors, payloads):
        return [builders.hnswlib_file(folder, vectors), "--metric", "l2"]
