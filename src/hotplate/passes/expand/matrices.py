"""Builds operations on stacks of matrices, which lie in the last two dimensions."""

from __future__ import annotations

import math

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Op
from hotplate.ir.types import Shape

ROWS, COLUMNS = -2, -1
ALL = slice(None)


def block(b: Builder, x: Op, rows: slice | int, columns: slice | int) -> Op:
    """`x[..., rows, columns]`, except that an index keeps its dimension."""
    bounds = [(0, size, 1) for size in x.shape]
    for dimension, part in (ROWS, rows), (COLUMNS, columns):
        span = part if isinstance(part, slice) else slice(part, part + 1)
        bounds[dimension] = span.indices(x.shape[dimension])
    return b.slice(x, bounds)


def transposed(b: Builder, x: Op) -> Op:
    rank = len(x.shape)
    return b.transpose(x, [*range(rank - 2), rank - 1, rank - 2])


def conjugated(b: Builder, x: Op) -> Op:
    if x.dtype.kind != "complex":
        return x
    return b.binary("complex", b.unary("real", x), b.unary("negate", b.unary("imag", x)))


def outer(b: Builder, column: Op, row: Op) -> Op:
    shape = (*column.shape[:-1], row.shape[-1])
    return b.multiply(b.broadcast(column, shape), b.broadcast(row, shape))


def positions(b: Builder, shape: Shape, dimension: int) -> Op:
    """The number of each element's row, or of its column."""
    return b.iota(shape, dimension % len(shape))


def to_column_major(b: Builder, x: Op) -> Op:
    """An array of the same shape whose memory holds each matrix column by column."""
    return b.reshape(transposed(b, x), x.shape)


def from_column_major(b: Builder, x: Op) -> Op:
    return transposed(b, b.reshape(x, (*x.shape[:-2], x.shape[-1], x.shape[-2])))


def nan_unless(b: Builder, good: Op, x: Op) -> Op:
    """`good` has one flag for each matrix."""
    nan = complex(math.nan, math.nan) if x.dtype.kind == "complex" else math.nan
    flags = b.broadcast(good, x.shape, range(len(good.shape)))
    return b.select(flags, x, b.full_like(x, nan))
