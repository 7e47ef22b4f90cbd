"""LanceDB."""

from asktwice.stores.engines import Engine

ENGINE = Engine(
    "lancedb",
    store=f"{__name__}.store:LanceStore",
    scratch=f"{__name__}.client:LanceScratch",
    probe=f"{__name__}.probing:LanceProbe",
    bench=f"{__name__}.bench:LanceBench",
    advise=f"{__name__}.advice:LanceWorkshop",
    key_variable="AWS_SECRET_ACCESS_KEY",
)
