"""Runs Shardy's propagation, and imports its choices as `sharding-constraint` operations.

A program of one partition needs none of this: its constraints vanish and shard_map is a call.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from jaxlib.mlir import ir, passmanager
from jaxlib.mlir.dialects import sdy, stablehlo

from hotplate.frontend import meshes, operations
from hotplate.frontend.scope import Importer, Program, Scope, Value, flatten, nest
from hotplate.ir.errors import CompileError, UnsupportedError
from hotplate.ir.graph import Op
from hotplate.ir.sharding import WHOLE, Sharding, product
from hotplate.ir.types import TOKEN

_SHARDING = "sdy.sharding"
_HINTS = "mhlo.frontend_attributes"
_WHOLE_DIMENSIONS = {"chlo.erf": 0, "chlo.top_k": 1, "hotplate_fma": 0, "hotplate_threefry": 0}
"""Operations of ours that Shardy does not know, and how many last dimensions each needs whole."""
_FACTORS = "ijklmnopqrstuvw"
_PROPAGATION = (
    "builtin.module("
    "func.func(stablehlo-legalize-composite-to-call{except=chlo.erf,chlo.top_k}),"
    "sdy-propagation-pipeline)"
)


def propagate(source: ir.Module) -> None:
    """Has Shardy choose a sharding for every value of a module, in place."""
    stablehlo.register_stablehlo_passes()
    source.operation.walk(_give_rule)
    try:
        passmanager.PassManager.parse(_PROPAGATION).run(source.operation)
    except ir.MLIRError as error:
        raise CompileError(f"the program's shardings are inconsistent: {error}") from None


def _give_rule(op: ir.Operation) -> ir.WalkResult:
    key = {"stablehlo.composite": "name", "stablehlo.custom_call": "call_target_name"}.get(op.name)
    whole = _WHOLE_DIMENSIONS.get(op.attributes[key].value) if key else None
    if whole is not None and 0 < len(shape := op.operands[0].type.shape) < len(_FACTORS):
        op.attributes["sdy.sharding_rule"] = ir.Attribute.parse(_rule(op, shape, whole))
    return ir.WalkResult.ADVANCE


def _rule(op: ir.Operation, shape: list[int], whole: int) -> str:
    """In Shardy's notation: all arrays line up, but for the `whole` last dimensions."""
    batch = len(shape) - whole
    sizes = [*shape, *op.results[0].type.shape[batch:]]
    operand, own = _FACTORS[: len(shape)], _FACTORS[len(shape) : len(sizes)]
    operands = ", ".join([f"[{', '.join(operand)}]"] * len(op.operands))
    results = ", ".join([f"[{', '.join(operand[:batch] + own)}]"] * len(op.results))
    extents = ", ".join(f"{factor}={size}" for factor, size in zip(_FACTORS, sizes))
    replicated = f" need_replication={{{', '.join(operand[batch:] + own)}}}" if whole else ""
    return f"#sdy.op_sharding_rule<({operands})->({results}) {{{extents}}}{replicated}, custom>"


def signature(
    program: Program, annotations: Sequence[Any], values: Sequence[Op]
) -> tuple[Sharding | None, ...]:
    """The shardings written beside the arguments, or the results, of `main`."""
    for entry in annotations:
        if "mhlo.sharding" in entry and entry["mhlo.sharding"].value != "{replicated}":
            raise UnsupportedError("GSPMD's shardings: leave jax_use_shardy_partitioner on")
    return tuple(
        meshes.decode(program, entry[_SHARDING], len(x.shape)).fitting(x.shape)
        if _SHARDING in entry
        else None
        for entry, x in zip(annotations, values)
    )


def constraining(importers: Mapping[str, Importer]) -> dict[str, Importer]:
    """The same importers, with each result constrained to the sharding that Shardy chose."""

    def wrap(importer: Importer) -> Importer:
        def wrapped(scope: Scope, op: ir.Operation, *operands: Value) -> Op | Sequence[Value]:
            first = len(scope.ops)
            imported = importer(scope, op, *operands)
            shardings = []
            if _SHARDING in op.attributes:
                shardings = scope.attribute(op, _SHARDING, meshes.per_value)
            if op.name == "stablehlo.custom_call":
                _describe_call(scope, op, shardings, scope.ops[first:])
            if not shardings:
                return imported
            results = flatten([imported] if isinstance(imported, Op) else imported)
            if len(shardings) != len(results):
                return imported
            return nest(op.results, [_constrain(scope, *pair) for pair in zip(results, shardings)])

        return wrapped

    return {name: wrap(importer) for name, importer in importers.items()}


def _describe_call(
    scope: Scope, op: ir.Operation, shardings: Sequence[ir.Attribute], imported: Sequence[Op]
) -> None:
    """Notes the one device that makes a custom call, or that it treats leading dimensions apart."""
    attrs = {}
    if shardings and (device := meshes.only_device(scope.program, shardings[0])) is not None:
        attrs["device"] = device
    if _HINTS in op.attributes and "num_batch_dims" in op.attributes[_HINTS]:
        attrs["batch_rank"] = int(op.attributes[_HINTS]["num_batch_dims"].value)
    for call in imported:
        if call.opcode == "custom-call":
            call.attrs = {**call.attrs, **attrs}


def _constrain(scope: Scope, x: Op, attribute: ir.Attribute, *, scalars: bool = False) -> Op:
    """Shardy also annotates the scalars inside reducers, where the partitioner never looks."""
    if scope.program.partitions == 1 or x.dtype is TOKEN:
        return x
    sharding = meshes.decode(scope.program, attribute, len(x.shape))
    if x.shape or scalars or sharding.unreduced:
        return scope.emit("sharding-constraint", [x], x.type, sharding=sharding)
    return x


def _constraint(scope: Scope, op: ir.Operation, x: Op) -> list[Value]:
    return [_constrain(scope, x, op.attributes["sharding"])]


def _collective(scope: Scope, op: ir.Operation, x: Op) -> list[Value]:
    """Shardy's collectives leave the whole array as it is, and only change its sharding."""
    return [_constrain(scope, x, op.attributes["out_sharding"], scalars=True)]


def _manual_computation(scope: Scope, op: ir.Operation, *operands: Op) -> list[Value]:
    body = scope.region(op)
    if scope.program.partitions == 1:
        return nest(op.results, scope.call(body, operands))
    inputs, outputs = (
        meshes.per_value(op.attributes[f"{side}_shardings"]) for side in ("in", "out")
    )
    names = list(sdy.ManualAxesAttr(op.attributes["manual_axes"]))
    used = (meshes.mesh_of(scope.program, sharding) for sharding in inputs + outputs)
    axes = next(filter(None, (meshes.axes_of(scope.program, mesh) for mesh in used)), {})

    def manual_parts(shardings: list[ir.Attribute], values: Sequence[Op]) -> tuple[Sharding, ...]:
        return tuple(meshes.over(names, axes, s, len(x.shape)) for s, x in zip(shardings, values))

    results = scope.emit_many(
        "manual-computation",
        [_constrain(scope, x, sharding) for x, sharding in zip(operands, inputs)],
        scope.leaf_types(op.results, op),
        to_apply=body,
        axes=product(axes.get(name, WHOLE) for name in names),
        in_shardings=manual_parts(inputs, operands),
        out_shardings=manual_parts(outputs, body.results),
    )
    return [_constrain(scope, x, sharding) for x, sharding in zip(results, outputs)]


_COLLECTIVES = (
    "all_gather", "all_reduce", "all_slice", "all_to_all", "collective_permute", "reduce_scatter",
    "replicated_to_unreduced", "sharded_to_unreduced",
)  # fmt: skip

IMPORTERS: dict[str, Importer] = {
    "sdy.constant": operations.IMPORTERS["stablehlo.constant"],
    "sdy.manual_computation": _manual_computation,
    "sdy.propagation_barrier": lambda scope, op, *operands: operands,
    "sdy.reshard": _constraint,
    "sdy.sharding_constraint": _constraint,
    "sdy.sharding_group": lambda *_: (),
}
IMPORTERS.update({f"sdy.{name}": _collective for name in _COLLECTIVES})
