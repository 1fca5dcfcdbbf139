"""Makes a while loop over small arrays one kernel, so that its state stays in registers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.rewriting import (
    CONTROL,
    Replacement,
    inline,
    map_called,
    rebuild,
    remove_dead_code,
)
from hotplate.ir.types import DEVICE_MEMORY, TupleType, leaves
from hotplate.kernel.costs import work_of
from hotplate.kernel.locality import UNROLLED_EXTENT, is_view, rereading, shape_of, updated_operands
from hotplate.kernel.looping import MOST_UNROLLED_IN_LOOP, fits_in_variables
from hotplate.kernel.policy import Policy, policy_for
from hotplate.passes.context import PassContext
from hotplate.passes.fusion.traits import ends_kernel, fits_in_nest, iteration_size

LARGEST_ARRAY = 1024
MOST_INSTRUCTIONS = 4000
"""Compile time follows the operations that are written out."""
FEWEST_STEPS = 8


def fuse_loops(module: Module, context: PassContext) -> Module:
    policy = policy_for(context.target)

    @functools.cache
    def fuse_in(computation: Computation) -> Computation:
        """From the outside in, since a small loop takes in those inside it."""
        has_control = any(op.opcode in CONTROL for op in computation.ops)
        return rebuild(computation, rewrite) if has_control else computation

    def rewrite(builder: Builder, op: Op) -> Replacement:
        if op.opcode == "while" and _is_small(op, policy):
            return _as_kernel(builder, op)
        return builder.insert(map_called(op, fuse_in)) if op.opcode in CONTROL else None

    return replace(module, entry=fuse_in(module.entry))


def _is_small(loop: Op, policy: Policy) -> bool:
    body: Computation = loop.attrs["body"]
    if loop.attrs.get("trip_count", FEWEST_STEPS) < FEWEST_STEPS:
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
    pending = [loop]
    while pending:
        op = pending.pop()
        if op.opcode == "while":
            if not _suits_kernel(op, policy, is_inner=op is not loop):
                return False
            pending += [each for part in op.called() for each in part.ops]
        elif op.opcode not in ("constant", "get-tuple-element", "parameter") and not is_view(op):
            if not fits_in_nest(op) or (ends_kernel(op) and op not in in_place):
                return False
            work += work_of(op) // 2
            instructions += _instructions(op)
            if iteration_size(op) > LARGEST_ARRAY or instructions > MOST_INSTRUCTIONS:
                return False
    return work <= policy.loop_work


def _suits_kernel(loop: Op, policy: Policy, *, is_inner: bool) -> bool:
    body: Computation = loop.attrs["body"]
    changing = [x for x, following in zip(body.parameters, body.results) if following is not x]
    if not changing or any(
        not x.nbytes or x.space != DEVICE_MEMORY or x.dtype.kind == "complex"
        for x in leaves(loop.type)
    ):
        return False
    return not is_inner or (
        policy.nested_loops and all(fits_in_variables(x.shape) for x in changing)
    )


def _instructions(op: Op) -> int:
    shape = op.operands[1].shape if updated_operands(op) else shape_of(op)
    copies = 1
    for size in reversed(shape):
        if size > UNROLLED_EXTENT or copies * size > MOST_UNROLLED_IN_LOOP:
            break
        copies *= size
    each = work_of(op) // (2 * math.prod(shape) * rereading(op, 0))
    return copies * each * min(rereading(op, 0), UNROLLED_EXTENT)


def _passing_tables(builder: Builder, loop: Op) -> Op:
    """A kernel's constants are scalars, so the arrays among the loop's become state."""

    def pass_on(builder: Builder, op: Op) -> Replacement:
        if op.opcode != "while":
            return None
        return builder.unpack(builder.insert(_passing_tables(builder, op)))[: len(op.operands)]

    parts = [
        rebuild(part, pass_on) if any(op.opcode == "while" for op in part.ops) else part
        for part in (loop.attrs["condition"], loop.attrs["body"])
    ]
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
    type_ = TupleType(tuple(x.array for x in operands))
    attrs = {**loop.attrs, "condition": condition, "body": body}
    return Op("while", tuple(operands), type_, attrs, loop.location)


def _as_kernel(builder: Builder, original: Op) -> Sequence[Op]:
    loop = _passing_tables(builder, original)
    condition, body, operands = loop.attrs["condition"], loop.attrs["body"], loop.operands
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
    return [final.get(i, operand) for i, operand in enumerate(original.operands)]
