"""A kernel and its schedule to object code."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from hotplate.targets.cpu import CpuTarget

if TYPE_CHECKING:
    from hotplate.backends.protocol import Backend
    from hotplate.targets.base import Target
    from hotplate.targets.gpu import GpuTarget


def backend_for(target: Target, strict: bool) -> Backend:
    if isinstance(target, CpuTarget):
        from hotplate.backends.cpu.backend import CpuBackend

        return CpuBackend(target, strict)
    from hotplate.backends.gpu.backend import GpuBackend

    return GpuBackend(cast("GpuTarget", target), strict)
