"""Loads and stores, by the cheapest instructions that their pattern of addresses allows."""

from __future__ import annotations

from typing import NamedTuple

from hotplate.backends.cpu.llvm import Builder, Pointer, Value
from hotplate.backends.cpu.nest.scheduling import LONGEST_SHUFFLED_STRIDE
from hotplate.ir.types import PRED


class Address(NamedTuple):
    """Where each lane points: at `offsets` from `pointer`, or without those, `step` apart."""

    pointer: Pointer
    lanes: int
    step: int
    """Zero if unknown."""
    offsets: Value | None


class Memory:
    def __init__(self, b: Builder) -> None:
        self.b = b

    def load(self, address: Address, mask: Value | None) -> Value:
        b, (pointer, lanes, step, offsets) = self.b, address
        if offsets is None and step < 0:
            return self._reversed(b.load(pointer - (lanes - 1), lanes, self._flipped(mask, lanes)))
        if offsets is None:
            return b.load(pointer, lanes, mask)
        masks = b.target.has_masks or (b.target.has_masked_moves and pointer.dtype.itemsize >= 4)
        if 1 < step <= LONGEST_SHUFFLED_STRIDE and masks:
            wanted = b.vector([i <= (lanes - 1) * step for i in range(lanes * step)], PRED)
            if mask is not None:
                spread = b.shuffle(b.splat(mask, lanes), [i // step for i in range(lanes * step)])
                wanted = spread & b.vector([i % step == 0 for i in range(lanes * step)], PRED)
            return b.shuffle(b.load(pointer, lanes * step, wanted), range(0, lanes * step, step))
        return b.gather(pointer, offsets, mask)

    def store(self, address: Address, value: Value, mask: Value | None) -> None:
        b, (pointer, lanes, step, offsets) = self.b, address
        value = b.splat(value, lanes)
        if offsets is not None:
            b.scatter(pointer, offsets, value, mask)
        elif step < 0:
            b.store(pointer - (lanes - 1), self._reversed(value), self._flipped(mask, lanes))
        else:
            b.store(pointer, value, mask)

    def load_record(self, first: Address) -> list[Value]:
        """A vector for each field, where the lanes' records follow one another."""
        pointer, lanes, size, _ = first
        return self._fields([self.b.load(pointer + i * lanes, lanes) for i in range(size)])

    def store_record(self, first: Address, fields: list[Value]) -> None:
        b, (pointer, lanes, _, _) = self.b, first
        for i, vector in enumerate(self._records([b.splat(field, lanes) for field in fields])):
            b.store(pointer + i * lanes, vector)

    # LLVM is slow to split one wide shuffle, and does it badly, so even sizes go by halves.

    def _fields(self, vectors: list[Value]) -> list[Value]:
        b, size, lanes = self.b, len(vectors), vectors[0].lanes
        if size % 2:
            whole = b.concatenate(vectors)
            return [b.shuffle(whole, range(field, lanes * size, size)) for field in range(size)]
        pairs = list(zip(vectors[::2], vectors[1::2]))
        halves = [
            self._fields([b.shuffle(x, range(parity, 2 * lanes, 2), y) for x, y in pairs])
            for parity in (0, 1)
        ]
        return [field for pair in zip(*halves) for field in pair]

    def _records(self, fields: list[Value]) -> list[Value]:
        b, size, lanes = self.b, len(fields), fields[0].lanes
        ways = size if size % 2 else 2
        order = [way * lanes + lane for lane in range(lanes) for way in range(ways)]
        parts = [order[start : start + lanes] for start in range(0, len(order), lanes)]
        if size % 2:
            whole = b.concatenate(fields)
            return [b.shuffle(whole, part) for part in parts]
        halves = zip(self._records(fields[::2]), self._records(fields[1::2]))
        return [b.shuffle(x, part, y) for x, y in halves for part in parts]

    def _reversed(self, value: Value) -> Value:
        return self.b.shuffle(value, range(value.lanes - 1, -1, -1))

    def _flipped(self, mask: Value | None, lanes: int) -> Value | None:
        return None if mask is None else self._reversed(self.b.splat(mask, lanes))
