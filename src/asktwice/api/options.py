"""The arguments that say what to measure: checked at the door, and made a Request."""

import inspect
import json
import os
import secrets
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar

from asktwice.measure.request import Request, Source, read_given
from asktwice.model.cells import as_text
from asktwice.model.encoding import takes_encoding
from asktwice.model.errors import ArgumentError, InputError
from asktwice.model.groups import split_keys
from asktwice.model.metric import Metric
from asktwice.model.progress import Progress
from asktwice.model.sizes import parse_size
from asktwice.stores.protocol import Embedder, Scope, UserSearch

if TYPE_CHECKING:
    from asktwice.files.memory import InMemory

FilePath = str | os.PathLike[str]
Function = TypeVar("Function", bound=Callable[..., Any])


class Options(TypedDict, total=False):
    """The command line's flags, which docs/recall.md describes. None is the same as leaving one out."""

    index: str | Sequence[str] | None
    k: int | None
    sample: int | None
    queries: Any  # a path, an array, an Arrow table, a data frame, or a list of texts
    queries_sql: str | None
    query_column: str | None
    encoding: str | None
    traffic: FilePath | Sequence[FilePath] | None
    embed: str | Callable[..., Any] | None
    embed_model: str | None
    embed_header: str | Sequence[str] | Mapping[str, str] | None
    text_column: str | None
    source: str | None
    where: str | None
    per: str | Sequence[str] | None
    statement: FilePath | None  # or the SQL itself
    truth_statement: FilePath | None
    key: str | Sequence[str] | None
    search: str | Callable[..., Any] | None
    request: FilePath | Mapping[str, Any] | None  # or the JSON itself
    ids: str | None
    header: str | Sequence[str] | Mapping[str, str] | None
    timeout: float | None
    rate: float | None
    set: str | Sequence[str] | Mapping[str, Any] | None
    settings_of: str | None
    at_least: float | None
    truth: str | None
    base: Any  # as `queries`
    metric: str | None
    operator: str | None
    max_scan: str | int | None
    jobs: int | None
    dry_run: bool | None
    no_diagnose: bool | None
    show_column: str | None
    seed: int | None
    progress: Progress | None  # for the command line


def with_options(function: Function) -> Function:
    """Mark a command that takes the Options. help() and a notebook's completion then list each of them."""
    own = inspect.signature(function)
    options = (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
        for name in Options.__annotations__
        if name != "progress"
    )
    function = takes_encoding(function)
    function.__signature__ = own.replace(parameters=[*list(own.parameters.values())[:-1], *options])  # type: ignore[attr-defined]
    return function


def _whole(least: int, most: int) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, Integral) and not isinstance(value, bool) and least <= int(value) <= most


def _number(holds: Callable[[float], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, Real) and not isinstance(value, bool) and holds(float(value))


def _is(kinds: Any) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kinds)


def _are_texts(value: Any) -> bool:
    return isinstance(value, Sequence) and all(isinstance(item, str) for item in value)


def _are_paths(value: Any) -> bool:
    paths = value if isinstance(value, list | tuple) else [value]
    return bool(paths) and all(isinstance(path, str | os.PathLike) and os.fspath(path) for path in paths)


def _is_a_knob(value: Any) -> bool:
    lists = list(value.values()) if isinstance(value, Mapping) else []
    return isinstance(value, str) or (len(lists) == 1 and isinstance(lists[0], list | tuple | range))


# The arguments, what each takes, and how to tell.
_RULES: list[tuple[str, str, Callable[[Any], bool]]] = [
    ("k sample rows", "a whole number from 1 to 10^15", _whole(1, 10**15)),
    ("jobs", "a whole number from 1 to 64", _whole(1, 64)),
    ("seed", "a whole number, 0 or more", _whole(0, 2**63 - 1)),
    ("at_least warning critical", "a number from 0 to 1, such as 0.95", _number(lambda share: 0 <= share <= 1)),
    ("timeout rate", "a number above 0", _number(lambda number: 0 < number < 1e9)),
    ("embed_model text_column show_column", "text", _is(str)),
    ("queries_sql query_column where ids settings_of metric operator note scratch", "text", _is(str)),
    ("index key per ignore", "a name or a list of names", _are_texts),
    (
        "set header embed_header",
        "a dict, or a list of texts",
        lambda value: isinstance(value, Mapping) or _are_texts(value),
    ),
    ("statement truth_statement", "a path, or the SQL itself", _is(str | os.PathLike)),
    ("request", "a dict, a path, or the JSON itself", _is(str | os.PathLike | Mapping)),
    ("traffic", "a path or a list of paths", _are_paths),
    ("notify", "a URL or a list of URLs", _are_texts),
    ("state", "a path", _is(str | os.PathLike)),
    ("knob", "a name, or a dict of one name and a list of its values", _is_a_knob),
    ("search embed", "a function, module:function or a URL", lambda v: callable(v) or (isinstance(v, str) and bool(v))),
    ("max_scan", "a size such as '20GiB', or bytes", _is(str | Integral)),
    ("dry_run no_diagnose accept_lower", "True or False", _is(bool)),
    ("minimise", "'latency' or 'size'", lambda value: str(value) in ("latency", "size")),
    ("budget full_every", "a time such as '30m', or seconds", _is(str | Real)),
    ("source", "'rows' or 'displaced'", lambda value: str(value) in ("rows", "displaced")),
    ("truth", "'oracle' or 'server'", lambda value: str(value) in ("oracle", "server")),
]


def validate(options: Mapping[str, Any], **own: Any) -> None:
    """`own` are the arguments that only this command has."""
    known = [*Options.__annotations__, *own]
    for name in options.keys() - known:
        remedy = "".join(f" Did you mean {near}?" for near in get_close_matches(name, known, 1))
        if name in ("json", "format", "output", "html", "quiet"):
            remedy = " Nothing is printed or written: use the report's to_dict() or render()."
        raise TypeError(f"Unexpected keyword argument {name!r}.{remedy}")
    given = {**options, **own}
    for names, wanted, holds in _RULES:
        for name in names.split():
            if (value := given.get(name)) is not None and not holds(value):
                shown = value if isinstance(value, Real) else f"this {type(value).__name__}"
                raise ArgumentError(name, f"{shown} will not do. Give {wanted}.")


def request_of(options: Options, may_be_text: bool = False) -> Request:
    """`may_be_text` where a baseline has an embedder for the queries."""
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    get, embedder = given.get, _embedder(given)
    queries = rows_of(_with_a_name(get("queries")), "queries")
    as_text = True if embedder else None if may_be_text else False
    logs = get("traffic", ()) if isinstance(get("traffic", ()), list | tuple) else [given["traffic"]]
    return Request(
        seed=int(get("seed", secrets.randbelow(10**9))),
        indexes=listed(get("index")),
        k=int(get("k", 10)),
        sample=int(get("sample", 0)) or None,
        queries=None if queries is None else read_given(queries, get("query_column"), as_text, get("progress")),
        embedder=embedder,
        queries_file=absolute(queries) if isinstance(queries, str) else None,
        query_column=get("query_column"),
        queries_sql=get("queries_sql"),
        traffic_files=tuple(str(Path(path).expanduser().absolute()) for path in logs),
        source=Source(given["source"]) if "source" in given else None,
        at_least=float(given["at_least"]) if "at_least" in given else None,
        max_scan=parse_size(str(given["max_scan"])) if "max_scan" in given else None,
        names_its_truth="truth" in given,
        diagnose=not get("no_diagnose"),
        show_column=get("show_column"),
        jobs=int(get("jobs", 1)),
        dry_run=get("dry_run", False),
        scope=Scope(
            operator=get("operator"),
            metric=Metric.parse(given["metric"]) if get("metric") else None,
            base=absolute(base) if isinstance(base := rows_of(get("base"), "base"), str) else base,
            where=get("where"),
            per=per_of(get("per")),
            statement=read_sql(get("statement")),
            truth_statement=read_sql(get("truth_statement")),
            key=tuple(name.strip() for names in listed(get("key")) for name in names.split(",")),
            server_truth=get("truth") == "server",
            settings=parse_assignments(get("set"), "set"),
            settings_of=get("settings_of"),
            search=_search(given),
        ),
    )


def _search(given: Mapping[str, Any]) -> UserSearch | None:
    """It has no name where a check only lays options over the approved search."""
    if not given.keys() & {"search", "request", "ids", "header", "timeout", "rate"}:
        return None
    from asktwice.stores.searches import describe

    request, headers = given.get("request"), _headers(given.get("header"))
    if isinstance(request, Mapping):
        request = json.dumps(dict(request), default=str)
    elif request is not None and not str(request).lstrip().startswith(("{", "[")):
        request = _read(request, "a JSON template")
    numbers = {name: float(given[name]) for name in ("timeout", "rate") if name in given}
    return describe(given.get("search", ""), request=request, ids=given.get("ids"), headers=headers, **numbers)


def _headers(given: str | Sequence[str] | Mapping[str, str] | None) -> dict[str, str]:
    if isinstance(given, Mapping):
        return dict(given)
    return {name.strip(): value.strip() for name, _, value in (line.partition(":") for line in listed(given))}


def _embedder(given: Mapping[str, Any]) -> Embedder | None:
    if "embed" not in given:
        for argument in given.keys() & {"embed_model", "embed_header", "text_column"}:
            other = " To show the missed rows' text, use `show_column=`." * (argument == "text_column")
            raise ArgumentError(argument, f"it goes with `embed=`. Give that too, or leave this out.{other}")
        return None
    from asktwice.stores.searches import describe

    named = describe(given["embed"], "embed", headers=_headers(given.get("embed_header")))
    if named.is_url and not given.get("embed_model"):
        raise ArgumentError("embed_model", "an endpoint must be told which model to use. Name the rows' own.")
    for argument in () if named.is_url else given.keys() & {"embed_model", "embed_header"}:
        raise ArgumentError(argument, f"it is for a URL, and {named.name} is a function. Leave it out.")
    return Embedder(**vars(named), model=given.get("embed_model"), text_column=given.get("text_column"))


def _with_a_name(queries: Any) -> Any:
    """A bare list of texts, or a pandas Series of them, is a table of one column."""
    is_flat = isinstance(queries, list | tuple) or getattr(queries, "ndim", None) == 1
    return {"question": list(queries)} if is_flat and any(isinstance(one, str) for one in queries) else queries


def listed(names: str | Sequence[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


def per_of(keys: str | Sequence[str] | None) -> str | None:
    """One spelling, so that a baseline is found however its keys were listed."""
    return ", ".join(key for text in listed(keys) for key in split_keys(text)) or None


def rows_of(given: Any, argument: str) -> "str | InMemory | None":
    if given is None or isinstance(given, str | os.PathLike):
        return None if given is None else os.fspath(given)
    from asktwice.files.memory import in_memory

    return in_memory(given, argument)


def absolute(path: str) -> str:
    """A baseline keeps it, and a check may run from any folder."""
    if not path or "://" in path:
        return path
    in_a_catalog = not (set(path) & set("/*?[") or Path(path).exists() or Path(path.partition(":")[0]).exists())
    return path if in_a_catalog else str(Path(path).expanduser().absolute())


def parse_assignments(assignments: str | Sequence[str] | Mapping[str, Any] | None, argument: str) -> dict[str, str]:
    if isinstance(assignments, Mapping):
        return {name: as_text(value) or "" for name, value in assignments.items()}
    parsed = {}
    for assignment in listed(assignments):
        name, equals, value = (part.strip() for part in assignment.partition("="))
        if not (name and equals):
            raise ArgumentError(
                argument, f"{name!r} is not NAME=VALUE. Write it like `{argument}='hnsw.ef_search=100'`."
            )
        quoted = len(value) > 1 and value[0] == value[-1] == "'"
        parsed[name] = value[1:-1] if quoted else value
    return parsed


def read_sql(statement: FilePath | None) -> str | None:
    if statement is None:
        return None
    is_sql = isinstance(statement, str) and len(statement.split()) > 1 and not statement.endswith((".sql", ".json"))
    if (is_sql or str(statement).startswith("{")) and not os.path.isfile(statement):  # noqa: PTH113 (Path's raises on a long name)
        return str(statement)
    return _read(statement, "one SELECT, or one search's JSON")


def _read(path: FilePath, what: str) -> str:
    from asktwice.files.decoding import decode

    try:
        return decode(Path(path).read_bytes(), path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give a file that holds {what}.") from None
