"""The order in which a computation's steps run.

The program's own order is the starting point, with three changes. A step that frees as much memory
as it takes runs as soon as it can, while its operands are still in the cache. A step that reads no
temporary waits until its result is wanted. A step that would overwrite a value waits for the
value's other readers, which saves a copy. Collectives and side effects keep their order.
"""

from __future__ import annotations

import heapq
from collections.abc import Mapping

from hotplate.ir.graph import Op
from hotplate.ir.opcodes import COLLECTIVES
from hotplate.ir.rewriting import has_side_effect
from hotplate.ir.types import DEVICE_MEMORY
from hotplate.plan.dataflow import Flow, Step, Value, count_readers
from hotplate.plan.overlap import overlap_transfers


def order_steps(flow: Flow, successors: Mapping[Value, Value]) -> list[Step]:
    """`successors` maps each result that is to take a parameter's memory to that parameter."""
    if len(flow.steps) < 2:
        return list(flow.steps.values())
    return overlap_transfers(_Scheduler(flow, successors).run())


def _keeps_its_place(step: Step) -> bool:
    if step.callees:
        return any(_keeps_its_place(inner) for c in step.callees for inner in c.steps.values())
    return step.op.opcode in COLLECTIVES or has_side_effect(step.op)


class _Scheduler:
    def __init__(self, flow: Flow, successors: Mapping[Value, Value]) -> None:
        self.ops = ops = flow.computation.ops
        self.steps = flow.steps
        self.successors = successors
        self.results = set(flow.results)
        self.given = {*flow.parameters, *flow.constants}
        self.unread = count_readers(flow)
        self.readers: dict[Value, list[Op]] = {}
        self.users = flow.computation.users()
        self.waiting = {op: len(op.operands) for op in ops}
        previous = None
        for op, step in flow.steps.items():
            for value in set(step.reads):
                self.readers.setdefault(value, []).append(op)
            if op.opcode != "fusion" and _keeps_its_place(step):
                if previous is not None:
                    self.users[previous].append(op)
                    self.waiting[op] += 1
                previous = op
        self.position = {op: position for position, op in enumerate(ops)}
        self.due = self._when_due()
        self.done: set[Op] = set()
        # An operation may be entered in several of these; it runs from the first that yields it.
        self.urgent = [op for op in reversed(ops) if not op.operands and op not in flow.steps]
        self.ready: list[tuple[int, int]] = []
        self.held: list[tuple[int, int]] = []

    def _when_due(self) -> dict[Op, int]:
        due = dict(self.position)
        unhurried = self.given | self._fetched()
        for op in reversed(self.ops):
            step = self.steps.get(op)
            if self.users[op] and (step is None or unhurried.issuperset(step.reads)):
                due[op] = min([due[user] for user in self.users[op]])
        return due

    def _fetched(self) -> set[Value]:
        """Host values, and what follows from them alone: nothing is gained by making it early."""
        fetched: set[Value] = set()
        for step in self.steps.values():
            if step.op.opcode == "copy-done":
                fetched.update([value for value in step.reads if value.space != DEVICE_MEMORY])
            elif not fetched.isdisjoint(step.reads) and all(
                value in fetched or value in self.given for value in step.reads
            ):
                fetched.update(step.writes)
        return fetched

    def run(self) -> list[Step]:
        for op in self.steps:
            if not self.waiting[op]:
                self._offer(op)
        order = []
        while self.urgent or self.ready or self.held:
            if self.urgent:
                op = self.urgent.pop()
            else:
                op = self.ops[heapq.heappop(self.ready or self.held)[1]]
            if op in self.done:
                continue
            self.done.add(op)
            if step := self.steps.get(op):
                order.append(step)
                self._note_reads(step)
            for user in reversed(self.users[op]):
                self.waiting[user] -= 1
                if not self.waiting[user]:
                    self._offer(user)
        return order

    def _note_reads(self, step: Step) -> None:
        for value in dict.fromkeys(step.reads):
            self.unread[value] -= 1
            if self.unread[value] - (value in self.results) == 1:
                for reader in self.readers[value]:
                    if not self.waiting[reader] and reader not in self.done:
                        self._offer(reader)

    def _offer(self, op: Op) -> None:
        step = self.steps.get(op)
        if step is None:
            self.urgent.append(op)
            return
        cost = self._cost_of_running_early(step)
        if cost:
            heapq.heappush(self.held, (cost, self.position[op]))
        elif self._frees_what_it_takes(step):
            self.urgent.append(op)
        else:
            heapq.heappush(self.ready, (self.due[op], self.position[op]))

    def _cost_of_running_early(self, step: Step) -> int:
        """The bytes that would be copied. A result in the wrong place is cheap: loops swap it."""
        unread, cost = self.unread, 0
        for operand in step.updates.values():
            value = step.reads[operand]
            if unread[value] > 1 and value not in self.results:
                cost += value.size
        if self.successors and not step.callees:
            for value in step.writes:
                old = self.successors.get(value)
                if old is not None and unread.get(old, 0) > (old in step.reads):
                    cost += 1
        return cost

    def _frees_what_it_takes(self, step: Step) -> bool:
        if step.op.opcode == "copy-done":  # What reads it would follow at once, however early.
            return False
        freed = sum(
            [v.size for v in set(step.reads) if self.unread[v] == 1 and v not in self.given]
        )
        taken = sum([v.size for v in step.writes if v not in self.results and v.op is step.op])
        return freed > 0 and freed >= taken
