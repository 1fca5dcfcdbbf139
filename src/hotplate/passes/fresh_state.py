"""Gives each array that is updated in place a fill of its own, or none if it is all overwritten.

Equal fills have been merged into one value by now, which every loop and scatter would have to copy.
And `scan` fills its stacked results only to replace them, one slice in each step.
"""

from __future__ import annotations

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.rewriting import Replacement, rewrite_module
from hotplate.ir.types import DEVICE_MEMORY
from hotplate.kernel.locality import updated_operands
from hotplate.passes.context import PassContext
from hotplate.passes.simplify.patterns import splat

SMALLEST = 1024


def freshen_state(module: Module, context: PassContext) -> Module:
    return rewrite_module(module, dict.fromkeys(("dynamic-update-slice", "scatter", "while"), _own))


def _own(builder: Builder, op: Op) -> Replacement:
    count = len(op.operands) if op.opcode == "while" else updated_operands(op)
    operands = list(op.operands)
    for position, fill in enumerate(operands[:count]):
        if fill.opcode != "broadcast" or fill.array.size < SMALLEST:
            continue
        if op.opcode == "while" and fill.array.space == DEVICE_MEMORY and overwrites(op, position):
            # A fusion of this kind only reserves memory. Its body is for the evaluator.
            inner = Builder()
            calls = inner.build("allocate", [inner.full_like(fill, 0)])
            (operands[position],) = builder.fusion("allocate", calls, [])
        else:
            operands[position] = builder.insert(fill.with_operands(fill.operands))
    return builder.insert(op.with_operands(operands))


def overwrites(loop: Op, position: int) -> bool:
    """Whether a loop writes every slice of some state, and never reads it."""
    condition: Computation = loop.attrs["condition"]
    body: Computation = loop.attrs["body"]
    state, update = body.parameters[position], body.results[position]
    trips = loop.attrs.get("trip_count")
    if update.opcode != "dynamic-update-slice" or update.operands[0] is not state:
        return False
    readers = [x for op in (*body.ops, *condition.ops) for x in op.operands] + body.results
    reads = [readers.count(x) for x in (state, update, condition.parameters[position])]
    if reads != [1, 1, 0] or (trips, *update.operands[1].shape[1:]) != state.shape:
        return False
    index, sign, offset = update.operands[2], 1, 0
    while index.opcode in ("add", "subtract"):
        x, y = index.operands
        flip = -1 if index.opcode == "subtract" else 1
        if (amount := splat(y)) is not None:
            index, offset = x, offset + sign * flip * int(amount)
        elif (amount := splat(x)) is not None:
            index, offset, sign = y, offset + sign * int(amount), sign * flip
        else:
            return False
    if index.opcode != "parameter" or index.dtype.bits < 32:
        return False
    start, step = splat(loop.operands[index.attrs["number"]]), body.results[index.attrs["number"]]
    if start is None or step.opcode != "add" or step.operands[0] is not index:
        return False
    visited = {offset + sign * int(start), offset + sign * (int(start) + state.shape[0] - 1)}
    return splat(step.operands[1]) == 1 and visited == {0, state.shape[0] - 1}
