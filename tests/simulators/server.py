"""The process behind a stand-in driver, which runs its kernels: a line in, a line out.

A driver is given machine code, which neither simulator reads. So the server finds the PTX or LLVM
IR that the very same bytes were assembled from, among the files that Triton left in its cache.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path

from simulators.memory import DeviceMemory, SimulationError


def load_kernel(name: str, image: bytes, edit: Callable[[str], str] = str):
    """The simulator's kernel for some machine code. A test may first `edit` its text."""
    for file in Path(os.environ["TRITON_CACHE_DIR"]).glob(f"*/{name}.*"):
        if file.suffix == ".cubin" and file.read_bytes().startswith(image):
            from simulators import ptx

            return ptx.Kernel(edit(file.with_suffix(".ptx").read_text()), name)
        if file.suffix == ".hsaco" and file.read_bytes().startswith(image):
            from simulators import amd

            library = Path(os.environ["SIMULATOR_LIBRARIES"], "libwaves.so")
            return amd.Kernel(edit(file.with_suffix(".llir").read_text()), name, library)
    raise SimulationError(f"Triton compiled no such image with a function {name}")


class Server:
    def __init__(self, descriptor: int) -> None:
        self._memory = DeviceMemory(descriptor)
        self._kernels = []

    def function(self, name: str, image: str) -> str:
        """Replies with a number for the function, and the sizes of its parameters."""
        kernel = load_kernel(name, bytes.fromhex(image))
        self._kernels.append((name, kernel))
        return " ".join(map(str, [len(self._kernels) - 1, *kernel.parameter_sizes]))

    def launch(self, *words: str) -> str:
        number, *grid, threads, shared_bytes = map(int, words[:6])
        name, kernel = self._kernels[number]
        if threads != kernel.threads:
            raise SimulationError(f"{name} needs blocks of {kernel.threads} threads, not {threads}")
        try:
            kernel.launch(
                tuple(grid), shared_bytes, list(map(bytes.fromhex, words[6:])), self._memory
            )
        except SimulationError as error:
            raise SimulationError(f"{name}: {error}") from error
        return ""


def serve() -> None:
    """The driver gives us a socket as standard input, and the arena as standard output."""
    server = Server(os.dup(1))
    os.dup2(2, 1)
    with open(os.dup(0), "w") as replies:
        for line in sys.stdin:
            command, *words = line.split()
            try:
                reply = f"ok {getattr(server, command)(*words)}"
            except Exception as error:
                reply = " ".join(f"error {error}".split())
            print(reply, file=replies, flush=True)


if __name__ == "__main__":
    serve()
