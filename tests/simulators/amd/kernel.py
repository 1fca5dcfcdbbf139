"""Compiles a rehosted module with llvmlite and launches it on the fibers of `waves.c`."""

from __future__ import annotations

import ctypes
import functools
import re
from pathlib import Path

import llvmlite.binding as llvm

from simulators.amd.rehost import SHARED_BASE, rehost
from simulators.memory import DeviceMemory, SimulationError

_SIZES = {"ptr": 8, "i64": 8, "double": 8, "i32": 4, "float": 4}


@functools.cache
def _waves(library: Path) -> tuple[ctypes.CDLL, set[str]]:
    """The library built from `waves.c`, and the intrinsics that it defines."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    llvm.load_library_permanently(str(library))
    waves = ctypes.CDLL(str(library))
    waves.run_grid.restype = ctypes.c_char_p
    return waves, set(re.findall(r"amdgcn_\w+", library.read_bytes().decode("latin-1")))


class Kernel:
    def __init__(self, text: str, name: str, library: Path) -> None:
        self._waves, intrinsics = _waves(library)
        self.threads = int(re.search(r'"amdgpu-flat-work-group-size"="1,(\d+)"', text)[1])
        hosted, types = rehost(text, name, intrinsics)
        self.parameter_sizes = [_SIZES[type_] for type_ in types]
        machine = llvm.Target.from_default_triple().create_target_machine(
            llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), opt=0, jit=True
        )
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(hosted), machine)
        self._engine.finalize_object()

    def launch(
        self,
        grid: tuple[int, int, int],
        shared_bytes: int,
        arguments: list[bytes],
        memory: DeviceMemory,
    ) -> None:
        fault = self._waves.run_grid(
            ctypes.c_void_p(self._engine.get_function_address("run")),
            b"".join(argument.ljust(8, b"\0") for argument in arguments),
            (ctypes.c_int * 3)(*grid),
            self.threads,
            SHARED_BASE,
            shared_bytes,
            ctypes.c_void_p(memory.bytes.ctypes.data),
        )
        if fault:
            raise SimulationError(fault.decode())
