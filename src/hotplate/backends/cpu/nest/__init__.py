"""Loop nests as vector code: `scheduling` chooses the loops, and `kernel` writes them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hotplate.backends.cpu.nest.scheduling import Schedule, schedule
from hotplate.backends.cpu.nest.variants import candidates

if TYPE_CHECKING:
    from hotplate.backends.protocol import Source
    from hotplate.kernel.form import Nest
    from hotplate.targets.cpu import CpuTarget

__all__ = ["candidates", "emit", "schedule"]


def emit(nest: Nest, chosen: Schedule, target: CpuTarget, strict: bool) -> Source:
    from hotplate.backends.cpu.nest.kernel import emit_kernel  # A cache hit never needs it.

    return emit_kernel(nest, chosen, target)
