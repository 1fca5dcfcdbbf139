"""Splits a long reduction or scan that has too few rows to fill a GPU.

A block of threads takes whole rows, so the sum of one vector would run on one core. The long
dimension becomes [parts, length]: one kernel works along each part, and another across the parts.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Module, Op
from hotplate.ir.rewriting import rewrite_module
from hotplate.ir.types import ArrayType
from hotplate.kernel.arithmetic import identity_of, plain_combiner
from hotplate.passes.context import PassContext

if TYPE_CHECKING:
    from hotplate.targets.gpu import GpuTarget

SHORTEST_PART = 4096
"""The elements that a block should have to itself, to be worth a second launch."""
_BLOCKS_PER_CORE = 4
_COLUMNS_PER_BLOCK = 32


def split_reductions(module: Module, context: PassContext) -> Module:
    blocks = _BLOCKS_PER_CORE * cast("GpuTarget", context.target).cores
    rewrites = {
        "reduce": lambda b, op: _split_reduce(b, op, blocks),
        "cumulative": lambda b, op: _split_scan(b, op, blocks),
    }
    return rewrite_module(module, rewrites)


def _part_count(shape: Sequence[int], along: Sequence[int], split: int, wanted_blocks: int) -> int:
    """Into how many parts to cut one dimension: 1 for none, and a divisor of it if one is near."""
    blocks = math.prod(size for d, size in enumerate(shape) if d not in along)
    if len(shape) - 1 not in along:
        blocks //= min(shape[-1], _COLUMNS_PER_BLOCK)
    most = min(wanted_blocks // blocks, math.prod(shape) // blocks // SHORTEST_PART, shape[split])
    if most < 4:
        return 1
    return next((n for n in range(most, most // 2, -1) if shape[split] % n == 0), most)


def _in_parts(b: Builder, x: Op, filler: Op, dimension: int, parts: int) -> Op:
    padding = [(0, 0, 0)] * len(x.shape)
    padding[dimension] = (0, -x.shape[dimension] % parts, 0)
    x = b.pad(x, filler, padding)
    before, after = x.shape[:dimension], x.shape[dimension + 1 :]
    return b.reshape(x, (*before, parts, x.shape[dimension] // parts, *after))


def _kept_apart(b: Builder, values: Sequence[Op]) -> list[Op]:
    """Or fusion would put the two halves into one kernel again."""
    return b.emit_many("opt-barrier", values, [value.array for value in values])


def _split_reduce(b: Builder, op: Op, blocks: int) -> list[Op] | None:
    count, along, combiner = len(op.operands) // 2, op.attrs["dimensions"], op.attrs["to_apply"]
    inputs, initials = op.operands[:count], op.operands[count:]
    shape = inputs[0].shape
    if not along:
        return None
    split = max(along, key=shape.__getitem__)
    if (parts := _part_count(shape, along, split, blocks)) == 1:
        return None
    # A maximum may see its initial value many times, and some FP8 types have no infinity to use.
    neutral, dtype, opcode = initials, inputs[0].dtype, plain_combiner(combiner)
    if opcode in ("add", "multiply", "xor"):
        if dtype.is_float and dtype.bits < 32:
            return None  # Its partial results would be rounded, where one kernel keeps them in f32.
        neutral = (b.constant(identity_of(opcode, dtype), dtype),)
    pieces = [_in_parts(b, x, filler, split, parts) for x, filler in zip(inputs, neutral)]
    partial = b.reduce(pieces, neutral, [d + (d >= split) for d in along], combiner)
    across = split - sum(d < split for d in along)
    return b.reduce(_kept_apart(b, partial), initials, [across], combiner)


def _split_scan(b: Builder, op: Op, blocks: int) -> Op | None:
    dimension, combiner = op.attrs["dimension"], op.attrs["to_apply"]
    opcode = plain_combiner(combiner)
    if opcode is None or op.dtype.bits < 32:
        return None
    x, initial = op.operands
    if (parts := _part_count(x.shape, [dimension], dimension, blocks)) == 1:
        return None

    def scan(values: Op, start: Op, along: int) -> Op:
        type_ = ArrayType(values.dtype, values.shape)
        return b.emit("cumulative", (values, start), type_, **{**op.attrs, "dimension": along})

    neutral = b.constant(identity_of(opcode, x.dtype), x.dtype)
    pieces = _in_parts(b, x, neutral, dimension, parts)
    (totals,) = _kept_apart(b, b.reduce([pieces], [neutral], [dimension + 1], combiner))
    shift = [(0, 0, 0)] * len(x.shape)
    shift[dimension] = (-1, 1, 0) if op.attrs["reverse"] else (1, -1, 0)
    (earlier,) = _kept_apart(b, [scan(b.pad(totals, neutral, shift), initial, dimension)])
    others = [d for d in range(len(pieces.shape)) if d != dimension + 1]
    whole = b.binary(
        opcode, b.broadcast(earlier, pieces.shape, others), scan(pieces, neutral, dimension + 1)
    )
    padded = b.reshape(
        whole,
        (*x.shape[:dimension], parts * pieces.shape[dimension + 1], *x.shape[dimension + 1 :]),
    )
    return b.slice_along(padded, dimension, 0, x.shape[dimension])
