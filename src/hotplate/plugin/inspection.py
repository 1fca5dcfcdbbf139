"""Lowers `jax.debug.inspect_array_sharding`, whose callback the partitioner calls."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any

from jaxlib import xla_client
from jaxlib.mlir import ir

from hotplate.plugin.callbacks import last_operation


def wrap(rule: Callable[..., Sequence[Any]]) -> Callable[..., Sequence[Any]]:
    def inspect(ctx: Any, value: Any, **parameters: Any) -> Sequence[Any]:
        from hotplate.passes.partition.partitioner import INSPECTORS

        kept = ctx.module_context.keepalives
        before = len(kept)
        results = rule(ctx, value, **parameters)
        if len(kept) > before:  # Otherwise there is one device, and JAX has answered already.
            receive = kept[-1]

            def report(message: bytes) -> None:
                sharding = xla_client.OpSharding()
                sharding.ParseFromString(message)
                receive(xla_client.HloSharding.from_proto(sharding))

            name = os.urandom(16).hex()  # No cached executable may stand in for this compile.
            INSPECTORS[name] = report
            kept.append(report)
            last_operation().attributes["backend_config"] = ir.StringAttr.get(name)
        return results

    return inspect
