"""Advice is applied as printed, and numpy then says what the application gets on other queries."""

import json

import numpy as np

from asktwice.stores.collection.workshop import CollectionWorkshop
from command import asktwice
from postgres_kit import clustered

ROWS, BAR = 2000, 0.8
VECTORS, SHELVES = clustered(ROWS), np.arange(ROWS) % 3
ASKED, OTHERS = clustered(120, seed=1), clustered(60, seed=2)


def advise(target, folder, *options, asked=ASKED, **columns):
    """Each of `columns` gives a query's cell from its number."""
    rows = ({"embedding": q.tolist(), **{name: of(n) for name, of in columns.items()}} for n, q in enumerate(asked))
    (queries := folder / "asked.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return asktwice("advise", target, "--at-least", BAR, "--queries", queries, "--json", *options)


def only_try(monkeypatch, workshop, *places):
    """Today's index and these of the first round, since builds take most of a run's time."""
    every = workshop.first_builds
    monkeypatch.setattr(workshop, "first_builds", lambda self: [every(self)[at] for at in places])
    monkeypatch.setattr(CollectionWorkshop, "variations", lambda *_: [])


def recall_of(search, eligible=lambda _: True, vectors=VECTORS):
    """`search` takes a query and its number, and gives row numbers."""

    def share_found(number, query):
        distances = np.where(eligible(number), np.linalg.norm(vectors - query, axis=1), np.inf)
        return len(set(search(query, number)) & set(np.argsort(distances)[:10])) / 10

    return np.mean([share_found(*pair) for pair in enumerate(OTHERS)])


def on_its_shelf(number):
    return number % 3 == SHELVES
