"""How kernels are compiled. Callers pass writable, C-ordered arrays, so each has one or two signatures."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile with arithmetic exactly as written, so that every machine gets the same bits."""
    return _compile(function, fastmath=False)


def reordering_kernel(function: Function) -> Function:
    """Compile with sums in any order. Only for screens, whose error bounds allow that."""
    return _compile(function, fastmath={"reassoc", "contract"})


def _compile(function: Function, fastmath: bool | set[str]) -> Function:
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # no cache folder is writable
        return cast(Function, numba.njit(**options)(function))
