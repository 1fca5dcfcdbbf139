"""Reads a comparator as a list of keys, where it is a lexicographic order.

A key is any elementwise function that is applied alike to both sides: that covers every comparator
that JAX writes, with its canonical zeros and NaNs.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from hotplate.ir.builder import Builder
from hotplate.ir.graph import Computation, Op
from hotplate.ir.opcodes import ELEMENTWISE
from hotplate.ir.rewriting import live_ops
from hotplate.ir.types import ArrayType

_LEFT, _RIGHT = 1, 2


class Key(NamedTuple):
    value: Op
    """In the comparator: a function of the left side's parameters."""
    descending: bool
    total: bool
    """For floats, whether the order is total, or has -0 equal to 0."""


class _Mirrors:
    """Numbers a comparator's values so that the same function of either side gets one number."""

    def __init__(self, comparator: Computation) -> None:
        self.number: dict[Op, int] = {}
        self.sides: dict[Op, int] = {}
        known: dict[Hashable, int] = {}
        for op in comparator.ops:
            if op.opcode == "parameter":
                operand, side = divmod(op.attrs["number"], 2)
                form: Hashable = operand
                self.sides[op] = (_LEFT, _RIGHT)[side]
            else:
                operands = tuple(self.number[x] for x in op.operands)
                form = op.opcode, op.type, operands, tuple(sorted(op.attrs.items()))
                self.sides[op] = sum({_LEFT & self.sides[x] for x in op.operands}) + sum(
                    {_RIGHT & self.sides[x] for x in op.operands}
                )
            self.number[op] = known.setdefault(form, len(known))

    def key(self, op: Op, directions: Sequence[str]) -> Key | None:
        if op.opcode != "compare" or op.attrs["direction"] not in directions:
            return None
        x, y = op.operands
        if self.number[x] != self.number[y] or {self.sides[x], self.sides[y]} != {_LEFT, _RIGHT}:
            return None
        swapped = self.sides[x] == _RIGHT
        descending = (op.attrs["direction"] == "GT") != swapped
        return Key(y if swapped else x, descending, op.attrs.get("type") == "TOTALORDER")

    def leading_key(self, op: Op) -> tuple[Key, Op] | None:
        """The key and `rest` in `x < y or (x == y and rest)`."""
        for decided, tied in _either_way(op, "or"):
            if key := self.key(decided, ("LT", "GT")):
                for equal, rest in _either_way(tied, "and"):
                    same = self.key(equal, ("EQ",))
                    if same and self._is_same(same, key):
                        return key, rest
        return None

    def _is_same(self, one: Key, other: Key) -> bool:
        return (self.number[one.value], one.total) == (self.number[other.value], other.total)


def _either_way(op: Op, opcode: str) -> list[tuple[Op, ...]]:
    return [op.operands, op.operands[::-1]] if op.opcode == opcode else []


def keys_of(comparator: Computation) -> list[Key] | None:
    """The keys, most significant first, or None if the comparator is of another form."""
    if not all(map(_can_be_mapped, comparator.ops)):
        return None
    mirrors, keys, (rest,) = _Mirrors(comparator), [], comparator.results
    while found := mirrors.leading_key(rest):
        keys.append(found[0])
        rest = found[1]
    last = mirrors.key(rest, ("LT", "GT"))
    return [*keys, last] if last else None


def _can_be_mapped(op: Op) -> bool:
    simple = op.opcode in ELEMENTWISE or op.opcode in ("parameter", "constant", "bitcast-convert")
    return simple and op.shape == ()


def compute(b: Builder, comparator: Computation, key: Key, operands: Sequence[Op]) -> Op:
    """A key's value for each element of a sort's operands."""
    shape, needed = operands[0].shape, live_ops(comparator, [key.value])
    arrays: dict[Op, Op] = {}
    for op in comparator.ops:
        if op not in needed:
            continue
        if op.opcode == "parameter":
            arrays[op] = operands[op.attrs["number"] // 2]
        elif op.opcode == "constant":
            arrays[op] = b.broadcast(b.constant(op.attrs["value"].array), shape)
        else:
            inputs = [arrays[x] for x in op.operands]
            arrays[op] = b.emit(op.opcode, inputs, ArrayType(op.dtype, shape), **op.attrs)
    return arrays[key.value]


def is_numpy_order(key: Key) -> bool:
    """Whether a key is a float operand itself, ascending, with equal zeros and NaNs last."""
    x = key.value
    if key.descending or not key.total:
        return not key.descending and x.opcode == "parameter"
    if x.opcode != "select" or x.operands[2].opcode != "select":
        return False
    is_nan, nan, without_nan = x.operands
    is_zero, zero, x = without_nan.operands
    return (
        x.opcode == "parameter"
        and _compares(is_nan, "NE", x)
        and is_nan.operands[1] is x
        and _compares(is_zero, "EQ", x)
        and _bits(is_zero.operands[1]) == _bits(zero) == 0
        and _bits(nan) in (0x7FC00000, 0x7FF8000000000000)
    )


def _compares(op: Op, direction: str, x: Op) -> bool:
    return (
        op.opcode == "compare"
        and dict(op.attrs) == {"direction": direction}
        and op.operands[0] is x
    )


def _bits(op: Op) -> int | None:
    if op.opcode != "constant":
        return None
    return int.from_bytes(op.attrs["value"].array.tobytes(), "little")
