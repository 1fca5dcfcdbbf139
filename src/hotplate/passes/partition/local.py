"""The operations that need more than smaller types to work on shards.

Each function is given the operation, already reading shards and giving one, and the `Choice`.
Where the choice divides a label that the result lacks, the result is one term of a sum, if
`leaves_terms` says so, and otherwise already combined.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from hotplate.ir.graph import Op
from hotplate.ir.rewriting import with_attrs
from hotplate.ir.sharding import WHOLE, Tiling
from hotplate.ir.types import S32, S64, U64, ArrayType
from hotplate.passes.partition.choice import Choice
from hotplate.passes.partition.reshard import Resharder
from hotplate.passes.partition.rules import Indexed, Rule, is_sum


def unchanged(r: Resharder, op: Op, rule: Rule, choice: Choice) -> Sequence[Op]:
    return r.builder.unpack(r.builder.insert(op))


def _iota(r: Resharder, op: Op, rule: Rule, choice: Choice) -> Sequence[Op]:
    b, dimension = r.builder, op.attrs["iota_dimension"]
    tiling = choice.tilings.get(dimension)
    if not tiling:
        return [b.insert(op)]
    offset = b.broadcast(r.offset(tiling, op.shape[dimension]), op.shape)
    return [b.convert(b.add(b.iota(op.shape, dimension), offset), op.dtype)]


def _slice(r: Resharder, op: Op, rule: Rule, choice: Choice) -> Sequence[Op]:
    bounds = [
        bound if label is None else (0, extent, 1)
        for bound, label, extent in zip(op.attrs["slice"], rule.result, op.shape)
    ]
    return [r.builder.slice(op.operands[0], bounds)]


def _reduce(r: Resharder, op: Op, rule: Rule, choice: Choice) -> Sequence[Op]:
    b, across, combiner = r.builder, choice.reduced(rule.result), op.attrs["to_apply"]
    if is_sum(combiner):
        x, init = op.operands
        if init.opcode != "constant" or init.attrs["value"].array.any():
            init = r.only_on_first(init, across)
        return [b.insert(op.with_operands([x, init]))]
    parts = b.unpack(b.insert(op))
    if not across:
        return parts
    groups = r.groups(across, choice.sharding(rule.result))
    stacks = [
        b.emit(
            "all-gather", [b.reshape(x, (1, *x.shape))],
            ArrayType(x.dtype, (across.pieces, *x.shape)), dimension=0, replica_groups=groups,
        )
        for x in parts
    ]  # fmt: skip
    return b.reduce(stacks, op.operands[len(parts) :], [0], combiner)


def _index_vector(r: Resharder, op: Op, indices: Op, entries: Sequence[Op]) -> Op:
    """Scalars, one for each component of an index, spread over the shape of the indices."""
    b, dimension = r.builder, op.attrs["indexing"].index_vector
    if dimension == len(indices.shape):
        return b.broadcast(entries[0], indices.shape)
    vector = b.concatenate([b.reshape(entry, (1,)) for entry in entries], 0)
    return b.broadcast(vector, indices.shape, [dimension])


def _indexed_tilings(op: Op, choice: Choice) -> list[Tiling]:
    return [choice.tilings.get(Indexed(d), WHOLE) for d in op.attrs["indexing"].index_map]


def _from_own_start(r: Resharder, op: Op, indices: Op, tilings: Sequence[Tiling]) -> Op:
    """Indices into the whole array, as indices into this partition's shard."""
    extents = [op.operands[0].shape[d] for d in op.attrs["indexing"].index_map]
    starts = _index_vector(r, op, indices, list(map(r.offset, tilings, extents)))
    return r.builder.subtract(indices, r.builder.convert(starts, indices.dtype))


def _signed(r: Resharder, indices: Op) -> Op:
    b = r.builder
    if indices.dtype is U64:
        indices = b.binary("minimum", indices, b.full_like(indices, np.iinfo(np.int64).max))
    return indices if indices.dtype is S32 else b.convert(indices, S64)


def _gather(r: Resharder, op: Op, rule: Rule, choice: Choice) -> Sequence[Op]:
    b, (array, indices), numbers = r.builder, op.operands, op.attrs["indexing"]
    op = with_attrs(op, slice_sizes=tuple(map(min, op.attrs["slice_sizes"], array.shape)))
    tilings = _indexed_tilings(op, choice)
    if not any(tilings):
        return [b.insert(op)]

    # The partition that holds a position supplies it, and the others the identity of addition.
    indices = _signed(r, indices)
    zeros = b.full_like(indices, 0)

    def within(positions: Op, pieces: Sequence[int]) -> Op:
        last = [
            b.constant(array.shape[d] * n - op.attrs["slice_sizes"][d], indices.dtype)
            for d, n in zip(numbers.index_map, pieces)
        ]
        return b.clamp(zeros, positions, _index_vector(r, op, indices, last))

    own = _from_own_start(r, op, within(indices, [t.pieces for t in tilings]), tilings)
    held = b.compare("EQ", own, within(own, [1] * len(tilings)))
    if numbers.index_vector < len(indices.shape):
        held = b.reduce_with("and", held, True, [numbers.index_vector])
    held = b.broadcast(held, op.shape, [d for d in range(len(op.shape)) if d not in numbers.window])
    found = b.insert(op.with_operands([array, own]))
    return [b.select(held, found, b.full_like(found, -0.0))]


def _scatter(r: Resharder, op: Op, rule: Rule, choice: Choice) -> Sequence[Op]:
    operands, middle = list(op.operands), len(op.operands) // 2
    operands[0] = r.only_on_first(operands[0], choice.reduced(rule.result))
    tilings = _indexed_tilings(op, choice)
    if any(tilings):  # Updates for other partitions fall out of bounds, and so are dropped.
        operands[middle] = _from_own_start(r, op, _signed(r, operands[middle]), tilings)
    return unchanged(r, op.with_operands(operands), rule, choice)


def leaves_terms(op: Op) -> bool:
    """Whether dividing a label that the result lacks leaves a sum to be taken."""
    return op.opcode != "reduce" or is_sum(op.attrs["to_apply"])


LOCAL_FORMS: dict[str, Callable[[Resharder, Op, Rule, Choice], Sequence[Op]]] = {
    "gather": _gather,
    "iota": _iota,
    "reduce": _reduce,
    "scatter": _scatter,
    "slice": _slice,
}
