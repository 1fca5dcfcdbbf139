"""How each operation that only moves elements maps a point of its result to its operands."""

from __future__ import annotations

import math
from collections.abc import Sequence

from hotplate.ir.attributes import IndexingDimensions
from hotplate.ir.graph import Op
from hotplate.ir.types import Shape
from hotplate.kernel.expressions import Expr
from hotplate.kernel.indices import ZERO, Index, fixed, shifted
from hotplate.kernel.locality import UNROLLED_EXTENT
from hotplate.kernel.reading import Point, Reader, Rule


def constant(reader: Reader, op: Op, at: Point) -> Sequence[Expr]:
    return (reader.arithmetic.literal(op),)


def element(reader: Reader, op: Op, at: Point) -> Sequence[Expr]:
    return (reader.read_all(op.operands[0], at)[op.attrs["index"]],)


def copy(reader: Reader, op: Op, at: Point) -> Sequence[Expr]:
    return (reader.read(op.operands[0], at),)


def iota(reader: Reader, op: Op, at: Point) -> Sequence[Expr]:
    index = at.coordinates[op.attrs["iota_dimension"]]
    if not index[0] and op.dtype.is_integer and op.dtype.bits >= 32 and 0 <= index[1] < 2**31:
        return (reader.arithmetic.constant(op.dtype, index[1]),)
    return (reader.arithmetic.make("convert", op.dtype, (reader.indexing.expression(index),)),)


def broadcast(reader: Reader, op: Op, at: Point) -> Sequence[Expr]:
    return (reader.operand(op, 0, [at.coordinates[d] for d in op.attrs["dimensions"]], at),)


def transpose(reader: Reader, op: Op, at: Point) -> Sequence[Expr]:
    ordered = sorted(zip(op.attrs["dimensions"], at.coordinates), key=lambda pair: pair[0])
    return (reader.operand(op, 0, [index for _, index in ordered], at),)


def reshape(reader: Reader, op: Op, at: Point) -> Sequence[Expr]:
    # Each run of dimensions that has the same size on both sides is mapped alone, which keeps
    # divisions away from the others.
    shape, source, indexing = op.shape, op.operands[0].shape, reader.indexing
    coordinates: list[Index] = []
    first = 0
    for last in range(1, len(shape) + 1):
        size, done = math.prod(shape[first:last]), len(coordinates)
        end = next(e for e in range(done, len(source) + 1) if math.prod(source[done:e]) >= size)
        if math.prod(source[done:end]) == size:
            position = indexing.flatten(at.coordinates[first:last], shape[first:last])
            coordinates += indexing.unflatten(position, source[done:end])
            first = last
    coordinates += [ZERO] * (len(source) - len(coordinates))
    return (reader.operand(op, 0, coordinates, at),)


def slice_(reader: Reader, op: Op, at: Point) -> Sequence[Expr]:
    coordinates = [
        reader.indexing.combine([index], [stride], start)
        for index, (start, _, stride) in zip(at.coordinates, op.attrs["slice"])
    ]
    return (reader.operand(op, 0, coordinates, at),)


def reverse(reader: Reader, op: Op, at: Point) -> Sequence[Expr]:
    coordinates = list(at.coordinates)
    for d in op.attrs["dimensions"]:
        coordinates[d] = reader.indexing.combine([coordinates[d]], [-1], op.shape[d] - 1)
    return (reader.operand(op, 0, coordinates, at),)


def dynamic_slice(reader: Reader, op: Op, at: Point) -> Sequence[Expr]:
    starts = reader.starts(op.operands[1:], op.operands[0].shape, op.shape)
    coordinates = [reader.indexing.combine(pair, (1, 1)) for pair in zip(at.coordinates, starts)]
    return (reader.operand(op, 0, coordinates, at),)


def undilated(
    reader: Reader, positions: Sequence[Index], dilations: Sequence[int], shape: Shape
) -> tuple[list[Index], list[Expr]] | None:
    """The element at a position of a dilated array, and when there is one. None if never."""
    coordinates, conditions = [], []
    for d, (position, dilation, size) in enumerate(zip(positions, dilations, shape)):
        index, gap = reader.indexing.divide(position, dilation)
        inside, exact = reader.indexing.within(index, size), reader.indexing.within(gap, 1)
        short = d == len(shape) - 2 and shape[-1] <= UNROLLED_EXTENT and dilations[-1] == 1
        if inside and short and reader.indexing.within(positions[-1], shape[-1]) == []:
            # Tested together, this dimension and a short last one can still be one loop.
            both = reader.indexing.combine([index, positions[-1]], (shape[-1], 1))
            inside = reader.indexing.within(both, size * shape[-1])
        if inside is None or exact is None:
            return None
        coordinates.append(index if size > 1 else ZERO)
        conditions += inside + exact
    return coordinates, conditions


def where_present(
    reader: Reader,
    op: Op,
    position: int,
    found: tuple[list[Index], list[Expr]] | None,
    at: Point,
    otherwise: Expr,
) -> Expr:
    """An operand's element, where `undilated` found one."""
    if found is None:
        return otherwise
    coordinates, conditions = found
    value = reader.operand(op, position, coordinates, at, conditions)
    return reader.arithmetic.select(reader.arithmetic.all_of(conditions), value, otherwise)


def pad(reader: Reader, op: Op, at: Point) -> Sequence[Expr]:
    padding = op.attrs["padding"]
    positions = [shifted(index, -low) for index, (low, _, _) in zip(at.coordinates, padding)]
    found = undilated(reader, positions, [gap + 1 for _, _, gap in padding], op.operands[0].shape)
    return (where_present(reader, op, 0, found, at, reader.scalar(op.operands[1])),)


def dynamic_update_slice(reader: Reader, op: Op, at: Point) -> Sequence[Expr]:
    base, update, *indices = op.operands
    starts = reader.starts(indices, op.shape, update.shape)
    positions = [reader.indexing.combine(pair, (1, -1)) for pair in zip(at.coordinates, starts)]
    found = undilated(reader, positions, [1] * len(positions), update.shape)
    return (where_present(reader, op, 1, found, at, reader.read(base, at)),)


def concatenate(reader: Reader, op: Op, at: Point) -> Sequence[Expr]:
    d, arithmetic = op.attrs["dimension"], reader.arithmetic
    coordinates, start, value = list(at.coordinates), 0, None
    for position, piece in enumerate(op.operands):
        index = shifted(at.coordinates[d], -start)
        start += piece.shape[d]
        conditions = reader.indexing.within(index, piece.shape[d])
        if conditions is not None:
            coordinates[d] = index if piece.shape[d] > 1 else ZERO
            own = reader.operand(op, position, coordinates, at, conditions)
            # Later pieces overrule this one, so its lower bound, which comes first, is enough.
            value = own if value is None else arithmetic.select(conditions[0], own, value)
    return (value or arithmetic.convert(arithmetic.false, op.dtype),)


def window_origin(
    reader: Reader,
    op: Op,
    indices: int,
    window: Shape,
    at: Point,
    coordinates: Sequence[Index],
) -> tuple[list[Index], Expr]:
    """Where in its operand an element of a gather's result or a scatter's updates belongs.

    The window is moved inside the operand. The second result says whether it lay there already.
    """
    numbers: IndexingDimensions = op.attrs["indexing"]
    shape, rank = op.operands[0].shape, op.operands[indices].array.rank
    batch = [index for d, index in enumerate(coordinates) if d not in numbers.window]
    place = [ZERO] * len(shape)
    windowed = [d for d in range(len(shape)) if d not in numbers.collapsed + numbers.operand_batch]
    for d, source in zip(windowed, numbers.window):
        place[d] = coordinates[source]
    for d, source in zip(numbers.operand_batch, numbers.indices_batch):
        place[d] = batch[source - (source > numbers.index_vector)]
    fits = []
    for component, d in enumerate(numbers.index_map):
        where = list(batch)
        if numbers.index_vector < rank:
            where.insert(numbers.index_vector, fixed(component))
        start, inside = reader.clamped(reader.operand(op, indices, where, at), shape[d] - window[d])
        place[d] = reader.indexing.combine([place[d], start], (1, 1))
        fits.append(inside)
    return place, reader.arithmetic.all_of(fits)


def gather(reader: Reader, op: Op, at: Point) -> Sequence[Expr]:
    place, _ = window_origin(reader, op, 1, op.attrs["slice_sizes"], at, at.coordinates)
    return (reader.operand(op, 0, place, at),)


RULES: dict[str, Rule] = {
    "broadcast": broadcast,
    "concatenate": concatenate,
    "constant": constant,
    "copy": copy,
    "dynamic-slice": dynamic_slice,
    "dynamic-update-slice": dynamic_update_slice,
    "gather": gather,
    "get-tuple-element": element,
    "iota": iota,
    "pad": pad,
    "reshape": reshape,
    "reverse": reverse,
    "slice": slice_,
    "transpose": transpose,
}
