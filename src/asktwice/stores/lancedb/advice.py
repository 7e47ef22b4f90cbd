"""What `advise` tries for a LanceDB table, and the calls that replace its index."""

import math
from importlib import metadata
from typing import Any

from asktwice.model.verdict import Finding
from asktwice.stores.address import require
from asktwice.stores.advising import Candidate, Migration
from asktwice.stores.benching import VECTOR
from asktwice.stores.collection.workshop import CollectionWorkshop, copy_differs, parts_of
from asktwice.stores.export import column_of
from asktwice.stores.lancedb.bench import KINDS
from asktwice.stores.lancedb.store import Column
from asktwice.stores.protocol import Settings

_COUNTED = 1000  # LanceDB tells the number of partitions only below this
_ROWS_A_PARTITION = 256  # that it trains each on


class LanceWorkshop(CollectionWorkshop):
    temporary = "lancedb:"

    def read_today(self, client: Any, collection: Column) -> None:
        self._configs, index = require("lancedb.index", "lancedb"), self.brief.index
        table, self._uri = client.open_table(index.table), str(client.uri)
        self._name, listed = index.index.removeprefix(f"{index.table}/"), list(table.list_indices())
        kinds = {one.columns[0]: one.index_type for one in listed if one.index_type in ("BTree", "Bitmap")}
        self._scalar = {field: kinds[name] for field in self.fields if (name := ".".join(field)) in kinds}
        self.indexed, self.worth_indexing = list(self._scalar), self.fields
        details = next(getattr(one, "index_details", None) for one in listed if one.name == self._name) or {}
        graph, codes = details.get("hnsw", {}), details.get("compression", {})
        self._todays = {
            "num_partitions": collection.partitions if collection.partitions < _COUNTED else None,
            "num_sub_vectors": codes.get("num_sub_vectors"),
            "num_bits": None if codes.get("type") == "sq" else codes.get("num_bits"),
            "m": graph.get("max_connections"),
            "ef_construction": graph.get("construction_ef"),
        }
        if not self._todays["num_partitions"]:
            self._todays["target_partition_size"] = details.get("target_partition_size")
        if not details or not self._todays["num_partitions"]:
            untold = "its number of partitions" if details else "its parameters"
            version = metadata.version("lancedb")
            self.findings.append(
                copy_differs(f"LanceDB {version} does not tell {untold}, so today's index is rebuilt only nearly.", "")
            )
        if (parts := table.index_stats(self._name).num_indices or 1) > 1:
            self.findings.append(copy_differs(f"Today's index is in {parts} parts, and a rebuilt one is in one.", ""))

    def todays_recipe(self) -> Any:
        kind, given = self.brief.index.access_method, {name: n for name, n in self._todays.items() if n}
        self.todays_name = " ".join([kind, *(f"{name}={n}" for name, n in given.items())])
        return self._recipe(kind, given) if kind in KINDS else None

    def first_builds(self) -> list[Settings]:
        most = max(self.copied_rows // _ROWS_A_PARTITION, 1)
        lists, parts = 2 ** int(math.log2(min(math.sqrt(self.copied_rows) / 2 + 1, most))), parts_of(self.dimensions)
        self.ladders = {
            "num_partitions": [n for times in (0.25, 0.5, 1, 2, 4) if 1 <= (n := int(lists * times)) <= most],
            "num_sub_vectors": parts,
            "num_bits": (1, 2, 4),
            "m": (8, 12, 20, 32, 48),
            "ef_construction": (75, 150, 300),
        }
        inverted, graph = {"num_partitions": str(lists)}, {"m": "20", "ef_construction": "150"}
        builds = [
            {"index": "IVF_HNSW_SQ", **graph},
            {"index": "IVF_SQ", **inverted},
            {"index": "IVF_PQ", **inverted, "num_sub_vectors": str(parts[:2][-1])},
            {"index": "IVF_RQ", **inverted, "num_bits": "1"},
            {"index": "IVF_FLAT", **inverted},
            {"index": "IVF_HNSW_FLAT", **graph},
        ]
        return [build for build in builds if hasattr(self._configs, KINDS[build["index"]])]  # an old client lacks some

    def recipe(self, build: Settings) -> Any:
        return self._recipe(build["index"], {name: int(value) for name, value in build.items() if name != "index"})

    def _recipe(self, kind: str, given: dict[str, int]) -> dict[str, Any]:
        scalar = {column_of(field): getattr(self._configs, own)() for field, own in self._scalar.items()}
        return {**scalar, VECTOR: getattr(self._configs, KINDS[kind])(self.brief.index.operator, **given)}

    def steps(self, candidate: Candidate, settings: Settings, depth: int) -> Migration:
        index, config = self.brief.index, candidate.recipe[VECTOR]
        usual = vars(type(config)())
        given = ", ".join(f"{name}={value!r}" for name, value in vars(config).items() if value != usual[name])
        findings = []
        if "ef" in settings:  # as it was sent, since LanceDB refuses one below the rows that it is to rank
            settings = {**settings, "ef": str(max(int(settings["ef"]), depth * int(settings.get("refine_factor", 1))))}
            message = f"LanceDB refuses an ef below k times refine_factor, so it was sent as {settings['ef']}."
            findings.append(Finding("ef-bounds-k", message, f"A search for more than {depth} rows may need it raised."))
        search = f"table.search(query, vector_column_name={index.column!r}).distance_type({index.operator!r})"
        return Migration(
            [
                "import lancedb, lancedb.index",
                f"table = lancedb.connect({self._uri!r}).open_table({index.table!r})",
                *(
                    f"table.create_index({'.'.join(field)!r}, config=lancedb.index.BTree(), replace=False)"
                    for field in self.added_indexes(candidate)
                ),
                f"table.create_index({index.column!r}, config=lancedb.index.{type(config).__name__}({given}), "
                f"name={self._name!r}, replace=True)",
                f"search = lambda query: {search}" + "".join(f".{name}({value})" for name, value in settings.items()),
            ],
            findings=findings,
        )
