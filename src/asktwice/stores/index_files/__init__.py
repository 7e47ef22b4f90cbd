"""Indexes saved as a file: FAISS and hnswlib."""

from asktwice.stores.engines import Engine

_FOLDERS = "asktwice.stores.scratch:Folders"
FAISS = Engine(
    "faiss",
    f"{__name__}.faiss:FaissStore",
    _FOLDERS,
    bench=f"{__name__}.bench:FaissBench",
    advise=f"{__name__}.advice:FaissWorkshop",
)
HNSWLIB = Engine("hnswlib", f"{__name__}.hnswlib:HnswlibStore", _FOLDERS, bench=f"{__name__}.bench:HnswlibBench")
