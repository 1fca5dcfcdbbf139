"""Thunks for a computation, with a storage for each value and copies where they are needed.

Steps are walked in order of execution. A value that must be updated in place is copied first unless
this is its last use and its memory is ours to write. At the end of a computation each result has to
be in a given place: its storage is merged with that place if their lives allow it, so that the
kernel writes there directly. Otherwise a loop swaps the two pointers, and anything else copies.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from collections.abc import Sequence as Many
from typing import NamedTuple

from hotplate.ir.errors import UnsupportedError
from hotplate.ir.graph import Op, SourceLine
from hotplate.ir.opcodes import COLLECTIVES
from hotplate.ir.types import DEVICE_MEMORY, leaves
from hotplate.plan.dataflow import Flow, Step, Value, count_readers
from hotplate.plan.executable import (
    HOST_CALLBACK_TARGET,
    AsyncDone,
    AsyncStart,
    Collective,
    Conditional,
    Copy,
    HostCallback,
    Kernel,
    LibraryCall,
    Sequence,
    Thunk,
    While,
)
from hotplate.plan.order import order_steps
from hotplate.plan.storage import Storage

OUTBOUND_STREAM, INBOUND_STREAM = 1, 2


class KernelUse(NamedTuple):
    """How a fusion is run: the entry, constants and grid of each launch, and what it may reuse."""

    launches: tuple[tuple[int, bytes, tuple[int, ...]], ...]
    name: str = ""
    reusable: tuple[tuple[int, int], ...] = ()
    workspace_bytes: int = 0
    flops: int = 0
    untouched_bytes: int = 0


def source_of(op: Op) -> SourceLine | None:
    return op.location.resolve() if op.location is not None else None


class Timeline:
    """What all the computations of one module share. Thunks name storages by their number."""

    def __init__(self, kernels: Mapping[Op, KernelUse], partitions: int) -> None:
        self.kernels = kernels
        self.partitions = partitions
        self.now = 0
        self.storages: list[Storage] = []
        self.constants: dict[Op, Storage] = {}
        self.events: dict[Op, int] = {}

    def new(self, size: int, space: int, source: SourceLine | None = None) -> Storage:
        storage = Storage(len(self.storages), size, space, self.now, source)
        self.storages.append(storage)
        return storage

    def tick(self, touched: Iterable[Storage] = ()) -> None:
        """Move to the next instant, at which some storages are in use."""
        self.now = now = self.now + 1
        for storage in touched:
            storage.last = now

    def constant(self, value: Value) -> Storage:
        if value.op not in self.constants:
            storage = self.constants[value.op] = self.new(value.size, value.space)
            storage.first = -1  # Born in no scope, so never merged.
        return self.constants[value.op]


class Scope:
    """One computation at one call site. It owns the arguments at the `writable` positions."""

    def __init__(
        self, timeline: Timeline, flow: Flow, arguments: Many[Storage], writable: Collection[int]
    ) -> None:
        self.timeline = timeline
        self.flow = flow
        self.storage = dict(zip(flow.parameters, arguments))
        self.storage.update({value: timeline.constant(value) for value in flow.constants})
        self.frozen = set(self.storage) - {flow.parameters[i] for i in writable}
        self.unread = count_readers(flow)
        self.thunks: list[Thunk] = []
        self.start = timeline.now

    def run(self, places: Mapping[int, Storage]) -> list[tuple[Storage, Storage]]:
        """Plan the steps, and put results in `places`. Returns (place, storage) where it cannot."""
        parameters = {self.storage[value]: value for value in self.flow.parameters}
        successors = {
            self.flow.results[i]: parameters[place]
            for i, place in places.items()
            if place in parameters
        }
        for step in order_steps(self.flow, successors):
            if step.op.opcode not in _PLANNERS:
                raise UnsupportedError(f"{step.op.opcode} of {step.op.type!r}", step.op)
            _PLANNERS[step.op.opcode](self, step)
            for value in set(step.reads):
                self.unread[value] -= 1
        return self._deliver(places)

    def finish(self, places: Mapping[int, Storage]) -> Sequence:
        """Like `run`, but copies what is left."""
        for place, storage in self.run(places):
            self.timeline.tick((place, storage))
            self.thunks.append(Copy(storage.number, place.number))
        return Sequence(tuple(self.thunks))

    def _deliver(self, places: Mapping[int, Storage]) -> list[tuple[Storage, Storage]]:
        pending: dict[Storage, Storage] = {}
        for i, place in places.items():
            storage = self.storage[self.flow.results[i]]
            if storage is not place and place.size:
                if (
                    storage.first <= self.start
                    or storage in pending
                    or storage.space != place.space
                ):
                    storage = self._copy(storage, place.space)
                pending[storage] = place
        self.timeline.tick(pending)
        misplaced = []
        for storage, place in pending.items():
            if place.is_free_for(storage):
                place.absorb(storage, self.start)
            else:
                misplaced.append((place, storage))
        return misplaced

    def _copy(self, original: Storage, space: int) -> Storage:
        self.timeline.tick((original,))
        copy = self.timeline.new(original.size, space, original.source)
        if original.size:
            self.thunks.append(Copy(original.number, copy.number))
        return copy

    def _is_spent(self, value: Value) -> bool:
        """Whether the step in hand may destroy a value."""
        return self.unread[value] == 1 and value not in self.frozen

    def _operands(self, step: Step) -> list[Storage]:
        """A step's operands, with a private copy of each that it updates and may not destroy."""
        operands = [self.storage[value] for value in step.reads]
        if step.updates:
            mentions = Counter(step.reads)
            for result, position in step.updates.items():
                value, space = step.reads[position], step.writes[result].space
                if mentions[value] > 1 or not self._is_spent(value) or value.space != space:
                    operands[position] = self._copy(operands[position], space)
                    mentions[value] -= 1
        return operands

    def _arguments(self, step: Step, source: SourceLine | None) -> tuple[list[Storage], ...]:
        """Advance to a step that is one thunk, and find its operands' and results' storages."""
        operands = self._operands(step)
        self.timeline.tick(operands)
        results = [
            operands[step.updates[i]]
            if i in step.updates
            else self.timeline.new(value.size, value.space, source)
            for i, value in enumerate(step.writes)
        ]
        self.storage.update(zip(step.writes, results))
        return operands, results

    def _fusion(self, step: Step) -> None:
        use, source = self.timeline.kernels[step.op], source_of(step.op)
        operands, results = self._arguments(step, source)
        for result, position in use.reusable:
            value = step.reads[position]
            if (
                self._is_spent(value)
                and value.fits(step.writes[result])
                and result not in step.updates
                and operands[position] not in results
                and step.reads.count(value) == 1
            ):
                results[result].overlays = (*results[result].overlays, operands[position])
        if use.workspace_bytes:
            results.append(self.timeline.new(use.workspace_bytes, DEVICE_MEMORY, source))
        reads, writes, flops = _numbers(operands), _numbers(results), use.flops
        first = len(self.thunks)
        for entry, constants, grid in use.launches:
            self.thunks.append(
                Kernel(
                    entry,
                    reads,
                    writes,
                    constants,
                    grid,
                    use.name,
                    source,
                    flops,
                    use.untouched_bytes,
                )
            )
            flops = 0
        if step.op.attrs.get("asynchronous"):
            self.thunks[first:] = [self._start(step, self.thunks[first:])]

    def _custom_call(self, step: Step) -> None:
        op, source = step.op, source_of(step.op)
        reads, writes = map(_numbers, self._arguments(step, source))
        types = tuple([operand.array for operand in op.operands]), leaves(op.type)
        target, config = op.attrs["custom_call_target"], op.attrs.get("backend_config")
        if target == HOST_CALLBACK_TARGET:
            self.thunks.append(HostCallback(reads, writes, *types, config, source))
        else:
            self.thunks.append(LibraryCall(target, reads, writes, *types, config, source))

    def _collective(self, step: Step) -> None:
        op, source = step.op, source_of(step.op)
        reads, writes = map(_numbers, self._arguments(step, source))
        types = tuple([operand.array for operand in op.operands]), leaves(op.type)
        self.thunks.append(Collective(op.opcode, reads, writes, *types, dict(op.attrs), source))

    def _copy_thunk(self, step: Step) -> Copy:
        if step.op.operands[0].array.strides != leaves(step.op.type)[0].strides:
            raise UnsupportedError("a change of layout in a plain copy", step.op)
        (original,), (copy,) = self._arguments(step, source_of(step.op))
        return Copy(original.number, copy.number)

    def _plain_copy(self, step: Step) -> None:
        self.thunks.append(self._copy_thunk(step))

    def _start(self, step: Step, thunks: Iterable[Thunk]) -> AsyncStart:
        event = self.timeline.events.setdefault(step.op, len(self.timeline.events))
        stream = INBOUND_STREAM if step.writes[0].space == DEVICE_MEMORY else OUTBOUND_STREAM
        return AsyncStart(event, stream, Sequence(tuple(thunks)))

    def _copy_start(self, step: Step) -> None:
        self.thunks.append(self._start(step, [self._copy_thunk(step)]))

    def _copy_done(self, step: Step) -> None:
        self._arguments(step, None)
        self.thunks.append(AsyncDone(self.timeline.events[step.reads[-1].op]))

    def _after_all(self, step: Step) -> None:
        self._arguments(step, None)

    def _while(self, step: Step) -> None:
        timeline, (condition_flow, body_flow) = self.timeline, step.callees
        state = self._operands(step)
        timeline.tick(state)
        start = timeline.now
        trip_count = step.op.attrs.get("trip_count")
        test, predicate = Sequence(()), -1
        if trip_count is None:
            condition = Scope(timeline, condition_flow, state, ())
            test = condition.finish({})
            answer = condition.storage[condition_flow.results[0]]
            timeline.tick((answer,))
            predicate = answer.number
        body = Scope(timeline, body_flow, state, step.updates)
        swaps = body.run({i: state[i] for i in step.updates})
        for _, spare in swaps:
            spare.first, spare.overlays = start, ()
        timeline.tick([*state, *(spare for _, spare in swaps)])
        self.storage.update({step.writes[i]: state[i] for i in step.updates})
        pairs = tuple([(place.number, spare.number) for place, spare in swaps])
        self.thunks.append(While(test, predicate, Sequence(tuple(body.thunks)), trip_count, pairs))

    def _conditional(self, step: Step) -> None:
        timeline, source = self.timeline, source_of(step.op)
        operands = [self.storage[value] for value in step.reads]
        timeline.tick(operands)
        handed_back = {value for value in step.writes if value.op is not step.op}
        owned = {v for v in step.reads if self._is_spent(v) and v not in handed_back}
        places = {
            i: operands[step.updates[i]]
            if i in step.updates and step.reads[step.updates[i]] in owned
            else timeline.new(value.size, value.space, source)
            for i, value in enumerate(step.writes)
            if value not in handed_back
        }
        writable = [i for i, value in enumerate(step.reads[1:]) if value in owned]
        branches = [
            Scope(timeline, flow, operands[1:], writable).finish(places) for flow in step.callees
        ]
        timeline.tick([*operands, *places.values()])
        self.storage.update({step.writes[i]: place for i, place in places.items()})
        self.thunks.append(Conditional(operands[0].number, tuple(branches)))


def _numbers(storages: Iterable[Storage]) -> tuple[int, ...]:
    return tuple([storage.number for storage in storages])


_PLANNERS: dict[str, Callable[[Scope, Step], None]] = {
    "fusion": Scope._fusion,
    "custom-call": Scope._custom_call,
    "copy": Scope._plain_copy,
    "copy-start": Scope._copy_start,
    "copy-done": Scope._copy_done,
    "after-all": Scope._after_all,
    "while": Scope._while,
    "conditional": Scope._conditional,
    **dict.fromkeys((*COLLECTIVES, "partition-id"), Scope._collective),
}
