"""Fusion: every computing operation ends up inside a `fusion`, which becomes one kernel."""

from __future__ import annotations

from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.rewriting import CONTROL, computations, map_computations
from hotplate.kernel.policy import policy_for
from hotplate.passes.context import PassContext
from hotplate.passes.fusion.grouping import Grouping
from hotplate.passes.fusion.outlining import outline

UNKNOWN_TRIPS = 100


def fuse(module: Module, context: PassContext) -> Module:
    policy = policy_for(context.target)
    repeats = _repeats(module)

    def fuse_one(computation: Computation) -> Computation:
        count = repeats.get(tuple(computation.parameters[:1]), 1)
        return outline(computation, Grouping(computation, policy).run(), count)

    return map_computations(module, fuse_one)


def _repeats(module: Module) -> dict[tuple[Op, ...], int]:
    """About how often each computation runs. It is known by its first parameter."""
    repeats: dict[tuple[Op, ...], int] = {}
    for caller in reversed(computations(module.entry, CONTROL)):
        outer = repeats.get(tuple(caller.parameters[:1]), 1)
        for op in caller.ops:
            if op.opcode in CONTROL:
                trips = op.attrs.get("trip_count", UNKNOWN_TRIPS) if op.opcode == "while" else 1
                for callee in op.called():
                    if callee.parameters:
                        repeats[callee.parameters[0],] = outer * trips
    return repeats
