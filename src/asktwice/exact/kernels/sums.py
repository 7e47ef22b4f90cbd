"""The exact sums: in float64, from the first column to the last.

One such sum waits on itself, so LANES of them run side by side, each in its own lane of a vector.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from asktwice.exact.arrays import Positions, Screened
from asktwice.exact.kernels.decorators import kernel
from asktwice.exact.kernels.instructions import call
from asktwice.model.vectors import Floats

LANES = 8
_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)
_INDEX = ir.IntType(64)


def _transposed(builder: Any, lines: list[Any]) -> list[Any]:
    def picked(left: Any, right: Any, places: list[int]) -> Any:
        return builder.shuffle_vector(left, right, ir.VectorType(ir.IntType(32), LANES)(places))

    for step in (1, 2, 4):
        low = [LANES + lane - step if lane & step else lane for lane in range(LANES)]
        high = [place + step for place in low]
        lines = [picked(lines[at & ~step], lines[at | step], high if at & step else low) for at in range(LANES)]
    return lines


def _summing(power: int) -> Any:
    """Sums |q - x| to this power, or q·x for power 0, for the LANES pairs from `first`.

    It stops at the last whole multiple of LANES columns, and `sums` must have room for every lane.
    """

    def term(builder: Any, left: Any, right: Any) -> Any:
        if power == 0:
            return builder.fmul(left, right)
        gap = builder.fsub(left, right)
        if power == 2:
            return builder.fmul(gap, gap)
        return call(builder, f"fabs.v{LANES}f64", _DOUBLES, gap)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        queries, values, which, rows, sums = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:-1], arguments, strict=False)
        )
        width, first = builder.extract_value(values.shape, 1), arguments[-1]

        def start(vectors: Any, picks: Any, lane: int) -> Any:
            pick = builder.load(builder.gep(picks.data, [builder.add(first, _INDEX(lane))]))
            return builder.gep(vectors.data, [builder.mul(builder.sext(pick, _INDEX), width)])

        def vector_at(pointer: Any, offset: Any) -> Any:
            at = builder.gep(pointer, [offset])
            return builder.bitcast(at, ir.VectorType(pointer.type.pointee, LANES).as_pointer())

        def widened(pointer: Any, column: Any) -> Any:
            some = builder.load(vector_at(pointer, column), align=1)
            return some if some.type == _DOUBLES else builder.fpext(some, _DOUBLES)

        pairs = [(start(queries, which, lane), start(values, rows, lane)) for lane in range(LANES)]
        total = cgutils.alloca_once_value(builder, _DOUBLES(None))
        whole = builder.and_(width, _INDEX(-LANES))
        with cgutils.for_range_slice(builder, _INDEX(0), whole, _INDEX(LANES)) as (column, _):
            terms = [term(builder, widened(query, column), widened(row, column)) for query, row in pairs]
            for one_column in _transposed(builder, terms):
                builder.store(builder.fadd(builder.load(total), one_column), total)
        builder.store(builder.load(total), vector_at(sums.data, first), align=1)

    def typed(_typing: Any, queries: Any, values: Any, which: Any, rows: Any, sums: Any, _first: Any) -> Any:
        return types.void(queries, values, which, rows, sums, types.int64), emit

    return intrinsic(typed)


_products, _gaps, _squared_gaps = map(_summing, range(3))


@kernel
def sum_pairs(queries: Screened, values: Screened, which: Positions, rows: Positions, power: int, sums: Floats) -> None:
    """Sum |q - x| to the given power, or q·x for power 0."""
    width = values.shape[1]
    for first in range(0, len(rows), LANES):
        done = 0
        if first + LANES <= len(rows):
            done = width - width % LANES
            if power == 0:
                _products(queries, values, which, rows, sums, first)
            elif power == 1:
                _gaps(queries, values, which, rows, sums, first)
            else:
                _squared_gaps(queries, values, which, rows, sums, first)
        for pair in range(first, min(first + LANES, len(rows))):
            total = sums[pair] if done else 0.0
            for column in range(done, width):
                left, right = np.float64(queries[which[pair], column]), np.float64(values[rows[pair], column])
                gap = left - right
                total += left * right if power == 0 else gap * gap if power == 2 else abs(gap)
            sums[pair] = total
