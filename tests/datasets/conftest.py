import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from command import asktwice


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    vectors = list(random.normal(size=(3000, 256)).astype("f4"))
    parquet.write_table(pa.table({"n": range(3000), "c": list("abc") * 1000, "v": vectors}), root / "b.parquet")
    np.save(root / "q.npy", random.normal(size=(20, 256)).astype("f4"))
    given = ("--base", root / "b.parquet", "--queries", root / "q.npy", "--metric", "l2", "--sizes", 200)
    assert asktwice("dataset", "build", root / "d", *given, "-k", 10, "--selectivity", "0.1,0.01").code == 0
    return root / "d"
