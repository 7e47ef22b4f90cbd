"""One suite, every real engine."""

from contextlib import ExitStack

import pytest

import builders
from asktwice.conformance import StoreConformance
from postgres_kit import literal, scratch_database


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
        return [builders.edge(folder, vectors, payloads)]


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

    def build(self, folder, vectors, payloads):
        return [builders.lance(folder, vectors, payloads)]


class TestMilvusLite(StoreConformance):
    exhaustive, weak = "nprobe=128", ("nprobe=8",)

    def build(self, folder, vectors, payloads):
        return [builders.milvus(folder, vectors, payloads)]


class TestFaiss(StoreConformance):
    exhaustive, filters = "nprobe=16", False

    def build(self, folder, vectors, payloads):
        return [builders.faiss_file(folder, vectors)]


class TestHnswlib(StoreConformance):
    exhaustive, filters = "ef=3000", False

    def build(self, folder, vectors, payloads):
        return [builders.hnswlib_file(folder, vectors), "--metric", "l2"]
