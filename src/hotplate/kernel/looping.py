"""A while loop over small arrays, as one statement of a kernel.

State that is small enough to write out lives in variables. Larger state lives in the kernel's
results, and is overwritten only at the end of a step, when everything has been read. A loop
inside another keeps all of its state in variables.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from hotplate.ir.graph import Computation, Op
from hotplate.ir.types import Shape
from hotplate.kernel.expressions import Expr
from hotplate.kernel.form import Loop, Sink, Store
from hotplate.kernel.locality import UNROLLED_EXTENT, is_view, updated_operands
from hotplate.kernel.materialising import Materialiser, Outputs
from hotplate.kernel.policy import Policy
from hotplate.kernel.reading import InMemory, Point, Reader, Source
from hotplate.kernel.staging import Local, Staging, Visit
from hotplate.kernel.updating import update_slice

MOST_UNROLLED_IN_LOOP = 64
"""More than elsewhere, since state that is written out stays in registers."""


def fits_in_variables(shape: Shape) -> bool:
    return max(shape, default=1) <= UNROLLED_EXTENT and math.prod(shape) <= MOST_UNROLLED_IN_LOOP


class LoopMaterialiser(Materialiser):
    """Also builds the loops inside a loop."""

    def __init__(self, staging: Staging, policy: Policy) -> None:
        super().__init__(staging, policy)
        staging.most_unrolled, staging.fewest_lanes = MOST_UNROLLED_IN_LOOP, 0
        self._finals: dict[Op, list[Source]] = {}

    def _has_own_stage(self, op: Op, outputs: Outputs) -> bool:
        if op.opcode == "while":
            for operand in op.operands:
                if operand not in self.reader.sources and not is_view(operand):
                    self.store(operand, ())
            self._finals[op] = lower_loop(self, op, {})
            return True
        if op.opcode == "get-tuple-element" and op.operands[0] in self._finals:
            self.reader.sources[op] = self._finals[op.operands[0]][op.attrs["index"]]
            return False
        return super()._has_own_stage(op, outputs)


class _Outside(NamedTuple):
    """State that never changes is read where the loop's operand is."""

    reader: Reader
    operand: Op

    def at(self, point: Point) -> Sequence[Expr]:
        return (self.reader.read(self.operand, point),)


def lower_loop(materialiser: Materialiser, op: Op, outputs: dict[int, InMemory]) -> list[Source]:
    """Adds the statements of a `while`, and returns where its final state is.

    `outputs` has a place for all the state that changes, or is empty for a loop inside another.
    """
    staging, reader = materialiser.staging, materialiser.reader
    arithmetic = reader.arithmetic
    condition: Computation = op.attrs["condition"]
    body: Computation = op.attrs["body"]
    step, outside = arithmetic.axis(0), staging.varies

    def points_of(value: Op) -> list[Point]:
        return staging.points(staging.row_shape(value.shape), {}).points

    def copy_out(value: Op, target: InMemory) -> None:
        def sinks_of(visit: Visit) -> list[Sink]:
            offsets = [
                reader.indexing.expression(target.offset(p.coordinates)) for p in visit.points
            ]
            values = [reader.read(value, point) for point in visit.points]
            return [Store(target.buffer, *pair) for pair in zip(offsets, values)]

        staging.visit(staging.row_shape(value.shape), sinks_of)

    updated = [i for i in outputs if updated_operands(body.results[i])]
    changing = outputs or [i for i, x in enumerate(body.parameters) if body.results[i] is not x]
    held = [i for i in changing if i not in updated and fits_in_variables(op.operands[i].shape)]
    stored = [i for i in outputs if i not in updated and i not in held]
    staging.close()
    initials = [reader.read(op.operands[i], at) for i in held for at in points_of(op.operands[i])]
    variables = arithmetic.arguments([initial.dtype for initial in initials], outside | step.axes)
    for i in stored:
        copy_out(op.operands[i], outputs[i])
    before = staging.take()
    staging.varies |= step.axes

    def enter(computation: Computation) -> None:
        materialiser.forget(computation)  # Several loops may share it.
        remaining = iter(variables)
        for i, parameter in enumerate(computation.parameters):
            if i in held:
                values = [next(remaining) for _ in points_of(parameter)]
                reader.sources[parameter] = _keep(materialiser, parameter, values)
            elif i in outputs:
                place = InMemory(reader, outputs[i].buffer, parameter.array, step.axes)
                reader.sources[parameter] = place
            else:
                reader.sources[parameter] = _Outside(reader, op.operands[i])

    enter(condition)
    materialiser.run(condition, {}, condition.results)
    staging.close()
    holds = reader.scalar(condition.results[0])
    test = staging.take()

    enter(body)
    kept = [body.results[i] for i in (*held, *stored)]
    kept += [x for i in updated for x in body.results[i].operands[1:]]
    materialiser.run(body, {}, kept)
    staging.close()
    following = [
        reader.read(body.results[i], at) for i in held for at in points_of(body.results[i])
    ]
    steps = staging.take()

    if outputs:
        staging.stop_forwarding()
    for i in updated:
        update_slice(staging, body.results[i], outputs[i])
    for i in stored:
        copy_out(body.results[i], outputs[i])
    loop = Loop(step, list(variables), initials, test, holds, steps, following, staging.take())

    staging.statements, staging.varies = [*before, loop], outside
    enter(body)
    for i in held if outputs else ():
        copy_out(body.parameters[i], outputs[i])
    staging.close()
    return [reader.sources[parameter] for parameter in body.parameters]


def _keep(materialiser: Materialiser, op: Op, values: Sequence[Expr]) -> Local:
    """Variables as an array. The stores go again unless something reads it at a varying index."""
    staging = materialiser.staging
    row = staging.row_shape(op.shape)
    local = Local(staging, row, [op.dtype])

    def sinks_of(visit: Visit) -> list[Sink]:
        pairs = zip(visit.points, values)
        return [sink for at, value in pairs for sink in local.stores(at.coordinates, [value])]

    staging.visit(row, sinks_of)
    return local
