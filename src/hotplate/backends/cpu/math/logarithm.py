"""Logarithms, powers and the cube root."""

from __future__ import annotations

import math

from hotplate.backends.cpu.llvm import Value
from hotplate.backends.cpu.math import coefficients
from hotplate.backends.cpu.math.exponential import LN2, exp
from hotplate.backends.cpu.math.floats import (
    BIAS,
    MANTISSA,
    bits_of,
    c_library,
    copysign,
    pattern,
    polynomial,
    to_integer,
)
from hotplate.ir.types import F32, F64, PRED, S32

_TWO_THIRDS = (2 / 3, 3.700743415417188e-17)


def _split(x: Value) -> tuple[Value, Value]:
    """`n` and `f` such that a positive x is 2^n (1 + f), with 1 + f within a factor √2 of 1."""
    dtype, mantissa = x.dtype, MANTISSA[x.dtype]
    least = pattern(math.sqrt(0.5), dtype)
    if dtype is F32:
        shifted = x.view(S32) - least
        n = (shifted >> mantissa).to(F32)
    else:  # Few targets can convert a vector of s64, so place the exponent in a mantissa.
        shifted = bits_of(x) + (pattern(1.0, dtype) - least)
        n = (shifted >> mantissa | pattern(2.0**mantissa, dtype)).view(dtype)
        n -= 2.0**mantissa + BIAS[dtype]
    return n, ((shifted & (1 << mantissa) - 1) + least).view(dtype) - 1.0


def _log(x: Value, correction: Value | None = None) -> Value:
    b = x.builder
    n, f = _split(x)
    if x.dtype is F32:
        factor, tail = f * f, polynomial(f, coefficients.LOG1P[F32])
    else:  # log(1 + f) = 2 atanh(s), and 2s = f - s f.
        factor = f / (f + 2.0)
        square = factor * factor
        tail = b.fma(polynomial(square, coefficients.ATANH[F64]), square, -f)
    fraction = b.fma(factor, tail, f if correction is None else correction)
    if correction is not None:
        fraction += f
    return _special_values(x, b.fma(n, math.log(2), fraction))


def _special_values(x: Value, logarithm: Value) -> Value:
    b = x.builder
    logarithm = b.select(x < math.inf, logarithm, x)
    return b.select(x.eq(0.0), -math.inf, b.select(x < 0.0, math.nan, logarithm))


def log(x: Value) -> Value:
    return _log(x)


def log1p(x: Value) -> Value:
    total = x + 1.0
    return copysign(_log(total, (x - (total - 1.0)) / total), x)


def power(x: Value, y: Value) -> Value:
    b, size = x.builder, abs(x)
    if x.dtype is F64 and not b.target.has_fma:
        return c_library("pow", x, y, where=b.const(1, PRED, x.lanes), elsewhere=x)
    high, low = _product_in_f64(size, y) if x.dtype is F32 else _product_in_pairs(size, y)
    # Zero, infinity and NaN have no finite logarithm, and leave no use for a correction.
    ordinary = (size > 0.0) & (size < math.inf)
    high = b.select(ordinary, high, (size - 1.0) * math.inf * y)
    result = exp(high, b.select(ordinary & (abs(high) < 1000.0), low, 0.0))
    if x.known is None or not x.known > 0:
        half, whole = y * 0.5, to_integer(y, "trunc").eq(y)
        result = b.select(whole & to_integer(half, "trunc").ne(half), copysign(result, x), result)
        result = b.select(~whole & (x < 0.0) & ordinary, math.nan, result)
    return b.select(y.eq(0.0) | x.eq(1.0) | (size.eq(1.0) & abs(y).eq(math.inf)), 1.0, result)


def _product_in_f64(x: Value, y: Value) -> tuple[Value, Value]:
    """y log(x) as a sum of two f32."""
    b = x.builder
    n, f = (part.to(F64) for part in _split(x))
    s = f / (f + 2.0)
    series = polynomial(s * s, (2.0, *coefficients.SHORT_ATANH[F64]))
    product = b.fma(n, math.log(2), s * series) * y.to(F64)
    high = product.to(F32)
    return high, (product - high.to(F64)).to(F32)


def _product_in_pairs(x: Value, y: Value) -> tuple[Value, Value]:
    """y log(x) as a sum of two f64. Each `_low` is what rounding took from its namesake."""
    b = x.builder
    n, f = _split(x)
    inverse = 1.0 / (f + 2.0)
    s = f * inverse
    s_low = b.fma(-s, f, b.fma(s, -2.0, f)) * inverse
    square = s * s
    cube = square * s
    cube_low = b.fma(b.fma(s, s, -square), s, b.fma(square, s, -cube))
    third = cube * _TWO_THIRDS[0]
    low = b.fma(cube_low, _TWO_THIRDS[0], b.fma(cube, _TWO_THIRDS[0], -third))
    rest = b.fma(polynomial(square, coefficients.LONG_ATANH[F64]), square, _TWO_THIRDS[1])
    low = b.fma(s_low, b.fma(b.fma(square, square, square), 2.0, 2.0), low)
    low = b.fma(n, LN2[F64][1], low)
    total = n * LN2[F64][0]
    for term in (s + s, third, rest * cube):  # Each is smaller than the total, unless that is zero.
        before, total = total, total + term
        low += before - total + term
    logarithm = total + low
    low += total - logarithm
    high = logarithm * y
    return high, b.fma(low, y, b.fma(logarithm, y, -high))


def cbrt(x: Value) -> Value:
    b, size, dtype = x.builder, abs(x), x.dtype
    # A float's bits are nearly its logarithm, so a third of them is within 4% of the root.
    dropped = dtype.bits - 32
    leading = (bits_of(size) >> dropped).to(S32).to(F32)
    offset = (BIAS[dtype] * 2 / 3 - 0.033) * 2 ** (MANTISSA[dtype] - dropped)
    root = (b.fma(leading, 1 / 3, offset).to(S32).to(bits_of(x).dtype) << dropped).view(dtype)
    for _ in range(3 if dtype is F32 else 4):
        root = b.fma(size / (root * root) - root, 1 / 3, root)
    return copysign(b.select((size > 0.0) & (size < math.inf), root, size), x)
