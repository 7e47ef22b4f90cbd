"""A table's whole rows, with their other columns as JSON."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal

import numpy as np

from asktwice.model.errors import ArgumentError
from asktwice.stores.corpus import Export, Exported
from asktwice.stores.postgres.catalog.codecs import FixedWidth
from asktwice.stores.postgres.catalog.indexes import Column
from asktwice.stores.postgres.corpus.table import Table

# JSON would pad a char(n), and give a float32 only the digits that tell it from its neighbours.
_CASTS = {"bpchar": "::text", "float4": "::float8", "_float4": "::float8[]", "vector": "::float4[]::float8[]"}
_read = json.JSONDecoder(parse_float=Decimal).decode


def export(table: Table, spare_key: Sequence[str]) -> Export:
    catalog, spare = table.catalog, spare_key or ["id"]
    key = [catalog.field(name, "key") for name in table.scope.key] or table.key
    if not key and not {column.name for column in catalog.columns}.issuperset(spare):
        raise ArgumentError("key", f"{catalog.index.table_name} has no primary key. Name its column of ids.")
    key = key or [catalog.column(name, "key") for name in spare]
    size = sum(relation.heap_bytes + relation.toast_bytes for relation in catalog.relations)
    return Export([column.name for column in key], size, _pages(table, key), lists_null_vectors=True)


def _value(column: Column) -> str:
    return column.sql + _CASTS.get(column.type_name, "")


def _pages(table: Table, key: Sequence[Column]) -> Iterator[Exported]:
    spaces, codec = table.spaces, table.spaces.judged.codec
    of_vectors = (spaces.judged.column, spaces.source and spaces.source.name, table.catalog.index.column_name)
    others = [column for column in table.catalog.columns if column.number > 0 and column.name not in of_vectors]
    label = f"pg_catalog.json_build_array({', '.join(map(_value, key))})"
    selected = ", ".join(f"{_value(column)} AS {column.sql}" for column in others)
    fields = f"(SELECT pg_catalog.row_to_json(asktwice_row) FROM (SELECT {selected}) AS asktwice_row)"
    for batch in table.every_row(f"tableoid, ctid, {label}, {table.vector}, {fields}"):
        by_size = defaultdict(list)  # a column may hold vectors of several sizes, and NULL
        for row in batch:
            by_size[len(row[3])].append(row)
        for size, rows in by_size.items():
            relations, ctids, labels, values, texts = zip(*rows, strict=True)
            ids = list(map(table.ids.from_binary, relations, ctids))
            vectors = None if not size else np.array(codec.values(values)) if isinstance(codec, FixedWidth) else values
            named, cells = ([_read(text.decode()) for text in column] for column in (labels, texts))
            yield Exported(named, ids, ids, vectors, cells)
