"""Chooses how to divide an operation, given how its operands are and how its result is wanted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import reduce

from hotplate.ir.sharding import WHOLE, Sharding, Tiling, product
from hotplate.ir.types import Shape
from hotplate.passes.partition.reshard import Shard
from hotplate.passes.partition.rules import Indexed, Labels, Rule


class Choice:
    """A tiling for each of a rule's labels. No two use the same axis, nor one of `reserved`.

    Claims come in this order: what operands already agree on, since it moves nothing; what the
    result should have; what any operand has, the largest first.
    """

    def __init__(
        self, rule: Rule, operands: Sequence[Shard], wanted: Sharding | None, reserved: Tiling
    ) -> None:
        self.tilings: dict[Hashable, Tiling] = {}
        self._reserved = reserved
        offers: dict[Hashable, list[Tiling]] = defaultdict(list)
        for labels, x in sorted(zip(rule.operands, operands), key=lambda p: -p[1].op.array.nbytes):
            for label, tiling in zip(labels, x.sharding.dimensions):
                offers[label].append(tiling)
        for label, tilings in offers.items():
            if len(tilings) > 1 or not (label in rule.result or isinstance(label, Indexed)):
                self._claim(label, reduce(Tiling.common, tilings))
        for label, tiling in zip(rule.result, wanted.dimensions if wanted else ()):
            self._claim(label, tiling)
        for label, tilings in offers.items():
            for tiling in tilings:
                self._claim(label, tiling)

    def _claim(self, label: Hashable, tiling: Tiling) -> None:
        """Gives a label as much more of `tiling` as is free."""
        held = self.tilings.get(label, WHOLE)
        if label is None or tiling.pieces <= held.pieces or not tiling.refines(held):
            return
        others = product(t for other, t in self.tilings.items() if other != label)
        taken = self._reserved.then(others)
        for pieces in range(tiling.pieces, held.pieces, -held.pieces):
            if tiling.pieces % pieces == 0 and taken.then(tiling.major(pieces)).is_even():
                self.tilings[label] = tiling.major(pieces)
                return

    def sharding(self, labels: Labels, unreduced: Tiling = WHOLE) -> Sharding:
        return Sharding(tuple(self.tilings.get(label, WHOLE) for label in labels), unreduced)

    def reduced(self, result: Labels) -> Tiling:
        """The division of the labels that the result lacks."""
        return product(t for label, t in self.tilings.items() if label not in result)


def reshaped(
    tilings: Sequence[Tiling], before: Shape, after: Shape
) -> tuple[tuple[Tiling, ...], tuple[Tiling, ...]]:
    """As much of `tilings` as a reshape can keep, and what that becomes."""
    kept, result = [WHOLE] * len(before), [WHOLE] * len(after)
    for old, new in _runs(before, after):
        flat = WHOLE
        for tiling, extent in zip(tilings[old], before[old]):
            flat = flat.then(tiling)
            if tiling.pieces != extent:
                break
        while True:
            result[new] = _spread(flat, after[new])
            kept[old] = _spread(product(result[new]), before[old])
            if flat == product(kept[old]):
                break
            flat = product(kept[old])
    return tuple(kept), tuple(result)


def _runs(before: Shape, after: Shape) -> Iterator[tuple[slice, slice]]:
    """The shortest runs of dimensions that hold the same elements in two shapes."""
    i = j = 0
    while 0 not in before and i < len(before) and j < len(after):
        first_i, first_j, old, new = i, j, before[i], after[j]
        while old != new:
            if old < new:
                i += 1
                old *= before[i]
            else:
                j += 1
                new *= after[j]
        i, j = i + 1, j + 1
        yield slice(first_i, i), slice(first_j, j)


def _spread(flat: Tiling, shape: Shape) -> list[Tiling]:
    """Tilings of a shape's dimensions that are, together, a coarser form of one of its elements."""
    tilings = []
    for extent in shape:
        tilings.append(tiling := flat.fitting(extent))
        flat = flat.beyond(tiling) if tiling.pieces == extent else WHOLE
    return tilings
