"""How an array is divided among the partitions of a program.

Meshes and their named axes end at the frontend. Here a `Tiling` says directly which piece of a
dimension each partition holds, so shardings over different meshes, sub-axes and device orders can
be compared and converted by the same few rules.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from hotplate.ir.types import ArrayType, Shape

Groups = tuple[tuple[int, ...], ...]


class Tiling(NamedTuple):
    """A division into equal pieces, and the piece that each partition holds."""

    pieces: int
    held: tuple[int, ...]

    def __bool__(self) -> bool:
        return self.pieces > 1

    def then(self, minor: Tiling) -> Tiling:
        """Each piece divided again."""
        if not (self and minor):
            return self or minor
        held = tuple(a * minor.pieces + b for a, b in zip(self.held, minor.held))
        return Tiling(self.pieces * minor.pieces, held)

    def major(self, pieces: int) -> Tiling:
        """The coarser division into `pieces`, which must divide this one's."""
        step = self.pieces // pieces
        return Tiling(pieces, tuple(i // step for i in self.held)) if pieces > 1 else WHOLE

    def beyond(self, major: Tiling) -> Tiling:
        """What `major`, a coarser form of this division, leaves: the inverse of `then`."""
        pieces = self.pieces // major.pieces
        return Tiling(pieces, tuple(i % pieces for i in self.held)) if pieces > 1 else WHOLE

    def refines(self, other: Tiling) -> bool:
        """Whether each piece lies within the same partition's piece of `other`."""
        return self.pieces % other.pieces == 0 and self.major(other.pieces) == other

    def common(self, other: Tiling) -> Tiling:
        """The finest division of which both are refinements."""
        bound = math.gcd(self.pieces, other.pieces)
        for pieces in range(bound, 1, -1):
            if bound % pieces == 0 and (major := self.major(pieces)) == other.major(pieces):
                return major
        return WHOLE

    def fitting(self, extent: int) -> Tiling:
        """The finest coarser form that divides `extent` evenly."""
        return self if extent % self.pieces == 0 else self.major(math.gcd(extent, self.pieces))

    def is_even(self) -> bool:
        """Whether every piece is held equally often. Crossing an axis with itself is not."""
        copies = len(self.held) // self.pieces
        return not self or sorted(self.held) == sorted([*range(self.pieces)] * copies)

    def groups(self, within: Tiling) -> Groups:
        """Sets of partitions that hold every piece once, in order, and agree on `within`."""
        holders: dict[int, list[list[int]]] = defaultdict(lambda: [[] for _ in range(self.pieces)])
        for partition, piece in enumerate(self.held):
            holders[within.held[partition] if within else 0][piece].append(partition)
        return tuple(sorted(group for pieces in holders.values() for group in zip(*pieces)))


WHOLE = Tiling(1, ())


def product(tilings: Iterable[Tiling]) -> Tiling:
    """Several divisions as one, the first being the most significant."""
    result = WHOLE
    for tiling in tilings:
        result = result.then(tiling)
    return result


class Sharding(NamedTuple):
    """A tiling for each dimension. Partitions that agree on all of them hold copies."""

    dimensions: tuple[Tiling, ...]
    unreduced: Tiling = WHOLE
    """The value is the sum of what the holders of these pieces have."""

    @staticmethod
    def replicated(rank: int) -> Sharding:
        return Sharding((WHOLE,) * rank)

    @property
    def tiling(self) -> Tiling:
        """What tells partitions with different contents apart."""
        return product(self.dimensions).then(self.unreduced)

    @property
    def is_replicated(self) -> bool:
        return not (self.unreduced or any(self.dimensions))

    def with_dimension(self, dimension: int, tiling: Tiling) -> Sharding:
        before, after = self.dimensions[:dimension], self.dimensions[dimension + 1 :]
        return Sharding((*before, tiling, *after), self.unreduced)

    def refined(self, dimension: int, minor: Tiling) -> Sharding:
        return self.with_dimension(dimension, self.dimensions[dimension].then(minor))

    def then(self, minor: Sharding) -> Sharding:
        """Each shard divided again."""
        dimensions = tuple(map(Tiling.then, self.dimensions, minor.dimensions))
        return Sharding(dimensions, self.unreduced.then(minor.unreduced))

    def beyond(self, major: Sharding) -> Sharding:
        """How the shards of `major` are divided further, in the dimensions where they are."""
        pairs = zip((*self.dimensions, self.unreduced), (*major.dimensions, major.unreduced))
        *dimensions, unreduced = (a.beyond(b) if a.refines(b) else WHOLE for a, b in pairs)
        return Sharding(tuple(dimensions), unreduced)

    def fitting(self, shape: Shape) -> Sharding:
        """This sharding, made coarser where it would not divide `shape` evenly."""
        return Sharding(tuple(map(Tiling.fitting, self.dimensions, shape)), self.unreduced)

    def local(self, whole: ArrayType) -> ArrayType:
        """The type of one shard."""
        shape = tuple(n // tiling.pieces for n, tiling in zip(whole.shape, self.dimensions))
        return whole._replace(shape=shape)

    def serialize(self) -> bytes:
        """XLA's `OpSharding` message, which is how PJRT reports a sharding."""
        tiling = self.tiling
        if not tiling:
            return b""  # All defaults: replicated.
        order = sorted(range(len(tiling.held)), key=tiling.held.__getitem__)
        extents = [dimension.pieces for dimension in self.dimensions]
        last_dimensions = []
        for kind, extent in (_UNREDUCED, self.unreduced.pieces), (0, len(order) // tiling.pieces):
            if extent > 1:
                extents.append(extent)
                last_dimensions.append(kind)
        message = _TYPE_TILED + _packed(3, extents) + _packed(4, order)
        if last_dimensions == [0]:
            return message + _REPLICATE_ON_LAST_DIMENSION
        return message + (_packed(8, last_dimensions) if last_dimensions else b"")


_TYPE_TILED = b"\x08\x03"
_REPLICATE_ON_LAST_DIMENSION = b"\x30\x01"
_UNREDUCED = 6


def _varint(value: int) -> bytes:
    digits = [value >> shift & 0x7F | 0x80 for shift in range(0, value.bit_length() or 1, 7)]
    digits[-1] &= 0x7F
    return bytes(digits)


def _packed(field: int, values: Iterable[int]) -> bytes:
    payload = b"".join(map(_varint, values))
    return _varint(field << 3 | 2) + _varint(len(payload)) + payload
