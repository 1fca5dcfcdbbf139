"""Importers of custom calls: the ones that stand for our own operations, and the opaque rest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hotplate.frontend.decoding import array_type, dense_array, element_type, integers
from hotplate.frontend.operations import top_k
from hotplate.frontend.scope import Importer, Scope, Value, flatten, nest, scalar_attribute
from hotplate.ir import configs
from hotplate.ir.errors import UnsupportedError
from hotplate.ir.graph import Op
from hotplate.ir.types import ArrayType, Shape

_ARRAY_ATTRIBUTES = {
    ir.DenseBoolArrayAttr: np.bool_,
    ir.DenseI8ArrayAttr: np.int8,
    ir.DenseI16ArrayAttr: np.int16,
    ir.DenseI32ArrayAttr: np.int32,
    ir.DenseI64ArrayAttr: np.int64,
    ir.DenseF32ArrayAttr: np.float32,
    ir.DenseF64ArrayAttr: np.float64,
}


def _custom_call(scope: Scope, op: ir.Operation, *operands: Value) -> Sequence[Value]:
    importer = TARGETS.get(op.attributes["call_target_name"].value, _opaque)
    results = importer(scope, op, *flatten(operands))
    return nest(op.results, [results] if isinstance(results, Op) else flatten(results))


def _opaque(scope: Scope, op: ir.Operation, *operands: Op) -> list[Op]:
    """A call to a library. Layouts become transposes around it, so all its arrays are row-major."""
    attrs: dict[str, Any] = {"custom_call_target": op.attributes["call_target_name"].value}
    if config := _backend_config(scope, op):
        attrs["backend_config"] = config
    if scalar_attribute(op, "has_side_effect"):
        attrs["has_side_effect"] = True
    if aliases := _aliases(op):
        attrs["aliases"] = aliases
    types = scope.leaf_types(op.results, op)
    stored = [
        scope.reshape(scope.transpose(x, order), x.shape)
        for x, order in zip(operands, _orders(op, "operand_layouts", [x.array for x in operands]))
    ]
    results = scope.emit_many("custom-call", stored, types, **attrs)
    return [
        scope.transpose(
            scope.reshape(x, [x.shape[d] for d in order]), map(order.index, sorted(order))
        )
        for x, order in zip(results, _orders(op, "result_layouts", types))
    ]


def _orders(op: ir.Operation, name: str, types: Sequence[ArrayType]) -> list[Shape]:
    """The dimensions of each array, from major to minor."""
    if name in op.attributes and len(op.attributes[name]) == len(types):
        return [integers(layout)[::-1] for layout in op.attributes[name]]
    return [tuple(range(type_.rank)) for type_ in types]


def _aliases(op: ir.Operation) -> tuple[tuple[int, int], ...]:
    if "output_operand_aliases" not in op.attributes:
        return ()
    aliases = map(stablehlo.OutputOperandAlias, op.attributes["output_operand_aliases"])
    return tuple(((alias.output_tuple_indices or [0])[0], alias.operand_index) for alias in aliases)


def _backend_config(scope: Scope, op: ir.Operation) -> str:
    for name in "mhlo.backend_config", "backend_config":
        if name in op.attributes:
            config = op.attributes[name]
            if isinstance(config, ir.DictAttr):
                return configs.encode(_value(scope, op, config))
            return str(config.value_bytes.decode("latin-1"))
    return ""


def _value(scope: Scope, op: ir.Operation, attribute: ir.Attribute) -> Any:
    if isinstance(attribute, ir.DictAttr):
        return {item.name: _value(scope, op, item.attr) for item in attribute}
    if isinstance(attribute, ir.StringAttr):
        return attribute.value_bytes
    if isinstance(attribute, ir.BoolAttr):
        return np.bool_(attribute.value)
    if isinstance(attribute, ir.IntegerAttr | ir.FloatAttr):
        return np.array(attribute.value).astype(element_type(attribute.type, op).numpy)
    if isinstance(attribute, ir.DenseElementsAttr):
        type_ = array_type(attribute.type, op)
        return np.broadcast_to(dense_array(attribute, type_), type_.shape).ravel()
    if type(attribute) in _ARRAY_ATTRIBUTES:
        return np.array(list(attribute), _ARRAY_ATTRIBUTES[type(attribute)])
    raise UnsupportedError(f"the attribute {attribute} on a custom call", scope.location)


def _threefry(scope: Scope, op: ir.Operation, *words: Op) -> list[Op]:
    return scope.emit_many("threefry", words, [words[0].array] * 2)


def _placement(scope: Scope, op: ir.Operation, x: Op) -> list[Op]:
    kind = op.attributes["mhlo.frontend_attributes"]["_xla_buffer_placement"].value
    return scope.emit_many(
        "custom-call",
        [x],
        [x.array],
        custom_call_target="annotate_device_placement",
        backend_config=kind,
    )


def _allocate(scope: Scope, op: ir.Operation) -> Op:
    type_ = scope.result_type(op)
    return scope.full(type_.shape, 0, type_.dtype)


def _approximate_top_k(scope: Scope, op: ir.Operation, *operands: Op) -> list[Op]:
    """The exact answer, which meets every recall target."""
    values, labels = operands[:2]
    dimension = op.attributes["mhlo.backend_config"]["reduction_dim"].value
    count = scope.leaf_types(op.results, op)[0].shape[dimension]
    comparator = scope.program.function(op.attributes["called_computations"][0].value)
    (before,) = comparator.results
    compares_values = before.operands == tuple(comparator.parameters[:2])
    are_positions = labels.opcode == "iota" and labels.attrs["iota_dimension"] == dimension
    direction = before.attrs.get("direction")
    if compares_values and are_positions and direction in ("GT", "LT"):
        order = [d for d in range(len(values.shape)) if d != dimension] + [dimension]
        rows = scope.transpose(values, order)
        types = [ArrayType(x.dtype, (*rows.shape[:-1], count)) for x in (values, labels)]
        best = scope.emit_many("topk", [rows], types, k=count, largest=direction == "GT")
        return [scope.transpose(x, map(order.index, sorted(order))) for x in best]
    ordered = scope.emit_many(
        "sort",
        (values, labels),
        (values.array, labels.array),
        dimension=dimension,
        is_stable=True,
        to_apply=comparator,
    )
    return [scope.slice_along(x, dimension, 0, count) for x in ordered]


TARGETS: dict[str, Importer] = {
    "AllocateBuffer": _allocate,
    "annotate_device_placement": _placement,
    "ApproxTopK": _approximate_top_k,
    "control_dep": lambda scope, op, *ordered: [],  # Only a hint to the scheduler.
    "hotplate_fma": lambda scope, op, *terms: scope.emit("fma", terms, terms[0].type),
    "hotplate_threefry": _threefry,
    "LayoutConstraint": lambda scope, op, x: x,
    "mhlo.erf": lambda scope, op, x: scope.unary("erf", x),
    "mhlo.tan": lambda scope, op, x: scope.unary("tan", x),
    "mhlo.topk": top_k,
    "Sharding": lambda scope, op, x: x,
}

IMPORTERS: dict[str, Importer] = {"stablehlo.custom_call": _custom_call}
