"""Vector partition in place (after Bramas, "A novel hybrid quicksort using AVX-512").

A block is set aside from each end, which leaves room to write. Each step reads a block from the end
with less room, and writes its small elements at the left and the others at the right.
"""

from __future__ import annotations

from hotplate.backends.cpu.llvm import Builder, Pointer, Value
from hotplate.ir.types import PRED, S32, S64, U8, U16
from hotplate.targets.cpu import BASELINE

_PREFETCH_BLOCKS = 4


def partition(b: Builder, data: Pointer, count: Value, pivot: Value, block: int) -> Value:
    """Move what is less than `pivot` to the front, and count it. There must be two blocks."""
    lanes = b.target.lanes(data.dtype)
    aside = b.alloca(data.dtype, 3 * block)
    b.store(aside, b.load(data + (count - 2 * block), 2 * block))
    b.store(aside + 2 * block, b.load(data, block))
    odd = count & block - 1
    unread, unread_end = b.variable(b.const(block)), b.variable(count - block - odd)
    left, right = b.variable(b.const(0)), b.variable(count)

    def distribute(x: Value, valid: Value | None = None) -> None:
        is_large = x >= pivot
        if valid is not None:
            is_large &= b.first_lanes(valid, lanes)
        large = _write_both_ends(x, is_large, data + left.value, data + right.value)
        left.value += (lanes if valid is None else valid) - large
        right.value -= large

    with b.while_(lambda: unread.value < unread_end.value):
        from_left = unread.value - left.value <= right.value - unread_end.value
        source = data + b.select(from_left, unread.value, unread_end.value - block)
        step = b.select(from_left, block, 0)
        unread.value += step
        unread_end.value += step - block
        ahead = source + b.select(from_left, _PREFETCH_BLOCKS * block, -_PREFETCH_BLOCKS * block)
        for start in range(0, block, b.target.line_bytes // data.dtype.itemsize):
            b.prefetch(ahead + start)
        for x in [b.load(source + start, lanes) for start in range(0, block, lanes)]:
            distribute(x)

    # The ragged part goes first, while the gap is still wide enough for whole vectors.
    first, ragged = block - odd, odd & lanes - 1
    distribute(b.load(aside + first, lanes), ragged)
    with b.loop(first + ragged, 3 * block, lanes, nonempty=True) as i:
        distribute(b.load(aside + i, lanes))
    return left.value


def _write_both_ends(x: Value, is_large: Value, left: Pointer, right: Pointer) -> Value:
    """Write the small lanes from `left` on and the large ones up to `right`, and count the large.

    A vector's length at either end may be overwritten.
    """
    b, lanes = x.builder, x.lanes
    if b.target is BASELINE:  # It cannot permute by a run-time pattern.
        large = b.const(0)
        for lane in range(lanes):
            b.store(left + (lane - large), b.extract(x, lane))
            b.store(right + (-1 - large), b.extract(x, lane))
            large += b.extract(is_large, lane).to(S64)
        return large
    bits = mask_bits(is_large)
    large = b.intrinsic("ctpop", bits)
    if lanes > 8:  # A table of permutations would not fit in the cache.
        b.store(
            left, b.intrinsic("x86.avx512.mask.compress", x, b.undefined(x.dtype, lanes), ~is_large)
        )
        packed = b.intrinsic("x86.avx512.mask.compress", x, b.undefined(x.dtype, lanes), is_large)
        b.store(right - large, packed, ((1 << large) - 1).to(U16).view(PRED))
    else:
        x = _small_first(x, bits)
        b.store(left, x)
        b.store(right - lanes, x)
    return large


def _small_first(x: Value, bits: Value) -> Value:
    b, lanes = x.builder, x.lanes
    unit, intrinsic = {
        16: (U8, "aarch64.neon.tbl1"),
        32: (S32, "x86.avx2.permd"),
        64: (S64, "x86.avx512.permvar.di.512"),
    }[b.target.vector_bytes]
    units = x.view(unit)
    parts = units.lanes // lanes
    orders = [
        lane * parts + part
        for mask in range(1 << lanes)
        for lane in sorted(range(lanes), key=lambda lane: mask >> lane & 1)
        for part in range(parts)
    ]
    order = b.load(b.table(orders, U8) + bits * units.lanes, units.lanes).to(unit)
    return b.intrinsic(intrinsic, units, order).view(x.dtype)


def mask_bits(mask: Value) -> Value:
    """An s64 with a bit for each lane."""
    b, lanes = mask.builder, mask.lanes
    name, depth = b.pure_name(f"bitcast {mask} to i{lanes}", mask.depth)
    return b.pure(f"zext i{lanes} {name} to i64", S64, 1, depth)
