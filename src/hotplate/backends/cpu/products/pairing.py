"""Has a product of bf16 take two steps of its depth at once, where an instruction can.

A *pair* is the two steps' elements in one 32-bit lane. To all but the multiplication it is an f32,
so the product becomes one of half the depth, which is scheduled and packed like any other.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass

from hotplate.backends.cpu.products.orientation import FEW_ROWS, orientations
from hotplate.ir.types import BF16, F32
from hotplate.kernel.contraction import LHS, RHS, Contraction, Dimension, merged, size_of
from hotplate.targets.cpu import CpuTarget


@dataclass(frozen=True)
class Paired(Contraction):
    """An operand of f32 holds pairs already. One of bf16 must be packed, which makes them."""

    partners: tuple[int, ...] = ()
    """For each operand, the stride from a pair's first element to its second."""


@functools.lru_cache(maxsize=256)
def paired(problem: Contraction, target: CpuTarget) -> Contraction:
    """The problem in pairs if that is quicker, or else as it is."""
    suits = (
        target.has_paired_products
        and problem.accumulator is F32
        and problem.arrays[LHS].dtype is problem.arrays[RHS].dtype is BF16
        and min(size_of(problem.rows), size_of(problem.columns)) > FEW_ROWS
        and not problem.edges
    )
    even = [i for i, step in enumerate(problem.depth) if suits and step.extent % 2 == 0]
    for position in sorted(even, key=lambda i: -problem.depth[i].strides[:2].count(1)):
        result = _pair_along(problem, position)
        if result and all(way.form == "outer" for way in orientations(result)):
            return result
    return problem


def _pair_along(problem: Contraction, position: int) -> Paired | None:
    extent, partners = problem.depth[position]
    depth = list(problem.depth)
    depth[position] = Dimension(extent // 2, tuple(2 * stride for stride in partners))
    groups = [problem.batch, problem.rows, problem.columns, [d for d in depth if d.extent > 1]]
    arrays = list(problem.arrays)
    for side, free in (LHS, problem.rows), (RHS, problem.columns):
        array = arrays[side]
        steps = [d.strides[side] for group in groups for d in group]
        steps += [array.offset, *(start.stride for start in array.starts)]
        if partners[side] == 1 and not any(step % 2 for step in steps):
            starts = tuple(start._replace(stride=start.stride // 2) for start in array.starts)
            arrays[side] = array._replace(dtype=F32, offset=array.offset // 2, starts=starts)
            groups = [[_halved(d, side) for d in group] for group in groups]
        elif all(d.strides[side] != 1 for d in free):
            return None  # It would be packed an element at a time.
    batch, rows, columns, halved_depth = map(merged, groups)
    rest = problem.multiplied_as, problem.accumulator, problem.precision, problem.epilogue
    return Paired(batch, rows, columns, halved_depth, tuple(arrays), *rest, partners=partners[:2])


def _halved(dimension: Dimension, array: int) -> Dimension:
    strides = list(dimension.strides)
    strides[array] //= 2
    return Dimension(dimension.extent, tuple(strides))
