"""The driver of every contraction, and the small entry point that hands it a kernel's routines."""

from __future__ import annotations

from collections.abc import Sequence

from hotplate.backends.cpu.llvm import KernelBuilder, Module, Pointer, Value
from hotplate.backends.cpu.products import records
from hotplate.backends.cpu.products.loops import Fields, beside
from hotplate.backends.cpu.products.records import Grid, Header, Packing, Placement
from hotplate.backends.cpu.products.routines import Driver, Entry
from hotplate.backends.protocol import Source, Unit
from hotplate.ir.types import F32, S32, S64, U8, U64
from hotplate.kernel.contraction import LHS, RHS
from hotplate.targets.cpu import CpuTarget

# The pointers that an entry point passes on.
_MULTIPLY, _PACK_LHS, _PACK_RHS, _FINISH, _GRID = range(5)
_TABLE_LANES = 8


def routines(problem: Entry | Driver, schedule: None) -> Sequence[Unit]:
    if isinstance(problem, Driver):
        return ()
    return [Unit(routine) for routine in (Driver(), *problem.routines) if routine]


def emit(problem: Entry | Driver, schedule: None, target: CpuTarget, strict: bool) -> Source:
    module = Module(target)
    if isinstance(problem, Entry):
        _entry(module.kernel(), problem)
    else:
        _locate(module)
        _tabulate(module)
        task = module.task()
        _Task(task).emit()
        _start(module.task(problem.symbol), task)
    # Little time is spent here: better code would take four times as long to compile, for 40 ns.
    return Source(module.text(), 0)


def _entry(b: KernelBuilder, entry: Entry) -> None:
    shared = b.alloca(S64, _GRID + 1)
    for index, routine in enumerate(entry.routines):
        if routine:
            b.module.declare(routine.symbol, "void", [])
        b.store_pointer(
            shared, index, Pointer(b, f'@"{routine.symbol}"' if routine else "null", U8, 0)
        )
    for argument in entry.maxima:
        b.store(b.argument(argument, F32), b.const(0.0, F32))
    b.call(Driver().symbol, *b.parameters, shared, 0, 0)


def _start(b: KernelBuilder, task: KernelBuilder) -> None:
    """Picks the grid for the number of threads, and runs its tasks."""
    words, shared = b.constants.view(S64), b.shared(S64)
    header = Fields(b, Header, words)
    doublings = 64 - b.intrinsic("ctlz", b.threads() - 1, b.const(0).ne(0))
    place = words + header.grids + b.minimum(doublings, header.last_grid) * len(Grid._fields)
    b.store_pointer(shared, _GRID, place)
    grid = Fields(b, Grid, place)
    with b.if_else(grid.parallel.ne(0)) as (then, otherwise):
        with then:
            b.parallel(task, grid.tasks, shared)
        with otherwise:
            b.call(task.name, *b.parameters[:4], 0, grid.tasks)


def _locate(module: Module) -> None:
    """locate(walk, index): the offset of a point."""
    b = module.function("locate", [[S64], U64])
    walk, index = b.parameters
    left, offset, pair = (
        b.variable(index),
        b.variable(b.const(0, U64)),
        b.variable(walk.view(U64) + 1),
    )
    with b.loop(1, b.load(walk)):
        extent = b.load(pair.value)
        offset.value += left.value % extent * b.load(pair.value + 1)
        left.value //= extent
        pair.value += 2
    b.returned = offset.value + left.value * b.load(pair.value + 1)


def _tabulate(module: Module) -> None:
    """tabulate(table, walk, base, start, count): `base` plus the offsets of consecutive points."""
    b = module.function("tabulate", [[S64], [S64], S64, S64, S64])
    table, walk, base, start, count = b.parameters
    extent, stride = b.load(walk + 1), b.load(walk + 2)
    steps = b.iota(_TABLE_LANES, S64) * stride
    done, last = b.variable(b.const(0)), b.variable(base)
    skipped = b.variable(b.const(0))
    with b.if_(start.ne(0)):
        skipped.value = start % extent
    with b.do_while(lambda: done.value < count):
        first = base + b.call_for(S64, 1, "locate", walk, start + done.value)
        run = b.minimum(extent - skipped.value, count - done.value)
        place = table + done.value
        with b.loop(0, run, _TABLE_LANES, nonempty=True) as i:
            b.store(place + i, steps + (first + i * stride))
        last.value = first + (run - 1) * stride
        done.value += run
        skipped.value = b.const(0)
    b.store(table + count, b.splat(last.value, 2 * _TABLE_LANES))


class _Task:
    """Computes some blocks of the result."""

    def __init__(self, b: KernelBuilder) -> None:
        self.b = b
        self.words = b.constants.view(S64)
        self.header = Fields(b, Header, self.words)
        self.scratch = b.scratch()

    def emit(self) -> None:
        b, header = self.b, self.header
        grid = Fields(b, Grid, b.load_pointer(b.shared(), _GRID, S64))
        for table, walk, area in (
            (records.SUM_ROWS, header.sum_rows, records.SUMS),
            (records.PACKED_ROWS, header.packed_rows, records.PACKED_LHS),
        ):
            with b.if_(walk.ne(0)):
                self.tabulate(table, walk, b.address(self.scratch + area), 0, grid.block_rows)
        with b.if_(header.edge_depth.ne(0)):
            b.clear((self.scratch + records.ZEROS).view(S64), grid.block_columns)
        with b.loop(*b.bounds) as task:
            column_blocks, row_blocks = grid.column_blocks, grid.row_blocks
            band = task // column_blocks
            column = task % column_blocks * grid.block_columns
            row = band % row_blocks * grid.block_rows
            rows = b.minimum(grid.block_rows, header.rows - row)
            columns = b.minimum(grid.block_columns, header.columns - column)
            self.place_arrays(band // row_blocks, row, rows, column)
            with b.loop(0, header.depth, header.depth_block, nonempty=True) as start:
                self.multiply_block(rows, column, columns, start)

    def place_arrays(self, batch: Value, row: Value, rows: Value, column: Value) -> None:
        b = self.b
        with b.loop(0, self.header.array_count, nonempty=True) as number:
            place = self.words + (self.header.arrays + number * len(Placement._fields))
            array = Fields(b, Placement, place)
            argument = array.argument
            buffer = b.select(argument < 0, 0, b.load(self.arguments + b.maximum(argument, 0)))
            base = buffer + array.offset + column * array.column_stride
            base += b.call_for(S64, 1, "locate", self.words + array.batch, batch)
            base = self.add_starts(base, self.words + array.starts)
            self.tabulate(records.ARRAY_ROWS + number, array.rows, base, row, rows)

    def add_starts(self, base: Value, starts: Pointer) -> Value:
        b = self.b
        total = b.variable(base)
        with b.loop(0, b.load(starts)) as number:
            argument, size, limit, stride = (b.load(starts + number * 4 + i) for i in range(1, 5))
            # The last half of an s64 is its high one. An s32 is the only half that it has.
            halves = b.load_pointer(self.arguments, argument, S32)
            low, high = b.load(halves).to(S64), b.load(halves + (size >> 3)).to(S64)
            index = b.select(size.eq(8), high << 32 | low & 0xFFFFFFFF, low)
            total.value += b.minimum(b.maximum(index, 0), limit) * stride
        return total.value

    def multiply_block(self, rows: Value, column: Value, columns: Value, start: Value) -> None:
        b, header = self.b, self.header
        depth = b.minimum(header.depth_block, header.depth - start)
        self.tabulate(records.LHS_DEPTH, header.lhs_depth, 0, start, depth)
        self.tabulate(records.RHS_DEPTH, header.rhs_depth, 0, start, depth)
        with b.if_(header.edge_depth.ne(0)):
            self.tabulate(records.EDGE_DEPTH, header.edge_depth, 0, start, depth)

        with b.if_(header.rhs_packing.ne(0)):
            first = b.load(self.table(records.ARRAY_ROWS + RHS))
            self.tabulate(records.RHS_COLUMNS, header.rhs_columns, first, column, columns)
            outer, inner = self.table(records.RHS_DEPTH), self.table(records.RHS_COLUMNS)
            packed = self.scratch + records.PACKED_RHS
            self.pack(_PACK_RHS, header.rhs_packing, packed, outer, depth, inner, columns)
            self.repack_depth(records.RHS_DEPTH, header.rhs_packing, depth)

        lhs_rows = b.variable(self.table(records.ARRAY_ROWS + LHS))
        with b.if_(header.lhs_packing.ne(0)):
            swap = header.lhs_depth_is_inner.ne(0)
            one, other = (self.table(records.LHS_DEPTH), depth), (lhs_rows.value, rows)
            sides = [b.select(swap, x, y) for x, y in zip((*other, *one), (*one, *other))]
            self.pack(_PACK_LHS, header.lhs_packing, self.scratch + records.PACKED_LHS, *sides)
            self.repack_depth(records.LHS_DEPTH, header.lhs_packing, depth)
            lhs_rows.value = self.table(records.PACKED_ROWS)

        self.multiply_strips(lhs_rows.value, rows, columns, start, depth)

    def multiply_strips(
        self, lhs_rows: Pointer, rows: Value, columns: Value, start: Value, depth: Value
    ) -> None:
        b, header = self.b, self.header
        finishing = (start + depth).eq(header.depth) & b.load(b.shared(S64) + _FINISH).ne(0)
        done, left = b.variable(b.const(0)), b.variable(header.matrix_rows)
        with b.do_while(lambda: done.value < rows):
            row = done.value
            count = b.minimum(b.minimum(header.strip, left.value), rows - row)
            direct = b.load_pointer(self.table(records.ARRAY_ROWS + RHS), row, U8)
            rhs = b.select(header.rhs_packing.ne(0), self.scratch + records.PACKED_RHS, direct)
            strip = (self.table(0), self.words, row, self.table(header.sums) + row, columns)
            self.call(_MULTIPLY, *strip, lhs_rows + row, rhs, depth, start)
            with b.if_(finishing):
                self.call(_FINISH, *strip, count)
            done.value += count
            left.value = b.select(left.value.eq(count), header.matrix_rows, left.value - count)

    def pack(self, routine: int, packing: Value, packed: Pointer, *block: Value) -> None:
        self.call(routine, self.words + packing, packed, *block)

    def repack_depth(self, table: int, packing: Value, depth: Value) -> None:
        self.tabulate(table, Fields(self.b, Packing, self.words + packing).depth, 0, 0, depth)

    def call(self, routine: int, *arguments: Value) -> None:
        function = self.b.load_pointer(self.b.shared(), routine, U8)
        self.b.emit(f"call void {function.name}({', '.join(map(str, arguments))})")

    @property
    def arguments(self) -> Pointer:
        pointer: Pointer = self.b.parameters[0]
        return pointer.view(S64)

    def table(self, number: Value | int) -> Pointer:
        if isinstance(number, int):
            return beside(self.b, self.scratch, 8 * number * records.TABLE_WORDS, S64)
        return self.scratch.view(S64) + number * records.TABLE_WORDS

    def tabulate(self, table: Value | int, walk: Value, *span: Value | int) -> None:
        self.b.call("tabulate", self.table(table), self.words + walk, *span)
