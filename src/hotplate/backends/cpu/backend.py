"""The CPU back end's dispatch: each class of kernel or routine has a module that emits it."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, cast

from hotplate.backends.cpu import linker, toolchain
from hotplate.backends.protocol import Launch, Launches, Linked, Source, Unit

if TYPE_CHECKING:
    from hotplate.kernel.form import KernelCall
    from hotplate.targets.cpu import CpuTarget

# The name of a kernel's or routine's class, and its module here.
EMITTERS = {
    "Contraction": "products.launch",
    "Driver": "products.driver",
    "Entry": "products.driver",
    "Finish": "products.epilogue",
    "Multiply": "products.tiles",
    "Pack": "products.packing",
    "Nest": "nest",
    "Argsort": "sorting.argsort",
    "Quicksort": "sorting.quicksort",
    "Sort": "sorting.sort",
    "TopK": "sorting.topk",
}


class Emitter(Protocol):
    """The functions of a module in `EMITTERS`. One that emits only routines needs no `schedule`."""

    def schedule(self, call: KernelCall, target: CpuTarget) -> Hashable:
        """Loop order, tiles and widths, as data with a canonical `repr`."""

    def candidates(self, call: KernelCall, target: CpuTarget) -> Sequence[Hashable]:
        """Schedules for the tuner to time, the likeliest first. May be left out."""

    def launch(self, call: KernelCall, schedule: Any, target: CpuTarget) -> Launch:
        """The unit and its constants, if they are not just the kernel's own. May be left out."""

    def routines(self, problem: Any, schedule: Any) -> Sequence[Unit]:
        """The routines that the code calls by symbol. May be left out if there are none."""

    def emit(self, problem: Any, schedule: Any, target: CpuTarget, strict: bool) -> Source:
        """LLVM IR and its code level."""


class CpuBackend:
    def __init__(self, target: CpuTarget, strict: bool) -> None:
        self.target = target
        self.strict = strict

    @property
    def identity(self) -> str:
        return f"{self.target!r} {toolchain.version()}"

    def launches(self, call: KernelCall, schedule: Hashable = None) -> Launches:
        emitter = _emitter(call.kernel)
        if schedule is None:
            schedule = emitter.schedule(call, self.target)
        if hasattr(emitter, "launch"):
            return Launches((emitter.launch(call, schedule, self.target),))
        return Launches((Launch(Unit(call.kernel, schedule), call.constants),))

    def candidates(self, call: KernelCall) -> Sequence[Hashable]:
        emitter = _emitter(call.kernel)
        return emitter.candidates(call, self.target) if hasattr(emitter, "candidates") else ()

    def routines(self, unit: Unit) -> Sequence[Unit]:
        emitter = _emitter(unit.problem)
        return emitter.routines(*unit) if hasattr(emitter, "routines") else ()

    def prepare(self) -> None:
        for kind, module in EMITTERS.items():
            if not module.startswith("sorting"):
                _emitter_named(kind)
        toolchain.warm_up(self.target)

    def emit(self, unit: Unit) -> Source:
        return _emitter(unit.problem).emit(*unit, self.target, self.strict)

    def compile(self, source: Source) -> bytes:
        return toolchain.compile_object(source.text, self.target, source.options)

    def assembly(self, source: Source) -> str:
        return toolchain.assembly(source.text, self.target, source.options)

    def link(self, kernels: Sequence[bytes], routines: Sequence[bytes]) -> Linked:
        image, offsets, imports = linker.link(kernels, routines)
        return Linked((image,), tuple((0, offset) for offset in offsets), tuple(imports))


def _emitter(problem: object) -> Emitter:
    return _emitter_named(type(problem).__name__)


@functools.cache
def _emitter_named(kind: str) -> Emitter:
    return cast(Emitter, importlib.import_module(f"{__package__}.{EMITTERS[kind]}"))
