"""Turns a contraction and its schedule into an entry point and the driver's records."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Sequence

from hotplate.backends.cpu.products import records
from hotplate.backends.cpu.products import schedule as choices
from hotplate.backends.cpu.products.bunching import Bunched, bunched
from hotplate.backends.cpu.products.orientation import orientations, walk_of
from hotplate.backends.cpu.products.records import Grid, Header, Packing, Placement
from hotplate.backends.cpu.products.routines import Access, Entry, Finish, Multiply, Pack
from hotplate.backends.cpu.products.schedule import Schedule, even_block, round_up
from hotplate.backends.protocol import Launch, Unit
from hotplate.ir.types import DType
from hotplate.kernel.contraction import Dimension, size_of
from hotplate.kernel.form import KernelCall
from hotplate.targets.cpu import CpuTarget

_LEAST_TASK_CYCLES = 6000
_MOST_DOUBLINGS = 8
_ENDLESS = 1 << 40
_NO_PANELS = 40
"""A shift that leaves any index in the first panel."""


def schedule(call: KernelCall, target: CpuTarget) -> Schedule:
    return choices.default(bunched(call.kernel, target), target)


def candidates(call: KernelCall, target: CpuTarget) -> list[Schedule]:
    return choices.candidates(bunched(call.kernel, target), target)


def launch(call: KernelCall, schedule: Schedule, target: CpuTarget) -> Launch:
    writer = _Writer(call, schedule, target)
    header = writer.header()
    scalars = len(call.constants)
    words = struct.pack(
        f"<{len(header)}q{scalars}s{len(writer.words)}q", *header, call.constants, *writer.words
    )
    return Launch(Unit(writer.entry()), words)


class _Writer:
    def __init__(self, call: KernelCall, schedule: Schedule, target: CpuTarget) -> None:
        self.problem = problem = bunched(call.kernel, target)
        self.schedule, self.target = schedule, target
        way = orientations(problem)[schedule.orientation]
        self.cycles = choices.cycles(problem, way, schedule, target)
        self.working = choices.working_type(problem, way)
        self.row_unit = choices.row_unit(way, schedule, target.lanes(problem.accumulator))
        if schedule.stacked:
            way = way._replace(batch=(), rows=(*way.batch, *way.rows))
        self.way = way
        self.size, self.lanes = problem.accumulator.itemsize, target.lanes(problem.accumulator)
        self.width = choices.tile_columns(way.form, schedule.tile_vectors, self.lanes)
        self.rows, self.columns = size_of(way.rows), way.column.extent
        self.depth = size_of(way.depth)
        self.words: list[int] = []
        self.first_word = records.HEADER_WORDS + len(call.constants) // 8
        self.positions: dict[tuple[int, ...], int] = {}
        uneven = self.columns % self.width != 0 and way.form != "inner"
        self.ragged = (uneven and (way.form == "channels" or not schedule.pack_rhs)) or (
            way.form == "inner" and self.depth % self.lanes != 0
        )
        in_place = self.ragged or not uneven
        # The rows that fill up a stacked matrix's last strip are the next one's, and are written.
        spoils_input = schedule.stacked and call.reusable
        self.addend = self.only_addend() if in_place and not spoils_input else None
        self.sums_output = self.output_for_sums(call) if in_place else None

    def only_addend(self) -> int | None:
        """The input, if the epilogue only adds one, which a tile can do as it is stored."""
        epilogue = self.problem.epilogue
        if len(epilogue.inputs) != 1 or len(epilogue.outputs) != 1:
            return None
        (output,) = epilogue.outputs
        adds = output.op == "add" and set(output.args) == {epilogue.product, *epilogue.inputs}
        contiguous = self.access(2) == self.access(3) == "contiguous"
        return 2 if adds and contiguous and self.depth <= self.schedule.block_depth else None

    def output_for_sums(self, call: KernelCall) -> int | None:
        """An output that can hold the sums until the epilogue replaces them."""
        problem = self.problem
        shared = () if self.addend else [result for result, _ in call.reusable]
        for result, array in enumerate(problem.arrays[problem.first_output :]):
            number = problem.first_output + result
            fits = array.dtype is problem.accumulator and self.access(number) == "contiguous"
            if fits and result not in shared and result not in problem.epilogue.maxima:
                return number
        return None

    def access(self, array: int) -> Access:
        stride = self.way.column.strides[array]
        if stride == 1 or self.columns == 1:
            return "contiguous"
        return "strided" if stride else "same"

    def entry(self) -> Entry:
        problem, way, schedule = self.problem, self.way, self.schedule
        lhs, rhs, wide = problem.arrays[way.lhs].dtype, problem.arrays[way.rhs].dtype, self.working
        pack_lhs = pack_rhs = finish = None
        bunches: tuple[DType, ...] = ()
        if isinstance(problem, Bunched):
            bunches = problem.elements[way.lhs], problem.elements[way.rhs]
        if schedule.pack_lhs:
            copying = way.lhs_copying(self.lanes)[0]
            pack_lhs, lhs = Pack(copying, lhs, wide, bool(bunches) and lhs is not wide), wide
        if schedule.pack_rhs:
            copying = choices.rhs_copying(way, schedule, self.lanes)
            pack_rhs, rhs = Pack(copying, rhs, wide, bool(bunches) and rhs is not wide), wide
        epilogue = problem.epilogue
        if not (self.sums_output and (self.addend or epilogue.outputs == (epilogue.product,))):
            accesses = tuple(map(self.access, range(2, len(problem.arrays))))
            finish = Finish(
                epilogue, accesses, self.target.has_masks or self.columns % self.lanes != 0
            )
        multiply = Multiply(
            way.form, *schedule[1:3], lhs, rhs, wide, problem.accumulator, self.ragged, bunches
        )
        maxima = tuple(problem.arrays[problem.first_output + i].argument for i in epilogue.maxima)
        return Entry((multiply, pack_lhs, pack_rhs, finish), maxima)

    def header(self) -> Header[int]:
        problem, way, schedule = self.problem, self.way, self.schedule
        placements = [self.placement(a) for a in (way.lhs, way.rhs, *range(2, len(problem.arrays)))]
        edge_depth = edge_sizes = edge_guards = 0
        if way.form == "channels":
            coordinates, edge_depth, edge_sizes, edge_guards = self.edges()
            placements.append(coordinates)
        lhs_packing, depth_is_inner, packed_rows = self.lhs_packing()
        rhs_size = problem.arrays[way.rhs].dtype.itemsize
        rhs_packing, panel_stride = 0, self.width * rhs_size
        if way.form == "inner":
            panel_stride = way.column.strides[way.rhs] * rhs_size
        elif schedule.pack_rhs:
            line = self.width * self.size
            panel_stride, shift = line * schedule.block_depth, self.width.bit_length() - 1
            rhs_packing = self.packing(way.rhs, line, shift, panel_stride, line)
        grids = self.grids()
        return Header(
            rows=self.rows,
            columns=self.columns,
            depth=self.depth,
            depth_block=schedule.block_depth,
            strip=schedule.tile_rows,
            matrix_rows=self.row_unit if schedule.stacked else _ENDLESS,
            grids=self.put(word for grid in grids for word in grid),
            last_grid=len(grids) - 1,
            arrays=self.put(word for placement in placements for word in placement),
            array_count=len(placements),
            lhs_depth=self.walk_in(way.depth, way.lhs),
            rhs_depth=self.walk_in(way.depth, way.rhs),
            rhs_columns=self.walk_in(way.columns, way.rhs),
            rhs_panel_stride=panel_stride,
            lhs_packing=lhs_packing,
            lhs_depth_is_inner=depth_is_inner,
            packed_rows=packed_rows,
            rhs_packing=rhs_packing,
            sums=records.ARRAY_ROWS + self.sums_output if self.sums_output else records.SUM_ROWS,
            addend=records.ARRAY_ROWS + self.addend if self.addend else 0,
            sum_rows=0 if self.sums_output else self.sum_rows(),
            edge_depth=edge_depth,
            edge_sizes=edge_sizes,
            edge_guards=edge_guards,
        )

    def placement(self, number: int) -> Placement[int]:
        way, array = self.way, self.problem.arrays[number]
        size, by_table = array.dtype.itemsize, number == way.rhs and self.schedule.pack_rhs
        starts = [
            word
            for start in array.starts
            for word in (start.argument, start.dtype.itemsize, start.limit, start.stride * size)
        ]
        return Placement(
            array.argument,
            array.offset * size,
            0 if by_table else way.column.strides[number] * size,
            self.walk_in(way.batch, number),
            self.walk_in(way.rows, number),
            self.put((len(array.starts), *starts)),
        )

    def edges(self) -> tuple[Placement[int], int, int, int]:
        """The edges' coordinates, side by side in a word, with a guard bit above each."""
        edges, way, first = self.problem.edges, self.way, len(self.problem.arrays)

        def joined(fields: Iterable[int]) -> int:
            return sum(field << records.EDGE_BITS * i for i, field in enumerate(fields))

        def walk(dimensions: Sequence[Dimension]) -> int:
            return self.walk([(d.extent, joined(d.strides[first:])) for d in dimensions])

        guards = joined(1 << records.EDGE_BITS - 1 for _ in edges)
        origin = guards + joined(edge.offset for edge in edges)
        coordinates = Placement(-1, origin, 0, walk(way.batch), walk(way.rows), self.put((0,)))
        return coordinates, walk(way.depth), joined(edge.size for edge in edges), guards

    def lhs_packing(self) -> tuple[int, bool, int]:
        """The packing, whether its inner side is the depth, and the walk of the packed rows."""
        if not self.schedule.pack_lhs:
            return 0, False, 0
        size, lanes, depth = self.size, self.lanes, self.schedule.block_depth
        if self.way.lhs_copying(lanes)[1]:
            line = (depth | lanes) * size  # An odd number of vectors spreads rows over the cache.
            packing = self.packing(self.way.lhs, line, _NO_PANELS, 0, size)
            return packing, True, self.walk([(_ENDLESS, line)])
        line = lanes * size
        panel = line * (depth + 1)
        packing = self.packing(self.way.lhs, line, lanes.bit_length() - 1, panel, line)
        return packing, False, self.walk([(_ENDLESS, panel), (lanes, size)])

    def packing(self, operand: int, line: int, shift: int, panel: int, depth_stride: int) -> int:
        problem = self.problem
        partner = problem.partners[operand] if isinstance(problem, Bunched) else 0
        return self.put(Packing(line, shift, panel, self.walk([(_ENDLESS, depth_stride)]), partner))

    def sum_rows(self) -> int:
        """Sums that no later block of the depth adds to need only one strip's memory."""
        schedule = self.schedule
        line = (round_up(schedule.block_columns, self.lanes) | self.lanes) * self.size
        if schedule.block_depth < self.depth:
            return self.walk([(_ENDLESS, line)])
        return self.walk([(_ENDLESS, 0), (schedule.tile_rows, line)])

    def grids(self) -> list[Grid[int]]:
        worthwhile = self.cycles / _LEAST_TASK_CYCLES
        grids = [self.grid(1)]
        while len(grids) <= _MOST_DOUBLINGS and 1 << len(grids) <= worthwhile:
            threads = 1 << len(grids)
            # Beyond two, the true number of threads may be smaller: more tasks even that out.
            grids.append(self.grid(threads if threads == 2 else min(2 * threads, int(worthwhile))))
        return grids

    def grid(self, parts: int) -> Grid[int]:
        """At least `parts` tasks, from cutting blocks smaller."""
        schedule, batch = self.schedule, size_of(self.way.batch)
        rows, columns = schedule.block_rows, schedule.block_columns
        while True:
            down, across = -(-self.rows // rows), -(-self.columns // columns)
            tasks = batch * down * across
            if tasks >= 8 * parts or (tasks >= parts and (parts > 2 or tasks % parts == 0)):
                break
            fewer_rows = even_block(
                self.rows, -(-self.rows // (down + 1 + down // 4)), self.row_unit
            )
            fewer_columns = even_block(
                self.columns, -(-self.columns // (across + 1 + across // 4)), self.width
            )
            if fewer_rows < rows and (self.prefers_rows(rows, columns) or fewer_columns >= columns):
                rows = fewer_rows
            elif fewer_columns < columns:
                columns = fewer_columns
            else:
                break
        return Grid(rows, columns, down, across, tasks, parts > 1 and tasks > 1)

    def prefers_rows(self, rows: int, columns: int) -> bool:
        """The kernels before and after share out rows too, which then stay in one core's cache.

        But every core reads all of the right operand, so that must be cheap.
        """
        cached = (
            not self.schedule.pack_rhs
            and self.depth * columns * self.size <= self.target.l2_bytes // 4
        )
        return rows >= min(columns, 24 if cached else 384)

    def walk_in(self, dimensions: Sequence[Dimension], array: int) -> int:
        size = self.problem.arrays[array].dtype.itemsize
        return self.walk([(d.extent, d.strides[0] * size) for d in walk_of(dimensions, array)])

    def walk(self, dimensions: Sequence[tuple[int, int]]) -> int:
        dimensions = dimensions or [(1, 0)]
        return self.put((len(dimensions), *[word for d in reversed(dimensions) for word in d]))

    def put(self, record: Iterable[int]) -> int:
        words = tuple(record)
        if words not in self.positions:
            self.positions[words] = self.first_word + len(self.words)
            self.words += words
        return self.positions[words]
