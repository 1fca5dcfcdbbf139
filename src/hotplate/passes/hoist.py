"""Moves work that is the same on every trip out of loops.

Views and expansions stay inside: there they fuse into their readers, while outside they would have
to be stored. So does arithmetic on scalars, which costs less than the kernel that it would become.
"""

from __future__ import annotations

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.opcodes import ELEMENTWISE
from hotplate.ir.rewriting import Replacement, inline, remove_dead_code, rewrite_module
from hotplate.ir.types import ArrayType
from hotplate.passes.context import PassContext
from hotplate.passes.prune import prune

VIEWS = frozenset({
    "bitcast", "bitcast-convert", "broadcast", "constant", "dynamic-slice", "iota", "pad",
    "reshape", "reverse", "slice", "transpose",
})  # fmt: skip
_HEAVY = frozenset(
    {"convolution", "cumulative", "dot", "reduce", "reduce-window", "scatter", "sort"}
)
MOVABLE = ELEMENTWISE | VIEWS | _HEAVY | {"concatenate", "dynamic-update-slice", "gather"}


def hoist(module: Module, context: PassContext) -> Module:
    hoisted = rewrite_module(module, {"while": _hoist_from_loop})
    return prune(hoisted, context)


def _is_movable(op: Op) -> bool:
    """A loop may move if it is sure to end, and only computes."""
    if op.opcode == "while":
        inner = (each for part in op.called() for each in part.ops if each.opcode != "parameter")
        return "trip_count" in op.attrs and all(map(_is_movable, inner))
    return op.opcode == "get-tuple-element" or (
        op.opcode in MOVABLE and isinstance(op.type, ArrayType)
    )


def _worth_hoisting(body: Computation) -> tuple[list[Op], list[Op]]:
    """The invariant operations, and those among them to compute before the loop."""
    largest_input = {x: x.array.size for x, y in zip(body.parameters, body.results) if x is y}
    wanted = set(body.results)
    for op in body.ops:
        if all(x in largest_input for x in op.operands) and _is_movable(op):
            own = op.array.size if op.opcode == "constant" or op.opcode in _HEAVY else 1
            if op.opcode == "while":  # Worth moving even if its state is scalars.
                own = max(2, *[x.array.size for x in op.operands])
            largest_input[op] = max([own, *[largest_input[x] for x in op.operands]])
        else:
            wanted.update(op.operands)
    hoisted = []
    for op in reversed(largest_input):
        if op in wanted and op.opcode != "parameter":
            is_view = op.opcode in VIEWS or op.opcode == "convert"
            if not is_view and 1 < largest_input[op] >= op.array.size:
                hoisted.append(op)
            else:
                wanted.update(op.operands)
    return list(largest_input), hoisted[::-1]


def _hoist_from_loop(b: Builder, loop: Op) -> Replacement:
    invariant, hoisted = _worth_hoisting(loop.attrs["body"])
    return move_out(b, loop, invariant, hoisted) if hoisted else None


def move_out(b: Builder, loop: Op, invariant: list[Op], hoisted: list[Op]) -> list[Op]:
    """The loop's results, with `hoisted` computed before it from the `invariant` operations."""
    condition, body = loop.attrs["condition"], loop.attrs["body"]
    before = remove_dead_code(Computation(body.name, body.parameters, invariant, hoisted))
    values = inline(b, before, loop.operands)
    b.location = loop.location

    count = len(body.parameters)
    types = [x.array for x in (*body.parameters, *hoisted)]
    inner = Builder()
    parameters = [inner.parameter(type_) for type_ in types]
    gone = set(hoisted)
    rest = [op for op in body.ops if op not in gone]
    opened = Computation(body.name, [*body.parameters, *hoisted], rest, [*body.results, *hoisted])
    new_body = remove_dead_code(inner.build(body.name, inline(inner, opened, parameters)))

    new_condition = with_more_parameters(condition, types[count:])
    attrs = {**loop.attrs, "condition": new_condition, "body": new_body}
    return b.emit_many("while", [*loop.operands, *values], types, **attrs)[:count]


def with_more_parameters(computation: Computation, types: list[ArrayType]) -> Computation:
    builder = Builder()
    builder.parameters = list(computation.parameters)
    for type_ in types:
        builder.parameter(type_)
    return Computation(
        computation.name, builder.parameters, builder.ops + computation.ops, computation.results
    )
