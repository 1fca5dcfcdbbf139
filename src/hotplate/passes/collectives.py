"""Lowers collectives to the three that only move bytes, which `plan/routes.py` describes.

Sums and other reductions become ordinary elementwise operations on what has arrived. Every
partition combines the same terms in the order of their ranks, so all get the same bits, whatever
the timing and however the partitions are spread over processes.
"""

from __future__ import annotations

import math
from functools import reduce

from hotplate.ir.builder import Builder, binary_computation
from hotplate.ir.errors import UnsupportedError
from hotplate.ir.graph import Computation, Module, Op
from hotplate.ir.opcodes import ELEMENTWISE
from hotplate.ir.rewriting import Rewrite, inline, rewrite_module
from hotplate.ir.sharding import Groups
from hotplate.ir.types import F32, S32, U32, ArrayType
from hotplate.passes.context import PassContext

_ONE_ROUND_BYTES = 128 * 1024
"""An all-reduce that would bring each partition more than this takes two rounds, and less work."""


def lower_collectives(module: Module, context: PassContext) -> Module:
    if module.partitions == 1:
        return module
    return rewrite_module(module, {opcode: _checked(rule) for opcode, rule in _RULES.items()})


def look_up(b: Builder, table: list[int]) -> Op:
    """The running partition's entry of a table."""
    partition = b.emit("partition-id", (), ArrayType(U32, ()))
    return b.reshape(b.dynamic_slice(b.constant(table, S32), [partition], (1,)), ())


def _checked(rule: Rewrite) -> Rewrite:
    return lambda b, op: b.full_like(op, 0) if 0 in op.shape else rule(b, op)


def _exchange(b: Builder, opcode: str, x: Op, shape: tuple[int, ...], **attrs: object) -> Op:
    return b.emit(opcode, [x], ArrayType(x.dtype, shape), **attrs)


def _gathered(b: Builder, x: Op, groups: Groups) -> Op:
    """Everybody's `x`, stacked along a new first dimension."""
    row, count = b.reshape(x, (1, *x.shape)), len(groups[0])
    if count == 1:
        return row
    return _exchange(b, "all-gather", row, (count, *x.shape), dimension=0, replica_groups=groups)


def _dealt(b: Builder, x: Op, dimension: int, groups: Groups) -> Op:
    """This partition's piece of everybody's `x`, stacked along a new first dimension."""
    count, shape = len(groups[0]), x.shape
    split = b.reshape(
        x, (*shape[:dimension], count, shape[dimension] // count, *shape[dimension + 1 :])
    )
    pieces = b.transpose(
        split, (dimension, *range(dimension), *range(dimension + 1, len(shape) + 1))
    )
    if count == 1:
        return pieces
    attrs = {"split_dimension": 0, "concat_dimension": 0, "replica_groups": groups}
    return _exchange(b, "all-to-all", pieces, pieces.shape, **attrs)


def _joined(b: Builder, stack: Op, dimension: int, op: Op) -> Op:
    order = (*range(1, dimension + 1), 0, *range(dimension + 1, len(stack.shape)))
    return b.reshape(b.transpose(stack, order), op.shape)


def _combined(b: Builder, stack: Op, op: Op) -> Op:
    """The rows of a stack, combined from the first to the last."""
    shape, combiner = stack.shape[1:], op.attrs["to_apply"]
    if op.dtype.is_float and op.dtype.bits < 32 and _is_one_operation(combiner):
        stack, combiner = b.convert(stack, F32), binary_computation(combiner.results[0].opcode, F32)
    rows = [b.reshape(b.slice_along(stack, 0, i, i + 1), shape) for i in range(stack.shape[0])]
    return b.convert(reduce(lambda x, y: _applied(b, combiner, x, y), rows), op.dtype)


def _applied(b: Builder, combiner: Computation, x: Op, y: Op) -> Op:
    """A function of scalars, applied to each pair of elements."""

    def widen(b: Builder, scalar: Op) -> Op:
        if scalar.opcode == "constant":
            return b.broadcast(b.insert(scalar), x.shape)
        if scalar.opcode not in ELEMENTWISE:
            raise UnsupportedError(f"'{scalar.opcode}' in the combiner of a collective", scalar)
        type_ = ArrayType(scalar.dtype, x.shape)
        return b.emit(scalar.opcode, scalar.operands, type_, **scalar.attrs)

    return inline(b, combiner, [x, y], widen)[0]


def _is_one_operation(combiner: Computation) -> bool:
    return combiner.results[0].operands == tuple(combiner.parameters)


def _all_gather(b: Builder, op: Op) -> Op:
    stack = _gathered(b, op.operands[0], op.attrs["replica_groups"])
    return _joined(b, stack, op.attrs["dimension"], op)


def _all_to_all(b: Builder, op: Op) -> Op:
    stack = _dealt(b, op.operands[0], op.attrs["split_dimension"], op.attrs["replica_groups"])
    return _joined(b, stack, op.attrs["concat_dimension"], op)


def _reduce_scatter(b: Builder, op: Op) -> Op:
    stack = _dealt(b, op.operands[0], op.attrs["dimension"], op.attrs["replica_groups"])
    return _combined(b, stack, op)


def _all_reduce(b: Builder, op: Op) -> Op:
    (x,), groups = op.operands, op.attrs["replica_groups"]
    count, size = len(groups[0]), math.prod(x.shape)
    if any(len(group) != count for group in groups):
        return _uneven_all_reduce(b, x, groups, op.attrs["to_apply"])
    if count <= 2 or x.array.nbytes * count <= _ONE_ROUND_BYTES:
        return _combined(b, _gathered(b, x, groups), op)
    flat = b.pad(b.reshape(x, (size,)), b.constant(0, x.dtype), [(0, -size % count, 0)])
    pieces = _gathered(b, _combined(b, _dealt(b, flat, 0, groups), op), groups)
    return b.reshape(b.slice_along(b.reshape(pieces, flat.shape), 0, 0, size), x.shape)


def _uneven_all_reduce(b: Builder, x: Op, groups: Groups, combiner: Computation) -> Op:
    """The members of each group take turns to broadcast. Small groups sit out the last turns."""
    size_of = {partition: len(group) for group in groups for partition in group}
    own_size = look_up(b, [size_of[partition] for partition in sorted(size_of)])

    def term(rank: int) -> Op:
        pairs = tuple((group[rank], p) for group in groups if rank < len(group) for p in group)
        return _exchange(b, "collective-permute", x, x.shape, source_target_pairs=pairs)

    total = term(0)
    for rank in range(1, max(size_of.values())):
        counts = b.compare("LT", b.constant(rank, S32), own_size)
        total = b.select(counts, _applied(b, combiner, total, term(rank)), total)
    return total


def _broadcast(b: Builder, op: Op) -> Op:
    pairs = tuple((group[0], member) for group in op.attrs["replica_groups"] for member in group)
    return _exchange(b, "collective-permute", op.operands[0], op.shape, source_target_pairs=pairs)


_RULES: dict[str, Rewrite] = {
    "all-gather": _all_gather,
    "all-reduce": _all_reduce,
    "all-to-all": _all_to_all,
    "collective-broadcast": _broadcast,
    "collective-permute": lambda b, op: None,
    "reduce-scatter": _reduce_scatter,
}
