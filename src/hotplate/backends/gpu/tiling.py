"""The schedule of a loop nest: how much of each axis one block of threads holds at once.

The rows are tiled over the grid. A stage walks its own axes a tile at a time, within the block, and
so does a long fold. Every tiled axis is a dimension of one tensor shape, so values broadcast.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hotplate.backends.gpu import parts
from hotplate.backends.gpu.parts import WHOLE, Part, Selection
from hotplate.kernel.expressions import Axis, Expr, mask_of, value_of
from hotplate.kernel.form import KernelCall, Loop, Stage
from hotplate.targets.gpu import GpuTarget

TILE_ELEMENTS = 1024
_WHOLE_ROW = 4
"""A row may take this many tiles' worth of registers, if it is then held whole."""
_RUN = 32
"""So many neighbours in memory make an access efficient."""
_LONG_FOLD = 16
_STEPS_PER_LAUNCH = 8
"""A launch takes about as long as a block takes for so many tiles, one after another."""
_ROW_DIMENSIONS, _STAGE_DIMENSIONS = 3, 2


class Tile(NamedTuple):
    size: int
    whole: bool
    """Whether it covers its axis, which then needs no loop."""


class Tiling(NamedTuple):
    """The schedule of one launch."""

    selection: Selection
    rows: tuple[Tile, ...]
    stages: tuple[tuple[Tile, ...], ...]
    folds: tuple[Tile, ...]
    """For each of `parts.fold_axes`."""
    warps: int
    numbers: int
    divisible: tuple[int, ...]
    """The positions of the numbers that 16 divides."""


def power_of_two(extent: int) -> int:
    """The least that is no smaller."""
    return 1 << (max(extent, 1) - 1).bit_length()


def warps_for(elements: int, target: GpuTarget) -> int:
    """A thread takes four elements, which is one wide load, or more in a large tile."""
    threads = min(elements // 4, 256 if elements <= 2048 else 512)
    return max(1, threads // target.warp_size)


def tile_count(axes: Sequence[Axis], tiles: Sequence[Tile]) -> int:
    return math.prod(-(-value_of(axis.extent) // tile.size) for axis, tile in zip(axes, tiles))


def choose(call: KernelCall, target: GpuTarget, strict: bool, elements: int) -> tuple[Tiling, ...]:
    """The launches of a nest, for tiles of about so many elements."""
    nest, stages = call.kernel, parts.by_stage(call.kernel, strict)
    if stages is None or len(stages) > 1:
        whole = _tile(call, WHOLE, target, elements)
        part = Part.of(nest, WHOLE)
        steps = sum(tile_count(stage.axes, t) for stage, t in zip(part.stages, whole.stages))
        ordered = any(axis.ordered for stage in part.stages for axis in stage.axes)
        filled = tile_count(part.rows, whole.rows) >= target.cores and not ordered
        if stages is None or filled or steps < _STEPS_PER_LAUNCH * len(stages):
            return (whole,)
    return tuple(_tile(call, selection, target, elements) for selection in stages)


def _unit_axes(offset: Expr) -> Iterator[Expr]:
    """The axes whose next step is the next element."""
    if offset.op == "axis":
        yield offset
    elif offset.op == "modulo":
        yield from _unit_axes(offset.args[0])
    elif offset.op == "affine":
        for term, coefficient in zip(offset.args, offset.attr[0]):
            if coefficient in (1, -1):
                yield from _unit_axes(term)


def _long_axes(fold: Expr) -> list[Axis]:
    axes = fold.attr[0]
    return [axis for axis in axes if value_of(axis.extent) >= _LONG_FOLD and not axis.ordered]


def _contiguous_axes(stages: Sequence[Stage]) -> set[Expr]:
    """Those along which one of the accesses that are made most often runs through memory."""
    folded = [
        axis for stage in stages for fold in parts.folds_of(stage) for axis in _long_axes(fold)
    ]
    inner = mask_of([*folded, *(axis for stage in stages for axis in stage.axes)])
    return {
        axis
        for buffer, offset, _ in parts.accesses(stages)
        if buffer.role == "argument" and (offset.axes & inner or not inner)
        for axis in _unit_axes(offset)
    }


def _share(
    axes: Sequence[Axis], tileable: Sequence[Axis], contiguous: set[Expr], budget: int, limit: int
) -> tuple[Tile, ...]:
    """Gives each contiguous axis a run, then the rest to them and the others, innermost first."""
    sizes = dict.fromkeys(axes, 1)
    order = sorted(tileable, key=lambda axis: axis in contiguous)[::-1][:limit]
    runs = [(axis, _RUN) for axis in order if axis in contiguous]
    for axis, most in [*runs, *((axis, budget) for axis in order)]:
        room = budget * sizes[axis] // math.prod(sizes.values())
        sizes[axis] = min(power_of_two(value_of(axis.extent)), most, room)
    return tuple(Tile(size, size >= value_of(axis.extent)) for axis, size in sizes.items())


def _elements(tiles: Iterable[Tile]) -> int:
    return math.prod(tile.size for tile in tiles)


def _tile(call: KernelCall, selection: Selection, target: GpuTarget, elements: int) -> Tiling:
    part = Part.of(call.kernel, selection)
    stages = part.stages
    contiguous = _contiguous_axes(stages)
    # A while loop's condition must be the same for the whole block.
    rows = [] if any(isinstance(statement, Loop) for statement in part.body) else part.rows
    runs = [power_of_two(value_of(axis.extent)) for axis in rows if axis in contiguous]
    run = min(max(runs, default=1), _RUN)
    budget = max(1, elements // run)

    stage_tiles, largest = [], 1
    fold_tiles: list[Tile] = []
    for stage in stages:
        scanned = [scan.attr[0] for scan in parts.scans_of(stage)]
        free = [axis for axis in stage.axes if not axis.ordered or axis in scanned]
        padded = math.prod(power_of_two(value_of(axis.extent)) for axis in free)
        held_whole = len(stages) > 1 and padded <= _WHOLE_ROW * budget
        own = _share(
            stage.axes, free, contiguous, padded if held_whole else budget, _STAGE_DIMENSIONS
        )
        stage_tiles.append(own)
        largest = max(largest, _elements(own))
        for fold in parts.folds_of(stage):
            left = max(1, budget // _elements(own))
            tiles = _share(fold.attr[0], _long_axes(fold), contiguous, left, 1)
            fold_tiles += tiles
            largest = max(largest, _elements(own) * _elements(tiles))
    row_tiles = _share(part.rows, rows, contiguous, max(elements // largest, run), _ROW_DIMENSIONS)

    numbers = range(len(call.constants) // 8)
    divisible = tuple(n for n in numbers if call.constants[8 * n] % 16 == 0)
    warps = warps_for(largest * _elements(row_tiles), target)
    tiled = row_tiles, tuple(stage_tiles), tuple(fold_tiles)
    return Tiling(selection, *tiled, warps, len(numbers), divisible)
