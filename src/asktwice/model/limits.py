"""The limits on sizes and counts. docs/limits.md states them."""

import os
import sys
from contextlib import suppress

from asktwice.model.errors import ArgumentError, InputError
from asktwice.model.sizes import format_size

# Places in lists of neighbours that no row can fill. Up to _ANY_K a query, only the memory limits them.
MOST_EMPTY, _ANY_K = 10_000_000, 10_000
# Values of a knob, combinations of a sweep, and rounds of a benchmark.
MOST_STEPS = 100_000
# The least that a neighbour takes, while its list is sorted. So nothing that could have run is refused.
_NEIGHBOUR_BYTES = 64


def _memory() -> int:
    """The machine's, or this process's limit if that is lower."""
    with suppress(ImportError, ValueError, OSError):  # Windows has neither
        import resource

        whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
        return limit if 0 < (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) < whole else whole
    return sys.maxsize


def require_memory(things: str, size: int, remedy: str) -> None:
    if size > (limit := _memory()):
        need = f"they need at least {format_size(size)}, and the limit here is {format_size(limit)}"
        raise InputError(f"{things} do not fit in memory: {need}. {remedy}")


def require_lists(queries: int, k: int) -> None:
    lists = f"{k:,} neighbours for each of {queries:,} queries"
    require_memory(lists, max(queries, 1) * int(k) * _NEIGHBOUR_BYTES, "Lower `k=`, or ask fewer queries.")


def require_k(k: int, rows: int) -> None:
    """Of a search that someone else runs, which may set aside k places however few rows it has."""
    if k > (most := max(rows, MOST_EMPTY)):
        limit = f"{MOST_EMPTY:,} or the number of rows, whichever is more"
        raise ArgumentError("k", f"{k:,} is past the limit, which is {limit}. Give at most {most:,}.")


def require_padded_lists(queries: int, k: int, rows: int) -> None:
    """Of lists that are k long however few rows fill them."""
    if k > _ANY_K and (empty := queries * (int(k) - rows)) > MOST_EMPTY:
        most = max(_ANY_K, rows + MOST_EMPTY // queries)
        cause = f"{k:,} on {rows:,} rows would pad the lists with {empty:,} empty places"
        raise ArgumentError("k", f"{cause}, and the limit is {MOST_EMPTY:,}. Give at most {most:,}.")
    require_lists(queries, k)


def require_steps(argument: str, count: int, things: str) -> None:
    if count > MOST_STEPS:
        raise ArgumentError(argument, f"there are more {things} than the limit of {MOST_STEPS:,}. Give fewer.")
