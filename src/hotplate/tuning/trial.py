"""Runs one kernel under one schedule, with a red zone on each side of every buffer."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from hotplate import runtime
from hotplate.ir.types import U8, ArrayType, from_numpy, leaves
from hotplate.ir.values import differences, random_arrays
from hotplate.plan import executable as plan

if TYPE_CHECKING:
    from hotplate.backends.protocol import Backend, Unit
    from hotplate.ir.graph import Op
    from hotplate.kernel.form import KernelCall

Array: TypeAlias = np.ndarray[Any, Any]

RED_ZONE_BYTES = 1 << 16
_FILL = 0xFF
"""As a float this is NaN, so a result that is left unwritten shows too."""


class Rejected(Exception):
    """A candidate that must not be used."""


class Trials:
    """A fusion, seeded operands for it, and the code of the candidates so far."""

    def __init__(
        self,
        fusion: Op,
        call: KernelCall,
        backend: Backend,
        device: runtime.Device,
        objects: dict[str, bytes],
    ) -> None:
        self.call, self.backend, self.device, self.objects = call, backend, device, objects
        self.operands = len(fusion.operands)
        types = (*[operand.array for operand in fusion.operands], *leaves(fusion.type))
        self.types = [ArrayType(type_.dtype, (type_.size,)) for type_ in types]
        self.buffers = [_guarded(type_.nbytes) for type_ in self.types]
        for buffer, values in zip(self.buffers, random_arrays(self.types[: self.operands])):
            _inside(buffer)[:] = _coarse(values).view(np.uint8)
        self.reads = list(range(self.operands))
        for result, operand in fusion.attrs.get("aliases", ()):
            self.reads[operand] = self.operands + result
            self.buffers[self.operands + result][:] = self.buffers[operand]

    def build(self, schedule: Hashable) -> plan.Executable:
        """The kernel alone. Every buffer is a parameter, so all can be inspected after a run."""
        steps, workspace = self.backend.launches(self.call, schedule)
        sizes = [type_.nbytes for type_ in self.types] + [workspace] * (workspace > 0)
        writes = tuple(range(self.operands, len(sizes)))
        kernels = [
            plan.Kernel(i, tuple(self.reads), writes, *step[1:], flops=self.call.flops)
            for i, step in enumerate(steps)
        ]
        whole = [size + 2 * RED_ZONE_BYTES for size in sizes]
        return plan.Executable(
            "trial",
            parameters=tuple(plan.Parameter(ArrayType(U8, (size,))) for size in whole),
            results=(),
            allocations=tuple(plan.Allocation("parameter", size) for size in whole),
            buffers=tuple(plan.Buffer(i, RED_ZONE_BYTES, size) for i, size in enumerate(sizes)),
            main=plan.Sequence(tuple(kernels)),
            code=self._link([step.unit for step in steps]),
        )

    def arguments(self, executable: plan.Executable) -> list[Array]:
        workspace = executable.buffers[len(self.buffers) :]
        return self.buffers + [_guarded(buffer.size) for buffer in workspace]

    def results(self, executable: plan.Executable) -> list[Array]:
        """Runs a candidate, and rejects it if it wrote anywhere but to its results."""
        loaded, before = runtime.load(executable, [self.device]), self.arguments(executable)
        arrays = loaded.put(before)
        loaded.run(arrays)
        self.device.synchronize()
        after = [array.read() for array in arrays]
        for number, (old, new) in enumerate(zip(before, after)):
            zones = np.concatenate([new[:RED_ZONE_BYTES], new[-RED_ZONE_BYTES:]])
            if (zones != _FILL).any():
                raise Rejected(f"it wrote outside argument {number}")
            if number < self.operands and not np.array_equal(old, new):
                raise Rejected(f"it overwrote operand {number}")
        pairs = list(zip(after, self.types))[self.operands :]
        return [_inside(buffer).view(type_.dtype.numpy) for buffer, type_ in pairs]

    def check(self, executable: plan.Executable, reference: Sequence[Array]) -> None:
        if faults := differences(self.results(executable), reference):
            raise Rejected(faults[0])

    def _link(self, kernels: Sequence[Unit]) -> plan.Code:
        units = list(kernels)
        for unit in units:
            units += [routine for routine in self.backend.routines(unit) if routine not in units]
        for unit in units:
            if repr(unit) not in self.objects:
                self.objects[repr(unit)] = self.backend.compile(self.backend.emit(unit))
        objects = [self.objects[repr(unit)] for unit in units]
        images, entries, imports = self.backend.link(
            objects[: len(kernels)], objects[len(kernels) :]
        )
        return plan.Code(images, tuple(plan.Entry(*entry) for entry in entries), imports)


def _coarse(values: Array) -> Array:
    """Floats in steps of 1/8. Their sums are exact in any order, so no epilogue magnifies noise."""
    if not from_numpy(values.dtype).is_float:
        return values
    return (np.round(values.astype(np.float32) * 8) / 8).astype(values.dtype)


def _guarded(size: int) -> Array:
    return np.full(size + 2 * RED_ZONE_BYTES, _FILL, np.uint8)


def _inside(buffer: Array) -> Array:
    return buffer[RED_ZONE_BYTES:-RED_ZONE_BYTES]
