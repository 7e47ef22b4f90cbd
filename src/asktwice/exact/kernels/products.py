"""The sieve's innermost step, in LLVM's vectors: a block of byte products that never leaves the registers."""

from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from asktwice.exact.kernels.instructions import call, prefetch
from asktwice.exact.processor import BLOCK_ROWS, PANEL, RUN, ByteProducts, byte_products

_BYTE, _SHORT, _WORD, _INDEX = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_FLOAT = ir.FloatType()
# Registers of queries in one pass.
_ACROSS = 2


class _Emitter:
    def __init__(self, builder: Any, form: ByteProducts) -> None:
        self.builder, self.form, self.lanes = builder, form, form.bits // 32
        self.words, self.floats = ir.VectorType(_WORD, self.lanes), ir.VectorType(_FLOAT, self.lanes)
        self.shorts = ir.VectorType(_SHORT, 2 * self.lanes)
        # As many rows in one pass as leave registers for the operands.
        self.down = BLOCK_ROWS // (512 // form.bits)

    def address(self, data: Any, offset: Any, plus: int, of: Any) -> Any:
        """Of a value that lies `offset + plus` bytes into an array."""
        start = self.builder.bitcast(data, _BYTE.as_pointer())
        return self.builder.bitcast(self.builder.gep(start, [self.builder.add(offset, _INDEX(plus))]), of.as_pointer())

    def load(self, data: Any, offset: Any, plus: int, of: Any) -> Any:
        return self.builder.load(self.address(data, offset, plus, of), align=1)

    def spread(self, data: Any, offset: Any, plus: int, of: Any) -> Any:
        """One value in every lane."""
        first = self.builder.insert_element(of(ir.Undefined), self.load(data, offset, plus, of.element), _WORD(0))
        return self.builder.shuffle_vector(first, of(ir.Undefined), self.words(None))

    def add_products(self, so_far: Any, unsigned: Any, signed: Any) -> Any:
        """Add the products of four columns: to 32-bit sums with VNNI, or else to 16-bit ones."""
        if self.form.vnni:
            return call(self.builder, f"x86.avx512.vpdpbusd.{self.form.bits}", self.words, so_far, unsigned, signed)
        name = "x86.avx2.pmadd.ub.sw" if self.form.bits == 256 else "x86.avx512.pmaddubs.w.512"
        sides = (self.builder.bitcast(side, ir.VectorType(_BYTE, 4 * self.lanes)) for side in (unsigned, signed))
        return self.builder.add(so_far, call(self.builder, name, self.shorts, *sides))

    def widened(self, shorts: Any) -> Any:
        name = "x86.avx2.pmadd.wd" if self.form.bits == 256 else "x86.avx512.pmaddw.d.512"
        return call(self.builder, name, self.words, shorts, self.shorts([1] * self.shorts.count))

    def multiply_add(self, left: Any, right: Any, onto: Any) -> Any:
        return call(self.builder, f"fmuladd.v{self.lanes}f32", self.floats, left, right, onto)

    def run(self, rows: list[Any], width: Any, span: tuple[Any, Any], panel: Any, starts: list[Any]) -> list[Any]:
        """The sums over some columns, for each row and each register of queries."""
        b = self.builder
        sums = [cgutils.alloca_once_value(b, start) for _ in rows for start in starts]
        # Not unrolled: LLVM would regroup the additions, and run out of registers.
        with cgutils.for_range_slice(b, *span, _INDEX(4)) as (column, _):
            # The processor does not foresee so many short rows, so ask for those that follow.
            prefetch(b, b.gep(rows[-1], [b.add(width, b.mul(column, _INDEX(self.down)))]))
            at = b.mul(column, _INDEX(PANEL))
            queries = [self.load(panel, at, 4 * self.lanes * v, self.words) for v in range(len(starts))]
            fours = [self.spread(row, column, 0, self.words) for row in rows]
            for total, (four, query) in zip(sums, product(fours, queries), strict=True):
                b.store(self.add_products(b.load(total), four, query), total)
        return [b.load(total) for total in sums]

    def one_pass(self, arrays: list[Any], width: Any, place: Any, lane: Any, across: int) -> Any:
        """`down` rows from `place` in the block, and `across` registers of queries from `lane`."""
        codes, row_terms, picked, panel, starts, query_terms, hits = arrays
        b, register, lane_at = self.builder, 4 * self.lanes, self.builder.mul(lane, _INDEX(4))
        numbers = [b.zext(self.load(picked, b.mul(place, _INDEX(4)), 4 * r, _WORD), _INDEX) for r in range(self.down)]
        rows = [self.address(codes, b.mul(number, width), 0, _BYTE) for number in numbers]
        panel = self.address(panel, lane_at, 0, _BYTE)
        if self.form.vnni:
            first = [self.load(starts, lane_at, register * v, self.words) for v in range(across)]
            sums = self.run(rows, width, (_INDEX(0), width), panel, first)
        else:
            totals = [cgutils.alloca_once_value(b, self.words(None)) for _ in range(self.down * across)]
            with cgutils.for_range_slice(b, _INDEX(0), width, _INDEX(RUN)) as (column, run):
                at, end = b.add(lane_at, b.mul(run, _INDEX(4 * PANEL))), b.add(column, _INDEX(RUN))
                first = [self.load(starts, at, register * v, self.shorts) for v in range(across)]
                span = column, call(b, "smin.i64", _INDEX, end, width)
                for total, part in zip(totals, self.run(rows, width, span, panel, first), strict=True):
                    b.store(b.add(b.load(total), self.widened(part)), total)
            sums = [b.load(total) for total in totals]

        some_bits = ir.IntType(self.lanes)
        found, hits_at = some_bits(0), b.add(b.mul(place, _INDEX(4)), b.lshr(lane, _INDEX(3)))
        for r, number in enumerate(numbers):
            terms_at = b.mul(number, _INDEX(16))
            step, error, length, low = (self.spread(row_terms, terms_at, 4 * t, self.floats) for t in range(4))
            for v, total in enumerate(sums[r * across : (r + 1) * across]):
                query_step, query_error, query_length, bar = (
                    self.load(query_terms, lane_at, 4 * PANEL * t + register * v, self.floats) for t in range(4)
                )
                reach = self.multiply_add(query_error, length, self.multiply_add(query_length, error, bar))
                reach = self.multiply_add(b.sitofp(total, self.floats), b.fmul(step, query_step), reach)
                passed = b.bitcast(b.fcmp_unordered(">=", reach, low), some_bits)  # a NaN passes
                b.store(passed, self.address(hits, hits_at, 4 * r + self.lanes // 8 * v, some_bits), align=1)
                found = b.or_(found, passed)
        return b.zext(found, _WORD)


def _sift_block(
    _typing: Any,
    codes: Any,
    terms: Any,
    picked: Any,
    panel: Any,
    starts: Any,
    query_terms: Any,
    hits: Any,
    _lanes: Any,
) -> Any:
    """For each of the BLOCK_ROWS `picked` rows, set the bit in `hits` of each query that the bound lets pass.

    Only the bits of the first `lanes` queries mean anything. Returns 0 if there is none.
    The test is the one that `sieve.py` proves.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        form = byte_products()
        assert form is not None
        emitter = _Emitter(builder, form)
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:-1], arguments, strict=False)
        ]
        width, data = builder.extract_value(arrays[0].shape, 1), [array.data for array in arrays]
        found = cgutils.alloca_once_value(builder, _WORD(0))
        with (
            cgutils.for_range_slice(builder, _INDEX(0), _INDEX(BLOCK_ROWS), _INDEX(emitter.down)) as (place, _),
            cgutils.for_range_slice(builder, _INDEX(0), arguments[-1], _INDEX(_ACROSS * emitter.lanes)) as (lane, _),
        ):
            is_last = builder.icmp_signed("<=", builder.sub(arguments[-1], lane), _INDEX(emitter.lanes))
            with builder.if_else(is_last, likely=False) as branches:
                for branch, across in zip(branches, (1, _ACROSS), strict=True):
                    with branch:
                        passed = emitter.one_pass(data, width, place, lane, across)
                        builder.store(builder.or_(builder.load(found), passed), found)
        return builder.load(found)

    return types.uint32(codes, terms, picked, panel, starts, query_terms, hits, types.int64), emit


sift_block: Any = intrinsic(_sift_block)
