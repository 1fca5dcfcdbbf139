"""The `Sort` kernel: each row is copied to its result and sorted there.

NaNs are sorted as infinities, and zeros and denormals all as equals. Rows that have any of those
get them back afterwards, in their first order, which is what makes the sort stable.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from hotplate.backends.cpu.llvm import KernelBuilder, Module, Pointer, Value
from hotplate.backends.cpu.math.floats import bits_of
from hotplate.backends.cpu.sorting.network import sort_short
from hotplate.backends.cpu.sorting.partition import mask_bits
from hotplate.backends.cpu.sorting.quicksort import Quicksort
from hotplate.backends.cpu.sorting.rows import each_row, extents, run_rows
from hotplate.backends.protocol import Source, Unit
from hotplate.ir.types import PRED, S64
from hotplate.kernel.form import KernelCall
from hotplate.kernel.sorting import EXTENTS, Sort
from hotplate.targets.cpu import CpuTarget

Schedule: TypeAlias = Literal["network", "by rows", "within rows"]

_TASK_ELEMENTS = 4096
_LONG_ROW = 16384
_FEW_ROWS = 8


def schedule(call: KernelCall, target: CpuTarget) -> Schedule:
    rows, length, _ = EXTENTS.unpack(call.constants)
    if length <= 2 * target.lanes(call.kernel.dtype):
        return "network"
    return "within rows" if length >= _LONG_ROW and rows < _FEW_ROWS else "by rows"


def routines(kernel: Sort, how: Schedule) -> Sequence[Unit]:
    return () if how == "network" else (Unit(Quicksort(kernel.dtype)),)


def emit(kernel: Sort, how: Schedule, target: CpuTarget, strict: bool) -> Source:
    module = Module(target)
    b = module.kernel()

    def run(memory: Pointer) -> None:
        """Sort each row at its place in `memory`."""
        if how == "within rows":
            with b.loop(0, extents(b)[0]) as row:
                _sort_row(b, kernel, how, memory, row)
        else:
            task = module.task()
            with each_row(task, _TASK_ELEMENTS) as row:
                _sort_row(task, kernel, how, task.shared(kernel.dtype), row)
            run_rows(b, task, _TASK_ELEMENTS, memory)

    if kernel.partial:
        rows, length, _ = extents(b)
        with b.workspace(rows * length * kernel.dtype.itemsize) as workspace:
            run(workspace.view(kernel.dtype))
    else:
        run(b.argument(1, kernel.dtype))
    return Source(module.text())


def _sort_row(b: KernelBuilder, kernel: Sort, how: Schedule, memory: Pointer, row: Value) -> None:
    dtype, (_, length, kept) = kernel.dtype, extents(b)
    source, data = b.argument(0, dtype) + row * length, memory + row * length
    has_ties = b.variable(b.const(0, PRED, b.target.lanes(dtype)))

    def copy(i: Value, x: Value) -> None:
        if dtype.is_float:
            ties = x.ne(x) | (x.eq(0.0) & bits_of(x).ne(0))
            has_ties.value |= b.splat(ties, has_ties.value.lanes)
            x = b.minimum(x, math.inf)
        b.store(data + i, x)

    with b.if_(b.address(source).ne(b.address(data))):
        _sweep(source, length, copy)
    if how == "network":
        sort_short(b, data, length, 2)
    elif how == "by rows":
        Quicksort(dtype).call(data, length, kept)
    else:
        Quicksort(dtype).call_threaded(b, data, length, kept)
    if dtype.is_float:
        with b.if_(b.any(has_ties.value), unlikely=True):
            _restore_ties(source, data, length)
    if kernel.partial:
        b.copy(b.argument(1, dtype) + row * kept, data, kept)


def _sweep(source: Pointer, length: Value, visit: Callable[[Value, Value], None]) -> None:
    """Visit whole vectors, and then single elements."""
    b, lanes = source.builder, source.builder.target.lanes(source.dtype)
    whole = length & -lanes
    with b.loop(0, whole, lanes) as i:
        visit(i, b.load(source + i, lanes))
    with b.loop(whole, length) as i:
        visit(i, b.load(source + i))


def _restore_ties(source: Pointer, data: Pointer, length: Value) -> None:
    b = source.builder
    zero_at, nan_at = b.variable(b.const(0)), b.variable(length)

    def count(mask: Value) -> Value:
        return mask.to(S64) if mask.lanes == 1 else b.intrinsic("ctpop", mask_bits(mask))

    def locate(i: Value, x: Value) -> None:
        zero_at.value += count(x < 0.0)
        nan_at.value -= count(x.ne(x))

    _sweep(source, length, locate)
    with b.loop(0, length) as i:
        x = b.load(source + i)
        with b.if_(~(abs(x) > 0.0)):
            is_nan = x.ne(x)
            b.store(data + b.select(is_nan, nan_at.value, zero_at.value), x)
            nan_at.value += is_nan.to(S64)
            zero_at.value += (~is_nan).to(S64)
