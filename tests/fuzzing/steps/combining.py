"""Steps that combine elements: reductions, windows, sorts and products."""

import math

import ml_dtypes
import numpy as np

from fuzzing.programs import Range, need
from fuzzing.steps.growing import (
    BITWISE,
    has_rank,
    is_number,
    is_orderable,
    is_real,
    moved,
    scalar,
    step,
)
from hotplate.ir import types as t
from hotplate.ir.attributes import (
    ConvolutionDimensions,
    DotDimensions,
    WindowDimension,
)
from hotplate.ir.builder import binary_computation, trace
from hotplate.ir.type_rules import window_positions
from hotplate.ir.types import ArrayType


def neutral(s, x, opcode):
    """A constant that never wins a maximum, or a minimum, against an element of `x`."""
    if x.dtype.is_float and s.has_nans:
        infinity = s.builder.constant(math.inf * (1 - 2 * (opcode == "maximum")), x.dtype)
        return s.keep(infinity, Range(1))
    if x.dtype.is_float:
        bound = 2 ** math.ceil(math.log2(s.range(x).bound + s.range(x).error))
        need(bound <= float(ml_dtypes.finfo(x.dtype.numpy).max))
        return s.keep(
            s.builder.constant(bound * (1 - 2 * (opcode == "maximum")), x.dtype), Range(bound)
        )
    limits = np.iinfo(np.uint8) if x.dtype is t.PRED else ml_dtypes.iinfo(x.dtype.numpy)
    return s.builder.constant(limits.min if opcode == "maximum" else limits.max, x.dtype)


def random_combiner(s, x, count):
    """An associative function, an initial value that may be applied any number of times, and
    the range of a combination of `count` elements."""
    opcodes = ["add", "add"] + ["maximum", "minimum"] * is_real(x)
    if x.dtype.is_integer:
        opcodes += [*BITWISE, "multiply"]
    opcode = s.choice(BITWISE if x.dtype is t.PRED else opcodes)
    body, range_ = binary_computation(opcode, x.dtype), s.range(x)
    if opcode in ("maximum", "minimum"):
        # XLA ignores the initial value of a reduction of one element.
        initial = s.constant(x.dtype) if count > 1 and s.chance(0.3) else neutral(s, x, opcode)
        return body, initial, range_.either(s.range(initial))
    initial = s.builder.constant({"multiply": 1, "and": -1}.get(opcode, 0), x.dtype)
    return body, initial, range_.summed(count)


def reduced(s, b, x, axes):
    count = math.prod(x.shape[d] for d in axes)
    body, initial, range_ = random_combiner(s, x, count)
    return s.keep(b.reduce([x], [initial], axes, body)[0], range_, count)


@step(10)
def reduce(s, b):
    x = s.pick(lambda x: x.shape)
    reduced(s, b, x, s.subset(range(len(x.shape))) or [len(x.shape) - 1])


@step(6)
def normalise(s, b):
    """The shape of softmax and layer norm: a reduction goes back to meet its own input."""
    x = s.pick(has_rank)
    rank = len(x.shape)
    axes = [rank - 1] if s.chance(0.6) else s.subset(range(rank)) or [0]
    for _ in range(s.integer(1, 2)):
        total = reduced(s, b, x, axes)
        spread = b.broadcast(total, x.shape, [d for d in range(rank) if d not in axes])
        x = s.keep(b.add(x, spread), s.range(x).plus(s.range(total)))


@step(2)
def argmax(s, b):
    x = s.pick(lambda x: has_rank(x) and is_orderable(s)(x))
    axis = s.integer(0, len(x.shape) - 1)

    def better(b, value, index, rival, rival_index):
        tie = b.binary("and", b.compare("EQ", value, rival), b.compare("LT", index, rival_index))
        wins = b.binary("or", b.compare("GT", value, rival), tie)
        return b.select(wins, value, rival), b.select(wins, index, rival_index)

    body = trace("argmax", [scalar(x), ArrayType(t.S32, ())] * 2, better)
    initial = [neutral(s, x, "maximum"), b.constant(0, t.S32)]
    value, index = b.reduce([x, b.iota(x.shape, axis)], initial, [axis], body)
    moved(s, value, x, initial[0])
    s.keep(index)


@step(3)
def cumulative(s, b):
    """Written as JAX writes it, a window as long as the dimension, unless that is too long."""
    x = s.pick(has_rank)
    axis, backwards = s.integer(0, len(x.shape) - 1), s.chance(0.3)
    size = x.shape[axis]
    body, initial, range_ = random_combiner(s, x, size)
    if size > 40:
        attrs = {"dimension": axis, "reverse": backwards}
        result = b.emit("cumulative", (x, initial), x.type, to_apply=body, **attrs)
    else:
        window = [WindowDimension(1)] * len(x.shape)
        window[axis] = WindowDimension(size, 1, *(size - 1, 0)[:: -1 if backwards else 1])
        result = b.emit("reduce-window", (x, initial), x.type, to_apply=body, window=tuple(window))
    s.keep(result, range_, size)


def random_window(s, rank, dilated=True):
    def dimension():
        dilations = [s.choice((1, 1, 1, 1, 2)) if dilated else 1 for _ in range(2)]
        padding = [s.integer(0, 2) * s.chance(0.5) for _ in range(2)]
        return WindowDimension(s.integer(1, 4), s.choice((1, 1, 2, 3)), *padding, *dilations)

    moving = s.shuffled(range(rank))[: s.integer(1, 3)]
    return tuple(dimension() if d in moving else WindowDimension(1) for d in range(rank))


@step(4)
def reduce_window(s, b):
    x = s.pick(has_rank)
    window = random_window(s, len(x.shape))
    count, shape = math.prod(w.size for w in window), window_positions(x.shape, window)
    body, initial, range_ = random_combiner(s, x, count)
    type_ = ArrayType(x.dtype, shape)
    s.keep(
        b.emit("reduce-window", (x, initial), type_, window=window, to_apply=body), range_, count
    )


@step(2)
def select_and_scatter(s, b):
    x = s.pick(lambda x: has_rank(x) and is_orderable(s)(x))
    window = random_window(s, len(x.shape), dilated=False)
    need(all(max(w.low, w.high) < w.size for w in window))
    source = s.like(x.dtype, window_positions(x.shape, window))
    select = trace(
        "select", [scalar(x)] * 2, lambda b, p, q: b.compare(s.choice(("GE", "LE")), p, q)
    )
    attrs = {"window": window, "select": select, "scatter": binary_computation("add", x.dtype)}
    result = b.emit("select-and-scatter", (x, source, b.constant(0, x.dtype)), x.type, **attrs)
    count = math.prod(w.size for w in window)
    s.keep(result, s.range(source).summed(count), count)


@step(2)
def sort(s, b):
    x = s.pick(lambda x: has_rank(x) and is_orderable(s)(x) and x.array.size < 5000)
    xs = [x] + [s.like(s.choice(s.dtypes), x.shape) for _ in range(s.choice((0, 0, 1, 2)))]
    direction, axis = s.choice(("LT", "GT")), s.integer(0, len(x.shape) - 1)
    xs += [b.iota(x.shape, axis)] * s.chance(0.3)
    pairs = [scalar(each) for each in xs for _ in range(2)]
    less = trace("less", pairs, lambda b, p, q, *_: b.compare(direction, p, q))
    attrs = {"dimension": axis, "is_stable": True, "to_apply": less}
    for each, result in zip(xs, b.emit_variadic("sort", xs, [each.type for each in xs], **attrs)):
        moved(s, result, each)


@step(1)
def top_k(s, b):
    x = s.pick(lambda x: has_rank(x) and is_orderable(s)(x) and is_number(x))
    if x.dtype.is_float:  # The sign of a sum of zeros is free, and would show in the order.
        x = moved(s, b.unary("abs", x), x)
    k = s.integer(1, min(x.shape[-1], 20))
    types = [ArrayType(dtype, (*x.shape[:-1], k)) for dtype in (x.dtype, t.S32)]
    for result in b.emit_many("topk", [x], types, k=k, largest=True):
        moved(s, result, x)


@step(9)
def dot(s, b):
    x = s.pick(lambda x: x.shape and is_number(x))
    axes = s.shuffled(range(len(x.shape)))
    count = min(s.choice((1, 1, 1, 1, 1, 2, 0)), len(axes))
    contracting, batch = axes[:count], s.subset(axes[count:], 0.25)
    order = s.shuffled([*contracting, *batch, *[None] * s.choice((0, 1, 1, 1, 1, 2))])
    y = s.like(x.dtype, [s.extent() if d is None else x.shape[d] for d in order])
    lists = [contracting, map(order.index, contracting), batch, map(order.index, batch)]
    dimensions, operands = DotDimensions(*map(tuple, lists)), (x, y)
    if s.chance(0.4):
        dimensions, operands = DotDimensions(*(dimensions[i] for i in (1, 0, 3, 2))), (y, x)
    wider = {t.BF16: t.F32, t.F16: t.F32, t.S8: t.S32, t.F8E4M3FN: t.F32}
    result = b.dot(*operands, dimensions, wider.get(x.dtype) if s.chance(0.5) else None)
    terms = math.prod(x.shape[d] for d in contracting)
    need(terms * result.array.size < 10_000_000)
    s.keep(result, s.range(x).times(s.range(y)).summed(terms), terms + 2)


@step(4)
def convolution(s, b):
    x = s.pick(lambda x: 3 <= len(x.shape) <= 5 and has_rank(x) and is_number(x))
    need(not s.has_nans)  # Padding may or may not be multiplied.
    rank = len(x.shape)
    usual = [0, rank - 1, *range(1, rank - 1)]
    inputs, kernel, outputs = (usual if s.chance(0.5) else s.shuffled(usual) for _ in range(3))
    batch, features = x.shape[inputs[0]], x.shape[inputs[1]]
    feature_groups = s.choice([1, 1, features, *(n for n in (2, 3, 4) if features % n == 0)])
    batch_groups = s.choice((1, 1, 1, batch)) if feature_groups == 1 else 1
    produced = feature_groups * batch_groups * s.choice((1, s.extent()))
    window = [
        w._replace(low=w.low - s.chance(0.1), reversed=s.chance(0.15))
        for w in random_window(s, rank - 2)
    ]

    def arranged(order, sizes):
        return tuple(sizes[order.index(d)] for d in range(rank))

    sizes = [features // feature_groups, produced, *(w.size for w in window)]
    y, terms = s.like(x.dtype, arranged(kernel, sizes)), math.prod(sizes) // produced
    positions = window_positions([x.shape[d] for d in inputs[2:]], window)
    shape = arranged(outputs, [batch // batch_groups, produced, *positions])
    need(0 < terms * math.prod(shape) < 10_000_000)
    labels = [
        part for order in (inputs, kernel, outputs) for part in (*order[:2], tuple(order[2:]))
    ]
    result = b.emit(
        "convolution", (x, y), ArrayType(x.dtype, shape), window=tuple(window),
        dim_labels=ConvolutionDimensions(*labels), feature_group_count=feature_groups,
        batch_group_count=batch_groups,
    )  # fmt: skip
    s.keep(result, s.range(x).times(s.range(y)).summed(terms), terms + 2)
