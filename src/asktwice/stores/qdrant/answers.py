"""What qdrant-client returned, as Answers that can be compared allowing for ties."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from qdrant_client.http import models

from asktwice.filters import Unsupported
from asktwice.stores.probing import Answer, close
from asktwice.stores.qdrant.edge_calls import listed
from asktwice.stores.qdrant.edge_client import query_arguments
from asktwice.stores.qdrant.wire import to_wire

_DEFAULT_LIMIT = 10


def of_query(points: list[Any], arguments: Mapping[str, Any]) -> Answer:
    query = arguments.get("query")
    if query is None:  # nothing was scored, and the order is by id
        return Answer(ids=tuple(point.id for point in points))
    if isinstance(query, models.OrderByQuery):
        return _ordered(points, query.order_by, arguments)
    return _ranked(points, [point.score for point in points], arguments)


def of_scroll(page: tuple[list[Any], Any], arguments: Mapping[str, Any]) -> Answer:
    points, after = page
    if arguments.get("order_by") is not None:
        return _ordered(points, arguments["order_by"], arguments)
    return Answer(ids=tuple(point.id for point in points), next_offset=after)


def _ranked(points: list[Any], scores: list[Any], arguments: Mapping[str, Any]) -> Answer:
    cut = bool(arguments.get("offset")), len(points) >= (arguments.get("limit") or _DEFAULT_LIMIT)
    return Answer(ids=tuple(point.id for point in points), scores=tuple(scores), cut=cut)


def _ordered(points: list[Any], order: Any, arguments: Mapping[str, Any]) -> Answer:
    """Local mode leaves order_value out, so ties are read from the payload."""
    values = [point.payload for point in points]
    for name in (order if isinstance(order, str) else order.key).split("."):
        values = [value.get(name) if isinstance(value, dict) else None for value in values]
    if any(value is None or isinstance(value, list) for value in values):
        raise Unsupported("Ties under order_by cannot be told without one value of its key in each payload")
    # As text, so that timestamps a second apart are not taken for scores within rounding of each other.
    exact = [repr(int(value) if isinstance(value, float) and value.is_integer() else value) for value in values]
    return _ranked(points, exact, arguments)


def refuse_tied_prefetch(client: Any, collection: str, arguments: Mapping[str, Any]) -> None:
    """A tie at a prefetch's limit, or anywhere in one that is fused by rank, lets right answers differ."""
    query = to_wire(arguments.get("query"))
    by_rank = isinstance(query, dict) and ("rrf" in query or query.get("fusion") == "rrf")
    for prefetch in listed(arguments.get("prefetch")):
        inner = query_arguments(prefetch)
        refuse_tied_prefetch(client, collection, inner)
        limit = inner.get("limit", _DEFAULT_LIMIT)
        # The outer filter applies within each prefetch too.
        filters = [filter for filter in (inner.get("query_filter"), arguments.get("query_filter")) if filter]
        inner |= {"limit": limit + 1, "with_payload": True, "query_filter": models.Filter(must=filters)}
        scores = of_query(client.query_points(collection, **inner).points, inner).scores or ()
        if any(close(*pair) for pair in pairwise(scores if by_rank else scores[limit - 1 :])):
            raise Unsupported("Ties within a prefetch leave the answer open")
