"""The processor that kernels are compiled for, and how it multiplies bytes."""

import os
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

# The sieve multiplies this many queries, one bit of a word each, with this many rows at a time.
PANEL, BLOCK_ROWS = 32, 12


@dataclass(frozen=True)
class ByteProducts:
    """An instruction that multiplies unsigned bytes with signed ones, and sums each four."""

    bits: int  # in a register
    vnni: bool  # or else pairs are first summed in 16 bits

    @property
    def row_levels(self) -> int:
        """The largest signed byte with which no sum can saturate."""
        return 127 if self.vnni else 63


@cache
def target() -> tuple[str, str]:
    """LLVM's name and features for this processor, or for the one that numba's variables ask for."""
    name = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    try:
        features = "" if name == "generic" else llvm.get_host_cpu_features().flatten()
    except RuntimeError:
        features = ""
    return name, os.environ.get("NUMBA_CPU_FEATURES", features)


@cache
def byte_products() -> ByteProducts | None:
    has = {feature[1:] for feature in target()[1].split(",") if feature.startswith("+")}
    if "avx512bw" in has:
        return ByteProducts(512, "avx512vnni" in has)
    return ByteProducts(256, "avxvnni" in has) if "avx2" in has else None
