"""Lowers `pure_callback`, `io_callback`, `debug.print` and checkify's errors.

A program names each callback by where it was called from, never by its address, so the program can
be cached. The function itself waits in the runtime's table for as long as the lowering lives.
"""

from __future__ import annotations

import collections
import hashlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from jax._src import callback as jax_callback
from jax._src import mesh, sharding_impls
from jaxlib.mlir import ir

_uses: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)


def register(platform: str) -> None:
    emit = jax_callback.emit_python_callback

    def emit_here_too(ctx: Any, *args: Any, **options: Any) -> Any:
        context = ctx.module_context
        if tuple(context.platforms) != (platform,):
            return emit(ctx, *args, **options)
        as_cpu = context.replace(platforms=("cpu",), backend=None, host_callbacks=[])
        results, token, function = emit(ctx.replace(module_context=as_cpu), *args, **options)
        function = _outside_any_mesh(function)
        context.add_keepalive(function)
        _retarget(function)
        return results, token, function

    jax_callback.emit_python_callback = emit_here_too


def _outside_any_mesh(function: Callable[..., Any]) -> Callable[..., Any]:
    """The first device runs on the caller's thread, whose mesh the other devices' threads lack."""

    def call(*arguments: Any) -> Any:
        with (
            mesh.use_abstract_mesh(mesh.empty_abstract_mesh),
            sharding_impls._internal_use_concrete_mesh(mesh.empty_concrete_mesh),
        ):
            return function(*arguments)

    return call


def last_operation() -> ir.Operation:
    operations = ir.InsertionPoint.current.block.operations
    return operations[len(operations) - 1].operation


def _retarget(function: Any) -> None:
    """Turns the call that JAX has just emitted for XLA into ours."""
    from hotplate.plan.executable import HOST_CALLBACK_TARGET
    from hotplate.runtime.library.callbacks import CALLBACKS

    call = last_operation()
    origin = f"{call.location}{[str(x.type) for x in (*call.operands, *call.results)]}"
    site = hashlib.sha256(origin.encode()).hexdigest()[:16]
    name = f"{site}.{next(_uses[site])}"
    CALLBACKS[name] = function
    call.attributes["call_target_name"] = ir.StringAttr.get(HOST_CALLBACK_TARGET)
    call.attributes["backend_config"] = ir.StringAttr.get(name)
    call.attributes["api_version"] = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), 1)
    del call.attributes["mhlo.backend_config"]
