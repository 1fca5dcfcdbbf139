"""Opens the gates at which JAX asks for a platform by name.

Most of these hooks are private to JAX, so `tests/plugin/test_lowering.py` has a test for each.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from jax._src import checkify, core, custom_partitioning, debugging, dispatch
from jax._src.interpreters import mlir
from jax._src.lax import lax, linalg, special
from jax._src.random import threefry2x32
from jaxlib.mlir.dialects import stablehlo

from hotplate.plugin import PLATFORM, callbacks, dlpack, ffi, inspection

LARGEST_UNROLLED_LU = 8

Rule = Callable[..., Sequence[Any]]

# JAX's rules for these on the CPU emit callbacks or calls to LAPACK, and we serve both.
_AS_ON_CPU = (
    checkify.check_p,
    debugging.debug_callback_p,
    debugging.debug_print_p,
    linalg.eig_p,
    linalg.eigh_p,
    linalg.geqp3_p,
    linalg.geqrf_p,
    linalg.hessenberg_p,
    linalg.householder_product_p,
    linalg.ormqr_p,
    linalg.schur_p,
    linalg.svd_p,
    linalg.tridiagonal_p,
)


@functools.cache
def register() -> None:
    rules = mlir._platform_specific_lowerings
    rules[PLATFORM].update({primitive: rules["cpu"][primitive] for primitive in _AS_ON_CPU})
    # Only the accelerators' rule keeps a move to or from host memory inside a program.
    rules[PLATFORM][dispatch.device_put_p] = rules["tpu"][dispatch.device_put_p]
    _as_one_operation(threefry2x32.threefry2x32_p, "hotplate_threefry")
    for name in "fma_p", "fmuladd_p":  # Newer than the version of StableHLO that we ask for.
        if hasattr(lax, name):
            _as_one_operation(getattr(lax, name), "hotplate_fma")
    _in_f64(special.lgamma_p)
    _in_f64(special.digamma_p)
    _override(linalg.lu_p, _lu)
    _override(linalg.tridiagonal_solve_p, _tridiagonal_solve)
    _lower_as_written(custom_partitioning.custom_partitioning_p)
    inspect = debugging.inspect_sharding_p
    _override(inspect, inspection.wrap(_generic_rule(inspect)))
    mlir._platforms_with_donation.append(PLATFORM)
    callbacks.register(PLATFORM)
    dlpack.register(PLATFORM)
    ffi.register(PLATFORM)


def _override(primitive: Any, rule: Rule) -> None:
    rules = mlir._platform_specific_lowerings
    entry = rules["cpu"].get(primitive) or mlir._lowerings[primitive]
    rules[PLATFORM][primitive] = dataclasses.replace(entry, rule=rule)


def _cpu_rule(primitive: Any) -> Rule:
    rule: Rule = mlir._platform_specific_lowerings["cpu"][primitive].rule
    return rule


def _generic_rule(primitive: Any) -> Rule:
    rule: Rule = mlir._lowerings[primitive].rule
    return rule


def _is_exporting(ctx: Any) -> bool:
    """An exported program may be run by anybody, so it must not hold our own custom calls."""
    return bool(ctx.module_context.lowering_parameters.for_export)


def _custom_call(ctx: Any, target: str, operands: Sequence[Any]) -> list[Any]:
    outputs = [mlir.aval_to_ir_type(ctx.module_context, aval) for aval in ctx.avals_out]
    results = stablehlo.CustomCallOp(outputs, operands, call_target_name=target).results
    annotate: Callable[..., Any] = mlir.lower_with_sharding_in_types
    return [annotate(ctx, x, aval) for x, aval in zip(results, ctx.avals_out)]


def _as_one_operation(primitive: Any, target: str) -> None:
    """Lowers an elementwise primitive to a custom call that the frontend knows."""

    def rule(ctx: Any, *operands: Any) -> Sequence[Any]:
        if _is_exporting(ctx):
            return _generic_rule(primitive)(ctx, *operands)
        aval = ctx.avals_out[0]
        alike = mlir.multi_broadcast_in_dim(ctx, operands, ctx.avals_in, aval.shape, aval.sharding)
        return _custom_call(ctx, target, alike)

    _override(primitive, rule)


def _in_f64(primitive: Any) -> None:
    """Types narrower than f64 get the function of the same name in `gamma.py`."""

    def rule(ctx: Any, x: Any) -> Sequence[Any]:
        if ctx.avals_in[0].dtype.itemsize == 8 or _is_exporting(ctx):
            return _generic_rule(primitive)(ctx, x)
        from hotplate.plugin import gamma

        function = getattr(gamma, primitive.name)
        results: Sequence[Any] = mlir.lower_fun(function, multiple_results=False)(ctx, x)
        return results

    _override(primitive, rule)


def _lower_as_written(primitive: Any) -> None:
    """A function with its own partitioning rule for XLA is partitioned here like any other."""

    def rule(ctx: Any, *operands: Any, call: Any, **_: Any) -> Sequence[Any]:
        results: Sequence[Any] = mlir.lower_fun(core.jaxpr_as_fun(call))(ctx, *operands)
        return results

    _override(primitive, rule)


def _lu(ctx: Any, a: Any) -> Sequence[Any]:
    (aval,) = ctx.avals_in
    if aval.dtype not in linalg._cpu_lapack_types:
        return _generic_rule(linalg.lu_p)(ctx, a)
    devices = getattr(ctx.module_context.axis_context, "num_devices", 1)
    if (
        not _is_exporting(ctx)
        and devices == 1
        and math.prod(aval.shape)
        and max(aval.shape[-2:]) <= LARGEST_UNROLLED_LU
    ):
        return _custom_call(ctx, "hotplate_lu", [a])
    return _cpu_rule(linalg.lu_p)(ctx, a)


def _tridiagonal_solve(ctx: Any, *operands: Any, perturb_singular: bool) -> Sequence[Any]:
    if not perturb_singular:
        return _cpu_rule(linalg.tridiagonal_solve_p)(ctx, *operands, perturb_singular=False)
    from hotplate.plugin.tridiagonal import solve_perturbed

    rule: Rule = mlir.lower_fun(solve_perturbed, multiple_results=False)
    return rule(ctx, *operands)
