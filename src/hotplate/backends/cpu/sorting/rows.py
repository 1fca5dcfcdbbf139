"""What the three kernels share: their extents, and splitting their rows over threads."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from hotplate.backends.cpu.llvm import KernelBuilder, Pointer, Value
from hotplate.ir.types import S64


def extents(b: KernelBuilder) -> tuple[Value, Value, Value]:
    """The number of rows, their length, and how much of each is kept."""
    return b.slot(0, S64), b.slot(8, S64), b.slot(16, S64)


def _rows_a_task(b: KernelBuilder, elements: int) -> Value:
    return elements // extents(b)[1] + 1


def run_rows(
    b: KernelBuilder, task: KernelBuilder, elements: int, shared: Pointer | None = None
) -> None:
    """Run `task` over all rows, in groups of about `elements`."""
    group = _rows_a_task(b, elements)
    b.parallel(task, (extents(b)[0] + group - 1) // group, shared)


@contextmanager
def each_row(task: KernelBuilder, elements: int) -> Iterator[Value]:
    """The loop in a task of `run_rows`."""
    (begin, end), group = task.bounds, _rows_a_task(task, elements)
    with task.loop(begin * group, task.minimum(end * group, extents(task)[0])) as row:
        yield row
