"""The GPU back end's dispatch: each class of kernel has a module that schedules and emits it."""

from __future__ import annotations

import importlib
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, cast

from hotplate.backends.gpu import toolchain
from hotplate.backends.protocol import Launches, Linked, Source, Unit

if TYPE_CHECKING:
    from hotplate.kernel.form import KernelCall
    from hotplate.targets.gpu import GpuTarget

# The name of a kernel's or a unit's class, and its module here. Each is imported on first use.
EMITTERS = {
    "Nest": "nest",
    **dict.fromkeys(("Contraction", "Product"), "contraction"),
    **dict.fromkeys(("Sort", "Argsort", "TopK"), "sorting"),
    **dict.fromkeys(("Attention", "Attending"), "attention"),
}


class Emitter(Protocol):
    """The functions of a module in `EMITTERS`."""

    def schedules(self, call: KernelCall, target: GpuTarget, strict: bool) -> Iterable[Hashable]:
        """The default schedule, and then others that a tuner may try."""

    def launches(self, call: KernelCall, schedule: Any) -> Launches:
        """The units, numbers and grids that compute a kernel under a schedule."""

    def emit(self, problem: Any, schedule: Any, target: GpuTarget) -> Source:
        """Triton source and its `toolchain.Options`."""


class GpuBackend:
    def __init__(self, target: GpuTarget, strict: bool) -> None:
        self.target = target
        self.strict = strict

    @property
    def identity(self) -> str:
        return f"{self.target!r} {toolchain.version()}"

    def candidates(self, call: KernelCall) -> list[Hashable]:
        """The distinct schedules of a kernel, with the default first."""
        return list(dict.fromkeys(_emitter(call.kernel).schedules(call, self.target, self.strict)))

    def launches(self, call: KernelCall, schedule: Hashable = None) -> Launches:
        emitter = _emitter(call.kernel)
        if schedule is None:
            schedule = next(iter(emitter.schedules(call, self.target, self.strict)))
        return emitter.launches(call, schedule)

    def routines(self, unit: Unit) -> Sequence[Unit]:
        return ()

    def prepare(self) -> None:
        """Triton is loaded by the workers, each when it is first needed."""

    def emit(self, unit: Unit) -> Source:
        return _emitter(unit.problem).emit(*unit, self.target)

    def compile(self, source: Source) -> bytes:
        return toolchain.compile_kernel(*source, self.target).pack()

    def assembly(self, source: Source) -> str:
        """PTX, or AMD's assembly."""
        return toolchain.listing(*source, self.target)

    def link(self, kernels: Sequence[bytes], routines: Sequence[bytes]) -> Linked:
        binaries = [toolchain.Binary.unpack(kernel) for kernel in kernels]
        entries = [
            (n, 0, one.name, one.threads, one.shared_bytes) for n, one in enumerate(binaries)
        ]
        return Linked(tuple(one.image for one in binaries), tuple(entries))


def _emitter(problem: object) -> Emitter:
    name = f"{__package__}.{EMITTERS[type(problem).__name__]}"
    return cast(Emitter, importlib.import_module(name))
