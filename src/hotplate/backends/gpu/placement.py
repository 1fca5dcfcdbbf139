"""Which dimension of the tile each axis of a nest has, and which locals can stay in registers.

The rows have the first dimensions, each stage in turn the next, and each fold in turn the last.
"""

from __future__ import annotations

from collections.abc import Hashable

from hotplate.backends.gpu.parts import WHOLE, Part, accesses, fold_axes
from hotplate.backends.gpu.tiling import Tiling
from hotplate.kernel.expressions import Axis, Expr, mask_of
from hotplate.kernel.form import Buffer, Nest, Reduction, Stage, Store, flatten


class Placement:
    def __init__(self, nest: Nest, tiling: Tiling) -> None:
        self.part = part = Part.of(nest, tiling.selection)
        self.rows = dict(zip(part.rows, tiling.rows))
        self.stages = {s: dict(zip(s.axes, tiles)) for s, tiles in zip(part.stages, tiling.stages)}
        self.folds = dict(zip(fold_axes(part.stages), tiling.folds))

        tiled_rows = [axis for axis, tile in self.rows.items() if tile.size > 1]
        self.row_dimensions = {axis: n for n, axis in enumerate(tiled_rows)}
        deepest = max((sum(tile.size > 1 for tile in tiles) for tiles in tiling.stages), default=0)
        self.fold_dimension = len(tiled_rows) + deepest
        self.rank = self.fold_dimension + any(tile.size > 1 for tile in tiling.folds)

        self.in_registers = self._register_locals() if tiling.selection == WHOLE else set()
        buffers = {buffer for buffer, _, _ in accesses(nest.statements())} - self.in_registers
        self.needs_workspace = any(buffer.role == "local" for buffer in buffers)
        places = [buffer.place for buffer in buffers if buffer.role == "argument"]
        self.workspace = 1 + max((place for place in places if isinstance(place, int)), default=0)
        """Its position among the arguments."""

    def stage_dimensions(self, stage: Stage) -> dict[Axis, int]:
        tiled = [axis for axis, tile in self.stages[stage].items() if tile.size > 1]
        return {axis: n for n, axis in enumerate(tiled, self.fold_dimension - len(tiled))}

    def _pattern(self, stage: Stage, offset: Expr) -> Hashable | None:
        """Which element of a buffer each element of the tile is, if that never changes."""
        tiles, dimensions = self.stages[stage], self.stage_dimensions(stage)
        if offset.op != "affine" or not all(x in tiles and tiles[x].whole for x in offset.args):
            return None
        steps, start = zip(offset.args, offset.attr[0]), offset.attr[1]
        return start, frozenset((dimensions[x], tiles[x], k) for x, k in steps if x in dimensions)

    def _register_locals(self) -> set[Buffer]:
        """The locals that are written once, outside any loop, and then read in the same pattern."""
        patterns: dict[Buffer, Hashable | None] = {}
        for statement in flatten(self.part.body):
            stage = statement if isinstance(statement, Stage) else None
            settled = _settled(stage) if stage and stage in self.part.body else set()
            for buffer, offset, writes in accesses([statement]):
                pattern = self._pattern(stage, offset) if stage else None
                if writes:
                    first = buffer in settled and buffer not in patterns
                    patterns[buffer] = pattern if first else None
                elif buffer in settled or patterns.get(buffer) != pattern:
                    patterns[buffer] = None
        return {buffer for buffer, found in patterns.items() if found and buffer.role == "local"}


def _settled(stage: Stage) -> set[Buffer]:
    """The buffers of which a stage writes no element twice."""
    settled: set[Buffer] = set()
    for sink in stage.sinks:
        if isinstance(sink, Reduction):
            settled.update(sink.buffers)
        elif isinstance(sink, Store) and not mask_of(stage.axes) & ~sink.offset.axes:
            settled.add(sink.buffer)
    return settled
