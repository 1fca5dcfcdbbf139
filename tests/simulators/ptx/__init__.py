"""A PTX interpreter in NumPy, for what Triton emits for sm_80 and sm_90."""

from simulators.ptx.interpreter import Kernel

__all__ = ["Kernel"]
