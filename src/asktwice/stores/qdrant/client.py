"""From a target to qdrant-client, in local mode or on a server, or to a Qdrant Edge shard."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from asktwice.stores.address import Address, authority, folder_of, key_for, parse_address, reaching, require
from asktwice.stores.passing import first_contact
from asktwice.stores.scratch import Scratch

LOCAL, EDGE, SERVER = "qdrant-local", "qdrant-edge", "qdrant"
_TIMEOUT_SECONDS = 60


def parse_target(target: str) -> Address:
    return parse_address(target, (LOCAL, EDGE), {SERVER: 6333}, grpc=True)


def way_in(address: Address) -> dict[str, Any]:
    """QdrantClient's arguments for a server, less any secret. Given a gRPC port, it uses no other."""
    if address.grpc is None:
        return {"url": address.url}
    host, port = address.grpc
    return {"url": replace(address, host=host).url, "grpc_port": port, "prefer_grpc": True}


def _on_server(client_type: Any, address: Address) -> Any:
    trusted = address.tls and authority()  # httpx finds it unasked
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Api key is used with an insecure connection")
        return client_type(
            **way_in(address),
            api_key=key_for("qdrant"),
            grpc_options={"root_certificates": Path(trusted).read_bytes()} if trusted else None,
            timeout=_TIMEOUT_SECONDS,
            check_compatibility=False,
        )


@contextmanager
def connect(address: Address, create: bool = False) -> Iterator[Any]:
    """A QdrantClient, for local mode or a server. Edge has `open_shard`."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # it logs what it also raises
    client_type = require("qdrant_client", "qdrant").QdrantClient
    with ExitStack() as stack:
        with reaching(address, "qdrant"):
            if address.host:
                client = _on_server(client_type, address)
            elif address.path is None and create:
                client = client_type(":memory:")
            else:
                client = client_type(path=str(stack.enter_context(folder_of(address, "meta.json", create))))
            first_contact(stack.enter_context(closing(client)).get_collections)
        yield client


@contextmanager
def open_shard(address: Address) -> Iterator[Any]:
    """The EdgeShard that already lies at the address."""
    edge = require("qdrant_edge", "qdrant")
    with folder_of(address, "segments", create=False) as folder:
        with reaching(address, "qdrant"):
            shard = edge.EdgeShard.load(str(folder))
        with closing(shard):
            yield shard


def scrolled(scroll: Callable[..., Any]) -> Iterator[list[Any]]:
    """Each page of points. `scroll(offset=)` gives one, and the offset of the next."""
    offset = None
    while True:
        points, offset = scroll(offset=offset)
        yield points
        if offset is None:
            return


class QdrantScratch(Scratch):
    parse = staticmethod(parse_target)

    @staticmethod
    def connect(address: Address, create: bool) -> AbstractContextManager[Any]:
        """Something with the methods of QdrantClient. Edge's collections are temporary, whatever its path."""
        require("qdrant_client", "qdrant")
        from asktwice.stores.qdrant.edge_client import EdgeClient

        return closing(EdgeClient()) if address.scheme == EDGE else connect(address, create)

    def mark(self, name: str) -> str | None:
        if not self.client.collection_exists(name):
            return None
        return str((self.client.get_collection(name).config.metadata or {}).get("made_by", ""))

    def names(self, prefix: str) -> list[str]:
        return [one.name for one in self.client.get_collections().collections if one.name.startswith(prefix)]

    def drop(self, name: str) -> None:
        self.client.delete_collection(name)

    def ping(self) -> None:
        if self.address.host:
            super().ping()
