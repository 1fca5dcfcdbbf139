"""Loads that are contiguous along one loop while vectors run along another, by tiles."""

from __future__ import annotations

from hotplate.backends.cpu.llvm import Builder, Value
from hotplate.backends.cpu.nest.scheduling import is_transposed, stride_along
from hotplate.backends.cpu.nest.stages import Stages
from hotplate.kernel.expressions import Axis, walk
from hotplate.kernel.form import Stage


def run_tiled(stages: Stages, stage: Stage, along: Axis, across: Axis, side: int) -> None:
    """Runs a stage for the open block of `along`, with vectors over the whole of `across`."""
    b, values = stages.b, stages.values
    first, block = values(along), values.vector
    assert block is not None
    loads = [node for node in walk(stage.expressions()) if is_transposed(node, along, across)]
    tiles = [b.alloca(load.dtype, side * side) for load in loads]

    def tile() -> None:
        last = values.number(across.extent) - 1 - values(across)
        for load, memory in zip(loads, tiles):
            corner = values.address(load.attr, load.args[0]).pointer
            stride = values.number(stride_along(load.args[0], across) or 0)
            whole = values.vector is None or values.vector.active is None
            steps = [b.const(i) if whole else b.minimum(last, i) for i in range(side)]
            lines = [b.load(corner + step * stride, side, block.active) for step in steps]
            for i, line in enumerate(_transposed(b, lines)):
                b.store(memory + i * side, line)
        count = b.minimum(values.number(along.extent) - first, side)
        with b.loop(0, count, nonempty=True) as row, values.inside({along: first + row}):
            for load, memory in zip(loads, tiles):
                values.bind(load, b.load(memory + row * side, side))
            stages.run([stage])

    stages.loop(across, side, tile)


def _transposed(b: Builder, lines: list[Value]) -> list[Value]:
    """Swaps the off-diagonal quarters of ever larger blocks."""
    side, size = len(lines), 1
    while size < side:
        low = [lane + side - size if lane & size else lane for lane in range(side)]
        high = [lane + side if lane & size else lane + size for lane in range(side)]
        lines = [
            b.shuffle(lines[i & ~size], high if i & size else low, lines[i | size])
            for i in range(side)
        ]
        size *= 2
    return lines
