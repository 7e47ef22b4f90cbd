import numpy as np
import pytest

from cluster_kit import Cluster, s3_server
from command import asktwice


@pytest.fixture(scope="session")
def bucket(tmp_path_factory):
    """The folder that is s3://bucket, and the environment that reaches it."""
    root = tmp_path_factory.mktemp("s3")
    (root / "bucket").mkdir()
    with s3_server(root) as env:
        yield root / "bucket", env


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, bucket):
    folder = tmp_path_factory.mktemp("cluster")
    with Cluster(folder, bucket[1] | {"ASKTWICE_DATASET_CACHE": str(folder / "cache")}) as running:
        running.add_workers(2)
        yield running


@pytest.fixture(scope="session")
def long_run(tmp_path_factory):
    """A command, less its output, that scans for a second or so, and the bytes that it must write."""
    folder, random = tmp_path_factory.mktemp("long"), np.random.default_rng(0)
    np.save(folder / "base.npy", random.integers(0, 4, (600_000, 16)).astype("f4"))
    np.save(folder / "q.npy", random.integers(0, 4, (1000, 16)).astype("f4"))
    command = ("truth", folder / "base.npy", folder / "q.npy", "--metric", "l2", "-k", 10, "--json")
    assert asktwice(*command, "-o", folder / "t.npz").code == 0
    return command, (folder / "t.npz").read_bytes()
