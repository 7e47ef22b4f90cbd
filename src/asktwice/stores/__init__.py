"""The engines. A store registers its URL scheme under the entry point group `asktwice.stores`."""

import re
from importlib.metadata import entry_points

from asktwice.model.errors import InputError
from asktwice.stores.protocol import Store

_DEFAULT_SCHEME = "postgresql"  # a libpq string has no scheme


def open_store(target: str) -> Store:
    # A driver may follow the scheme, as in postgresql+psycopg://.
    match = re.match(r"\s*([A-Za-z][A-Za-z0-9-]*)(\+\w+)?:", target)
    scheme = match[1].lower() if match else _DEFAULT_SCHEME
    known = entry_points(group="asktwice.stores")
    if scheme not in known.names:
        schemes = ", ".join(f"{name}:" for name in sorted(known.names))
        raise InputError(f"No store answers to '{scheme}:'. Give a libpq string or a URL that starts {schemes}")
    store: Store = known[scheme].load()(target)
    return store
