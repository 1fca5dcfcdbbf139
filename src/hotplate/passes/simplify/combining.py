"""Rules for reductions, windows, sorts and products."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hotplate.ir.attributes import WindowDimension
from hotplate.ir.graph import Computation, Op
from hotplate.ir.rewriting import Replacement
from hotplate.ir.types import PRED, leaves
from hotplate.ir.vectorizing import apply_elementwise, is_elementwise
from hotplate.passes.simplify.engine import Rules, Simplifier
from hotplate.passes.simplify.patterns import pick, splat

RULES = Rules()

_UNMOVING = WindowDimension(1)


def _inputs_and_inits(op: Op) -> tuple[Sequence[Op], Sequence[Op]]:
    count = len(op.operands) // 2
    return op.operands[:count], op.operands[count:]


def _combine_once(
    b: Simplifier, body: Computation, inits: Sequence[Op], xs: Sequence[Op]
) -> Sequence[Op] | None:
    root = body.results[0]
    if root.opcode == "add" and set(root.operands) == set(body.parameters) and splat(inits[0]) == 0:
        return xs  # How often the initial value takes part is up to us.
    if not is_elementwise(body):
        return None
    return apply_elementwise(b, body, [*[b.broadcast(init, xs[0].shape) for init in inits], *xs])


@RULES.on("reduce", "reduce-window")
def reduce_nothing(b: Simplifier, op: Op) -> Replacement:
    xs, inits = _inputs_and_inits(op)
    if xs[0].array.size:
        return None
    return [b.broadcast(init, type_.shape) for init, type_ in zip(inits, leaves(op.type))]


@RULES.on("reduce")
def reduce_one_element(b: Simplifier, op: Op) -> Replacement:
    xs, inits = _inputs_and_inits(op)
    if math.prod(pick(xs[0].shape, op.attrs["dimensions"])) != 1:
        return None
    shape = leaves(op.type)[0].shape
    return _combine_once(b, op.attrs["to_apply"], inits, [b.reshape(x, shape) for x in xs])


@RULES.on("reduce-window")
def cumulative_window(b: Simplifier, op: Op) -> Replacement:
    """JAX writes `cumsum` as a window as long as the array, which would take quadratic time."""
    xs, inits = _inputs_and_inits(op)
    body = op.attrs["to_apply"]
    moving = [(d, window) for d, window in enumerate(op.attrs["window"]) if window != _UNMOVING]
    if not moving:
        return _combine_once(b, body, inits, xs)
    if len(moving) > 1:
        return None
    ((dimension, window),) = moving
    size = xs[0].shape[dimension]
    if window not in (WindowDimension(size, low=size - 1), WindowDimension(size, high=size - 1)):
        return None
    reverse = window.high > 0
    return b.emit(
        "cumulative", op.operands, op.type, dimension=dimension, reverse=reverse, to_apply=body
    )


@RULES.on("select-and-scatter")
def scatter_nothing(b: Simplifier, op: Op) -> Replacement:
    _, source, init = op.operands
    return None if source.array.size else b.broadcast(init, op.shape)


@RULES.on("sort")
def sort_one_element(b: Simplifier, op: Op) -> Replacement:
    return op.operands if op.operands[0].shape[op.attrs["dimension"]] == 1 else None


@RULES.on("dot", "convolution", "fft")
def sum_of_nothing(b: Simplifier, op: Op) -> Replacement:
    return None if all(x.array.size for x in op.operands) else b.full_like(op, 0)


@RULES.on("dot")
def outer_product(b: Simplifier, op: Op) -> Replacement:
    """A product that sums nothing is an elementwise one."""
    x, y = op.operands
    numbers = op.attrs["dimensions"]
    if math.prod(pick(x.shape, numbers.lhs_contracting)) != 1 or x.dtype.bits > op.dtype.bits:
        return None
    factors, position = [], len(numbers.lhs_batch)
    for factor, batch, summed in (
        (x, numbers.lhs_batch, numbers.lhs_contracting),
        (y, numbers.rhs_batch, numbers.rhs_contracting),
    ):
        free = [d for d in range(len(factor.shape)) if d not in batch + summed]
        ordered = b.transpose(b.convert(factor, op.dtype), [*batch, *free, *summed])
        squeezed = b.reshape(ordered, pick(factor.shape, [*batch, *free]))
        places = [*range(len(batch)), *range(position, position + len(free))]
        factors.append(b.broadcast(squeezed, op.shape, places))
        position += len(free)
    return b.binary("and" if op.dtype is PRED else "multiply", *factors)
