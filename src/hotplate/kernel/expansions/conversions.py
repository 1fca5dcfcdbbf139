"""Conversions from and to narrow floats and sub-byte integers, in integer arithmetic.

Rounding is to nearest, with ties to even. Too large a number becomes infinity, or NaN in a format
that has no infinity, or the largest number in a format that has neither.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import ml_dtypes
import numpy as np

from hotplate.ir.types import BF16, F8E8M0FNU, F32, F64, S8, S32, U8, U32, DType, integer_type
from hotplate.kernel.expansions.terms import Term


class Format(NamedTuple):
    """A float type's fields, and the bits of its special magnitudes."""

    mantissa: int
    bias: int
    sign: int
    largest: int
    infinity: int | None
    nan: int | None


@functools.cache
def format_of(dtype: DType) -> Format:
    info = ml_dtypes.finfo(dtype.numpy)
    with np.errstate(all="ignore"):
        numbers = np.array([float(info.max), np.inf, np.nan]).astype(dtype.numpy)
    largest, infinity, nan = numbers.view(f"u{dtype.itemsize}").tolist()
    _, has_infinity, has_nan = ~np.isfinite(numbers.astype(np.float64))
    return Format(
        info.nmant,
        1 - info.minexp,
        1 << dtype.bits - 1,
        largest,
        infinity if has_infinity and infinity != nan else None,
        nan if has_nan else None,
    )


def convert(x: Term, dtype: DType) -> Term:
    if x.dtype is dtype:
        return x
    if x.dtype.is_float and x.dtype.bits < 32:
        x = _decode(x)
    elif x.dtype.is_integer and x.dtype.bits < 8:
        unused = 8 - x.dtype.bits
        x = x.view(S8 if x.dtype.kind == "signed" else U8) << unused >> unused

    if dtype.is_float and dtype.bits < 32:
        # As in XLA and ml_dtypes, bf16 is rounded from f32 even where that rounds twice.
        return _encode(x if x.dtype is F64 and dtype is not BF16 else x.to(F32), dtype)
    if dtype.is_integer and dtype.bits < 8:
        if x.dtype.is_float:
            limits = ml_dtypes.iinfo(dtype.numpy)
            x = x.to(S32).apply("maximum", int(limits.min)).apply("minimum", int(limits.max))
        return (x.to(U8) & (1 << dtype.bits) - 1).view(dtype)
    return x.to(dtype)


def reduce_precision(x: Term, exponent_bits: int, mantissa_bits: int) -> Term:
    """Round as a smaller format would, flushing its denormals, but keep the type."""
    wide = format_of(x.dtype)
    assert wide.infinity is not None
    original = bits = x.view(integer_type(x.dtype.bits, signed=False))
    if (dropped := wide.mantissa - mantissa_bits) > 0:
        bits = _round(bits, dropped) & 2 * wide.sign - (1 << dropped)
    if exponent_bits < x.dtype.bits - 1 - wide.mantissa:
        bias = (1 << exponent_bits - 1) - 1
        sign, exponent = bits & wide.sign, bits & wide.infinity
        bits = bits.replaced(exponent > wide.bias + bias << wide.mantissa, sign | wide.infinity)
        bits = bits.replaced(exponent.compare("LE", wide.bias - bias << wide.mantissa), sign)
    return bits.replaced(x.compare("NE", x), original).view(x.dtype)


def _round(bits: Term, dropped: int) -> Term:
    """Bits that are rounded to even once their lowest `dropped` are discarded."""
    return bits + (bits >> dropped & 1) + ((1 << dropped - 1) - 1)


def _decode(x: Term) -> Term:
    """A narrow float as an f32, which holds every one exactly."""
    narrow, wide = format_of(x.dtype), format_of(F32)
    assert wide.infinity is not None and wide.nan is not None
    code = x.view(integer_type(8 * x.dtype.itemsize, signed=False)).to(U32)
    if x.dtype is BF16:
        return (code << 16).view(F32)
    if x.dtype is F8E8M0FNU:
        bits = (code << wide.mantissa).replaced(code.eq(0), 1 << wide.mantissa - 1)
        return bits.replaced(code.eq(0xFF), wide.nan).view(F32)

    magnitude = (code & narrow.sign - 1).view(S32)
    bits = (magnitude << wide.mantissa - narrow.mantissa) + (wide.bias - narrow.bias << 23)
    denormal = magnitude.to(F32) * 2.0 ** (1 - narrow.bias - narrow.mantissa)
    bits = bits.replaced(magnitude < 1 << narrow.mantissa, denormal.view(S32))
    if narrow.nan is not None:
        is_nan = code.eq(narrow.nan) if narrow.nan == narrow.sign else magnitude > narrow.largest
        bits = bits.replaced(is_nan, wide.nan)
    if narrow.infinity is not None:
        bits = bits.replaced(magnitude.eq(narrow.infinity), wide.infinity)
    return (bits.view(U32) | code >> x.dtype.bits - 1 << 31).view(F32)


def _encode(x: Term, dtype: DType) -> Term:
    narrow, wide = format_of(dtype), format_of(x.dtype)
    storage = integer_type(8 * dtype.itemsize, signed=False)
    bits, is_nan = x.view(integer_type(x.dtype.bits, signed=False)), x.compare("NE", x)
    if dtype is BF16:
        code = _round(bits, 16).replaced(is_nan, bits | 1 << wide.mantissa - 1) >> 16
        return code.to(storage).view(dtype)
    if dtype is F8E8M0FNU:
        return _power_of_two(x, bits).to(storage).view(dtype)

    dropped = wide.mantissa - narrow.mantissa
    magnitude = bits & wide.sign - 1
    code = (_round(magnitude, dropped) >> dropped) - (wide.bias - narrow.bias << narrow.mantissa)
    # Added to this, a tiny number is rounded to a whole count of the smallest denormal.
    anchor = x.like(2.0 ** (1 - narrow.bias + dropped))
    size = magnitude.view(x.dtype)
    denormal = (size + anchor).view(bits.dtype) - anchor.view(bits.dtype)
    code = code.replaced(size < 2.0 ** (1 - narrow.bias), denormal)
    code = code.apply("minimum", narrow.infinity or narrow.nan or narrow.largest)
    sign = bits >> x.dtype.bits - dtype.bits & narrow.sign
    if narrow.nan is None:
        return (code | sign).replaced(is_nan, sign ^ narrow.sign).to(storage).view(dtype)
    code = code.replaced(is_nan, narrow.nan)
    if narrow.nan == narrow.sign:
        sign = sign.replaced(code.eq(0), 0)  # Negative zero's code is taken.
    return (code | sign).to(storage).view(dtype)


def _power_of_two(x: Term, bits: Term) -> Term:
    """The e8m0 code. Ties round up, and what is not positive is NaN."""
    wide = format_of(x.dtype)
    exponent = bits + (1 << wide.mantissa - 1) >> wide.mantissa
    if x.dtype is F32:
        exponent = exponent.replaced(bits.eq(1 << wide.mantissa - 1), 0)  # 2^-127 is a denormal.
    else:
        exponent = exponent.apply("maximum", wide.bias - 127) - (wide.bias - 127)
    return exponent.apply("minimum", 0xFF).replaced(bits.eq(0) | (bits > wide.sign - 1), 0xFF)
