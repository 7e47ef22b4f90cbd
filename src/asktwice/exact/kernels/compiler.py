"""From a Python function to an object file that needs neither numba nor Python."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types

from asktwice.exact.compiled import ENTRY, target_machine
from asktwice.exact.kernels.instructions import array_at

Function = TypeVar("Function", bound=Callable[..., Any])

_BARE: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile with arithmetic exactly as written, so that every machine gets the same bits."""
    return cast(Function, numba.njit(fastmath=False, **_BARE, **_NO_WRAPPERS)(function))


def reordering_kernel(function: Function) -> Function:
    """Compile with sums in any order. Only for screens, whose error bounds allow that."""
    return cast(Function, numba.njit(fastmath={"reassoc", "contract"}, **_BARE, **_NO_WRAPPERS)(function))


def object_code(function: Any, kinds: tuple[Hashable, ...]) -> bytes:
    """A C function named ENTRY, which takes arguments of these kinds as `compiled` flattens them."""
    parameters: list[Any] = []
    scope = {"function": function, "array_at": array_at, "__name__": __name__}

    def parameter(of: Any) -> str:
        parameters.append(of)
        return f"p{len(parameters) - 1}"

    def rebuilt(kind: Any) -> str:
        if kind in (int, float):
            return parameter(types.int64 if kind is int else types.float64)
        if isinstance(kind[0], str):
            data = parameter(types.CPointer(numba.from_dtype(np.dtype(kind[0]))))
            return f"array_at({data}, ({''.join(f'{parameter(types.int64)}, ' for _ in range(kind[1]))}))"
        scope[name := "" if kind[0] is tuple else kind[0].__name__] = kind[0]
        return f"{name}({''.join(f'{rebuilt(part)}, ' for part in kind[1:])})"

    call = f"function({', '.join(map(rebuilt, kinds))})"
    body = f"{call}; return 0" if function.py_func.__annotations__["return"] is None else f"return {call}"
    exec(f"def entry({', '.join(f'p{number}' for number in range(len(parameters)))}): {body}", scope)
    callback = numba.cfunc(types.int64(*parameters), **_BARE)(scope["entry"])
    return _standing_alone(llvm.parse_assembly(callback.inspect_llvm()), callback.native_name)


def _standing_alone(module: Any, entry: str) -> bytes:
    """Once nothing else can call them, LLVM sees that the functions never fail, and drops what reports failure."""
    for function in module.functions:
        if function.name == entry:
            function.name = ENTRY
        elif not function.is_declaration:
            function.linkage = "internal"
    machine = target_machine()
    builder = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    builder.getModulePassManager().run(module, builder)
    needed = [f.name for f in module.functions if f.is_declaration and not f.name.startswith("llvm.")]
    if needed:
        raise RuntimeError(f"A kernel needs {', '.join(needed)}, which only numba provides.")
    return bytes(machine.emit_object(module))
