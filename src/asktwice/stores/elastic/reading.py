"""Pages of documents with their vectors, which `_source` may leave out."""

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

from asktwice.model.errors import Refusal
from asktwice.stores.collection.protocol import ROWS_A_PAGE
from asktwice.stores.elastic.bodies import MOST_K
from asktwice.stores.elastic.fields import Field
from asktwice.stores.elastic.filters import Query
from asktwice.stores.passing import patiently

_NESTED_A_PAGE = 200
_MOSTLY_VECTOR = 4  # a server sends a whole `_source` about this many times as fast as a part of it
# OpenSearch reads every document's vector into one array, so without a copy all hits have the last one.
_COPY = "def copy = []; for (def number : doc[params.field].value) { copy.add(number) } return [copy];"


class Reader:
    """Each hit comes with its `_source` in nested objects, and a list of its vectors as `held`."""

    def __init__(self, ask: Callable[[Query], Any], field: Field, every: Query, window: int) -> None:
        self._ask, self._field, self._every, self._window = ask, field, every, window

    def pages(self, query: Query, fields: Sequence[str], with_vectors: bool, **more: Any) -> Iterator[list[Any]]:
        """OpenSearch's `_doc` repeats from shard to shard, so a page never ends within one value of it."""
        size = MOST_K if not (with_vectors or fields) else _NESTED_A_PAGE if self._field.nested else ROWS_A_PAGE
        sort = "_shard_doc" if self._field.is_elasticsearch else "_doc"
        asked: Query = {"query": query, "size": min(size, self._window), "sort": [sort], **more}
        page = self.with_vectors if with_vectors else self._without_vectors
        while len(hits := page(asked, fields)) == asked["size"]:
            if not (whole := [hit for hit in hits if hit["sort"] != hits[-1]["sort"]]):
                raise ValueError(f"there are more shards than the {len(hits)} hits of a page")
            yield whole
            asked["search_after"] = whole[-1]["sort"]
        yield hits

    def _hits(self, asked: Query) -> list[Any]:
        name = self._field.name
        for hit in (hits := patiently(self._ask, asked)["hits"]["hits"]):
            hit["_source"] = _undotted(hit.get("_source", {}))
            hit["held"] = hit.get("fields", {}).get(name) or _held(hit["_source"], name.split("."))
        return list(hits)

    def _without_vectors(self, asked: Query, fields: Sequence[str]) -> list[Any]:
        return self._hits({**asked, "_source": list(fields) or False})

    @cached_property
    def _ways(self) -> list[Callable[[list[str]], Query]]:
        """To ask for the vectors beside some fields, the quickest first."""
        name, script = self._field.name, {"source": _COPY, "params": {"field": self._field.name}}
        beside = (
            {"docvalue_fields": [name]}
            if self._field.is_elasticsearch
            else {"script_fields": {name: {"script": script}}}
        )
        first = self._hits({"query": self._every, "size": 1, "_source": True})
        is_lean = all(len(json.dumps(hit["_source"])) < _MOSTLY_VECTOR * len(json.dumps(hit["held"])) for hit in first)
        ways: list[tuple[bool, Callable[[list[str]], Query]]] = [
            (True, lambda fields: {"_source": is_lean or [*fields, name]}),
            (not self._field.nested, lambda fields: {"_source": fields or False, **beside}),
            # From 9.2, Elasticsearch puts the vectors back into `_source` only when told to.
            (self._field.is_elasticsearch, lambda _: {"_source": {"exclude_vectors": False}}),
        ]
        return [way for is_open, way in ways if is_open]

    def with_vectors(self, asked: Query, fields: Sequence[str]) -> list[Any]:
        while self._ways:
            try:
                hits = self._hits(asked | self._ways[0](list(fields)))
                if all(self._are_vectors(hit["held"]) for hit in hits):
                    return hits
            except Exception as error:
                if getattr(error, "status_code", None) != 400:  # this version has no such way
                    raise
            self._ways.pop(0)
        message = f"_source leaves out {self._field.name}, and this cluster gives the vectors in no other way."
        raise Refusal("vectors-unreadable", message, "Export them, give file:PATH as TARGET, and use `search=`.")

    def _are_vectors(self, held: list[Any]) -> bool:
        return bool(held) and (self._field.element != "float" or all(isinstance(one, list) for one in held))


def _undotted(node: Any) -> Any:
    """Both engines read {"a.b": 1} as {"a": {"b": 1}}."""
    if isinstance(node, list) and node and isinstance(node[0], dict):
        return list(map(_undotted, node))
    if not isinstance(node, dict):
        return node
    plain: dict[str, Any] = {}
    for name, value in node.items():
        first, dot, rest = name.partition(".")
        value = _undotted({rest: value} if dot else value)
        both = isinstance(value, dict) and isinstance(plain.get(first), dict)
        plain[first] = _undotted({**plain[first], **({rest: node[name]} if dot else value)}) if both else value
    return plain


def _held(node: Any, path: Sequence[str]) -> list[Any]:
    if not path:
        return [node] if node else []
    if isinstance(node, list):
        return [vector for one in node for vector in _held(one, path)]
    return _held(node.get(path[0]), path[1:]) if isinstance(node, dict) else []


def without(node: Any, path: Sequence[str]) -> Any:
    """A `_source` with no value at this path."""
    if isinstance(node, list):
        return [without(one, path) for one in node]
    if not isinstance(node, dict) or path[0] not in node:
        return node
    rest = {name: value for name, value in node.items() if name != path[0]}
    return rest | {path[0]: without(node[path[0]], path[1:])} if path[1:] else rest
