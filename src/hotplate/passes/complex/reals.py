"""Real arrays with operators, and the careful arithmetic that complex functions need of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Op
from hotplate.ir.types import integer_type


class Real:
    """An operation and its builder. A Python number takes the type of the array that it meets."""

    __slots__ = ("builder", "op")

    def __init__(self, builder: Builder, op: Op) -> None:
        self.builder = builder
        self.op = op

    @property
    def limits(self) -> np.finfo[Any]:
        return np.finfo(self.op.dtype.numpy)

    def like(self, other: Real | float) -> Real:
        if isinstance(other, Real):
            return other
        return Real(self.builder, self.builder.full_like(self.op, other))

    def apply(self, opcode: str, other: Real | float | None = None) -> Real:
        if other is None:
            return Real(self.builder, self.builder.unary(opcode, self.op))
        return Real(self.builder, self.builder.binary(opcode, self.op, self.like(other).op))

    def compare(self, direction: str, other: Real | float) -> Real:
        return Real(self.builder, self.builder.compare(direction, self.op, self.like(other).op))

    def replaced(self, condition: Real, other: Real | float) -> Real:
        """`other` where `condition` holds, and this array elsewhere."""
        return Real(self.builder, self.builder.select(condition.op, self.like(other).op, self.op))

    def bits(self) -> Real:
        signed = integer_type(self.op.dtype.bits, signed=True)
        return Real(self.builder, self.builder.bitcast_convert(self.op, signed))

    def from_bits(self, bits: Real) -> Real:
        return Real(self.builder, self.builder.bitcast_convert(bits.op, self.op.dtype))

    def with_sign_of(self, other: Real) -> Real:
        return self.from_bits(abs(self).bits() | other.bits() & -1 << self.op.dtype.bits - 1)

    def is_infinite(self) -> Real:
        return abs(self).eq(math.inf)

    def eq(self, other: Real | float) -> Real:
        return self.compare("EQ", other)

    def __lt__(self, other: Real | float) -> Real:
        return self.compare("LT", other)

    def __gt__(self, other: Real | float) -> Real:
        return self.compare("GT", other)

    def __add__(self, other: Real | float) -> Real:
        return self.apply("add", other)

    def __sub__(self, other: Real | float) -> Real:
        return self.apply("subtract", other)

    def __mul__(self, other: Real | float) -> Real:
        return self.apply("multiply", other)

    def __truediv__(self, other: Real | float) -> Real:
        return self.apply("divide", other)

    def __and__(self, other: Real | int) -> Real:
        return self.apply("and", other)

    def __or__(self, other: Real) -> Real:
        return self.apply("or", other)

    def __neg__(self) -> Real:
        return self.apply("negate")

    def __invert__(self) -> Real:
        return self.apply("not")

    def __abs__(self) -> Real:
        return self.apply("abs")


def is_zero_constant(x: Op) -> bool:
    """Whether this is, for instance, the imaginary part of what was a real array."""
    while x.opcode in ("broadcast", "reshape", "slice", "transpose"):
        x = x.operands[0]
    return x.opcode == "constant" and not x.attrs["value"].array.any()


def scaled_hypot(x: Real, y: Real) -> tuple[Real, Real]:
    """`scale * sqrt(x² + y²)` and `scale`, a power of four that keeps the squares in range."""
    half = x.limits.maxexp // 2
    larger = abs(x).apply("maximum", abs(y))
    scale = x.like(1).replaced(larger > 2.0 ** (half - 1), 2.0 ** (-half - 2))
    scale = scale.replaced(larger < 2.0 ** (-half // 2), 2.0 ** (half + half // 4))
    u, v = x * scale, y * scale
    size = (u * u + v * v).apply("sqrt")
    return size.replaced(x.is_infinite() | y.is_infinite(), math.inf), scale


def square_in_parts(x: Real) -> list[Real]:
    """Three exact products that sum to x², largest first."""
    high = x.from_bits(x.bits() & -1 << (x.limits.nmant + 2) // 2)
    low = x - high
    return [high * high, (high + high) * low, low * low]


def compensated_sum(terms: Sequence[Real]) -> Real:
    """A sum as accurate as if it were taken in twice the precision (Knuth's two-sum)."""
    total, errors = terms[0], []
    for term in terms[1:]:
        before, total = total, total + term
        taken = total - before
        errors.append((before - (total - taken)) + (term - taken))
    return total + sum(errors[1:], errors[0])
