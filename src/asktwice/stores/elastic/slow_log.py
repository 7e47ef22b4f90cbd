"""A sample of the searches in a cluster's slow logs, and their shapes."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import count
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from asktwice.model.errors import ArgumentError, Refusal
from asktwice.model.progress import Progress
from asktwice.model.sent import Logged, Sent
from asktwice.model.verdict import Finding
from asktwice.stores.elastic.bodies import MOST_K, Body, NotUnderstood, split_request
from asktwice.stores.elastic.client import OUR_MARK, Api
from asktwice.stores.elastic.fields import fields_of
from asktwice.stores.elastic.filters import combine
from asktwice.stores.log_files import expand, opened, skipping
from asktwice.stores.passing import patiently
from asktwice.stores.protocol import Shape

_THRESHOLD = "index.search.slowlog.threshold."
_SLOW = 50  # milliseconds: with nothing faster in a log, a threshold chose its searches
_PLAIN = re.compile(
    r"\[(?P<timestamp>[\d:,T-]+)\]\[\w+ *\]\[(?P<component>[\w.]+) *\].*?(?P<message>\[[^][ ]+\]\[\d+\]) took\[.*?"
    r"took_millis\[(?P<took_millis>\d+)\].*?stats(?P<stats>\[.*?\]),.*?total_shards\[(?P<total_shards>\d+)\], "
    r"source\[(?P<source>.*)\], id\["
)
# The server writes these out when it logs a query. None is a value that the application chose for one search.
_NO_VALUES = {"boost", "field", "path", "score_mode", "minimum_should_match", "operator", "prefix_length", "slop"}
_NO_VALUES |= {"max_expansions", "zero_terms_query", "format", "time_zone", "relation", "timeout"}
_DEFAULTS = (("boost", 1.0), ("adjust_pure_negative", True), ("ignore_unmapped", False), ("min_score", 0))
_REWRITTEN = Finding(
    "top-level-knn",
    "use Elasticsearch's top-level knn or a retriever, whose filter, k and num_candidates it does not log",
    "Give that body with `statement=`; or send knn as a query, which is logged whole.",
)
_ROUTED = Finding(
    "routed",
    "were routed past shards that hold rows which they match. A log does not give the routing, so they are left out.",
    "Make an alias with that routing, and give it with `index=` and the body with `statement=`.",
)


class _Entry(NamedTuple):
    name: str  # of the index
    shard: int
    witness: str  # one shard's one phase, in one format: each logs a search at most once
    shards: int
    source: str
    millis: int
    at: str
    place: str


def read_slow_logs(api: Api, paths: Sequence[str], size: int, seed: int, after: str, progress: Progress) -> Logged:
    indexes, random, fastest = api.describe("*"), Random(seed), dict[str, int]()
    shards = {name: int(index["settings"]["index.number_of_shards"]) for name, index in indexes.items()}
    seen: dict[int, Counter[str]] = defaultdict(Counter)
    searched: dict[int, set[str]] = defaultdict(set)
    sample, searches, newest = list[tuple[int, _Entry]](), 0, ""
    skipped: list[Path] = []
    for entry in _entries(paths, skipped, progress):
        if entry.at <= after:
            continue
        # Each shard logs its own part. A search of several indexes shows by having more shards than any one.
        key = hash((entry.source, entry.shards, entry.name * (entry.shards <= shards.get(entry.name, entry.shards))))
        searched[key].add(entry.name)
        fastest[entry.name] = min(entry.millis, fastest.get(entry.name, entry.millis))
        most = max(seen[key].values(), default=0)
        seen[key][entry.witness] += 1
        if seen[key][entry.witness] > most:
            searches, newest = searches + 1, max(newest, entry.at)
            if (place := len(sample) if searches <= size else random.randrange(searches)) < size:
                sample[place : place + 1] = [(key, entry)]
    if not searches:
        raise Refusal(
            "no-searches",
            "The logs hold no kNN search.",
            "Log them all for a while. The log then holds embeddings, so guard it as you would the data:\n"
            f'PUT /INDEX/_settings {{"{_THRESHOLD}query.info": "0ms"}}',
        )
    random.shuffle(sample)
    routing = _Routing(api, shards)
    sent = [
        _sent(",".join(sorted(searched[key])), entry, api.is_elasticsearch)
        for key, entry in sample
        if not routing.hid_rows(entry)
    ]
    doubts = [
        doubt for name in sorted(fastest.keys() & indexes) for doubt in _doubts(name, indexes[name], fastest[name])
    ]
    if not (routed := round(searches * (1 - len(sent) / len(sample)))):
        return Logged(searches, sent, {}, skipping(skipped), doubts, newest)
    finding = replace(_ROUTED, message=f"{'About ' * (searches > size)}{routed:,} of the searches {_ROUTED.message}")
    return Logged(searches, sent, {finding.code: routed}, [finding, *skipping(skipped)], doubts, newest)


class _Routing:
    """A log shows that a search went to some shards only. That changes nothing if its filter keeps to one anyway."""

    def __init__(self, api: Api, shards: Mapping[str, int]) -> None:
        self._api, self._shards, self._has_rows = api, shards, cache(self._ask)

    def hid_rows(self, entry: _Entry) -> bool:
        if entry.shards >= self._shards.get(entry.name, 0):
            return False
        try:
            filters = Body.read(json.loads(entry.source), self._api.is_elasticsearch).filters
        except (NotUnderstood, ValueError):
            return False  # it is left out for that
        others = ",".join(str(shard) for shard in range(self._shards[entry.name]) if shard != entry.shard)
        return self._has_rows(entry.name, others, json.dumps(filters))

    def _ask(self, index: str, shards: str, filters: str) -> bool:
        body = {"size": 0, "terminate_after": 1, "query": combine("and", json.loads(filters)), "stats": [OUR_MARK]}
        reply = patiently(self._api, "POST", index, "_search", body=body, preference=f"_shards:{shards}")
        return bool(reply["hits"]["total"]["value"])


def _entries(paths: Sequence[str], skipped: list[Path], progress: Progress) -> Iterator[_Entry]:
    """`skipped` gets the files that are named like a search slow log and hold none."""
    files = {path.resolve(): source for source in paths for path in expand(source)}
    progress.start("Reading the log", sum(path.stat().st_size for path in files))
    lines_seen, recognised = set[int](), {path for path in files if not path.stat().st_size}
    for path in files:
        with opened(path, path.stat().st_size, progress) as text:
            for number, line in enumerate(text, 1):
                if "took_millis" not in line or not (said := _parts(line)):
                    continue
                recognised.add(path)
                source, shard = said["source"], re.fullmatch(r"\[(.+)\]\[(\d+)\]", said["message"])
                # A log and its compressed copy have the same lines.
                if not shard or "knn" not in source or OUR_MARK in said["stats"] or hash(line) in lines_seen:
                    continue
                lines_seen.add(hash(line))
                witness = f"{line[0]} {shard[0]} {said.get('component') or said.get('logger')}"
                at = said["timestamp"][:23].replace("T", " ").replace(",", ".")
                shards, millis = int(said["total_shards"]), int(said["took_millis"])
                place = f"{path.name}:{number}"
                yield _Entry(shard[1], int(shard[2]), witness, shards, _comparable(source), millis, at, place)
    skipped += [path for path in files if path not in recognised and "search_slowlog" in path.name]
    for source in set(files.values()) - {files[path] for path in recognised}:
        raise ArgumentError("traffic", f"{source} holds no search slow log. Give *_index_search_slowlog.json or .log.")


def _parts(line: str) -> dict[str, Any] | None:
    if plain := _PLAIN.match(line):
        return plain.groupdict()
    with suppress(ValueError, AttributeError):  # such as the last line of a log that is being written
        said = {name.rpartition(".")[2].lstrip("@"): value for name, value in json.loads(line).items()}
        if said.keys() >= {"source", "message", "stats", "timestamp", "total_shards"}:
            is_escaped_twice = said["source"].startswith("{\\")
            return said | {"source": json.loads(f'"{said["source"]}"')} if is_escaped_twice else said
    return None


def _comparable(source: str) -> str:
    """Each shard is sent its own part of what a top-level knn found."""
    return re.sub(r'(?<="knn_score_doc":\{"values":)\[.*?\]', "[]", source)


def _sent(table: str, entry: _Entry, is_elasticsearch: bool) -> Sent:
    sent = Sent(f"POST /{table}/_search\n{entry.source}", place=entry.place, at=entry.at)
    try:
        body = Body.read(json.loads(entry.source), is_elasticsearch)
    except (NotUnderstood, ValueError):
        return sent
    text = f"POST /{table}/_search\n{json.dumps(body.without_settings().document)}"
    return replace(sent, text=text, settings=tuple(sorted(body.settings.items())))


def _doubts(name: str, index: Any, fastest: int) -> Iterator[Finding]:
    bars = [value for key, value in index["settings"].items() if key.startswith(_THRESHOLD) and value[0] != "-"]
    if not any(re.fullmatch(r"0[a-z]*", bar) for bar in bars) and fastest >= (1 if bars else _SLOW):
        message = f"Only the slow searches of {name} were logged, and they may differ from the rest."
        yield Finding("only-slow-statements", message, f"Set {_THRESHOLD}query.info to 0ms for a while.")


def shapes_of(api: Api, searches: Sequence[Sent]) -> tuple[list[Shape], list[tuple[Finding, int]]]:
    alike: dict[tuple[str, str, str], list[Sent]] = defaultdict(list)
    reasons, tables = Counter[Finding](), {str(split_request(sent.text)[0]) for sent in searches}
    rows = {(t, f.name): f.index(t) for t in tables for index in api.describe(t).values() for f in fields_of(index)}
    for sent in searches:
        table, source = split_request(sent.text)
        try:
            body = Body.read(json.loads(source), api.is_elasticsearch)
        except (NotUnderstood, ValueError):
            message = "rank by more than the distance, or are not understood"
            other = Finding("not-understood", message, "Give the kNN part of one with `statement=`.")
            reasons[_REWRITTEN if '"knn_score_doc"' in source else other] += 1
            continue
        if (table, body.field) not in rows:
            reasons[Finding("fails", "search an index or a field that is not there now")] += 1
        elif not 0 < min(body.sizes) <= MOST_K:
            reasons[Finding("page-size", "ask for no rows")] += 1
        else:
            numbers = count(1)
            blank = _with_values(body.asking(None).document, lambda _: f"${next(numbers)}")  # noqa: B023
            shape = replace(body, document=blank).asking("{{vector}}").document
            alike[str(table), body.field, f"POST /{table}/_search\n{json.dumps(shape, ensure_ascii=False)}"].append(
                sent
            )
    shapes = [Shape(statement, rows[table, field], some) for (table, field, statement), some in alike.items()]
    return sorted(shapes, key=lambda shape: -len(shape.searches)), reasons.most_common()


def values_of(filters: Any) -> list[str]:
    values: list[Any] = []
    _with_values(filters, values.append)
    return [value if isinstance(value, str) else json.dumps(value, ensure_ascii=False) for value in values]


def _with_values(node: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(node, dict):
        kept = ((name, own) for name, own in node.items() if (name, own) not in _DEFAULTS)
        return {name: own if _is_fixed(name, own) else _with_values(own, change) for name, own in kept}
    if isinstance(node, list) and all(isinstance(one, dict) for one in node):
        return [_with_values(one, change) for one in node]
    return None if node is None else change(node)


def _is_fixed(name: str, own: Any) -> bool:
    return name != "value" if isinstance(own, bool) else name in _NO_VALUES and not isinstance(own, dict | list)
