"""The objects of one collection or tenant that have one of its vectors."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from asktwice.filters import Filter, Unsupported, fields
from asktwice.model.errors import InputError, Refusal
from asktwice.model.metric import Metric
from asktwice.stores.address import cause_of
from asktwice.stores.collection.protocol import ROWS_A_PAGE, Key, Records, RowSource
from asktwice.stores.passing import patiently
from asktwice.stores.weaviate.client import Client, Json
from asktwice.stores.weaviate.filters import combine, translate, where

METRICS = {"cosine": Metric.COSINE, "dot": Metric.IP, "l2-squared": Metric.L2}
METRICS |= {"manhattan": Metric.L1, "hamming": Metric.HAMMING}
_LAST_ID = "ffffffff-ffff-ffff-ffff-ffffffffffff"
_WIDEST = 4096
_PACKED = {"int_values": "<i8", "number_values": "<f8"}


class Rows(RowSource):
    """Weaviate cannot ask whether an object has a vector, so every read fetches them."""

    def __init__(self, client: Client, schema: Json, tenant: str, vector: str, distance: str) -> None:
        self._client, self._vector, self.metric = client, vector, METRICS[distance]
        self._place = {"collection": schema["class"], "tenant": tenant}
        self._properties = {one["name"]: one for one in schema.get("properties") or ()}
        self._without_vector: list[Key] = []  # as the last whole read found them

    def _ask(self, **request: Any) -> Any:
        return self._client.call("Search", **self._place, uses_127_api=True, **{"properties": {}} | request).results

    @cached_property
    def most_results(self) -> int:
        """QUERY_MAXIMUM_RESULTS, which only its error shows."""
        allowed, refused, limit = 1, _WIDEST + 1, _WIDEST
        while limit > allowed:
            try:
                patiently(self._ask, limit=limit, after=_LAST_ID)
                allowed = limit
            except RuntimeError as error:
                if "maximum results" not in str(error):
                    raise
                refused = limit
            limit = (allowed + refused) // 2
        return allowed

    def _objects(self, filter: Json | None = None) -> int:
        try:
            reply = patiently(self._client.call, "Aggregate", **self._place, objects_count=True, filters=filter)
        except RuntimeError as error:
            if filter and self._objects():  # it counts well enough without
                raise Unsupported(cause_of(error)) from None
            raise
        return int(reply.single_result.objects_count)

    def count(self, filter: Filter | None = None) -> int:
        """With no filter, those without a vector count too."""
        if filter is None:
            return self._objects()
        native = translate(filter)
        spare = (self._objects(combine("and", [native, ids])) for ids in self._by_id(self._without_vector))
        return self._objects(native) - sum(spare)

    def misreading(self, filter: Filter) -> str:
        used = {key[0]: self._properties.get(key[0], {}) for key in fields(filter)}
        if text := [name for name, one in used.items() if one.get("tokenization", "field") != "field"]:
            return f"Weaviate matches {text[0]} by its words. Filter by a property whose tokenization is field."
        dates = [name for name, one in used.items() if "date" in str(one.get("dataType"))]
        return f"Weaviate compares {dates[0]} as a time, not as text. Write it as it is stored." if dates else ""

    def _by_id(self, keys: Sequence[Key]) -> Iterator[Json]:
        size = self._page_size
        return (where(("_id",), "CONTAINS_ANY", keys[start : start + size]) for start in range(0, len(keys), size))

    @property
    def _page_size(self) -> int:
        return min(ROWS_A_PAGE, self.most_results)

    def _page(self, names: Sequence[str], **request: Any) -> Any:
        if unknown := [name for name in names if name not in self._properties]:
            known = ", ".join(self._properties) or "none"
            raise InputError(f"{self._place['collection']} has no property {unknown[0]}. It has: {known}.")
        is_nested = any("nestedProperties" in self._properties[name] for name in names)
        properties = {"return_all_nonref_properties": True} if is_nested else {"non_ref_properties": names}
        metadata = {"uuid": True, **({"vectors": [self._vector]} if self._vector else {"vector": True})}
        return patiently(self._ask, limit=self._page_size, metadata=metadata, properties=properties, **request)

    def read(self, fields: Sequence[str], with_vectors: bool) -> Iterator[Records]:
        after, without = "", list[Key]()
        while page := self._page(fields, after=after):
            records, after = self._records(page, fields), page[-1].metadata.id
            if len(records.keys) < len(page):
                without += {one.metadata.id for one in page}.difference(records.keys)
            if records.keys:
                yield records
        self._without_vector = without

    def whole(self) -> Iterator[Records]:
        """Without references, whose types are the names of collections."""
        return self.read([name for name, one in self._properties.items() if one["dataType"][0][0].islower()], True)

    def get(self, keys: Sequence[Key], fields: Sequence[str]) -> Records:
        return self._records([one for ids in self._by_id(keys) for one in self._page(fields, filters=ids)], fields)

    def _bytes(self, metadata: Any) -> Any:
        return b"".join(one.vector_bytes for one in metadata.vectors) if self._vector else metadata.vector_bytes

    def _records(self, page: Sequence[Any], fields: Sequence[str]) -> Records:
        held = [(one, data) for one in page if (data := self._bytes(one.metadata))]
        vectors = np.frombuffer(bytearray().join(data for _, data in held), "<f4").reshape(len(held), -1 if held else 0)
        if self.metric.on_bits and not np.isin(vectors, (0, 1)).all():
            message = "Weaviate's hamming counts the numbers that differ. The oracle counts bits, and these are not."
            raise Refusal("unsupported", message, "Only vectors of zeros and ones can be measured by it.")
        payloads = [_payload(one.properties.non_ref_props) for one, _ in held] if fields else None
        return Records([one.metadata.id for one, _ in held], vectors > 0 if self.metric.on_bits else vectors, payloads)


def _payload(properties: Any) -> Json:
    return {name: _plain(value) for name, value in properties.fields.items()}


def _plain(value: Any) -> Any:
    if (kind := value.WhichOneof("kind")) in (None, "null_value"):
        return None
    inner = getattr(value, kind)
    if kind in _PACKED:
        return np.frombuffer(inner.values, _PACKED[kind]).tolist()
    if kind.endswith("_values"):
        return list(map(_payload, inner.values) if kind == "object_values" else inner.values)
    return _payload(inner) if kind == "object_value" else _plain(inner) if kind == "list_value" else inner
