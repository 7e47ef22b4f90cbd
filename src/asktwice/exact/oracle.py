"""Fold blocks of rows into each query's exact top-k."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from asktwice.exact import masks
from asktwice.exact.arrays import Allowed, Positions
from asktwice.exact.bounds import MEASURE_COST, survivors
from asktwice.exact.dense import DenseTile
from asktwice.exact.layout import (
    IN_PLACE_VALUES,
    TILE_VALUES,
    as_matrix,
    as_run,
    check_dimensions,
    cut,
    spans,
    tile_form,
)
from asktwice.exact.masks import EVERY_PAIR, Mask
from asktwice.exact.nearest import Nearest
from asktwice.exact.processor import PANEL
from asktwice.exact.returned import Returned, expand
from asktwice.exact.scratch import Scratch
from asktwice.exact.sifting import pays_to_round
from asktwice.exact.threads import run_all, thread_count
from asktwice.exact.tile import Tile
from asktwice.model.errors import InputError
from asktwice.model.limits import require_lists
from asktwice.model.metric import Metric
from asktwice.model.vectors import Block, Floats, Ids, Truth, Vectors

# Rows of a block that are sorted by group and cut into tiles at one time.
SLAB_ROWS = 2**17
# Queries that a sieve takes at one time, and pairs whose scores any other screen holds at one time.
SIEVE_SPAN, SCORED_PAIRS = 2048, 2**20
# Up to this many pairs are measured in less time than it takes to set up a screen.
FEW_PAIRS = 512
# Below this many pairs and rows, threads cost more than they save.
THREADED_PAIRS, THREADED_ROWS = 2**17, 2**12
# Measuring a pair costs about this many times its share of a masked sieve.
MEASURE_COST_BESIDE_SIEVE = 150
# Pairs measured at one time.
PAIR_SPAN = 2**17
# A guess takes every so-manieth row, and is too near about once in 10,000 queries. It pays from this k, if
# the sample has this many rows for each that it keeps.
GUESS_STRIDE, GUESS_DEVIATIONS, GUESS_FROM_K, GUESS_FROM_ROWS = 16, 4.5, 32, 16


@dataclass(frozen=True)
class _Rows:
    """A tile of a block, in order of group, beside the queries in the same form."""

    tile: Tile
    queries: Tile
    ids: Ids
    groups: Ids
    allowed: Allowed
    scratch: Scratch


class Oracle:
    """Exact neighbours of `queries` among all the blocks added, whatever their sizes and order.

    `returned` holds ids, padded with NO_ROW, whose distances to their query are wanted too. With `groups`,
    one for each query, a row is eligible only for the queries of its group. A vector with NaN or inf, or a
    zero vector under cosine, has no distances. One thread at a time may call an oracle.

    `within` is a head start: for each query, a distance that k eligible rows are known to be within, by the
    oracle's own arithmetic. Rows beyond it may be left out, so those k must be added or merged in too.

    `lines` gives each query's line in the masks of `add`, where several share one. Queries with one line, or
    else of one of `kinds`, are screened side by side, so that rows which none of them may have cost nothing.
    """

    def __init__(
        self,
        queries: Vectors,
        k: int,
        metric: Metric,
        *,
        returned: Ids | None = None,
        groups: Ids | None = None,
        within: Floats | None = None,
        lines: Ids | None = None,
        kinds: Ids | None = None,
    ) -> None:
        vectors = as_matrix(queries)
        if vectors.ndim != 2:
            raise InputError(f"The queries have shape {vectors.shape}. Give a matrix with one query a row.")
        if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
            raise InputError(f"k is {k!r}. Give a whole number, 1 or more.")
        # The lists are `_k` long. That grows with the rows, and leaves an empty place until it is the k asked for.
        self._k, self._asked, self._metric, self._count = 1, int(k), Metric.parse(metric), vectors.shape[0]
        self._grouped = groups is not None
        groups = np.zeros(self._count, np.int64) if groups is None else np.asarray(groups, np.int64)
        returned = np.empty((self._count, 0), np.int64) if returned is None else np.array(returned, np.int64)
        within = np.full(self._count, np.inf) if within is None else np.asarray(within, np.float64)
        if not groups.shape == within.shape == (self._count,) or returned.ndim != 2 or len(returned) != self._count:
            raise ValueError(f"`groups`, `returned` and `within` need one entry for each of {self._count} queries.")

        # From here on a query is its position among those that have distances, in order of group.
        with np.errstate(all="ignore"):
            usable = np.flatnonzero(tile_form(self._metric, vectors)(vectors, self._metric, Scratch()).defined)
        lines = np.arange(self._count) if lines is None else np.asarray(lines, np.int64)
        self._places = usable[np.lexsort(((lines if kinds is None else kinds)[usable], groups[usable]))]
        self._lines, self._fewest_lines = lines[self._places], int(lines.max(initial=-1)) + 1
        self._groups = groups[self._places]
        self._vectors = vectors[self._places]
        self._queries: dict[type[Tile], Tile] = {}
        self._nearest = Nearest(len(self._places), self._k, within[self._places])
        self._returned = Returned(returned, self._places)
        self._idle_scratch: list[Scratch] = []
        self._rows = 0

    def add(self, block: Block, mask: Mask | None = None) -> Ids:
        """Scan a block. `mask` says which rows are eligible: (rows,) for all queries, or (lines, rows).

        Returns the places in the block of the eligible rows that have no distances.
        """
        block, mask = self._checked(block, mask)
        self._rows += len(block.ids)
        if self._k <= self._rows and self._k < self._asked:
            require_lists(self._count, min(self._asked, self._rows))
            self._k = min(self._asked, self._rows + self._rows // 4 + 1)
            self._nearest.widen(self._k)
        if not len(block.ids) or not len(self._places):
            return np.empty(0, np.int64)
        form = tile_form(self._metric, self._vectors, block.vectors)
        if form not in self._queries:
            with np.errstate(all="ignore"):
                self._queries[form] = form(self._vectors, self._metric, Scratch())
        undefined = [np.empty(0, np.int64)]
        for slab in spans(len(block.ids), SLAB_ROWS):
            allowed = masks.pack(mask[:, slab], self._lines) if mask is not None and mask.ndim == 2 else EVERY_PAIR
            places, pairs = self._eligible(block, mask, allowed, slab)
            threads = thread_count() if pairs >= THREADED_PAIRS or len(places) >= THREADED_ROWS else 1
            is_plain = not (allowed.size or self._grouped)
            guessed = self._guess(form, block, places, threads) if is_plain and self._nearest.is_empty else None
            in_place = self._sifts_in_place(block, form) and pays_to_round(allowed)
            size = IN_PLACE_VALUES if in_place and len(places) == slab.stop - slab.start else TILE_VALUES
            scan = partial(self._scan, form, block, allowed, slab.start, undefined, in_place=in_place)
            run_all(scan, cut(block.vectors, places, threads, size), threads)
            if guessed is not None:
                self._mend(guessed, block, places)
        return np.sort(np.concatenate(undefined))

    def _sifts_in_place(self, block: Block, form: type[Tile]) -> bool:
        queries = self._queries[form]
        is_plain = block.vectors.dtype == np.float32 and not self._grouped
        return is_plain and isinstance(queries, DenseTile) and queries.sifts_in_place

    def _guess(self, form: type[Tile], block: Block, places: Ids, threads: int) -> Floats | None:
        """Start from a distance that k of these rows are very likely within, judging by a sample of them.

        Without it the first rows are nearly all among the k nearest so far, and each must be measured.
        """
        expected = self._k / GUESS_STRIDE
        rank, sample = math.ceil(expected + GUESS_DEVIATIONS * math.sqrt(expected)), places[::GUESS_STRIDE]
        if self._k < GUESS_FROM_K or len(sample) < GUESS_FROM_ROWS * rank:
            return None
        pilot = copy.copy(self)
        pilot._k, pilot._nearest = rank, Nearest(len(self._places), rank, np.full(len(self._places), np.inf))
        pilot._returned = Returned(np.empty((self._count, 0), np.int64), self._places)
        run_all(partial(pilot._scan, form, block, EVERY_PAIR, 0, []), cut(block.vectors, sample, threads), threads)
        self._nearest.guess = pilot._nearest.edges(slice(None))
        return self._nearest.guess

    def _mend(self, guessed: Floats, block: Block, places: Ids) -> None:
        """A list that ends within its guess has lost nothing by it. The others are made again, with no guess."""
        self._nearest.guess = None
        if len(wrong := np.flatnonzero(self._nearest.edges(slice(None)) > guessed)):
            again = Oracle(self._vectors[wrong], self._k, self._metric)
            again._nearest.is_empty = False
            again.add(Block(block.ids[places], block.vectors[as_run(places)]))
            self._nearest.put(wrong, again._nearest)

    def finish(self, padded: bool = True) -> Truth:
        """What has been found so far. Unless `padded` to k, the lists may stop after one empty place."""
        self._idle_scratch.clear()
        nearest = self._nearest.ranked(self._places, self._count)
        return Truth(nearest.padded(self._asked) if padded else nearest, self._returned.ranked(), self._rows)

    def _checked(self, block: Block, mask: Mask | None) -> tuple[Block, Mask | None]:
        ids, vectors = np.asarray(block.ids), as_matrix(block.vectors)
        size = len(ids)
        if vectors.shape[:1] != (size,) or (size and (vectors.ndim != 2 or ids.min() < 0)):
            raise ValueError("A block needs one vector for each id, and no negative id.")
        if size and self._count:
            check_dimensions(self._vectors, vectors, self._metric, f"the row with id {ids[0]}")
        if size and self._grouped and np.shape(block.groups) != (size,):  # type: ignore[arg-type]
            raise ValueError("The queries have groups, so a block needs a group for each row.")
        if mask is not None:
            mask = np.asarray(mask)
            fits = mask.shape == (size,) or (mask.shape[1:] == (size,) and len(mask) >= self._fewest_lines)
            if not fits or (mask.size and mask.dtype != np.bool_):
                raise ValueError(f"A mask must be bool, of shape ({size},) or ({self._fewest_lines}, {size}).")
        return Block(ids, vectors, np.asarray(block.groups) if self._grouped else None), mask

    def _eligible(self, block: Block, mask: Mask | None, allowed: Allowed, slab: slice) -> tuple[Ids, int]:
        """The rows that some query may have, in order of group, and the most pairs that they can make."""
        places = np.arange(slab.start, slab.stop)
        if mask is not None:
            places = places[mask[slab] if mask.ndim == 1 else np.bitwise_or.reduce(allowed) != 0]
        if block.groups is None:
            return places, len(places) * len(self._places)
        groups = block.groups[places].astype(np.int64)
        askers = np.searchsorted(self._groups, groups, "right") - np.searchsorted(self._groups, groups)
        return places[askers > 0][np.argsort(groups[askers > 0], kind="stable")], int(askers.sum())

    def _scan(
        self,
        form: type[Tile],
        block: Block,
        allowed: Allowed,
        first: int,
        undefined: list[Ids],
        places: Ids,
        in_place: bool = False,
    ) -> None:
        """Scan one tile. `allowed` covers the block's rows from `first`."""
        try:
            scratch = self._idle_scratch.pop()
        except IndexError:
            scratch = Scratch()
        make = partial(DenseTile, in_place=True) if in_place else form
        # Overflow in a screen is expected, and allowed for in its bounds.
        with np.errstate(all="ignore"):
            tile = make(block.vectors[as_run(places)], self._metric, scratch)
            if not tile.defined.all():
                undefined.append(places[~tile.defined])
                places = places[tile.defined]
                tile = form(block.vectors[places], self._metric, scratch)
            groups = np.zeros_like(places) if block.groups is None else block.groups[places].astype(np.int64)
            ids = block.ids[places].astype(np.int64)
            own = masks.of_rows(allowed, as_run(places - first)) if allowed.size else allowed
            rows = _Rows(tile, self._queries[form], ids, groups, own, scratch)
            if self._returned.watching:
                self._record_returned(rows)
            if isinstance(tile, DenseTile) and not allowed.size and len(surplus := tile.surplus(ids, groups, self._k)):
                tile = form(block.vectors[np.delete(places, surplus)], self._metric, scratch)
                rows = replace(rows, tile=tile, ids=np.delete(ids, surplus), groups=np.delete(groups, surplus))
            for queries, found in self._candidates(rows):
                for span in spans(len(found), PAIR_SPAN):
                    distances = self._measure(rows, queries[span], found[span])
                    self._nearest.offer(queries[span], found[span], distances, rows.ids, tile.norms(found[span]))
        self._idle_scratch.append(scratch)

    def _candidates(self, rows: _Rows) -> Iterator[tuple[Positions, Positions]]:
        """Batches of eligible pairs, which hold every pair of the tile that belongs in the result."""
        row_starts = np.flatnonzero(np.diff(rows.groups, prepend=~rows.groups[:1]))
        groups, sizes = rows.groups[row_starts], np.diff(row_starts, append=len(rows.groups))
        starts, stops = np.searchsorted(self._groups, groups), np.searchsorted(self._groups, groups, "right")
        sieved = rows.tile if isinstance(rows.tile, DenseTile) and rows.tile.has_sieve else None
        cost = MEASURE_COST_BESIDE_SIEVE if sieved else MEASURE_COST
        if rows.allowed.size and masks.count(rows.allowed) * cost <= (stops - starts) @ sizes:
            listed = masks.listed(rows.allowed)
            matching = self._groups[listed[0]] == rows.groups[listed[1]]
            yield listed[0][matching], listed[1][matching]
            return
        few = (stops - starts) * sizes <= FEW_PAIRS
        if few.any():
            # However many small groups there are, they cost one batch.
            found, queries = expand(np.repeat(starts, sizes), np.repeat(np.where(few, stops, starts), sizes))
            allowed = self._allowed(rows, queries, found)
            yield queries[allowed].astype(np.int32), found[allowed].astype(np.int32)
        for group in np.flatnonzero(~few):
            row_span = slice(int(row_starts[group]), int(row_starts[group] + sizes[group]))
            for asking, kept in self._screen_group(rows, sieved, int(starts[group]), int(stops[group]), row_span):
                yield asking, kept + row_span.start

    def _screen_group(
        self, rows: _Rows, sieved: DenseTile | None, start: int, stop: int, row_span: slice
    ) -> Iterator[tuple[Positions, Positions]]:
        """Sift as far as the data allows, pass the next few queries to the other screens, and try again.

        A sieve that gets nowhere is not tried again on this tile.
        """
        allowed = masks.of_rows(rows.allowed, row_span)
        while start < stop:
            if sieved and isinstance(rows.queries, DenseTile):
                span = slice(start, min(start + SIEVE_SPAN, stop))
                sifted = sieved.sift(rows.queries, span, row_span, self._nearest.edges(span), self._k, allowed)
                yield sifted.queries, sifted.rows
                if (start := sifted.reached) == span.stop:
                    continue
                if start == span.start:
                    sieved = None
            step = SCORED_PAIRS // max(row_span.stop - row_span.start, SIEVE_SPAN) // PANEL * PANEL
            span = slice(start, start := min(start + max(step, PANEL), stop))
            yield self._screen(rows, span, row_span, allowed)

    def _screen(self, rows: _Rows, span: slice, row_span: slice, allowed: Allowed) -> tuple[Positions, Positions]:
        for bounds in rows.tile.screens(rows.queries, span, row_span, self._nearest.edges(span)):
            queries, found = survivors(bounds, self._k, allowed, span.start, rows.scratch)
            needless = len(found) - self._k * len(bounds.scores)
            if needless * MEASURE_COST <= bounds.scores.size:
                break
        return queries, found

    def _record_returned(self, rows: _Rows) -> None:
        queries, ranks, found = self._returned.find(rows.ids)
        if len(found):
            allowed = self._allowed(rows, queries, found)
            queries, ranks, found = queries[allowed], ranks[allowed], found[allowed]
            distances = self._measure(rows, queries.astype(np.int32), places := found.astype(np.int32))
            self._returned.record(queries, ranks, distances, rows.tile.norms(places)[found])

    def _allowed(self, rows: _Rows, queries: Ids, found: Ids) -> Mask:
        return np.asarray((self._groups[queries] == rows.groups[found]) & masks.holds(rows.allowed, queries, found))

    def _measure(self, rows: _Rows, queries: Positions, found: Positions) -> Floats:
        distances = rows.tile.distances(rows.queries, queries, found)
        if (lost := np.isnan(distances)).any():
            pair = lost.argmax()
            raise overflow(self._metric, int(self._places[queries[pair]]), int(rows.ids[found[pair]]))
        return distances


def overflow(metric: Metric, query: int, row: int) -> InputError:
    return InputError(
        f"The {metric} distance from query {query} to row {row} overflows float64. Scale the vectors down."
    )
