"""Fusion: every computing operation ends up inside a `fusion`, which becomes one kernel."""

from __future__ import annotations

from hotplate.ir.graph import Module
from hotplate.ir.rewriting import map_computations
from hotplate.kernel.policy import policy_for
from hotplate.passes.context import PassContext
from hotplate.passes.fusion.grouping import Grouping
from hotplate.passes.fusion.outlining import outline


def fuse(module: Module, context: PassContext) -> Module:
    policy = policy_for(context.target)
    return map_computations(module, lambda each: outline(each, Grouping(each, policy).run()))
