"""The processor that kernels are compiled for, how it loads them, and how it multiplies bytes."""

import os
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

import llvmlite.binding as llvm

# The function in an object file, and the variable under which kernels are compiled for one.
ENTRY, BARE = "asktwice_kernel", "ASKTWICE_BARE_KERNELS"
# The sieve multiplies this many queries, one bit of a word each, with this many rows at a time.
PANEL, BLOCK_ROWS = 32, 12
# Without VNNI, this many columns make two 16-bit sums: of columns 0, 1, 4, 5, ... and of 2, 3, 6, 7, ...
RUN = 64


@dataclass(frozen=True)
class ByteProducts:
    """An instruction that multiplies unsigned bytes with signed ones, and sums each four."""

    bits: int  # in a register
    vnni: bool  # or else each run is summed in 16 bits first, which the codes must allow for


@cache
def target() -> tuple[str, str]:
    """LLVM's name and features for this processor, or for the one that numba's variables ask for."""
    name, features = os.environ.get("NUMBA_CPU_NAME"), ""
    if name != "generic" and os.environ.get("NUMBA_ENABLE_AVX") != "0":
        with suppress(AttributeError, RuntimeError):
            name, features = name or llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    return name or "generic", os.environ.get("NUMBA_CPU_FEATURES", features)


def target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor = llvm.Target.from_triple(llvm.get_process_triple())
    return processor.create_target_machine(*target(), opt=3, jit=True)


def load(code: bytes) -> tuple[int, Any]:
    """The address of an object file's function, and the engine that owns its memory."""
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    if not (address := engine.get_function_address(ENTRY)):
        raise RuntimeError(f"The object file has no {ENTRY}.")
    return address, engine


@cache
def byte_products() -> ByteProducts | None:
    has = {feature[1:] for feature in target()[1].split(",") if feature.startswith("+")}
    if "avx512bw" in has:
        return ByteProducts(512, "avx512vnni" in has)
    return ByteProducts(256, "avxvnni" in has) if "avx2" in has else None


def sums_in_runs() -> bool:
    return (form := byte_products()) is not None and not form.vnni
