"""Chroma as a target of the probe."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from asktwice.filters import Filter, Unsupported
from asktwice.stores.address import Address, reaching
from asktwice.stores.chroma import filters
from asktwice.stores.chroma.client import connect, parse_target
from asktwice.stores.probing import Ask, Data, ProbeTarget, matched, render_script, scratch_name, versions_of


@contextmanager
def open_probe(target: str) -> Iterator[ProbeTarget]:
    address = parse_target(target)
    with connect(address, create=True) as client:
        yield ChromaProbe(address, client)


class ChromaProbe:
    engine = "chroma"
    can_index = False  # it indexes every key unasked
    notes: tuple[str, ...] = ()
    combine = staticmethod(filters.combine)
    conditions: Sequence[Any] = (
        {"a": 1},
        {"a": "x"},
        {"a": {"$not_contains": 1}},
        {"a": {"$not_contains": "x"}},
        {"a": {"$in": []}},
        {"a": {"$gt": "x"}},
        {"a": {"$gt": 0, "$lt": 2}},
        {"a": 1, "b": 1},
        {"$and": []},
        {"$or": [{"a": 1}]},
    )

    def __init__(self, address: Address, client: Any) -> None:
        self._address, self._client = address, client
        self.kind = "chroma-server" if address.host else "chroma"
        self.versions = versions_of("chromadb")

    def admit(self, data: Data) -> None:
        for point in data.points:
            for key, value in point.payload.items():
                kinds = set(map(type, value if isinstance(value, list) else [value]))
                if len(kinds) != 1 or not kinds <= {bool, int, float, str}:
                    raise Unsupported("Chroma holds no null, object, empty list or list of mixed types")
                if key.startswith(("$", "#", "chroma:")):
                    raise Unsupported("Chroma keeps keys that start with $, # or chroma: for itself")

    def translate(self, filter: Filter, data: Data) -> Any:
        return filters.translate(filter)

    @contextmanager
    def load(self, data: Data) -> Iterator[Ask]:
        collection = self._client.create_collection(scratch_name(), embedding_function=None)
        try:
            size = self._client.get_max_batch_size()
            for start in range(0, len(data.points), size):
                batch = data.points[start : start + size]
                collection.add(
                    [str(point.id) for point in batch],
                    [[1.0, 0.0]] * len(batch),
                    [point.payload or None for point in batch],
                )
            yield lambda where: matched(map(int, collection.get(where=where, include=[])["ids"]))
        finally:
            self._client.delete_collection(collection.name)

    def ping(self) -> None:
        with reaching(self._address, "chroma"):
            self._client.heartbeat()

    def script(self, data: Data, asked: Any) -> str:
        return render_script(__package__, address=self._address, points=data.points, asked=asked)
