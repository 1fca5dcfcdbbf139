"""An executable is plain data: code, constants, a buffer plan and a tree of thunks.

A run starts by finding memory for each `Allocation`. A `Buffer` is a range of one, and thunks name
buffers by their index in `Executable.buffers`, so the runtime keeps one pointer for each buffer.
Buffers whose lives do not overlap may share memory. On several devices, each device runs the same
thunks on its own allocations, and every type is that of one device's shard.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from hotplate.ir.graph import SourceLine
from hotplate.ir.types import DEVICE_MEMORY, ArrayType

ALIGNMENT = 64
"""Buffers start at multiples of this within their allocation."""

HOST_CALLBACK_TARGET = "hotplate_host_callback"
"""A `custom-call` with this target becomes a `HostCallback`; any other, a `LibraryCall`."""


class Allocation(NamedTuple):
    """Memory for one run. Allocation number i is parameter i, for each parameter.

    A `parameter` is the caller's, and is written only if it is donated. A `result` is fresh, and
    outlives the run. A `constant` holds `data`, and is never written. A `temporary` is fresh, and
    is freed when the run ends.
    """

    kind: Literal["parameter", "result", "constant", "temporary"]
    size: int
    space: int = DEVICE_MEMORY
    data: bytes = b""


class Buffer(NamedTuple):
    allocation: int
    offset: int
    size: int
    source: SourceLine | None = None


class Parameter(NamedTuple):
    """An argument. Its memory kind is `type.space`, and `sharding` is a serialised OpSharding.

    A donated argument's allocation becomes a result. If the runtime may not take the caller's
    memory (something else still reads it), it must run on a copy.
    """

    type: ArrayType
    donated: bool = False
    sharding: bytes | None = None


class Result(NamedTuple):
    """A result is the whole of a `result` allocation or a donated parameter, and shares none."""

    type: ArrayType
    allocation: int
    sharding: bytes | None = None


class Entry(NamedTuple):
    """Where a kernel starts: at `offset` in an image on a CPU, and at `symbol` on a GPU."""

    image: int
    offset: int = 0
    symbol: str = ""
    threads: int = 0
    shared_bytes: int = 0


class Code(NamedTuple):
    """Linked machine code. A CPU has one position-independent image, and a GPU one a kernel.

    For each `(offset, symbol)` in `imports`, the loader writes the symbol's 8-byte address at that
    offset in the first image.
    """

    images: tuple[bytes, ...] = ()
    entries: tuple[Entry, ...] = ()
    imports: tuple[tuple[int, str], ...] = ()


class Kernel(NamedTuple):
    """Run `code.entries[entry]`. Its arguments are `reads` and then `writes`."""

    entry: int
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    constants: bytes = b""
    grid: tuple[int, ...] = ()
    name: str = ""
    source: SourceLine | None = None
    flops: int = 0
    untouched_bytes: int = 0
    """Of its buffers, counted once as read and once as written."""


class Copy(NamedTuple):
    """Copy the whole of one buffer to another of the same size, in any memory spaces."""

    source: int
    destination: int


class Sequence(NamedTuple):
    thunks: tuple[Thunk, ...]


class While(NamedTuple):
    """Run `body` for as long as `condition` leaves a true byte in `predicate`.

    With a `trip_count`, the condition is empty and the predicate is -1. After each iteration the
    pointers of each `(state, spare)` pair in `swaps` are exchanged. A loop that ends after an odd
    number of iterations exchanges them once more and then copies spare to state, so that outside
    the loop every buffer is in its own memory.
    """

    condition: Sequence
    predicate: int
    body: Sequence
    trip_count: int | None = None
    swaps: tuple[tuple[int, int], ...] = ()


class Conditional(NamedTuple):
    """Run the branch that the s32 in `index` names, or the last if it is out of range."""

    index: int  # type: ignore[assignment]
    branches: tuple[Sequence, ...]


class AsyncStart(NamedTuple):
    """Make a side stream wait for the current one, run `body` on it, and record `event`."""

    event: int
    stream: int
    body: Sequence


class AsyncDone(NamedTuple):
    """Make the current stream wait for `event`."""

    event: int


class Collective(NamedTuple):
    """A collective, or `partition-id`, with the attributes of its operation but no computation."""

    opcode: str
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    operand_types: tuple[ArrayType, ...]
    result_types: tuple[ArrayType, ...]
    attrs: Mapping[str, Any]
    source: SourceLine | None = None


class LibraryCall(NamedTuple):
    """A `custom-call`. `config` is its `backend_config`; an aliased pair is one buffer."""

    target: str
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    operand_types: tuple[ArrayType, ...]
    result_types: tuple[ArrayType, ...]
    config: Any = None
    source: SourceLine | None = None


class HostCallback(NamedTuple):
    """A call of the Python function that `config` names. Tokens are buffers of no bytes."""

    reads: tuple[int, ...]
    writes: tuple[int, ...]
    operand_types: tuple[ArrayType, ...]
    result_types: tuple[ArrayType, ...]
    config: Any = None
    source: SourceLine | None = None


Thunk: TypeAlias = (
    Kernel | Copy | Sequence | While | Conditional | AsyncStart | AsyncDone | Collective
    | LibraryCall | HostCallback
)  # fmt: skip


class Program(NamedTuple):
    """What an executable was compiled from: enough to compile it again.

    `format` is `mlir` (what JAX hands to PJRT) or `hlo` (text). `options` are the user's
    `compiler_options`, and `shard_results` and `shard_parameters` say which shardings the compiler
    may choose (one value stands for all).
    """

    code: bytes
    format: Literal["mlir", "hlo"] = "mlir"
    partitions: int = 1
    options: tuple[tuple[str, str | bool | int | float], ...] = ()
    shard_parameters: tuple[bool, ...] = ()
    shard_results: tuple[bool, ...] = ()


@dataclass(frozen=True, slots=True)
class Executable:
    """Everything that a run needs. Loading it derives nothing and reads no cache."""

    name: str
    parameters: tuple[Parameter, ...]
    results: tuple[Result, ...]
    allocations: tuple[Allocation, ...]
    buffers: tuple[Buffer, ...]
    main: Sequence
    code: Code = Code()  # noqa: RUF009
    partitions: int = 1
    events: int = 0
    fingerprint: str = ""
    platform: str = ""
    """The compiler and target that made it. No other can load its saved form without compiling."""
    program: Program | None = None
    saved: list[bytes] = field(default_factory=list, init=False, repr=False, compare=False)
    """The sections of its saved form, once made: two caches may each ask for them."""


def walk(thunk: Thunk) -> Iterator[Thunk]:
    """A thunk and all that it holds, each before its children."""
    pending = [thunk]
    while pending:
        thunk = pending.pop()
        yield thunk
        match thunk:
            case Sequence(thunks) | Conditional(_, thunks):
                pending.extend(reversed(thunks))
            case While():
                pending += thunk.body, thunk.condition
            case AsyncStart():
                pending.append(thunk.body)
