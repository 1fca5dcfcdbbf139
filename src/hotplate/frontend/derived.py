"""Importers of the operations that the IR lacks, because simpler ones spell them out."""

from __future__ import annotations

import math

from jaxlib.mlir import ir

from hotplate.frontend.operations import emit_convolution, emit_gather
from hotplate.frontend.scope import Importer, Scope
from hotplate.ir.attributes import DotDimensions, IndexingDimensions
from hotplate.ir.errors import UnsupportedError
from hotplate.ir.evaluator import evaluate
from hotplate.ir.graph import Computation, Op
from hotplate.ir.rewriting import remove_dead_code
from hotplate.ir.vectorizing import apply_elementwise, is_elementwise


def _map(scope: Scope, op: ir.Operation, *xs: Op) -> list[Op]:
    function = scope.region(op)
    if not is_elementwise(function):
        raise UnsupportedError("a map whose function is not elementwise", scope.location)
    return apply_elementwise(scope, function, xs)


class _Features:
    """Arithmetic between an array and the vectors that hold one value for each of its features."""

    def __init__(self, scope: Scope, op: ir.Operation, x: Op) -> None:
        self.b, self.shape = scope, x.shape
        self.axis = op.attributes["feature_index"].value
        self.epsilon = op.attributes["epsilon"].value

    def spread(self, vector: Op) -> Op:
        return self.b.broadcast(vector, self.shape, [self.axis])

    def sum(self, x: Op) -> Op:
        return self.b.reduce_with("add", x, 0, set(range(len(self.shape))) - {self.axis})

    def per_element(self, total: Op) -> Op:
        count = math.prod(self.shape) // max(self.shape[self.axis], 1)
        return self.b.divide(total, self.b.full_like(total, count))

    def deviation(self, variance: Op) -> Op:
        b = self.b
        return self.spread(b.unary("sqrt", b.add(variance, b.full_like(variance, self.epsilon))))

    def standardise(self, x: Op, mean: Op, variance: Op) -> Op:
        return self.b.divide(self.b.subtract(x, self.spread(mean)), self.deviation(variance))


def _batch_norm_inference(
    b: Scope, op: ir.Operation, x: Op, scale: Op, offset: Op, mean: Op, variance: Op
) -> Op:
    features = _Features(b, op, x)
    scaled = b.multiply(features.standardise(x, mean, variance), features.spread(scale))
    return b.add(scaled, features.spread(offset))


def _batch_norm_training(b: Scope, op: ir.Operation, x: Op, scale: Op, offset: Op) -> list[Op]:
    features = _Features(b, op, x)
    mean = features.per_element(features.sum(x))
    centred = b.subtract(x, features.spread(mean))
    variance = features.per_element(features.sum(b.multiply(centred, centred)))
    return [_batch_norm_inference(b, op, x, scale, offset, mean, variance), mean, variance]


def _batch_norm_grad(
    b: Scope, op: ir.Operation, x: Op, scale: Op, mean: Op, variance: Op, gradient: Op
) -> list[Op]:
    features = _Features(b, op, x)
    standard = features.standardise(x, mean, variance)
    of_scale, of_offset = features.sum(b.multiply(gradient, standard)), features.sum(gradient)
    explained = b.add(
        features.spread(features.per_element(of_offset)),
        b.multiply(standard, features.spread(features.per_element(of_scale))),
    )
    gain = b.divide(features.spread(scale), features.deviation(variance))
    return [b.multiply(gain, b.subtract(gradient, explained)), of_scale, of_offset]


def _einsum(b: Scope, op: ir.Operation, x: Op, y: Op | None = None) -> Op:
    formula = op.attributes["einsum_config"].value
    inputs, _, output = formula.partition("->")
    left, _, right = inputs.partition(",")
    y = y or b.constant(1, x.dtype)
    if "." in formula or len(set(left)) < len(left) or len(set(right)) < len(right):
        raise UnsupportedError(f"the einsum formula {formula}", b.location)

    def sum_private(factor: Op, own: str, other: str) -> tuple[Op, list[str]]:
        private = [d for d, letter in enumerate(own) if letter not in other + output]
        kept = [letter for letter in own if letter in other + output]
        return (b.reduce_with("add", factor, 0, private) if private else factor), kept

    (x, lefts), (y, rights) = sum_private(x, left, right), sum_private(y, right, left)
    batch = [letter for letter in lefts if letter in rights and letter in output]
    summed = [letter for letter in lefts if letter not in output]
    numbers = [tuple(map(side.index, part)) for part in (summed, batch) for side in (lefts, rights)]
    order = batch + [letter for letter in lefts + rights if letter not in batch + summed]
    product = b.dot(x, y, DotDimensions(*numbers), b.result_type(op).dtype)
    return b.transpose(product, map(order.index, output))


def _index_select(b: Scope, op: ir.Operation, x: Op, index: Op) -> Op:
    axis = op.attributes["dim"].value % len(x.shape)
    batch = tuple(range(op.attributes["batch_dims"].value))
    type_ = b.result_type(op)
    after = axis + len(index.shape) - len(batch)
    window = (*range(len(batch), axis), *range(after, type_.rank))
    indexing = IndexingDimensions(window, (axis,), (axis,), len(index.shape), batch, batch)
    sizes = tuple(1 if d == axis or d in batch else size for d, size in enumerate(x.shape))
    return b.emit("gather", (x, index), type_, indexing=indexing, slice_sizes=sizes)


def _known(scope: Scope, x: Op) -> tuple[int, ...]:
    """The value of an operand that gives sizes, which a static shape requires to be constant."""
    needed = remove_dead_code(Computation("sizes", [], scope.ops, [x]))
    sources = {source.opcode for op in needed.ops for source in op.operands} | {x.opcode}
    if not sources.isdisjoint(("parameter", "custom-call")):
        raise UnsupportedError("a size that is not known at compile time", scope.location)
    return tuple(evaluate(needed, [])[0].ravel().tolist())


def _dynamic_pad(scope: Scope, op: ir.Operation, x: Op, value: Op, *amounts: Op) -> Op:
    return scope.pad(x, value, zip(*[_known(scope, amount) for amount in amounts]))


def _real_dynamic_slice(b: Scope, op: ir.Operation, x: Op, start: Op, limit: Op, step: Op) -> Op:
    strides, shape = _known(b, step), b.result_type(op).shape
    spans = [max((size - 1) * stride + 1, 0) for size, stride in zip(shape, strides)]
    starts = [b.reshape(b.slice_along(start, 0, d, d + 1), ()) for d in range(len(shape))]
    return b.slice(b.dynamic_slice(x, starts, spans), zip([0] * len(shape), spans, strides))


IMPORTERS: dict[str, Importer] = {
    "stablehlo.batch_norm_grad": _batch_norm_grad,
    "stablehlo.batch_norm_inference": _batch_norm_inference,
    "stablehlo.batch_norm_training": _batch_norm_training,
    "stablehlo.dynamic_conv": lambda s, op, x, y, pad: emit_convolution(
        s, op, x, y, _known(s, pad)
    ),
    "stablehlo.dynamic_gather": lambda s, op, x, i, size: emit_gather(s, op, x, i, _known(s, size)),
    "stablehlo.dynamic_pad": _dynamic_pad,
    "stablehlo.einsum": _einsum,
    "stablehlo.map": _map,
    "stablehlo.real_dynamic_slice": _real_dynamic_slice,
    "stablehlo.torch_index_select": _index_select,
    "stablehlo.unary_einsum": _einsum,
}
