"""Datasets, for a person to read."""

from collections.abc import Mapping, Sequence
from typing import Any

from asktwice.datasets.ceiling import Survey
from asktwice.datasets.describe import Description, Listing
from asktwice.report.terminal import say, table
from asktwice.report.words import figure


def _pairs(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value}" for key, value in values.items()) or "-"


def print_listings(listings: Sequence[Listing]) -> None:
    rows = ((f"{one.dataset}:{one.profile}", str(one.base_count or "-"), _pairs(one.tags)) for one in listings)
    table(("spec", "base_count", "tags"), rows)


def print_description(found: Description) -> None:
    say(f"{found.dataset}:{found.profile}, format version {found.format_version}")
    say(f"attributes: {_pairs(found.attributes)}\ntags: {_pairs(found.tags)}\nforms: {', '.join(found.forms)}\n")
    rows = []
    for facet in found.facets:
        first, *others = facet["files"]
        window = "[{}..{})".format(*facet["window"]) if facet["window"] else "all"
        rows.append((facet["name"], window, f"{first} and {len(others)} more" if others else first))
    table(("facet", "window", "files"), rows)
    if found.layout:
        say("")
        table(("field", "type"), ((field.name, field.type) for field in found.layout))
    if found.shapes:
        say("")
        table(("queries", "predicate shape"), ((f"{shape['count']:,}", shape["shape"]) for shape in found.shapes))


def print_surveys(surveys: Sequence[Survey], **extra: Sequence[str]) -> None:
    rows = (
        (one.profile, one.facet, *(f"{n:,}" for n in (one.k, one.queries, one.full, one.empty)), figure(one.ceiling))
        for one in surveys
    )
    table(
        ("profile", "truth", "k", "queries", "full", "empty", "ceiling", *extra),
        ((*row, *more) for row, *more in zip(rows, *extra.values(), strict=True)),
    )
