"""What fusion needs to know about single operations."""

from __future__ import annotations

import math

from hotplate.ir.graph import Computation, Op
from hotplate.kernel.costs import COSTS
from hotplate.kernel.locality import POINTWISE, VIEWS, is_view, shape_of, updated_operands

NEST_OPCODES = (POINTWISE - {"copy"}) | VIEWS | {
    "concatenate", "convolution", "cumulative", "dot", "dynamic-update-slice", "gather", "reduce",
    "reduce-window", "scatter", "select-and-scatter",
}  # fmt: skip
MOST_REPEATED_OPERATIONS = 6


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


def repeatable(computation: Computation) -> set[Op]:
    """The operations that are better computed again by each reader than stored.

    Those are views, widening conversions, and a few cheap steps from scalars, iotas and broadcasts.
    """
    found: set[Op] = set()
    steps: dict[Op, int] = {}  # for values that are made from something much smaller
    for op in computation.ops:
        opcode = op.opcode
        if is_view(op):
            found.add(op)
            if opcode in ("broadcast", "iota") or op.array.size == 1:
                steps[op] = 0
            elif opcode != "concatenate" and op.operands[0] in steps:
                steps[op] = steps[op.operands[0]]
        elif is_cheap(op):
            count = 1 + sum([steps.get(x, MOST_REPEATED_OPERATIONS) for x in op.operands])
            source = op.operands[0]
            if count <= MOST_REPEATED_OPERATIONS:
                steps[op] = count
                found.add(op)
            elif not op.shape:
                steps[op] = 0
            elif opcode == "convert" and source.dtype.bits < op.dtype.bits:
                found.add(op)
        elif getattr(op.type, "shape", None) == ():
            steps[op] = 0
    return found
