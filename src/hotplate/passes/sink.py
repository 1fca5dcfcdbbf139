"""Moves work after a loop when only its value on the last trip is read.

A loop often carries a result that no later trip looks at, such as the loss beside a gradient. The
loop can carry what that result is made from instead, if that is much less work than making it.
"""

from __future__ import annotations

from dataclasses import replace

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.opcodes import ELEMENTWISE
from hotplate.ir.rewriting import Replacement, inline, live_ops, rewrite_module
from hotplate.ir.types import ArrayType
from hotplate.passes.context import PassContext
from hotplate.passes.hoist import MOVABLE, VIEWS, with_more_parameters
from hotplate.passes.prune import prune

_LEAST_SAVING = 1024
_WORK_PER_CARRIED_ELEMENT = 4


def sink(module: Module, context: PassContext) -> Module:
    return prune(rewrite_module(module, {"while": _sink_from_loop}), context)


def _work(op: Op) -> int:
    if op.opcode in VIEWS:
        return 0
    return op.array.size if op.opcode in ELEMENTWISE else max(x.array.size for x in op.operands)


def _sink_from_loop(b: Builder, loop: Op) -> Replacement:
    condition, body = loop.attrs["condition"], loop.attrs["body"]
    if not loop.attrs.get("trip_count"):
        return None
    read = {x for op in body.ops for x in op.operands} | set(body.results)
    tested = live_ops(condition, condition.results)
    unread = [
        index
        for index, (x, y) in enumerate(zip(body.parameters, condition.parameters))
        if x not in read and y not in tested
    ]
    if not unread:
        return None
    staying = live_ops(body, [x for index, x in enumerate(body.results) if index not in unread])
    invariant = {
        x: start for x, y, start in zip(body.parameters, body.results, loop.operands) if x is y
    }

    # Going backwards from the unread results: views and constants are made again after the loop.
    wanted, moved, carried = {body.results[index] for index in unread}, [], []
    for op in reversed(body.ops):
        if op in wanted and op not in invariant:
            is_cheap = op.opcode in ("broadcast", "constant", "iota", "reshape", "transpose")
            if is_cheap or (
                op not in staying and op.opcode in MOVABLE and isinstance(op.type, ArrayType)
            ):
                moved.append(op)
                wanted.update(op.operands)
            else:
                carried.append(op)
    saving = sum(map(_work, moved))
    if saving < _LEAST_SAVING + _WORK_PER_CARRIED_ELEMENT * sum(x.array.size for x in carried):
        return None

    types = [x.array for x in carried]
    extended = with_more_parameters(body, types)
    results = b.while_loop(
        with_more_parameters(condition, types),
        replace(extended, results=body.results + carried),
        [*loop.operands, *[b.full(type_.shape, 0, type_.dtype) for type_ in types]],
        trip_count=loop.attrs["trip_count"],
    )
    count = len(loop.operands)
    finals = [body.results[index] for index in unread]
    after = Computation(body.name, [*invariant, *carried], moved[::-1], finals)
    for index, value in zip(unread, inline(b, after, [*invariant.values(), *results[count:]])):
        results[index] = value
    return results[:count]
