"""The stages of operations that write into an array that is already there."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hotplate.ir.attributes import IndexingDimensions
from hotplate.ir.graph import Op
from hotplate.ir.types import PRED, S32, S64, Shape
from hotplate.kernel.expressions import Combiner, Expr, Threads
from hotplate.kernel.folding import under_window
from hotplate.kernel.form import Sink, Stage, Store, Update
from hotplate.kernel.indices import Index
from hotplate.kernel.movement import where_present, window_origin
from hotplate.kernel.reading import InMemory, Reader
from hotplate.kernel.staging import Local, Staging, Visit

MOST_OWNERS = 8
SHORTEST_SHARED_WINDOW = 32


def update_slice(staging: Staging, op: Op, target: InMemory) -> None:
    reader, (_, update, *indices) = staging.reader, op.operands

    def sinks_of(visit: Visit) -> list[Sink]:
        starts = reader.starts(indices, op.shape, update.shape)
        sinks: list[Sink] = []
        for point in visit.points:
            place = [
                reader.indexing.combine(pair, (1, 1)) for pair in zip(point.coordinates, starts)
            ]
            offset = reader.indexing.expression(target.offset(place))
            sinks.append(Store(target.buffer, offset, reader.read(update, point)))
        return sinks

    staging.visit(staging.row_shape(update.shape), sinks_of)


def scatter(staging: Staging, op: Op, targets: Sequence[InMemory], *, shared: bool) -> None:
    reader, count = staging.reader, len(targets)
    numbers: IndexingDimensions = op.attrs["indexing"]
    shape, updates = op.operands[0].shape, op.operands[count + 1 :]
    extents = updates[0].shape
    windowed = [d for d in range(len(shape)) if d not in numbers.collapsed + numbers.operand_batch]
    window = [1] * len(shape)
    for d, source in zip(windowed, numbers.window):
        window[d] = extents[source]

    # Two updates can meet only through dimensions that choose a window, or along which it slides.
    choosing = [d for d in range(len(extents)) if d not in numbers.window]
    batch = [choosing[d - (d > numbers.index_vector)] for d in numbers.indices_batch]
    ordered = {d for d in choosing if d not in batch and extents[d] > 1}
    if op.attrs.get("unique_indices"):
        ordered.clear()
    if ordered:
        sliding = [d for d in numbers.index_map if window[d] < shape[d]]
        ordered.update(source for d, source in zip(windowed, numbers.window) if d in sliding)

    staging.close()
    axes = [reader.arithmetic.axis(n, ordered=d in ordered) for d, n in enumerate(extents)]
    at = reader.point([reader.indexing.along(axis) for axis in axes])
    place, fits = window_origin(reader, op, count, tuple(window), at, at.coordinates)
    first = numbers.index_map[0] if numbers.index_map else None
    shared &= bool(ordered) and not batch and math.prod(window) >= SHORTEST_SHARED_WINDOW
    if shared and first is not None and window[first] == 1:
        fits = reader.arithmetic.all_of([fits, _owned(staging, place[first])])
    sink = Update(
        tuple(target.buffer for target in targets),
        reader.indexing.expression(targets[0].offset(place)),
        reader.arithmetic.combiner(op.attrs["to_apply"]),
        fits,
        tuple(reader.read(update, at) for update in updates),
    )
    for axis in axes:  # Even distinct indices share a place in a dimension of size 1.
        axis.ordered |= not sink.offset.axes & axis.axes
    order = (*batch, *(d for d in choosing if d not in batch), *numbers.window)
    staging.statements.append(Stage([axes[d] for d in order if extents[d] > 1], [sink]))


def _owned(staging: Staging, index: Index) -> Expr:
    """Whether an index belongs to this thread.

    Every thread looks at every update and applies its own, so their order stays the program's.
    """
    arithmetic, count = staging.reader.arithmetic, Threads(S64, MOST_OWNERS)
    owner = arithmetic.axis(MOST_OWNERS, ordered=True)
    owner.extent = count
    staging.rows.append(owner)
    value = staging.reader.indexing.expression(index)
    block = arithmetic.binary("shift-right-logical", value, arithmetic.constant(S64, 3))
    last = arithmetic.binary(
        "subtract", arithmetic.make("parameter", S64, (), count), arithmetic.constant(S64, 1)
    )
    own = arithmetic.binary("and", block, last)
    return arithmetic.make("compare", PRED, (own, owner), ("EQ", False))


def select_and_scatter(staging: Staging, op: Op, target: InMemory) -> None:
    """Fills the result, finds which step of each window is selected, then adds the source there."""
    reader, window = staging.reader, op.attrs["window"]
    arithmetic, indexing = reader.arithmetic, reader.indexing
    _, source, initial = op.operands
    sizes = tuple(w.size for w in window)

    def fill(visit: Visit) -> list[Sink]:
        offsets = [indexing.expression(target.offset(p.coordinates)) for p in visit.points]
        return [Store(target.buffer, offset, reader.scalar(initial)) for offset in offsets]

    staging.visit(staging.row_shape(op.shape), fill)

    row = staging.row_shape(source.shape, looped=range(-1, len(sizes)))
    selected = Local(staging, row, [S32])

    def select(visit: Visit) -> list[Sink]:
        (at,) = visit.points
        nothing = arithmetic.convert(arithmetic.false, op.dtype)
        none = arithmetic.constant(S32, -1)

        def values_at(steps: Sequence[Index]) -> Sequence[Expr]:
            found = under_window(reader, window, at.coordinates, steps, op.shape)
            present = arithmetic.all_of(found[1]) if found else arithmetic.false
            step = arithmetic.select(present, _step_number(reader, steps, sizes), none)
            return where_present(reader, op, 0, found, at, nothing), step

        _, step = reader.fold(
            sizes, _selector(reader, op), [nothing, none], values_at, ordered=True
        )
        return selected.stores(at.coordinates, [step])

    staging.visit(row, select)
    staging.close()

    def add(visit: Visit) -> list[Sink]:
        (at,) = visit.points
        steps = [indexing.along(axis) for axis in taps]
        found = under_window(reader, window, at.coordinates, steps, op.shape)
        if found is None:
            return []
        for d, axis in visit.axes.items():
            axis.ordered = window[d].size > window[d].stride
        (step,) = selected.at(at) or ()
        args = (step, _step_number(reader, steps, sizes))
        chosen = arithmetic.make("compare", PRED, args, ("EQ", False))
        offset = indexing.expression(target.offset(found[0]))
        combiner = arithmetic.combiner(op.attrs["scatter"])
        return [Update((target.buffer,), offset, combiner, chosen, (reader.read(source, at),))]

    taps = [arithmetic.axis(size, ordered=True) for size in sizes]
    staging.visit(row, add)
    stage = staging.statements[-1]
    assert isinstance(stage, Stage)
    # The window's steps go just outside the last axis if that is free for vectors.
    inside = len(stage.axes) - (bool(stage.axes) and not stage.axes[-1].ordered)
    stage.axes[inside:inside] = [axis for axis in taps if axis.extent != 1]
    staging.close()


def _step_number(reader: Reader, steps: Sequence[Index], sizes: Shape) -> Expr:
    assert math.prod(sizes) < 2**31
    position = reader.indexing.expression(reader.indexing.flatten(steps, sizes))
    return reader.arithmetic.make("convert", S32, (position,))


def _selector(reader: Reader, op: Op) -> Combiner:
    """Combines (value, step) pairs by the operation's `select`. A negative step is padding."""
    arithmetic = reader.arithmetic
    arguments = best, best_step, value, step = arithmetic.arguments([op.dtype, S32] * 2)
    zero = arithmetic.constant(S32, 0)
    has_best = arithmetic.make("compare", PRED, (best_step, zero), ("GE", False))
    is_padding = arithmetic.make("compare", PRED, (step, zero), ("LT", False))
    (prefers_best,) = arithmetic.call(op.attrs["select"], [best, value])
    keep = arithmetic.binary("or", is_padding, arithmetic.all_of([has_best, prefers_best]))
    kept = arithmetic.select(keep, best, value), arithmetic.select(keep, best_step, step)
    return Combiner(arguments, kept)
