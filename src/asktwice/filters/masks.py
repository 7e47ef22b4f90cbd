"""Evaluate many filters over a block of records, a column at a time."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asktwice.filters import Filter, tree
from asktwice.filters.evaluate import MISSING, holds, kind_of, look_up
from asktwice.model.vectors import Block, Ids

Mask = NDArray[np.bool_]
# Pairs of a filter and a row that are evaluated at one time, so that they stay in the processor's cache.
_PAIRS = 2**19
_KINDS = {bool: bool, int: float, float: float, str: str}


class Masks:
    """A filter for each query, or None. Equal ones share a line, and those of one shape are evaluated together."""

    def __init__(self, filters: Sequence[Filter | None]) -> None:
        distinct = {repr(filter): filter or tree.And(()) for filter in filters}
        places = {text: place for place, text in enumerate(distinct)}
        self._distinct = list(distinct.values())
        self.of_query = np.array([places[repr(filter)] for filter in filters], np.int64)
        self._shapes: dict[Hashable, list[int]] = defaultdict(list)
        for line, filter in enumerate(self._distinct):
            self._shapes[tree.fold(filter, lambda word, parts: (word, *parts), lambda one: (one.key,))].append(line)

    def of_block(self, block: Block) -> Mask:
        return self.over(block.payloads)

    def over(self, payloads: Sequence[Mapping[str, Any] | None]) -> Mask:
        """(distinct filters, rows), as `filters.matches` would give it. Index it with `of_query`."""

        @cache
        def column(key: tree.Key) -> _Column:
            name, *within = key
            cells = [one.get(name, MISSING) if type(one) is dict else look_up(key[:1], one) for one in payloads]
            return _Column([look_up(key[1:], cell) for cell in cells] if within else cells)

        rows = len(payloads)
        mask, step = np.empty((len(self._distinct), rows), bool), max(1, _PAIRS // max(rows, 1))
        for lines in self._shapes.values():
            for some in (lines[start : start + step] for start in range(0, len(lines), step)):
                mask[some] = _masks([self._distinct[line] for line in some], column, rows)
        return mask


def _masks(nodes: Sequence[Any], column: Callable[[tree.Key], "_Column"], rows: int) -> Mask:
    """Of filters of one shape. Not nested in `over`: a closure that calls itself would keep each block's records."""
    first = nodes[0]
    if isinstance(first, tree.Not):
        return ~_masks([node.part for node in nodes], column, rows)
    if isinstance(first, tree.And | tree.Or):
        join = np.logical_and if isinstance(first, tree.And) else np.logical_or
        mask = np.full((len(nodes), rows), join.identity, bool)
        for parts in zip(*(node.parts for node in nodes), strict=True):
            join(mask, _masks(parts, column, rows), out=mask)
        return mask
    return column(first.key).where(nodes)


class _Column:
    """Each cell as its rank among the distinct values, so that a comparison holds for a range of ranks.

    Python sorts them, a kind at a time, so integers of any size compare exactly. Lists and the like come last.
    """

    def __init__(self, cells: list[Any]) -> None:
        types, keys = set(map(type, cells)) - {type(None), type(MISSING)}, cells
        if not (types <= {str, int, float} or types == {bool}):  # True is not 1, and a list has no hash
            keys = [cell if type(cell) in (str, int, float) else (repr(cell),) for cell in cells]
        distinct, of_kind = dict(zip(keys, cells, strict=True)), defaultdict(list)
        for key, value in distinct.items():
            of_kind[_KINDS[type(value)] if type(value) in _KINDS and value == value else None].append(key)
        order: list[Any] = []
        self._spans: dict[type, tuple[int, int]] = {}
        for kind in (bool, float, str):
            self._spans[kind] = len(order), len(order) + len(of_kind[kind])
            order += sorted(of_kind[kind])
        self._ranked = len(order)
        order += of_kind[None]
        self._values = [distinct[key] for key in order]
        self._is_plain = all(value is None or value is MISSING for value in self._values[self._ranked :])
        ranks = dict(zip(order, range(len(order)), strict=True))
        self._ranks = np.fromiter(map(ranks.__getitem__, keys), np.min_scalar_type(len(order)), len(keys))

    def where(self, conditions: Sequence[Any]) -> Mask:
        if self._is_plain and all(type(one) is tree.Compare and one.operator != "!=" for one in conditions):
            spans = np.array([self._span(one.operator, one.value) for one in conditions], self._ranks.dtype)
            # Unsigned, so a rank below the span wraps round to one above it.
            return np.asarray(self._ranks - spans[:, :1] < spans[:, 1:] - spans[:, :1])
        if all(type(one) is tree.Has for one in conditions):
            mask = np.zeros((len(conditions), len(self._ranks)), bool)
            for line, one in enumerate(conditions):
                if (rows := self._holders.get((kind_of(one.value), one.value))) is not None:
                    mask[line, rows] = True
            return mask
        return np.array([self._held(one) for one in conditions]).take(self._ranks, axis=1)

    @cached_property
    def _holders(self) -> dict[tuple[type, tree.Scalar], Ids]:
        """The rows whose list holds each value. Sets of tags seldom repeat, so their ranks save nothing."""
        rows = defaultdict(list)
        for row, rank in enumerate(self._ranks.tolist()):
            for value in cell if isinstance(cell := self._values[rank], list | tuple) else ():
                if (kind := kind_of(value)) is not object and value == value:
                    rows[kind, value].append(row)
        return {key: np.array(found) for key, found in rows.items()}

    def _span(self, sign: str, wanted: tree.Scalar) -> tuple[int, int]:
        low, high = self._spans.get(kind_of(wanted), (0, 0)) if wanted == wanted else (0, 0)
        if sign[0] != "<":
            low = (bisect_right if sign == ">" else bisect_left)(self._values, wanted, low, high)
        if sign[0] != ">":
            high = (bisect_left if sign == "<" else bisect_right)(self._values, wanted, low, high)
        return low, high

    def _held(self, condition: tree.Condition) -> Mask:
        """For each distinct value."""
        held, is_negated = np.zeros(len(self._values), bool), isinstance(condition, tree.NotIn)
        match condition:
            case tree.Compare(_, sign, wanted):
                held[slice(*self._span(sign, wanted))], is_negated = True, sign == "!="
            case tree.In(_, listed) | tree.NotIn(_, listed):
                for wanted in listed:
                    held[slice(*self._span("=", wanted))] = True
            case tree.Contains(_, text):
                texts = slice(*self._spans[str])
                held[texts] = [text in value for value in self._values[texts]]
        held ^= is_negated
        held[self._ranked :] = [holds(condition, value) for value in self._values[self._ranked :]]
        return held
