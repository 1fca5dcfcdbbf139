"""The steps that programs are made of. Each adds an operation, or a few that belong together."""

import math

import ml_dtypes
import numpy as np

from fuzzing.programs import TYPES, Range, Scope, Unsuitable, is_inexact, need
from hotplate.ir import types as t
from hotplate.ir.attributes import (
    ConvolutionDimensions,
    DotDimensions,
    IndexingDimensions,
    WindowDimension,
)
from hotplate.ir.builder import binary_computation, trace
from hotplate.ir.graph import Module
from hotplate.ir.rewriting import remove_dead_code
from hotplate.ir.type_rules import window_positions
from hotplate.ir.types import ArrayType

STEPS = []
DIRECTIONS = ("EQ", "NE", "LT", "LE", "GT", "GE")
BITWISE = ("and", "or", "xor")
SHIFTS = ("shift-left", "shift-right-arithmetic", "shift-right-logical")


def step(weight):
    def register(function):
        STEPS.extend([function] * weight)
        return function

    return register


def grow(s, count):
    for _ in range(count * 5):
        b = s.builder
        sizes = len(b.ops), len(b.parameters), len(s.values)
        try:
            s.choice(STEPS)(s, b)
        except Unsuitable:
            del b.ops[sizes[0] :], b.parameters[sizes[1] :], s.values[sizes[2] :]
        else:
            if not (count := count - 1):
                return


def random_program(seed):
    """A module, and the `Range` of each of its float values."""
    s = Scope(seed)
    s.source(s.dtypes[0], s.shape())
    grow(s, s.choice((2, 3, 4, 5, 6, 8, 12)))
    entry = remove_dead_code(s.builder.build("main", s.results()))
    donated = dict.fromkeys(s.subset(range(len(entry.parameters)), s.choice((0, 0, 0.7))))
    return Module("fuzzed", entry, donated), s.ranges


def is_real(x):
    return x.dtype.kind != "complex"


def has_rank(x):
    return bool(x.shape) and x.array.size > 0


def is_orderable(s):
    return lambda x: is_real(x) and s.is_exact(x)


def moved(s, result, *sources):
    range_ = s.range(sources[0])
    for source in sources[1:]:
        range_ = range_.either(s.range(source))
    return s.keep(result, range_, 0)


def scalar(x):
    return ArrayType(x.dtype, ())


# Elementwise operations.


@step(22)
def binary(s, b):
    x = s.pick()
    y = s.like(x.dtype, x.shape)
    if s.chance(0.5):
        x, y = y, x
    opcodes = ["add", "multiply"] + ["maximum", "minimum"] * is_real(x)
    opcodes += BITWISE if x.dtype is t.PRED else ["add", "subtract"]
    if x.dtype.is_integer:
        opcodes += [*BITWISE, *SHIFTS, "divide", "remainder"]
    opcode = s.choice(opcodes)
    rule = {"add": Range.plus, "subtract": Range.plus, "multiply": Range.times}
    s.keep(b.binary(opcode, x, y), rule.get(opcode, Range.either)(s.range(x), s.range(y)), 3)


@step(7)
def unary(s, b):
    x = s.pick()
    opcodes = {
        "pred": ["not"],
        "unsigned": ["not", "negate", "popcnt", "count-leading-zeros"],
        "signed": ["not", "negate", "popcnt", "count-leading-zeros", "abs", "sign"],
        "float": ["negate", "abs"],
        "complex": ["negate", "real", "imag"],
    }[x.dtype.kind]
    range_ = s.range(x)
    if x.dtype.is_float and s.is_exact(x) and s.chance(0.4):
        opcodes = ["sign", "floor", "ceil", "round-nearest-afz", "round-nearest-even"]
        range_ = Range(math.ceil(range_.bound))
    s.keep(b.unary(s.choice(opcodes), x), range_, 0)


@step(3)
def scale(s, b):
    x = s.pick(lambda x: x.dtype.is_float)
    opcode, value, factor = s.choice((("multiply", 0.5, 0.5), ("divide", 4, 0.25)))
    s.keep(b.binary(opcode, x, b.full_like(x, value)), s.range(x).times(Range(factor, 2)))


@step(5)
def smooth_function(s, b):
    """Each has a slope of at most 1, and values of at most 1, where it is applied."""
    x = s.pick(lambda x: x.dtype.is_float and x.dtype.bits >= 16)
    range_, one = s.range(x), b.full_like(x, 1)
    opcode = s.choice(("tanh", "sine", "cosine", "logistic", "exponential", "rsqrt", "divide"))
    if opcode == "exponential":
        x = b.unary("negate", b.unary("abs", x))
    elif opcode in ("rsqrt", "divide"):
        x = b.add(b.unary("abs", x), one)
    result = b.divide(one, x) if opcode == "divide" else b.unary(opcode, x)
    s.keep(result, Range(1, error=range_.error + 1e-300), 5)


@step(7)
def choose(s, b):
    x = s.pick(is_orderable(s))
    predicate = s.keep(b.compare(s.choice(DIRECTIONS), x, s.like(x.dtype, x.shape, exact=True)))
    if s.chance(0.85):
        dtype = s.choice([x.dtype, *s.dtypes])
        y, z = s.like(dtype, x.shape), s.like(dtype, x.shape)
        moved(s, b.select(predicate, y, z), y, z)


@step(1)
def clamp(s, b):
    x = s.pick(is_real)
    low, high = (s.like(x.dtype, s.choice(((), x.shape))) for _ in range(2))
    moved(s, b.clamp(low, x, high), low, x, high)


@step(6)
def convert(s, b):
    x, dtype = s.pick(), s.choice(s.dtypes if s.chance(0.6) else TYPES)
    need(dtype is not x.dtype and (is_inexact(dtype) or s.is_exact(x)))
    need(is_real(x) or dtype.kind == "complex")
    range_ = s.range(x)
    if is_inexact(dtype) and not is_inexact(x.dtype):
        if x.dtype.bits > 2:
            x = b.binary("remainder", x, b.full_like(x, 5))
        range_ = Range(4)
    s.keep(b.convert(x, dtype), range_)


@step(1)
def reinterpret(s, b):
    x = s.pick(lambda x: x.dtype.is_integer and x.dtype.bits >= 8)
    dtype = t.integer_type(s.choice((8, 16, 32, 64)), signed=s.chance(0.5))
    need(dtype.bits <= x.dtype.bits or x.shape[-1:] == (dtype.bits // x.dtype.bits,))
    s.keep(b.bitcast_convert(x, dtype))


@step(2)
def iota(s, b):
    x = s.pick(has_rank)
    axis = s.integer(0, len(x.shape) - 1)
    dtype = s.choice((t.S32, x.dtype))
    need(dtype is not t.PRED and dtype.bits >= 8)
    s.keep(b.iota(x.shape, axis, dtype), Range(x.shape[axis]))


# Moving data.


@step(7)
def transpose(s, b):
    x = s.pick(lambda x: len(x.shape) > 1)
    moved(s, b.transpose(x, s.shuffled(range(len(x.shape)))), x)


@step(8)
def reshape(s, b):
    x = s.pick()
    factors = []
    for size in x.shape:
        divisor = s.choice([d for d in range(1, 33) if size % d == 0])
        factors += s.shuffled((divisor, size // divisor)) if s.chance(0.4) else [size]
    shape = []
    for factor in s.shuffled(factors) if s.chance(0.3) else factors:
        shape.append(factor * (shape.pop() if shape and s.chance(0.4) else 1))
    moved(s, b.reshape(x, shape or [1]), x)


@step(4)
def broadcast(s, b):
    x = s.pick()
    shape, place = list(x.shape), s.integer(0, len(x.shape))
    shape.insert(place, s.extent())
    moved(s, b.broadcast(x, shape, [d for d in range(len(shape)) if d != place]), x)


def random_bounds(s, shape):
    def bounds(size):
        start = s.integer(0, min(size - 1, s.choice((0, 2, size))))
        limit = s.choice((size, size, max(start + 1, size - 1), s.integer(start + 1, size)))
        return start, limit, s.choice((1, 1, 1, 1, 2, 3))

    return [bounds(size) if s.chance(0.6) else (0, size, 1) for size in shape]


@step(6)
def slice_(s, b):
    x = s.pick(has_rank)
    moved(s, b.slice(x, random_bounds(s, x.shape)), x)


@step(2)
def reverse(s, b):
    x = s.pick(has_rank)
    moved(s, b.reverse(x, s.subset(range(len(x.shape)), 0.6)), x)


@step(5)
def pad(s, b):
    x = s.pick(lambda x: x.shape)
    value = s.like(x.dtype, ())
    padding = [
        (s.integer(-2, 3), s.integer(-2, 3), s.choice((0, 0, 0, 1, 2)))
        if s.chance(0.6)
        else (0, 0, 0)
        for _ in x.shape
    ]
    result = b.pad(x, value, padding)
    need(min(result.shape) >= 0)
    moved(s, result, x, value)


@step(4)
def concatenate(s, b):
    x = s.pick(has_rank)
    axis = s.integer(0, len(x.shape) - 1)
    sizes = [s.choice((x.shape[axis], s.extent(), 1)) for _ in range(s.choice((1, 1, 2, 5)))]
    parts = [s.like(x.dtype, (*x.shape[:axis], n, *x.shape[axis + 1 :])) for n in sizes]
    moved(s, b.concatenate(s.shuffled([x, *parts]), axis), x, *parts)


@step(2)
def roll(s, b):
    """A stencil: a value meets its own neighbours."""
    x = s.pick(has_rank)
    axis = s.integer(0, len(x.shape) - 1)
    cut, size = s.integer(1, x.shape[axis] - 1), x.shape[axis]
    rolled = b.concatenate(
        [b.slice_along(x, axis, cut, size), b.slice_along(x, axis, 0, cut)], axis
    )
    s.keep(b.add(x, rolled), s.range(x).summed(2))


def random_window_shape(s, shape):
    return [s.choice((1, size, size, max(size - 1, 1), s.integer(1, size))) for size in shape]


def random_starts(s, b, shape, window):
    starts = [s.indices((), size - part) for size, part in zip(shape, window)]
    return [b.convert(start, starts[0].dtype) for start in starts]


@step(3)
def dynamic_slice(s, b):
    x = s.pick(has_rank)
    window = random_window_shape(s, x.shape)
    moved(s, b.dynamic_slice(x, random_starts(s, b, x.shape, window), window), x)


def updated(s, b, x):
    """An update, often made from another part of the array that it overwrites."""
    window = random_window_shape(s, x.shape)
    starts = random_starts(s, b, x.shape, window)
    update = s.like(x.dtype, window)
    if s.chance(0.6):
        places = starts if s.chance(0.4) else random_starts(s, b, x.shape, window)
        own = b.reverse(b.dynamic_slice(x, places, window), s.subset(range(len(window)), 0.15))
        update = s.keep(b.add(own, update), s.range(x).plus(s.range(update)))
    result = b.dynamic_update_slice(x, update, starts)
    if s.chance(0.2):
        result = b.select(s.like(t.PRED, ()), result, x)
    return moved(s, result, x, update)


@step(6)
def dynamic_update_slice(s, b):
    updated(s, b, s.pick(has_rank))


def random_indexing(s, x):
    """How to index an operand, the indices, the window's sizes, and the shape of all windows."""
    roles = [
        s.choice(("collapsed", "collapsed", "window", "whole", "whole", "batch")) for _ in x.shape
    ]
    having = {role: tuple(d for d, r in enumerate(roles) if r == role) for role in set(roles)}
    collapsed, operand_batch = having.get("collapsed", ()), having.get("batch", ())
    index_map = tuple(s.shuffled(collapsed + having.get("window", ())))
    need(index_map)
    sizes = tuple(
        {"whole": n, "window": s.integer(1, min(n, 20))}.get(role, 1)
        for role, n in zip(roles, x.shape)
    )
    batch = s.shuffled([*operand_batch, *[None] * s.choice((0, 1, 1, 1, 2))])
    shape = [s.extent() if d is None else x.shape[d] for d in batch]
    vector = s.choice((len(shape), len(shape), s.integer(0, len(shape))))
    implicit = vector == len(shape) and len(index_map) == 1 and s.chance(0.3)
    indices_shape = [*shape[:vector], *[len(index_map)] * (not implicit), *shape[vector:]]
    indices = s.indices(tuple(indices_shape), max(x.shape[d] - sizes[d] for d in index_map))
    spanned = [n for n, role in zip(sizes, roles) if role in ("window", "whole")]
    places = range(len(shape) + len(spanned))
    window = sorted(s.shuffled(places)[: len(spanned)] if s.chance(0.4) else places[len(shape) :])
    for place, size in zip(window, spanned):
        shape.insert(place, size)
    indices_batch = tuple(batch.index(d) + (batch.index(d) >= vector) for d in operand_batch)
    indexing = IndexingDimensions(
        tuple(window), collapsed, index_map, vector, operand_batch, indices_batch
    )
    return indexing, indices, sizes, tuple(shape)


@step(6)
def gather(s, b):
    x = s.pick(has_rank)
    indexing, indices, sizes, shape = random_indexing(s, x)
    type_ = ArrayType(x.dtype, shape)
    moved(s, b.emit("gather", (x, indices), type_, indexing=indexing, slice_sizes=sizes), x)


@step(6)
def scatter(s, b):
    x = s.pick(has_rank)
    indexing, indices, sizes, shape = random_indexing(s, x)
    updates, count = s.like(x.dtype, shape), math.prod(shape) // math.prod(sizes)
    if count == 1 or s.chance(0.2):
        if count > 1:  # Where windows overlap, any of them may win.
            updates = moved(s, b.broadcast(value := s.like(x.dtype, ()), shape), value)
        body = trace("assign", [scalar(x)] * 2, lambda _, old, new: new)
        range_ = s.range(x).either(s.range(updates))
    else:
        body, _, range_ = random_combiner(s, updates, count)
        range_ = range_.plus(s.range(x))
    result = b.emit("scatter", (x, indices, updates), x.type, indexing=indexing, to_apply=body)
    s.keep(result, range_, count)


# Combining elements.


def neutral(s, x, opcode):
    """A constant that never wins a maximum, or a minimum, against an element of `x`."""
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
    direction = s.choice(("LT", "GT"))
    pairs = [scalar(each) for each in xs for _ in range(2)]
    less = trace("less", pairs, lambda b, p, q, *_: b.compare(direction, p, q))
    attrs = {"dimension": s.integer(0, len(x.shape) - 1), "is_stable": True, "to_apply": less}
    for each, result in zip(xs, b.emit_variadic("sort", xs, [each.type for each in xs], **attrs)):
        moved(s, result, each)


@step(1)
def top_k(s, b):
    x = s.pick(lambda x: has_rank(x) and x.dtype.is_integer and x.dtype.bits >= 8)
    k = s.integer(1, min(x.shape[-1], 20))
    types = [ArrayType(dtype, (*x.shape[:-1], k)) for dtype in (x.dtype, t.S32)]
    for result in b.emit_many("topk", [x], types, k=k, largest=True):
        s.keep(result)


def is_number(x):
    return x.dtype is not t.PRED and x.dtype.bits >= 8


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


# Control.


def enter(s, values, ranges):
    inner = Scope(None, s)
    for x, range_ in zip(values, ranges):
        inner.keep(inner.builder.parameter(x.type), range_, 0)
    return inner


def confined(s, b, x, bound):
    """A float forced into the whole numbers up to a bound, so that it can go round a loop."""
    range_ = s.range(x)
    if not x.dtype.is_float or (range_.bound <= bound and not range_.fraction):
        return x
    whole = b.unary("floor", x) if range_.fraction else x
    return b.clamp(b.constant(-bound, x.dtype), whole, b.constant(bound, x.dtype))


@step(7)
def loop(s, b):
    need(s.depth < 2)
    state = [s.pick(is_orderable(s)) for _ in range(s.integer(1, 4))]
    ranges = [Range(4 if x.dtype.bits < 16 else 30) for x in state]
    state = [confined(s, b, x, range_.bound) for x, range_ in zip(state, ranges)]
    start, stride, trips = (
        s.integer(-1, 2),
        s.choice((1, 1, 1, 2)),
        s.choice((0, 1, 2, 3, 5, 8, 9, 9, 11)),
    )
    limit = b.constant(start + stride * trips, t.S32)
    if s.chance(0.3):
        limit = b.binary("minimum", limit, b.binary("or", s.like(t.S32, ()), b.constant(2, t.S32)))
    state += [limit, b.constant(start, t.S32)]

    inner = enter(s, state, [*ranges, None, None])
    c = inner.builder
    *carried, bound, inner.counter = c.parameters
    grow(inner, s.integer(1, 4))
    results = []
    for x, range_ in zip(carried, ranges):
        if s.chance(0.8):
            x = inner.like(x.dtype, x.shape, exact=True) if s.chance(0.6) else x
            if has_rank(x) and s.chance(0.5):
                x = updated(inner, c, x)
            else:
                y = inner.pick(lambda y, x=x: y.type == x.type)
                x = inner.keep(c.add(x, y), s.range(x).plus(s.range(y)))
            need(s.is_exact(x))
        results.append(confined(inner, c, x, range_.bound))
    results += [bound, c.add(inner.counter, c.constant(stride, t.S32))]
    body = remove_dead_code(c.build("body", results))
    condition = trace(
        "more", [x.type for x in state], lambda b, *xs: b.compare("LT", xs[-1], xs[-2])
    )
    for result, range_ in zip(b.while_loop(condition, body, state), ranges):
        s.keep(result, range_)


@step(2)
def conditional(s, b):
    need(s.depth < 2)
    operands = [s.pick() for _ in range(s.integer(1, 3))]
    like = s.subset(operands) or operands
    branches = []
    for _ in range(s.integer(1, 3)):
        inner = enter(s, operands, map(s.range, operands))
        grow(inner, s.integer(1, 3))
        results = [inner.pick(lambda y, x=x: y.type == x.type) for x in like]
        branches.append(remove_dead_code(inner.builder.build("branch", results)))
    index = b.convert(s.indices((), len(branches) - 1), t.S32)
    for number, result in enumerate(b.conditional(index, branches, operands)):
        moved(s, result, *(branch.results[number] for branch in branches))
