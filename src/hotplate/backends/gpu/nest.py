"""Loop nests as Triton kernels: maps, reductions, rows, scans, windows, scatters and loops.

A block runs every stage for its tile of rows. Locals stay in registers where the stages agree on
their pattern, and otherwise lie in the workspace, with a barrier between writer and reader.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from hotplate.backends.gpu import parts
from hotplate.backends.gpu.placement import Placement
from hotplate.backends.gpu.tiles import Tiles
from hotplate.backends.gpu.tiling import TILE_ELEMENTS, Tiling, choose, tile_count
from hotplate.backends.gpu.values import Value, loaded, stored
from hotplate.backends.protocol import Launch, Launches, Source, Unit
from hotplate.kernel.expressions import Expr, mask_of, value_of
from hotplate.kernel.form import (
    Buffer,
    KernelCall,
    Loop,
    Nest,
    Reduction,
    Sink,
    Stage,
    Statement,
    Store,
    Update,
)
from hotplate.targets.gpu import GpuTarget

_ATOMICS = {"maximum": "max", "minimum": "min"}


def schedules(call: KernelCall, target: GpuTarget, strict: bool) -> Iterable[tuple[Tiling, ...]]:
    for scale in (1, 2, 0.5, 4, 0.25):
        yield choose(call, target, strict, int(TILE_ELEMENTS * scale))


def launches(call: KernelCall, tilings: tuple[Tiling, ...]) -> Launches:
    nest: Nest = call.kernel
    steps = []
    for tiling in tilings:
        blocks = tile_count(parts.Part.of(nest, tiling.selection).rows, tiling.rows)
        steps.append(Launch(Unit(nest, tiling), call.constants, (blocks, 1, 1)))
    local_bytes = -(-value_of(nest.local_bytes) // 16) * 16
    if not local_bytes or not Placement(nest, tilings[0]).needs_workspace:
        return Launches(tuple(steps))
    rows = math.prod(value_of(axis.extent) for axis in nest.rows)
    return Launches(tuple(steps), rows * local_bytes)


def emit(nest: Nest, tiling: Tiling, target: GpuTarget) -> Source:
    assert nest.chunks is None, "the GPUs' fusion policy allows no reduction across rows"
    emitter = _Emitter(nest, tiling)
    emitter.statements(emitter.tiles.placement.part.body, last=True)
    return emitter.writer.finish("nest", tiling.numbers, tiling.warps)


class _Emitter:
    def __init__(self, nest: Nest, tiling: Tiling) -> None:
        self.tiles = Tiles(nest, tiling)
        self.writer = self.tiles.writer
        self._racing = any(axis.ordered for axis in self.tiles.placement.rows)

    def statements(self, statements: Sequence[Statement], *, last: bool = False) -> None:
        in_registers = self.tiles.placement.in_registers
        for statement in statements:
            if isinstance(statement, Loop):
                self._loop(statement)
                continue
            with self.tiles.scope():
                self._stage(statement)
            # Memory that was only read matters too: the next stage may overwrite it.
            in_memory = any(x not in in_registers for x, _, _ in parts.accesses([statement]))
            if in_memory and not (last and statement is statements[-1]):
                self.writer.barrier()

    def _loop(self, loop: Loop) -> None:
        tiles, writer = self.tiles, self.writer
        with tiles.scope():
            variables = tiles.variables(loop.initials, 0)
        tiles.bind(loop.variables, variables)
        going = writer.let("tl.full((), 1, tl.int1)", "going")
        with writer.block(f"while {going}"):
            self.statements(loop.test)
            with tiles.scope():
                writer.line(f"{going} = {tiles(loop.condition).text}")
            writer.barrier()
            with writer.block(f"if {going}"):
                self.statements(loop.body)
                with tiles.scope():
                    following = [tiles.let(tiles(value).text) for value in loop.following]
                writer.barrier()
                self.statements(loop.commit)
                tiles.update(variables, following)

    def _stage(self, stage: Stage) -> None:
        """Loops for each set of reduced axes in turn. Writes go last, as they may be in place."""
        self.tiles.enter(stage)
        axes = mask_of(stage.axes)
        groups: dict[int, list[Reduction]] = {}
        for sink in stage.sinks:
            if isinstance(sink, Reduction):
                groups.setdefault(axes & ~sink.offset.axes, []).append(sink)
        writes = [sink for sink in stage.sinks if not isinstance(sink, Reduction)]
        *earlier, final = groups.items() or [(0, [])]
        for reduced, reductions in earlier:
            self._nest(stage, reduced, reductions, [])
            self.writer.barrier()
        self._nest(stage, *final, writes)

    def _nest(
        self, stage: Stage, reduced: int, reductions: list[Reduction], writes: list[Store | Update]
    ) -> None:
        tiles = self.tiles
        sizes = tiles.placement.stages[stage]
        scans = parts.scans_of(stage)
        inner_bits = reduced | mask_of(scan.attr[0] for scan in scans)
        outer = [axis for axis in sizes if not axis.axes & inner_bits]
        inner = [axis for axis in sizes if axis.axes & inner_bits]
        every = tiles.dimensions_in(-1)
        with tiles.loops(outer, sizes):
            totals = [tiles.variables(reduction.initials, every) for reduction in reductions]
            for scan in scans:
                tiles.begin_scan(scan, every)
            with tiles.loops(inner, sizes):
                for reduction, total in zip(reductions, totals):
                    tiles.accumulate(
                        reduction.combiner, total, reduction.values, tiles.dimensions_in(reduced)
                    )
                self._write_all(stage, writes)
            for reduction, total in zip(reductions, totals):
                self._finish(reduction, total, tiles.dimensions_in(reduced))

    def _finish(self, reduction: Reduction, totals: list[Value], reduced: int) -> None:
        for buffer, total in zip(
            reduction.buffers, self.tiles.reduce(reduction.combiner, totals, reduced)
        ):
            self._store(buffer, reduction.offset, total)

    def _write_all(self, stage: Stage, writes: Sequence[Store | Update]) -> None:
        for sink in writes:
            for expr in sink.expressions():
                self.tiles(expr)
        # Triton may have two threads load one element, while a third overwrites it in place.
        if sum(map(self._reaches_memory, writes)) > 1:
            self.writer.barrier()
        ordered = any(axis.ordered for axis in stage.axes)
        for sink in writes:
            if isinstance(sink, Store):
                self._store(sink.buffer, sink.offset, self.tiles(sink.value))
            else:
                self._update(sink)
        if ordered and not parts.scans_of(stage):
            self.writer.barrier()

    def _reaches_memory(self, sink: Sink) -> bool:
        return not isinstance(sink, Store) or sink.buffer not in self.tiles.placement.in_registers

    def _store(self, buffer: Buffer, offset: Expr, value: Value) -> None:
        tiles = self.tiles
        if buffer in tiles.placement.in_registers:
            tiles.held[buffer] = value
            return
        pointer = tiles.address(buffer, offset, value)
        self.writer.line(
            stored(pointer.text, value.text, buffer.dtype, tiles.mask(pointer.dimensions))
        )

    def _update(self, update: Update) -> None:
        tiles = self.tiles
        # Each point counts, even where nothing varies from one to the next.
        every = Value("", tiles.dimensions_in(-1))
        pointers = [tiles.address(buffer, update.offset, every) for buffer in update.buffers]
        inside = tiles.broadcast(tiles(update.mask), every.dimensions)
        mask = self.writer.let(tiles.mask(every.dimensions, inside) or "", "m")
        values = [tiles.broadcast(tiles(value), every.dimensions) for value in update.values]
        operation = parts.atomic_operation(update.combiner)
        if self._racing and operation and operation != "replace":
            operands = f"{pointers[0].text}, {values[0].text}, {mask}"
            if update.buffers[0].dtype.is_float and operation in _ATOMICS:
                self.writer.line(f"atomic_extreme({operands}, {operation == 'maximum'})")
            else:
                name = _ATOMICS.get(operation, operation)
                self.writer.line(f'tl.atomic_{name}({operands}, sem="relaxed")')
            return
        if operation != "replace":
            old = [
                tiles.let(loaded(pointer.text, buffer.dtype, mask), pointer)
                for pointer, buffer in zip(pointers, update.buffers)
            ]
            values = tiles.combine(update.combiner, old, values)
        for pointer, value, buffer in zip(pointers, values, update.buffers):
            self.writer.line(stored(pointer.text, value.text, buffer.dtype, mask))
