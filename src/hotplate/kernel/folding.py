"""Operations that combine several elements for each one of their result, one after another."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from hotplate.ir.attributes import ConvolutionDimensions, DotDimensions, WindowDimension
from hotplate.ir.graph import Op
from hotplate.ir.types import PRED, U32, Shape
from hotplate.kernel.arithmetic import identity_of, plain_combiner, working_type
from hotplate.kernel.expressions import Expr
from hotplate.kernel.indices import ZERO, Index
from hotplate.kernel.movement import undilated, where_present
from hotplate.kernel.reading import Point, Reader, Rule


class Combination:
    """An operation's combining function and initial values.

    A sum or the like runs in the working type, and is rounded once at the end. If `any_order`, it
    starts from the true identity, and the program's initial value is combined in exactly once.
    """

    def __init__(self, reader: Reader, op: Op, *, any_order: bool = False) -> None:
        arithmetic = self._arithmetic = reader.arithmetic
        function = op.attrs["to_apply"]
        self.inputs = len(op.operands) // 2
        self.given = self.initials = [reader.scalar(x) for x in op.operands[self.inputs :]]
        self._opcode = plain_combiner(function)
        self._last: Expr | None = None
        if self._opcode is None:
            self.combiner = arithmetic.combiner(function)
            return
        (initial,) = self.initials = self.widen(self.given)
        self.combiner = arithmetic.operator(self._opcode, initial.dtype)
        identity = arithmetic.constant(initial.dtype, identity_of(self._opcode, initial.dtype))
        if any_order and initial is not identity:
            self.initials, self._last = [identity], initial

    def widen(self, values: Sequence[Expr]) -> list[Expr]:
        return [self._arithmetic.widen(x) if self._opcode else x for x in values]

    def finish(self, totals: Sequence[Expr]) -> list[Expr]:
        if self._last is not None:
            totals = self._arithmetic.substitute(self.combiner, [self._last, *totals])
        return [self._arithmetic.convert(x, given.dtype) for x, given in zip(totals, self.given)]


def reduce(reader: Reader, op: Op, at: Point) -> Sequence[Expr]:
    shape, reduced = op.operands[0].shape, sorted(op.attrs["dimensions"])
    combination = Combination(reader, op)

    def values_at(steps: Sequence[Index]) -> Sequence[Expr]:
        coordinates = list(at.coordinates)
        for d, step in zip(reduced, steps):
            coordinates.insert(d, step)
        inputs = range(combination.inputs)
        return combination.widen([reader.operand(op, i, coordinates, at) for i in inputs])

    extents = tuple(shape[d] for d in reduced)
    return combination.finish(
        reader.fold(extents, combination.combiner, combination.initials, values_at)
    )


def under_window(
    reader: Reader,
    window: Sequence[WindowDimension],
    places: Sequence[Index],
    steps: Sequence[Index],
    shape: Shape,
) -> tuple[list[Index], list[Expr]] | None:
    """The element at one step of a window, and when it is not padding."""
    positions = [
        reader.indexing.combine(pair, (w.stride, w.window_dilation), -w.low)
        for w, pair in zip(window, zip(places, steps))
    ]
    return undilated(reader, positions, [w.base_dilation for w in window], shape)


def reduce_window(reader: Reader, op: Op, at: Point) -> Sequence[Expr]:
    window, combination = op.attrs["window"], Combination(reader, op)

    def values_at(steps: Sequence[Index]) -> Sequence[Expr]:
        found = under_window(reader, window, at.coordinates, steps, op.operands[0].shape)
        return combination.widen(
            [where_present(reader, op, i, found, at, x) for i, x in enumerate(combination.given)]
        )

    extents = tuple(w.size for w in window)
    return combination.finish(
        reader.fold(extents, combination.combiner, combination.initials, values_at)
    )


def _sum_of_products(
    reader: Reader, op: Op, extents: Shape, factors_at: Callable[[Sequence[Index]], Sequence[Expr]]
) -> Sequence[Expr]:
    arithmetic, dtype = reader.arithmetic, working_type(op.dtype)
    fused = reader.contract and dtype.is_float
    add, multiply = ("or", "and") if dtype is PRED else ("add", "multiply")

    def values_at(steps: Sequence[Index]) -> Sequence[Expr]:
        x, y = (arithmetic.convert(factor, dtype) for factor in factors_at(steps))
        return (x, y) if fused else (arithmetic.binary(multiply, x, y),)

    combiner = arithmetic.operator("fma" if fused else add, dtype)
    zero = arithmetic.constant(dtype, identity_of(add, dtype))
    return (arithmetic.convert(reader.fold(extents, combiner, [zero], values_at)[0], op.dtype),)


def dot(reader: Reader, op: Op, at: Point) -> Sequence[Expr]:
    numbers: DotDimensions = op.attrs["dimensions"]
    sides = (
        (numbers.lhs_batch, numbers.lhs_contracting),
        (numbers.rhs_batch, numbers.rhs_contracting),
    )

    def factors_at(steps: Sequence[Index]) -> Sequence[Expr]:
        factors, free = [], iter(at.coordinates[len(numbers.lhs_batch) :])
        for position, (batch, contracting) in enumerate(sides):
            bound = dict(zip(batch, at.coordinates)) | dict(zip(contracting, steps))
            rank = op.operands[position].array.rank
            coordinates = [bound[d] if d in bound else next(free) for d in range(rank)]
            factors.append(reader.operand(op, position, coordinates, at))
        return factors

    extents = tuple(op.operands[0].shape[d] for d in numbers.lhs_contracting)
    return _sum_of_products(reader, op, extents, factors_at)


def convolution(reader: Reader, op: Op, at: Point) -> Sequence[Expr]:
    labels: ConvolutionDimensions = op.attrs["dim_labels"]
    window, indexing, arithmetic = op.attrs["window"], reader.indexing, reader.arithmetic
    image, kernel = op.operands
    features = kernel.shape[labels.kernel_input_feature]
    feature, outputs = at.coordinates[labels.output_feature], op.shape[labels.output_feature]

    def group_of(groups: int) -> Index:
        return indexing.divide(feature, outputs // groups)[0] if groups > 1 else ZERO

    batch = indexing.combine(
        [group_of(op.attrs["batch_group_count"]), at.coordinates[labels.output_batch]],
        (op.shape[labels.output_batch], 1),
    )
    group = group_of(op.attrs["feature_group_count"])
    places = [at.coordinates[d] for d in labels.output_spatial]
    sizes = tuple(image.shape[d] for d in labels.input_spatial)

    def factors_at(steps: Sequence[Index]) -> Sequence[Expr]:
        *taps, channel = steps
        found = under_window(reader, window, places, taps, sizes)
        zeros = [arithmetic.convert(arithmetic.false, x.dtype) for x in op.operands]
        if found is None:
            return zeros
        x = dict(zip(labels.input_spatial, found[0]))
        x[labels.input_batch] = batch
        x[labels.input_feature] = indexing.combine([group, channel], (features, 1))
        w = {labels.kernel_input_feature: channel, labels.kernel_output_feature: feature}
        for d, tap, moving in zip(labels.kernel_spatial, taps, window):
            w[d] = indexing.combine([tap], [-1], moving.size - 1) if moving.reversed else tap
        return [
            where_present(
                reader, op, i, ([place[d] for d in sorted(place)], found[1]), at, zeros[i]
            )
            for i, place in enumerate((x, w))
        ]

    return _sum_of_products(reader, op, (*(w.size for w in window), features), factors_at)


def threefry(reader: Reader, op: Op, at: Point) -> Sequence[Expr]:
    words = tuple([reader.read(x, at) for x in op.operands])
    return reader.arithmetic.results(reader.arithmetic.make("threefry", U32, words), (U32, U32))


RULES: dict[str, Rule] = {
    "convolution": convolution,
    "dot": dot,
    "reduce": reduce,
    "reduce-window": reduce_window,
    "threefry": threefry,
}
