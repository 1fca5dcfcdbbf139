"""The shared routine that sorts one array of 32-bit or 64-bit numbers in place. It has no NaN.

Ranges are partitioned until they fit a sorting network. Pivots are sampled at places that depend on
the array's address, so no input is always slow. The result is the same whatever they are.
"""

from __future__ import annotations

from dataclasses import dataclass

from hotplate.backends.cpu.llvm import Builder, KernelBuilder, Module, Pointer, Value
from hotplate.backends.cpu.sorting.network import greatest, sort_short
from hotplate.backends.cpu.sorting.partition import partition
from hotplate.backends.protocol import Source
from hotplate.ir.types import S64, U64, DType, integer_type
from hotplate.targets.cpu import CpuTarget

_MOST_RANGES = 256
_RANGES_A_THREAD = 4
_LEAST_RANGE = 4096
_GOLDEN_RATIO = 0x9E3779B97F4A7C15

# What the tasks of a threaded sort share, as 8-byte words. Each range is a start and a count.
_DATA, _NEEDED, _SPLITTING, _RANGES = range(4)


@dataclass(frozen=True)
class Quicksort:
    dtype: DType
    registers: int
    """The size of the largest network, and of two blocks of a partition."""

    @property
    def symbol(self) -> str:
        return f"quicksort.{self.dtype}.{self.registers}"

    def call(self, data: Pointer, count: Value, needed: Value) -> None:
        """Sort on this thread. Past the first `needed`, the order is left open."""
        data.builder.call(self.symbol, data, count, needed)

    def call_threaded(self, b: KernelBuilder, data: Pointer, count: Value, needed: Value) -> None:
        """Halve every range at once until each thread has several, and then sort those."""
        shared = b.alloca(S64, _RANGES + 2 * _MOST_RANGES)
        b.store_pointer(shared, _DATA, data)
        b.store(shared + _NEEDED, needed)
        b.store(shared + _RANGES, b.pack([b.const(0), count]))
        wanted = b.minimum(
            b.minimum(b.threads() * _RANGES_A_THREAD, _MOST_RANGES), count // _LEAST_RANGE
        )
        ranges = b.variable(b.const(1))
        with b.while_(lambda: ranges.value < wanted):
            b.store(shared + _SPLITTING, ranges.value)
            b.parallel(f"{self.symbol}.task", ranges.value, shared)
            ranges.value *= 2
        b.store(shared + _SPLITTING, b.const(0))
        b.parallel(f"{self.symbol}.task", ranges.value, shared)


def emit(routine: Quicksort, schedule: None, target: CpuTarget, strict: bool) -> Source:
    module, dtype = Module(target), routine.dtype
    lanes = target.lanes(dtype)
    short = routine.registers * lanes
    _split(module.function("split", [[dtype], S64]), short // 2)

    b = module.function(routine.symbol, [[dtype], S64, S64], export=True)
    data, count, needed = b.parameters
    start = b.variable(b.const(0))
    with b.while_(lambda: (count - start.value > short) & (start.value < needed)):
        rest = data + start.value
        front = b.call_for(S64, 1, "split", rest, count - start.value)
        with b.if_(front > 1):
            routine.call(rest, front, needed - start.value)
        start.value += abs(front)
    rest, count = data + start.value, count - start.value
    with b.if_((start.value < needed) & (count > 1)), b.if_else(count > 2 * lanes) as (many, few):
        with many:
            sort_short(rest, rest, count, routine.registers)
        with few:
            sort_short(rest, rest, count, 2)

    _task(module.task(f"{routine.symbol}.task"), routine, short)
    return Source(module.text())


def _split(b: Builder, block: int) -> None:
    """Partitions, and returns the size of the front part: negated, if that is all one value."""
    data, count = b.parameters
    pivot = b.variable(_pivot(data, count))
    sign, front = b.variable(b.const(-1)), b.variable(count)
    # A second round happens if the pivot was the least, and moves its equals to the front.
    with b.do_while(lambda: front.value.eq(0)):
        sign.value = -sign.value
        size = partition(b, data, count, pivot.value, block)
        all_greatest = size.eq(0) & pivot.value.eq(greatest(data.dtype))
        front.value = b.select(all_greatest, -count, size * sign.value)
        pivot.value = _successor(pivot.value)
    b.returned = front.value


def _pivot(data: Pointer, count: Value) -> Value:
    """A median of medians of three, over a vector from each third of the array."""
    b, lanes = data.builder, data.builder.target.lanes(data.dtype)

    def median(x: Value, y: Value, z: Value) -> Value:
        return b.maximum(b.minimum(x, y), b.minimum(b.maximum(x, y), z))

    third = ((count - lanes).view(U64) // 3).view(S64)
    noise = (b.address(data) + count).view(U64) * _GOLDEN_RATIO >> 48
    first = data + (noise.view(S64) * third >> 16)
    x = median(*(b.load(first + third * i, lanes) for i in range(3)))
    for distance in (3, 1):
        x = median(
            *(b.shuffle(x, [(j + i * distance) % lanes for j in range(lanes)]) for i in range(3))
        )
    return b.extract(x, 0)


def _successor(x: Value) -> Value:
    if not x.dtype.is_float:
        return x + 1
    b, bits = x.builder, x.view(integer_type(x.dtype.bits, signed=True))
    least_normal = 1 << (23 if x.dtype.bits == 32 else 52)
    return b.select(x.eq(0.0), least_normal, b.select(x < 0.0, bits - 1, bits + 1)).view(x.dtype)


def _task(b: KernelBuilder, routine: Quicksort, short: int) -> None:
    """Sorts range i or, while `_SPLITTING` is a count n, moves its back part to range n + i."""
    shared = b.shared(S64)
    data = b.load_pointer(shared, _DATA, routine.dtype)
    needed, splitting = b.load(shared + _NEEDED), b.load(shared + _SPLITTING)
    with b.loop(*b.bounds) as i:
        own = shared + _RANGES + 2 * i
        start, count = b.load(own), b.load(own + 1)
        with b.if_else(splitting.eq(0)) as (last_round, earlier_round):
            with last_round:
                routine.call(data + start, count, needed - start)
            with earlier_round:
                front = b.variable(count)
                with b.if_((count > short) & (start < needed)):
                    front.value = b.call_for(S64, 1, "split", data + start, count)
                size = abs(front.value)
                b.store(own + 1, b.maximum(front.value, 0))
                b.store(own + 2 * splitting, b.pack([start + size, count - size]))
