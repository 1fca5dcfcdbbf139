"""Builds a computation, operation by operation, and infers each result's type.

    b = Builder()
    x = b.parameter(ArrayType(F32, (4,)))
    computation = b.build("increment", [b.add(x, b.full_like(x, 1))])

A constructor that would do nothing, such as a reshape to the same shape, returns its operand.
Nothing is checked here: that is the verifier's job. `rewriting.py` has the walks that passes use.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from hotplate.ir.attributes import DotDimensions, Literal
from hotplate.ir.graph import NO_ATTRIBUTES, Computation, Location, Op
from hotplate.ir.types import (
    C64,
    C128,
    F32,
    F64,
    PRED,
    S32,
    ArrayType,
    DType,
    TupleType,
    Type,
    from_numpy,
    leaves,
)

COMPONENT_TYPE = {C64: F32, C128: F64}
COMPLEX_TYPE = {F32: C64, F64: C128}


class Builder:
    """The operations so far. Each new one is given the current `location`."""

    def __init__(self, location: Location | None = None) -> None:
        self.ops: list[Op] = []
        self.parameters: list[Op] = []
        self.location = location

    def insert(self, op: Op) -> Op:
        """Appends a finished operation. Every constructor but `parameter` ends here."""
        self.ops.append(op)
        return op

    def emit(self, opcode: str, operands: Iterable[Op], type_: Type, **attrs: Any) -> Op:
        """Any operation, with its type spelt out."""
        return self.insert(
            Op(opcode, tuple(operands), type_, attrs or NO_ATTRIBUTES, self.location)
        )

    def emit_many(
        self, opcode: str, operands: Iterable[Op], types: Iterable[ArrayType], **attrs: Any
    ) -> list[Op]:
        """An operation whose result is a tuple, and its elements."""
        return self.unpack(self.emit(opcode, operands, TupleType(tuple(types)), **attrs))

    def emit_variadic(
        self, opcode: str, operands: Iterable[Op], types: Sequence[ArrayType], **attrs: Any
    ) -> list[Op]:
        """An operation, such as `reduce`, whose result is a tuple only if it has several."""
        if len(types) == 1:
            return [self.emit(opcode, operands, types[0], **attrs)]
        return self.emit_many(opcode, operands, types, **attrs)

    def build(self, name: str, results: Iterable[Op]) -> Computation:
        return Computation(name, self.parameters, self.ops, list(results))

    # Sources.

    def parameter(self, type_: ArrayType, attrs: Mapping[str, Any] = NO_ATTRIBUTES) -> Op:
        op = Op("parameter", (), type_, {**attrs, "number": len(self.parameters)}, self.location)
        self.parameters.append(op)
        self.ops.append(op)
        return op

    def constant(self, value: Any, dtype: DType | None = None) -> Op:
        """A constant from a NumPy array or, given its element type, from a number."""
        array = np.asarray(value)
        if dtype is not None and array.dtype != dtype.numpy:
            with np.errstate(over="ignore", invalid="ignore"):
                array = array.astype(dtype.numpy)
        type_ = ArrayType(dtype or from_numpy(array.dtype), array.shape)
        return self.emit("constant", (), type_, value=Literal(array))

    def full(self, shape: Sequence[int], value: Any, dtype: DType) -> Op:
        return self.broadcast(self.constant(value, dtype), shape)

    def full_like(self, x: Op, value: Any) -> Op:
        return self.full(x.shape, value, x.dtype)

    def iota(self, shape: Sequence[int], dimension: int, dtype: DType = S32) -> Op:
        return self.emit("iota", (), ArrayType(dtype, tuple(shape)), iota_dimension=dimension)

    # Tuples.

    def element(self, x: Op, index: int) -> Op:
        return self.emit("get-tuple-element", (x,), leaves(x.type)[index], index=index)

    def unpack(self, x: Op) -> list[Op]:
        """The arrays of a result, whether or not it is a tuple."""
        if isinstance(x.type, TupleType):
            return [self.element(x, index) for index in range(len(x.type.elements))]
        return [x]

    # Elementwise operations.

    def unary(self, opcode: str, x: Op) -> Op:
        dtype = x.dtype
        if opcode == "is-finite":
            dtype = PRED
        elif opcode in ("abs", "real", "imag"):
            dtype = COMPONENT_TYPE.get(dtype, dtype)
        return self.emit(opcode, (x,), ArrayType(dtype, x.shape))

    def binary(self, opcode: str, x: Op, y: Op) -> Op:
        dtype = COMPLEX_TYPE[x.dtype] if opcode == "complex" else x.dtype
        return self.emit(opcode, (x, y), ArrayType(dtype, x.shape))

    def add(self, x: Op, y: Op) -> Op:
        return self.binary("add", x, y)

    def subtract(self, x: Op, y: Op) -> Op:
        return self.binary("subtract", x, y)

    def multiply(self, x: Op, y: Op) -> Op:
        return self.binary("multiply", x, y)

    def divide(self, x: Op, y: Op) -> Op:
        return self.binary("divide", x, y)

    def compare(self, direction: str, x: Op, y: Op) -> Op:
        return self.emit("compare", (x, y), ArrayType(PRED, x.shape), direction=direction)

    def select(self, predicate: Op, on_true: Op, on_false: Op) -> Op:
        """A choice, element by element. The predicate may be a scalar."""
        operands = (self.broadcast(predicate, on_true.shape), on_true, on_false)
        return self.emit("select", operands, ArrayType(on_true.dtype, on_true.shape))

    def clamp(self, low: Op, x: Op, high: Op) -> Op:
        """`x` between two bounds, which may be scalars."""
        operands = (self.broadcast(low, x.shape), x, self.broadcast(high, x.shape))
        return self.emit("clamp", operands, ArrayType(x.dtype, x.shape))

    def convert(self, x: Op, dtype: DType) -> Op:
        return x if x.dtype is dtype else self.emit("convert", (x,), ArrayType(dtype, x.shape))

    def bitcast_convert(self, x: Op, dtype: DType) -> Op:
        """The same bits as another type. A change of width adds or removes a last dimension."""
        if x.dtype is dtype:
            return x
        shape = x.shape
        if dtype.bits < x.dtype.bits:
            shape = (*shape, x.dtype.bits // dtype.bits)
        elif dtype.bits > x.dtype.bits:
            shape = shape[:-1]
        return self.emit("bitcast-convert", (x,), ArrayType(dtype, shape))

    # Moving data.

    def broadcast(self, x: Op, shape: Sequence[int], dimensions: Iterable[int] | None = None) -> Op:
        """Dimension i of `x` becomes `dimensions[i]`, by default the last ones.

        As in StableHLO, they may come in any order and a size of 1 may stretch. The `broadcast`
        that is emitted is HLO's, which does neither.
        """
        shape = tuple(shape)
        if dimensions is None:
            dimensions = range(len(shape) - len(x.shape), len(shape))
        kept = [d for d, size in zip(dimensions, x.shape) if size == shape[d]]
        x = self.reshape(x, [shape[d] for d in kept])
        x = self.transpose(x, sorted(range(len(kept)), key=kept.__getitem__))
        if len(kept) == len(shape):
            return x
        type_ = ArrayType(x.dtype, shape)
        return self.emit("broadcast", (x,), type_, dimensions=tuple(sorted(kept)))

    def reshape(self, x: Op, shape: Iterable[int]) -> Op:
        shape = tuple(shape)
        return x if shape == x.shape else self.emit("reshape", (x,), ArrayType(x.dtype, shape))

    def transpose(self, x: Op, permutation: Iterable[int]) -> Op:
        permutation = tuple(permutation)
        if permutation == tuple(range(len(permutation))):
            return x
        type_ = ArrayType(x.dtype, tuple(x.shape[d] for d in permutation))
        return self.emit("transpose", (x,), type_, dimensions=permutation)

    def reverse(self, x: Op, dimensions: Iterable[int]) -> Op:
        dimensions = tuple(sorted(d for d in dimensions if x.shape[d] > 1))
        if not dimensions:
            return x
        return self.emit("reverse", (x,), ArrayType(x.dtype, x.shape), dimensions=dimensions)

    def slice(self, x: Op, bounds: Iterable[tuple[int, int, int]]) -> Op:
        """A slice, from (start, limit, stride) for each dimension."""
        bounds = tuple(bounds)
        shape = tuple(len(range(*bound)) for bound in bounds)
        if shape == x.shape:
            return x
        return self.emit("slice", (x,), ArrayType(x.dtype, shape), slice=bounds)

    def slice_along(self, x: Op, dimension: int, start: int, limit: int, stride: int = 1) -> Op:
        bounds = [(0, size, 1) for size in x.shape]
        bounds[dimension] = (start, limit, stride)
        return self.slice(x, bounds)

    def concatenate(self, xs: Sequence[Op], dimension: int) -> Op:
        if len(xs) == 1:
            return xs[0]
        shape = list(xs[0].shape)
        shape[dimension] = sum(x.shape[dimension] for x in xs)
        type_ = ArrayType(xs[0].dtype, tuple(shape))
        return self.emit("concatenate", xs, type_, dimension=dimension % len(shape))

    def pad(self, x: Op, value: Op, padding: Iterable[tuple[int, int, int]]) -> Op:
        """Padding, from (low, high, interior) for each dimension."""
        padding = tuple(padding)
        if all(entry == (0, 0, 0) for entry in padding):
            return x
        shape = tuple(
            low + high + size + max(size - 1, 0) * interior
            for size, (low, high, interior) in zip(x.shape, padding)
        )
        return self.emit("pad", (x, value), ArrayType(x.dtype, shape), padding=padding)

    def dynamic_slice(self, x: Op, starts: Iterable[Op], shape: Iterable[int]) -> Op:
        return self.emit("dynamic-slice", (x, *starts), ArrayType(x.dtype, tuple(shape)))

    def dynamic_update_slice(self, x: Op, update: Op, starts: Iterable[Op]) -> Op:
        return self.emit("dynamic-update-slice", (x, update, *starts), x.type)

    def copy(self, x: Op, type_: ArrayType | None = None) -> Op:
        """A new buffer with the same values, perhaps in another layout or memory space."""
        return self.emit("copy", (x,), type_ or x.type)

    def bitcast(self, x: Op, type_: ArrayType) -> Op:
        return x if x.type == type_ else self.emit("bitcast", (x,), type_)

    # Combining elements.

    def reduce(
        self, xs: Sequence[Op], inits: Sequence[Op], dimensions: Iterable[int], body: Computation
    ) -> list[Op]:
        dimensions = tuple(sorted(dimensions))
        shape = tuple(size for d, size in enumerate(xs[0].shape) if d not in dimensions)
        types = [ArrayType(init.dtype, shape) for init in inits]
        return self.emit_variadic(
            "reduce", (*xs, *inits), types, dimensions=dimensions, to_apply=body
        )

    def reduce_with(self, opcode: str, x: Op, init: Any, dimensions: Iterable[int]) -> Op:
        """A reduction by one binary operation, from a number: `reduce_with("add", x, 0, [1])`."""
        body = binary_computation(opcode, x.dtype)
        return self.reduce([x], [self.constant(init, x.dtype)], dimensions, body)[0]

    def dot(
        self, x: Op, y: Op, dimensions: DotDimensions, dtype: DType | None = None, **attrs: Any
    ) -> Op:
        x_bound = dimensions.lhs_batch + dimensions.lhs_contracting
        y_bound = dimensions.rhs_batch + dimensions.rhs_contracting
        shape = (
            *(x.shape[d] for d in dimensions.lhs_batch),
            *(size for d, size in enumerate(x.shape) if d not in x_bound),
            *(size for d, size in enumerate(y.shape) if d not in y_bound),
        )
        type_ = ArrayType(dtype or x.dtype, shape)
        return self.emit("dot", (x, y), type_, dimensions=dimensions, **attrs)

    # Control.

    def call(self, callee: Computation, operands: Iterable[Op]) -> list[Op]:
        return self.emit_many("call", operands, result_types(callee), to_apply=callee)

    def while_loop(
        self, condition: Computation, body: Computation, state: Sequence[Op], **attrs: Any
    ) -> list[Op]:
        types = result_types(body)
        return self.emit_many("while", state, types, condition=condition, body=body, **attrs)

    def conditional(
        self, index: Op, branches: Sequence[Computation], operands: Iterable[Op]
    ) -> list[Op]:
        types = result_types(branches[0])
        return self.emit_many(
            "conditional", (index, *operands), types, branch_computations=tuple(branches)
        )

    def fusion(
        self, kind: str, calls: Computation, operands: Iterable[Op], **attrs: Any
    ) -> list[Op]:
        types = result_types(calls)
        return self.emit_many("fusion", operands, types, kind=kind, calls=calls, **attrs)


def result_types(computation: Computation) -> list[ArrayType]:
    return [result.array for result in computation.results]


def trace(
    name: str, types: Iterable[ArrayType], function: Callable[..., Op | Sequence[Op]]
) -> Computation:
    """The computation that `function(builder, *parameters)` builds."""
    builder = Builder()
    results = function(builder, *[builder.parameter(type_) for type_ in types])
    return builder.build(name, [results] if isinstance(results, Op) else results)


def binary_computation(opcode: str, dtype: DType) -> Computation:
    """The function of two scalars that is one operation, such as the `add` of a sum."""
    return trace(opcode, [ArrayType(dtype, ())] * 2, lambda b, x, y: b.binary(opcode, x, y))
