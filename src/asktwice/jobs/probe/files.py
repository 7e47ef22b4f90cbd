"""The two files that a user hands to the probe: cases to ask, and divergences to accept."""

import json
import math
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from asktwice.files.decoding import decode
from asktwice.model.errors import InputError
from asktwice.model.json_keys import once_each
from asktwice.stores.probing import Case, Data, Language, Point, without

_SCHEMA = 1
_LAYOUT = 'Write {"points": [{"id": 1, "payload": {"a": 1}}], "filters": ["a != 1"]}, or a list of such.'
_ID = re.compile(r"[0-9a-f]{10}")
_OWN_KEYS = {"id", "vector", "payload"}
_RESPONSE_KEYS = {"score", "version", "shard_key", "order_value"}  # of a point pasted from Qdrant
_INDEX_TYPES = ("keyword", "integer", "float", "bool", "text", "datetime", "geo", "uuid")


def read_cases(path: Path, language: Language, like: Data | None) -> list[Case]:
    with _reading(path):
        document = _json(_text(path))
        groups = document.get("cases", [document]) if isinstance(document, dict) else document
        if not isinstance(groups, list) or not groups:
            raise InputError(f"It holds no case. {_LAYOUT}")
        return [case for number, group in enumerate(groups, 1) for case in _cases(group, number, language, like)]


def read_known(path: Path) -> frozenset[str]:
    """A probe's JSON report, or lines that each start with an id."""
    with _reading(path):
        text = _text(path)
        if text.lstrip().startswith(("{", "[")):
            document = _json(text)
            listed = document.get("divergences") if isinstance(document, dict) else document
            if not isinstance(listed, list):
                raise InputError("It has no list of divergences. Give a probe's JSON report, or one id a line.")
            ids = [item.get("id") if isinstance(item, dict) else item for item in listed]
        else:
            ids = [words[0] for line in text.splitlines() if (words := line.partition("#")[0].split())]
        for id in ids:
            if not isinstance(id, str) or not _ID.fullmatch(id):
                raise InputError(f"{id!r} is not a divergence's id. Give a probe's JSON report, or one id a line.")
        return frozenset(map(str, ids))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path}: {error}. Save it as valid JSON, in UTF-8.") from None


def _text(path: Path) -> str:
    return decode(path.expanduser().read_bytes(), "it")


def _json(text: str) -> Any:
    document = json.loads(text, parse_float=_finite, parse_constant=_finite, object_pairs_hook=once_each)
    json.dumps(document, ensure_ascii=False).encode()  # no engine, and no terminal, takes half a surrogate pair
    if isinstance(document, dict) and document.get("schema", _SCHEMA) != _SCHEMA:
        raise InputError(f"Its schema is {document['schema']!r}, and this asktwice reads {_SCHEMA}. Upgrade asktwice.")
    return document


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def _cases(group: Any, number: int, language: Language, like: Data | None) -> Iterator[Case]:
    group = group if isinstance(group, dict) else {}
    if {"filter", "filters"} <= group.keys():
        raise InputError(f'Case {number} has both "filter" and "filters". Put them all in "filters".')
    questions = group.get("filters", [group["filter"]] if "filter" in group else None)
    if not all(isinstance(part, list) and part for part in (group.get("points"), questions)):
        raise InputError(f"Case {number} needs some points and some filters. {_LAYOUT}")
    points = tuple(_point(item, place, language.name == "qdrant") for place, item in enumerate(group["points"], 1))
    if len({point.id for point in points}) < len(points):
        raise InputError(f"Case {number} gives two points one id. Give each its own.")
    if "indexes" not in group and (near := get_close_matches("indexes", group, 1)):
        raise InputError(f'Case {number} has "{near[0]}", which would be ignored. Write "indexes".')
    indexes = group.get("indexes", {})
    if not isinstance(indexes, dict) or not all(
        (index.get("type") if isinstance(index, dict) else index) in _INDEX_TYPES for index in indexes.values()
    ):
        raise InputError(f"The indexes of case {number} must map each key to one of: {', '.join(_INDEX_TYPES)}.")
    if like:
        variants = [Data(points, {**like.indexes, **indexes}, like.strict_mode)]
    else:
        variants = [Data(points), Data(points, indexes)] if indexes else [Data(points)]
    for place, document in enumerate(questions, 1):
        try:
            question = language.read(document)
        except InputError as error:
            raise InputError(f"Case {number}, filter {place}: {error}") from None
        yield from (Case(data, question, str(group.get("name", f"case {number}"))) for data in variants)


def _point(item: Any, place: int, uuids: bool) -> Point:
    """Without a `payload`, every key but `id` and `vector` is the payload."""
    if not isinstance(item, dict) or not isinstance(item.get("payload") or {}, dict):
        raise InputError(f"Point {place} is not an object with a payload. {_LAYOUT}")
    others = without(item, *_OWN_KEYS)
    if "payload" not in item:
        item = {**item, "payload": others}
    elif stray := sorted(others.keys() - _RESPONSE_KEYS):
        raise InputError(f'Point {place} has "{stray[0]}" beside its payload. Move it inside, or take it out.')
    id, vectors = item.get("id", place), item.get("vector") or {}
    if uuids and isinstance(id, str) and re.fullmatch(r"[0-9a-fA-F]{32}", id.replace("-", "")):
        id = str(uuid.UUID(id))
    elif type(id) is not int or not 0 <= id < 2**63:
        raise InputError(f"Point {place} has the id {id!r}. Give a whole number from 0, or leave the ids out.")
    if not isinstance(vectors, list | dict):
        raise InputError(f"The vector of point {place} is neither a list nor named vectors. Give one, or none.")
    return Point(id, item.get("payload") or {}, {"": vectors} if isinstance(vectors, list) else vectors)
