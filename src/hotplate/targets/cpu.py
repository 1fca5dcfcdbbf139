"""The CPUs that we generate code for, and which of them the host is.

A description names an instruction set and not a model, so machines that can run the same code share
cache entries and give the same bits. Cache sizes are therefore what that generation has at least.
"""

from __future__ import annotations

import functools
import importlib
import platform
from dataclasses import dataclass, replace
from typing import ClassVar

from hotplate.ir.types import DType
from hotplate.targets.base import Target

KIB = 1024


@dataclass(frozen=True)
class CpuTarget(Target):
    family: ClassVar[str] = "cpu"
    vendor: ClassVar[str] = "cpu"

    architecture: str
    processor: str
    """LLVM's name for the instruction set."""
    requires: tuple[str, ...]
    """The features that a host needs, under NumPy's names."""
    vector_bytes: int
    registers: int
    has_fma: bool = True
    has_masks: bool = False
    """Mask registers: a masked load or store of any element type costs what a plain one does."""
    has_masked_moves: bool = False
    """Masked loads and stores of 32-bit and 64-bit elements are single instructions."""
    has_gather: bool = False
    has_rounding: bool = True
    """`floor` and its like are instructions."""
    has_half_conversion: bool = True
    has_dot_products: bool = False
    """Instructions multiply and add two bf16, or four bytes, in each lane, as fast as one f32."""
    extensions: str = ""
    """LLVM's names for what the target adds to `processor`."""
    l1_bytes: int = 32 * KIB
    l2_bytes: int = 256 * KIB
    line_bytes: int = 64

    @property
    def triple(self) -> str:
        return f"{self.architecture}-unknown-linux-gnu"

    def lanes(self, dtype: DType) -> int:
        """How many elements fill a vector register."""
        return self.vector_bytes // dtype.itemsize


_AVX2_FEATURES = ("AVX", "AVX2", "F16C", "FMA3", "POPCNT")
_AVX512_FEATURES = (*_AVX2_FEATURES, "AVX512F", "AVX512BW", "AVX512CD", "AVX512DQ", "AVX512VL")

AVX512 = CpuTarget(
    "avx512", "x86_64", "x86-64-v4", _AVX512_FEATURES, vector_bytes=64, registers=32,
    has_masks=True, has_masked_moves=True, has_gather=True, l2_bytes=1024 * KIB,
)  # fmt: skip
ZEN4 = replace(
    AVX512, name="zen4", requires=(*_AVX512_FEATURES, "AVX512BF16", "AVX512VBMI", "AVX512VNNI"),
    has_dot_products=True, extensions="+avx512bf16,+avx512vnni",
)  # fmt: skip
AVX2 = CpuTarget(
    "avx2", "x86_64", "x86-64-v3", _AVX2_FEATURES, vector_bytes=32, registers=16,
    has_masked_moves=True, l2_bytes=512 * KIB,
)  # fmt: skip
BASELINE = CpuTarget(
    "x86-64", "x86_64", "x86-64", (), vector_bytes=16, registers=16,
    has_fma=False, has_rounding=False, has_half_conversion=False,
)  # fmt: skip
NEON = CpuTarget(
    "neon", "aarch64", "generic", (), vector_bytes=16, registers=32,
    l1_bytes=64 * KIB, l2_bytes=512 * KIB,
)  # fmt: skip

CPU_TARGETS = {target.name: target for target in (ZEN4, AVX512, AVX2, BASELINE, NEON)}
"""By name, with the best of each architecture first."""

_ARCHITECTURES = {"amd64": "x86_64", "arm64": "aarch64"}


def runs_here(target: CpuTarget) -> bool:
    """Whether this machine, and its operating system, can run a target's code."""
    machine = platform.machine().lower()
    return target.architecture == _ARCHITECTURES.get(machine, machine) and all(
        map(_has_feature, target.requires)
    )


def _has_feature(name: str) -> bool:
    """NumPy has already asked the processor."""
    return bool(importlib.import_module("numpy._core._multiarray_umath").__cpu_features__.get(name))


@functools.cache
def host_target() -> CpuTarget:
    """The best description that this machine can run."""
    for target in CPU_TARGETS.values():
        # The bf16 instruction is known to pay only on AMD's cores. Intel's recent ones have FP16.
        if runs_here(target) and not (target.has_dot_products and _has_feature("AVX512FP16")):
            return target
    raise RuntimeError(f"hotplate runs on x86-64 and AArch64, and this is {platform.machine()}")
