"""Emits a nest's functions: the entry point, and the task that runs a range of its rows."""

from __future__ import annotations

import math
from collections.abc import Callable

from hotplate.backends.cpu.llvm import KernelBuilder, Module, Pointer, Value
from hotplate.backends.cpu.nest.scheduling import Schedule
from hotplate.backends.cpu.nest.stages import Stages
from hotplate.backends.cpu.nest.transposing import run_tiled
from hotplate.backends.cpu.nest.values import Values
from hotplate.backends.protocol import Source
from hotplate.ir.types import U8
from hotplate.kernel.form import Nest, Reduction, Stage
from hotplate.targets.cpu import CpuTarget

STACK_BYTES = 16384


def emit(nest: Nest, schedule: Schedule, target: CpuTarget, strict: bool) -> Source:
    module = Module(target)
    entry = _Function(module.kernel(), nest, schedule)
    if nest.shared_bytes == 0 and not nest.large_locals:
        entry.run(None)
    else:
        number = entry.values.number
        locals_ = number(nest.local_bytes) * number(nest.tasks) if nest.large_locals else 0
        with entry.b.workspace(number(nest.shared_bytes) + locals_) as memory:
            entry.run(memory)
    return Source(module.text(), schedule.level)


class _Function:
    def __init__(self, b: KernelBuilder, nest: Nest, schedule: Schedule) -> None:
        self.b = b
        self.nest = nest
        self.schedule = schedule
        self.values = Values(b, wide=nest.wide)
        stages = [each for each in nest.statements() if isinstance(each, Stage)]
        self.stages = Stages(self.values, dict(zip(stages, schedule.stages)))
        order, vector, lanes = schedule.rows
        blocked = order[-2:] if schedule.tiled else (vector,)
        self.loops = [(nest.rows[i], lanes if i in blocked else 1) for i in order]

    def run(self, memory: Pointer | None) -> None:
        """The entry point."""
        b, nest = self.b, self.nest
        self.values.start_here()
        if not self.schedule.split:
            self._place_buffers(memory, b.const(0))
            self._rows(0)
            return
        task = _Function(b.module.task(), nest, self.schedule)
        task.run_tasks()
        b.parallel(task.b, self.values.number(nest.tasks), memory)
        if memory is not None:
            self.values.bases["shared"] = memory
        self.stages.run(nest.closing)

    def run_tasks(self) -> None:
        b, nest, (begin, end) = self.b, self.nest, self.b.bounds
        self._place_buffers(b.shared(), begin)
        if nest.chunks is None:
            self._share(begin, end)
            return
        with b.loop(begin, end, nonempty=True) as chunk, self.values.inside({nest.chunks: chunk}):
            self.stages.run(nest.opening)
            self._share(chunk, chunk + 1)

    def _place_buffers(self, memory: Pointer | None, task: Value) -> None:
        values, nest, lanes = self.values, self.nest, self.schedule.rows.lanes
        values.lane_locals = lanes if lanes > 1 else 0
        if memory is not None:
            values.bases["shared"] = memory
        if nest.large_locals and memory is not None:
            own = values.number(nest.shared_bytes) + values.number(nest.local_bytes) * task
            values.bases["local"] = memory + own
        elif isinstance(nest.local_bytes, int) and 0 < nest.local_bytes * lanes <= STACK_BYTES:
            values.bases["local"] = self.b.alloca(U8, nest.local_bytes * lanes)
        elif nest.local_bytes != 0:
            values.bases["local"] = self.b.scratch()

    def _share(self, begin: Value, end: Value) -> None:
        """Runs the rows of tasks [begin, end): a range of steps of the split loops, flattened."""
        b, values, split = self.b, self.values, self.schedule.split
        *outer, (inner, lanes) = self.loops[:split]
        extent = values.number(inner.extent)
        steps = (extent + (lanes - 1)) // lanes
        units = math.prod([values.number(axis.extent) for axis, _ in outer], start=steps)
        tasks = values.number(self.nest.tasks)
        first, last = units * begin // tasks, units * end // tasks

        def run(start: Value, stop: Value) -> None:
            bounds = start * lanes, b.minimum(stop * lanes, extent)
            self._over_rows(split - 1, lambda: self._rows(split), bounds)

        if not outer:
            with b.if_(first < last):
                run(first, last)
            return
        counters, rest = [], first // steps
        for axis, _ in reversed(outer):
            counters.append(b.variable(rest % values.number(axis.extent)))
            rest = rest // values.number(axis.extent)
        start, left = b.variable(first % steps), b.variable(last - first)
        with b.while_(lambda: left.value > 0):
            count = b.minimum(left.value, steps - start.value)
            current = {axis: c.value for (axis, _), c in zip(reversed(outer), counters)}
            with values.inside(current):
                run(start.value, start.value + count)
            left.value, start.value, carry = left.value - count, b.const(0), b.const(1)
            for (axis, _), counter in zip(reversed(outer), counters):
                following = counter.value + carry
                wraps = following.eq(values.number(axis.extent))
                counter.value, carry = b.select(wraps, 0, following), wraps.to(following.dtype)

    def _rows(self, level: int) -> None:
        if level == len(self.loops):
            self.stages.run(self.nest.body)
        elif self.schedule.tiled and level == len(self.loops) - 1:
            (stage,), ((along, _), (across, side)) = self.nest.body, self.loops[-2:]
            assert isinstance(stage, Stage)
            run_tiled(self.stages, stage, along, across, side)
        else:
            self._over_rows(level, lambda: self._rows(level + 1), None)

    def _over_rows(
        self, level: int, body: Callable[[], None], bounds: tuple[Value, Value] | None
    ) -> None:
        """A row loop. Totals that no stage indexes stay in registers from the split one inwards."""
        totals = [
            sink
            for stage in self.nest.body
            if isinstance(stage, Stage) and not stage.axes and bounds is not None
            for sink in stage.sinks
            if isinstance(sink, Reduction) and sink.buffers[0].role == "shared"
        ]
        with self.stages.totals(totals, self.schedule.rows.lanes):
            self.stages.loop(*self.loops[level], body, bounds)
