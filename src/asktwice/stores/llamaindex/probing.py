"""LlamaIndex's simple, Qdrant and Chroma stores as targets of the probe, each on a temporary backend."""

import re
import uuid
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any

from asktwice.filters import Filter, Unsupported
from asktwice.model.errors import InputError
from asktwice.stores.address import Address, cause_of, require
from asktwice.stores.chroma.client import connect as connect_chroma
from asktwice.stores.llamaindex import filters
from asktwice.stores.probing import Answer, Ask, Data, ProbeTarget, matched, render_script, scratch_name, versions_of
from asktwice.stores.qdrant.client import LOCAL
from asktwice.stores.qdrant.client import connect as connect_qdrant

_PACKAGES = {
    "simple": (),
    "qdrant": ("llama-index-vector-stores-qdrant", "qdrant-client"),
    "chroma": ("llama-index-vector-stores-chroma", "chromadb"),
}
_DECLINED = re.compile(r"not supported|Invalid operator|Invalid filter condition")


@contextmanager
def open_probe(target: str) -> Iterator[ProbeTarget]:
    backend = target.strip().lower().removeprefix("llamaindex-").removesuffix(":")
    if backend not in _PACKAGES:
        spellings = ", ".join(f"llamaindex-{name}:" for name in _PACKAGES)
        raise InputError(f"LlamaIndex targets are temporary and take no path. Write one of {spellings}")
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message="Payload indexes have no effect")
        yield LlamaProbe(backend, stack)


class LlamaProbe:
    engine = "llamaindex"
    can_index = False
    notes: tuple[str, ...] = ()
    combine = staticmethod(filters.combine)
    conditions = tuple(
        {"filters": [{"key": "a", "operator": operator, "value": value}], "condition": "and"}
        for operator, value in (("any", ["x", "y"]), ("all", ["x", "y"]), ("text_match_insensitive", "X"))
    )

    def __init__(self, backend: str, stack: ExitStack) -> None:
        self._backend = backend
        self._types = require("llama_index.core.vector_stores", "llamaindex")
        self._node = require("llama_index.core.schema", "llamaindex").TextNode
        if backend != "simple":
            self._module = require(f"llama_index.vector_stores.{backend}", "llamaindex")
            opened = (
                connect_qdrant(Address(LOCAL), True) if backend == "qdrant" else connect_chroma(Address(backend), True)
            )
            self._client = stack.enter_context(opened)
        self.kind = f"llamaindex-{backend}"
        self.versions = versions_of("llama-index-core", *_PACKAGES[backend])
        if backend == "qdrant":
            self.notes = ("LlamaIndex's Qdrant store runs here on qdrant-client's local mode.",)

    def admit(self, data: Data) -> None:
        if not data.points:
            raise Unsupported("A LlamaIndex store need not exist before its first node")
        values = (value for point in data.points for value in point.payload.values())
        if self._backend == "chroma" and any(isinstance(value, list | dict) for value in values):
            raise Unsupported("LlamaIndex's Chroma store takes only flat metadata")

    def translate(self, filter: Filter, data: Data) -> Any:
        return filters.translate(filter)

    @contextmanager
    def load(self, data: Data) -> Iterator[Ask]:
        def ask(asked: Any) -> Answer:
            wanted = self._types.MetadataFilters.model_validate(asked)
            query = self._types.VectorStoreQuery([1.0, 0.0], similarity_top_k=len(data.points), filters=wanted)
            try:
                return matched(uuid.UUID(id).int for id in store.query(query).ids)
            except (NotImplementedError, ValueError) as error:
                if _DECLINED.search(str(error)):
                    raise Unsupported(cause_of(error)) from None
                raise

        with self._store() as store:
            if data.points:
                store.add([self._node(**deepcopy(node)) for node in _nodes(data)])
            yield ask

    @contextmanager
    def _store(self) -> Iterator[Any]:
        if self._backend == "simple":
            yield self._types.SimpleVectorStore()
            return
        name = scratch_name()
        if self._backend == "qdrant":
            store = self._module.QdrantVectorStore(name, client=self._client)
        else:
            store = self._module.ChromaVectorStore(self._client.create_collection(name, embedding_function=None))
        try:
            yield store
        finally:
            if self._backend == "chroma" or self._client.collection_exists(name):
                self._client.delete_collection(name)

    def ping(self) -> None:
        pass

    def script(self, data: Data, asked: Any) -> str:
        return render_script(__package__, backend=self._backend, nodes=_nodes(data), asked=asked)


def _nodes(data: Data) -> list[dict[str, Any]]:
    return [
        {"id_": str(uuid.UUID(int=int(point.id))), "embedding": [1.0, float(place)], "metadata": point.payload}
        for place, point in enumerate(data.points)
    ]
