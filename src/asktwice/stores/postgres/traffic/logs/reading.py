"""One database's searches, from a server's logs or an application's QueryLog."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path

from asktwice.files.log_format import read_statements
from asktwice.model.errors import Refusal
from asktwice.model.progress import Progress
from asktwice.model.sent import OUR_MARK, Logged, Sent
from asktwice.stores.log_files import skipping
from asktwice.stores.postgres.traffic.logs.advice import explain_gaps, no_searches
from asktwice.stores.postgres.traffic.logs.doubts import altered_lines, earlier_sets, find_doubts
from asktwice.stores.postgres.traffic.logs.follower import Follower
from asktwice.stores.postgres.traffic.logs.log_files import find_logs, read_records
from asktwice.stores.postgres.traffic.logs.parameters import Cuts
from asktwice.stores.postgres.traffic.logs.tally import Tally


def read_logs(
    paths: Sequence[str],
    *,
    database: str,
    is_search: Callable[[str], bool],
    server: Mapping[str, str],
    size: int,
    seed: int,
    after: str = "",
    progress: Progress,
) -> Logged:
    """Stream files, globs or folders, keeping a uniform sample of the searches later than `after`.

    `server` is the live server's logging settings. They are a hint, since a log may be from another time or place.
    """
    files = find_logs(paths, server.get("log_line_prefix", ""))
    tally = Tally(size, seed, after)
    follower = Follower(database, is_search, Cuts(server.get("log_parameter_max_length", "")), tally)
    follower.follow(read_records(files.by_format, progress))
    for path in files.query_logs:
        follower.evidence.unread |= _read_recorded(path, database, is_search, tally)
    altered = altered_lines(follower.evidence, tally.searches + tally.earlier)
    if altered and not tally.searches:
        raise Refusal(altered[0].code, altered[0].message, altered[0].remedy)
    if not tally.searches:
        raise no_searches(tally, database, server)
    findings = [*explain_gaps(tally, database), *skipping(files.skipped)]
    doubts = altered or list(find_doubts(follower.evidence, server))
    caveats, lost = earlier_sets(follower.evidence, server, sample := tally.sample())
    return Logged(tally.searches, sample, dict(tally.left_out), findings + caveats, doubts or lost, tally.newest)


def _read_recorded(path: Path, database: str, is_search: Callable[[str], bool], tally: Tally) -> set[str]:
    """Tally a QueryLog's statements, and return the settings whose values it lacks."""
    unread: set[str] = set()
    for line, (text, parameters, settings, unknown, its_database, login, at) in read_statements(path):
        if its_database not in ("", database):
            tally.pass_over(its_database)
            continue
        tally.statements += 1
        if OUR_MARK not in text and is_search(text) and tally.admits(at, its_database, login):
            unread.update(unknown)
            sent = partial(Sent, text, tuple(parameters), tuple(sorted(settings.items())), login or None)
            tally.add(tally.draw(at, "", partial(sent, place=f"{path.name}:{line}", at=at)))
    return unread
