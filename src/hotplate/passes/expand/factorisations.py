"""Cholesky and LU factorisations, and triangular solves.

A small one is unrolled into a few array operations for each row, so that it fuses into a native
loop and vectorises across a batch. A large one calls LAPACK.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hotplate.ir import configs
from hotplate.ir.builder import Builder
from hotplate.ir.graph import Op
from hotplate.ir.types import C64, C128, F32, F64, S32, ArrayType
from hotplate.passes.expand.matrices import (
    ALL,
    COLUMNS,
    ROWS,
    block,
    conjugated,
    from_column_major,
    nan_unless,
    outer,
    positions,
    to_column_major,
    transposed,
)

LARGEST_UNROLLED = 12
_LAPACK_PREFIX = {F32: "s", F64: "d", C64: "c", C128: "z"}
_REST = slice(1, None)


def _widened(b: Builder, x: Op) -> Op:
    return x if x.dtype in _LAPACK_PREFIX else b.convert(x, F32)


def _call_lapack(
    b: Builder, routine: str, matrices: Sequence[Op], *more: ArrayType, **letters: str
) -> list[Op]:
    """Calls a routine that overwrites its last matrix, and perhaps gives more results."""
    result, *others = b.emit_many(
        "custom-call",
        [to_column_major(b, x) for x in matrices],
        [matrices[-1].array, *more],
        custom_call_target=f"lapack_{_LAPACK_PREFIX[matrices[0].dtype]}{routine}_ffi",
        backend_config=configs.encode({name: np.uint8(ord(c)) for name, c in letters.items()}),
        aliases=((0, len(matrices) - 1),),
    )
    return [from_column_major(b, result), *others]


def expand_cholesky(b: Builder, op: Op) -> Op:
    """A matrix that is not positive definite gives NaN throughout."""
    (original,) = op.operands
    if not original.array.size:
        return original
    a = _widened(b, original if op.attrs["lower"] else transposed(b, original))
    if a.shape[-1] <= LARGEST_UNROLLED:
        factor, good = _unrolled_cholesky(b, a)
    else:
        factor, info = _call_lapack(b, "potrf", [a], ArrayType(S32, a.shape[:-2]), uplo="L")
        good = b.compare("EQ", info, b.full_like(info, 0))
    below = b.compare("GE", positions(b, a.shape, ROWS), positions(b, a.shape, COLUMNS))
    factor = nan_unless(b, good, b.select(below, factor, b.full_like(factor, 0)))
    return b.convert(factor if op.attrs["lower"] else transposed(b, factor), op.dtype)


def _unrolled_cholesky(b: Builder, rest: Op) -> tuple[Op, Op]:
    columns, zero, batch = [], b.constant(0, rest.dtype), rest.shape[:-2]
    for done in range(rest.shape[-1]):
        root = b.unary("sqrt", b.unary("real", block(b, rest, 0, 0)))
        pivot, below = b.convert(root, rest.dtype), block(b, rest, _REST, 0)
        below = b.divide(below, b.broadcast(pivot, below.shape))
        columns.append(b.concatenate([b.broadcast(zero, (*batch, done, 1)), pivot, below], ROWS))
        update = outer(b, below, conjugated(b, transposed(b, below)))
        rest = b.subtract(block(b, rest, _REST, _REST), update)
    # A bad pivot spoils all the later ones, so the last speaks for them.
    good = b.reshape(b.compare("GT", root, b.full_like(root, 0)), batch)
    return b.concatenate(columns, COLUMNS), good


def expand_triangular_solve(b: Builder, op: Op) -> Op:
    if not op.array.size:
        return op.operands[1]
    a, rhs = (_widened(b, x) for x in op.operands)
    left, lower, unit = (op.attrs[name] for name in ("left_side", "lower", "unit_diagonal"))
    if op.attrs["transpose_a"] == "ADJOINT":
        a = conjugated(b, a)
    flipped = op.attrs["transpose_a"] != "NO_TRANSPOSE"
    if a.shape[-1] > LARGEST_UNROLLED:
        # Read by columns, our arrays are their transposes: solve the transposed system.
        (solution,) = _call_lapack(
            b,
            "trsm",
            [transposed(b, a), transposed(b, rhs)],
            side="R" if left else "L",
            uplo="U" if lower else "L",
            trans_x="T" if flipped else "N",
            diag="U" if unit else "N",
        )
        return b.convert(transposed(b, solution), op.dtype)
    if flipped == left:
        a, lower = transposed(b, a), not lower
    solution = _substitute(b, a, rhs if left else transposed(b, rhs), lower, unit)
    return b.convert(solution if left else transposed(b, solution), op.dtype)


def _substitute(b: Builder, a: Op, rest: Op, lower: bool, unit_diagonal: bool) -> Op:
    rows, size = [], a.shape[-1]
    for i in range(size) if lower else reversed(range(size)):
        row = block(b, rest, 0 if lower else i, ALL)
        if not unit_diagonal:
            row = b.divide(row, b.broadcast(block(b, a, i, i), row.shape))
        rows.append(row)
        unsolved = slice(i + 1, None) if lower else slice(i)
        rest = block(b, rest, _REST if lower else unsolved, ALL)
        rest = b.subtract(rest, outer(b, block(b, a, unsolved, i), row))
    return b.concatenate(rows if lower else rows[::-1], ROWS)


def unrolled_lu(b: Builder, a: Op) -> list[Op]:
    """LU with partial pivoting: the packed factors, the row swaps, and their permutation."""
    *batch, height, width = a.shape
    row, column = positions(b, a.shape, ROWS), positions(b, a.shape, COLUMNS)
    permutation, pivots = block(b, row, ALL, 0), []
    for k in range(min(height, width)):
        pivots.append(_largest_row(b, block(b, a, slice(k, None), k), k))
        permutation, _ = _swap_rows(b, permutation, k, pivots[-1])
        a, pivot_row = _swap_rows(b, a, k, pivots[-1])
        pivot = block(b, pivot_row, ALL, k)
        singular = b.compare("EQ", pivot, b.full_like(pivot, 0))
        divisor = b.select(singular, b.full_like(pivot, 1), pivot)
        ratios = b.divide(block(b, a, ALL, k), b.broadcast(divisor, permutation.shape))
        here = b.full_like(row, k)
        new = b.select(b.compare("GT", column, here), b.subtract(a, outer(b, ratios, pivot_row)), a)
        new = b.select(b.compare("EQ", column, here), b.broadcast(ratios, a.shape), new)
        a = b.select(b.compare("GT", row, here), new, a)
    swaps = b.reshape(b.concatenate(pivots, ROWS), (*batch, len(pivots)))
    return [a, swaps, b.reshape(permutation, (*batch, height))]


def _reduce_rows(b: Builder, opcode: str, x: Op, init: float) -> Op:
    total = b.reduce_with(opcode, x, init, [len(x.shape) - 2])
    return b.reshape(total, (*x.shape[:-2], 1, x.shape[-1]))


def _largest_row(b: Builder, column: Op, first: int) -> Op:
    """The first row of the largest magnitude, as LAPACK measures it. Rows count from `first`."""
    size = b.unary("abs", b.unary("real", column))
    if column.dtype.kind == "complex":
        size = b.add(size, b.unary("abs", b.unary("imag", column)))
    largest = b.broadcast(_reduce_rows(b, "maximum", size, 0), size.shape)
    row, last = positions(b, size.shape, ROWS), size.shape[ROWS] - 1
    candidates = b.select(b.compare("LT", size, largest), b.full_like(row, last), row)
    found = _reduce_rows(b, "minimum", candidates, last)
    return b.add(found, b.full_like(found, first))


def _swap_rows(b: Builder, x: Op, k: int, other: Op) -> tuple[Op, Op]:
    """`x` with row `k` and a computed row exchanged, and the new row `k`."""
    row = positions(b, x.shape, ROWS)
    is_other = b.compare("EQ", row, b.broadcast(other, x.shape))
    chosen = _reduce_rows(b, "add", b.select(is_other, x, b.full_like(x, 0)), 0)
    x = b.select(is_other, b.broadcast(block(b, x, k, ALL), x.shape), x)
    is_k = b.compare("EQ", row, b.full_like(row, k))
    return b.select(is_k, b.broadcast(chosen, x.shape), x), chosen
