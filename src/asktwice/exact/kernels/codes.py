"""Round vectors to the bytes that the sieve multiplies, in about the time that it takes to read them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from asktwice.exact.arrays import Screened, Singles
from asktwice.exact.kernels.decorators import kernel, reordering_kernel
from asktwice.exact.kernels.dense import move
from asktwice.exact.kernels.instructions import LINE, bits_of, call, float_of, nearest_whole, prefetch, square_root
from asktwice.exact.processor import RUN, sums_in_runs
from asktwice.exact.sieve import (
    GROWTH,
    LARGEST,
    LEAST,
    LEVELS,
    MARGIN,
    PAIR_SUM,
    ROW_OFFSET,
    RUN_LENGTH,
    SHARE_OF_LENGTH,
    Coded,
)
from asktwice.model.vectors import Floats

_IN_RUNS = sums_in_runs()
_WORD, _INDEX, _DOUBLE = ir.IntType(32), ir.IntType(64), ir.DoubleType()
_FLOATS, _WORDS = ir.VectorType(ir.FloatType(), RUN), ir.VectorType(_WORD, RUN)
_FUSED = ["contract"]
# Values beyond the next vector's start at which fetching ahead begins.
_LEAD = 512


@kernel
def quantise(vectors: Screened, by: Floats, centre: Floats, coded: Coded, squares: Floats, of_queries: bool) -> None:
    """Each vector's codes, step, error, length and sum of squares. With no centre, of `coded.moved` as it is."""
    for row in range(len(squares)):
        values, terms = coded.moved[row], coded.terms[row]
        if len(centre):
            squares[row] = move(vectors[row], by[row], centre, values)
        top, longest, total = _extent(values)
        if not len(centre):
            squares[row] = total
        if not top <= LARGEST:
            terms[0], terms[1], terms[2] = 0, np.inf, np.inf
            continue
        least_step = max(top, LEAST) * (1 / LEVELS)
        if _IN_RUNS:
            least_step = max(least_step, square_root(longest) * (1 / RUN_LENGTH))
            if of_queries:
                least_step = max(least_step, _heaviest_pair(values) * (1 / PAIR_SUM))
        inverse = np.float32(1 / least_step)
        lost = _round(values, inverse, coded.codes[row])
        step, norm = 1 / np.float64(inverse), square_root(squares[row])
        error = step * (square_root(lost) * GROWTH + MARGIN) + SHARE_OF_LENGTH * norm
        terms[0], terms[1], terms[2] = step, error, (norm + error) * GROWTH


@kernel
def scale_terms(terms: Singles, by: Floats) -> None:
    for row in range(len(by)):
        for term in range(3):
            terms[row, term] *= by[row]


@kernel
def _heaviest_pair(values: Singles) -> Any:
    most = np.int32(0)
    for pair in range(len(values) // 2):
        most = max(most, np.int32(bits_of(values[2 * pair] + values[2 * pair + 1]) & 0x7FFFFFFF))
    return float_of(most)


@reordering_kernel
def _extent(values: Singles) -> tuple[float, float, float]:
    """The largest size, at least the sum of the squares that share any 16-bit sum, and the sum of all squares."""
    top, longest, total = _extent_of_runs(values)
    rest, last = values[len(values) - len(values) % RUN :], 0.0
    for column in range(len(rest)):
        top = max(top, np.int32(bits_of(rest[column]) & 0x7FFFFFFF))
        last += np.float64(rest[column]) * np.float64(rest[column])
    return float_of(top), max(longest, last), total + last


@reordering_kernel
def _round(values: Singles, inverse: np.float32, codes: NDArray[np.uint8]) -> Any:
    """Returns the sum of the squares of what rounding lost, in steps."""
    lost, whole = _round_runs(values, inverse, codes), len(values) - len(values) % RUN
    rest, codes = values[whole:], codes[whole:]
    for column in range(len(rest)):
        steps = rest[column] * inverse
        code = nearest_whole(steps)
        codes[column] = np.int32(code) + ROW_OFFSET
        lost += (steps - code) * (steps - code)
    for column in range(len(rest), len(codes)):
        codes[column] = ROW_OFFSET
    return lost


def _folded(b: Any, vector: Any, join: Callable[[Any, Any], Any], lanes: int) -> Any:
    """Joins the values whose places are the same modulo `lanes`. One lane comes back as a number."""
    while (half := vector.type.count // 2) >= lanes:
        vector = join(*(_picked(b, vector, range(at, at + half)) for at in (0, half)))
    return vector if lanes > 1 else b.extract_element(vector, _WORD(0))


def _picked(b: Any, vector: Any, places: Sequence[int]) -> Any:
    return b.shuffle_vector(vector, vector, ir.VectorType(_WORD, len(places))(list(places)))


@contextmanager
def _runs(b: Any, values: Any, half: int) -> Iterator[tuple[Any, Any]]:
    """Each whole run's column and values. Each of the two passes over a vector fetches one `half` of a later one."""
    ahead = b.add(_INDEX(_LEAD), b.lshr(b.mul(values.nitems, _INDEX(2 + half)), _INDEX(1)))
    with cgutils.for_range_slice(b, _INDEX(0), b.and_(values.nitems, _INDEX(-RUN)), _INDEX(RUN)) as (column, _):
        for more in range(0, RUN // 2, LINE):
            prefetch(b, b.gep(values.data, [b.add(b.add(ahead, b.lshr(column, _INDEX(1))), _INDEX(more))]))
        yield column, b.load(b.bitcast(b.gep(values.data, [column]), _FLOATS.as_pointer()), align=4)


def _extent_typed(_typing: Any, values: Any) -> Any:
    def emit(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
        def larger(left: Any, right: Any) -> Any:
            compare = b.icmp_signed if left.type.element == _WORD else b.fcmp_ordered
            return b.select(compare(">", left, right), left, right)

        plus, four = partial(b.fadd, flags=_FUSED), ir.VectorType(_DOUBLE, 4)
        top, longest, total = (cgutils.alloca_once_value(b, of(None)) for of in (ir.VectorType(_WORD, 8), four, four))
        with _runs(b, context.make_array(values)(context, b, arguments[0]), 0) as (_, some):
            sizes = b.and_(b.bitcast(some, _WORDS), _WORDS([0x7FFFFFFF] * RUN))
            b.store(larger(_folded(b, sizes, larger, 8), b.load(top)), top)
            wide = b.fpext(some, ir.VectorType(_DOUBLE, RUN))
            sums = _folded(b, b.fmul(wide, wide, flags=_FUSED), plus, 4)
            b.store(larger(plus(sums, _picked(b, sums, [1, 0, 3, 2])), b.load(longest)), longest)
            b.store(plus(sums, b.load(total)), total)
        ends = (_folded(b, b.load(kept), join, 1) for kept, join in ((top, larger), (longest, larger), (total, plus)))
        return context.make_tuple(b, signature.return_type, list(ends))

    return types.Tuple([types.int32, types.float64, types.float64])(values), emit


def _round_typed(_typing: Any, values: Any, _inverse: Any, codes: Any) -> Any:
    def emit(context: Any, b: Any, _signature: Any, arguments: Any) -> Any:
        plus, as_bytes = partial(b.fadd, flags=_FUSED), ir.VectorType(ir.IntType(8), RUN)
        inverse = _picked(b, b.insert_element(_FLOATS(None), arguments[1], _WORD(0)), [0] * RUN)
        lost = cgutils.alloca_once_value(b, ir.VectorType(ir.FloatType(), 8)(None))
        with _runs(b, context.make_array(values)(context, b, arguments[0]), 1) as (column, some):
            steps = b.fmul(some, inverse)
            rounded = call(b, f"rint.v{RUN}f32", _FLOATS, steps)
            whole, gaps = b.fptosi(rounded, _WORDS), b.fsub(steps, rounded)
            for name, limit in (("smax", -128), ("smin", 127)):  # changes nothing, but picks faster instructions
                whole = call(b, f"{name}.v{RUN}i32", _WORDS, whole, _WORDS([limit] * RUN))
            at = b.gep(context.make_array(codes)(context, b, arguments[2]).data, [column])
            raised = b.add(b.trunc(whole, as_bytes), as_bytes([ROW_OFFSET] * RUN))
            b.store(raised, b.bitcast(at, as_bytes.as_pointer()), align=1)
            b.store(plus(_folded(b, b.fmul(gaps, gaps, flags=_FUSED), plus, 8), b.load(lost)), lost)
        return _folded(b, b.load(lost), plus, 1)

    return types.float32(values, types.float32, codes), emit


_extent_of_runs: Any = intrinsic(_extent_typed)
_round_runs: Any = intrinsic(_round_typed)
