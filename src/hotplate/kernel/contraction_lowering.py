"""From a fusion of kind `contraction` to its kernel.

The fusion holds one `dot` or `convolution`. Its operands are views and exact conversions of
parameters. Each result is pointwise in the product, apart from transposes and reshapes, and may end
in a maximum over everything.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from hotplate.ir.graph import Computation, Op
from hotplate.ir.types import F32, F64, S32, S64, DType
from hotplate.kernel.arithmetic import Arithmetic, working_type
from hotplate.kernel.contraction import (
    LHS,
    RHS,
    Array,
    Contraction,
    Dimension,
    Edge,
    Epilogue,
    merged,
)
from hotplate.kernel.expressions import Expr, Slot, walk
from hotplate.kernel.form import KernelCall
from hotplate.kernel.views import VIEW_OPCODES, Factors, View, common_dimensions, factor, split

PRODUCTS = frozenset({"convolution", "dot"})
REARRANGING = frozenset({"reshape", "transpose"})
READS = VIEW_OPCODES | {"dynamic-slice"}

_ORDINARY_NUMBERS = frozenset({0.0, 0.5, 1.0, -1.0, 2.0, math.inf, -math.inf})
"""Scalars that stay in the code. Any other may be edited, so it is passed at run time."""

Path: TypeAlias = tuple[tuple[Op, bool], ...]
"""Views that lead to the product's shape. Those marked True are undone."""
Loops: TypeAlias = list[Sequence[Factors]]
"""For each logical dimension, how the operands, and then the edges, move along it."""


@functools.lru_cache(maxsize=512)
def lower_contraction(body: Computation) -> KernelCall:
    """Raises `NotStrided` if the body's views cannot be walked together."""
    product = next(op for op in body.ops if op.opcode in PRODUCTS)
    operands = [read(operand) for operand in product.operands]
    views = [view for _, view in operands]
    edges: tuple[Edge, ...] = ()
    if product.opcode == "dot":
        free, summed, shape = _dot_loops(product, *views)
    else:
        free, summed, shape, edges, shift = _convolution_loops(product, *views)
        operands[LHS] = (operands[LHS][0], views[LHS]._replace(offset=views[LHS].offset + shift))

    pointwise = _Pointwise(product)
    epilogue, outputs = pointwise.epilogue(body)
    arrays = [
        Array(parameter.attrs["number"], parameter.dtype, view.offset, view.starts)
        for parameter, view in (*operands, *pointwise.inputs)
    ]
    arrays += [Array(len(body.parameters) + i, r.dtype) for i, r in enumerate(body.results)]
    around = [_regrouped(view, shape) for view in (*[v for _, v in pointwise.inputs], *outputs)]

    loops = [
        dimension
        for d, moves in enumerate(free)
        for dimension in common_dimensions([*moves[:2], *[view[d] for view in around], *moves[2:]])
    ]
    plain = next(i for i in range(len(outputs)) if i not in epilogue.maxima)
    loops.sort(key=lambda d: -d.strides[len(arrays) - len(outputs) + plain])
    unmoved: list[Factors] = [()] * len(around)
    depth = [d for moves in summed for d in common_dimensions([*moves[:2], *unmoved, *moves[2:]])]
    depth.sort(key=lambda d: -abs(d.strides[LHS]))
    kernel = Contraction(
        batch=merged(d for d in loops if d.strides[RHS] and d.strides[LHS]),
        rows=merged(d for d in loops if not d.strides[RHS]),
        columns=merged(d for d in loops if d.strides[RHS] and not d.strides[LHS]),
        depth=merged(depth),
        arrays=tuple(arrays),
        multiplied_as=(product.operands[LHS].dtype, product.operands[RHS].dtype),
        accumulator=epilogue.product.dtype,
        precision=product.attrs.get("precision"),
        epilogue=epilogue,
        edges=edges,
    )
    reusable = _reusable(kernel, body, loops)
    return KernelCall(kernel, pointwise.constants(), reusable, 2 * kernel.multiply_adds)


def accumulator_of(product: Op) -> DType:
    wide = any(op.dtype.bits == 64 for op in (product, *product.operands))
    return (F64 if wide else F32) if product.dtype.is_float else (S64 if wide else S32)


def read(operand: Op) -> tuple[Op, View]:
    """The parameter behind an operand, and how it is viewed."""
    chain = []
    while operand.opcode != "parameter":
        chain.append(operand)
        operand = operand.operands[0]
    return operand, functools.reduce(View.through, reversed(chain), View.of(operand.array))


def _dot_loops(dot: Op, lhs: View, rhs: View) -> tuple[Loops, Loops, list[tuple[int, ...]]]:
    numbers = dot.attrs["dimensions"]
    left, right = lhs.dimensions, rhs.dimensions
    free: Loops = [(left[i], right[j]) for i, j in zip(numbers.lhs_batch, numbers.rhs_batch)]
    bound = numbers.lhs_batch + numbers.lhs_contracting
    free += [(factors, ()) for d, factors in enumerate(left) if d not in bound]
    bound = numbers.rhs_batch + numbers.rhs_contracting
    free += [((), factors) for d, factors in enumerate(right) if d not in bound]
    pairs = zip(numbers.lhs_contracting, numbers.rhs_contracting)
    return free, [(left[i], right[j]) for i, j in pairs], [(size,) for size in dot.shape]


def _convolution_loops(
    op: Op, lhs: View, rhs: View
) -> tuple[Loops, Loops, list[tuple[int, ...]], tuple[Edge, ...], int]:
    """As for a dot; then the edges, and how far padding moves the input's origin."""
    labels, window = op.attrs["dim_labels"], op.attrs["window"]
    by_feature, by_batch = op.attrs["feature_group_count"], op.attrs["batch_group_count"]
    sizes = op.operands[LHS].shape
    feature_groups, features = split(
        lhs.dimensions[labels.input_feature],
        (by_feature, sizes[labels.input_feature] // by_feature),
    )
    batch_groups, batch = split(
        lhs.dimensions[labels.input_batch], (by_batch, sizes[labels.input_batch] // by_batch)
    )
    groups = by_feature * by_batch
    grouped = (groups, op.shape[labels.output_feature] // groups)
    kernel_groups, filters = split(rhs.dimensions[labels.kernel_output_feature], grouped)
    padded = [i for i, w in enumerate(window) if w.low or w.high]
    inside: list[Factors] = [()] * len(padded)

    def along(i: int, extent: int, step: int, kernel: Factors) -> Sequence[Factors]:
        edges = [factor(extent, step if i == j else 0) for j in padded]
        return (factor(extent, step * lhs.stride(labels.input_spatial[i])), kernel, *edges)

    free: dict[int, Loops] = {
        labels.output_batch: [(batch, (), *inside)],
        labels.output_feature: [
            (feature_groups + batch_groups, kernel_groups, *inside),
            ((), filters, *inside),
        ],
        **{
            d: [along(i, op.shape[d], window[i].stride, ())]
            for i, d in enumerate(labels.output_spatial)
        },
    }
    taps = rhs.dimensions
    summed: Loops = [
        along(i, w.size, w.window_dilation, taps[labels.kernel_spatial[i]])
        for i, w in enumerate(window)
    ]
    summed.append((features, taps[labels.kernel_input_feature], *inside))
    shape: list[tuple[int, ...]] = [(size,) for size in op.shape]
    shape[labels.output_feature] = grouped
    edges = tuple(Edge(-window[i].low, sizes[labels.input_spatial[i]]) for i in padded)
    shift = -sum(window[i].low * lhs.stride(labels.input_spatial[i]) for i in padded)
    return [loop for d in sorted(free) for loop in free[d]], summed, shape, edges, shift


def _regrouped(view: View, shape: Sequence[tuple[int, ...]]) -> list[Factors]:
    return [
        part
        for factors, sizes in zip(view.dimensions, shape)
        for part in ((factors,) if len(sizes) == 1 else split(factors, sizes))
    ]


def _reusable(
    kernel: Contraction, body: Computation, loops: Sequence[Dimension]
) -> tuple[tuple[int, int], ...]:
    """Results whose every element lies where the only element of an input that it needs does."""
    arguments = [array.argument for array in kernel.arrays]
    return tuple(
        (number, array.argument)
        for number, result in enumerate(body.results)
        for i, array in enumerate(kernel.arrays[2 : kernel.first_output], 2)
        if array.dtype is result.dtype
        and number not in kernel.epilogue.maxima
        and body.parameters[array.argument].array.size == result.array.size
        and arguments.count(array.argument) == 1
        and all(d.strides[i] == d.strides[kernel.first_output + number] for d in loops)
    )


class _Pointwise:
    """Builds the epilogue, and finds the views of what it reads and writes."""

    def __init__(self, product: Op) -> None:
        self.product = product
        self.arithmetic = Arithmetic()
        (self.sum,) = self.arithmetic.arguments([accumulator_of(product)])
        self.inputs: dict[tuple[Op, View], Expr] = {}
        self.slots: list[Slot] = []
        self.values: dict[tuple[Op, Path], Expr] = {}

    def epilogue(self, body: Computation) -> tuple[Epilogue, list[View]]:
        paths: dict[Op, Path] = {self.product: ()}
        for op in body.ops:
            source = next((x for x in op.operands if x in paths), None)
            if source is not None:
                paths[op] = (
                    ((op, True), *paths[source]) if op.opcode in REARRANGING else paths[source]
                )
        outputs, views, maxima = [], [], []
        for number, result in enumerate(body.results):
            if result.opcode == "reduce":
                maxima.append(number)
                result = result.operands[0]
                views.append(View.strided(self.product.shape, [0] * len(self.product.shape)))
            else:
                views.append(_follow(View.of(result.array), paths[result]))
            outputs.append(self.value(result, paths[result], paths))
        inputs = tuple(self.inputs.values())
        text = _text(self.sum, inputs, outputs)
        return Epilogue(text, self.sum, inputs, tuple(outputs), tuple(maxima)), views

    def value(self, op: Op, path: Path, known: dict[Op, Path]) -> Expr:
        """An operation's value at the product's point. The rewriter bounds the recursion."""
        key = (op, () if op.opcode == "constant" else known.get(op, path))
        if key not in self.values:
            self.values[key] = self.compute(*key, known)
        return self.values[key]

    def compute(self, op: Op, path: Path, known: dict[Op, Path]) -> Expr:
        arithmetic = self.arithmetic
        if op is self.product:
            return arithmetic.convert(self.sum, op.dtype)
        if op.opcode == "parameter":
            source = (op, _follow(View.of(op.array), path))
            return self.inputs.setdefault(source, arithmetic.arguments([op.dtype])[0])
        if op.opcode == "constant":
            return self.scalar(op)
        if op.opcode in READS:
            return self.value(op.operands[0], ((op, False), *path), known)
        return arithmetic.apply(op, [self.value(x, path, known) for x in op.operands])

    def scalar(self, op: Op) -> Expr:
        dtype = op.dtype
        if working_type(dtype) is dtype and dtype.is_float:
            number = op.attrs["value"].array.item()
            if number == number and number not in _ORDINARY_NUMBERS:
                self.slots.append(Slot(dtype, number, len(self.slots)))
                return self.arithmetic.make("parameter", dtype, (), self.slots[-1])
        return self.arithmetic.literal(op)

    def constants(self) -> bytes:
        return b"".join(
            np.array(slot.value, slot.dtype.numpy).tobytes().ljust(8, b"\0") for slot in self.slots
        )


def _follow(view: View, path: Path) -> View:
    for op, undone in path:
        if not undone:
            view = view.through(op)
        elif op.opcode == "reshape":
            view = view.reshaped(op.operands[0].shape)
        else:
            permutation = op.attrs["dimensions"]
            view = view.transposed(sorted(range(len(permutation)), key=permutation.__getitem__))
    return view


def _text(product: Expr, inputs: Sequence[Expr], outputs: Sequence[Expr]) -> str:
    numbers = {leaf: i for i, leaf in enumerate((product, *inputs))}
    lines = [" ".join(leaf.dtype.name for leaf in numbers)]
    for node in walk(outputs, numbers.__contains__):
        numbers[node] = len(numbers)
        lines.append(f"{node.dtype} {node.op}{[numbers[arg] for arg in node.args]} {node.attr}")
    return "; ".join([*lines, str([numbers[output] for output in outputs])])
