"""Turns a program over whole arrays into the program that each partition runs on its shards.

The frontend has written Shardy's choice of shardings as `sharding-constraint` operations. They
only steer: every value carries the sharding that it really has, so a constraint, or the lack of
one, can cost communication but cannot change a result.
"""

from __future__ import annotations

from hotplate.ir.graph import Module
from hotplate.passes.context import PassContext


def partition(module: Module, context: PassContext) -> Module:
    if module.partitions == 1:
        return module
    # Most programs have one partition, and need not wait for this import.
    from hotplate.passes.partition.partitioner import partition_module

    return partition_module(module, context)
