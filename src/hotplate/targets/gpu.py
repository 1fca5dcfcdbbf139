"""The GPUs that we generate code for.

A `GpuTarget` is an architecture: all that generated code depends on, so its cards share cache
entries. A `Card` is one product, with the figures that only reports and rooflines need.
"""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from hotplate.ir.types import F8E4M3FN, F8E4M3FNUZ, F8E5M2, F8E5M2FNUZ, DType
from hotplate.targets.base import Target

KIB, MIB, GIB = 2**10, 2**20, 2**30


@dataclass(frozen=True)
class GpuTarget(Target):
    family: ClassVar[str] = "gpu"

    vendor: Literal["nvidia", "amd"]
    toolkit: tuple[int, int]
    """The version of CUDA or ROCm. Newer ones than the table's change no code, and count as it."""
    warp_size: int
    shared_bytes: int
    """The most that one block may ask for."""
    cores: int
    """Those of the architecture's usual card: how many blocks it takes to fill one."""
    matrix_instruction: str
    fp8_types: tuple[DType, ...] = ()
    """The FP8 types that the matrix instruction multiplies."""
    f32_products: tuple[str, str] = ("ieee", "ieee")
    """Triton's `input_precision` for JAX's default and high precisions."""
    has_f64_matrices: bool = False
    pipeline_stages: int = 2
    icache_flush: str = dataclasses.field(default="", repr=False)
    """Assembly that invalidates a core's instruction cache, if there is any."""

    @property
    def platform(self) -> str:
        """The name of its driver."""
        return PLATFORMS[self.vendor]

    def with_toolkit(self, version: tuple[int, int]) -> GpuTarget:
        return dataclasses.replace(self, toolkit=min(self.toolkit, version))


class Card(NamedTuple):
    name: str
    target: GpuTarget
    cores: int
    l2_bytes: int
    memory_bytes: int
    bandwidth: float
    """Bytes a second."""
    clock: float
    """Hertz."""


PLATFORMS = {"nvidia": "cuda", "amd": "rocm"}
_OCP = (F8E4M3FN, F8E5M2)
_FNUZ = (F8E4M3FNUZ, F8E5M2FNUZ)

SM_80 = GpuTarget(
    "sm_80", "nvidia", (12, 8), warp_size=32, shared_bytes=163 * KIB, cores=108,
    matrix_instruction="mma.sync", f32_products=("tf32", "tf32x3"), has_f64_matrices=True,
    pipeline_stages=3,
)  # fmt: skip
SM_90 = dataclasses.replace(
    SM_80, name="sm_90", shared_bytes=227 * KIB, cores=132, matrix_instruction="wgmma",
    fp8_types=_OCP,
)  # fmt: skip
SM_100 = dataclasses.replace(SM_90, name="sm_100", cores=148, matrix_instruction="tcgen05")
GFX90A = GpuTarget(
    "gfx90a", "amd", (7, 0), warp_size=64, shared_bytes=64 * KIB, cores=110,
    matrix_instruction="v_mfma",
    # The invalidation is asynchronous, and the no-ops give it time to end.
    icache_flush="\n".join(["s_icache_inv", *["s_nop 0"] * 16]),
)  # fmt: skip
GFX942 = dataclasses.replace(
    GFX90A, name="gfx942", cores=304, fp8_types=_FNUZ, f32_products=("tf32", "ieee")
)
GFX950 = dataclasses.replace(
    GFX90A, name="gfx950", shared_bytes=160 * KIB, cores=256, fp8_types=_OCP
)
GFX1100 = dataclasses.replace(
    GFX90A, name="gfx1100", warp_size=32, cores=48, matrix_instruction="v_wmma"
)

GPU_TARGETS = {
    target.name: target for target in (SM_80, SM_90, SM_100, GFX90A, GFX942, GFX950, GFX1100)
}

CARDS = (
    Card("A100", SM_80, 108, 40 * MIB, 80 * GIB, 2039e9, 1.41e9),
    Card("H100", SM_90, 132, 50 * MIB, 80 * GIB, 3352e9, 1.98e9),
    Card("H200", SM_90, 132, 50 * MIB, 141 * GIB, 4800e9, 1.98e9),
    Card("B200", SM_100, 148, 126 * MIB, 178 * GIB, 7672e9, 1.965e9),
    Card("MI250", GFX90A, 110, 8 * MIB, 64 * GIB, 1638e9, 1.7e9),  # One of its two dies.
    Card("MI300X", GFX942, 304, 32 * MIB, 192 * GIB, 5300e9, 2.1e9),
    Card("MI350", GFX950, 256, 32 * MIB, 288 * GIB, 8000e9, 2.2e9),
    Card("RX7900XTX", GFX1100, 48, 6 * MIB, 24 * GIB, 960e9, 2.5e9),  # Pairs of compute units.
)
