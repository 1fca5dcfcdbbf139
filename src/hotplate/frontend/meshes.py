"""Shardy's meshes and sharding attributes, as tilings."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import sdy

from hotplate.frontend.scope import Program
from hotplate.ir.errors import CompileError, UnsupportedError
from hotplate.ir.sharding import WHOLE, Sharding, Tiling, product


def per_value(attribute: ir.Attribute) -> list[ir.Attribute]:
    return list(sdy.TensorShardingPerValueAttr(attribute).shardings)


def mesh_of(program: Program, sharding: ir.Attribute) -> ir.Attribute:
    mesh = sdy.TensorShardingAttr(sharding).mesh_or_ref
    if isinstance(mesh, ir.FlatSymbolRefAttr):
        return program.symbols[mesh.value].attributes["mesh"]
    return mesh


def only_device(program: Program, sharding: ir.Attribute) -> int | None:
    """The partition that a sharding names, if it puts everything on one."""
    mesh = sdy.MeshAttr(mesh_of(program, sharding))
    return mesh.device_ids[0] if len(mesh.device_ids) == 1 and not mesh.axes else None


def axes_of(program: Program, attribute: ir.Attribute) -> dict[str, Tiling]:
    """The axes of a mesh, by name."""
    mesh = sdy.MeshAttr(attribute)
    sizes = {axis.name: axis.size for axis in map(sdy.MeshAxisAttr, mesh.axes)}
    stride = math.prod(sizes.values())
    if stride not in (1, program.partitions):
        raise CompileError(f"a mesh has {stride} devices, but the program {program.partitions}")
    places = sorted(range(stride), key=list(mesh.device_ids or range(stride)).__getitem__)
    axes = {}
    for name, size in sizes.items():
        stride //= size
        held = tuple(place // stride % size for place in places)
        axes[name] = Tiling(size, held) if size > 1 else WHOLE
    return axes


def decode(program: Program, attribute: ir.Attribute, rank: int) -> Sharding:
    sharding: Sharding | None = program.decoded.get((attribute, rank))
    if sharding is None:
        axes = axes_of(program, mesh_of(program, attribute))
        sharding = program.decoded[attribute, rank] = over(axes, axes, attribute, rank)
    return sharding


def over(
    names: Container[str], axes: dict[str, Tiling], attribute: ir.Attribute, rank: int
) -> Sharding:
    """What a sharding says about the named axes."""

    def tiling(references: Iterable[ir.Attribute]) -> Tiling:
        parts = (
            _part(axes[r.name], r) for r in map(sdy.AxisRefAttr, references) if r.name in names
        )
        return product(parts)

    source = sdy.TensorShardingAttr(attribute)
    dimensions = [tiling(sdy.DimensionShardingAttr(d).axes) for d in source.dimension_shardings]
    unreduced = tiling(source.unreduced_axes)
    if unreduced and "unreduced={" not in str(attribute).replace("=sum{", "={"):
        raise UnsupportedError(f"the sharding {attribute}, whose pending reduction is not a sum")
    return Sharding(tuple(dimensions) or (WHOLE,) * rank, unreduced)


def _part(axis: Tiling, reference: Any) -> Tiling:
    if reference.sub_axis_info is None:
        return axis
    part = sdy.SubAxisInfoAttr(reference.sub_axis_info)
    return axis.major(part.pre_size * part.size).beyond(axis.major(part.pre_size))
