"""What the math functions are made of: bit fields, polynomials, rounding and rare paths."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from hotplate.backends.cpu.llvm import Operand, Value
from hotplate.ir.types import F32, F64, S64, U32, U64, DType

MANTISSA = {F32: 23, F64: 52}
BIAS = {F32: 127, F64: 1023}
BITS = {F32: U32, F64: U64}


def bits_of(x: Value) -> Value:
    return x.view(BITS[x.dtype])


def pattern(number: float, dtype: DType) -> int:
    """A number's bits."""
    return int(np.array(number, dtype.numpy).view(BITS[dtype].numpy))


def rounder(dtype: DType) -> float:
    """Adding this rounds to an integer, and leaves that in the sum's lowest bits."""
    return 1.5 * 2.0 ** MANTISSA[dtype]


def copysign(magnitude: Operand, sign: Value) -> Value:
    return sign.builder.intrinsic("copysign", *sign.builder.align(magnitude, sign))


def sign_bit(x: Value) -> Value:
    return bits_of(x) & 1 << x.dtype.bits - 1


def sqrt(x: Value) -> Value:
    return x.builder.intrinsic("sqrt", x)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest power first. A long one runs as two chains, to halve its latency."""
    b = x.builder
    if len(coefficients) > 8:
        square, rest = x * x, coefficients[2:]
        total = b.fma(_horner(square, rest[1::2]), x, _horner(square, rest[::2]))
        return b.fma(b.fma(total, x, coefficients[1]), x, coefficients[0])
    return _horner(x, coefficients)


def _horner(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.builder.const(coefficients[-1], x.dtype, x.lanes)
    for coefficient in reversed(coefficients[:-1]):
        total = x.builder.fma(total, x, coefficient)
    return total


def to_integer(x: Value, mode: str) -> Value:
    """Round by `floor`, `ceil`, `trunc` or `roundeven`."""
    b = x.builder
    if b.target.has_rounding:
        return b.intrinsic(mode, x)
    size, limit = abs(x), 2.0 ** MANTISSA[x.dtype]
    nearest = b.select(size < limit, size + limit - limit, size)
    if mode == "trunc":
        nearest = b.select(nearest > size, nearest - 1.0, nearest)
    elif mode != "roundeven":
        nearest = copysign(nearest, x)
        if mode == "floor":
            nearest = b.select(nearest > x, nearest - 1.0, nearest)
        else:
            nearest = b.select(nearest < x, nearest + 1.0, nearest)
    return copysign(nearest, x)


def round_half_away(x: Value) -> Value:
    just_under_half = 0.5 - 2.0 ** (-2 - MANTISSA[x.dtype])
    return to_integer(x + copysign(just_under_half, x), "trunc")


def c_library(name: str, *arguments: Value, where: Value, elsewhere: Value) -> Value:
    """The C library's function in the lanes that `where` marks, which should be rare."""
    b, dtype, lanes = where.builder, elsewhere.dtype, elsewhere.lanes
    symbol = name + "f" * (dtype is F32)
    result = b.variable(elsewhere)
    with b.if_(b.any(where), unlikely=True):
        if lanes == 1:
            result.value = b.call_for(dtype, 1, symbol, *arguments)
        else:
            memory = b.alloca(dtype, lanes * (len(arguments) + 2))
            for row, value in enumerate((elsewhere, *arguments), 1):
                b.store(memory + row * lanes, value)
            b.store(memory, where.to(BITS[dtype]))
            b.call(_lane_loop(where, symbol, dtype, len(arguments)), memory, lanes)
            result.value = b.load(memory + lanes, lanes)
    return result.value


def _lane_loop(owner: Value, symbol: str, dtype: DType, arity: int) -> str:
    """A function of rows of flags, results and arguments, which all uses in a module share."""
    module, name = owner.builder.module, f"each.{symbol}"
    if name not in module.functions:
        b = module.function(name, [[dtype], S64])
        memory, lanes = b.parameters
        with b.loop(0, lanes, nonempty=True) as lane:
            flag = memory + lane
            with b.if_(b.load(flag.view(BITS[dtype])).ne(0)):
                arguments = [b.load(flag + lanes * (2 + row)) for row in range(arity)]
                b.store(flag + lanes, b.call_for(dtype, 1, symbol, *arguments))
    return name


def remainder(x: Value, y: Value) -> Value:
    """C's `fmod`."""
    b = x.builder
    if x.dtype is F32 and not b.target.has_fma:
        return remainder(x.to(F64), y.to(F64)).to(F32)
    dividend, divisor = abs(x), abs(y)
    ratio = dividend / divisor
    quotient = to_integer(ratio, "trunc")
    # Without FMA, the product is exact only if the quotient is 0, 1 or 2.
    limit = 2.0 ** MANTISSA[x.dtype] if b.target.has_fma else 2.0
    rest = b.fma(-quotient, divisor, dividend)
    rest = b.select(rest < 0.0, rest + divisor, rest)  # The ratio was rounded up to an integer.
    tiny = 2.0 ** (2 + MANTISSA[x.dtype] - BIAS[x.dtype])
    usual = (ratio < limit) & ((divisor > tiny) & (divisor < math.inf))
    return c_library("fmod", x, y, where=~usual, elsewhere=copysign(rest, x))
