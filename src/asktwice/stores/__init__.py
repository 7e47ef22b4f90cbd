"""The engines. A store registers its URL scheme under the entry point group `asktwice.stores`."""

import re

from asktwice.model.errors import InputError
from asktwice.stores.protocol import Store

_POSTGRES = ("postgresql", "postgres")


def open_store(target: str) -> Store:
    # A driver may follow the scheme, as in postgresql+psycopg://.
    match = re.match(r"\s*([A-Za-z][A-Za-z0-9-]*)(\+\w+)?:", target)
    scheme = match[1].lower() if match else _POSTGRES[0]  # a libpq string has no scheme
    if scheme in _POSTGRES:  # spared the reading of every installed package's entry points
        from asktwice.stores.postgres.store import PostgresStore

        return PostgresStore(target)
    from importlib.metadata import entry_points

    known = entry_points(group="asktwice.stores")
    if scheme not in known.names:
        schemes = ", ".join(f"{name}:" for name in sorted(known.names))
        raise InputError(f"No store answers to '{scheme}:'. Give a libpq string or a URL that starts {schemes}")
    store: Store = known[scheme].load()(target)
    return store
