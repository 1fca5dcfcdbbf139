"""Steps that move data."""

import math

from fuzzing.programs import need
from fuzzing.steps.combining import random_combiner
from fuzzing.steps.growing import (
    has_rank,
    moved,
    scalar,
    step,
)
from hotplate.ir import types as t
from hotplate.ir.attributes import (
    IndexingDimensions,
)
from hotplate.ir.builder import trace
from hotplate.ir.types import ArrayType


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
