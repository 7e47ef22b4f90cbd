"""What `advise` tries for a FAISS file, and the statements that write the new one."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asktwice.model.errors import Refusal
from asktwice.model.metric import Metric
from asktwice.model.secrets import redact
from asktwice.model.vectors import Ids
from asktwice.model.verdict import Finding
from asktwice.stores.address import require
from asktwice.stores.advising import Candidate, Change, Migration, Searches
from asktwice.stores.collection.workshop import CollectionWorkshop, copy_differs, parts_of
from asktwice.stores.index_files.bench import training_step
from asktwice.stores.index_files.faiss import FaissStore
from asktwice.stores.protocol import Question, Scope, Settings

_ROWS_A_LIST = 39  # the fewest that FAISS trains a centroid on without a warning
_LOSSY = Finding(
    "keeps-only-codes",
    "The new file keeps only codes, and cannot give the vectors back.",
    "Keep the originals: `asktwice recall` will need them as `base=`, and so will the next build.",
)
_NO_REMOVAL = Finding(
    "cannot-remove",
    "FAISS has no remove_ids for a graph, or for an index that re-ranks.",
    "If the application removes rows, take the best IVF candidate that does not re-rank.",
)


def read_rows(path: str, base: str | None = None) -> tuple[Ids, NDArray[np.float32]]:
    """A file's ids in order, and their vectors: its own, or those of `base`. Printed migrations import this."""
    store = FaissStore(f"faiss:{path}")
    with store.connect() as index:
        pages = list(store.collection(index, store.list_indexes(index)[0], Scope(base=base)).read((), True))
    order = np.argsort(ids := np.concatenate([page.keys for page in pages]))
    return ids[order], np.concatenate([page.vectors for page in pages if page.vectors is not None])[order]


class FaissWorkshop(CollectionWorkshop):
    temporary, takes_base = "faiss:", True

    def read_today(self, client: Any, collection: Any) -> None:
        self._faiss = faiss = require("faiss", "faiss")
        self.todays_name, self._metric_type = collection.definition, client.metric_type
        self._is_flat = collection.knob({}) is None and not collection.lossy
        has_gaps = not np.array_equal(np.sort(collection.labels), np.arange(len(collection.labels)))
        self._has_ids = has_gaps or hasattr(client, "id_map")
        inverted = faiss.try_extract_index_ivf(client)
        if inverted and isinstance(faiss.downcast_InvertedLists(inverted.invlists), faiss.OnDiskInvertedLists):
            message = "Its lists are in a file of their own, which a rebuild of it would write to."
            raise Refusal("lists-on-disk", message, "Compare builds with `asktwice bench`.")
        self._removes = inverted is not None or self._is_flat
        # Emptied, it is today's kind of index, with its training and its saved settings.
        (emptied := faiss.read_index(str(self.store.address.path))).reset()
        self._emptied = faiss.serialize_index(emptied)
        if inverted:
            self.findings.append(copy_differs("Today's index keeps its trained lists. Every other trains its own.", ""))

    def todays_recipe(self) -> Any:
        return lambda: self._faiss.deserialize_index(self._emptied)

    def candidates(self, questions: Sequence[Sequence[Question]]) -> list[Candidate]:
        control, *others = super().candidates(questions)
        return [replace(control, may_scan=self._is_flat), *others]

    @contextmanager
    def searches(self, candidate: Candidate | None) -> Iterator[Searches]:
        """One query gains nothing from threads, and on a busy machine waiting for them is most of its time."""
        threads = self._faiss.omp_get_max_threads()
        self._faiss.omp_set_num_threads(1)
        try:
            with super().searches(candidate) as searches:
                yield searches
        finally:
            self._faiss.omp_set_num_threads(threads)

    def first_builds(self) -> list[Settings]:
        most = max(self.copied_rows // _ROWS_A_LIST, 1)
        lists = min(2 ** round(math.log2(2 * math.sqrt(self.copied_rows))), 2 ** int(math.log2(most)))
        parts = parts_of(self.dimensions)
        self.ladders = {
            "M": (8, 16, 32, 48),
            "efConstruction": (40, 100, 200),
            "nlist": [n for times in (0.25, 0.5, 1, 2, 4) if 1 <= (n := int(lists * times)) <= most],
            "codes": ("SQ4", "SQ6", "SQ8", "SQfp16"),
            "pq": parts,
        }
        graph, inverted = {"index": "HNSW", "M": "16", "efConstruction": "100"}, {"index": "IVF", "nlist": str(lists)}
        pq = {**inverted, "pq": str(parts[-1])}
        return [graph, inverted, {**graph, "codes": "SQ8"}, {**inverted, "codes": "SQ8"}, {**pq, "refine": "flat"}, pq]

    def _wrappers(self, build: Settings) -> tuple[bool, bool]:
        """Whether it needs to normalise, and an IDMap. A plain inverted file has ids itself, and an IDMap breaks it."""
        return self.metric is Metric.COSINE, self._has_ids and (build["index"] == "HNSW" or "refine" in build)

    def recipe(self, build: Settings) -> Any:
        def empty() -> Any:
            faiss, (normalises, maps) = self._faiss, self._wrappers(build)
            index = faiss.index_factory(self.dimensions, _factory(build), self._metric_type)
            if build["index"] == "HNSW":
                index.hnsw.efConstruction = int(build["efConstruction"])
            if hasattr(index, "pq"):  # or few rows print a warning for each sub-vector
                index.pq.cp.min_points_per_centroid = 1
            if normalises:  # around any re-ranking too, which the factory's L2norm is not
                index = faiss.IndexPreTransform(faiss.NormalizationTransform(self.dimensions), index)
            return faiss.IndexIDMap2(index) if maps else index

        return empty

    def steps(self, candidate: Candidate, settings: Settings, depth: int) -> Migration:
        path, build, is_control = str(self.store.address.path), candidate.build, candidate.change is Change.REBUILD
        if is_control and self._is_flat:
            return Migration([])
        base = self.base and (str(Path(self.base).absolute()) if Path(self.base).exists() else _unsigned(self.base))
        steps = [
            "import os, shutil, faiss",
            f"from {__name__} import read_rows",
            f"ids, vectors = read_rows({path!r}{f', base={base!r}' if base else ''})",
            *([f"index = faiss.read_index({path!r})", "index.reset()"] if is_control else self._trained(build)),
            "index.add_with_ids(vectors, ids)" if self._has_ids else "index.add(vectors)",
            *[self.subject.how_to_apply(settings)] * bool(settings),
        ]
        new, old = _unused(f"{path}.new"), _unused(f"{path}.old")
        steps += [f"faiss.write_index(index, {new!r})", f"shutil.copy2({path!r}, {old!r})"]
        is_lossy = not build.keys().isdisjoint(("codes", "pq")) and "refine" not in build
        is_fixed = self._removes and (build["index"] == "HNSW" or "refine" in build)
        findings = [_LOSSY] * is_lossy + [_NO_REMOVAL] * is_fixed
        return Migration([*steps, f"os.replace({new!r}, {path!r})"], findings=findings)

    def _trained(self, build: Settings) -> list[str]:
        (normalises, maps), size = self._wrappers(build), self.dimensions
        metric = ("INNER_PRODUCT", "L2", "L1")[self._metric_type]
        return [
            f"index = faiss.index_factory({size}, {_factory(build)!r}, faiss.METRIC_{metric})",
            *([f"index.hnsw.efConstruction = {build['efConstruction']}"] if build["index"] == "HNSW" else []),
            *[f"index = faiss.IndexPreTransform(faiss.NormalizationTransform({size}), index)"] * normalises,
            *["index = faiss.IndexIDMap2(index)"] * maps,
            f"index.train(vectors{f'[::{step}]' if (step := training_step(self.source_rows)) > 1 else ''})",
        ]


def _factory(build: Settings) -> str:
    if build["index"] == "HNSW":
        return f"HNSW{build['M']},{build.get('codes', 'Flat')}"
    if "pq" not in build:
        return f"IVF{build['nlist']},{build.get('codes', 'Flat')}"
    return f"IVF{build['nlist']},PQ{build['pq']}" + ("x4fs,RFlat" if "refine" in build else "np")


def _unused(path: str) -> str:
    return next(name for at in count(1) if not Path(name := path + str(at) * (at > 1)).exists())


def _unsigned(base: str) -> str:
    return redact(base.partition("?")[0]) if "://" in base else base
