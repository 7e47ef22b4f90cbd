"""A table's whole rows, with their other columns as JSON."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from decimal import Decimal

import numpy as np

from asktwice.model.errors import ArgumentError
from asktwice.stores.corpus import Export, Exported
from asktwice.stores.postgres.catalog.codecs import PGVECTOR_CODECS, FixedWidth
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


def _vector(table: Table) -> tuple[str, str | None]:
    """SQL for any row's whole vector, and its column. Outside its predicate, an index's expression may fail."""
    judged, definition = table.spaces.judged, table.catalog.definition
    if column := table.spaces.source.name if table.spaces.source else judged.column:
        return judged.value, column
    read = table.catalog.columns_in(definition.expression_tree)
    if len(read) == 1 and PGVECTOR_CODECS.get(read[0].type_name) is judged.codec:
        return read[0].sql, read[0].name
    if definition.predicate:
        raise ArgumentError("index", "it is a partial index of an expression, which other rows lack. Name another.")
    return judged.value, None


def _pages(table: Table, key: Sequence[Column]) -> Iterator[Exported]:
    (vector, its_column), codec = _vector(table), table.spaces.judged.codec
    of_vectors = (its_column, table.catalog.index.column_name)
    others = [column for column in table.catalog.columns if column.number > 0 and column.name not in of_vectors]
    label = f"pg_catalog.json_build_array({', '.join(map(_value, key))})"
    selected = ", ".join(f"{_value(column)} AS {column.sql}" for column in others)
    fields = f"(SELECT pg_catalog.row_to_json(asktwice_row) FROM (SELECT {selected}) AS asktwice_row)"
    for batch in table.every_row(f"tableoid, ctid, {label}, {vector}, {fields}"):
        by_size = defaultdict(list)  # a column may hold vectors of several sizes, and NULL
        for row in batch:
            by_size[len(row[3])].append(row)
        for size, rows in by_size.items():
            relations, ctids, labels, values, texts = zip(*rows, strict=True)
            ids = list(map(table.ids.from_binary, relations, ctids))
            vectors = None if not size else np.array(codec.values(values)) if isinstance(codec, FixedWidth) else values
            named, cells = ([_read(text.decode()) for text in column] for column in (labels, texts))
            yield Exported(named, ids, ids, vectors, cells)
