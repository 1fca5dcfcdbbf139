"""Takes each kernel out of an executable, with the values that it meets there, to be run alone."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from hotplate.ir.types import U8, ArrayType
from hotplate.plan import executable as e
from hotplate.runtime import Device, execute
from hotplate.runtime.tracing import trace


class Isolated(NamedTuple):
    kernel: e.Kernel
    calls: int
    """How often one run of the whole program calls this kernel with these sizes."""
    executable: e.Executable
    arguments: list[Any]


def identity(kernel: e.Kernel) -> Hashable:
    """What calls of the same code on arrays of the same sizes have in common."""
    return kernel.entry, kernel.constants, kernel.grid


def isolate(executable: e.Executable, arguments: Sequence[Any], device: Device) -> list[Isolated]:
    """Runs a program to see which kernels it calls, and again to copy what each is given."""
    allocations, buffers = list(executable.allocations), list(executable.buffers)
    results = list(executable.results)
    watched: dict[Hashable, tuple[e.Kernel, slice]] = {}

    def watch(kernel: e.Kernel) -> e.Thunk:
        if first_run.get(identity(kernel)) is not kernel:
            return kernel
        first, copies = len(results), []
        for number in _distinct(kernel.reads + kernel.writes, executable):
            size = buffers[number].size
            copies.append(e.Copy(number, len(buffers)))
            buffers.append(e.Buffer(len(allocations), 0, size))
            results.append(e.Result(ArrayType(U8, (size,)), len(allocations)))
            allocations.append(e.Allocation("result", size))
        watched[identity(kernel)] = kernel, slice(first, len(results))
        return e.Sequence((*copies, kernel))

    with trace() as traced:
        execute(executable, arguments, device)
        device.synchronize()
    ran = [span.thunk for span in traced.spans if isinstance(span.thunk, e.Kernel)]
    calls = Counter(map(identity, ran))
    first_run = {identity(kernel): kernel for kernel in reversed(ran)}
    main = _replace_kernels(executable.main, watch)
    watching = dataclasses.replace(
        executable, main=main, allocations=tuple(allocations), buffers=tuple(buffers),
        results=tuple(results),
    )  # fmt: skip
    values = execute(watching, arguments, device)
    return [
        Isolated(kernel, calls[key], *_alone(kernel, executable, values[given]))
        for key, (kernel, given) in watched.items()
    ]


def _distinct(numbers: Sequence[int], executable: e.Executable) -> list[int]:
    """One buffer for each place in memory, the largest if several start there."""
    by_size = sorted(numbers, key=lambda number: executable.buffers[number].size)
    return list({executable.buffers[number][:2]: number for number in by_size}.values())


def _replace_kernels(body: e.Sequence, replace: Callable[[e.Kernel], e.Thunk]) -> e.Sequence:
    def visit(thunk: e.Thunk) -> e.Thunk:
        match thunk:
            case e.Kernel():
                return replace(thunk)
            case e.Sequence():
                return _replace_kernels(thunk, replace)
            case e.While():
                condition, body = (
                    _replace_kernels(s, replace) for s in (thunk.condition, thunk.body)
                )
                return thunk._replace(condition=condition, body=body)
            case e.Conditional(index, branches):
                return e.Conditional(index, tuple(_replace_kernels(s, replace) for s in branches))
            case e.AsyncStart():
                return thunk._replace(body=_replace_kernels(thunk.body, replace))
        return thunk

    return e.Sequence(tuple(map(visit, body.thunks)))


def _alone(
    kernel: e.Kernel, whole: e.Executable, values: list[Any]
) -> tuple[e.Executable, list[Any]]:
    """An executable whose parameters are all that a kernel reads and writes."""
    places = [whole.buffers[n][:2] for n in _distinct(kernel.reads + kernel.writes, whole)]
    reads, writes = (
        tuple(places.index(whole.buffers[number][:2]) for number in numbers)
        for numbers in (kernel.reads, kernel.writes)
    )
    # What it updates in place is put back afterwards, so that every run does the same work.
    updated = sorted(set(reads) & set(writes))
    restoring = [e.Copy(len(values) + i, number) for i, number in enumerate(updated)]
    values = values + [values[number] for number in updated]
    alone = dataclasses.replace(
        whole,
        parameters=tuple(e.Parameter(ArrayType(U8, value.shape)) for value in values),
        results=(),
        allocations=tuple(e.Allocation("parameter", value.size) for value in values),
        buffers=tuple(e.Buffer(number, 0, value.size) for number, value in enumerate(values)),
        main=e.Sequence((kernel._replace(reads=reads, writes=writes), *restoring)),
    )
    return alone, values
