"""A real HTTP service on loopback as the subject."""

import itertools
import json
import socket
import time
from urllib.parse import parse_qs, urlsplit

import pytest

import asktwice
import command
from asktwice import retries
from search_kit import ASKED, FILTERED, LOSSY, QUERIES, ROWS, exact, filtered, found, lossy, serving


def recall(url, **options):
    return asktwice.recall(ROWS, search=url, **{"queries": QUERIES, "metric": "l2", "seed": 1} | options)


def figure(report):
    return report.results[0].judged_recall.value


def plain(request, body):
    return lossy(body["vector"], body["k"])


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(retries, "FIRST_PAUSE", 0.001)


@pytest.mark.parametrize("wrap", [list, lambda ids: {"ids": ids, "took": 1}, lambda ids: {"ids": [ids]}])
def test_the_plainest_service_needs_no_options(wrap):
    with serving(lambda request, body: wrap(plain(request, body))) as url:
        report = recall(url)
    assert (figure(report), report.results[0].index) == (pytest.approx(LOSSY), url)


@pytest.mark.parametrize(
    "template",
    [
        '{"knn": {"v": {{vector}}, "size":{{k}}}, "filter": [{"tenant": {{ tenant }}}]}',
        {"knn": {"v": "{{vector}}", "size": "{{k}}"}, "filter": [{"tenant": "{{tenant}}"}]},
        "request.json",
    ],
)
def test_a_template_is_filled_with_values_and_a_jmespath_finds_the_ids(folder, template):
    (folder / "request.json").write_text(
        '{"knn": {"v": {{vector}}, "size": {{k}}}, "filter": [{"tenant": {{tenant}}}]}'
    )

    def reply(request, body):
        ids = filtered(body["knn"]["v"], body["knn"]["size"], body["filter"][0]["tenant"])
        return {"hits": [{"_id": one, "score": 1} for one in ids]}

    with serving(reply) as url:
        assert figure(recall(url, request=template, ids="hits[]._id", per="tenant")) == pytest.approx(FILTERED)


def test_a_querys_text_stays_text_in_the_body_and_in_the_url():
    texts = [f'{at}", "k": 1 {{{{k}}}} /?&#é\\' for at in range(len(ASKED))]
    queries = {"embedding": ASKED, "text": texts}

    def by_body(request, body):
        return exact(ASKED[texts.index(body["q"].removeprefix("about "))], body["k"])

    def by_url(request, body):
        asked = parse_qs(urlsplit(request.path).query)
        return exact(ASKED[texts.index(asked["q"][0])], int(asked["n"][0])) if request.command == "GET" else []

    with serving(by_body) as url:
        assert figure(recall(url, queries=queries, request='{"q": "about {{text}}", "k": {{k}}}')) == 1
    with serving(by_url) as url:
        assert figure(recall(url + "?q={{text}}&n={{k}}", queries=queries)) == 1


def test_a_key_comes_from_the_environment_and_is_neither_printed_nor_stored(folder, monkeypatch):
    def reply(request, body):
        given = request.headers["Authorization"]
        return plain(request, body) if given == "Bearer hunter2" else (401, {"error": f"{given} is wrong"}, {})

    monkeypatch.setenv("TOKEN", "hunter2")
    with serving(reply) as url:
        options = ("--search", url, "--metric", "l2", "--sample", 50, "--header", "Authorization: Bearer $TOKEN")
        approved = command.asktwice("approve", "file:rows.parquet", *options, "--json")
        assert [result["approved"] for result in approved.results] == [True, True]
        assert command.asktwice("check", "file:rows.parquet").code == 0
        monkeypatch.setenv("TOKEN", "hunter3")
        checked = command.asktwice("check", "file:rows.parquet")
    assert checked.code == 3 and "HTTP 401" in checked.out
    assert "hunter" not in approved.out + checked.out + checked.err
    assert b"hunter" not in (folder / "state.db").read_bytes()


@pytest.mark.parametrize(
    "options",
    [
        {"search": "http://me:hunter2@127.0.0.1:1/search"},
        {"search": "http://127.0.0.1:1/search?api-key=hunter2"},
        {"search": "http://127.0.0.1:1/search?key=hunter2"},
        {"header": "Authorization: Bearer hunter2"},
        {"header": "hunter2"},
        {"request": {"vector": "{{vector}}", "api_key": "hunter2"}},
    ],
)
def test_a_secret_that_would_be_printed_or_stored_is_turned_away_unquoted(options):
    with serving(plain) as url, pytest.raises(asktwice.InputError, match="environment") as raised:
        asktwice.recall(ROWS, metric="l2", **{"search": url} | options)
    assert "hunter2" not in str(raised.value)


def test_a_redirect_is_not_followed():
    reached = []
    with (
        serving(lambda *asked: reached.append(1) or []) as other,
        serving(lambda *_: (307, b"", {"Location": other})) as url,
    ):
        assert "HTTP 307" in found(recall(url))["search-failed"]
    assert not reached


def test_throttling_is_waited_out_and_is_no_miss(impatient):
    calls, times = itertools.count(), []

    def reply(request, body):
        times.append(time.perf_counter())
        number = next(calls)
        return (429, b"", {"Retry-After": "1"} if number == 0 else {}) if number % 4 == 0 else plain(request, body)

    with serving(reply) as url:
        report = recall(url)
    assert figure(report) == pytest.approx(LOSSY) and "HTTP 429" in found(report)["searches-retried"]
    assert times[1] - times[0] >= 1


@pytest.mark.parametrize("headers", [{}, {"Retry-After": "3600"}])
def test_a_service_that_stays_down_gets_no_figure(impatient, headers):
    calls = itertools.count()
    with serving(lambda *asked: plain(*asked) if next(calls) < 55 else (503, b"", headers)) as url:
        report = recall(url)
    assert (report.results[0].recall, list(found(report))) == (None, ["search-unavailable"])


def test_a_slow_reply_is_a_failed_search(impatient):
    def reply(request, body):
        time.sleep(2 if body["vector"] == ASKED[0].tolist() else 0)
        return exact(body["vector"], body["k"])

    with serving(reply) as url:
        report = recall(url, timeout=1)
    assert figure(report) == pytest.approx(59 / 60) and "no answer within 1 s" in found(report)["search-errors"]


def test_a_service_that_is_not_there_is_bad_input():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(asktwice.InputError, match="Cannot reach http://127"):
            recall(f"http://127.0.0.1:{unused.getsockname()[1]}/")


@pytest.mark.parametrize("ids", [None, "hits", "hits[]._id", "results[].id", "abs(hits)"])
def test_a_path_that_misses_the_ids_is_an_error_and_not_a_recall_of_zero(ids):
    with serving(lambda *asked: {"hits": [{"id": one} for one in plain(*asked)]}) as url:
        with pytest.raises(asktwice.InputError, match=r'finds no list of ids in the reply {"hits": \[{"id": "doc-'):
            recall(url, ids=ids)
        assert figure(recall(url, ids="hits[].id")) == pytest.approx(LOSSY)


def test_a_service_that_has_lost_its_rows_has_a_recall_of_zero():
    with serving(lambda *_: {"hits": []}) as url:
        assert figure(recall(url, ids="hits[].id")) == 0


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"request": '{"vector": {{vector}'}, "it is not JSON"),
        ({"request": '{"k": {{k}}}'}, "the same for every query"),
        ({"request": '{"v": {{embedding}}}'}, "needs embedding"),
        ({"ids": "hits[.id"}, "not a JMESPath"),
        ({"header": {"X-Key": "$ABSENT_KEY"}}, "ABSENT_KEY is unset"),
    ],
)
def test_a_faulty_description_is_named(options, said):
    with serving(plain) as url, pytest.raises(asktwice.InputError, match=said):
        recall(url, **options)


def test_tune_turns_a_placeholder():
    template = json.dumps({name: f"{{{{{name}}}}}" for name in ("vector", "k", "tenant", "shortlist")})
    with serving(lambda request, body: filtered(body.pop("vector"), **body)) as url:
        options = {"request": template, "per": "tenant", "metric": "l2", "sample": 100, "seed": 1}
        (result,) = asktwice.tune(ROWS, search=url, knob="shortlist=15,90,300", at_least=0.9, **options).results
    assert result.apply == "{{shortlist}} = 90"


def test_an_error_that_is_sent_as_a_success_is_asked_again(impatient):
    calls = itertools.count()
    with serving(lambda *asked: {"ids": plain(*asked)} if next(calls) % 5 else {"error": "shard down"}) as url:
        report = recall(url)
    assert figure(report) == pytest.approx(LOSSY) and "shard down" in found(report)["searches-retried"]
