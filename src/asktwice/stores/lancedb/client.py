"""From a target to a LanceDB connection."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from asktwice.model.errors import InputError
from asktwice.stores.address import Address, cause_of, folder_of, parse_address, reaching, require, untrusted
from asktwice.stores.engines import split_target
from asktwice.stores.replies import distrust
from asktwice.stores.scratch import Scratch

_VARIABLES = {
    "s3": "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and any AWS_ENDPOINT_URL",
    "gs": "GOOGLE_SERVICE_ACCOUNT",
    "az": "AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY",
}


@dataclass(frozen=True)
class Bucket(Address):
    """A database on object storage."""

    uri: str = ""

    def __str__(self) -> str:
        return f"{self.scheme}:{self.uri}"


def parse_target(target: str) -> Address:
    scheme, _, rest = split_target(target)
    service, is_url, place = rest.partition("://")
    if not is_url or "/" in service:
        return parse_address(target, ("lancedb",), {})
    # No message quotes the URL, which may hold a key.
    if service not in _VARIABLES or not place.strip("/"):
        raise InputError("Write the target as lancedb:PATH, or lancedb:s3://BUCKET/PATH, or with gs:// or az://.")
    if re.search("[@?#]", place):
        raise InputError(f"A lancedb URL holds only a bucket and a path. Put the rest in {_VARIABLES[service]}.")
    return Bucket(scheme, uri=rest.rstrip("/"))


@contextmanager
def connect(address: Address, create: bool = False) -> Iterator[Any]:
    os.environ.setdefault("LANCEDB_LOG", "off")  # read on import; it logs what it also raises, straight to stderr
    lancedb = require("lancedb", "lancedb")
    if isinstance(address, Bucket):
        yield _in_bucket(lancedb, address, create)
        return
    with folder_of(address, "*.lance", create) as folder:
        with reaching(address, "lancedb"):
            database = lancedb.connect(str(folder))
        yield database


def _in_bucket(lancedb: Any, bucket: Bucket, create: bool) -> Any:
    try:
        tables = tables_of(database := lancedb.connect(bucket.uri))
    except Exception as error:
        if why := distrust(error):
            raise InputError(untrusted(bucket, why)) from None
        if "BadScheme" in str(error):
            raise InputError(f"The endpoint of {bucket} has no TLS. To allow that, set AWS_ALLOW_HTTP=true.") from None
        variables = _VARIABLES[bucket.uri.partition(":")[0]]
        raise InputError(f"Cannot open {bucket}: {cause_of(error)}. Check the bucket, and {variables}.") from None
    if not (tables or create):
        raise InputError(f"There is no table at {bucket.uri}. Give the folder that holds TABLE.lance.")
    return database


def tables_of(database: Any) -> list[str]:
    pages = [database.list_tables()]
    while pages[-1].page_token:
        pages.append(database.list_tables(page_token=pages[-1].page_token))
    return [name for page in pages for name in page.tables]


class LanceScratch(Scratch):
    parse, connect = staticmethod(parse_target), staticmethod(connect)

    def mark(self, name: str) -> str | None:
        if name not in tables_of(self.client):
            return None
        return str((self.client.open_table(name).schema.metadata or {}).get(b"made_by", b"").decode())

    def names(self, prefix: str) -> list[str]:
        return [name for name in tables_of(self.client) if name.startswith(prefix)]

    def drop(self, name: str) -> None:
        self.client.drop_table(name)
