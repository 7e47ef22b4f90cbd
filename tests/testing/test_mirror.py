import subprocess
import sys

import numpy as np
import pytest
from qdrant_client import QdrantClient, models

from asktwice.stores.qdrant.mirror import NotCompared


def where(key, value):
    return models.Filter(must=[models.FieldCondition(key=key, match=models.MatchValue(value=value))])


@pytest.mark.filterwarnings("ignore:Payload indexes")
def test_an_ordinary_application_runs_on_the_mirror(qdrant_mirror):
    client, uuid = qdrant_mirror, "5c56c793-69f3-4fbf-87e6-c4bf54c28c26"
    assert not client.collection_exists("docs")
    client.create_collection("docs", models.VectorParams(size=2, distance=models.Distance.COSINE))
    client.upload_points(
        "docs", (models.PointStruct(id=n, vector=[1, n // 2], payload={"n": n, "odd": n % 2 == 1}) for n in range(6))
    )
    client.upsert("docs", models.Batch(ids=[uuid], vectors=[[-1.0, 0.0]], payloads=[{"none": None}]), wait=True)
    assert client.query_points("docs", np.array([1.0, 0.0]), query_filter=where("odd", True)).points[0].id == 1
    assert len(client.query_points("docs", [1.0, 0.0], limit=3, with_vectors=True).points) == 3  # cut within a tie
    (batch,) = client.query_batch_points("docs", [models.QueryRequest(query=[-1.0, 0.0], limit=1)])
    assert batch.points[0].id == uuid
    client.set_payload("docs", {"tag": "x"}, points=where("odd", False))
    client.delete_payload("docs", ["odd"], [0])
    client.delete("docs", models.FilterSelector(filter=where("n", 2)))
    assert client.count("docs", where("tag", "x")).count == 2
    assert client.retrieve("docs", [0, uuid], with_payload=["tag"])[0].payload == {"tag": "x"}
    assert client.scroll("docs", None, 5)[1] == uuid
    client.create_payload_index("docs", "tag", models.PayloadSchemaType.KEYWORD)
    assert client.facet("docs", "tag").hits[0].count == 2
    assert client.get_collection("docs").points_count == 6
    with pytest.raises(ValueError, match="not found"):
        client.count("absent")
    with pytest.warns(NotCompared):
        client.query_points("docs", models.SampleQuery(sample="random"))


APPLICATION = """
import pytest
from qdrant_client import models

ONE = models.Filter(must=[models.FieldCondition(key="a", match=models.MatchValue(value=1))])

@pytest.fixture
def client(qdrant_mirror):
    qdrant_mirror.create_collection("docs", models.VectorParams(size=2, distance="Dot"))
    qdrant_mirror.create_payload_index("docs", "a", "integer")
    qdrant_mirror.upsert("docs", [models.PointStruct(id=1, vector=[1, 0], payload={"a": 1.0})])
    return qdrant_mirror

def test_read(client):
    client.query_points("docs", [1, 0], query_filter=ONE)

def test_write(client):
    client.delete("docs", ONE)

def test_swallowed(client):
    try:
        client.count("docs", ONE)
    except BaseException:
        pass

def test_unmirrored_write(client):
    client.batch_update_points("docs", [])

def test_healthy(client):
    assert client.count("docs").count == 1

class TestOnDisk:
    @pytest.fixture
    def qdrant_mirror_targets(self):
        return "qdrant-local:db", "qdrant-edge:"

    def test_foreign(self, qdrant_mirror):
        qdrant_mirror.create_collection("scratch", models.VectorParams(size=2, distance="Dot"))
        qdrant_mirror.delete_collection("mine")
"""


def test_a_difference_fails_the_test_and_foreign_collections_are_left_alone(tmp_path):
    client = QdrantClient(path=str(tmp_path / "db"))
    client.create_collection("mine", models.VectorParams(size=2, distance="Dot"))
    client.close()
    (tmp_path / "test_application.py").write_text(APPLICATION)
    out = subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path, capture_output=True, text=True).stdout
    assert "4 failed, 2 passed" in out
    assert "1 error" in out
    for said in ("differ on query_points(", "is left with", "swallowed this failure", "drift apart", "is left alone"):
        assert said in out
    client = QdrantClient(path=str(tmp_path / "db"))
    assert [each.name for each in client.get_collections().collections] == ["mine"]
    client.close()


@pytest.mark.parametrize("name", [None, "text"])
@pytest.mark.parametrize("ids", [None, range(3)])
def test_upload_collection_gives_both_sides_the_same_points(qdrant_mirror, name, ids):
    space, vectors = models.VectorParams(size=3, distance=models.Distance.DOT), np.eye(3)
    qdrant_mirror.create_collection("docs", {name: space} if name else space)
    payloads = ({"n": n} for n in range(3))
    qdrant_mirror.upload_collection("docs", {name: vectors} if name else vectors, payloads, ids, batch_size=2)
    assert qdrant_mirror.query_points("docs", [0.1, 0.9, 0.2], using=name).points[0].payload == {"n": 1}
