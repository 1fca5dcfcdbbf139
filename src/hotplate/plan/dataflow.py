"""A computation as steps that read and write values.

Operations that only rename memory (`bitcast`, `get-tuple-element`, `opt-barrier`, and state that a
loop or every branch hands back untouched) make no new value, so one `Value` is one run of bytes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from hotplate.ir.graph import Computation, Op
from hotplate.ir.types import ArrayType, leaves


class Value:
    __slots__ = ("_root", "op", "size", "space")

    def __init__(self, type_: ArrayType, op: Op) -> None:
        self.size = type_.nbytes
        self.space = type_.space
        self.op = op
        self._root: Value | None = None  # Not `self`: a cycle would outlive the compile.

    @property
    def root(self) -> Value:
        """The value whose memory this one has, if every update on the way is in place."""
        return self._root or self

    def overwrite(self, old: Value) -> None:
        self._root = old.root

    def fits(self, other: Value) -> bool:
        return self.size == other.size and self.space == other.space


class Step(NamedTuple):
    """`updates` maps a position in `writes` to the position in `reads` that it overwrites."""

    op: Op
    reads: tuple[Value, ...]
    writes: tuple[Value, ...]
    updates: dict[int, int]
    callees: tuple[Flow, ...] = ()


class Flow(NamedTuple):
    computation: Computation
    parameters: tuple[Value, ...]
    constants: tuple[Value, ...]
    steps: dict[Op, Step]
    results: tuple[Value, ...]


def analyse(computation: Computation, arguments: Sequence[object] | None = None) -> Flow:
    """The steps of a computation. Parameters whose `arguments` are identical are one value."""
    values: dict[Op, tuple[Value, ...]] = {}
    by_argument: dict[object, Value] = {}
    for op, argument in zip(computation.parameters, arguments or computation.parameters):
        values[op] = (by_argument.setdefault(argument, Value(op.array, op)),)
    constants = []
    steps: dict[Op, Step] = {}
    for op in computation.ops:
        opcode = op.opcode
        if opcode == "get-tuple-element":
            values[op] = (values[op.operands[0]][op.attrs["index"]],)
        elif opcode in ("bitcast", "opt-barrier"):
            values[op] = tuple([values[operand][0] for operand in op.operands])
        elif opcode == "constant":
            values[op] = (Value(op.array, op),)
            constants.append(values[op][0])
        elif opcode == "copy-done":  # The copy uses both of its buffers until now.
            start = steps[values[op.operands[0]][0].op]
            values[op] = start.writes
            sources = [v for i, v in enumerate(start.reads) if i not in start.updates.values()]
            steps[op] = Step(op, (*sources, *start.writes), (), {})
        elif opcode != "parameter":
            reads = tuple([values[operand][0] for operand in op.operands])
            step = steps[op] = _STEPS.get(opcode, _plain_step)(op, reads)
            values[op] = step.writes
            for result, operand in step.updates.items():
                step.writes[result].overwrite(reads[operand])
    parameters = tuple([values[op][0] for op in computation.parameters])
    results = tuple([values[op][0] for op in computation.results])
    return Flow(computation, parameters, tuple(constants), steps, results)


def _plain_step(op: Op, reads: tuple[Value, ...]) -> Step:
    writes = tuple([Value(leaf, op) for leaf in leaves(op.type)])
    return Step(op, reads, writes, dict(op.attrs.get("aliases", ())))


def _copy_start_step(op: Op, reads: tuple[Value, ...]) -> Step:
    return Step(op, reads, (Value(leaves(op.type)[0], op),), {})


def _while_step(op: Op, reads: tuple[Value, ...]) -> Step:
    body = analyse(op.attrs["body"])
    updates = {i: i for i, value in enumerate(body.results) if value is not body.parameters[i]}
    types = leaves(op.type)
    writes = tuple([Value(types[i], op) if i in updates else old for i, old in enumerate(reads)])
    return Step(op, reads, writes, updates, (analyse(op.attrs["condition"]), body))


def _conditional_step(op: Op, reads: tuple[Value, ...]) -> Step:
    """A result takes the memory of an operand that some branch hands back or updates in place."""
    branches = tuple([analyse(branch, reads[1:]) for branch in op.attrs["branch_computations"]])
    positions = [{value: i for i, value in enumerate(flow.parameters, 1)} for flow in branches]
    writes, updates, overwritten = [], {}, set()
    for k, type_ in enumerate(leaves(op.type)):
        returned = {at.get(flow.results[k], 0) for flow, at in zip(branches, positions)}
        if len(returned) == 1 and 0 not in returned:
            writes.append(reads[returned.pop()])
            continue
        writes.append(Value(type_, op))
        for flow, at in zip(branches, positions):
            operand = at.get(flow.results[k].root)
            if operand and operand not in overwritten and reads[operand].fits(writes[k]):
                updates[k] = operand
                overwritten.add(operand)
                break
    return Step(op, reads, tuple(writes), updates, branches)


_STEPS = {"while": _while_step, "conditional": _conditional_step, "copy-start": _copy_start_step}


def count_readers(flow: Flow) -> dict[Value, int]:
    """How many steps read each value. Being among the results counts as one more."""
    readers = dict.fromkeys(flow.results, 1)
    for step in flow.steps.values():
        for value in set(step.reads):
            readers[value] = readers.get(value, 0) + 1
    return readers
