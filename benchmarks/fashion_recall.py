"""Recall by query source on images, for docs/figures.md: uv run benchmarks/fashion_recall.py

It needs Debian's dataset-fashion-mnist. Fashion-MNIST is Zalando Research's (Xiao, Rasul and Vollgraf, 2017).
"""

import gzip
import sys
import tempfile
from pathlib import Path

import faiss
import numpy as np
from wordnet import asktwice, span

SOURCE = Path("/usr/share/datasets/fashion-mnist")
ROWS, ASKED, PIXELS, HEADER_BYTES = 30_000, 2_000, 28 * 28, 16


def images(part: str, count: int) -> np.ndarray:
    data = gzip.decompress((SOURCE / f"{part}-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(data, np.uint8, count * PIXELS, HEADER_BYTES).reshape(count, PIXELS).astype(np.float32)


if not SOURCE.exists():
    sys.exit(f"{SOURCE} does not exist. Run: apt install dataset-fashion-mnist")
faiss.omp_set_num_threads(1)  # so that the graph is the same every time
index = faiss.index_factory(PIXELS, "HNSW8")
index.add(images("train", ROWS))
with tempfile.TemporaryDirectory() as folder:
    faiss.write_index(index, f"{folder}/fashion.faiss")
    np.save(queries := f"{folder}/queries.npy", images("t10k", ASKED))
    print("| index | stored rows | displaced | real queries |")
    for width in (16, 32, 64):
        common = ("recall", f"faiss:{folder}/fashion.faiss", "--seed", 1, "--set", f"efSearch={width}")
        results = asktwice(*common) + asktwice(*common, "--queries", queries)
        print(
            f"| HNSW8, efSearch {width} |", " | ".join(span(one["judged_recall"]) for one in results), "|", flush=True
        )
