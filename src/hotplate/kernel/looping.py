"""A while loop over small arrays, as one statement of a kernel.

State that is small enough to write out lives in variables. Larger state lives in the kernel's
results, and is overwritten only at the end of a step, when everything has been read.
"""

from __future__ import annotations

from collections.abc import Sequence

from hotplate.ir.graph import Computation, Op
from hotplate.kernel.expressions import Expr
from hotplate.kernel.form import Loop, Sink, Statement, Store
from hotplate.kernel.locality import updated_operands
from hotplate.kernel.materialising import Materialiser
from hotplate.kernel.reading import InMemory, Point
from hotplate.kernel.staging import Local, Visit
from hotplate.kernel.updating import update_slice

MOST_UNROLLED_IN_LOOP = 64
"""More than elsewhere, since state that is written out stays in registers."""


def lower_loop(materialiser: Materialiser, op: Op, outputs: dict[int, InMemory]) -> list[Statement]:
    """The statements of a `while`. `outputs` has a place for all the state that changes."""
    staging, reader = materialiser.staging, materialiser.reader
    arithmetic = reader.arithmetic
    staging.most_unrolled, staging.fewest_lanes = MOST_UNROLLED_IN_LOOP, 0
    condition: Computation = op.attrs["condition"]
    body: Computation = op.attrs["body"]
    step = arithmetic.axis(0)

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
    held = [i for i in outputs if i not in updated and staging.is_unrolled(op.operands[i].shape)]
    stored = [i for i in outputs if i not in updated and i not in held]
    initials = [reader.read(op.operands[i], at) for i in held for at in points_of(op.operands[i])]
    variables = arithmetic.arguments([initial.dtype for initial in initials], step.axes)
    for i in stored:
        copy_out(op.operands[i], outputs[i])
    before = staging.take()
    staging.varies |= step.axes

    def enter(computation: Computation) -> None:
        reader.forget_values()
        remaining = iter(variables)
        for i, parameter in enumerate(computation.parameters):
            if i in held:
                values = [next(remaining) for _ in points_of(parameter)]
                reader.sources[parameter] = _keep(materialiser, parameter, values)
            elif i in outputs:
                place = InMemory(reader, outputs[i].buffer, parameter.array, step.axes)
                reader.sources[parameter] = place
            else:
                reader.sources[parameter] = reader.sources[op.operands[i]]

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

    staging.stop_forwarding()
    for i in updated:
        update_slice(staging, body.results[i], outputs[i])
    for i in stored:
        copy_out(body.results[i], outputs[i])
    loop = Loop(step, list(variables), initials, test, holds, steps, following, staging.take())

    enter(body)
    for i in held:
        copy_out(body.parameters[i], outputs[i])
    return [*before, loop, *staging.take()]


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
