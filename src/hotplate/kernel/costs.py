"""Rough costs, in additions. They guide choices, and never decide what is correct."""

from __future__ import annotations

import math

from hotplate.ir.graph import Op
from hotplate.kernel.locality import is_view, rereading, shape_of, updated_operands

COSTS = {
    **dict.fromkeys(("divide", "rsqrt", "sqrt", "quotient", "modulo", "cumulative", "scan"), 8),
    **dict.fromkeys(("erf", "exponential", "exponential-minus-one", "logistic", "tanh"), 20),
    **dict.fromkeys(("cbrt", "cosine", "log", "log-plus-one", "remainder", "sine", "tan"), 25),
    **dict.fromkeys(("atan2", "power"), 60),
    "threefry": 80,
    "gather": 4,
    **dict.fromkeys(("argument", "axis", "constant", "parameter", "result"), 0),
    "get-tuple-element": 0,
}


def work_of(op: Op) -> int:
    """The cost of computing all of an operation's elements, with their loads and stores."""
    if updated_operands(op):
        return 4 * op.operands[1 if op.opcode == "dynamic-update-slice" else -1].array.size
    if op.opcode == "while":
        return 0
    cost = 1 if is_view(op) else COSTS.get(op.opcode, 1)
    return math.prod(shape_of(op)) * cost * (2 * rereading(op, 0) if cost else 0)
