"""Causes of a poor recall that are Postgres's own. Each is shown by a count or by asking again."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from asktwice.model.verdict import Finding
from asktwice.scoring.hits import Hits
from asktwice.scoring.score import RUINED_BELOW
from asktwice.stores.experiments import STARVED, Experiment, Knob, Lever, Step, is_mostly_short_lists
from asktwice.stores.postgres.catalog.codecs import Dense
from asktwice.stores.postgres.catalog.plans import TOWARDS_THE_INDEX
from asktwice.stores.postgres.connection.transaction import cells
from asktwice.stores.postgres.subject.remedies import Tunable
from asktwice.stores.retraining import stale_lists
from asktwice.stores.subject import UNTRIED

# Entries that the index handed over in this transaction, and those of them that were live rows.
_INDEX_COUNTS = """
    SELECT sum(pg_catalog.pg_stat_get_xact_tuples_returned(index::oid))::int8 AS entries,
           sum(pg_catalog.pg_stat_get_xact_tuples_fetched(index::oid))::int8 AS live
    FROM unnest($1::int8[]) AS index"""
_NOTABLY_DEAD = 0.25
_NOTABLY_FILTERED = 0.25
_QUERIES_TO_COUNT_LISTS = 30
_QUERIES_WHEN_STARVED = 50
_USUAL_WIDTH = 4  # times k
_EVERY_ROW = 2**31 - 1


def diagnose(subject: Tunable, experiment: Experiment) -> list[Finding]:
    knob = subject.knob()
    if knob is None or subject.catalog.index.access_method not in ("hnsw", "ivfflat"):
        return []
    causes = (_stale_lists, _candidates_lost, _cut_short)
    found = [finding for cause in causes for finding in cause(subject, experiment, knob)]
    if found and knob.bounds_results:
        narrow = _narrower_than_usual(subject, experiment, knob, found)
        found = [*narrow, *(finding for finding in found if finding not in narrow)]
    # Each remedy that is a setting is whole, and pasted after another it would undo that one.
    first = next((finding for finding in found if finding.sets), None)
    return [replace(finding, remedy="") if finding.sets and finding is not first else finding for finding in found]


def _short(hits: Hits) -> int:
    return int(np.count_nonzero(hits.returned < hits.available))


def _cured(subject: Tunable, code: str, cause: str, steps: Sequence[Step], advice: str) -> Finding:
    message, settings = " ".join([cause, *(step.evidence for step in steps)]), steps[-1].settings
    return Finding(code, message, f"{advice}\n{subject.how_to_apply(settings)}", (*settings,))


def _narrower_than_usual(subject: Tunable, experiment: Experiment, knob: Knob, found: list[Finding]) -> list[Finding]:
    """Dead rows and filters cost most in a search with no room to spare. If the usual width is enough, that leads."""
    usual = knob.raised(_USUAL_WIDTH * max(experiment.hits.k, 10))
    if knob.current >= int(usual.steps[0][knob.name]) or found[0].code not in ("dead-rows", STARVED):
        return []
    if experiment.ask(usual.steps[0]).judged.mean() < experiment.bar or not (steps := experiment.cure([usual])):
        return []
    named = [finding for finding in found if finding.code == "width-below-k"]
    return named or [_cured(subject, knob.too_low, f"{knob.name} is {knob.current}.", steps, "Search with this:")]


def _cut_short(subject: Tunable, experiment: Experiment, knob: Knob) -> Iterator[Finding]:
    longest = min(subject.longest_shortlist(experiment.questions[0]), knob.most)
    if not knob.bounds_results:
        return
    if knob.current < experiment.hits.k and _short(experiment.hits) and _lengthens(experiment, knob):
        code, start, advice = "width-below-k", 2 * experiment.depth, "Keep it well above k."
        cause = f"{knob.name} is {knob.current}, below k = {experiment.hits.k}, and cuts results short."
    elif longest > max(knob.current, experiment.depth) and experiment.helps(experiment.ask({knob.name: str(longest)})):
        code, start, advice = "shortlist-cut-short", longest, "Keep it at least as high as the shortlist."
        cause = f"{knob.name} is {knob.current}, so the statement's LIMIT {longest} is never filled."
    else:
        return
    if steps := experiment.cure([knob.raised(max(start, longest)), *knob.others]):
        yield _cured(subject, code, cause, steps, advice)


def _lengthens(experiment: Experiment, knob: Knob) -> bool:
    wider = experiment.ask(knob.raised(2 * experiment.depth).steps[0])
    return bool(wider.returned.mean() > experiment.hits.returned.mean())


def _candidates_lost(subject: Tunable, experiment: Experiment, knob: Knob) -> Iterator[Finding]:
    """An index picks its candidates first. Dead rows and filters thin them out afterwards."""
    table = subject.table
    parts = [part.oid for part in subject.catalog.index_parts]
    (before,) = table.transaction.records(_INDEX_COUNTS, parts)
    kept = sum(len(answer.ids) for answer in subject.search(experiment.questions))
    (after,) = table.transaction.records(_INDEX_COUNTS, parts)
    entries, live = after["entries"] - before["entries"], after["live"] - before["live"]
    # ivfflat reads whole lists, so its dead entries cost only time until a list runs out.
    if entries and 1 - live / entries >= _NOTABLY_DEAD and (knob.bounds_results or _short(experiment.hits)):
        yield from _dead_rows(subject, experiment, knob, live / entries)
    is_thinned = subject.is_filtered and live and 1 - kept / live >= _NOTABLY_FILTERED
    if is_thinned and _short(experiment.hits) and not subject.is_as_good_as_bare():
        yield from _starved(subject, experiment, knob, kept / live)


def _closes_much_of_the_gap(experiment: Experiment, hits: Hits, goal: float) -> bool:
    """Any longer search helps a little."""
    now = experiment.hits.judged.mean()
    return experiment.helps(hits) and bool(3 * (hits.judged.mean() - now) >= goal - now)


def _dead_rows(subject: Tunable, experiment: Experiment, knob: Knob, live: float) -> Iterator[Finding]:
    """A search that is as much wider sees as many live rows as a vacuumed index would give."""
    wider = min(math.ceil(knob.current / live) if live else knob.most, knob.most)
    hits, now = experiment.ask({knob.name: str(wider)}), experiment.hits.judged.mean()
    if _closes_much_of_the_gap(experiment, hits, experiment.bar):
        yield Finding(
            "dead-rows",
            f"{1 - live:.0%} of the candidates that the index gave were deleted or outdated rows. Making up for them, "
            f"with {knob.name} = {wider}, takes recall from {now:.3f} to {hits.judged.mean():.3f}.",
            "Vacuum the table, and see whether autovacuum is off or held back. A rebuild first makes the vacuum "
            f"quicker. {UNTRIED}\n"
            f"{subject.reindex()}\nVACUUM {subject.catalog.index.table_name};",
        )


def _starved(subject: Tunable, experiment: Experiment, knob: Knob, kept: float) -> Iterator[Finding]:
    # No index helps a filter that waits for an inner LIMIT.
    is_direct = subject.longest_shortlist(experiment.questions[0]) <= experiment.depth
    is_the_loss = is_direct and is_mostly_short_lists(experiment.hits)
    if experiment.hits.judged.mean() < RUINED_BELOW:  # searching further is then slow, and its gain is plain
        experiment = experiment.fewer(_QUERIES_WHEN_STARVED)
    further = (experiment.ask(lever.steps[0]) for lever in knob.others)
    if not (is_the_loss or any(_closes_much_of_the_gap(experiment, hits, 1) for hits in further)):
        return
    cause = f"The filter drops {1 - kept:.0%} of the candidates after the index has picked them."
    advice = (
        "Where the filter picks a tenant or a category, give large ones a partial index or a partition, "
        f"and small ones a B-tree. {UNTRIED}"
    )
    if not subject.settings.knows(iterative := f"{subject.catalog.index.access_method}.iterative_scan"):
        advice = f"pgvector 0.8 adds {iterative}, which searches on until k rows pass. {advice}"
    levers = [*knob.others, knob.raised()]
    if knob.others and not experiment.is_promised:  # each try reads much of the index, and no figure must be reached
        levers = [Lever(STARVED, knob.others[0].steps[:1])]
    if steps := experiment.cure(levers):
        yield _cured(subject, STARVED, cause, steps, f"{advice} Or search further:")
    else:
        yield Finding(STARVED, cause, advice)


def _stale_lists(subject: Tunable, experiment: Experiment, knob: Knob) -> Iterator[Finding]:
    """Train lists on today's rows, here, and let them read as many rows as the index does."""
    table, catalog = subject.table, subject.catalog
    space, index = table.spaces.judged, catalog.index
    is_bare = table.scope.is_bare and not (subject.is_filtered or table.reduced)
    is_like_it = index.column_name == space.column and not index.partial and subject.is_as_good_as_bare()
    comparable = isinstance(space.codec, Dense) and (is_bare or is_like_it)
    if catalog.index.access_method != "ivfflat" or catalog.index.partitioned or not comparable:
        return
    count = f"SELECT count(*) FROM ({table.nearest_by_index(_EVERY_ROW)}) AS probed"
    iterative = {"ivfflat.iterative_scan": "off"} if subject.settings.knows("ivfflat.iterative_scan") else {}
    with table.transaction.scoped(TOWARDS_THE_INDEX | iterative | {knob.name: str(knob.current)}):
        bound = [table.bind(query) for query in experiment.questions[:_QUERIES_TO_COUNT_LISTS]]
        read = np.mean([int(cells(result)[0][0]) for result in table.transaction.pipeline(count, bound)])
    share = float(read) / table.census([]).rows
    lists, now = subject.build_option("lists"), experiment.hits.judged.mean()
    if stale := stale_lists(table, experiment, lists, knob.current, now, share):
        message, probes = stale
        more = f"\n{subject.how_to_apply({knob.name: str(probes)})}" if probes > knob.current else ""
        remedy = f"Rebuild it. {UNTRIED}\n{subject.reindex()}{more}"
        yield Finding("stale-lists", message, remedy, (knob.name,) if more else ())
