import csv
import gzip
import json
from collections import Counter
from contextlib import suppress

import psycopg
import pytest

from asktwice.model.errors import ArgumentError, Refusal
from asktwice.model.progress import Progress
from asktwice.model.sent import OUR_MARK
from asktwice.stores.postgres.traffic.logs.reading import read_logs
from log_kit import BOUND, FORMATS, SEARCH, VECTOR, codes, in_order, is_search, read

ALL = {"log_statement": "all"}
TIMED = {"log_min_duration_statement": 0}
AWKWARD = [
    None,
    "",
    "NULL",
    "it's, $2 = 'x'",
    'naïve\r\n\ttwo "lines"\n',
    "and so on...",
    f"x\n2026-01-01 00:00:00.000 UTC [1] LOG:  statement: {SEARCH}\n",
    f'x\n2026-01-01 00:00:00.000 UTC,,,1,,a.b,1,,,,0,LOG,00000,"statement: {SEARCH}",,,,,,,,,,,,\n',
]


def line(second, message, process=7):
    return f"2026-01-01 00:{second // 60:02}:{second % 60:02}.000 UTC [{process}] ann@app LOG:  {message}\n"


def search(second, process=7):
    return line(second, f"statement: {SEARCH} OFFSET {second}", process)


@pytest.mark.parametrize(
    ("name", "searches", "settings"),
    [
        ("django_psycopg3", 1, {}),
        ("langchain_pgvector_psycopg2", 3, {}),
        ("langchain_pgvector_psycopg3", 3, {}),
        ("langchain_pgvectorstore_asyncpg", 3, {"hnsw.ef_search": "20"}),
        ("llamaindex_asyncpg", 1, {"hnsw.ef_search": "40", "enable_bitmapscan": "off"}),
        ("llamaindex_psycopg2", 2, {"hnsw.ef_search": "40", "enable_bitmapscan": "off"}),
        ("raw_psycopg3_binary_autoprepared", 7, {}),
        ("raw_psycopg3_transaction_sample_rate_0.3", 3, {"hnsw.ef_search": "100"}),
        ("supabase_functions_psycopg3", 3, {}),
    ],
)
def test_every_format_of_a_frameworks_log_gives_the_same_searches(shared, name, searches, settings):
    stem = shared / "postgres-logs" / name
    database = json.loads(stem.with_name(f"{name}.json").read_text().splitlines()[0])["dbname"]
    logs = [read(f"{stem}.{suffix}", database=database) for suffix in (*FORMATS, "*")]
    assert [(logged.searches, codes(logged.doubts)) for logged in logs] == [(searches, [])] * 4
    assert len({tuple((s.text, s.parameters, s.settings, s.at) for s in logged.sample) for logged in logs}) == 1
    assert dict(in_order(logs[0])[-1].settings) == settings
    assert [codes(logged.findings) for logged in logs] == [["database-assumed", "role-assumed"], [], [], []]


@pytest.mark.parametrize("settings", [ALL, TIMED, ALL | TIMED, ALL | TIMED | {"log_error_verbosity": "verbose"}])
def test_each_search_is_read_once_with_its_values_however_it_was_logged(logging, settings):
    vector = f"[{'0' * 200}1,2,3]"
    with logging.connect(**settings) as connection:
        for value in AWKWARD:
            connection.execute(BOUND.replace("<-> %s", "<-> %s::text::vector"), [value, vector])
        connection.execute(f"SELECT 1; {SEARCH};")
        connection.execute(f"{OUR_MARK} {SEARCH}")
        connection.execute("DO $$BEGIN RAISE LOG 'statement: %', 'SELECT a <' || '-> b'; END$$")
    for suffix in (*FORMATS, "*"):
        logged = logging.read(suffix) if suffix != "*" else read(logging.file("log").parent, database=logging.db.name)
        sent = in_order(logged)
        assert [s.parameters for s in sent] == [*((value, vector) for value in AWKWARD), ()]
        assert (sent[-1].text, sent[-1].login, logged.newest) == (SEARCH, "postgres", sent[-1].at)
        assert (logged.searches, logged.findings, logged.doubts) == (len(AWKWARD) + 1, [], [])


@pytest.mark.parametrize(
    ("prefix", "names", "guessable"),
    [
        ("%t:%r:%u@%d:[%p]:", True, True),
        ("%m [%p]: [%l-1] db=%d,user=%u ", True, True),
        ("%t [%p]: user=%u,db=%d,app=%a,client=%h ", True, True),
        ("%m [%7p] %-12u@%-16d ", True, True),
        ("%n %c %q%u@%d %i ", True, True),
        ("%t-%c-", False, True),
        ("%m %p %v %x %e ", False, True),
        ("%d %u %b %s %p %%", True, False),
    ],
)
def test_sessions_are_told_apart_under_any_prefix(logging, prefix, names, guessable):
    logging.configure(log_line_prefix=prefix)
    with logging.connect(**ALL) as first, logging.connect(**ALL) as second:
        first.execute("SET hnsw.ef_search = 7")
        second.execute(BOUND, ["a", VECTOR])
        first.execute(BOUND, ["b", VECTOR])
    for hint in (prefix, "%m [%p] ")[: 1 + guessable]:
        logged = logging.read(server={"log_line_prefix": hint})
        assert [sent.settings for sent in in_order(logged)] == [(), (("hnsw.ef_search", "7"),)]
        assert {sent.login for sent in logged.sample} == {"postgres" if names else None}
        assert codes(logged.findings) == ([] if names else ["database-assumed", "role-assumed"])


def test_an_application_name_is_not_taken_for_a_role_and_a_database(logging):
    logging.configure(log_line_prefix="%m [%p] %a ")
    with logging.connect(**ALL, application_name="worker@host") as connection:
        connection.execute(SEARCH)
    assert logging.read(server={"log_line_prefix": "%m [%p] %a "}).sample[0].login is None


def test_sets_in_a_log_that_names_no_session_are_a_doubt(logging):
    logging.configure(log_line_prefix="")
    with logging.connect(**ALL) as connection:
        connection.execute(SEARCH)
        assert logging.read().doubts == []
        connection.execute("SET hnsw.ef_search = 7")
    assert codes(logging.read().doubts) == ["sessions-unknown"]


def test_connection_lines_give_the_role_and_database_that_a_prefix_lacks(logging):
    logging.db.run("ALTER SYSTEM SET log_connections = on")
    logging.configure(log_line_prefix="%m [%p] ")
    with logging.connect(**ALL) as connection:
        connection.execute(SEARCH)
    logged = logging.read()
    assert (logged.sample[0].login, logged.findings) == ("postgres", [])
    with pytest.raises(Refusal, match=f"other databases: {logging.db.name}"):
        read(logging.file("log"), database="another")


def test_a_cursor_is_one_search_however_often_it_is_fetched(tmp_path):
    fetches = line(0, f"execute s/c: {SEARCH}") + line(1, f"execute fetch from s/c: {SEARCH}")
    (tmp_path / "a.log").write_text(fetches)
    assert read(tmp_path).searches == 1


def test_prepared_statements_know_their_earlier_runs(logging):
    with logging.connect(**TIMED) as connection:
        for prepare in (False, True, True):
            connection.execute(BOUND, ["a", VECTOR], prepare=prepare)
    with psycopg.connect(logging.db.target, options="-clog_statement=all", prepare_threshold=0) as connection:
        connection.execute(BOUND, ["a", VECTOR])
        connection.execute(BOUND, ["a", VECTOR])
        connection.prepare_threshold = None
        connection.execute("PREPARE near(vector) AS SELECT id FROM items ORDER BY embedding <-> $1 LIMIT $2")
        connection.execute("EXECUTE near(ARRAY[1,2,3], 5)")
    sent = in_order(logging.read())
    assert [s.earlier_runs for s in sent] == [None, None, None, 0, 1, 0]
    assert logging.db.run(sent[-1].text) == [(1,)]


@pytest.mark.parametrize("settings", [ALL, TIMED, ALL | TIMED])
def test_a_search_that_failed_is_counted_once_and_left_out(logging, settings):
    with logging.connect(**settings) as connection:
        for vector in (VECTOR, "no vector", "[1]", VECTOR):
            with suppress(psycopg.DataError):
                connection.execute(BOUND, ["b", vector])
        with suppress(psycopg.DataError):
            connection.execute(SEARCH.replace("1,2,3", "1"))
    for logged in map(logging.read, FORMATS):
        assert [sent.parameters for sent in logged.sample] == [("b", VECTOR)] * 2
        assert (logged.searches, logged.left_out, codes(logged.findings)) == (5, {"failed": 3}, ["failed"])


@pytest.mark.parametrize(
    ("limit", "label", "reason"),
    [(10, "a", "cut-vector"), (64, "é" * 50, "cut-parameter"), (0, "a", "no-parameters"), (-1, "a" * 41 + "...", None)],
)
def test_a_search_whose_values_the_log_lacks_is_left_out(logging, limit, label, reason):
    with logging.connect(**ALL, log_parameter_max_length=limit) as connection:
        connection.execute(BOUND, [label, VECTOR])
    logged = logging.read()
    assert (logged.left_out, len(logged.sample)) == (({reason: 1}, 0) if reason else ({}, 1))
    assert ["log_parameter_max_length" in finding.remedy for finding in logged.findings] == [True] * bool(reason)


def test_the_remedy_for_an_empty_log_turns_logging_on(logging):
    with logging.connect(**ALL) as connection:
        connection.execute("SELECT 'secret'")
    with pytest.raises(Refusal, match="among 1 statement") as refusal:
        logging.read()
    assert refusal.value.finding.code == "no-searches" and "secret" not in str(refusal.value)
    for statement in refusal.value.finding.remedy.splitlines()[1:]:
        logging.db.run(statement)
    with logging.connect() as connection:
        for _ in range(2000):
            connection.execute(BOUND, ["a", VECTOR])
    logged = logging.read()
    assert 0 < len(logged.sample) == logged.searches < 100 and not logged.doubts


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_log_cut_anywhere_gives_only_searches_that_were_sent(logging, tmp_path, suffix):
    with logging.connect(**ALL) as connection:
        for value in ("first", *AWKWARD[-2:], "last"):
            connection.execute(BOUND, [value, VECTOR])
    whole, sent = logging.file(suffix).read_bytes(), set(logging.read(suffix).sample)
    counts = set()
    # Only a cut just after the tab that marks a line as part of a value leaves no trace.
    cuts = {*range(1, len(whole), 7), *(at for at, byte in enumerate(whole, 1) if byte == ord("\n"))}
    for cut in (cut for cut in cuts if whole[cut - 1] != ord("\t")):
        for piece in (whole[:cut], whole[cut:]):
            (tmp_path / "piece").write_bytes(piece)
            with suppress(Refusal, ArgumentError):
                sample = read(tmp_path / "piece", database=logging.db.name).sample
                assert {(s.text, s.parameters) for s in sample} <= {(s.text, s.parameters) for s in sent}
                counts.add(len(sample))
    assert counts >= {1, 2, 3, 4}


def test_a_csvlog_saved_again_with_fewer_quotes_reads_the_same(logging, tmp_path):
    with logging.connect(**ALL) as connection:
        connection.execute("SET a.b = 1")
        connection.execute(SEARCH)
    with logging.file("csv").open(newline="") as original, (tmp_path / "a.csv").open("w", newline="") as copy:
        csv.writer(copy).writerows(csv.reader(original))
    assert read(tmp_path, database=logging.db.name).sample[0].settings == (("a.b", "1"),)


def test_a_growing_log_is_read_only_to_the_size_that_it_had(tmp_path):
    path = tmp_path / "a.log"
    path.write_text(search(0))

    class Growing(Progress):
        def start(self, task, total=None):
            path.write_text(search(0) + search(1))

    arguments = {"database": "app", "is_search": is_search, "server": {}, "size": 5, "seed": 0}
    assert read_logs([str(path)], **arguments, progress=Growing()).searches == 1


def test_sessions_carry_over_rotated_files_whatever_their_names(tmp_path):
    older = line(0, "statement: SET a.b = 1") + search(1)
    (tmp_path / "postgresql.log.2.gz").write_bytes(gzip.compress(older.encode()))
    (tmp_path / "postgresql.log.2").write_text(older)
    (tmp_path / "postgresql.log").write_text(search(2), newline="\r\n")
    (tmp_path / "README").write_text("Logs.\n")
    logged = read(tmp_path)
    assert [(s.text[-1], s.settings) for s in in_order(logged)] == [(n, (("a.b", "1"),)) for n in "12"]
    later = read(tmp_path / "postgresql*", after="2026-01-01 00:00:01.000")
    assert (later.searches, later.sample[0].settings, later.sample[0].place) == (1, (("a.b", "1"),), "postgresql.log:1")


def test_formats_that_cover_different_times_count_each_search_once(tmp_path):
    (tmp_path / "a.log").write_text("".join(map(search, range(6))))
    entries = (
        {"timestamp": f"2026-01-01 00:00:0{n}.000 UTC", "error_severity": "LOG", "message": f"statement: {SEARCH}"}
        for n in range(4, 9)
    )
    (tmp_path / "b.json").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    assert read(tmp_path).searches == 9


def test_a_process_id_that_is_used_again_starts_afresh(tmp_path):
    ended = line(1, "disconnection: session time: 0:00:01.000 user=ann database=app host=[local]")
    for ending, settings in (("", 1), (ended, 0), (line(1, "statement: SELECT 1").replace("ann", "bob"), 0)):
        (tmp_path / "a.log").write_text(line(0, "statement: SET a.b = 1") + ending + search(2))
        assert len(read(tmp_path).sample[0].settings) == settings


def test_a_pooled_session_keeps_its_settings_among_many_short_ones(tmp_path):
    short = "".join(line(1, "statement: SELECT 1", process) for process in range(10, 45_000))
    (tmp_path / "a.log").write_text(line(0, "statement: SET a.b = 1") + short + search(2))
    assert read(tmp_path).sample[0].settings == (("a.b", "1"),)


def test_the_sample_is_seeded_and_uniform(tmp_path):
    (tmp_path / "a.log").write_text("".join(map(search, range(100))))
    samples = [read(tmp_path, size=10, seed=seed).sample for seed in range(200)]
    assert samples[0] == read(tmp_path, size=10).sample != samples[1]
    quarters = Counter(int(sent.text.split()[-1]) // 25 for sample in samples for sent in sample)
    assert all(430 < quarters[quarter] < 570 for quarter in range(4))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "Check the path"),
        (b"id,embedding\n1,[1]\n", "no Postgres log"),
        (b"\x1f\x8bnot gzip at all", "damaged"),
        (json.dumps({"textPayload": search(0)}).encode(), "no Postgres log"),
    ],
)
def test_a_file_that_is_no_log_is_an_error_that_names_the_argument(tmp_path, content, cause):
    if content:
        (tmp_path / "a.log").write_bytes(content)
    with pytest.raises(ArgumentError, match=f"`traffic=`.*a.log.*{cause}"):
        read(tmp_path / "a.log")


WRAPPED = line(1, "statement: " + SEARCH.replace(" FROM", "\n\tFROM").replace(" ORDER", "\n\tORDER"))
ALTERATIONS = {
    "compose": lambda text: "db-1  | " + text,
    "docker -t": lambda text: "2026-01-01T00:00:00.000000000Z " + text,
    "journalctl": lambda text: "Jan 01 00:00:00 host postgres[7]: " + text,
    "expanded": str.expandtabs,
    "stripped": str.lstrip,
}


@pytest.mark.parametrize("alter", ALTERATIONS.values(), ids=ALTERATIONS)
def test_a_log_whose_statements_lost_their_later_lines_is_doubted_or_refused(tmp_path, alter):
    path = tmp_path / "a.log"
    path.write_text("".join(map(alter, (5 * (WRAPPED + search(2))).splitlines(keepends=True))))
    assert codes(read(path).doubts) == ["lines-altered"]
    path.write_text("".join(map(alter, (5 * WRAPPED).splitlines(keepends=True))))
    with pytest.raises(Refusal, match="5 statements are followed by SQL"):
        read(path)


def test_other_programs_lines_in_a_log_are_no_doubt(tmp_path):
    (path := tmp_path / "a.log").write_text(
        5 * (WRAPPED + "INFO: no action. I am the leader\n" + search(2) + " done\n")
    )
    assert (read(path).searches, read(path).doubts) == (10, [])


def test_a_file_that_is_skipped_in_a_folder_is_named(tmp_path):
    (tmp_path / "a.log").write_text(search(1))
    assert not read(tmp_path).findings
    (tmp_path / "b.log").write_text(search(2), "utf-16")
    (finding,) = read(tmp_path).findings
    assert (finding.code, "b.log" in finding.message) == ("files-skipped", True)


def test_null_in_a_jsonlog_is_an_absent_field(tmp_path):
    entry = {"timestamp": "2026-01-01 00:00:00.000 UTC", "pid": 7, "error_severity": "LOG", "detail": None}
    entries = [entry | {"message": message} for message in (None, f"statement: {SEARCH}")]
    (tmp_path / "a.json").write_text("".join(f"{json.dumps(one)}\n" for one in entries))
    assert read(tmp_path / "a.json").searches == 1
