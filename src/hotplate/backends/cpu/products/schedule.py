"""Chooses how a contraction runs: what vectors run along, the tile, the blocks and the packing.

Costs are rough cycles on one core. They depend on the problem and the target alone, and so does the
order of every sum.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from hotplate.backends.cpu.products import records
from hotplate.backends.cpu.products.bunching import Bunched
from hotplate.backends.cpu.products.orientation import FEW_ROWS, Orientation, orientations
from hotplate.backends.cpu.products.routines import ACROSS_RUN, INNER_COLUMNS, Copying, Form
from hotplate.ir.types import F32, S8, S32, DType
from hotplate.kernel.contraction import Contraction, size_of
from hotplate.targets.cpu import CpuTarget

_TASK_CYCLES = 500
_EXACT_BYTE_DEPTH = 256
"""How many products of bytes an f32 can add up without rounding."""

# Tiles as (rows, vectors), by form and by the number of registers.
_TILES: dict[tuple[Form, int], tuple[tuple[int, int], ...]] = {
    ("outer", 32): ((6, 4), (8, 2), (4, 4), (2, 4)),
    ("outer", 16): ((6, 2), (4, 2), (2, 4)),
    ("inner", 32): ((4, 1), (1, 1)),
    ("inner", 16): ((2, 1), (1, 1)),
    ("channels", 32): ((4, 2),),
    ("channels", 16): ((4, 2),),
}
_SIGNED_BYTE_TILES = ((5, 4), (8, 2))
"""These leave registers for one more row of sums, which corrects the rest."""
_PACKING_CYCLES = {"along": 0.2, "across": 0.45, "scattered": 1.5}


class Schedule(NamedTuple):
    orientation: int
    """Its position among `orientations`."""
    tile_rows: int
    tile_vectors: int
    block_rows: int
    block_columns: int
    block_depth: int
    pack_lhs: bool
    pack_rhs: bool
    stacked: bool = False
    """Whether a block holds several whole matrices of the batch, one below the other."""


def tile_columns(form: Form, vectors: int, lanes: int) -> int:
    return INNER_COLUMNS if form == "inner" else vectors * lanes


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def even_block(total: int, largest: int, multiple: int) -> int:
    """The size of equal blocks, as few as possible, that are about `largest` at most."""
    return round_up(-(-total // -(-total // largest)), multiple)


def working_type(problem: Contraction, way: Orientation) -> DType:
    """Floats multiply three times as fast as integers do, and are exact for blocks of bytes."""
    if isinstance(problem, Bunched):
        return problem.accumulator
    small = all(array.dtype.itemsize == 1 for array in problem.arrays[:2])
    return (
        F32 if problem.accumulator is S32 and small and way.form == "outer" else problem.accumulator
    )


def row_unit(way: Orientation, schedule: Schedule, lanes: int) -> int:
    """What a block's rows must be a multiple of."""
    if schedule.stacked:
        return size_of(way.rows)
    in_vectors = schedule.pack_lhs and not way.lhs_copying(lanes)[1]
    return math.lcm(schedule.tile_rows, lanes) if in_vectors else schedule.tile_rows


def default(problem: Contraction, target: CpuTarget) -> Schedule:
    _, way, wish = min(_wishes(problem, target), key=_cycles_of)
    return fitted(problem, way, wish, target)


def candidates(problem: Contraction, target: CpuTarget) -> list[Schedule]:
    """Schedules for the tuner to time, the likeliest first."""
    wishes = sorted(_wishes(problem, target), key=_cycles_of)
    likely = [(way, wish) for cycles, way, wish in wishes if cycles < 2 * wishes[0][0]]
    for way, wish in likely[:3]:
        wish = fitted(problem, way, wish, target)
        variants = (
            wish._replace(stacked=not wish.stacked),
            wish._replace(pack_rhs=not wish.pack_rhs),
            wish._replace(pack_lhs=not wish.pack_lhs),
            wish._replace(block_depth=wish.block_depth * 2),
            wish._replace(block_depth=wish.block_depth // 2),
            wish._replace(block_columns=wish.block_columns * 2),
            wish._replace(block_columns=wish.block_columns // 2),
        )
        likely += [(way, variant) for variant in variants]
    return list(dict.fromkeys(fitted(problem, way, wish, target) for way, wish in likely))


def fitted(problem: Contraction, way: Orientation, wish: Schedule, target: CpuTarget) -> Schedule:
    """The nearest schedule that is legal, and whose blocks fit the scratch memory."""
    lanes, depth = target.lanes(problem.accumulator), size_of(way.depth)
    width = tile_columns(way.form, wish.tile_vectors, lanes)
    wish = wish._replace(
        pack_lhs=(way.form == "outer" and wish.pack_lhs) or _must_pack_lhs(problem, way),
        pack_rhs=way.form != "inner" and (wish.pack_rhs or _must_pack_rhs(problem, way)),
    )
    deepest = records.MOST_CHANNEL_DEPTH if way.form == "channels" else records.MOST_ENTRIES
    if working_type(problem, way) is not problem.accumulator:
        deepest = _EXACT_BYTE_DEPTH
    run = max(lanes, ACROSS_RUN)
    block_depth = even_block(depth, min(max(wish.block_depth, run), deepest), run)
    if wish.pack_rhs and way.rhs_copying(lanes) == "across":
        choices = (
            *range(block_depth, 0, -run),
            *range(min(round_up(depth, run), deepest), 0, -run),
        )
        block_depth = next((each for each in choices if _ends_in_run(depth, each)), block_depth)
    elements = records.AREA_BYTES // problem.accumulator.itemsize
    most_columns = min(wish.block_columns, records.MOST_ENTRIES)
    if wish.pack_rhs:
        most_columns = min(most_columns, elements // block_depth)
    columns = even_block(way.column.extent, max(most_columns // width, 1) * width, width)
    most_rows = min(wish.block_rows, records.MOST_ENTRIES)
    if wish.pack_lhs:
        most_rows = min(most_rows, elements // (block_depth + 2 * lanes) - lanes)
    if block_depth < depth:
        most_rows = min(most_rows, elements // (columns + lanes))
    wish = wish._replace(stacked=wish.stacked and block_depth >= depth and _can_stack(way, wish))
    unit = row_unit(way, wish, lanes)
    total = size_of(way.rows) * (size_of(way.batch) if wish.stacked else 1)
    rows = even_block(total, max(most_rows // unit, 1) * unit, unit)
    return wish._replace(block_rows=rows, block_columns=columns, block_depth=block_depth)


def rhs_copying(way: Orientation, schedule: Schedule, lanes: int) -> Copying:
    copying = way.rhs_copying(lanes)
    fits = copying != "across" or _ends_in_run(size_of(way.depth), schedule.block_depth)
    return copying if fits else "scattered"


def _ends_in_run(depth: int, block_depth: int) -> bool:
    """Whether the last block is deep enough to be copied across."""
    return not 0 < depth % block_depth < ACROSS_RUN


def _must_pack_lhs(problem: Contraction, way: Orientation) -> bool:
    if way.form == "outer":
        return problem.arrays[way.lhs].dtype is not problem.accumulator
    return way.form == "inner" and not way.is_contiguous_in_depth(way.lhs)


def _must_pack_rhs(problem: Contraction, way: Orientation) -> bool:
    is_narrow = problem.arrays[way.rhs].dtype is not problem.accumulator
    return (is_narrow and isinstance(problem, Bunched)) or not way.is_rhs_direct


def _can_stack(way: Orientation, schedule: Schedule) -> bool:
    in_place = not (schedule.pack_lhs or schedule.pack_rhs)
    return in_place and bool(way.batch) and size_of(way.rows) <= 64


def cycles(problem: Contraction, way: Orientation, schedule: Schedule, target: CpuTarget) -> float:
    """About how long the whole problem takes."""
    lanes, rows, vectors = target.lanes(problem.accumulator), *schedule[1:3]
    m, n, k = size_of(way.rows), way.column.extent, size_of(way.depth)
    width = tile_columns(way.form, vectors, lanes)
    load = 1 if target.vector_bytes > 32 else 0.5
    if way.form == "inner":
        step = max(rows * INNER_COLUMNS / 2, (rows + INNER_COLUMNS + 2) * load, 4)
        tile = -(-k // lanes) * step + 10 * rows + 10
    else:
        loads = rows * vectors + rows + vectors if way.form == "channels" else rows + vectors + 2
        tile = k * max(rows * vectors / 2, loads * load) + rows * (vectors + 1) + 20
    total: float = 40 if schedule.stacked else _TASK_CYCLES
    total += -(-m // rows) * (-(-n // width) * tile + 40) + n * k / 6
    if schedule.pack_rhs:
        total += _PACKING_CYCLES[way.rhs_copying(lanes)] * round_up(n, lanes) * k
    if schedule.pack_lhs:
        total += _PACKING_CYCLES[way.lhs_copying(lanes)[0]] * m * k
    # Lanes that are far apart compete for the same few places in the cache.
    strides = way.column.strides[2 : len(problem.arrays)]
    total += m * n * sum(6 if abs(s) >= 256 else 2 for s in strides if s not in (0, 1))
    return size_of(way.batch) * total


def _cycles_of(wish: tuple[float, Orientation, Schedule]) -> float:
    return wish[0]


def _wishes(
    problem: Contraction, target: CpuTarget
) -> Iterator[tuple[float, Orientation, Schedule]]:
    """A schedule for each orientation and tile, and its cost."""
    signed_bytes = isinstance(problem, Bunched) and problem.elements == (S8, S8)
    for number, way in enumerate(orientations(problem)):
        tiles = _SIGNED_BYTE_TILES if signed_bytes else _TILES[way.form, target.registers]
        for rank, tile in enumerate(tiles):
            wish = Schedule(number, tile[0], tile[1], *_blocking(problem, way, tile, target))
            wish = wish._replace(
                stacked=wish.block_depth >= size_of(way.depth) and _can_stack(way, wish)
            )
            # The first tiles are the likeliest to have been compiled already.
            yield cycles(problem, way, wish, target) * (1 + 0.03 * rank), way, wish


def _blocking(
    problem: Contraction, way: Orientation, tile: tuple[int, int], target: CpuTarget
) -> tuple[int, int, int, bool, bool]:
    """A block's rows, columns and depth, and whether to pack each operand."""
    pack_lhs = _must_pack_lhs(problem, way)
    if way.form == "inner":
        return 256, 512, records.MOST_ENTRIES, pack_lhs, False
    wide = problem.accumulator
    lanes, size = target.lanes(wide), wide.itemsize
    m, n, k = size_of(way.rows), way.column.extent, size_of(way.depth)
    lhs_step, rhs_step = (abs(way.depth[-1].strides[i]) * size if k > 1 else 0 for i in way[1:3])
    ragged = n % tile_columns(way.form, tile[1], lanes) != 0
    direct = way.is_rhs_direct
    if direct and (m <= FEW_ROWS or way.form == "channels"):
        pack_rhs = ragged and way.form == "outer" and not target.has_masked_moves
        if way.form == "outer" and k * rhs_step > target.l2_bytes:
            return 1024, 2048, 16, pack_lhs, pack_rhs  # Few long rows suit the prefetcher.
        return 1024, 512, 128 if m > tile[0] else 512, pack_lhs, pack_rhs
    compact = rhs_step <= 4 * target.line_bytes or (
        m <= 64 and k * rhs_step <= target.l2_bytes // 2
    )
    ragged &= m > 64 or not target.has_masks
    pack_rhs = not (direct and compact) or ragged or problem.arrays[way.rhs].dtype is not wide
    depth = 2048 // size
    if lhs_step > 2 * target.line_bytes:
        # Each step of the depth has a cache line of its own, and few of those fit together.
        pack_lhs |= n >= 256 and k > 64 and not way.lhs_copying(lanes)[1]
        depth = 128 if pack_lhs else 64
    return 1024, target.l2_bytes // 2 // size // max(min(depth, k), 128), depth, pack_lhs, pack_rhs
