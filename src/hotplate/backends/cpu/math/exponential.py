"""The exponential, and the functions that are built on it."""

from __future__ import annotations

import math

from hotplate.backends.cpu.llvm import Value
from hotplate.backends.cpu.math import coefficients
from hotplate.backends.cpu.math.floats import BIAS, MANTISSA, bits_of, copysign, polynomial, rounder
from hotplate.ir.types import F32, F64

# In two parts, of which the first can be multiplied by any exponent exactly.
LN2 = {F32: (0.693359375, -2.12194440e-4), F64: (0.6931471803691238, 1.9082149292705877e-10)}

_TANH_SATURATES = {F32: 9.1, F64: 19.1}
_ERF_SATURATES = {F32: 4.0, F64: 6.0}


def _reduce(x: Value, *, bounded: bool = False) -> tuple[Value, Value]:
    """`r` and `scale`, a power of two, such that exp(x) = scale * exp(r).

    Unless the caller has `bounded` x, the scale is zero where the result would be denormal, and
    stops at the largest there is: `r` then grows to ln 2, which makes the product overflow.
    """
    b, dtype = x.builder, x.dtype
    bias, (high, low) = BIAS[dtype], LN2[dtype]
    if not bounded:
        x = b.maximum(-bias * math.log(2), b.minimum((bias + 1.01) * math.log(2), x))
    biased = b.fma(x, 1 / math.log(2), rounder(dtype) + bias)
    if not bounded:
        biased = b.minimum(biased, rounder(dtype) + 2 * bias)
    n = biased - (rounder(dtype) + bias)
    if bounded and b.target.has_fma:
        r = b.fma(n, -math.log(2), x)  # These callers saturate as fast as the error grows.
    else:
        r = b.fma(n, -low, b.fma(n, -high, x))
    return r, (bits_of(biased) << MANTISSA[dtype]).view(dtype)


def exp(x: Value, correction: Value | None = None) -> Value:
    """exp(x + correction), where the correction is far smaller than 1."""
    r, scale = _reduce(x)
    if correction is not None:
        r += correction
    return polynomial(r, (1.0, 1.0, *coefficients.EXP[x.dtype])) * scale


def _expm1(x: Value, *, bounded: bool) -> Value:
    b = x.builder
    r, scale = _reduce(x, bounded=bounded)
    tail = coefficients.SMALL_EXPM1 if bounded else coefficients.EXPM1
    return b.fma(b.fma(polynomial(r, tail[x.dtype]), r * r, r), scale, scale - 1.0)


def expm1(x: Value) -> Value:
    return copysign(_expm1(x, bounded=False), x)


def logistic(x: Value) -> Value:
    # With a numerator, the error of the exponential cancels instead of adding to the sum's.
    small = exp(-abs(x))
    return x.builder.select(x < 0.0, small, 1.0) / (small + 1.0)


def tanh(x: Value) -> Value:
    size = x.builder.minimum(_TANH_SATURATES[x.dtype], abs(x))
    grown = _expm1(size + size, bounded=True)
    return copysign(grown / (grown + 2.0), x)


def erf(x: Value) -> Value:
    b = x.builder
    size = b.minimum(_ERF_SATURATES[x.dtype], abs(x))
    slope = polynomial(size, coefficients.ERF[x.dtype])
    exponent = b.fma(slope, size, size)
    if not b.target.has_fma:  # The product of a tiny argument was flushed.
        exponent = b.select(size < 1e-30, size * (2 / math.sqrt(math.pi)), exponent)
    return copysign(_expm1(-exponent, bounded=True), x)
