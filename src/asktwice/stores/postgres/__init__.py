"""Postgres: any index whose operator class can order by a distance."""

from asktwice.stores.postgres.store import PostgresStore as open_store

__all__ = ["open_store"]
