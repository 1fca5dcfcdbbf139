"""The types of values: element types, arrays, tuples and tokens."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np

Kind: TypeAlias = Literal["pred", "signed", "unsigned", "float", "complex", "token"]
Shape: TypeAlias = tuple[int, ...]

DEVICE_MEMORY = 0
PINNED_HOST_MEMORY = 5
MEMORY_KINDS = {DEVICE_MEMORY: "device", PINNED_HOST_MEMORY: "pinned_host"}
"""What JAX calls each space."""

DTYPES: dict[str, DType] = {}


class DType:
    """An element type, under its HLO name. There is one instance of each, so compare with `is`.

    A type narrower than a byte takes a whole byte in memory, in its low bits, as in NumPy.
    """

    __slots__ = ("bits", "is_float", "is_integer", "itemsize", "kind", "name", "numpy")

    def __init__(self, name: str, kind: Kind, bits: int, numpy: Any) -> None:
        self.name = name
        self.kind = kind
        self.bits = bits
        self.numpy: np.dtype[Any] = np.dtype(numpy)
        self.itemsize = (bits + 7) // 8
        self.is_float = kind == "float"
        self.is_integer = kind in ("signed", "unsigned")
        DTYPES[name] = self

    def __repr__(self) -> str:
        return self.name


PRED = DType("pred", "pred", 1, np.bool_)
S2, S4 = (DType(f"s{n}", "signed", n, getattr(ml_dtypes, f"int{n}")) for n in (2, 4))
U2, U4 = (DType(f"u{n}", "unsigned", n, getattr(ml_dtypes, f"uint{n}")) for n in (2, 4))
S8, S16, S32, S64 = (DType(f"s{n}", "signed", n, f"int{n}") for n in (8, 16, 32, 64))
U8, U16, U32, U64 = (DType(f"u{n}", "unsigned", n, f"uint{n}") for n in (8, 16, 32, 64))
F16, F32, F64 = (DType(f"f{n}", "float", n, f"float{n}") for n in (16, 32, 64))
BF16 = DType("bf16", "float", 16, ml_dtypes.bfloat16)
F4E2M1FN = DType("f4e2m1fn", "float", 4, ml_dtypes.float4_e2m1fn)
F8E3M4, F8E4M3, F8E4M3FN, F8E4M3FNUZ, F8E4M3B11FNUZ, F8E5M2, F8E5M2FNUZ, F8E8M0FNU = (
    DType(f"f8{name}", "float", 8, getattr(ml_dtypes, f"float8_{name}"))
    for name in ("e3m4", "e4m3", "e4m3fn", "e4m3fnuz", "e4m3b11fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
)
C64, C128 = (DType(f"c{n}", "complex", n, f"complex{n}") for n in (64, 128))
TOKEN = DType("token", "token", 0, np.bool_)

_BY_NUMPY = {dtype.numpy: dtype for dtype in DTYPES.values() if dtype is not TOKEN}


def from_numpy(dtype: Any) -> DType:
    """The element type that a NumPy type stands for."""
    return _BY_NUMPY[np.dtype(dtype)]


def integer_type(bits: int, *, signed: bool) -> DType:
    """The integer type of a width."""
    return DTYPES[f"{'s' if signed else 'u'}{bits}"]


class ArrayType(NamedTuple):
    """An array, or a token (a scalar of `TOKEN`, which takes no memory).

    `layout` lists the dimensions from minor to major. Row-major is always written as None.
    """

    dtype: DType
    shape: Shape
    layout: Shape | None = None
    space: int = DEVICE_MEMORY

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def major_to_minor(self) -> Shape:
        """The dimensions in the order in which memory nests them, outermost first."""
        return self.layout[::-1] if self.layout else tuple(range(len(self.shape)))

    @property
    def strides(self) -> Shape:
        """The step of each dimension, in elements."""
        strides, step = [0] * len(self.shape), 1
        for dimension in self.layout or range(len(self.shape) - 1, -1, -1):
            strides[dimension] = step
            step *= self.shape[dimension]
        return tuple(strides)

    def with_layout(self, layout: Sequence[int]) -> ArrayType:
        """The same array with its dimensions stored in another order, minor first."""
        row_major = tuple(layout) == tuple(range(len(layout) - 1, -1, -1))
        return self._replace(layout=None if row_major else tuple(layout))

    def __repr__(self) -> str:
        text = f"{self.dtype.name}[{','.join(map(str, self.shape))}]"
        if self.layout is None and self.space == DEVICE_MEMORY:
            return text
        order = ",".join(map(str, self.layout or range(self.rank - 1, -1, -1)))
        return f"{text}{{{order}{f':S({self.space})' if self.space else ''}}}"


class TupleType(NamedTuple):
    """The several results of one operation. Tuples never nest."""

    elements: tuple[ArrayType, ...]

    def __repr__(self) -> str:
        return f"({', '.join(map(repr, self.elements))})"


Type: TypeAlias = ArrayType | TupleType

TOKEN_TYPE = ArrayType(TOKEN, ())


def leaves(type_: Type) -> tuple[ArrayType, ...]:
    """The arrays in a type."""
    return type_.elements if isinstance(type_, TupleType) else (type_,)
