"""What fusion needs to know about single operations."""

from __future__ import annotations

import math
from collections import Counter

from hotplate.ir.graph import Computation, Op
from hotplate.kernel.costs import COSTS
from hotplate.kernel.locality import POINTWISE, VIEWS, is_view, shape_of, updated_operands

NEST_OPCODES = (POINTWISE - {"copy"}) | VIEWS | {
    "concatenate", "convolution", "cumulative", "dot", "dynamic-update-slice", "gather", "reduce",
    "reduce-window", "scatter", "select-and-scatter",
}  # fmt: skip
MOST_STEPS = 6
MOST_STEPS_FROM_ARRAY = 4


def fits_in_nest(op: Op) -> bool:
    if op.opcode == "copy":
        return op.array.layout != op.operands[0].array.layout
    return op.opcode in NEST_OPCODES


def is_scalar_constant(op: Op) -> bool:
    return op.opcode == "constant" and op.array.size == 1


def ends_kernel(op: Op) -> bool:
    """Whether an operation's result is whole only when its kernel has finished."""
    return op.opcode == "select-and-scatter" or updated_operands(op) > 0


def is_cheap(op: Op) -> bool:
    return op.opcode in POINTWISE and op.opcode not in COSTS


def iteration_size(op: Op) -> int:
    """How many points the operation's own loops have."""
    if op.opcode == "reduce":
        return op.operands[0].array.size
    if updated_operands(op):
        return op.operands[-1 if op.opcode == "scatter" else 1].array.size
    return math.prod(shape_of(op))


def repeatable(computation: Computation, uses: Counter[Op]) -> set[Op]:
    """The operations that are better computed again by each reader than stored.

    Those are views, and a few cheap steps from scalars, iotas and broadcasts. One full array may
    take part, if it is no wider than the result: reading that costs what reading the result would.
    """
    found: set[Op] = set()
    steps: dict[Op, int] = {}
    source: dict[Op, Op | None] = {}  # the one full array, for each value in `steps`
    for op in computation.ops:
        if is_view(op):
            found.add(op)
            if op.opcode in ("broadcast", "iota"):
                steps[op], source[op] = 0, None
            elif op.opcode != "concatenate" and op.operands[0] in steps:
                steps[op], source[op] = steps[op.operands[0]], source[op.operands[0]]
        # A shared product is rounded once for all: one reader must not fuse it into a sum.
        elif is_cheap(op) and not (op.opcode == "multiply" and uses[op] > 1 and op.dtype.is_float):
            count = 1 + sum([steps.get(x, 0) for x in op.operands])
            arrays = {source.get(x, x) for x in op.operands if x.shape} - {None}
            array = arrays.pop() if arrays else None
            most = MOST_STEPS if array is None else MOST_STEPS_FROM_ARRAY
            if (
                not arrays
                and count <= most
                and (array is None or array.dtype.bits <= op.dtype.bits)
            ):
                found.add(op)
                steps[op], source[op] = count, array
    return found
