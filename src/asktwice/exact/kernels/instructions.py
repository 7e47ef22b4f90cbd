"""Small operations that Python has no word for."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# float32 values in a cache line.
LINE = 16


def call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    """Emit a call of one of LLVM's own functions."""
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}"), operands)


def prefetch(builder: Any, address: Any) -> None:
    """Emit a hint that memory will be read. The address need not be valid."""
    for_reading = map(ir.IntType(32), (0, 3, 1))
    call(builder, "prefetch.p0", ir.VoidType(), builder.bitcast(address, ir.IntType(8).as_pointer()), *for_reading)


def _fetch(_typing: Any, values: Any) -> Any:
    """Ask for a whole vector, and do not wait for it."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        array, index = context.make_array(values)(context, builder, arguments[0]), ir.IntType(64)
        with cgutils.for_range_slice(builder, index(0), array.nitems, index(LINE)) as (column, _):
            prefetch(builder, builder.gep(array.data, [column]))

    return types.void(values), emit


def _of_llvm(name: str) -> Any:
    """A function of one number, which numba would take from the C library."""

    def typed(_typing: Any, value: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            of = arguments[0].type
            return builder.call(builder.module.declare_intrinsic(name, [of], ir.FunctionType(of, [of])), arguments)

        return value(value), emit

    return intrinsic(typed)


def _lowest_bit(_typing: Any, _word: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(0))

    return types.int64(types.int64), emit


def _bits_of(_typing: Any, _value: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.IntType(32))

    return types.int32(types.float32), emit


def _float_of(_typing: Any, _word: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.FloatType())

    return types.float32(types.int32), emit


def _array_at(_typing: Any, pointer: Any, shape: Any) -> Any:
    """numba.carray, which itself needs numba's runtime."""
    kind = types.Array(pointer.dtype, len(shape), "C")

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array, sizes = context.make_array(kind)(context, builder), cgutils.unpack_tuple(builder, arguments[1])
        strides = [context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(kind.dtype)))]
        for size in sizes[:0:-1]:
            strides.insert(0, builder.mul(strides[0], size))
        context.populate_array(
            array, data=arguments[0], shape=sizes, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()

    return kind(pointer, shape), emit


fetch: Any = intrinsic(_fetch)
array_at: Any = intrinsic(_array_at)
popcount, nearest_whole, square_root = map(_of_llvm, ("llvm.ctpop", "llvm.rint", "llvm.sqrt"))
lowest_bit: Any = intrinsic(_lowest_bit)
bits_of: Any = intrinsic(_bits_of)
float_of: Any = intrinsic(_float_of)
