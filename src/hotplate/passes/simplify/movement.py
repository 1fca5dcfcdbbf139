"""Rules that merge reshapes, transposes, broadcasts and slices, and do work before broadcasting."""

from __future__ import annotations

import math

from hotplate.ir.graph import Op
from hotplate.ir.opcodes import ELEMENTWISE
from hotplate.ir.rewriting import Replacement
from hotplate.ir.types import ArrayType, Shape, integer_type
from hotplate.passes.simplify.engine import Rules, Simplifier
from hotplate.passes.simplify.patterns import expansion, pick, uniform

RULES = Rules()


@RULES.on(*ELEMENTWISE)
def compute_before_broadcasting(b: Simplifier, op: Op) -> Replacement:
    """f(broadcast(x), broadcast(y)) = broadcast(f(x, y))"""
    expansions = []
    for x in op.operands:
        found = expansion(x)
        if found is None:
            return None
        expansions.append(found)
    varying = sorted({d for _, dimensions in expansions for d in dimensions})
    if len(varying) == len(op.shape):
        return None
    shape = pick(op.shape, varying)
    operands = [b.broadcast(x, shape, map(varying.index, dims)) for x, dims in expansions]
    small = b.emit(op.opcode, operands, ArrayType(op.dtype, shape), **op.attrs)
    return b.broadcast(small, op.shape, varying)


@RULES.on("iota")
def iota_of_one_dimension(b: Simplifier, op: Op) -> Replacement:
    dimension = op.attrs["iota_dimension"]
    if op.shape[dimension] == 1:
        return b.full_like(op, 0)
    if len(op.shape) > 1:
        return b.broadcast(b.iota([op.shape[dimension]], 0, op.dtype), op.shape, [dimension])
    return None


@RULES.on("broadcast")
def merge_broadcasts(b: Simplifier, op: Op) -> Replacement:
    (x,) = op.operands
    dimensions = op.attrs["dimensions"]
    if not x.shape:
        return None if op.shape else x
    if found := expansion(x):
        return b.broadcast(found[0], op.shape, pick(dimensions, found[1]))
    if x.array.size == op.array.size:
        return b.reshape(x, op.shape)
    if 1 in x.shape:
        kept = [d for d in dimensions if op.shape[d] != 1]
        return b.broadcast(b.reshape(x, pick(op.shape, kept)), op.shape, kept)
    if list(dimensions) != sorted(dimensions):
        return b.broadcast(x, op.shape, dimensions)
    return None


@RULES.on("reshape")
def merge_reshapes(b: Simplifier, op: Op) -> Replacement:
    (x,) = op.operands
    if x.shape == op.shape:
        return x
    if x.opcode == "reshape":
        return b.reshape(x.operands[0], op.shape)
    if (scalar := uniform(x)) is not None:
        return b.broadcast(scalar, op.shape)
    return None


@RULES.on("reshape")
def reshape_of_broadcast(b: Simplifier, op: Op) -> Replacement:
    """The broadcast goes last, if the reshape never mixes a repeated dimension with a real one."""
    (x,) = op.operands
    if x.opcode != "broadcast":
        return None
    varying: list[int] = []
    for old, new in _reshape_groups(x.shape, op.shape):
        real = [d in x.attrs["dimensions"] for d in old]
        if all(real):
            varying += new
        elif any(real):
            return None
    return b.broadcast(b.reshape(x.operands[0], pick(op.shape, varying)), op.shape, varying)


def _reshape_groups(old: Shape, new: Shape) -> list[tuple[list[int], list[int]]]:
    """The smallest runs of dimensions with equal sizes, leaving out dimensions of size 1."""
    sources = [d for d, size in enumerate(old) if size != 1]
    targets = [d for d, size in enumerate(new) if size != 1]
    groups = []
    while sources:
        before, after = [sources.pop(0)], [targets.pop(0)]
        while excess := math.prod(pick(old, before)) - math.prod(pick(new, after)):
            if excess > 0:
                after.append(targets.pop(0))
            else:
                before.append(sources.pop(0))
        groups.append((before, after))
    return groups


@RULES.on("transpose")
def merge_transposes(b: Simplifier, op: Op) -> Replacement:
    (x,) = op.operands
    permutation = op.attrs["dimensions"]
    if x.opcode == "transpose":
        return b.transpose(x.operands[0], pick(x.attrs["dimensions"], permutation))
    moved = [d for d in permutation if x.shape[d] != 1]
    if moved == sorted(moved):
        return b.reshape(x, op.shape)
    if found := expansion(x):
        return b.broadcast(found[0], op.shape, map(permutation.index, found[1]))
    return None


@RULES.on("reverse")
def merge_reversals(b: Simplifier, op: Op) -> Replacement:
    (x,) = op.operands
    flipped = set(op.attrs["dimensions"])
    if x.opcode == "reverse":
        return b.reverse(x.operands[0], flipped ^ set(x.attrs["dimensions"]))
    if found := expansion(x):
        source, dimensions = found
        inner = [index for index, d in enumerate(dimensions) if d in flipped]
        return b.broadcast(b.reverse(source, inner), op.shape, dimensions)
    return None


@RULES.on("slice")
def merge_slices(b: Simplifier, op: Op) -> Replacement:
    (x,) = op.operands
    bounds = op.attrs["slice"]
    if x.shape == op.shape:
        return x
    if x.opcode == "slice":
        taken = [range(*outer)[slice(*inner)] for outer, inner in zip(x.attrs["slice"], bounds)]
        return b.slice(x.operands[0], [_bounds(indices) for indices in taken])
    if found := expansion(x):
        return b.broadcast(b.slice(found[0], pick(bounds, found[1])), op.shape, found[1])
    return None


def _bounds(indices: range) -> tuple[int, int, int]:
    return indices[0], indices[-1] + 1, indices.step if len(indices) > 1 else 1


@RULES.on("slice")
def slice_of_one_piece(b: Simplifier, op: Op) -> Replacement:
    """A slice that lies within one operand of a concatenation reads that operand."""
    (x,) = op.operands
    if x.opcode != "concatenate":
        return None
    dimension, bounds = x.attrs["dimension"], list(op.attrs["slice"])
    start, limit, stride = _bounds(range(*bounds[dimension]))
    for piece in x.operands:
        size = piece.shape[dimension]
        if start < size:
            bounds[dimension] = (start, limit, stride)
            return b.slice(piece, bounds) if limit <= size else None
        start, limit = start - size, limit - size
    return None


@RULES.on("slice")
def slice_inside_padding(b: Simplifier, op: Op) -> Replacement:
    """A slice that meets no padding reads the padded array, and one that is all padding is that."""
    (x,) = op.operands
    if x.opcode != "pad" or any(interior for _, _, interior in x.attrs["padding"]):
        return None
    source, value = x.operands
    shifted = [
        _bounds(range(start - low, limit - low, stride))
        for (start, limit, stride), (low, _, _) in zip(op.attrs["slice"], x.attrs["padding"])
    ]
    spans = list(zip(shifted, source.shape))
    if any(limit <= 0 or start >= size for (start, limit, _), size in spans):
        return b.broadcast(value, op.shape)
    if all(start >= 0 and limit <= size for (start, limit, _), size in spans):
        return b.slice(source, shifted)
    return None


@RULES.on("concatenate")
def merge_pieces(b: Simplifier, op: Op) -> Replacement:
    """Drops empty pieces, and joins neighbours that are one scalar or adjacent slices."""
    dimension = op.attrs["dimension"]
    pieces: list[Op] = []
    for piece in op.operands:
        if piece.shape[dimension]:
            joined = _join(b, pieces[-1], piece, dimension) if pieces else None
            pieces[len(pieces) - (joined is not None) :] = [joined or piece]
    if len(pieces) == len(op.operands) > 1:
        return None
    return b.concatenate(pieces, dimension)


def _join(b: Simplifier, first: Op, second: Op, dimension: int) -> Op | None:
    if first.opcode != second.opcode or first.operands != second.operands:
        return None
    if (scalar := uniform(first)) is not None:
        shape = list(first.shape)
        shape[dimension] += second.shape[dimension]
        return b.broadcast(scalar, shape)
    if first.opcode == "slice":
        bounds, others = list(first.attrs["slice"]), list(second.attrs["slice"])
        (start, middle, stride), (following, limit, step) = bounds[dimension], others[dimension]
        bounds[dimension] = others[dimension] = (start, limit, 1)
        if bounds == others and middle == following and stride == step == 1:
            return b.slice(first.operands[0], bounds)
    return None


@RULES.on("pad")
def trivial_padding(b: Simplifier, op: Op) -> Replacement:
    x, value = op.operands
    if not x.array.size or uniform(x) is value:
        return b.broadcast(value, op.shape)
    padding = op.attrs["padding"]
    if all(low <= 0 and high <= 0 and not interior for low, high, interior in padding):
        return b.slice(x, [(-low, n + high, 1) for n, (low, high, _) in zip(x.shape, padding)])
    return None


@RULES.on("bitcast-convert")
def bitcast_between_widths(b: Simplifier, op: Op) -> Replacement:
    """Between widths it is shifts, with the least significant piece first."""
    (x,) = op.operands
    if x.dtype is op.dtype:
        return x
    if x.dtype.bits == op.dtype.bits:
        return b.bitcast_convert(x.operands[0], op.dtype) if _is_same_width_cast(x) else None
    source, target = (integer_type(v.dtype.bits, signed=False) for v in (x, op))
    bits = b.bitcast_convert(x, source)
    if source.bits > target.bits:
        repeated = b.broadcast(bits, op.shape, range(len(x.shape)))
        position = b.iota(op.shape, len(x.shape), source)
        shifts = b.multiply(position, b.full_like(position, target.bits))
        joined = b.convert(b.binary("shift-right-logical", repeated, shifts), target)
    else:
        joined = b.full(op.shape, 0, target)
        for index in range(x.shape[-1]):
            piece = b.reshape(b.slice_along(bits, -1, index, index + 1), op.shape)
            shift = b.full_like(joined, index * source.bits)
            joined = b.binary("or", joined, b.binary("shift-left", b.convert(piece, target), shift))
    return b.bitcast_convert(joined, op.dtype)


def _is_same_width_cast(x: Op) -> bool:
    return x.opcode == "bitcast-convert" and x.operands[0].dtype.bits == x.dtype.bits
