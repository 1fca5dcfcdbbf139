"""Steps that write what JAX programs write, since that is what the passes look for."""

import math

from fuzzing.programs import Range, need
from fuzzing.steps.combining import reduced
from fuzzing.steps.control import confined, enter
from fuzzing.steps.growing import (
    BITWISE,
    DIRECTIONS,
    SHIFTS,
    grow,
    has_rank,
    is_comparable,
    is_number,
    is_real,
    moved,
    scalar,
    step,
)
from hotplate.ir import types as t
from hotplate.ir.attributes import (
    ConvolutionDimensions,
    DotDimensions,
    IndexingDimensions,
    WindowDimension,
)
from hotplate.ir.builder import trace
from hotplate.ir.rewriting import remove_dead_code
from hotplate.ir.type_rules import window_positions
from hotplate.ir.types import ArrayType


@step(8)
def with_a_number(s, b):
    """Identities, divisions by constants and the ranges of integers."""
    x = s.pick(lambda x: is_real(x) and x.dtype is not t.PRED)
    opcodes, values = ["add", "subtract", "multiply", "maximum", "minimum"], [0, 1, -1, 2]
    if x.dtype.is_integer:
        opcodes += [*BITWISE, *SHIFTS, "divide", "divide", "remainder", "remainder"]
        values += [3, 7, 8, -4, 10, 31, 32, 255, 1 << min(x.dtype.bits - 1, 62), *s.extents]
    y = s.keep(b.full_like(x, s.choice(values)), Range(2))
    opcode, operands = s.choice(opcodes), (y, x) if s.chance(0.2) else (x, y)
    s.keep(b.binary(opcode, *operands), s.range(x).times(Range(2)).plus(Range(2)))


@step(4)
def mask(s, b):
    """A triangle, a band or a prefix, from arithmetic on positions."""
    x = s.pick(has_rank)
    rows, columns = (b.iota(x.shape, s.integer(0, len(x.shape) - 1)) for _ in range(2))
    opcode = s.choice(("add", "subtract", "multiply", "divide", "remainder", "and"))
    rows = s.keep(b.binary(opcode, rows, b.full_like(rows, s.integer(-2, 5))))
    limit = s.choice((columns, b.broadcast(b.convert(s.indices((), 9), t.S32), x.shape)))
    other = s.like(x.dtype, ())
    predicate = b.compare(s.choice(DIRECTIONS), rows, limit)
    moved(s, b.select(predicate, x, b.broadcast(other, x.shape)), x, other)


@step(3)
def unstack_and_stack(s, b):
    """Components are taken apart, mixed and put together, as in vector algebra."""
    x = s.pick(lambda x: has_rank(x) and 1 < min(x.shape) <= 8 and x.dtype is not t.PRED)
    axis = x.shape.index(min(x.shape))
    parts = [moved(s, b.slice_along(x, axis, i, i + 1), x) for i in range(x.shape[axis])]
    mixed = [b.subtract(b.multiply(part, s.choice(parts)), s.choice(parts)) for part in parts]
    range_ = s.range(x).times(s.range(x)).plus(s.range(x))
    s.keep(b.concatenate(s.shuffled(mixed), axis), range_, 4)


@step(2)
def stencil(s, b):
    x = s.pick(lambda x: has_rank(x) and x.dtype is not t.PRED)
    axes = s.subset(range(len(x.shape)), 0.7)
    padding = [(1, 1, 0) if d in axes else (0, 0, 0) for d in range(len(x.shape))]
    padded, total = b.pad(x, b.constant(0, x.dtype), padding), x
    for _ in range(4):
        shifts = [s.integer(0, 2) * (d in axes) for d in range(len(x.shape))]
        total = b.add(total, b.slice(padded, [(i, i + n, 1) for i, n in zip(shifts, x.shape)]))
    s.keep(total, s.range(x).summed(5), 4)


@step(1)
def threefry(s, b):
    shape = s.pick().shape
    words = [s.like(t.U32, shape) for _ in range(4)]
    for word in b.emit_many("threefry", words, [words[0].type] * 2):
        s.keep(word)


@step(2)
def distinct_scatter(s, b):
    """Rows go to different places, some of them out of range."""
    x = s.pick(has_rank)
    count = s.integer(1, x.shape[0] + 1)
    places = b.constant(s.generator.permutation(x.shape[0] + 2)[:count, None] - 1, t.S32)
    updates = s.like(x.dtype, (count, *x.shape[1:]))
    indexing = IndexingDimensions(tuple(range(1, len(x.shape))), (0,), (0,), 1)
    assign = trace("assign", [scalar(x)] * 2, lambda _, old, new: new)
    attrs = {"indexing": indexing, "to_apply": assign, "unique_indices": True}
    moved(s, b.emit("scatter", (x, places, updates), x.type, **attrs), x, updates)


def activated(s, b, x):
    """A bias, a residual and a ReLU, each perhaps."""
    for shape in s.subset((x.shape[-1:], x.shape)):
        y = s.like(x.dtype, shape)
        x = s.keep(b.add(x, b.broadcast(y, x.shape)), s.range(x).plus(s.range(y)))
    return moved(s, b.binary("maximum", x, b.full_like(x, 0)), x) if s.chance(0.6) else x


def product(s, b, x, y, dimensions):
    result = b.dot(x, y, dimensions)
    terms = math.prod(x.shape[d] for d in dimensions.lhs_contracting)
    need(terms * result.array.size < 30_000_000)
    return s.keep(result, s.range(x).times(s.range(y)).summed(terms), terms + 2)


@step(5)
def dense_layer(s, b):
    """A layer, and perhaps the products of its gradient."""
    x = s.pick(lambda x: len(x.shape) > 1 and has_rank(x) and is_number(x) and is_real(x))
    last = len(x.shape) - 1
    weights = s.like(x.dtype, (x.shape[-1], s.choice((*s.extents, 16, 40, 96))))
    y = activated(s, b, product(s, b, x, weights, DotDimensions((last,), (0,))))
    if s.chance(0.4):
        rows = tuple(range(last))
        product(s, b, x, y, DotDimensions(rows, rows))
        product(s, b, y, weights, DotDimensions((last,), (1,)))
        reduced(s, b, y, rows)


@step(3)
def convolution_layer(s, b):
    """Images in the usual orders, large enough for the product kernels."""
    need(not s.depth and not s.has_nans and s.dtypes[0].is_float and s.dtypes[0].bits >= 16)
    features, produced = (s.choice((1, 3, 8, 16, 20, 32, 64)) for _ in range(2))
    shape = (s.integer(1, 4), s.integer(3, 18), s.integer(3, 34), features)
    x = s.like(s.dtypes[0], shape)
    size, stride, groups = (
        s.choice((1, 3, 3, 3, 4, 5)),
        s.choice((1, 1, 2)),
        s.choice((1, 1, features)),
    )
    produced = produced if groups == 1 else features
    moves = WindowDimension(size, stride, size // 2, s.choice(((size - 1) // 2, 0)))
    window = (moves._replace(stride=1, base_dilation=stride) if s.chance(0.3) else moves,) * 2
    kernel = s.like(x.dtype, (size, size, features // groups, produced))
    positions = window_positions(shape[1:3], window)
    need(all(positions))
    result = b.emit(
        "convolution", (x, kernel), ArrayType(x.dtype, (shape[0], *positions, produced)),
        window=window, dim_labels=ConvolutionDimensions(0, 3, (1, 2), 2, 3, (0, 1), 0, 3, (1, 2)),
        feature_group_count=groups, batch_group_count=1,
    )  # fmt: skip
    terms = size * size * features // groups
    activated(s, b, s.keep(result, s.range(x).times(s.range(kernel)).summed(terms), terms + 2))


@step(6)
def scan(s, b):
    """A loop that reads a slice of one array in each step, and stacks its results in another."""
    need(s.depth < 2)
    carry, trips = s.pick(is_comparable(s)), s.choice((2, 3, 8, 9, 13, 33))
    need(carry.array.size and carry.dtype.bits >= 8 and carry.dtype is not t.PRED)
    limit, shape = Range(4 if carry.dtype.bits < 16 else 30), (trips, *carry.shape)
    xs, others = s.like(carry.dtype, shape, exact=True), [s.pick() for _ in range(s.integer(0, 2))]
    state = [confined(s, b, carry, limit.bound), b.full(shape, 0, carry.dtype), xs, *others]
    inner = enter(s, state, [limit, limit, *map(s.range, state[2:])])
    c, zero = inner.builder, b.constant(0, t.S32)
    count = inner.counter = c.parameter(zero.type)
    own, stacked, inputs, *_ = c.parameters
    inner.values.remove(stacked)
    position = c.subtract(c.constant(trips - 1, t.S32), count) if s.chance(0.4) else count
    starts = [position, *[c.constant(0, t.S32)] * len(carry.shape)]
    x = moved(inner, c.reshape(c.dynamic_slice(inputs, starts, (1, *carry.shape)), carry.shape), xs)
    inner.keep(c.add(own, x), limit.plus(s.range(xs)))
    grow(inner, s.integer(1, 3))
    own, y = (
        confined(
            inner, c, inner.pick(lambda y: y.type == carry.type and s.is_exact(y)), limit.bound
        )
        for _ in range(2)
    )
    stacked = c.dynamic_update_slice(stacked, c.reshape(y, (1, *y.shape)), starts)
    results = [own, stacked, *c.parameters[2:-1], c.add(count, c.constant(1, t.S32))]
    body = remove_dead_code(c.build("body", results))
    more = trace(
        "more",
        [x.type for x in c.parameters],
        lambda b, *state: b.compare("LT", state[-1], b.constant(trips, t.S32)),
    )
    for result in b.while_loop(more, body, [*state, zero])[:2]:
        s.keep(result, limit)
