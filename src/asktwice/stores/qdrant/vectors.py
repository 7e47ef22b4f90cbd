"""One dense vector of a Qdrant collection, however it is reached."""

import json
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asktwice.filters import Filter
from asktwice.model.errors import ArgumentError, Refusal
from asktwice.model.metric import Metric
from asktwice.model.verdict import Finding
from asktwice.stores.collection import Collection, Key, Records
from asktwice.stores.collection.protocol import Use, scanned, unindexed
from asktwice.stores.experiments import Knob, Lever, re_ranking
from asktwice.stores.protocol import Path, Setting, Settings
from asktwice.stores.qdrant.client import scrolled
from asktwice.stores.qdrant.filters import translate
from asktwice.stores.qdrant.strict import Limits

Json = dict[str, Any]
METRICS = {"Cosine": Metric.COSINE, "Euclid": Metric.L2, "Dot": Metric.IP, "Manhattan": Metric.L1}
# Any other datatype is read back as a reconstruction.
_DTYPES = {"float32": np.float32, "float16": np.float16, "uint8": np.uint8}
_HNSW_DEFAULTS = {"m": 16, "ef_construct": 100, "full_scan_threshold": 10_000}
_ONLY_TENANTS = Finding(
    "tenant-graphs-only",
    "Its m is 0 and its payload_m is not, so a search with no filter does not scan, and has no graph of all rows.",
    "Measure its graphs for each tenant with `per=` or `where=`. For searches across tenants, give it an m.",
)
_WIDEST = 4096


class Vectors(Collection):
    for_starved_filters = "Give each field of the filter a payload index, and then have the graph rebuilt."

    def __init__(self, client: Any, name: str, vector: str, config: Json) -> None:
        self._client, self._name, self._vector, self._config = client, name, vector, config
        self._limits = Limits.of(config.get("strict_mode_config"))
        own = config["vectors"][self._vector]
        if own.get("multivector_config"):
            raise Refusal(
                "multivector", "Multivectors have no distance that the oracle knows.", "Measure a plain vector."
            )
        datatype = own.get("datatype") or "float32"
        self._size, self._dtype = own["size"], _DTYPES.get(datatype, np.float32)
        self.lossy = None if datatype in _DTYPES else f"{datatype} codes"
        self._hnsw = _HNSW_DEFAULTS | _set(config.get("hnsw_config")) | _set(own.get("hnsw_config"))
        self._quantised = own.get("quantization_config") or config.get("quantization_config")
        self.metric = METRICS[own["distance"]]
        self.definition = f"hnsw m={self._hnsw['m']} ef_construct={self._hnsw['ef_construct']} {own['distance']}"
        self.settings = [Setting("hnsw_ef", str(self._hnsw["ef_construct"]), "the collection's ef_construct")]
        if self._quantised:
            self.definition += f" {json.dumps(self._quantised, sort_keys=True)}"
            self.settings += [Setting(name, "unset", "engine default") for name in ("oversampling", "rescore")]

    def described(self) -> tuple[str, Json, Json, Any]:
        """The collection's own name, its config, this vector's graph in force, and the collection's info."""
        return self._name, self._config, self._hnsw, self._info()

    def keep_to(self, strict_mode: Json | None) -> None:
        """Search as a collection in this strict mode would allow."""
        self._limits = Limits.of(strict_mode)

    @abstractmethod
    def _count(self, filter: Json) -> int: ...

    @abstractmethod
    def _scroll(self, filter: Json, with_payload: bool, vectors: list[str] | bool, offset: Any) -> Any: ...

    @abstractmethod
    def _nearest(self, vector: NDArray[Any], depth: int, filter: Json | None, parameters: Json) -> Sequence[Any]: ...

    @abstractmethod
    def _info(self) -> Any: ...

    def _having(self, filter: Filter | None = None) -> Json:
        return {"must": [{"has_vector": self._vector}, *([translate(filter)] if filter else [])]}

    def count(self, filter: Filter | None = None) -> int:
        return self._count(self._having(filter))

    def read(self, fields: Sequence[str], with_vectors: bool) -> Iterator[Records]:
        scroll = partial(self._scroll, self._having(), bool(fields), [self._vector] if with_vectors else False)
        return (self._records(points, with_vectors) for points in scrolled(scroll))

    def whole(self) -> Iterator[Records]:
        return self.read(["*"], True)  # a payload comes whole or not at all

    def _records(self, points: Sequence[Any], with_vectors: bool = True) -> Records:
        vectors = None
        if with_vectors:
            held = (point.vector for point in points)  # once, since Edge builds the lists anew each time
            own = [vector.get(self._vector) if isinstance(vector, dict) else vector for vector in held]
            points = [point for point, vector in zip(points, own, strict=True) if vector]
            vectors = np.array(list(filter(None, own)), self._dtype).reshape(len(points), self._size)
        return Records(_keys(points), vectors, [point.payload for point in points])

    def search(self, vector: NDArray[Any], depth: int, filter: Filter | None, settings: Settings) -> Sequence[Key]:
        self._limits.check_depth(depth)
        return _keys(self._nearest(vector, depth, translate(filter) if filter else None, _parameters(settings)))

    def exact(self, vector: NDArray[Any], depth: int, filter: Filter | None) -> Mapping[Key, float]:
        if self.lossy:
            raise ArgumentError("truth", f"this collection keeps only {self.lossy}. Give `base=` in its place.")
        self._limits.check_exact(depth)
        parameters = {"exact": True, "quantization": {"ignore": True}}
        points = self._nearest(vector, depth, translate(filter) if filter else None, parameters)
        start, sign = {Metric.COSINE: (1, -1), Metric.IP: (0, -1)}.get(self.metric, (0, 1))
        return {key: start + sign * point.score for key, point in zip(_keys(points), points, strict=True)}

    def use(self, filter: Filter | None) -> Use:
        if not (self._hnsw["m"] or self._hnsw.get("payload_m")):
            return self._scan("its m is 0, so it has no graph", "Give the collection an m, such as 16.")
        info, kilobytes = self._info(), self.count() * self._size * np.dtype(self._dtype).itemsize / 1024
        if kilobytes < (threshold := self._hnsw["full_scan_threshold"]):
            small = f"its {kilobytes:,.0f} KB of vectors are under its full_scan_threshold of {threshold:,} KB"
            return self._scan(small, "Measure again when it has grown.")
        remedy = "Wait for the optimiser (in Edge, call optimize()), or lower indexing_threshold."
        if not info.indexed_vectors_count:
            return self._scan("its vectors are not indexed yet", remedy)
        # Segments under the threshold are scanned, as are those where a filter keeps little. One segment takes writes.
        surely = filter is None and kilobytes / max(info.segments_count - 1, 1) >= 2 * threshold
        names = [*self._config["vectors"], *(self._config.get("sparse_vectors") or ())]
        vectors = sum(self._count({"must": [{"has_vector": name}]}) for name in names)
        path, through = (Path.INDEX, "hnsw") if surely else (Path.UNKNOWN, "hnsw or a scan, as Qdrant picks")
        findings = unindexed(info.indexed_vectors_count, vectors, remedy)
        return Use(path, through, findings=(*findings, *[_ONLY_TENANTS] * (not self._hnsw["m"] and filter is None)))

    def _scan(self, why: str, remedy: str) -> Use:
        """A scan ranks by the quantised vectors, if there are any, and so is no more exact than they are."""
        if not self._quantised:
            return Use(Path.EXACT, why, remedy)
        return Use(Path.UNKNOWN, "a scan of quantised vectors", findings=(scanned(why, remedy),))

    def knob(self, settings: Settings) -> Knob:
        levers = []
        if self._quantised:
            longer = re_ranking("oversampling", float(settings.get("oversampling", 1)), rescore="true")
            levers = [Lever(longer.code, [{"rescore": "true"}, *self._limits.allowed(longer.steps)])]
        current, most = int(settings.get("hnsw_ef", self.settings[0].value)), self._limits.widest(_WIDEST)
        capped = self._limits.hindrance(bool(self._quantised))
        return Knob("hnsw_ef", current, min(4, most), most, levers=levers, capped=capped)

    def check(self, settings: Settings) -> None:
        _parameters(settings)
        self._limits.check(settings)

    def how_to_apply(self, settings: Settings) -> str:
        return f'Pass "params": {json.dumps(_parameters(settings))} with each query.'


def _keys(points: Sequence[Any]) -> list[Key]:
    return [point.id if isinstance(point.id, int) else str(point.id) for point in points]


def _set(config: Mapping[str, Any] | None) -> Json:
    return {name: value for name, value in (config or {}).items() if value is not None}


def _parameters(settings: Settings) -> Json:
    parameters: Json = {"hnsw_ef": int(settings["hnsw_ef"])} if "hnsw_ef" in settings else {}
    quantization = {name: json.loads(value) for name, value in settings.items() if name != "hnsw_ef"}
    return parameters | ({"quantization": quantization} if quantization else {})
