"""What `advise` tries for a Qdrant collection, and the way to it: requests for a server, and Python for Edge."""

import json
import math
from itertools import count
from typing import Any
from urllib.parse import quote

from asktwice.filters import tree
from asktwice.model.errors import ArgumentError, InputError
from asktwice.model.verdict import Finding
from asktwice.stores.advising import Brief, Candidate, Migration
from asktwice.stores.benching import Layout
from asktwice.stores.collection.protocol import Collection, Use
from asktwice.stores.collection.workshop import MAY_SCAN, CollectionWorkshop, copy_differs
from asktwice.stores.engines import split_target
from asktwice.stores.export import column_of
from asktwice.stores.protocol import Settings
from asktwice.stores.qdrant.bench import INDEX_TYPES, QUANTIZATIONS
from asktwice.stores.qdrant.client import EDGE, LOCAL
from asktwice.stores.qdrant.filters import path
from asktwice.stores.qdrant.vectors import Json, Vectors

_FOR_EQUALITY = ("keyword", "uuid", "integer", "float", "bool")
_LEAST_THRESHOLD = 10  # KB, that a server takes


class QdrantWorkshop(CollectionWorkshop):
    temporary = f"{EDGE}:"
    ladders = {  # noqa: RUF012
        "m": (8, 16, 32, 48),
        "ef_construct": (50, 100, 200),
        "compression": ("x4", "x8", "x16", "x32", "x64"),
        "encoding": ("one_bit", "two_bits"),
    }

    def __init__(self, brief: Brief) -> None:
        super().__init__(brief)
        if self.store.address.scheme == LOCAL:
            raise InputError("Qdrant's local mode has no index to advise on. Give a server, or a Qdrant Edge shard.")
        if split_target(brief.scratch or "").scheme == LOCAL:
            raise ArgumentError("scratch", f"local mode builds no index. Give {EDGE}:FOLDER, or a server.")
        if any(isinstance(one, tree.IsNull) for own in self.filters for one in tree.conditions(own)):
            raise InputError("The copy cannot tell a null from a missing field, as Qdrant does. Write IS EMPTY.")

    def read_today(self, client: Any, collection: Vectors) -> None:
        self._name, self._config, self._graph, info = collection.described()
        self._own, self.todays_name = self._config["vectors"][self.brief.index.column], collection.definition
        self._codes = self._own.get("quantization_config") or self._config.get("quantization_config")
        self._source_version = f"Qdrant {client.info().version}" if self.store.address.host else None
        schema = {field: own for field in self.fields if (own := info.payload_schema.get(path(field)))}
        kinds = {field: str(own.data_type).rpartition(".")[2].lower() for field, own in schema.items()}
        self.indexed = [field for field, kind in kinds.items() if kind in _FOR_EQUALITY]
        # A field has one index, so that another kind would take the place of today's.
        self.worth_indexing = [field for field in self.fields if field not in schema]
        if odd := [path(field) for field, own in schema.items() if own.params or field not in self.indexed]:
            self.findings.append(copy_differs(f"The copy lacks the kind or the parameters of the index on {odd[0]}."))
        if info.segments_count > 2:  # one takes the writes
            self.findings.append(
                copy_differs(
                    f"The collection has {info.segments_count} segments, and each load has as many as Qdrant gives one "
                    "new shard. More segments are slower, and usually find more at the same hnsw_ef."
                )
            )

    def check_scratch(self) -> None:
        if self.version != self._source_version and (self._source_version or not self.target.embedded):
            message = f"The candidates were built on {self.version}, and TARGET is {self._source_version or 'Edge'}."
            self.findings.append(copy_differs(message))

    def _recipe(self, graph: Json, codes: Json | None) -> Json:
        graph = self._graph | graph
        if self.copied_rows < self.source_rows:  # so that a part is scanned only where the whole would be
            scaled = math.floor(graph["full_scan_threshold"] * self.copied_rows / self.source_rows)
            graph["full_scan_threshold"] = max(scaled, _LEAST_THRESHOLD)
        kept = ("size", "distance", "datatype", "on_disk", "memory")
        vectors = {name: self._own[name] for name in kept if self._own.get(name) is not None}
        return {"vectors": vectors, "hnsw_config": graph} | ({"quantization_config": codes} if codes else {})

    def todays_recipe(self) -> Json:
        return self._recipe({}, self._codes)

    def first_builds(self) -> list[Settings]:
        graph = {"index": "hnsw", "m": "16", "ef_construct": "100"}
        return [
            graph,
            {**graph, "quantization": "scalar"},
            {**graph, "quantization": "binary", "encoding": "one_bit"},
            {**graph, "quantization": "product", "compression": "x16"},
        ]

    def recipe(self, build: Settings) -> Json:
        kind = build.get("quantization", "none")
        given = {name: build[name] for name in ("compression", "encoding") if build.get(name, "one_bit") != "one_bit"}
        codes = QUANTIZATIONS[kind] and {kind: QUANTIZATIONS[kind][kind] | given}
        return self._recipe({name: int(build[name]) for name in ("m", "ef_construct")}, codes)

    def open_load(self, layout: Layout) -> tuple[Collection, Use]:
        collection, use = super().open_load(layout)
        assert isinstance(collection, Vectors)
        collection.keep_to(self._config.get("strict_mode_config"))
        return collection, use

    def steps(self, candidate: Candidate, settings: Settings, depth: int) -> Migration:
        graph = self._graph | {name: candidate.recipe["hnsw_config"][name] for name in ("m", "ef_construct")}
        if graph == self._graph:  # Qdrant builds a graph again only when a parameter of it has changed
            graph["ef_construct"] += 1
        codes, vectors = candidate.recipe.get("quantization_config"), self._config["vectors"]
        changes = {self.brief.index.column: {"hnsw_config": graph, "quantization_config": codes}}
        # A vector with no quantisation of its own has the collection's, so that must move to the other vectors.
        if shared := not codes and self._config.get("quantization_config"):
            others = (name for name, own in vectors.items() if not own.get("quantization_config"))
            changes = {name: {"quantization_config": shared} for name in others} | changes
        indexes = {path(field): INDEX_TYPES[self.columns[column_of(field)]] for field in self.added_indexes(candidate)}
        findings = [MAY_SCAN] * bool(self.fields)
        if not self.store.address.host:
            rebuild = self._on_edge(changes, bool(shared), indexes)
            return Migration(["import qdrant_edge as edge", *rebuild, _edge_params(settings)], findings=findings)
        wait = "The server builds in the background, and is done when the collection's status is green."
        findings.insert(0, Finding("search-settings", wait, self.subject.how_to_apply(settings)))
        return Migration(self._on_server(changes, bool(shared), indexes), (), findings)

    def _on_server(self, changes: dict[str, Json], unshares: bool, indexes: Settings) -> list[str]:
        """Payload indexes come first, since the graph is built around them."""
        url = f"/collections/{quote(self._name, safe='')}"
        vectors = {name: {part: value or "Disabled" for part, value in own.items()} for name, own in changes.items()}
        patch = {"vectors": vectors, **({"quantization_config": "Disabled"} if unshares else {})}
        return [
            *(
                f"PUT {url}/index?wait=true {json.dumps({'field_name': field, 'field_schema': kind})}"
                for field, kind in indexes.items()
            ),
            f"PATCH {url} {json.dumps(patch)}",
        ]

    def _on_edge(self, changes: dict[str, Json], unshares: bool, indexes: Settings) -> list[str]:
        """On a copy of the folder. A config that is given to `load` cannot take quantisation away, and its file can."""
        folder = self.store.address.path
        assert folder is not None
        new, old = (
            next(str(own) for at in count(1) if not (own := folder.with_name(f"{folder.name}.{end}{at}")).exists())
            for end in ("new", "old")
        )
        return [
            "import json, os, pathlib, shutil",
            f"shutil.copytree({str(folder)!r}, {new!r})",
            f"file = pathlib.Path({new!r}, 'edge_config.json')",
            "config = json.loads(file.read_text())",
            *(f"config['vectors'][{name!r}].update({own!r})" for name, own in changes.items()),
            *["config['quantization_config'] = None"] * unshares,
            "file.write_text(json.dumps(config))",
            f"shard = edge.EdgeShard.load({new!r})",
            *(
                f"shard.update(edge.UpdateOperation.create_field_index({field!r}, "
                f"edge.PayloadSchemaType.{kind.title()}))"
                for field, kind in indexes.items()
            ),
            "shard.optimize()",
            "shard.close()",
            f"os.rename({str(folder)!r}, {old!r})",
            f"os.rename({new!r}, {str(folder)!r})",
        ]


def _edge_params(settings: Settings) -> str:
    given = {name: f"{name}={json.loads(value)!r}" for name, value in settings.items()}
    width, codes = given.pop("hnsw_ef", None), ", ".join(given.values())
    arguments = filter(None, [width, codes and f"quantization=edge.QuantizationSearchParams({codes})"])
    return f"params = edge.SearchParams({', '.join(arguments)})  # for each QueryRequest"
