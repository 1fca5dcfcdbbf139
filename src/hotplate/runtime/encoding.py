"""Turns thunks into the records that the core reads. csrc/thunks/ describes each kind's payload."""

from __future__ import annotations

import functools
import importlib
import itertools
import struct
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from hotplate.plan.executable import (
    AsyncDone,
    AsyncStart,
    Conditional,
    Copy,
    Executable,
    Kernel,
    Sequence,
    Thunk,
    While,
)
from hotplate.runtime.device import Device, RemoteDevice

ENCODER_MODULES: dict[str, str] = {
    "Collective": "hotplate.runtime.collectives",
    "HostCallback": "hotplate.runtime.library.encoders",
    "LibraryCall": "hotplate.runtime.library.encoders",
}
"""For the name of a class of thunk, the module that registers its encoder when it is imported."""

SHORTEST_GRAPH = 5
_GRID = struct.Struct("<6I")


class Record(NamedTuple):
    """`function` is an address or, for the kind `python`, called with a partition and addresses."""

    thunk: Thunk
    kind: str
    buffers: tuple[int, ...] = ()
    payload: bytes = b""
    function: int | Callable[[int, tuple[int, ...]], object] = 0
    bodies: tuple[list[Record], ...] = ()


@dataclass
class Site:
    """Where thunks are being loaded. Host devices share one program, made for the first of them."""

    executable: Executable
    device: Device
    assignment: tuple[Device | RemoteDevice, ...]
    """The device of each partition."""
    kernels: list[int]
    """The address or handle of each entry."""
    kept: list[object] = field(default_factory=list)
    """Whatever must live as long as the program."""
    on_side_stream: bool = False


def numbers(*values: int) -> bytes:
    return struct.pack(f"{len(values)}q", *values)


def encode_sequence(sequence: Sequence, site: Site) -> list[Record]:
    records = []
    for thunk in sequence.thunks:
        if isinstance(thunk, Sequence):
            records += encode_sequence(thunk, site)
        else:
            records.append(encode(thunk, site))
    return records if site.device.is_host else _with_graphs(records)


def _with_graphs(records: list[Record]) -> list[Record]:
    """Gathers each long run of launches, which a GPU's driver replays as one graph."""
    gathered: list[Record] = []
    for launches, group in itertools.groupby(records, lambda record: record.kind == "launch"):
        run = list(group)
        if launches and len(run) >= SHORTEST_GRAPH:
            run = [Record(Sequence(tuple(one.thunk for one in run)), "launches", bodies=(run,))]
        gathered += run
    return gathered


@functools.singledispatch
def encode(thunk: Thunk, site: Site) -> Record:
    kind = type(thunk)
    if kind.__name__ in ENCODER_MODULES:
        importlib.import_module(ENCODER_MODULES[kind.__name__])
    if kind not in encode.registry:
        raise NotImplementedError(f"the runtime cannot run a {kind.__name__}")
    return encode(thunk, site)


@encode.register(Kernel)
def _kernel(thunk: Kernel, site: Site) -> Record:
    kind, constants = "launch" if site.on_side_stream else "kernel", thunk.constants
    if not site.device.is_host:
        entry = site.executable.code.entries[thunk.entry]
        grid = (*thunk.grid, 1, 1, 1)[:3]
        kind, constants = (
            "launch",
            _GRID.pack(*grid, entry.threads, entry.shared_bytes, 0) + constants,
        )
    return Record(thunk, kind, thunk.reads + thunk.writes, constants, site.kernels[thunk.entry])


@encode.register(Copy)
def _copy(thunk: Copy, site: Site) -> Record:
    size = site.executable.buffers[thunk.source].size
    return Record(thunk, "copy", (thunk.source, thunk.destination), numbers(size))


@encode.register(While)
def _while(thunk: While, site: Site) -> Record:
    swapped = tuple(buffer for pair in thunk.swaps for buffer in pair)
    sizes = (site.executable.buffers[state].size for state, _ in thunk.swaps)
    bodies = (encode_sequence(thunk.condition, site), encode_sequence(thunk.body, site))
    if thunk.trip_count is None:
        return Record(thunk, "while", (*swapped, thunk.predicate), numbers(-1, *sizes), 0, bodies)
    return Record(thunk, "while", swapped, numbers(thunk.trip_count, *sizes), 0, bodies)


@encode.register(Conditional)
def _conditional(thunk: Conditional, site: Site) -> Record:
    branches = tuple(encode_sequence(branch, site) for branch in thunk.branches)
    return Record(thunk, "conditional", (thunk.index,), bodies=branches)


@encode.register(AsyncStart)
def _async_start(thunk: AsyncStart, site: Site) -> Record:
    outer, site.on_side_stream = site.on_side_stream, True
    body = encode_sequence(thunk.body, site)
    site.on_side_stream = outer
    return Record(thunk, "async-start", (), numbers(thunk.event, thunk.stream), bodies=(body,))


@encode.register(AsyncDone)
def _async_done(thunk: AsyncDone, site: Site) -> Record:
    return Record(thunk, "async-done", (), numbers(thunk.event))
