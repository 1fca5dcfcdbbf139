"""Has a product of narrow types take several steps of its depth at once, where an instruction can.

A *bunch* is the elements of two steps of bf16, or four of bytes, in one 32-bit lane. To all but the
multiplication it is an element of the accumulator's type. So the product becomes a shallower one,
which is scheduled and packed like any other.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

from hotplate.backends.cpu.products.orientation import FEW_ROWS, orientations
from hotplate.ir.types import BF16, F32, S8, S32, U8, DType
from hotplate.kernel.contraction import LHS, RHS, Contraction, Dimension, merged, size_of
from hotplate.targets.cpu import CpuTarget

# The operands' types and the accumulator's.
_INSTRUCTIONS = {(BF16, BF16, F32), (U8, S8, S32), (S8, U8, S32), (S8, S8, S32)}


@dataclass(frozen=True)
class Bunched(Contraction):
    """An operand of the accumulator's type is in bunches. Another is bunched as it is packed."""

    elements: tuple[DType, ...] = ()
    """For each operand, what its bunches hold."""
    partners: tuple[int, ...] = ()
    """For each operand, the bytes from one element of a bunch to the next."""


@functools.lru_cache(maxsize=256)
def bunched(problem: Contraction, target: CpuTarget) -> Contraction:
    """The problem in bunches if that is quicker, or else as it is."""
    lhs, rhs = (array.dtype for array in problem.arrays[:2])
    if (
        not target.has_dot_products
        or (lhs, rhs, problem.accumulator) not in _INSTRUCTIONS
        or min(size_of(problem.rows), size_of(problem.columns)) <= FEW_ROWS
        or problem.edges
    ):
        return problem
    size = problem.accumulator.itemsize // lhs.itemsize
    divisible = [i for i, step in enumerate(problem.depth) if step.extent % size == 0]
    for position in sorted(divisible, key=lambda i: -problem.depth[i].strides[:2].count(1)):
        result = _bunch_along(problem, position, size)
        if result and all(way.form == "outer" for way in orientations(result)):
            return result
    return problem


def _bunch_along(problem: Contraction, position: int, size: int) -> Bunched | None:
    extent, strides = problem.depth[position]
    steps = list(problem.depth)
    steps[position] = Dimension(extent // size, tuple(size * stride for stride in strides))
    groups = [problem.batch, problem.rows, problem.columns, [d for d in steps if d.extent > 1]]
    arrays = list(problem.arrays)
    for side, free in (LHS, problem.rows), (RHS, problem.columns):
        array = arrays[side]
        moves = [d.strides[side] for group in groups for d in group]
        moves += [array.offset, *(start.stride for start in array.starts)]
        if strides[side] == 1 and not any(move % size for move in moves):
            starts = tuple(start._replace(stride=start.stride // size) for start in array.starts)
            arrays[side] = array._replace(
                dtype=problem.accumulator, offset=array.offset // size, starts=starts
            )
            groups = [[_divided(d, side, size) for d in group] for group in groups]
        elif all(d.strides[side] != 1 for d in free):
            return None  # It would be packed an element at a time.
    batch, rows, columns, depth = map(merged, groups)
    rest = problem.multiplied_as, problem.accumulator, problem.precision, problem.epilogue
    elements = tuple(array.dtype for array in problem.arrays[:2])
    partners = tuple(stride * dtype.itemsize for stride, dtype in zip(strides, elements))
    return Bunched(batch, rows, columns, depth, tuple(arrays), *rest, (), elements, partners)


def _divided(dimension: Dimension, array: int, divisor: int) -> Dimension:
    strides = list(dimension.strides)
    strides[array] //= divisor
    return Dimension(dimension.extent, tuple(strides))
