"""The schedule of a loop nest: how much of each axis one block of threads holds at once.

The rows are tiled over the grid. A stage walks its own axes a tile at a time, within the block.
Every tiled axis is a dimension of one tensor shape, with the rows' first, so values broadcast.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hotplate.ir.types import BF16, F16
from hotplate.kernel.expressions import Axis, Combiner, Expr, mask_of, value_of, walk
from hotplate.kernel.form import Buffer, Loop, Nest, Reduction, Stage, Store, Update
from hotplate.targets.gpu import GpuTarget

TILE_ELEMENTS = 1024
_WHOLE_ROW = 4
"""A row may take this many tiles' worth of registers, if it is then held whole."""
_RUN = 32
"""So many neighbours in memory make an access efficient."""
_ROW_DIMENSIONS, _STAGE_DIMENSIONS = 3, 2
_ATOMIC = frozenset({"add", "and", "maximum", "minimum", "or", "xor"})


class Tile(NamedTuple):
    size: int
    whole: bool
    """Whether it covers its axis, which then needs no loop."""


class Tiling(NamedTuple):
    rows: tuple[Tile, ...]
    stages: tuple[tuple[Tile, ...], ...]
    warps: int
    spread: bool
    """Whether the only stage's axes count as rows too. Ordered ones then update atomically."""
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


def stages_of(nest: Nest) -> list[Stage]:
    return [statement for statement in nest.statements() if isinstance(statement, Stage)]


def row_axes(nest: Nest, spread: bool) -> list[Axis]:
    return nest.rows + stages_of(nest)[0].axes if spread else nest.rows


def scans_of(stage: Stage) -> list[Expr]:
    return [expr for expr in walk(stage.expressions()) if expr.op == "scan"]


def accesses(statement: Stage | Loop) -> Iterator[tuple[Buffer, Expr, bool]]:
    """The buffer and offset of each access, and whether it writes."""
    for sink in statement.sinks if isinstance(statement, Stage) else ():
        for buffer in (sink.buffer,) if isinstance(sink, Store) else sink.buffers:
            yield buffer, sink.offset, True
    for expr in walk(statement.expressions()):
        if expr.op == "load":
            yield expr.attr, expr.args[0], False


def atomic_operation(combiner: Combiner) -> str | None:
    """The opcode with which racing updates give a right answer, or `replace` for a plain store."""
    if len(combiner.results) != 1:
        return None
    (result,), dtype = combiner.results, combiner.results[0].dtype
    if result is combiner.arguments[1]:
        return "replace"
    args = set(result.args)
    if dtype in (F16, BF16) and result.op == "convert" and result.args[0].op == "add":
        result = result.args[0]
        args = {arg.args[0] if arg.op == "convert" else arg for arg in result.args}
    elif dtype.bits < 32:
        return None
    return result.op if result.op in _ATOMIC and args == set(combiner.arguments) else None


def _may_race(update: Update, strict: bool) -> bool:
    operation = atomic_operation(update.combiner)
    repeatable = operation != "replace" and not (
        operation == "add" and update.values[0].dtype.is_float
    )
    return operation is not None and (repeatable or not strict)


def _may_spread(nest: Nest, strict: bool) -> bool:
    if len(nest.body) != 1 or not isinstance(stage := nest.body[0], Stage) or scans_of(stage):
        return False
    if any(axis.ordered for axis in stage.axes):
        return all(isinstance(sink, Update) and _may_race(sink, strict) for sink in stage.sinks)
    return not any(isinstance(sink, Reduction) for sink in stage.sinks)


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


def _contiguous_axes(stages: Iterable[Stage], spread: bool) -> set[Expr]:
    """Those along which some access that is made at every point of a stage runs through memory."""
    found: set[Expr] = set()
    looping = [stage for stage in stages if stage.axes and not spread]
    for stage in looping or stages:
        for buffer, offset, _ in accesses(stage):
            if buffer.role == "argument" and (not looping or offset.axes & mask_of(stage.axes)):
                found.update(_unit_axes(offset))
    return found


def _share(
    axes: Sequence[Axis], tileable: Sequence[Axis], contiguous: set[Expr], budget: int, limit: int
) -> tuple[Tile, ...]:
    """Gives each contiguous axis a run, then the rest to them and to the others, innermost first."""
    sizes = dict.fromkeys(axes, 1)
    order = sorted(reversed(tileable), key=lambda axis: axis not in contiguous)[:limit]
    for axis, most in [(axis, _RUN) for axis in order if axis in contiguous] + [
        (axis, budget) for axis in order
    ]:
        room = budget * sizes[axis] // math.prod(sizes.values())
        sizes[axis] = min(power_of_two(value_of(axis.extent)), most, room)
    return tuple(Tile(size, size >= value_of(axis.extent)) for axis, size in sizes.items())


def _elements(tiles: Iterable[Tile]) -> int:
    return math.prod(tile.size for tile in tiles)


def choose(
    nest: Nest, constants: bytes, target: GpuTarget, strict: bool, elements: int = TILE_ELEMENTS
) -> Tiling:
    stages, spread = stages_of(nest), _may_spread(nest, strict)
    rows, contiguous = row_axes(nest, spread), _contiguous_axes(stages, spread)
    # A while loop's condition must be the same for the whole block.
    loops = any(isinstance(statement, Loop) for statement in nest.body)
    tileable_rows = [] if loops else rows
    runs = [power_of_two(value_of(axis.extent)) for axis in tileable_rows if axis in contiguous]
    run = min(max(runs, default=1), _RUN)

    stage_tiles = []
    for stage in stages:
        axes = [] if spread else stage.axes
        scanned = [scan.attr[0] for scan in scans_of(stage)]
        tileable = [axis for axis in axes if not axis.ordered or axis in scanned]
        padded = math.prod(power_of_two(value_of(axis.extent)) for axis in tileable)
        held_whole = len(stages) > 1 and padded * run <= _WHOLE_ROW * elements
        budget = padded if held_whole else max(1, elements // run)
        stage_tiles.append(_share(axes, tileable, contiguous, budget, _STAGE_DIMENSIONS))
    largest = max(map(_elements, stage_tiles), default=1)
    budget = max(elements // largest, run)
    row_tiles = _share(rows, tileable_rows, contiguous, budget, _ROW_DIMENSIONS)

    numbers = len(constants) // 8
    divisible = tuple(n for n in range(numbers) if constants[8 * n] % 16 == 0)
    warps = warps_for(largest * _elements(row_tiles), target)
    return Tiling(row_tiles, tuple(stage_tiles), warps, spread, numbers, divisible)


def block_count(nest: Nest, tiling: Tiling) -> int:
    axes = row_axes(nest, tiling.spread)
    return math.prod(
        -(-value_of(axis.extent) // tile.size) for axis, tile in zip(axes, tiling.rows)
    )
