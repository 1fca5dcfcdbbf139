"""Runs Triton's LLVM IR for gfx90a or gfx942 on the host, with a fiber for each lane."""

from simulators.amd.kernel import Kernel

__all__ = ["Kernel"]
