"""Random points and requests in Qdrant's language, drawn from the catalogue's values so that they meet."""

from collections.abc import Mapping
from copy import deepcopy
from random import Random
from typing import Any

from asktwice.stores.probing import Point
from asktwice.stores.qdrant import catalogue
from asktwice.stores.qdrant.catalogue import DENSE, FAMILIES, SPARSE, Json

POINTS = 8
OBJECTS_KEY = "items"
_BOUNDS = ("lt", "lte", "gt", "gte")


class Generator:
    """`families` gives, for each key, the family of conditions that it is mostly asked."""

    def __init__(self, random: Random, families: Mapping[str, str]) -> None:
        self._random, self._families = random, families

    def points(self, with_vectors: bool) -> tuple[Point, ...]:
        return tuple(
            Point(id, self._payload(), catalogue.vectors(self._dense(), *self._sparse()) if with_vectors else {})
            for id in range(1, POINTS + 1)
        )

    def _payload(self) -> Json:
        payload = catalogue.place(OBJECTS_KEY, self._random.choice(catalogue.OBJECTS))
        for key, family in self._families.items():
            _merge(payload, catalogue.place(key, self._random.choice(FAMILIES[family][1])))
        return payload

    def _dense(self) -> list[float]:
        return [round(self._random.uniform(-2, 2), 2) for _ in range(2)]

    def _sparse(self) -> tuple[list[int], list[float]]:
        indices = sorted(self._random.sample(range(4), self._random.randint(1, 3)))
        return indices, [round(self._random.uniform(0.1, 2), 2) for _ in indices]

    def filter(self, depth: int = 2) -> Json:
        random, filter = self._random, dict[str, Any]()
        for clause in random.sample(("must", "should", "must_not", "min_should"), random.choice((1, 1, 1, 2, 3))):
            parts = [self._condition(depth) for _ in range(random.choice((0, 1, 1, 1, 1, 2, 2, 2, 3)))]
            filter[clause] = (
                {"conditions": parts, "min_count": random.randint(1, 2)} if clause == "min_should" else parts
            )
        return filter

    def _condition(self, depth: int) -> Json:
        random, roll = self._random, self._random.random()
        if roll < 0.15 and depth:
            return self.filter(depth - 1)
        if roll < 0.2:
            return {"has_id": random.sample(range(1, POINTS + 2), random.randint(0, 4))}
        if roll < 0.25 and depth:
            inner = Generator(random, {"b": "match", "c": "range"}).filter(0)
            # The API does not allow has_id within nested.
            return {"nested": {"key": OBJECTS_KEY, "filter": {} if "has_id" in str(inner) else inner}}
        if roll < 0.3:
            return random.choice(catalogue.object_conditions(OBJECTS_KEY))
        key, family = random.choice(list(self._families.items()))
        if random.random() < 0.25:
            family = random.choice(list(FAMILIES))
        if family == "range" and random.random() < 0.5:
            ends = random.sample(_BOUNDS, random.randint(1, 2))
            return {"key": key, "range": {end: random.choice((-1, 0, 0.5, 1, 1.5, 5)) for end in ends}}
        return random.choice(catalogue.conditions(family, key))

    def request(self) -> Json:
        random, roll = self._random, self._random.random()
        if roll < 0.3:
            return {random.choice(("count", "delete")): {"filter": self.filter(1)}}
        if roll < 0.45:
            return {"scroll": {"filter": self.filter(1), "limit": random.randint(1, 4), "offset": random.randint(0, 6)}}
        return {"query_points": self._query(2) | ({"offset": random.randint(1, 3)} if random.random() < 0.2 else {})}

    def _query(self, depth: int) -> Json:
        random, using = self._random, self._random.choice((*DENSE, *SPARSE))
        vector = self._dense() if using in DENSE else dict(zip(("indices", "values"), self._sparse(), strict=True))
        query: Json = {"query": vector, "using": using}
        if depth and random.random() < 0.25 * depth:
            if random.random() < 0.6:
                query = {"query": {"fusion": random.choice(("rrf", "dbsf"))}}
            query["prefetch"] = [self._query(depth - 1) for _ in range(random.randint(1, 2))]
        if random.random() < 0.3:
            query["filter"] = self.filter(0)
        if random.random() < 0.25:
            query["score_threshold"] = round(random.uniform(-0.5, 2), 2) + 0.00371  # within rounding of no score
        return query | {"limit": random.randint(1, POINTS)}


def _merge(payload: Json, more: Json) -> None:
    for name, value in deepcopy(more).items():
        if isinstance(value, dict) and isinstance(payload.get(name), dict):
            _merge(payload[name], value)
        else:
            payload[name] = value
