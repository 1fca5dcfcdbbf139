"""The `TopK` kernel: the best so far stay sorted in registers while the row streams past.

A vector of the row is compared with the k-th best. The few elements that beat it are inserted one
by one, each with a shift of the registers and no branch.
"""

from __future__ import annotations

from typing import NamedTuple

from hotplate.backends.cpu import elementwise
from hotplate.backends.cpu.llvm import Module, Value
from hotplate.backends.cpu.sorting.argsort import widened
from hotplate.backends.cpu.sorting.partition import mask_bits
from hotplate.backends.cpu.sorting.rows import each_row, extents, run_rows
from hotplate.backends.protocol import Source
from hotplate.ir.types import PRED, S32, S64, U64, integer_type
from hotplate.kernel.form import KernelCall
from hotplate.kernel.sorting import EXTENTS, TopK
from hotplate.targets.cpu import CpuTarget

_TASK_ELEMENTS = 16384
_LONG_ROW = 1024


class Schedule(NamedTuple):
    places: int
    """How many of the best are held: k, rounded up to a power of two."""
    lanes: int


def schedule(call: KernelCall, target: CpuTarget) -> Schedule:
    _, length, k = EXTENTS.unpack(call.constants)
    lanes = target.lanes(S32)
    return Schedule(max(1 << (k - 1).bit_length(), lanes), lanes * (1 + (length >= _LONG_ROW)))


def emit(kernel: TopK, schedule: Schedule, target: CpuTarget, strict: bool) -> Source:
    module, (places, lanes), dtype = Module(target), schedule, kernel.dtype
    key_type = S64 if dtype.bits == 64 else S32
    b = module.task()
    _, length, k = extents(b)

    def key(x: Value) -> Value:
        x = elementwise.convert(x, widened(dtype))
        if dtype.is_float:
            x = elementwise.total_order(x)
        elif dtype is integer_type(key_type.bits, signed=False):
            x ^= 1 << dtype.bits - 1
        return x.to(key_type) if kernel.largest else ~x.to(key_type)

    def shifted(vector: Value, first: Value) -> Value:
        return b.shuffle(vector, [places, *range(places - 1)], b.splat(first, places))

    with each_row(b, _TASK_ELEMENTS) as row:
        source = b.argument(0, dtype) + row * length
        best = b.variable(b.const(-1 << key_type.bits - 1, key_type, places))
        where = b.variable(b.const(0, S32, places))
        threshold = b.variable(b.const(0, key_type))
        with b.loop(0, length, lanes) as start:
            # The first k, and a ragged end, are inserted without being screened.
            size = b.minimum(length - start, lanes)
            candidates = b.variable((1 << size) - 1)
            with b.if_((start >= k) & size.eq(lanes)):
                candidates.value = mask_bits(key(b.load(source + start, lanes)) > threshold.value)
            with b.if_(candidates.value.ne(0)):
                with b.do_while(lambda: candidates.value.ne(0)):
                    i = start + b.intrinsic("cttz", candidates.value.view(U64), b.const(1, PRED))
                    candidates.value &= candidates.value - 1
                    x, index = key(b.load(source + i)), i.to(S32)
                    stays = (best.value >= x) & b.first_lanes(index, places)
                    ahead = shifted(best.value, x)
                    enters = (ahead >= x) & (b.iota(places) <= index)
                    moved = b.select(enters, index, shifted(where.value, index))
                    where.value = b.select(stays, where.value, moved)
                    best.value = b.maximum(best.value, b.minimum(ahead, x))
                threshold.value = b.extract(best.value, k - 1)
        found = b.alloca(S32, places)
        b.store(found, where.value)
        with b.loop(0, k) as place:
            index = b.load(found + place)
            b.store(b.argument(1, dtype) + row * k + place, b.load(source + index))
            b.store(b.argument(2, S32) + row * k + place, index)
    run_rows(module.kernel(), b, _TASK_ELEMENTS)
    return Source(module.text())
