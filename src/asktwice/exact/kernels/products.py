"""The sieve's innermost step, in LLVM's vectors: a block of byte products that never leaves the registers."""

from itertools import chain
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from asktwice.exact.processor import BLOCK_ROWS, PANEL, RUN, ByteProducts, byte_products

_BYTE, _SHORT, _WORD, _INDEX = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_FLOAT = ir.FloatType()
# Registers of queries in one pass.
_ACROSS = 2
STRETCH = 4 * RUN


class _Emitter:
    def __init__(self, builder: Any, form: ByteProducts) -> None:
        self.builder, self.form, self.lanes = builder, form, form.bits // 32
        self.words, self.floats = ir.VectorType(_WORD, self.lanes), ir.VectorType(_FLOAT, self.lanes)
        self.shorts = ir.VectorType(_SHORT, 2 * self.lanes)
        # As many rows in one pass as leave registers for the operands.
        self.down = (BLOCK_ROWS if form.vnni else BLOCK_ROWS // 2) // (512 // form.bits)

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

    def call(self, name: str, result: Any, *operands: Any) -> Any:
        kind = ir.FunctionType(result, [operand.type for operand in operands])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, f"llvm.{name}"), operands)

    def product(self, so_far: Any, unsigned: Any, signed: Any) -> Any:
        """Add the products of four columns: to 32-bit sums with VNNI, or else to 16-bit ones."""
        if self.form.vnni:
            return self.call(f"x86.avx512.vpdpbusd.{self.form.bits}", self.words, so_far, unsigned, signed)
        name = "x86.avx2.pmadd.ub.sw" if self.form.bits == 256 else "x86.avx512.pmaddubs.w.512"
        sides = (self.builder.bitcast(side, ir.VectorType(_BYTE, 4 * self.lanes)) for side in (unsigned, signed))
        return self.builder.add(so_far, self.call(name, self.shorts, *sides))

    def widened(self, shorts: Any) -> Any:
        name = "x86.avx2.pmadd.wd" if self.form.bits == 256 else "x86.avx512.pmaddw.d.512"
        return self.call(name, self.words, shorts, self.shorts([1] * self.shorts.count))

    def multiply_add(self, left: Any, right: Any, onto: Any) -> Any:
        return self.call(f"fmuladd.v{self.lanes}f32", self.floats, left, right, onto)

    def one_pass(self, arrays: list[Any], width: Any, row: Any, place: Any, lane: Any, across: int) -> Any:
        """`down` rows from `row`, which is at `place` in the block, and `across` registers of queries from `lane`."""
        codes, offsets, row_terms, panel, query_terms, hits = arrays
        b, register = self.builder, 4 * self.lanes
        row_at, lane_at = b.mul(row, _INDEX(4)), b.mul(lane, _INDEX(4))
        sums = [
            [cgutils.alloca_once_value(b, self.spread(offsets, row_at, 4 * r, self.words)) for _ in range(across)]
            for r in range(self.down)
        ]
        starts = [self.address(codes, b.mul(b.add(row, _INDEX(r)), width), 0, _BYTE) for r in range(self.down)]
        with cgutils.for_range_slice(b, _INDEX(0), width, _INDEX(self.form.columns)) as (column, _):
            # The processor does not foresee so many short runs, so ask for the next pass's rows.
            ahead = b.gep(starts[-1], [b.add(width, b.mul(column, _INDEX(self.down)))])
            self.call("prefetch.p0", ir.VoidType(), ahead, _WORD(0), _WORD(3), _WORD(1))
            at = b.add(b.mul(column, _INDEX(PANEL)), lane_at)
            parts = [[b.load(total) if self.form.vnni else self.shorts(None) for total in line] for line in sums]
            for more in range(0, self.form.columns, 4):
                queries = [self.load(panel, at, more * PANEL + register * v, self.words) for v in range(across)]
                for r, start in enumerate(starts):
                    four = self.spread(start, column, more, self.words)
                    parts[r] = [self.product(part, query, four) for part, query in zip(parts[r], queries, strict=True)]
            for total, part in zip(chain(*sums), chain(*parts), strict=True):
                b.store(part if self.form.vnni else b.add(b.load(total), self.widened(part)), total)

        some_bits = ir.IntType(self.lanes)
        found, terms_at = some_bits(0), b.mul(row, _INDEX(16))
        hits_at = b.add(b.mul(place, _INDEX(4)), b.lshr(lane, _INDEX(3)))
        for r, line in enumerate(sums):
            step, error, length, low = (self.spread(row_terms, terms_at, 16 * r + 4 * t, self.floats) for t in range(4))
            for v, total in enumerate(line):
                query_step, query_error, query_length, bar = (
                    self.load(query_terms, lane_at, 4 * PANEL * t + register * v, self.floats) for t in range(4)
                )
                reach = self.multiply_add(query_error, length, self.multiply_add(query_length, error, bar))
                reach = self.multiply_add(b.sitofp(b.load(total), self.floats), b.fmul(step, query_step), reach)
                passed = b.bitcast(b.fcmp_unordered(">=", reach, low), some_bits)  # a NaN passes
                b.store(passed, self.address(hits, hits_at, 4 * r + self.lanes // 8 * v, some_bits), align=1)
                found = b.or_(found, passed)
        return b.zext(found, _WORD)


def _sift_block(
    _typing: Any,
    codes: Any,
    offsets: Any,
    terms: Any,
    panel: Any,
    query_terms: Any,
    hits: Any,
    _first: Any,
    _lanes: Any,
) -> Any:
    """For BLOCK_ROWS rows from `first`, set the bit in `hits` of each query that the bound lets pass.

    Only the bits of the first `lanes` queries mean anything. Returns 0 if there is none.
    The test is the one that `sieve.py` proves.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        form = byte_products()
        assert form is not None
        emitter = _Emitter(builder, form)
        arrays = [
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:-2], arguments, strict=False)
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
                        passed = emitter.one_pass(data, width, builder.add(arguments[-2], place), place, lane, across)
                        builder.store(builder.or_(builder.load(found), passed), found)
        return builder.load(found)

    return types.uint32(codes, offsets, terms, panel, query_terms, hits, types.int64, types.int64), emit


sift_block: Any = intrinsic(_sift_block)


def _heaviest_runs(_typing: Any, values: Any) -> Any:
    """Twice the most that values of one sign come to, among any that share a 16-bit sum, in whole STRETCHes."""

    def emit(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
        array, eight = context.make_array(signature.args[0])(context, b, arguments[0]), ir.VectorType(_FLOAT, 8)
        fabs = cgutils.get_or_insert_function(b.module, ir.FunctionType(eight, [eight]), "llvm.fabs.v8f32")

        def pick(left: Any, right: Any, *places: int) -> Any:
            return b.shuffle_vector(left, right, ir.VectorType(_WORD, 8)(list(places)))

        def larger(left: Any, right: Any) -> Any:
            return b.select(b.fcmp_ordered(">", left, right), left, right)

        def sums(parts: list[Any]) -> Any:
            """Of columns 0, 1, 4, 5, ... and of 2, 3, 6, 7, ... of each of four runs."""
            runs = [b.fadd(*parts[at : at + 2]) for at in range(0, 8, 2)]
            twos = [
                b.fadd(pick(*pair, 0, 2, 8, 10, 4, 6, 12, 14), pick(*pair, 1, 3, 9, 11, 5, 7, 13, 15))
                for pair in (runs[:2], runs[2:])
            ]
            return b.fadd(pick(*twos, 0, 1, 2, 3, 8, 9, 10, 11), pick(*twos, 4, 5, 6, 7, 12, 13, 14, 15))

        most, whole = (
            cgutils.alloca_once_value(b, eight(None)),
            b.and_(b.extract_value(array.shape, 0), _INDEX(-STRETCH)),
        )
        with cgutils.for_range_slice(b, _INDEX(0), whole, _INDEX(STRETCH)) as (column, _):
            starts = (b.gep(array.data, [b.add(column, _INDEX(at))]) for at in range(0, STRETCH, 8))
            parts = [b.load(b.bitcast(start, eight.as_pointer()), align=4) for start in starts]
            twice = b.fadd(sums([b.call(fabs, [part]) for part in parts]), b.call(fabs, [sums(parts)]))
            b.store(larger(twice, b.load(most)), most)
        lanes = b.load(most)
        for step in (4, 2, 1):
            lanes = larger(pick(lanes, lanes, *(lane ^ step for lane in range(8))), lanes)
        return b.extract_element(lanes, _WORD(0))

    return types.float32(values), emit


heaviest_runs: Any = intrinsic(_heaviest_runs)
