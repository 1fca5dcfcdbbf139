"""Moves an array from one sharding to another, with the cheapest collectives that we know."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from hotplate.ir.builder import Builder, binary_computation
from hotplate.ir.graph import Op
from hotplate.ir.sharding import WHOLE, Groups, Sharding, Tiling
from hotplate.ir.types import S32, ArrayType
from hotplate.passes.collectives import look_up


class Shard(NamedTuple):
    """One partition's part of an array."""

    op: Op
    sharding: Sharding


class Resharder(NamedTuple):
    """Builds a partition's code. No data crosses the pieces of `manual`, shard_map's own axes."""

    builder: Builder
    manual: Tiling

    def offset(self, tiling: Tiling, extent: int) -> Op:
        """Where the running partition's piece starts, among pieces of that extent."""
        if not tiling:
            return self.builder.constant(0, S32)
        return look_up(self.builder, [piece * extent for piece in tiling.held])

    def reshard(self, x: Shard, target: Sharding) -> Op:
        if x.sharding == target:
            return x.op
        if 0 in x.op.shape:
            tilings = zip(x.op.shape, x.sharding.dimensions, target.dimensions)
            shape = [extent * old.pieces // new.pieces for extent, old, new in tilings]
            return self.builder.full(shape, 0, x.op.dtype)
        x = self._sum(x, target)
        x = self._pad_with_zeros(x, target)
        x = self._permute(x, target)
        x = self._slice(x, target)
        for dimension in range(len(target.dimensions)):
            x = self._release(x, dimension, target)
        x = self._slice(x, target)
        return self.only_on_first(x.op, target.unreduced.beyond(x.sharding.unreduced))

    def only_on_first(self, x: Op, tiling: Tiling) -> Op:
        """Terms that sum to `x`: the holder of the first piece has it, and the others zeros."""
        if not tiling:
            return x
        b = self.builder
        is_first = b.compare("EQ", self.offset(tiling, 1), b.constant(0, S32))
        return b.select(is_first, x, b.full_like(x, 0))

    def groups(self, across: Tiling, staying: Sharding) -> Groups:
        return across.groups(within=self.manual.then(staying.tiling))

    def _sum(self, x: Shard, target: Sharding) -> Shard:
        kept = x.sharding.unreduced.common(target.unreduced)
        terms = x.sharding.unreduced.beyond(kept)
        if not terms:
            return x
        summed = Sharding(x.sharding.dimensions, kept)
        attrs = {
            "replica_groups": self.groups(terms, summed),
            "to_apply": binary_computation("add", x.op.dtype),
        }
        dimension = _taker(summed, terms, target)
        if dimension is None:
            return Shard(self.builder.emit("all-reduce", [x.op], x.op.type, **attrs), summed)
        type_ = _resized(x.op.array, dimension, over=terms.pieces)
        op = self.builder.emit("reduce-scatter", [x.op], type_, dimension=dimension, **attrs)
        return Shard(op, summed.refined(dimension, terms))

    def _pad_with_zeros(self, x: Shard, target: Sharding) -> Shard:
        """Shards become the terms of a sum without moving."""
        terms = target.unreduced.beyond(x.sharding.unreduced)
        for d, (old, new) in enumerate(zip(x.sharding.dimensions, target.dimensions)):
            if terms and old == new.then(terms):
                b = self.builder
                zeros = b.full(_resized(x.op.array, d, times=terms.pieces).shape, 0, x.op.dtype)
                starts = [
                    self.offset(terms if i == d else WHOLE, n) for i, n in enumerate(x.op.shape)
                ]
                sharding = x.sharding.with_dimension(d, new)._replace(unreduced=target.unreduced)
                return Shard(b.dynamic_update_slice(zeros, x.op, starts), sharding)
        return x

    def _permute(self, x: Shard, target: Sharding) -> Shard:
        """Shards that already have the right shape only change hands."""
        wanted = Sharding(target.dimensions, x.sharding.unreduced)
        tilings = zip(x.sharding.dimensions, target.dimensions)
        if x.sharding == wanted or any(old.pieces != new.pieces for old, new in tilings):
            return x
        holders = defaultdict(list)
        for partition, piece in enumerate(self.manual.then(x.sharding.tiling).held):
            holders[piece].append(partition)
        pairs = []
        for partition, piece in enumerate(self.manual.then(wanted.tiling).held):
            sources = holders[piece]
            source = partition if partition in sources else sources[partition % len(sources)]
            pairs.append((source, partition))
        op = self.builder.emit(
            "collective-permute", [x.op], x.op.type, source_target_pairs=tuple(pairs)
        )
        return Shard(op, wanted)

    def _slice(self, x: Shard, target: Sharding) -> Shard:
        """Drops what the target does not need, where the partitions that differ hold copies."""
        sharding, cuts = x.sharding, []
        for d, (old, new) in enumerate(zip(x.sharding.dimensions, target.dimensions)):
            possible = new.refines(old) and sharding.with_dimension(d, new).tiling.is_even()
            cuts.append(new.beyond(old) if possible else WHOLE)
            sharding = sharding.refined(d, cuts[-1])
        if not any(cuts):
            return x
        shape = Sharding(tuple(cuts)).local(x.op.array).shape
        return Shard(
            self.builder.dynamic_slice(x.op, map(self.offset, cuts, shape), shape), sharding
        )

    def _release(self, x: Shard, dimension: int, target: Sharding) -> Shard:
        """Undoes the part of a dimension's tiling that the target lacks, or hands it to another."""
        old = x.sharding.dimensions[dimension]
        kept = old.common(target.dimensions[dimension])
        lost = old.beyond(kept)
        if not lost:
            return x
        sharding = x.sharding.with_dimension(dimension, kept)
        groups = self.groups(lost, sharding)
        type_ = _resized(x.op.array, dimension, times=lost.pieces)
        taker = _taker(sharding, lost, target)
        if taker is None:
            op = self.builder.emit(
                "all-gather", [x.op], type_, dimension=dimension, replica_groups=groups
            )
            return Shard(op, sharding)
        op = self.builder.emit(
            "all-to-all", [x.op], _resized(type_, taker, over=lost.pieces),
            split_dimension=taker, concat_dimension=dimension, replica_groups=groups,
        )  # fmt: skip
        return Shard(op, sharding.refined(taker, lost))


def _taker(sharding: Sharding, tiling: Tiling, target: Sharding) -> int | None:
    """A dimension that comes nearer to the target by being divided by `tiling` too."""
    for dimension, (old, new) in enumerate(zip(sharding.dimensions, target.dimensions)):
        if new.refines(old.then(tiling)):
            return dimension
    return None


def _resized(type_: ArrayType, dimension: int, times: int = 1, over: int = 1) -> ArrayType:
    shape = list(type_.shape)
    shape[dimension] = shape[dimension] * times // over
    return ArrayType(type_.dtype, tuple(shape))
