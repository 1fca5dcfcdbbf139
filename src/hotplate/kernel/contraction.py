"""The form of a contraction: any matrix product or convolution, and what is done to its result.

    for each point of the batch, row and column dimensions:
        product = the sum, over the depth dimensions, of lhs * rhs
        outputs = epilogue(product, inputs)

Every array's element is at its offset plus, for each dimension, the index times a stride. So
transposes, slices and broadcasts cost nothing, and a convolution is a product whose left operand
has overlapping rows: the output's positions are rows, and the window's are depth.

A contraction holds its extents, as it names a whole problem. A back end derives from it the code
that it needs, which usually does not.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from hotplate.ir.types import DType
from hotplate.kernel.expressions import Expr

LHS, RHS = 0, 1
MOST_ARRAYS = 32


class Dimension(NamedTuple):
    """A loop. It has a stride, which may be negative, for each array and then for each edge."""

    extent: int
    strides: tuple[int, ...]


class Start(NamedTuple):
    """An offset found at run time: a scalar argument, clamped to [0, limit], times a stride."""

    argument: int
    dtype: DType
    limit: int
    stride: int


class Array(NamedTuple):
    """One of the kernel's arguments, as it lies in memory. Only CPUs are given `starts`."""

    argument: int
    dtype: DType
    offset: int = 0
    starts: tuple[Start, ...] = ()


class Edge(NamedTuple):
    """Padding: the left operand is zero unless a coordinate, from `offset`, is in [0, size).

    Only a depthwise convolution on a CPU has edges. Any other's input is padded beforehand.
    """

    offset: int
    size: int


@dataclass(frozen=True)
class Epilogue:
    """Pointwise work on the product. `text` is canonical.

    `product` and `inputs` are `argument` expressions, of the accumulator's type and of each input
    array's. An output whose number is in `maxima` is one f32 for the whole kernel: the largest
    magnitude of its expression, or NaN if there is one.
    """

    text: str
    product: Expr = field(compare=False, repr=False)
    inputs: tuple[Expr, ...] = field(compare=False, repr=False)
    outputs: tuple[Expr, ...] = field(compare=False, repr=False)
    maxima: tuple[int, ...] = ()


@dataclass(frozen=True)
class Contraction:
    """Each group of dimensions is listed major first, holds no extent of 1, and may be empty.

    The right operand's stride is zero along rows, and the left's along columns.
    """

    batch: tuple[Dimension, ...]
    rows: tuple[Dimension, ...]
    columns: tuple[Dimension, ...]
    depth: tuple[Dimension, ...]
    arrays: tuple[Array, ...]
    """The two operands, the epilogue's inputs, and its outputs."""
    multiplied_as: tuple[DType, DType]
    """The operands' types in the program. Those in memory convert to them exactly."""
    accumulator: DType
    """f32, f64, s32 or s64."""
    precision: object
    """The operation's attribute of that name, or None."""
    epilogue: Epilogue
    edges: tuple[Edge, ...] = ()

    @property
    def first_output(self) -> int:
        """Its position in `arrays`."""
        return 2 + len(self.epilogue.inputs)

    @property
    def multiply_adds(self) -> int:
        return size_of((*self.batch, *self.rows, *self.columns, *self.depth))


def size_of(dimensions: Iterable[Dimension]) -> int:
    """How many points some dimensions have."""
    return math.prod([dimension.extent for dimension in dimensions])


def merged(dimensions: Iterable[Dimension]) -> tuple[Dimension, ...]:
    """The same points in the same order, with neighbours joined wherever all strides allow."""
    kept: list[Dimension] = []
    for inner in dimensions:
        if kept and kept[-1].strides == tuple([s * inner.extent for s in inner.strides]):
            kept[-1] = Dimension(kept[-1].extent * inner.extent, inner.strides)
        else:
            kept.append(inner)
    return tuple(kept)


def trailing_run(dimensions: tuple[Dimension, ...]) -> tuple[Dimension, ...]:
    """The last few dimensions, as many as are one to every array of the epilogue."""
    start = len(dimensions) - 1
    while start > 0:
        outer, inner = dimensions[start - 1 : start + 1]
        if outer.strides[2:] != tuple([s * inner.extent for s in inner.strides[2:]]):
            break
        start -= 1
    return dimensions[start:]
