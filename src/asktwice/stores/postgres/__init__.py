"""Postgres: any index whose operator class can order by a distance."""

from asktwice.stores.engines import Engine

ENGINE = Engine(
    "postgresql",
    store=f"{__name__}.store:PostgresStore",
    scratch=f"{__name__}.scratch.database:PostgresScratch",
    probe=f"{__name__}.scratch.probing:PostgresProbe",
    bench=f"{__name__}.scratch.bench:PostgresBench",
    advise=f"{__name__}.advice.workshop:PostgresWorkshop",
)
