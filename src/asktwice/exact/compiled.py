"""Call the functions of `kernels/` as cached machine code.

numba compiles them, but importing it and reading its own cache takes longer than scanning 100,000 rows.
So each is kept as an object file, which a child process makes and LLVM alone can load. That leans on the
internals of both, so if any of it fails, the kernels are called through plain numba instead.
"""

import ctypes
import hashlib
import logging
import os
import secrets
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from asktwice.exact.child import compile_kernel
from asktwice.exact.processor import load, target
from asktwice.exact.threads import ProcessLock
from asktwice.model.errors import InputError

_PACKAGE = Path(__file__).parent
_CHECKSUM_BYTES = 32
_C_TYPES: dict[type, Any] = {int: ctypes.c_int64, float: ctypes.c_double}

# Each kernel's function and the engine that owns its memory, or None where plain numba stands in.
_loaded: dict[Hashable, tuple[Callable[..., int], Any] | None] = {}
_loading = ProcessLock()


def _call(name: str, *arguments: Any) -> int:
    """Arguments are numbers, C-ordered arrays, and tuples of those. The GIL is released for the call."""
    flat: list[int | float] = []
    key = name, tuple(_flatten(argument, flat) for argument in arguments)
    if key not in _loaded:
        with _loading.lock:
            if key not in _loaded:  # one failure is enough: each further try could cost a child
                _loaded[key] = None if None in _loaded.values() else _load(*key, flat)
    return loaded[0](*flat) if (loaded := _loaded[key]) else _through_numba(name)(*arguments)


def _flatten(value: Any, flat: list[int | float]) -> Any:
    """Append what is passed for a value, and return its kind."""
    if isinstance(value, np.ndarray):
        flags, element = value.flags, value.dtype
        if not (flags.c_contiguous and flags.aligned and element.isnative):
            raise ValueError("A kernel reads only C-ordered, aligned arrays in the machine's byte order.")
        # The first way is several times quicker, and this runs under the GIL.
        is_plain = flags.writeable and value.size
        flat.append(ctypes.addressof(ctypes.c_char.from_buffer(value.data)) if is_plain else value.ctypes.data)
        flat += value.shape
        return element.char, value.ndim
    if isinstance(value, tuple):
        return type(value), *[_flatten(part, flat) for part in value]
    flat.append(float(value) if isinstance(value, float) else int(value))
    return type(flat[-1])


def _load(name: str, kinds: tuple[Hashable, ...], flat: list[int | float]) -> tuple[Callable[..., int], Any] | None:
    try:
        address, engine = load(_object_code(name, kinds))
    except Exception as error:
        logging.getLogger(__name__).warning("asktwice starts slowly, since it cannot cache its kernels: %r", error)
        return None
    return ctypes.CFUNCTYPE(ctypes.c_int64, *(_C_TYPES[type(value)] for value in flat))(address), engine


@cache
def _through_numba(name: str) -> Callable[..., int]:
    from asktwice.exact import kernels

    function: Callable[..., int] = getattr(kernels, name)
    if not hasattr(function, "py_func"):
        raise InputError("The oracle needs numba's compiler in this process, but NUMBA_DISABLE_JIT is set. Unset it.")
    return function


def _object_code(name: str, kinds: tuple[Hashable, ...]) -> bytes:
    identity = hashlib.sha256(_environment() + repr((name, kinds)).encode())
    paths = [folder / f"{name}-{identity.hexdigest()[:20]}.o" for folder in _folders()]
    for path in paths:
        with suppress(OSError):
            stored = path.read_bytes()
            if hashlib.sha256(code := stored[_CHECKSUM_BYTES:]).digest() == stored[:_CHECKSUM_BYTES]:
                return code
    code = compile_kernel(name, kinds)
    for path in paths:
        temporary = path.with_suffix(f".{secrets.token_hex(6)}")
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                temporary.write_bytes(hashlib.sha256(code).digest() + code)
                temporary.replace(path)
            finally:
                temporary.unlink(missing_ok=True)
            break
    return code


@cache
def _environment() -> bytes:
    """All that the machine code depends on."""
    sources = [path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py"))]
    return repr((llvmlite.__version__, llvm.get_process_triple(), target())).encode() + b"".join(sources)


def _folders() -> list[Path]:
    if not (_PACKAGE / "compiler.py").is_file():  # with no source, a stale file cannot be told
        return []
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen) / "asktwice"]
    from platformdirs import user_cache_path

    return [_PACKAGE / "__pycache__", user_cache_path("asktwice") / "kernels"]


class _Kernels:
    def __getattr__(self, name: str) -> Callable[..., int]:
        return partial(_call, name)


if TYPE_CHECKING:
    from asktwice.exact import kernels as kernels
else:
    kernels = _Kernels()
