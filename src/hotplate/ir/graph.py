"""The graph: operations, computations and modules.

Operations are HLO's, with one simplification: values are flat. A tuple exists only as the result
of an operation that has several, and only `get-tuple-element` reads it. So `while` takes its state
as separate operands, a computation takes separate parameters, and it has a list of results instead
of a root. There are no user lists: a pass walks `ops` in order and builds a new computation.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

from hotplate.ir.types import ArrayType, DType, Shape, Type

NO_ATTRIBUTES: Mapping[str, Any] = MappingProxyType({})


class SourceLine(NamedTuple):
    """Where in the user's program an operation came from, and JAX's name for it."""

    file: str
    line: int
    name: str = ""

    def resolve(self) -> SourceLine:
        return self


class Location(Protocol):
    """A source line that is decoded only when somebody asks."""

    def resolve(self) -> SourceLine | None: ...


class Op:
    """One operation, and the value that it defines. `opcodes.py` lists the attributes."""

    __slots__ = ("attrs", "location", "opcode", "operands", "type")

    def __init__(
        self,
        opcode: str,
        operands: tuple[Op, ...],
        type: Type,
        attrs: Mapping[str, Any] = NO_ATTRIBUTES,
        location: Location | None = None,
    ) -> None:
        self.opcode = opcode
        self.operands = operands
        self.type = type
        self.attrs = attrs
        self.location = location

    # These three are for operations with one result.
    @property
    def array(self) -> ArrayType:
        return self.type  # type: ignore[return-value]

    @property
    def shape(self) -> Shape:
        return self.type.shape  # type: ignore[union-attr]

    @property
    def dtype(self) -> DType:
        return self.type.dtype  # type: ignore[union-attr]

    def with_operands(self, operands: Sequence[Op]) -> Op:
        """A copy that reads other values."""
        return Op(self.opcode, tuple(operands), self.type, self.attrs, self.location)

    def called(self) -> Iterator[Computation]:
        """The computations that this operation's attributes name."""
        for value in self.attrs.values():
            if isinstance(value, Computation):
                yield value
        yield from self.attrs.get("branch_computations", ())

    def __repr__(self) -> str:
        return f"<{self.type!r} {self.opcode}>"


@dataclass(eq=False, slots=True)
class Computation:
    """A function. `ops` holds every operation, parameters included, operands before users."""

    name: str
    parameters: list[Op]
    ops: list[Op]
    results: list[Op]

    def users(self) -> dict[Op, list[Op]]:
        """Who reads each value, once for each operand position. Being a result is not counted."""
        users: dict[Op, list[Op]] = {op: [] for op in self.ops}
        for op in self.ops:
            for operand in op.operands:
                users[operand].append(op)
        return users


@dataclass(eq=False, slots=True)
class Module:
    """A whole program."""

    name: str
    entry: Computation
    donated: dict[int, int | None] = field(default_factory=dict)
    """For each donated parameter, the result that should take its buffer, if one was named."""
    partitions: int = 1
    attrs: dict[str, Any] = field(default_factory=dict)
