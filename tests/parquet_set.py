"""A small Parquet set for `bench`, with its answers worked out by hand."""

from itertools import cycle, islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from command import asktwice
from postgres_kit import noise

ROWS, QUERIES = 1500, 60
BASE, ASKED = noise(ROWS, 16), noise(QUERIES, 16, seed=1)
SHELF = np.arange(ROWS) % 30
NAME = [None if row % 11 == 0 else f'it\'s "{row % 3}"' for row in range(ROWS)]
# Three shapes, whose comparands differ from query to query.
FILTERS = [
    [f"shelf = {n % 30}", f"shelf >= {n % 7} AND price < {500 + n}", f"""name = 'it''s "{n % 2}"'"""][n % 3]
    for n in range(QUERIES)
]
# Lists and objects, with every kind of gap.
TAGS = [None if row % 13 == 0 else [row % 7, None, 7 + row % 5][: row % 4] for row in range(ROWS)]
WORDS = [[f"it's {row % 3}", f"b {row % 4}"] for row in range(ROWS)]
META = [
    None if row % 17 == 0 else {"floor": row % 6 if row % 5 else None, "at": {"city": f"c{row % 4}", "zips": TAGS[row]}}
    for row in range(ROWS)
]
ON_LISTS = ["tags HAS 3", "tags = 1 AND tags HAS 8", "words HAS 'it''s 1' AND shelf < 20", "marks HAS 1.5"]
ON_OBJECTS = ["meta.floor = 2", "meta.floor > 3 AND meta.at.city = 'c1'", "meta.at.zips HAS 4"]


def embeddings(vectors):
    return pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])


def write_set(folder, filters=FILTERS):
    folder.mkdir(exist_ok=True)
    rows = {"shelf": SHELF, "price": np.arange(ROWS) / 2, "name": NAME, "unused": SHELF > 3}
    rows |= {
        "tags": TAGS,
        "words": WORDS,
        "marks": [[0.5 + row % 3] * (1 + row % 2) for row in range(ROWS)],
        "meta": META,
    }
    table = pa.table({**rows, "embedding": embeddings(BASE)})
    for part in range(2):
        pq.write_table(table.slice(part * 1000, 1000), folder / f"base-{part}.parquet")
    asked = {"embedding": embeddings(ASKED), **({"filter": list(islice(cycle(filters), QUERIES))} if filters else {})}
    pq.write_table(pa.table(asked), folder / "queries.parquet")
    return folder


def bench(spec, *arguments):
    return asktwice("bench", spec, *arguments, "--metric", "l2", "--repeat", 2, "--json")
