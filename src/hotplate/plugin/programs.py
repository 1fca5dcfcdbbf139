"""The Python half of a PJRT executable. csrc/pjrt/ calls its methods."""

from __future__ import annotations

import functools
import struct
import weakref
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from hotplate import compiler
from hotplate.ir.types import MEMORY_KINDS, ArrayType
from hotplate.plan.executable import Executable
from hotplate.plugin.compile_options import device_assignment
from hotplate.runtime.device import Device, RemoteDevice
from hotplate.runtime.errors import RuntimeFailure, Status
from hotplate.runtime.loading import Loaded

if TYPE_CHECKING:
    from hotplate.runtime._core import LoadedHandle
    from hotplate.targets.base import Target

# A saved program is this header, its compile options and the executable's own saved form.
_HEADER = struct.Struct("<8sII")
_MAGIC = b"hotPJRT1"

_SIZES = ("generated_code", "argument", "output", "alias", "temp")
_MEMORY_FIGURES = (
    *(f"{space}{size}_size_in_bytes" for space in ("", "host_") for size in _SIZES),
    "peak_memory_in_bytes",
)


class Description(NamedTuple):
    identity: list[bytes]
    parameter_memories: list[bytes]
    result_memories: list[bytes]
    parameter_shardings: list[bytes]
    result_shardings: list[bytes]
    parameter_layouts: list[bytes]
    result_layouts: list[bytes]


class LoadedProgram:
    def __init__(
        self,
        executable: Executable,
        devices: Sequence[Device | RemoteDevice],
        target: Target,
        options: bytes,
    ) -> None:
        self.executable = executable
        self._loaded = Loaded(executable, devices)
        self._device_ids = [device.id for device in devices]
        self._target = target
        self._options = options
        self.fingerprint = executable.fingerprint.encode()
        _LIVE[id(self)] = self

    def describe(self) -> tuple[LoadedHandle, int, int, Description]:
        """All that a call needs, so that it never enters Python."""
        executable = self.executable
        parameters, results = executable.parameters, executable.results
        description = Description(
            [executable.name.encode(), self.fingerprint, device_assignment(self._device_ids)],
            [MEMORY_KINDS[each.type.space].encode() for each in parameters],
            [MEMORY_KINDS[each.type.space].encode() for each in results],
            [each.sharding or b"" for each in parameters],
            [each.sharding or b"" for each in results],
            [_layout_text(each.type) for each in parameters],
            [_layout_text(each.type) for each in results],
        )
        return self._loaded.handle, 1, executable.partitions, description

    def serialize(self) -> bytes:
        header = _HEADER.pack(_MAGIC, len(self._options), zlib.crc32(self._options))
        return b"".join((header, self._options, compiler.serialize(self.executable)))

    def compile_options(self) -> bytes:
        return self._options

    def code_size(self) -> int:
        return sum(map(len, self.executable.code.images))

    def memory_analysis(self) -> list[int]:
        from hotplate.plan.analysis import memory_analysis

        figures = memory_analysis(self.executable)
        return [figures[name] for name in _MEMORY_FIGURES]

    def cost_analysis(self) -> dict[str, float]:
        from hotplate.plan.analysis import cost_analysis

        return cost_analysis(self.executable)

    def source_program(self) -> bytes:
        """Stands in for the optimised program, which jaxlib would want in XLA's own operations."""
        assert self.executable.program
        return self.executable.program.code

    def optimized_text(self) -> str:
        return compiler.optimized_text(self.executable, self._target)


_LIVE: weakref.WeakValueDictionary[int, LoadedProgram] = weakref.WeakValueDictionary()


def find_program(fingerprint: bytes) -> LoadedProgram | None:
    programs = [reference() for reference in _LIVE.valuerefs()]  # Safe while others compile.
    return next((each for each in programs if each and each.fingerprint == fingerprint), None)


def split_saved(saved: bytes) -> tuple[bytes, bytes]:
    """The compile options and the executable in what `serialize` wrote."""
    if len(saved) >= _HEADER.size:
        magic, size, checksum = _HEADER.unpack_from(saved)
        options = saved[_HEADER.size : _HEADER.size + size]
        if magic == _MAGIC and zlib.crc32(options) == checksum:
            return options, saved[_HEADER.size + size :]
    raise RuntimeFailure(Status.INVALID_ARGUMENT, "This is not an intact hotplate executable.")


def _layout_text(type_: ArrayType) -> bytes:
    return _order_text(type_.layout, len(type_.shape))


@functools.lru_cache(maxsize=64)
def _order_text(layout: tuple[int, ...] | None, rank: int) -> bytes:
    return f"{{{','.join(map(str, layout or range(rank - 1, -1, -1)))}}}".encode()
