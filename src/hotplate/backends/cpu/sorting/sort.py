"""The `Sort` kernel: each row is copied to its result and sorted there.

NaNs are sorted as infinities, and zeros and denormals all as equals. Rows that have any of those
get them back afterwards, in their first order, which is what makes the sort stable.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from hotplate.backends.cpu.llvm import KernelBuilder, Module, Pointer, Value
from hotplate.backends.cpu.math.floats import bits_of
from hotplate.backends.cpu.sorting.network import sort_short
from hotplate.backends.cpu.sorting.quicksort import Quicksort
from hotplate.backends.cpu.sorting.rows import each_row, extents, run_rows
from hotplate.backends.protocol import Source, Unit
from hotplate.ir.types import PRED, S64
from hotplate.kernel.form import KernelCall
from hotplate.kernel.sorting import EXTENTS, Sort
from hotplate.targets.cpu import CpuTarget

_TASK_ELEMENTS = 4096
_LONG_ROW = 16384
_FEW_ROWS = 8
_MUCH_WORK = 1 << 18


class Schedule(NamedTuple):
    quicksort: Quicksort | None
    """None if a row fits a network of two registers."""
    splits_rows: bool = False


def schedule(call: KernelCall, target: CpuTarget) -> Schedule:
    (rows, length, _), dtype = EXTENTS.unpack(call.constants), call.kernel.dtype
    lanes = target.lanes(dtype)
    if length <= 2 * lanes:
        return Schedule(None)
    # The larger network sorts a sixth faster, and takes twice as long to compile.
    is_large = target.has_masks and length > 8 * lanes and rows * length >= _MUCH_WORK
    splits_rows = length >= _LONG_ROW and rows < _FEW_ROWS
    return Schedule(Quicksort(dtype, 16 if is_large else 8), splits_rows)


def routines(kernel: Sort, how: Schedule) -> Sequence[Unit]:
    return (Unit(how.quicksort),) if how.quicksort else ()


def emit(kernel: Sort, how: Schedule, target: CpuTarget, strict: bool) -> Source:
    module = Module(target)
    b = module.kernel()

    def run(memory: Pointer) -> None:
        """Sort each row at its place in `memory`."""
        if how.splits_rows:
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

    def prepare(x: Value) -> Value:
        if not dtype.is_float:
            return x
        has_ties.value |= x.ne(x) | (x.eq(0.0) & bits_of(x).ne(0))
        return b.minimum(x, math.inf)

    if how.quicksort is None:
        sort_short(source, data, length, 2, prepare)
    else:
        lanes = has_ties.value.lanes
        with b.if_(b.address(source).ne(b.address(data))), b.loop(0, length, lanes) as i:
            start = b.minimum(i, length - lanes)  # The last vector overlaps the one before.
            b.store(data + start, prepare(b.load(source + start, lanes)))
        if how.splits_rows:
            how.quicksort.call_threaded(b, data, length, kept)
        else:
            how.quicksort.call(data, length, kept)
    if dtype.is_float:
        with b.if_(b.any(has_ties.value), unlikely=True):
            _restore_ties(source, data, length)
    if kernel.partial:
        b.copy(b.argument(1, dtype) + row * kept, data, kept)


def _restore_ties(source: Pointer, data: Pointer, length: Value) -> None:
    b = source.builder
    zero_at, nan_at = b.variable(b.const(0)), b.variable(length)
    with b.loop(0, length) as i:
        x = b.load(source + i)
        zero_at.value += (x < 0.0).to(S64)
        nan_at.value -= x.ne(x).to(S64)
    with b.loop(0, length) as i:
        x = b.load(source + i)
        with b.if_(~(abs(x) > 0.0)):
            is_nan = x.ne(x)
            b.store(data + b.select(is_nan, nan_at.value, zero_at.value), x)
            nan_at.value += is_nan.to(S64)
            zero_at.value += (~is_nan).to(S64)
