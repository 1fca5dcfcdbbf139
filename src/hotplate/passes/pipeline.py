"""The passes, in order, and the pipeline that each vendor gets.

A pass is a function `(Module, PassContext) -> Module` in a file of its own. It has one row here,
which gives it a stable name and says whose devices it serves.
"""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Callable, Iterable
from typing import NamedTuple

from hotplate.ir.errors import CompileError
from hotplate.ir.graph import Module
from hotplate.ir.rewriting import CONTROL, computations
from hotplate.passes.boundary import apply_boundary_layouts
from hotplate.passes.collectives import lower_collectives
from hotplate.passes.complex import split_complex
from hotplate.passes.context import PassContext
from hotplate.passes.expand import expand
from hotplate.passes.fresh_state import freshen_state
from hotplate.passes.fusion import fuse
from hotplate.passes.fusion.loops import fuse_loops
from hotplate.passes.hoist import hoist
from hotplate.passes.layouts import assign_layouts
from hotplate.passes.offloading import offload
from hotplate.passes.partition import partition
from hotplate.passes.products.lookups import multiply_tables
from hotplate.passes.products.prepare import prepare_products
from hotplate.passes.products.rewrite import rewrite_products
from hotplate.passes.products.weights import pack_weights
from hotplate.passes.ranks import lower_ranks
from hotplate.passes.simplify import simplify
from hotplate.passes.sink import sink
from hotplate.passes.tiling import tile_chains

CPU = frozenset({"cpu"})
NVIDIA = frozenset({"nvidia"})
AMD = frozenset({"amd"})
GPU = NVIDIA | AMD

Observer = Callable[[str, Module], None]
"""Is shown each pass's name and its output, to verify, dump or time it."""


class Pass(NamedTuple):
    name: str
    run: Callable[[Module, PassContext], Module]
    vendors: frozenset[str] = CPU | GPU


def _on_demand(path: str, *opcodes: str) -> Callable[[Module, PassContext], Module]:
    """A pass that is imported only once a module has one of the operations that it rewrites."""
    file, _, function = f"{__package__}.{path}".rpartition(".")

    def run(module: Module, context: PassContext) -> Module:
        if any(op.opcode in opcodes for c in computations(module.entry, CONTROL) for op in c.ops):
            module = getattr(importlib.import_module(file), function)(module, context)
        return module

    return run


PASSES: list[Pass] = [
    # Partition.
    Pass("partition", partition),
    Pass("lower-collectives", lower_collectives),
    # Simplify and expand.
    Pass("boundary-layouts", apply_boundary_layouts),
    Pass("expand", expand),
    Pass("simplify", simplify),
    Pass("split-complex", split_complex),
    Pass("lower-ranks", lower_ranks),
    Pass("hoist", hoist),
    Pass("sink", sink),
    # Offload.
    Pass("offload", offload),
    # Fuse and assign layouts.
    Pass("wrap-sorts", _on_demand("sorting.wrap_sorts", "sort", "topk")),
    Pass("fuse-attention", _on_demand("attention.fuse_attention", "dot"), GPU),
    Pass("multiply-tables", multiply_tables),
    Pass("tile-chains", tile_chains, CPU),
    Pass("pack-weights", pack_weights, CPU),
    Pass("prepare-products", prepare_products),
    Pass("rewrite-products", rewrite_products),
    Pass(
        "split-reductions",
        _on_demand("split_reductions.split_reductions", "reduce", "cumulative"),
        GPU,
    ),
    Pass("freshen-state", freshen_state, CPU),
    Pass("fuse-loops", fuse_loops),
    Pass("fuse", fuse),
    Pass("assign-layouts", assign_layouts),
]


class Pipeline:
    """Passes for one vendor. Building one with another vendor's pass is an error."""

    def __init__(self, vendor: str, passes: Iterable[Pass]) -> None:
        self.passes = tuple(passes)
        for step in self.passes:
            if vendor not in step.vendors:
                served = ", ".join(sorted(step.vendors))
                raise CompileError(f"pass '{step.name}' serves {served}, not {vendor}")

    @classmethod
    def default(cls, vendor: str) -> Pipeline:
        return cls(vendor, (step for step in PASSES if vendor in step.vendors))

    @classmethod
    def named(cls, vendor: str, names: Iterable[str]) -> Pipeline:
        return cls(vendor, map(find_pass, names))

    def run(self, module: Module, context: PassContext, observe: Observer | None = None) -> Module:
        for step in self.passes:
            module = step.run(module, context)
            if observe is not None:
                observe(step.name, module)
        return module


def find_pass(name: str) -> Pass:
    by_name = {step.name: step for step in PASSES}
    if name not in by_name:
        nearest = difflib.get_close_matches(name, by_name, n=1)
        hint = f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(by_name)}"
        raise CompileError(f"no pass is named '{name}': {hint}")
    return by_name[name]
