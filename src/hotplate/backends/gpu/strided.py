"""Arrays that are walked by strides, as products and attention read and write them.

A group of dimensions, such as a product's rows, is walked by one flat index. Its size and its
strides become the kernel's numbers, so that one kernel serves problems of many sizes.
"""

from __future__ import annotations

import contextlib
import math
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from hotplate.backends.gpu.values import Values, loaded, stored
from hotplate.backends.gpu.writer import Writer, literal, type_name
from hotplate.ir.types import S32, S64, DType
from hotplate.kernel.contraction import Array, Dimension, size_of


class Lifted(NamedTuple):
    """A number that the launch supplies. Knowing a factor of it lets Triton widen its loads."""

    position: int
    factor: int


Number: TypeAlias = int | Lifted


class Group(NamedTuple):
    size: Number
    inner_extents: tuple[int, ...]
    """Those of all its dimensions but the first, by which a flat index is divided."""
    strides: tuple[tuple[Number, ...], ...]
    """For each array, that of each dimension."""


class Operand(NamedTuple):
    argument: int
    dtype: DType
    offset: Number


class Geometry(NamedTuple):
    groups: tuple[Group, ...]
    operands: tuple[Operand, ...]
    wide: bool
    """Whether an offset may need more than 32 bits."""
    numbers: int


def lift(
    groups: Sequence[Sequence[Dimension]], arrays: Sequence[Array], constants: bytes
) -> tuple[Geometry, bytes]:
    """A problem without its sizes, and the constants with those sizes appended."""
    values: list[int] = []

    def number(value: int) -> Number:
        if abs(value) <= 1:
            return value
        factor = math.gcd(value, 16)
        values.append(value // factor)
        return Lifted(len(constants) // 8 + len(values) - 1, factor)

    lifted = tuple(
        Group(
            number(size_of(group)),
            tuple(dimension.extent for dimension in group[1:]),
            tuple(tuple(number(one.strides[n]) for one in group) for n in range(len(arrays))),
        )
        for group in groups
    )
    operands = tuple(Operand(array.argument, array.dtype, number(array.offset)) for array in arrays)
    reach = max(
        abs(array.offset) + sum(d.extent * abs(d.strides[n]) for group in groups for d in group)
        for n, array in enumerate(arrays)
    )
    constants += struct.pack(f"<{len(values)}q", *values)
    return Geometry(lifted, operands, reach >= 2**30, len(constants) // 8), constants


class Position(NamedTuple):
    """A flat index into a group, as a tile or a scalar."""

    group: Group
    coordinates: tuple[str, ...]
    inside: str | None


class Walker:
    """Writes the addressing of a geometry's arrays."""

    def __init__(self, geometry: Geometry) -> None:
        self.writer = Writer()
        self.values = Values(self.writer)
        self.operands = geometry.operands
        self._index_type = S64 if geometry.wide else S32

    def number(self, number: Number) -> str:
        if isinstance(number, int):
            return literal(self._index_type, number)
        return f"({self.writer.number(number.position, self._index_type)} * {number.factor})"

    def block(self) -> str:
        return self.writer.let(f"tl.program_id(0).to({type_name(self._index_type)})")

    @contextlib.contextmanager
    def loop(self, bounds: str) -> Iterator[None]:
        """A loop over `at`. What is defined inside it cannot be used after it."""
        with self.values.scope(), self.writer.block(f"for at in range({bounds})"):
            yield

    def tile_count(self, group: Group, size: int) -> str:
        return self.writer.let(f"({self.number(group.size)} + {size - 1}) // {size}")

    def tile(self, group: Group, start: str, size: int, dimension: int) -> Position:
        """`size` points from `start`, along one dimension of a matrix."""
        steps = f"tl.arange(0, {size})[{('None, :' if dimension else ':, None')}]"
        index = self.writer.let(f"{start} + {steps}", "i")
        inside = self.writer.let(f"{index} < {self.number(group.size)}", "m")
        return self.point(group, index)._replace(inside=inside)

    def point(self, group: Group, index: str) -> Position:
        coordinates = []
        for extent in reversed(group.inner_extents):
            coordinates.append(self.writer.let(f"{index} % {extent}", "i"))
            index = self.writer.let(f"{index} // {extent}", "i")
        return Position(group, (index, *reversed(coordinates)), None)

    def offset(self, number: int, positions: Sequence[Position]) -> tuple[str, str | None]:
        """Where an array's elements at some positions are, and which of them exist."""
        terms, bounds = [self.number(self.operands[number].offset)], []
        for group, coordinates, inside in positions:
            steps = zip(coordinates, group.strides[number])
            moves = [x if step == 1 else f"{x} * {self.number(step)}" for x, step in steps if step]
            terms += moves
            bounds += [inside] if moves and inside else []
        return f"({' + '.join(terms)})", " & ".join(bounds) or None

    def _pointer(self, number: int) -> str:
        return self.writer.pointer(self.operands[number].argument, self.operands[number].dtype)

    def load(self, number: int, *positions: Position) -> str:
        """An array's elements, which have no dimension along which they do not vary."""
        offset, mask = self.offset(number, positions)
        pointer = f"{self._pointer(number)} + {offset}"
        return self.writer.let(loaded(pointer, self.operands[number].dtype, mask))

    def tile_of(self, number: int, shape: tuple[int, int], *positions: Position) -> tuple[str, str]:
        """The pointers to a whole tile of an array, and its mask."""
        pointers = f"{self._pointer(number)} + {self.offset(number, positions)[0]}"
        return f"tl.broadcast_to({pointers}, {shape})", inside_all(*positions)

    def store(self, number: int, value: str, shape: tuple[int, int], *positions: Position) -> None:
        pointers, mask = self.tile_of(number, shape, *positions)
        self.writer.line(stored(pointers, value, self.operands[number].dtype, mask))


def inside_all(*positions: Position) -> str:
    return " & ".join(position.inside for position in positions if position.inside)
