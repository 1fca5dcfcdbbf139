"""Constant folding, within a budget: large constants are data, and stay as they are."""

from __future__ import annotations

from typing import Any

import numpy as np

from hotplate.ir.evaluator import evaluate_op
from hotplate.ir.graph import Op
from hotplate.ir.opcodes import ELEMENTWISE
from hotplate.ir.rewriting import Replacement
from hotplate.ir.types import leaves
from hotplate.passes.simplify.engine import Rules, Simplifier

RULES = Rules()

MOST_ELEMENTS = 1024
"""No operand or result of a folded operation is larger."""
_MOST_GENERATED = 16
"""An iota or a broadcast takes no memory, so only a very small one is worth spelling out."""
_FOLDED = ELEMENTWISE | {
    "bitcast-convert", "concatenate", "dynamic-slice", "dynamic-update-slice", "gather", "pad",
    "reshape", "reverse", "slice", "threefry", "transpose",
}  # fmt: skip
_SOURCES = frozenset({"broadcast", "constant", "iota"})


def _value(x: Op) -> np.ndarray[Any, Any] | None:
    if x.opcode == "constant":
        return x.attrs["value"].array if x.array.size <= MOST_ELEMENTS else None
    if x.opcode not in _SOURCES or x.array.size > _MOST_GENERATED:
        return None
    operands = [_value(operand) for operand in x.operands]
    return None if any(a is None for a in operands) else np.asarray(evaluate_op(x, operands))


@RULES.on(*_FOLDED)
def fold_constants(b: Simplifier, op: Op) -> Replacement:
    for x in op.operands:
        if x.opcode not in _SOURCES or (
            x.opcode == "broadcast" and x.operands[0].opcode not in _SOURCES
        ):
            return None
    types = leaves(op.type)
    if types[0].size > MOST_ELEMENTS:
        return None
    if op.opcode in ELEMENTWISE and not any(x.opcode == "constant" for x in op.operands):
        return None  # It stays a function of iotas and scalars, which needs no memory.
    operands = [_value(x) for x in op.operands]
    if any(array is None for array in operands):
        return None
    results = evaluate_op(op, operands)
    arrays = results if isinstance(results, tuple) else (results,)
    return [b.constant(array, type_.dtype) for array, type_ in zip(arrays, types)]


@RULES.on("constant")
def splat_constant(b: Simplifier, op: Op) -> Replacement:
    """An array of one repeated value is a broadcast of a scalar."""
    array = op.attrs["value"].array
    if not array.ndim or not array.size:
        return None
    first = array.flat[:1].tobytes()
    for sample in array.flat[:64], array:
        if sample.tobytes() != first * sample.size:
            return None
    return b.full(op.shape, array.flat[0], op.dtype)
