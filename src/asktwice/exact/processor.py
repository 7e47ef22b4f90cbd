"""The processor that kernels are compiled for, and how it multiplies bytes."""

import os
from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

# The sieve multiplies this many queries, one bit of a word each, with this many rows at a time.
PANEL, BLOCK_ROWS = 32, 12
# Without VNNI, this many columns make two 16-bit sums: of columns 0, 1, 4, 5, ... and of 2, 3, 6, 7, ...
RUN = 16


@dataclass(frozen=True)
class ByteProducts:
    """An instruction that multiplies unsigned bytes with signed ones, and sums each four."""

    bits: int  # in a register
    vnni: bool  # or else eight products are summed in 16 bits first, which the rows' codes must allow for

    @property
    def columns(self) -> int:
        """Of one step."""
        return 4 if self.vnni else RUN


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
