"""Milvus as a target of the probe. Payloads are dynamic fields, which hold any JSON."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from asktwice.filters import Filter, Unsupported
from asktwice.stores.address import cause_of, reaching
from asktwice.stores.milvus import filters
from asktwice.stores.milvus.client import load
from asktwice.stores.probing import Ask, Data, ScratchProbe, matched, render_script, versions_of
from asktwice.stores.scratch import Scratch

_ID, _VECTOR = "asktwice_id", "asktwice_vector"
_LARGEST_LIMIT = 16_384
_CASTS = {"keyword": "varchar", "integer": "double", "float": "double", "bool": "bool"}


class MilvusProbe(ScratchProbe):
    engine = "milvus"
    combine = staticmethod(filters.combine)
    conditions = (
        "0 < a < 2",
        "a is not null",
        "exists a",
        'a like "x%"',
        'a like "_"',
        "a + 1 == 2",
        "a % 2 == 1",
        "a[0] == 1",
        "array_length(a) == 0",
        "json_contains_any(a, [1, 2])",
        "json_contains_all(a, [1, 2])",
        "json_contains_all(a, [])",
        "a == b",
    )

    def __init__(self, scratch: Scratch) -> None:
        super().__init__(scratch)
        address, client = self.address, self.client
        self.kind = address.scheme
        self.can_index = bool(address.host)
        if address.host:
            with reaching(address, "milvus"):
                self.versions = {**versions_of("pymilvus"), "server": str(client.get_server_version())}
        else:
            self.versions = versions_of("pymilvus", "milvus-lite")
            self.notes = ("Milvus Lite cannot index dynamic fields, so it is always asked without payload indexes.",)

    def admit(self, data: Data) -> None:
        if len(data.points) > _LARGEST_LIMIT:
            raise Unsupported(f"Milvus returns at most {_LARGEST_LIMIT} ids")

    def translate(self, filter: Filter, data: Data) -> Any:
        return filters.translate(filter)

    @contextmanager
    def load(self, data: Data) -> Iterator[Ask]:
        from pymilvus import DataType

        client = self.client
        schema = client.create_schema(enable_dynamic_field=True)
        schema.add_field(_ID, DataType.INT64, is_primary=True).add_field(_VECTOR, DataType.FLOAT_VECTOR, dim=2)
        with self.scratch.temporary(
            partial(client.create_collection, schema=schema, consistency_level="Strong")
        ) as name:
            if data.points:
                client.insert(name, _rows(data))
            if self.address.host:
                self._index(name, data)
            load(client, name)
            yield lambda asked: matched(
                row[_ID] for row in client.query(name, asked, output_fields=[_ID], limit=_LARGEST_LIMIT)
            )

    def _index(self, name: str, data: Data) -> None:
        """A server loads no collection without a vector index. Milvus Lite does, and saves half a second by it."""
        wanted = self.client.prepare_index_params()
        for index in _indexes(data):
            wanted.add_index(**index)
        try:
            self.client.create_index(name, wanted)
        except Exception as error:
            self.ping()
            raise Unsupported(f"This Milvus would not build the index: {cause_of(error)}") from None

    def script(self, data: Data, asked: Any) -> str:
        return render_script(__package__, address=self.address, rows=_rows(data), indexes=_indexes(data), asked=asked)


def _rows(data: Data) -> list[dict[str, Any]]:
    return [{_ID: point.id, _VECTOR: [1.0, 0.0], **point.payload} for point in data.points]


def _indexes(data: Data) -> list[dict[str, Any]]:
    return [
        {"field_name": _VECTOR, "index_type": "FLAT", "metric_type": "L2"},
        *(
            {
                "field_name": key.split(".")[0],
                "index_type": "INVERTED",
                "params": {"json_path": filters.field(tuple(key.split("."))), "json_cast_type": _CASTS[kind]},
            }
            for key, kind in data.indexes.items()
            if isinstance(kind, str) and kind in _CASTS
        ),
    ]
