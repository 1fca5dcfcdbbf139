"""The separately compiled pieces of a contraction. Each is data, from which its code follows."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Literal, TypeAlias

from hotplate.ir.types import DType
from hotplate.kernel.contraction import Epilogue

Form: TypeAlias = Literal["outer", "inner", "channels"]
"""What a vector runs along: the right operand's columns, or the depth or channels of both."""
Access: TypeAlias = Literal["same", "contiguous", "strided"]
"""How an array moves from one column to the next."""
Copying: TypeAlias = Literal["along", "across", "scattered"]
"""Whether a block is contiguous along its inner side, along its outer side, or along neither."""

INNER_COLUMNS = 4
"""The columns in a tile of the inner form."""
ACROSS_RUN = 4
"""How many elements of the outer side are read at a time to copy across."""


@dataclass(frozen=True)
class Driver:
    @property
    def symbol(self) -> str:
        return "contract"


@dataclass(frozen=True)
class Multiply:
    """Adds the product of a strip of rows and a block of the right operand to the sums."""

    form: Form
    rows: int
    vectors: int
    lhs: DType
    rhs: DType
    working: DType
    """What a tile computes in, before it joins the sums."""
    accumulator: DType
    ragged: bool
    """Whether an operand may end within a tile's vectors."""
    bunches: tuple[DType, ...] = ()
    """If the operands' elements are bunches, what each one's hold."""

    @property
    def symbol(self) -> str:
        types = f"{self.lhs}_{self.rhs}_{self.working}_{self.accumulator}"
        traits = "_ragged" * self.ragged + "".join(f"_{dtype}" for dtype in self.bunches)
        return f"multiply_{self.form}_{self.rows}x{self.vectors}_{types}{traits}"


@dataclass(frozen=True)
class Pack:
    """Copies a block of an operand into panels of the type that tiles compute in."""

    copying: Copying
    source: DType
    working: DType
    bunching: bool = False
    """Whether to join each element with its partners, instead of converting it."""

    @property
    def symbol(self) -> str:
        return f"pack_{self.copying}_{self.source}_{self.working}{'_bunch' * self.bunching}"


@dataclass(frozen=True)
class Finish:
    """Runs an epilogue on a strip of sums."""

    epilogue: Epilogue
    accesses: tuple[Access, ...]
    """For each input, and then each output."""
    ragged: bool

    @property
    def symbol(self) -> str:
        return f"finish_{hashlib.blake2b(repr(self).encode(), digest_size=12).hexdigest()}"


@dataclass(frozen=True)
class Entry:
    """A kernel's entry point."""

    routines: tuple[Multiply, Pack | None, Pack | None, Finish | None]
    maxima: tuple[int, ...]
    """The arguments that start at zero."""
