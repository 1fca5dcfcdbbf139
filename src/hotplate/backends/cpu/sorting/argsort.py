"""The `Argsort` kernel: a bottom-up merge sort of indices, around an inlined comparator.

Whatever the comparator answers, the result is a permutation.
"""

from __future__ import annotations

from collections.abc import Callable

from hotplate.backends.cpu import elementwise
from hotplate.backends.cpu.llvm import KernelBuilder, Module, Pointer, Value
from hotplate.backends.cpu.sorting.rows import each_row, extents, run_rows
from hotplate.backends.protocol import Source
from hotplate.ir.types import F32, PRED, S8, S64, U8, DType, integer_type
from hotplate.kernel.expansions import is_narrow
from hotplate.kernel.form import KernelCall
from hotplate.kernel.sorting import Argsort
from hotplate.targets.cpu import CpuTarget

_TASK_ELEMENTS = 1024


def schedule(call: KernelCall, target: CpuTarget) -> None:
    return None


def emit(kernel: Argsort, schedule: None, target: CpuTarget, strict: bool) -> Source:
    module = Module(target)
    b = module.task()
    _, length, _ = extents(b)
    with each_row(b, _TASK_ELEMENTS) as row:
        start = row * length
        result = b.argument(len(kernel.operands), kernel.index) + start
        with b.loop(0, length) as i:
            b.store(result + i, i.to(kernel.index))
        spare = b.shared(kernel.index) + start
        _merge_sort(result, spare, length, lambda i, j: _precedes(b, kernel, start, i, j))

    entry = module.kernel()
    rows, length, _ = extents(entry)
    with entry.workspace(rows * length * kernel.index.itemsize) as workspace:
        run_rows(entry, b, _TASK_ELEMENTS, workspace)
    return Source(module.text())


def _merge_sort(
    indices: Pointer, spare: Pointer, length: Value, precedes: Callable[[Value, Value], Value]
) -> None:
    b = indices.builder
    source, target, run = b.variable(indices), b.variable(spare), b.variable(b.const(1))
    with b.while_(lambda: run.value < length):
        old, new = source.value, target.value
        with b.loop(0, length, 2 * run.value) as first:
            middle = b.minimum(first + run.value, length)
            end = b.minimum(middle + run.value, length)
            left, right = b.variable(first), b.variable(middle)
            with b.while_(lambda: (left.value < middle) & (right.value < end)):
                x, y = b.load(old + left.value), b.load(old + right.value)
                overtakes = precedes(y, x)
                b.store(new + (left.value + right.value - middle), b.select(overtakes, y, x))
                right.value += overtakes.to(S64)
                left.value += (~overtakes).to(S64)
            rest = old + b.select(left.value < middle, left.value, right.value)
            merged = left.value + right.value - middle
            with b.loop(merged, end) as i:
                b.store(new + i, b.load(rest + (i - merged)))
        source.value, target.value = new, old
        run.value *= 2
    with b.if_(b.address(source.value).ne(b.address(indices))):
        b.copy(indices, spare, length)


def _precedes(b: KernelBuilder, kernel: Argsort, start: Value, *pair: Value) -> Value:
    values: list[Value] = []
    for opcode, dtype, operands, attr in kernel.comparator:
        args = [values[number] for number in operands]
        if opcode == "parameter":
            value = b.load(b.argument(attr // 2, dtype) + start + pair[attr % 2])
        elif opcode == "constant":
            bits = b.const(
                int.from_bytes(attr, "little"), integer_type(8 * len(attr), signed=False)
            )
            value = bits.to(PRED) if dtype is PRED else bits.view(dtype)
        elif opcode in ("bitcast", "convert", "select"):
            value = elementwise.apply(b, opcode, args, dtype)
        else:
            args = [elementwise.convert(x, widened(x.dtype)) for x in args]
            value = elementwise.convert(
                elementwise.apply(b, opcode, args, widened(dtype), attr), dtype
            )
        values.append(value)
    return values[-1]


def widened(dtype: DType) -> DType:
    """The type in which a type's arithmetic is done."""
    return {"float": F32, "signed": S8, "unsigned": U8}[dtype.kind] if is_narrow(dtype) else dtype
