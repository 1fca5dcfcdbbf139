"""Rebuilds a computation with a `fusion` in place of each group."""

from __future__ import annotations

from collections import defaultdict

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Computation, Op
from hotplate.ir.rewriting import reopened
from hotplate.ir.types import TupleType
from hotplate.kernel.costs import work_of
from hotplate.kernel.locality import updated_operands
from hotplate.passes.fusion.grouping import Grouped
from hotplate.passes.fusion.groups import Group


def outline(computation: Computation, grouped: Grouped, repeats: int) -> Computation:
    positions = {op: position for position, op in enumerate(computation.ops)}
    elements: dict[Op, list[Op]] = defaultdict(list)
    for op in computation.ops:
        if op.opcode == "get-tuple-element":
            elements[op.operands[0]].append(op)
    stored = set(computation.results)
    for group in grouped.groups:
        group.members.update([x for op in group.members for x in elements.get(op, ())])
        for op in group.members:
            stored.update(op.operands[: updated_operands(op)])
            stored.update([x for x in op.operands if x not in group.members])

    builder, values = reopened(computation)
    for group in grouped.groups:
        members = sorted(group.members, key=positions.__getitem__)
        if group.rows:
            owned = [
                op for op in members if op in stored and grouped.homes.get(_definition(op)) is group
            ]
            _fusion(builder, group, members, owned, values, repeats)
        elif members[0].opcode != "parameter":
            for op in members:
                opcode = "bitcast" if op.opcode == "reshape" else op.opcode
                operands = tuple([values[x] for x in op.operands])
                values[op] = builder.insert(Op(opcode, operands, op.type, op.attrs, op.location))
    return builder.build(computation.name, [values[result] for result in computation.results])


def _definition(op: Op) -> Op:
    return op.operands[0] if op.opcode == "get-tuple-element" else op


def _fusion(
    builder: Builder,
    group: Group,
    members: list[Op],
    owned: list[Op],
    values: dict[Op, Op],
    repeats: int,
) -> None:
    inner = Builder()
    inside: dict[Op, Op] = {}
    operands: list[Op] = []
    overwrites: dict[tuple[Op, int], int] = {}

    def parameter(op: Op) -> Op:
        operands.append(values[op])
        return inner.parameter(op.array)

    for op in members:
        own = []
        for position, operand in enumerate(op.operands):
            if position < updated_operands(op):
                overwrites[op, position] = len(operands)
                own.append(parameter(operand))
            else:
                own.append(inside.get(operand) or inside.setdefault(operand, parameter(operand)))
        inside[op] = inner.insert(Op(op.opcode, tuple(own), op.type, op.attrs, op.location))

    results = [inside[op] for op in owned]
    aliases = []
    for (op, position), number_of_operand in overwrites.items():
        # Every array of a scatter is written, whether or not the program reads it afterwards.
        found = [
            number
            for number, result in enumerate(owned)
            if _definition(result) is op and result.attrs.get("index", 0) == position
        ]
        if not found and isinstance(op.type, TupleType):
            found = [len(results)]
            results.append(inner.element(inside[op], position))
        aliases.append((found[0], number_of_operand))

    located = [op for op in members if op.location is not None]
    builder.location = max(located, key=work_of).location if located else None
    attrs: dict[str, object] = {"aliases": tuple(aliases)} if aliases else {}
    if repeats > 1:
        attrs["repeats"] = repeats
    calls = inner.build("fused", results)
    values.update(zip(owned, builder.fusion("nest", calls, operands, rows=group.rows, **attrs)))
