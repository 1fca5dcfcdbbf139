"""Rules for dynamic slices, gathers and scatters: the simplest operation that will do."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hotplate.ir.attributes import IndexingDimensions
from hotplate.ir.graph import Op
from hotplate.ir.rewriting import Replacement
from hotplate.ir.types import PRED, S32, ArrayType, Shape
from hotplate.ir.vectorizing import apply_elementwise, is_elementwise
from hotplate.passes.simplify.engine import Rules, Simplifier
from hotplate.passes.simplify.patterns import pick, splat, uniform
from hotplate.passes.simplify.ranges import Range

RULES = Rules()


def _known_starts(starts: Sequence[Op], whole: Shape, window: Shape) -> list[int | None]:
    """Where a window begins after clamping, in the dimensions where that is known."""
    known: list[int | None] = []
    for start, size, extent in zip(starts, whole, window):
        value = 0 if size == extent else splat(start)
        known.append(None if value is None else min(max(value, 0), size - extent))
    return known


def _with_known_starts(b: Simplifier, op: Op, first: int, known: list[int | None]) -> Op | None:
    starts = op.operands[first:]
    settled = tuple(s if k is None else b.constant(k, s.dtype) for s, k in zip(starts, known))
    return None if settled == starts else b.insert(op.with_operands(op.operands[:first] + settled))


@RULES.on("dynamic-slice")
def settled_dynamic_slice(b: Simplifier, op: Op) -> Replacement:
    x, *starts = op.operands
    if (scalar := uniform(x)) is not None:
        return b.broadcast(scalar, op.shape)
    known = _known_starts(starts, x.shape, op.shape)
    bounds = [(k, k + size, 1) for k, size in zip(known, op.shape) if k is not None]
    if len(bounds) == len(known):
        return b.slice(x, bounds)
    if x.opcode == "dynamic-update-slice":
        _, update, *positions = x.operands
        if positions == starts and update.shape == op.shape:
            return update
    if x.opcode == "iota" and op.shape == (1,):
        return b.reshape(b.convert(_clamped(b, starts[0], x.shape[0] - 1), op.dtype), (1,))
    return _with_known_starts(b, op, 1, known)


def _clamped(b: Simplifier, index: Op, last: int) -> Op:
    last = min(last, Range.whole(index.dtype).high)
    return b.clamp(b.full_like(index, 0), index, b.full_like(index, last))


@RULES.on("dynamic-update-slice")
def settled_update(b: Simplifier, op: Op) -> Replacement:
    x, update, *starts = op.operands
    if update.shape == x.shape:
        return update
    if not update.array.size:
        return x
    return _with_known_starts(b, op, 2, _known_starts(starts, x.shape, update.shape))


def _single_position(b: Simplifier, x: Op, indices: Op, how: IndexingDimensions) -> list[Op] | None:
    """A start for each dimension of `x`, if the indices hold just one position."""
    if indices.array.size != len(how.index_map) or not how.index_map:
        return None
    flat = b.reshape(indices, [indices.array.size])
    starts = [b.constant(0, indices.dtype)] * len(x.shape)
    for index, dimension in enumerate(how.index_map):
        starts[dimension] = b.reshape(b.slice_along(flat, 0, index, index + 1), ())
    return starts


def _index_a_unit_dimension(
    b: Simplifier, indices: Op, how: IndexingDimensions
) -> tuple[Op, IndexingDimensions]:
    """In place of empty index vectors, zeros that index a new first dimension of size 1."""
    shape = list(indices.shape)
    shape[how.index_vector] = 1
    return b.full(shape, 0, S32), how._replace(
        collapsed=(0, *[d + 1 for d in how.collapsed]),
        index_map=(0,),
        operand_batch=tuple(d + 1 for d in how.operand_batch),
    )


@RULES.on("gather")
def simple_gather(b: Simplifier, op: Op) -> Replacement:
    x, indices = op.operands
    how, sizes = op.attrs["indexing"], op.attrs["slice_sizes"]
    if not x.array.size or 0 in sizes:
        return b.full_like(op, 0)
    if (scalar := uniform(x)) is not None:
        return b.broadcast(scalar, op.shape)
    if not how.index_map:
        indices, how = _index_a_unit_dimension(b, indices, how)
        operands = (b.reshape(x, (1, *x.shape)), indices)
        return b.emit("gather", operands, op.type, indexing=how, slice_sizes=(1, *sizes))
    if starts := _single_position(b, x, indices, how):
        return b.reshape(b.dynamic_slice(x, starts, sizes), op.shape)
    return None


@RULES.on("scatter")
def empty_scatter(b: Simplifier, op: Op) -> Replacement:
    count = len(op.operands) // 2
    xs, indices, updates = op.operands[:count], op.operands[count], op.operands[count + 1 :]
    if not updates[0].array.size:
        return xs
    if op.attrs["indexing"].index_map:
        return None
    indices, how = _index_a_unit_dimension(b, indices, op.attrs["indexing"])
    stacked = [b.reshape(x, (1, *x.shape)) for x in xs]
    results = b.emit_variadic(
        "scatter",
        [*stacked, indices, *updates],
        [ArrayType(x.dtype, x.shape) for x in stacked],
        **{**op.attrs, "indexing": how},
    )
    return [b.reshape(result, xs[0].shape) for result in results]


@RULES.on("scatter")
def scatter_of_one_window(b: Simplifier, op: Op) -> Replacement:
    """`x.at[i].set(v)` is an update of a slice, except that it is dropped when out of bounds."""
    if len(op.operands) != 3 or not is_elementwise(op.attrs["to_apply"]):
        return None
    x, indices, update = op.operands
    how = op.attrs["indexing"]
    extents = pick(update.shape, how.window)
    starts = _single_position(b, x, indices, how)
    if starts is None or math.prod(extents) != update.array.size:
        return None
    remaining = iter(extents)
    absent = how.collapsed + how.operand_batch
    window = [1 if d in absent else next(remaining) for d in range(len(x.shape))]
    inside = b.constant(True, PRED)
    for start, size, extent in zip(starts, x.shape, window):
        last = b.constant(min(size - extent, Range.whole(start.dtype).high), start.dtype)
        inside = b.binary("and", inside, b.compare("GE", start, b.full_like(start, 0)))
        inside = b.binary("and", inside, b.compare("LE", start, last))
    old = b.dynamic_slice(x, starts, window)
    (new,) = apply_elementwise(b, op.attrs["to_apply"], [old, b.reshape(update, window)])
    return b.dynamic_update_slice(x, b.select(inside, new, old), starts)


@RULES.on("select")
def guarded_update(b: Simplifier, op: Op) -> Replacement:
    """`where(p, x.at[i].set(v), x)` chooses only inside the window, so that it can be in place."""
    predicate, *choices = op.operands
    for side, updated in enumerate(choices):
        x = choices[1 - side]
        is_update = updated.opcode == "dynamic-update-slice" and updated.operands[0] is x
        if is_update and (scalar := uniform(predicate)) is not None:
            _, update, *starts = updated.operands
            windows = [b.dynamic_slice(x, starts, update.shape)] * 2
            windows[side] = update
            chosen = b.select(b.broadcast(scalar, update.shape, ()), *windows)
            return b.dynamic_update_slice(x, chosen, starts)
    return None
