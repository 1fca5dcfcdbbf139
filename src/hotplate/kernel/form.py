"""The form of a loop-nest kernel: maps, reductions, rows, scans, windows, scatters and loops.

A kernel runs its stages once for each *row*, a point of its `rows` axes. Rows are independent:
they may run in any order, at once, or in the lanes of one vector. A stage is a loop nest over axes
of its own, and reads what earlier stages of the same row left in local buffers. So a map has one
stage with no axes, and softmax has three that each run along the row:

    for row:  for j: largest <- max x[row, j]
              for j: e[j] = exp(x[row, j] - largest);  sum <- add e[j]
              for j: out[row, j] = e[j] / sum

A sum over the rows themselves is taken in `chunks` runs of consecutive rows, whose number depends
on the shape alone. `opening` clears a chunk's partial results, and `closing` combines them all.

The form says what is computed. Loop order, vector width and threads are a back end's choice.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from hotplate.ir.types import DType
from hotplate.kernel.expressions import Axis, Combiner, Expr, Number


@dataclass(eq=False, slots=True)
class Buffer:
    """Memory that a kernel indexes by element.

    An `argument` is one of the kernel's operands or results, and `place` is its position. A `local`
    belongs to one row and a `shared` to the whole call; `place` is its offset in bytes.
    """

    dtype: DType
    role: Literal["argument", "local", "shared"]
    place: Number
    size: int


class Store(NamedTuple):
    buffer: Buffer
    offset: Expr
    value: Expr

    def expressions(self) -> tuple[Expr, ...]:
        return self.offset, self.value


class Reduction(NamedTuple):
    """Combines `values`, in any order, over each enclosing axis in which `offset` does not vary.

    `initials` may be combined in any number of times. A reduction into `shared` buffers spans the
    chunk's rows, and adds to what is there. Any other spans its stage, and overwrites.
    """

    buffers: tuple[Buffer, ...]
    offset: Expr
    combiner: Combiner
    initials: tuple[Expr, ...]
    values: tuple[Expr, ...]

    def expressions(self) -> tuple[Expr, ...]:
        return self.offset, *self.initials, *self.values


class Update(NamedTuple):
    """Where `mask` holds, combines `values` into what memory holds: one step of a scatter."""

    buffers: tuple[Buffer, ...]
    offset: Expr
    combiner: Combiner
    mask: Expr
    values: tuple[Expr, ...]

    def expressions(self) -> tuple[Expr, ...]:
        return self.offset, self.mask, *self.values


Sink: TypeAlias = Store | Reduction | Update


def buffers_of(sink: Sink) -> tuple[Buffer, ...]:
    return (sink.buffer,) if isinstance(sink, Store) else sink.buffers


@dataclass(eq=False, slots=True)
class Stage:
    """A loop nest. At each point, every value is computed before any sink writes."""

    axes: list[Axis]
    sinks: list[Sink] = field(default_factory=list)

    def expressions(self) -> Iterator[Expr]:
        for sink in self.sinks:
            yield from sink.expressions()


@dataclass(eq=False, slots=True)
class Loop:
    """A while loop whose `variables` (each an `argument`) stay in registers.

    Each step runs `test`, leaves unless `condition` holds, runs `body`, computes `following`, runs
    `commit`, and gives the variables those values. They keep their last ones afterwards. `step` has
    no extent: it only marks what varies from one step to the next.
    """

    step: Axis
    variables: list[Expr]
    initials: list[Expr]
    test: list[Statement]
    condition: Expr
    body: list[Statement]
    following: list[Expr]
    commit: list[Statement]

    def expressions(self) -> Iterator[Expr]:
        yield from (*self.variables, *self.initials, self.condition, *self.following)


Statement: TypeAlias = Stage | Loop


def flatten(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Statements, and all that are inside them."""
    for statement in statements:
        yield statement
        if isinstance(statement, Loop):
            yield from flatten((*statement.test, *statement.body, *statement.commit))


@dataclass(eq=False, slots=True)
class Nest:
    """A loop-nest kernel. `text` is canonical: kernels with equal text can share their code."""

    rows: list[Axis]
    body: list[Statement]
    chunks: Axis | None = None
    opening: list[Statement] = field(default_factory=list)
    closing: list[Statement] = field(default_factory=list)
    tasks: Number = 1
    """Into how many parts the rows are worth splitting. With `chunks`, it is their number."""
    local_bytes: Number = 0
    shared_bytes: Number = 0
    large_locals: bool = False
    """Whether a row's locals are too large for any cache."""
    wide: bool = False
    """Whether an index, into memory or into an array that is never stored, may pass 32 bits."""
    text: str = ""

    def statements(self) -> Iterator[Statement]:
        return flatten((*self.opening, *self.body, *self.closing))

    def __repr__(self) -> str:
        return self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Nest) and self.text == other.text


class KernelCall(NamedTuple):
    """A kernel of any kind, and what one use of it needs besides its arguments."""

    kernel: Any
    constants: bytes
    reusable: tuple[tuple[int, int], ...] = ()
    """(result, operand) pairs that may share a buffer."""
    flops: int = 0
    repeats: int = 1
    """About how often one run of the program makes this call."""
