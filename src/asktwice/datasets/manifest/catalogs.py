"""Find a dataset's manifest: at a path or a URL, or by name in a catalog."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asktwice.datasets.manifest.documents import mapping, parse_document
from asktwice.datasets.manifest.legacy import parse_entries
from asktwice.datasets.manifest.parse import Manifest, parse_manifest
from asktwice.datasets.remote.locations import file_name, is_document, is_remote, normalise, resolve, within
from asktwice.datasets.remote.storage import Storage
from asktwice.model.errors import InputError

LEGACY = "knn_entries.yaml"
MANIFESTS = ("dataset.yaml", LEGACY)
CATALOGS = ("catalog.json", "catalog.yaml", LEGACY, "datasets.yaml")
_LISTING = "catalogs.yaml"


@dataclass(frozen=True)
class Listed:
    """A dataset as far as it is known without fetching anything more."""

    name: str
    location: str
    layout: dict[str, Any]
    whole: bool  # the layout is the manifest, and not a summary of one

    def summary(self) -> Manifest:
        return parse_manifest(self.layout, self.location, self.name, listing=not self.whole)

    def manifest(self, storage: Storage) -> Manifest:
        if self.whole:
            return self.summary()
        found = [entry for entry in read_location(self.location, MANIFESTS, storage) if entry.whole]
        return _pick(found, self.name, self.location).summary()


def _disabled(folder: str, storage: Storage) -> set[str]:
    settings = within(folder, "settings.yaml")
    off = mapping(parse_document(storage.document(settings) or b"", settings), settings).get("disabled_catalogs")
    names = [] if off is None else off if isinstance(off, list) else str(off).split(",")
    return {str(name).strip() for name in names}


def _lists_catalogs(place: str) -> bool:
    return not is_remote(place) and os.path.isfile(within(place, _LISTING))  # noqa: PTH113 (never raises)


def _listed_catalogs(
    folder: str, storage: Storage, skip: Callable[[str], None], disabled: set[str], seen: set[Path]
) -> Iterator[Listed]:
    """The datasets of the catalogs that a folder's `catalogs.yaml` names, which may be more such folders."""
    if (real := Path(folder).resolve()) in seen:
        return
    seen.add(real)
    listing = within(folder, _LISTING)
    named = parse_document(storage.document(listing) or b"", listing)
    for name, place in enumerate(named) if isinstance(named, list) else mapping(named, listing).items():
        if isinstance(place, str) and str(name) not in disabled:
            try:
                if _lists_catalogs(place := resolve(listing, place)) and Path(place).resolve() != real:
                    yield from _listed_catalogs(place, storage, skip, disabled, seen)
                else:
                    yield from read_location(place, (*CATALOGS, *MANIFESTS), storage)
            except InputError as error:
                skip(str(error))


def read_location(location: str, names: Sequence[str], storage: Storage) -> list[Listed]:
    """The datasets of a document, or of the first of `names` in a folder."""
    location = normalise(location)
    named = is_document(location) or (not is_remote(location) and Path(location).is_file())
    for where in [location] if named else [within(location, name) for name in dict.fromkeys(names)]:
        if (data := storage.document(where)) is not None:
            return _entries(parse_document(data, where), where, storage)
    is_absent = named or not (is_remote(location) or Path(location).exists())
    cause = "does not exist" if is_absent else f"has none of {', '.join(dict.fromkeys(names))}"
    raise InputError(f"{location} {cause}, or may not be read. Check the address.")


def _entries(document: Any, where: str, storage: Storage) -> list[Listed]:
    if isinstance(document, list):
        return [_listed(mapping(entry, f"An entry of {where}"), where) for entry in document]
    document = mapping(document, where)
    if "profiles" in document or "format_version" in document:
        folder = file_name(where.rpartition("/")[0] if is_remote(where) else str(Path(where).absolute().parent))
        return [Listed(str(document.get("name") or folder), where, document, whole=True)]
    datasets = parse_entries(document, where, storage)
    if not any(facets for layout in datasets.values() for facets in layout["profiles"].values()):
        raise InputError(f"{where} has no `profiles`, and lists no datasets. Give a manifest or a catalog.")
    return [Listed(name, where, layout, whole=True) for name, layout in datasets.items()]


def _listed(entry: dict[str, Any], where: str) -> Listed:
    if not entry.get("name") or not isinstance(entry.get("path"), str):
        raise InputError(f"An entry of {where} lacks its name or its path. Generate the catalog again.")
    location, layout = resolve(where, entry["path"]), mapping(entry.get("layout"), f"A layout in {where}")
    if entry.get("dataset_type") == LEGACY:
        return Listed(str(entry["name"]), location if is_document(location) else within(location, LEGACY), layout, True)
    return Listed(str(entry["name"]), location, layout, whole=False)


def walk_catalogs(catalogs: Sequence[str], storage: Storage, skip: Callable[[str], None]) -> Iterator[Listed]:
    """The given catalogs, or else the configured ones, of which one that fails does not hide the rest."""
    if not catalogs:
        home = normalise(os.environ.get("VECTORDATA_HOME") or "~/.config/vectordata")
        yield from _listed_catalogs(home, storage, skip, _disabled(home, storage), set())
    for place in map(normalise, catalogs):
        if _lists_catalogs(place):
            yield from _listed_catalogs(place, storage, skip, set(), set())
        else:
            yield from read_location(place, (*CATALOGS, *MANIFESTS), storage)


def is_place(head: str) -> bool:
    """A bare name is a catalog's, unless a manifest lies there."""
    if "/" in head or head in (".", "..") or is_document(head):
        return True
    return any(os.path.isfile(within(head, name)) for name in (*MANIFESTS, *CATALOGS))  # noqa: PTH113 (never raises)


def find_dataset(head: str, catalogs: Sequence[str], storage: Storage) -> Listed:
    if is_place(head):
        return _pick(read_location(head, (*MANIFESTS, *CATALOGS), storage), file_name(head), head)
    seen, skipped = [], list[str]()
    for entry in walk_catalogs(catalogs, storage, skipped.append):
        if entry.name.lower() == head.lower():
            return entry
        seen.append(entry.name)
    remedy = f"Use one of: {', '.join(seen)}." if seen else "Give its folder or URL, or name a catalog with `catalog=`."
    raise InputError(" ".join([f"No catalog has a dataset named {head!r}. {remedy}", *skipped]))


def _pick(found: list[Listed], name: str, location: str) -> Listed:
    chosen = found if len(found) == 1 else [entry for entry in found if entry.name.lower() == name.lower()]
    if not chosen:
        names = ", ".join(entry.name for entry in found) or "none"
        raise InputError(f"{location} is a catalog of datasets ({names}). Name one, with `catalog={location!r}`.")
    return chosen[0]
