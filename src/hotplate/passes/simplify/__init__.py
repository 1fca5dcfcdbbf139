"""The simplifier: inlining, common subexpressions, folding and algebra, in one forward walk.

A rule is legal if it gives the same values, NaNs and signed zeros included, and never more work.
None reassociates floats, so a scalar such as a learning rate stays a constant of its own.
"""

from __future__ import annotations

from dataclasses import replace

from hotplate.ir.graph import Module
from hotplate.passes.context import PassContext
from hotplate.passes.prune import prune
from hotplate.passes.simplify import (
    algebra,
    combining,
    control,
    folding,
    indexing,
    loops,
    movement,
    orientation,
)
from hotplate.passes.simplify.engine import Session, index_rules

RULES = index_rules(
    folding.RULES,
    movement.RULES,
    orientation.RULES,
    algebra.RULES,
    indexing.RULES,
    combining.RULES,
    control.RULES,
    loops.RULES,
)


def simplify(module: Module, context: PassContext) -> Module:
    entry = Session(RULES).simplify(module.entry)
    return prune(replace(module, entry=entry), context)
