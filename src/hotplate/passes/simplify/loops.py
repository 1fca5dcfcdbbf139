"""Simplifies a loop with what is known about its state.

An element of the state that changes by a fixed step is a counter; with a step of zero it is
invariant. Constant invariants are made again inside the body, equal counters are merged, and the
body learns the range of each counter. The state that this leaves unused goes in `prune`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from hotplate.ir.graph import Computation, Op
from hotplate.ir.rewriting import Replacement, has_side_effect, inline
from hotplate.passes.simplify.control import is_free, remake
from hotplate.passes.simplify.engine import Rules, Simplifier
from hotplate.passes.simplify.patterns import splat
from hotplate.passes.simplify.ranges import Range

RULES = Rules()


class Facts(NamedTuple):
    """What the body may assume, by position in the state."""

    constants: dict[int, Op]
    duplicates: dict[int, int]
    ranges: dict[int, Range]

    def positions(self) -> set[int]:
        return {*self.constants, *self.duplicates, *self.ranges}


@RULES.on("while")
def simplify_loop(b: Simplifier, op: Op) -> Replacement:
    condition, body, state = op.attrs["condition"], op.attrs["body"], op.operands
    used = set[int]() if body in b.session.finished else None
    # Simplifying inlines calls, which can reveal more counters; a third look would rarely pay.
    for _ in range(2):
        facts = _facts(b, condition, body, state)
        if used is not None and facts.positions() <= used:
            break
        condition, body = _specialise(b, condition, body, facts)
        used = facts.positions()
    b.session.finished.add(body)

    attrs = {**op.attrs, "condition": condition, "body": body}
    steps = _steps(body)
    trips = _trip_count(condition, state, steps)
    if trips is not None and not any(map(has_side_effect, condition.ops)):
        if trips <= 1:
            return inline(b, body, state) if trips else state
        attrs["trip_count"] = trips
    results = b.unpack(b.keep_loop(Op("while", state, op.type, attrs, op.location)))
    for index, step in steps.items():
        if step == 0:
            results[index] = state[index]
    return results


def _steps(body: Computation) -> dict[int, int]:
    """How much each counter grows in a trip."""
    steps = {}
    for index, (before, after) in enumerate(zip(body.parameters, body.results)):
        if after is before:
            steps[index] = 0
        elif after.opcode == "add" and after.dtype.is_integer and not after.shape:
            x, step = after.operands
            if x is before and (amount := splat(step)) is not None:
                steps[index] = amount
    return steps


def _upper_limit(condition: Computation) -> tuple[int, Op] | None:
    """The position of `i` and the limit, if the loop runs while `i < limit`."""
    (test,) = condition.results
    if test.opcode == "compare" and test.attrs["direction"] == "LT":
        counter, limit = test.operands
        if counter.opcode == "parameter" and counter.dtype.is_integer:
            return counter.attrs["number"], limit
    return None


def _trip_count(condition: Computation, state: Sequence[Op], steps: dict[int, int]) -> int | None:
    if splat(condition.results[0]) is False:
        return 0
    found = _upper_limit(condition)
    if found is None:
        return None
    index, limit = found
    if limit.opcode == "parameter" and steps.get(limit.attrs["number"]) == 0:
        limit = state[limit.attrs["number"]]
    start, stop, step = splat(state[index]), splat(limit), steps.get(index, 0)
    if start is None or stop is None or step <= 0:
        return None
    trips = max(-((start - stop) // step), 0)
    wraps = start + trips * step > Range.whole(limit.dtype).high
    return None if wraps else int(trips)


def _facts(b: Simplifier, condition: Computation, body: Computation, state: Sequence[Op]) -> Facts:
    facts = Facts({}, {}, {})
    steps = _steps(body)
    trips, limited = _trip_count(condition, state, steps), _upper_limit(condition)
    first: dict[tuple[Op, int], int] = {}
    for index, step in steps.items():
        start = state[index]
        if step == 0 and is_free(start):
            facts.constants[index] = start
        elif first.setdefault((start, step), index) != index:
            facts.duplicates[index] = first[start, step]
        elif start.dtype.is_integer:
            known, whole = b.range(start), Range.whole(start.dtype)
            if step and trips:
                travel = step * (trips - 1)
                known = Range(known.low + min(travel, 0), known.high + max(travel, 0))
            elif step == 1 and limited and limited[0] == index:
                known = Range(known.low, max(known.low, whole.high - 1))
            elif step:
                continue
            if known != whole and known.within(whole):
                facts.ranges[index] = known
    return facts


def _specialise(
    b: Simplifier, condition: Computation, body: Computation, facts: Facts
) -> tuple[Computation, Computation]:
    def bind(inner: Simplifier, parameters: list[Op]) -> list[Op]:
        arguments = list(parameters)
        for index, constant in facts.constants.items():
            arguments[index] = remake(inner, constant)
        for index, original in facts.duplicates.items():
            arguments[index] = parameters[original]
        return arguments

    def bind_with_ranges(inner: Simplifier, parameters: list[Op]) -> list[Op]:
        for index, known in facts.ranges.items():
            inner.assume(parameters[index], known)
        return bind(inner, parameters)

    invariant = [i for i, (x, y) in enumerate(zip(body.parameters, body.results)) if x is y]
    body = b.session.simplify(body, bind_with_ranges)
    for index in invariant:
        body.results[index] = body.parameters[index]
    return b.session.simplify(condition, bind), body
