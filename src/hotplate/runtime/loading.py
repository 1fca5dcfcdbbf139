"""Loads an executable on devices, and calls it."""

from __future__ import annotations

import array
import ctypes
import functools
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from hotplate.ir.types import DEVICE_MEMORY, U8, ArrayType
from hotplate.plan.executable import Allocation, Code, Executable
from hotplate.runtime import _core
from hotplate.runtime.device import Array, Device, RemoteDevice, default_devices, type_record
from hotplate.runtime.encoding import Site, encode_sequence

_ALLOCATION_KINDS = {"parameter": 0, "donated": 1, "result": 2, "constant": 3, "temporary": 4}


class Loaded:
    """An executable that is ready to run. Its code is unloaded when the last user lets go."""

    def __init__(self, executable: Executable, assignment: Sequence[Device | RemoteDevice]) -> None:
        if len(assignment) != executable.partitions:
            raise ValueError(
                f"{executable.name} needs {executable.partitions} devices, not {len(assignment)}"
            )
        self.executable = executable
        self.devices = [device for device in assignment if isinstance(device, Device)]
        parts: list[tuple[_core.ProgramHandle, _core.DeviceHandle, int]] = []
        for partition, device in enumerate(assignment):
            if isinstance(device, Device):
                shared = parts and device.is_host
                program = parts[0][0] if shared else _program(executable, device, assignment)
                parts.append((program, device.handle, partition))
        self.handle = _core.place(tuple(parts))

    def put(self, arguments: Sequence[Any], device: int = 0) -> list[Array]:
        """Copy one device's arguments to it, each where and as its parameter wants."""
        self._check_count(arguments)
        put = self.devices[device].put
        return [put(each, p.type) for each, p in zip(arguments, self.executable.parameters)]

    def run(self, arguments: Sequence[Array]) -> list[Array]:
        """Call an executable that is on one device."""
        return self.run_all([arguments])[0]

    def run_all(self, arguments: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """Each device's results, from each device's arguments. A GPU may still be at work."""
        if len(arguments) != len(self.devices):
            raise ValueError(f"{len(self.devices)} devices need arguments, not {len(arguments)}")
        for own in arguments:
            self._check_count(own)
        handles = iter(_core.call(self.handle, tuple(a.handle for own in arguments for a in own)))
        results = self.executable.results
        return [[Array(next(handles), each.type) for each in results] for _ in arguments]

    def _check_count(self, arguments: Sequence[object]) -> None:
        name, count = self.executable.name, len(self.executable.parameters)
        if len(arguments) != count:
            raise ValueError(f"{name} takes {count} arguments, not {len(arguments)}")


def load(executable: Executable, devices: Sequence[Device | RemoteDevice] | None = None) -> Loaded:
    """Load an executable with a device for each partition: by default, the host's."""
    return Loaded(executable, devices or default_devices(executable.partitions))


def execute(
    executable: Executable, arguments: Sequence[Any], device: Device | None = None
) -> list[np.ndarray[Any, Any]]:
    """Run an executable for one device once, from NumPy arrays to NumPy arrays."""
    loaded = load(executable, [device] if device else None)
    return [result.read() for result in loaded.run(loaded.put(arguments))]


def _program(
    executable: Executable, device: Device, assignment: Sequence[Device | RemoteDevice]
) -> _core.ProgramHandle:
    images = [_core.load_code(device.handle, image) for image in _linked(executable.code)]
    entries = executable.code.entries
    kernels = [_core.find_kernel(images[each.image], each.symbol, each.offset) for each in entries]
    site = Site(executable, device, tuple(assignment), kernels, [images])
    thunks = encode_sequence(executable.main, site)

    allocations = array.array("q")
    for i, each in enumerate(executable.allocations):
        is_donated = each.kind == "parameter" and executable.parameters[i].donated
        kind = _ALLOCATION_KINDS["donated" if is_donated else each.kind]
        address = _constant_address(each, site) if each.kind == "constant" else 0
        allocations.extend((kind, each.space != DEVICE_MEMORY, min(each.size, 2**63 - 1), address))
    places = [number for buffer in executable.buffers for number in buffer[:2]]
    return _core.new_program(
        (executable, (thunks, site.kept)),
        len(executable.parameters),
        executable.events,
        allocations.tobytes(),
        array.array("q", places).tobytes(),
        [(result.allocation, type_record(result.type)) for result in executable.results],
        thunks,
    )


def _constant_address(constant: Allocation, site: Site) -> int:
    """The host reads a constant where it lies in the executable."""
    data = np.frombuffer(constant.data, np.uint8)
    if site.device.is_host:
        return data.ctypes.data
    copy = site.device.put(data, ArrayType(U8, data.shape, space=constant.space))
    site.kept.append(copy)
    return copy.address


def _linked(code: Code) -> list[bytes]:
    """The images, with the addresses of the C library's functions filled in."""
    if not code.imports:
        return list(code.images)
    first = bytearray(code.images[0])
    for offset, symbol in code.imports:
        struct.pack_into("Q", first, offset, _library_address(symbol))
    return [bytes(first), *code.images[1:]]


@functools.cache
def _library_address(symbol: str) -> int:
    # The interpreter links with the C and math libraries, so the process has their symbols.
    function = ctypes.CDLL(None)[symbol]
    return ctypes.cast(function, ctypes.c_void_p).value or 0
