"""Importers of the operations that compute with arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from hotplate.frontend.decoding import dense_array, enum_name, parse_dense
from hotplate.frontend.scope import Importer, Scope, scalar_attribute
from hotplate.ir.attributes import (
    ConvolutionDimensions,
    DotDimensions,
    IndexingDimensions,
    Literal,
    WindowDimension,
)
from hotplate.ir.errors import UnsupportedError
from hotplate.ir.graph import Computation, Op
from hotplate.ir.opcodes import BINARY, UNARY
from hotplate.ir.types import ArrayType, DType

F = TypeVar("F", bound=Importer)
IMPORTERS: dict[str, Importer] = {}


def imports(*names: str) -> Callable[[F], F]:
    """Registers a function as the importer of some of StableHLO's operations."""

    def register(importer: F) -> F:
        IMPORTERS.update({f"stablehlo.{name}": importer for name in names})
        return importer

    return register


def _elementwise(opcode: str) -> Importer:
    if opcode in UNARY:
        return lambda scope, op, x: scope.unary(opcode, x)
    return lambda scope, op, x, y: scope.binary(opcode, x, y)


for _opcode in (UNARY | BINARY) - {"compare", "convert", "erf", "reduce-precision"}:
    imports(_opcode.replace("-", "_"))(_elementwise(_opcode))

IMPORTERS.update({
    "mhlo.erf": _elementwise("erf"),
    "stablehlo.bitcast_convert": lambda s, op, x: s.bitcast_convert(x, s.result_type(op).dtype),
    "stablehlo.broadcast": lambda s, op, x: s.broadcast(x, s.result_type(op).shape),
    "stablehlo.clamp": lambda s, op, low, x, high: s.clamp(low, x, high),
    "stablehlo.convert": lambda s, op, x: s.convert(x, s.result_type(op).dtype),
    "stablehlo.exp2": lambda s, op, x: s.binary("power", s.full_like(x, 2), x),
    "stablehlo.fma": lambda s, op, *terms: s.emit("fma", terms, terms[0].type),
    "stablehlo.log2": lambda s, op, x: s.divide(s.unary("log", x), s.full_like(x, math.log(2))),
    "stablehlo.reverse": lambda s, op, x: s.reverse(x, s.integers(op, "dimensions")),
    "stablehlo.select": lambda s, op, predicate, x, y: s.select(predicate, x, y),
    "stablehlo.transpose": lambda s, op, x: s.transpose(x, s.integers(op, "permutation")),
})  # fmt: skip


@imports("constant")
def _constant(scope: Scope, op: ir.Operation) -> Op:
    type_ = scope.result_type(op)
    if type_.dtype.kind == "complex":  # The bindings cannot even fetch such an attribute.
        text = op.get_asm(use_local_scope=True, assume_verified=True)
        literal = Literal(parse_dense(text, type_))
    else:
        attribute, decoded = op.attributes["value"], scope.program.decoded
        if attribute not in decoded:
            if not isinstance(attribute, ir.DenseElementsAttr):
                raise UnsupportedError("a constant that is not stored densely", scope.location)
            decoded[attribute] = Literal(dense_array(attribute, type_))
        literal = decoded[attribute]
    stored = ArrayType(type_.dtype, literal.array.shape)
    constant = scope.emit("constant", (), stored, value=literal)
    return constant if stored == type_ else scope.broadcast(constant, type_.shape)


@imports("compare")
def _compare(scope: Scope, op: ir.Operation, x: Op, y: Op) -> Op:
    attrs = {"direction": scope.attribute(op, "comparison_direction", enum_name)}
    if (
        x.dtype.is_float
        and "compare_type" in op.attributes
        and scope.attribute(op, "compare_type", enum_name) == "TOTALORDER"
    ):
        attrs["type"] = "TOTALORDER"
    return scope.emit("compare", (x, y), scope.result_type(op), **attrs)


@imports("reduce_precision")
def _reduce_precision(scope: Scope, op: ir.Operation, x: Op) -> Op:
    bits = {name: op.attributes[name].value for name in ("exponent_bits", "mantissa_bits")}
    return scope.emit("reduce-precision", (x,), x.type, **bits)


# The dynamic forms below arrive with a static result type, which makes their extra operands moot.


@imports("iota", "dynamic_iota")
def _iota(scope: Scope, op: ir.Operation, *shape: Op) -> Op:
    type_ = scope.result_type(op)
    return scope.iota(type_.shape, op.attributes["iota_dimension"].value, type_.dtype)


@imports("broadcast_in_dim", "dynamic_broadcast_in_dim")
def _broadcast_in_dim(scope: Scope, op: ir.Operation, x: Op, *shape: Op) -> Op:
    type_ = scope.result_type(op)
    if type_.shape and not x.shape:
        return scope.emit("broadcast", (x,), type_, dimensions=())
    return scope.broadcast(x, type_.shape, scope.integers(op, "broadcast_dimensions"))


@imports("reshape", "dynamic_reshape")
def _reshape(scope: Scope, op: ir.Operation, x: Op, *shape: Op) -> Op:
    return scope.reshape(x, scope.result_type(op).shape)


@imports("get_dimension_size")
def _dimension_size(scope: Scope, op: ir.Operation, x: Op) -> Op:
    return scope.constant(x.shape[op.attributes["dimension"].value], scope.result_type(op).dtype)


@imports("slice")
def _slice(scope: Scope, op: ir.Operation, x: Op) -> Op:
    bounds = [scope.integers(op, name) for name in ("start_indices", "limit_indices", "strides")]
    return scope.slice(x, zip(*bounds))


@imports("concatenate")
def _concatenate(scope: Scope, op: ir.Operation, *xs: Op) -> Op:
    return scope.concatenate(xs, op.attributes["dimension"].value)


@imports("pad")
def _pad(scope: Scope, op: ir.Operation, x: Op, value: Op) -> Op:
    names = ("edge_padding_low", "edge_padding_high", "interior_padding")
    return scope.pad(x, value, zip(*[scope.integers(op, name) for name in names]))


@imports("dynamic_slice")
def _dynamic_slice(scope: Scope, op: ir.Operation, x: Op, *starts: Op) -> Op:
    return scope.dynamic_slice(x, starts, scope.integers(op, "slice_sizes"))


@imports("dynamic_update_slice")
def _dynamic_update_slice(scope: Scope, op: ir.Operation, x: Op, update: Op, *starts: Op) -> Op:
    return scope.dynamic_update_slice(x, update, starts)


def _gather_dimensions(attribute: ir.Attribute) -> IndexingDimensions:
    numbers = stablehlo.GatherDimensionNumbers(attribute)
    return IndexingDimensions(
        tuple(numbers.offset_dims),
        tuple(numbers.collapsed_slice_dims),
        tuple(numbers.start_index_map),
        numbers.index_vector_dim,
        tuple(numbers.operand_batching_dims),
        tuple(numbers.start_indices_batching_dims),
    )


def _scatter_dimensions(attribute: ir.Attribute) -> IndexingDimensions:
    numbers = stablehlo.ScatterDimensionNumbers(attribute)
    return IndexingDimensions(
        tuple(numbers.update_window_dims),
        tuple(numbers.inserted_window_dims),
        tuple(numbers.scattered_dims_to_operand_dims),
        numbers.index_vector_dim,
        tuple(numbers.input_batching_dims),
        tuple(numbers.scatter_indices_batching_dims),
    )


@imports("gather")
def _gather(scope: Scope, op: ir.Operation, x: Op, indices: Op) -> Op:
    return emit_gather(scope, op, x, indices, scope.integers(op, "slice_sizes"))


def emit_gather(scope: Scope, op: ir.Operation, x: Op, indices: Op, sizes: tuple[int, ...]) -> Op:
    indexing = scope.attribute(op, "dimension_numbers", _gather_dimensions)
    type_ = scope.result_type(op)
    return scope.emit("gather", (x, indices), type_, indexing=indexing, slice_sizes=sizes)


def _promote(scope: Scope, operands: Sequence[Op], body: Computation) -> list[Op]:
    """StableHLO lets a combiner work in wider types than its operands have. We convert first."""
    return [scope.convert(x, parameter.dtype) for x, parameter in zip(operands, body.parameters)]


@imports("scatter")
def _scatter(scope: Scope, op: ir.Operation, *operands: Op) -> list[Op]:
    body, count = scope.region(op), len(operands) // 2
    promoted = _promote(scope, operands[:count] + operands[count + 1 :], body)
    unique = {"unique_indices": True} if scalar_attribute(op, "unique_indices") else {}
    return scope.emit_variadic(
        "scatter",
        [*promoted[:count], operands[count], *promoted[count:]],
        scope.leaf_types(op.results, op),
        indexing=scope.attribute(op, "scatter_dimension_numbers", _scatter_dimensions),
        to_apply=body,
        **unique,
    )


@imports("reduce")
def _reduce(scope: Scope, op: ir.Operation, *operands: Op) -> list[Op]:
    body, count = scope.region(op), len(operands) // 2
    promoted = _promote(scope, operands, body)
    return scope.reduce(promoted[:count], promoted[count:], scope.integers(op, "dimensions"), body)


def _window(
    scope: Scope,
    op: ir.Operation,
    sizes: Sequence[int],
    dilations: tuple[str, str] = ("base_dilations", "window_dilations"),
    padding: tuple[int, ...] | None = None,
) -> tuple[WindowDimension, ...]:
    ones, zeros = (1,) * len(sizes), (0,) * len(sizes)
    padding = padding or scope.integers(op, "padding", zeros * 2)
    return tuple(
        map(
            WindowDimension,
            sizes,
            scope.integers(op, "window_strides", ones),
            padding[0::2],
            padding[1::2],
            scope.integers(op, dilations[0], ones),
            scope.integers(op, dilations[1], ones),
            map(bool, scope.integers(op, "window_reversal", zeros)),
        )
    )


@imports("reduce_window")
def _reduce_window(scope: Scope, op: ir.Operation, *operands: Op) -> list[Op]:
    body = scope.region(op)
    return scope.emit_variadic(
        "reduce-window",
        _promote(scope, operands, body),
        scope.leaf_types(op.results, op),
        window=_window(scope, op, scope.integers(op, "window_dimensions")),
        to_apply=body,
    )


@imports("select_and_scatter")
def _select_and_scatter(scope: Scope, op: ir.Operation, x: Op, source: Op, init: Op) -> Op:
    select, scatter = scope.region(op, 0), scope.region(op, 1)
    return scope.emit(
        "select-and-scatter",
        (x, *_promote(scope, (source, init), scatter)),
        scope.result_type(op),
        window=_window(scope, op, scope.integers(op, "window_dimensions", (1,) * len(x.shape))),
        select=select,
        scatter=scatter,
    )


@imports("sort")
def _sort(scope: Scope, op: ir.Operation, *xs: Op) -> list[Op]:
    return scope.emit_variadic(
        "sort",
        xs,
        [x.array for x in xs],
        dimension=scalar_attribute(op, "dimension", -1) % len(xs[0].shape),
        is_stable=scalar_attribute(op, "is_stable", False),
        to_apply=scope.region(op),
    )


def top_k(scope: Scope, op: ir.Operation, x: Op) -> list[Op]:
    types = scope.leaf_types(op.results, op)
    largest = scalar_attribute(op, "largest", True)
    return scope.emit_many("topk", (x,), types, k=types[0].shape[-1], largest=largest)


IMPORTERS["mhlo.topk"] = top_k


def _precision(attribute: ir.Attribute) -> str:
    names = {enum_name(element) for element in attribute}
    return "highest" if "HIGHEST" in names else "high" if "HIGH" in names else ""


def _precision_attrs(scope: Scope, op: ir.Operation) -> dict[str, str]:
    if "algorithm" in op.attributes:  # It sets a least precision, which full precision meets.
        return {"precision": "highest"}
    if "precision_config" not in op.attributes:
        return {}
    precision = scope.attribute(op, "precision_config", _precision)
    return {"precision": precision} if precision else {}


def _factors(scope: Scope, x: Op, y: Op, result: DType) -> tuple[Op, Op]:
    """Factors of one type and of the result's kind, except that two FP8 types may be mixed."""
    alike = x.dtype is y.dtype or all(v.dtype.name.startswith("f8") for v in (x, y))
    if alike and x.dtype.kind == result.kind:
        return x, y
    return scope.convert(x, result), scope.convert(y, result)


def _dot_dimensions(attribute: ir.Attribute) -> DotDimensions:
    numbers = stablehlo.DotDimensionNumbers(attribute)
    return DotDimensions(
        tuple(numbers.lhs_contracting_dimensions),
        tuple(numbers.rhs_contracting_dimensions),
        tuple(numbers.lhs_batching_dimensions),
        tuple(numbers.rhs_batching_dimensions),
    )


@imports("dot", "dot_general")
def _dot(scope: Scope, op: ir.Operation, x: Op, y: Op) -> Op:
    if "dot_dimension_numbers" in op.attributes:
        dimensions = scope.attribute(op, "dot_dimension_numbers", _dot_dimensions)
    else:
        dimensions = DotDimensions((len(x.shape) - 1,), (0,))
    type_ = scope.result_type(op)
    factors = _factors(scope, x, y, type_.dtype)
    return scope.emit("dot", factors, type_, dimensions=dimensions, **_precision_attrs(scope, op))


def _convolution_dimensions(attribute: ir.Attribute) -> ConvolutionDimensions:
    numbers = stablehlo.ConvDimensionNumbers(attribute)
    return ConvolutionDimensions(
        numbers.input_batch_dimension,
        numbers.input_feature_dimension,
        tuple(numbers.input_spatial_dimensions),
        numbers.kernel_input_feature_dimension,
        numbers.kernel_output_feature_dimension,
        tuple(numbers.kernel_spatial_dimensions),
        numbers.output_batch_dimension,
        numbers.output_feature_dimension,
        tuple(numbers.output_spatial_dimensions),
    )


@imports("convolution")
def emit_convolution(
    scope: Scope, op: ir.Operation, x: Op, kernel: Op, padding: tuple[int, ...] | None = None
) -> Op:
    labels = scope.attribute(op, "dimension_numbers", _convolution_dimensions)
    sizes = [kernel.shape[d] for d in labels.kernel_spatial]
    type_ = scope.result_type(op)
    return scope.emit(
        "convolution",
        _factors(scope, x, kernel, type_.dtype),
        type_,
        window=_window(scope, op, sizes, ("lhs_dilation", "rhs_dilation"), padding),
        dim_labels=labels,
        feature_group_count=op.attributes["feature_group_count"].value,
        batch_group_count=op.attributes["batch_group_count"].value,
        **_precision_attrs(scope, op),
    )


@imports("cholesky")
def _cholesky(scope: Scope, op: ir.Operation, x: Op) -> Op:
    return scope.emit("cholesky", (x,), x.type, lower=scalar_attribute(op, "lower", False))


@imports("triangular_solve")
def _triangular_solve(scope: Scope, op: ir.Operation, a: Op, b: Op) -> Op:
    flags = {name: op.attributes[name].value for name in ("left_side", "lower", "unit_diagonal")}
    transpose = scope.attribute(op, "transpose_a", enum_name)
    return scope.emit("triangular-solve", (a, b), b.type, **flags, transpose_a=transpose)


@imports("fft")
def _fft(scope: Scope, op: ir.Operation, x: Op) -> Op:
    kind, length = scope.attribute(op, "fft_type", enum_name), scope.integers(op, "fft_length")
    return scope.emit("fft", (x,), scope.result_type(op), fft_type=kind, fft_length=length)
