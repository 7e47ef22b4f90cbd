"""A cache against its source. Run: uv run examples/stale_cache.py

Each input is a list of operations, replayed on a new store, so a divergence shrinks to the shortest history.
"""

from functools import partial

from hypothesis import strategies as st

import asktwice


class Source:
    def __init__(self):
        self.prices = {}

    def get(self, item):
        return self.prices[item]

    def put(self, item, price):
        self.prices[item] = price

    def delete(self, item):
        self.prices.pop(item, None)


class Cache(Source):
    """Remembers to invalidate on put, and forgets to on delete."""

    def __init__(self):
        super().__init__()
        self.cached = {}

    def get(self, item):
        if item not in self.cached:
            self.cached[item] = super().get(item)
        return self.cached[item]

    def put(self, item, price):
        self.cached.pop(item, None)
        super().put(item, price)


class FixedCache(Cache):
    def delete(self, item):
        self.cached.pop(item, None)
        super().delete(item)


def replay(kind, history):
    store, seen = kind(), []
    for operation, *arguments in history:
        try:
            seen.append(getattr(store, operation)(*arguments))
        except KeyError:
            seen.append("missing")
    return seen


items = st.sampled_from(["tea", "jam"])
operations = st.tuples(st.sampled_from(["get", "delete"]), items) | st.tuples(st.just("put"), items, st.integers(1, 9))
histories = st.lists(operations, min_size=4, max_size=30)

print("Stale:", asktwice.compare(partial(replay, Cache), partial(replay, Source), histories))
print("\nFixed:", asktwice.compare(partial(replay, FixedCache), partial(replay, Source), histories))
