from collections.abc import Callable
from typing import Any, NewType, TypeAlias

from hotplate.plan.executable import Executable, Thunk
from hotplate.runtime.encoding import Record

DeviceHandle = NewType("DeviceHandle", object)
ArrayHandle = NewType("ArrayHandle", object)
CodeHandle = NewType("CodeHandle", object)
ProgramHandle = NewType("ProgramHandle", object)
LoadedHandle = NewType("LoadedHandle", object)

# PJRT's number for the element type, its size, the shape and the layout.
TypeRecord: TypeAlias = tuple[int, int, tuple[int, ...], tuple[int, ...] | None]

def open_device(
    driver: str,
    id: int,
    ordinal: int,
    threads: int,
    allocator: str,
    preallocate: bool,
    memory_fraction: float,
    memory_limit: int,
    set_aside: int,
    poison: bool,
    stream_delays: bool,
) -> DeviceHandle: ...
def memory_stats(device: DeviceHandle, space: int, /) -> tuple[int, ...]: ...
def synchronize(device: DeviceHandle, /) -> None: ...

# Host data is dense and row-major.
def from_host(
    device: DeviceHandle, space: int, address: int, type: TypeRecord, /
) -> ArrayHandle: ...
def to_host(array: ArrayHandle, address: int, /) -> None: ...
def address_of(array: ArrayHandle, /) -> int: ...
def load_code(device: DeviceHandle, image: bytes, /) -> CodeHandle: ...
def find_kernel(code: CodeHandle, name: str, offset: int, /) -> int: ...
def evict_code() -> None: ...
def visit_threads(device: DeviceHandle, function: int, /) -> int: ...

# `owner` is the executable, and then all that must live as long as the program.
def new_program(
    owner: tuple[Executable, object],
    parameters: int,
    events: int,
    allocations: bytes,
    buffers: bytes,
    results: list[tuple[int, TypeRecord]],
    thunks: list[Record],
    /,
) -> ProgramHandle: ...
def place(parts: tuple[tuple[ProgramHandle, DeviceHandle, int], ...], /) -> LoadedHandle: ...
def call(loaded: LoadedHandle, arguments: tuple[ArrayHandle, ...], /) -> list[ArrayHandle]: ...
def start_trace() -> None: ...
def stop_trace() -> tuple[list[tuple[Executable, Thunk, int, int, int, int]], int]: ...
def pjrt_api(create_client: Callable[[list[tuple[str, Any]]], object], /) -> object: ...
