"""Puts values in host memory where the program asks, and moves them by asynchronous transfers."""

from __future__ import annotations

from dataclasses import replace

from hotplate.ir.graph import Computation, Module
from hotplate.ir.rewriting import CONTROL, computations, rewrite_module
from hotplate.ir.types import DEVICE_MEMORY
from hotplate.passes.context import PassContext
from hotplate.passes.offloading.pipelining import pipeline_transfers
from hotplate.passes.offloading.placement import Placer, concerns_host, space_named


def offload(module: Module, context: PassContext) -> Module:
    entry = module.entry
    given, wanted = (
        [space_named(kind) for kind in module.attrs[key]]
        if key in module.attrs
        else [op.array.space for op in ops]
        for key, ops in (
            ("parameter_memory_kinds", entry.parameters),
            ("result_memory_kinds", entry.results),
        )
    )
    affected: set[Computation] = set()
    for computation in computations(entry, CONTROL):
        if concerns_host(computation, affected):
            affected.add(computation)
    if not affected and {*given, *wanted} <= {DEVICE_MEMORY}:
        return module
    module = replace(module, entry=Placer(entry, given, affected).finish(wanted))
    return rewrite_module(module, {"while": pipeline_transfers})
