"""The innermost loops of a contraction, which keep a tile of sums in registers."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from hotplate.backends.cpu.llvm import Module, Pointer, Value, Variable
from hotplate.backends.cpu.products import records
from hotplate.backends.cpu.products.loops import Fields, beside, each_vector, load_as
from hotplate.backends.cpu.products.routines import INNER_COLUMNS, Multiply
from hotplate.backends.protocol import Source
from hotplate.ir.types import BF16, S8, S32, S64, U8, DType
from hotplate.targets.cpu import CpuTarget

Masks = Sequence[Value | None]
_SIGN_BITS = 0x80808080 - 2**32


def emit(problem: Multiply, schedule: None, target: CpuTarget, strict: bool) -> Source:
    module = Module(target)
    strip = _Strip(module, problem, strict)
    {"outer": strip.outer, "inner": strip.inner, "channels": strip.channels}[problem.form]()
    return Source(module.text(), 1)


class _Strip:
    def __init__(self, module: Module, tile: Multiply, strict: bool) -> None:
        parameters = [[S64], [S64], S64, [S64], S64, [S64], [U8], S64, S64]
        self.b = b = module.function(tile.symbol, parameters, export=True)  # type: ignore[arg-type]
        self.tile, self.strict = tile, strict
        self.tables: Pointer = b.parameters[0]
        self.header = Fields(b, records.Header, b.parameters[1])
        self.row: Value = b.parameters[2]
        self.sum_rows: Pointer = b.parameters[3]
        self.columns: Value = b.parameters[4]
        self.lhs_rows: Pointer = b.parameters[5]
        self.rhs: Pointer = b.parameters[6]
        self.depth: Value = b.parameters[7]
        self.start: Value = b.parameters[8]
        self.lanes = module.target.lanes(tile.working)

    def outer(self) -> None:
        """Each step multiplies one element from each row by a few vectors of the right operand.

        Of two signed bytes, the left is raised by 128 to make it unsigned. A row of zeros finds
        what that adds to each sum.
        """
        b, tile = self.b, self.tile
        rows = [b.load_pointer(self.lhs_rows, r, U8) for r in range(tile.rows)]
        panel = b.variable(self.rhs)
        with b.loop(0, self.columns, tile.vectors * self.lanes, nonempty=True) as column:
            sums, masks = self.zeros(tile.vectors), self.masks(column)
            excess = self.zeros(tile.vectors, 1) if tile.bunches == (S8, S8) else []
            step = b.variable(self.tables)
            end = self.tables + self.depth
            with b.do_while(lambda: step.value.ne(end)):
                offset = self.entry(step.value, records.LHS_DEPTH)
                place = beside(b, panel.value, self.entry(step.value, records.RHS_DEPTH), U8)
                right = self.vectors(place.view(tile.rhs), masks)
                for row, row_sums in zip(rows, sums):
                    left = b.splat(b.load(beside(b, row, offset, tile.lhs)), self.lanes)
                    self.add_products(row_sums, [left] * tile.vectors, right)
                for row_sums in excess:
                    self.add_products(row_sums, [b.const(0, S32, self.lanes)] * len(right), right)
                step.value += 1
            for row_sums, surpluses in itertools.product(sums, excess):
                for total, surplus in zip(row_sums, surpluses):
                    total.value -= surplus.value
            self.keep(sums, column, masks)
            panel.value += self.header.rhs_panel_stride

    def channels(self) -> None:
        """Each step multiplies vectors of channels. A step beyond an edge reads zeros instead."""
        b, tile = self.b, self.tile
        sources = b.alloca(S64, records.MOST_CHANNEL_DEPTH * tile.rows)
        self.find_sources(sources)
        panel = b.variable(self.rhs)
        with b.loop(0, self.columns, tile.vectors * self.lanes, nonempty=True) as column:
            sums, masks = self.zeros(tile.vectors), self.masks(column)
            with b.loop(0, self.depth, nonempty=True) as k:
                place = beside(b, panel.value, self.entry(self.tables + k, records.RHS_DEPTH), U8)
                right = self.vectors(place.view(tile.rhs), masks)
                for r, row_sums in enumerate(sums):
                    source = b.load_pointer(sources + k * tile.rows, r, tile.lhs)
                    self.add_products(row_sums, self.vectors(source + column, masks), right)
            self.keep(sums, column, masks)
            panel.value += self.header.rhs_panel_stride

    def find_sources(self, sources: Pointer) -> None:
        """The address of the left operand for each step of the depth and each row."""
        b, header, count = self.b, self.header, self.tile.rows
        last = records.ARRAY_ROWS - 1 + header.array_count
        coordinates = b.load(self.tables + (last * records.TABLE_WORDS + self.row), count)
        rows, sizes, guards = b.load(self.lhs_rows, count), header.edge_sizes, header.edge_guards
        zeros = b.address(self.tables) + records.ZEROS
        with b.loop(0, self.depth, nonempty=True) as k:
            # Each coordinate is raised by its guard bit, which is thus set unless it is negative.
            at = coordinates + self.entry(self.tables + k, records.EDGE_DEPTH)
            inside = (at & ~(at - sizes) & guards).eq(guards)
            address = rows + self.entry(self.tables + k, records.LHS_DEPTH)
            b.store(sources + k * count, b.select(inside, address, zeros))

    def inner(self) -> None:
        """Each step multiplies vectors along the depth, whose lanes are added up at the end."""
        b, tile, lanes = self.b, self.tile, self.lanes
        rows = [b.load_pointer(self.lhs_rows, r, U8) for r in range(tile.rows)]
        stride = self.header.rhs_panel_stride
        with b.loop(0, self.columns, INNER_COLUMNS, nonempty=True) as column:
            indices = [b.minimum(column + c, self.columns - 1) for c in range(INNER_COLUMNS)]
            columns = [self.rhs + index * stride for index in indices]
            sums = self.zeros(INNER_COLUMNS)

            def step(k: Value, mask: Value | None) -> None:
                def read(start: Pointer, offset: Value, dtype: DType) -> Value:
                    return load_as(b, beside(b, start, offset, dtype), tile.working, lanes, mask)

                offset = self.entry(self.tables + k, records.RHS_DEPTH)
                right = [read(start, offset, tile.rhs) for start in columns]
                offset = self.entry(self.tables + k, records.LHS_DEPTH)
                for row, row_sums in zip(rows, sums):
                    left = read(row, offset, tile.lhs)
                    self.add_products(row_sums, [left] * INNER_COLUMNS, right)

            each_vector(b, self.depth, lanes, step, tile.ragged)
            totals = [[b.variable(self.add_lanes([s.value for s in row]))] for row in sums]
            self.keep(totals, column, [b.first_lanes(self.columns - column, INNER_COLUMNS)])

    def add_lanes(self, vectors: Sequence[Value]) -> Value:
        """The sum of each vector's lanes, side by side."""
        b = self.b
        total = b.concatenate(vectors)
        while total.lanes > len(vectors):
            run = total.lanes // len(vectors)
            low = [i for i in range(total.lanes) if i % run < run // 2]
            total = b.shuffle(total, low) + b.shuffle(total, [i + run // 2 for i in low])
        return total

    def entry(self, step: Pointer, table: int) -> Value:
        return self.b.load(beside(self.b, step, 8 * table * records.TABLE_WORDS, S64))

    def zeros(self, width: int, rows: int | None = None) -> list[list[Variable[Value]]]:
        zero = self.b.const(0, self.tile.working, self.lanes)
        return [
            [self.b.variable(zero) for _ in range(width)] for _ in range(rows or self.tile.rows)
        ]

    def masks(self, column: Value) -> Masks:
        left, lanes = self.columns - column, self.lanes
        return [
            self.b.first_lanes(left - v * lanes, lanes) if self.tile.ragged else None
            for v in range(self.tile.vectors)
        ]

    def vectors(self, start: Pointer, masks: Masks) -> list[Value]:
        return [
            load_as(self.b, start + v * self.lanes, self.tile.working, self.lanes, mask)
            for v, mask in enumerate(masks)
        ]

    def add_products(
        self, sums: Sequence[Variable[Value]], left: Sequence[Value], right: Sequence[Value]
    ) -> None:
        for total, x, y in zip(sums, left, right):
            if BF16 in self.tile.bunches:
                total.value = self.add_pairs(total.value, x, y)
            elif self.tile.bunches:
                total.value = self.add_bytes(total.value, x, y)
            else:
                total.value = x * y + total.value if self.strict else self.b.fma(x, y, total.value)

    def add_pairs(self, total: Value, *factors: Value) -> Value:
        b, halves = self.b, f"<{2 * total.lanes} x bfloat>"  # The builder holds bf16 as integers.
        x, y = (b.instruction(f"bitcast {each} to {halves}", BF16).name for each in factors)
        call = f"@llvm.x86.avx512bf16.dpbf16ps.512({total}, {halves} {y}, {halves} {x})"
        return b.instruction(f"call {total.type} {call}", total.dtype, total.lanes)

    def add_bytes(self, total: Value, x: Value, y: Value) -> Value:
        """The instruction takes unsigned bytes and then signed ones."""
        if self.tile.bunches == (S8, S8):
            x ^= _SIGN_BITS
        elif self.tile.bunches == (S8, U8):
            x, y = y, x
        return self.b.intrinsic("x86.avx512.vpdpbusd.512", total, x.view(U8), y.view(S8))

    def keep(self, sums: Sequence[Sequence[Variable[Value]]], column: Value, masks: Masks) -> None:
        """Stores a tile, added to an addend or to the sums of earlier blocks.

        The rows that fill up a last strip lie on its last true row, which is thus stored last.
        """
        b, lanes = self.b, sums[0][0].value.lanes
        sums = [[b.variable(x.value.to(self.tile.accumulator)) for x in row] for row in sums]

        def places(table: Value) -> Iterator[tuple[Variable[Value], Pointer, Value | None]]:
            for r in reversed(range(len(sums))):
                start = b.load_pointer(beside(b, table, 8 * r, S64), 0, self.tile.accumulator)
                for v, (total, mask) in enumerate(zip(sums[r], masks)):
                    yield total, start + column + v * lanes, mask

        addend = self.header.addend
        with b.if_((self.start | addend).ne(0)):
            given = self.tables + (addend * records.TABLE_WORDS + self.row)
            for total, place, mask in places(b.select(addend.ne(0), given, self.sum_rows)):
                total.value += b.load(place, lanes, mask)
        for total, place, mask in places(self.sum_rows):
            b.store(place, total.value, mask)
