"""From a target to a cluster's API, through either engine's own client."""

import json
import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from urllib.parse import quote

from asktwice.model.errors import InputError
from asktwice.retries import BUSY_STATUSES, Busy
from asktwice.stores.address import Address, authority, cause_of, key_for, parse_address, reaching, require
from asktwice.stores.engines import login_variables
from asktwice.stores.passing import patiently
from asktwice.stores.scratch import Scratch

ELASTICSEARCH, OPENSEARCH = "elasticsearch", "opensearch"
OUR_MARK = "asktwice"  # in the `stats` of our searches, so that a slow log never gives them back to us
KEEP_ALIVE = "15m"
_SECONDS = 600
# Clients 8 and 9 both send this as it is, and servers 8 and 9 both take it.
_AS_8 = "application/vnd.elasticsearch+{}; compatible-with=8"


def parse_target(target: str) -> Address:
    return parse_address(target, (), {ELASTICSEARCH: 9200, OPENSEARCH: 9200})


class Api(ExitStack):
    def __init__(self, address: Address) -> None:
        super().__init__()
        self.engine, self.is_elasticsearch = address.scheme, address.scheme == ELASTICSEARCH
        user, password = (os.environ.get(f"{self.engine.upper()}_{name}", "") for name in ("USERNAME", "PASSWORD"))
        login, trusted = (user, password) if user else None, {"ca_certs": authority()} if address.tls else {}
        options: dict[str, Any] = {"max_retries": 0, **{name: path for name, path in trusted.items() if path}}
        for name in ("elastic_transport", "opensearch"):  # they log what they also raise
            logging.getLogger(name).setLevel(logging.CRITICAL)
        library = require("elasticsearch" if self.is_elasticsearch else "opensearchpy", self.engine)
        options["serializer"] = quick = library.JSONSerializer()
        quick.loads = require("orjson", self.engine).loads
        if self.is_elasticsearch:
            options |= {"api_key": key} if (key := key_for(ELASTICSEARCH)) else {"basic_auth": login}
            self._client = library.Elasticsearch(address.url, request_timeout=_SECONDS, **options)
        else:
            self._client = library.OpenSearch(
                address.url, http_auth=login, timeout=_SECONDS, pool_maxsize=64, **options
            )
        self.callback(self._client.close)

    def __call__(self, method: str, *parts: str, body: Any = None, **params: str) -> Any:
        path = "/" + "/".join(quote(part, safe="*,") for part in parts)
        if self.is_elasticsearch:
            sent = _AS_8.format("x-ndjson" if isinstance(body, str) else "json")
            headers = {"accept": _AS_8.format("json"), **({} if body is None else {"content-type": sent})}
            reply = self._client.perform_request(method, path, params=params, headers=headers, body=body).body
        else:
            reply = self._client.transport.perform_request(method, path, params=params, body=body)
        _require_whole(reply)
        return reply

    def describe(self, table: str) -> dict[str, Any]:
        """The mappings, settings and aliases of each open index that a name, an alias or a pattern stands for."""
        return dict(patiently(self, "GET", table, flat_settings="true", ignore_unavailable="true"))

    def point_in_time(self, table: str) -> str:
        """It is given back when the API is closed."""
        path, name = (("_pit",), "id") if self.is_elasticsearch else (("_search", "point_in_time"), "pit_id")
        point = str(patiently(self, "POST", table, *path, keep_alive=KEEP_ALIVE)[name])

        def give_back() -> None:
            with suppress(Exception):  # it lapses by itself
                self("DELETE", *path, body={name: point})

        self.callback(give_back)
        return point

    def write(self, index: str, documents: Iterable[tuple[object, Any]], **params: str) -> None:
        lines = (f"{json.dumps({'index': {'_id': str(key)}})}\n{json.dumps(one)}\n" for key, one in documents)
        reply = self("POST", index, "_bulk", body="".join(lines), **params)
        if reply["errors"]:
            error = next(item["index"]["error"] for item in reply["items"] if "error" in item["index"])
            raise ValueError(error.get("caused_by", error)["reason"])

    def version(self) -> str:
        nodes = self("GET", "_nodes", filter_path="nodes.*.version")["nodes"]
        return ", ".join(sorted({node["version"] for node in nodes.values()}))


def _require_whole(reply: Any) -> None:
    """Both engines answer 200 with what the other shards found. It may pass, and it is never a miss."""
    shards = reply.get("_shards", {})
    if shards.get("failures") or shards.get("failed"):
        reason = next((failure["reason"].get("reason") for failure in shards.get("failures", ())), "no reason given")
        raise Busy(f"{shards['failed']} of {shards['total']} shards failed: {cause_of(Exception(reason))}")
    if "hits" in reply and shards.get("successful") != shards.get("total"):
        raise Busy(f"only {shards['successful']} of {shards['total']} shards answered")
    if reply.get("timed_out"):
        raise Busy("a shard timed out, and gave part of its answer")


@contextmanager
def connect(address: Address, create: bool = False) -> Iterator[Api]:
    with ExitStack() as stack:
        with reaching(address, address.scheme):
            api = stack.enter_context(Api(address))
            try:
                api("GET", f"{OUR_MARK}_absent*", "_mapping")
            except Exception as error:
                _require_a_login(address, status := getattr(error, "status_code", None))
                if status not in BUSY_STATUSES:
                    raise
        yield api


def _require_a_login(address: Address, status: object) -> None:
    if status == 401:
        ways = login_variables(address.scheme)
        raise InputError(f"{address} does not accept the login (HTTP 401). Check {ways}.") from None


class ElasticScratch(Scratch):
    parse, connect = staticmethod(parse_target), staticmethod(connect)

    def mark(self, name: str) -> str | None:
        found = self.client.describe(name).values()
        return next((str(index["mappings"].get("_meta", {}).get("made_by", "")) for index in found), None)

    def names(self, prefix: str) -> list[str]:
        return list(self.client.describe(f"{prefix}*"))

    def drop(self, name: str) -> None:
        self.client("DELETE", name)
