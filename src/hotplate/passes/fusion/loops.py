"""Makes a while loop over small arrays one kernel, so that its state stays in registers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.rewriting import Replacement, inline, remove_dead_code, rewrite_module
from hotplate.ir.types import DEVICE_MEMORY, leaves
from hotplate.kernel.costs import work_of
from hotplate.kernel.locality import UNROLLED_EXTENT, is_view, rereading, shape_of, updated_operands
from hotplate.kernel.looping import MOST_UNROLLED_IN_LOOP
from hotplate.kernel.policy import Policy, policy_for
from hotplate.passes.context import PassContext
from hotplate.passes.fusion.traits import ends_kernel, fits_in_nest, iteration_size

LARGEST_ARRAY = 1024
MOST_INSTRUCTIONS = 4000
"""Compile time follows the operations that are written out."""
FEWEST_STEPS = 8


def fuse_loops(module: Module, context: PassContext) -> Module:
    policy = policy_for(context.target)

    def rewrite(builder: Builder, op: Op) -> Replacement:
        return _as_kernel(builder, op) if _is_small(op, policy) else None

    return rewrite_module(module, {"while": rewrite})


def _is_small(loop: Op, policy: Policy) -> bool:
    condition: Computation = loop.attrs["condition"]
    body: Computation = loop.attrs["body"]
    if loop.attrs.get("trip_count", FEWEST_STEPS) < FEWEST_STEPS:
        return False
    if any(
        not x.nbytes or x.space != DEVICE_MEMORY or x.dtype.kind == "complex"
        for x in leaves(loop.type)
    ):
        return False
    users, in_place = body.users(), set()
    for parameter, result in zip(body.parameters, body.results):
        if result.opcode == "dynamic-update-slice" and updated_operands(result):
            if result.operands[0] is not parameter or users[result] or result in in_place:
                return False
            in_place.add(result)
        elif result is not parameter and result.array.size > LARGEST_ARRAY:
            return False
    work = instructions = 0
    for op in (*condition.ops, *body.ops):
        if op.opcode in ("constant", "get-tuple-element", "parameter") or is_view(op):
            continue
        if not fits_in_nest(op) or (ends_kernel(op) and op not in in_place):
            return False
        if iteration_size(op) > LARGEST_ARRAY:
            return False
        work += work_of(op) // 2
        instructions += _instructions(op)
    changes = body.results != body.parameters
    return changes and work <= policy.loop_work and instructions <= MOST_INSTRUCTIONS


def _instructions(op: Op) -> int:
    shape = op.operands[1].shape if updated_operands(op) else shape_of(op)
    copies = 1
    for size in reversed(shape):
        if size > UNROLLED_EXTENT or copies * size > MOST_UNROLLED_IN_LOOP:
            break
        copies *= size
    each = work_of(op) // (2 * math.prod(shape) * rereading(op, 0))
    return copies * each * min(rereading(op, 0), UNROLLED_EXTENT)


def _as_kernel(builder: Builder, loop: Op) -> Sequence[Op]:
    """A kernel's constants are scalars, so the arrays among the loop's become state."""
    parts = loop.attrs["condition"], loop.attrs["body"]
    tables = {
        op.attrs["value"]: op
        for part in parts
        for op in part.ops
        if op.opcode == "constant" and op.array.size > 1
    }
    operands = [*loop.operands, *(builder.insert(op.with_operands(())) for op in tables.values())]

    def with_tables(part: Computation) -> tuple[Builder, list[Op]]:
        inner = Builder()
        parameters = [inner.parameter(operand.array) for operand in operands]
        passed = dict(zip(tables, parameters[len(loop.operands) :]))
        results = inline(inner, part, parameters, lambda _, op: passed.get(op.attrs.get("value")))
        return inner, results

    inner, results = with_tables(parts[0])
    condition = inner.build(parts[0].name, results)
    inner, results = with_tables(parts[1])
    body = inner.build(parts[1].name, [*results, *inner.parameters[len(results) :]])

    inner = Builder(loop.location)
    counted = {name: value for name, value in loop.attrs.items() if name == "trip_count"}
    state = inner.while_loop(
        condition, body, [inner.parameter(x.array) for x in operands], **counted
    )
    changing = [i for i, result in enumerate(body.results) if result is not body.parameters[i]]
    aliases = tuple((n, i) for n, i in enumerate(changing) if updated_operands(body.results[i]))
    calls = remove_dead_code(inner.build("loop", [state[i] for i in changing]))
    attrs = {"aliases": aliases} if aliases else {}
    final = dict(zip(changing, builder.fusion("nest", calls, operands, rows=1, **attrs)))
    return [final.get(i, operand) for i, operand in enumerate(loop.operands)]
