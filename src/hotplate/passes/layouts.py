"""Layout assignment: a long batch of tiny arrays is stored with the batch as its minor dimension.

Vectors then run along the batch with plain loads. Only values that pass from one loop nest to
another are changed, as those can index any layout, and the state of loops over such values.
"""

from __future__ import annotations

import math
from dataclasses import replace

from hotplate.ir.builder import Builder, trace
from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.rewriting import CONTROL, computations, map_called
from hotplate.ir.types import DEVICE_MEMORY, ArrayType, TupleType, Type
from hotplate.kernel.locality import UNROLLED_EXTENT, is_flat
from hotplate.kernel.staging import MOST_UNROLLED
from hotplate.passes.context import PassContext

SHORTEST_BATCH = 32


def assign_layouts(module: Module, context: PassContext) -> Module:
    order = computations(module.entry, CONTROL)
    chosen = _choose(order)
    if not chosen:
        return module
    done: dict[Computation, Computation] = {}
    for computation in order:
        done[computation] = _apply(computation, chosen, done)
    return replace(module, entry=done[module.entry])


def batch_minor(type_: Type) -> ArrayType | None:
    """The layout that suits an array, if that is not row-major."""
    if isinstance(type_, TupleType) or type_.layout or type_.space != DEVICE_MEMORY:
        return None
    shape = type_.shape
    split = len(shape)
    while split and shape[split - 1] <= UNROLLED_EXTENT:
        split -= 1
    if (
        not 1 < math.prod(shape[split:]) <= MOST_UNROLLED
        or math.prod(shape[:split]) < SHORTEST_BATCH
    ):
        return None
    return type_.with_layout([*reversed(range(split)), *reversed(range(split, len(shape)))])


def _choose(order: list[Computation]) -> dict[Op, ArrayType]:
    suited = {op: type_ for each in order for op in each.ops if (type_ := batch_minor(op.type))}
    if not suited:
        return {}
    pinned: set[Op] = set()
    wanted: set[Op] = set()
    ties: list[list[Op]] = []
    fixed = [order[-1]]
    for op in (op for each in order for op in each.ops):
        if op.opcode == "while":
            condition, body = op.attrs["condition"], op.attrs["body"]
            ties += map(list, zip(condition.parameters, body.parameters, body.results))
        elif op.opcode == "get-tuple-element":
            source = op.operands[0]
            if source.opcode == "while":
                continue
            if not _indexes_freely(source) or op.attrs["index"] in dict(
                source.attrs.get("aliases", ())
            ):
                pinned.add(op)
            elif not is_flat(source.attrs["calls"]):
                wanted.add(op)
        elif _indexes_freely(op):
            calls: Computation = op.attrs["calls"]
            reshaped = {
                inner.operands[0]
                for inner in calls.ops
                if inner.opcode == "reshape" and inner.shape[-1:] > (UNROLLED_EXTENT,)
            }
            pinned.update(x for x, inner in zip(op.operands, calls.parameters) if inner in reshaped)
            pinned.update(op.operands[operand] for _, operand in op.attrs.get("aliases", ()))
        elif op.opcode != "parameter":
            pinned.update((op, *op.operands))
            fixed += op.called() if op.opcode == "conditional" else ()
    pinned.update(op for each in fixed for op in (*each.parameters, *each.results))
    # State that a loop only reads is worth arranging once, before the first step.
    wanted.update(op for tie in ties if tie[1] is tie[2] for op in tie)
    for marks in (pinned, wanted):
        size = -1
        while size != len(marks):
            size = len(marks)
            marks.update(op for tie in ties if not marks.isdisjoint(tie) for op in tie)
    return {op: type_ for op, type_ in suited.items() if op in wanted and op not in pinned}


def _indexes_freely(op: Op) -> bool:
    if op.opcode != "fusion" or op.attrs["kind"] != "nest":
        return False
    return all(inner.opcode != "while" for inner in op.attrs["calls"].ops)


def _apply(
    computation: Computation, chosen: dict[Op, ArrayType], done: dict[Computation, Computation]
) -> Computation:
    builder = Builder()
    values = {
        op: builder.parameter(chosen.get(op, op.array), op.attrs) for op in computation.parameters
    }
    laid_out = {
        (op.operands[0], op.attrs["index"]): chosen[op]
        for op in computation.ops
        if op in chosen and op.operands
    }

    def arranged(value: Op, type_: ArrayType) -> Op:
        if value.type == type_:
            return value
        calls = trace("arrange", [value.array], lambda b, x: b.copy(x, type_))
        return builder.fusion("nest", calls, [value], rows=type_.size)[0]

    for op in computation.ops:
        if op.opcode == "parameter":
            continue
        builder.location = op.location
        new = op.with_operands([values[x] for x in op.operands])
        if op.opcode in CONTROL:
            new = map_called(new, done.__getitem__)
        if op.opcode == "get-tuple-element":
            element = builder.element(new.operands[0], op.attrs["index"])
            values[op] = arranged(element, chosen.get(op, op.array))
            continue
        if op.opcode == "while":
            types = tuple(parameter.array for parameter in new.attrs["body"].parameters)
            new = new.with_operands([arranged(*pair) for pair in zip(new.operands, types)])
            new.type = TupleType(types)
        elif op.opcode == "fusion" and isinstance(op.type, TupleType):
            new.type = TupleType(
                tuple(laid_out.get((op, i), x) for i, x in enumerate(op.type.elements))
            )
        values[op] = builder.insert(new)
    return builder.build(computation.name, [values[result] for result in computation.results])
