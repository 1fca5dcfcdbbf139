"""Spreads each transfer's start and done apart, so that other steps run while it is under way.

A transfer to the host starts as soon as its operands exist, and one to the device ends just before
its first use. The other end lies as near as hides the copy, since both buffers are held meanwhile.
"""

from __future__ import annotations

import bisect
import itertools

from hotplate.ir.graph import Op
from hotplate.ir.types import DEVICE_MEMORY
from hotplate.plan.dataflow import Step, Value

INDEX_BYTES = 8
COVER = 8
"""A copy is hidden by steps that touch this many times its bytes."""


def overlap_transfers(order: list[Step]) -> list[Step]:
    dones = {step.reads[-1].op: step for step in order if step.op.opcode == "copy-done"}
    if not dones:
        return order
    starts = [step for step in order if step.op in dones]
    others = [step for step in order if step.op not in dones and step.op.opcode != "copy-done"]
    others = _indices_first(others, starts)

    # Position i is just before others[i].
    ready: dict[Value, int] = {}
    needed: dict[Value, int] = {}
    overwritten: dict[Value, int] = {}
    for i, step in enumerate(others):
        ready.update({value: i + 1 for value in step.writes if value.op is step.op})
        for value in step.reads:
            needed.setdefault(value, i)
        for operand in step.updates.values():
            overwritten[step.reads[operand]] = i
    for start in starts:
        ready[start.writes[0]] = max(ready.get(value, 0) for value in start.reads)
    work = [0, *itertools.accumulate(map(_bytes_touched, others))]

    places: dict[Op, tuple[int, int]] = {}
    for start in reversed(starts):
        result = start.writes[0]
        first = ready[result]
        limits = [overwritten[v] for v in start.reads if overwritten.get(v, -1) >= first]
        last = min([needed.get(result, len(others)), *limits])
        cover = COVER * _bytes_moved(start)
        if result.space == DEVICE_MEMORY:
            first = max(first, min(last, bisect.bisect_right(work, work[last] - cover) - 1))
        else:
            last = min(last, max(first, bisect.bisect_left(work, work[first] + cover)))
        places[start.op] = first, last
        for value in start.reads:
            needed[value] = min(needed.get(value, first), first)

    before: list[list[Step]] = [[] for _ in work]
    for start in starts:
        first, last = places[start.op]
        before[first].append(start)
        before[last].append(dones[start.op])
    for steps, other in zip(before, others):
        steps.append(other)
    return [step for steps in before for step in steps]


def _indices_first(steps: list[Step], starts: list[Step]) -> list[Step]:
    """A loop would step its counter last, but the next slice cannot be fetched without it."""
    wanted = {value for start in starts for value in start.reads}

    def is_index(step: Step) -> bool:
        return (
            step.op.opcode == "fusion"
            and not wanted.isdisjoint(step.writes)
            and all(value.size <= INDEX_BYTES for value in (*step.reads, *step.writes))
            and all(value.op.opcode in ("parameter", "constant") for value in step.reads)
        )

    return sorted(steps, key=lambda step: not is_index(step))


def _bytes_touched(step: Step) -> int:
    return sum(value.size for value in (*step.reads, *step.writes))


def _bytes_moved(start: Step) -> int:
    return (start.reads[1] if start.updates else start.writes[0]).size
