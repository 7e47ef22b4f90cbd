"""Qdrant."""

from asktwice.stores.engines import Engine

ENGINE = Engine(
    "qdrant",
    store=f"{__name__}.store:QdrantStore",
    scratch=f"{__name__}.client:QdrantScratch",
    probe=f"{__name__}.probing:QdrantProbe",
    bench=f"{__name__}.bench:bench_of",
    advise=f"{__name__}.advice:QdrantWorkshop",
)
