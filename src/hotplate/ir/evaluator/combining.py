"""Operations that combine or order elements with a function of scalars.

`apply` runs that function on whole arrays at once, so each algorithm here is arranged to take few
steps: a tree for a reduction, doubling for a scan, and merging by binary search for a sort.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from hotplate.ir.evaluator.elementwise import Array, narrow, total_order, widen
from hotplate.ir.evaluator.movement import taps, window_coordinates
from hotplate.ir.graph import Computation, Op
from hotplate.ir.types import leaves

Arrays: TypeAlias = Sequence[Array]
Apply: TypeAlias = Callable[[Computation, Arrays], list[Array]]
Combine: TypeAlias = Callable[[Arrays, Arrays], list[Array]]


def _combiner(computation: Computation, apply: Apply) -> Combine:
    """A plain sum or product of floats stays wide, so that its order hardly matters."""
    root = computation.results[0]
    if (
        len(computation.results) == 1
        and root.opcode in ("add", "multiply")
        and root.dtype.kind in ("float", "complex")
        and set(root.operands) == set(computation.parameters)
    ):
        function = np.add if root.opcode == "add" else np.multiply
        return lambda xs, ys: [np.asarray(function(widen(xs[0]), widen(ys[0])))]
    return lambda xs, ys: apply(computation, [*xs, *ys])


def _results(op: Op, values: Arrays) -> list[Array]:
    pairs = zip(values, leaves(op.type))
    return [np.broadcast_to(narrow(value, type_.dtype), type_.shape) for value, type_ in pairs]


def _halves(operands: Arrays) -> tuple[Arrays, Arrays]:
    return operands[: len(operands) // 2], operands[len(operands) // 2 :]


def _join(xs: Arrays, ys: Arrays) -> list[Array]:
    """One after the other, in the wider of their types."""
    pairs = ((x, y) if x.dtype == y.dtype else (widen(x), widen(y)) for x, y in zip(xs, ys))
    return [np.concatenate(pair) for pair in pairs]


def _reduce(op: Op, apply: Apply, operands: Arrays) -> Arrays:
    (xs, initial), dimensions = _halves(operands), sorted(op.attrs["dimensions"])
    combine = _combiner(op.attrs["to_apply"], apply)
    length = math.prod(xs[0].shape[d] for d in dimensions)
    shape = (length, *leaves(op.type)[0].shape)
    xs = [np.moveaxis(x, dimensions, range(len(dimensions))).reshape(shape) for x in xs]
    while (length := len(xs[0])) > 1:
        even = length - length % 2
        pairs = combine([x[:even:2] for x in xs], [x[1::2] for x in xs])
        xs = _join(pairs, [x[even:] for x in xs])
    return _results(op, combine(initial, [x[0, ...] for x in xs]) if length else initial)


def _cumulative(op: Op, apply: Apply, operands: Arrays) -> Arrays:
    (xs, initial), axis = _halves(operands), op.attrs["dimension"]
    combine = _combiner(op.attrs["to_apply"], apply)
    step = -1 if op.attrs["reverse"] else 1
    xs = [x.swapaxes(0, axis)[::step] for x in xs]
    distance = 1
    while distance < len(xs[0]):
        sums = combine([x[:-distance] for x in xs], [x[distance:] for x in xs])
        xs = _join([x[:distance] for x in xs], sums)
        distance *= 2
    return _results(op, [x[::step].swapaxes(0, axis) for x in combine(initial, xs)])


def _reduce_window(op: Op, apply: Apply, operands: Arrays) -> Arrays:
    xs, totals = _halves(operands)
    combine = _combiner(op.attrs["to_apply"], apply)
    shape = leaves(op.type)[0].shape
    if math.prod(shape):
        streams = [taps(x, initial, op.attrs["window"], shape) for x, initial in zip(xs, totals)]
        for elements in zip(*streams):
            totals = combine(totals, [element for _, element in elements])
    return _results(op, totals)


def _accumulate(combine: Combine, targets: Arrays, places: Array, updates: Arrays) -> Arrays:
    """Combines updates into flat arrays, in order. A round takes one update for each place."""
    order = np.argsort(places, kind="stable")
    places, updates = places[order], [update[order] for update in updates]
    active = np.flatnonzero(np.diff(places, prepend=-1))
    last = np.diff(places, append=-1) != 0
    totals = [target.copy() for target in targets]
    while len(active):
        here = places[active]
        values = combine([total[here] for total in totals], [each[active] for each in updates])
        totals = [x if x.dtype == value.dtype else widen(x) for x, value in zip(totals, values)]
        for total, value in zip(totals, values):
            total[here] = value
        active = active[~last[active]] + 1
    return totals


def _scatter(op: Op, apply: Apply, operands: Arrays) -> Arrays:
    targets, (indices, *updates) = _halves(operands)
    shape, extents = updates[0].shape, targets[0].shape
    places, inside = np.zeros(shape, np.int64), np.ones(shape, bool)
    coordinates = window_coordinates(op.attrs["indexing"], indices, shape, len(extents), None)
    for (start, offset), extent in zip(coordinates, extents):
        # A window that does not fit is dropped whole.
        inside &= (start >= 0) & (start < extent - np.max(offset, initial=0))
        places = np.asarray(places * extent + start + offset)
    totals = _accumulate(
        _combiner(op.attrs["to_apply"], apply),
        [target.ravel() for target in targets],
        places[inside],
        [update[inside] for update in updates],
    )
    return _results(op, [total.reshape(extents) for total in totals])


def _select_and_scatter(op: Op, apply: Apply, operands: Arrays) -> Arrays:
    x, source, initial = operands
    if not x.size or not source.size:
        return _results(op, [initial])
    chosen = np.full(source.shape, -1)
    numbers = np.arange(x.size).reshape(x.shape)
    for _, candidate in taps(numbers, -1, op.attrs["window"], source.shape):
        (keep,) = apply(op.attrs["select"], [np.take(x, chosen), np.take(x, candidate)])
        chosen = np.where((candidate >= 0) & ((chosen < 0) | ~keep), candidate, chosen)
    combine, found = _combiner(op.attrs["scatter"], apply), chosen >= 0
    (total,) = _accumulate(combine, [np.full(x.size, initial)], chosen[found], [source[found]])
    return _results(op, [total.reshape(x.shape)])


def _sort(op: Op, apply: Apply, operands: Arrays) -> Arrays:
    axis = op.attrs["dimension"]
    xs = [x.swapaxes(axis, -1) for x in operands]
    length = xs[0].shape[-1]
    index = np.arange(length)
    run = 1
    while run < length:
        # Count, for each element, how many of the neighbouring sorted run go before it.
        is_left = index // run % 2 == 0
        other = (index // run ^ 1) * run
        count = np.zeros(xs[0].shape, np.int64)
        for step in (run >> shift for shift in range(run.bit_length())):
            probe = other + count + step - 1
            valid = (probe < length) & (count + step <= run)
            pairs = []
            for x in xs:
                rival = np.take_along_axis(x, np.minimum(probe, length - 1), -1)
                pairs += [np.where(is_left, rival, x), np.where(is_left, x, rival)]
            (right_goes_first,) = apply(op.attrs["to_apply"], pairs)
            count += step * (valid & (right_goes_first == is_left))
        order = np.argsort(index - run * ~is_left + count, axis=-1, kind="stable")
        xs = [np.take_along_axis(x, order, -1) for x in xs]
        run *= 2
    return [x.swapaxes(axis, -1) for x in xs]


def _topk(op: Op, apply: Apply, operands: Arrays) -> Arrays:
    (x,) = operands
    keys = total_order(x) if op.operands[0].dtype.is_float else widen(x)
    order = np.argsort(~keys if op.attrs["largest"] else keys, axis=-1, kind="stable")
    first = order[..., : op.attrs["k"]]
    return [np.take_along_axis(x, first, -1), first.astype(np.int32)]


FUNCTIONS: dict[str, Callable[[Op, Apply, Arrays], Arrays]] = {
    "cumulative": _cumulative,
    "reduce": _reduce,
    "reduce-window": _reduce_window,
    "scatter": _scatter,
    "select-and-scatter": _select_and_scatter,
    "sort": _sort,
    "topk": _topk,
}
