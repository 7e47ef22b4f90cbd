"""Call the functions of `kernels/` as cached machine code.

numba compiles them, but importing it and reading its own cache takes longer than scanning 100,000 rows.
So each is kept as an object file, which LLVM alone can load, and `kernels/` is imported only to make one.
"""

import ctypes
import hashlib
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

from asktwice.exact.processor import target
from asktwice.exact.threads import ProcessLock

ENTRY = "asktwice_kernel"
_PACKAGE = Path(__file__).parent
_CHECKSUM_BYTES = 32
_C_TYPES: dict[type, Any] = {int: ctypes.c_int64, float: ctypes.c_double}

_loaded: dict[Hashable, tuple[Callable[..., int], Any]] = {}
_loading = ProcessLock()


def _call(name: str, *arguments: Any) -> int:
    """Arguments are numbers, C-ordered arrays, and tuples of those. The GIL is released for the call."""
    flat: list[int | float] = []
    key = name, tuple(_flatten(argument, flat) for argument in arguments)
    if key not in _loaded:
        with _loading.lock:
            if key not in _loaded:
                _loaded[key] = _load(_object_code(*key), [_C_TYPES[type(value)] for value in flat])
    return _loaded[key][0](*flat)


def _flatten(value: Any, flat: list[int | float]) -> Any:
    """Append what is passed for a value, and return its kind."""
    if isinstance(value, np.ndarray):
        if not (value.flags.c_contiguous and value.flags.aligned and value.dtype.isnative):
            raise ValueError("A kernel reads only C-ordered, aligned arrays in the machine's byte order.")
        flat += (value.ctypes.data, *value.shape)
        return value.dtype.char, value.ndim
    if isinstance(value, tuple):
        return type(value), *(_flatten(part, flat) for part in value)
    flat.append(float(value) if isinstance(value, float) else int(value))
    return type(flat[-1])


def target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    name, features = target()
    processor = llvm.Target.from_triple(llvm.get_process_triple())
    return processor.create_target_machine(name, features, opt=3, jit=True)


def _load(code: bytes, parameters: list[Any]) -> tuple[Callable[..., int], Any]:
    """The function, and the engine that owns its memory."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return ctypes.CFUNCTYPE(ctypes.c_int64, *parameters)(engine.get_function_address(ENTRY)), engine


def _object_code(name: str, kinds: tuple[Hashable, ...]) -> bytes:
    identity = hashlib.sha256(_environment() + repr((name, kinds)).encode())
    paths = [folder / f"{name}-{identity.hexdigest()[:20]}.o" for folder in _folders()]
    for path in paths:
        with suppress(OSError):
            stored = path.read_bytes()
            if hashlib.sha256(code := stored[_CHECKSUM_BYTES:]).digest() == stored[:_CHECKSUM_BYTES]:
                return code
    code = _compile(name, kinds)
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


def _compile(name: str, kinds: tuple[Any, ...]) -> bytes:
    from numba import config

    # These are meant for the user's own kernels. Ours could not run without the compiler, or raise an IndexError.
    theirs = {setting: getattr(config, setting) for setting in ("DISABLE_JIT", "BOUNDSCHECK")}
    vars(config).update(dict.fromkeys(theirs, 0))
    try:
        from asktwice.exact import kernels
        from asktwice.exact.kernels.compiler import object_code

        return object_code(getattr(kernels, name), kinds)
    finally:
        vars(config).update(theirs)


@cache
def _environment() -> bytes:
    """All that the machine code depends on."""
    sources = [path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py"))]
    return repr((llvmlite.__version__, llvm.get_process_triple(), target())).encode() + b"".join(sources)


def _folders() -> list[Path]:
    if not (_PACKAGE / "kernels" / "compiler.py").is_file():  # with no source, a stale file cannot be told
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
