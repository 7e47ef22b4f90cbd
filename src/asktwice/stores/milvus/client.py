"""From a target to a MilvusClient, on Milvus Lite or a server."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

from asktwice.model.errors import InputError
from asktwice.retries import Busy, retry
from asktwice.stores.address import Address, authority, folder_of, key_for, parse_address, reaching, require
from asktwice.stores.passing import first_contact
from asktwice.stores.scratch import Scratch

LITE, SERVER = "milvus-lite", "milvus"
_CONNECT_SECONDS = 10


def parse_target(target: str) -> Address:
    address = parse_address(target, (LITE,), {SERVER: 19530}, within=("DATABASE",))
    return replace(address, within=()) if address.within == ("default",) else address


def load(client: Any, name: str) -> None:
    """Milvus Lite saves an index in the background, and a load may find the file half written."""

    def attempt() -> None:
        try:
            client.load_collection(name)
        except Exception as error:
            if "read error in" in str(error):
                raise Busy("its index file cannot be read whole") from error
            raise

    retry(attempt)


@contextmanager
def connect(address: Address, create: bool = False) -> Iterator[Any]:
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    client_type = require("pymilvus", "milvus").MilvusClient
    with ExitStack() as stack:
        # Both packages log a traceback for each error that they also raise.
        for logger in map(logging.getLogger, ("pymilvus", "pymilvus.milvus_client", "milvus_lite")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        with reaching(address, "milvus"):
            if address.host:
                client = first_contact(
                    client_type,
                    address.url,
                    db_name="".join(address.within),
                    token=key_for("milvus") or "",
                    server_pem_path=(address.tls and authority()) or "",
                    timeout=_CONNECT_SECONDS,
                )
            else:
                client = client_type(stack.enter_context(_lite(address, create)))
            first_contact(stack.enter_context(closing(client)).list_collections)
        yield client


@contextmanager
def _lite(address: Address, create: bool) -> Iterator[str]:
    """The path to hand to the client. Its server outlives the client, and keeps a lock, unless released."""
    servers = require("milvus_lite.server_manager", "milvus").server_manager_instance
    if address.path and address.path.suffix != ".db":
        raise InputError(f"Milvus Lite opens only a path that ends in .db, and {address.path} does not. Check it.")
    # Before version 3 a store was one file.
    is_file = address.path is not None and address.path.is_file()
    with folder_of(address, "collections", create or is_file) as folder:
        path = str(folder if address.path else folder / "scratch.db")
        try:
            yield path
        finally:
            servers.release_server(path)


class MilvusScratch(Scratch):
    parse, connect = staticmethod(parse_target), staticmethod(connect)

    def mark(self, name: str) -> str | None:
        if not self.client.has_collection(name):
            return None
        return str(self.client.describe_collection(name)["properties"].get("made_by", ""))

    def drop(self, name: str) -> None:
        self.client.drop_collection(name)
