"""A recall that was approved, with all that is needed to ask again."""

import io
import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from decimal import Decimal
from functools import cached_property
from typing import Any
from uuid import UUID

import numpy as np

from asktwice import filters
from asktwice.measure.request import Request, Source
from asktwice.model.cells import as_text
from asktwice.model.errors import ArgumentError, Refusal
from asktwice.model.metric import Metric
from asktwice.model.secrets import names_a_secret, redact
from asktwice.model.sent import Sent
from asktwice.model.vectors import Floats, is_sparse
from asktwice.scoring.hits import Hits
from asktwice.stores.fingerprints import fingerprint
from asktwice.stores.protocol import IN_MEMORY, Embedder, Index, Question, Scope, UserSearch, Value

# What a recipe stores, and the field that each key stands for today. A field may be renamed; a key may not.
_INDEX_KEYS = {key: key for key in "index table access_method operator column position metric predicate valid".split()}  # noqa: SIM905
_SCOPE_KEYS = {
    key: key
    for key in "operator metric base where per statement truth_statement key server_truth settings settings_of".split()  # noqa: SIM905
}
_SEARCH_KEYS = {key: key for key in ("name", "folder", "request", "ids", "headers", "timeout", "rate")}
_SENT_KEYS = {
    key: key for key in ("text", "parameters", "login", "earlier_runs", "session", "earlier_searches", "place")
}
_TAKES_A_KEY = re.compile(r"crypt\w*\s*\(", re.IGNORECASE)
_EMBED_KEYS = {key: key for key in ("name", "folder", "headers", "model", "text_column")}
# What JSON cannot hold of a search's arguments, by the tag under which its text is stored.
_TAGGED: dict[str, tuple[type, Callable[[str], object]]] = {
    "$datetime": (datetime, datetime.fromisoformat),
    "$date": (date, date.fromisoformat),
    "$decimal": (Decimal, Decimal),
    "$uuid": (UUID, UUID),
}


@dataclass(frozen=True)
class Remembered:
    """A query whose excluded rows are known by key and by fingerprint, since their ids will not last."""

    query: Question
    excluded: Sequence[tuple[tuple[str, ...] | None, str]]
    question: str | None = None  # the fingerprint of the text that it was embedded from


@dataclass(frozen=True, kw_only=True)
class Baseline:
    id: int = 0
    index: str
    source: Source
    question: str  # tells the baselines of one index and source apart; see `question_of`
    recipe: Mapping[str, Any]  # see `recipe_of`
    conditions: Mapping[str, Any]  # the definition, settings and role at approval
    seed: int
    recalls: Floats  # of each query
    packed_queries: bytes
    accepted_lower: bool = False
    approved_at: str = ""

    @cached_property
    def remembered(self) -> list[Remembered]:
        return _unpack(self.packed_queries, self.recipe["k"])

    @property
    def index_as_approved(self) -> Index:
        return Index(**{name: self.recipe["index"][stored] for stored, name in _INDEX_KEYS.items()})

    @property
    def scope(self) -> Scope:
        scope = Scope(**{name: self.recipe["scope"][stored] for stored, name in _SCOPE_KEYS.items()})
        if search := self.recipe.get("search"):
            scope = replace(scope, search=UserSearch(**{name: search[stored] for stored, name in _SEARCH_KEYS.items()}))
        return replace(scope, metric=scope.metric and Metric(scope.metric), key=tuple(scope.key))

    @property
    def names(self) -> tuple[str, ...]:
        """Traffic is filed under its column, since another index may come to answer it."""
        return self.index, self.conditions.get("index", self.index)

    @property
    def files(self) -> list[str]:
        """That a check reads again."""
        logs = self.recipe.get("traffic", {}).get("files", ())
        return [path for path in (self.recipe["queries_file"], self.recipe["scope"]["base"], *logs) if path]

    @property
    def has_the_tables_truth(self) -> bool:
        """A statement that was judged against the table's nearest rows, whatever it said itself."""
        scope = self.recipe["scope"]
        return scope["statement"] is not None and scope["truth_statement"] is None and "own_truth" not in self.recipe

    @property
    def embedder(self) -> Embedder | None:
        kept = self.recipe.get("embed")
        return Embedder(**{name: kept[stored] for stored, name in _EMBED_KEYS.items()}) if kept else None

    @property
    def format(self) -> int:
        """Of the oldest state file that can hold it."""
        is_more = self.recipe.keys() & {"search", "traffic", "embed"} or self.recipe["scope"]["base"]
        return 2 if is_more or own_parts([entry.query for entry in self.remembered], self.recipe["k"]) else 1


def own_parts(queries: Sequence[Question], k: int) -> set[str]:
    """What any of them has of its own, of a filter and a k."""
    has = {"filter": any(query.filter for query in queries), "k": any(query.k != k for query in queries)}
    return {part for part, found in has.items() if found}


def question_of(index: Index, request: Request) -> str:
    """Settings are no part of it: approving under other settings replaces a baseline, and is compared with it."""
    scope = request.scope
    asked = {"where": scope.where, "per": scope.per, "statement": scope.statement, "operator": scope.operator}
    asked = {name: " ".join(text.split()) for name, text in asked.items() if text is not None}
    asked |= {"rows": index.index} if scope.search else {}
    asked |= {"rows": index.predicate} if scope.shape and index.predicate else {}
    return json.dumps({"k": request.k, "position": index.position, **asked}, sort_keys=True)


def recipe_of(index: Index, request: Request) -> dict[str, Any]:
    scope = request.scope
    scope = scope if isinstance(scope.base, str | None) else replace(scope, base=IN_MEMORY)
    code = (
        {"search": {stored: getattr(scope.search, name) for stored, name in _SEARCH_KEYS.items()}}
        if scope.search
        else {}
    )
    if request.embedder:
        code["embed"] = {stored: getattr(request.embedder, name) for stored, name in _EMBED_KEYS.items()}
    logs = request.traffic and {"files": request.traffic_files, "newest": request.traffic.logged.newest}
    return code | {
        **({"traffic": logs} if logs else {}),
        **({} if scope.statement is None else {"own_truth": True}),
        "index": {stored: getattr(index, name) for stored, name in _INDEX_KEYS.items()},
        "k": request.k,
        "at_least": request.at_least,
        "max_scan": request.max_scan,
        "queries_file": request.queries_file,
        "query_column": request.query_column,
        "queries_sql": request.queries_sql,
        "scope": {stored: getattr(scope, name) for stored, name in _SCOPE_KEYS.items()},
    }


def require_no_secret(request: Request) -> None:
    scope = request.scope
    for name, value in scope.settings.items():
        if names_a_secret(name) or redact(value) != value:
            remedy = (
                "Have the search read it from the environment"
                if scope.search
                else "Set it with ALTER ROLE or PGOPTIONS"
            )
            raise ArgumentError("set", f"{name} would be stored with the baseline. {remedy}.")


def pack_queries(asked: Sequence[Question], hits: Hits, all_as_text: bool, typed: Collection[str]) -> bytes:
    """The queries that have a neighbour, with the parameters that asking takes, as an .npz with no pickle."""
    queries = [query for query, available in zip(asked, hits.available, strict=True) if available]
    values = [query.value for query in queries]
    described = [
        {
            "name": query.name,
            "text": query.value if isinstance(query.value, str) else None,
            "group": query.group,
            "k": query.k,
            "filter": query.filter and filters.to_json(query.filter),
            "parameters": {
                name: _plain(cell) if all_as_text else cell
                for name, cell in query.parameters.items()
                if all_as_text or name in typed or (query.filter and name.lower() == "filter")
            },
            "excluded": [(row.key, fingerprint(row.value)) for row in query.excluded],
            **({"question": fingerprint(query.text)} if query.text else {}),
            **({"sent": _stored(query.sent)} if query.sent else {}),
        }
        for query in queries
    ]
    arrays: dict[str, Any] = {"queries": np.frombuffer(json.dumps(described, default=_tag).encode(), np.uint8)}
    if is_sparse(values[0]) and not queries[0].sent:
        from scipy.sparse import vstack

        rows = vstack(values, format="csr")
        arrays |= {"data": rows.data, "indices": rows.indices, "indptr": rows.indptr, "shape": rows.shape}
    elif not (isinstance(values[0], str) or queries[0].sent):
        arrays["vectors"] = np.stack(values)
    packed = io.BytesIO()
    np.savez_compressed(packed, **arrays)
    return packed.getvalue()


def _stored(sent: Sent) -> dict[str, object]:
    if _TAKES_A_KEY.search(sent.text):
        raise Refusal("holds-a-key", "The search decrypts, so a baseline would store its key.", "Use `recall` on it.")
    settings = [(name, value) for name, value in sent.settings if not names_a_secret(name) and redact(value) == value]
    return {stored: getattr(sent, name) for stored, name in _SENT_KEYS.items()} | {"settings": settings}


def _sent(stored: Mapping[str, Any]) -> Sent:
    sent = Sent(**{name: stored[key] for key, name in _SENT_KEYS.items()})
    return replace(sent, parameters=tuple(sent.parameters), settings=tuple((name, v) for name, v in stored["settings"]))


def _plain(cell: object) -> object:
    if isinstance(cell, list | tuple):
        return [_plain(item) for item in cell]
    return json.dumps(cell, default=str) if isinstance(cell, dict) else as_text(cell)


def _tag(cell: object) -> dict[str, str]:
    for tag, (kind, _) in _TAGGED.items():
        if isinstance(cell, kind):
            return {tag: str(cell)}
    raise ArgumentError("queries", f"a baseline cannot keep a {type(cell).__name__}. Give that column as text.")


def _untag(stored: dict[str, Any]) -> object:
    return next((_TAGGED[tag][1](text) for tag, text in stored.items() if tag in _TAGGED and len(stored) == 1), stored)


def _unpack(packed: bytes, k: int) -> list[Remembered]:
    with np.load(io.BytesIO(packed), allow_pickle=False) as arrays:
        described = json.loads(arrays["queries"].tobytes(), object_hook=_untag)
        values: Sequence[Value] = [entry["text"] for entry in described]
        if "vectors" in arrays:
            values = list(arrays["vectors"])
        elif "data" in arrays:
            from scipy.sparse import csr_array

            rows = csr_array((arrays["data"], arrays["indices"], arrays["indptr"]), shape=tuple(arrays["shape"]))
            values = [rows[[at]] for at in range(len(described))]
    return [
        Remembered(
            Question(
                entry["name"],
                value,
                entry.get("k", k),
                entry["group"],
                filters.from_json(entry["filter"]) if entry.get("filter") else None,
                parameters=entry["parameters"],
                sent=_sent(entry["sent"]) if "sent" in entry else None,
            ),
            [(tuple(key) if key else None, mark) for key, mark in entry["excluded"]],
            entry.get("question"),
        )
        for entry, value in zip(described, values, strict=True)
    ]
