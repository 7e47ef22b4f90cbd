"""Say how much a measurement will read, and refuse to read more than allowed."""

import sys

from asktwice.measure.request import MOST_GIVEN
from asktwice.measure.setup import Setup
from asktwice.model.errors import Refusal
from asktwice.model.sizes import format_size, whole_gib


def _scans_for_each(setup: Setup) -> bool:
    return bool(setup.corpus.reference and setup.corpus.reference.counts_as_scans)


def bytes_to_read(setup: Setup, questions: int) -> int:
    cost = setup.corpus.cost()
    scans = questions if _scans_for_each(setup) else 1
    found = 2 * min(questions * setup.request.k, cost.rows)  # by the truth, and by the index
    return cost.scan * scans + cost.found_row * found + (0 if setup.request.sources[0].is_real else cost.draw)


def questions_allowed(setup: Setup, samples: int | None = None) -> int:
    """Where each takes a scan that nobody asked for, as many of each sample as `max_scan` allows; at least one."""
    if not (setup.corpus.reference and setup.corpus.reference.may_sample):
        return sys.maxsize
    cost, request = setup.corpus.cost(), setup.request
    samples = samples or len(request.sources) * request.repeats
    return max(1, (request.scan_limit - cost.draw) // max(cost.scan, 1) // samples)


def bytes_expected(setup: Setup, each: int) -> int:
    """Before so many of each source are drawn. How many a SELECT returns is not known yet, so it counts as one."""
    request, corpus, questions = setup.request, setup.corpus, 1
    if request.queries is not None:
        questions = min(len(request.queries), request.sample or MOST_GIVEN)
    elif not request.sources[0].is_real and corpus.reference:
        displaces = corpus.metric is not None and not corpus.metric.on_bits
        questions = min(each, corpus.cost().rows or each) * (len(request.sources) if displaces else 1)
    elif request.scope.shape:
        questions = len(request.scope.shape.searches)
    return bytes_to_read(setup, min(questions, questions_allowed(setup) * len(request.sources)))


def afford(setup: Setup, size: int, announce: bool = True) -> int:
    index, corpus, limit = setup.index, setup.corpus, setup.request.scan_limit
    if announce:
        shared = f", in one scan shared with {', '.join(setup.shared_with)}" if setup.shared_with else ""
        is_uncounted = corpus.reference is not None and not _scans_for_each(setup)
        beside = ", while the server scans it once for each query" * is_uncounted
        setup.progress.announce(f"{setup.name}: reading about {format_size(size)} of {index.table}{shared}{beside}")
    if size <= limit:
        return size
    ways = [f"allow it with `max_scan='{whole_gib(size)}'`, best on a standby"]
    if corpus.scans_only_its_scope and not setup.request.traffic_files:
        ways.append("narrow it with `where=`")
    if corpus.reference:
        ways.append("ask fewer queries with `sample=`")
    elif corpus.has_exact_search:
        ways.append("copy only the rows that are found, with `truth='server'`")
    how = ", in one scan for each query" * _scans_for_each(setup)
    raise Refusal(
        "scan-too-large",
        f"The truth would read about {format_size(size)}{how}, and `max_scan=` is {format_size(limit)}.",
        f"You can {', or '.join(ways)}.",
    )
