"""Importers of StableHLO's collectives.

A program has one replica, so whatever way an operation numbers its peers, its groups become groups
of partitions. An operation on several arrays becomes one for each.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from jaxlib.mlir import ir

from hotplate.frontend import meshes
from hotplate.frontend.scope import Importer, Scope
from hotplate.ir.errors import CompileError, UnsupportedError
from hotplate.ir.graph import Op
from hotplate.ir.sharding import Groups, product
from hotplate.ir.types import U32, ArrayType

_COUNT_REPLICAS = ("stablehlo.all_gather", "stablehlo.all_reduce", "stablehlo.reduce_scatter")
"""Unless told otherwise, these name replicas even when they work across partitions."""


def _rows(scope: Scope, op: ir.Operation, name: str) -> Groups:
    attribute = op.attributes[name]
    if not isinstance(attribute, ir.DenseElementsAttr):
        return _along_axes(scope, str(attribute))
    count, width = attribute.type.shape
    flat = scope.integers(op, name) if count * width else ()
    return tuple(
        tuple(p for p in flat[i * width : (i + 1) * width] if p >= 0) for i in range(count)
    )


def _along_axes(scope: Scope, text: str) -> Groups:
    """Groups that are written as axes of a mesh, for which the bindings have no accessors."""
    mesh = re.search(r"mesh = @([\w.$]+)", text)
    names = re.findall(r'axis_ref<name = "([^"\\]*)">', text)
    if mesh is None or len(names) != text.count("axis_ref<"):
        raise UnsupportedError(f"the replica groups {text}", scope.location)
    axes = meshes.axes_of(scope.program, scope.program.symbols[mesh[1]].attributes["mesh"])
    across = product([axes.pop(name) for name in names])
    alone = tuple((partition,) for partition in range(scope.program.partitions))
    return across.groups(within=product(axes.values())) or alone


def _groups(scope: Scope, op: ir.Operation) -> Groups:
    everybody = tuple(range(scope.program.partitions))
    if "channel_handle" not in op.attributes:
        return tuple((partition,) for partition in everybody)
    if op.name in _COUNT_REPLICAS and "use_global_device_ids" not in op.attributes:
        return (everybody,)
    groups = _rows(scope, op, "replica_groups") or (everybody,)
    members = sorted(p for group in groups for p in group)
    partial = op.name == "stablehlo.collective_broadcast" and set(members) <= set(everybody)
    if members != list(everybody) and not partial:
        raise CompileError(f"{op.name}: groups {groups} do not divide {len(everybody)} partitions")
    return groups


def _grouped(opcode: str, **names: str) -> Callable[..., list[Op]]:
    def importer(scope: Scope, op: ir.Operation, *operands: Op) -> list[Op]:
        groups = _groups(scope, op)
        types = scope.leaf_types(op.results, op)
        attrs: dict[str, Any] = {ours: op.attributes[name].value for ours, name in names.items()}
        if len(op.regions):  # The combiner may work in a wider type.
            attrs["to_apply"] = scope.region(op)
            operands = tuple(scope.convert(x, t.dtype) for x, t in zip(operands, types))
        if len(groups) == scope.program.partitions:
            return list(operands)
        return [
            scope.emit(opcode, [x], type_, replica_groups=groups, **attrs)
            for x, type_ in zip(operands, types)
        ]

    return importer


def _permute(scope: Scope, op: ir.Operation, x: Op) -> Op:
    pairs, partitions = _rows(scope, op, "source_target_pairs"), scope.program.partitions
    if not pairs:
        return scope.full_like(x, 0)
    if partitions == 1 or "channel_handle" not in op.attributes:
        return x
    if max(map(max, pairs)) >= partitions:
        raise CompileError(f"{op.name}: the pairs {pairs} go beyond {partitions} partitions")
    return scope.emit("collective-permute", [x], x.type, source_target_pairs=pairs)


def _partition_id(scope: Scope, op: ir.Operation) -> Op:
    if scope.program.partitions == 1:
        return scope.constant(0, U32)
    return scope.emit("partition-id", (), ArrayType(U32, ()))


IMPORTERS: dict[str, Importer] = {
    "stablehlo.all_gather": _grouped("all-gather", dimension="all_gather_dim"),
    "stablehlo.all_reduce": _grouped("all-reduce"),
    "stablehlo.all_to_all": _grouped(
        "all-to-all", split_dimension="split_dimension", concat_dimension="concat_dimension"
    ),
    "stablehlo.collective_broadcast": _grouped("collective-broadcast"),
    "stablehlo.collective_permute": _permute,
    "stablehlo.partition_id": _partition_id,
    "stablehlo.reduce_scatter": _grouped("reduce-scatter", dimension="scatter_dimension"),
    "stablehlo.replica_id": lambda scope, op: scope.constant(0, U32),
}
