"""Runs an epilogue over a strip of sums, which are still in the nearest cache."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from hotplate.backends.cpu import elementwise
from hotplate.backends.cpu.llvm import Module, Pointer, Value
from hotplate.backends.cpu.products import records
from hotplate.backends.cpu.products.loops import Fields, beside, each_vector
from hotplate.backends.cpu.products.routines import Finish
from hotplate.backends.protocol import Source
from hotplate.ir.types import S32, S64, U32
from hotplate.kernel.expressions import Expr, walk
from hotplate.targets.cpu import CpuTarget

_FIRST_ARRAY = 2


def emit(problem: Finish, schedule: None, target: CpuTarget, strict: bool) -> Source:
    module = Module(target)
    _Strip(module, problem, strict).emit()
    return Source(module.text(), 1)


def _contractible(steps: Sequence[Expr], outputs: Sequence[Expr]) -> set[Expr]:
    """The products of floats that only one sum or difference uses."""
    uses = Counter([*outputs, *(arg for node in steps for arg in node.args)])
    sums = [node for node in steps if node.op in ("add", "subtract") and node.dtype.is_float]
    return {arg for node in sums for arg in node.args if arg.op == "multiply" and uses[arg] == 1}


class _Strip:
    def __init__(self, module: Module, finish: Finish, strict: bool) -> None:
        self.b = b = module.function(
            finish.symbol, [[S64], [S64], S64, [S64], S64, S64], export=True
        )
        self.finish, self.epilogue = finish, finish.epilogue
        self.lanes = module.target.lanes(self.epilogue.product.dtype)
        self.words: Pointer = b.parameters[1]
        self.tables: Pointer = b.parameters[0] + b.parameters[2]
        self.steps = walk(self.epilogue.outputs, lambda node: node.op == "argument")
        self.contracted = set() if strict else _contractible(self.steps, self.epilogue.outputs)
        self.strides = {
            array: self.column_stride(array)
            for array, access in enumerate(finish.accesses)
            if access == "strided"
        }

    def emit(self) -> None:
        b, epilogue = self.b, self.epilogue
        sum_rows, columns, rows = b.parameters[3:]
        arrays = (*epilogue.inputs, *epilogue.outputs)
        outside: dict[Expr, Value] = {}
        for node in self.steps:
            if node.op == "constant":
                outside[node] = b.const(node.attr, node.dtype)
            elif node.op == "parameter":
                slot = self.words + (records.HEADER_WORDS + node.attr.position)
                outside[node] = b.load(slot.view(node.dtype))
        largest = {i: b.variable(b.const(0, U32, self.lanes)) for i in epilogue.maxima}

        with b.loop(0, rows, nonempty=True) as row:
            sums = b.load_pointer(sum_rows, row, epilogue.product.dtype)
            starts = [self.row_of(i, row).view(array.dtype) for i, array in enumerate(arrays)]
            for node, start, access in zip(epilogue.inputs, starts, self.finish.accesses):
                if access == "same":
                    outside[node] = b.load(start)

            def compute(column: Value, mask: Value | None) -> None:
                values = {**outside, epilogue.product: b.load(sums + column, self.lanes, mask)}
                for i, node in enumerate(epilogue.inputs):
                    if node not in values:
                        values[node] = self.read(i, starts[i], column, mask)
                for node in self.steps:
                    if node not in values:
                        values[node] = self.apply(node, values)
                for number, node in enumerate(epilogue.outputs):
                    i, value = len(epilogue.inputs) + number, b.splat(values[node], self.lanes)
                    if number in largest:
                        # Magnitudes order as their bits do, with NaN above all.
                        bits = abs(value).view(U32)
                        bits = bits if mask is None else b.select(mask, bits, 0)
                        largest[number].value = b.maximum(largest[number].value, bits)
                    else:
                        self.write(i, starts[i], column, value, mask)

            each_vector(b, columns, self.lanes, compute, self.finish.ragged)

        for number, found in largest.items():
            place = self.row_of(len(epilogue.inputs) + number, b.const(0))
            b.instruction(
                f"atomicrmw umax {place}, {b.fold(found.value, b.maximum)} monotonic", U32
            )

    def apply(self, node: Expr, values: dict[Expr, Value]) -> Value:
        args = [values[arg] for arg in node.args]
        side = next((i for i, arg in enumerate(node.args) if arg in self.contracted), None)
        if side is None:
            return elementwise.apply(self.b, node.op, args, node.dtype, node.attr)
        (x, y), other = (values[arg] for arg in node.args[side].args), args[1 - side]
        if node.op == "subtract":
            x, other = (-x, other) if side else (x, -other)
        return self.b.fma(x, y, other)

    def row_of(self, array: int, row: Value) -> Pointer:
        table = (records.ARRAY_ROWS + _FIRST_ARRAY + array) * records.TABLE_WORDS
        return self.b.load_pointer(beside(self.b, self.tables + row, 8 * table, S64), 0, S32)

    def column_stride(self, array: int) -> Value:
        """In bytes."""
        first = self.words + Fields(self.b, records.Header, self.words).arrays
        place = first + (_FIRST_ARRAY + array) * len(records.Placement._fields)
        return Fields(self.b, records.Placement, place).column_stride

    def offsets(self, array: int, start: Pointer, column: Value) -> Value:
        stride = self.strides[array] >> start.dtype.itemsize.bit_length() - 1
        return self.b.iota(self.lanes, S64) * stride + column * stride

    def read(self, array: int, start: Pointer, column: Value, mask: Value | None) -> Value:
        if array in self.strides:
            return self.b.gather(start, self.offsets(array, start, column), mask)
        return self.b.load(start + column, self.lanes, mask)

    def write(
        self, array: int, start: Pointer, column: Value, value: Value, mask: Value | None
    ) -> None:
        if array in self.strides:
            self.b.scatter(start, self.offsets(array, start, column), value, mask)
        else:
            self.b.store(start + column, value, mask)
