"""Chroma as a benchmark's target. It indexes every field, and builds its graph as the rows arrive."""

import json
from importlib import metadata
from typing import Any

from asktwice.stores.benching import MARK, Batch, Layout
from asktwice.stores.chroma.filters import translate
from asktwice.stores.chroma.store import ChromaStore
from asktwice.stores.collection import Collection
from asktwice.stores.collection.bench import CollectionBench
from asktwice.stores.scratch import Scratch


class ChromaBench(CollectionBench):
    engine = "chroma"
    setting_names = ("ef_search",)
    translate = staticmethod(translate)
    on_lists = ("HAS",)

    def __init__(self, scratch: Scratch) -> None:
        super().__init__(scratch)
        self._client = scratch.client
        self.version = f"Chroma {metadata.version('chromadb')}" + (" (the client's)" if not self.embedded else "")
        self.build_defaults = {"max_neighbors": "16", "ef_construction": "100", "ef_search": "100"}

    def why_idle(self, layout: Layout, k: int, name: str, value: str) -> str | None:
        built = layout.build["ef_search"]
        why = f"Chroma cannot search below the ef_search of its build, {built}, which `build=` lowers"
        return why if int(value) < int(built) else None

    def _configuration(self, layout: Layout) -> dict[str, Any]:
        return {"hnsw": {"space": str(layout.metric), **{name: int(value) for name, value in layout.build.items()}}}

    def schema(self, layout: Layout) -> list[str]:
        return [f"collection {layout.name} {json.dumps(self._configuration(layout))}"]

    def create(self, layout: Layout) -> None:
        self._client.create_collection(
            layout.name, configuration=self._configuration(layout), metadata={"made_by": MARK}, embedding_function=None
        )

    def collection(self, layout: Layout) -> Collection:
        return ChromaStore(self.name).only(self._client, layout.name)

    def write(self, layout: Layout, batch: Batch) -> None:
        absent: tuple[Any, ...] = (None, [])  # Chroma holds neither
        payloads = [{name: cell for name, cell in row.items() if cell not in absent} or None for row in batch.payloads]
        collection = self._client.get_collection(layout.name, embedding_function=None)
        collection.upsert(list(map(str, batch.ids)), batch.vectors, payloads)

    def index(self, layout: Layout) -> None:
        """A write returns once it is in the graph."""

    def unbuilt(self, layout: Layout) -> str | None:
        return None
