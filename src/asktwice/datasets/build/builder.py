"""Turn a user's vectors and metadata into a version 3 dataset."""

import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml import YAML

from asktwice.cluster import HERE, Workers
from asktwice.datasets.build.base_copy import copy_base, copy_metadata, dense
from asktwice.datasets.build.ladder import Ladder, can_filter, sample_rows
from asktwice.datasets.build.metadata import Metadata
from asktwice.datasets.build.results import Matches
from asktwice.datasets.ceiling import Survey, survey
from asktwice.datasets.formats import pnode
from asktwice.datasets.formats.elements import Array, extension_of, write_rows
from asktwice.datasets.formats.mnode import encode_record
from asktwice.datasets.formats.slab import write_slab
from asktwice.datasets.manifest import declarations as facets
from asktwice.datasets.manifest.counts import format_count
from asktwice.datasets.manifest.parse import DEFAULT, NEWEST_VERSION, parse_manifest
from asktwice.datasets.opening import open_profiles, read_queries
from asktwice.datasets.profile import Profile
from asktwice.datasets.remote.merkle import write_mref
from asktwice.datasets.remote.storage import Storage
from asktwice.datasets.scan import match_profile, scan_profile
from asktwice.datasets.transfer import LARGE
from asktwice.files.formats import locate
from asktwice.files.shards import FileSet
from asktwice.filters.masks import Masks
from asktwice.model.errors import InputError
from asktwice.model.limits import require_lists, require_padded_lists
from asktwice.model.metric import Metric
from asktwice.model.progress import Progress
from asktwice.model.sizes import format_size
from asktwice.model.vectors import NO_ROW, Ranked
from asktwice.scan import Search

USUAL_LADDER = (0.1, 0.01, 0.001)
_SHARED = "profiles/base"
_SCRATCH = "scratch"
_MOST_ROWS = 2**31 - 1


@dataclass(frozen=True)
class Recipe:
    base: str
    queries: str
    metric: Metric
    k: int = 100
    sizes: tuple[int, ...] = ()  # besides the whole base
    selectivities: tuple[float, ...] | None = None  # None: the usual ladder, if there is metadata
    fields: tuple[str, ...] = ()  # that predicates may use; all if empty
    metadata: str | None = None
    column: str | None = None
    query_column: str | None = None
    seed: int = 0
    results: bool = True  # whether to list the rows that each predicate matches


@dataclass(frozen=True)
class Built(Survey):
    base_count: int
    selectivity: float | None  # as asked for
    measured_selectivity: float | None  # the mean share of this profile's rows that a predicate matches


def build(output: str, recipe: Recipe, progress: Progress, workers: Workers = HERE) -> list[Built]:
    """The folder appears whole or not at all."""
    target = Path(os.path.realpath(Path(output).expanduser()))
    prefix = f".asktwice-{sha256(os.fsencode(target.name)).hexdigest()[:8]}-"
    work, unfinished = target.parent / f"{prefix}{secrets.token_hex(6)}", list(target.parent.glob(f"{prefix}*"))
    if ":" in str(target):
        raise InputError(f"{target} has a colon, which would start a selector. Name a folder without one.")
    try:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise InputError(f"{output} already exists. Name a new or an empty folder.")
        for folder in unfinished:
            progress.warn(f"{folder} is an unfinished build of {output}. It goes once this one is done.")
        (work / _SHARED).mkdir(parents=True)
        measured = _Builder(work, target.name, recipe, progress, workers).run()
        work.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {output}: {error.strerror}. Choose another place, or fix that one.") from None
    finally:
        shutil.rmtree(work, ignore_errors=True)
    # They were killed, or else can no longer succeed.
    for folder in unfinished:
        shutil.rmtree(folder, ignore_errors=True)
    return [
        Built(**vars(survey(one)), base_count=one.base_count, **measured[one.name])
        for one in open_profiles(f"{target}:profile=*")
    ]


def _filtered_name(size: int, level: float) -> str:
    return f"{format_count(size)}-{level!r}"


class _Builder:
    def __init__(self, folder: Path, name: str, recipe: Recipe, progress: Progress, workers: Workers) -> None:
        self._folder, self._name, self._recipe, self._progress = folder, name, recipe, progress
        self._workers = workers
        self._profiles: dict[str, dict[str, Any]] = {}
        spelling = "DOT_PRODUCT" if recipe.metric is Metric.IP else recipe.metric.upper()
        self._layout = {
            "format_version": NEWEST_VERSION,
            "attributes": {"distance_function": spelling},
            "profile_tags": {"size": None, "selectivity": None},
            "profiles": self._profiles,
        }

    def run(self) -> dict[str, dict[str, Any]]:
        recipe = self._recipe
        given = read_queries(recipe.queries, recipe.query_column, self._progress)
        queries = dense(given.vectors, recipe.queries, recipe.metric)
        require_lists(len(queries), recipe.k)
        self._progress.start("Reading the base")
        (scratch := self._folder / _SCRATCH).mkdir()
        files = FileSet(locate(recipe.base), recipe.column, self._workers)
        base, spills = copy_base(files, recipe.base, recipe.metric, self._folder / _SHARED, scratch, self._progress)
        if (count := sum(one.rows for one in spills)) > _MOST_ROWS:
            raise InputError(
                f"{recipe.base} has {count:,} rows, more than the format's 32-bit ids. Use asktwice truth."
            )
        require_padded_lists(len(queries), recipe.k, count)
        if odd := [size for size in recipe.sizes if not 0 < size <= count]:
            raise InputError(f"The size {odd[0]:,} is not within the base's {count:,} rows. Give smaller `sizes=`.")
        metadata = Metadata(spills, [copy_metadata(recipe.metadata, count, scratch)] if recipe.metadata else [])
        if absent := [name for name in recipe.fields if name not in metadata.kinds]:
            raise InputError(f"The metadata has no field {absent[0]!r}. It has: {', '.join(metadata.kinds) or 'none'}.")
        shares = USUAL_LADDER * bool(metadata.kinds) if recipe.selectivities is None else recipe.selectivities
        described, sample = self._write_metadata(
            metadata, sample_rows(count, min(shares), recipe.seed) if shares else ()
        )
        shutil.rmtree(scratch, ignore_errors=True)
        self._profiles[DEFAULT] = {
            "base_count": count,
            "maxk": recipe.k,
            "attributes": {"size": format_count(count)},
            facets.BASE: f"{_SHARED}/{base.name}",
            facets.QUERIES: self._write(_SHARED, facets.QUERIES, queries),
            **described,
        }
        levels = self._write_ladder(sample, shares, len(queries))
        measured = self._scan(queries, sorted({*recipe.sizes, count}), levels)
        for path in [path for path in self._folder.rglob("*") if path.is_file()]:
            write_mref(path, workers=self._workers if path == base else HERE)
        listing = [{"name": self._name, "path": "dataset.yaml", "dataset_type": "dataset.yaml", "layout": self._layout}]
        (self._folder / "catalog.json").write_text(json.dumps(listing, indent=2))
        YAML().dump({"name": self._name, **self._layout}, self._folder / "dataset.yaml")
        return measured

    def _write(self, folder: str, facet: str, rows: Array) -> str:
        path = self._folder / folder / f"{facet}.{extension_of(rows.dtype)}"
        path.parent.mkdir(exist_ok=True)
        with path.open("wb") as file:
            write_rows(file, rows)
        return f"{folder}/{path.name}"

    def _write_metadata(
        self, metadata: Metadata, sampled: Iterable[int]
    ) -> tuple[dict[str, str], dict[str, list[Any]]]:
        """The facets, and the `sampled` rows of the fields that predicates may use."""
        if not metadata.kinds:
            return {}, {}
        self._progress.start("Writing the metadata")
        paths = {facet: f"{_SHARED}/{facet}.slab" for facet in (facets.METADATA, facets.LAYOUT)}
        usable = (name for name in self._recipe.fields or metadata.kinds if can_filter(metadata.kinds[name].settled))
        sample: dict[str, list[Any]] = {name: [] for name in usable}
        specimen = dict.fromkeys(metadata.kinds)

        def encoded() -> Iterator[bytes]:
            coming, unseen = map(int, sampled), list(specimen)
            wanted = next(coming, None)
            for row, record in enumerate(metadata.records()):
                if unseen:
                    specimen.update((name, record[name]) for name in unseen)
                    unseen = [name for name in unseen if specimen[name] is None]
                if row == wanted:
                    wanted = next(coming, None)
                    for name, cells in sample.items():
                        cells.append(record[name])
                yield encode_record(record)

        write_slab(self._folder / paths[facets.METADATA], encoded())
        write_slab(self._folder / paths[facets.LAYOUT], [encode_record(specimen)])
        return paths, sample

    def _write_ladder(self, sample: dict[str, list[Any]], levels: tuple[float, ...], queries: int) -> dict[float, str]:
        paths = {}
        if levels:
            ladder = Ladder(sample, self._recipe.seed)
            if self._recipe.sizes and ladder.in_row_order:
                self._progress.warn(
                    f"The rows are in order of {', '.join(ladder.in_row_order)}, and a sized profile is the first "
                    "rows, so a predicate on that may match none of them. Pick other fields with `field=`."
                )
            for level in dict.fromkeys(levels):
                paths[level] = f"{_SHARED}/predicates-{level!r}.slab"
                write_slab(self._folder / paths[level], (pnode.encode(*ladder.draw(level)) for _ in range(queries)))
        return paths

    def _scan(self, queries: Array, sizes: list[int], levels: dict[float, str]) -> dict[str, dict[str, Any]]:
        """One pass over the files as written. Each size's truth is the oracle's state on reaching it."""
        draft = {DEFAULT: self._profiles[DEFAULT]} | {repr(s): {facets.PREDICATES: path} for s, path in levels.items()}
        manifest = parse_manifest({"profiles": draft}, str(self._folder / "dataset.yaml"), self._name)
        views = {name: Profile(manifest, name, Storage()) for name in draft}
        filters = [Masks([one.filter() for one in views[repr(level)].predicates()]) for level in levels]
        searches = [Search(queries, self._recipe.k, self._recipe.metric, filters=one) for one in (None, *filters)]
        measured, listed = {}, self._recipe.results and bool(levels)
        if listed and (expected := int(4 * len(queries) * sum(sizes) * sum(levels))) >= LARGE:
            self._progress.warn(
                f"{facets.RESULTS} will take about {format_size(expected)}. `no_results=True` omits it."
            )
        self._progress.start("Computing the truth", sizes[-1])
        steps = scan_profile(views[DEFAULT], searches, self._workers, self._progress, stops=sizes)
        for size, answers in (step for step in steps if step[0] in sizes):
            (plain, *filtered), rung = answers(), format_count(size)
            layer = DEFAULT if size == sizes[-1] else rung
            self._profiles.setdefault(layer, {"inherits": DEFAULT, "base_count": size, "attributes": {"size": rung}})
            self._publish(layer, facets.PLAIN, plain.nearest)
            measured[layer] = dict.fromkeys(("selectivity", "measured_selectivity"))
            for (level, path), answer in zip(levels.items(), filtered, strict=True):
                name, tags = _filtered_name(size, level), {"size": rung, "selectivity": level}
                self._profiles[name] = {"inherits": layer, "attributes": tags, facets.PREDICATES: path}
                self._publish(name, facets.PREFILTERED, answer.nearest)
                measured[name] = {"selectivity": level, "measured_selectivity": answer.matches / (size * len(queries))}
        if listed:
            self._write_results(views[DEFAULT], dict(zip(levels, filters, strict=True)), sizes)
        return measured

    def _write_results(self, whole: Profile, filters: dict[float, Masks], sizes: list[int]) -> None:
        self._progress.start("Listing the rows that each predicate matches", sizes[-1])
        (scratch := self._folder / _SCRATCH).mkdir()
        matches = {level: Matches(scratch / repr(level), masks.of_query) for level, masks in filters.items()}
        for stop, found in match_profile(whole, list(filters.values()), self._workers, self._progress, sizes):
            for (level, so_far), lists in zip(matches.items(), found, strict=True):
                so_far.add(lists)
                if stop in sizes:
                    name = _filtered_name(stop, level)
                    self._profiles[name][facets.RESULTS] = path = f"profiles/{name}/{facets.RESULTS}.ivvecs"
                    so_far.write(self._folder / path)
        shutil.rmtree(scratch)

    def _publish(self, profile: str, facet: str, nearest: Ranked) -> None:
        """The format publishes L2 squared, and similarities rather than cosine and ip distances."""
        ours = nearest.distances
        published = {Metric.L2: ours**2, Metric.COSINE: 1 - ours, Metric.IP: -ours}.get(self._recipe.metric, ours)
        distances = np.where(nearest.ids == NO_ROW, np.inf, published).astype(np.float32)
        for name, rows in ((facet, nearest.ids.astype(np.int32)), (facets.DISTANCES[facet], distances)):
            self._profiles[profile][name] = self._write(f"profiles/{profile}", name, rows)
