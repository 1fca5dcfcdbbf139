"""What the routines of a contraction have in common."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hotplate.backends.cpu import elementwise
from hotplate.backends.cpu.llvm import Builder, Pointer, Value
from hotplate.ir.types import S64, DType


def each_vector(
    b: Builder, count: Value, lanes: int, body: Callable[[Value, Value | None], None], ragged: bool
) -> None:
    """Calls `body(start, mask)` to cover `count` elements, which is at least one."""
    if not ragged or b.target.has_masks:
        with b.loop(0, count, lanes, nonempty=True) as start:
            body(start, b.first_lanes(count - start, lanes) if ragged else None)
        return
    whole = count & -lanes
    with b.loop(0, whole, lanes) as start:
        body(start, None)
    with b.if_(whole < count):
        body(whole, b.first_lanes(count - whole, lanes))


def load_as(
    b: Builder, pointer: Pointer, dtype: DType, lanes: int, mask: Value | None = None
) -> Value:
    """Consecutive elements, converted."""
    return elementwise.convert(b.load(pointer, lanes, mask), dtype)


def beside(b: Builder, pointer: Value, offset: Value | int, dtype: DType) -> Pointer:
    """An address some bytes on. Never hoisted, it folds into its access and needs no register."""
    address = b.instruction(f"getelementptr i8, {pointer}, {b.index(offset)}", dtype)
    return Pointer(b, address.name, dtype, b.depth)


@dataclass
class Fields:
    """A record whose fields are loaded where they are used, which keeps registers free."""

    b: Builder
    record: Any
    place: Pointer

    def __getattr__(self, name: str) -> Value:
        return self.b.load(beside(self.b, self.place, 8 * self.record._fields.index(name), S64))
