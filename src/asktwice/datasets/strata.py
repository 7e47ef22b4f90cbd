"""The sized profiles that a manifest generates from `sized:` or `strata:`, rather than lists."""

from collections.abc import Iterator
from itertools import count, islice, takewhile
from pathlib import PurePosixPath
from typing import Any

from asktwice.datasets.counts import format_count, parse_count, read_count
from asktwice.datasets.declarations import PER_SIZE, PREDICATES, canonical, parse_declaration
from asktwice.datasets.documents import mapping
from asktwice.model.errors import InputError

_MOST_SIZES = 10_000
_FIRST_DECADE = "100k"
_PREDICATE_TAGS = ("predicates", "family", "forms", "selectivity_ladder", "form", "form_shape")


def generate_profiles(document: dict[str, Any]) -> dict[str, Any]:
    """Profiles as they would have been written out."""
    profiles = mapping(document.get("profiles"), "profiles")
    sized, strata = profiles.get("sized"), document.get("strata")
    specs = (sized.get("ranges") if isinstance(sized, dict) else sized) or strata or []
    specs = list(specs.values()) if isinstance(specs, dict) else specs if isinstance(specs, list) else [specs]
    templates = mapping(sized.get("facets"), "sized.facets") if isinstance(sized, dict) else {}
    variables = mapping(document.get("variables"), "variables")
    default = mapping(profiles.get("default"), "The profile default")
    limit = read_count(variables.get("base_count")) or read_count(default.get("base_count"))
    generated = {}
    for spec in specs:
        text = str(spec.get("spec") if isinstance(spec, dict) else spec)
        deferred = "${" in text or not sized
        for name, value in variables.items():
            text = text.replace(f"${{{name}}}", str(value))
        if "${" not in text:
            for size in _sizes(text.strip(), limit, deferred):
                generated[format_count(size)] = _profile(default, size, templates)
    return generated


def _profile(default: dict[str, Any], size: int, templates: dict[str, Any]) -> dict[str, Any]:
    name = format_count(size)
    facets = {canonical(key): value for key, value in default.items()}
    tags = mapping(default.get("attributes"), "attributes") if PREDICATES in facets else {}
    profile: dict[str, Any] = {"inherits": "default", "base_count": size}
    profile["attributes"] = {"size": name} | {tag: tags[tag] for tag in _PREDICATE_TAGS if tag in tags}
    for facet in PER_SIZE:
        if facets.get(facet):
            source = parse_declaration(facets[facet]).sources[0]
            moved = source.path.replace("profiles/default/", f"profiles/{name}/")
            path = moved if moved != source.path else f"profiles/{name}/{PurePosixPath(moved).name}"
            profile[facet] = {"source": path, "namespace": source.namespace}
    for facet, template in templates.items():
        profile[canonical(facet)] = str(template).replace("${profile}", name).replace("${range}", f"[0..{size}]")
    return profile


def _sizes(spec: str, limit: int | None, deferred: bool) -> list[int]:
    kind, _, body = ("decade", "", "") if spec == "decade" else spec.rpartition(":")
    bounds, _, by = body.partition("/")
    low, dots, high = bounds.partition("..")
    start = parse_count(low or _FIRST_DECADE, "The size")
    if not kind and not by:
        return [] if deferred and limit and start >= limit else [start]
    ends = [parse_count(high, "The size")] if dots else []
    ends += [limit - 1] if limit and (deferred or not dots) else []
    if not ends or start > (end := min(ends)):
        return []
    kind = kind or ("parts" if by.strip().isdecimal() else "step")
    try:
        sizes = list(islice(takewhile(lambda size: size <= end, _series(kind, start, end, by)), _MOST_SIZES))
    except (ValueError, ArithmeticError):
        sizes = [0] * _MOST_SIZES
    if len(sizes) == _MOST_SIZES:
        raise InputError(f"The sizes {spec!r} are malformed or endless. Write them like mul:1m..16m/2.")
    return [size for size in sizes if size]


def _series(kind: str, start: int, end: int, by: str) -> Iterator[int]:
    if kind in ("step", "linear"):
        yield from count(start, parse_count(by))
    elif kind == "parts":
        yield from (start + (end - start) * part // int(by) for part in range(1, int(by) + 1))
    elif kind == "mul" and float(by) > 1:
        size = float(start)
        for _ in range(100):
            yield int(size)
            size = max(size * float(by), int(size) + 1)
    elif kind == "fib":
        following = 2 * start
        while True:
            yield start
            start, following = following, start + following
    elif kind == "decade":
        while True:
            yield start
            start += 10 ** (len(str(start)) - 1)
    else:
        raise ValueError(kind)
