"""Moves a loop's transfers into the neighbouring iteration, so that they overlap with all of it.

A slice that comes in is fetched one iteration early: the first before the loop, and after the last
a spare one, which is harmless because slices are clamped. A slice that goes out is written one
iteration late: the last after the loop, and before the first a stand-in that it then overwrites.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Computation, Op
from hotplate.ir.opcodes import ELEMENTWISE
from hotplate.ir.rewriting import inline, remove_dead_code
from hotplate.passes.offloading.transfers import finish, fusion_of


def pipeline_transfers(b: Builder, loop: Op) -> Sequence[Op] | None:
    body, condition = loop.attrs["body"], loop.attrs["condition"]
    reads, writes = _movable_transfers(loop)
    if not reads and not writes:
        return None
    state = list(loop.operands)
    for done in reads:
        state += _evaluate(b, body, [done], loop.operands)
    for start in writes.values():
        update, *starts = _postponed(start)
        state += [b.full_like(update, 0), *_evaluate(b, body, starts, loop.operands)]

    test = Builder()
    arguments = [test.parameter(x.array) for x in state][: len(loop.operands)]
    attrs = {
        **loop.attrs,
        "condition": test.build(condition.name, inline(test, condition, arguments)),
        "body": _shifted_body(body, state, reads, writes),
    }
    results = b.emit_many("while", state, [x.array for x in state], **attrs)
    carried = iter(results[len(loop.operands) + len(reads) :])
    for done, start in writes.items():
        position = body.results.index(done)
        results[position] = _write_late(b, start, results[position], carried)
    return results[: len(loop.operands)]


def _postponed(write: Op) -> list[Op]:
    """What the state must carry for a write to happen later."""
    _, update, *starts = write.operands
    return [update, *(start for start in starts if start.opcode != "constant")]


def _write_late(b: Builder, write: Op, array: Op, carried: Iterator[Op]) -> Op:
    update = next(carried)
    starts = [
        b.insert(start.with_operands(())) if start.opcode == "constant" else next(carried)
        for start in write.operands[2:]
    ]
    return finish(b, b.insert(write.with_operands([array, update, *starts])))


def _movable_transfers(loop: Op) -> tuple[list[Op], dict[Op, Op]]:
    """The waits for slices that may be read early; those that may be late, with their fusions."""
    body: Computation = loop.attrs["body"]
    dones = {op: start for op in body.ops if (start := fusion_of(op))}
    if not dones:
        return [], {}
    invariant = {p for p, result in zip(body.parameters, body.results) if p is result}
    indices: set[Op] = set()  # Scalars that are cheap to find again from the state.
    for op in body.ops:
        is_cheap = op.opcode in ELEMENTWISE or op.opcode in ("constant", "parameter")
        if is_cheap and not op.shape and indices.issuperset(op.operands):
            indices.add(op)
    users, condition = body.users(), loop.attrs["condition"]
    tested = condition.users()

    def may_be_late(done: Op) -> bool:
        array, update, *starts = dones[done].operands
        if array.opcode != "parameter" or (loop.attrs.get("trip_count") or 0) < 1:
            return False
        position = array.attrs["number"]
        while update.opcode in ("reshape", "bitcast"):
            update = update.operands[0]
        return (
            update.opcode != "parameter"  # That one can leave as the iteration begins.
            and indices.issuperset(starts)
            and [i for i, x in enumerate(body.results) if x in (done, array)] == [position]
            and body.results[position] is done
            and len(users[array]) == 1
            and not users[done]
            and not tested[condition.parameters[position]]
        )

    reads, writes = [], {}
    for done, start in dones.items():
        if "aliases" in start.attrs:
            if may_be_late(done):
                writes[done] = start
        elif start.operands[0] in invariant and indices.issuperset(start.operands[1:]):
            reads.append(done)
    return reads, writes


def _evaluate(b: Builder, body: Computation, values: Sequence[Op], state: Sequence[Op]) -> list[Op]:
    """Some of the body's values, for another state."""
    needed = set(values)
    for op in reversed(body.ops):
        if op in needed:
            needed.update(op.operands)
    ops = [op for op in body.ops if op in needed]
    return inline(b, Computation(body.name, body.parameters, ops, list(values)), state)


def _shifted_body(
    body: Computation, state: Sequence[Op], reads: list[Op], writes: dict[Op, Op]
) -> Computation:
    b = Builder()
    parameters = iter([b.parameter(x.array) for x in state])
    values = {op: next(parameters) for op in (*body.parameters, *reads)}
    for done, start in writes.items():
        values[done] = _write_late(b, start, values[start.operands[0]], parameters)
    for op in body.ops:
        if op not in values:
            values[op] = b.insert(op.with_operands([values[x] for x in op.operands]))
    results = [values[x] for x in body.results]
    fetched = _evaluate(b, body, reads, results)
    postponed = [values[x] for start in writes.values() for x in _postponed(start)]
    return remove_dead_code(b.build(body.name, [*results, *fetched, *postponed]))
