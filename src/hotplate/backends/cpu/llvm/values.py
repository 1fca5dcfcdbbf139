"""Typed values, and the operators on them.

A value is a scalar (one lane) or a vector of any length. `PRED` is `i1` in registers and a byte in
memory. Narrow floats and sub-byte integers are carried as their bits: only `elementwise.convert`
understands them. Python numbers become constants and scalars are splatted, wherever needed.
"""

from __future__ import annotations

import functools
import struct
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from hotplate.ir.types import F32, F64, PRED, DType

if TYPE_CHECKING:
    from hotplate.backends.cpu.llvm.builder import Builder

Operand: TypeAlias = "Value | int | float"

_SCALAR_TYPES = {PRED: "i1", F32: "float", F64: "double"}


@functools.cache
def type_text(dtype: DType, lanes: int = 1) -> str:
    scalar = _SCALAR_TYPES.get(dtype) or f"i{8 * dtype.itemsize}"
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def wrapped(number: int, dtype: DType) -> int:
    """An integer, brought into a type's range as overflow would."""
    bits = 1 if dtype is PRED else 8 * dtype.itemsize
    number &= (1 << bits) - 1
    return number - (1 << bits) if dtype.kind == "signed" and number >> bits - 1 else number


def literal_text(number: float, dtype: DType) -> str:
    if dtype is F32:
        with np.errstate(over="ignore"):
            number = float(np.float32(number))
    if dtype is F32 or dtype is F64:
        return f"0x{struct.pack('>d', number).hex()}"
    if dtype.is_float:
        return str(np.array(number).astype(dtype.numpy).view(f"u{dtype.itemsize}"))
    return str(wrapped(int(number), dtype))


class Value:
    """An SSA value. `//` and `%` round towards zero, and `>>` and `<` follow the type's sign."""

    __slots__ = ("builder", "depth", "dtype", "known", "lanes", "name", "type")

    def __init__(
        self,
        builder: Builder,
        name: str,
        dtype: DType,
        lanes: int,
        depth: int,
        known: float | None = None,
    ) -> None:
        self.builder = builder
        self.name = name
        self.dtype = dtype
        self.lanes = lanes
        self.type = type_text(dtype, lanes)
        self.depth = depth
        """How many loops and branches enclose the definition."""
        self.known = known
        """The number in every lane, if this is a constant."""

    def renamed(self, name: str, depth: int) -> Value:
        """Another value of the same type."""
        return Value(self.builder, name, self.dtype, self.lanes, depth)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a generated value has no truth until it runs")

    def __add__(self, other: Operand) -> Value:
        return self.builder.binary("+", self, other)

    def __radd__(self, other: float) -> Value:
        return self.builder.binary("+", self, other)

    def __sub__(self, other: Operand) -> Value:
        return self.builder.binary("-", self, other)

    def __rsub__(self, other: float) -> Value:
        return self.builder.binary("-", other, self)

    def __mul__(self, other: Operand) -> Value:
        return self.builder.binary("*", self, other)

    def __rmul__(self, other: float) -> Value:
        return self.builder.binary("*", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return self.builder.binary("/", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return self.builder.binary("/", other, self)

    __floordiv__ = __truediv__
    __rfloordiv__ = __rtruediv__

    def __mod__(self, other: Operand) -> Value:
        return self.builder.binary("%", self, other)

    def __and__(self, other: Operand) -> Value:
        return self.builder.binary("&", self, other)

    def __or__(self, other: Operand) -> Value:
        return self.builder.binary("|", self, other)

    def __xor__(self, other: Operand) -> Value:
        return self.builder.binary("^", self, other)

    def __lshift__(self, other: Operand) -> Value:
        return self.builder.binary("<<", self, other)

    def __rlshift__(self, other: int) -> Value:
        return self.builder.binary("<<", other, self)

    def __rshift__(self, other: Operand) -> Value:
        return self.builder.binary(">>", self, other)

    def __invert__(self) -> Value:
        return self.builder.binary("^", self, -1)

    def __neg__(self) -> Value:
        if self.dtype.is_float:
            return self.builder.pure(f"fneg {self}", self.dtype, self.lanes, self.depth)
        return self.builder.binary("-", 0, self)

    def __abs__(self) -> Value:
        if self.dtype.is_float:
            return self.builder.intrinsic("fabs", self)
        return self.builder.intrinsic("abs", self, self.builder.const(0, PRED))

    def __lt__(self, other: Operand) -> Value:
        return self.builder.compare("lt", self, other)

    def __le__(self, other: Operand) -> Value:
        return self.builder.compare("le", self, other)

    def __gt__(self, other: Operand) -> Value:
        return self.builder.compare("gt", self, other)

    def __ge__(self, other: Operand) -> Value:
        return self.builder.compare("ge", self, other)

    # `==` stays identity, so that values can be keys.
    def eq(self, other: Operand) -> Value:
        return self.builder.compare("eq", self, other)

    def ne(self, other: Operand) -> Value:
        return self.builder.compare("ne", self, other)

    def to(self, dtype: DType) -> Value:
        """The same number in another type, as C would convert it."""
        return self.builder.cast(self, dtype)

    def view(self, dtype: DType) -> Value:
        """The same bits as another type. The lanes follow from the widths."""
        return self.builder.bitcast(self, dtype)


class Pointer(Value):
    """An address of elements of `dtype`. Adding an integer moves it by that many elements."""

    __slots__ = ()

    def __init__(self, builder: Builder, name: str, dtype: DType, depth: int) -> None:
        super().__init__(builder, name, dtype, 1, depth)
        self.type = "ptr"

    def renamed(self, name: str, depth: int) -> Pointer:
        return Pointer(self.builder, name, self.dtype, depth)

    def __add__(self, other: Operand) -> Pointer:
        return self.builder.offset(self, other)

    def __sub__(self, other: Operand) -> Pointer:
        return self.builder.offset(self, -other)

    def view(self, dtype: DType) -> Pointer:
        """The same address, holding another type."""
        return Pointer(self.builder, self.name, dtype, self.depth)
