"""Triton functions that generated kernels call, where Triton's own differ from HLO's or are missing
for one vendor. Each may call those before it, and a kernel's source holds only those that it needs.
"""

from __future__ import annotations

_SOURCE = """
def bits_of(x):
    if x.dtype == tl.float64:
        bits = x.to(tl.int64, bitcast=True)
    else:
        bits = x.to(tl.int32, bitcast=True)
    return bits

def negate(x):
    sign = tl.full((), 1, bits_of(x).dtype) << (x.dtype.primitive_bitwidth - 1)
    return (bits_of(x) ^ sign).to(x.dtype, bitcast=True)

def with_sign(magnitude, x):
    return tl.where(bits_of(x) < 0, negate(magnitude), magnitude)

def total_order(x):
    bits = bits_of(x)
    return tl.where(bits < 0, ~bits_of(negate(x)), bits)

def round_to_even(x):
    whole = tl.full((), 1 << x.dtype.fp_mantissa_width, x.dtype)
    return tl.where(tl.abs(x) < whole, with_sign(tl.abs(x) + whole - whole, x), x)

def round_away(x):
    whole = tl.floor(tl.abs(x))
    return with_sign(tl.where(tl.abs(x) - whole >= 0.5, whole + 1, whole), x)

def cube_root(x):
    size = tl.abs(x)
    guess = libdevice.pow(size, tl.full((), 1 / 3, x.dtype))
    better = guess + (size / (guess * guess) - guess) / 3
    return with_sign(tl.where(better == better, better, guess), x)

def saturate(x, dtype: tl.constexpr, low: tl.constexpr, high: tl.constexpr):
    too_high = x >= tl.full((), high + 1.0, x.dtype)
    safe = tl.where(too_high | (x != x), 0, tl.maximum(x, tl.full((), low * 1.0, x.dtype)))
    return tl.where(too_high, tl.full((), high, dtype), safe.to(dtype))

def count_ones(x):
    x = x - ((x >> 1) & (~tl.zeros((), x.dtype) // 3))
    x = (x & (~tl.zeros((), x.dtype) // 5)) + ((x >> 2) & (~tl.zeros((), x.dtype) // 5))
    x = (x + (x >> 4)) & (~tl.zeros((), x.dtype) // 17)
    return (x * (~tl.zeros((), x.dtype) // 255)) >> (x.dtype.primitive_bitwidth - 8)

def count_leading_zeros(x):
    for step in tl.static_range(6):
        if (1 << step) < x.dtype.primitive_bitwidth:
            x = x | (x >> (1 << step))
    return count_ones(~x)

def is_minus_one(x):
    return (x < 0) & (~x == 0)

def quotient(x, y):
    safe = tl.where((y == 0) | is_minus_one(y), 1, y)
    return tl.where(y == 0, ~y, tl.where(is_minus_one(y), 0 - x, x // safe))

def remainder(x, y):
    return tl.where(y == 0, x, x % tl.where((y == 0) | is_minus_one(y), 1, y))

def integer_power(base, exponent):
    base, exponent = tl.broadcast(base, exponent)
    result = tl.full(base.shape, 1, base.dtype)
    vanishes = (exponent < 0) & (base != 1) & ~is_minus_one(base)
    for _ in range(base.dtype.primitive_bitwidth):
        result = tl.where((exponent & 1) != 0, result * base, result)
        base = base * base
        exponent = exponent >> 1
    return tl.where(vanishes, 0, result)

def atomic_extreme(pointer, value, mask, largest: tl.constexpr):
    # Floats of one sign are ordered as their bits are. A NaN gets the sign with which it wins.
    bits = bits_of(value)
    nan = bits_of(tl.abs(value)) if largest else bits_of(negate(tl.abs(value)))
    bits = tl.where(value != value, nan, bits)
    old = tl.load(pointer, mask, 0)
    mask = mask & (old == old)
    wide: tl.constexpr = tl.uint64 if value.dtype == tl.float64 else tl.uint32
    signed = pointer.to(tl.pointer_type(bits.dtype))
    unsigned = pointer.to(tl.pointer_type(wide))
    if largest:
        tl.atomic_max(signed, bits, mask & (bits >= 0), sem="relaxed")
        tl.atomic_min(unsigned, bits.to(wide), mask & (bits < 0), sem="relaxed")
    else:
        tl.atomic_min(signed, bits, mask & (bits >= 0), sem="relaxed")
        tl.atomic_max(unsigned, bits.to(wide), mask & (bits < 0), sem="relaxed")
"""

FUNCTIONS = {text[len("def ") : text.index("(")]: text for text in _SOURCE.strip().split("\n\n")}
