"""Sine, cosine, tangent and the two-argument arctangent.

The sine and cosine of one angle share all but their last few instructions.
"""

from __future__ import annotations

import math

from hotplate.backends.cpu.llvm import Value
from hotplate.backends.cpu.math import coefficients
from hotplate.backends.cpu.math.floats import (
    bits_of,
    c_library,
    copysign,
    polynomial,
    rounder,
    sign_bit,
)
from hotplate.ir.types import F32, F64

# π/2 in parts. Without FMA they have 33 bits, so that their multiples are exact.
_HALF_PI = {
    F32: (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15),
    F64: (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33),
}
_SHORT_HALF_PI = (1.5707963267341256, 6.077100506303966e-11, 2.0222662487959506e-21)
_LARGEST_REDUCED = {F32: 2.0**18, F64: 2.0**20}


def _reduce(size: Value) -> tuple[Value, Value, Value]:
    """A count of quarter turns, in its lowest bits, and the rest of the angle as a sum of two."""
    b, dtype = size.builder, size.dtype
    turns = b.fma(size, 2 / math.pi, rounder(dtype))
    n = turns - rounder(dtype)
    if b.target.has_fma:
        first, second, third = _HALF_PI[dtype]
    else:
        first, second, third = _SHORT_HALF_PI
        n, size = n.to(F64), size.to(F64)
    high = b.fma(n, -second, b.fma(n, -first, size))
    return bits_of(turns), high.to(dtype), (n * -third).to(dtype)


def _wave(size: Value, phase: int) -> Value:
    """The bits of sin(size + phase π/2)."""
    b, dtype = size.builder, size.dtype
    turns, high, low = _reduce(size)
    r = high + low
    square = r * r
    sine = b.fma(polynomial(square, coefficients.SINE[dtype]), square * r, r)
    cosine = polynomial(square, (1.0, *coefficients.COSINE[dtype]))
    odd = (turns & 1).ne(0)
    value = b.select(odd, sine, cosine) if phase else b.select(odd, cosine, sine)
    return bits_of(value) ^ (turns + phase << dtype.bits - 2) & 1 << dtype.bits - 1


def _unless_huge(name: str, x: Value, result: Value) -> Value:
    huge = abs(x) > _LARGEST_REDUCED[x.dtype]
    return c_library(name, x, where=huge, elsewhere=result.view(x.dtype))


def sin(x: Value) -> Value:
    return _unless_huge("sin", x, _wave(abs(x), 0) ^ sign_bit(x))


def cos(x: Value) -> Value:
    return _unless_huge("cos", x, _wave(abs(x), 1))


def tan(x: Value) -> Value:
    b = x.builder
    turns, r, low = _reduce(abs(x))
    square = r * r
    series = polynomial(square, coefficients.TANGENT[x.dtype])
    tangent = r + b.fma(series, square * r, b.fma(low, square, low))
    tangent = b.select((turns & 1).ne(0), -1.0 / tangent, tangent)
    return _unless_huge("tan", x, bits_of(tangent) ^ sign_bit(x))


def atan2(y: Value, x: Value) -> Value:
    b, dtype = x.builder, x.dtype
    rise, run = abs(y), abs(x)
    steep = rise > run
    q = b.select(steep, run, rise) / b.select(steep, rise, run)
    q = b.select(rise.eq(run), b.select(run.eq(0.0), run, 1.0), q)  # Two zeros, or two infinities.
    square = q * q
    angle = b.fma(polynomial(square, coefficients.ARCTANGENT[dtype]), square * q, q)
    angle = b.select(steep, math.pi / 2 - angle, angle)
    return copysign(b.select(sign_bit(x).ne(0), math.pi - angle, angle), y)
